"""Running a program before and after each pass, to see that the pass has kept its meaning."""

from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from irtool.ir import IRError
from irtool.ir.core.diagnostics import remark
from irtool.ir.core.program import Program
from irtool.passes.derivatives.first_order import default_wrt
from irtool.passes.pipeline import Stage
from irtool.tools.numerics.compare import Comparison
from irtool.tools.numerics.gradcheck import Settings, diagnose, gradcheck
from irtool.tools.numerics.inputs import InputSource


class ChangedMeaningError(IRError):
    """A pass has changed what the program computes, or has built a wrong derivative."""


@attrs.frozen
class CheckEach:
    """An instrument for the pass manager."""

    source: InputSource = attrs.Factory(InputSource)

    @contextmanager
    def __call__(self, stage: Stage, program: Program) -> Iterator[None]:
        before = program.clone()
        yield
        if stage.pass_.kind == "check":
            return
        source = self.source.for_inputs(before.inputs)
        if difference := Comparison(before, source).with_program(program, extra_outputs=True):
            raise ChangedMeaningError.of(
                [difference.diagnostic(f"the pass '{stage.text}' changes the results", before)]
            )
        if stage.pass_.kind == "derivative":
            _check_derivative(stage, before, source)


def _check_derivative(stage: Stage, program: Program, source: InputSource) -> None:
    wrt = stage.options.get("wrt") or default_wrt(program)
    if any(name not in program.inputs for name in wrt):
        remark(
            f"'{stage.text}' is checked for the inputs: differences cannot vary other values",
            program.location,
        )
        wrt = [name for name in wrt if name in program.inputs] or default_wrt(program)
    of = [name for name in stage.options.get("of", ()) if name in program.outputs]
    settings = Settings(source.seed, source.limits, elementwise=1)
    report = gradcheck(program, source.draw(program), of=of, wrt=wrt, settings=settings)
    if report.mismatches:
        found = [diagnose(mismatch, program) for mismatch in report.mismatches]
        raise ChangedMeaningError.of(
            [attrs.evolve(d, message=f"the pass '{stage.text}': {d.message}") for d in found]
        )
