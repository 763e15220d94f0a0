"""Keeping the meaning of `stop_gradient` across a pass.

On a result, the flag is mostly bookkeeping that Paddle propagated. It cuts the gradient only where
someone set it, which shows as true on the result of a differentiable op with an operand that has it
false. A pass that rewires operands would make and lose such cuts by accident. So while a pass runs,
each cut is an explicit `share_data`.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import detach
from irtool.ir import Builder, Operation, TensorType, Value
from irtool.ir.analysis.aliasing import Aliases
from irtool.ir.core.attributes import Attribute
from irtool.ir.core.graph import Argument
from irtool.ir.core.program import STOP_GRADIENT, Program, stop_flag
from irtool.ir.core.regions import enclosing, link_to
from irtool.ir.core.traits import ControlFlow, Detaches, Loop, UsesStack


def _has_gradient(value: Value) -> bool:
    """Had it the flag false when its users were built?

    Paddle revises the flags of a loop's arguments afterwards, and prints none for its results. So
    these count only if what flows into them agrees.
    """
    if isinstance(value, Argument) and (loop := value.block.parent):
        if value.attributes.get(STOP_GRADIENT) is not False or not loop.definition.has(ControlFlow):
            return False
        initial = loop.operands[loop.regions[0].arguments.index(value) + 1]
        return initial is not None and _has_gradient(initial)
    if value.op and value.op.definition.has(Loop) and not stop_flag(value):
        return all(stop_flag(source) is False for source in link_to(value).sources)
    return stop_flag(value) is False


def _can_cut(op: Operation) -> bool:
    definition = op.definition
    return definition.known and not (
        definition.has(Detaches) or definition.has(UsesStack) or op.regions
    )


def _would_cut(result: Value) -> bool:
    """Would Paddle have given the result the flag false, so that true must be someone's choice?"""
    op = result.op
    assert op is not None
    if op.definition.has(ControlFlow):
        return all(map(_has_gradient, link_to(result).sources))
    floats = (value for value in op.data_operands if value.type.differentiable)
    return _can_cut(op) and any(map(_has_gradient, floats))


def _is_written(result: Value) -> bool:
    """Is it the result of an op that has stored it in an operand?"""
    return result.op is not None and result.alias_of is not None and result.op.write_count > 0


def cut_results(op: Operation) -> list[Value]:
    """The results that are used or written in place, and whose flags cut the gradient."""
    flags = op.attributes.get(STOP_GRADIENT)
    if not (isinstance(flags, tuple) and True in flags) or op.definition.output_name:
        return []
    if any(outer.definition is pd.pylayer for outer in enclosing(op) if outer is not op):
        return []  # Paddle never differentiates that region, so its flags are nobody's choice
    seen = [result for result in op.results if result.uses or _is_written(result)]
    floats = [r for r in seen if r.type.differentiable and isinstance(r.type, TensorType)]
    return [result for result in floats if stop_flag(result) and _would_cut(result)]


def _set_flag(value: Value, stop: bool) -> None:
    assert value.op is not None
    flags = [stop if result is value else bool(stop_flag(result)) for result in value.op.results]
    value.op.set_attribute(STOP_GRADIENT, tuple(flags))


def make_cuts_explicit(program: Program) -> dict[Value, list[Operation]]:
    """For each cut result, the ops that now say so; none if nothing reads it."""
    cuts = [value for op in program.walk() for value in cut_results(op)]
    unread = _never_read_again(program, [value for value in cuts if value.alias_of is not None])
    made: dict[Value, list[Operation]] = {value: [] for value in unread}
    for value in cuts:
        if value in unread:
            continue
        assert value.op is not None
        with Builder.after(value.op) as builder:
            detached = detach(value)
            detached.type = value.type
            if _is_written(value):  # the cut holds under every name of the tensor
                pd.assign_out_(detached, value)
            else:
                sharing = pd.share_data if value.alias_of is None else pd.share_data_
                builder.created[0].redefine(sharing)
                value.replace_uses(detached, but=detached.op)
                detached.name, value.name = value.name, None
        _set_flag(value, False)
        made[value] = builder.created
    return made


def _never_read_again(program: Program, written: list[Value]) -> set[Value]:
    """Such as the parameter after an optimizer's step."""
    if not written:
        return set()
    aliases = program.analysis(Aliases)
    last_read = {}  # the version that the last reader of each tensor sees
    for op in program.walk():
        for value in op.operands:
            if value is not None:
                last_read[aliases.root(value)] = aliases.version(value, op)
    unread = set()
    for value in written:
        if value.op and not value.op.parent and not value.uses:
            if last_read[aliases.root(value)] < aliases.version(value, value.op):
                unread.add(value)
    return unread


@contextmanager
def cuts_as_ops(program: Program) -> Iterator[None]:
    made = make_cuts_explicit(program)
    yield
    shared: dict[object, dict[str, Attribute]] = {}
    for op in program.walk():
        if STOP_GRADIENT in op.attributes:
            for value in cut_results(op):
                if value.uses or made.get(value) != []:
                    _set_flag(value, False)
        elif op.results and op.definition.known and op.results[0].name is None:
            _propagate(op, shared)
    for ops in made.values():
        if ops and all(op.block for op in ops):
            _fold_cut(ops)


def with_printable_cuts(program: Program) -> Program:
    """Text has no flags for the results of a loop, so a cut there must be a `detach`."""
    if not any(op.regions and op.definition.has(Loop) and cut_results(op) for op in program.walk()):
        return program
    program = program.clone()
    program.mark_outputs()
    with cuts_as_ops(program):  # which folds all other cuts back into flags
        return program


def _fold_cut(ops: list[Operation]) -> None:
    """Back into a flag, if the flag would say the same."""
    cut, source = ops[0], ops[0].operands[0]
    if source is None or source.op is None:
        return
    if source.op.definition.has(Loop) or not _would_cut(source):
        return
    if len(ops) == 1 and source.use_count == 1:
        source.name = cut.result.name
        cut.replace(source)
    elif len(ops) == 2 and ops[1].definition is pd.assign_out_ and _is_written(source):
        for op in reversed(ops):
            op.replace(source)
    else:
        return
    _set_flag(source, True)


def _propagate(op: Operation, shared: dict[object, dict[str, Attribute]]) -> None:
    """Give a new op the flags that Paddle would.

    Equal dictionaries are shared, which saves most of their memory.
    """
    definition, params = op.definition, op.params
    if definition.has(Loop) or definition.has(UsesStack):
        return
    stopped = _all_stopped(op.operands) and _can_cut(op)
    flags = tuple([stopped or not result.type.differentiable for result in op.results])
    key = (definition, params, flags) if len(op.attributes) == len(params) else op
    attributes = shared.get(key)
    if attributes is None:
        attributes = shared[key] = {**op.attributes, STOP_GRADIENT: flags}
    op.attributes = attributes


def _all_stopped(values: Iterable[Value | None]) -> bool:
    for value in values:
        if value is not None and value.type.differentiable and not stop_flag(value):
            return False
    return True
