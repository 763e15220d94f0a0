"""Losses, and the smoothing of their labels."""

from typing import Any, Literal

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.addressing import never_negative, take_along_axis_adjoint
from irtool.dialects.pd_op.support.arranging import as_column
from irtool.dialects.pd_op.support.formulas import as_float, cast, full_like, size
from irtool.ir import (
    FLOAT,
    INTEGER,
    Array,
    DType,
    Float32,
    Int64,
    OpDef,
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
    unify,
    with_size,
)
from irtool.ir.ops.size_rules import size_rule
from irtool.ir.ops.tables import ERROR_RULES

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
    """The probabilities, and -log of that of the label.

    Without `use_softmax` the input holds probabilities.
    """
    scores = pd.log_softmax(input, axis=axis) if use_softmax else input
    probabilities = pd.exp(scores) if use_softmax else pd.assign(input)
    if soft_label:
        # A class with no weight adds nothing, even if it is impossible.
        unused = pd.equal(label, 0) & (pd.isinf(scores) if use_softmax else pd.equal(scores, 0))
        logs = pd.where(unused, 0, scores) if use_softmax else pd.log(pd.where(unused, 1, scores))
        return probabilities, -pd.sum(label * logs, [axis], keepdim=True)
    ignored, classes = _classes(label, ignore_index)
    picked = pd.take_along_axis(scores, never_negative(classes, size(input, axis)), axis=axis)
    logarithm = picked if use_softmax else pd.log(pd.where(ignored, 1, picked))
    return probabilities, pd.where(ignored, 0, -logarithm)


def _classes(label: Value, ignore_index: int) -> tuple[Value, Value]:
    label = cast(label, DType.int64)
    ignored = pd.equal(label, ignore_index)
    return ignored, pd.where(ignored, 0, label)


@size_rule(cross_entropy_with_softmax)
def _cross_entropy_with_softmax_type(
    input: TensorType, label: TensorType, *, soft_label: bool, axis: int
) -> tuple[Type, Type]:
    require(input.ndim, "the input must have an axis of classes")
    loss = with_size(input.shape, normal_axis(axis, input.ndim), 1)
    fitting = label.dtype is input.dtype if soft_label else label.dtype in INTEGER
    require(
        fitting,
        f"the label is {label.dtype}, but must be {input.dtype if soft_label else 'an integer'}",
    )
    unify(
        label.shape,
        input.shape if soft_label else loss,
        "the label's shape and the one that it should have",
    )
    return input, input.like(loss)


@kernel(cross_entropy_with_softmax)
def _cross_entropy_with_softmax_kernel(
    input: Array, label: Array, *, soft_label: bool, use_softmax: bool, ignore_index: int, axis: int
) -> Any:
    if use_softmax:
        shifted = input - input.max(axis, keepdims=True, initial=-np.inf)
        probabilities = np.exp(shifted)
        total = probabilities.sum(axis, keepdims=True)
        probabilities /= total
        logs = np.subtract(shifted, np.log(total), out=shifted)
    else:
        logs, probabilities = np.log(input), input
    if soft_label:
        terms = np.where((label == 0) & np.isinf(logs), 0, label * logs)
        return probabilities, -terms.sum(axis, keepdims=True)
    ignored = label.astype(np.int64) == ignore_index
    classes = np.where(ignored, 0, label)
    outside = classes[(classes < 0) | (classes >= input.shape[axis])]
    require(
        outside.size == 0,
        f"the label {outside[:1].sum()} is out of range for {input.shape[axis]} classes",
    )
    return probabilities, np.where(ignored, 0, -np.take_along_axis(logs, classes, axis))


