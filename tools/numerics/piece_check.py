"""Judging one change between two programs, by the two pieces that hold it.

A rewrite may rely on where its operands come from, as `abs(exp(x)) -> exp(x)` does. So pieces that
differ get more of their context, a few times, before the difference is believed.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from irtool.ir import IRError, Value
from irtool.ir.core.diagnostics import note
from irtool.ir.core.graph import Argument
from irtool.ir.core.program import location_of
from irtool.tools.numerics.alignment import Trace, signature
from irtool.tools.numerics.inputs import Arrays, InputSource
from irtool.tools.numerics.isolate import Recorder
from irtool.tools.numerics.landmarks import landmarks
from irtool.tools.numerics.outcome import Outcome, compare_pieces
from irtool.tools.numerics.pair import Pair
from irtool.tools.numerics.pieces import Cutter, Match, Piece
from irtool.tools.numerics.report import Report
from irtool.tools.numerics.styles import Style

_CONTEXT = 4  # how many times a piece may grow
_STYLES: Sequence[Style] = ("plain", "small", "wide", "positive", "awkward")


class PieceCheck:
    """`trace` has seen both programs run on `inputs`. `diff` compares two programs whole."""

    def __init__(
        self,
        pair: Pair,
        inputs: Arrays,
        cutter: Cutter,
        trace: Trace,
        diff: Callable[[Pair], Report],
    ) -> None:
        self._pair, self._inputs, self._diff = pair, inputs, diff
        self._cutter, self._trace = cutter, trace
        self._drawn = pair.source.draws(pair.first)
        self._agreed: set[object] = set()

    def check(self, roots: Match, report: Report) -> list[Match]:
        """Compare the pieces that compute `roots`. Gives the values at which they start."""
        is_reached = all(value in self._trace.shapes or self._ran(value) for value in roots)
        piece = Piece(roots, edges=({roots[0]: None}, {roots[1]: None}), is_reached=is_reached)
        self._cutter.grow(piece)
        starts = self._cutter.matched_edges(piece)
        if is_reached:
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
        computing = (op for op in inner if op.operands and not op.definition.terminator)
        idle = {signature(op) for op in computing if op not in self._trace.reached}
        return bool(idle & (kinds[0] ^ kinds[1]))

    def _compare_in_context(
        self, piece: Piece, suspect: Match | None, report: Report
    ) -> tuple[Outcome, str]:
        found: tuple[Outcome, str] = ("nothing", "")
        for depth in range(_CONTEXT + 1):
            if depth and not self._cutter.grow(piece):
                break
            latest = self._compare(piece, suspect, report, self._drawn)
            # A context that gives only zeros would hide any difference.
            if latest[0] == "agree" or (latest[0] == "zeros" and found[0] != "differ"):
                return "agree", ""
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
            # The result of a branch may be a placeholder, whose shape means nothing.
            real = {name: v for name, v in leaves.items() if not (v.op and v.op.regions)}
            source = self._cutter.source(real)
            # The whole may tie their sizes together, so these are not varied one by one.
            drawn = source.draw(pair.first)
            source = attrs.evolve(source, shapes={name: drawn[name].shape for name in leaves})
            return self._diff(attrs.evolve(pair, source=source))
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
                input_sets = _draw_operands(pair, source)
            else:
                input_sets = [{name: self._had[v] for name, v in leaves.items() if v in self._had}]
            outcome = compare_pieces(pair, input_sets, report, self._cutter.has_lone_values(piece))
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


def _draw_operands(pair: Pair, source: InputSource) -> list[Arrays]:
    styles = [*_STYLES, *landmarks(pair.first, pair.second)]
    return [inputs for inputs, _ in source.styled(pair.first, styles)]


def _name(value: Value) -> str:
    return value.op.name if value.op else repr(value)
