"""The core ops on complex numbers, each of which is a pair of real tensors."""

import math
from collections.abc import Sequence
from typing import Any

from irtool.dialects import builtin, cf, pd, replay
from irtool.dialects.pd_op.program.control import groups, if_, pylayer, while_
from irtool.dialects.pd_op.shape.creation import numbers
from irtool.ir import Dims, DType, OpDef, Operation
from irtool.ir.core.signature import call, named_function
from irtool.tools.backends.onnx.convert import COMPLEX_RULES, RULES
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.pairs import PART_DTYPES, Complex, any_constant, converted
from irtool.tools.backends.onnx.rules import control, indexing, shapes  # noqa: F401 (their rules)
from irtool.tools.backends.onnx.rules.arithmetic import atan2, expm1, matmul, select
from irtool.tools.backends.onnx.rules.reductions import sum_
from irtool.tools.backends.onnx.tensor import Tensor

rule = COMPLEX_RULES.define


def _part(operand: Any, index: int) -> Any:
    if isinstance(operand, list):
        return [_part(element, index) for element in operand]
    return tuple(operand)[index] if isinstance(operand, Complex) else operand


def _by_parts(definition: OpDef) -> None:
    """For an op that is linear over the reals: its real rule, on each part."""

    def both(**given: Any) -> Any:
        if given.get("reduce", "add") not in ("assign", "add", "mean"):
            return NotImplemented
        parts = ({name: _part(x, index) for name, x in given.items()} for index in (0, 1))
        return Complex(*(call(RULES[definition], part.get, given["op"].params) for part in parts))

    COMPLEX_RULES.add(
        definition, named_function(both, list(definition.operand_index), ["graph", "op"])
    )


for _name in """
    add subtract where reshape expand transpose concat strided_slice cumsum
    gather take_along_axis put_along_axis
""".split():
    _by_parts(getattr(pd, _name))
for _op in (
    *(builtin.combine, builtin.split, builtin.element, pd.assign, pd.share_data),
    *(cf.tuple_push, cf.tuple_pop, replay.barrier, if_, while_, pylayer, *groups),
):
    COMPLEX_RULES.add(_op, RULES[_op])

rule(pd.real)(lambda x: x.real)
rule(pd.imag)(lambda x: x.imag)
rule(pd.cast)(lambda x, dtype: converted(x, dtype))
rule(pd.shape64)(lambda graph, input: graph.Shape(input.real))
rule(pd.equal)(lambda x, y: x.real.equals(y.real) & x.imag.equals(y.imag))
rule(pd.assign_value)(
    lambda graph, shape, dtype, values: any_constant(graph, numbers(values, dtype).reshape(shape))
)


@rule(pd.complex)
def _complex(graph: Graph, real: Tensor, imag: Tensor) -> Complex:
    return Complex(graph.Expand(real, graph.Shape(imag)), graph.Expand(imag, graph.Shape(real)))


@rule(pd.full)
def _full(graph: Graph, *, shape: Dims, value: complex, dtype: DType) -> Complex:
    return Complex(*(graph.filled(shape, n, PART_DTYPES[dtype]) for n in (value.real, value.imag)))


@rule(pd.sum)
def _sum(graph: Graph, x: Any, axis: Tensor, op: Operation, *, keepdim: bool) -> Any:
    terms = converted(x, op.result.dtype)

    def summed(part: Tensor) -> Tensor:
        return sum_(graph, part, axis, dtype=DType.Undefined, keepdim=keepdim)

    return terms.each(summed) if isinstance(terms, Complex) else summed(terms)


@rule(pd.multiply)
def _multiply(x: Complex, y: Complex) -> Complex:
    return Complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


@rule(pd.matmul)
def _matmul(graph: Graph, x: Complex, y: Complex, **flags: bool) -> Complex:
    def product(a: Tensor, b: Tensor) -> Tensor:
        return matmul(graph, a, b, **flags)

    real = product(x.real, y.real) - product(x.imag, y.imag)
    return Complex(real, product(x.real, y.imag) + product(x.imag, y.real))


