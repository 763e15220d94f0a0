"""x[index] and x[index] = value, as Paddle's eager mode lowers them to addresses.

`input_dims` is the shape of x[index], and `input_strides` steps through the flattened x along the
axes that are sliced. Each index tensor adds a multiple of its own stride, which is given in bytes,
as `slice_offset` is. `index_dims` lists the size of each indexed axis, then -1, and then the shape
in which the index tensors broadcast against x[index].
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.shape.views import in_elements, read_places, strided_places
from irtool.dialects.pd_op.support.arranging import raveled
from irtool.dialects.pd_op.support.formulas import expand_like, reshape_like, scalar
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import (
    ANY,
    INDEX,
    Dims,
    DType,
    Int64,
    Int64s,
    Unused,
    Value,
    Values,
    composite,
    derived_gradient,
    double_gradient,
    given,
    gradient,
    require,
    sample,
)
from irtool.ir.core.traits import CountsBytes
from irtool.ir.ops.samples import Sample


def _places(
    dtype: DType,
    index: Sequence[Value],
    index_strides: Dims,
    *,
    input_dims: Dims,
    input_strides: Dims,
    index_dims: Dims,
    slice_offset: int,
) -> Value:
    """Where each element of x[index] lies in the flattened x."""
    require(
        -1 in index_dims and index_dims.index(-1) == len(index) <= len(index_strides),
        "index_dims must list a size for each index and then -1, and each index needs a stride",
    )
    shape = list(takewhile(lambda n: n != -1, index_dims[len(index) + 1 :]))
    start = in_elements(slice_offset, dtype, "slice_offset")
    places = strided_places(input_dims, input_strides, start)
    for part, length, stride in zip(index, index_dims, index_strides):
        # The look-up wraps a negative index, and refuses one that is out of range.
        steps = counting(length) * in_elements(stride, dtype, "the stride of an index")
        places = places + pd.reshape(pd.gather(steps, raveled(part), 0), shape)
    require(
        places.shape == input_dims,
        f"the indices have shape {shape}, which does not broadcast to {list(input_dims)}",
    )
    return places


def _samples(stride: str, *value: Any, **attributes: Any) -> list[Sample]:
    """x[:, index] and x[1:, index]. The dtype is fixed, since strides count bytes."""
    x, layout = given([[1, -2, 3], [0.5, 2, -1]], "float32"), {stride: [4], **attributes}
    layout |= {"input_strides": [3, 0], "index_dims": [3, -1, 1, 2]}
    return [
        sample(x, [given([2, 0])], *value, input_dims=[2, 2], slice_offset=0, **layout),
        sample(x, [given([-1, 2])], *value, input_dims=[1, 2], slice_offset=12, **layout),
    ]


@composite(
    traits=[CountsBytes()], linear="x", dtypes={"index": INDEX}, samples=_samples("index_stride")
)
def index_elementwise_get(
    x: Value,
    index: Values,
    *,
    input_dims: Int64s,
    input_strides: Int64s,
    index_dims: Int64s,
    index_stride: Int64s,
    slice_offset: Int64 = 0,
    accumulate: bool = True,
    is_combined: bool = False,
) -> Value:
    """x[index], by strides. The gradients of duplicates add up, whatever `accumulate` says."""
    places = _places(
        x.dtype,
        index,
        index_stride,
        input_dims=input_dims,
        input_strides=input_strides,
        index_dims=index_dims,
        slice_offset=slice_offset,
    )
    return read_places(x, places)


derived_gradient(index_elementwise_get, "x index out_grad -> x", shape_only="x")


@composite(
    traits=[CountsBytes()],
    like="x",
    linear="x value",
    dtypes={"x value": ANY, "index": INDEX},
    inplace=True,
    samples=_samples("index_strides", given([4, -3], "float32")),
)
def index_elementwise_put_with_tensor(
    x: Value,
    index: Values,
    value: Value,
    *,
    input_dims: Int64s,
    input_strides: Int64s,
    index_dims: Int64s,
    index_strides: Int64s,
    slice_offset: Int64,
) -> Value:
    """x, after x[index] = value, by strides. Of duplicate assignments the last wins."""
    places = _places(
        x.dtype,
        index,
        index_strides,
        input_dims=input_dims,
        input_strides=input_strides,
        index_dims=index_dims,
        slice_offset=slice_offset,
    )
    if value.ndim > places.ndim:
        value = pd.squeeze(value, range(value.ndim - places.ndim))
    written = pd.index_put(raveled(x), [raveled(places)], raveled(expand_like(value, places)))
    return reshape_like(written, x)


derived_gradient(
    index_elementwise_put_with_tensor, "x index value out_grad -> x value", shape_only="x value"
)
double_gradient(
    index_elementwise_put_with_tensor,
    "grad_out value index grad_x_grad grad_value_grad -> grad_out",
)


@composite(
    traits=[CountsBytes()], like="x", inplace=True, samples=_samples("index_strides", value=1.5)
)
def index_elementwise_put(
    x: Value,
    index: Values,
    *,
    value: complex = 0,
    input_dims: Int64s,
    input_strides: Int64s,
    index_dims: Int64s,
    index_strides: Int64s,
    slice_offset: Int64,
) -> Value:
    """x, after x[index] = a number, by strides."""
    return index_elementwise_put_with_tensor(
        x,
        index,
        scalar(value, x.dtype),
        input_dims=input_dims,
        input_strides=input_strides,
        index_dims=index_dims,
        index_strides=index_strides,
        slice_offset=slice_offset,
    )


@gradient(index_elementwise_put, "x", without="value")
def _put_gradient(x: Unused, index: Values, out_grad: Value, **layout: Any) -> Value:
    layout.pop("value", None)
    return index_elementwise_put(out_grad, index, value=0, **layout)


double_gradient(index_elementwise_put, "index grad_x_grad -> grad_out")
