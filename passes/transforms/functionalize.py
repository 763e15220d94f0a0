"""Replacing in-place ops by ops that return fresh tensors."""

from collections.abc import Iterator

import attrs

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.program.interface import detaches, with_data
from irtool.ir import Block, Builder, Operation, Value
from irtool.ir.analysis.aliasing import Aliases, combined_tensors, written
from irtool.ir.core.diagnostics import warn
from irtool.ir.core.program import UPDATED, Program
from irtool.ir.core.regions import add_results, carry, inside
from irtool.ir.core.traits import ControlFlow, Loop
from irtool.ir.ops.expansion import expand
from irtool.passes.pipeline import define_pass


@define_pass("functionalize")
def functionalize(program: Program, *, views: bool = False) -> None:
    """Leave no in-place op. An input X that the program overwrites gets an output X@UPDATED.

    views: as in eager mode, a write shows through reshape, slice, transpose and the like
    """
    if views:
        from irtool.passes.views.materialize import materialize_views  # it loads many ops

        materialize_views(program)
    remove_writes(program)


def remove_writes(program: Program) -> dict[Value, Value]:
    """Functionalize, and return the values that now stand for results which are gone."""
    if not any(op.definition.mutated for op in program.walk()):
        return {}
    program.analysis(Aliases).require_fitting_reads()
    state = _Functionalizer()
    state.block(program.block)
    inputs = {name: state.newest(value) for name, value in program.inputs.items()}
    before = program.inputs
    updated = {name: value for name, value in inputs.items() if value is not before[name]}
    program.add_outputs({name + UPDATED: value for name, value in updated.items()})
    return state.replaced


@attrs.define
class _Tensor:
    """The views of one tensor that are in scope, and the last write through any of them."""

    views: dict[Value, int]  # the number of writes that each has seen
    writes: int = 0
    data: Value | None = None


class _Functionalizer:
    """Walks in program order, with the newest value of each written tensor.

    `detach` makes a view: a name that shares the tensor's data, but has a gradient of its own. So
    the newest value is kept for each view, keyed by its first name. A view catches up with writes
    through other views when it is read.
    """

    def __init__(self) -> None:
        self.replaced: dict[Value, Value] = {}
        self.current: dict[Value, Value] = {}
        self.views: dict[Value, Value] = {}  # a later name -> the first name of its view
        self.tensors: dict[Value, _Tensor] = {}  # for the views of tensors that have several

    def view(self, name: Value) -> Value:
        return self.views.get(name, name)

    def newest(self, name: Value) -> Value:
        view = self.view(name)
        tensor = self.tensors.get(view)
        if tensor and tensor.views[view] < tensor.writes:
            assert tensor.data is not None and tensor.data.op is not None
            with Builder.after(tensor.data.op):
                self.update(view, with_data(self.current.get(view, view), tensor.data))
        return self.current.get(view, name)

    def update(self, view: Value, value: Value) -> None:
        self.current[view] = value
        if tensor := self.tensors.get(view):
            tensor.views[view] = tensor.writes

    def block(self, block: Block) -> None:
        opened = []
        for op in block:
            names = op.operands
            newest = tuple([None if name is None else self.newest(name) for name in names])
            if newest != names:
                op.set_operands(newest)
            if op.regions:
                self.regions(op)
            elif op.definition is pd.share_data_ and detaches(op) and names[0] is not None:
                op.redefine(pd.share_data)
                source = self.view(names[0])
                tensor = self.tensors.setdefault(source, _Tensor({source: 0}))
                tensor.views[op.result] = tensor.writes
                self.tensors[op.result] = tensor
                opened.append(op.result)
            elif op.definition.aliases:
                self.write(op, names)
            elif op.definition.mutated:
                message = (
                    f"{op.name} seems to be in place, but irtool does not know it, and leaves it"
                )
                warn(message, op.location)
        for view in opened:
            del self.tensors.pop(view).views[view]

    def write(self, op: Operation, names: tuple[Value | None, ...]) -> None:
        definition, old, writes = op.definition, op.results, op.write_count
        new: list[Value | None] = list(old)
        if definition.functional:
            op.redefine(definition.functional)
        else:
            with Builder.before(op):
                new = expand(definition, op.operands, op.params, op.wanted)
                # A result that is just an operand needs a name of its own.
                new = [pd.assign(v) if v is not None and v in op.operands else v for v in new]
        stores = [(names[operand], new[index]) for index, operand in definition.aliases.items()]
        for name, value in [*stores, *self.stores_through_vecs(op, stores)]:
            if name is None or value is None:
                continue
            view = self.views[value] = self.view(name)
            if writes:
                if tensor := self.tensors.get(view):
                    tensor.writes, tensor.data = tensor.writes + 1, value
                self.update(view, value)
        if not definition.functional:
            self.replaced |= {result: value for result, value in zip(old, new) if value is not None}
            op.replace(new)

    def stores_through_vecs(
        self, op: Operation, stores: list[tuple[Value | None, Value | None]]
    ) -> Iterator[tuple[Value, Value]]:
        """Each tensor that an overwritten vec was combined from, and its new value."""
        for name, value in stores:
            tensors = [] if name is None else combined_tensors(self.view(name))
            if tensors and value is not None:
                with Builder.after(op):
                    parts = unpack(value)
                yield from zip(tensors, parts)

    def views_written_in(self, op: Operation) -> list[Value]:
        """All views of the tensors that the op's regions overwrite."""
        origins: dict[Value, Value] = {}  # an in-place result -> the start of its chain
        for inner in op.walk():
            for result in inner.results:
                if (source := result.alias_of) is not None:
                    origins[result] = origins.get(source, source)
        views: dict[Value, object] = {}
        for inner in op.walk():
            for name in written(inner):
                view = self.view(origins.get(name, name))
                if view not in views:
                    views |= self.tensors[view].views if view in self.tensors else {view: None}
        return list(views)

    def regions(self, op: Operation) -> None:
        """Outer tensors that the regions write become results, and in a loop are carried too."""
        views = self.views_written_in(op)
        outer = [view for view in views if not any(inside(view, region) for region in op.regions)]
        if outer and not op.definition.has(ControlFlow):
            raise op.error(
                f"its region overwrites {outer[0]}, and irtool does not know when that region runs"
            )
        entry = {view: self.newest(view) for view in outer}
        if op.definition.has(Loop):
            entry = {view: carry(op, value) for view, value in entry.items()}
        exits = []
        for region in op.regions:
            for view, value in entry.items():
                self.update(view, value)
            self.block(region)
            exits.append([self.newest(view) for view in outer])
        for view, result in zip(outer, add_results(op, exits) if outer else ()):
            self.update(view, result)
