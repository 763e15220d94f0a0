"""The cotangents of a recorded backward pass, computed by running each backward step again."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from irtool.ir import Array, require
from irtool.tools.check.eager.subject import Subject
from irtool.tools.check.engine.compare import Rounding, magnitude, widened
from irtool.tools.eager.recording.graph import Alias, Node, Pull, Step, Sum
from irtool.tools.eager.recording.replay import replayed

Terms = list[Array | None]
"""None where no gradient comes."""


class Cotangents:
    """What Paddle showed is taken as it was. With `shaken`, all else moves by a few roundings."""

    def __init__(self, subject: Subject, shaken: np.random.Generator | None = None) -> None:
        self._subject, self._random = subject, shaken
        self._values: dict[Node, Array | None] = {}

    def of(self, node: Node) -> Array | None:
        if node.load is None and node not in self._values:
            for _ in self.sweep(self.behind([node]), keep=True):
                pass
        return self._value(node)

    def behind(self, nodes: Iterable[Node]) -> list[Step]:
        """The steps that compute these nodes from what is known, in order."""
        expansion, found = self._subject.expansion, set[Step]()
        pending = list(nodes)
        while pending:
            node = pending.pop()
            step = expansion.producers.get(node)
            if step and step not in found and node.load is None and node not in self._values:
                found.add(step)
                pending += step.operands
        return sorted(found, key=expansion.position)

    def sweep(self, steps: Sequence[Step], keep: bool = False) -> Iterator[tuple[Sum, Terms]]:
        """Each sum with its terms. Unless all is to be kept, a value goes after its last use."""
        uses = Counter(node for step in steps for node in step.operands)
        for step in steps:
            operands = list(map(self._value, step.operands))
            if isinstance(step, Sum):
                yield step, operands
                result = step.results[0]
                if result and result.load is None:
                    self._values[result] = None if step.is_compared else total(operands, result)
            else:
                assert isinstance(step, Pull)
                self._values.update(zip(filter(None, step.results), self.pulled(step, operands)))
            if not keep:
                for node in step.operands:
                    uses[node] -= 1
                    if not uses[node]:
                        self._values.pop(node, None)

    def _value(self, node: Node) -> Array | None:
        return node.array if node.load else self._values.get(node)

    def pulled(self, step: Pull, operands: Terms) -> Terms:
        count = len(step.tracked)
        if all(cotangent is None for cotangent in operands[count:]):
            return [None] * len(step.wrt)
        if isinstance(step.forward, Alias | Sum):
            return [operands[-1]] * len(step.wrt)
        arrays = [
            np.zeros(node.shape, node.dtype) if array is None else array
            for array, node in zip(operands, step.operands)
        ]
        first = len(step.base.uses)
        terms = replayed(step, [*arrays[:first], *map(self._shaken, arrays[first:])])
        for term, node in zip(terms, step.results):
            fits = term is None or node is None or term.shape == node.shape
            require(fits, f"{step.title} has the wrong shape")
        return terms

    def _shaken(self, array: Array) -> Array:
        """An element that is a sum has the error of its terms. The typical size stands for it."""
        if self._random is None or not array.size:
            return array
        sizes = magnitude(widened(array))
        noise = self._random.uniform(-2, 2, array.shape) * (sizes + sizes.mean() * (sizes > 0))
        return np.asarray(widened(array) + Rounding.of([array.dtype.name]).unit * noise).astype(
            array.dtype
        )


def total(terms: Terms, like: Node) -> Array | None:
    present = [term for term in terms if term is not None]
    if len(present) > 1:
        return np.asarray(sum(map(widened, present))).astype(like.dtype)
    return present[0].astype(like.dtype, copy=False) if present else None
