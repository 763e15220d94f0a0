"""The checks that every op must pass, driven by its samples. Each raises AssertionError or IRError on a fault."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from irtool.dialects.paddle_files.files import parse
from irtool.ir import HALF, Array, DType, IRError, OpDef, Operation
from irtool.ir.autodiff.tables import BACKWARD_HOOKS, VJP_RULES
from irtool.ir.core.program import UPDATED, Program
from irtool.ir.core.signature import Form, Role
from irtool.ir.interpreter.run import run
from irtool.ir.ops.tables import BODIES, LACKS, SAMPLES
from irtool.passes.checks.reads import operand_faults
from irtool.passes.checks.sampling import forward_definition, random_array, sample_program, takes
from irtool.passes.derivatives import first_order as derivatives
from irtool.passes.manager import apply
from irtool.passes.transforms.decompose import body_of
from irtool.tools.numerics.gradcheck import Settings, gradcheck


class Case(NamedTuple):
    program: Program
    inputs: dict[str, Array]


def cases(definition: OpDef, dtype: DType = DType.float64, dynamic: bool = False) -> Iterator[Case]:
    forward = forward_definition(definition)
    for sample in SAMPLES[forward] if takes(forward, dtype) else ():
        if built := sample_program(definition, sample, dtype, dynamic):
            yield Case(built.program, built.inputs)


def assert_close(
    actual: Mapping[str, Array], expected: Mapping[str, Array], tolerance: float, program: Program
) -> None:
    for name, want in expected.items():
        assert actual[name].shape == want.shape, (
            f"{name} has shape {actual[name].shape}, not {want.shape}\n{program}"
        )
        wide = np.complex128 if "c" in (actual[name].dtype.kind, want.dtype.kind) else np.float64
        got, want = actual[name].astype(wide), want.astype(wide)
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
    orders = [sample.order for sample in SAMPLES[forward]]
    order = min(orders, default=1) if definition is forward else 1
    for dynamic in (False, True):
        for program, inputs in _differentiable(definition, dynamic):
            report = gradcheck(
                program,
                inputs,
                order=min(order, 2) if dynamic else order,
                settings=Settings(elementwise=1, directions=1),
            )
            assert not report.mismatches, f"{report}\n{program}"


def modes_agree(definition: OpDef) -> None:
    """<seed, jvp(tangent)> is <vjp(seed), tangent>, to rounding; and so it is if the op is decomposed first."""
    for case in _differentiable(definition, dynamic=False):
        _assert_modes_agree(*case)


def _directions(arrays: Mapping[str, Array], names: Iterable[str], seed: int) -> dict[str, Array]:
    random = np.random.default_rng(seed)
    return {name: random_array(random, arrays[name].shape, arrays[name].dtype) for name in names}


def _suffixed(arrays: Mapping[str, Array], suffix: str) -> dict[str, Array]:
    return {name + suffix: array for name, array in arrays.items()}


def _inner(arrays: Mapping[str, Array], others: Mapping[str, Array], suffix: str) -> float:
    """The inner product, with real and imaginary parts taken as so many real numbers."""
    return sum(float(np.vdot(array, others[name + suffix]).real) for name, array in arrays.items())


def _assert_modes_agree(program: Program, inputs: dict[str, Array]) -> None:
    seeds = _directions(run(program, inputs), derivatives.default_of(program), 0)
    tangents = _directions(inputs, derivatives.default_wrt(program), 1)
    pushed = run(apply(program, "jvp"), inputs | _suffixed(tangents, "@TANGENT"))
    narrow = any(seed.real.dtype != np.float64 for seed in seeds.values())
    for pipeline in ("vjp", "decompose,vjp"):
        pulled = run(apply(program, pipeline), inputs | _suffixed(seeds, "@GRAD"))
        np.testing.assert_allclose(
            _inner(tangents, pulled, "@GRAD"),
            _inner(seeds, pushed, "@TANGENT"),
            1e-5 if narrow else 1e-9,
            1e-11,
            err_msg=f"{pipeline} of\n{program}",
        )


def complex_numbers(definition: OpDef) -> None:
    """If it takes complex numbers, its body and both modes are right for them too."""
    count = 1 if definition.origin else 3  # a generated op runs in the checks of its origin too
    for program, inputs in itertools.islice(_complex_cases(definition), count):
        outputs = run(program, inputs)
        assert_close(run(apply(program, "decompose"), inputs), outputs, 1e-10, program)
        of, wrt = derivatives.default_of(program), derivatives.default_wrt(program)
        if not (of and wrt) or "derivative" in LACKS[forward_definition(definition)]:
            continue
        _assert_modes_agree(program, inputs)
        tangents, step = _directions(inputs, wrt, 1), 1e-6
        pushed = run(apply(program, "jvp"), inputs | _suffixed(tangents, "@TANGENT"))
        after, before = (
            run(program, inputs | {x: inputs[x] + shift * tangents[x] for x in wrt})
            for shift in (step, -step)
        )
        slopes = {f"{y}@TANGENT": (after[y] - before[y]) / (2 * step) for y in of}
        assert_close(pushed, slopes, 1e-6, program)


def _complex_cases(definition: OpDef) -> Iterator[Case]:
    forward = forward_definition(definition)
    if definition.functional or not takes(forward, DType.complex128):
        return
    for sample in SAMPLES[forward]:
        try:
            if probe := sample_program(forward, sample, DType.complex128):
                run(probe.program, probe.inputs)
        except IRError:  # its body or its kernel refuses them
            continue
        built = sample_program(definition, sample, DType.complex128)
        if built and any(array.dtype.kind == "c" for array in built.inputs.values()):
            yield Case(built.program, built.inputs)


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
        complex_numbers,
        half_derivatives,
        in_place,
        operands,
    )
}
