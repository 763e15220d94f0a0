"""The pass `check-views`: where do eager mode and the static graph read different data?"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from irtool.ir import Array, Operation, Value, constant
from irtool.ir.analysis.aliasing import Aliases
from irtool.ir.core.diagnostics import Diagnostic, IRError, note
from irtool.ir.core.program import Program, describe, input_name
from irtool.ir.core.regions import enclosing, in_other_branch, inside
from irtool.ir.core.traits import Loop, MovesElements
from irtool.ir.ops.kernels import bind
from irtool.ir.ops.tables import KERNELS
from irtool.passes.pipeline import define_pass
from irtool.passes.views.families import Families, unbind_as_slices

_MAX_COMPARED = 1 << 22
"""Views of a larger tensor are taken to overlap."""
_HINT = "--pass='functionalize{views=true}' gives the program its eager meaning"


@define_pass("check-views", "check")
def check_views(program: Program) -> None:
    """Fail where a write through one view of a tensor would show through another in eager mode."""
    program = program.clone()
    program.mark_outputs()
    unbind_as_slices(program)
    if faults := list(_Checker(program).faults()):
        raise IRError.of(faults)


class _Checker:
    def __init__(self, program: Program) -> None:
        self.families = families = Families(program)
        self.order = program.analysis(Aliases).order
        self.reads: dict[Value, list[tuple[Operation, Value]]] = defaultdict(list)  # by base
        self.places: dict[Value, Array | None] = {}
        for op in self.order:
            for value in op.data_operands:
                self.reads[families.base(value)].append((op, value))

    def faults(self) -> Iterator[Diagnostic]:
        families = self.families
        viewed = {view.base for view in families.views.values()}
        for write in self.order:
            for target in families.targets(write):
                base = families.base(target)
                if base in viewed and (fault := self._fault(write, target, base)):
                    yield fault

    def _fault(self, write: Operation, target: Value, base: Value) -> Diagnostic | None:
        message = f"{write.name} overwrites {describe(target)}, which in eager mode also changes"
        for reader, value in self.reads[base]:
            tensor = self.families.root(value)
            if tensor is target or not self._may_follow(reader, write, tensor):
                continue
            is_view_op = bool(reader.results) and reader.result in self.families.views
            if self._overlap(target, reader.result if is_view_op else tensor):
                missed = f"{reader.name} reads it here, and sees the old data"
                message += f" {describe(value)}"
                notes = [note(missed, reader.location)]
                return Diagnostic("error", message, write.location, _HINT, notes)
        if target is not base and input_name(base) is not None:
            message += f" the input {describe(base)}"
            return Diagnostic("error", message, write.location, _HINT)
        return None

    def _may_follow(self, reader: Operation, write: Operation, tensor: Value) -> bool:
        """Can the write happen between the making of the tensor and this read of it?"""
        loops = {outer for outer in enclosing(write) if outer.definition.has(Loop)}
        for loop in loops.intersection(enclosing(reader)):
            if not inside(tensor, loop.regions[0]):
                return True
        made = self.order[tensor.op] if tensor.op else -1
        between = made < self.order[write] < self.order[reader]
        return between and not in_other_branch(write, reader)

    def _overlap(self, a: Value, b: Value) -> bool:
        first, second = self._places(a), self._places(b)
        return first is None or second is None or bool(np.isin(first, second).any())

    def _places(self, tensor: Value) -> Array | None:
        """Which elements of its base a tensor holds, if that is known ahead of a run."""
        chain = [tensor]
        while chain[-1] not in self.places and chain[-1] in self.families.views:
            chain.append(self.families.views[chain[-1]].parent)
        for link in reversed(chain):
            if link not in self.places:
                self.places[link] = self._derive_places(link)
        return self.places[tensor]

    def _derive_places(self, tensor: Value) -> Array | None:
        view = self.families.views.get(tensor)
        if view is None:
            small = tensor.type.static and tensor.tensor.size <= _MAX_COMPARED
            return np.arange(tensor.tensor.size).reshape(tensor.shape) if small else None
        bounds = [constant(value) for value in view.op.operands[1:] if value is not None]
        operands = [self.places[view.parent], *bounds]
        source, definition = view.op.operands[0], view.op.definition
        picks = definition in KERNELS and definition.has(MovesElements)
        same_width = source is not None and source.dtype is tensor.dtype
        if not (picks and same_width) or any(data is None for data in operands):
            return None
        places: Array = bind(view.op)(operands)[0]
        return places
