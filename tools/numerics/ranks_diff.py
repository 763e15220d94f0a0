"""Do the ranks together compute what the single-device program does?

The verdict rests on the global outputs, and on what the programs leave in their inputs. Simulated
ranks are compared in float64 too, where rounding hides less. If the outputs differ, `blame` finds
the first op that does.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import attrs
import numpy as np

from irtool.dialects.pd_op.collective.communicator import is_collective
from irtool.ir import Array, IRError, Operation
from irtool.ir.core.diagnostics import handling, listing, note
from irtool.ir.core.program import Program
from irtool.ir.interpreter.machine import Observer
from irtool.passes.manager import apply
from irtool.passes.transforms.functionalize import remove_writes
from irtool.tools.backends.ranks.ranks import Arrays, Ranks, ReplicasDifferError
from irtool.tools.backends.ranks.simulation import simulate
from irtool.tools.numerics.alignment import is_random
from irtool.tools.numerics.compare import Agreement, compare
from irtool.tools.numerics.diff import Outputs
from irtool.tools.numerics.inputs import InputSource
from irtool.tools.numerics.precision import in_float64, narrow_epsilon, widened_inputs
from irtool.tools.numerics.ranks_blame import first_difference
from irtool.tools.numerics.report import Report, can_run, knows_ops
from irtool.tools.numerics.rounding import (
    BACKEND_MARGIN,
    Folded,
    Noise,
    constants_of,
    decomposed,
    estimates,
)
from irtool.tools.numerics.styles import Style

Runner = Callable[[Mapping[str, Any]], Mapping[int, Arrays] | None]
"""From global inputs to each rank's outputs."""

Starter = Callable[[Ranks], AbstractContextManager[Runner]]

_STYLES: list[Style] = ["plain", "positive", "negative", "small"]
_SIX_DIGITS = 4e-6  # how far constants that Paddle has printed may move a result


def functional(ranks: Ranks) -> Ranks:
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
    report = Report()
    if not can_run(program, report):
        return report
    if not all(knows_ops(local, report) for local in ranks.programs.values()):
        return report
    ops = (op for each in (program, *ranks.programs.values()) for op in each.walk())
    if (start or not ranks.from_mesh_program) and (draw := next(filter(_draws, ops), None)):
        message = f"{draw.name} draws other numbers on the ranks, so nothing was compared"
        report.add_unknown(message, draw.location)
        return report
    comparison = _Comparison(program, ranks, source, tolerance, report)
    if start is None:
        comparison.check(partial(comparison.simulate, comparison.ranks), look_closer=True)
    else:
        with start(comparison.ranks) as run:
            comparison.check(run, look_closer=False)
    return report


def _draws(op: Operation) -> bool:
    return is_random(op) and not is_collective(op)


