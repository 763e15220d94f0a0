"""Replacing in-place ops by ops that return fresh tensors."""

from irtool.dialects.pd_op.interface import detach, detaches
from irtool.ir import Block, Builder, Operation, Value
from irtool.ir.aliasing import Aliases, written
from irtool.ir.diagnostics import warn
from irtool.ir.inference import expand
from irtool.ir.program import UPDATED, Program
from irtool.ir.regions import add_result, carry, inside
from irtool.passes.pipeline import define_pass


@define_pass("functionalize")
def functionalize(program: Program) -> None:
    """Leave no in-place op. An input X that the program overwrites gets an output X@UPDATED."""
    remove_writes(program)


def remove_writes(program: Program) -> dict[Value, Value]:
    """Functionalize, and return the values that now stand for results which are gone."""
    if not any(op.definition.mutated for op in program.walk()):
        return {}
    aliases = program.analysis(Aliases)
    aliases.require_fitting_reads()
    state = _Functionalizer(aliases)
    inputs, current = program.inputs, dict[Value, Value]()
    state.block(program.block, current)
    program.add_outputs({name + UPDATED: current[value] for name, value in inputs.items() if value in current})
    return state.replaced


class _Functionalizer:
    """Walks in program order, with the newest value of each tensor that has been written, keyed by its root."""

    def __init__(self, aliases: Aliases) -> None:
        self.aliases = aliases
        self.replaced: dict[Value, Value] = {}
        self.roots: dict[Value, Value] = {}  # of the new values, which `aliases` has not seen
        self.views: dict[Value, Value] = {}  # a name -> the `detach` through which it sees its tensor, if any
        self.last_view: dict[Value, Value | None] = {}  # a root -> the view through which it was last written

    def root(self, name: Value) -> Value:
        return self.roots[name] if name in self.roots else self.aliases.root(name)

    def block(self, block: Block, current: dict[Value, Value]) -> None:
        for op in block:
            names = op.operands
            if any(name is not None and self.root(name) in current for name in names):
                with Builder.before(op):
                    op.set_operands([None if name is None else self.read(name, current) for name in names])
            if op.regions:
                self.regions(op, current)
            elif op.definition.aliases:
                self.write(op, names, current)
            elif op.definition.mutated:
                warn(f"{op.name} seems to be in place, but irtool does not know it, and leaves it", op.location)

    def read(self, name: Value, current: dict[Value, Value]) -> Value:
        root = self.root(name)
        if root not in current:
            return name
        view = self.views.get(name)
        return current[root] if view is None or view is self.last_view.get(root) else detach(current[root])

    def write(self, op: Operation, names: tuple[Value | None, ...], current: dict[Value, Value]) -> None:
        definition, old, writes = op.definition, op.results, op.write_count
        new: list[Value | None] = list(old)
        if definition.functional:
            op.redefine(definition.functional)
        else:
            with Builder.before(op):
                new = expand(definition, op.operands, op.params, op.wanted)
        for index, operand in definition.aliases.items():
            name, value = names[operand], new[index]
            if name is None or value is None:
                continue
            view = old[index] if not writes and op.definition.flows and detaches(op) else self.views.get(name)
            if view is not None:
                self.views[old[index]] = self.views[value] = view
            self.roots[value] = self.root(name)
            if writes:
                root = self.root(name)
                current[root], self.last_view[root] = value, view
        if not definition.functional:
            self.replaced |= {result: value for result, value in zip(old, new) if value is not None}
            op.replace(new)

    def regions(self, op: Operation, current: dict[Value, Value]) -> None:
        """Outer tensors that the regions write become results, and in a loop also carried values."""
        roots = dict.fromkeys(self.root(v) for inner in op.walk() for v in written(inner))
        outer = [root for root in roots if not any(inside(root, region) for region in op.regions)]
        if outer and not op.definition.control:
            raise op.error(f"its region overwrites {outer[0]}, and irtool does not know when that region runs")
        entry = {root: current.get(root, root) for root in outer}
        if op.definition.control == "loop":
            entry = {root: carry(op, value) for root, value in entry.items()}
        exits = []
        for region in op.regions:
            current |= entry
            self.block(region, current)
            exits.append([current[root] for root in outer])
        for root, *yielded in zip(outer, *exits):
            current[root] = add_result(op, yielded)
