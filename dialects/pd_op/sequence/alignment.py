"""Losses that sum over all alignments of a label sequence with the frames of an input.

Each lays its log probabilities out as a lattice for `path_sum`. As in Paddle, the second result is
the gradient of the loss, which `X_grad` only scales. Here that result is differentiable too.
"""

import math
from collections.abc import Callable, Sequence

from irtool.dialects import pd
from irtool.dialects.pd_op.sequence.lattices import path_sum, shifted
from irtool.dialects.pd_op.support.addressing import require_within
from irtool.dialects.pd_op.support.arranging import entry, raveled
from irtool.dialects.pd_op.support.formulas import cast, size, sizes
from irtool.dialects.pd_op.support.indices import counting, positions
from irtool.dialects.pd_op.support.recomputing import formula_vjp
from irtool.ir import (
    FLOAT,
    INDEX,
    DType,
    Float32,
    IRError,
    Unused,
    Value,
    composite,
    given,
    gradient,
    real,
    require,
    sample,
    unify,
    vjp_rule,
)
from irtool.ir.ops.samples import first_order


def _lattice(moves: Sequence[Value], steps: Value) -> Value:
    """Stack moves that are [step, example, state]. After its own steps, an example stays put."""
    running = positions(moves[0], 0) < pd.unsqueeze(steps, [1])
    idle = [0.0] + [-math.inf] * (len(moves) - 1)
    return pd.stack([pd.where(running, move, rest) for move, rest in zip(moves, idle)], axis=1)


def _input_gradient(lattice: Callable[[Value], Value], x: Value, posteriors: Value) -> Value | None:
    return formula_vjp(lambda x: [lattice(x)], [x], [-posteriors], [True])[0]


def _check(x: Value, rank: int, batch_axis: int, blank: int, label: Value, *lengths: Value) -> None:
    require(
        x.ndim == rank and label.ndim == 2,
        f"the input is {x.type} and the label {label.type}, but they need the ranks {rank} and 2",
    )
    classes = x.shape[-1]
    require(blank >= 0 and (classes == -1 or blank < classes), f"the blank {blank} is not a class")
    for shape in (label.shape[:1], *(length.shape for length in lengths)):
        unify(shape, [x.shape[batch_axis]], "the batch sizes")