@rule(pd.divide)
def _divide(graph: Graph, x: Complex, y: Complex) -> Complex:
    """Smith's method, which scales by the larger part of y so that no square overflows."""
    (a, b), (c, d) = x, y
    is_wide = abs(c) >= abs(d)
    ratio = graph.Where(is_wide, d / c, c / d)
    p, q = graph.Where(is_wide, 1, ratio), graph.Where(is_wide, ratio, 1)
    scale = c * p + d * q
    is_zero = c.equals(0) & d.equals(0)
    return Complex(
        graph.Where(is_zero, a / 0, (a * p + b * q) / scale),
        graph.Where(is_zero, b / 0, (b * p - a * q) / scale),
    )


@rule(pd.abs)
def _abs(graph: Graph, x: Complex) -> Tensor:
    a, b = x.each(abs)
    larger = graph.Max(a, b)
    ratio = graph.Where(larger.equals(0), 0, graph.Min(a, b) / larger)
    is_infinite = graph.IsInf(a) | graph.IsInf(b)
    return graph.Where(is_infinite, math.inf, larger * graph.Sqrt(ratio * ratio + 1))


def _finite(graph: Graph, x: Complex) -> Complex:
    """In float64. The formulas below do not have C's special cases for infinite parts."""
    graph.require(~(graph.IsInf(x.real) | graph.IsInf(x.imag)), "in ONNX it takes no infinity")
    return x.each(lambda part: part.cast(DType.float64))


def _times(x: Tensor, large: Tensor) -> Tensor:
    """0 if x is, even where `large` has overflowed."""
    return select(x.graph, x.equals(0), x, x * large)


def _cosh_and_sinh(graph: Graph, x: Tensor) -> tuple[Tensor, Tensor]:
    up, down = expm1(graph, x), expm1(graph, -x)
    return (up + down) / 2 + 1, (up - down) / 2


@rule(pd.exp)
def _exp(graph: Graph, x: Complex) -> Complex:
    a, b = _finite(graph, x)
    size = graph.Exp(a)
    return Complex(size * graph.Cos(b), _times(graph.Sin(b), size))


@rule(pd.log)
def _log(graph: Graph, x: Complex) -> Complex:
    x = x.each(lambda part: part.cast(DType.float64))
    return Complex(graph.Log(_abs(graph, x)), atan2(graph, x.imag, x.real))


@rule(pd.sin)
def _sin(graph: Graph, x: Complex) -> Complex:
    a, b = _finite(graph, x)
    cosh, sinh = _cosh_and_sinh(graph, b)
    return Complex(_times(graph.Sin(a), cosh), graph.Cos(a) * sinh)


@rule(pd.cos)
def _cos(graph: Graph, x: Complex) -> Complex:
    a, b = _finite(graph, x)
    cosh, sinh = _cosh_and_sinh(graph, b)
    return Complex(graph.Cos(a) * cosh, -_times(graph.Sin(a), sinh))


@rule(pd.fft_c2c)
def _fft(
    graph: Graph, x: Complex, *, axes: Sequence[int], normalization: str, forward: bool
) -> Complex:
    """In float64, and always forwards: the runtime's inverse DFT scales by a float32.

    Exchanging the two parts before and after a transform inverts it.
    """
    step = 1 if forward else -1
    parts = [graph.Unsqueeze(part.cast(DType.float64), [0, -1]) for part in x]
    packed, count = graph.Concat(*parts[::step], axis=-1), graph.constant(1.0)
    for axis in axes:
        packed = graph.DFT(packed, None, axis % x.real.ndim + 1)
        count = count * graph.tensor(x.real.size(axis)).cast(DType.float64)
    if normalization == "ortho":
        packed = packed / graph.Sqrt(count)
    elif (normalization == "forward") == forward:
        packed = packed / count
    return Complex(*(graph.Squeeze(packed.slice(-1, k, k + 1), [0, -1]) for k in (0, 1)[::step]))
