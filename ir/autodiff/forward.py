"""Forward mode, for which most ops need no rule.

A linear op applies itself to the tangents, and a composite is differentiated through its body.
Any other op's reverse rule is linear in its cotangent, so reverse mode on that rule transposes it.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import reduce
from typing import Any

from irtool.ir.autodiff.activity import Activity
from irtool.ir.autodiff.custom import has_plugin_rule
from irtool.ir.autodiff.linearity import is_linear
from irtool.ir.autodiff.reverse import (
    arguments,
    choose_rules,
    pullback,
    restore,
    rules_for,
    stand_ins,
    tracing,
    vjp,
)
from irtool.ir.autodiff.tables import FORWARD_HOOKS, JVP_RULES
from irtool.ir.core.basis import basis
from irtool.ir.core.builder import Builder
from irtool.ir.core.diagnostics import IRError
from irtool.ir.core.graph import Block, Operation, StandIn, Value
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.regions import add_result, carry, links
from irtool.ir.core.signature import call
from irtool.ir.core.traits import ComputesInFloat32, ControlFlow, CustomGradient, Loop
from irtool.ir.ops.expansion import Slots, as_results, expand, only_wanted
from irtool.ir.ops.precision import half_dtypes, rounded, widened
from irtool.ir.ops.tables import BODIES


class Pushforward:
    """Walks ops forwards, and builds their tangents where the current builder stands."""

    def __init__(self, activity: Activity, tangents: Mapping[Value, Value]) -> None:
        self.activity = activity
        self.tangents = dict(tangents)
        self.shared: dict[object, Any] = {}  # for rules that must agree across regions

    def dense(self, value: Value) -> Value:
        """The tangent, as real zeros if there is none."""
        found = self.tangents.get(value)
        return basis().zeros_like(value) if found is None else found

    def through(self, ops: Iterable[Operation]) -> None:
        """Each op's tangent stands right after the op."""
        for op in [op for op in ops if op in self.activity.ops]:
            with Builder.after(op):
                if hook := FORWARD_HOOKS.get(op.definition):
                    hook(op, self)
                elif op.definition.has(ControlFlow):
                    self._through_regions(op)
                else:
                    self._through_op(op)

    def _through_op(self, op: Operation) -> None:
        given = {}
        for index in self.activity.operands(op):
            if (operand := op.operands[index]) in self.tangents:
                given[index] = self.tangents[operand]
        wanted = tuple(result in self.activity for result in op.results)
        for result, tangent in zip(op.results, jvp(op, given, wanted)):
            if tangent is not None:
                self._add(result, tangent)

    def _add(self, value: Value, tangent: Value) -> None:
        """An intermediate value that is itself differentiated has a tangent already."""
        own, tangent = self.tangents.get(value), basis().ranked_like(tangent, value)
        self.tangents[value] = tangent if own is None else basis().add(own, tangent)

    def _through_regions(self, op: Operation) -> None:
        """Tangents are carried and yielded beside their values."""
        active = [link for link in links(op) if link.targets[-1] in self.activity]
        looping = op.definition.has(Loop)
        if looping:
            for link in active:
                argument = link.targets[1]
                with Builder.before(op):
                    self.tangents[argument] = carry(op, self.dense(link.sources[0]), argument.type)
        for region in op.regions:
            self.through(region)
        for link in active:
            yielded = []
            for region, source in zip(op.regions, link.sources[looping:]):
                with Builder.at_end(region):
                    yielded.append(self.dense(source))
            self._add(link.targets[0], add_result(op, yielded))


def jvp(op: Operation, tangents: Mapping[int, Value], wanted: tuple[bool, ...]) -> Slots:
    """The tangents of the results `wanted`, from those of some operands."""
    if not tangents:
        return ()
    with Builder.here() as scope:
        try:
            found = only_wanted(_jvp(op, tangents, wanted), wanted)
        except IRError as error:
            raise op.blame(error) from error.__cause__
        scope.prune(found)
    return found


def reapply(op: Operation, changed: Mapping[int, Value]) -> tuple[Value, ...]:
    """Build the op again, with other values of the same types for some operands."""
    definition = op.definition
    operands = [changed.get(index, value) for index, value in enumerate(op.operands)]
    attributes = {
        spec.name: op.attributes[spec.name]
        for spec in definition.attributes
        if spec.name in op.attributes
    }
    types = [result.type.plain for result in op.results]
    return current_builder().create(definition, operands, attributes, types=types).results


class Method(Enum):
    """Where the tangents of an op's results come from."""

    RULE = auto()
    LINEAR = auto()
    BILINEAR = auto()
    BODY = auto()
    TRANSPOSED = auto()


