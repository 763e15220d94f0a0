"""Resizing by interpolation, one spatial axis after the other.

As in Paddle, the position that an element comes from is worked out in float32, whatever the dtype.
"""

from typing import Any, Literal, NamedTuple

import numpy as np

from irtool.dialects.pd_op.support.recomputing import apply_adjoint
from irtool.dialects.pd_op.support.resampling import cubic_weight, resampled
from irtool.dialects.pd_op.support.scatters import scattered_slices
from irtool.dialects.pd_op.support.windows import from_layout, join_shape, split_shape, to_layout
from irtool.ir import (
    FLOAT,
    REAL,
    Array,
    ArrayShape,
    Dims,
    DType,
    Ints,
    KnownInts,
    TensorType,
    Type,
    Value,
    formula,
    gradient_kernel,
    kernel,
    primitive,
    real,
    require,
    sample,
)
from irtool.ir.core.sizes import is_symbolic
from irtool.ir.ops.samples import Sample
from irtool.ir.ops.shapes import may_ascend, may_equal
from irtool.ir.ops.size_rules import size_rule
from irtool.ir.ops.tables import ERROR_RULES


class Resize(NamedTuple):
    """Of one axis. `scale` is None unless the new size came from a factor."""

    size: int
    new_size: int
    scale: float | None

    def ratio(self, method: str, align_corners: bool) -> np.float32:
        if self.new_size <= 1 and (align_corners or method not in ("linear", "trilinear")):
            return np.float32(0)
        if align_corners:
            return np.float32(self.size - 1) / np.float32(self.new_size - 1)
        return np.float32(1 / self.scale if self.scale else self.size / max(self.new_size, 1))


Taps = list[tuple[Array, Array | None]]
"""Terms to add up: for each new element, the old one to read and its weight.

None is a weight of 1.
"""


def _nearest_taps(resize: Resize, ratio: np.float32, align_corners: bool) -> Taps:
    positions = (np.arange(resize.new_size, dtype=np.float32) * ratio).astype(np.float64)
    return [((positions + 0.5 * align_corners).astype(np.intp).clip(0, resize.size - 1), None)]


def _positions(resize: Resize, ratio: np.float32, centred: bool, method: str) -> Array:
    """Paddle's linear and bicubic kernels compute them in float64, and the others in float32."""
    dtype: Any = np.float64 if method in ("linear", "bicubic") else np.float32
    steps: Array = np.arange(resize.new_size, dtype=np.float32)
    positions: Array = (steps.astype(dtype) + 0.5) * ratio - 0.5 if centred else steps * ratio
    return positions.astype(dtype)


def _linear_taps(positions: Array, size: int) -> Taps:
    positions = positions.clip(0, size - 1)
    below, fraction = positions.astype(np.intp), positions % 1
    return [(below, 1 - fraction), (np.minimum(below + 1, size - 1), fraction)]


def _cubic_taps(positions: Array, size: int) -> Taps:
    below, taps = np.floor(positions), Taps()
    for offset in (-1, 0, 1, 2):
        weights = cubic_weight(np.abs(below + offset - positions), near=offset in (0, 1))
        taps.append(((below.astype(np.intp) + offset).clip(0, size - 1), weights))
    return taps


def _taps(
    resize: Resize, *, interp_method: str, align_corners: bool, align_mode: int, **_: Any
) -> Taps:
    ratio = resize.ratio(interp_method, align_corners)
    if interp_method == "nearest":
        return _nearest_taps(resize, ratio, align_corners)
    centred = not align_corners and (align_mode == 0 or interp_method == "bicubic")
    positions = _positions(resize, ratio, centred, interp_method)
    return (_cubic_taps if interp_method == "bicubic" else _linear_taps)(positions, resize.size)


def _weighted(x: Array, weights: Array | None, axis: int) -> Array:
    """An element that has no weight has no part in the result, even if it is infinite."""
    if weights is None:
        return x
    terms: Array = x * weights.astype(x.dtype).reshape(-1, *(1,) * (x.ndim - axis - 1))
    terms[(slice(None),) * axis + (weights == 0,)] = 0
    return terms


