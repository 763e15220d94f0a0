"""Branches and loops, and their reverse derivatives.

A backward region is built as if it could read the values of its forward region. Those that it does
read, the residuals, are then handed over: as further results of a branch, and on a stack for a
loop.
"""

from collections.abc import Callable, Sequence
from typing import Any

from irtool.dialects import builtin, cf, pd
from irtool.dialects.pd_op.support.formulas import scalar
from irtool.dialects.pd_op.support.loops import new_op
from irtool.ir import (
    BOOL,
    INDEX,
    Array,
    Block,
    Builder,
    DType,
    IRError,
    Object,
    OpDef,
    Operation,
    TensorType,
    Type,
    Value,
    VecType,
    constant,
    primitive,
    require,
)
from irtool.ir.autodiff.reverse import Backprop
from irtool.ir.autodiff.tables import BACKWARD_HOOKS
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import remark
from irtool.ir.core.opdef import Function, current_builder
from irtool.ir.core.regions import add_result, add_results, carry, inside, links, substitute
from irtool.ir.core.traits import ControlFlow, Loop, RegionBranch
from irtool.ir.core.types import ArrayType
from irtool.ir.interpreter.machine import Machine
from irtool.ir.ops.tables import CONTEXT_TYPE_RULES

Region = Callable[..., list[Any]]


def _region_op(name: str, control: ControlFlow, **options: Any) -> Callable[[Function], OpDef]:
    options = {"lacks": cf.IN_REGIONS} | options
    return primitive(name=name, results=None, traits=[control], **options)


def _holds(condition: Array) -> bool:
    if condition.size != 1:
        raise IRError(f"the condition must have one element, but has shape {list(condition.shape)}")
    return bool(condition)


@_region_op("if", RegionBranch(2), dtypes={"cond": BOOL})
def if_(cond: Array, *, regions: Sequence[Region], machine: Machine) -> list[Any]:
    """Run the first region if the condition holds, and else the second."""
    return regions[0 if _holds(cond) else 1]()


@_region_op("while", Loop(), dtypes={"cond": BOOL})
def while_(
    cond: Array, *inputs: Object, regions: Sequence[Region], machine: Machine
) -> Sequence[Any]:
    """Run the region while the condition holds.

    It yields the next condition, and then the carried values.
    """
    carried: Sequence[Any] = inputs
    while _holds(cond):
        machine.count_trip()
        cond, *carried = regions[0](*carried)
    return carried


def _run_region(*inputs: Object, regions: Sequence[Region], machine: Machine) -> list[Any]:
    return regions[0]()


def _run_pylayer(
    *inputs: Object, regions: Sequence[Region], machine: Machine, backward_function_id: int = -1
) -> Any:
    return regions[0]()


pylayer = _region_op(
    "pylayer",
    RegionBranch(),
    doc="Run the region. Its derivative is that of the region, and not the user's `backward`.",
)(_run_pylayer)
groups = [
    _region_op(f"cinn_op.{name}", RegionBranch(), doc="Ops that the compiler has grouped.")(
        _run_region
    )
    for name in ("group", "fusion")
]


@CONTEXT_TYPE_RULES.define(if_, while_, pylayer, *groups)
def _yielded_types(op: Operation) -> list[Type]:
    end = op.regions[0].terminator
    if op.definition.has(Loop) and end:
        condition = end.operands[0]
        require(
            condition is not None and condition.dtype is DType.bool,
            "its region must first yield a bool",
        )
    return [result.type.plain for result in op.results]


def _residuals(forward: Block, backward: Block) -> list[Value]:
    """The forward region's values that the backward one must be given.

    Constants and vecs are built again.
    """
    needed: dict[Value, None] = {}
    rebuilt: dict[Value, Value] = {}
    start = Builder(backward, backward.first)
    local = {*forward.arguments, *(result for op in forward for result in op.results)}

    def provide(value: Value | None) -> None:
        if value is None or value in rebuilt or value not in local:
            return
        op = value.op
        # A list of sizes is built again too, since handing it over would hide its constant entries.
        listing = op and op.definition is pd.stack and value.dtype in INDEX and value.ndim == 1
        is_cheap = op and (not op.operands or op.definition is builtin.combine or listing)
        if op and is_cheap and not op.has_effects:
            for operand in op.operands:
                provide(operand)
            start.insert(op.clone(rebuilt)).result.name = None
        elif (data := constant(value)) is not None and value.dtype in INDEX:
            with start:
                rebuilt[value] = pd.assign_value(
                    shape=data.shape, dtype=value.dtype, values=data.ravel()
                )
        else:
            needed[value] = None

    for op in list(backward.walk()):
        for operand in op.operands:
            provide(operand)
    substitute(backward, rebuilt)
    return list(needed)