class _Comparison:
    def __init__(
        self,
        program: Program,
        ranks: Ranks,
        source: InputSource,
        tolerance: float | None,
        report: Report,
    ) -> None:
        self.blame = partial(first_difference, program, ranks, source)
        if any(value.mutable for value in program.inputs.values()):
            program = apply(program, "functionalize")
        self.program, self.ranks, self.source = program, functional(ranks), source
        self.tolerance, self.report = tolerance, report
        self.outputs = Outputs(program, report)
        self.input_names = _input_names(program, ranks.interface())
        self.extra_inputs = _extra_inputs(ranks, self.input_names, source)
        self.output_names: dict[str, str] = {}  # the ranks' own, by those of the single device

    def check(self, run: Runner, look_closer: bool) -> None:
        input_sets = []
        for inputs, expected in self.source.styled(self.program, _STYLES):
            noise = Noise(self.program, inputs, self.source, self.tolerance, margin=BACKEND_MARGIN)
            found = self._agreements(expected, run(self._fed(inputs)) or {}, [noise])
            self._record(found, inputs, _SIX_DIGITS, "on the ranks, ")
            input_sets.append(inputs)
            if self.report.mismatches:
                return
        epsilon = narrow_epsilon(self.program)
        if look_closer and epsilon and self.tolerance is None:
            try:
                self._check_in_float64(input_sets, epsilon)
            except IRError as error:
                fault = error.diagnostics[0]
                message = f"the ranks could not be compared in float64: {fault.message}"
                self.report.add_unknown(message, fault.location)
        if not self.report.mismatches:
            self._finish(len(input_sets))

    def simulate(
        self, ranks: Ranks, fed: Mapping[str, Any], observer: Observer | None = None
    ) -> dict[int, Arrays]:
        observers = dict.fromkeys(ranks.programs, observer) if observer else None
        return simulate(ranks, fed, self.source.seed, self.source.limits, observers)

    def _fed(self, inputs: Arrays) -> Arrays:
        """The inputs under the ranks' names."""
        known = self.program.weights | inputs
        shared = {name: known[ours] for name, ours in self.input_names.items() if ours in known}
        return self.extra_inputs | shared

    def _check_in_float64(self, input_sets: list[Arrays], epsilon: float) -> None:
        """Only constants that one side alone has may still differ by the old rounding."""
        with handling(lambda _: None):
            wide, ranks = in_float64(self.program), self.ranks.transformed(in_float64)
        expanded = ranks.transformed(decomposed)
        ours = constants_of(wide)
        theirs = set().union(*map(constants_of, ranks.programs.values()))
        folded = Folded(epsilon, frozenset(ours ^ theirs))
        for inputs in input_sets:
            wide_inputs, fed = widened_inputs(inputs), widened_inputs(self._fed(inputs))
            expected = self.source.run(wide, wide_inputs)
            disturbed = partial(self._global_outputs, expanded, fed, expected)
            noises = [
                Noise(wide, wide_inputs, self.source, folded=folded),
                Noise(wide, wide_inputs, self.source, folded=folded, run=disturbed),
            ]
            found = self._agreements(expected, self.simulate(ranks, fed), noises)
            self._record(found, inputs, 0, "on the ranks, computed in float64, ")
            if self.report.mismatches:
                return

    def _global_outputs(
        self, ranks: Ranks, fed: Arrays, expected: Arrays, observer: Observer | None
    ) -> Arrays:
        pieces = self.ranks.pieces(self.simulate(ranks, fed, observer))
        return {
            ours: _wholes(self.ranks, name, pieces[name], expected[ours])[0]
            for ours, name in self.output_names.items()
            if ours in expected
        }

    def _record(
        self, found: Mapping[str, Agreement], inputs: Arrays, closeness: float, prefix: str
    ) -> None:
        drawn = [
            note(f"only the ranks have the input '{name}', so it was drawn", None)
            for name in self.extra_inputs
        ]
        blame = partial(self.blame, inputs, self._fed(inputs), closeness)
        self.outputs.add(found, inputs, lambda *_: blame() + drawn, prefix)

    def _agreements(
        self, expected: Arrays, outputs: Mapping[int, Arrays], noises: list[Noise]
    ) -> dict[str, Agreement]:
        pieces = self.ranks.pieces(outputs)
        self.output_names = {_output_name(name, self.input_names): name for name in pieces}
        return {
            name: self._agreement(name, array, pieces[self.output_names[name]], noises)
            for name, array in expected.items()
            if name in self.output_names
        }

    def _agreement(
        self, name: str, expected: Array, pieces: Mapping[int, Array], noises: list[Noise]
    ) -> Agreement:
        try:
            wholes = _wholes(self.ranks, self.output_names[name], pieces, expected)
        except ReplicasDifferError as error:
            return Agreement(error.problem, np.inf)
        agreements = [
            compare(expected, whole, self.tolerance, estimates(noises, name)) for whole in wholes
        ]
        return next((found for found in agreements if found.problem), agreements[0])

    def _finish(self, sets: int) -> None:
        ours, theirs = self.program.outputs, self.output_names
        for side, lone in (
            ("the single-device program has", [name for name in ours if name not in theirs]),
            ("the ranks have", [own for name, own in theirs.items() if name not in ours]),
        ):
            if lone:
                message = f"only {side} the output {listing(map(repr, lone), 6)}"
                location = self.program.location
                self.report.add_unknown(f"{message}, so that was not compared", location)
        if ours.keys() <= theirs.keys():
            self.outputs.finish(sets)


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
