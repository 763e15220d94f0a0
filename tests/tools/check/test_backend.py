"""What an unobserved run of a back end shows, and what is said of those that show nothing."""

from typing import NamedTuple

import numpy as np
import pytest
from programs import build

import irtool
from irtool import DType, pd
from irtool.tools.check.backend import diff_backend
from irtool.tools.check.engine.inputs import InputSource


class Fusing(NamedTuple):
    """The interpreter, but for `change` of an output when no inner value is asked for."""

    change: object
    program: object = None
    title: str = "Mock"

    def open(self, program, options):
        return self._replace(program=program)

    def run_each(self, input_sets, seed):
        return [self._fused(irtool.run(self.program, inputs)) for inputs in input_sets]

    def _fused(self, outputs):
        try:
            return {"y": self.change(outputs["y"])} if list(outputs) == ["y"] else outputs
        except irtool.IRError as error:
            return error


def check(mask, change):
    def masked(x):
        return pd.sin(x) + pd.assign_value(shape=[4], dtype=x.dtype, values=[0, 0, mask, mask])

    return diff_backend(build(masked, DType.float32, x=[-1, 4]), Fusing(change), InputSource())


@pytest.mark.parametrize(("factor", "verdict"), [(1 + 1e-7, "ok"), (1.01, "wrong")])
def test_a_mask_hides_no_fault_of_a_fusion(factor, verdict):
    assert check(-1e9, lambda y: np.where(y > -2, y * np.float32(factor), y)).verdict == verdict


def test_a_number_in_the_place_of_an_infinity_gets_a_note():
    (finding,) = check(-np.inf, np.nan_to_num).findings
    assert (finding.status, finding.reason) == ("note", "not-finite")


def test_a_size_that_is_refused_leaves_the_verdict_open():
    def refusing(y):
        if len(y) == 1:
            raise irtool.IRError("no batch of one")
        return y

    (finding,) = check(0, refusing).findings
    assert (finding.status, finding.reason) == ("unknown", "failure")
    assert "no batch of one" in finding.message


def test_odd_values_that_are_refused_get_a_note():
    def refusing(y):
        if not y.all():
            raise irtool.IRError("no zeros")
        return y

    assert {finding.status for finding in check(0, refusing).findings} == {"note"}


class Strict(Fusing):
    """As Paddle's kernels, it gives garbage for a cotangent of another shape."""

    def run_each(self, input_sets, seed):
        return [self._run(inputs) for inputs in input_sets]

    def _run(self, inputs):
        fits = len({array.shape for array in inputs.values()}) == 1
        found = irtool.run(self.program, inputs)
        return {name: self.change(y) if fits else y * 0 for name, y in found.items()}


BACKWARD_PASSES = {
    "with its forward pass": """
        %x = data() {name:"x"} : tensor<-1x-1xf32>
        %g = data() {name:"y@GRAD"} : tensor<-1x-1xf32>
        %y = sin(%x)
        %0 = sin_grad(%x, %g)
        fetch(%0) {name:"x@GRAD"}
    """,
    "alone": """
        %y = data() {name:"y"} : tensor<-1x-1xf32>
        %g = data() {name:"g"} : tensor<-1x-1xf32>
        %0 = tanh_grad(%y, %g)
        fetch(%0) {name:"dx"}
    """,
}


@pytest.mark.parametrize("text", BACKWARD_PASSES.values(), ids=list(BACKWARD_PASSES))
def test_a_back_end_gets_cotangents_that_fit_at_several_sizes(text):
    def verdict(change):
        return diff_backend(irtool.parse(text), Strict(change), InputSource()).verdict

    assert verdict(lambda y: y) == "ok"
    assert verdict(lambda y: y * (len(y) > 1)) == "wrong"


def test_a_seed_takes_the_shape_of_a_value_that_is_no_output():
    program = irtool.parse("""
        %x = data() {name:"x"} : tensor<-1xf32>
        %g = data() {name:"y@GRAD"} : tensor<-1xf32>
        %y = tile(%x, [1000])
        %0 = tile_grad(%x, %g, [1000])
        fetch(%0) {name:"x@GRAD"}
    """)
    assert diff_backend(program, Fusing(lambda y: y), InputSource())
    assert irtool.diff(program, irtool.apply(program, "decompose"))
