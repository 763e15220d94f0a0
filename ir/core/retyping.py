"""Inferring the types of a program from a file, and comparing them with those written there."""

from irtool.ir.core.attributes import BOOKKEEPING
from irtool.ir.core.diagnostics import nearest, warn
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.program import Program
from irtool.ir.core.regions import joined, links
from irtool.ir.core.seeds import SeedTypes
from irtool.ir.core.traits import ControlFlow, CustomGradient, Loop, MisprintedDtype
from irtool.ir.core.types import (
    NULL,
    DType,
    TensorType,
    Type,
    VecType,
    compatible,
    join,
    placed_like,
    tensors,
)
from irtool.ir.core.verifier import check_form, check_interface, inferred_types


def infer_types(program: Program) -> None:
    """Verify the program. Its values get the inferred types, and keep the file's for printing."""
    seeds = SeedTypes()
    for op in program.block:
        seeds.correct_operands(op)
        retype(op)
        op.checked = True
        seeds.record(op)
    check_interface(program)
    seen: set[object] = set()
    for op in program.walk():
        if op.definition.known and (key := (op.definition, *op.attributes)) not in seen:
            seen.add(key)
            _check_attribute_names(op)
        for value in op.defined_values:
            if value.printed is value.type:
                value.printed = None
            elif value.printed is not None:
                _compare_with_file(op, value, value.printed)


def _retype(block: Block) -> None:
    for op in block:
        retype(op)


def retype(op: Operation) -> None:
    """Check one op, and give inferred types to its results and to the values in its regions."""
    check_form(op)
    if op.definition.has(ControlFlow):
        _retype_regions(op)
    else:
        if op.definition.has(CustomGradient):
            _type_rule_arguments(op)
        for region in op.regions:
            _retype(region)
    types = inferred_types(op)
    for result, type in zip(op.results, types or [result.type for result in op.results]):
        declared = result.printed or result.type
        if op.definition.has(ControlFlow) and _lost_rank(type, declared):
            type = _sanitized(declared)
        result.type = type if declared.plain is declared else placed_like(type, declared)
        if type is NULL and declared is not NULL:
            result.type = declared
        elif types is None and not op.definition.has(ControlFlow):
            result.type = _sanitized(declared)
    if op.block is not None:
        op.block.invalidate(op.results)


def _type_rule_arguments(op: Operation) -> None:
    """Each result, and each cotangent, has the type of the operand that is passed on."""
    for argument, passed in zip(op.regions[0].arguments, op.operands[: len(op.results)] * 2):
        if passed is not None:
            argument.type = passed.type


def _retype_regions(op: Operation) -> None:
    """A carried value's type must cover every trip, so widen it until the body changes nothing."""
    for argument, initial in zip(op.regions[0].arguments, op.operands[1:]):
        assert initial is not None
        argument.type = join(argument.type, initial.type) or initial.type  # it starts as UNTYPED
    changed = True
    while changed:
        changed = False
        for region in op.regions:
            _retype(region)
        for link in links(op):
            type = joined([*link.sources, *link.targets[1:]])
            if type is None:
                found = " and ".join(dict.fromkeys(str(source.type) for source in link.sources))
                raise op.error(
                    f"type mismatch: result {link.targets[0].index} would be both {found}"
                )
            changed |= any(argument.type is not type for argument in link.targets[1:])
            for target in link.targets:
                target.type = type


def _lost_rank(inferred: Type, declared: Type) -> bool:
    """For a variable that only a region defines, Paddle passes in a scalar that no run reads."""
    unranked = isinstance(inferred, TensorType) and inferred.dims is None
    return unranked and compatible(inferred, declared)


def _sanitized(type: Type) -> Type:
    if isinstance(type, TensorType) and type.dims:
        return TensorType([max(size, -1) for size in type.dims], type.dtype, type.placement)
    return VecType(map(_sanitized, type.elements)) if isinstance(type, VecType) else type


def _misprinted(value: Value) -> bool:
    printed, inferred = value.printed or value.type, value.type
    invented = any(map(_is_invented, tensors(printed), tensors(inferred)))
    return invented or not compatible(printed, inferred)


def _is_invented(printed: TensorType, inferred: TensorType) -> bool:
    """A rank, or a size of 0, where none can be known comes from Paddle computing with its -1."""
    if printed.dims is None:
        return False
    return inferred.dims is None or (0, -1) in zip(printed.dims, inferred.dims)


def _may_be_mistyped(op: Operation) -> bool:
    trait = op.definition.trait(MisprintedDtype)
    return trait is not None and (trait.when is None or trait.when(op))


def _mistyped(value: Value) -> bool:
    return value.printed is not None and join(value.printed.plain, value.type.plain) is None


def _explains_wrong_dtype(op: Operation) -> bool:
    return _may_be_mistyped(op) or any(v is not None and _mistyped(v) for v in op.operands)


def drop_stale_misprints(program: Program) -> None:
    """Stop printing a wrong dtype that came from an op which a pass has since replaced."""
    for op in program.walk():
        for value in op.results:
            if value.printed and _mistyped(value) and not _explains_wrong_dtype(op):
                value.printed = None


def _is_placeholder(op: Operation, value: Value, printed: Type) -> bool:
    """Is it a result that Paddle does not infer (tensor<0xf32>), or that only its kernels read?"""
    if not _may_be_mistyped(op):
        return False
    return printed is TensorType([0], DType.float32) or value.is_internal


def _compare_with_file(op: Operation, value: Value, printed: Type) -> None:
    inferred = value.type
    if _mistyped(value) and not _explains_wrong_dtype(op):
        raise op.error(f"type mismatch: {value} is written as {printed}, but is {inferred}")
    # A misprint spreads to the users of the value, and a loop prints the shapes of its first trip.
    inherited = op.definition.has(Loop) or any(
        v is not None and _misprinted(v) for v in op.operands
    )
    harmless = (_mistyped(value) and not value.uses) or _is_placeholder(op, value, printed)
    if _misprinted(value) and not (inherited or harmless):
        message = f"{op.name}: {value} is written as {printed}, but its operands make it {inferred}"
        hint = "Paddle prints some shapes wrongly; irtool works from the inferred type"
        warn(message, op.location, hint)


def _check_attribute_names(op: Operation) -> None:
    declared = {spec.name: spec for spec in op.definition.attributes}
    for name in sorted(op.attributes.keys() - declared.keys() - BOOKKEEPING):
        message = f"{op.name} has no attribute '{name}', so it has no effect"
        warn(message, op.location, nearest(name, declared))
    for name in sorted(declared.keys() - op.attributes.keys() - BOOKKEEPING):
        if (default := declared[name].default) is not None:
            message = f"{op.name}: the attribute '{name}' is missing, and is taken as {default}"
            warn(message, op.location)
