"""The log loss, the op that marks a loss, and top-k accuracy."""

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import as_float, cast, size
from irtool.ir import (
    FLOAT,
    INDEX,
    DType,
    Float32,
    Unused,
    Value,
    composite,
    derived_gradient,
    in_place,
    index,
    real,
    require,
    sample,
    unify,
)
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.ops.samples import first_order

_CHANCES = real(3, 1, low=0.1, high=0.9)


@composite(
    like="input",
    dtypes={"input label": FLOAT},
    widen=True,
    samples=first_order(sample(_CHANCES, _CHANCES, epsilon=0.125)),
)
def log_loss(input: Value, label: Value, *, epsilon: Float32) -> Value:
    """Binary cross entropy of probabilities, with epsilon added inside each logarithm."""
    unify(input.shape, label.shape, "the shapes of the input and the label")
    return -label * pd.log(input + epsilon) - (1 - label) * pd.log(1 - input + epsilon)


derived_gradient(log_loss, "input label out_grad -> input")


@composite(linear="x", dtypes={"x": FLOAT}, samples=[sample(real(2, 2))])
def identity_loss(x: Value, *, reduction: int = 1) -> Value:
    """The sum of x, its mean or x itself, for the reductions 0, 1 and 2."""
    require(reduction in (0, 1, 2), f"the reduction is {reduction}, but must be 0, 1 or 2")
    if reduction == 2:
        return pd.assign(x)
    return pd.mean(x, []) if reduction else pd.sum(x)


in_place(identity_loss, reshapes=True)
derived_gradient(identity_loss, "x out_grad -> x", shape_only="x")


@composite(
    results="accuracy correct total",
    dtypes={"x": FLOAT, "indices label": INDEX},
    traits=[MisprintedDtype()],
    samples=[sample(real(4, 2), index(4, 2, below=3), index(4, 1, below=3))],
)
def accuracy(x: Unused, indices: Value, label: Value) -> tuple[Value, Value, Value]:
    """The share of the rows of `indices` that hold their label, their number, and that of all."""
    require(indices.ndim == 2, f"the indices are {indices.type}, but must have rank 2")
    rows = size(indices, 0)
    hits = pd.any(pd.equal(indices, pd.reshape(label, [rows, 1])), axis=[1])
    correct = cast(pd.sum(cast(hits, DType.int64)), DType.int32)
    total = as_float(rows, DType.int32)
    share = cast(correct, DType.float32) / cast(pd.maximum(total, 1), DType.float32)
    return share, correct, total
