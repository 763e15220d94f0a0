"""Cutting a signal into overlapping frames, adding frames up again, and their spectra."""

from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import as_column, permuted, uncorner
from irtool.dialects.pd_op.support.checks import require_least_rank, require_rank
from irtool.dialects.pd_op.support.complex_numbers import PARTS
from irtool.dialects.pd_op.support.formulas import Size, at_least, cast, filled, size, sizes
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import (
    NUMERIC,
    Array,
    Shape,
    Value,
    composite,
    derived_gradient,
    gradient,
    index,
    kernel,
    real,
    require,
    sample,
    unify,
)
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.core.types import COMPLEX


def _check(hop_length: int, axis: int) -> None:
    require(hop_length > 0, f"hop_length is {hop_length}, but must be positive")
    require(axis in (0, -1), f"the axis is {axis}, but must be 0 or -1")


def _times(frames: Size, frame_length: Size, hop_length: int) -> Value:
    """For each frame and each place in it, the index of the time: as `gather_nd` takes it."""
    return as_column(as_column(counting(frames) * hop_length) + counting(frame_length))


def _time_first(x: Value, axis: int) -> Value:
    """With the axis -1, the order of all axes is the reverse of that with the axis 0."""
    return x if axis == 0 else permuted(x, range(x.ndim)[::-1])


@composite(
    linear="x",
    moves=True,
    dtypes={"x": NUMERIC | COMPLEX},
    samples=[
        sample(real(2, 6), frame_length=3, hop_length=2),
        sample(real(7, 2), frame_length=2, hop_length=3, axis=0),
        sample(index(4, below=9), frame_length=2, hop_length=1),
    ],
)
def frame(x: Value, *, frame_length: int, hop_length: int, axis: int = -1) -> Value:
    """The frames of a signal: [..., frame_length, frames], or [frames, frame_length, ...]."""
    _check(hop_length, axis)
    require(x.ndim, "a tensor of rank 0 is not a signal")
    fits = frame_length > 0 and (x.shape[axis] == -1 or frame_length <= x.shape[axis])
    require(fits, f"frames of length {frame_length} do not fit {x.type}")
    # A run in which not even one frame fits fails in `gather_nd`.
    frames = at_least(size(x, axis) - frame_length, 0) // hop_length + 1
    times = _times(frames, frame_length, hop_length)
    return _time_first(pd.gather_nd(_time_first(x, axis), times), axis)


@kernel(frame)
def _frame_kernel(x: Array, *, frame_length: int, hop_length: int, axis: int) -> Array:
    length = x.shape[axis]
    require(frame_length <= length, f"frames of length {frame_length} do not fit {length} points")
    windows = np.lib.stride_tricks.sliding_window_view(x, frame_length, axis)
    if axis == 0:
        return np.moveaxis(windows[::hop_length], -1, 1)
    return windows[..., ::hop_length, :].swapaxes(-1, -2)


@composite(
    linear="x",
    dtypes={"x": NUMERIC | COMPLEX},
    widen=True,
    traits=[MisprintedDtype()],
    samples=[
        sample(real(2, 3, 4), hop_length=2),
        sample(real(2, 3, 2), hop_length=1, axis=0),
        sample(index(2, 2, below=9), hop_length=2),
    ],
)
def overlap_add(x: Value, *, hop_length: int, axis: int = -1) -> Value:
    """The sum of frames, each put where `frame` would have taken it from."""
    _check(hop_length, axis)
    require_least_rank(x, 2)
    ordered = _time_first(x, axis)
    frames, frame_length, *rest = sizes(ordered)
    zeros = filled([(frames - 1) * hop_length + frame_length, *rest], 0, x.dtype)
    times = _times(frames, frame_length, hop_length)
    return _time_first(pd.scatter_nd_add(zeros, times, ordered), axis)


@kernel(overlap_add)
def _overlap_add_kernel(x: Array, *, hop_length: int, axis: int) -> Any:
    ordered = x if axis == 0 else x.T
    frames, frame_length, *rest = ordered.shape
    hops = -(-frame_length // hop_length)
    blocks = np.zeros((frames + hops, hop_length, *rest), x.dtype)
    for hop in range(hops):
        piece = ordered[:, hop * hop_length : (hop + 1) * hop_length]
        blocks[hop : hop + frames, : piece.shape[1]] += piece
    out = blocks.reshape(len(blocks) * hop_length, *rest)
    out = out[: (frames - 1) * hop_length + frame_length]
    return out if axis == 0 else out.T


@gradient(frame, "x")
def _frame_gradient(x: Shape, out_grad: Value, *, hop_length: int, axis: int) -> Value:
    return uncorner(overlap_add(out_grad, hop_length=hop_length, axis=axis), x)


@gradient(overlap_add, "x")
def _overlap_add_gradient(x: Shape, out_grad: Value, *, hop_length: int, axis: int) -> Value:
    out_grad = cast(out_grad, x.dtype)  # Paddle's seed has the float32 that it prints for any x
    frames, frame_length = (size(x, i) for i in ((0, 1) if axis == 0 else (-1, -2)))
    if isinstance(frame_length, int) and 0 not in x.shape:  # `frame` gives at least one
        return frame(out_grad, frame_length=frame_length, hop_length=hop_length, axis=axis)
    times = _times(frames, frame_length, hop_length)
    return _time_first(pd.gather_nd(_time_first(out_grad, axis), times), axis)


@composite(
    bilinear="x window",
    dtypes={"x window": PARTS},
    samples=[
        sample(real(2, 7), real(4), n_fft=4, hop_length=2, normalized=False, onesided=True),
        sample(real(1, 5), real(3), n_fft=3, hop_length=1, normalized=True, onesided=False),
    ],
)
def stft(
    x: Value, window: Value, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool
) -> Value:
    """The spectra of the windowed frames of a batch of signals: [batch, frequencies, frames]."""
    require_rank(x, 2)
    unify(window.shape, [n_fft], "the shapes of the window and of a frame")
    windowed = frame(x, frame_length=n_fft, hop_length=hop_length) * as_column(window)
    normalization = "ortho" if normalized else "backward"
    return pd.fft_r2c(
        windowed, axes=[1], normalization=normalization, forward=True, onesided=onesided
    )


derived_gradient(stft, "x window out_grad -> x", shape_only="x")
