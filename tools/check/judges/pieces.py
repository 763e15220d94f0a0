"""Cutting two aligned programs into the pieces by which they differ.

The programs are walked back from their outputs in step. Where the same op computes both values of a
pair from corresponding operands, the walk goes on to those. Elsewhere it cuts out a piece of each
program, back to values that have partners. If all pieces agree, so do the programs, by induction.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import attrs

from irtool.dialects.cf import pushed
from irtool.ir import IRError, Operation, TensorType, Value
from irtool.ir.core.graph import Argument, defining_op
from irtool.ir.core.program import Program, input_name
from irtool.ir.core.regions import captured, enclosing, inside, links, values_read
from irtool.ir.core.traits import ControlFlow, GradientOf, Loop, UsesStack
from irtool.ir.core.types import compatible
from irtool.tools.check.engine.steps import (
    Slice,
    add_outputs,
    is_tensor_like,
    position_of,
    signature,
    tapped_at,
    with_leaves,
)
from irtool.tools.check.judges.alignment import Alignment

RESULT, INNER, OPERAND = "result", "inner", "operand"
"""The outputs of a piece's programs. Only the first has the operands that its context computes."""

_NEAR = 4  # ops between two leaves, such that one is better computed from the other than drawn


class Pair(NamedTuple):
    """A value of the first program, and one of the second that should equal it."""

    ours: Value
    theirs: Value


@attrs.frozen(slots=False, eq=False)
class Piece:
    """What each program does to get from the `leaves`, values of the first, to its root.

    `inner` is a pair inside that is known to differ, though the roots may agree.
    """

    roots: Pair
    slices: tuple[Slice, Slice]
    leaves: list[Value]
    places: Mapping[Value, int]  # for the leaves of both slices, their place among `leaves`
    inner: Pair | None = None

    @property
    def op(self) -> Operation | None:
        """The op that a message names."""
        shown = self.inner or self.roots
        if shown.ours.op in self.slices[0].ops or self.inner:
            return shown.ours.op or shown.theirs.op
        return shown.theirs.op or shown.ours.op

    @property
    def tap(self) -> tuple[Operation | None, list[Value]]:
        return tapped_at(self.slices[0].program, (self.roots.ours, *self.leaves)), self.leaves

    def walk(self) -> Iterator[Operation]:
        return (op for each in self.slices for op in each.walk())

    @cached_property
    def key(self) -> object:
        """Equal for pieces that do the same."""
        described = (
            each.structure(self.places, [root, *([self.inner[side]] if self.inner else [])])
            for side, (each, root) in enumerate(zip(self.slices, self.roots))
        )
        return (*(leaf.type for leaf in self.leaves), *described)

    @property
    def has_computed_leaves(self) -> bool:
        return any(input_name(leaf) is None for leaf in self.leaves)

    def programs(
        self, context: Slice | None = None, sizes: Mapping[int, int] | None = None
    ) -> tuple[Program, Program]:
        """With a context, both begin with its ops, and take its leaves."""
        built = []
        for side, each in enumerate(self.slices):
            program, copies = with_leaves(context.leaves if context else self.leaves, sizes or {})
            if context:
                context.copied(program, copies, bool(sizes))
            own = {leaf: copies[self.leaves[self.places[leaf]]] for leaf in each.leaves}
            own |= copies if side == 0 else {}
            each.copied(program, own, bool(sizes))
            outputs = {RESULT: own[self.roots[side]]}
            if self.inner:
                outputs[f"{INNER} {side}"] = own[self.inner[side]]
            if context and side == 0:
                outputs |= {f"{OPERAND} {i}": copies[leaf] for i, leaf in enumerate(self.leaves)}
            add_outputs(program, outputs)
            built.append(program)
        return built[0], built[1]

    def contexts(self, varying: set[Value]) -> Iterator[Slice]:
        """Ever more of the ops that compute the leaves. The first has just those between leaves."""
        program, seen = self.slices[0].program, []
        for depth in (0, 1, 2, 4, 8):
            taken = _ops_between(self.leaves, bool(depth)) | _ops_behind(self.leaves, depth)
            is_weightless = not depth  # a rewrite may also rely on the weights

            def is_leaf(
                value: Value, ops: set[Operation] = taken, drawn: bool = is_weightless
            ) -> bool:
                if (name := input_name(value)) is not None and not drawn:
                    return name not in program.weights
                return value in varying and value.op not in ops

            context = Slice.behind(program, self.leaves, is_leaf)
            if (context.ops or not depth) and context.ops not in seen:
                seen.append(context.ops)
                yield context