@composite(
    results="loss warpctcgrad",
    internal="warpctcgrad",
    dtypes={"logits": FLOAT, "label": INDEX, "logits_length labels_length": INDEX},
    widen=True,
    samples=first_order(sample(real(2, 1, 2), given([[1]], "int32"), given([2]), given([1]))),
)
def warpctc(
    logits: Value,
    label: Value,
    logits_length: Value | None,
    labels_length: Value | None,
    *,
    blank: int = 0,
    norm_by_times: bool = False,
) -> tuple[Value, Value | None]:
    """The CTC loss of logits [time, batch, classes]. It is 0 if the labels do not fit in time."""
    if logits_length is None or labels_length is None:
        raise IRError("it needs both lengths, since a tensor here has no LoD")
    _check(logits, 3, 1, blank, label, logits_length, labels_length)
    frames = require_within(logits_length, size(logits, 0) + 1)
    count = pd.unsqueeze(require_within(labels_length, size(label, 1) + 1), [1])
    label = require_within(pd.where(positions(label, 1) < count, label, blank), size(logits, 2))

    # The states are the labels, with blanks all round. A path may skip one between unlike labels.
    state = counting(2 * size(label, 1) + 1)
    is_label = state % 2 > 0
    spread = pd.gather(pd.pad(label, blank, paddings=[0, 0, 0, 1]), state // 2, 1)
    symbols = pd.where(is_label, spread, blank)
    may_skip = is_label & pd.not_equal(symbols, shifted(symbols, 2, -1))

    def lattice(logits: Value) -> Value:
        present = positions(logits, 0) < pd.unsqueeze(frames, [1])
        scores = pd.log_softmax(pd.where(present, logits, 0), axis=2)
        places = pd.expand(symbols, [size(logits, 0), *sizes(symbols)])
        emitted = pd.take_along_axis(scores, places, axis=2)
        return _lattice([emitted, emitted, pd.where(may_skip, emitted, -math.inf)], frames)

    ends = (state <= count * 2) & (state >= count * 2 - 1)
    total, posteriors = path_sum.all(lattice(logits), ends)
    is_repeat = is_label & ~may_skip & (state < count * 2)
    repeats = pd.sum(cast(is_repeat, DType.int64), [1], keepdim=True)
    fits = count + repeats <= pd.unsqueeze(frames, [1])
    loss = pd.where(fits, -pd.unsqueeze(total, [1]), 0)
    return loss, _input_gradient(lattice, logits, posteriors)


@gradient(warpctc, "logits")
def warpctc_grad(
    logits: Unused,
    logits_length: Unused | None,
    warpctcgrad: Value,
    loss_grad: Value,
    *,
    norm_by_times: bool,
) -> Value:
    if norm_by_times and logits_length is not None:
        frames = cast(pd.maximum(logits_length, 1), loss_grad.dtype)
        loss_grad = loss_grad / pd.unsqueeze(frames, [1])
    return warpctcgrad * loss_grad


@vjp_rule(warpctc, "logits")
def _warpctc_derivative(
    logits: Value, logits_length: Value, warpctcgrad: Value, loss_grad: Value, *, blank: int
) -> Value:
    """`norm_by_times` scales Paddle's gradient and not its loss, so this leaves it out."""
    operands = logits, logits_length, warpctcgrad, loss_grad
    return warpctc_grad(*operands, blank=blank, norm_by_times=False)


@composite(
    results="loss warprnntgrad",
    internal="warprnntgrad",
    dtypes={"input": FLOAT, "label": INDEX, "input_lengths label_lengths": INDEX},
    widen=True,
    samples=first_order(sample(real(1, 2, 2, 2), *(given(n, "int32") for n in ([[1]], [2], [1])))),
)
def warprnnt(
    input: Value,
    label: Value,
    input_lengths: Value,
    label_lengths: Value,
    *,
    blank: int = 0,
    fastemit_lambda: Float32 = 0.0,
) -> tuple[Value, Value | None]:
    """The transducer loss of log probabilities [batch, time, labels + 1, classes]."""
    _check(input, 4, 0, blank, label, input_lengths, label_lengths)
    batch, time, states, classes = sizes(input)
    frames = require_within(input_lengths, time + 1)
    count = require_within(label_lengths, states)
    state, limit = counting(states), pd.unsqueeze(count, [1])
    label = pd.reshape(pd.pad(label, blank, paddings=[0, 0, 0, 1]), [batch, states])
    label = require_within(pd.where(state < limit, label, blank), classes)

    # The state counts the labels so far. Each step emits a label or a blank, which ends a frame.
    frame = counting(time + states - 1, trailing=2) - state
    inside = (frame >= 0) & (frame < pd.unsqueeze(frames, [1])) & (state <= limit)
    node = (counting(batch, trailing=1) * time + pd.where(inside, frame, 0)) * states + state

    def lattice(input: Value) -> Value:
        def emitting(symbol: Value | int, allowed: Value) -> Value:
            places = pd.unsqueeze(node * classes + symbol, [3])
            return pd.where(allowed, pd.gather_nd(raveled(input), places), -math.inf)

        advancing = shifted(emitting(label, inside & (state < limit)), 1, -math.inf)
        return _lattice([emitting(blank, inside), advancing], frames + count)

    total, posteriors = path_sum.all(lattice(input), pd.equal(state, limit))
    if fastemit_lambda:
        boosted = entry(posteriors, 1, 1) * (1 + fastemit_lambda)
        posteriors = pd.stack([entry(posteriors, 1, 0), boosted], axis=1)
    return -total, _input_gradient(lattice, input, posteriors)


@gradient(warprnnt, "input")
def warprnnt_grad(
    input: Unused, input_lengths: Unused, warprnntgrad: Value, loss_grad: Value
) -> Value:
    return warprnntgrad * pd.unsqueeze(loss_grad, [1, 2, 3])


@vjp_rule(warprnnt, "input")
def _warprnnt_derivative(
    input: Value,
    label: Value,
    input_lengths: Value,
    label_lengths: Value,
    warprnntgrad: Value,
    loss_grad: Value,
    *,
    blank: int,
    fastemit_lambda: float,
) -> Value:
    """FastEmit scales a part of Paddle's gradient and not its loss, so this leaves it out."""
    if fastemit_lambda:
        _, warprnntgrad = warprnnt.all(input, label, input_lengths, label_lengths, blank=blank)
    operands = input, input_lengths, warprnntgrad, loss_grad
    return warprnnt_grad(*operands, blank=blank, fastemit_lambda=0.0)
