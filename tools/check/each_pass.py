"""`--check-each`: has each pass of a pipeline kept the program's meaning?"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from irtool.ir import IRError
from irtool.ir.core.diagnostics import handling, nearest, remark, warn
from irtool.ir.core.program import Program, location_of, stop_flag
from irtool.passes.derivatives.first_order import default_wrt
from irtool.passes.manager import run_stages
from irtool.passes.pipeline import Stage
from irtool.passes.transforms.specialize import narrow_input
from irtool.tools.check.diff import diff_programs
from irtool.tools.check.engine.comparison import Comparison, differing_weights
from irtool.tools.check.engine.evidence import Evidence
from irtool.tools.check.engine.forms import can_run, draws_otherwise, functional
from irtool.tools.check.engine.inputs import ORDINARY, InputSource, Schedule
from irtool.tools.check.engine.report import Finding, Report
from irtool.tools.check.engine.session import checking
from irtool.tools.check.gradcheck import check_derivatives
from irtool.tools.check.judges.rule import is_built_in

_HIGHER_ORDER = ("hessian", "laplacian", "taylor")


class ChangedMeaningError(IRError):
    """A pass has changed what the program computes, or has built a wrong derivative."""


def _before_any_pass() -> Report:
    report = Report("ok: each pass has kept the results")
    report.oblige("the program as it was given").close()
    return report


@attrs.frozen
class CheckEach:
    """An instrument that raises at a wrong pass. `report` gathers all that was found."""

    source: InputSource = attrs.Factory(InputSource)
    tolerance: float | None = None
    report: Report = attrs.Factory(_before_any_pass)
    _names: dict[str, object] = attrs.field(factory=dict, init=False)  # since passes add inputs
    # What one pass gave is what the next one gets, so that copy is analysed and planned once.
    _copies: dict[object, Program] = attrs.field(factory=dict, init=False)

    def warn_of_unused_inputs(self) -> None:
        """The input that a misspelt name was meant for has been drawn instead."""
        for name in (*self.source.given, *self.source.shapes):
            if self._names and name not in self._names:
                message = f"no input is named '{name}', so that is not used"
                warn(message, hint=nearest(name, self._names))

    @contextmanager
    def __call__(self, stage: Stage, program: Program) -> Iterator[None]:
        checked = self._copies.pop(program.analysis(_version), None)
        before = checked or program.clone()
        if before.weights and not stage.pass_.built_in:  # it may write into their arrays
            before = copy.deepcopy(before)
        yield
        self._names.update(before.inputs | program.inputs)
        # The first rewrite is compared in any case, which tells whether the program runs.
        may_skip = checked is not None or stage.pass_.kind == "check"
        is_skipped = may_skip and _are_same(before, program)
        after = before if is_skipped else program.clone()
        self._copies.clear()
        self._copies[program.analysis(_version)] = after
        if is_skipped:
            return
        for found in self._reports(stage, before, after):
            is_gradient = any(fault.reason == "gradient" for fault in found.faults)
            fault = " builds a wrong derivative" if is_gradient else " changes the results"
            changes = fault if found.faults else ""
            self.report.include(found, f"the pass '{stage.text}'{changes}: ")
            if found.faults:
                raise ChangedMeaningError.of(self.report.diagnostics)

    def _reports(self, stage: Stage, before: Program, after: Program) -> Iterator[Report]:
        is_derivative = stage.pass_.kind == "derivative"
        if stage.pass_.name == "partition":
            yield self._against_ranks(before)
            return
        if stage.pass_.built_in and "loop" in stage.pass_.options:
            yield self._against_loop(stage, before, after)
            if not is_derivative:
                return
        if stage.pass_.built_in and stage.options.get("memory"):
            yield self._against_no_budget(stage, before, after)
        if stage.pass_.name == "specialize":
            before = _narrowed_like(before, after)
        if not stage.pass_.built_in:
            yield _frozen_inputs(before, after)
        source = self.source.for_inputs(before.inputs)
        if stage.pass_.name != "drop-custom-gradients":
            yield diff_programs(before, after, source, self.tolerance, True, _functional)
        if is_derivative:
            yield _check_derivative(stage, before, source)
        if is_derivative and not stage.pass_.built_in:
            from irtool.tools.check.audit import audit_program  # it loads many ops

            yield audit_program(after, self.source.for_inputs(after.inputs))

    def _against_loop(self, stage: Stage, before: Program, after: Program) -> Report:
        """Compare a pass that batches with its form that runs once for each member."""
        report = Report()
        if stage.pass_.kind != "derivative" and draws_otherwise([before], "in a batch", report):
            return report
        reference = _with_options(stage, before, loop=True)
        source = self.source.for_inputs(reference.inputs)
        return diff_programs(reference, after, source, self.tolerance)

    def _against_no_budget(self, stage: Stage, before: Program, after: Program) -> Report:
        """A budget changes when values are computed, and not how. So whole outputs will do."""
        with checking() as report:
            reference = functional(_with_options(stage, before, memory=""))
            if can_run(reference, report):
                obligation = report.oblige("what is computed again", location=after.location)
                schedule = Schedule(reference, self.source.for_inputs(reference.inputs))
                comparison = Comparison(reference, functional(after))
                for trial, expected in (schedule.best, *schedule.styled(ORDINARY)):
                    if not (outcome := comparison.at(trial, expected)).agreement:
                        obligation.fail("gradient", str(outcome), evidence=Evidence(trial.inputs))
                        break
                obligation.close()
        return report

    def _against_ranks(self, before: Program) -> Report:
        """One rank's program cannot run alone, so compare all of them with the global one."""
        from irtool.tools.backends.ranks.ranks import Ranks
        from irtool.tools.check.ranks import diff_ranks  # they load many ops

        source = self.source.for_inputs(before.inputs)
        return diff_ranks(before, Ranks.of_mesh_program(before), source, self.tolerance)


