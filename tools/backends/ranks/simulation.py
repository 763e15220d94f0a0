"""Running all ranks in one process.

Each rank has a thread, but only one runs at a time: until it ends, or waits in a collective op. The
lowest rank that can go on is next. So a run is repeatable, and if ranks are left of which none can
go on, that is a deadlock, and is reported at once.
"""

import contextvars
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import attrs

from irtool.dialects.pd_op.collective.communicator import active_communicator
from irtool.ir import Array, IRError, Operation, require
from irtool.ir.core.diagnostics import Diagnostic, LimitError, listing, note
from irtool.ir.core.limits import DEFAULT_LIMITS, Limits
from irtool.ir.interpreter.machine import Observer
from irtool.ir.interpreter.run import run
from irtool.passes.distributed.layout import Group
from irtool.tools.backends.ranks.ranks import Arrays, Ranks, Rings

T = TypeVar("T")
MAX_RANKS = 1024
_STACK_BYTES = 1 << 20  # at the usual 8 MiB, the most ranks would reserve 8 GiB


def simulate(
    ranks: Ranks,
    inputs: Mapping[str, Any],
    seed: int = 0,
    limits: Limits = DEFAULT_LIMITS,
    observers: Mapping[int, Observer] | None = None,
) -> dict[int, Arrays]:
    """Each rank's outputs, from global inputs."""
    local, watching = ranks.scatter(inputs), observers or {}
    tasks = {
        rank: partial(
            run, program, local[rank], seed=seed, limits=limits, observer=watching.get(rank)
        )
        for rank, program in ranks.programs.items()
    }
    return World[Arrays](ranks.rings).run(tasks)


class _Stopped(BaseException):
    """Unwinds a rank after another has failed. No handler in the interpreter may catch it."""


class _Call(NamedTuple):
    op: Operation
    channel: tuple[object, ...]  # calls on one channel meet
    members: Group
    purpose: str  # on which they must agree
    data: Any


class World(Generic[T]):
    def __init__(self, rings: Mapping[int, Rings]) -> None:
        if len(rings) > MAX_RANKS:
            raise LimitError(f"there are {len(rings):,} ranks, and the limit is {MAX_RANKS:,}")
        self.rings = rings
        self._turns = {rank: threading.Semaphore(0) for rank in rings}
        self._paused = threading.Semaphore(0)
        self._calls: dict[int, _Call] = {}  # of the ranks that wait
        self._answers: dict[int, list[Any]] = {}
        self._results: dict[int, T] = {}
        self._failure: BaseException | None = None
        self._is_stopping = False

    def run(self, tasks: Mapping[int, Callable[[], T]]) -> dict[int, T]:
        try:
            self._start(tasks)
            while running := [rank for rank in sorted(tasks) if rank not in self._results]:
                rank = next((rank for rank in running if rank not in self._calls), -1)
                if rank < 0:
                    raise self._deadlock()
                self._turns[rank].release()
                self._paused.acquire()
                if self._failure is not None:
                    raise _on_rank(self._failure, rank)
                if rank in self._calls:
                    self._meet(self._calls[rank])
        finally:
            self._is_stopping = True
            for turn in self._turns.values():
                turn.release()
        return dict(sorted(self._results.items()))

    def _start(self, tasks: Mapping[int, Callable[[], T]]) -> None:
        usual = threading.stack_size(_STACK_BYTES)
        try:
            for rank, task in tasks.items():
                target = partial(contextvars.copy_context().run, self._main, rank, task)
                threading.Thread(target=target, name=f"rank {rank}", daemon=True).start()
        except RuntimeError:
            message = f"the system has no room for the threads of {len(tasks):,} ranks"
            raise LimitError(message, hint="raise its limit on memory or on processes") from None
        finally:
            threading.stack_size(usual)

    def _main(self, rank: int, task: Callable[[], T]) -> None:
        active_communicator.set(_Rank(self, rank))
        try:
            self._await_turn(rank)
            self._results[rank] = task()
        except BaseException as error:
            self._failure = error
        self._paused.release()

    def _await_turn(self, rank: int) -> None:
        self._turns[rank].acquire()
        if self._is_stopping:
            raise _Stopped

    def call(self, rank: int, call: _Call) -> list[Any]:
        """Wait for the other members, and give the data of all."""
        self._calls[rank] = call
        self._paused.release()
        self._await_turn(rank)
        return self._answers.pop(rank)

    def _meet(self, latest: _Call) -> None:
        calls = {
            rank: call
            for rank in latest.members
            if (call := self._calls.get(rank)) and call.channel == latest.channel
        }
        (first, expected), *others = calls.items()
        for rank, call in others:
            if call.purpose != expected.purpose:
                message = f"rank {first} calls {expected.purpose}, but rank {rank} {call.purpose}"
                raise IRError(
                    f"the ranks of ring {call.op.params['ring_id']} disagree: {message}",
                    expected.op.location,
                    notes=[note(f"this is the op of rank {rank}", call.op.location)],
                )
        if len(calls) == len(latest.members):
            for rank in calls:
                self._answers[rank] = [call.data for call in calls.values()]
                del self._calls[rank]

    def _deadlock(self) -> IRError:
        notes: list[Diagnostic] = []
        for rank, call in sorted(self._calls.items()):
            absent = [
                f"rank {other}" + ", which has ended" * (other in self._results)
                for other in call.members
                if other not in self._calls or self._calls[other].channel != call.channel
            ]
            place = f"{call.op.name} on ring {call.op.params['ring_id']}"
            message = f"rank {rank} waits in {place} for {listing(absent, 4)}"
            notes.append(note(message, call.op.location))
        return IRError(f"deadlock: {notes[0].message}", notes[0].location, notes=notes[1:8])


def _on_rank(error: BaseException, rank: int) -> BaseException:
    if not isinstance(error, IRError):
        return error
    return type(error).of(
        [attrs.evolve(d, message=f"on rank {rank}: {d.message}") for d in error.diagnostics]
    )


@attrs.frozen
class _Rank:
    """The communicator of one rank."""

    world: World[Any]
    rank: int

    def position(self, ring_id: int) -> tuple[int, int]:
        members = self.world.rings[self.rank][ring_id]
        return members.index(self.rank), len(members)

    def exchange(self, op: Operation, purpose: str, x: Array) -> list[Array]:
        ring_id = op.params["ring_id"]
        members = self.world.rings[self.rank][ring_id]
        purpose = f"{purpose} on {x.dtype}{list(x.shape)}"
        return self.world.call(self.rank, _Call(op, (ring_id, members), members, purpose, x))

    def send(self, op: Operation, x: Array) -> None:
        self._transfer(op, (self.rank, self._peer(op)), x)

    def receive(self, op: Operation) -> Array:
        return self._transfer(op, (self._peer(op), self.rank), None)

    def _peer(self, op: Operation) -> int:
        return peer_of(op, self.rank, self.world.rings[self.rank])

    def _transfer(self, op: Operation, pair: Group, x: Array | None) -> Array:
        call = _Call(op, (op.params["ring_id"], "transfer", pair), pair, "a transfer", x)
        sent: Array = self.world.call(self.rank, call)[0]
        return sent


def peer_of(op: Operation, rank: int, rings: Rings) -> int:
    """The other rank of a `send_v2` or a `recv_v2`."""
    members, peer = rings[op.params["ring_id"]], int(op.params["peer"])
    require(0 <= peer < len(members), f"peer is {peer}, but the ring has {len(members)} ranks")
    require(members[peer] != rank, f"peer is {peer}, which is this rank's own position")
    return members[peer]