def _scaled(size: int, scale: float | None) -> int | None:
    if scale is None or size == -1:
        return None
    if not is_symbolic(size):
        return int(size * scale)
    numerator, denominator = scale.as_integer_ratio()
    exact = max(numerator, denominator) <= 1024  # or the product of floats would be rounded
    return size * numerator // denominator if exact else None


def _resizes(
    sizes: Dims,
    out_size: KnownInts | None,
    size_tensor: KnownInts | None,
    factors: Any,
    **named: Any,
) -> list[Resize]:
    """`factors` are those of `scale_tensor`, with None for unknown ones.

    Operands override attributes, `size_tensor` overrides `out_size`, and a scale the `out_` sizes.
    """
    rank = len(sizes)
    scales = named["scale"]
    if factors is not None:
        scales = list(factors) * (rank if len(factors) == 1 else 1)
    wanted = out_size if size_tensor is None else size_tensor
    if scales:
        require(wanted is None, "both a size and a scale are given")
        fits = len(scales) == rank and all(scale is None or 0 < scale < np.inf for scale in scales)
        require(fits, f"the scale {list(scales)} must be {rank} positive numbers")
        wanted = tuple(map(_scaled, sizes, scales))
    elif wanted is None:
        wanted = (named["out_d"], named["out_h"], named["out_w"])[-rank:]
    fits = len(wanted) == rank and all(
        n is None or may_ascend(1, n) or n == old == 0 for n, old in zip(wanted, sizes)
    )
    require(fits, f"the new size {list(wanted)} must be {rank} positive numbers")
    require(
        all(old != 0 or n is None or may_equal(n, 0) for n, old in zip(wanted, sizes)),
        f"the size {list(sizes)} has nothing to interpolate",
    )
    return [
        Resize(old, -1 if n is None else n, s)
        for old, n, s in zip(sizes, wanted, scales or [None] * rank)
    ]


def _plan(shape: Dims, *sources: Any, **named: Any) -> list[tuple[int, Resize, Taps]]:
    """The axes to resize, with the channels first.

    Paddle copies x if no size changes, whatever the scale.
    """
    out_size, size_tensor, scale_tensor = sources
    factors = None if scale_tensor is None else scale_tensor.ravel().tolist()
    sizes = split_shape(shape, named["data_format"])[2]
    resizes = _resizes(sizes, out_size, size_tensor, factors, **named)
    if all(resize.size == resize.new_size for resize in resizes):
        return []
    return [(axis, resize, _taps(resize, **named)) for axis, resize in enumerate(resizes, 2)]


def _resize(
    x: Array, out_size: Ints, size_tensor: Ints, scale_tensor: Array, **named: Any
) -> Array:
    y = from_layout(x, named["data_format"])
    if y.dtype == np.uint8:
        y = y.astype(np.float32)
    for axis, _, taps in reversed(_plan(x.shape, out_size, size_tensor, scale_tensor, **named)):
        first, *rest = (
            _weighted(y.take(elements, axis), weights, axis) for elements, weights in taps
        )
        y = sum(rest, first)
    return to_layout(y, named["data_format"])


def _resize_back(
    x: ArrayShape,
    out_size: Ints,
    size_tensor: Ints,
    scale_tensor: Array,
    output_grad: Array,
    **named: Any,
) -> Array:
    y = from_layout(output_grad, named["data_format"])
    for axis, resize, taps in _plan(x.shape, out_size, size_tensor, scale_tensor, **named):
        require(
            y.shape[axis] == resize.new_size,
            f"the cotangent has a size of {y.shape[axis]}, not {resize.new_size}",
        )
        slices = np.ascontiguousarray(np.moveaxis(y, axis, 0))
        total = np.zeros((resize.size, *slices.shape[1:]), y.dtype)
        for elements, weights in taps:
            total = scattered_slices(total, [elements], _weighted(slices, weights, 0), np.add)
        y = np.moveaxis(total, 0, axis)
    return to_layout(y, named["data_format"])