def _version(program: Program) -> object:
    """As an analysis, a token that lasts until the program changes."""
    return object()


def _functional(program: Program) -> Program:
    return program.analysis(functional)


def _are_same(before: Program, after: Program) -> bool:
    have_same_weights = before.weights.keys() == after.weights.keys()
    if not have_same_weights or differing_weights(before, after):
        return False
    return before.analysis(str) == str(after)


def _frozen_inputs(before: Program, after: Program) -> Report:
    """No result shows that a weight has stopped learning."""
    report, trained = Report(), default_wrt(before)
    for name, value in after.inputs.items():
        if name in trained and value.uses and stop_flag(value):
            message = f"the input '{name}' had a gradient, and now has stop_gradient"
            report.add(Finding("wrong", "cut", message, None, location_of(value)))
    return report


def _with_options(stage: Stage, program: Program, **options: object) -> Program:
    """What the pass makes of the program with these further options."""
    result = program.clone()
    with handling(lambda _: None):
        run_stages(result, [attrs.evolve(stage, options={**stage.options, **options})])
    return result


def _narrowed_like(program: Program, specialized: Program) -> Program:
    """The two can be compared only on the shapes that both accept."""
    program = program.clone()
    program.merge_repeated_inputs()
    narrowed = specialized.inputs
    for name, value in program.inputs.items():
        if narrowed[name].type is not value.type:
            narrow_input(name, value, narrowed[name].shape)
    program.block.value_analyses.clear()
    return program


def _check_derivative(stage: Stage, program: Program, source: InputSource) -> Report:
    wrt = stage.options.get("wrt") or default_wrt(program)
    if any(name not in program.inputs for name in wrt):
        message = f"'{stage.text}' is checked for the inputs: differences cannot vary other values"
        remark(message, program.location)
        wrt = [name for name in wrt if name in program.inputs] or default_wrt(program)
    of = stage.options.get("of", ())
    # A plugin's rule may be right, and yet have a wrong derivative of its own.
    is_higher = stage.pass_.name in _HIGHER_ORDER and not all(map(is_built_in, program.walk()))
    order = 2 if is_higher else 1
    return check_derivatives(program, source, order=order, of=of, wrt=wrt, built_in_too=False)
