"""The cost of each op of a program, and its peak memory, in symbolic sizes.

An op reads its data operands and writes its results once. A composite has the arithmetic of its
body. Ops in a loop count once for each trip, and both regions of a branch count. A tensor takes
memory from its definition to the last use of its data; inputs and outputs stay to the end.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from math import prod
from typing import NamedTuple

from irtool.dialects.pd_op.collective.communicator import is_collective
from irtool.ir import Block, Operation, Value
from irtool.ir.analysis.flops import used_operands
from irtool.ir.analysis.size_analysis import SizeAnalysis
from irtool.ir.core.graph import defining_block
from irtool.ir.core.program import Program
from irtool.ir.core.regions import captured, enclosing
from irtool.ir.core.sizes import (
    Call,
    Symbol,
    SymbolicSize,
    maximum,
    size_of,
    termwise_maximum,
    value_range,
)
from irtool.ir.core.traits import Loop, UsesStack
from irtool.ir.ops.tables import BODIES
from irtool.passes.costs import Costs, only_names_tensors, total
from irtool.passes.transforms.specialize import fix_sizes

_MAX_PEAKS = 6  # candidates of which the sizes decide which is the highest


class OpCost(NamedTuple):
    op: Operation
    flops: int | None  # None: not known
    bytes: int | None


class Cost(NamedTuple):
    ops: list[OpCost]
    peaks: list[int]  # the peak memory is the highest of these
    exact_peak: bool  # or else at most that
    legend: dict[int, int]  # for each long size, the symbol that stands for it
    held: int  # the bytes of the inputs
    sent: list[int | None]  # the bytes that each collective op is given for other ranks

    @property
    def flops(self) -> int | None:
        return total([entry.flops for entry in self.ops])

    @property
    def bytes(self) -> int | None:
        return total([entry.bytes for entry in self.ops])

    @property
    def peak(self) -> int:
        return maximum(*self.peaks)


class Abbreviation(NamedTuple):
    """The owner of a symbol that stands for a long size."""

    number: int


class Trips(NamedTuple):
    """The owner of the symbol for a loop's number of trips."""

    loop: Operation


def cost(program: Program, shapes: Mapping[str, Sequence[int]] | None = None) -> Cost:
    """The FLOPs, the bytes read and written, and the peak memory. `shapes` fix inputs' sizes."""
    if shapes:
        program = program.clone()
        fix_sizes(program, {name: tuple(shape) for name, shape in shapes.items()})
    return estimate(program)


def estimate(program: Program) -> Cost:
    estimator = _Estimator()
    kept = {*program.inputs.values(), *program.outputs.values()}
    inputs = sum(estimator.held(value) for value in program.inputs.values())
    peaks = estimator.peaks(program.block, inputs, kept)
    ops = list(estimator.costs(program.block, 1))
    sent = [estimator.sent(op) for op in program.walk()]
    return Cost(ops, peaks, estimator.exact_peak, estimator.legend, inputs, sent)


def _trips(op: Operation) -> int:
    return size_of(Symbol(Trips(op), 0)) if op.definition.has(Loop) else 1


class _Estimator(Costs):
    def __init__(self) -> None:
        super().__init__()
        self.exact_peak = True
        self.legend: dict[int, int] = {}

    def counted(self, size: int) -> int:
        """Long sizes are abbreviated, to keep products readable."""
        atoms = size.atoms if isinstance(size, SymbolicSize) else ()
        if not any(isinstance(atom, Call) and atom.bounds != (0, 1) for atom in atoms):
            return size
        return self.legend.setdefault(size, size_of(Symbol(Abbreviation(len(self.legend) + 1), 0)))

    def sent(self, op: Operation) -> int | None:
        amount = self._payload(op, self.sizes)
        return amount and amount * prod(map(_trips, enclosing(op)))

    def _payload(self, op: Operation, sizes: SizeAnalysis) -> int | None:
        if not (is_collective(op) and op.has_own_effects):
            return 0
        if op.definition.out_of_place in BODIES:
            traced = sizes.inside(op)
            return traced and total([self._payload(part, traced[1]) for part in traced[0].block])
        return total([self.bytes(value, sizes) for value in used_operands(op)])

    def costs(self, block: Block, times: int) -> Iterator[OpCost]:
        for op in block:
            for region in op.regions:
                yield from self.costs(region, times * _trips(op))
            if not only_names_tensors(op):
                traffic = total([self.bytes(v) for v in (*used_operands(op), *_computed(op))])
                flops = self.flops(op, self.sizes)
                scaled = [None if amount is None else amount * times for amount in (flops, traffic)]
                yield OpCost(op, *scaled)

    def peaks(self, block: Block, live: int, kept: set[Value]) -> list[int]:
        """The candidates for the peak. `live` is what is held outside the block."""
        levels, sizes = [live], dict[Value, int]()
        ending = _last_uses(block, kept)
        for op in block:
            for region in op.regions:
                carried = sum(self.held(argument) for argument in region.arguments)
                levels += self.peaks(region, live + carried + self._stacked(op), set())
            if op.parent is None:
                live += self._stacked(op)
            for result in _computed(op):
                if not _tensors_behind(result) and not op.definition.input_name:
                    sizes[result] = self.held(result)
                    live += sizes[result]
            levels.append(live)
            for value in ending[op]:
                if value in sizes:
                    live -= sizes.pop(value)
        return reduce(self._with_peak, dict.fromkeys(levels), [])

    def _stacked(self, op: Operation) -> int:
        """What the op leaves on stacks. That counts until the program ends."""
        if op.definition.has(UsesStack) and not op.results:
            return sum(self.held(value) for value in used_operands(op))
        return _trips(op) * sum(self._stacked(inner) for region in op.regions for inner in region)

    def _with_peak(self, peaks: list[int], amount: int) -> list[int]:
        """Add a candidate, and keep those that no other is certain to reach."""
        if any(value_range(peak - amount)[0] >= 0 for peak in peaks):
            return peaks
        peaks = [peak for peak in peaks if value_range(amount - peak)[0] < 0] + [amount]
        if len(peaks) <= _MAX_PEAKS:
            return peaks
        self.exact_peak = False
        return [termwise_maximum(peaks)]


def _computed(op: Operation) -> list[Value]:
    """The results, but for those that exist for a backward pass which is not there."""
    names = op.definition.results or [""] * len(op.results)
    return [r for r, name in zip(op.results, names) if r.uses or name not in op.definition.internal]


def _tensors_behind(value: Value) -> list[Value]:
    """The values whose memory this one shares: it is another name for them, or a vec of them."""
    if (source := value.alias_of) is not None:
        return [source]
    op = value.op
    if op and not op.regions and not op.definition.has(UsesStack) and only_names_tensors(op):
        return [operand for operand in op.operands if operand is not None]
    return []


def _last_uses(block: Block, kept: set[Value]) -> dict[Operation, list[Value]]:
    """For each op, the values of the block whose data nothing reads after it."""
    ending: dict[Operation, list[Value]] = {}
    seen: set[Value] = set()

    def first_seen(values: list[Value]) -> list[Value]:
        found = []
        while values:
            value = values.pop()
            if value not in seen and defining_block(value) is block:
                seen.add(value)
                found.append(value)
                values += _tensors_behind(value)
        return found

    first_seen(list(kept))
    for op in reversed(list(block)):
        ending[op] = first_seen([*op.results, *used_operands(op), *captured(op)])
    return ending
