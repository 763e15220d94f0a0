"""Checking that a program is well formed and well typed."""

from collections.abc import Sequence

from irtool.ir.core.diagnostics import IRError, NotStaticError, note, plural
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.program import Program, input_name, location_of, output_name
from irtool.ir.core.regions import joined, links
from irtool.ir.core.traits import ControlFlow, CustomGradient, Loop
from irtool.ir.core.types import NULL, Type, compatible


def verify(program: Program) -> None:
    """Raise an IRError at the first fault."""
    Verifier().verify(program)


class Verifier:
    """It remembers the signatures that it has found sound, so no rule may change while it lives."""

    def __init__(self) -> None:
        self._sound: set[object] = set()

    def verify(self, program: Program) -> None:
        _check_scopes(program.block, {None})
        for op in program.block:
            self._op(op)
        check_interface(program)

    def verify_changes(self, program: Program) -> None:
        """Only the forms and types of the ops that do not count as `checked`, and of regions."""
        for op in program.block:
            if op.regions or not op.checked:
                self._op(op)

    def _op(self, op: Operation) -> None:
        signature = None if op.regions else _signature(op)
        if signature is None or signature not in self._sound:
            check_form(op)
            for region in op.regions:
                for inner in region:
                    self._op(inner)
            _check_types(op)
            self._sound.add(signature)
        op.checked = True


def _signature(op: Operation) -> tuple[object, ...] | None:
    """All that decides whether the op is sound. None if the ops around it have a say."""
    definition = op.definition
    params, known = op.params, definition.verified_by(op)
    if known is None:
        return None
    is_nested = op.block is not None and op.block.parent is not None
    parts: list[object] = [definition, known, is_nested, len(op.operands)]
    if not definition.output_name:  # each has a name of its own, with no bearing on its types
        parts.append(params)
    for value in op.operands + op.results:
        parts.append(None if value is None else value.type)
    return tuple(parts)


def _check_scopes(block: Block, visible: set[Value | None]) -> None:
    visible.update(block.arguments)
    for op in block:
        if not visible.issuperset(op.operands):
            index, value = next(p for p in enumerate(op.operands) if p[1] not in visible)
            message = f"operand {index} ({value}) is not defined before it, or is out of scope"
            raise op.error(message)
        for region in op.regions:
            _check_scopes(region, visible)
        visible.update(op.results)
    if block.parent:
        visible.difference_update(block.arguments, *(op.results for op in block))


def _check_types(op: Operation) -> None:
    if op.definition.has(ControlFlow):
        for link in links(op):
            type = joined(link.sources)
            if type is None or not all(compatible(type, target.type) for target in link.targets):
                found = " and ".join(str(source.type) for source in link.sources)
                raise op.error(f"{found} would flow into a {link.targets[0].type}")
    for result, type in zip(op.results, inferred_types(op) or ()):
        if not compatible(result.type, type) and _matters(result, type):
            raise op.error(
                f"result {result.index} has the type {result.type}, but should be {type}"
            )


def _matters(result: Value, inferred: Type) -> bool:
    """Paddle gives a type to some results that it does not compute."""
    return inferred is not NULL or bool(result.uses)


def inferred_types(op: Operation) -> Sequence[Type] | None:
    """None if the types cannot be told, and the op's own must be taken on trust until it runs."""
    if not op.definition.known:
        return None
    try:
        types = op.definition.types_of(op)
    except NotStaticError:
        return None
    except IRError as error:
        raise op.blame(error) from error.__cause__
    if len(types) != len(op.results):
        raise op.error(f"has {plural(len(types), 'result')}, not {len(op.results)}")
    return types


def check_form(op: Operation) -> None:
    """Check all but the types: the attributes, the op's place, and the numbers of its parts."""
    definition = op.definition
    if not definition.known:
        return
    op.params  # noqa: B018 - checks the attributes
    if definition.results is not None and len(op.results) != len(definition.results):
        raise op.error(f"has {plural(len(definition.results), 'result')}, not {len(op.results)}")
    control = definition.trait(ControlFlow)
    region_count = control.region_count if control else int(definition.has(CustomGradient))
    if len(op.regions) != region_count:
        raise op.error(f"takes {region_count} regions, not {len(op.regions)}")
    if definition.terminator and (op.next or op.parent is None):
        raise op.error("must be the last op of a region")
    if definition.is_interface and op.parent:
        raise op.error(f"an input or output cannot stand inside {op.parent.name}")
    if control:
        _check_regions(op)


def _check_regions(op: Operation) -> None:
    count, looping = len(op.results), op.definition.has(Loop)
    yield_count, argument_count = (count + 1, count) if looping else (count, 0)
    for region in op.regions:
        end = region.terminator
        given = len(end.operands) if end else 0
        if given != yield_count:
            message = f"{op.name} needs {yield_count} values from this region, not {given}"
            raise (end or op).error(message)
        if len(region.arguments) != argument_count:
            raise op.error(f"has {count} results, but {len(region.arguments)} block arguments")
    if looping and len(op.operands) != count + 1:
        raise op.error(f"has {count} results, but {len(op.operands) - 1} inputs")
    if None in op.operands:
        raise op.error("an operand is absent")


def check_interface(program: Program) -> None:
    inputs: dict[str | None, Value] = {}
    outputs: dict[str | None, Operation] = {}
    for op in program.block:
        if not op.definition.is_interface:
            continue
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
