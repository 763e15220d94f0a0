"""Reductions that measure a tensor: its length, its spread, and whether any or all of it holds."""

import math
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.blocks import reduction
from irtool.dialects.pd_op.support.complex_numbers import conjugate, real_part
from irtool.dialects.pd_op.support.formulas import as_float, cast, count
from irtool.dialects.pd_op.support.magnitudes import limited, power_flat_at_zero, unit_near
from irtool.dialects.pd_op.support.reductions import (
    peak,
    reduced_axes,
    reduced_shape,
    reduction_axes,
    reduction_samples,
    with_reduced_axes,
)
from irtool.ir import (
    FLOAT,
    REAL,
    Array,
    Dims,
    DType,
    Float32,
    Int32s,
    Int64s,
    IntsValue,
    TensorType,
    Type,
    Value,
    composite,
    derived_gradient,
    formula,
    gradient,
    mask,
    primitive,
    real,
    require,
    sample,
)
from irtool.ir.analysis.axes import AXIS_RULES
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.precision import widened
from irtool.ir.ops.size_rules import size_rule

_TRUTHS = [sample(mask(2, 3), axis=[-1], keepdim=True), sample(real(2, 0)), sample(mask())]


@primitive(name="any", dtypes={"x": REAL | COMPLEX}, traits=[MisprintedDtype()], samples=_TRUTHS)
def any_(x: Array, *, axis: Int64s = (), keepdim: bool = False) -> Any:
    """Is any element true, along some axes or along all?"""
    return reduction(np.logical_or, x, reduced_axes(x.ndim, axis), keepdim, dtype=bool)


@primitive(name="all", dtypes={"x": REAL | COMPLEX}, traits=[MisprintedDtype()], samples=_TRUTHS)
def all_(x: Array, *, axis: Int64s = (), keepdim: bool = False) -> Any:
    """Is every element true, along some axes or along all?"""
    return reduction(np.logical_and, x, reduced_axes(x.ndim, axis), keepdim, dtype=bool)


@size_rule(any_, all_)
def _truth_type(x: TensorType, *, axis: Dims, keepdim: bool) -> Type:
    return TensorType(reduced_shape(x.shape, axis, keepdim), DType.bool)


formula(any_)(lambda x, *, axis, keepdim: pd.sum(cast(x, DType.bool), axis, keepdim=keepdim) > 0)
formula(all_)(lambda x, *, axis, keepdim: ~any_(~x, axis=axis, keepdim=keepdim))


@primitive(
    dtypes={"x": FLOAT},
    samples=[*reduction_samples(), sample(real(2, 2), axis=[0], reduce_all=True)],
)
def logsumexp(
    x: Array, *, axis: Int32s = (), keepdim: bool = False, reduce_all: bool = False
) -> Any:
    """log(sum(exp(x))) along some axes, without overflow."""
    axes = reduced_axes(x.ndim, axis, reduce_all)
    highest = reduction(np.maximum, x, axes, True, initial=-np.inf)
    shift = np.where(np.isfinite(highest), highest, 0)
    result = np.log(reduction(np.add, np.exp(x - shift), axes, True)) + shift
    return result if keepdim else result.squeeze(axes)


@size_rule(logsumexp)
def _logsumexp_type(x: TensorType, *, axis: Dims, keepdim: bool, reduce_all: bool) -> Type:
    return x.like(reduced_shape(x.shape, axis, keepdim, reduce_all))


@formula(logsumexp)
def _logsumexp_formula(x: Value, *, axis: Dims, keepdim: bool, reduce_all: bool) -> Value:
    axes, wide = reduced_axes(x.ndim, axis, reduce_all), widened(x)
    highest = peak(wide, axes)
    shift = pd.where(pd.isfinite(highest), highest, 0)
    total = pd.sum(pd.exp(wide - shift), axes, keepdim=True)
    nothing = pd.equal(total, 0)  # such a row has no weight in the gradient
    result = pd.where(nothing, -math.inf, pd.log(pd.where(nothing, 1, total)) + shift)
    return cast(result if keepdim or not axes else pd.squeeze(result, axes), x.dtype)


@gradient(logsumexp, "x")
def _logsumexp_gradient(
    x: Value, out: Value, out_grad: Value, *, axis: Dims, keepdim: bool, reduce_all: bool
) -> Value:
    """The weights are normalised again, since a large `out` is rounded.

    A row of -inf has no weight.
    """
    shift, g = (with_reduced_axes(y, x, axis, keepdim, reduce_all) for y in (out, out_grad))
    masked = pd.equal(shift, -math.inf)
    weights = pd.exp(x - pd.where(masked, 0, shift))
    total = pd.sum(weights, [] if reduce_all else axis, keepdim=True)
    return weights * (g / pd.where(masked, 1, total))


