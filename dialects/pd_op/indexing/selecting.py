"""Selecting a box of a tensor, rows of several tensors, or the elements in reverse."""

from irtool.dialects import pd
from irtool.dialects.pd_op.support.addressing import never_negative
from irtool.dialects.pd_op.support.arranging import uncorner
from irtool.dialects.pd_op.support.formulas import equal_sizes, full_like, select, size, sizes
from irtool.dialects.pd_op.support.indices import counting, entries, positions
from irtool.ir import (
    ANY,
    INDEX,
    Int64s,
    IntsValue,
    Shape,
    Shapes,
    Value,
    Values,
    composite,
    given,
    gradient,
    real,
    require,
    sample,
)
from irtool.ir.core.traits import MisprintedDtype


@composite(
    linear="x",
    samples=[sample(real(3, 4), [2, 2], [1, 0]), sample(real(3, 2), [-1, 1], [1, 1])],
)
def crop(x: Value, shape: IntsValue, offsets: IntsValue) -> Value:
    """The box of some shape that starts at `offsets`. A size of -1 reaches to the end."""
    lengths, starts = entries(shape), entries(offsets)
    require(len(lengths) == len(starts) == x.ndim, "there must be a size and an offset per axis")
    for axis, (length, start) in enumerate(zip(lengths, starts)):
        whole = size(x, axis)
        length = select(equal_sizes(length, -1), whole - start, length)
        if isinstance(start, int) and isinstance(length, int) and isinstance(whole, int):
            fits = 0 <= start <= start + length <= whole
            require(fits, f"{length} elements from {start} on do not fit in size {whole}")
            x = pd.slice(x, [start], [start + length], axes=[axis])
        else:  # unlike a slice, this refuses a box that sticks out
            x = pd.gather(x, never_negative(counting(length) + start, whole), axis)
    return x if x.ndim else pd.assign(x)


@gradient(crop, "x")
def _crop_gradient(x: Shape, out_grad: Value, offsets: Value) -> Value:
    starts = entries(offsets)
    ends = [start + length for start, length in zip(starts, sizes(out_grad))]
    return pd.set_value_with_tensor(
        full_like(x, 0), out_grad, starts, ends, [1] * x.ndim, axes=range(x.ndim)
    )


@composite(
    linear="inputs",
    dtypes={"inputs": ANY, "index": INDEX},
    samples=[sample([real(3, 2), real(3, 2)], given([[1], [0], [1]], "int32"))],
)
def multiplex(inputs: Values, index: Value) -> Value:
    """Row i is that of inputs[index[i]]."""
    require(index.ndim == 2 and index.shape[1] in (1, -1), "the index must be one column")
    choices = never_negative(pd.squeeze(index, [1]), len(inputs))
    return pd.gather_nd(pd.stack(inputs), pd.stack([choices, positions(choices, 0)], axis=1))


@gradient(multiplex, "inputs", traits=[MisprintedDtype()])  # Paddle declares float32
def _multiplex_gradient(inputs: Shapes, index: Value, out_grad: Value) -> list[Value]:
    choices = pd.reshape(index, [size(index, 0), *[1] * (out_grad.ndim - 1)])
    return [
        uncorner(pd.where(pd.equal(choices, choice), out_grad, 0), x)
        for choice, x in enumerate(inputs)
    ]


@composite(like="x", linear="x", samples=[sample(real(2, 3), [-1, 0])])
def reverse(x: Value, axis: IntsValue) -> Value:
    """`flip`, with the axes as an operand."""
    for flipped in entries(axis):
        if isinstance(flipped, int):
            x = pd.flip(x, axis=[flipped])
            continue
        chosen = pd.gather(counting(x.ndim), flipped, 0)
        for candidate in range(x.ndim):
            x = pd.where(pd.equal(chosen, candidate), pd.flip(x, axis=[candidate]), x)
    return x


@composite(like="out_grad", linear="out_grad", samples=[sample(real(4), [1], [4], [2], axes=[0])])
def set_value_window_grad(
    out_grad: Value,
    starts: IntsValue,
    ends: IntsValue,
    steps: IntsValue,
    *,
    axes: Int64s,
    decrease_axes: Int64s = (),
    none_axes: Int64s = (),
) -> Value:
    """What a `set_value_grad` in a file is read as: the cotangent, with 0 in the window."""
    window = {"axes": axes, "decrease_axes": decrease_axes, "none_axes": none_axes}
    return pd.set_value(out_grad, starts, ends, steps, shape=[1], values=[0], **window)