@gradient(cross_entropy_with_softmax, "input")
def _cross_entropy_with_softmax_gradient(
    label: Value,
    softmax: Value,
    loss_grad: Value,
    *,
    soft_label: bool,
    use_softmax: bool,
    ignore_index: int,
    axis: int,
) -> Value:
    if soft_label and use_softmax:
        return loss_grad * (softmax * pd.sum(label, [axis], keepdim=True) - label)
    if soft_label:
        unused = pd.equal(label, 0) & pd.equal(softmax, 0)
        return -(loss_grad * label) / pd.where(unused, 1, softmax)
    ignored, classes = _classes(label, ignore_index)
    weight = pd.where(ignored, 0, loss_grad)
    if use_softmax:
        return pd.put_along_axis(softmax * weight, classes, -weight, axis=axis, reduce="add")
    picked = pd.where(ignored, 1, pd.take_along_axis(softmax, classes, axis=axis))
    return take_along_axis_adjoint(softmax, classes, -weight / picked, axis)


@composite(
    results="out total_weight",
    internal="total_weight",
    dtypes={"input weight": FLOAT, "label": INTEGER},
    widen=True,
    samples=[
        sample(real(3, 4), given([2, 0, 1]), None),
        sample(real(3, 4), given([2, 0, 1]), positive(4), ignore_index=0),
        sample(real(2, 3, 1, 2), index(2, 1, 2, below=3), positive(3), reduction="none"),
    ],
)
def nll_loss(
    input: Value,
    label: Value,
    weight: Value | None,
    *,
    ignore_index: Int64 = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
) -> tuple[Value, Value]:
    """Minus the input at the label along axis 1, times the weight of that class.

    A mean divides by the total weight.
    """
    require(input.ndim >= 2, "the input must have an axis of samples and one of classes")
    unify(
        label.shape, with_size(input.shape, 1), "the label's shape and the one that it should have"
    )
    ignored, classes = _classes(label, ignore_index)
    classes = never_negative(classes, size(input, 1))
    picked = pd.squeeze(pd.take_along_axis(input, pd.unsqueeze(classes, [1]), axis=1), [1])
    weights = full_like(picked, 1) if weight is None else pd.gather_nd(weight, as_column(classes))
    terms, total = pd.where(ignored, 0, -picked) * weights, pd.sum(pd.where(ignored, 0, weights))
    if reduction == "mean":
        return pd.sum(terms) / pd.where(pd.equal(total, 0), 1, total), total
    return terms if reduction == "none" else pd.sum(terms), total


derived_gradient(nll_loss, "input label weight total_weight out_grad -> input", shape_only="input")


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
    x: Value,
    label: Value,
    pos_weight: Value | None = None,
    *,
    normalize: bool = False,
    ignore_index: int = -100,
) -> Value:
    """(1 - label) * x - pos_weight * log(sigmoid(x)).

    With `normalize`, over the count of labels not ignored.
    """
    unify(x.shape, label.shape, "the shapes of x and the label")
    weight = label if pos_weight is None else pos_weight + (label - 1)
    ignored = pd.equal(pd.trunc(label), ignore_index)
    loss = pd.where(ignored, 0, (label - 1) * pd.logsigmoid(-x) - weight * pd.logsigmoid(x))
    if not normalize:
        return loss
    # Paddle truncates a label to ignore it, but not to count it.
    counted = abs(label - ignore_index) > 1e-6
    return loss / pd.maximum(pd.sum(cast(counted, x.dtype)), 1e-5)


derived_gradient(sigmoid_cross_entropy_with_logits, "x label pos_weight out_grad -> x")


@ERROR_RULES.define(sigmoid_cross_entropy_with_logits)
def _sigmoid_cross_entropy_error(
    x: Array, label: Array, pos_weight: Array | None, *, normalize: bool, ignore_index: int
) -> Any:
    """Paddle's x - x * label + log(1 + exp(-|x|)) keeps the roundings of x and of 1."""
    count = max(np.count_nonzero(label != ignore_index), 1) if normalize else 1
    return (np.maximum(x, 0) + (1 if pos_weight is None else abs(pos_weight))) / count


_PROBABILITIES = real(2, 3, low=0.1, high=0.9)
_LEAST_LOG, _LEAST_DIVISOR = -100, 1e-12  # where Paddle cuts `bce_loss` and its slope


