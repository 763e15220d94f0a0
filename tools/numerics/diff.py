"""Do two programs compute the same?

There are three looks, each of which sees what the one before may miss:

1. The outputs, on inputs of several sizes and styles, in the programs' own dtypes.
2. The outputs in float64, where a small change is no longer hidden by rounding.
3. Each change by itself: see `changes`.
"""

from collections.abc import Callable, Iterator, Mapping

import attrs
import numpy as np

from irtool.ir import Array, IRError
from irtool.ir.analysis.aliasing import Aliases
from irtool.ir.analysis.liveness import only_outputs
from irtool.ir.core.diagnostics import Diagnostic, handling, listing, note, plural
from irtool.ir.core.program import UPDATED, Program, location_of
from irtool.passes.manager import apply
from irtool.tools.numerics.alignment import Alignment, Trace
from irtool.tools.numerics.changes import Changes
from irtool.tools.numerics.compare import Agreement, is_inexact
from irtool.tools.numerics.inputs import Arrays, InputSource, Run
from irtool.tools.numerics.landmarks import landmarks
from irtool.tools.numerics.pair import Pair
from irtool.tools.numerics.precision import in_float64, narrow_epsilon, widened_inputs
from irtool.tools.numerics.report import Report, can_run, needing_inputs
from irtool.tools.numerics.rounding import EPSILONS
from irtool.tools.numerics.styles import Style

_FEW_OPS = 100
_MODERATE = (0.01, 8)  # the largest element of an input that suits float16


def diff_programs(
    first: Program,
    second: Program,
    source: InputSource,
    tolerance: float | None = None,
    extra_outputs: bool = False,
) -> Report:
    """With `extra_outputs`, the second program may have more outputs than the first."""
    report = Report()
    if extra_outputs:
        second = _without_extras(second, first)
    if all([can_run(first, report), can_run(second, report)]):
        with handling(lambda _: None), np.errstate(all="ignore"), needing_inputs(report):
            _diff(Pair(first, second, source, tolerance), extra_outputs, report)
    return report


def _without_extras(program: Program, reference: Program) -> Program:
    """Without the outputs that `reference` lacks, and the inputs that only those need."""
    outputs, inputs = reference.outputs, reference.inputs
    kept = [name for name in program.outputs if name in outputs or name.endswith(UPDATED)]
    if len(kept) == len(program.outputs):
        return program
    program = only_outputs(program, set(kept))
    for name, value in program.inputs.items():
        if name not in inputs and value.op and not value.uses:
            value.op.erase()
    return program


class Outputs:
    """Gathers the comparisons of a program's outputs over several sets of inputs."""

    def __init__(self, program: Program, report: Report) -> None:
        self._program, self._report = program, report
        self._precisions: dict[str, float] = {}

    def add(
        self,
        found: Mapping[str, Agreement],
        inputs: Arrays,
        blame: Callable[[str, Agreement], list[Diagnostic]],
        prefix: str = "",
    ) -> None:
        """`blame` gives notes on an output that differs."""
        for name, agreement in found.items():
            if agreement.problem:
                notes = [*blame(name, agreement), *inputs_note(self._program, inputs)]
                message = f"{prefix}the output '{name}' {agreement.problem}"
                self._report.add_wrong(message, self._program.location, notes)
                return
            if agreement.compared:  # exact zeros have a precision of 0, which says nothing
                known = (agreement.precision, self._precisions.get(name, 0))
                self._precisions[name] = min(filter(None, known), default=0)

    def finish(self, sets: int) -> None:
        """Report the precision, and the outputs that were never compared."""
        for name, value in self._program.outputs.items():
            if name in self._precisions:
                self._report.add_compared(self._precisions[name])
            else:
                message = f"the output '{name}' held only NaNs, so it was not compared"
                hint = "give other inputs; `irtool run --check-nan` finds the op that makes them"
                self._report.add_unknown(message, location_of(value), hint)
        self._report.summary = f"same results on {plural(sets, 'set')} of inputs"


