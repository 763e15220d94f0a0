"""Finding the first op at which the ranks part from the single-device program.

All values of both are recorded. The n-th ops of one name on the ranks are counterparts. They *hold*
a value if each rank's result is a block of it, or a term of a sum over a ring that is. The first op
whose value no counterparts hold is the one to blame. An op that the ranks do not have is passed
over, since they may compute it in other ops.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from irtool.dialects.pd_op.collective.communicator import is_collective
from irtool.dialects.pd_op.collective.rings import REDUCTIONS, reduced
from irtool.ir import Array, IRError, Operation, Value, constant
from irtool.ir.core.diagnostics import Diagnostic, handling, note
from irtool.ir.core.program import Program
from irtool.passes.distributed.layout import Group
from irtool.tools.backends.ranks.ranks import Arrays, Ranks
from irtool.tools.backends.ranks.simulation import simulate
from irtool.tools.check.engine.compare import UNITS, K, compare, is_inexact, magnitude, widened
from irtool.tools.check.engine.forms import functional, in_float64
from irtool.tools.check.engine.values import Trial


class _Result(NamedTuple):
    value: Value
    data: Array
    noise: float  # the rounding error that it may have, however small it is


class _Whole(NamedTuple):
    """A value of the single-device program, and how far the ranks may be from each element."""

    data: Array
    slack: float


class _Recorder:
    """Keeps the float results of the top-level ops that compute from more than constants."""

    def __init__(self) -> None:
        self.results: list[_Result] = []
        self._noise: dict[Operation, float] = {}
        self._residues: dict[Value | None, float] = {}  # the noise of values that are nothing else

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        arrays = filter(is_inexact, operands)
        rounded = [K * UNITS[x.dtype.name] * _largest(x) for x in arrays]
        inherited = [self._residues.get(value, 0) for value in op.operands]
        self._noise[op] = max(rounded + inherited, default=0)

    def leave(self, op: Operation, results: Sequence[Any]) -> None:
        reads_floats = any(v.type.differentiable and constant(v) is None for v in op.data_operands)
        if op.parent is not None or not reads_floats or op.definition.output_name:
            return
        noise = self._noise[op]
        for value, data in zip(op.results, results):
            if is_inexact(data) and (value.uses or value.alias_of is not None):
                self.results.append(_Result(value, data, noise))
                if _largest(data) <= noise:
                    self._residues[value] = noise


def _largest(array: Array) -> float:
    return float(magnitude(widened(array)).max(initial=0))


def _kind(value: Value) -> tuple[object, int]:
    assert value.op is not None
    return value.op.definition.out_of_place, value.index


def first_difference(
    program: Program, ranks: Ranks, trial: Trial, fed: Arrays, closeness: float
) -> tuple[Operation | None, list[Diagnostic]]:
    """The op, and notes on it. `fed` is the trial's inputs under the ranks' names.

    A relative difference below `closeness` does not count. The programs' own dtypes are tried only
    if float64 shows nothing, since their rounding hides the start of a small difference.
    """

    def widen(program: Program) -> Program:
        return in_float64(functional(program))

    found = None
    with suppress(IRError), handling(lambda _: None):
        found = _divergence(widen(program), ranks.transformed(widen), trial, fed, closeness)
    found = found or _divergence(program, ranks, trial, fed, closeness)
    if found is None:
        return None, []
    ours, rank, theirs = found
    # Widening replaces some ops by their bodies, which keep their locations.
    written = [op for op in program.block if ours.location and op.location == ours.location]
    op = next((op for op in written if op.definition is ours.definition), [ours, *written][-1])
    return op, [
        note(f"they first part at {op.name}", ours.location),
        note(f"this is the op of rank {rank}", theirs.location),
    ]


def _divergence(
    program: Program, ranks: Ranks, trial: Trial, fed: Arrays, closeness: float
) -> tuple[Operation, int, Operation] | None:
    """The first op whose value the ranks do not hold; and a rank with its counterpart."""
    ours, theirs = _Recorder(), {rank: _Recorder() for rank in ranks.programs}
    trial.run(program, ours)
    simulate(ranks, fed, trial.seed, trial.limits, theirs)
    # For each kind of op and each rank, the results that stand for no value yet.
    left: dict[object, dict[int, list[_Result]]] = defaultdict(dict)
    for rank, recorder in theirs.items():
        for result in recorder.results:
            left[_kind(result.value)].setdefault(rank, []).append(result)
    for value, data, noise in ours.results:
        candidates = {rank: found for rank, found in left[_kind(value)].items() if found}
        fraction = max(closeness, K * K * UNITS[data.dtype.name])
        whole = _Whole(data, fraction * _largest(data) + noise)
        if candidates and not _take_holders(whole, candidates, ranks):
            rank = min(candidates)
            counterpart = candidates[rank][0].value.op
            assert value.op is not None and counterpart is not None
            return value.op, rank, counterpart
    return None


def _take_holders(whole: _Whole, candidates: Mapping[int, list[_Result]], ranks: Ranks) -> bool:
    """Remove the first counterparts that hold the value. False if there are none."""
    for index in range(max(map(len, candidates.values()))):
        pieces = {rank: own[index].data for rank, own in candidates.items() if index < len(own)}
        holders = [rank for rank in pieces if _holds(whole, rank, pieces, ranks)]
        shared = _ranks_with_same_ops(ranks, holders)
        if holders and shared <= set(holders):
            for rank in holders:
                del candidates[rank][index]
            return True
    return False


def _ranks_with_same_ops(ranks: Ranks, some: Sequence[int]) -> set[int]:
    """Those in the same stage of a pipeline, which shows in their having the same inputs."""
    stages = [ranks.programs[rank].inputs.keys() for rank in some]
    return {rank for rank, program in ranks.programs.items() if program.inputs.keys() in stages}


def _holds(whole: _Whole, rank: int, pieces: Mapping[int, Array], ranks: Ranks) -> bool:
    groups: list[Group] = [(rank,), *ranks.rings[rank].values(), tuple(pieces)]
    for group in dict.fromkeys(groups):
        terms = [pieces[member] for member in group if member in pieces]
        if len({term.shape for term in terms}) == 1:
            reductions = ranks.programs[rank].analysis(_reductions) if terms[1:] else ["sum"]
            with np.errstate(all="ignore"):
                if any(_is_block(reduced(terms, name), whole) for name in reductions):
                    return True
    return False


def _reductions(program: Program) -> set[str]:
    """Those that may be pending. Any other would hold a few numbers by chance."""
    codes = {op.params.get("reduce_type", 0) for op in filter(is_collective, program.walk())}
    return {"sum", "avg", *(REDUCTIONS[code] for code in codes)}


def _is_block(piece: Array, whole: _Whole) -> bool:
    data = whole.data
    if piece.ndim != data.ndim or piece.dtype != data.dtype or not piece.size:
        return piece.size == 0
    spread = np.full(piece.shape, whole.slack / K)
    blocks = product(*map(_spans, piece.shape, data.shape))
    return any(compare(np.asarray(data[at]), piece, spreads=[spread]) for at in blocks)


def _spans(length: int, size: int) -> Iterator[slice]:
    """Where a shard of some length may lie: at a multiple of it, or at the end."""
    if length <= size:
        starts = dict.fromkeys([*range(0, size - length, length), size - length])
        yield from (slice(start, start + length) for start in starts)
