"""Which ops and values a program's outputs and effects depend on, and removing the rest.

Marking starts at the outputs, at the writes to inputs and at the ops with effects, and goes from
each op to its operands. Further edges lead from a tensor to its writes, from a stack to its pushes
and pops, and from a result of a branch or a loop to the values that flow into it.
"""

from collections import defaultdict
from collections.abc import Container

from irtool.ir.analysis.aliasing import Aliases, written
from irtool.ir.core.graph import Operation, Value, stack_of
from irtool.ir.core.program import Program, input_name, output_name
from irtool.ir.core.regions import drop_results, links
from irtool.ir.core.traits import ControlFlow, Effects, GradientOf, RewindsDraws, UsesStack
from irtool.ir.core.types import NULL, ArrayType, Type, VecType
from irtool.ir.ops.constants import constant

Node = Operation | Value | None


def _is_essential(op: Operation, keep_draws: bool) -> bool:
    """Must it run even if nothing reads its results?

    Writes and stack ops matter only if their target is read.
    """
    definition = op.definition
    if definition.has(UsesStack) or definition.input_name or not op.has_own_effects:
        return False
    may_draw = definition.known and op.results and not definition.output_name
    if keep_draws or not may_draw:
        return True
    return all(value is None or constant(value) is not None for value in op.operands)


def _is_only_an_effect(unknown: Operation) -> bool:
    """An op with no results is there for what it does, unless it ends an unknown op's region."""
    return not unknown.results and (unknown.parent is None or unknown.parent.definition.known)


def _possibly_written(unknown: Operation) -> list[Value]:
    """Every operand of an op whose name ends in `_`, and a tensor array or a stack of any op."""
    found = []
    pending = [
        value
        for index, value in enumerate(unknown.operands)
        if value is not None and (index in unknown.definition.mutated or _is_container(value.type))
    ]
    while pending:
        found.append(value := pending.pop())
        if isinstance(value.type, VecType) and value.op:
            pending += [part for part in value.op.operands if part is not None]
    return found


def _is_container(type: Type) -> bool:
    return isinstance(type, ArrayType) or type.text.startswith("cf.")


class Liveness:
    """`x in liveness` for an op or a value. A branch or a loop may have only some results live.

    An unused random op is live, since dropping it would change the numbers that later ones draw.
    Without `keep_draws`, that does not keep its operands alive. Without `keep_unknown`, an unknown
    op is live only if its results, or the tensors that it may write, are, or if it has no results.
    """

    def __init__(
        self, program: Program, keep_draws: bool = True, keep_unknown: bool = True
    ) -> None:
        self._aliases = program.analysis(Aliases)
        # What is live along with an op or a value, besides the op's operands or the value's op.
        self._implied: dict[object, list[Node]] = defaultdict(list)
        self._linked: set[tuple[Operation, int]] = set()  # operands that only a live result needs
        self._live: set[Node] = set()
        pending: list[Node] = list(program.outputs.values())
        keep_draws = keep_draws or any(op.definition.has(RewindsDraws) for op in program.walk())
        for op in program.walk():
            definition = op.definition
            if op.regions or op.block is not program.block:
                self._note_regions(op)
            if definition.has(Effects) or definition.aliases:
                writes_input = self._note_effects(op)
                counts = keep_unknown or definition.known or _is_only_an_effect(op)
                if writes_input or (counts and _is_essential(op, keep_draws)):
                    pending.append(op)
        self._mark(pending)

    def _note_regions(self, op: Operation) -> None:
        implied = self._implied
        if op.parent:
            implied[op].append(op.parent)
        for region in op.regions:
            for argument in region.arguments:
                implied[argument].append(op)
            if not op.definition.has(ControlFlow):
                implied[op] += region
            elif region.terminator:
                implied[op].append(region.terminator)
        if op.definition.has(ControlFlow):
            for link in links(op):
                self._linked.update(link.positions)
                for target in link.targets:
                    implied[target] += [*link.sources, *link.targets]

    def _note_effects(self, op: Operation) -> bool:
        """Make a write live with its tensor, and a stack op with its stack.

        Returns whether the op writes an input.
        """
        implied, root = self._implied, self._aliases.root
        if op.definition.has(UsesStack) and isinstance(stack := stack_of(op), Operation | Value):
            implied[op].append(stack)
            implied[stack].append(op)
        for result in op.results:
            if root(result) is not result:
                implied[result].append(root(result))
        targets = list(map(root, written(op) if op.definition.known else _possibly_written(op)))
        for target in targets:
            implied[target].append(op)
        return any(input_name(target) is not None for target in targets)

    def _mark(self, pending: list[Node]) -> None:
        live, implied, linked = self._live, self._implied, self._linked
        while pending:
            node = pending.pop()
            if node is None or node in live:
                continue
            live.add(node)
            if node in implied:
                pending += implied[node]
            if isinstance(node, Value):
                pending.append(node.op)
            elif linked:
                pending += [v for i, v in enumerate(node.operands) if (node, i) not in linked]
            else:
                pending += node.operands

    def __contains__(self, node: object) -> bool:
        return node in self._live


def remove_dead(program: Program, inputs: bool = False) -> None:
    """Erase what is not live; with `inputs`, also inputs, and the random ops that read them."""
    _erase_dead(program, Liveness(program, keep_draws=not inputs), inputs)


def without_unneeded_unknown_ops(program: Program) -> Program:
    """The program itself if irtool knows all its ops, and else a copy of what its outputs need."""
    if all(op.definition.known for op in program.walk()):
        return program
    copy = program.clone()
    copy.mark_outputs()
    _erase_dead(copy, Liveness(copy, keep_draws=False, keep_unknown=False), inputs=False)
    return copy


def _erase_dead(program: Program, live: Liveness, inputs: bool) -> None:
    dead, gradients = [], []
    for op in list(program.walk()):
        if op not in live and (inputs or not op.definition.input_name):
            op.set_operands(())  # first, since dead values may feed each other round a loop
            dead.append(op)
        elif op.regions and op.definition.has(ControlFlow):
            if unused := {result.index for result in op.results if result not in live}:
                drop_results(op, unused)
        elif op.definition.has(GradientOf):
            gradients.append(op)
    for op in reversed(dead):
        op.erase()
    for op in gradients:
        for result in op.results:
            if not result.uses:
                result.type, result.printed = NULL, None
    if inputs:
        program.block.arguments = [
            argument for argument in program.block.arguments if argument in live
        ]
    program.block.changed()


def only_outputs(program: Program, names: Container[str]) -> Program:
    """A copy that computes just some of the outputs. It still declares every input."""
    copy = program.clone()
    copy.mark_outputs()
    for op in copy.block:
        if op.definition.output_name and output_name(op) not in names:
            op.replace(op.operands)
    remove_dead(copy)
    return copy
