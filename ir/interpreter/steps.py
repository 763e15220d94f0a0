"""The step that applies one kernel.

In general it checks the sizes, donates the operands that die, calls the kernel and checks the
results. On small tensors that costs several times what the kernel does. So once a step has run on
some sizes and given one small tensor, it and its like take a shortcut when those come again: the
shape rule would say the same, donation would save nothing, and a ufunc can be called bare.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from numpy import asarray

from irtool.ir.core.diagnostics import IRError
from irtool.ir.core.graph import Operation
from irtool.ir.core.opdef import remember
from irtool.ir.core.traits import MovesElements
from irtool.ir.core.types import TensorType
from irtool.ir.interpreter.machine import Action, Machine, Release, donate, release_slots
from irtool.ir.interpreter.routines import Routine
from irtool.ir.interpreter.sizing import Sized, Sizer
from irtool.ir.interpreter.ufuncs import composed
from irtool.ir.ops.kernels import BoundKernel, conform, to_meta

SMALL_BYTES = 128 << 10
"""Up to here, allocating a result takes less time than finding out if an operand can hold it."""


def size_check(sizer: Sizer, release: Release) -> Action:
    """The step that checks a composite's operands by its own rules, on the sizes of one run."""

    def step(machine: Machine) -> None:
        try:
            sizer.check(machine, sizer.key(machine.slots))
        except IRError as error:
            raise sizer.op.blame(error) from error.__cause__
        release_slots(machine.slots, release)

    return step


class KernelStep:
    """Runs `sizer.op`, which is the program's op `origin` or part of its body.

    `sources` are the slots of the kernel's arguments. Like steps of one plan share `shortcuts`.
    """

    def __init__(
        self,
        origin: Operation,
        sizer: Sizer,
        kernel: BoundKernel,
        sources: list[int],
        writes: list[int],
        release: Release,
        regions: Sequence[Callable[..., Any]],
        routine: Routine,
        shortcuts: dict[Hashable, Any],
    ) -> None:
        self.origin = origin
        self.sizer = sizer
        self.key = sizer.key
        self.kernel = kernel
        self.gather = gatherer(sources)
        self.conversions = [(i, convert) for i, convert in enumerate(kernel.converters) if convert]
        self.writes = writes
        self.release = release
        self.regions = regions
        self.sources = sources
        self.needs_machine = routine.needs_machine
        self.shortcuts = shortcuts
        self.ufuncs = routine.stages if routine.stages and routine.stages[0].cut is None else ()
        self.gather_for_shortcut = self.gather
        if self.ufuncs:
            self.gather_for_shortcut = gatherer([sizer.reads[index] for index in routine.tensors])
        self.donors: list[int] | None = None  # most steps only ever take a shortcut

    def run(self, machine: Machine) -> None:
        slots = machine.slots
        try:
            shortcut = self.shortcuts.get(key := self.key(slots))
            if shortcut is None or shortcut[0] > machine.max_bytes:
                self._run_in_full(machine, key)
                return
            _, function, result_type, dtype, shape = shortcut
            result: Any = asarray(function(*self.gather_for_shortcut(slots)))
            if result.dtype is dtype and result.shape == shape:
                result.setflags(False)  # read-only: `conform`, without the cost of a call
            else:
                result = conform(result, result_type)
            freed, shape_only = self.release
            for slot in freed:  # likewise `release_slots`
                slots[slot] = None
            for slot in shape_only:
                slots[slot] = to_meta(slots[slot])
            slots[self.writes[0]] = result
        except Exception as error:
            cause = error.__cause__ if isinstance(error, IRError) else error
            raise self.origin.blame(error) from cause

    def _run_in_full(self, machine: Machine, key: Hashable) -> None:
        slots, function = machine.slots, self.kernel.function
        sized = self.sizer.check(machine, key)
        arguments = list(self.gather(slots))
        for position, convert in self.conversions:
            arguments[position] = convert(arguments[position])
        if self.regions:  # they read outer slots, so those are released only afterwards
            runners = [partial(region, machine) for region in self.regions]
            results = function(*arguments, machine=machine, regions=runners)
            release_slots(slots, self.release)
        else:
            release_slots(slots, self.release)
            if self.donors is None:
                self.donors = _donors(self.sizer.op, self.kernel, self.sources, self.release)
            for position in self.donors:
                if machine.donates:
                    donate(arguments, position)
            if self.needs_machine:
                results = function(*arguments, machine=machine)
            else:
                results = function(*arguments)
        if self.kernel.single:
            results = (results,)
        for slot, result, type in zip(self.writes, results or (), sized.types):
            if slot:
                slots[slot] = conform(result, type)
        if not self.needs_machine and sized.largest <= SMALL_BYTES:
            self._add_shortcut(key, sized)

    def _add_shortcut(self, key: Hashable, sized: Sized) -> None:
        if not (self.kernel.single and self.writes[0]):
            return
        (type,) = sized.types
        if not (isinstance(type, TensorType) and type.static):
            return
        function = self.kernel.function
        if self.ufuncs:
            function = composed([stage.for_size(type.size) for stage in self.ufuncs])
        elif self.conversions:
            function = self._convert_and_call
        shortcut = (sized.largest, function, type, type.dtype.numpy, type.dims)
        remember(self.shortcuts, key, shortcut)

    def _convert_and_call(self, *operands: Any) -> Any:
        arguments = list(operands)
        for position, convert in self.conversions:
            arguments[position] = convert(arguments[position])
        return self.kernel.function(*arguments)


def gatherer(sources: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """The function that takes the values of some slots out of all."""
    if len(sources) > 1:
        return itemgetter(*sources)
    return itemgetter(slice(sources[0], sources[0] + 1) if sources else slice(0))


def _donors(op: Operation, kernel: BoundKernel, sources: list[int], release: Release) -> list[int]:
    """The positions of the kernel's arguments that die at this step, and so may be donated."""
    if op.regions or op.definition.out_of_place.has(MovesElements):
        return []
    dying = release[0] + release[1]
    positions = []
    for position, (index, convert) in enumerate(zip(kernel.picks, kernel.converters)):
        value = op.operands[index]
        is_tensor = value is not None and isinstance(value.type, TensorType)
        if is_tensor and not convert and sources[position] in dying:
            positions.append(position)
    return positions
