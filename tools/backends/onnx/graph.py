"""Building an ONNX graph, node by node: `graph.Relu(x)`.

Each node is checked against the kernels of the runtime as it is added. If there is none for its
dtype, it is computed in a wider one that holds the same values, and the result is cast back.
"""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import attrs
import numpy as np

from irtool.ir import Array, DType, Operation
from irtool.tools.backends.onnx.encoding import raw_data
from irtool.tools.backends.onnx.kernels import (
    UnsupportedError,
    allowed_dtypes,
    element_type,
    kernel_dtype,
    schema_of,
)
from irtool.tools.backends.onnx.tensor import Size, Tensor


@attrs.define
class Node:
    kind: str
    inputs: list[str]
    outputs: list[str]  # the first also names the node
    attributes: Mapping[str, Any]
    source: Operation | None  # the op that it was made for
    failure: str | None = None  # for a check, what it means if it fails


@attrs.define
class Body:
    """A whole graph, or that of a branch or a loop, which may read the tensors around it."""

    inputs: list[Tensor] = attrs.Factory(list)
    nodes: list[Node] = attrs.Factory(list)
    outputs: list[Tensor] = attrs.Factory(list)


class Graph:
    def __init__(self, prefix: str, seed: int | None = None) -> None:
        """Every name that is made up starts with `prefix`."""
        self.body = Body()
        self.initializers: dict[str, Array] = {}
        self.source: Operation | None = None
        self.seeds = None if seed is None else np.random.default_rng(seed)
        self._names = (f"{prefix}{number}" for number in itertools.count())
        self._constants: dict[object, Tensor] = {}
        self._foldable: set[str] = set()  # the results that the runtime may compute when it loads
        self._folded_branches = 0  # how many Ifs have such a condition

    def __getattr__(self, kind: str) -> Callable[..., Tensor]:
        if not kind[0].isupper():
            raise AttributeError(kind)
        return partial(self.node, kind)

    def fresh(self, dtype: DType, is_sequence: bool = False) -> Tensor:
        return Tensor(self, next(self._names), dtype, is_sequence=is_sequence)

    def constant(self, data: Any, dtype: DType | None = None) -> Tensor:
        array = np.asarray(data, dtype and dtype.numpy)
        dtype = DType[array.dtype.name]
        element_type(dtype)
        key = (dtype, array.shape, hashlib.sha256(raw_data(array)).digest())
        if key not in self._constants:
            self._constants[key] = Tensor(self, next(self._names), dtype, array.shape, array)
            self.initializers[self._constants[key].name] = array
        return self._constants[key]

    def tensor(self, value: Any, dtype: DType = DType.int64) -> Tensor:
        """A tensor as it is, or numbers as a constant."""
        return value if isinstance(value, Tensor) else self.constant(value, dtype)

    def vector(self, sizes: Sequence[Size]) -> Tensor:
        parts = [self.tensor(n).cast(DType.int64).reshape([1]) for n in sizes]
        if all(part.data is not None for part in parts):
            return self.constant([part.ints("a size")[0] for part in parts], DType.int64)
        return self.Concat(*parts, axis=0).with_dims([len(parts)])

    def filled(self, shape: Tensor | Sequence[Size], value: Any, dtype: DType) -> Tensor:
        sizes = shape if isinstance(shape, Tensor) else self.vector(shape)
        return self.Expand(self.constant(value, dtype), sizes)

    def count(self, length: Size) -> Tensor:
        """0, 1, ... short of `length`."""
        return self.Range(0, self.tensor(length), 1)

    def emit(
        self,
        kind: str,
        inputs: Sequence[Tensor | None],
        results: Sequence[DType | Tensor],
        attributes: Mapping[str, Any] | None = None,
    ) -> list[Tensor]:
        """Add a node as it is. Each of `results` is a dtype, or a tensor whose type it has."""
        outputs = [
            self.fresh(r.dtype, r.is_sequence) if isinstance(r, Tensor) else self.fresh(r)
            for r in results
        ]
        read = ["" if x is None else x.name for x in inputs]
        written = [y.name for y in outputs]
        self.body.nodes.append(Node(kind, read, written, attributes or {}, self.source))
        if kind in ("Shape", "Size") or all(self._may_fold(x) for x in inputs if x is not None):
            self._foldable.update(written)
        return outputs

    def _may_fold(self, tensor: Tensor) -> bool:
        return tensor.name in self.initializers or tensor.name in self._foldable

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> Tensor:
        return self.results(kind, 1, *inputs, **attributes)[0]

    def results(self, kind: str, count: int, /, *inputs: Any, **attributes: Any) -> list[Tensor]:
        """Add a node with `count` results. Numbers take the dtype of the tensors beside them."""
        schema = schema_of(kind)
        taken = _type_parameters(schema.inputs, len(inputs))
        dtypes = {p: x.dtype for p, x in zip(taken, inputs) if isinstance(x, Tensor)}
        operands: list[Tensor | None] = []
        for parameter, given in zip(taken, inputs):
            if given is None:
                operands.append(None)
                continue
            dtype = dtypes.setdefault(parameter, DType.int64)
            operand = self.tensor(given, dtype)
            if operand.dtype is not dtype:
                raise UnsupportedError(f"{kind} cannot take both {operand.dtype} and {dtype}")
            operands.append(operand.cast(kernel_dtype(kind, parameter, dtype)))
        computed, wanted = [], []
        for parameter in _type_parameters(schema.outputs, count):
            if parameter in dtypes:
                computed.append(kernel_dtype(kind, parameter, dtypes[parameter]))
            elif len(allowed := allowed_dtypes(kind, parameter)) == 1:
                computed += allowed
            else:
                raise UnsupportedError(f"the dtype of the result of {kind} is not known")
            wanted.append(dtypes.get(parameter, computed[-1]))
        return list(map(Tensor.cast, self.emit(kind, operands, computed, attributes), wanted))

    def require(self, condition: Tensor, failure: str) -> None:
        """Fail the run unless all of `condition` holds. ONNX has no assertion, so index too far."""
        self.Gather(self.constant([0]), (~condition).cast(DType.int64))
        self.body.nodes[-1].failure = failure

    @contextmanager
    def _nested(self, inputs: list[Tensor]) -> Iterator[Body]:
        outer, self.body = self.body, Body(inputs)
        try:
            yield self.body
        finally:
            self.body = outer

    def subgraph(self, like: Sequence[Tensor], build: Callable[..., Sequence[Tensor]]) -> Body:
        """The graph that `build` makes from inputs with the types of `like`."""
        with self._nested([self.fresh(x.dtype, x.is_sequence) for x in like]) as body:
            returned = build(*body.inputs)
            available = {name for node in body.nodes for name in node.outputs}
            for y in returned:  # each output needs a node of its own in this graph
                body.outputs += [y] if y.name in available else self.emit("Identity", [y], [y])
                available.discard(y.name)
        return body

    def branch(
        self,
        condition: Tensor,
        then: Callable[[], Sequence[Tensor]],
        otherwise: Callable[[], Sequence[Tensor]],
    ) -> list[Tensor]:
        if condition.data is not None:
            return list(then() if condition.data.item() else otherwise())
        earlier = self._folded_branches
        first, second = self.subgraph([], then), self.subgraph([], otherwise)
        if self._may_fold(condition):
            # The runtime crashes when it folds one If inside another. It never folds a sequence.
            if self._folded_branches > earlier:
                held = self.emit("SequenceConstruct", [condition], [self.fresh(DType.bool, True)])
                (condition,) = self.emit("SequenceAt", [*held, self.constant(0)], [DType.bool])
            self._folded_branches += 1
        branches = {"then_branch": first, "else_branch": second}
        return self.emit("If", [condition], first.outputs, branches)

    def loop(
        self, condition: Tensor, step: Callable[..., Sequence[Tensor]], initial: Sequence[Tensor]
    ) -> list[Tensor]:
        """`step` takes the trip's number and the carried values. It first gives the condition."""

        def build(trip: Tensor, _: Tensor, *carried: Tensor) -> list[Tensor]:
            again, *updated = step(trip, *carried)
            return [again.reshape([]), *updated]

        body = self.subgraph([self.constant(0), condition, *initial], build)
        body.inputs[:2] = [x.with_dims(()) for x in body.inputs[:2]]  # the runtime insists
        return self.emit("Loop", [None, condition.reshape([]), *initial], initial, {"body": body})

    def repeat(
        self, trips: Size, step: Callable[..., Sequence[Tensor]], initial: Sequence[Tensor]
    ) -> list[Tensor]:
        """A loop with a known number of trips, whose `step` gives only the carried values."""
        return self.loop(
            self.tensor(trips) > 0,
            lambda trip, *carried: [trip + 1 < trips, *step(trip, *carried)],
            initial,
        )

    def scan(
        self, rows: Tensor, step: Callable[[Tensor, Tensor], Tensor], initial: Tensor
    ) -> Tensor:
        """The states that `step` makes from the last state and each row, stacked."""

        def build(trip: Tensor, again: Tensor, state: Tensor) -> list[Tensor]:
            updated = step(state, self.Gather(rows, trip))
            return [again, updated, updated]

        count, always = self.tensor(rows.size(0)), self.constant(True)
        body = self.subgraph([count, always, initial], build)
        body.inputs[:2] = [x.with_dims(()) for x in body.inputs[:2]]
        return self.emit("Loop", [count, always, initial], [initial] * 2, {"body": body})[1]


def _type_parameters(formal: Sequence[Any], count: int) -> list[str]:
    """Those of the first inputs or outputs of a schema, whose last may stand for many."""
    return [formal[min(index, len(formal) - 1)].type_str for index in range(count)]
