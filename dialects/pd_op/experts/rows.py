"""Idioms for moving the rows of tokens into and out of the experts' buffers. -1 names no row."""

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import raveled, sliced
from irtool.dialects.pd_op.support.formulas import Size, cast, expand_like, filled, sizes
from irtool.ir import DType, Value


def rows_or_zeros(x: Value, index: Value) -> Value:
    """x[index], for an index of any shape, with zeros where it is negative."""
    _, *row = sizes(x)
    after_zeros = pd.concat([filled([1, *row], 0, x.dtype), x])
    places = pd.maximum(raveled(cast(index, DType.int64)) + 1, 0)
    return pd.reshape(pd.gather(after_zeros, places, 0), [*sizes(index), *row])


def occupants(slots: Value, names: Value, length: Size) -> Value:
    """For each slot of a buffer, the name that stands where `slots` has it; or -1."""
    empty = filled([length + 1], 0, DType.int64)  # its first element takes all that have no slot
    listed = pd.index_add(empty, raveled(slots) + 1, raveled(expand_like(names + 1, slots)))
    return sliced(listed, 0, 1) - 1
