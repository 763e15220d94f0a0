"""Which ops are elementwise, and which can fail."""

import numpy as np
import pytest
from programs import program_of

import irtool
from irtool import may_fail, pd
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import SAMPLES
from irtool.tools.testing.cases import cases

ARRAYS = {"x": np.ones((2, 2)), "y": np.ones((2, 2)), "i": np.ones(2, np.int64)}


@pytest.mark.parametrize(
    ("code", "static", "dynamic"),
    [
        ("x.exp()", False, False),
        ("x / x.tanh()", False, False),
        ("pd.silu(x)", False, False),
        ("i + 1", False, False),
        ("i < i", False, False),
        ("x + y", False, True),
        ("x @ y", False, True),
        ("x.T", False, True),
        ("pd.softmax(x)", False, True),
        ("i // i", True, True),
        ("i % i", True, True),
        ("x.gather(i)", True, True),
        ("x.reshape([i[0], -1])", True, True),
        ("pd.cholesky(x)", True, True),
        ("pd.solve(x, y)", True, True),
        ("irtool.branch(x.sum() > 0, lambda: [x], lambda: [x[i]])[0]", True, True),
        ("irtool.loop(lambda v: v.sum() > 0, lambda v: [v * v], [x])[0]", True, True),
    ],
)
def test_what_may_fail(code, static, dynamic):
    function = eval(f"lambda x, y, i: {code}", {"pd": pd, "irtool": irtool})
    programs = (program_of(function, is_dynamic, **ARRAYS) for is_dynamic in (False, True))
    assert [may_fail(program.outputs["out"].op) for program in programs] == [static, dynamic]


UNARY = "exp silu gelu relu6 relu_ leaky_relu hardswish mish elu softplus square".split()


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_op_is_elementwise_by_its_trait_or_by_its_body(dynamic):
    def answer(function):
        return irtool.is_elementwise(program_of(function, dynamic, x=ARRAYS["x"]).outputs["out"].op)

    assert [name for name in UNARY if not answer(getattr(pd, name))] == []
    assert answer(lambda x: pd.lerp(x, x, x)) and answer(lambda x: pd.add_(x, x))
    others = [pd.softmax, pd.dropout, pd.tril, lambda x: x.T, lambda x: pd.triu(x, 1)]
    assert not any(map(answer, others))


def extremes(array):
    if array.dtype.kind in "iu":
        return [0, np.iinfo(array.dtype).min, np.iinfo(array.dtype).max]
    return [0, -7.5, np.nan] if array.dtype.kind in "fc" else [False, True, False]


@pytest.mark.thorough
@pytest.mark.parametrize("name", sorted(registry.index))
def test_an_op_that_cannot_fail_runs_on_extreme_data(name):
    for program, inputs in cases(registry[name]) if registry[name] in SAMPLES else ():
        if not any(map(may_fail, program.block)):
            for fills in zip(*map(extremes, inputs.values())):
                filled = map(np.full_like, inputs.values(), fills)
                irtool.run(program, dict(zip(inputs, filled)))
