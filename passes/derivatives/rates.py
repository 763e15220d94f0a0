"""The derivatives that Taylor mode has built so far, and those of products and quotients."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from math import comb
from operator import add

from irtool.ir import Operation, Value
from irtool.ir.autodiff.forward import reapply
from irtool.ir.core.basis import basis
from irtool.ir.core.traits import Commutative
from irtool.ir.ops.expansion import Slots


class Rates(dict[Value, Value | None]):
    """The rate of each value. One that is not listed is constant."""

    def derivative(self, value: Value | None, order: int) -> Value | None:
        for _ in range(order):
            value = None if value is None else self.get(value)
        return value

    def dense(self, value: Value, order: int) -> Value:
        """A derivative, as real zeros if there is none."""
        found = self.derivative(value, order)
        return basis().zeros_like(value) if found is None else found

    def of_operands(self, op: Operation, indices: Iterable[int]) -> dict[int, Value]:
        """The rates of those among some operands that have one."""
        rates = {index: self.derivative(op.operands[index], 1) for index in indices}
        return {index: rate for index, rate in rates.items() if rate is not None}

    def record(self, value: Value, derivatives: Sequence[Value]) -> None:
        """Give a value its first derivatives."""
        self.update(zip([value, *derivatives], derivatives))


def _weighted_sum(terms: Mapping[int, list[Value]]) -> Value | None:
    """The sum of some terms, which are listed by their coefficients."""
    sums = [(weight, reduce(add, values)) for weight, values in terms.items()]
    parts = [total if weight == 1 else total * float(weight) for weight, total in sums]
    return reduce(add, parts) if parts else None


def product_derivative(rates: Rates, op: Operation, factors: Sequence[int], order: int) -> Slots:
    """(a b)^(k) is the sum of C(k, j) a^(j) b^(k-j). For a square, the terms are equal in pairs."""
    a, b = (op.operands[index] for index in factors)
    is_square = a is b and op.definition.has(Commutative)
    terms = defaultdict(list)
    for j in range(order // 2 + 1 if is_square else order + 1):
        left, right = rates.derivative(a, j), rates.derivative(b, order - j)
        if left is not None and right is not None:
            copies = 2 if is_square and 2 * j < order else 1
            terms[copies * comb(order, j)].append(reapply(op, dict(zip(factors, (left, right))))[0])
    return [_weighted_sum(terms)]


def quotient_derivative(rates: Rates, op: Operation, order: int) -> Slots:
    """For q = a / b, q^(k) is (a^(k) - the sum of C(k, j) b^(j) q^(k-j) for j > 0) / b."""
    a, b = op.operands
    assert b is not None
    terms = defaultdict(list)
    for j in range(1, order + 1):
        left, right = rates.derivative(b, j), rates.derivative(op.result, order - j)
        if left is not None and right is not None:
            terms[comb(order, j)].append(left * right)
    numerator, known = rates.derivative(a, order), _weighted_sum(terms)
    if known is not None:
        numerator = -known if numerator is None else numerator - known
    return [None if numerator is None else numerator / b]
