"""How the kernel of a collective op reaches the other ranks.

A ring is a group of ranks, named by the attribute `ring_id`. A rank's position is its index there.
"""

from contextvars import ContextVar
from typing import Protocol

from irtool.ir import Array, IRError, Operation

NEEDS_RANKS = {"samples": "it needs other ranks; the tests of collective ops cover it"}


def is_collective(op: Operation) -> bool:
    return op.definition.known and "ring_id" in op.params


class Communicator(Protocol):
    """One rank's connection to the others. Each transfer waits until they take part in it."""

    def position(self, ring_id: int) -> tuple[int, int]:
        """This rank's position in a ring, and the size of the ring."""

    def exchange(self, op: Operation, purpose: str, x: Array) -> list[Array]:
        """What each rank of the op's ring gave. They must agree on the purpose and the type."""

    def send(self, op: Operation, x: Array) -> None: ...

    def receive(self, op: Operation) -> Array: ...


active_communicator: ContextVar[Communicator | None] = ContextVar("communicator", default=None)


def communicator() -> Communicator:
    found = active_communicator.get()
    if found is None:
        hint = "give the programs of all ranks to `irtool run --partitioned`"
        raise IRError("it needs the other ranks", hint=hint)
    return found
