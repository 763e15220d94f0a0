"""Cross-entropy losses."""

from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.formulas import cast, full_like
from irtool.ir import (
    FLOAT,
    INTEGER,
    Array,
    DType,
    TensorType,
    Type,
    Value,
    composite,
    derived_gradient,
    given,
    gradient,
    index,
    kernel,
    normal_axis,
    positive,
    real,
    require,
    sample,
    shape_rule,
    unify,
    with_size,
)

_LABELS = given([[2], [0], [1]])


@composite(
    results="softmax loss",
    internal="softmax",
    dtypes={"input": FLOAT},
    widen=True,
    inplace=True,
    samples=[
        sample(real(3, 4), _LABELS),
        sample(real(3, 4), _LABELS, ignore_index=0),
        sample(real(2, 3, 2), index(2, 1, 2, below=3), axis=1),
        sample(real(2, 3), positive(2, 3), soft_label=True),
        sample(positive(3, 4), _LABELS, use_softmax=False, ignore_index=1),
        sample(positive(2, 3), positive(2, 3), use_softmax=False, soft_label=True),
    ],
)
def cross_entropy_with_softmax(
    input: Value,
    label: Value,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    numeric_stable_mode: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Value, Value]:
    """The probabilities, and -log of that of the label. Without `use_softmax` the input holds probabilities."""
    scores = pd.log_softmax(input, axis=axis) if use_softmax else input
    probabilities = pd.exp(scores) if use_softmax else pd.assign(input)
    if soft_label:
        # A class with no weight adds nothing, even if it is impossible.
        unused = pd.equal(label, 0) & (pd.isinf(scores) if use_softmax else pd.equal(scores, 0))
        logs = pd.where(unused, 0, scores) if use_softmax else pd.log(pd.where(unused, 1, scores))
        return probabilities, -pd.sum(label * logs, [axis], keepdim=True)
    ignored, classes = _classes(label, ignore_index)
    picked = pd.take_along_axis(scores, classes, axis=axis)
    return probabilities, pd.where(ignored, 0, -(picked if use_softmax else pd.log(pd.where(ignored, 1, picked))))


def _classes(label: Value, ignore_index: int) -> tuple[Value, Value]:
    label = cast(label, DType.int64)
    ignored = pd.equal(label, ignore_index)
    return ignored, pd.where(ignored, 0, label)


@shape_rule(cross_entropy_with_softmax)
def _(input: TensorType, label: TensorType, *, soft_label: bool, axis: int) -> tuple[Type, Type]:
    require(input.ndim, "the input must have an axis of classes")
    loss = with_size(input.shape, normal_axis(axis, input.ndim), 1)
    fitting = label.dtype is input.dtype if soft_label else label.dtype in INTEGER
    require(fitting, f"the label is {label.dtype}, but must be {input.dtype if soft_label else 'an integer'}")
    unify(label.shape, input.shape if soft_label else loss, "the label's shape and the one that it should have")
    return input, input.like(loss)


@kernel(cross_entropy_with_softmax)
def _(input: Array, label: Array, *, soft_label: bool, use_softmax: bool, ignore_index: int, axis: int) -> Any:
    shifted = input - input.max(axis, keepdims=True, initial=-np.inf)
    logs = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)) if use_softmax else np.log(input)
    probabilities = np.exp(logs) if use_softmax else input
    if soft_label:
        return probabilities, -np.where((label == 0) & np.isinf(logs), 0, label * logs).sum(axis, keepdims=True)
    ignored = label.astype(np.int64) == ignore_index
    classes = np.where(ignored, 0, label)
    outside = classes[(classes < 0) | (classes >= input.shape[axis])]
    require(outside.size == 0, f"the label {outside[:1].sum()} is out of range for {input.shape[axis]} classes")
    return probabilities, np.where(ignored, 0, -np.take_along_axis(logs, classes, axis))


@gradient(cross_entropy_with_softmax, "input")
def _(
    label: Value, softmax: Value, loss_grad: Value, *, soft_label: bool, use_softmax: bool, ignore_index: int, axis: int
) -> Value:
    if soft_label and use_softmax:
        return loss_grad * (softmax * pd.sum(label, [axis], keepdim=True) - label)
    if soft_label:
        return -(loss_grad * label) / pd.where(pd.equal(label, 0) & pd.equal(softmax, 0), 1, softmax)
    ignored, classes = _classes(label, ignore_index)
    weight = pd.where(ignored, 0, loss_grad)
    if use_softmax:
        return pd.put_along_axis(softmax * weight, classes, -weight, axis=axis, reduce="add")
    picked = pd.where(ignored, 1, pd.take_along_axis(softmax, classes, axis=axis))
    return pd.put_along_axis(full_like(softmax, 0), classes, -weight / picked, axis=axis, reduce="add")


@composite(
    like="x",
    dtypes={"x label pos_weight": FLOAT},
    widen=True,
    inplace=True,
    samples=[
        sample(real(2, 3), real(2, 3, low=0, high=1)),
        sample(given([0.0, 0.5]), given([0.25, 0.5]), positive(2)),
        sample(real(3), given([0.5, 2.5, 0.25]), normalize=True, ignore_index=2),
    ],
)
def sigmoid_cross_entropy_with_logits(
    x: Value, label: Value, pos_weight: Value | None = None, *, normalize: bool = False, ignore_index: int = -100
) -> Value:
    """(1 - label) * x - pos_weight * log(sigmoid(x)). With `normalize`, over the count of labels not ignored."""
    unify(x.shape, label.shape, "the shapes of x and the label")
    weight = label if pos_weight is None else pos_weight + (label - 1)
    ignored = pd.equal(pd.trunc(label), ignore_index)
    loss = pd.where(ignored, 0, (label - 1) * pd.logsigmoid(-x) - weight * pd.logsigmoid(x))
    if not normalize:
        return loss
    counted = abs(label - ignore_index) > 1e-6  # Paddle truncates a label to ignore it, but not to count it
    return loss / pd.maximum(pd.sum(cast(counted, x.dtype)), 1e-5)


derived_gradient(sigmoid_cross_entropy_with_logits, "x label pos_weight out_grad -> x")
