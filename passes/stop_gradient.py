"""Keeping the meaning of `stop_gradient` across a pass.

On a result, the flag is mostly bookkeeping that Paddle propagated. It cuts the gradient only where someone set it,
which shows as true on the result of a differentiable op with an operand that has it false. A pass that rewires
operands would make and lose such cuts by accident. So while a pass runs, each cut is an explicit `share_data`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from irtool.dialects.pd_op.interface import detach
from irtool.ir import Builder, Operation, TensorType, Value
from irtool.ir.attributes import Attribute
from irtool.ir.program import Program
from irtool.ir.regions import links
from irtool.ir.signature import Role

_FLAG = "stop_gradient"


def flag(value: Value) -> bool | None:
    """The value's `stop_gradient`, or None where the text does not give one that counts."""
    flags = value.op.attributes.get(_FLAG) if value.op else None
    return bool(flags[value.index]) if isinstance(flags, tuple) and value.index < len(flags) else None


def _wants_gradient(op: Operation) -> bool:
    """Has an operand, whose data the op reads, the flag false?"""
    for index, value in enumerate(op.operands):
        if value is not None and value.type.differentiable and op.definition.operand(index).role is not Role.SHAPE:
            if flag(value) is False:
                return True
            if value.op and value.op.definition.control == "loop":  # the text has no flags for its results
                if all(flag(source) is False for source in links(value.op)[value.index].sources):
                    return True
    return False


def _can_cut(op: Operation) -> bool:
    definition = op.definition
    return definition.known and not (definition.flows or op.regions)


def cut_results(op: Operation) -> list[Value]:
    """The results that are used, and whose flags cut the gradient."""
    flags = op.attributes.get(_FLAG)
    if (
        not (isinstance(flags, tuple) and True in flags and _can_cut(op) and _wants_gradient(op))
        or op.definition.output_name
    ):
        return []
    return [r for r in op.results if r.uses and flag(r) and r.type.differentiable and isinstance(r.type, TensorType)]


def _set_flag(value: Value, stop: bool) -> None:
    assert value.op is not None
    flags = [stop if result is value else bool(flag(result)) for result in value.op.results]
    value.op.set_attribute(_FLAG, tuple(flags))


def make_cuts_explicit(program: Program) -> list[Operation]:
    made = []
    for value in [value for op in program.walk() for value in cut_results(op)]:
        assert value.op is not None
        with Builder.after(value.op):
            detached = detach(value, alias=value.alias_of is not None)
        assert detached.op is not None
        value.replace_uses(detached, but=detached.op)
        detached.type, detached.name, value.name = value.type, value.name, None
        _set_flag(value, False)
        made.append(detached.op)
    return made


@contextmanager
def cuts_as_ops(program: Program) -> Iterator[None]:
    made = set(make_cuts_explicit(program))
    yield
    shared: dict[object, dict[str, Attribute]] = {}
    for op in program.walk():
        if op in made:
            _fold_cut(op)
        elif _FLAG in op.attributes:
            for value in cut_results(op):
                _set_flag(value, False)
        elif op.results and op.definition.known and op.result.name is None:
            _propagate(op, shared)


def _fold_cut(op: Operation) -> None:
    """Back into a flag, if the flag would say the same."""
    source = op.operands[0]
    if source is None or source.op is None or source.use_count > 1:
        return
    if _can_cut(source.op) and _wants_gradient(source.op) and op.previous is source.op:
        source.name = op.result.name
        op.replace(source)
        _set_flag(source, True)


def _propagate(op: Operation, shared: dict[object, dict[str, Attribute]]) -> None:
    """Give a new op the flags that Paddle would. Equal dictionaries are shared, which saves most of their memory."""
    if op.definition.control == "loop" or op.definition.state:
        return
    stopped = _can_cut(op) and all(v is None or not v.type.differentiable or flag(v) for v in op.operands)
    flags = tuple([stopped or not result.type.differentiable for result in op.results])
    key = (op.definition, op.params, flags) if len(op.attributes) == len(op.params) else op
    op.attributes = shared.setdefault(key, {**op.attributes, _FLAG: flags})