def _can_take(op: Operation | None) -> bool:
    return op is not None and not (op.definition.input_name or op.has_own_effects)


def _ops_behind(values: Sequence[Value], depth: int) -> set[Operation]:
    found: set[Operation] = set()
    for _ in range(depth):
        ops = {op for value in values if (op := value.op) and _can_take(op)} - found
        found |= ops
        values = [value for op in ops for value in values_read(op)]
    return found


def _ops_between(leaves: Sequence[Value], through_gradients: bool) -> set[Operation]:
    """Those on short paths from one float leaf to another.

    A cotangent is better drawn, since the gradient op that gives it may give zeros.
    """
    found: set[Operation] = set()
    ends = set(leaves)

    def leads_to_leaf(value: Value, steps: int) -> bool:
        op = value.op
        if op is None or not steps or op.regions or not _can_take(op):
            return False
        if op.definition.has(GradientOf) and not through_gradients:
            return False
        ways = [v in ends or leads_to_leaf(v, steps - 1) for v in op.data_operands]
        found.update([op] if any(ways) else [])
        return any(ways)

    for leaf in leaves:
        if leaf.type.differentiable:
            leads_to_leaf(leaf, _NEAR)
    return found


class Walk:
    """Finds the pieces behind some pairs. A pair that proves false is dissolved in its readers."""

    def __init__(self, alignment: Alignment) -> None:
        self._alignment = alignment
        self._readers: dict[Pair, dict[Pair, None]] = defaultdict(dict)
        self._seen: set[Pair] = set()
        self.dissolved: dict[Value, Pair] = {}  # by the value of the second program

    def dissolve(self, pair: Pair) -> list[Pair]:
        """No piece starts at it any more. Gives the pairs that must be cut again."""
        self.dissolved[pair.theirs] = pair
        self._seen -= {pair, *self._readers[pair]}
        return list(self._readers[pair])

    def dissolved_in(self, piece: Piece) -> list[Pair]:
        results = (result for op in piece.slices[1].walk() for result in op.results)
        inner = (v for v in (*results, *piece.slices[1].leaves) if v is not piece.roots.theirs)
        return [self.dissolved[value] for value in inner if value in self.dissolved]

    def pieces(self, starts: Iterable[Pair]) -> Iterator[Piece | Pair]:
        """A pair stands for itself if no piece can be cut there."""
        pending = list(starts)
        while pending:
            pair = pending.pop()
            if pair in self._seen or self._alignment.are_identical(*pair):
                continue
            self._seen.add(pair)
            sources = self._sources(pair)
            if sources is None or any(self._is_dissolved(source) for source in sources):
                try:
                    piece, sources = self._cut(pair)
                except IRError:
                    yield pair
                    continue
                yield piece
            for source in sources:
                self._readers[source][pair] = None
            pending += sources

    def _is_dissolved(self, pair: Pair) -> bool:
        return self.dissolved.get(pair.theirs) == pair

    def _sources(self, pair: Pair) -> list[Pair] | None:
        """What else must agree, if like ops compute the two values from corresponding ones."""
        alignment, (ours, theirs) = self._alignment, pair
        if isinstance(theirs, Argument) and alignment.partner(theirs) is ours:
            return []  # the walk through its loop has taken what flows into it
        found = self._operand_pairs(pair)
        if found is None:
            return None
        if any(map(self._is_conditional, found)):
            return None
        verdicts = [alignment.correspond(*each) for each in found]
        tensors_unseen = [
            each
            for each, verdict in zip(found, verdicts)
            if verdict is None and each.theirs not in alignment.sketch.shapes
        ]
        assert ours.op is not None
        # With no data to go by, two operands that are not alike may as well have been swapped.
        if False in verdicts or (len(tensors_unseen) > 1 and not ours.op.regions):
            return None
        if ours.op.definition.has(Loop) and theirs.op:
            for arguments in zip(ours.op.regions[0].arguments, theirs.op.regions[0].arguments):
                alignment.assume(*arguments)
        return found

    def _is_conditional(self, pair: Pair) -> bool:
        """A value inside a region need equal one outside only when that region runs."""
        is_deeper = _depth(pair.theirs) > _depth(pair.ours)
        return is_deeper and not self._alignment.is_congruent(*pair)

    def _operand_pairs(self, pair: Pair) -> list[Pair] | None:
        first, second = pair.ours.op, pair.theirs.op
        if first and second and _is_branch(first) and second.definition.has(UsesStack):
            return _saved_pairs(first, pair)
        if first is None or second is None or first.definition is not second.definition:
            return None
        if first.definition.input_name or not (first.operands or first.regions):
            return None
        if first.definition.has(UsesStack):
            return _pushed_pairs(pair)
        if signature(first) != signature(second) or pair.ours.index != pair.theirs.index:
            return None
        if first.regions:
            return self._through_regions(pair) if first.definition.has(ControlFlow) else None
        found = []
        for ours, theirs in zip(first.operands, second.operands):
            if ours is None or theirs is None:
                if ours is not theirs:
                    return None
            elif self._is_changed_constant(ours, theirs) or not compatible(ours.type, theirs.type):
                return None
            else:
                found.append(Pair(ours, theirs))
        return found

    def _is_changed_constant(self, ours: Value, theirs: Value) -> bool:
        """Such as a threshold. Only the op that reads it tells how much the change matters."""
        alignment = self._alignment
        is_constant = ours not in alignment.varying or theirs not in alignment.varying
        return is_constant and not alignment.is_congruent(ours, theirs)

    def _through_regions(self, pair: Pair) -> list[Pair] | None:
        first, second = pair.ours.op, pair.theirs.op
        assert first is not None and second is not None
        if len(first.results) != len(second.results) or self._has_hoisted(first, second):
            return None
        conditions, ends = [(first, second)], list(zip(links(first), links(second)))
        if first.definition.has(Loop):
            last = first.regions[0].terminator, second.regions[0].terminator
            assert last[0] is not None and last[1] is not None
            conditions.append((last[0], last[1]))
        else:
            ends = [ends[pair.ours.index]]
        found = [Pair(a.data_operands[0], b.data_operands[0]) for a, b in conditions if a.operands]
        found += [Pair(*sources) for a, b in ends for sources in zip(a.sources, b.sources)]
        return found if all(compatible(a.type, b.type) for a, b in found) else None

    def _has_hoisted(self, first: Operation, second: Operation) -> bool:
        """An op that was moved out of a region may fail where that region does not run."""
        alignment = self._alignment
        for value in captured(second):
            if value in alignment.varying and is_tensor_like(value):
                partner = alignment.partner(value)
                if partner is None or any(inside(partner, region) for region in first.regions):
                    return True
        return False

    def _cut(self, roots: Pair) -> tuple[Piece, list[Pair]]:
        alignment = self._alignment
        position = partial(position_of, alignment.first)

        def is_start(theirs: Value) -> bool:
            partner = alignment.partner(theirs)
            if partner is None or theirs not in alignment.varying:
                return False
            if alignment.are_identical(partner, theirs):
                return True
            is_earlier = position(partner) < position(roots.ours) or partner.op is None
            return is_earlier and theirs is not roots.theirs and theirs not in self.dissolved

        second = Slice.behind(alignment.second, [roots.theirs], is_start)
        starts = [Pair(self._partner(leaf), leaf) for leaf in second.leaves]
        if roots in starts:
            raise IRError("the pair would be its own proof")
        wanted = {alignment.numbers[start.ours] for start in starts}
        avoided = {pair.ours for pair in self.dissolved.values()} | {roots.ours}

        def is_leaf(ours: Value) -> bool:
            if alignment.numbers[ours] in wanted:
                return True
            is_input = input_name(ours) is not None
            is_shared = alignment.is_shared(ours) and ours not in avoided
            return ours in alignment.varying and (is_input or is_shared)

        first = Slice.behind(alignment.first, [roots.ours], is_leaf)
        leaves: dict[int, Value] = {}
        for leaf in (*first.leaves, *(start.ours for start in starts)):
            leaves.setdefault(alignment.numbers[leaf], leaf)
        if not all(map(is_tensor_like, (*leaves.values(), *roots))):
            raise IRError("a piece starts and ends at tensors")
        place = {number: index for index, number in enumerate(leaves)}
        places = {leaf: place[alignment.numbers[leaf]] for leaf in first.leaves}
        places |= {theirs: place[alignment.numbers[ours]] for ours, theirs in starts}
        piece = Piece(roots, (first, second), list(leaves.values()), places)
        return attrs.evolve(piece, inner=self._inner(piece)), starts

    def _partner(self, leaf: Value) -> Value:
        partner = self._alignment.partner(leaf)
        if partner is None:
            raise IRError(f"the first program has nothing like {leaf}")
        return partner

    def _inner(self, piece: Piece) -> Pair | None:
        """The first pair whose elements like ops read, and that differs."""
        ops = [set(each.ops) for each in piece.slices]
        present = [
            {*each.leaves, *(r for op in each.ops for r in op.results)} for each in piece.slices
        ]

        def is_usable(pair: Pair) -> bool:
            is_alike = compatible(pair.ours.type, pair.theirs.type) and isinstance(
                pair.ours.type, TensorType
            )
            varies = pair.ours in self._alignment.varying
            return is_alike and varies and all(v in there for v, there in zip(pair, present))

        def innermost(pair: Pair) -> Pair | None:
            found = pair if pair != piece.roots and is_usable(pair) else None
            while pair.ours.op in ops[0] and pair.theirs.op in ops[1]:
                assert pair.ours.op is not None
                for_shape = {*pair.ours.op.operands} - {*pair.ours.op.data_operands}
                read = (p for p in self._operand_pairs(pair) or () if p.ours not in for_shape)
                apart = list(filter(self._differs, read))
                if not apart:
                    break
                pair = apart[0]
                found = pair if is_usable(pair) else found
            return found

        read = {value for op in piece.slices[1].walk() for value in op.data_operands}
        dissolved = (pair for pair in self.dissolved_in(piece) if pair.theirs in read)
        return next(filter(None, map(innermost, [piece.roots, *dissolved])), None)

    def _differs(self, pair: Pair) -> bool:
        return self._is_dissolved(pair) or self._alignment.correspond(*pair) is False