def _placeholder(type: Type) -> Value:
    """Any value of a type, for a result that will not be read."""
    if isinstance(type, VecType):
        return builtin.combine(*map(_placeholder, type.elements))
    if isinstance(type, ArrayType):
        return pd.create_array(dtype=type.dtype)
    if not isinstance(type, TensorType):
        raise IRError(f"a value of type {type} cannot be handed to the backward pass")
    # Paddle's branches cannot yield an empty tensor.
    shape = [1 if size < 0 else size for size in type.dims or ()]
    return pd.full(shape=shape, value=0, dtype=type.dtype)


def _outer_cotangents(state: Backprop, region: Block) -> dict[Value, Value]:
    return {
        value: cotangent
        for value, cotangent in state.cotangents.items()
        if not inside(value, region)
    }


@BACKWARD_HOOKS.define(if_, *groups)
def _branch_backward(op: Operation, backprop: Backprop) -> None:
    backward = new_op(op.definition, [value for value in op.operands if value is not None])
    scopes = [Builder(region) for region in backward.regions]
    found = []
    for index, (region, scope) in enumerate(zip(op.regions, scopes)):
        inner = backprop.nested()
        with scope:
            for link in links(op):
                inner.add(link.sources[index], backprop.cotangents.get(link.targets[0]))
            inner.through(region)
        found.append(_outer_cotangents(inner, region))
    for value in {value: None for cotangents in found for value in cotangents}:
        yielded = []
        for cotangents, region in zip(found, backward.regions):
            with Builder.at_end(region):
                yielded.append(
                    cotangents[value] if value in cotangents else basis().zeros_like(value)
                )
        backprop.add(value, add_result(backward, yielded))
    for region, target, scope in zip(op.regions, backward.regions, scopes):
        scope.prune()
        residuals = _residuals(region, target)
        if residuals:
            handed = [
                residuals if other is region else _placeholders(other, residuals)
                for other in op.regions
            ]
            substitute(target, dict(zip(residuals, add_results(op, handed))))


@BACKWARD_HOOKS.define(pylayer)
def _pylayer_backward(op: Operation, backprop: Backprop) -> None:
    message = "pd_op.pylayer is differentiated through its forward region, not by its `backward`"
    remark(message, op.location)
    _branch_backward(op, backprop)


def _placeholders(region: Block, values: Sequence[Value]) -> list[Value]:
    with Builder.at_end(region):
        return [_placeholder(value.type) for value in values]


def _count_trips(op: Operation) -> Value:
    with Builder.before(op):
        so_far = carry(op, scalar(0, DType.int64))
    with Builder.at_end(op.regions[0]):
        return add_result(op, [so_far + 1])


@BACKWARD_HOOKS.define(while_)
def _loop_backward(op: Operation, backprop: Backprop) -> None:
    """The backward loop counts down.

    Testing for an empty stack instead would drain that of a nested loop too early.
    """
    body, outer = op.regions[0], current_builder()
    active = [link for link in links(op) if link.targets[1] in backprop.activity]
    initial = [backprop.dense(link.targets[0]) for link in active]
    trips = _count_trips(op)
    backward = new_op(while_, [trips > 0])
    target, inner = backward.regions[0], backprop.nested()
    remaining = carry(backward, trips)
    with Builder(target) as scope:
        for link, cotangent in zip(active, initial):
            inner.add(link.sources[1], carry(backward, cotangent, link.targets[1].type.plain))
        inner.through(body)
        yielded = [remaining - 1, *(inner.dense(link.targets[1]) for link in active)]
        sums = _outer_cotangents(inner, body)
        for value, cotangent in sums.items():
            with Builder(outer.block, backward):
                zeros = basis().zeros_like(value)
            yielded.append(basis().add(carry(backward, zeros), cotangent))
        basis().terminate([yielded[0] > 0])
    results = [add_result(backward, [value]) for value in yielded]
    scope.prune()
    for value, cotangent in zip([*(link.sources[0] for link in active), *sums], results[1:]):
        backprop.add(value, cotangent)
    if residuals := _residuals(body, target):
        inlet, outlet = cf.new_stack(op)
        with Builder.at_end(body):
            cf.tuple_push.all(inlet, *residuals)
        with Builder(target, target.first):
            popped = cf.pop_like(outlet, residuals)
        substitute(target, dict(zip(residuals, popped)))
