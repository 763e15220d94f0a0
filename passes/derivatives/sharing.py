"""Keeping a derivative of a derivative small, by differentiating equal values only once.

Each `tanh_grad` of one tanh computes the same 1 - out * out. If each is differentiated alone, each
sends a cotangent of its own back through that factor, and the next order multiplies them again.
So while reverse mode runs, the gradient ops are stood in for by their bodies, and ops that compute
the same by the first of them. The cotangents then meet, and are summed, at one value. Afterwards
the program's own ops read what they read before.
"""

from collections.abc import Collection, Iterable, Sequence

from irtool.ir import Builder, IRError, Operation, Value
from irtool.ir.autodiff.activity import Activity
from irtool.ir.autodiff.reverse import tracing
from irtool.ir.autodiff.tables import VJP_RULES
from irtool.ir.core.builder import erase_unused
from irtool.ir.core.traits import GradientOf
from irtool.ir.ops.expansion import Slots, expand
from irtool.ir.ops.tables import BODIES
from irtool.passes.transforms.cleanup import computation_key, is_pure


class Computations:
    """The first op of one block for each computation."""

    def __init__(self) -> None:
        self._first: dict[object, Operation] = {}

    def first(self, op: Operation) -> Operation:
        """An earlier op that computes the same, or else `op`, which is then remembered."""
        return self._first.setdefault(computation_key(op), op) if is_pure(op) else op

    def merge(self, ops: Iterable[Operation], results: Slots = ()) -> Slots:
        """Replace new ops by earlier ones where possible. Returns what has become of `results`."""
        merged: dict[Value | None, Value] = {}
        for op in ops:
            if (first := self.first(op)) is not op:
                merged.update(zip(op.results, first.results))
                op.replace(first.results)
        return [merged.get(result, result) for result in results]


def is_gradient_formula(op: Operation) -> bool:
    """Is it a gradient op that is differentiated through its body?"""
    definition = op.definition
    return definition.has(GradientOf) and definition in BODIES and definition not in VJP_RULES


class SharedValues:
    """Rewires the ops of a block to read one value for each computation, until `restore`.

    The values `pinned` are kept apart from their equals, since they have gradients of their own.
    """

    def __init__(
        self, ops: Sequence[Operation], activity: Activity, pinned: Collection[Value]
    ) -> None:
        self._computations = Computations()
        self._stand_ins: dict[Value, Value] = {}
        self._operands: dict[Operation, Slots] = {}  # as they were
        self.bodies: list[Operation] = []
        for op in ops:
            if op.regions:  # reverse mode adds to their operands, which `restore` would undo
                continue
            self._rewire(op)
            if not is_pure(op) or any(result in pinned for result in op.results):
                continue
            if op in activity.ops and is_gradient_formula(op):
                self._expand(op, tuple(result in activity for result in op.results))
            elif (first := self._computations.first(op)) is not op:
                self._stand_ins.update(zip(op.results, first.results))

    def __getitem__(self, value: Value) -> Value:
        return self._stand_ins.get(value, value)

    def _rewire(self, op: Operation) -> None:
        if not self._stand_ins.keys().isdisjoint(op.operands):
            self._operands[op] = op.operands
            op.remap_operands(self._stand_ins)

    def _expand(self, op: Operation, wanted: tuple[bool, ...]) -> None:
        with Builder.before(op), tracing() as body:
            try:
                results = expand(op.definition, op.operands, op.params, wanted)
            except IRError as error:
                raise op.blame(error) from error.__cause__
        for result, value in zip(op.results, self._computations.merge(body, results)):
            if value is not None and value.type == result.type:
                self._stand_ins[result] = value
        self.bodies += [inner for inner in body if inner.block is not None]

    def restore(self, new: Sequence[Operation], outputs: Collection[Value]) -> None:
        """Undo the rewiring. What the `new` ops at the end need of the bodies joins them there."""
        for op, operands in self._operands.items():
            op.set_operands(operands)
        in_bodies = set(self.bodies)
        originals = {value: old for old, value in self._stand_ins.items() if value.op in in_bodies}
        for op in (*self.bodies, *new):
            op.remap_operands(originals)
        erase_unused(self.bodies, outputs)
        for op in self.bodies:
            if op.block is not None:
                op.block.insert(op, new[0] if new else None)