def _resize_formula(
    x: Value, out_size: Value, size_tensor: Value, scale_tensor: Value, **named: Any
) -> Value:
    return resampled(x, out_size, size_tensor, scale_tensor, **named)


def _resize_back_formula(
    x: Value,
    out_size: Value,
    size_tensor: Value,
    scale_tensor: Value,
    output_grad: Value,
    **named: Any,
) -> Value:
    sources = out_size, size_tensor, scale_tensor
    return apply_adjoint(lambda x: resampled(x, *sources, **named), x, output_grad)


def _interpolation(method: str, ranks: Dims, *samples: Sample) -> None:
    def signature(
        x: Array,
        out_size: Ints | None = None,
        size_tensor: Ints | None = None,
        scale_tensor: Array | None = None,
        *,
        data_format: Literal["NCHW", "NHWC", "NCW", "NWC", "NCDHW", "NDHWC"] = "NCHW",
        out_d: int = 0,
        out_h: int = 0,
        out_w: int = 0,
        scale: tuple[float, ...] = (),
        interp_method: str = method,
        align_corners: bool = True,
        align_mode: Literal[0, 1] = 1,
    ) -> None: ...

    op = primitive(
        signature,
        name=f"{method}_interp",
        doc=f"Resize the spatial axes by {method} interpolation.",
        results="output",
        linear="x",
        dtypes={"x": REAL if method == "nearest" else FLOAT | {DType.uint8}, "scale_tensor": FLOAT},
        samples=samples,
    )

    @size_rule(op)
    def resize_type(
        x: TensorType,
        out_size: Any,
        size_tensor: Any,
        scale_tensor: TensorType | None,
        **named: Any,
    ) -> Type:
        require(x.ndim in ranks, f"x is {x}, but must have rank {' or '.join(map(str, ranks))}")
        require(
            named["interp_method"] == method,
            f'interp_method is "{named["interp_method"]}", not "{method}"',
        )
        batch, channels, sizes = split_shape(x.shape, named["data_format"])
        factors = None if scale_tensor is None else [None]
        resizes = _resizes(sizes, out_size, size_tensor, factors, **named)
        new_sizes = tuple(resize.new_size for resize in resizes)
        return x.like(join_shape(batch, channels, new_sizes, named["data_format"]))

    kernel(op)(_resize)
    formula(op)(_resize_formula)
    formula(op_grad := gradient_kernel(op, "x")(_resize_back))(_resize_back_formula)
    if method == "bicubic":  # a weight is a polynomial whose terms cancel, so its error is absolute
        ERROR_RULES.define(op)(lambda x: abs(x).max(initial=0))
        ERROR_RULES.define(op_grad)(lambda output_grad: abs(output_grad).max(initial=0))


_interpolation(
    "nearest",
    (4, 5),
    sample(real(1, 2, 2, 3), scale=[2.0, 1.5], align_corners=False),
    sample(real(1, 3, 2, 2, 1), [2, 3, 2], data_format="NDHWC"),
    sample(real(1, 1, 2, 3), None, None, 2.0),
)
_interpolation(
    "linear",
    (3,),
    sample(real(2, 1, 3), out_w=5),
    sample(real(1, 4, 2), None, [3], data_format="NHWC"),
)
_interpolation(
    "bilinear",
    (4,),
    sample(real(1, 2, 2, 3), out_h=3, out_w=2),
    sample(
        real(1, 2, 3, 2), scale=[1.5, 1.7], align_corners=False, align_mode=0, data_format="NHWC"
    ),
    sample(real(0, 1, 2, 2), [3, 3], align_corners=False),
)
_interpolation(
    "trilinear", (5,), sample(real(1, 1, 2, 3, 2), [3, 2, 3], align_corners=False, align_mode=0)
)
_interpolation(
    "bicubic",
    (4,),
    sample(real(1, 1, 3, 4), [4, 3]),
    sample(real(1, 1, 2, 3), [3, 5], align_corners=False),
)
