"""Comparisons, tests, and logical and bitwise ops."""

import math
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.elementwise import binary, unary
from irtool.dialects.pd_op.support.formulas import as_scalar, cast, full_like, scalar
from irtool.ir import (
    ANY,
    BOOL,
    INTEGER,
    REAL,
    Array,
    DType,
    Number,
    TensorType,
    Value,
    broadcast,
    formula,
    in_place,
    index,
    mask,
    primitive,
    real,
    sample,
    unify,
)
from irtool.ir.core.types import COMPLEX
from irtool.ir.ops.precision import widened
from irtool.ir.ops.size_rules import size_rule
from irtool.ir.ops.tables import SAMPLES


def _predicate(
    name: str, function: np.ufunc, *, inplace: bool = True, commutative: bool = False
) -> None:
    if function.nin == 1:
        op = unary(name, lambda x: function(x), dtypes={"x": ANY})
        size_rule(op)(lambda x: x.astype(DType.bool))
    else:
        op = binary(name, lambda x, y: function(x, y), dtypes={"x y": ANY}, commutative=commutative)
        size_rule(op)(lambda x, y: TensorType(broadcast(x.dims, y.dims), DType.bool))
    SAMPLES[op] = [*SAMPLES[op], sample(*[index(4, below=2)] * function.nin)]
    if inplace:
        in_place(op, reshapes=True)


_predicate("equal", np.equal, commutative=True)
_predicate("not_equal", np.not_equal, commutative=True)
_predicate("less_than", np.less)
_predicate("less_equal", np.less_equal)
_predicate("greater_than", np.greater)
_predicate("greater_equal", np.greater_equal)
_predicate("logical_and", np.logical_and, commutative=True)
_predicate("logical_or", np.logical_or, commutative=True)
_predicate("logical_xor", np.logical_xor, commutative=True)
_predicate("logical_not", np.logical_not)
_predicate("isnan", np.isnan, inplace=False)
_predicate("isinf", np.isinf, inplace=False)
_predicate("isfinite", np.isfinite, inplace=False)


def _truth(x: Value) -> Value:
    return cast(x, DType.bool)


def _is_exact(x: Value) -> bool:
    return x.dtype in INTEGER | BOOL


formula(pd.not_equal)(lambda x, y: ~pd.equal(x, y))
formula(pd.less_equal)(lambda x, y: (x < y) | pd.equal(x, y))
formula(pd.greater_than)(lambda x, y: pd.less_than(y, x))
formula(pd.greater_equal)(lambda x, y: pd.less_equal(y, x))
formula(pd.logical_and)(lambda x, y: pd.bitwise_and(_truth(x), _truth(y)))
formula(pd.logical_or)(lambda x, y: ~(~_truth(x) & ~_truth(y)))
formula(pd.logical_xor)(lambda x, y: pd.not_equal(_truth(x), _truth(y)))
formula(pd.logical_not)(lambda x: pd.equal(x, scalar(0, x.dtype)))
formula(pd.isnan)(lambda x: pd.not_equal(x, x))
formula(pd.isfinite)(lambda x: pd.equal(x, x) if _is_exact(x) else pd.equal(x - x, 0))


@formula(pd.isinf)
def _isinf_formula(x: Value) -> Value:
    if x.dtype in COMPLEX:
        return pd.isinf(pd.real(x)) | pd.isinf(pd.imag(x))
    return full_like(x, 0, DType.bool) if _is_exact(x) else pd.equal(abs(x), math.inf)


_CLOSE = [
    sample(real(2, 3), real(2, 3), 0.5, 0.25),
    sample(real(), real(), 0.0, 0.0, equal_nan=True),
]


@primitive(dtypes={"x y": REAL | COMPLEX}, elementwise=True, samples=_CLOSE)
def isclose(
    x: Array, y: Array, rtol: Number = 1e-5, atol: Number = 1e-8, *, equal_nan: bool = False
) -> Any:
    """Is |x - y| at most atol + rtol * |y|?"""
    return np.isclose(x, y, rtol, atol, equal_nan)


@primitive(dtypes={"x y": REAL | COMPLEX}, samples=_CLOSE)
def allclose(
    x: Array, y: Array, rtol: Number = 1e-5, atol: Number = 1e-8, *, equal_nan: bool = False
) -> Any:
    """Does `isclose` hold throughout?"""
    return np.isclose(x, y, rtol, atol, equal_nan).all()


@formula(isclose)
def _isclose_formula(x: Value, y: Value, rtol: Value, atol: Value, *, equal_nan: bool) -> Value:
    x, y = (cast(v, DType.float64) if _is_exact(v) else widened(v) for v in (x, y))
    scale = abs(y)
    allowed = as_scalar(atol, scale.dtype) + as_scalar(rtol, scale.dtype) * scale
    close = ((abs(x - y) <= allowed) & pd.isfinite(y)) | pd.equal(x, y)
    return close | (pd.isnan(x) & pd.isnan(y)) if equal_nan else close


@formula(allclose)
def _allclose_formula(x: Value, y: Value, rtol: Value, atol: Value, *, equal_nan: bool) -> Value:
    return pd.all(isclose(x, y, rtol, atol, equal_nan=equal_nan))


size_rule(isclose)(lambda x, y: TensorType(unify(x.shape, y.shape, "the shapes"), DType.bool))
size_rule(allclose)(lambda x, y: TensorType(unify(x.shape, y.shape, "the shapes")[:0], DType.bool))

_BITS = INTEGER | BOOL
_PAIRS = [sample(index(2, 3, low=-9, below=9), index(3, below=9)), sample(mask(3), mask(3))]

for _name, _function in (
    ("bitwise_and", np.bitwise_and),
    ("bitwise_or", np.bitwise_or),
    ("bitwise_xor", np.bitwise_xor),
):
    binary(_name, _function, dtypes={"x y": _BITS}, commutative=True, inplace=True, samples=_PAIRS)
unary(
    "bitwise_not",
    np.invert,
    dtypes={"x": _BITS},
    inplace=True,
    samples=[sample(index(3, below=9)), sample(mask(3))],
)


@formula(pd.bitwise_not)
def _bitwise_not_formula(x: Value) -> Value:
    return ~x if x.dtype is DType.bool else (255 if x.dtype is DType.uint8 else -1) - x


@formula(pd.bitwise_or)
def _bitwise_or_formula(x: Value, y: Value) -> Value:
    return pd.bitwise_not(pd.bitwise_and(pd.bitwise_not(x), pd.bitwise_not(y)))


@formula(pd.bitwise_xor)
def _bitwise_xor_formula(x: Value, y: Value) -> Value:
    return pd.bitwise_and(pd.bitwise_or(x, y), pd.bitwise_not(pd.bitwise_and(x, y)))
