"""Taylor mode of order 2, with the second derivatives summed over all directions as they arise.

Each value has a tangent J, which is that of one direction, and a Laplacian L, which is the same for
all directions. For y = f(x), the chain rule gives

    J(y) = f'(x) J(x)
    L(y) = f'(x) L(x) + the sum over the directions of f''(x)[J(x), J(x)]

The first two products are what forward mode builds. The last term, the *curvature*, is forward mode
applied to that again. So no op needs a rule, and a linear op handles one L in the place of a second
derivative for each direction.

An elementwise f'' is a factor, so it moves out of the sum. That leaves the sum of J(x) * J(x).
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import combinations_with_replacement

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import full_like
from irtool.ir import Builder, DType, IRError, Operation, Value
from irtool.ir.autodiff.activity import Activity
from irtool.ir.autodiff.forward import Method, Pushforward, choose_method, jvp, reapply
from irtool.ir.autodiff.reverse import tracing
from irtool.ir.core.basis import basis
from irtool.ir.core.signature import Form
from irtool.ir.core.traits import Elementwise
from irtool.ir.ops.expansion import Slots, expand
from irtool.passes.derivatives.rates import Rates
from irtool.passes.derivatives.series import Taylor, data_reads

TANGENT, LAPLACIAN = 1, 2
"""Their orders."""

_FACTORED_DTYPES = (DType.float32, DType.float64)
"""A complex f'' need not be a factor, and in half precision J * J overflows too soon."""


class Jets(Rates):
    """The rate of a value is its tangent, and its second derivative is its Laplacian."""

    def __init__(self) -> None:
        super().__init__()
        self.laplacians: dict[Value, Value | None] = {}

    def derivative(self, value: Value | None, order: int) -> Value | None:
        if value is None or order == 0:
            return value
        return (self if order == TANGENT else self.laplacians).get(value)

    def record(self, value: Value, derivatives: Slots) -> None:
        for table, found in zip((self, self.laplacians), derivatives):
            table[value] = None if found is None else basis().ranked_like(found, value)


class Collapsed(Taylor):
    """`summed` builds the sum of a value over the directions."""

    def __init__(
        self,
        activity: Activity,
        jets: Jets,
        tangents: Mapping[Value, Value],
        summed: Callable[[Value], Value],
    ) -> None:
        super().__init__(activity, LAPLACIAN, jets, tangents)
        self.jets = jets
        self.summed = summed

    def _move(self, value: Value, tangent: Value) -> None:
        self.jets[value] = _total([self.jets.get(value), tangent])

    def _through_op(self, op: Operation) -> None:
        wanted = tuple(result in self.activity for result in op.results)
        tangents = self.jets.of_operands(op, self.activity.operands(op))
        if not tangents:
            return
        with Builder.here() as scope:
            try:
                method = choose_method(op, tangents, wanted)
                if method is Method.BODY:
                    self._through_body(op, wanted)
                elif not (_is_pointwise(op, tangents) and self._through_curve(op, tangents)):
                    self._through_rule(op, method, tangents, wanted)
            except IRError as error:
                raise op.blame(error) from error.__cause__
            scope.prune(self.jets.derivative(y, order) for y in op.results for order in self.orders)

    def _through_body(self, op: Operation, wanted: tuple[bool, ...]) -> None:
        with tracing() as built:
            computed = expand(op.definition, op.operands, op.params, wanted)
        sources = [value for value in data_reads(built) if self.jets.get(value) is not None]
        activity = Activity(built, sources, [value for value in computed if value is not None])
        Collapsed(activity, self.jets, {}, self.summed).through(built)
        for result, value in zip(op.results, computed):
            self.jets.record(result, [self.jets.derivative(value, k) for k in self.orders])

    def _through_curve(self, op: Operation, tangents: Mapping[int, Value]) -> bool:
        """For a curved function of one value, whose slope is then computed once for J and L.

        Any other keeps its rule, which may select among tangents that are not all finite.
        """
        moved = _by_value(op, tangents)
        if len(moved) > 1 or op.definition is pd.multiply:
            return False
        ((x, tangent),) = moved.items()
        slope = _along(op, x, full_like(x, 1))
        if slope is None:
            return False
        squares = self.summed(tangent * tangent)
        curvature = _second_partial(op, x, squares, x, slope)
        if curvature is None:
            return False
        laplacian = self.jets.derivative(x, LAPLACIAN)
        carried = None if laplacian is None else laplacian * slope
        self.jets.record(op.result, [tangent * slope, _total([carried, curvature])])
        return True

    def _through_rule(
        self, op: Operation, method: Method, tangents: Mapping[int, Value], wanted: tuple[bool, ...]
    ) -> None:
        zeros = [None] * len(op.results)
        for result, tangent in zip(op.results, jvp(op, tangents, wanted)):
            self.jets.record(result, [tangent])
        laplacians = {i: self.jets.derivative(op.operands[i], LAPLACIAN) for i in tangents}
        carried = jvp(op, {i: x for i, x in laplacians.items() if x is not None}, wanted) or zeros
        curvatures = self._curvatures(op, method, tangents, wanted) or zeros
        for result, *terms in zip(op.results, carried, curvatures):
            self.jets.record(result, [self.jets.get(result), _total(terms)])

    def _curvatures(
        self, op: Operation, method: Method, tangents: Mapping[int, Value], wanted: tuple[bool, ...]
    ) -> Slots:
        if method is Method.LINEAR:
            return ()
        if method is Method.BILINEAR or op.definition is pd.multiply:
            return [self.summed(reapply(op, tangents)[0]) * 2] if len(tangents) == 2 else ()
        if _is_pointwise(op, tangents):
            return [self._pointwise_curvature(op, _by_value(op, tangents))]

        def tangent_of(value: Value) -> Value | None:
            if value.op is not op or wanted[value.index]:
                return self.jets.get(value)
            # The rule reads a result that the program does not, as that of `eigvalsh` does.
            return jvp(op, tangents, tuple(y is value for y in op.results))[value.index]

        found = _differentiated(lambda: jvp(op, tangents, wanted), tangent_of)
        return [None if term is None else self.summed(term) for term in found]

    def _pointwise_curvature(self, op: Operation, moved: Mapping[Value, Value]) -> Value | None:
        terms = []
        for x, y in combinations_with_replacement(moved, 2):
            slope = _along(op, y, full_like(y, 1))
            factor = _second_partial(op, x, full_like(x, 1), y, slope)
            if factor is not None:
                term = factor * self.summed(moved[x] * moved[y])
                terms.append(term if x is y else term * 2)
        return _total(terms)


def _total(terms: Iterable[Value | None]) -> Value | None:
    present = [term for term in terms if term is not None]
    return reduce(basis().add, present) if present else None


def _is_pointwise(op: Operation, varied: Iterable[int]) -> bool:
    """Are its partial derivatives real factors, one for each element?"""
    definition = op.definition
    if not definition.has(Elementwise) or len(op.results) != 1:
        return False
    if any(definition.operand(index).form is not Form.TENSOR for index in varied):
        return False
    dtypes = {x.dtype for index in varied if (x := op.operands[index]) is not None}
    return dtypes == {op.result.dtype} and op.result.dtype in _FACTORED_DTYPES


def _by_value(op: Operation, tangents: Mapping[int, Value]) -> dict[Value, Value]:
    return {x: tangents[index] for index in tangents if (x := op.operands[index]) is not None}


def _along(op: Operation, x: Value, tangent: Value) -> Value | None:
    """The tangent of the op's one result, if only the operand `x` moves."""
    positions = [index for index, operand in enumerate(op.operands) if operand is x]
    return jvp(op, dict.fromkeys(positions, tangent), (True,))[0]


def _second_partial(
    op: Operation, x: Value, weight: Value, y: Value, slope: Value | None
) -> Value | None:
    """`weight` times the derivative by the operands `x` and `y`. `slope` is that by `y` alone."""
    tangents = {y: full_like(y, 1), op.result: slope}
    return _differentiated(lambda: [_along(op, x, weight)], tangents.get)[0]


def _differentiated(
    build: Callable[[], Slots], tangent_of: Callable[[Value], Value | None]
) -> Sequence[Value | None]:
    """The tangents of what `build` builds, from those of the values that it reads."""
    with tracing() as built:
        results = build()
    with Builder.before(built[0]) if built else Builder.here():
        seeds = {x: tangent for x in data_reads(built) if (tangent := tangent_of(x)) is not None}
    state = Pushforward(Activity(built, seeds, [y for y in results if y is not None]), seeds)
    state.through(built)
    return [None if result is None else state.tangents.get(result) for result in results]
