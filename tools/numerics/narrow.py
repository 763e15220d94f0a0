"""Do the rules give the same gradients in the program's own dtypes as in float64?

Differences need float64, so they do not see a rule that treats float32 or float16 in another way.
One op of each kind is differentiated in both, on the operands that it had.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from irtool.ir import IRError, Operation
from irtool.ir.core.program import Program
from irtool.passes.derivatives.first_order import default_of, default_wrt, free_suffix, vjp
from irtool.passes.manager import apply
from irtool.passes.pipeline import Stage
from irtool.tools.inspect.observers import arrays_in
from irtool.tools.numerics.alignment import is_random, signature
from irtool.tools.numerics.compare import compare
from irtool.tools.numerics.inputs import Arrays, InputSource
from irtool.tools.numerics.isolate import can_isolate, isolate, operand_inputs
from irtool.tools.numerics.precision import in_float64, widened_inputs
from irtool.tools.numerics.report import Report
from irtool.tools.numerics.rounding import BACKEND_MARGIN, EPSILONS, Noise
from irtool.tools.numerics.rules import activity_between, is_surrogate


def check_narrow_rules(
    program: Program,
    of: Sequence[str],
    wrt: Sequence[str],
    inputs: Arrays,
    source: InputSource,
    report: Report,
) -> None:
    if any(op.write_count for op in program.walk()):
        program = apply(program, "functionalize")
    source.run(program, inputs, observer=_NarrowRules(program, of, wrt, source, report))


class _NarrowRules:
    def __init__(
        self,
        program: Program,
        of: Sequence[str],
        wrt: Sequence[str],
        source: InputSource,
        report: Report,
    ) -> None:
        self._activity = activity_between(program, of, wrt)
        self._source, self._report = source, report
        self._seen: set[object] = set()

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        if op not in self._activity.ops or not can_isolate(op) or is_random(op) or is_surrogate(op):
            return
        dtypes = [array.dtype.name for array in arrays_in(operands)]
        is_narrow = any(EPSILONS.get(dtype, 0) > EPSILONS["float64"] for dtype in dtypes)
        kind = (signature(op), *dtypes)
        if is_narrow and kind not in self._seen:
            self._seen.add(kind)
            with suppress(IRError):  # the check in float64 reports an op that cannot run alone
                self._check(op, operands)

    def leave(self, op: Operation, results: Sequence[Any]) -> None:
        pass

    def _check(self, op: Operation, operands: Sequence[Any]) -> None:
        active = self._activity.operands(op)
        alone, inputs = isolate(op, operands, varied=active, as_declared=True)
        names = {name for index in active for name in operand_inputs(op, index, inputs)}
        of, wrt = default_of(alone), [name for name in default_wrt(alone) if name in names]
        if not (of and wrt):
            return
        stage = Stage(vjp, {"of": tuple(of), "wrt": tuple(wrt)}, "vjp")
        narrow, wide = (apply(each, [stage]) for each in (alone, in_float64(alone)))
        source = InputSource(inputs, seed=self._source.seed, limits=self._source.limits)
        inputs = source.draw(narrow)  # with the seeds
        actual = source.run(narrow, inputs)
        exact = source.run(wide, widened_inputs(inputs))
        noise = Noise(narrow, inputs, source, margin=BACKEND_MARGIN)
        suffix = free_suffix(alone, "@GRAD")
        for name in wrt:
            found = actual[name + suffix]
            expected = exact[name + suffix].astype(found.dtype)
            problem = compare(expected, found, None, noise.of(name + suffix), True).problem
            if problem:
                message = f"in {found.dtype}, the gradient of {op.name} for '{name}' {problem}"
                hint = "the second value is from float64: the rule is wrong, or it loses digits"
                self._report.add_unknown(message, op.location, hint)
