"""Reverse mode.

`Backprop` walks the active ops backwards, and sums the cotangents that reach each value. For one
op, `vjp` applies the newest rules that cover the wanted operands. For the operands that are left,
`pullback` builds the op's body on stand-ins, walks that backwards, and erases what is not needed.

A cotangent of None is a zero that is never built.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from irtool.ir.autodiff.activity import Activity
from irtool.ir.autodiff.conjugation import is_complex
from irtool.ir.autodiff.custom import apply_rule, has_plugin_rule
from irtool.ir.autodiff.tables import BACKWARD_HOOKS, VJP_RULES, VjpRule
from irtool.ir.core.attributes import Attribute
from irtool.ir.core.basis import basis
from irtool.ir.core.builder import Builder
from irtool.ir.core.diagnostics import IRError
from irtool.ir.core.graph import Operation, StandIn, Value
from irtool.ir.core.opdef import OpDef, current_builder
from irtool.ir.core.signature import Form, call
from irtool.ir.core.traits import CustomGradient
from irtool.ir.core.types import NULL, VecType, compatible
from irtool.ir.ops.expansion import Slots, as_results, expand, only_wanted
from irtool.ir.ops.tables import BODIES


class Backprop:
    """Walks ops backwards, and builds their cotangents where the current builder stands.

    With `named`, rules that are Paddle ops appear as those (`multiply_grad`), not as their bodies.
    The ops in `inlined` get the bodies all the same.
    """

    def __init__(
        self, activity: Activity, named: bool, shared: dict[object, Any] | None = None
    ) -> None:
        self.activity = activity
        self.named = named
        self.shared = {} if shared is None else shared  # for rules that must agree across regions
        self.inlined: set[Operation] = set()
        self.hooks: dict[OpDef, Callable[[Operation, Backprop], None]] = {}  # before the table's
        self.cotangents: dict[Value, Value] = {}

    def nested(self) -> "Backprop":
        """For the ops of a region."""
        inner = Backprop(self.activity, self.named, self.shared)
        inner.hooks = self.hooks
        return inner

    def add(self, value: Value | None, cotangent: Value | None) -> None:
        if value is None or cotangent is None or value not in self.activity:
            return
        cotangent = basis().ranked_like(cotangent, value)
        if value in self.cotangents:
            cotangent = basis().add(self.cotangents[value], cotangent)
        self.cotangents[value] = cotangent

    def dense(self, value: Value) -> Value:
        """The cotangent, as real zeros if there is none."""
        found = self.cotangents.get(value)
        return basis().zeros_like(value) if found is None else found

    def through(self, ops: Iterable[Operation]) -> None:
        builder = current_builder()
        outer = builder.location
        for op in reversed([op for op in ops if op in self.activity.ops]):
            builder.location = op.location or outer
            if hook := self.hooks.get(op.definition) or BACKWARD_HOOKS.get(op.definition):
                hook(op, self)
                continue
            cotangents = [self.cotangents.get(result) for result in op.results]
            named = self.named and op not in self.inlined
            found = vjp(op, cotangents, self.activity.operands(op), named)
            for index, cotangent in found.items():
                self.add(op.operands[index], cotangent)
        builder.location = outer


def rules_for(op: Operation) -> list[VjpRule]:
    """The reverse rules that suit the op's operands, the oldest first."""
    rules = VJP_RULES.get(op.definition.out_of_place, ())
    return [rule for rule in rules if not rule.complex_only or any(map(is_complex, op.operands))]


def choose_rules(
    op: Operation, given: Iterable[int], wanted: Sequence[int], refined: bool = True
) -> tuple[list[VjpRule], list[int]]:
    """The rules to apply, newest first, and the operands that are left to the body."""
    chosen, left, given = [], list(wanted), set(given)
    for rule in reversed(rules_for(op)):
        if rule.refines and not refined:
            continue
        if (rule.takes is None or given <= rule.takes) and not set(rule.wrt).isdisjoint(left):
            chosen.append(rule)
            left = [index for index in left if index not in rule.wrt]
    return chosen, left


def vjp(
    op: Operation, cotangents: Slots, wanted: Sequence[int], named: bool, refined: bool = True
) -> dict[int, Value | None]:
    """The cotangents of the operands `wanted`, from those of the results.

    Without `refined`, Paddle's `X_grad` is used even where another rule is more accurate.
    """
    given = [index for index, cotangent in enumerate(cotangents) if cotangent is not None]
    if not given or not wanted:
        return {}
    found: dict[int, Value | None] = {}
    try:
        rules, left = choose_rules(op, given, wanted, refined)
        for rule in rules:
            asked = [index for index in wanted if index in rule.wrt and index not in found]
            computed = tuple([index in asked for index in rule.wrt])
            values = _apply(rule, op, cotangents, computed, named)
            found |= {index: values[rule.wrt.index(index)] for index in asked}
        if op.definition.has(CustomGradient):
            found |= _through_region(op, cotangents, left)
        elif left:
            found |= _through_body(op, cotangents, left)
    except IRError as error:
        raise op.blame(error) from error.__cause__
    _check_types(op, found)
    return found


def _through_region(
    op: Operation, cotangents: Slots, wrt: Sequence[int]
) -> dict[int, Value | None]:
    with Builder.here() as scope:
        dense = [basis().zeros_like(y) if g is None else g for y, g in zip(op.results, cotangents)]
        gradients = apply_rule(op, dense)
        scope.prune(gradients[index] for index in wrt)
    return {index: gradients[index] for index in wrt}


