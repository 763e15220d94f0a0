"""Sums that skip NaN, the L1 norm, the biased variance, and limiting the norms of slices."""

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import slices_as_rows
from irtool.dialects.pd_op.support.channels import per_channel
from irtool.dialects.pd_op.support.formulas import cast, scalar
from irtool.dialects.pd_op.support.magnitudes import limited
from irtool.dialects.pd_op.support.reductions import with_reduced_axes
from irtool.ir import (
    FLOAT,
    Dims,
    DType,
    Float32,
    Int64s,
    IntArray,
    Value,
    composite,
    derived_gradient,
    given,
    gradient,
    in_place,
    normal_axis,
    real,
    require,
    sample,
)


@composite(
    samples=[
        sample(real(2, 3), axis=[-1], keepdim=True),
        sample(real(2, 2)),
        sample(given([1, 2], "int32")),
    ]
)
def nansum(
    x: Value, *, axis: IntArray = (), dtype: DType = DType.Undefined, keepdim: bool = False
) -> Value:
    """`sum`, with 0 in the place of NaN."""
    return pd.sum(
        pd.where(pd.equal(x, x), x, scalar(0, x.dtype)), axis, dtype=dtype, keepdim=keepdim
    )


@gradient(nansum, "x", without="dtype")
def _nansum_gradient(
    x: Value, out_grad: Value, *, axis: Dims, keepdim: bool, reduce_all: bool = False
) -> Value:
    spread = with_reduced_axes(cast(out_grad, x.dtype), x, axis, keepdim, reduce_all)
    return pd.where(pd.equal(x, x), spread, 0)


@composite(dtypes={"x": FLOAT}, widen=True, samples=[sample(real(2, 3)), sample(real())])
def l1_norm(x: Value) -> Value:
    """The sum of all absolute values."""
    return pd.sum(pd.abs(x))


in_place(l1_norm, reshapes=True)
derived_gradient(l1_norm, "x out_grad -> x")


@composite(
    dtypes={"x": FLOAT}, samples=[sample(real(2, 3), axis=[-1], keepdim=True), sample(real(3))]
)
def variance(x: Value, *, axis: Int64s = (), keepdim: bool = False) -> Value:
    """The mean of the squared deviations."""
    return pd.var(x, axis=axis, keepdim=keepdim, unbiased=False, correction=0.0)


@composite(
    like="x",
    dtypes={"x": FLOAT},
    widen=True,
    inplace=True,
    samples=[
        sample(given([[3.0, -1.0], [0.25, 0.5]]), p=2.0, axis=0, max_norm=1.0),
        sample(real(2, 2, 1), p=1.0, axis=-2, max_norm=0.5),
    ],
)
def renorm(x: Value, *, p: Float32, axis: int, max_norm: Float32) -> Value:
    """x, with each slice along an axis scaled down if its p-norm exceeds `max_norm`."""
    require(x.ndim, "a tensor of rank 0 has no slices")
    require(p > 0 and max_norm >= 0, "p must be positive, and max_norm must not be negative")
    axis = normal_axis(axis, x.ndim)
    norms = pd.p_norm(slices_as_rows(x, axis), porder=p)
    return limited(x, per_channel(norms, x, axis), max_norm)


derived_gradient(renorm, "x out_grad -> x")
