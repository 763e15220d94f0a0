"""Ranks as processes of Paddle's executor, which talk through gloo.

By default they are all started here. Under `paddle.distributed.launch`, which sets the variables
PADDLE_TRAINER_ID and PADDLE_TRAINERS_NUM, this process starts just its own rank.
"""

import json
import os
import selectors
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from irtool.dialects.formats.saved.lowering import lower
from irtool.ir import IRError
from irtool.ir.core.diagnostics import LimitError, UsageError
from irtool.ir.core.program import Program
from irtool.passes.distributed.layout import Group
from irtool.tools.backends.paddle import bridge, child, rank_child, store
from irtool.tools.backends.paddle.collectives import depends_on_data, restated
from irtool.tools.backends.paddle.ring_steps import write_steps
from irtool.tools.backends.ranks.ranks import Arrays, Ranks
from irtool.tools.backends.ranks.simulation import simulate

MAX_PROCESSES = 64


@attrs.frozen
class Worker:
    """The process of one rank."""

    process: subprocess.Popen[bytes]
    done: int  # a pipe that gets a byte for each job, and closes when the process ends
    log: Path

    def start_job(self, folder: Path, seed: int) -> None:
        assert self.process.stdin is not None
        with suppress(BrokenPipeError):  # it has ended, which `done` will show
            self.process.stdin.write(json.dumps([str(folder), seed]).encode() + b"\n")


class Cluster:
    """Running processes, which take one set of inputs after another."""

    def __init__(
        self, ranks: Ranks, programs: dict[int, Program], workers: dict[int, Worker], folder: Path
    ) -> None:
        self.ranks, self.workers = ranks, workers
        self._programs, self._folder = programs, folder
        is_local = len(workers) == len(programs)
        self._simulates_first = is_local and not ranks.from_mesh_program and depends_on_data(ranks)

    def run(self, inputs: Mapping[str, Any], seed: int = 0) -> dict[int, Arrays] | None:
        """Each rank's outputs, from global inputs. A launched rank but the first gets None."""
        if self._simulates_first:  # gloo would not say where ranks disagree, if it noticed at all
            simulate(self.ranks, inputs, seed)
        local = self.ranks.scatter(inputs)
        jobs = {rank: bridge.job_of(p.clone(), local[rank]) for rank, p in self._programs.items()}
        with tempfile.TemporaryDirectory(dir=self._folder) as root:
            folders = {rank: Path(root, str(rank)) for rank in self.workers}
            for rank, folder in folders.items():
                _write_job(jobs[rank], folder)
            for rank, worker in self.workers.items():
                worker.start_job(folders[rank], seed)
            self._wait()
            first = min(jobs)
            if first not in folders:
                return None
            paths = {rank: folders[first] / f"{index}.npz" for index, rank in enumerate(jobs)}
            paths |= {rank: folder / child.OUTPUTS for rank, folder in folders.items()}
            return {rank: self._outputs(rank, jobs[rank], paths[rank]) for rank in jobs}

    def _outputs(self, rank: int, job: bridge.Job, path: Path) -> Arrays:
        found, outputs = bridge.read_outputs(job, path), self.ranks.programs[rank].outputs
        for name in outputs.keys() - found.keys():
            message = f"on rank {rank}: Paddle computed nothing for the output '{name}'"
            raise IRError(message, job.program.location)
        return {name: found[name] for name in outputs}

    def _wait(self) -> None:
        with selectors.DefaultSelector() as selector:
            for rank, worker in self.workers.items():
                selector.register(worker.done, selectors.EVENT_READ, rank)
            while selector.get_map():
                ready = [key for key, _ in selector.select()]
                if ended := [key.data for key in ready if not os.read(key.fd, 1)]:
                    raise self._failure(ended)
                for key in ready:
                    selector.unregister(key.fd)

    def _failure(self, ended: list[int]) -> IRError:
        """Stop the others. A rank that has only lost its connection is not the one to blame."""
        endings = {rank: self.workers[rank].process.wait() for rank in ended}
        for worker in self.workers.values():
            worker.process.kill()
        logs = {rank: self.workers[rank].log.read_text("utf-8", "replace") for rank in ended}
        rank = min(ended, key=lambda rank: (endings[rank] >= 0, "gloo" in logs[rank]))
        message = f"rank {rank} failed, so all were stopped: "
        location = self.ranks.programs[rank].location
        message += bridge.describe_ending(endings[rank], logs[rank])
        may_have_waited = "std::exception" in message  # all that Paddle says of a timeout
        hint = "gloo gives up when a rank has waited 30 seconds" if may_have_waited else None
        return IRError(message, location, hint)


def _write_job(job: bridge.Job, folder: Path) -> None:
    folder.mkdir()
    arrays: dict[str, Any] = job.inputs
    np.savez(folder / child.INPUTS, **arrays)
    write_steps(job.program, folder)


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
    order = list(ranks.programs)
    launched = launched_position(len(order))
    if launched is None and len(order) > MAX_PROCESSES:
        message = f"there are {len(order)} ranks, and the limit on one machine is {MAX_PROCESSES}"
        raise LimitError(message, hint="start them with paddle.distributed.launch")
    programs, rings = restated(ranks)
    for program in programs.values():
        lower(program, repair, keep_cuts=False)
    bridge.require_paddle()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="irtool-")))
        stores = None
        if launched is None:
            stores = [(store.LOOPBACK, stack.enter_context(store.serving())) for _ in rings]
        workers = {}
        for position in range(len(order)) if launched is None else [launched]:
            rank = order[position]
            settings = {"position": position, "count": len(order), "rings": _own(rings, rank)}
            log = folder / f"{rank}.log"
            workers[rank] = stack.enter_context(_worker(settings | {"stores": stores}, log))
        yield Cluster(ranks, programs, workers, folder)


def _own(rings: list[Group], rank: int) -> list[tuple[int, int, int]]:
    """The number, the rank's position and the size of each ring that it is in."""
    return [(i, ring.index(rank), len(ring)) for i, ring in enumerate(rings) if rank in ring]


@contextmanager
def _worker(settings: dict[str, Any], log: Path) -> Iterator[Worker]:
    # In program order, all ranks meet their collective ops, and draw random numbers, alike.
    environment = os.environ | {"FLAGS_new_executor_sequential_run": "1"}
    if settings["stores"] is not None:
        environment["PADDLE_TRAINER_ID"] = str(settings["position"])
        environment["PADDLE_TRAINERS_NUM"] = str(settings["count"])
        environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    reading, writing = os.pipe()
    settings = settings | {"done": writing}
    with open(reading, "rb"):
        with open(writing, "wb"), log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", rank_child.__file__, json.dumps(settings)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=environment,
                pass_fds=[writing],
            )
        with process:
            try:
                yield Worker(process, reading, log)
            finally:
                process.kill()
