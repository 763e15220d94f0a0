"""Cutting, out of two aligned programs, the pieces that compute a pair of values.

A piece starts at values that the other program has too. It holds its own constants and weights.
"""

import attrs

from irtool.ir import Operation, TensorType, Value
from irtool.ir.core.program import Program, input_name
from irtool.ir.core.regions import enclosing, links
from irtool.ir.core.traits import Loop, UsesStack
from irtool.tools.numerics.alignment import Alignment, data_operands, signature
from irtool.tools.numerics.inputs import InputSource
from irtool.tools.numerics.isolate import extract
from irtool.tools.numerics.pair import Pair

Match = tuple[Value, Value]


@attrs.define
class Piece:
    """For each program: the ops that are cut out, and the values at which they start."""

    roots: Match
    ops: tuple[set[Operation], set[Operation]] = attrs.Factory(lambda: (set(), set()))
    edges: tuple[dict[Value, None], dict[Value, None]] = attrs.Factory(lambda: ({}, {}))
    is_reached: bool = True


class Cutter:
    def __init__(self, pair: Pair, alignment: Alignment) -> None:
        self._pair, self._alignment, self._trace = pair, alignment, alignment.trace
        self._varying = {value for program in alignment.programs for value in _varying(program)}
        self._false_starts: set[Value] = set()

    def never_start_at(self, match: Match) -> None:
        self._false_starts.update(match)

    def cut(self, piece: Piece, suspect: Match | None) -> tuple[Pair, dict[str, Value]]:
        """The pieces as programs, and a value of the whole for each of their inputs."""
        leaves: dict[str, Value] = {}
        names: dict[int, str] = {}

        def name_of(value: Value) -> str:
            return names.setdefault(self._alignment.group(value), f"operand {len(names)}")

        programs = []
        for side, whole in enumerate(self._alignment.programs):
            outputs = {"result": piece.roots[side]} | ({"inner": suspect[side]} if suspect else {})
            ops = sorted(piece.ops[side], key=whole.analysis(_positions).__getitem__)
            program, inputs = extract(whole, ops, outputs, name_of)
            programs.append(program)
            leaves = inputs | leaves
        for name, value in leaves.items():  # both take every input, so that one draw serves both
            for program in programs:
                if name not in program.inputs:
                    program.add_input(name, value.type)
        return attrs.evolve(self._pair, first=programs[0], second=programs[1]), leaves

    def source(self, leaves: dict[str, Value]) -> InputSource:
        """Floats are drawn in the shapes that they had. Indices and masks are kept."""
        exact, shapes = self._trace.exact, self._trace.shapes
        return attrs.evolve(
            self._pair.source,
            given={name: exact[v] for name, v in leaves.items() if v in exact},
            shapes={name: shapes[v] for name, v in leaves.items() if v in shapes},
        )

    def suspect(self, piece: Piece) -> Match | None:
        """The first values inside the pieces that like ops read, and that differed in the run."""
        found, (ours, theirs) = None, piece.roots
        while ours.op in piece.ops[0] and theirs.op in piece.ops[1]:
            assert ours.op is not None and theirs.op is not None
            if signature(ours.op) != signature(theirs.op):
                break
            operands = zip(_inputs_of(ours), _inputs_of(theirs))
            apart = [match for match in operands if not self._alignment.correspond(*match)]
            if not apart:
                break
            ours, theirs = apart[0]
            shapes = self._trace.shapes
            if ours in self._varying and ours in shapes and shapes[ours] == shapes.get(theirs):
                found = (ours, theirs) if ours.dtype is theirs.dtype else found
        return found

    def has_lone_values(self, piece: Piece) -> bool:
        """Does each piece compute, from its operands, a float that the other program lacks?"""

        def is_lone(value: Value) -> bool:
            varies = value in self._varying and value.type.differentiable
            return varies and not self._alignment.is_shared(value)

        return all(any(is_lone(v) for op in ops for v in op.results) for ops in piece.ops)

    def can_grow(self, value: Value) -> bool:
        op = value.op
        return op is not None and not op.definition.input_name and not op.definition.has(UsesStack)

    def _can_take(self, piece: Piece, value: Value) -> bool:
        """A branch that ran hands over placeholders for the values of the one that did not."""
        op = value.op
        if not piece.is_reached and op is not None and op.regions and op in self._trace.reached:
            return False
        return self.can_grow(value)

    def grow(self, piece: Piece) -> bool:
        """Take in the op behind each start, and then go on until the starts correspond."""
        before = len(piece.ops[0]) + len(piece.ops[1])
        for side in (0, 1):
            self._take(piece, side, list(piece.edges[side]))
        group = self._alignment.group
        while True:
            groups = [{group(value) for value in edge} for edge in piece.edges]
            lone = [
                (group(value), side, value)
                for side, edge in enumerate(piece.edges)
                for value in edge
                if group(value) not in groups[1 - side] and self._can_take(piece, value)
                if any(other < group(value) for other in groups[1 - side])
            ]
            if not lone:
                return len(piece.ops[0]) + len(piece.ops[1]) > before
            _, side, latest = max(lone, key=lambda entry: entry[0])
            self._take(piece, side, [latest])

    def _take(self, piece: Piece, side: int, values: list[Value]) -> None:
        """Add the ops of `values`, and those of constants and unshared values behind them."""
        ops, edge = piece.ops[side], piece.edges[side]
        pending = [value.op for value in values if self._can_take(piece, value)]
        while pending:
            op = pending.pop()
            assert op is not None
            if op in ops:
                continue
            ops.add(op)
            for result in op.results:
                edge.pop(result, None)
            for value in data_operands(op):
                if sharers := _stack_sharers(value, op):
                    pending += sharers
                elif self._can_take(piece, value) and not self._is_start(value):
                    pending.append(value.op)
                elif value.op not in ops and value in self._varying:
                    edge[value] = None

    def _is_start(self, value: Value) -> bool:
        if value in self._false_starts or not isinstance(value.type, TensorType):
            return False
        return value in self._varying and self._alignment.is_shared(value)

    def matched_edges(self, piece: Piece) -> list[Match]:
        group = self._alignment.group
        ours, theirs = ({group(value): value for value in edge} for edge in piece.edges)
        matches = [(v, theirs[group(v)]) for v in piece.edges[0] if group(v) in theirs]
        return matches + [(ours[group(v)], v) for v in piece.edges[1] if group(v) in ours]


