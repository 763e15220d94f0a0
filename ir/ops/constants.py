"""What is known of a value's data before a run: all of a small constant, or entries of a shape.

Ops are evaluated on demand, with their kernels. An op that only moves elements is also evaluated on
integers that are known in part, such as the shape of a tensor with some sizes of -1.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from irtool.ir.core.diagnostics import NotStaticError
from irtool.ir.core.graph import Operation, StandIn, Value, ValueAnalysis
from irtool.ir.core.limits import MAX_FOLDED_ELEMENTS, MAX_VEC_LENGTH
from irtool.ir.core.opdef import OpDef, remember
from irtool.ir.core.signature import Array, KnownInts, Role
from irtool.ir.core.traits import Effects, MovesElements
from irtool.ir.core.types import INDEX, TensorType, Type, VecType, tensors
from irtool.ir.ops.kernels import bind, conform, meta_tensor
from irtool.ir.ops.size_rules import holds_sizes
from irtool.ir.ops.tables import CONTENT_RULES, KERNELS, rule_cache

UNKNOWN = -(2**31) + 7
"""Marks an unknown entry of an integer array. A real entry of this value counts as unknown."""


def constant(value: Value) -> Array | None:
    """The data of `value`, if it is small and the same on every run and at every read."""
    data = contents(value)
    return data if isinstance(data, np.ndarray) and not _has_gaps(data) else None


def known_ints(value: Value) -> KnownInts:
    """The entries of an operand that stands for a list of integers."""
    data = contents(value)
    if data is None:
        counts = [tensor.size for tensor in tensors(value.type)]
        if -1 in counts or sum(counts) > MAX_VEC_LENGTH:
            raise NotStaticError(f"the length of a list of integers ({value.type}) must be known")
        return (None,) * sum(counts)
    parts = data if isinstance(data, list) else [data]
    return tuple(
        [None if n == UNKNOWN else int(n) for part in parts for n in part.ravel().tolist()]
    )


def constant_ints(value: Value, what: str) -> tuple[int, ...]:
    known = known_ints(value)
    if None in known:
        raise NotStaticError(f"{what} must be a constant")
    return tuple(n for n in known if n is not None)


_needs: dict[OpDef, list[bool]] = rule_cache()
_literals: dict[Any, list[Any]] = rule_cache()


class _Contents(ValueAnalysis[Any]):
    """What `contents` has found."""


def contents(value: Value) -> Any:
    """An array, with UNKNOWN for missing integers; a list of them for a vec; or None."""
    if value.mutable:
        return None
    if value.op is None:
        return value.contents if isinstance(value, StandIn) else None
    known = _Contents.around(value)
    if value in known:
        return known[value]
    if _reads_unknown(value.op, known):
        known[value] = None
        return None
    pending = [value]
    while pending:
        current = pending.pop()
        op = current.op
        if current in known:
            continue
        if op is None:
            known[current] = contents(current)
            continue
        foldable = not _reads_unknown(op, known) and _foldable(op)
        operands = op.data_operands if foldable else []
        if unvisited := [v for v in operands if v not in known and not v.mutable]:
            pending += [current, *unvisited]
            continue
        known[current] = None  # first, since a value may reach itself through a stack
        if foldable:
            known.update(zip(op.results, _evaluate(op, known) if op.operands else _literal(op)))
    return known[value]


@lru_cache(4096)
def small(type: Type) -> bool:
    return type.static and sum(tensor.size for tensor in tensors(type)) <= MAX_FOLDED_ELEMENTS


def _reads_unknown(op: Operation, known: _Contents) -> bool:
    """Does it need the data of an operand of which nothing is known? That settles most ops."""
    needs = _needs.get(op.definition)
    if needs is None:
        definition = op.definition.out_of_place
        partial = definition in CONTENT_RULES or definition.has(MovesElements)
        needs = [not partial and spec.role is not Role.SHAPE for spec in definition.operands]
        _needs[op.definition] = needs
    for value, needed in zip(op.operands, needs):
        if needed and value is not None and known.get(value, True) is None:
            return True
    return False


def _foldable(op: Operation) -> bool:
    definition = op.definition.out_of_place
    if definition in CONTENT_RULES:
        return True
    if definition not in KERNELS or op.regions or definition.has(Effects):
        return False
    return all(small(result.type) for result in op.results)


def _has_gaps(data: Any) -> bool:
    if isinstance(data, list):
        return any(map(_has_gaps, data))
    return bool(data.dtype.kind == "i" and data.itemsize >= 4 and UNKNOWN in data.ravel().tolist())


def _all_gaps(type: Type) -> Any:
    if isinstance(type, VecType):
        parts = [_all_gaps(element) for element in type.elements]
        return None if any(part is None for part in parts) else parts
    if isinstance(type, TensorType) and holds_sizes(type):
        return np.broadcast_to(type.dtype.numpy.type(UNKNOWN), type.shape)
    return None


def _literal(op: Operation) -> list[Any]:
    """The data of an op without operands. A program repeats a few of those many times."""
    key = (op.definition, op.params, *[result.type for result in op.results])
    if key not in _literals:
        remember(_literals, key, _evaluate(op, _Contents()))
    return _literals[key]


def _evaluate(op: Operation, known: _Contents) -> list[Any]:
    definition = op.definition.out_of_place
    if rule := CONTENT_RULES.get(definition):
        return list(rule(op))
    keeps_gaps = definition.has(MovesElements) and all(
        t.dtype in INDEX for result in op.results for t in tensors(result.type)
    )
    try:
        operands = []
        for index, value in enumerate(op.operands):
            spec, data = definition.operand(index), None
            if value is not None and spec.role is Role.SHAPE:
                if not value.type.static:
                    return []
                data = meta_tensor(value.shape, value.dtype.numpy)
            elif value is not None:
                data = None if value.mutable else known[value]
                moved = keeps_gaps and (index == 0 or definition.variadic)
                if data is None and moved:
                    data = _all_gaps(value.type)
                if data is None or (not moved and _has_gaps(data)):
                    return []
            operands.append(data)
        with np.errstate(all="ignore"):
            computed = bind(op)(operands)
            return [conform(data, result.type) for data, result in zip(computed, op.results)]
    except Exception:  # the fault belongs to the run, which reports it if it gets there
        return []
