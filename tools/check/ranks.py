"""Do the ranks together compute what the single-device program does?

The verdict rests on the global outputs, and on what the programs leave in their inputs. Simulated
ranks are compared in float64 too, where rounding hides less.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import attrs
import numpy as np

from irtool.ir import Array
from irtool.ir.core.diagnostics import listing, note
from irtool.ir.core.program import Program
from irtool.passes.transforms.functionalize import remove_writes
from irtool.tools.backends.ranks.ranks import Arrays, Ranks, ReplicasDifferError
from irtool.tools.backends.ranks.simulation import simulate
from irtool.tools.check.backend import runs_for_backend
from irtool.tools.check.engine.compare import (
    Agreement,
    Rounding,
    compare,
    is_inexact,
    magnitude,
    relative_error,
)
from irtool.tools.check.engine.comparison import rounding_of_constants, unit_for
from irtool.tools.check.engine.evidence import Evidence, inputs_note
from irtool.tools.check.engine.forms import (
    can_run,
    draws_otherwise,
    functional,
    in_float64,
    with_constants_moved,
)
from irtool.tools.check.engine.inputs import InputSource, Schedule
from irtool.tools.check.engine.outputs import Outputs
from irtool.tools.check.engine.reference import Reference, for_long_sums
from irtool.tools.check.engine.report import Finding, Report
from irtool.tools.check.engine.session import checking
from irtool.tools.check.engine.values import Kind, Trial
from irtool.tools.check.judges.rank_blame import first_difference

_CONSTANT_MOVES = 4  # so that those of two constants do not cancel each time

Runner = Callable[[Mapping[str, Any]], Mapping[int, Arrays] | None]
"""From global inputs to each rank's outputs."""

Starter = Callable[[Ranks], AbstractContextManager[Runner]]


def without_writes(ranks: Ranks) -> Ranks:
    """With what the programs leave in their inputs as outputs."""
    programs = {}
    for rank, program in ranks.programs.items():
        programs[rank] = copy = program.clone()
        if not any(each.marks_outputs for each in ranks.programs.values()):
            copy.mark_outputs()
        remove_writes(copy)
    return attrs.evolve(ranks, programs=programs)


def diff_ranks(
    program: Program,
    ranks: Ranks,
    source: InputSource,
    tolerance: float | None = None,
    start: Starter | None = None,
) -> Report:
    """Without `start`, the ranks are simulated."""
    with checking() as report:
        local = ranks.programs.values()
        if not (can_run(program, report) and all(can_run(p, report, alone=False) for p in local)):
            return report
        draws_alike = start is None and ranks.from_mesh_program
        if not draws_alike and draws_otherwise([program, *local], "on the ranks", report):
            return report
        _Check(program, ranks, source, tolerance, report).run(start)
    return report


