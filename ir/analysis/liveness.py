"""Which ops and values a program's outputs and effects depend on, and removing the rest."""

from collections import defaultdict
from collections.abc import Container

from irtool.ir.analysis.aliasing import Aliases, written
from irtool.ir.core.graph import Argument, Operation, Value, stack_of
from irtool.ir.core.program import Program, input_name, output_name
from irtool.ir.core.regions import Link, drop_results, links
from irtool.ir.core.traits import ControlFlow, GradientOf, UsesStack
from irtool.ir.core.types import NULL, ArrayType, Type, VecType
from irtool.ir.ops.constants import constant


def _is_essential(op: Operation, keep_draws: bool) -> bool:
    """Must it run even if nothing reads its results? Writes and stack ops matter only if their target is read."""
    definition = op.definition
    if definition.has(UsesStack) or definition.input_name or not op.has_own_effects:
        return False
    draws = definition.known and op.results and not definition.output_name
    return keep_draws or not (
        draws and any(value is not None and constant(value) is None for value in op.operands)
    )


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
    op is live only if its results, or the tensors that it may write, are.
    """

    def __init__(
        self, program: Program, keep_draws: bool = True, keep_unknown: bool = True
    ) -> None:
        aliases = program.analysis(Aliases)
        touching: dict[object, list[Operation]] = defaultdict(list)
        link_of: dict[Value, Link] = {}
        linked: set[tuple[Operation, int]] = set()
        pending: list[Operation | Value] = list(program.outputs.values())
        for op in program.walk():
            if op.definition.has(UsesStack):
                touching[stack_of(op)].append(op)
            for link in links(op) if op.definition.has(ControlFlow) else ():
                link_of |= dict.fromkeys(link.targets, link)
                linked.update(link.positions)
            targets = written(op) if op.definition.known else _possibly_written(op)
            roots = list(map(aliases.root, targets))
            if not op.definition.known:
                for root in roots:
                    touching[root].append(op)
            essential = _is_essential(op, keep_draws) and (keep_unknown or op.definition.known)
            if essential or any(input_name(root) is not None for root in roots):
                pending.append(op)
        self._live: set[Operation | Value] = set()
        while pending:
            node = pending.pop()
            if node in self._live:
                continue
            self._live.add(node)
            if isinstance(node, Value):
                root, owner = (
                    aliases.root(node),
                    node.block.parent if isinstance(node, Argument) else node.op,
                )
                pending += [write.op for write in aliases.writes(root)] if root is node else [root]
                pending += [owner] if owner else []
                pending += touching.pop(node, [])
                pending += (
                    [*link_of[node].sources, *link_of[node].targets] if node in link_of else []
                )
                continue
            pending += [
                v
                for index, v in enumerate(node.operands)
                if v is not None and (node, index) not in linked
            ]
            pending += [end for region in node.regions if (end := region.terminator)]
            pending += [node.parent] if node.parent else []
            if node.definition.has(UsesStack):
                pending += touching.pop(stack_of(node), [])
            if node.regions and not node.definition.has(ControlFlow):
                pending += [inner for region in node.regions for inner in region]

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
    ops = list(program.walk())
    for op in ops:
        if op not in live and not op.definition.input_name:
            op.set_operands(())  # first, since dead values may feed each other round a loop
        elif op.definition.has(ControlFlow) and (
            dead := {i for i, result in enumerate(op.results) if result not in live}
        ):
            drop_results(op, dead)
    for op in reversed(ops):
        if op not in live and (inputs or not op.definition.input_name):
            op.erase()
        elif op.definition.has(GradientOf):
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
