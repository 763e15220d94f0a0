"""Windows that slide along one axis."""

from irtool.dialects import pd
from irtool.dialects.pd_op.support import formulas
from irtool.dialects.pd_op.support.arranging import other_axes, permuted, raveled
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import Int64, Value, composite, normal_axis, real, require, sample


@composite(
    linear="input",
    samples=[sample(real(5, 2), axis=0, size=3, step=2), sample(real(3), axis=-1, size=2, step=1)],
)
def tensor_unfold(input: Value, *, axis: Int64, size: Int64, step: Int64) -> Value:
    """Windows along an axis, with their elements on a new last one. It is of eager mode only."""
    require(input.ndim, "the input must have an axis")
    axis = normal_axis(axis, input.ndim)
    require(size > 0 and step > 0, "the size and the step must be positive")
    fits = input.shape[axis] == -1 or size <= input.shape[axis]
    require(fits, f"a window of {size} does not fit along axis {axis} of {input.type}")
    # A run in which not even one window fits fails in `gather`.
    windows = formulas.at_least(formulas.size(input, axis) - size, 0) // step + 1
    elements = counting(windows, trailing=1) * step + counting(size)
    read = pd.gather(input, raveled(elements), axis)
    read = pd.reshape(read, formulas.resized(input, axis, windows, size))
    return permuted(read, [*other_axes(read.ndim, [axis + 1]), axis + 1])
