"""Products of matrices and vectors. All of them come down to `matmul`."""

import math
from functools import cache
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import cast, count, scaled, sizes, sum_like
from irtool.dialects.pd_op.support.linear_algebra import transposed
from irtool.ir import (
    FLOAT,
    NUMERIC,
    Array,
    Float32,
    Operation,
    Shape,
    TensorType,
    Type,
    Value,
    broadcast,
    composite,
    derived_gradient,
    double_gradient,
    gradient,
    index,
    primitive,
    product,
    real,
    require,
    require_broadcasts,
    sample,
    unify,
)
from irtool.ir.analysis.axes import AXIS_RULES, AxisMap, Labels, broadcast_labels
from irtool.ir.analysis.flops import FLOP_RULES, NamedShapes
from irtool.ir.core.types import COMPLEX
from irtool.ir.interpreter.ufuncs import Stage, ufunc_stages
from irtool.ir.ops.shapes import agree
from irtool.ir.ops.size_rules import size_rule

_LARGE = 1 << 14
"""Elements of a factor from which on a product repays `_touch_blas_buffers`, which takes 3 ms."""


@cache
def _touch_blas_buffers() -> None:
    """OpenBLAS prefetches past the panels that it packs, and a page that was never written makes
    each such prefetch slow. A product of doubles packs larger panels than any of floats, which
    afterwards take as little as a third of the time.
    """
    tall = np.ones((1024, 256))
    np.matmul(tall, tall[:8].T)
    np.matmul(tall[:8], tall.T)


def _for_blas(x: Array) -> Array:
    """NumPy multiplies a broadcast or strided matrix in a plain loop. A copy is far faster."""
    if x.flags.forc:
        return x
    strides = x.strides[-2:]
    return x if x.itemsize in strides and min(strides) > 0 else np.ascontiguousarray(x)


@primitive(
    bilinear="x y",
    dtypes={"x y": NUMERIC | COMPLEX},
    samples=[
        sample(real(2, 3), real(3, 2)),
        sample(real(2, 2, 3), real(4, 3), transpose_y=True),
        sample(real(2, 1, 3, 2), real(2, 1, 3), transpose_x=True, transpose_y=True),
        sample(real(2, 3, 2), real(3, 1), transpose_x=True),
        sample(real(3), real(2, 3, 2), transpose_x=True),
        sample(real(2, 2, 3), real(3), transpose_y=True),
        sample(real(3), real(3)),
        sample(real(2, 2, 0), real(0, 2)),
        sample(index(2, 3, below=9), index(3, below=9)),
    ],
)
def matmul(x: Array, y: Array, *, transpose_x: bool = False, transpose_y: bool = False) -> Any:
    """The matrix product over the last two axes; the others broadcast.

    A vector is never transposed.
    """
    if x.size >= _LARGE:
        _touch_blas_buffers()
    x = x.swapaxes(-1, -2) if transpose_x and x.ndim > 1 else x
    y = y.swapaxes(-1, -2) if transpose_y and y.ndim > 1 else y
    if x.ndim > 1 and y.ndim > 1 and x.shape[-1] == y.shape[-2] == 1:
        # NumPy does not give outer products to BLAS.
        outer = x * y
        return np.add(outer, outer.dtype.type(0), out=outer)  # a sum starts from +0
    if x.ndim > 2 >= y.ndim:  # one large product is faster than a batch of small ones
        rows = x.reshape(product(x.shape[:-1]), x.shape[-1])
        return (_for_blas(rows) @ _for_blas(y)).reshape(x.shape[:-1] + y.shape[1:])
    return _for_blas(x) @ _for_blas(y)


@size_rule(matmul)
def _matmul_type(x: TensorType, y: TensorType, *, transpose_x: bool, transpose_y: bool) -> Type:
    require(x.ndim and y.ndim, "a tensor of rank 0 is not a matrix or a vector")
    *rows, left = x.shape[-2:][:: -1 if transpose_x else 1]
    right, *columns = y.shape[-2:][:: -1 if transpose_y else 1]
    require(
        agree(left, right),
        f"the inner sizes {left} and {right} of {x} and {y} differ",
    )
    return x.like([*(broadcast(x.shape[:-2], y.shape[:-2]) or ()), *rows, *columns])


