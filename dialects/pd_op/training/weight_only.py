"""Weights that are stored in 8 or 4 bits, with a scale for each column or each group of its rows.

The levels of a [rows, columns] weight are stored in the order in which NVIDIA's matrix units load
them, with half their range added. The attribute `arch` names that hardware. The order of other
devices is not implemented.
"""

from typing import Annotated, NamedTuple

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import entry, permuted, unpermuted
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.epilogues import plus_row
from irtool.dialects.pd_op.support.formulas import Size, cast, detach, round_half_away, size, sizes
from irtool.dialects.pd_op.support.indices import counting
from irtool.dialects.pd_op.support.partial import among, only
from irtool.ir import (
    FLOAT,
    DType,
    Value,
    composite,
    derived_gradient,
    real,
    require,
    sample,
)
from irtool.ir.core.attributes import KINDS
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.ops.precision import widened
from irtool.ir.ops.samples import Draw, given

_VOLTA, _AMPERE = 70, 80
_TILE = 64  # rows of a column that lie together
_CACHE_LINE = 128  # bytes, which the tiles of neighbouring columns fill
_BITS = {"weight_only_int8": 8, "weight_only_int4": 4, "llm.int8": 8, "int8": 8, "int4": 4}

_Arch = Annotated[
    int,
    only(
        KINDS[int],
        "an NVIDIA GPU from 70 to 100 (the layout depends on the device)",
        (70, 75, 80, 86, 89, 90, 100).__contains__,
    ),
]
_GroupSize = Annotated[int, among(KINDS[int], -1, 64, 128)]


class _Layout(NamedTuple):
    """Reshape the levels to `shape`, and transpose them by `order`."""

    shape: list[Size]
    order: list[int]