def _depth(value: Value) -> int:
    op = defining_op(value)
    return 0 if op is None else len(list(enclosing(op))) - (value.op is not None)


def _is_branch(op: Operation) -> bool:
    return op.definition.has(ControlFlow) and not op.definition.has(Loop) and bool(op.operands)


def _pushed(popped: Value) -> Value | None:
    assert popped.op is not None
    sources = pushed(popped.op) if popped.op.operands and is_tensor_like(popped) else []
    is_clear = popped.index < len(sources) and len(sources[popped.index]) == 1
    return sources[popped.index][0] if is_clear else None


def _pushed_pairs(pair: Pair) -> list[Pair] | None:
    """Two pops give what was pushed. That the trips are in step shows in the outputs."""
    ours, theirs = map(_pushed, pair)
    return None if ours is None or theirs is None else [Pair(ours, theirs)]


def _saved_pairs(branch: Operation, pair: Pair) -> list[Pair] | None:
    """One program hands a value over as a further result of its branch, and one on a stack."""
    theirs = _pushed(pair.theirs)
    if theirs is None or theirs.op is None:
        return None
    other = theirs.op.parent
    if other is None or other.definition is not branch.definition:
        return None
    side = next(index for index, region in enumerate(other.regions) if region is theirs.op.block)
    ours = list(links(branch))[pair.ours.index].sources[side]
    return [Pair(branch.data_operands[0], other.data_operands[0]), Pair(ours, theirs)]
