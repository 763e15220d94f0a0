"""The cf dialect: the terminator of regions, and the stacks on which a loop leaves values for its
backward pass.

To be differentiated, a stack gets a companion. In forward mode that holds the tangents. In reverse
mode it holds the cotangents, so that push and pop are each other's adjoint, and a backward pass can
itself be differentiated.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from irtool.ir import (
    Array,
    Builder,
    DType,
    Object,
    Operation,
    TensorType,
    Type,
    Value,
    primitive,
    require,
    shape_rule,
)
from irtool.ir.autodiff.forward import Pushforward
from irtool.ir.autodiff.reverse import Backprop
from irtool.ir.autodiff.tables import BACKWARD_HOOKS, FLOW_RULES, FORWARD_HOOKS
from irtool.ir.core.graph import stack_of
from irtool.ir.core.opdef import Function, OpDef, current_builder
from irtool.ir.core.regions import enclosing
from irtool.ir.core.traits import Terminator, UsesStack
from irtool.ir.core.types import UNTYPED, join
from irtool.ir.interpreter.machine import Machine
from irtool.ir.ops.constants import contents
from irtool.ir.ops.kernels import footprint
from irtool.ir.ops.tables import CONTENT_RULES, CONTEXT_TYPE_RULES

STACK, INLET, OUTLET = Type("cf.stack"), Type("cf.inlet"), Type("cf.outlet")
IN_REGIONS = {"samples": "it needs a whole program; the tests of control flow cover it"}


@primitive(name="cf.yield", results="", traits=[Terminator()], lacks=IN_REGIONS)
def yield_(*values: Object) -> None:
    """Ends a region, and gives its results."""


def _stack_op(**options: Any) -> Callable[[Function], OpDef]:
    return primitive(effects=True, traits=[UsesStack()], lacks=IN_REGIONS, **options)


@_stack_op(name="cf.stack_create", results="stack inlet outlet")
def stack_create() -> tuple[Any, ...]:
    """An empty stack of tuples, and its two ends."""
    return (_Stack(),) * 3


class _Stack(list[tuple[Any, ...]]):
    """Not a plain list, which would be taken for a vec."""


shape_rule(stack_create)(lambda: (STACK, INLET, OUTLET))


def _require_handle(found: Type | None, expected: Type) -> None:
    require(found is expected, f"its first operand is {found}, but must be {expected}")


def _tuple_of(op: Operation) -> list[Value]:
    return list(op.results) or [value for value in op.operands[1:] if value is not None]


def _entries(op: Operation) -> Iterator[tuple[object, object]]:
    for position, value in enumerate(_tuple_of(op)):
        if value.type.differentiable:
            entry = (stack_of(op), position)
            yield (entry, value) if op.results else (value, entry)


@_stack_op(name="cf.tuple_push", results="")
def tuple_push(inlet: Object, *values: Object, machine: Machine) -> None:
    """Push a snapshot of some values."""
    machine.count_stacked(footprint(values))
    inlet.append(values)


@shape_rule(tuple_push)
def _tuple_push_type(inlet: Type) -> tuple[()]:
    _require_handle(inlet, INLET)
    return ()


@_stack_op(name="cf.tuple_pop", results=None)
def tuple_pop(outlet: Object, *, op: Operation, machine: Machine) -> tuple[Any, ...]:
    """Pop the tuple that was pushed last."""
    require(outlet, "the stack is empty")
    require(
        len(outlet[-1]) == len(op.results), f"the top of the stack has {len(outlet[-1])} values"
    )
    machine.count_stacked(-footprint(outlet[-1]))
    return cast(tuple[Any, ...], outlet.pop())


def pushed(pop: Operation) -> list[tuple[Value, ...]]:
    """For each result, the values that may have been pushed for it."""
    creator = stack_of(pop)
    if not isinstance(creator, Operation) or creator.definition is not stack_create:
        return []
    pushes = [_tuple_of(user) for user in creator.results[1].uses if user.definition is tuple_push]
    return list(zip(*(values for values in pushes if len(values) == len(pop.results))))


@CONTEXT_TYPE_RULES.define(tuple_pop)
def _popped_types(op: Operation) -> list[Type]:
    _require_handle(op.operands[0].type if op.operands[0] is not None else None, OUTLET)
    types = [result.type.plain for result in op.results]
    for index, candidates in enumerate(pushed(op)):
        # In a loop, a push may stand after its pop. A reader has not typed that yet.
        sources = [source for source in candidates if source.type is not UNTYPED]
        if not sources:
            continue
        joined = [type for source in sources if (type := join(types[index], source.type.plain))]
        require(joined, f"result {index} is {types[index]}, but {sources[0].type} was pushed")
        for type in joined:
            types[index] = join(types[index], type) or type
    return types


@CONTENT_RULES.define(tuple_pop)
def _popped_contents(op: Operation) -> list[Any]:
    """Paddle pushes even its constant axes, so see through the stack."""
    return [contents(sources[0]) if len(sources) == 1 else None for sources in pushed(op)]


FLOW_RULES.define(tuple_push, tuple_pop)(_entries)


@_stack_op(name="cf.has_elements")
def has_elements(stack: Object) -> Array:
    """Is there a tuple left?"""
    return np.array([bool(stack)])


@shape_rule(has_elements)
def _has_elements_type(stack: Type) -> Type:
    _require_handle(stack, STACK)
    return TensorType([1], DType.bool)


def new_stack(user: Operation) -> tuple[Value, Value]:
    """The inlet and outlet of a stack that is made ahead of the outermost op around `user`."""
    with Builder.before(list(enclosing(user))[-1]):
        _, inlet, outlet = stack_create.all()
    return inlet, outlet


def pop_like(outlet: Value, values: Sequence[Value]) -> tuple[Value, ...]:
    types = [value.type.plain for value in values]
    return current_builder().create(tuple_pop, [outlet], {}, types=types).results


def _companion(op: Operation, state: Backprop | Pushforward) -> tuple[Value, Value, list[Value]]:
    """The companion's two ends, and the values of this op's tuple that have an entry on it."""
    stack = stack_of(op)
    if not isinstance(stack, Operation) or stack.definition is not stack_create:
        raise op.error("cannot be differentiated, since its stack comes from outside the program")
    if stack not in state.shared:
        state.shared[stack] = new_stack(stack)
    active = [
        value
        for position, value in enumerate(_tuple_of(op))
        if value.type.differentiable and (stack, position) in state.activity
    ]
    inlet, outlet = state.shared[stack]
    return inlet, outlet, active


@BACKWARD_HOOKS.define(tuple_push)
def _push_backward(op: Operation, backprop: Backprop) -> None:
    _, outlet, values = _companion(op, backprop)
    for value, cotangent in zip(values, pop_like(outlet, values)):
        backprop.add(value, cotangent)


@FORWARD_HOOKS.define(tuple_pop)
def _pop_forward(op: Operation, state: Pushforward) -> None:
    _, outlet, values = _companion(op, state)
    state.tangents.update(zip(values, pop_like(outlet, values)))


@FORWARD_HOOKS.define(tuple_push)
@BACKWARD_HOOKS.define(tuple_pop)
def _push_companions(op: Operation, state: Backprop | Pushforward) -> None:
    inlet, _, values = _companion(op, state)
    tuple_push.all(inlet, *map(state.dense, values))
