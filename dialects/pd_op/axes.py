"""The axis rules of the core ops, and of some others whose formulas would hide their axes.

`ir.analysis.axes` says what a rule means. Elementwise ops need none. Ops that draw random numbers,
or whose sizes depend on data, have none.
"""

from irtool.dialects import pd
from irtool.dialects.pd_op.support.windows import is_channels_last
from irtool.ir import Dims, KnownInts, Operation, TensorType, Value
from irtool.ir.analysis.axes import (
    AXIS_RULES,
    WHOLE,
    AxisMap,
    Label,
    Labels,
    Reduction,
    axis_map,
    broadcast_labels,
    own_labels,
)
from irtool.ir.analysis.same_shape import comparable_shapes
from irtool.ir.core.diagnostics import NotStaticError
from irtool.ir.core.types import tensors
from irtool.ir.ops.shapes import normal_axes, normal_axis

__all__ = ["axis_map"]


def _along(op: Operation, whole: Dims, **axis_arguments: int | Dims) -> AxisMap:
    """For an op that works along some axes of its first operand, and keeps the rank."""
    x = op.operands[0]
    assert x is not None
    rank = tensors(x.type)[0].ndim
    labels = tuple(WHOLE if axis in whole else axis for axis in range(rank))
    operands = {op.definition.operands[0].name: labels}
    return AxisMap(operands, [labels] * len(op.results), axis_arguments=axis_arguments)


def _without(labels: Labels, axes: Dims) -> Labels:
    return tuple(label for axis, label in enumerate(labels) if axis not in axes)


def _shapes(a: Value, b: Value) -> tuple[Dims, Dims]:
    """Both shapes, with symbols that are identical where sizes are certainly equal."""
    shapes = comparable_shapes(a, b)
    if shapes is None:
        raise NotStaticError("the ranks must be known")
    return shapes


# Shapes.


@AXIS_RULES.define(pd.full)
def _full_axes(op: Operation) -> AxisMap:
    return AxisMap({}, [own_labels(op.result)], shape_argument="shape")


@AXIS_RULES.define(pd.full_like)
def _full_like_axes(op: Operation) -> AxisMap:
    return _along(op, ())


@AXIS_RULES.define(pd.expand)
def _expand_axes(x: Value, op: Operation) -> AxisMap:
    labels = broadcast_labels(x.shape, op.result.shape)
    return AxisMap({"x": labels}, [own_labels(op.result)], broadcasts=True, shape_argument="shape")


@AXIS_RULES.define(pd.transpose)
def _transpose_axes(x: Value, perm: Dims) -> AxisMap:
    order = normal_axes(perm, x.ndim)
    return AxisMap({"x": own_labels(x)}, [order], axis_arguments={"perm": order})


@AXIS_RULES.define(pd.reshape)
def _reshape_axes(x: Value, op: Operation) -> AxisMap:
    """Two axes share a label if equally many elements lie ahead of them."""
    before, after = map(_axes_by_elements_ahead, _shapes(x, op.result))
    partners = {after[count]: axis for count, axis in before.items() if count in after}
    source = tuple(axis if axis in partners.values() else WHOLE for axis in range(x.ndim))
    target = tuple(partners.get(axis, WHOLE) for axis in range(op.result.ndim))
    return AxisMap({"x": source}, [target], shape_argument="shape")


def _axes_by_elements_ahead(shape: Dims) -> dict[int, int]:
    found, ahead = {}, 1
    for axis, size in enumerate(shape):
        if size in (-1, 0):
            break
        if size != 1:
            found[ahead] = axis
        ahead *= size
    return found


@AXIS_RULES.define(pd.view_dtype)
def _view_dtype_axes(input: Value, op: Operation) -> AxisMap:
    return _along(op, (input.ndim - 1,))


@AXIS_RULES.define(pd.concat)
def _concat_axes(x: list[TensorType], axis: int | None, op: Operation) -> AxisMap:
    axis = normal_axis(axis, x[0].ndim)
    return _along(op, (axis,), axis=axis)


