"""Finding the first op at which the ranks part from the single-device program.

All values of both are recorded. The n-th ops of one name on the ranks are counterparts. They *hold*
a value if each rank's result is a block of it, or a term of a sum over a ring that is. The first op
whose value no counterparts hold is the one to blame. An op that the ranks do not have is passed
over, since they may compute it in other ops.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from irtool.dialects.pd_op.collective.rings import reduced
from irtool.ir import Array, Operation, Value
from irtool.ir.core.diagnostics import Diagnostic, note
from irtool.ir.core.program import Program
from irtool.passes.distributed.layout import Group
from irtool.tools.numerics.compare import TOLERANCES, compare, widened
from irtool.tools.numerics.inputs import InputSource
from irtool.tools.ranks.ranks import Arrays, Ranks
from irtool.tools.ranks.simulation import simulate

_MARGIN = 4  # tolerances of the largest element, since the ranks add in another order


class _Recorder:
    """Keeps the float results of the top-level ops that compute from floats."""

    def __init__(self) -> None:
        self.values: list[tuple[Value, Array]] = []

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        pass

    def leave(self, op: Operation, results: Sequence[Any]) -> None:
        reads_floats = any(v is not None and v.type.differentiable for v in op.operands)
        if op.parent is None and reads_floats and not op.definition.output_name:
            for value, data in zip(op.results, results):
                if isinstance(data, np.ndarray) and value.type.differentiable and _is_needed(value):
                    self.values.append((value, data))


def _is_needed(value: Value) -> bool:
    return bool(value.uses) or value.alias_of is not None


def _kind(value: Value) -> tuple[object, int]:
    assert value.op is not None
    return value.op.definition.functional or value.op.definition, value.index


def first_difference(
    program: Program, ranks: Ranks, source: InputSource, inputs: Arrays, fed: Arrays
) -> list[Diagnostic]:
    """Notes on the op. `fed` is `inputs` under the ranks' names."""
    ours, theirs = _Recorder(), {rank: _Recorder() for rank in ranks.programs}
    source.run(program, inputs, observer=ours)
    simulate(ranks, fed, source.seed, source.limits, theirs)
    # For each kind of op and each rank, the results that stand for no value yet.
    left: dict[object, dict[int, list[tuple[Value, Array]]]] = defaultdict(dict)
    for rank, recorder in theirs.items():
        for value, data in recorder.values:
            left[_kind(value)].setdefault(rank, []).append((value, data))
    for value, data in ours.values:
        candidates = {rank: found for rank, found in left[_kind(value)].items() if found}
        if candidates and not _take_holders(data, candidates, ranks):
            assert value.op is not None
            rank = min(candidates)
            counterpart = candidates[rank][0][0].op
            assert counterpart is not None
            return [
                note(f"they first part at {value.op.name}", value.op.location),
                note(f"this is the op of rank {rank}", counterpart.location),
            ]
    return []


def _take_holders(
    whole: Array, candidates: Mapping[int, list[tuple[Value, Array]]], ranks: Ranks
) -> bool:
    """Remove the first counterparts that hold the value. False if there are none."""
    for index in range(max(map(len, candidates.values()))):
        pieces = {rank: found[index][1] for rank, found in candidates.items() if index < len(found)}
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


def _holds(whole: Array, rank: int, pieces: Mapping[int, Array], ranks: Ranks) -> bool:
    groups: list[Group] = [(rank,), *ranks.rings[rank].values(), tuple(pieces)]
    for group in dict.fromkeys(groups):
        terms = [pieces[member] for member in group if member in pieces]
        if len({term.shape for term in terms}) == 1:
            reductions = ("sum", "avg", "max", "min", "prod") if len(terms) > 1 else ("sum",)
            with np.errstate(all="ignore"):
                if any(_is_block(reduced(terms, name), whole) for name in reductions):
                    return True
    return False


def _is_block(piece: Array, whole: Array) -> bool:
    if piece.ndim != whole.ndim or piece.dtype != whole.dtype or not piece.size:
        return piece.size == 0
    sizes = np.abs(widened(whole))
    largest = sizes[np.isfinite(sizes)].max(initial=0)
    noise = np.full(piece.shape, _MARGIN * TOLERANCES[whole.dtype.name] * largest)
    blocks = product(*map(_spans, piece.shape, whole.shape))
    return any(not compare(np.asarray(whole[at]), piece, noise=[noise]).problem for at in blocks)


def _spans(length: int, size: int) -> Iterator[slice]:
    """Where a shard of some length may lie: at a multiple of it, or at the end."""
    if length <= size:
        starts = dict.fromkeys([*range(0, size - length, length), size - length])
        yield from (slice(start, start + length) for start in starts)
