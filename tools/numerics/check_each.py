"""Running a program before and after each pass, to see that the pass has kept its meaning."""

from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from irtool.ir import IRError
from irtool.ir.core.diagnostics import handling, remark
from irtool.ir.core.program import Program
from irtool.passes.derivatives.first_order import default_wrt
from irtool.passes.manager import run_stages
from irtool.passes.pipeline import Stage
from irtool.passes.transforms.specialize import narrow_input
from irtool.tools.numerics.cuts import diff_cuts
from irtool.tools.numerics.diff import diff_programs
from irtool.tools.numerics.gradcheck import Settings, check_derivatives
from irtool.tools.numerics.inputs import InputSource
from irtool.tools.numerics.report import Report


class ChangedMeaningError(IRError):
    """A pass has changed what the program computes, or has built a wrong derivative."""


@attrs.frozen
class CheckEach:
    """An instrument that raises at a wrong pass. `report` gathers what could not be compared."""

    source: InputSource = attrs.Factory(InputSource)
    tolerance: float | None = None
    report: Report = attrs.Factory(Report)

    @contextmanager
    def __call__(self, stage: Stage, program: Program) -> Iterator[None]:
        before = program.clone()
        yield
        if stage.pass_.kind == "check":
            return
        if stage.pass_.name == "partition":
            self._add(self._against_ranks(before), f"the pass '{stage.text}': ")
            return
        if stage.pass_.built_in and "loop" in stage.pass_.options:
            self._add(self._against_loop(stage, before, program), f"the pass '{stage.text}': ")
            if stage.pass_.kind != "derivative":
                return
        if stage.pass_.name == "specialize":
            _narrow_like(before, program)
        source = self.source.for_inputs(before.inputs)
        found = diff_programs(before, program, source, self.tolerance, extra_outputs=True)
        if found.verdict == "ok" and stage.pass_.kind != "derivative":
            found.include(diff_cuts(before, program, source, self.tolerance))
        outcome = " changes the results" if found.mismatches else ""
        self._add(found, f"the pass '{stage.text}'{outcome}: ")
        if stage.pass_.kind == "derivative":
            self._add(_check_derivative(stage, before, source), f"the pass '{stage.text}': ")

    def _against_loop(self, stage: Stage, before: Program, program: Program) -> Report:
        """Compare a pass that batches with its form that runs once for each member."""
        from irtool.passes.batching.plan import may_draw  # it loads many ops

        draws = [op for op in before.walk() if op.definition.known and may_draw(op)]
        if draws and stage.pass_.kind != "derivative":
            report = Report()
            message = f"{draws[0].name} draws other numbers in a batch, so nothing was compared"
            report.add_unknown(message, draws[0].location)
            return report
        reference = before.clone()
        with handling(lambda _: None):
            run_stages(reference, [attrs.evolve(stage, options={**stage.options, "loop": True})])
        source = self.source.for_inputs(reference.inputs)
        return diff_programs(reference, program, source, self.tolerance)

    def _against_ranks(self, before: Program) -> Report:
        """One rank's program cannot run alone, so compare all of them with the global one."""
        from irtool.tools.backends.ranks.ranks import Ranks
        from irtool.tools.numerics.ranks_diff import diff_ranks  # they load many ops

        source = self.source.for_inputs(before.inputs)
        return diff_ranks(before, Ranks.of_mesh_program(before), source, self.tolerance)

    def _add(self, found: Report, prefix: str) -> None:
        target = Report() if found.mismatches else self.report
        target.include(found, prefix)
        if found.mismatches:
            raise ChangedMeaningError.of(target.findings)


def _narrow_like(program: Program, specialized: Program) -> None:
    """The two can be compared only on the shapes that both accept."""
    program.merge_repeated_inputs()
    narrowed = specialized.inputs
    for name, value in program.inputs.items():
        if narrowed[name].type is not value.type:
            narrow_input(name, value, narrowed[name].shape)
    program.block.value_analyses.clear()


def _check_derivative(stage: Stage, program: Program, source: InputSource) -> Report:
    wrt = stage.options.get("wrt") or default_wrt(program)
    if any(name not in program.inputs for name in wrt):
        message = f"'{stage.text}' is checked for the inputs: differences cannot vary other values"
        remark(message, program.location)
        wrt = [name for name in wrt if name in program.inputs] or default_wrt(program)
    of = stage.options.get("of", ())
    program = program.clone()
    program.mark_outputs()
    program.add_outputs(program.find(name for name in of if name not in program.outputs))
    return check_derivatives(program, source, of=of, wrt=wrt, settings=Settings(elementwise=1))
