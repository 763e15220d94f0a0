"""`--check-each` sees all that a pass can change, and all that it adds."""

import numpy as np
import pytest
from programs import build

import irtool
from irtool import Builder, pd
from irtool.passes.memory.budget import Budget

pytestmark = pytest.mark.usefixtures("scratch_definitions")
FACTORS = pytest.mark.parametrize(("factor", "verdict"), [(1, "ok"), (2, "wrong")])


@FACTORS
@pytest.mark.parametrize("kind", ["rewrite", "check"])
def test_a_pass_that_writes_into_a_weight_is_seen(kind, factor, verdict):
    @irtool.define_pass("write", kind)
    def write(program):
        program.weights["w"] *= factor

    program = build(pd.multiply, x=[2], w=[2])
    program.weights["w"] = np.ones(2)
    assert irtool.check_each(program, ["dce", write]).verdict == verdict


@FACTORS
def test_the_gradients_that_a_plugin_adds_are_audited(factor, verdict):
    @irtool.define_pass("my-vjp", "derivative")
    def differentiate(program):
        with Builder(program.block):
            seed = program.add_input("y@GRAD", program.outputs["y"].type)
            gradient = seed * pd.cos(program.inputs["x"]) * factor
        program.add_outputs({"x@GRAD": gradient})

    assert irtool.check_each(build(pd.sin, x=[4]), [differentiate]).verdict == verdict


@pytest.mark.parametrize("name", ["hessian", "laplacian", "taylor"])
@pytest.mark.parametrize(("is_cut", "verdict"), [(False, "ok"), (True, "wrong")])
def test_a_second_derivative_needs_a_rule_that_is_right_twice(name, is_cut, verdict):
    def rule(g, x):
        slope = pd.share_data(pd.cos(x))
        slope.op.set_attribute("stop_gradient", (is_cut,))
        return g * slope

    program = build(irtool.unary("my.sin", np.sin, rule), x=[2])
    assert irtool.check_each(program, name).verdict == verdict


def test_a_gradient_within_a_budget_is_compared_with_the_plain_one(monkeypatch):
    def misread(self, program, last_forward):
        gradient = next(op for op in program.block if op.name == "pd_op.tanh_grad")
        gradient.set_operand(0, program.inputs["x"])

    program = build(lambda x: pd.tanh(pd.sin(x)), x=[4])
    assert irtool.check_each(program, "vjp{memory=1MiB}").verdict == "ok"
    monkeypatch.setattr(Budget, "fit", misread)
    assert irtool.check_each(program, "vjp{memory=1MiB}").verdict == "wrong"


@pytest.mark.parametrize(("stops", "verdict"), [(False, "ok"), (True, "wrong")])
def test_a_pass_that_freezes_an_input_is_seen(stops, verdict):
    @irtool.define_pass("flag")
    def flag(program):
        program.inputs["w"].op.set_attribute("stop_gradient", (stops,))

    assert irtool.check_each(build(pd.multiply, x=[2], w=[2]), [flag]).verdict == verdict
