"""Elementwise ops and the matrix product."""

import math
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.ir import FLOAT, INTEGER, DType, Operation
from irtool.tools.backends.onnx.convert import rule
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.tensor import Tensor


def _binary(name: str, kind: str) -> None:
    rule(getattr(pd, name))(lambda graph, x, y: graph.node(kind, x, y))


def _logical(name: str, kind: str) -> None:
    rule(getattr(pd, name))(
        lambda graph, x, y: graph.node(kind, x.cast(DType.bool), y.cast(DType.bool))
    )


def _real_function(name: str, kind: str) -> None:
    """Its result may be a float when its operand is an integer."""
    rule(getattr(pd, name))(lambda graph, x, op: graph.node(kind, _as_float(x, op)))


def _as_float(x: Tensor, op: Operation) -> Tensor:
    return x if x.dtype in FLOAT else x.cast(op.result.dtype)


for _name in ("cos", "exp", "log", "sin", "sqrt", "tanh"):
    _real_function(_name, _name.title())
for _name, _kind in {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "maximum": "Max",
    "minimum": "Min",
    "equal": "Equal",
    "less_than": "Less",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
}.items():
    _binary(_name, _kind)
for _name in ("and", "or", "xor"):
    _logical(f"logical_{_name}", _name.title())

rule(pd.abs)(lambda x: abs(x))
rule(pd.logical_not)(lambda x: ~x.cast(DType.bool))
rule(pd.isnan)(lambda graph, x: graph.IsNaN(x) if x.dtype in FLOAT else NotImplemented)
rule(pd.floor)(lambda graph, x: graph.Floor(x) if x.dtype in FLOAT else x)
rule(pd.cast)(lambda x, dtype: x.cast(dtype))
rule(pd.assign, pd.share_data, pd.c_identity, pd.real)(lambda x: x)
rule(pd.imag)(lambda graph, x: graph.filled(graph.Shape(x), 0, x.dtype))


@rule(pd.bitwise_and)
def _bitwise_and(graph: Graph, x: Tensor, y: Tensor) -> Tensor:
    return x & y if x.dtype is DType.bool else graph.BitwiseAnd(x, y)


def _may_hold_negative_zero(x: Tensor) -> bool:
    if x.dtype not in FLOAT:
        return False
    return x.data is None or bool((np.signbit(x.data) & (x.data == 0)).any())


@rule(pd.where)
def select(graph: Graph, condition: Tensor, x: Any, y: Any) -> Tensor:
    """The runtime's Where makes +0 of a -0 that it takes from its first choice."""
    dtype = (x if isinstance(x, Tensor) else y).dtype
    x, y = graph.tensor(x, dtype), graph.tensor(y, dtype)
    if not _may_hold_negative_zero(x):
        return graph.Where(condition, x, y)
    opposite = condition ^ True  # the runtime would undo a swap made with Not
    if not _may_hold_negative_zero(y):
        return graph.Where(opposite, y, x)
    return graph.Where(condition, 1, y) * graph.Where(opposite, 1, x)


def _safe_divisor(graph: Graph, y: Tensor) -> Tensor:
    """An integer divisor with 1 for 0 and -1, on which the processor may trap. 0 fails the run."""
    if y.data is not None and not np.isin(y.data, (0, -1)).any():
        return y
    graph.require(~y.equals(0), "an integer is divided by zero")
    return graph.Where(abs(y).equals(1) | y.equals(0), 1, y)