class _Check:
    def __init__(
        self,
        program: Program,
        ranks: Ranks,
        source: InputSource,
        tolerance: float | None,
        report: Report,
    ) -> None:
        self._written, self._source = (program, ranks), source
        self._reference, self._ranks = Reference(functional(program)), without_writes(ranks)
        self._tolerance, self._report = tolerance, report
        self._input_names = _input_names(program, ranks.interface())
        self._extra_inputs = _extra_inputs(ranks, self._input_names, source)
        self._output_names: dict[str, str] = {}  # the ranks' own, by those of the single device
        self._outputs = Outputs(self._reference.program.outputs, report)
        self._of_constants = rounding_of_constants(
            self._reference, [*self._ranks.programs.values()]
        )

    def run(self, start: Starter | None) -> None:
        reference, ranks = self._reference, self._ranks
        schedule = Schedule(reference.program, self._source)
        runs = runs_for_backend(schedule, ranks.programs.values(), is_sharded=True)
        own = reference.rounding.at_least(self._of_constants.unit).at_least(
            unit_for(self._tolerance)
        )
        with start(ranks) if start else nullcontext(partial(self._simulate, ranks)) as runner:
            for trial, expected in runs:
                rounding = for_long_sums(own, reference.program, list(trial.inputs.values()))
                self._compare(trial, expected, runner(self._fed(trial)) or {}, rounding)
                if self._report.faults:
                    return
        if start is None and self._tolerance is None and reference.rounding != Rounding():
            self._in_float64(
                [trial for trial, _ in runs if trial.style in (Kind.PLAIN, Kind.SMALL)]
            )
        self._finish(len(runs))

    def _simulate(self, ranks: Ranks, fed: Mapping[str, Any]) -> dict[int, Arrays]:
        return simulate(ranks, fed, self._source.seed, self._source.limits)

    def _fed(self, trial: Trial) -> Arrays:
        """The inputs under the ranks' names."""
        known = self._reference.program.weights.present() | trial.inputs
        shared = {name: known[ours] for name, ours in self._input_names.items() if ours in known}
        return self._extra_inputs | shared

    def _in_float64(self, trials: list[Trial]) -> None:
        obligation = self._report.oblige("the ranks in float64")
        with obligation.attempted():
            wide = self._ranks.transformed(in_float64)
            for trial in trials:
                actual = self._simulate(wide, self._fed(trial))
                expected = trial.run(self._reference.wide)
                slack = self._slack_of_constants(trial, expected, wide, actual)
                self._compare(trial, expected, actual, Rounding(), slack)
            obligation.close()

    def _slack_of_constants(
        self, trial: Trial, expected: Arrays, ranks: Ranks, actual: Mapping[int, Arrays]
    ) -> dict[str, float]:
        """How far each output moves with the rounding of the constants, which float64 keeps."""
        slack: dict[str, float] = defaultdict(float)
        unit = self._of_constants.unit
        for seed in range(_CONSTANT_MOVES if unit > Rounding().unit else 0):
            move = partial(with_constants_moved, part=unit, seed=seed)
            theirs = self._simulate(ranks.transformed(move), self._fed(trial))
            pairs = [(expected, trial.run(move(self._reference.wide)))]
            for usual, moved in (*pairs, *((actual[rank], theirs[rank]) for rank in actual)):
                for name in (name for name, y in usual.items() if is_inexact(y)):
                    change = float(magnitude(moved[name] - usual[name]).max(initial=0))
                    slack[_output_name(name, self._input_names)] += change / _CONSTANT_MOVES
        return slack

    def _compare(
        self,
        trial: Trial,
        expected: Arrays,
        outputs: Mapping[int, Arrays],
        rounding: Rounding,
        slack: Mapping[str, float] | None = None,
    ) -> None:
        """`slack` is given for runs in float64."""
        pieces, evaluation = self._ranks.pieces(outputs), self._reference.at(trial, rounding)
        self._output_names = {_output_name(name, self._input_names): name for name in pieces}
        for name, own_name in self._output_names.items():
            if name not in expected or self._report.faults:
                continue
            wanted, agreement = expected[name], Agreement()
            try:
                for whole in _wholes(self._ranks, own_name, pieces[own_name], wanted):
                    spreads = evaluation.spreads(name)
                    if slack:
                        spreads = map(partial(np.add, slack[name]), spreads)
                    if self._tolerance and relative_error(wanted, whole) <= self._tolerance:
                        spreads = iter([np.full(wanted.shape, np.inf)])
                    agreement &= compare(wanted, whole, rounding, spreads)
            except ReplicasDifferError as error:
                agreement = Agreement(error.problem)
            if not agreement:
                self._fail(name, agreement, trial, in_float64=slack is not None)
            elif agreement.compared:
                self._outputs.obligations[name].close(agreement)

    def _fail(self, name: str, agreement: Agreement, trial: Trial, in_float64: bool) -> None:
        closeness = (Rounding() if in_float64 else self._of_constants).unit
        op, notes = first_difference(*self._written, trial, self._fed(trial), closeness)
        for lone in self._extra_inputs:
            notes.append(note(f"only the ranks have the input '{lone}', so it was drawn", None))
        notes += inputs_note(self._reference.program, trial)
        message = f"on the ranks, the output '{name}' {agreement.problem}"
        message += ", computed in float64" * in_float64
        more = {"op": op and op.name, "notes": notes, "evidence": Evidence(trial.inputs)}
        self._outputs.obligations[name].fail("result", message, **more)

    def _finish(self, sets: int) -> None:
        obligations = self._outputs.obligations
        for name in obligations.keys() - self._output_names.keys():
            obligations[name].explain("interface", "only the single-device program has it")
        if lone := [own for name, own in self._output_names.items() if name not in obligations]:
            names = listing(map(repr, lone), 6)
            message = f"only the ranks have the output {names}, so that was not compared"
            self._report.add(Finding("unknown", "interface", message))
        self._outputs.finish(sets)


def _input_names(program: Program, interface: Program) -> dict[str, str]:
    """For the ranks' inputs, those of the single-device program.

    Paddle adds ".dist" to the name of a sharded parameter, and numbers learning rates as they come.
    """

    def stem(name: str) -> str:
        return re.sub(r"\.dist\b|(?<=^learning_rate)_\d+$", "", name)

    ours = program.inputs
    stems = Counter(map(stem, ours))
    by_stem = {stem(name): name for name in ours if stems[stem(name)] == 1}
    found = {name: name if name in ours else by_stem.get(stem(name)) for name in interface.inputs}
    return {name: match for name, match in found.items() if match is not None}


def _output_name(name: str, input_names: Mapping[str, str]) -> str:
    stem, at, suffix = name.partition("@")
    return input_names.get(stem, stem) + at + suffix


def _extra_inputs(ranks: Ranks, names: Mapping[str, str], source: InputSource) -> Arrays:
    """Those that only the ranks have, and have no weights for."""
    interface = ranks.interface()
    weights = {name for program in ranks.programs.values() for name in program.weights}
    lone = [name for name in interface.inputs if name not in names and name not in weights]
    drawn = InputSource(seed=source.seed, limits=source.limits).draw(interface) if lone else {}
    return {name: drawn[name] for name in lone}


def _wholes(ranks: Ranks, name: str, pieces: Mapping[int, Array], expected: Array) -> list[Array]:
    """The global output, or one for each rank that has all of it.

    An output with no placement is replicated or, if it is smaller, sharded in rank order.
    """
    whole = ranks.joined(name, pieces)
    parts = list(pieces.values()) if whole is None else [whole]
    if all(part.ndim == expected.ndim for part in parts):
        axes = {
            axis
            for part in parts
            for axis in np.flatnonzero(np.not_equal(part.shape, expected.shape))
        }
        if len(axes) == 1:
            return [np.concatenate(parts, axes.pop())]
    return parts
