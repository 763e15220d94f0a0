"""Taylor mode: the derivatives of values along a curve x(t), at t = 0.

Each value may have a *rate*: the value that is its derivative by t. The rate of a rate is the
second derivative, and so on. A rate of None is a zero. The ops are visited in order, and each
extends the rates of its operands to its results.

The rate of a result is what forward mode builds. That is ordinary IR, so its own rate is found in
the same way. For y = tanh(x), the rate x' * (1 - y * y) reads y, whose rate is known by then: this
is the classical recurrence, and no op needs a rule for it. Repeated `jvp` grows exponentially
with the order. Three things make this polynomial:

- A value's rate is built once, and ops that compute the same are merged. So the rate of cos(x)
  reads the sin(x) whose rate asked for that cosine.
- The k-th derivative of a product is one sum of k + 1 terms, by Leibniz's rule.
- That of a quotient comes from solving that sum for its last term.

Branches, loops and stacks carry all derivatives beside their values.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import attrs

from irtool.dialects import pd
from irtool.ir import Builder, IRError, Operation, Value
from irtool.ir.autodiff.activity import Activity, sources_of
from irtool.ir.autodiff.forward import Method, Pushforward, choose_method, jvp
from irtool.ir.autodiff.reverse import tracing
from irtool.ir.autodiff.tables import FORWARD_HOOKS
from irtool.ir.core.basis import basis
from irtool.ir.core.regions import add_result, carry, links
from irtool.ir.core.traits import ControlFlow, Loop
from irtool.ir.ops.expansion import Slots, expand
from irtool.passes.derivatives.rates import Rates, product_derivative, quotient_derivative
from irtool.passes.derivatives.sharing import Computations


class Taylor:
    """Walks ops forwards, and builds their derivatives up to `order` right after them.

    `tangents` has the speed of each value that is moved along a straight line.
    """

    def __init__(
        self, activity: Activity, order: int, rates: Rates, tangents: Mapping[Value, Value]
    ) -> None:
        self.activity = activity
        self.orders = range(1, order + 1)
        self.rates = rates
        self.tangents = tangents
        self.shared: dict[int, dict[object, Any]] = defaultdict(dict)  # for hooks, by order
        rates.update({x: tangent for x, tangent in tangents.items() if x.op not in activity.ops})

    def through(self, ops: Iterable[Operation]) -> None:
        for op in [op for op in ops if op in self.activity.ops]:
            with Builder.after(op):
                if hook := FORWARD_HOOKS.get(op.definition):
                    self._through_hook(op, hook)
                elif op.definition.has(ControlFlow):
                    self._through_regions(op)
                else:
                    self._through_op(op)
                for result in op.results:
                    if result in self.tangents:
                        self._move(result, self.tangents[result])

    def _move(self, value: Value, tangent: Value) -> None:
        """An intermediate value moves with its operands, and along its own tangent besides."""
        rate = self.rates.get(value)
        if rate is None:
            self.rates[value] = tangent
        else:
            total = self.rates[value] = basis().add(rate, tangent)
            self.rates[total] = self.rates.get(rate)

    def _through_op(self, op: Operation) -> None:
        wanted = tuple(result in self.activity for result in op.results)
        varied = self.rates.of_operands(op, self.activity.operands(op))
        results = [result for result in op.results if result in self.activity]
        with Builder.here() as scope:
            try:
                if varied and choose_method(op, varied, wanted) is Method.BODY:
                    self._through_body(op, wanted)
                else:
                    series = _Series(op, wanted, self.rates)
                    for order in self.orders:
                        for result in results:
                            series.derivative(result, order)
            except IRError as error:
                raise op.blame(error) from error.__cause__
            scope.prune(self.rates.derivative(y, order) for y in results for order in self.orders)

    def _through_body(self, op: Operation, wanted: tuple[bool, ...]) -> None:
        with tracing() as built:
            computed = expand(op.definition, op.operands, op.params, wanted)
        _differentiate(built, computed, len(self.orders), self.rates)
        for result, value in zip(op.results, computed):
            self.rates[result] = self.rates.derivative(value, 1)

    def _through_hook(self, op: Operation, hook: Callable[[Operation, Any], None]) -> None:
        """An op with a hook is linear, as a push or a pop is. So the hook serves each order."""
        found = defaultdict(list)
        for order in self.orders:
            given = {x: self.rates.derivative(x, order) for x in op.operands if x is not None}
            state = Pushforward(self.activity, {x: dx for x, dx in given.items() if dx is not None})
            state.shared = self.shared[order]
            hook(op, state)
            for result in op.results:
                if result in state.tangents:
                    found[result].append(state.tangents[result])
        for result, derivatives in found.items():
            self.rates.record(result, derivatives)

    def _through_regions(self, op: Operation) -> None:
        active = [link for link in links(op) if link.targets[-1] in self.activity]
        looping = op.definition.has(Loop)
        if looping:
            for link in active:
                argument = link.targets[1]
                with Builder.before(op):
                    initial = [self.rates.dense(link.sources[0], order) for order in self.orders]
                self.rates.record(argument, [carry(op, value, argument.type) for value in initial])
        for region in op.regions:
            self.through(region)
        for link in active:
            sources = link.sources[looping:]
            derivatives = [add_result(op, self._yielded(op, sources, k)) for k in self.orders]
            self.rates.record(link.targets[0], derivatives)

    def _yielded(self, op: Operation, sources: Sequence[Value], order: int) -> list[Value]:
        yielded = []
        for region, source in zip(op.regions, sources):
            with Builder.at_end(region):
                yielded.append(self.rates.dense(source, order))
        return yielded


def data_reads(ops: Iterable[Operation]) -> list[Value]:
    """The differentiable values from elsewhere whose data some ops read."""
    inside = [inner for op in ops for inner in op.walk()]
    defined = {result for op in inside for result in op.results}
    read = dict.fromkeys(value for op in inside for value in op.data_operands)
    return [value for value in read if value.type.differentiable and value not in defined]


def _differentiate(ops: Sequence[Operation], results: Slots, order: int, rates: Rates) -> None:
    """Build the derivatives of some new ops' results, from those of the values that they read."""
    sources = [value for value in data_reads(ops) if rates.get(value) is not None]
    activity = Activity(ops, sources, [value for value in results if value is not None])
    Taylor(activity, order, rates, {}).through(ops)


