"""Rounding floats to a grid of levels from -scale to scale, and back.

A fake quantization does both, and passes its gradient straight through. With `round_type` 0, ties
go to the even level, and there is one more level below -scale. With 1, they go away from zero.
"""

from collections.abc import Callable

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import other_axes
from irtool.dialects.pd_op.support.formulas import (
    as_scalar,
    cast,
    detach,
    filled,
    round_half_away,
    size,
    zero_with_slope,
)
from irtool.dialects.pd_op.support.partial import OnlyFalse
from irtool.ir import (
    FLOAT,
    NUMERIC,
    DType,
    Float32,
    IRError,
    Unused,
    Value,
    composite,
    given,
    gradient,
    in_place,
    normal_axis,
    require,
    sample,
    unify,
)
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.ops.precision import widened

Results = tuple[Value | None, ...]

_STRAIGHT_THROUGH = {"derivative": "its gradient passes straight through the rounding"}
_ROUNDS = {"derivative": "it rounds"}
_TINY_SCALE, _SCALE_FLOOR = 1e-30, 1e-6  # Paddle adds the floor to a tiny scale, to divide by it
_OBSERVER_RATE = 0.9  # the `moving_rate` that the kernel of `quantize_linear` has built in


def _levels(x: Value, scale: Value, top: int, round_type: int) -> Value:
    require(round_type in (0, 1), f"round_type is {round_type}, but must be 0 or 1")
    factor = top * (1 / pd.where(scale <= _TINY_SCALE, scale + _SCALE_FLOOR, scale))
    if round_type == 0:
        return pd.clip(pd.round(factor * x), -top - 1, top)
    return round_half_away(factor * pd.minimum(pd.maximum(x, -scale), scale))


def _largest(x: Value, axis: int | None = None) -> Value:
    """The largest magnitude in the shape [1], or that of each slice along an axis."""
    magnitudes = pd.unsqueeze(pd.abs(detach(x)), [-1])
    if axis is None:
        return pd.unsqueeze(pd.max(magnitudes), [0])
    axis = normal_axis(axis, x.ndim)
    return pd.max(magnitudes, other_axes(magnitudes.ndim, [axis]))


def _against(scale: Value, x: Value, axis: int | None = None) -> Value:
    """One scale, or one for each slice along an axis, in a shape that broadcasts against x."""
    if axis is None:
        return as_scalar(scale, x.dtype)
    axis = normal_axis(axis, x.ndim)
    unify([x.shape[axis]], [scale.tensor.size], "the numbers of channels and of scales")
    return pd.reshape(cast(scale, x.dtype), [size(x, axis), *[1] * (x.ndim - 1 - axis)])


def _observed(
    x: Value, accum: Value | None, state: Value | None, rate: float
) -> tuple[Value, Value, Value]:
    """The moving average of the largest magnitude, and its new denominator and numerator."""
    if accum is None or state is None:
        raise IRError("training needs the operands 'in_accum' and 'in_state'")
    state, accum = rate * state + 1, rate * accum + as_scalar(_largest(x), accum.dtype)
    return accum / state, state, accum


def _top_level(bit_length: int) -> int:
    require(1 < bit_length <= 16, f"bit_length is {bit_length}, but must be from 2 to 16")
    return (1 << bit_length - 1) - 1


def _fake(x: Value, scale: Value, bit_length: int, round_type: int) -> Value:
    top = _top_level(bit_length)
    return detach(_levels(x, scale, top, round_type) * scale / top) + zero_with_slope(x)


_X = given([[-3.0, 0.5], [1.25, 2.5]], "float32")
_ONE = given([2.0], "float32")


@composite(
    results="out out_scale",
    dtypes={"x": FLOAT},
    widen=True,
    lacks=_STRAIGHT_THROUGH,
    samples=[sample(_X, bit_length=3, round_type=round_type) for round_type in (0, 1)],
)
def fake_quantize_dequantize_abs_max(
    x: Value, *, bit_length: int = 8, round_type: int = 1
) -> Results:
    """x on a grid that reaches its largest magnitude, and that magnitude."""
    scale = _largest(x)
    return _fake(x, _against(scale, x), bit_length, round_type), scale


@composite(
    results="out out_scale",
    dtypes={"x": FLOAT},
    widen=True,
    lacks=_STRAIGHT_THROUGH,
    samples=[sample(_X, bit_length=3), sample(_X, round_type=0, quant_axis=1)],
)
def fake_channel_wise_quantize_dequantize_abs_max(
    x: Value, *, bit_length: int = 8, round_type: int = 1, quant_axis: int = 0
) -> Results:
    """`fake_quantize_dequantize_abs_max` of each slice along an axis."""
    scale = _largest(x, quant_axis)
    return _fake(x, _against(scale, x, quant_axis), bit_length, round_type), scale


@composite(
    results="out out_scale out_state out_accum",
    dtypes={"x": FLOAT},
    lacks=_STRAIGHT_THROUGH,
    samples=[sample(_X, _ONE, _ONE, _ONE, bit_length=3, is_test=test) for test in (False, True)],
)
def fake_quantize_dequantize_moving_average_abs_max(
    x: Value,
    in_scale: Value,
    in_accum: Value | None = None,
    in_state: Value | None = None,
    *,
    moving_rate: Float32 = 0.9,
    bit_length: int = 8,
    is_test: bool = False,
    round_type: int = 1,
) -> Results:
    """x on a grid that reaches a moving average of the largest magnitude; in testing, in_scale."""
    scale, state, accum = in_scale, in_state, in_accum
    if not is_test:
        scale, state, accum = _observed(x, in_accum, in_state, moving_rate)
    wide = widened(x)
    out = _fake(wide, _against(scale, wide), bit_length, round_type)
    return cast(out, x.dtype), scale, state, accum


