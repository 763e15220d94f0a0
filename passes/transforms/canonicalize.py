"""Folding constants, and simplifying by identities.

An identity must hold for every input in IEEE arithmetic: infinities, NaNs and signed zeros too.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from irtool.dialects import builtin, pd
from irtool.dialects.pd_op.program import control
from irtool.dialects.pd_op.support.formulas import splat, sum_like
from irtool.ir import (
    BOOL,
    FLOAT,
    HALF,
    INTEGER,
    Array,
    Dims,
    DType,
    Operation,
    TensorType,
    Value,
    constant,
    same_shape,
)
from irtool.ir.analysis.same_shape import absorbs
from irtool.ir.core.basis import basis
from irtool.ir.core.opdef import Function, OpDef, current_builder
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.constants import contents, small
from irtool.ir.ops.expansion import expand, only_wanted
from irtool.ir.ops.tables import KERNELS
from irtool.ir.rewrite.rules import Rule, local, rule
from irtool.passes.pipeline import rewrite_pass
from irtool.passes.transforms.size_rewrites import SIZE_RULES

RULES: list[Rule] = []
_UNSIGNED = frozenset({"pd_op.abs", "pd_op.exp", "pd_op.sigmoid", "pd_op.softmax", "pd_op.square"})
_MAX_LISTED = 64  # the most elements that a folded constant may spell out


def _rule(
    pattern: Function | OpDef | None, when: Function | None = None, *, is_local: bool = False
) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        made = rule(pattern, when=when)(function)
        RULES.append(local(made) if is_local else made)
        return function

    return add


def _literal(data: Array, dtype: DType) -> Value | None:
    values = (data.astype(np.int8) if dtype is DType.bool else data).ravel().tolist()
    if dtype is DType.int64 and data.ndim == 1:
        return pd.full_int_array(value=values) if data.size <= _MAX_LISTED else None
    too_large = dtype in INTEGER and any(abs(n) > 2**53 for n in values)
    if dtype in COMPLEX or too_large:  # Paddle keeps the attributes below as doubles
        return None
    if dtype is DType.float32:
        values = [float(str(number)) for number in data.ravel()]
    if data.tobytes() == data.ravel()[:1].tobytes() * data.size:
        return pd.full(shape=data.shape, value=values[0] if values else 0, dtype=dtype)
    if data.size > _MAX_LISTED:
        return None
    return pd.assign_value(shape=data.shape, dtype=dtype, values=values)


def _reads_constants(op: Operation) -> bool:
    for index, value in enumerate(op.operands):
        if value is not None and contents(value) is None:
            if op.definition.reads_data(index) or not value.type.static:
                return False
    return bool(op.operands) and not op.regions


@_rule(None, when=_reads_constants, is_local=True)
def fold_constants(op: Operation) -> list[Value | None] | None:
    if not all(isinstance(r.type, TensorType) and small(r.type) for r in op.results):
        return None
    results: Any = op.results
    if op.definition not in KERNELS:
        results = expand(op.definition, op.operands, op.params, op.wanted)
    folded = [
        None if v is None or (data := constant(v)) is None else _literal(data, v.dtype)
        for v in results
    ]
    return None if any(value is None for value in folded) else folded


for _pattern in (
    lambda x: pd.assign(x),
    lambda x: pd.add_n([x]),
    lambda x, axis: pd.concat([x], axis),
):

    @_rule(_pattern)
    def copy(x: Value) -> Value:
        return x


for _pattern in (lambda x: x * 1, lambda x: x / 1, lambda x: x**1):
    # A complex infinity times 1 + 0i has a part that is NaN.
    @_rule(_pattern, when=lambda x: x.dtype not in COMPLEX, is_local=True)
    def neutral_one(x: Value) -> Value:
        return x


def _is_negative_zero(number: Any) -> bool:
    return bool(number == 0 and np.signbit(number))


def _never_negative_zero(x: Value) -> bool:
    """Only then is x + 0 the same as x, since -0 + 0 is +0."""
    if x.dtype in INTEGER | BOOL:
        return True
    if x.op is None or x.mutable or x.dtype not in FLOAT - HALF:
        return False
    if x.op.definition is pd.scale:
        return x.op.params["bias_after_scale"] and not _is_negative_zero(x.op.params["bias"])
    return x.op.name in _UNSIGNED


@_rule(lambda x: x + 0, when=lambda x: x.dtype not in COMPLEX)
def add_zero(x: Value, op: Operation) -> Value | None:
    zero: Any = op.operands[1 if op.operands[0] is x else 0]
    return x if _is_negative_zero(splat(zero)) or _never_negative_zero(x) else None


@_rule(lambda x: x - 0, when=lambda x: x.dtype not in COMPLEX)
def subtract_zero(x: Value, op: Operation) -> Value | None:
    zero: Any = op.operands[1]
    return x if not _is_negative_zero(splat(zero)) or _never_negative_zero(x) else None


@_rule(lambda x: pd.scale(x, 1), when=lambda x: _never_negative_zero(x))
def scale_by_one(x: Value) -> Value:
    return x


for _op in (
    pd.reshape,
    pd.squeeze,
    pd.unsqueeze,
    pd.flatten,
    pd.expand,
    pd.expand_as,
    pd.reduce_as,
    pd.cast,
):

    @_rule(
        _op,
        when=lambda x, op: x.dtype is op.result.dtype and same_shape(x, op.result),
        is_local=True,
    )
    def same_type(x: Value) -> Value:
        return x


@_rule(
    pd.reduce_as,
    when=lambda x, target: x.type.static and target.type.static and x.dtype in FLOAT,
    is_local=True,
)
def static_reduce_as(x: Value, target: Value) -> Value:
    return sum_like(x, target)


@_rule(
    pd.expand_as,
    when=lambda x, op: op.result.type.static and x.tensor.dims is not None,
    is_local=True,
)
def static_expand_as(x: Value, op: Operation) -> Value:
    return pd.expand(x, op.result.shape)


@_rule(lambda x, first, second: pd.reshape(pd.reshape(x, first), second))
def reshape_twice(x: Value, op: Operation) -> Value | None:
    return pd.reshape(x, op.result.shape) if op.result.type.static and x.type.static else None


@_rule(pd.transpose, when=lambda perm: list(perm) == list(range(len(perm))), is_local=True)
def transpose_nothing(x: Value) -> Value:
    return x


@_rule(lambda x, first, second: pd.transpose(pd.transpose(x, perm=first), perm=second))
def transpose_twice(x: Value, first: Dims, second: Dims) -> Value:
    return pd.transpose(x, perm=[first[axis] % len(first) for axis in second])


def _swaps_last_two(perm: Dims) -> bool:
    rank = len(perm)
    return rank >= 2 and [axis % rank for axis in perm] == [*range(rank - 2), rank - 1, rank - 2]


@_rule(
    lambda x, y, perm, tx, ty: pd.matmul(
        pd.transpose(x, perm=perm), y, transpose_x=tx, transpose_y=ty
    )
)
def transposed_left(x: Value, y: Value, perm: Dims, tx: bool, ty: bool) -> Value | None:
    return pd.matmul(x, y, transpose_x=not tx, transpose_y=ty) if _swaps_last_two(perm) else None


@_rule(
    lambda x, y, perm, tx, ty: pd.matmul(
        x, pd.transpose(y, perm=perm), transpose_x=tx, transpose_y=ty
    )
)
def transposed_right(x: Value, y: Value, perm: Dims, tx: bool, ty: bool) -> Value | None:
    return pd.matmul(x, y, transpose_x=tx, transpose_y=not ty) if _swaps_last_two(perm) else None


def _ignores_sign_of_zero(x: Value) -> bool:
    """`-y` is a `scale`, which turns -0 into +0. That shows in x + -y only if x is -0."""
    return x.dtype is not DType.bool and _never_negative_zero(x)


@_rule(lambda x, y: x + -y, when=_ignores_sign_of_zero)
def add_negative(x: Value, y: Value) -> Value:
    return x - y


@_rule(lambda x, y: x - -y, when=_ignores_sign_of_zero)
def subtract_negative(x: Value, y: Value) -> Value:
    return x + y


@_rule(lambda x, y, shape: pd.expand(x, shape) * y, when=lambda y, op: same_shape(y, op.result))
def needless_expand(x: Value, y: Value) -> Value:
    return x * y


@_rule(
    lambda x, like, value, dtype: x * pd.full_like(like, value, dtype=dtype),
    when=lambda x: x.dtype in FLOAT,
)
def times_a_fill(x: Value, like: Value, op: Operation) -> Value | None:
    filled = op.operands[1 if op.operands[0] is x else 0]
    if filled is None or filled.dtype is not x.dtype or like.mutable:
        return None
    if (fill := splat(filled)) is None:
        return None
    if absorbs(x, like):
        return pd.multiply(x, fill)
    if absorbs(like, x) and splat(x) is not None:
        return pd.full_like(like, float(splat(x) * fill), dtype=x.dtype)
    return None


@_rule(lambda x: pd.relu(pd.relu(x)))
def relu_twice(x: Value) -> Value:
    return pd.relu(x)


@_rule(
    lambda x, first, second: pd.scale(pd.scale(x, first), second),
    when=lambda x: x.dtype in FLOAT - HALF,
)
def scale_twice(x: Value, first: Value, second: Value, op: Operation) -> Value | None:
    """Only if no rounding and no overflow comes or goes."""
    if splat(first) is None or splat(second) is None or _is_negative_zero(op.params["bias"]):
        return None
    with np.errstate(all="ignore"):
        a, b = np.array([splat(first), splat(second)], x.dtype.numpy)
        product = float(a * b)
    exact_growth = abs(np.frexp(a)[0]) == 0.5 and min(abs(a), abs(b)) >= 1
    if (abs(a) == 1 or abs(b) == 1 or exact_growth) and np.isfinite(product):
        return pd.scale(x, product)
    return None


@_rule(pd.where, when=lambda condition: splat(condition) is not None, is_local=True)
def constant_condition(condition: Value, x: Value, y: Value) -> Value | None:
    taken, other = (x, y) if splat(condition) else (y, x)
    return taken if absorbs(taken, other) and absorbs(taken, condition) else None


@_rule(
    pd.full_like,
    when=lambda op: op.result.type.static and splat(op.result) is not None,
    is_local=True,
)
def static_full_like(op: Operation) -> Value:
    return pd.full(shape=op.result.shape, value=splat(op.result) * 1, dtype=op.result.dtype)


@_rule(builtin.split)
def split_of_combine(x: Value, op: Operation) -> list[Value | None] | None:
    elements = basis().packed(x)
    return None if elements is None else only_wanted(elements, op.wanted)


@_rule(builtin.element)
def element_of_combine(x: Value, index: int) -> Value | None:
    return elements[index] if (elements := basis().packed(x)) else None


@_rule(builtin.combine)
def combine_of_split(op: Operation) -> Value | None:
    source = op.operands[0].op if op.operands and op.operands[0] is not None else None
    if source is None or source.definition is not builtin.split or source.results != op.operands:
        return None
    return None if any(result.mutable for result in source.results) else source.operands[0]


@_rule(control.if_, when=lambda cond: constant(cond) is not None and cond.tensor.size == 1)
def constant_branch(cond: Value, op: Operation) -> list[Value | None] | None:
    region, mapping = op.regions[0 if splat(cond) else 1], dict[Value, Value]()
    for inner in region:
        if not inner.definition.terminator:
            current_builder().insert(inner.clone(mapping))
    yielded = region.terminator.operands if region.terminator else ()
    return [None if value is None else mapping.get(value, value) for value in yielded]


@_rule(control.while_, when=lambda cond: constant(cond) is not None and splat(cond) is False)
def loop_without_trips(op: Operation) -> list[Value | None]:
    return list(op.operands[1:])


canonicalize = rewrite_pass(
    "canonicalize", RULES + SIZE_RULES, "Fold constants, and simplify by algebraic identities."
)
