"""Running extremes and the running logsumexp. Their bodies are scans by doubling."""

import math

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.addressing import take_along_axis_adjoint
from irtool.dialects.pd_op.support.arranging import raveled
from irtool.dialects.pd_op.support.blocks import scanned
from irtool.dialects.pd_op.support.checks import require_index_dtype
from irtool.dialects.pd_op.support.formulas import Size, cast, expand_like, full_like, scalar, size
from irtool.dialects.pd_op.support.indices import earlier, positions
from irtool.dialects.pd_op.support.loops import doubling
from irtool.ir import (
    FLOAT,
    NUMERIC,
    Array,
    DType,
    Shape,
    Value,
    composite,
    derived_gradient,
    given,
    gradient,
    kernel,
    normal_axis,
    real,
    sample,
)
from irtool.ir.analysis.flops import FLOP_RULES, one_for_each


def _running_gradient(x: Shape, indices: Value, out_grad: Value, *, axis: int) -> Value:
    return take_along_axis_adjoint(x, indices, out_grad, axis)


def _define_running_extreme(name: str, word: str, comparison: str, ufunc: np.ufunc) -> None:
    def body(x: Value, *, axis: int = -1, dtype: DType = DType.int64) -> tuple[Value, Value]:
        require_index_dtype(dtype)
        axis = normal_axis(axis, x.ndim)
        if not x.ndim:
            return pd.assign(x), scalar(0, dtype)

        def take(indices: Value) -> Value:
            return pd.take_along_axis(x, indices, axis=axis)

        def step(distance: Size, own: Value) -> list[Value]:
            rival, best = earlier(own, axis, distance, 0), take(own)
            stays = getattr(pd, comparison)(best, take(rival)) | pd.isnan(best)
            return [pd.where(stays, own, rival)]

        (indices,) = doubling(size(x, axis), step, expand_like(positions(x, axis), x))
        return take(indices), cast(indices, dtype)

    def scan(x: Array, *, axis: int) -> tuple[Array, Array]:
        if not x.ndim:
            return x, np.array(0)
        out = ufunc.accumulate(x, axis)
        # An element that takes the lead has it until the next one does. The first always does.
        leads = np.moveaxis((x == out) | np.isnan(x), axis, -1)
        starts = np.flatnonzero(leads)
        indices = np.repeat(starts % x.shape[axis], np.diff(starts, append=x.size))
        return out, np.moveaxis(indices.reshape(leads.shape), -1, axis)

    definition = composite(
        body,
        name=name,
        doc=f"The {word} element so far along an axis, and its last index. NaN beats all.",
        results="out indices",
        dtypes={"x": NUMERIC},
        samples=[
            sample(real(2, 3)),
            sample(given([[1], [1], [0], [2], [2]]), axis=0, dtype=DType.int32),
            sample(real(), axis=0),
        ],
    )
    kernel(definition)(scan)
    gradient(definition, "x")(_running_gradient)


_define_running_extreme("cummax", "largest", "greater_equal", np.maximum)
_define_running_extreme("cummin", "smallest", "less_equal", np.minimum)


@composite(
    dtypes={"x": FLOAT},
    widen=True,
    samples=[sample(real(3, 2), axis=0), sample(real(1, 2), flatten=True, reverse=True)],
)
def logcumsumexp(
    x: Value,
    *,
    axis: int = -1,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    """log(cumsum(exp(x))), without overflow. With `exclusive`, an element leaves itself out."""
    x = raveled(x) if flatten else x
    axis = normal_axis(axis, x.ndim)
    if not x.ndim:
        return full_like(x, -math.inf) if exclusive else pd.assign(x)

    def before(sums: Value, distance: Size) -> Value:
        return earlier(sums, axis, distance, -math.inf, reverse)

    def step(distance: Size, sums: Value) -> list[Value]:
        return [pd.logsumexp(pd.stack([sums, before(sums, distance)]), axis=[0])]

    return doubling(size(x, axis), step, before(x, 1) if exclusive else pd.assign(x))[0]


@kernel(logcumsumexp)
def _logcumsumexp_kernel(
    x: Array, *, axis: int, flatten: bool, exclusive: bool, reverse: bool
) -> Array:
    wide = x.astype(np.float64)  # roundings add up along the axis
    return scanned(np.logaddexp, wide.ravel() if flatten else wide, axis, exclusive, reverse)


derived_gradient(logcumsumexp, "x out out_grad -> x")


FLOP_RULES.define(pd.cummax, pd.cummin, logcumsumexp)(one_for_each("x"))
