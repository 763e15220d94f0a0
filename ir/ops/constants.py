"""What is known of a value's data before the program runs: all of a small constant, or some entries of a shape."""

from typing import Any

import numpy as np

from irtool.ir.core.diagnostics import NotStaticError
from irtool.ir.core.graph import NOT_COMPUTED, Operation, Value
from irtool.ir.core.limits import MAX_FOLDED_ELEMENTS, MAX_RANK
from irtool.ir.core.signature import Array, KnownInts, Role
from irtool.ir.core.types import INDEX, TensorType, Type, VecType, tensors
from irtool.ir.ops.kernels import bind, conform, meta_tensor

UNKNOWN = -(2**31) + 7
"""Marks an unknown entry of an integer array. A real entry of this value merely counts as unknown."""


def constant(value: Value) -> Array | None:
    """The data of `value`, if it is small and the same on every run and at every read."""
    data = contents(value)
    return data if isinstance(data, np.ndarray) and not _has_gaps(data) else None


def known_ints(value: Value) -> KnownInts:
    """The entries of an operand that stands for a list of integers."""
    data = contents(value)
    if data is None:
        counts = [tensor.size for tensor in tensors(value.type)]
        if -1 in counts or sum(counts) > MAX_FOLDED_ELEMENTS:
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


def contents(value: Value) -> Any:
    """An array, with UNKNOWN for missing integers; a list of them for a vec; or None."""
    if value.mutable:
        return None
    pending = [value]
    while pending:
        current = pending[-1]
        op = current.op
        if current.contents is NOT_COMPUTED:
            current.contents = None
            if op is None or not _foldable(op):
                pending.pop()
                continue
            unvisited = [
                v for v in _data_operands(op) if v.contents is NOT_COMPUTED and not v.mutable
            ]
            if unvisited:
                current.contents = NOT_COMPUTED
                pending += unvisited
                continue
            for result, data in zip(op.results, _evaluate(op)):
                result.contents = data
        pending.pop()
    return value.contents


def small(type: Type) -> bool:
    return type.static and sum(tensor.size for tensor in tensors(type)) <= MAX_FOLDED_ELEMENTS


def _foldable(op: Operation) -> bool:
    definition = op.definition.functional or op.definition
    if definition.contents_rule:
        return True
    if (
        definition.kernel is None
        or definition.input_name
        or op.regions
        or definition.effects is not False
    ):
        return False
    if not definition.moves and any(value.contents is None for value in _data_operands(op)):
        return False
    return all(small(result.type) for result in op.results)


def _data_operands(op: Operation) -> list[Value]:
    operand = op.definition.operand
    return [
        v for i, v in enumerate(op.operands) if v is not None and operand(i).role is not Role.SHAPE
    ]


def _has_gaps(data: Any) -> bool:
    if isinstance(data, list):
        return any(map(_has_gaps, data))
    return bool(data.dtype.kind == "i" and data.itemsize >= 4 and UNKNOWN in data.ravel().tolist())


def _all_gaps(type: Type) -> Any:
    if isinstance(type, VecType):
        parts = [_all_gaps(element) for element in type.elements]
        return None if any(part is None for part in parts) else parts
    if (
        isinstance(type, TensorType)
        and type.static
        and type.dtype in INDEX
        and type.size <= MAX_RANK
    ):
        return np.broadcast_to(type.dtype.numpy.type(UNKNOWN), type.shape)
    return None


def _evaluate(op: Operation) -> list[Any]:
    definition = op.definition.functional or op.definition
    if definition.contents_rule:
        return list(definition.contents_rule(op))
    keeps_gaps = definition.moves and all(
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
                data = None if value.mutable else value.contents
                moved = keeps_gaps and (index == 0 or definition.variadic)
                if data is None and moved:
                    data = _all_gaps(value.type)
                if data is None or (not moved and _has_gaps(data)):
                    return []
            operands.append(data)
        with np.errstate(all="ignore"):
            return [
                conform(data, result.type) for data, result in zip(bind(op)(operands), op.results)
            ]
    except Exception:  # the fault belongs to the run, which reports it if it gets there
        return []