@ufunc_stages(matmul)
def _matmul_stages(*, transpose_x: bool, transpose_y: bool, op: Operation) -> list[Stage]:
    """Rows times a matrix are rows. A product of two lists of rows is a sum over the rows."""

    def block(x: Array, y: Array, out: Array) -> None:
        _touch_blas_buffers()
        # `dot` gives outer products to BLAS too, but it scales by a single 0 without reading a NaN.
        multiply = np.dot if min(x.size, y.size) > 1 else np.matmul
        multiply(x.T if transpose_x else x, y.T if transpose_y else y, out)

    ranks = [len(value.tensor.dims or ()) for value in op.data_operands]
    if ranks != [2, 2] or (transpose_x and transpose_y):
        return []
    return [Stage(block, cut=(True, transpose_x), sums=transpose_x)]


def _factor_gradients(
    x: Value, y: Value, out_grad: Value, *, transpose_x: bool = False, transpose_y: bool = False
) -> tuple[Value, Value]:
    if x.ndim == y.ndim == 1:
        return out_grad * y, out_grad * x
    a, b, g = x, y, out_grad
    if x.ndim == 1:
        a, g, transpose_x = pd.unsqueeze(x, [0]), pd.unsqueeze(g, [-2]), False
    if y.ndim == 1:
        b, g, transpose_y = pd.unsqueeze(y, [0]), pd.unsqueeze(g, [-1]), True
    if transpose_x:
        dx = matmul(b, g, transpose_x=transpose_y, transpose_y=True)
    else:
        dx = matmul(g, b, transpose_y=not transpose_y)
    if a.ndim > 2 == b.ndim:  # the sum over the batch is part of one product
        a = transposed(a) if transpose_x else a
        a, g = (pd.flatten(value, start_axis=0, stop_axis=-2) for value in (a, g))
        transpose_x = False
    if transpose_y:
        dy = matmul(g, a, transpose_x=True, transpose_y=transpose_x)
    else:
        dy = matmul(a, g, transpose_x=not transpose_x)
    # Sum over the batch axes that a factor was broadcast along, and drop a vector's added axis.
    if x.ndim == 1 or y.ndim > 2:
        dx = sum_like(dx, x)
    if y.ndim == 1 or a.ndim > 2:
        dy = sum_like(dy, y)
    return dx, dy


_SECOND = "x y grad_out grad_x_grad grad_y_grad -> x y grad_out"

gradient(matmul, "x y")(_factor_gradients)
double_gradient(matmul, _SECOND)


@composite(
    bilinear="x y",
    dtypes={"x y": NUMERIC | COMPLEX},
    samples=[sample(real(2, 3, 2), real(2, 2, 4))],
)
def bmm(x: Value, y: Value) -> Value:
    """The products of two batches of matrices."""
    require(x.ndim == y.ndim == 3, "both operands must have rank 3")
    unify(x.shape[:1], y.shape[:1], "the batch sizes")
    return matmul(x, y)


@gradient(bmm, "x y")
def _bmm_gradient(x: Value, y: Value, out_grad: Value) -> tuple[Value, Value]:
    return matmul(out_grad, y, transpose_y=True), matmul(x, out_grad, transpose_x=True)


double_gradient(bmm, _SECOND)


@composite(
    bilinear="x vec", dtypes={"x vec": NUMERIC | COMPLEX}, samples=[sample(real(2, 3), real(3))]
)
def mv(x: Value, vec: Value) -> Value:
    """The product of a matrix and a vector."""
    require((x.ndim, vec.ndim) == (2, 1), "the operands must have ranks 2 and 1")
    return matmul(x, vec)


derived_gradient(mv, "x vec out_grad -> x vec")


@composite(
    bilinear="x y",
    dtypes={"x y": NUMERIC | COMPLEX},
    widen=True,
    samples=[sample(real(3), real(3)), sample(real(2, 3), real(2, 3))],
)
def dot(x: Value, y: Value) -> Value:
    """The inner product of two vectors, or of the rows of two matrices."""
    require(x.ndim in (1, 2), "the operands must have rank 1 or 2")
    unify(x.shape, y.shape, "the shapes")
    return cast(pd.sum(x * y, [-1]), x.dtype)


@gradient(dot, "x y")
def _dot_gradient(x: Value, y: Value, out_grad: Value) -> tuple[Value, Value]:
    g = out_grad if x.ndim == 1 else pd.unsqueeze(out_grad, [-1])
    return g * y, g * x


def _added_to(input: Value, matrices: Value, beta: float, alpha: float) -> Value:
    require_broadcasts(input.shape, matrices.shape, "the input")
    total = scaled(matrices, alpha)
    return total + scaled(input, beta) if beta else total


