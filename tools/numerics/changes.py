"""Comparing each change between two programs by itself.

Equal outputs prove little about a change that a later op rounds away, that only meets NaNs, or that
lies in a branch not taken. So the programs are walked back from their outputs in step. Where they
stop being alike, the piece of each that lies between corresponding values is cut out, and the two
pieces are compared on drawn operands.

A rewrite may rely on where its operands come from, as `abs(exp(x)) -> exp(x)` does. So pieces that
differ get more of their context, a few times, before the difference is believed.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal

import attrs
import numpy as np

from irtool.ir import Array, IRError, Operation, TensorType, Value
from irtool.ir.core.diagnostics import note
from irtool.ir.core.graph import Argument
from irtool.ir.core.program import location_of
from irtool.ir.core.regions import links
from irtool.ir.core.traits import ControlFlow, Loop, UsesStack
from irtool.tools.numerics.alignment import Alignment, Trace, data_operands, signature
from irtool.tools.numerics.compare import compare, distance, is_inexact, widened
from irtool.tools.numerics.inputs import Arrays, Style
from irtool.tools.numerics.isolate import Recorder
from irtool.tools.numerics.pair import Pair
from irtool.tools.numerics.pieces import Cutter, Match, Piece
from irtool.tools.numerics.report import Report

Outcome = Literal["agree", "differ", "hidden", "lost", "nothing"]
_CONTEXT = 4  # how many times a piece may grow
_STYLES: Sequence[Style] = ("plain", "small", "wide", "positive", "awkward")


class Changes:
    """The changes between the programs of `pair`, which are functional and agree at `inputs`.

    `diff` compares two programs whole, for pieces that the inputs do not reach.
    """

    def __init__(self, pair: Pair, inputs: Arrays, diff: Callable[[Pair], Report]) -> None:
        self._pair, self._inputs, self._diff = pair, inputs, diff
        self._drawn = pair.source.draws(pair.first)
        self._trace = Trace()
        pair.run_both(inputs, self._trace)
        closeness = max(1e-7, 100 * pair.narrow_epsilon, pair.tolerance or 0)
        self._alignment = Alignment(pair.first, pair.second, self._trace, min(closeness, 0.03))
        self._cutter = Cutter(pair, self._alignment)
        self._agreed: set[object] = set()

    def check(self) -> Report:
        report = Report()
        pending, seen = list(self._starts()), set[Match]()
        while pending and not report.mismatches:
            ours, theirs = match = pending.pop()
            if match in seen or self._alignment.numbers[ours] == self._alignment.numbers[theirs]:
                continue
            seen.add(match)
            sources = self._sources(ours, theirs)
            pending += self._check_piece(match, report) if sources is None else sources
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

    def _check_piece(self, roots: Match, report: Report) -> list[Match]:
        """Compare the pieces that compute `roots`. Gives the values at which they start."""
        piece = Piece(roots, edges=({roots[0]: None}, {roots[1]: None}))
        self._cutter.grow(piece)
        starts = self._cutter.matched_edges(piece)
        if all(value in self._trace.shapes or self._ran(value) for value in roots):
            if self._check_reached(piece, report):
                return self._cutter.matched_edges(piece)  # it may have grown
        elif self._drawn:
            self._check_unreached(piece, report)
        else:
            message = f"the inputs do not reach {_name(roots[0])}, which has changed"
            report.add_note(message, location_of(roots[0]))
        return starts

    def _ran(self, value: Value) -> bool:
        op = value.block.parent if isinstance(value, Argument) else value.op
        if isinstance(value, Argument) and op is not None:
            return value.block.first in self._trace.reached
        return op is None or op in self._trace.reached

    def _check_reached(self, piece: Piece, report: Report) -> bool:
        """Whether the pieces agree."""
        suspect = self._cutter.suspect(piece)
        smallest = Piece(piece.roots, (set(piece.ops[0]), set(piece.ops[1])))
        outcome, problem = self._compare_in_context(piece, suspect, report)
        if outcome == "nothing":
            self._report_nothing(smallest, report)
        elif outcome == "lost":
            root = piece.roots[0]
            message = f"{_name(root)} has changed, and rounding hides all that its operands do"
            report.add_unknown(message, location_of(root))
        elif outcome != "agree":
            self._report_difference(piece, suspect, problem, report)
        return outcome == "agree"

    def _was_finite(self, value: Value) -> bool:
        sample = self._trace.sample(value)
        return sample is None or not sample.size or bool(np.isfinite(sample).any())

    def _report_nothing(self, piece: Piece, report: Report) -> None:
        """The pieces cannot run alone. It is enough if they have agreed in the whole."""
        root = piece.roots[0]
        if not self._was_finite(root) or self._hides_change(piece):
            message = f"{_name(root)} has changed, and no inputs gave numbers to compare there"
            report.add_unknown(message, location_of(root))

    def _report_difference(
        self, piece: Piece, suspect: Match | None, problem: str, report: Report
    ) -> None:
        root = piece.roots[0]
        place = suspect[0] if suspect else root
        if self._drawn and self._was_finite(root) and not suspect:
            # Only drawn operands have shown it so far, and the program may never produce such.
            if self._compare(piece, None, Report(), drawn=False)[0] != "differ":
                message = f"{_name(root)} has changed: on drawn operands its result {problem}"
                hint = "no inputs were found that show this in an output; give some with --input"
                report.add_unknown(message, location_of(root), hint)
                return
        hidden = note(
            f"the outputs do not show it, since it is lost at or after {_name(root)}", None
        )
        report.add_wrong(f"the result of {_name(place)} {problem}", location_of(place), [hidden])

    def _hides_change(self, piece: Piece) -> bool:
        """Does either piece have a kind of op that the other lacks, in a region that never ran?"""
        kinds = [{signature(inner) for op in ops for inner in op.walk()} for ops in piece.ops]
        inner = (inner for ops in piece.ops for op in ops for inner in op.walk())
        idle = {signature(op) for op in inner if op not in self._trace.reached and op.operands}
        return bool(idle & (kinds[0] ^ kinds[1]))

    def _compare_in_context(
        self, piece: Piece, suspect: Match | None, report: Report
    ) -> tuple[Outcome, str]:
        found: tuple[Outcome, str] = ("nothing", "")
        for depth in range(_CONTEXT + 1):
            if depth and not self._cutter.grow(piece):
                break
            latest = self._compare(piece, suspect, report, self._drawn)
            if latest[0] == "agree":
                return latest
            if found[0] == "nothing":
                found = latest
        return found

    def _check_unreached(self, piece: Piece, report: Report) -> None:
        root, worst = piece.roots[0], Report()
        for depth in range(_CONTEXT + 1):
            if depth and not self._cutter.grow(piece):
                break
            found = self._diff_alone(piece)
            if found.verdict == "ok":
                report.include(found)
                return
            worst = worst if worst.mismatches else found
        report.include(worst, f"{_name(root)}, which no inputs reached, was compared alone: ")

    def _diff_alone(self, piece: Piece) -> Report:
        report = Report()
        try:
            pair, leaves = self._cutter.cut(piece, None)
            # A branch that is not taken hands over empty tensors in the place of its values.
            real = {n: v for n, v in leaves.items() if 0 not in self._trace.shapes.get(v, ())}
            return self._diff(attrs.evolve(pair, source=self._cutter.source(real)))
        except IRError as error:
            report.add_unknown(error.diagnostics[0].message, location_of(piece.roots[0]))
        return report

    def _compare(
        self, piece: Piece, suspect: Match | None, report: Report, drawn: bool
    ) -> tuple[Outcome, str]:
        """The pieces on drawn operands, or else on those that they had."""
        try:
            pair, leaves = self._cutter.cut(piece, suspect)
            source = self._cutter.source(leaves)
            key = (str(pair.first), str(pair.second), repr(source.shapes))
            if drawn and not (source.given or pair.first.weights) and key in self._agreed:
                return "agree", ""
            if drawn:
                input_sets = [inputs for inputs, _ in source.styled(pair.first, _STYLES)]
            else:
                input_sets = [{name: self._had[v] for name, v in leaves.items() if v in self._had}]
            outcome = _compare_pieces(pair, input_sets, report, self._cutter.has_lone_values(piece))
        except IRError:  # it starts at a stack, say
            return "nothing", ""
        if outcome[0] == "agree" and drawn:
            self._agreed.add(key)
        return outcome

    @cached_property
    def _had(self) -> dict[Value, Any]:
        recorder = Recorder()
        self._pair.run_both(self._inputs, recorder)
        return recorder.data


def _compare_pieces(
    pair: Pair, input_sets: list[Arrays], report: Report, must_vary: bool
) -> tuple[Outcome, str]:
    """Their output "inner", if any, may differ as long as "result" depends on it and agrees.

    With `must_vary`, a result that is the same for all inputs has lost what it should show.
    """
    results = []
    precisions, inner_problem, sensitive = [], None, False
    for inputs in input_sets:
        expected, actual = pair.run_both(inputs)
        found = pair.compare(inputs, expected, actual, finite_only=True)
        inner = found["inner"].problem if "inner" in found else None
        if found["result"].problem:
            return "differ", inner or found["result"].problem
        if found["result"].compared:
            precisions.append(found["result"].precision)
            results.append(expected["result"])
        if inner and found["result"].compared and not sensitive:
            inner_problem = inner_problem or inner
            sensitive = _is_sensitive(pair, inputs, expected, actual["inner"])
    if inner_problem and not sensitive:
        return "hidden", inner_problem
    if not precisions:
        return "nothing", ""
    if must_vary and "inner" not in pair.first.outputs and _is_constant(results):
        return "lost", ""
    report.add_compared(min(precisions))
    return "agree", ""


def _is_constant(results: list[Array]) -> bool:
    if len(results) < 2 or not is_inexact(results[0]) or not results[0].any():
        return False
    return not any(compare(results[0], other).problem for other in results[1:])


def _is_sensitive(pair: Pair, inputs: Arrays, expected: Arrays, other: Array) -> bool:
    """Would "result" show a random change of "inner" as large as the one that was seen?"""
    inner = expected["inner"]
    if not is_inexact(inner) or inner.shape != other.shape:
        return True
    apart = distance(inner, other)
    size = apart[np.isfinite(apart)].max(initial=0) or 1
    shift = np.random.default_rng(0).uniform(-size, size, inner.shape)
    changed = np.asarray(widened(inner) + shift).astype(inner.dtype)
    observer = _Substitute(pair.first.outputs["inner"], changed)
    try:
        result = pair.source.run(pair.first, inputs, observer=observer)["result"]
    except IRError:
        return True
    noise = pair.noise(inputs)("result")
    return bool(compare(expected["result"], result, pair.tolerance, noise, True).problem)


@attrs.frozen
class _Substitute:
    """An observer that gives one value other data."""

    value: Value
    data: Array

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        pass

    def leave(self, op: Operation, results: Sequence[Any]) -> Sequence[Any]:
        return [self.data if v is self.value else data for v, data in zip(op.results, results)]


def _name(value: Value) -> str:
    return value.op.name if value.op else repr(value)