@AXIS_RULES.define(pd.split, pd.split_with_num)
def _split_axes(x: Value, axis: int | None, op: Operation) -> AxisMap:
    axis = normal_axis(axis, x.ndim)
    return _along(op, (axis,), axis=axis)


@AXIS_RULES.define(pd.stack)
def _stack_axes(axis: int, op: Operation) -> AxisMap:
    axis = normal_axis(axis, op.result.ndim)
    labels = own_labels(op.result, [axis])
    return AxisMap({"x": _without(labels, (axis,))}, [labels], axis_arguments={"axis": axis})


# Indexing.


@AXIS_RULES.define(pd.strided_slice)
def _strided_slice_axes(x: Value, axes: Dims, op: Operation) -> AxisMap:
    axes = normal_axes(axes, x.ndim)
    return _along(op, axes, axes=axes)


@AXIS_RULES.define(pd.gather)
def _gather_axes(x: Value, index: Value, axis: int | None) -> AxisMap:
    axis = normal_axis(axis, x.ndim)
    source, picks = own_labels(x, [axis]), ("index", WHOLE)[: index.ndim]
    result = (*source[:axis], *picks[:1], *source[axis + 1 :])
    operands = {"x": source, "index": picks}
    return AxisMap(operands, [result], axis_arguments={"axis": axis}, any_rank=False)


def _shared_labels(axis: int, indices: Value, *others: Value) -> Labels:
    """The indices may cover just a corner of the other operands. Such an axis stays whole."""
    whole = [axis]
    for other in others:
        pairs = enumerate(zip(*_shapes(indices, other)))
        whole += [position for position, (m, n) in pairs if m != n or m == -1]
    return own_labels(indices, whole)


@AXIS_RULES.define(pd.take_along_axis)
def _take_along_axis_axes(arr: Value, indices: Value, axis: int) -> AxisMap:
    axis = normal_axis(axis, arr.ndim)
    shared = _shared_labels(axis, indices, arr)
    picks = (*shared[:axis], "index", *shared[axis + 1 :])
    return AxisMap({"arr": shared, "indices": picks}, [picks], axis_arguments={"axis": axis})


@AXIS_RULES.define(pd.put_along_axis)
def _put_along_axis_axes(arr: Value, indices: Value, values: Value, axis: int) -> AxisMap:
    axis = normal_axis(axis, arr.ndim)
    shared = _shared_labels(axis, indices, arr, values)
    operands = dict.fromkeys(("arr", "indices", "values"), shared)
    return AxisMap(operands, [shared], axis_arguments={"axis": axis})


# Reductions and scans.

_REDUCTIONS: dict[str, Reduction] = {
    "pd_op.sum": "sum",
    "pd_op.max": "max",
    "pd_op.min": "min",
    "pd_op.prod": "prod",
    "pd_op.any": "any",
    "pd_op.all": "all",
}


@AXIS_RULES.define(pd.sum, pd.max, pd.min, pd.prod, pd.any, pd.all)
def _reduction_axes(x: Value, axis: KnownInts, keepdim: bool, op: Operation) -> AxisMap:
    everything = not axis or op.params.get("reduce_all")
    axes = tuple(range(x.ndim)) if everything else normal_axes(axis, x.ndim)
    result = own_labels(x, axes) if keepdim else _without(own_labels(x), axes)
    arguments = {"axis": axes or (0,)}
    return AxisMap(
        {"x": own_labels(x)},
        [result],
        _REDUCTIONS[op.name],
        axis_arguments=arguments,
        any_rank=not op.params.get("reduce_all"),
    )


@AXIS_RULES.define(pd.cumsum)
def _cumsum_axes(x: Value, axis: int | None, flatten: bool, op: Operation) -> AxisMap:
    if flatten:
        return AxisMap({"x": (WHOLE,) * x.ndim}, [(WHOLE,)], any_rank=False)
    axis = normal_axis(axis, x.ndim)
    return _along(op, (axis,), axis=axis)


