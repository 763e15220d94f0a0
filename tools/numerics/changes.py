"""Comparing each change between two programs by itself.

Equal outputs prove little about a change that a later op rounds away, that only meets NaNs, or that
lies in a branch not taken. So the programs are walked back from their outputs in step. Where they
stop being alike, the piece of each that lies between corresponding values is cut out, and the two
pieces are compared on drawn operands.
"""

from collections.abc import Callable, Iterator

from irtool.ir import TensorType, Value
from irtool.ir.core.regions import links
from irtool.ir.core.traits import ControlFlow, Loop, UsesStack
from irtool.tools.numerics.alignment import Alignment, Trace, data_operands, signature
from irtool.tools.numerics.inputs import Arrays
from irtool.tools.numerics.pair import Pair
from irtool.tools.numerics.piece_check import PieceCheck
from irtool.tools.numerics.pieces import Cutter, Match
from irtool.tools.numerics.report import Report


class Changes:
    """The changes between the programs of `pair`, which are functional and agree at `inputs`.

    `diff` compares two programs whole, for pieces that the inputs do not reach.
    """

    def __init__(self, pair: Pair, inputs: Arrays, diff: Callable[[Pair], Report]) -> None:
        self._trace = Trace()
        pair.run_both(inputs, self._trace)
        closeness = max(1e-7, 100 * pair.narrow_epsilon, pair.tolerance or 0)
        self._alignment = Alignment(pair.first, pair.second, self._trace, min(closeness, 0.03))
        self._cutter = Cutter(pair, self._alignment)
        self._pieces = PieceCheck(pair, inputs, self._cutter, self._trace, diff)

    def check(self) -> Report:
        report, seen = Report(), set[Match]()
        retried: set[tuple[Match, Match]] = set()
        # Each match comes with the roots of the piece that starts at it, if there is one.
        pending: list[tuple[Match, Match | None]] = [(match, None) for match in self._starts()]
        while pending and not report.mismatches:
            match, reader = pending.pop()
            ours, theirs = match
            if match in seen or self._alignment.numbers[ours] == self._alignment.numbers[theirs]:
                continue
            seen.add(match)
            sources = self._sources(ours, theirs)
            if sources is not None:
                pending += [(source, None) for source in sources]
                continue
            found = Report()
            starts = self._pieces.check(match, found)
            if found.verdict != "ok" and reader and (match, reader) not in retried:
                # The two may have been equal by chance, as x and clip(x) are. Cut further back.
                self._cutter.never_start_at(match)
                retried.add((match, reader))
                seen -= {match, reader}
                pending = [entry for entry in pending if entry[1] != reader] + [(reader, None)]
                continue
            report.include(found)
            pending += [(start, match) for start in starts]
        return report

    def _starts(self) -> Iterator[Match]:
        first, second = self._alignment.programs
        theirs = second.outputs
        yield from ((value, theirs[n]) for n, value in first.outputs.items() if n in theirs)
        pushes = [
            [op for op in program.walk() if op.definition.has(UsesStack) and op.operands[1:]]
            for program in (first, second)
        ]
        for ops in zip(*pushes):
            for match in zip(*(data_operands(op)[1:] for op in ops)):
                if self._alignment.correspond(*match):
                    yield match

    def _sources(self, ours: Value, theirs: Value) -> list[Match] | None:
        """What else must agree, if like ops compute the two values from corresponding ones."""
        first, second = ours.op, theirs.op
        if not (self._cutter.can_grow(ours) or self._cutter.can_grow(theirs)):
            return []
        if first is None or second is None:
            return None
        if first.definition is second.definition and first.definition.has(ControlFlow):
            return self._through_regions(ours, theirs)
        if first.regions or signature(first) != signature(second) or ours.index != theirs.index:
            return None
        matches = list(zip(data_operands(first), data_operands(second)))
        # A vec has no sample, and is judged by its parts.
        for index, (a, b) in enumerate(matches):
            if not isinstance(a.type, TensorType) and self._sources(a, b) is not None:
                self._alignment.join(*matches[index])
        alike = all(self._alignment.correspond(*match) for match in matches)
        return matches if alike and first.definition.input_name is None else None

    def _through_regions(self, ours: Value, theirs: Value) -> list[Match] | None:
        first, second = ours.op, theirs.op
        assert first is not None and second is not None
        ends = [(links(first)[ours.index], links(second)[theirs.index])]
        conditions = [(first, second)]
        if first.definition.has(Loop):
            if len(first.results) == len(second.results):
                ends = list(zip(links(first), links(second)))
            else:
                by_group = {self._alignment.group(link.targets[0]): link for link in links(second)}
                groups = [(link, self._alignment.group(link.targets[0])) for link in links(first)]
                ends += [(link, by_group[group]) for link, group in groups if group in by_group]
            last = (first.regions[0].terminator, second.regions[0].terminator)
            assert last[0] is not None and last[1] is not None
            conditions.append((last[0], last[1]))
        matches = [(data_operands(a)[0], data_operands(b)[0]) for a, b in conditions]
        matches += [match for a, b in ends for match in zip(a.sources, b.sources)]
        sampled = [match for match in matches if all(v in self._trace.shapes for v in match)]
        if not all(self._alignment.correspond(*match) for match in sampled):
            return None
        for a, b in ends:
            self._alignment.join(a.targets[-1], b.targets[-1])
        return matches