def inputs_note(program: Program, inputs: Arrays) -> list[Diagnostic]:
    shown = [f"{name}={_brief(x)}" for name, x in inputs.items() if name not in program.weights]
    return [note(f"with the inputs {listing(shown, 6)}", None)] if shown else []


def _brief(array: Array) -> str:
    shape = "x".join(map(str, array.shape))
    if array.size > 6:
        return f"({shape})"
    text = np.array2string(array, precision=4, separator=",")
    return f"{' '.join(text.split())} ({shape or 'scalar'})"


def _diff(pair: Pair, extra_outputs: bool, report: Report) -> None:
    # What the programs leave in their inputs counts too, as their `X@UPDATED` outputs.
    pairs = [pair]
    if _writes_inputs(pair.first) or _writes_inputs(pair.second):
        first, second = (apply(program, "functionalize") for program in (pair.first, pair.second))
        pairs.append(attrs.evolve(pair, first=first, second=second))
    ours, theirs = pairs[-1].first.outputs, pairs[-1].second.outputs
    lone = [name for name in ours if name not in theirs]
    added = [name for name in theirs if name not in ours]
    lone += [name for name in added if not extra_outputs or name.endswith(UPDATED)]
    if lone:
        message = f"only one of them has the output {listing(map(repr, lone))}"
        report.add_wrong(message, pair.first.location)
        return
    outputs, sets, identical = Outputs(pairs[-1].first, report), 0, _identical(pair)
    # With a tolerance, a pass may choose narrower floats, which have a narrower range too.
    narrows = bool(pair.tolerance) and narrow_epsilon(pair.second) > narrow_epsilon(pair.first)
    if narrows:
        message = "the other has narrower floats, so very large and small inputs were not drawn"
        report.add_note(message, None)
    same_sizes: list[tuple[Arrays, int]] = []  # with the number of outputs that are not finite
    for inputs, expected in _runs(pair, identical):
        if sets and narrows and not _is_moderate(inputs, pair.source):
            continue
        sets += 1
        for each in pairs:
            _compare(each, inputs, expected if each is pair else None, outputs, report)
            if report.mismatches:
                return
        if not same_sizes or _shapes(inputs) == _shapes(same_sizes[0][0]):
            same_sizes.append((inputs, sum(not np.isfinite(y).all() for y in expected.values())))
    if not identical:
        _compare_other_seeds(pair, same_sizes[0][0], outputs, report)
        _compare_empty(pair, report)
        if not report.mismatches:
            _look_closer(pair, same_sizes, outputs, report)
    outputs.finish(sets)


def _runs(pair: Pair, identical: bool) -> Iterator[Run]:
    """A small program is cheap to run, so it also gets inputs that are aimed at the change."""
    yield from pair.source.variations(pair.first)
    is_small = sum(1 for _ in pair.first.walk()) <= _FEW_OPS
    if is_small and not identical and pair.source.draws(pair.first):
        styles: list[Style] = ["wide", "integers", "awkward", *landmarks(pair.first, pair.second)]
        yield from pair.source.styled(pair.first, styles, repeat=True)


def _compare_other_seeds(pair: Pair, inputs: Arrays, outputs: Outputs, report: Report) -> None:
    for other in pair.reseeded(inputs):
        if not report.mismatches:
            _compare(other, inputs, None, outputs, report, f"with the seed {other.source.seed}, ")


def _compare_empty(pair: Pair, report: Report) -> None:
    """Empty outputs agree trivially, so they do not count as compared. Many ops refuse them."""
    for inputs, expected in pair.source.emptied(pair.first) if not report.mismatches else ():
        try:
            _compare(
                pair, inputs, expected, Outputs(pair.first, report), report, "with sizes of 0, "
            )
        except IRError as error:
            fault = error.diagnostics[0]
            report.add_note(f"only the first runs with sizes of 0: {fault.message}", fault.location)


