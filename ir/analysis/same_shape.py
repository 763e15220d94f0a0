"""Questions about sizes of -1, answered by the analysis of sizes."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from irtool.ir.core.diagnostics import IRError
from irtool.ir.core.graph import StandIn, Value, defining_block
from irtool.ir.core.program import Program
from irtool.ir.core.types import Dims, TensorType
from irtool.ir.ops.shapes import Equality, broadcast

if TYPE_CHECKING:
    from irtool.ir.analysis.size_analysis import SizeAnalysis
    from irtool.ir.analysis.size_facts import Shape


def symbolic_shape(value: Value) -> Dims:
    """The shape that a tensor has when it is defined, with a `SymbolicSize` for each -1."""
    if value.tensor.static:
        return value.shape
    (shape,) = _analysis(value).fact(value).sizes.shapes
    return shape if isinstance(shape, tuple) else value.shape  # which raises for an unknown rank


def symbolic_elements(value: Value) -> Dims | None:
    """The elements of a small tensor of integers, such as a shape, in a flat tuple; else None."""
    return None if value.mutable else _analysis(value).fact(value).sizes.elements


def required_equalities(program: Program) -> list[Equality]:
    """Pairs of sizes such that an op outside all regions fails unless they are equal."""
    found: dict[Equality, None] = {}
    for op in program.block:
        present = [value for value in op.operands if value is not None]
        dynamic = [value for value in (*present, *op.results) if not value.type.static]
        if dynamic and op.definition.known and not op.regions:
            found |= dict.fromkeys(_analysis(dynamic[0]).required(op))
    return list(found)


def same_shape(a: Value, b: Value) -> bool:
    """Is it certain that both have one shape, wherever both have been computed?"""
    if not (isinstance(a.type, TensorType) and isinstance(b.type, TensorType)):
        return False
    if a.type.static and b.type.static:
        return a.type.dims == b.type.dims
    if _original(a) is _original(b):
        return True
    first, second = _shapes(a, b)
    return first is not None and first == second


def absorbs(x: Value, other: Value) -> bool:
    """Is it certain that broadcasting `x` with `other` gives the shape of `x`?"""
    if _original(x) is _original(other) or _absorbs_by_type(x.tensor.dims, other.tensor.dims):
        return True
    if x.type.static and other.type.static:
        return x.shape == other.shape
    first, second = _shapes(x, other)
    if not (isinstance(first, tuple) and isinstance(second, tuple)):
        return first is not None and first == second
    try:
        return broadcast(first, second) == first
    except IRError:
        return False


def comparable_shapes(a: Value, b: Value) -> tuple[Dims, Dims] | None:
    """Both shapes, in terms in which sizes that are certainly equal are identical."""
    first, second = (a.shape, b.shape) if a.type.static and b.type.static else _shapes(a, b)
    return (first, second) if isinstance(first, tuple) and isinstance(second, tuple) else None


@lru_cache(4096)
def _absorbs_by_type(dims: Dims | None, other: Dims | None) -> bool:
    if dims is None or other is None:
        return other == ()
    pairs = zip(dims[::-1], other[::-1])
    return len(other) <= len(dims) and all(n == 1 or m not in (1, -1) for m, n in pairs)


def _original(value: Value) -> Value:
    while isinstance(value, StandIn) and value.original is not None:
        value = value.original
    return value


def _analysis(value: Value) -> SizeAnalysis:
    # Imported here, so that static programs start no slower for it.
    from irtool.ir.analysis.size_analysis import SizeAnalysis

    return SizeAnalysis.around(_original(value))


def _shapes(a: Value, b: Value) -> tuple[Shape, Shape]:
    a, b = _original(a), _original(b)
    in_programs = [value for value in (a, b) if defining_block(value)] or [a]
    analysis = _analysis(in_programs[0])
    if len(in_programs) == 2 and analysis is not _analysis(b):
        return None, None  # two programs may have inputs of one name
    return analysis.compare(a, b)
