"""Checking the derivative of each op by itself.

Alone, an op has no mask after it to round its error away, no mean to dilute it and no NaN to cover
it. It is checked on the operands that it had, on every trip of a loop. Where those show nothing, or
where nothing reached it, it is checked on drawn ones.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import attrs
import numpy as np

from irtool.ir import IRError, Operation, TensorType, Value
from irtool.ir.autodiff.activity import Activity
from irtool.ir.core.program import Program
from irtool.ir.core.traits import Elementwise, GradientOf
from irtool.ir.ops.tables import LACKS
from irtool.passes.derivatives.first_order import default_of, default_wrt
from irtool.tools.inspect.observers import arrays_in
from irtool.tools.numerics.alignment import data_operands, signature
from irtool.tools.numerics.derivatives import Derivatives
from irtool.tools.numerics.differences import Findings, Point
from irtool.tools.numerics.inputs import Arrays, InputSource
from irtool.tools.numerics.isolate import Recorder, can_isolate, extract, isolate, operand_inputs
from irtool.tools.numerics.mismatch import Mismatch
from irtool.tools.numerics.styles import Style

_EVERY_TRIP = 1000  # after this many trips, one in so many is checked
_FEW_ELEMENTS = 1024
_SEED_SIZES: dict[Style, float] = {"plain": 1, "wide": 2.0**20, "positive": 2.0**-40, "scales": 1}
"""The styles of drawn operands. A rule must also be linear in its cotangent, large or small."""


@attrs.frozen
class Fault:
    op: Operation
    mismatch: Mismatch
    drawn: bool  # whether the operands were


def activity_between(program: Program, of: Sequence[str], wrt: Sequence[str]) -> Activity:
    sources = program.find(wrt).values()
    sinks = program.find(of, outputs_first=True).values()
    return Activity(list(program.block), sources, sinks, need_rules=False)


def is_surrogate(op: Operation) -> bool:
    """Is its gradient not meant to be a derivative, as that of a fake quantization is not?"""
    return "derivative" in LACKS.get(op.definition, {})


def describe_surrogate(op: Operation) -> str:
    return f"{op.name} has no true derivative: {LACKS[op.definition]['derivative']}"


class Rules:
    """The ops of a functional float64 program that lie between `wrt` and `of`. Also an observer."""

    def __init__(
        self,
        derivatives: Derivatives,
        source: InputSource,
        progress: Callable[[float, float], None] | None = None,
    ) -> None:
        self._program = program = derivatives.program
        self._source, self._progress = source.for_inputs(()), progress
        self._activity = activity = activity_between(program, derivatives.of, derivatives.wrt)
        active = [op for op in program.walk() if op in activity.ops and can_isolate(op)]
        active = [op for op in active if activity.operands(op)]
        self.surrogates = [op for op in active if is_surrogate(op)]
        self.ops = {op: None for op in active if not is_surrogate(op)}
        self.fault: Fault | None = None
        self.kinked: list[Operation] = []
        self.compared, self.precision = 0, 0.0
        self._trips: Counter[Operation] = Counter()
        self._unvaried: dict[Operation, set[str]] = {}  # operands with no confirmed slope yet
        self._unclear: set[Operation] = set()
        self._linear: set[object] = set()  # ops that are right at one point, and so at all
        self._kept: dict[Operation, Sequence[Any]] = {}
        self._built: dict[object, Derivatives | None] = {}
        self._drawn: dict[object, bool] = {}

    @property
    def unreached(self) -> list[Operation]:
        return [op for op in self.ops if op not in self._trips]

    def check_at(self, inputs: Arrays) -> None:
        self._source.run(self._program, inputs, observer=self)

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        if op in self.ops and not self.fault:
            self._visit(op, operands, drawn=False)

    def _visit(self, op: Operation, operands: Sequence[Any], drawn: bool) -> None:
        self._trips[op] += 1
        if self._trips[op] > _EVERY_TRIP and self._trips[op] % _EVERY_TRIP:
            return
        if self._progress:
            self._progress(len(self._trips), len(self.ops))
        sizes = (op, *(array.shape for array in arrays_in(operands)))
        if sizes in self._linear:
            return
        derivatives, inputs = self._alone(op, operands)
        if derivatives is None:
            return
        found = self._check(op, derivatives, inputs, drawn)
        if found.kinks and op not in self.kinked[-1:]:
            self.kinked.append(op)
        if found.unclear:
            self._unclear.add(op)
        self._unvaried[op] = self._unvaried.get(op, set(derivatives.wrt)) - found.varied
        is_linear = len(op.definition.linear) == len(op.operands)
        if is_linear and found.varied.issuperset(derivatives.wrt):
            self._linear.add(sizes)
        is_small = all(array.size <= _FEW_ELEMENTS for array in arrays_in(operands))
        if self._unvaried[op] or op.definition.has(Elementwise) or is_small:
            self._kept.setdefault(op, _few(op, operands))

    def leave(self, op: Operation, results: Sequence[Any]) -> None:
        pass

    def check_on_drawn_operands(self, everything: bool) -> list[Operation]:
        """Check the ops whose operands showed nothing. Gives those that still cannot be checked.

        With `everything`, also unreached ops, flat ones, and small ones over a wide range.
        """
        failed = []
        for op in self.ops:
            if self.fault:
                break
            unclear = op in self._unclear and bool(self._unvaried[op])
            if op in self._kept and (everything or unclear):
                if not self._redraw(op, self._kept[op]) and unclear:
                    failed.append(op)
            elif op not in self._trips and everything and not self._check_unreached(op):
                failed.append(op)
        return failed

    def _redraw(self, op: Operation, operands: Sequence[Any]) -> bool:
        derivatives, inputs = self._alone(op, operands)
        if derivatives is None:
            return True
        if derivatives not in self._drawn:
            kept = {name: x for name, x in inputs.items() if x.dtype.kind not in "fc"}
            shapes = {name: x.shape for name, x in inputs.items()}
            source = attrs.evolve(self._source, given=kept, shapes=shapes)
            self._drawn[derivatives] = self._check_drawn(op, derivatives, source)
        return self._drawn[derivatives]

    def _check_drawn(self, op: Operation, derivatives: Derivatives, source: InputSource) -> bool:
        """Whether each operand's derivative was compared."""
        unclear = set(derivatives.wrt)
        for style, seed_size in _SEED_SIZES.items():
            with suppress(IRError):
                for inputs, _ in source.styled(derivatives.program, [style]):
                    unclear &= self._check(op, derivatives, inputs, True, seed_size).unclear
        return not unclear

    def _check_unreached(self, op: Operation) -> bool:
        """Its operands have no sizes yet. Find some by running it, with more context if need be."""
        names: dict[Value, str] = {}

        def name_of(value: Value) -> str:
            return names.setdefault(value, f"input {len(names)}")

        # A vec cannot be an output. The op runs anyway, since the run is observed.
        results = [result for result in op.results if isinstance(result.type, TensorType)]
        outputs = {"result": (results or data_operands(op))[0]}
        for ops in _contexts(op):
            with suppress(IRError):
                program, _ = extract(self._program, ops, outputs, name_of)
                copy = [inner for inner in program.block if inner.definition is op.definition][-1]
                resized = [inputs for inputs, _ in self._source.resized(program)]
                for inputs in (self._source.draw(program), *resized):
                    recorder = Recorder()
                    self._source.run(program, inputs, observer=recorder)
                    operands = [None if v is None else recorder.data[v] for v in copy.operands]
                    self._visit(op, operands, drawn=True)
                return op not in self._kept or self._redraw(op, self._kept[op])
        return False

    def _alone(self, op: Operation, operands: Sequence[Any]) -> tuple[Derivatives | None, Arrays]:
        """The op as a program, which is shared with like ops, and its inputs."""
        active = self._activity.operands(op)
        program, inputs = isolate(op, operands, varied=active, as_declared=True)
        key = (signature(op), str(program), *active)
        if key not in self._built:
            names = {name for index in active for name in operand_inputs(op, index, inputs)}
            of, wrt = default_of(program), [x for x in default_wrt(program) if x in names]
            self._built[key] = Derivatives(program, of, wrt) if of and wrt else None
        return self._built[key], inputs

    def _check(
        self,
        op: Operation,
        derivatives: Derivatives,
        inputs: Arrays,
        drawn: bool,
        seed_size: float = 1,
    ) -> Findings:
        point = Point(derivatives, inputs, self._source, self._trips[op], seed_size)
        found = point.check([[name] for name in derivatives.wrt], elementwise=1, directions=1)
        if drawn and op.definition.has(GradientOf):
            # It takes its forward op's result, and may divide by 0 if that is drawn at random.
            found.mismatches = [m for m in found.mismatches if np.isfinite(m.actual)]
        if found.mismatches and not self.fault:
            self.fault = Fault(op, found.mismatches[0], drawn)
        self.compared += found.compared
        self.precision = max(self.precision, found.precision)
        return found


