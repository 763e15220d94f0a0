"""Ops that rearrange the elements of tensors."""

from itertools import accumulate
from typing import Any

from irtool.dialects import builtin, pd
from irtool.ir import Dims, DType, Operation, Value
from irtool.ir.core.types import tensors
from irtool.ir.ops.registry import op_named
from irtool.tools.backends.onnx.convert import rule
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.tensor import Tensor
from irtool.tools.backends.squeezes import is_open_squeeze

rule(builtin.combine)(lambda *elements: list(elements))
rule(builtin.split)(lambda x: tuple(x))
rule(builtin.element)(lambda x, index: x[index])
rule(op_named("dist_op.reshard"), op_named("dist_op.shard_tensor"))(lambda x: x)
rule(pd.transpose)(lambda x, perm: x.transpose([axis % len(perm) for axis in perm]))


@rule(pd.reshape)
def _reshape(graph: Graph, x: Tensor, shape: Tensor, op: Operation) -> Tensor:
    """A 0 copies the size of x, unless x is empty."""
    if op.result.type.static:
        return x.reshape(op.result.shape)
    if shape.data is not None and shape.data.all():
        return x.reshape(shape)
    length = graph.vector([shape.size(0)])
    own = graph.Concat(graph.Shape(x), graph.filled(length, 0, DType.int64), axis=0)
    copies = shape.equals(0) & (graph.Size(x) > 0)
    return x.reshape(graph.Where(copies, graph.Slice(own, [0], length), shape))


@rule(pd.squeeze)
def _squeeze(graph: Graph, x: Tensor, axis: Tensor, op: Operation) -> Any:
    """A size of -1 can decide the rank. Where later ops rely on that of the type, it is checked."""
    if not is_open_squeeze(op):
        return _regroup(x, op)
    listed = {along % x.ndim for along in axis.ints("the axes")}
    shape = graph.Shape(x)
    may_go = [along in listed or not listed for along in range(x.ndim)]
    sizes = graph.Compress(shape, ~(shape.equals(1) & graph.constant(may_go)))
    if _needs_rank(op.result):
        has_rank = graph.Size(sizes).equals(op.result.ndim)
        graph.require(has_rank, "a size of -1 gives the result another rank than its type has")
        return x.reshape(sizes.reshape([op.result.ndim]))
    return x.reshape(sizes)


def _needs_rank(value: Value) -> bool:
    """Does it meet more than the copies with which Paddle ends a saved model?"""
    copies = (pd.scale, pd.assign, pd.cast)
    return not all(
        user.definition.output_name or (user.definition in copies and not _needs_rank(user.result))
        for user in value.users
    )


@rule(pd.unsqueeze, pd.flatten)
def _regroup(x: Tensor, op: Operation) -> Any:
    return x.reshape(op.result.shape) if op.result.type.static else NotImplemented


@rule(pd.expand)
def _expand(graph: Graph, x: Tensor, shape: Tensor) -> Tensor:
    """A size of 1 keeps that of x, as -1 does in Paddle."""
    if shape.data is not None:
        return graph.Expand(x, [1 if n == -1 else n for n in shape.ints("the shape")])
    return graph.Expand(x, graph.Where(shape.equals(-1), 1, shape))


@rule(pd.concat)
def _concat(graph: Graph, x: list[Tensor], axis: Tensor) -> Tensor:
    return graph.Concat(*x, axis=axis.ints("the axis")[0])


@rule(pd.split, pd.split_with_num)
def _split(x: Tensor, axis: Tensor, op: Operation) -> Any:
    (along,) = axis.ints("the axis")
    lengths = [part.shape[along] for part in tensors(op.result.type)]
    if -1 in lengths:
        return NotImplemented
    return [x.slice(along, end - n, end) for n, end in zip(lengths, accumulate(lengths))]


@rule(pd.pad)
def _pad(graph: Graph, x: Tensor, pad_value: Tensor, *, paddings: Dims) -> Any:
    if min(x.shape, default=0) <= 0 or min(paddings, default=-1) < 0:
        return NotImplemented
    return graph.Pad(x, [*paddings[::2], *paddings[1::2]], pad_value.cast(x.dtype))


@rule(pd.strided_slice)
def _strided_slice(
    graph: Graph, x: Tensor, starts: Tensor, ends: Tensor, strides: Tensor, *, axes: Dims
) -> Tensor:
    if not axes:
        return x
    if strides.data is None or (strides.data < 0).any():
        # Going backwards, Python takes nothing from a start before the first element, and up to an
        # end after the last. ONNX would move the start, and read a huge end as "all".
        sizes = graph.vector([x.size(axis) for axis in axes])
        too_early = (strides < 0) & (starts < -sizes)
        ends = graph.Where(too_early, 0, graph.Min(ends, sizes))
    return graph.Slice(x, starts, ends, list(axes), strides)


@rule(pd.view_dtype)
def _view_dtype(input: Tensor, *, dtype: DType) -> Any:
    return input if input.dtype is dtype else NotImplemented
