"""Giving views their eager meaning, with ordinary in-place ops.

Each view stays a tensor of its own. After a write to a view, its parent is overwritten with the
view put back in, and so on up to the base. Before a view is read, it is taken afresh from its
parent if its family has been written since. `functionalize` then removes these writes like any
others.
"""

from collections import ChainMap, Counter

from irtool.dialects import pd
from irtool.ir import Block, Builder, Operation, Value
from irtool.ir.core.program import Program
from irtool.passes.views.families import Families, unbind_as_slices
from irtool.passes.views.rules import VIEW_RULES, caught_up


def materialize_views(program: Program) -> None:
    if not any(op.write_count for op in program.walk()):
        return
    unbind_as_slices(program)
    _Materializer(Families(program)).block(program.block, ChainMap())


Seen = ChainMap[Value, int]
"""For each view, how many writes to its family it has caught up with. A region adds a map."""


class _Materializer:
    def __init__(self, families: Families) -> None:
        self.families = families
        self.writes = Counter[Value]()  # by base

    def block(self, block: Block, seen: Seen) -> None:
        families = self.families
        for op in list(block):
            with Builder.before(op):
                for value in op.data_operands:
                    self.refresh(families.root(value), seen)
                if op.results and op.result in families.views:
                    _freeze_bounds(op)
                    seen[op.result] = self.writes[families.base(op.result)]
            if op.regions:
                self.regions(op, seen)
            for target in families.targets(op):
                with Builder.after(op):
                    self.write_back(target, seen)
                self.writes[families.base(target)] += 1

    def regions(self, op: Operation, seen: Seen) -> None:
        """A write in a region may have happened on an earlier trip, so it counts on entry too."""
        targets = (target for inner in op.walk() for target in self.families.targets(inner))
        bases = set(map(self.families.base, targets))
        for region in op.regions:
            self.writes.update(bases)
            self.block(region, seen.new_child())

    def refresh(self, tensor: Value, seen: Seen) -> None:
        stale = []
        while (view := self.families.views.get(tensor)) and seen[tensor] < self.writes[view.base]:
            stale.append((tensor, view))
            tensor = view.parent
        for tensor, view in reversed(stale):
            self.families.require_traceable(tensor)
            pd.assign_out_(caught_up(view.op, view.source), tensor)
            seen[tensor] = self.writes[view.base]

    def write_back(self, tensor: Value, seen: Seen) -> None:
        while view := self.families.views.get(tensor):
            self.families.require_traceable(tensor)
            self.refresh(view.parent, seen)
            rule = VIEW_RULES[view.op.definition]
            pd.assign_out_(rule.write_back(view.op, view.source, tensor), view.source)
            tensor = view.parent


def _freeze_bounds(op: Operation) -> None:
    """A view keeps its place, even if the index that chose it is overwritten later."""
    for index, value in enumerate(op.operands):
        if index and value is not None and value.mutable:
            op.set_operand(index, pd.assign(value))
