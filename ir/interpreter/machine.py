"""The state of one run, and the step that applies one kernel to it."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from irtool.ir.core.diagnostics import IRError, LimitError, NotStaticError
from irtool.ir.core.graph import Operation
from irtool.ir.core.limits import Limits
from irtool.ir.core.opdef import remember
from irtool.ir.core.signature import parameters
from irtool.ir.core.traits import MovesElements
from irtool.ir.core.types import TensorType, Type, VecType, byte_size, compatible
from irtool.ir.ops import inference
from irtool.ir.ops.facts import Fact, informative
from irtool.ir.ops.kernels import CONVERTERS, BoundKernel, conform, to_meta
from irtool.ir.ops.tables import CONTEXT_TYPE_RULES, KERNELS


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


class _Sizer:
    """Applies an op's shape rule to the sizes of one run, so that sizes of -1 are checked too."""

    def __init__(self, op: Operation) -> None:
        self.op = op
        self.informative = [
            index for index in informative(op.definition) if op.operands[index] is not None
        ]
        self.seen: dict[Any, Sequence[Type]] = {}

    def __call__(self, values: list[Any], machine: Machine) -> Sequence[Type]:
        key = [value.shape if type(value) is np.ndarray else _sizes(value) for value in values]
        for index in self.informative:
            convert = CONVERTERS[self.op.definition.operands[index].form]
            key[index] = key[index], convert(values[index])
        types = self.seen.get(frozen := (machine.limits.max_bytes, *key))
        if types is None:
            types = self._infer(key)
            _require_room(types, machine)
            remember(self.seen, frozen, types)
        return types

    def _infer(self, key: list[Any]) -> Sequence[Type]:
        op, facts = self.op, list[Fact]()
        for index, (operand, sizes) in enumerate(zip(op.operands, key)):
            if operand is not None and index in self.informative:
                facts.append((_sized(operand.type, sizes[0]), sizes[1]))
            else:
                facts.append(None if operand is None else _sized(operand.type, sizes))
        declared = [result.type for result in op.results]
        try:
            types = inference.infer(op.definition, op.params, tuple(facts), op.wanted)
        except NotStaticError:
            return declared
        for type, expected in zip(types, declared):
            if not compatible(type, expected):
                raise IRError(f"the result would be {type}, but the program says {expected}")
        return types


def _sizes(value: Any) -> Any:
    return tuple(map(_sizes, value)) if type(value) is list else getattr(value, "shape", None)


def _sized(type: Type, sizes: Any) -> Type:
    if isinstance(type, VecType):
        return VecType(map(_sized, type.elements, sizes))
    return type.like(sizes) if isinstance(type, TensorType) else type


def _require_room(types: Sequence[Type], machine: Machine) -> None:
    for type in types:
        if (size := byte_size(type)) > machine.limits.max_bytes:
            limit = machine.limits.max_bytes
            message = f"the result {type} takes {size:,} bytes, and the limit is {limit:,}"
            raise LimitError(message, hint="if that is meant, raise the limit with --max-bytes")


def release_slots(slots: list[Any], release: Release) -> None:
    freed, shape_only = release
    for slot in freed:
        slots[slot] = None
    for slot in shape_only:
        slots[slot] = to_meta(slots[slot])


def size_check(op: Operation, reads: list[int], release: Release) -> Action:
    """The step that checks a composite's operands by its own rules, on the sizes of one run."""
    sizer = _Sizer(op)

    def step(machine: Machine) -> None:
        try:
            sizer([machine.slots[slot] for slot in reads], machine)
        except IRError as error:
            raise op.blame(error) from error.__cause__
        release_slots(machine.slots, release)

    return step


def _donors(op: Operation, kernel: BoundKernel, reads: list[int], release: Release) -> list[int]:
    """The positions of the kernel's arguments that die at this step, and so may be donated."""
    if op.regions or op.definition.out_of_place.has(MovesElements):
        return []
    dying = release[0] + release[1]
    positions = []
    for position, (index, convert) in enumerate(zip(kernel.picks, kernel.converters)):
        value = op.operands[index]
        is_tensor = value is not None and isinstance(value.type, TensorType)
        if is_tensor and not convert and reads[index] in dying:
            positions.append(position)
    return positions


def kernel_step(
    op: Operation,
    origin: Operation,
    kernel: BoundKernel,
    reads: list[int],
    writes: list[int],
    prepared: dict[int, Any],
    release: Release,
    regions: Sequence[Callable[..., Any]],
) -> Action:
    """The step that runs `op`, which is the program's op `origin` or part of its body.

    `prepared` holds the kernel's constant arguments by position.
    """
    definition = op.definition.out_of_place
    function, picks, single = kernel.function, kernel.picks, kernel.single
    freed, shape_only = release
    conversions = [
        (i, convert) for i, convert in enumerate(kernel.converters) if convert and i not in prepared
    ]
    constants = list(prepared.items())
    donors = _donors(op, kernel, reads, release)
    declared = [result.type for result in op.results]
    largest = max(map(byte_size, declared), default=0)
    sized = definition not in CONTEXT_TYPE_RULES
    static = all(value is None or value.type.static for value in (*op.operands, *op.results))
    sizer = _Sizer(op) if sized and not static else None

    needs_machine = "machine" in parameters(KERNELS[definition]).keyword
    sources = [reads[index] for index in picks]

    def step(machine: Machine) -> None:
        slots = machine.slots
        try:
            types = sizer([slots[slot] for slot in reads], machine) if sizer else declared
            if largest > machine.limits.max_bytes:
                _require_room(declared, machine)
            arguments = [slots[slot] for slot in sources]
            for position, value in constants:
                arguments[position] = value
            for position, convert in conversions:
                arguments[position] = convert(arguments[position])
            if regions:  # they read outer slots, so those are released only afterwards
                runners = [partial(region, machine) for region in regions]
                results = function(*arguments, machine=machine, regions=runners)
            for slot in freed:  # `release_slots`, without the cost of a call
                slots[slot] = None
            for slot in shape_only:
                slots[slot] = to_meta(slots[slot])
            if not regions:
                for position in donors if machine.donates else ():
                    donate(arguments, position)
                if needs_machine:
                    results = function(*arguments, machine=machine)
                else:
                    results = function(*arguments)
            for slot, result, type in zip(writes, (results,) if single else results or (), types):
                if slot:
                    slots[slot] = conform(result, type)
        except Exception as error:
            cause = error.__cause__ if isinstance(error, IRError) else error
            raise origin.blame(error) from cause

    return step
