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
            return {"y": self.change(outputs["y"])} if len(outputs) == 1 else outputs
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


def test_inputs_that_are_refused_get_a_note():
    def refusing(y):
        if len(y) == 1:
            raise irtool.IRError("no batch of one")
        return y

    (finding,) = check(0, refusing).findings
    assert (finding.status, finding.reason) == ("note", "failure")
    assert "no batch of one" in finding.message