@attrs.define
class _Recurrence:
    """Builds the k-th derivatives of an op's results in one step. `latest` are those of `order`."""

    step: Callable[[int], Slots]
    operands: list[Value]
    latest: Slots
    order: int = 0


class _Series:
    """Builds rates on demand: for the results of one op, and for what is built on the way."""

    def __init__(self, root: Operation, wanted: tuple[bool, ...], rates: Rates) -> None:
        self.root = root
        self.wanted = wanted
        self.rates = rates
        self.own = {root}  # the rates of all other ops' results are settled
        self.computations = Computations()
        self.computations.first(root)
        self.recurrences: dict[Value, _Recurrence] = {}

    def derivative(self, value: Value | None, order: int) -> Value | None:
        """As `Rates.derivative`, but it builds the rates that are missing."""
        for _ in range(order):
            value = None if value is None else self._rate(value)
        return value

    def _rate(self, value: Value) -> Value | None:
        pending = [value]
        while pending:
            current = pending[-1]
            if not self._is_open(current):
                pending.pop()
            elif missing := list(filter(self._is_open, self._inputs(current))):
                pending += missing
            elif current in self.recurrences:
                self._advance(self.recurrences[current])
            else:
                self._start(current)
        return self.rates.get(value)

    def _is_open(self, value: Value) -> bool:
        """Is its rate still to be built?"""
        return value not in self.rates and (value in self.recurrences or value.op in self.own)

    def _inputs(self, value: Value) -> list[Value]:
        """The values from whose rates its own is built."""
        if recurrence := self.recurrences.get(value):
            found = [self.rates.derivative(x, recurrence.order) for x in recurrence.operands]
        else:
            assert value.op is not None
            found = [value.op.operands[index] for index in sources_of(value)]
        return [x for x in found if x is not None]

    def _advance(self, recurrence: _Recurrence) -> None:
        recurrence.order += 1
        self._reach(recurrence, recurrence.step(recurrence.order))

    def _reach(self, recurrence: _Recurrence, derivatives: Slots) -> None:
        for lower, higher in zip(recurrence.latest, derivatives):
            if lower is not None:
                self._settle(lower, higher)
            if (rate := self.rates.derivative(lower, 1)) is not None:
                self.recurrences[rate] = recurrence
        recurrence.latest = [self.rates.derivative(lower, 1) for lower in recurrence.latest]

    def _settle(self, value: Value, rate: Value | None) -> None:
        if value not in self.rates:
            self.rates[value] = None if rate is None else basis().ranked_like(rate, value)

    def _start(self, value: Value) -> None:
        """Build the first derivative of an op's result."""
        op = value.op
        assert op is not None
        tangents = self.rates.of_operands(op, sources_of(value))
        if not tangents:
            self.rates[value] = None
            return
        wanted = tuple(result is value for result in op.results)
        if op is self.root and self.wanted[value.index]:
            wanted = self.wanted
        results = [result if want else None for result, want in zip(op.results, wanted)]
        operands = [x for index in tangents if (x := op.operands[index]) is not None]
        if step := self._closed_form(op, list(tangents), wanted):
            self._advance(_Recurrence(step, operands, results))
            return
        with tracing() as built:
            found = jvp(op, tangents, wanted)
        if any(new.regions for new in built):
            step = partial(self._through_new_rule, op, list(tangents), wanted)
            self._reach(_Recurrence(step, operands, results, order=1), found)
            return
        self.own.update(built)
        for result, rate in zip(results, self.computations.merge(built, found)):
            if result is not None:
                self._settle(result, rate)

    def _closed_form(
        self, op: Operation, varied: Sequence[int], wanted: tuple[bool, ...]
    ) -> Callable[[int], Slots] | None:
        if op.definition is pd.divide:
            return partial(quotient_derivative, self.rates, op)
        if op.definition is pd.multiply:
            return partial(product_derivative, self.rates, op, (0, 1))
        if choose_method(op, varied, wanted) is Method.BILINEAR:
            return partial(product_derivative, self.rates, op, op.definition.bilinear)
        return None

    def _through_new_rule(
        self, op: Operation, varied: Sequence[int], wanted: tuple[bool, ...], order: int
    ) -> Slots:
        """For a rule that holds a loop, which cannot be given a further order once it has run."""
        with tracing() as built:
            found = jvp(op, self.rates.of_operands(op, varied), wanted)
        for value in data_reads(built):
            self.derivative(value, order - 1)
        _differentiate(built, found, order - 1, self.rates)
        return [self.rates.derivative(rate, order - 1) for rate in found]
