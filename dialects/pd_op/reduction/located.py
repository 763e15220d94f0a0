"""Ops that tell where the extremes, or the elements that are not zero, lie."""

from irtool.dialects import pd
from irtool.dialects.pd_op.support.addressing import take_along_axis_adjoint
from irtool.dialects.pd_op.support.arranging import sliced
from irtool.dialects.pd_op.support.formulas import filled
from irtool.dialects.pd_op.support.partial import OnlyFalse
from irtool.ir import (
    NUMERIC,
    DType,
    Int64,
    OpDef,
    Shape,
    Unused,
    Value,
    composite,
    given,
    gradient,
    normal_axis,
    real,
    require,
    sample,
)


def _extreme_gradient(
    x: Shape, values: Unused, indices: Value, values_grad: Value, *, dim: int, keepdim: bool
) -> Value:
    return take_along_axis_adjoint(x, indices, values_grad, dim, keepdim)


def _with_index(name: str, find: OpDef, word: str) -> None:
    def body(
        x: Value, *, dim: Int64, keepdim: bool = False, flatten: OnlyFalse = False
    ) -> tuple[Value, Value]:
        if not x.ndim:
            return pd.assign(x), find(x, 0)
        axis = normal_axis(dim, x.ndim)
        indices = find(x, axis, keepdims=True)
        values = pd.take_along_axis(x, indices, axis=axis)
        if keepdim:
            return values, indices
        return pd.squeeze(values, [axis]), pd.squeeze(indices, [axis])

    op = composite(
        body,
        name=name,
        doc=f"The first {word} element along an axis, and its index. It alone gets a gradient.",
        results="values indices",
        dtypes={"x": NUMERIC},
        samples=[sample(real(2, 3), dim=-1), sample(real(2, 3), dim=0, keepdim=True)],
    )
    gradient(op, "x", without="flatten")(_extreme_gradient)


_with_index("max_with_index", pd.argmax, "largest")
_with_index("min_with_index", pd.argmin, "smallest")


@composite(samples=[sample(given([[True, False], [True, True]]), total_true_num=3)])
def restrict_nonzero(condition: Value, *, total_true_num: Int64) -> Value:
    """`nonzero`, where the number of rows is known ahead. Another number is an error."""
    require(total_true_num >= 0, f"total_true_num is {total_true_num}, but cannot be negative")
    # `reshape` checks the count. It would take a 0 for a size to copy, so it gets one more row.
    rows = pd.concat([filled([1, condition.ndim], 0, DType.int64), pd.nonzero(condition)])
    return sliced(pd.reshape(rows, [total_true_num + 1, condition.ndim]), 0, 1)