def choose_method(op: Operation, varied: Collection[int], wanted: Sequence[bool]) -> Method:
    """The method for the results `wanted`, if the operands `varied` have tangents."""
    definition = op.definition
    if definition in JVP_RULES and not any(rule.complex_only for rule in rules_for(op)):
        return Method.RULE
    if _is_custom(op):
        return Method.TRANSPOSED
    linear = _linear_operands(op)
    if all(index in linear for index in varied):
        return Method.LINEAR
    if all(index in definition.bilinear for index in varied):
        return Method.BILINEAR
    results = [index for index, want in enumerate(wanted) if want]
    rules, _ = choose_rules(op, results, list(varied))
    if definition in BODIES and all(rule.derived for rule in rules):
        return Method.BODY
    return Method.TRANSPOSED


def _is_custom(op: Operation) -> bool:
    """Is its reverse rule anyone's to choose? That of a primitive must be its derivative."""
    definition = op.definition
    return definition.has(CustomGradient) or (definition in BODIES and has_plugin_rule(definition))


def _linear_operands(op: Operation) -> Sequence[int]:
    definition = op.definition
    if definition.variadic and definition.linear:
        return range(len(op.operands))
    return definition.linear


def _jvp(op: Operation, tangents: Mapping[int, Value], wanted: tuple[bool, ...]) -> Slots:
    method = choose_method(op, tangents, wanted)
    if method is Method.RULE:
        return _apply_jvp_rule(op, tangents)
    if method is Method.LINEAR:
        zeros = {
            index: basis().zeros_like(value)
            for index in _linear_operands(op)
            if index not in tangents and (value := op.operands[index]) is not None
        }
        return reapply(op, {**tangents, **zeros})
    if method is Method.BILINEAR:
        terms = [reapply(op, {index: tangent})[0] for index, tangent in tangents.items()]
        return [reduce(basis().add, terms)]
    if method is Method.BODY:
        return pushforward(
            lambda xs: expand(op.definition, xs, op.params, wanted), op.operands, tangents
        )
    return _transpose_reverse_rule(op, tangents, wanted)


def _transpose_reverse_rule(
    op: Operation, tangents: Mapping[int, Value], wanted: tuple[bool, ...]
) -> Slots:
    results = [index for index, want in enumerate(wanted) if want]

    def transposed(cotangents: Slots) -> Slots:
        found = vjp(op, only_wanted(cotangents, wanted), list(tangents), named=False)
        return [found.get(index) for index in tangents]

    if _is_custom(op):
        _require_linear(transposed, op.results, results)
    # The rule's derivative does not depend on the cotangent, so the result can stand in for it.
    found = pullback(transposed, op.results, results, list(tangents.values()))
    return [found.get(index) for index in range(len(op.results))]


def _require_linear(rule: Callable[[Slots], Slots], results: Slots, given: Sequence[int]) -> None:
    cotangents = stand_ins(results, given)
    sources = [value for index in given if (value := cotangents[index]) is not None]
    seeds = {source: StandIn(source.type, original=source) for source in sources}
    scratch = Block()
    try:
        with Builder(scratch):
            ends = rule(cotangents)
            ops = list(scratch)
            state = Pushforward(Activity(ops, sources, [y for y in ends if y is not None]), seeds)
            state.through(ops)
        linear = is_linear(list(scratch), state.tangents, sources, ends)
    finally:
        for op in reversed(list(scratch)):
            op.erase()
    if not linear:
        message = "its custom gradient is not linear in the cotangent, so it has no forward mode"
        raise IRError(message, hint="use vjp, or the pass drop-custom-gradients")


def _apply_jvp_rule(op: Operation, tangents: Mapping[int, Value]) -> Slots:
    definition = op.definition
    extra = {f"{name}_tangent": tangents.get(i) for name, i in definition.operand_index.items()}
    lookup = arguments(op, extra | {"op": op})
    rule, count = JVP_RULES[definition], len(op.results)
    if not (definition.has(ComputesInFloat32) and half_dtypes(op.operands)):
        return as_results(call(rule, lookup, op.params), count)
    wide = call(rule, lambda name: widened(lookup(name)), op.params)
    return rounded(as_results(wide, count), [result.type for result in op.results])


def pushforward(
    function: Callable[[Slots], Slots], values: Slots, tangents: Mapping[int, Value]
) -> Slots:
    """Build the tangents of what `function` builds from `values`."""
    fresh = stand_ins(values, tangents)
    seeds = {
        source: tangent
        for index, tangent in tangents.items()
        if (source := fresh[index]) is not None
    }
    with Builder.here() as scope:
        with tracing() as traced:
            results = function(fresh)
        state = Pushforward(Activity(traced, seeds, [y for y in results if y is not None]), seeds)
        state.through(traced)
        found = [None if result is None else state.tangents.get(result) for result in results]
        scope.prune(found)
    return restore(fresh, values, found)
