"""The state of one run, and how its slots give up their memory."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from irtool.ir.core.diagnostics import LimitError
from irtool.ir.core.graph import Operation
from irtool.ir.core.limits import Limits
from irtool.ir.ops.kernels import to_meta


class Observer(Protocol):
    """Watches a run. It sees the program's own ops, and not those of their bodies."""

    def enter(self, op: Operation, operands: Sequence[Any]) -> None: ...

    def leave(self, op: Operation, results: Sequence[Any]) -> Sequence[Any] | None:
        """It may return other results, with which the run then goes on."""


class Machine:
    """A kernel with a keyword parameter `machine` receives this."""

    def __init__(
        self, slots: list[Any], seed: int, limits: Limits, observer: Observer | None
    ) -> None:
        self.slots = slots
        self.seed = seed
        self.limits = limits
        self.max_bytes = limits.max_bytes
        self.observer = observer
        self.donates = not os.environ.get("IRTOOL_NO_DONATION")
        self.trips = 0
        self.stacked = 0  # bytes
        self.max_kept = limits.max_bytes // 2  # on all stacks, or in one tensor array

    @cached_property
    def random(self) -> "np.random.Generator":
        return np.random.default_rng(self.seed)

    def count_trip(self) -> None:
        self.trips += 1
        if self.trips > self.limits.max_trips:
            hint = "if the loop is meant to run this long, raise the limit with --max-trips"
            raise LimitError(
                f"loops have made more than {self.limits.max_trips:,} trips", hint=hint
            )

    def count_stacked(self, change: int) -> None:
        self.stacked += change
        self.require_kept(self.stacked, "the stacks hold")

    def require_kept(self, size: int, subject: str) -> None:
        if size > self.max_kept:
            hint = "if that is meant, raise the limit, which is half of --max-bytes"
            raise LimitError(f"{subject} more than {self.max_kept:,} bytes", hint=hint)


Action = Callable[[Machine], None]
Release = tuple[list[int], list[int]]
"""The slots that die at a step, and those of which only the shape lives on."""

# glibc keeps freed memory up to twice the largest block that it has mapped and freed, if that is
# below 32 MiB. So this untouched array lets tensors reuse the pages of dead ones, where each would
# otherwise fault in fresh ones.
np.empty(31 << 20, np.uint8)


def _references(holder: list[Any], index: int) -> tuple[int, int]:
    array = holder[index]
    return sys.getrefcount(array), sys.getrefcount(array.base)


# Measured, since the counts depend on the version of Python.
_ALONE = _references([np.empty(2)[:1]], 0)


def donate(holder: list[Any], index: int) -> bool:
    """Make `holder[index]` writeable if nothing else sees it: no view, stack, vec or caller."""
    array_count, base_count = _references(holder, index)
    if array_count != _ALONE[0]:
        return False
    array = holder[index]
    base = array.base
    if base is not None:
        if base_count != _ALONE[1] or type(base) is not np.ndarray or base.base is not None:
            return False
        if not array.flags.c_contiguous and (array.size != base.size or 0 in array.strides):
            return False
        base.setflags(write=True)
    array.setflags(write=True)
    return True


def release_slots(slots: list[Any], release: Release) -> None:
    freed, shape_only = release
    for slot in freed:
        slots[slot] = None
    for slot in shape_only:
        slots[slot] = to_meta(slots[slot])
