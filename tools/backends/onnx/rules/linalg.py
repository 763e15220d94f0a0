"""Elimination, as loops that treat one row of all the matrices in a batch at each trip."""

from typing import Any

from irtool.dialects import pd
from irtool.ir import DType, Operation
from irtool.tools.backends.onnx.convert import rule
from irtool.tools.backends.onnx.graph import Graph
from irtool.tools.backends.onnx.rules.arithmetic import swapped
from irtool.tools.backends.onnx.tensor import Size, Tensor


def _row(x: Tensor, k: Tensor) -> Tensor:
    return x.slice(-2, k, k + 1)


def _column(x: Tensor, k: Tensor) -> Tensor:
    return x.slice(-1, k, k + 1)


def _row_numbers(graph: Graph, count: Size) -> Tensor:
    return graph.count(count).reshape([count, 1])


def _substituted(x: Tensor, y: Tensor, upper: bool, unit: bool) -> Tensor:
    """The solution of x @ out = y, from one triangle of x."""
    graph, count = x.graph, x.size(-1)
    rows = _row_numbers(graph, count)

    def step(trip: Tensor, rest: Tensor) -> list[Tensor]:
        k = count - 1 - trip if upper else trip
        column = _column(x, k)
        solved = _row(rest, k) if unit else _row(rest, k) / _row(column, k)
        updated = graph.Where(rows < k if upper else rows > k, rest - column * solved, rest)
        return [graph.Where(rows.equals(k), solved, updated)]

    return graph.repeat(count, step, [graph.Expand(y, graph.vector([*x.sizes()[:-2], 1, 1]))])[0]


@rule(pd.triangular_solve)
def _triangular_solve(
    x: Tensor, y: Tensor, *, upper: bool, transpose: bool, unitriangular: bool
) -> Tensor:
    return _substituted(swapped(x) if transpose else x, y, upper != transpose, unitriangular)


@rule(pd.cholesky)
def _cholesky(graph: Graph, x: Tensor, *, upper: bool) -> Tensor:
    columns, rows = graph.count(x.size(-1)), _row_numbers(graph, x.size(-1))

    def step(k: Tensor, rest: Tensor) -> list[Tensor]:
        pivot = _row(_column(rest, k), k)
        graph.require(~(pivot <= 0), "the matrix is not positive definite")
        column = (_column(rest, k) / graph.Sqrt(pivot)).with_dims([*x.shape[:-1], 1])
        updated = graph.Where(columns > k, rest - column * swapped(column), rest)
        return [graph.Where(columns.equals(k), column, updated)]

    (found,) = graph.repeat(x.size(-1), step, [swapped(x) if upper else x])
    lower = graph.Where(rows >= columns, found, 0).with_dims(x.shape)
    return swapped(lower) if upper else lower


def _factored(graph: Graph, x: Tensor, pivoting: bool = True) -> list[Tensor]:
    """L and U in one matrix, the pivots, the first zero pivot, and the column of the rows' origins.

    The pivots and the zero pivot are counted from 1, in matrices of one row.
    """
    *batch, height, width = x.sizes()
    rows, columns = _row_numbers(graph, height), graph.count(width)
    steps = graph.Min(graph.tensor(height), width)

    def step(k: Tensor, rest: Tensor, pivots: Tensor, zero: Tensor, origins: Tensor) -> Any:
        sizes = graph.Where(rows >= k, abs(_column(rest, k)), -1)
        best = graph.Max(graph.ArgMax(sizes, axis=x.ndim - 2) * int(pivoting), k)
        order = graph.Where(rows.equals(k), best, graph.Where(rows.equals(best), k, rows))
        rest = graph.GatherElements(rest, graph.Expand(order, graph.Shape(rest)), axis=-2)
        pivot = _row(_column(rest, k), k)
        factors = _column(rest, k) / graph.Where(pivot.equals(0) & pivoting, 1, pivot)
        updated = graph.Where(columns > k, rest - factors * _row(rest, k), rest)
        return [
            graph.Where(rows > k, graph.Where(columns.equals(k), factors, updated), rest),
            graph.Where(graph.count(steps).equals(k), best + 1, pivots),
            graph.Where(zero.equals(0) & pivot.equals(0), k + 1, zero),
            graph.GatherElements(origins, order, axis=-2),
        ]

    pivots, zero = (graph.filled([*batch, 1, n], 0, DType.int64) for n in (steps, 1))
    origins = graph.Expand(rows, graph.vector([*batch, 1, 1]))
    return graph.repeat(steps, step, [x, pivots, zero, origins])


@rule(pd.lu)
def _lu(graph: Graph, x: Tensor, *, pivot: bool) -> tuple[Tensor, ...]:
    out, pivots, zero, _ = _factored(graph, x, pivot)
    return out, graph.Squeeze(pivots, [-2]), zero.reshape(x.sizes()[:-2])


@rule(pd.solve)
def _solve(graph: Graph, x: Tensor, y: Tensor, op: Operation) -> Tensor:
    holds_vectors = op.result.ndim < max(x.ndim, y.ndim)
    factors, _, zero, origins = _factored(graph, x)
    graph.require(zero.equals(0), "the matrix is singular")
    sides = graph.Expand(graph.Unsqueeze(y, [-1]) if holds_vectors else y, graph.Shape(origins))
    ordered = graph.GatherElements(sides, graph.Expand(origins, graph.Shape(sides)), axis=-2)
    factors = factors.with_dims(x.shape)
    halfway = _substituted(factors, ordered, upper=False, unit=True)
    found = _substituted(factors, halfway, upper=True, unit=False)
    return graph.Squeeze(found, [-1]) if holds_vectors else found
