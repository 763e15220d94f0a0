"""Do the ranks together compute what the single-device program does?

The verdict rests on the global outputs, and on what the programs leave in their inputs. If those
differ, `blame` finds the first op that does.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import attrs
import numpy as np

from irtool.dialects.pd_op.collective.communicator import is_collective
from irtool.ir import Array, Operation
from irtool.ir.core.diagnostics import Diagnostic, listing, note
from irtool.ir.core.program import Program
from irtool.passes.manager import apply
from irtool.passes.transforms.functionalize import remove_writes
from irtool.tools.numerics.against import BACKEND_MARGIN
from irtool.tools.numerics.alignment import is_random
from irtool.tools.numerics.compare import Agreement, compare
from irtool.tools.numerics.diff import Outputs
from irtool.tools.numerics.inputs import InputSource
from irtool.tools.numerics.report import Report, can_run, knows_ops
from irtool.tools.numerics.rounding import Noise
from irtool.tools.ranks.blame import first_difference
from irtool.tools.ranks.ranks import Arrays, Ranks, ReplicasDifferError
from irtool.tools.ranks.simulation import simulate

Runner = Callable[[Mapping[str, Any]], Mapping[int, Arrays] | None]
"""From global inputs to each rank's outputs."""

Starter = Callable[[Ranks], AbstractContextManager[Runner]]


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
    if (start or not ranks.draw_globally) and (draw := next(filter(_draws, ops), None)):
        message = f"{draw.name} draws other numbers on the ranks, so nothing was compared"
        report.add_unknown(message, draw.location)
        return report
    blame = partial(first_difference, program, ranks, source)
    if any(value.mutable for value in program.inputs.values()):
        program = apply(program, "functionalize")
    ranks = functional(ranks)
    simulated = partial(simulate, ranks, seed=source.seed, limits=source.limits)
    with start(ranks) if start else nullcontext(simulated) as run:
        return _diff(program, ranks, source, tolerance, run, blame)


def _draws(op: Operation) -> bool:
    return is_random(op) and not is_collective(op)


def _diff(
    program: Program,
    ranks: Ranks,
    source: InputSource,
    tolerance: float | None,
    run: Runner,
    blame: Callable[[Arrays, Arrays], list[Diagnostic]],
) -> Report:
    report = Report()
    names = _input_names(program, ranks.interface())
    extra = _extra_inputs(ranks, names, source)
    extra_notes = [
        note(f"only the ranks have the input '{name}', so it was drawn", None) for name in extra
    ]
    outputs, sets = Outputs(program, report), 0
    for inputs, expected in source.styled(program, ["plain", "positive", "negative", "small"]):
        known = program.weights | inputs
        fed = extra | {name: known[ours] for name, ours in names.items() if ours in known}
        pieces = ranks.pieces(run(fed) or {})
        theirs = {_output_name(name, names): name for name in pieces}
        noise = Noise(program, inputs, source, tolerance, margin=BACKEND_MARGIN)
        found = {}
        for name in expected:
            if name in theirs:
                check = partial(_compare, tolerance, partial(noise.of, name), expected[name])
                found[name] = _agreement(ranks, theirs[name], pieces, expected[name], check)
        differs = any(agreement.problem for agreement in found.values())
        notes = blame(inputs, fed) + extra_notes if differs else []
        outputs.add(found, inputs, lambda *_, notes=notes: notes, "on the ranks, ")
        sets += 1
        if report.mismatches:
            return report
    for side, lone in (
        ("the single-device program has", [name for name in expected if name not in theirs]),
        ("the ranks have", [name for ours, name in theirs.items() if ours not in expected]),
    ):
        if lone:
            message = f"only {side} the output {listing(map(repr, lone), 6)}"
            report.add_unknown(f"{message}, so that was not compared", program.location)
    if expected.keys() <= theirs.keys():
        outputs.finish(sets)
    return report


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


def _compare(
    tolerance: float | None, noise: Callable[[], Iterator[Array]], expected: Array, actual: Array
) -> Agreement:
    return compare(expected, actual, tolerance, noise())


def _agreement(
    ranks: Ranks,
    name: str,
    pieces: Mapping[str, Mapping[int, Array]],
    expected: Array,
    check: Callable[[Array], Agreement],
) -> Agreement:
    """An output with no placement is replicated or, if it is smaller, sharded in rank order."""
    try:
        whole = ranks.joined(name, pieces[name])
    except ReplicasDifferError as error:
        return Agreement(error.problem, np.inf)
    parts = list(pieces[name].values()) if whole is None else [whole]
    if all(part.ndim == expected.ndim for part in parts):
        axes = {
            axis
            for part in parts
            for axis in np.flatnonzero(np.not_equal(part.shape, expected.shape))
        }
        if len(axes) == 1:
            parts = [np.concatenate(parts, axes.pop())]
    agreements = list(map(check, parts))
    return next((found for found in agreements if found.problem), agreements[0])
