"""Which tensors of a program would be views of which, in eager mode."""

from collections import defaultdict
from typing import NamedTuple

from irtool.dialects import pd
from irtool.ir import Builder, Operation, TensorType, Value
from irtool.ir.analysis.aliasing import Aliases, written
from irtool.ir.analysis.same_shape import symbolic_shape
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import IRError, note
from irtool.ir.core.program import Program
from irtool.ir.core.sizes import symbols_of
from irtool.ir.core.traits import Retypes
from irtool.ir.core.types import compatible
from irtool.passes.views.rules import VIEW_RULES, Layout, contiguous


class View(NamedTuple):
    op: Operation
    source: Value  # the name that it is taken from, which may be a detached one
    parent: Value  # the first name of that tensor
    base: Value  # that of the tensor which owns the memory


class Families:
    """Tensors are given by their first names. A base and all its views are a family."""

    def __init__(self, program: Program) -> None:
        aliases = program.analysis(Aliases)
        self.root = aliases.root
        self.views: dict[Value, View] = {}
        self._children: dict[Value, list[Value]] = defaultdict(list)
        self._layouts: dict[Value, Layout] = {}
        self._doubts: dict[Value, tuple[str, Operation]] = {}
        for op in program.walk():
            self._visit(op)

    def base(self, name: Value) -> Value:
        root = self.root(name)
        return self.views[root].base if root in self.views else root

    def targets(self, op: Operation) -> list[Value]:
        """The tensors whose data the op overwrites.

        `reshape_` and its like change only a layout.
        """
        return [] if op.definition.functional in VIEW_RULES else list(map(self.root, written(op)))

    def require_traceable(self, view: Value) -> None:
        """Fail if a write must pass between a view and its parent, and irtool cannot tell how."""
        if view in self._doubts:
            reason, cause = self._doubts[view]
            op = self.views[view].op
            message = f"a write may show through this {op.name}, but {reason}"
            notes = [] if cause is op else [note(f"{cause.name} is here", cause.location)]
            raise IRError(message, op.location, notes=notes)

    def _visit(self, op: Operation) -> None:
        source = op.operands[0] if op.operands else None
        rule = VIEW_RULES.get(op.definition.out_of_place)
        if op.definition.has(Retypes) and (rule or _changes_type(op)):
            for tensor in map(self.root, written(op)):
                for view in [tensor, *self._children[tensor]]:
                    self._doubts[view] = ("its layout changes in place", op)
        if rule is None or source is None or not isinstance(source.type, TensorType):
            return
        parent = self.root(source)
        if source.type.dims is None or op.result.tensor.dims is None:
            if not op.definition.functional:
                self._doubts[op.result] = ("a rank is not known; use specialize", op)
                self._add_view(op, source)
            return
        shape = symbolic_shape(op.result)
        layout = self._layouts.get(parent) or contiguous(symbolic_shape(source))
        strides = rule.strides(op, layout, shape)
        if op.definition.functional:
            self._layouts[parent] = contiguous(shape) if strides is None else Layout(shape, strides)
            return
        if strides is None:
            if not any(symbol.nameless for symbol in symbols_of([*shape, *layout.shape])):
                return
            self._doubts[op.result] = ("its sizes decide whether it copies; use specialize", op)
        if op.definition is pd.as_strided and not self._is_whole_memory(parent):
            self._doubts[op.result] = ("it reads the memory behind another view", op)
        self._layouts[op.result] = contiguous(shape) if strides is None else Layout(shape, strides)
        self._add_view(op, source)

    def _add_view(self, op: Operation, source: Value) -> None:
        parent = self.root(source)
        self.views[op.result] = View(op, source, parent, self.base(parent))
        self._children[parent].append(op.result)

    def _is_whole_memory(self, tensor: Value) -> bool:
        while view := self.views.get(tensor):
            if view.op.definition not in (pd.reshape, pd.flatten, pd.view_shape, pd.share_data):
                return False
            tensor = view.parent
        return True


def _changes_type(op: Operation) -> bool:
    pairs = ((result.alias_of, result) for result in op.results)
    return any(old is not None and not compatible(old.type, new.type) for old, new in pairs)


def unbind_as_slices(program: Program) -> None:
    """The parts of `unbind` are views, which is what slices are too."""
    for op in [op for op in program.walk() if op.definition is pd.unbind]:
        (whole,) = op.operands
        assert whole is not None
        axis = op.params["axis"] % whole.ndim
        for part in [part for user in op.result.uses for part in user.results]:
            if source := basis().element_source(part):
                start = source[1]
                with Builder.before(op):
                    view = pd.slice(whole, [start], [start + 1], axes=[axis], decrease_axis=[axis])
                view.name = part.name
                part.replace_uses(view)
