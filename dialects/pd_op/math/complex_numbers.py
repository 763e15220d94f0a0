"""Making complex numbers, and taking them apart."""

from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.support.complex_numbers import (
    PARTS,
    complex_draw,
    complex_dtype,
    real_dtype,
    times_i,
)
from irtool.dialects.pd_op.support.formulas import cast, full_like, rebroadcast, unbroadcast
from irtool.ir import (
    NUMERIC,
    Array,
    Shape,
    TensorType,
    Type,
    Value,
    broadcast,
    composite,
    gradient,
    jvp_rule,
    kernel,
    primitive,
    require,
    sample,
)
from irtool.ir import real as real_draw
from irtool.ir.autodiff.conjugation import adjoint
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.size_rules import size_rule

_COMPLEX = [sample(complex_draw(2, 3)), sample(complex_draw()), sample(complex_draw(0, 2))]


@primitive(
    name="complex",
    like="real imag",
    elementwise=True,
    dtypes={"real imag": PARTS},
    samples=[sample(real_draw(2, 3), real_draw(2, 3)), sample(real_draw(2, 1), real_draw(3))],
)
def complex_(real: Array, imag: Array) -> Array:
    """real + i imag."""
    out = np.empty(np.broadcast(real, imag).shape, np.promote_types(real.dtype, np.complex64))
    out.real, out.imag = real, imag  # a product with i would turn an infinity into a NaN
    return out


@size_rule(complex_)
def _complex_type(real: TensorType, imag: TensorType) -> Type:
    return real.like(broadcast(real.dims, imag.dims)).astype(complex_dtype(real.dtype))


@gradient(complex_, "real imag")
def _complex_gradient(real: Shape, imag: Shape, out_grad: Value) -> tuple[Value, Value]:
    return unbroadcast(pd.real(out_grad), real, imag), unbroadcast(pd.imag(out_grad), imag, real)


@jvp_rule(complex_)
def _complex_tangent(
    real: Value, imag: Value, out: Value, real_tangent: Value | None, imag_tangent: Value | None
) -> Value:
    if real_tangent is None:
        return rebroadcast(complex_(0, imag_tangent), imag, out, real)
    if imag_tangent is None:
        return rebroadcast(complex_(real_tangent, 0), real, out, imag)
    return complex_(real_tangent, imag_tangent)


@primitive(like="x", elementwise=True, linear="x", dtypes={"x": COMPLEX}, samples=_COMPLEX)
def real(x: Array) -> Array:
    """The real part."""
    return x.real


@primitive(like="x", elementwise=True, linear="x", dtypes={"x": COMPLEX}, samples=_COMPLEX)
def imag(x: Array) -> Array:
    """The imaginary part."""
    return x.imag


@gradient(real, "x")
def _real_gradient(out_grad: Value) -> Value:
    return complex_(out_grad, 0)


@gradient(imag, "x")
def _imag_gradient(out_grad: Value) -> Value:
    return times_i(out_grad)


@composite(
    like="x",
    elementwise=True,
    linear="x",
    dtypes={"x": NUMERIC | COMPLEX},
    samples=[sample(complex_draw(2, 3)), sample(real_draw(2))],
)
def conj(x: Value) -> Value:
    """The complex conjugate. A real number is its own."""
    return complex_(real(x), imag(x) * -1) if x.dtype in COMPLEX else pd.assign(x)


@kernel(conj)
def _conj_kernel(x: Array) -> Array:
    return x.conj()


@gradient(conj, "x")
def _conj_gradient(out_grad: Value) -> Value:
    return conj(out_grad)


@composite(
    like="x",
    elementwise=True,
    dtypes={"x": PARTS | COMPLEX},
    samples=[*_COMPLEX, sample(real_draw(4))],
)
def angle(x: Value) -> Value:
    """The angle from the positive real axis, between -pi and pi."""
    if x.dtype not in COMPLEX:
        return pd.where(pd.isnan(x), x, cast(x < 0, x.dtype) * np.pi)
    # At 0 the derivative is taken as 0, so atan2 gets a point of the same angle in its place.
    at_zero, along = pd.equal(x, 0), real(x)
    substitute = pd.copysign(full_like(along, 1), along)
    across = pd.where(at_zero, pd.copysign(full_like(along, 0), imag(x)), imag(x))
    return pd.atan2(across, pd.where(at_zero, substitute, along))


@kernel(angle)
def _angle_kernel(x: Array) -> Any:
    return np.angle(x if x.dtype.kind == "c" else x + 0.0)  # a real -0 has the angle 0


@size_rule(real, imag, angle)
def _part_type(x: TensorType) -> Type:
    return x.astype(real_dtype(x.dtype))


@gradient(angle, "x")
@adjoint
def _angle_gradient(x: Value, out_grad: Value) -> Value | None:
    if x.dtype not in COMPLEX:
        return None
    at_zero = pd.equal(x, 0)
    return pd.where(at_zero, 0, times_i(out_grad) / conj(pd.where(at_zero, 1, x)))


@composite(linear="x", dtypes={"x": COMPLEX}, samples=_COMPLEX)
def as_real(x: Value) -> Value:
    """The real and the imaginary part, along a new last axis."""
    return pd.stack([real(x), imag(x)], axis=x.ndim)


@composite(linear="x", dtypes={"x": PARTS}, samples=[sample(real_draw(3, 2)), sample(real_draw(2))])
def as_complex(x: Value) -> Value:
    """The complex numbers whose two parts lie along the last axis."""
    require(x.ndim and x.shape[-1] in (2, -1), f"x is {x.type}, but its last size must be 2")
    return complex_(*unpack(pd.unstack(x, axis=x.ndim - 1, num=2)))


@gradient(as_real, "x")
def _as_real_gradient(out_grad: Value) -> Value:
    return as_complex(out_grad)


@gradient(as_complex, "x")
def _as_complex_gradient(out_grad: Value) -> Value:
    return as_real(out_grad)