def _through_body(op: Operation, cotangents: Slots, wrt: Sequence[int]) -> dict[int, Value | None]:
    definition = op.definition.out_of_place
    if definition not in BODIES or op.has_effects:  # a random op's body would draw afresh
        name = definition.operand(wrt[0]).name
        raise IRError(f"has no derivative with respect to '{name}' for these results")
    wanted = tuple(cotangent is not None for cotangent in cotangents)
    body = partial(expand, definition, params=op.params, wanted=wanted)
    return pullback(body, op.operands, wrt, cotangents)


def _check_types(op: Operation, cotangents: Mapping[int, Value | None]) -> None:
    for index, cotangent in cotangents.items():
        operand = op.operands[index]
        if cotangent is None or operand is None or compatible(cotangent.type, operand.type):
            continue
        name = op.definition.operand(index).name
        message = f"its rule gives {cotangent.type} as the gradient of '{name}'"
        raise op.error(f"{message}, which is {operand.type}")


def inherited_attributes(grad: OpDef, forward: Operation) -> dict[str, Attribute]:
    """The attributes that a gradient op takes from its forward op, or else from its defaults."""
    found = {spec.name: forward.attributes.get(spec.name, spec.default) for spec in grad.attributes}
    return {name: value for name, value in found.items() if value is not None}


def _apply(
    rule: VjpRule, op: Operation, cotangents: Slots, wanted: tuple[bool, ...], named: bool
) -> Slots:
    extra: dict[str, Any] = {"wanted": wanted, "op": op}
    for name, result, cotangent in zip(op.definition.results or (), op.results, cotangents):
        missing = cotangent is None and result.type is not NULL and rule.dense
        extra[name + "_grad"] = partial(basis().zeros_like, result) if missing else cotangent
    if op.definition.results is None:
        extra["out_grads"] = cotangents
    if rule.op is None:
        with Builder.here() as scope:
            returned = call(rule.function, arguments(op, extra), op.params)
            values = only_wanted(as_results(returned, len(rule.wrt)), wanted)
            scope.prune(values)
        return values
    lookup = arguments(op, extra, unpack=False)
    operands = [lookup(operand.name) for operand in rule.op.operands]
    attributes = inherited_attributes(rule.op, op)
    if named or rule.op not in BODIES or has_plugin_rule(rule.op):
        results = current_builder().create(rule.op, operands, attributes, wanted=wanted).results
        return [None if result.type is NULL else result for result in results]
    return expand(rule.op, operands, rule.op.bind(attributes), wanted)


def arguments(op: Operation, extra: Mapping[str, Any], unpack: bool = True) -> Callable[[str], Any]:
    """Finds what a rule asks for by name: an operand, a result, or a (lazy) `extra`."""
    definition = op.definition
    results = definition.results or ()

    def lookup(name: str) -> Any:
        as_list = unpack
        if (index := definition.operand_index.get(name)) is not None:
            value = op.operands[index]
            as_list = unpack and definition.operands[index].form is Form.VEC
        elif name in results:
            value = op.results[results.index(name)]
        elif name in extra:
            value = extra[name]() if callable(extra[name]) else extra[name]
        else:
            known = ", ".join([*definition.operand_index, *results, *op.params, *extra])
            raise IRError(f"a rule asks for '{name}', but there are only: {known}")
        if not isinstance(value, Value):
            return value
        if value.type is NULL:
            return None
        return basis().unpack(value) if as_list and isinstance(value.type, VecType) else value

    return lookup


def stand_ins(values: Slots, positions: Container[int]) -> list[Value | None]:
    """Fresh values at `positions`, so that a value used twice is differentiated once per use."""
    fresh = list(values)
    for index, value in enumerate(values):
        if index in positions and value is not None:
            fresh[index] = StandIn(value.type, original=value)
    return fresh


def restore(fresh: Slots, values: Slots, results: Slots) -> list[Value | None]:
    """Put the real values in the place of their stand-ins, in the IR and in `results`."""
    real = {
        copy: value for copy, value in zip(fresh, values) if copy is not None and copy is not value
    }
    for copy, value in real.items():
        assert value is not None
        copy.replace_uses(value)
    return [None if result is None else real.get(result, result) for result in results]


@contextmanager
def tracing() -> Iterator[list[Operation]]:
    """A list that afterwards holds the ops built meanwhile where the builder stands.

    They are in the order of the block. Forward mode does not create them in that order.
    """
    builder, traced = current_builder(), list[Operation]()
    end = builder.position
    before = end.previous if end else builder.block.last
    yield traced
    op = before.next if before else builder.block.first
    while op is not None and op is not end:
        traced.append(op)
        op = op.next


def pullback(
    function: Callable[[Slots], Slots], values: Slots, wrt: Sequence[int], cotangents: Slots
) -> dict[int, Value | None]:
    """Build the cotangents of `values[i]` for i in `wrt`, through the ops of `function(values)`."""
    fresh = stand_ins(values, wrt)
    sources = [source for index in wrt if (source := fresh[index]) is not None]
    with Builder.here() as scope:
        with tracing() as traced:
            results = function(fresh)
        seeds = [(y, g) for y, g in zip(results, cotangents) if y is not None and g is not None]
        backprop = Backprop(Activity(traced, sources, [y for y, _ in seeds]), named=False)
        for result, cotangent in seeds:
            backprop.add(result, cotangent)
        backprop.through(traced)
        found = [
            None if (source := fresh[index]) is None else backprop.cotangents.get(source)
            for index in wrt
        ]
        scope.prune(found)
    return dict(zip(wrt, restore(fresh, values, found)))
