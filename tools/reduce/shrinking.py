"""Shrinking a program for as long as it stays interesting.

This is delta debugging. Each move edits some ops: first half of those that it applies to, then a
quarter, and so on down to one. An edit is kept if the program gets smaller and stays interesting.
The moves are repeated until none of them helps.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import attrs

from irtool.dialects.formats.files import parse
from irtool.ir import Builder, IRError, Operation, TensorType, Type, Value, VecType
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import handling
from irtool.ir.core.program import Program
from irtool.ir.core.regions import enclosing, inline
from irtool.ir.core.traits import ControlFlow
from irtool.passes.manager import apply
from irtool.passes.pipeline import Pass
from irtool.passes.transforms.cleanup import dce

Edit = Callable[[Program], None]


@attrs.frozen
class _Move:
    select: Callable[[Program], list[Operation]]
    change: Callable[[Program, Sequence[Operation]], None]
    in_groups: bool = False  # otherwise it is tried on one op at a time

    def apply(self, part: slice, program: Program) -> None:
        self.change(program, self.select(program)[part])


def reduce(
    program: Program,
    interesting: Callable[[Program], bool],
    on_progress: Callable[[Program, int], None] | None = None,
) -> Program:
    """The smallest interesting program found. `on_progress` gets the best yet, and the tries."""
    best, seen = program, {str(program)}

    def improve(edit: Edit) -> bool:
        nonlocal best
        candidate = _edited(best, edit)
        if candidate is None or _size(candidate) >= _size(best) or (text := str(candidate)) in seen:
            return False
        seen.add(text)
        if found := interesting(candidate):
            best = candidate
        if on_progress:
            on_progress(best, len(seen) - 1)
        return found

    def sweep(move: _Move, width: int) -> None:
        """From the back, so that a success leaves the earlier positions as they were."""
        end = len(move.select(best))
        while end > 0:
            improve(partial(move.apply, slice(max(end - width, 0), end)))
            end = min(end - width, len(move.select(best)))

    while True:
        size = _size(best)
        improve(lambda _: None)  # only removes dead code
        for move in _MOVES:
            width = max(len(move.select(best)) // 2, 1) if move.in_groups else 1
            while width:
                sweep(move, width)
                width //= 2
        if _size(best) == size:
            return best


def _size(program: Program) -> tuple[int, int, int]:
    ops = list(program.walk())
    return sum(bool(op.regions) for op in ops), len(_computing(program)), len(ops)


def _edited(program: Program, edit: Edit) -> Program | None:
    """The edited program as it reads back from its text; None if it is not valid."""

    def change(copy: Program) -> None:
        edit(copy)
        if not _outputs(copy):
            raise IRError("no output is left")
        dce(copy, inputs=True)

    try:
        with handling(lambda _: None):
            edited = apply(program, Pass("reduce", change, "rewrite", ""))
            candidate = parse(str(edited), name="<candidate>")
    except IRError:
        return None
    candidate.weights = {
        name: data for name, data in program.weights.items() if name in candidate.inputs
    }
    return candidate


def _outputs(program: Program) -> list[Operation]:
    return [op for op in program.block if op.definition.output_name]


def _computing(program: Program) -> list[Operation]:
    """All ops but inputs, outputs, terminators and constants."""
    return [
        op
        for op in program.walk()
        if op.operands and not (op.definition.output_name or op.definition.terminator)
    ]


def _with_regions(program: Program) -> list[Operation]:
    return [op for op in program.walk() if op.definition.has(ControlFlow)]


def _fresh_names(program: Program, stem: str) -> Iterator[str]:
    taken = {*program.inputs, *program.outputs}
    return (name for number in itertools.count() if (name := f"{stem}{number}") not in taken)


def _drop_outputs(program: Program, ops: Sequence[Operation]) -> None:
    for op in ops:
        op.replace(op.operands)


def _cut(program: Program, ops: Sequence[Operation]) -> None:
    """Remove ops. What they gave becomes an input."""
    names = _fresh_names(program, "in")

    def fresh(type: Type) -> Value:
        if isinstance(type, VecType):
            return basis().pack([fresh(element) for element in type.elements])
        return basis().input(next(names), type, False)

    for op in reversed(ops):
        with Builder.before(list(enclosing(op))[-1]):
            op.replace([fresh(result.type) if result.uses else None for result in op.results])


def _cut_tail(program: Program, ops: Sequence[Operation]) -> None:
    """As `_cut`, but the values that only these ops read replace their outputs."""
    read = dict.fromkeys(value for op in ops for value in op.operands if value is not None)
    users = {user for op in ops for result in op.results for user in result.uses}
    _drop_outputs(program, [op for op in _outputs(program) if op in users])
    _cut(program, ops)
    left = [
        v for v in read if v.op and v.op.block is program.block and v.op.operands and not v.uses
    ]
    tensors = [value for value in left if isinstance(value.type, TensorType)]
    program.add_outputs(dict(zip(_fresh_names(program, "out"), tensors)))


def _bypass(program: Program, ops: Sequence[Operation]) -> None:
    """Replace each result by an operand of its type."""
    for op in ops:
        by_type = {value.type: value for value in reversed(op.operands) if value is not None}
        op.replace([by_type.get(result.type) for result in op.results])


def _flatten(choice: int, program: Program, ops: Sequence[Operation]) -> None:
    """Put one branch, or one trip of a loop, in the place of the op."""
    for op in ops:
        region = op.regions[choice % len(op.regions)]
        for argument, initial in zip(region.arguments, op.operands[1:]):
            assert initial is not None
            argument.replace_uses(initial)
        yielded = inline(region, op)
        op.replace(yielded[len(yielded) - len(op.results) :])


_MOVES = [
    _Move(_outputs, _drop_outputs, in_groups=True),
    _Move(_computing, _cut_tail, in_groups=True),
    _Move(_with_regions, partial(_flatten, 0)),
    _Move(_with_regions, partial(_flatten, 1)),
    _Move(_computing, _cut, in_groups=True),
    _Move(_computing, _bypass),
]