def _inputs_of(value: Value) -> list[Value]:
    """The operands that the value is computed from: of a loop, only its own initial value."""
    op = value.op
    assert op is not None
    if op.definition.has(Loop):
        return [v for v in links(op)[value.index].sources if v in op.operands][:1]
    return data_operands(op)[: len(op.operands)]


def _positions(program: Program) -> dict[Operation, int]:
    return {op: position for position, op in enumerate(program.walk())}


def _stack_sharers(value: Value, reader: Operation) -> list[Operation]:
    """A stack cannot be an input. A piece takes the op that makes it, and all that use it."""
    maker = value.op
    if maker is None or maker.operands or maker.block is not reader.block:
        return []
    if not maker.definition.has(UsesStack):
        return []
    users = (user for result in maker.results for user in result.uses)
    return [maker, *(op for user in users for op in enclosing(user) if op.block is maker.block)]


def _varying(program: Program) -> set[Value]:
    """The values whose elements depend on more than constants, shapes and weights."""
    found: set[Value] = set(program.block.arguments)
    for op in program.walk():
        found.update(argument for region in op.regions for argument in region.arguments)
        if op.definition.input_name:
            varies = input_name(op.result) not in program.weights
        else:
            varies = op.has_effects or any(value in found for value in data_operands(op))
        if varies:
            found.update(op.results)
    return found
