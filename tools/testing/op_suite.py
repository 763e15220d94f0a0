"""The checks that every op must pass, driven by its samples.

Each raises AssertionError or IRError on a fault. They show that an op's kernel, body, formula and
rules agree with each other. Whether the op means what it should takes values from elsewhere.
"""

from collections.abc import Callable, Collection
from itertools import islice

import numpy as np

from irtool.dialects.formats.files import parse
from irtool.ir import HALF, DType, IRError, OpDef, Operation, TensorType
from irtool.ir.autodiff.tables import BACKWARD_HOOKS, VJP_RULES
from irtool.ir.core.program import UPDATED
from irtool.ir.core.signature import Form, Role
from irtool.ir.interpreter.run import run
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import BODIES, FORMULAS, KERNELS, LACKS, SAMPLES
from irtool.passes.checks.reads import operand_faults
from irtool.passes.checks.sampling import forward_definition
from irtool.passes.derivatives.first_order import default_of
from irtool.passes.manager import apply
from irtool.passes.transforms.decompose import body_of
from irtool.tools.inspect.catalogue import generated
from irtool.tools.testing.batching_checks import batching
from irtool.tools.testing.cases import Case, assert_close, cases, representative, shared_cases
from irtool.tools.testing.derivative_checks import (
    complex_numbers,
    differences,
    half_derivatives,
    modes_agree,
    taylor_mode,
    unknown_sizes,
)

__all__ = ["CHECKS", "Case", "assert_close", "cases", "check_family", "complex_numbers"]

_NARROW = {DType.float32: 1e-4, DType.float16: 2e-2, DType.bfloat16: 1e-1}
"""How closely each narrow float follows float64."""


def completeness(definition: OpDef) -> None:
    """It has samples and a derivative, or says why not."""
    if definition.origin:
        return
    assert SAMPLES[definition] or "samples" in LACKS[definition], "it has no samples"
    has_rule = any(definition in table for table in (BODIES, VJP_RULES, BACKWARD_HOOKS))
    if has_rule or "derivative" in LACKS[definition]:
        return
    for program, _ in shared_cases(definition):
        reads = any(_reads_floats(op) for op in program.walk() if op.definition is definition)
        assert not (reads and default_of(program)), "it has no derivative"


def _reads_floats(op: Operation) -> bool:
    specs = map(op.definition.operand, range(len(op.operands)))
    return any(
        value is not None and value.type.differentiable
        for value, spec in zip(op.operands, specs)
        if spec.role is Role.DATA and spec.form in (Form.TENSOR, Form.VEC)
    )


def finite(definition: OpDef) -> None:
    """Some sample gives a finite number in each result. NaNs would agree in every comparison."""
    seen: dict[str, bool] = {}
    for case in shared_cases(definition):
        for name, array in case.outputs.items():
            if array.size:
                seen[name] = seen.get(name, False) or bool(np.isfinite(array).any())
    for name, found in seen.items():
        assert found, f"{name} is NaN or infinite on every sample"


def round_trip(definition: OpDef) -> None:
    """Its text reads back, and prints the same."""
    static = representative(definition, shared_cases(definition))
    for case in (*static, *islice(shared_cases(definition, dynamic=True), 1)):
        text = str(case.program)
        assert str(parse(text)) == text


def types(definition: OpDef) -> None:
    """It gives the same values with sizes of -1, and about the same in narrower floats.

    The interpreter checks each result against its inferred type.
    """
    for static, dynamic in zip(shared_cases(definition), shared_cases(definition, dynamic=True)):
        assert_close(dynamic.outputs, static.outputs, 1e-12, dynamic.program)
    is_gradient = forward_definition(definition) is not definition.out_of_place
    for dtype, tolerance in _NARROW.items():
        found = representative(definition, shared_cases(definition, dtype))
        if dtype is DType.bfloat16 or (is_gradient and dtype in HALF):
            found = islice(found, 1)
        for narrow, wide in zip(found, shared_cases(definition)):
            outputs = narrow.outputs
            if is_gradient and dtype in HALF:
                continue  # it reads results that were rounded, so its error has no general bound
            inputs = {name: x.astype(wide.inputs[name].dtype) for name, x in narrow.inputs.items()}
            assert_close(outputs, run(wide.program, inputs), tolerance, narrow.program)


