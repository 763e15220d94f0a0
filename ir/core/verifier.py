"""Checking that a program is well formed and well typed."""

from collections.abc import Sequence

from irtool.ir.core.attributes import BOOKKEEPING
from irtool.ir.core.diagnostics import IRError, NotStaticError, nearest, note, warn
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.program import Program, input_name, location_of, output_name
from irtool.ir.core.regions import joined, links
from irtool.ir.core.types import (
    NULL,
    TensorType,
    Type,
    VecType,
    compatible,
    join,
    placed_like,
    tensors,
)
from irtool.ir.ops.inference import infer_op


def verify(program: Program) -> None:
    """Raise an IRError at the first fault."""
    _verify_block(program.block, set())
    _check_interface(program)


def _verify_block(block: Block, visible: set[Value]) -> None:
    defined: list[Value] = list(block.arguments)
    visible.update(defined)
    for op in block:
        for index, value in enumerate(op.operands):
            if value is not None and value not in visible:
                raise op.error(
                    f"operand {index} ({value}) is not defined before it, or is out of scope"
                )
        _check_form(op)
        for region in op.regions:
            _verify_block(region, visible)
        if op.definition.control:
            for link in links(op):
                type = joined(link.sources)
                if type is None or not all(
                    compatible(type, target.type) for target in link.targets
                ):
                    found = " and ".join(str(source.type) for source in link.sources)
                    raise op.error(f"{found} would flow into a {link.targets[0].type}")
        for result, type in zip(op.results, _inferred(op) or ()):
            if (
                type is not result.type
                and not compatible(result.type, type)
                and _matters(result, type)
            ):
                raise op.error(
                    f"result {result.index} has the type {result.type}, but should be {type}"
                )
        for result in op.results:
            result.forget()
        defined += op.results
        visible.update(op.results)
    visible.difference_update(defined)


def _matters(result: Value, inferred: Type) -> bool:
    """Paddle gives a type to some results that it does not compute."""
    return inferred is not NULL or bool(result.uses)


def _inferred(op: Operation) -> Sequence[Type] | None:
    """None if the types cannot be told, and the op's own must be taken on trust until it runs."""
    if not op.definition.known:
        return None
    try:
        types = infer_op(op)
    except NotStaticError:
        return None
    if len(types) != len(op.results):
        raise op.error(f"has {len(types)} result{'s' * (len(types) != 1)}, not {len(op.results)}")
    return types


def _check_form(op: Operation) -> None:
    definition = op.definition
    if not definition.known:
        return
    op.params  # noqa: B018 - checks the attributes
    if definition.results is not None and len(op.results) != len(definition.results):
        count = len(definition.results)
        raise op.error(f"has {count} result{'s' * (count != 1)}, not {len(op.results)}")
    if len(op.regions) != definition.region_count:
        raise op.error(f"takes {definition.region_count} regions, not {len(op.regions)}")
    if definition.terminator and (op.next or op.parent is None):
        raise op.error("must be the last op of a region")
    if (definition.input_name or definition.output_name) and op.parent:
        raise op.error(f"an input or output cannot stand inside {op.parent.name}")
    if definition.control:
        looping = definition.control == "loop"
        for region in op.regions:
            given = len(region.terminator.operands) if region.terminator else 0
            if given != len(op.results) + looping:
                where = region.terminator or op
                raise where.error(
                    f"{op.name} needs {len(op.results) + looping} values from this region, not {given}"
                )
            if len(region.arguments) != len(op.results) * looping:
                raise op.error(
                    f"has {len(op.results)} results, but {len(region.arguments)} block arguments"
                )
        if looping and len(op.operands) != len(op.results) + 1:
            raise op.error(f"has {len(op.results)} results, but {len(op.operands) - 1} inputs")
        if None in op.operands:
            raise op.error("an operand is absent")