in_place(fake_quantize_dequantize_moving_average_abs_max, {"out_scale": "in_scale"})


def _straight_through(out_grad: Value) -> Value:
    return pd.assign(out_grad)


for _op in (
    fake_quantize_dequantize_abs_max,
    fake_channel_wise_quantize_dequantize_abs_max,
    fake_quantize_dequantize_moving_average_abs_max,
):
    gradient(_op, "x")(_straight_through)


@composite(
    results="out out_scale",
    dtypes={"x": FLOAT},
    widen=True,
    lacks=_ROUNDS,
    samples=[sample(_X, bit_length=3, round_type=round_type) for round_type in (0, 1)],
)
def fake_quantize_abs_max(x: Value, *, bit_length: int = 8, round_type: int = 1) -> Results:
    """The level of each element on a grid that reaches the largest magnitude, and that."""
    scale = _largest(x)
    return _levels(x, _against(scale, x), _top_level(bit_length), round_type), scale


@composite(
    results="out out_scale",
    dtypes={"x": FLOAT},
    widen=True,
    lacks=_ROUNDS,
    samples=[sample(_X, bit_length=3), sample(_X, round_type=0, quant_axis=1)],
)
def fake_channel_wise_quantize_abs_max(
    x: Value,
    *,
    bit_length: int = 8,
    round_type: int = 1,
    quant_axis: int = 0,
    is_test: OnlyFalse = False,  # in testing, Paddle reads the scales out of the result's memory
) -> Results:
    """`fake_quantize_abs_max` of each slice along an axis."""
    scale = _largest(x, quant_axis)
    return _levels(x, _against(scale, x, quant_axis), _top_level(bit_length), round_type), scale


@composite(dtypes={"x scale": FLOAT}, widen=True, samples=[sample(_X, _ONE, max_range=7.0)])
def fake_dequantize_max_abs(x: Value, scale: Value, *, max_range: Float32) -> Value:
    """The number that each level stands for, where the level `max_range` is `scale`."""
    return x * _against(scale, x) / max_range


@composite(
    results="out out_scale out_state out_accum",
    dtypes={"x": FLOAT},
    lacks={"derivative": "the scale is only observed, and passes no gradient to x"},
    samples=[sample(_X, _ONE, _ONE, moving_rate=0.75)],
)
def moving_average_abs_max_scale(
    x: Value,
    in_accum: Value | None = None,
    in_state: Value | None = None,
    *,
    moving_rate: Float32 = 0.9,
    is_test: bool = False,
) -> Results:
    """A copy of x, and a moving average of its largest magnitude. In testing that is left empty."""
    if is_test:
        return pd.assign(x), filled([1], 0, x.dtype), in_state, in_accum
    return pd.assign(x), *_observed(x, in_accum, in_state, moving_rate)


in_place(moving_average_abs_max_scale, {"out_state": "in_state", "out_accum": "in_accum"})


def _linear_op(name: str, doc: str, convert: Callable[[Value, Value, int, int], Value]) -> None:
    """Define an op with the signature that quantizing and dequantizing share."""

    def body(
        x: Value,
        scale: Value | None,
        zero_point: Unused,
        in_accum: Value | None = None,
        in_state: Value | None = None,
        *,
        quant_axis: int = 0,
        bit_length: int = 8,
        qmin: int = -128,
        qmax: int = 127,
        round_type: int = 0,
        is_test: bool = True,
        only_observer: bool = False,
    ) -> Results:
        wide = widened(x) if x.dtype in FLOAT else cast(x, DType.float32)
        axis = None if quant_axis < 0 else quant_axis
        state, accum = in_state, in_accum
        if not is_test and convert is _levels:
            if axis is None:
                scale, state, accum = _observed(wide, accum, state, _OBSERVER_RATE)
            else:
                scale = _largest(wide, axis)
        if scale is None:
            raise IRError("the operand 'scale' is absent")
        dtype = x.dtype if x.dtype in FLOAT else scale.dtype
        y = wide if only_observer else convert(wide, _against(scale, wide, axis), qmax, round_type)
        return cast(y, dtype), state, accum, scale

    pair = given([2.0, 1.0], "float32")
    samples = [
        sample(_X, _ONE, _ONE, _ONE, _ONE, quant_axis=-1, qmin=-8, qmax=7),
        sample(_X, pair, pair, _ONE, _ONE, quant_axis=1, round_type=1),
        sample(_X, _ONE, _ONE, _ONE, _ONE, quant_axis=-1, is_test=False),
        sample(_X, pair, pair, _ONE, _ONE, is_test=False, only_observer=True),
    ]
    definition = composite(
        body,
        name=name,
        doc=doc,
        results="y out_state out_accum out_scale",
        dtypes={"x": NUMERIC},
        traits=[MisprintedDtype()],  # Paddle gives every result the dtype of x
        lacks=_ROUNDS if convert is _levels else {},
        samples=samples,
    )
    in_place(definition, {"out_state": "in_state", "out_accum": "in_accum", "out_scale": "scale"})


_linear_op(
    "quantize_linear",
    "The level of each element, where `scale` is the level `qmax`. Training updates the scale.",
    _levels,
)
_linear_op(
    "dequantize_linear",
    "The number that each level stands for, where the level `qmax` is `scale`.",
    lambda x, scale, top, _: x * scale / top,
)
