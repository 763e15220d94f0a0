"""Ranks as processes of Paddle's executor, which talk through gloo.

By default they are all started here. Under `paddle.distributed.launch`, which sets the variables
PADDLE_TRAINER_ID and PADDLE_TRAINERS_NUM, this process starts just its own rank.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import ExitStack, closing, contextmanager
from typing import Any, TypeVar

from irtool.dialects.formats.saved.lowering import lower
from irtool.ir import IRError
from irtool.ir.core.diagnostics import LimitError, UsageError
from irtool.ir.core.program import Program
from irtool.passes.distributed.layout import Group
from irtool.passes.ordered_writes import order_writes
from irtool.tools.backends.paddle import bridge, rank_calls, store
from irtool.tools.backends.paddle.collectives import depends_on_data, restated
from irtool.tools.backends.paddle.ring_steps import steps_of
from irtool.tools.backends.paddle.worker import Failure, Process
from irtool.tools.backends.ranks.ranks import Arrays, Ranks
from irtool.tools.backends.ranks.simulation import simulate

T = TypeVar("T")

MAX_PROCESSES = 64


class Cluster:
    """Running processes, which take one set of inputs after another."""

    def __init__(
        self, ranks: Ranks, programs: dict[int, Program], processes: dict[int, Process]
    ) -> None:
        self.ranks, self.processes, self._programs = ranks, processes, programs
        self._is_local = len(processes) == len(programs)
        self._simulates_first = (
            self._is_local and not ranks.from_mesh_program and depends_on_data(ranks)
        )

    def run(self, inputs: Mapping[str, Any], seed: int = 0) -> dict[int, Arrays] | None:
        """Each rank's outputs, from global inputs. A launched rank but the first gets None."""
        if self._simulates_first:  # gloo would not say where ranks disagree, if it noticed at all
            simulate(self.ranks, inputs, seed)
        local = self.ranks.scatter(inputs)
        jobs = {rank: bridge.job_of(p.clone(), local[rank]) for rank, p in self._programs.items()}
        steps = {rank: steps_of(jobs[rank].program) for rank in self.processes}
        calls = {}
        for rank, process in self.processes.items():
            job = jobs[rank]
            outputs = list(map(bridge.output_key, range(len(job.outputs))))
            calls[rank] = process.submit(
                rank_calls.run_steps, steps[rank], job.inputs, outputs, seed
            )
        found = self.results(calls)
        if not self._is_local:
            found = self._collected(found)
        return {rank: self._outputs(rank, jobs[rank], found[rank]) for rank in found} or None

    def _collected(self, found: dict[int, list[Any]]) -> dict[int, list[Any]]:
        ((rank, own),), order = found.items(), list(self._programs)
        call = self.processes[rank].submit(rank_calls.collect, own, order.index(rank), len(order))
        return dict(zip(order, self.results({rank: call})[rank]))

    def _outputs(self, rank: int, job: bridge.Job, arrays: list[Any]) -> Arrays:
        found, outputs = job.named(arrays), self.ranks.programs[rank].outputs
        for name in outputs.keys() - found.keys():
            message = f"on rank {rank}: Paddle computed nothing for the output '{name}'"
            raise IRError(message, job.program.location)
        return {name: found[name] for name in outputs}

    def results(self, calls: Mapping[int, Future[T]]) -> dict[int, T]:
        """Wait for a call on each rank. If one fails, the others are stopped."""
        wait(calls.values(), return_when=FIRST_EXCEPTION)
        errors = {rank: call.exception() for rank, call in calls.items() if call.done()}
        failures = {rank: error for rank, error in errors.items() if isinstance(error, Failure)}
        if not failures:
            return {rank: call.result() for rank, call in calls.items()}
        for process in self.processes.values():
            process.child.kill()
        # A rank that has only lost its connection is not the one to blame.
        rank = min(
            failures,
            key=lambda rank: (failures[rank].kind != "ended", "gloo" in self.processes[rank].log),
        )
        message = f"rank {rank} failed, so all were stopped: {failures[rank].reason}"
        may_have_waited = "std::exception" in message  # all that Paddle says of a timeout
        hint = "gloo gives up when a rank has waited 30 seconds" if may_have_waited else None
        raise IRError(message, self.ranks.programs[rank].location, hint)


def launched_position(count: int) -> int | None:
    """Which of the ranks this process is, if `paddle.distributed.launch` has started it."""
    position, started = map(os.environ.get, ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"))
    if position is None:
        return None
    if started != str(count) or position not in map(str, range(count)):
        launched = f"PADDLE_TRAINER_ID is {position} and PADDLE_TRAINERS_NUM is {started}"
        hint = "launch one process for each rank, or unset these to start them all here"
        raise UsageError(f"the program has {count} ranks, but {launched}", hint=hint)
    return int(position)


@contextmanager
def started(ranks: Ranks, repair: bool = True) -> Iterator[Cluster]:
    """With `repair`, the programs work round Paddle's known faults."""
    if os.name != "posix":
        message = "ranks cannot run in Paddle on this system, since its gloo needs POSIX"
        raise UsageError(message, hint="the NumPy back end runs them anywhere")
    order = list(ranks.programs)
    launched = launched_position(len(order))
    if launched is None and len(order) > MAX_PROCESSES:
        message = f"there are {len(order)} ranks, and the limit on one machine is {MAX_PROCESSES}"
        raise LimitError(message, hint="start them with paddle.distributed.launch")
    programs, rings = restated(ranks)
    for program in programs.values():
        if repair:
            order_writes(program)
        lower(program, repair, keep_cuts=False)
    bridge.require_paddle()
    with ExitStack() as stack:
        stores = None
        if launched is None:
            stores = [(store.LOOPBACK, stack.enter_context(store.serving())) for _ in rings]
        processes, joined = {}, {}
        for position in range(len(order)) if launched is None else [launched]:
            rank = order[position]
            # In program order, all ranks meet their collective ops, and draw random numbers, alike.
            environment = {"FLAGS_new_executor_sequential_run": "1"}
            if launched is None:
                environment |= _as_launched(position, len(order))
            processes[rank] = stack.enter_context(closing(Process(environment)))
            joined[rank] = processes[rank].submit(rank_calls.join_rings, _own(rings, rank), stores)
        cluster = Cluster(ranks, programs, processes)
        cluster.results(joined)
        yield cluster


def _own(rings: list[Group], rank: int) -> list[tuple[int, int, int]]:
    """The number, the rank's position and the size of each ring that it is in."""
    return [(i, ring.index(rank), len(ring)) for i, ring in enumerate(rings) if rank in ring]


def _as_launched(position: int, count: int) -> dict[str, str]:
    return {
        "PADDLE_TRAINER_ID": str(position),
        "PADDLE_TRAINERS_NUM": str(count),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