def _look_closer(
    pair: Pair, input_sets: list[tuple[Arrays, int]], outputs: Outputs, report: Report
) -> None:
    ours, theirs = narrow_epsilon(pair.first), narrow_epsilon(pair.second)
    epsilon = max(pair.narrow_epsilon, ours, theirs)
    if pair.tolerance is None and theirs > max(ours, EPSILONS["float32"]):
        message = "the other rounds to fewer digits, which neither the outputs nor float64 show"
        report.add_unknown(message, pair.second.location, "if that is meant, give --tolerance")
    try:
        first, second = (in_float64(p) for p in (pair.first, pair.second))
        wide = attrs.evolve(pair, first=first, second=second, narrow_epsilon=epsilon)
        for inputs, _ in input_sets if epsilon > pair.narrow_epsilon else ():
            _compare(wide, widened_inputs(inputs), None, outputs, report, "computed in float64, ")
            if report.mismatches:
                return
        best_first = sorted(input_sets, key=lambda entry: entry[1])
        report.include(_check_changes(wide, [inputs for inputs, _ in best_first[:3]]))
    except IRError as error:
        message = f"the changes could not be compared in float64: {error.diagnostics[0].message}"
        report.add_unknown(message, error.diagnostics[0].location)


def _check_changes(pair: Pair, input_sets: list[Arrays]) -> Report:
    """Other inputs are tried for as long as some change could not be compared."""
    report = Changes(pair, widened_inputs(input_sets[0]), _diff_pieces).check()
    for inputs in input_sets[1:]:
        if report.verdict != "unknown":
            break
        again = Changes(pair, widened_inputs(inputs), _diff_pieces).check()
        still_open = {gap.location for gap in again.gaps}
        again.gaps = [gap for gap in report.gaps if gap.location in still_open]
        report = again
    return report


def _diff_pieces(pair: Pair) -> Report:
    report = Report()
    _diff(pair, False, report)
    return report


def _compare(
    pair: Pair,
    inputs: Arrays,
    expected: Arrays | None,
    outputs: Outputs,
    report: Report,
    prefix: str = "",
) -> None:
    expected = pair.source.run(pair.first, inputs) if expected is None else expected
    try:
        actual = pair.run_second(inputs)
    except IRError as error:
        if prefix:  # it has run on the usual inputs, in its own dtypes
            raise
        message = f"only the first runs; the other fails: {error.diagnostics[0].message}"
        report.add_wrong(message, pair.first.location, inputs_note(pair.first, inputs))
        return

    def blame(name: str, agreement: Agreement) -> list[Diagnostic]:
        return _parting(pair, inputs, name, min(agreement.error / 30, 1e-4))

    outputs.add(pair.compare(inputs, expected, actual), inputs, blame, prefix)


def _parting(pair: Pair, inputs: Arrays, output: str, closeness: float) -> list[Diagnostic]:
    trace = Trace()
    try:
        pair.run_both(inputs, trace)
    except IRError:  # an op that no shared output needs has failed
        return []
    alignment = Alignment(pair.first, pair.second, trace, closeness)
    ours, theirs = (alignment.culprit(p.outputs[output]) for p in (pair.first, pair.second))
    notes = [note(f"they first part at {ours.name}", ours.location)] if ours else []
    if theirs and not theirs.definition.input_name and (not ours or ours.name != theirs.name):
        notes.append(note(f"the other has {theirs.name}", theirs.location))
    return notes


def _identical(pair: Pair) -> bool:
    numbers = Alignment(pair.first, pair.second, Trace(), 0).numbers
    if any(op.write_count for program in (pair.first, pair.second) for op in program.walk()):
        return False
    theirs = pair.second.outputs
    return all(numbers[v] == numbers[theirs[name]] for name, v in pair.first.outputs.items())


def _is_moderate(inputs: Arrays, source: InputSource) -> bool:
    drawn = [x for name, x in inputs.items() if name not in source.given and is_inexact(x)]
    low, high = _MODERATE
    return all(low <= np.abs(x).max() <= high for x in drawn if x.size)


def _shapes(inputs: Arrays) -> list[tuple[int, ...]]:
    return [array.shape for array in inputs.values()]


def _writes_inputs(program: Program) -> bool:
    return any(map(program.analysis(Aliases).writes, program.inputs.values()))
