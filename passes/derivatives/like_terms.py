"""Collecting like terms in the ops that differentiation has built.

The product rule gives many equal terms, with small whole coefficients and signs. Each value is
seen as a coefficient times a base. Coefficients move out of products and sums, so that equal bases
are merged, and 2 * a - a costs nothing. They are multiplied in only where another op needs them.

This changes rounding and the signs of zeros, so it is never applied to a program's own ops.
"""

from collections.abc import Sequence
from math import gcd
from typing import Any, NamedTuple

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import splat
from irtool.ir import Builder, DType, Operation, TensorType, Value
from irtool.ir.analysis.same_shape import absorbs
from irtool.ir.autodiff.forward import reapply
from irtool.ir.autodiff.reverse import tracing
from irtool.ir.core.builder import erase_unused
from irtool.ir.core.traits import Elementwise
from irtool.passes.derivatives.sharing import Computations

_DTYPES = (DType.float32, DType.float64)  # half precision has no range to spare
_MAX_COEFFICIENT = 64


class _Term(NamedTuple):
    coefficient: int
    base: Value


def is_arithmetic(op: Operation) -> bool:
    """Is its gradient made of sums and products that are worth collecting?"""
    return op.definition.has(Elementwise) or op.definition is pd.matmul


def collect_like_terms(ops: Sequence[Operation], results: Sequence[Value]) -> list[Value]:
    """Simplify some ops, given in the order of their block. Returns the new `results`."""
    collector, replaced, built = _Collector(), {}, []
    for op in ops:
        with Builder.before(op), tracing() as new:
            value = collector.simplified(op)
        built += [*new, op]
        if value is not None and value is not op.result:
            replaced[op.result] = value
            op.result.replace_uses(value)
    found = [replaced.get(result, result) for result in results]
    erase_unused(built, set(found))
    return found


class _Collector:
    def __init__(self) -> None:
        self.computations = Computations()
        self.terms: dict[Value, _Term] = {}

    def simplified(self, op: Operation) -> Value | None:
        """A value to take the place of the op's one result."""
        if len(op.results) != 1:
            return None
        type = op.result.type
        is_simple = isinstance(type, TensorType) and type.dtype in _DTYPES and not type.placement
        term = self._term_of(op) if is_simple else None
        if term is None or abs(term.coefficient) > _MAX_COEFFICIENT or term.base.type != type:
            return self.computations.first(op).result
        return self._value(term)

    def _term(self, value: Any) -> _Term:
        return self.terms.get(value) or _Term(1, value)

    def _shared(self, value: Value) -> Value:
        assert value.op is not None
        return self.computations.first(value.op).result

    def _value(self, term: _Term) -> Value:
        if term.coefficient == 1:
            return term.base
        factor = self._shared(pd.full(shape=[], value=term.coefficient, dtype=term.base.dtype))
        value = self._shared(term.base * factor)
        self.terms[value] = term
        return value

    def _term_of(self, op: Operation) -> _Term | None:
        definition = op.definition
        if definition is pd.scale and op.params["bias"] == 0:
            return self._multiple(*op.operands)
        if definition is pd.add or definition is pd.subtract:
            a, b = map(self._term, op.operands)
            return self._sum(a, b if definition is pd.add else _Term(-b.coefficient, b.base))
        if definition is pd.multiply:
            x, y = op.operands
            return self._multiple(x, y) or self._multiple(y, x) or self._product(op, (0, 1))
        return self._product(op, definition.bilinear) if definition.bilinear else None

    def _multiple(self, x: Any, factor: Any) -> _Term | None:
        """x times a constant, if that is a whole number."""
        number = splat(factor) if absorbs(x, factor) else None
        if not number or number % 1 != 0:
            return None
        coefficient, base = self._term(x)
        return _Term(coefficient * int(number), base)

    def _product(self, op: Operation, factors: Sequence[int]) -> _Term | None:
        a, b = (self._term(op.operands[index]) for index in factors)
        if a.coefficient == b.coefficient == 1:
            return None
        (product,) = reapply(op, dict(zip(factors, (a.base, b.base))))
        return _Term(a.coefficient * b.coefficient, self._shared(product))

    def _sum(self, a: _Term, b: _Term) -> _Term | None:
        if a.base is b.base:
            total = a.coefficient + b.coefficient
            return _Term(total, a.base) if total else None
        common = gcd(a.coefficient, b.coefficient)
        if a.coefficient < 0 and b.coefficient < 0:
            common = -common
        if a.coefficient * common < 0:
            a, b = b, a
        x, y = (self._value(_Term(abs(t.coefficient // common), t.base)) for t in (a, b))
        return _Term(common, self._shared(x + y if b.coefficient * common > 0 else x - y))