@composite(
    dtypes={"x": FLOAT},
    widen=True,
    samples=[
        *(
            sample(real(2, 3), porder=porder)
            for porder in (2.0, 1.0, 3.0, 0.5, 0.0, -1.0, math.inf, -math.inf)
        ),
        sample(real(2, 3), porder=4.0, axis=0, keepdim=True),
        sample(real(2, 2), keepdim=True, asvector=True),
        sample(real()),
    ],
)
def p_norm(
    x: Value,
    *,
    porder: Float32 = 2.0,
    axis: int = -1,
    epsilon: Float32 = 1e-12,
    keepdim: bool = False,
    asvector: bool = False,
) -> Value:
    """The vector norm along an axis, or of the flattened x.

    Its slope at 0 is 0, so `epsilon` is not needed.
    """
    axes = [] if asvector else [axis]
    if porder == 0:
        return pd.sum(cast(pd.not_equal(x, 0), x.dtype), axes, keepdim=keepdim)
    terms = count(x, reduced_axes(x.ndim, tuple(axes)))
    if porder == 1 or (isinstance(terms, int) and terms == 0):
        return pd.sum(pd.abs(x), axes, keepdim=keepdim)
    extreme = pd.max if porder > 0 else pd.min
    if math.isinf(porder):
        norm = extreme(pd.abs(x), axes, keepdim=keepdim)
        return pd.where(terms > 0, norm, 0) if isinstance(terms, Value) else norm
    unit = unit_near(extreme(pd.abs(x), axes, keepdim=True), porder)
    scaled = x / unit
    is_even = porder > 0 and porder % 2 == 0
    powers = scaled**porder if is_even else power_flat_at_zero(pd.abs(scaled), porder)
    norm = power_flat_at_zero(pd.sum(powers, axes, keepdim=keepdim), 1 / porder)
    norm = norm * pd.sum(unit, axes, keepdim=keepdim)  # the sum only drops the axes
    if porder > 0:
        return norm
    return pd.where(any_(pd.equal(x, 0), axis=axes, keepdim=keepdim), 0, norm)


derived_gradient(p_norm, "x out out_grad -> x")


def _root_of_squares(x: Value, axes: Value | Dims, keepdim: bool, divisor: Value | None) -> Value:
    """sqrt(sum(|x|^2) / divisor). Its slope at 0 is 0."""
    unit = unit_near(peak(abs(x), axes), 2)
    scaled = x / cast(unit, x.dtype)
    squares = pd.sum(real_part(scaled * conjugate(scaled)), axes, keepdim=keepdim)
    root = power_flat_at_zero(squares if divisor is None else squares / divisor, 0.5)
    return cast(root * pd.sum(unit, axes, keepdim=keepdim), x.dtype)  # the sum only drops the axes


@composite(
    dtypes={"x": FLOAT | COMPLEX},
    widen=True,
    samples=[
        sample(real(2, 2, 3), [-1, 1], keep_dim=True),
        sample(real(2, 3), [0], reduce_all=True),
    ],
)
def frobenius_norm(
    x: Value, axis: IntsValue, *, keep_dim: bool = False, reduce_all: bool = False
) -> Value:
    """The root of the sum of squares along some axes. Its slope at 0 is 0."""
    return _root_of_squares(x, () if reduce_all else axis, keep_dim, None)


derived_gradient(frobenius_norm, "x out out_grad axis -> x")


@composite(dtypes={"x": FLOAT}, widen=True, samples=[sample(real(2, 3))])
def squared_l2_norm(x: Value) -> Value:
    """The sum of all squares, in the shape [1]."""
    return pd.unsqueeze(pd.sum(x * x), [0])


derived_gradient(squared_l2_norm, "x out_grad -> x")


def _freedom(x: Value, axis: Dims, correction: float) -> Value:
    return pd.maximum(as_float(count(x, reduced_axes(x.ndim, axis)), x.dtype) - correction, 0)


_SPREADS = [
    sample(real(2, 3)),
    sample(real(3, 2), axis=[-2], keepdim=True, unbiased=False, correction=0.0),
]


@composite(dtypes={"x": FLOAT}, widen=True, samples=_SPREADS)
def var(
    x: Value,
    *,
    axis: Int64s = (),
    keepdim: bool = False,
    unbiased: bool = True,
    correction: float = 1.0,
) -> Value:
    """The sum of squared deviations over n - correction.

    As in Paddle, `unbiased` only repeats the correction.
    """
    deviations = x - pd.mean(x, axis, keepdim=True)
    freedom = _freedom(x, axis, correction)
    divisor = pd.maximum(freedom, 1)  # of each term, so that the sum overflows only with the result
    return pd.sum(deviations / divisor * deviations, axis, keepdim=keepdim) * (divisor / freedom)


@composite(dtypes={"x": FLOAT}, widen=True, samples=_SPREADS)
def std(
    x: Value,
    *,
    axis: Int64s = (),
    keepdim: bool = False,
    unbiased: bool = True,
    correction: float = 1.0,
) -> Value:
    """The root of `var`. Its slope at 0 is 0."""
    deviations = x - pd.mean(x, axis, keepdim=True)
    return _root_of_squares(deviations, axis, keepdim, _freedom(x, axis, correction))


derived_gradient(var, "x out_grad -> x")
derived_gradient(std, "x out out_grad -> x")


@composite(
    dtypes={"x y": FLOAT}, samples=[sample(real(2, 3), real(3)), sample(real(2), real(2), p=3.0)]
)
def dist(x: Value, y: Value, *, p: Float32 = 2.0) -> Value:
    """The p-norm of x - y."""
    return pd.p_norm(x - y, porder=p, asvector=True)


derived_gradient(dist, "x y out out_grad -> x y")


@composite(
    like="x",
    dtypes={"x": FLOAT},
    widen=True,
    samples=[sample(real(2, 3), max_norm=norm) for norm in (0.5, 9.0)],
)
def clip_by_norm(x: Value, *, max_norm: Float32) -> Value:
    """x, scaled down if its Euclidean norm exceeds `max_norm`."""
    require(max_norm > 0, "max_norm must be positive")
    return limited(x, pd.p_norm(x, porder=2.0, asvector=True), max_norm)


AXIS_RULES.add(pd.any, reduction_axes("any"))
AXIS_RULES.add(pd.all, reduction_axes("all"))
