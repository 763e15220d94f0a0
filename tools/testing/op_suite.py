"""The checks that every op must pass, driven by its samples. Each raises AssertionError or IRError on a fault."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from irtool.dialects.paddle_files.files import parse
from irtool.ir import HALF, Array, DType, OpDef, Operation
from irtool.ir.autodiff.tables import BACKWARD_HOOKS, VJP_RULES
from irtool.ir.core.program import UPDATED, Program
from irtool.ir.core.signature import Form, Role
from irtool.ir.interpreter.run import run
from irtool.ir.ops.tables import BODIES, LACKS, SAMPLES
from irtool.passes.checks.reads import operand_faults
from irtool.passes.checks.sampling import forward_definition, sample_program
from irtool.passes.derivatives import first_order as derivatives
from irtool.passes.manager import apply
from irtool.passes.transforms.decompose import body_of
from irtool.tools.numerics.gradcheck import Settings, diagnose, gradcheck


class Case(NamedTuple):
    program: Program
    inputs: dict[str, Array]


def cases(definition: OpDef, dtype: DType = DType.float64, dynamic: bool = False) -> Iterator[Case]:
    for sample in SAMPLES[forward_definition(definition)]:
        if built := sample_program(definition, sample, dtype, dynamic):
            yield Case(built.program, built.inputs)


def assert_close(
    actual: Mapping[str, Array], expected: Mapping[str, Array], tolerance: float, program: Program
) -> None:
    for name, want in expected.items():
        assert actual[name].shape == want.shape, (
            f"{name} has shape {actual[name].shape}, not {want.shape}\n{program}"
        )
        got, want = actual[name].astype(np.float64), want.astype(np.float64)
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(
            got, want, tolerance, tolerance * scale, err_msg=f"{name} of\n{program}"
        )


def completeness(definition: OpDef) -> None:
    """It has samples and a derivative, or says why not."""
    forward = forward_definition(definition)
    assert SAMPLES[forward] or "samples" in LACKS[forward], "it has no samples"
    differentiable = (
        any(forward in table for table in (BODIES, VJP_RULES, BACKWARD_HOOKS))
        or "derivative" in LACKS[forward]
    )
    for program, _ in cases(forward):
        if derivatives.default_of(program) and any(
            _reads_floats(op) for op in program.walk() if op.definition is forward
        ):
            assert differentiable, "it has no derivative"


def _reads_floats(op: Operation) -> bool:
    specs = map(op.definition.operand, range(len(op.operands)))
    read = [
        v
        for v, spec in zip(op.operands, specs)
        if spec.role is Role.DATA and spec.form in (Form.TENSOR, Form.VEC)
    ]
    return any(value is not None and value.type.differentiable for value in read)


def round_trip(definition: OpDef) -> None:
    """Its text reads back, and prints the same."""
    for dynamic in (False, True):
        for program, _ in cases(definition, dynamic=dynamic):
            assert str(parse(str(program))) == str(program)


def types(definition: OpDef) -> None:
    """It gives the same values with sizes of -1, and about the same in narrower floats.

    The interpreter holds each result against its inferred type.
    """
    for static, dynamic in zip(cases(definition), cases(definition, dynamic=True)):
        assert_close(run(*dynamic), run(*static), 1e-12, dynamic.program)
    for dtype, tolerance in ((DType.float32, 1e-4), (DType.float16, 2e-2), (DType.bfloat16, 1e-1)):
        for wide, narrow in zip(cases(definition), cases(definition, dtype)):
            if dtype in HALF and forward_definition(definition) is not (
                definition.functional or definition
            ):
                run(
                    *narrow
                )  # a gradient reads results that were rounded, so its error has no general bound
                continue
            expected = run(
                wide.program,
                {name: x.astype(wide.inputs[name].dtype) for name, x in narrow.inputs.items()},
            )
            assert_close(run(*narrow), expected, tolerance, narrow.program)


def decomposition(definition: OpDef) -> None:
    """Its body computes what its kernel does, and so does the body after clean-up."""
    for dynamic in (False, True):
        for program, inputs in cases(definition, dynamic=dynamic):
            decomposed = apply(program, "decompose,canonicalize,cse,dce")
            assert not [op for op in decomposed.walk() if body_of(op.definition)], (
                "a composite is left"
            )
            assert_close(
                run(parse(str(decomposed)), inputs), run(program, inputs), 1e-10, decomposed
            )


def differences(definition: OpDef) -> None:
    """Both modes agree with central differences, up to order 3 counted from the forward op."""
    forward = forward_definition(definition)
    order = 3 if definition is forward else 1
    for dynamic in (False, True):
        for program, inputs in _differentiable(definition, dynamic):
            report = gradcheck(
                program,
                inputs,
                order=min(order, 2) if dynamic else order,
                settings=Settings(elementwise=1, directions=1),
            )
            assert not report.mismatches, f"{diagnose(report.mismatches[0], program)}\n{program}"


def modes_agree(definition: OpDef) -> None:
    """<seed, jvp(tangent)> is <vjp(seed), tangent>, to rounding; and so it is if the op is decomposed first."""
    random = np.random.default_rng(0)
    for program, inputs in _differentiable(definition, dynamic=False):
        outputs = run(program, inputs)
        seeds = {
            f"{y}@GRAD": random.normal(size=outputs[y].shape)
            for y in derivatives.default_of(program)
        }
        tangents = {
            f"{x}@TANGENT": random.normal(size=inputs[x].shape)
            for x in derivatives.default_wrt(program)
        }
        pushed = run(apply(program, "jvp"), inputs | tangents)
        forward = sum(
            np.vdot(seed, pushed[name.replace("@GRAD", "@TANGENT")]) for name, seed in seeds.items()
        )
        narrow = any(outputs[y].dtype != np.float64 for y in derivatives.default_of(program))
        for pipeline in ("vjp", "decompose,vjp"):
            pulled = run(apply(program, pipeline), inputs | seeds)
            reverse = sum(
                np.vdot(t, pulled[name.replace("@TANGENT", "@GRAD")])
                for name, t in tangents.items()
            )
            np.testing.assert_allclose(
                reverse,
                forward,
                1e-5 if narrow else 1e-9,
                1e-11,
                err_msg=f"{pipeline} of\n{program}",
            )


def half_derivatives(definition: OpDef) -> None:
    """Both modes can be built and run in float16, and give each derivative the dtype of its value."""
    for program, inputs in itertools.islice(_differentiable(definition, False, DType.float16), 2):
        tangents = {f"{x}@TANGENT": inputs[x] for x in derivatives.default_wrt(program)}
        pulled = run(apply(program, "vjp{seed=ones suffix=@BACK}"), inputs)
        found = inputs | pulled | run(apply(program, "jvp"), inputs | tangents)
        for name, array in found.items():
            dtype = found[name.removesuffix("@BACK").removesuffix("@TANGENT")].dtype
            assert array.dtype == dtype, f"{name} is {array.dtype}, not {dtype}\n{program}"


def _differentiable(
    definition: OpDef, dynamic: bool, dtype: DType = DType.float64
) -> Iterator[Case]:
    if "derivative" not in LACKS[forward_definition(definition)]:
        for case in cases(definition, dtype, dynamic):
            if derivatives.default_of(case.program) and derivatives.default_wrt(case.program):
                yield case


def in_place(definition: OpDef) -> None:
    """It computes what its functional form does, leaves that in its operand, and spares the caller's arrays."""
    for program, inputs in cases(definition) if definition.aliases else ():
        before = {name: array.copy() for name, array in inputs.items()}
        outputs = run(program, inputs)
        assert_close(inputs, before, 0, program)
        functional = apply(program, "functionalize")
        assert not any(op.definition.aliases for op in functional.walk()), "an in-place op is left"
        found = run(functional, inputs)
        assert_close(found, outputs, 1e-14, functional)
        (op,) = (op for op in program.walk() if op.definition is definition)
        for name, result in zip(definition.results or (), op.results):
            target = next(
                (n for n, value in program.inputs.items() if value is result.alias_of), None
            )
            if op.write_count and target and f"result {name}" in outputs:
                np.testing.assert_array_equal(found[target + UPDATED], found[f"result {name}"])


def operands(definition: OpDef) -> None:
    """It reads of each operand what it declares."""
    assert not (faults := operand_faults(definition, [])), "; ".join(faults.values())


CHECKS: dict[str, Callable[[OpDef], None]] = {
    check.__name__: check
    for check in (
        completeness,
        round_trip,
        types,
        decomposition,
        differences,
        modes_agree,
        half_derivatives,
        in_place,
        operands,
    )
}