def _check_interface(program: Program) -> None:
    inputs: dict[str | None, Value] = {}
    outputs: dict[str | None, Operation] = {}
    for op in program.block:
        if op.definition.input_name:
            first = inputs.setdefault(name := input_name(op.result), op.result)
            if first.type is not op.result.type:
                earlier = note(f"it is {first.type} here", location_of(first))
                raise IRError(
                    f"the input '{name}' is declared with two types", op.location, notes=[earlier]
                )
        elif op.definition.output_name:
            mark = outputs.setdefault(name := output_name(op), op)
            if mark.operands[0] is not op.operands[0]:
                earlier = note("the first is here", mark.location)
                raise IRError(f"two outputs are named '{name}'", op.location, notes=[earlier])


def infer_types(program: Program) -> None:
    """Verify a program from a file. Its values get the inferred types, and keep the file's for printing."""
    _retype(program.block)
    _check_interface(program)
    seen: set[object] = set()
    for op in program.walk():
        if op.definition.known and (key := (op.definition, *op.attributes)) not in seen:
            seen.add(key)
            _check_attribute_names(op)
        for value in (
            *op.results,
            *(argument for region in op.regions for argument in region.arguments),
        ):
            if value.printed is value.type:
                value.printed = None
            elif value.printed is not None:
                _compare_with_file(op, value, value.printed)


def _retype(block: Block) -> None:
    for op in block:
        _check_form(op)
        if op.definition.control:
            _retype_regions(op)
        else:
            for region in op.regions:
                _retype(region)
        types = _inferred(op)
        for result, type in zip(op.results, types or [result.type for result in op.results]):
            declared = result.printed or result.type
            if op.definition.control and _lost_rank(type, declared):
                type = _sanitized(declared)
            result.type = type if declared.plain is declared else placed_like(type, declared)
            if type is NULL and declared is not NULL:
                result.type = declared
            elif types is None and not op.definition.control:
                result.type = _sanitized(declared)
            result.forget()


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
    """For a variable that only a region defines, Paddle passes a scalar from outside, which no run should get."""
    return (
        isinstance(inferred, TensorType)
        and inferred.dims is None
        and compatible(inferred, declared)
    )


def _sanitized(type: Type) -> Type:
    if isinstance(type, TensorType) and type.dims:
        return TensorType([max(size, -1) for size in type.dims], type.dtype, type.placement)
    return VecType(map(_sanitized, type.elements)) if isinstance(type, VecType) else type


def _misprinted(value: Value) -> bool:
    printed, inferred = value.printed or value.type, value.type
    # A size of 0, or a rank, where we infer that none can be known is Paddle computing with its -1.
    invented = any(
        p.dims is not None
        and (t.dims is None or any(m == 0 and n == -1 for m, n in zip(p.dims, t.dims)))
        for p, t in zip(tensors(printed), tensors(inferred))
    )
    return invented or not compatible(printed, inferred)


def _mistyped(value: Value) -> bool:
    return value.printed is not None and join(value.printed.plain, value.type.plain) is None


def _compare_with_file(op: Operation, value: Value, printed: Type) -> None:
    inferred = value.type
    if _mistyped(value) and not (
        op.definition.mistyped or any(v is not None and _mistyped(v) for v in op.operands)
    ):
        raise op.error(f"type mismatch: {value} is written as {printed}, but is {inferred}")
    # A misprint spreads to the users of the value, and a loop prints the shapes of its first trip.
    inherited = op.definition.control == "loop" or any(
        v is not None and _misprinted(v) for v in op.operands
    )
    if _misprinted(value) and not inherited:
        message = f"{op.name}: {value} is written as {printed}, but its operands make it {inferred}"
        warn(
            message,
            op.location,
            "Paddle prints some shapes wrongly; irtool works from the inferred type",
        )


def _check_attribute_names(op: Operation) -> None:
    declared = {spec.name: spec for spec in op.definition.attributes}
    for name in op.attributes.keys() - declared.keys() - BOOKKEEPING:
        warn(
            f"{op.name} has no attribute '{name}', so it has no effect",
            op.location,
            nearest(name, declared),
        )
    for name in declared.keys() - op.attributes.keys() - BOOKKEEPING:
        if declared[name].default is not None:
            warn(
                f"{op.name}: the attribute '{name}' is missing, and is taken as {declared[name].default}",
                op.location,
            )