def _few(op: Operation, operands: Sequence[Any]) -> Sequence[Any]:
    """Operands of the same kinds. An elementwise op does as well with 256 elements."""
    largest = max(arrays_in(operands), key=np.size)
    if not op.definition.has(Elementwise):
        return operands
    if any(array.size != 1 and array.shape != largest.shape for array in arrays_in(operands)):
        return operands
    if largest.size == 1 and len(list(arrays_in(operands))) > 1:
        return operands
    return [
        np.resize(data, 256)
        if isinstance(data, np.ndarray) and data.shape == largest.shape
        else data
        for data in operands
    ]


def _contexts(op: Operation) -> Iterator[list[Operation]]:
    """The op with the ops that make its constants, vecs and integers; then with more behind it."""
    for depth in (0, 2, 8):
        taken: dict[Operation, None] = {}
        pending = [(op, depth, False)]
        while pending:
            current, left, ready = pending.pop()
            if ready:
                taken[current] = None
            elif current not in taken:
                pending.append((current, left, True))
                for value in current.operands:
                    if value is not None and value.op and _is_context(value, left):
                        pending.append((value.op, left - 1, False))
        yield list(taken)


def _is_context(value: Value, depth: int) -> bool:
    op = value.op
    assert op is not None
    if op.has_effects or op.regions:
        return False
    is_data = isinstance(value.type, TensorType) and value.type.differentiable
    return depth > 0 or not is_data or not data_operands(op)