@AXIS_RULES.define(pd.cumprod)
def _cumprod_axes(x: Value, dim: int, op: Operation) -> AxisMap:
    dim = normal_axis(dim, x.ndim)
    return _along(op, (dim,), dim=dim)


@AXIS_RULES.define(pd.argsort)
def _argsort_axes(x: Value, axis: int, op: Operation) -> AxisMap:
    axis = normal_axis(axis, x.ndim)
    return _along(op, (axis,), axis=axis)


@AXIS_RULES.define(pd.fft_c2c)
def _fft_axes(x: Value, axes: Dims, op: Operation) -> AxisMap:
    axes = normal_axes(axes, x.ndim)
    return _along(op, axes, axes=axes)


# Linear algebra.


@AXIS_RULES.define(pd.matmul)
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


@AXIS_RULES.define(pd.solve, pd.triangular_solve)
def _solve_axes(x: Value, y: Value, op: Operation) -> AxisMap:
    """Each right-hand side is solved alone. The shapes tell `solve` whether y holds vectors."""
    of_vectors = op.definition is pd.solve and (y.ndim == 1 or op.result.ndim < x.ndim)
    sides: Labels = (WHOLE,) if of_vectors else (WHOLE, "column")
    batch = op.result.shape[: -len(sides)]
    operands = {
        "x": (*broadcast_labels(x.shape[:-2], batch), WHOLE, WHOLE),
        "y": (*broadcast_labels(y.shape[: -len(sides)], batch), *sides),
    }
    any_rank = op.definition is pd.triangular_solve
    return AxisMap(operands, [(*range(len(batch)), *sides)], broadcasts=True, any_rank=any_rank)


@AXIS_RULES.define(pd.cholesky, pd.eig, pd.eigh, pd.lu, pd.qr, pd.svd)
def _factorization_axes(x: Value, op: Operation) -> AxisMap:
    if op.params.get("mode") == "r":
        raise NotStaticError("Q is empty, whatever the batch")
    batch = tuple(range(x.ndim - 2))
    results = [batch + (WHOLE,) * (result.ndim - len(batch)) for result in op.results]
    return AxisMap({"x": (*batch, WHOLE, WHOLE)}, results)


# Windows.


def _image(rank: int, channel: Label, data_format: str) -> Labels:
    space = (WHOLE,) * (rank - 2)
    return ("n", *space, channel) if is_channels_last(data_format) else ("n", channel, *space)


def _convolution_labels(rank: int, groups: int, data_format: str) -> dict[str, Labels]:
    read, written = ("c", "o") if groups == 1 else (WHOLE, WHOLE)
    return {
        "input": _image(rank, read, data_format),
        "filter": (written, read, *(WHOLE,) * (rank - 2)),
        "out_grad": _image(rank, written, data_format),
    }


@AXIS_RULES.define(pd.conv2d, pd.conv3d)
def _convolution_axes(input: Value, groups: int, data_format: str) -> AxisMap:
    labels = _convolution_labels(input.ndim, groups, data_format)
    result = labels.pop("out_grad")
    return AxisMap(labels, [result], any_rank=False)


@AXIS_RULES.define(pd.conv2d_grad, pd.conv3d_grad)
def _convolution_gradient_axes(input: Value, groups: int, data_format: str) -> AxisMap:
    labels = _convolution_labels(input.ndim, groups, data_format)
    return AxisMap(labels, [labels["input"], labels["filter"]], any_rank=False)


@AXIS_RULES.define(pd.pool2d, pd.pool3d, pd.pool2d_grad, pd.pool3d_grad)
def _pooling_axes(x: Value, data_format: str, op: Operation) -> AxisMap:
    labels = _image(x.ndim, "c", data_format)
    images = [name for name in ("x", "out", "out_grad") if name in op.definition.operand_index]
    return AxisMap(dict.fromkeys(images, labels), [labels], any_rank=False)