@composite(
    dtypes={"input x y": FLOAT},
    widen=True,
    inplace=True,
    samples=[
        sample(real(2, 2), real(2, 3), real(3, 2), beta=0.5, alpha=-2.0),
        sample(real(2), real(3, 1), real(1, 2)),
        sample(real(1, 1), real(2, 3), real(3, 2), beta=0.0),
    ],
)
def addmm(input: Value, x: Value, y: Value, *, beta: Float32 = 1.0, alpha: Float32 = 1.0) -> Value:
    """beta * input + alpha * (x @ y). As in BLAS, `input` is not read if beta is 0."""
    require(x.ndim == y.ndim == 2, "x and y must have rank 2")
    return _added_to(input, matmul(x, y), beta, alpha)


@composite(
    dtypes={"input x y": FLOAT},
    widen=True,
    inplace=True,
    samples=[
        sample(real(2, 2, 2), real(2, 2, 3), real(2, 3, 2), beta=0.5, alpha=-2.0),
        sample(real(1, 3, 1), real(2, 3, 1), real(2, 1, 2)),
    ],
)
def baddbmm(
    input: Value, x: Value, y: Value, *, beta: Float32 = 1.0, alpha: Float32 = 1.0
) -> Value:
    """beta * input + alpha * bmm(x, y). As in BLAS, `input` is not read if beta is 0."""
    return _added_to(input, bmm(x, y), beta, alpha)


for _op in (addmm, baddbmm):
    derived_gradient(_op, "input x y out_grad -> input x y", shape_only="input")


@composite(
    dtypes={"input weight bias": FLOAT},
    samples=[
        sample(real(2, 2, 3), real(3, 2), real(2)),
        sample(real(3), real(2, 3), real(1), transpose_weight=True),
    ],
)
def linear_v2(input: Value, weight: Value, bias: Value, *, transpose_weight: bool = False) -> Value:
    """input @ weight + bias."""
    require(weight.ndim == 2, "the weight must have rank 2")
    weighted = matmul(input, weight, transpose_y=transpose_weight)
    require_broadcasts(bias.shape, weighted.shape, "the bias")
    return weighted + bias


@gradient(linear_v2, "input weight bias")
def _linear_v2_gradient(
    input: Value, weight: Value, bias: Shape, out_grad: Value, *, transpose_weight: bool
) -> tuple[Value, ...]:
    factors = _factor_gradients(input, weight, out_grad, transpose_y=transpose_weight)
    return *factors, sum_like(out_grad, bias)


def _as_matrix(x: Value, row_axes: int) -> Value:
    require(0 < row_axes < x.ndim, f"{row_axes} axes of {x.type} cannot make the rows of a matrix")
    if x.ndim == 2:
        return x
    return pd.reshape(x, [count(x, range(row_axes)), count(x, range(row_axes, x.ndim))])


@composite(
    bilinear="x y",
    dtypes={"x y": NUMERIC},
    samples=[
        sample(real(3, 2, 2), real(4, 2)),
        sample(real(2, 1, 4), real(2, 2, 1, 3), x_num_col_dims=2, y_num_col_dims=2),
    ],
)
def matmul_with_flatten(
    x: Value, y: Value, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1
) -> Value:
    """The product of two tensors that are read as matrices, whose rows are their first axes."""
    flat = matmul(_as_matrix(x, x_num_col_dims), _as_matrix(y, y_num_col_dims))
    shape = [*sizes(x)[:x_num_col_dims], *sizes(y)[y_num_col_dims:]]
    return flat if len(shape) == 2 else pd.reshape(flat, shape)


derived_gradient(matmul_with_flatten, "x y out_grad -> x y")


@AXIS_RULES.define(matmul)
def _matmul_axes(
    x: Value, y: Value, transpose_x: bool, transpose_y: bool, op: Operation
) -> AxisMap:
    kept = [label for label, operand in (("i", x), ("j", y)) if operand.ndim > 1]
    batch = op.result.shape[: op.result.ndim - len(kept)]

    def labels(operand: Value, matrix: Labels, transposed: bool) -> Labels:
        if operand.ndim == 1:
            return ("k",)
        return broadcast_labels(operand.shape[:-2], batch) + matrix[:: -1 if transposed else 1]

    operands = {"x": labels(x, ("i", "k"), transpose_x), "y": labels(y, ("k", "j"), transpose_y)}
    result = (*range(len(batch)), *kept)
    return AxisMap(operands, [result], broadcasts=True, any_rank=len(kept) == 2)


@FLOP_RULES.define(matmul)
def _matmul_flops(op: Operation, shapes: NamedShapes) -> int:
    x = shapes["x"]
    return 2 * math.prod(shapes["out"]) * x[-2 if op.params["transpose_x"] and len(x) > 1 else -1]