@rule(pd.divide)
def _divide(graph: Graph, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype in FLOAT:
        return x / y
    x, y = x.cast(DType.int64), y.cast(DType.int64)
    safe = _safe_divisor(graph, y)
    return x / y if safe is y else graph.Where(y.equals(-1), -x, x / safe)


@rule(pd.remainder)
def _remainder(graph: Graph, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype not in FLOAT:
        return x % _safe_divisor(graph, y)
    rest = graph.Mod(x, y, fmod=1)  # it has the sign of x
    moved = graph.Where((rest < 0) ^ (y < 0), rest + y, rest)
    return select(graph, rest.equals(0), graph.Sign(y) * 0, moved)


@rule(pd.elementwise_pow)
def _power(graph: Graph, x: Tensor, y: Tensor) -> Tensor:
    """The runtime raises integers to a power in float64, so they are squared and multiplied."""
    if x.dtype in FLOAT:
        return graph.Pow(x, y)
    x, y = x.cast(DType.int64), y.cast(DType.int64)

    def step(trip: Tensor, power: Tensor, square: Tensor, bits: Tensor) -> list[Tensor]:
        left = bits / 2
        unfinished = graph.ReduceSum((left > 0).cast(DType.int64), keepdims=0) > 0
        return [unfinished, power * graph.Where((bits % 2) > 0, square, 1), square * square, left]

    exponent = graph.Where(y < 0, y % 2, y)
    power, _, _ = graph.loop(graph.constant(True), step, [x * 0 + 1, x, exponent])
    return graph.Where((y < 0) & ~abs(x).equals(1), 0, power)


@rule(pd.scale)
def _scale(x: Tensor, scale: Tensor, *, bias: float, bias_after_scale: bool) -> Any:
    if x.dtype not in FLOAT:
        return NotImplemented
    factor = scale.cast(x.dtype)
    return x * factor + bias if bias_after_scale else (x + bias) * factor


@rule(pd.log1p)
def _log1p(graph: Graph, x: Tensor, op: Operation) -> Tensor:
    """The factor x / (u - 1) undoes the rounding of u = 1 + x."""
    x = _as_float(x, op)
    u = x + 1
    corrected = graph.Log(u) * (x / (u - 1))
    return select(graph, u.equals(1) | u.equals(math.inf), x, corrected)


rule(pd.expm1)(lambda graph, x, op: expm1(graph, _as_float(x, op)))


def expm1(graph: Graph, x: Tensor) -> Tensor:
    """Near 0, the factor x / log(u) undoes the rounding of u = exp(x)."""
    u = graph.Exp(x)
    found = graph.Where(abs(x) < 1, (u - 1) * (x / graph.Log(u)), u - 1)
    return select(graph, u.equals(1), x, found)


def _is_negative(x: Tensor) -> Tensor:
    """Including -0."""
    return (x < 0) | (1 / x < 0)


@rule(pd.atan2)
def atan2(graph: Graph, x: Tensor, y: Tensor) -> Tensor:
    """The angle in the first octant, reflected to its place."""
    if x.dtype in INTEGER:
        x, y = x.cast(DType.float64), y.cast(DType.float64)
    rise, run = abs(x), abs(y)
    ratio = graph.Min(rise, run) / graph.Max(rise, run)
    ratio = graph.Where(rise.equals(run), (rise > 0).cast(x.dtype), ratio)  # 0 / 0 and inf / inf
    angle = graph.Atan(ratio.cast(DType.float32)).cast(x.dtype)
    if x.dtype is DType.float64:  # one step on tan(angle) = ratio triples the correct digits
        sine, cosine = graph.Sin(angle), graph.Cos(angle)
        angle = angle + (ratio * cosine - sine) / (cosine + ratio * sine)
    angle = graph.Where(rise > run, math.pi / 2 - angle, angle)
    angle = graph.Where(_is_negative(y), math.pi - angle, angle)
    return angle * (1 - 2 * _is_negative(x).cast(x.dtype))


def swapped(x: Tensor) -> Tensor:
    """With its last two axes exchanged."""
    return x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


@rule(pd.matmul)
def matmul(graph: Graph, x: Tensor, y: Tensor, *, transpose_x: bool, transpose_y: bool) -> Tensor:
    """Vectors become matrices: the runtime's product of a transpose and a vector is wrong."""
    left = graph.Unsqueeze(x, [0]) if x.ndim == 1 else x
    right = graph.Unsqueeze(y, [1]) if y.ndim == 1 else y
    if transpose_x and x.ndim > 1:
        left = swapped(x)
    if transpose_y and y.ndim > 1:
        right = swapped(y)
    product = graph.MatMul(left, right)
    added = [-2] * (x.ndim == 1) + [-1] * (y.ndim == 1)
    return graph.Squeeze(product, added) if added else product