@composite(
    like="input",
    dtypes={"input label": FLOAT},
    widen=True,
    inplace=True,
    samples=[sample(*[_PROBABILITIES] * 2)],
)
def bce_loss(input: Value, label: Value) -> Value:
    """The cross-entropy of a probability and a label. Each logarithm is cut at -100."""
    unify(input.shape, label.shape, "the shapes of the input and the label")

    def cut(logarithm: OpDef, argument: Value, pole: int) -> Value:
        at_pole = pd.equal(argument, pole)
        found = logarithm(pd.where(at_pole, 1, argument))
        return pd.maximum(pd.where(at_pole, 2 * _LEAST_LOG, found), _LEAST_LOG)

    return (label - 1) * cut(pd.log1p, -input, -1) - label * cut(pd.log, input, 0)


ERROR_RULES.define(bce_loss)(lambda label: abs(1 - label))  # Paddle takes log(1 - input)


@gradient(bce_loss, "input")
def _bce_loss_gradient(input: Value, label: Value, out_grad: Value) -> Value:
    """As in Paddle, the slope stays finite at 0 and 1, and still points towards the label."""
    return out_grad * (input - label) / pd.maximum(input * (1 - input), _LEAST_DIVISOR)


@composite(
    results="out residual",
    internal="residual",
    dtypes={"input label": FLOAT},
    samples=[sample(real(2, 3), real(2, 3), delta=1.5)],
)
def huber_loss(input: Value, label: Value, *, delta: Float32) -> tuple[Value, Value]:
    """Half the square of label - input, continued in a straight line beyond `delta`."""
    unify(input.shape, label.shape, "the shapes of the input and the label")
    residual = label - input
    near = abs(residual) <= delta
    small = pd.where(near, residual, 0)
    return pd.where(near, small * 0.5 * small, (abs(residual) - delta / 2) * delta), residual


@gradient(huber_loss, "input label")
def _huber_loss_gradient(residual: Value, out_grad: Value, *, delta: float) -> tuple[Value, Value]:
    slope = out_grad * pd.clip(residual, -delta, delta)
    return -slope, slope


@composite(
    dtypes={"x label": FLOAT},
    widen=True,
    samples=[
        sample(real(2, 3), _PROBABILITIES, reduction="none"),
        sample(real(2, 3), real(2, 3), reduction="sum", log_target=True),
        sample(real(2, 3), _PROBABILITIES),
    ],
)
def kldiv_loss(
    x: Value,
    label: Value,
    *,
    reduction: Literal["mean", "sum", "none", "batchmean"] = "mean",
    log_target: bool = False,
) -> Value:
    """label * (log(label) - x), and 0 where the label is not positive.

    With `log_target` the label is its logarithm.
    """
    unify(x.shape, label.shape, "the shapes of x and the label")
    if log_target:
        terms = pd.exp(label) * (label - x)
    else:
        absent = label <= 0
        ratio = pd.log(pd.where(absent, 1, label)) - pd.where(absent, 0, x)
        terms = pd.where(absent, 0, label * ratio)
    if reduction == "batchmean":
        return pd.sum(terms) / as_float(size(x, 0), x.dtype)
    if reduction == "mean":
        return pd.mean(terms, [])
    return pd.sum(terms) if reduction == "sum" else terms


derived_gradient(kldiv_loss, "x label out_grad -> x", shape_only="x")


@composite(
    like="label",
    dtypes={"label prior_dist": FLOAT},
    widen=True,
    samples=[
        sample(_PROBABILITIES, None, epsilon=0.25),
        sample(_PROBABILITIES, positive(1, 3), epsilon=0.5),
    ],
)
def label_smooth(label: Value, prior_dist: Value | None, *, epsilon: Float32 = 0.0) -> Value:
    """A mixture of the label and a prior over the last axis, which is uniform by default."""
    if prior_dist is None:
        prior = 1 / as_float(size(label, -1), label.dtype)
    else:
        prior = pd.reshape(prior_dist, [-1])
    return label * (1 - epsilon) + prior * epsilon


gradient(label_smooth, "label")(lambda out_grad, *, epsilon: out_grad * (1 - epsilon))
