"""Every op runs in ONNX Runtime as it does in the interpreter, or is refused."""

import itertools

import pytest
from onnx_checks import assert_agrees

import irtool
from irtool import DType, pd
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import LACKS
from irtool.passes.derivatives.first_order import default_of, default_wrt
from irtool.tools.testing.op_suite import cases

pytestmark = [pytest.mark.onnx, pytest.mark.filterwarnings("ignore:.*ONNX cannot print")]

REFUSED = """
    binomial dirichlet gammaincc poisson standard_gamma
    eig eigh eigvals eigvalsh lstsq matrix_rank matrix_rank_atol_rtol matrix_rank_tol qr svd svdvals
    view_dtype
""".split()
NO_GRADIENT = ["pd_op.det"]  # that of a singular matrix takes an SVD


def is_differentiable(definition, program):
    return default_of(program) and default_wrt(program) and "derivative" not in LACKS[definition]


def check(program, inputs, tolerance=1e-4):
    if any(op.is_random for op in program.walk()):
        expected = irtool.run(program, inputs)
        found = irtool.run(program, inputs, backend="onnxruntime")
        assert [(y.shape, y.dtype) for y in found.values()] == [
            (y.shape, y.dtype) for y in expected.values()
        ]
    else:
        assert_agrees(program, inputs, tolerance, floor=tolerance)


@pytest.mark.parametrize("name", sorted(registry.index))
def test_the_first_sample_and_its_gradient(name):
    definition = registry.get(name)
    if definition.origin:  # in-place and gradient ops come with their forward op
        return
    for program, inputs in itertools.islice(cases(definition, DType.float32), 1):
        if name.removeprefix("pd_op.") in REFUSED:
            with pytest.raises(irtool.IRError, match=f"cannot be translated to ONNX: .*{name}"):
                irtool.run(program, inputs, backend="onnxruntime")
        elif is_differentiable(definition, program) and name not in NO_GRADIENT:
            check(irtool.apply(program, "vjp{seed=ones}"), inputs)  # it keeps the outputs
        else:
            check(program, inputs)


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_sample_of_each_op_with_a_rule(dynamic):
    import irtool.tools.backends.onnx.model  # noqa: F401
    from irtool.tools.backends.onnx.convert import RULES

    for definition in RULES:
        if definition.name.removeprefix("pd_op.") not in REFUSED:
            for program, inputs in cases(definition, DType.float32, dynamic):
                check(program, inputs)


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_sample_of_each_op_with_a_rule_for_complex_numbers(dynamic):
    import irtool.tools.backends.onnx.model  # noqa: F401
    from irtool.tools.backends.onnx.convert import COMPLEX_RULES

    for definition in COMPLEX_RULES:
        for program, inputs in cases(definition, DType.complex128, dynamic):
            reductions = {op.params.get("reduce") for op in program.walk()}
            if reductions <= {None, "assign", "add", "mean"}:
                check(program, inputs, 1e-6 if "f32" in str(program) else 1e-13)


@pytest.mark.usefixtures("scratch_definitions")
def test_a_wrong_rule_is_caught():
    irtool.onnx_rule(pd.sin)(lambda graph, x: graph.Cos(x))
    with pytest.raises(AssertionError, match="Not equal"):
        test_the_first_sample_and_its_gradient("pd_op.sin")