def _layout(rows: Size, columns: Size, bits: int, arch: int) -> _Layout:
    pairs = 16 // bits  # in a 32-bit register, which holds the first of each and then the second
    if arch == _VOLTA:
        return _Layout([rows, columns // (2 * pairs), pairs, 2], [0, 1, 3, 2])
    threads = 4  # which take the pairs of a column in turn
    woven = _CACHE_LINE * 8 // bits // _TILE
    tile = [_TILE // (pairs * threads * 2), pairs, threads, 2]
    return _Layout([rows // _TILE, *tile, columns // woven, woven], [5, 0, 6, 1, 3, 4, 2])


def _packed(levels: Value, bits: int, arch: int) -> Value:
    rows, columns = sizes(levels)
    shape, order = _layout(rows, columns, bits, arch)
    stored = permuted(pd.reshape(levels + (1 << bits - 1), shape), order)
    if bits == 4:
        halves = pd.reshape(stored, [rows * columns // 2, 2])
        stored = entry(halves, 1, 0) + entry(halves, 1, 1) * 16
    signed = pd.where(stored < 128, stored, stored - 256)
    return pd.reshape(cast(signed, DType.int8), [columns * bits // 8, rows])


def _unpacked(weight: Value, bits: int, arch: int) -> Value:
    require_rank(weight, 2, "the weight")
    rows, columns = size(weight, 1), size(weight, 0) * 8 // bits
    stored = cast(weight, DType.int32) % 256
    if bits == 4:
        stored = pd.stack([stored % 16, stored // 16], axis=2)
    shape, order = _layout(rows, columns, bits, arch)
    levels = unpermuted(pd.reshape(stored, [shape[axis] for axis in order]), order)
    return pd.reshape(levels, [rows, columns]) - (1 << bits - 1)


def _for_each_row(scale: Value, rows: Size, group_size: int) -> Value:
    require_rank(scale, 1 if group_size == -1 else 2, "the scale")
    return scale if group_size == -1 else pd.gather(scale, counting(rows) // group_size, 0)


def _largest_magnitudes(x: Value, group_size: int) -> Value:
    if group_size == -1:
        return pd.max(pd.abs(x), [0])
    rows, columns = sizes(x)
    groups = (rows + group_size - 1) // group_size
    repeating_the_last = pd.minimum(counting(groups * group_size), rows - 1)
    padded = pd.gather(pd.abs(x), repeating_the_last, 0)
    return pd.max(pd.reshape(padded, [groups, group_size, columns]), [1])


def _dequantized(weight: Value, scale: Value, bits: int, arch: int, group_size: int) -> Value:
    levels, factors = _unpacked(weight, bits, arch), widened(scale)
    return cast(levels, factors.dtype) * _for_each_row(factors, size(levels, 0), group_size)


def _pattern(rows: int, columns: int, dtype: str) -> Draw:
    """Small integers that repeat along neither axis. A sample needs a whole tile."""
    numbers = [
        [(7 * i * i + 3 * i * j + j) % 251 - 125 for j in range(columns)] for i in range(rows)
    ]
    return given(numbers, dtype)


@composite(
    results="out scale",
    dtypes={"x": FLOAT},
    traits=[MisprintedDtype()],  # Paddle gives the scale of llm.int8 the dtype of x
    lacks={"derivative": "it rounds"},
    samples=[
        sample(_pattern(64, 16, "float16")),
        sample(_pattern(64, 16, "float16"), algo="weight_only_int4", group_size=64),
    ],
)
def weight_quantize(
    x: Value,
    *,
    algo: Annotated[
        str, among(KINDS[str], "weight_only_int8", "weight_only_int4", "llm.int8")
    ] = "weight_only_int8",
    arch: _Arch = _AMPERE,
    group_size: _GroupSize = -1,
) -> tuple[Value, Value]:
    """The packed levels of a weight, and their scales. `llm.int8` only transposes the levels."""
    require_rank(x, 2)
    rows, columns = x.shape
    fits = (rows == -1 or rows % _TILE == 0) and (columns == -1 or columns % 16 == 0)
    require(fits, f"x is {x.type}, but its sizes must be multiples of {_TILE} and 16")
    bits, wide = _BITS[algo], widened(detach(x))
    top = 2 ** (bits - 1) - 1
    scale = _largest_magnitudes(wide, group_size) / top
    if algo != "llm.int8":
        scale = cast(scale, x.dtype)
    ratios = wide / _for_each_row(widened(scale), size(x, 0), group_size)
    # In a column of zeros any level will do. These are what Paddle's kernel makes of 0 / 0.
    ratios = pd.where(pd.isnan(ratios), top if bits == 8 else -top, pd.clip(ratios, -top, top))
    levels = cast(round_half_away(ratios), DType.int32)
    if algo == "llm.int8":
        return cast(permuted(levels, [1, 0]), DType.int8), scale
    return _packed(levels, bits, arch), scale


@composite(
    linear="scale",
    dtypes={"x": frozenset({DType.int8}), "scale": FLOAT},
    samples=[sample(_pattern(2, 64, "int8"), real(2))],
)
def weight_dequantize(
    x: Value,
    scale: Value,
    *,
    algo: Annotated[
        str, among(KINDS[str], "weight_only_int8", "weight_only_int4")
    ] = "weight_only_int8",
    group_size: _GroupSize = -1,
) -> Value:
    """The weight that packed levels stand for. As Paddle's kernel does, it takes `arch` for 80."""
    return cast(_dequantized(x, scale, _BITS[algo], _AMPERE, group_size), scale.dtype)


@composite(
    dtypes={"x bias": FLOAT, "weight": frozenset({DType.int8}), "weight_scale": FLOAT},
    samples=[
        sample(
            *(real(1, 64, low=-0.1, high=0.1), _pattern(2, 64, "int8"), real(4), real(4)),
            weight_dtype="int4",
        )
    ],
)
def weight_only_linear(
    x: Value,
    weight: Value,
    bias: Value | None,
    weight_scale: Value,
    *,
    weight_dtype: Annotated[str, among(KINDS[str], "int8", "int4")],
    arch: _Arch = _AMPERE,
    group_size: _GroupSize = -1,
) -> Value:
    """x @ weight + bias, for a weight from `weight_quantize`."""
    wide = widened(x)
    matrix = _dequantized(weight, weight_scale, _BITS[weight_dtype], arch, group_size)
    return cast(plus_row(wide @ cast(matrix, wide.dtype), widened(bias)), x.dtype)


derived_gradient(
    weight_only_linear, "x weight bias weight_scale out_grad -> x", shape_only="x", unused="bias"
)
