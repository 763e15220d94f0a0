"""Writing onto a diagonal."""

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import (
    moved_to_front,
    other_axes,
    permuted,
    raveled,
    unpermuted,
)
from irtool.dialects.pd_op.support.checks import require_least_rank
from irtool.dialects.pd_op.support.formulas import filled, reshape_like, scalar, size, sizes
from irtool.dialects.pd_op.support.indices import counting, positions
from irtool.ir import (
    ANY,
    Float32,
    Int64,
    Shape,
    TensorType,
    Type,
    Value,
    composite,
    gradient,
    normal_axes,
    real,
    require,
    sample,
    unify,
    vjp_rule,
)
from irtool.ir.analysis.flops import FLOP_RULES, no_arithmetic
from irtool.ir.core.sizes import maximum, minimum
from irtool.ir.ops.size_rules import size_rule


def _with_diagonal(x: Value, y: Value, offset: int, dim1: int, dim2: int) -> Value:
    """x with y on a diagonal. y is a number, or has the other axes of x and then the diagonal."""
    axes = normal_axes((dim1, dim2), x.ndim)
    perm = [*axes, *other_axes(x.ndim, axes)]
    matrices = permuted(x, perm)
    rows, columns = (counting(size(x, axis)) for axis in axes)
    on_diagonal = pd.equal(pd.unsqueeze(rows, [1]) + offset, columns)
    values = moved_to_front(y, [y.ndim - 1]) if y.ndim else y
    return unpermuted(pd.index_put(matrices, [on_diagonal], values), perm)


@composite(
    like="x",
    linear="x y",
    dtypes={"x y": ANY},
    inplace=True,
    samples=[
        sample(real(2, 3), real(2), offset=1),
        sample(real(2, 2, 3), real(2, 2), offset=-1, dim1=2, dim2=0),
        sample(real(3, 2), real(1, 2)),
    ],
)
def fill_diagonal_tensor(
    x: Value, y: Value, *, offset: Int64 = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    """x, with y in the place of what `diagonal` would read. For a matrix, y may be one row."""
    return _with_diagonal(x, raveled(y) if x.ndim == 2 else y, offset, dim1, dim2)


@size_rule(fill_diagonal_tensor)
def _fill_diagonal_tensor_type(
    x: TensorType, y: TensorType, *, offset: int, dim1: int, dim2: int
) -> Type:
    axes = normal_axes((dim1, dim2), x.ndim)
    rows, columns = (x.shape[axis] for axis in axes)
    length = maximum(minimum(rows - max(-offset, 0), columns - max(offset, 0)), 0)
    others = [n for axis, n in enumerate(x.shape) if axis not in axes]
    needed = [1, length] if x.ndim == y.ndim == 2 else [*others, length]
    unify(needed, y.shape, "the shapes of the diagonal and of y")
    return x


@gradient(fill_diagonal_tensor, "x")
def _gradient_off_diagonal(out_grad: Value, *, offset: int, dim1: int, dim2: int) -> Value:
    return _with_diagonal(out_grad, scalar(0, out_grad.dtype), offset, dim1, dim2)


@vjp_rule(fill_diagonal_tensor, "y")
def _gradient_on_diagonal(y: Shape, out_grad: Value, *, offset: int, dim1: int, dim2: int) -> Value:
    return reshape_like(pd.diagonal(out_grad, offset=offset, axis1=dim1, axis2=dim2), y)


@composite(
    linear="input",
    samples=[sample(real(2)), sample(real(2, 2), offset=-1, dim1=2, dim2=0)],
)
def diag_embed(input: Value, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    """Square matrices along two new axes, with the last axis of the input on a diagonal."""
    require(input.ndim, "the input must have an axis")
    shape, side = sizes(input)[:-1], size(input, -1) + abs(offset)
    for axis in sorted(normal_axes((dim1, dim2), input.ndim + 1)):
        shape.insert(axis, side)
    return _with_diagonal(filled(shape, 0, input.dtype), input, offset, dim1, dim2)


@composite(
    like="x",
    inplace=True,
    samples=[
        sample(real(3, 2), value=1.5, offset=-1),
        sample(real(5, 2), value=2.0, offset=1, wrap=True),
        sample(real(2, 2, 2), wrap=True),
    ],
)
def fill_diagonal(x: Value, *, value: Float32 = 0.0, offset: int = 0, wrap: bool = False) -> Value:
    """x, with one value on the main diagonal, shifted by `offset` along the last axis.

    With `wrap`, the diagonal of a tall matrix starts again after a gap of one row.
    """
    require_least_rank(x, 2)
    equal_sides = x.ndim == 2 or len(set(x.shape) - {-1}) <= 1
    require(equal_sides, f"x is {x.type}, but above rank 2 its sizes must be equal")
    column, width = positions(x, -1) - offset, size(x, -1)
    chosen = (column >= 0) & (column < width)
    for axis in range(x.ndim - 1):
        row = positions(x, axis)
        chosen = chosen & pd.equal(row % (width + 1) if wrap else row, column)
    return pd.where(chosen, scalar(value, x.dtype), x)


@gradient(fill_diagonal, "x")
def _fill_diagonal_gradient(out_grad: Value, *, offset: int, wrap: bool) -> Value:
    return fill_diagonal(out_grad, value=0.0, offset=offset, wrap=wrap)


FLOP_RULES.define(diag_embed)(no_arithmetic)