def decomposition(definition: OpDef) -> None:
    """Its body computes what its kernel does, also after clean-up and as text."""
    if not body_of(definition):
        return
    count = None if definition in KERNELS else 1  # without a kernel, running it runs the body
    static = representative(definition, shared_cases(definition))
    dynamic = islice(shared_cases(definition, dynamic=True), count)
    for index, case in enumerate((*static, *dynamic)):
        decomposed = apply(case.program, "decompose,canonicalize,cse,dce")
        assert not any(body_of(op.definition) for op in decomposed.walk()), "a composite is left"
        read = parse(str(decomposed)) if index == 0 else decomposed
        assert_close(run(read, case.inputs), case.outputs, 1e-10, decomposed)


def formula(definition: OpDef) -> None:
    """Its formula leads to the core, computes what its kernel does, and hides no static size."""
    if definition not in FORMULAS:
        return
    # A plugin's formula may use its own primitives, which are not in the core.
    own = [name for name in registry.defined if name not in registry.index]
    leaves = [
        name for name in own if registry[name] not in FORMULAS and not body_of(registry[name])
    ]
    target = f"decompose{{to={','.join(['core', *leaves])}}}"
    half = islice(shared_cases(definition, DType.float16), 1)
    for case in (*shared_cases(definition), *shared_cases(definition, dynamic=True), *half):
        lowered = apply(case.program, target)
        found = run(lowered, case.inputs)
        for name, array in case.outputs.items():
            tolerance = {2: 2e-3, 4: 1e-6}.get(array.real.itemsize, 1e-10)
            assert_close(found, {name: array}, tolerance * (array.dtype.kind in "fc"), lowered)
            _assert_as_static(lowered.outputs[name].tensor, case.program.outputs[name].tensor)


def _assert_as_static(found: TensorType, declared: TensorType) -> None:
    known = [(axis, size) for axis, size in enumerate(declared.dims or ()) if size != -1]
    fits = all(found.dims is not None and found.dims[axis] == size for axis, size in known)
    assert fits and found.dtype is declared.dtype, f"the formula gives {found}, not {declared}"


def in_place(definition: OpDef) -> None:
    """It computes what its functional form does, in its operand and not in the caller's array."""
    if not definition.aliases:
        return
    for case in shared_cases(definition):
        program, inputs = case
        copies = {name: array.copy() for name, array in inputs.items()}
        outputs = run(program, copies)
        assert_close(copies, inputs, 0, program)
        functional = apply(program, "functionalize")
        assert not any(op.definition.aliases for op in functional.walk()), "an in-place op is left"
        found = run(functional, inputs)
        assert_close(found, outputs, 1e-14, functional)
        (op,) = (op for op in program.walk() if op.definition is definition)
        input_names = {value: name for name, value in program.inputs.items()}
        for name, result in zip(definition.results or (), op.results):
            target = None if result.alias_of is None else input_names.get(result.alias_of)
            if op.write_count and target and f"result {name}" in outputs:
                np.testing.assert_array_equal(found[target + UPDATED], found[f"result {name}"])


def operands(definition: OpDef) -> None:
    """It reads of each operand what it declares."""
    faults = operand_faults(definition, [])
    assert not faults, "; ".join(faults.values())


CHECKS: dict[str, Callable[[OpDef], None]] = {
    check.__name__: check
    for check in (
        completeness,
        finite,
        round_trip,
        types,
        decomposition,
        formula,
        differences,
        modes_agree,
        taylor_mode,
        batching,
        unknown_sizes,
        complex_numbers,
        half_derivatives,
        in_place,
        operands,
    )
}


def check_family(definition: OpDef, names: Collection[str] = CHECKS) -> None:
    """Put an op, and those generated from it, through some checks. Reports each that fails."""
    faults: list[Exception] = []
    for member in (definition, *generated(definition)):
        for name in names:
            check = CHECKS[name]
            try:
                check(member)
            except (AssertionError, IRError) as fault:
                fault.add_note(f"in the check '{name}' of {member.name}: {check.__doc__}")
                faults.append(fault)
    if faults:
        places = [fault.__notes__[-1].split(":")[0] for fault in faults[1:]]
        faults[0].add_note("\n".join(f"it also fails {place}" for place in places))
        raise faults[0]
