"""Comparing the claims of one backward pass with the truth, on as many inputs as that takes."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.program.control import if_
from irtool.dialects.pd_op.support.formulas import cast, shape_of
from irtool.ir import FLOAT, Builder, DType, IRError, Operation, Value
from irtool.ir.analysis.liveness import only_outputs
from irtool.ir.core.basis import basis
from irtool.ir.core.companions import companion
from irtool.ir.core.diagnostics import Diagnostic, LimitError, Location, listing, note
from irtool.ir.core.program import Program, input_name, location_of
from irtool.passes.derivatives.first_order import default_wrt
from irtool.tools.numerics.alignment import signature
from irtool.tools.numerics.audit.backward_passes import BackwardPass
from irtool.tools.numerics.audit.blame import Blame
from irtool.tools.numerics.audit.branches import Reach, with_other_branch
from irtool.tools.numerics.audit.claims import Claim, Claims
from irtool.tools.numerics.audit.subject import Subject
from irtool.tools.numerics.audit.truth import (
    Run,
    Truth,
    claim_name,
    computing,
    is_claim,
    rounded_constants,
    total,
    true_name,
)
from irtool.tools.numerics.audit.visibility import Visibility, well_wired
from irtool.tools.numerics.compare import Agreement
from irtool.tools.numerics.derivatives import Derivatives
from irtool.tools.numerics.diff import inputs_note
from irtool.tools.numerics.inputs import Arrays, InputSource
from irtool.tools.numerics.report import Report, can_run
from irtool.tools.numerics.rules import Rules, describe_surrogate
from irtool.tools.numerics.styles import Style

Progress = Callable[[str, float, float], None]
"""Takes a label, the work done, and all the work."""

_STYLES: Sequence[Style] = ("plain", "positive", "negative", "wide", "small")
_FEW_OPS = 100  # a forward pass up to this size is tried in each style, and all its ops alone
_FEW_TRIALS, _TRIALS = 8, 64  # runs that look for hidden terms, in a large and a small program


class Experiment:
    def __init__(
        self,
        subject: Subject,
        backward: BackwardPass,
        claims: Claims,
        source: InputSource,
        report: Report,
        progress: Progress,
    ) -> None:
        self._subject, self._backward, self._claims = subject, backward, claims
        self._source, self._report, self._progress = source, report, progress
        self._is_large = len(backward.forward) > _FEW_OPS
        self._folded = rounded_constants(backward)
        self._precisions: dict[Claim, float] = {}
        self._seen: set[Claim] = set()  # compared where the true gradient was not all zeros
        self._not_found: set[Claim] = set()
        self._rescalings: dict[Claim, Operation | None] = {}
        self._reach = Reach()

    def run(self) -> None:
        subject, report = self._subject, self._report
        if not self._claims.all:
            hint = "name one, as in --gradient x=%20"
            report.add_unknown("no gradient of an input was found", subject.program.location, hint)
            return
        self._progress("differentiating the forward pass", 0, 1)
        _vary_fed_seeds(subject, self._backward)
        try:
            wrt = [claim.primal for claim in self._claims.all]
            self._truth = Truth(subject.program, self._backward, wrt, well_wired(self._claims))
        except IRError as error:
            for fault in error.diagnostics:
                report.add_unknown(fault.message, fault.location, fault.hint)
            return
        self._visibility = Visibility(self._truth, _FEW_TRIALS if self._is_large else _TRIALS)
        self._targets = self._named_targets()
        program = computing(subject.program, self._targets | self._gradients())
        if not can_run(program, report):
            return
        inputs = self._compare_on_inputs(program)
        if inputs is not None and not report.mismatches and self._source.draws(program):
            self._force_branches(program, inputs)
        if inputs is not None and not report.mismatches:
            self._check_rules(program, inputs)
            self._finish(program)

    def _named_targets(self) -> dict[str, Value]:
        """The output Y gives its sizes to a drawn seed `Y@GRAD`."""
        named = {}
        for index, seed in enumerate(self._backward.seeds):
            assert seed.target is not None
            found = companion(input_name(seed.value) or "") if seed.value is not None else None
            named[found[0] if found else f"\0target {index}"] = seed.target
        return named

    def _gradients(self) -> dict[str, Value]:
        outputs = {}
        with Builder(self._subject.program.block):
            for index, claim in enumerate(self._claims.all):
                outputs[true_name(claim_name(index))] = self._truth.dense(claim.primal)
                for number, terms in enumerate(claim.candidates or [[]]):
                    claimed = total(terms) if terms else basis().zeros_like(claim.primal)
                    outputs[claim_name(index, number)] = claimed
        return outputs

    def _compare_on_inputs(self, program: Program) -> Arrays | None:
        """Gives the inputs at which the most could be compared."""
        self._progress("comparing the gradients", 0, 1)
        has_regions = any(op.regions for op in program.block)
        best: tuple[int, Arrays] | None = None
        try:
            for inputs, outputs in self._source.styled(program, _STYLES):
                compared = self._compare(Run(program, inputs, outputs, self._source, self._folded))
                if self._report.mismatches:
                    return None
                if has_regions:
                    self._source.run(program, inputs, observer=self._reach)
                if best is None or compared > best[0]:
                    best = compared, inputs
                if self._is_large and self._has_seen_all(program):
                    break
        except LimitError:
            raise
        except IRError as error:
            self._explain_failure(program, error)
        return best and best[1]

    def _has_seen_all(self, program: Program) -> bool:
        if self._visibility.hidden or self._reach.incomplete(program):
            return False
        return len(self._seen) == len(self._claims.all)

    def _explain_failure(self, program: Program, error: IRError) -> None:
        """It is the backward pass that is wrong, if all else runs."""
        rest = [name for name in program.outputs if not is_claim(name)]
        self._source.draw(only_outputs(program, rest))
        fault = error.diagnostics[0]
        message = f"the forward pass runs, and the backward pass fails: {fault.message}"
        self._report.add_wrong(message, fault.location)

    def _compare(self, run: Run, forced: Sequence[Operation] = ()) -> int:
        """Gives the number of gradients that could be compared."""
        wrong: dict[Claim, str] = {}
        right = []
        for index, claim in enumerate(self._claims.all):
            agreement = self._agreement(run, index, claim)
            if agreement.problem and claim.certain:
                wrong[claim] = agreement.problem
            elif agreement.problem:
                self._not_found.add(claim)
            elif agreement.compared:
                right.append(claim)
                self._precisions[claim] = max(self._precisions.get(claim, 0), agreement.precision)
                if np.any(run.outputs[true_name(claim_name(index))]):
                    self._seen.add(claim)
        if wrong:
            self._report_wrong(run, wrong, right, forced)
        else:
            self._visibility.look_at(run)
        return len(right)

    def _agreement(self, run: Run, index: int, claim: Claim) -> Agreement:
        found = []
        for number in range(len(claim.candidates) or 1):
            found.append(run.compare(claim_name(index, number)))
            if not found[-1].problem:
                self._rescalings.setdefault(claim, claim.rescaling(number))
                return found[-1]
        return found[0]

    def _report_wrong(
        self, run: Run, wrong: dict[Claim, str], right: list[Claim], forced: Sequence[Operation]
    ) -> None:
        subject = self._subject
        position = {op: index for index, op in enumerate(subject.program.block)}

        def computed_at(claim: Claim) -> int:
            ops = [value.op for terms in claim.candidates[:1] for value in terms]
            return max((position.get(op, 0) for op in ops if op), default=len(position))

        def evaluate(values: Mapping[str, Value]) -> Run:
            program = computing(subject.program, values)
            program = reduce(with_other_branch, forced, program)
            outputs = self._source.run(program, run.inputs)
            return Run(program, run.inputs, outputs, self._source, self._folded)

        first, *others = sorted(wrong, key=computed_at)
        self._progress("looking for the op at fault", 0, 1)
        try:
            blame = Blame(subject, self._backward, self._claims, self._truth)
            notes = blame.notes([first], right, evaluate)
        except IRError:  # the shapes of a miswired op need not fit
            notes = []
        notes = notes or [note("no single backward op could be blamed", None)]
        for target in self._backward.targets[:4]:
            message = f"the backward pass differentiates {subject.name_of(target)}"
            notes.append(note(message, location_of(target)))
        if others:
            names = listing([subject.name_of(claim.primal) for claim in others], 6)
            notes.append(
                note(f"also wrong: the gradient{'s' * (len(others) > 1)} of {names}", None)
            )
        notes += [note("this was made to take its other branch", op.location) for op in forced]
        declared = subject.program.inputs
        data = {name: x for name, x in run.inputs.items() if not _is_state(declared[name])}
        notes += inputs_note(subject.program, data)
        name, hint = subject.name_of(first.primal), None
        message = f"the gradient of {name} {wrong[first]}"
        if not first.candidates:
            message = f"the gradient of {name} is missing: it {wrong[first]}"
            hint = "if it is not wanted, set stop_gradient, or name the others with --gradient"
        location = location_of(first.primal)
        self._report.mismatches.append(Diagnostic("error", message, location, hint, tuple(notes)))

    def _force_branches(self, program: Program, inputs: Arrays) -> None:
        """Invert the conditions that no drawn input has changed, from the outside in."""
        tried: set[Location | None] = set()
        pending: list[tuple[Program, tuple[Operation, ...]]] = [(program, ())]
        while pending and not self._report.mismatches:
            current, forced = pending.pop()
            branches = [op for op in self._reach.incomplete(current) if op.definition is if_]
            op = next((op for op in branches if op.location not in tried), None)
            if op is None:
                continue
            tried.add(op.location)
            pending.append((current, forced))
            other = with_other_branch(current, op)
            try:
                outputs = self._source.run(other, inputs)
            except IRError:  # the condition guards against these inputs
                continue
            run = Run(other, inputs, outputs, self._source, self._folded)
            if self._compare(run, (*forced, op)):
                self._source.run(other, inputs, observer=self._reach)
                pending.append((other, (*forced, op)))

    def _check_rules(self, program: Program, inputs: Arrays) -> None:
        forward = only_outputs(program, self._targets)
        claimed = {input_name(claim.primal) for claim in self._claims.all}
        wrt = [name for name in forward.inputs if name in claimed] or default_wrt(forward)
        try:
            derivatives = Derivatives(forward, list(self._targets), wrt)
        except IRError as error:
            message = f"the rules were not checked by differences: {error.diagnostics[0].message}"
            self._report.add_unknown(message, error.diagnostics[0].location)
            return
        rules = Rules(
            derivatives, self._source, lambda *work: self._progress("checking the rules", *work)
        )
        for op in rules.surrogates:
            self._report.add_note(describe_surrogate(op), op.location)
        if len(rules.ops) > _FEW_OPS:
            rules.ops = dict.fromkeys({signature(op): op for op in rules.ops}.values())
        rules.check_at(inputs)
        if fault := rules.fault:
            found = fault.mismatch
            message = (
                f"the gradient of {fault.op.name} for '{found.input}' is {found.actual:.9g}"
                f" at {list(found.element)}, and central differences give {found.expected:.9g}"
            )
            notes = [note("the backward pass follows its rule, and that rule is wrong", None)]
            self._report.add_wrong(message, fault.op.location, notes)

    def _finish(self, program: Program) -> None:
        report, draws = self._report, self._source.draws(program)
        for claim in self._claims.all:
            name, location = self._subject.name_of(claim.primal), location_of(claim.primal)
            if claim in self._not_found:
                hint = f"name it, as in --gradient {input_name(claim.primal)}=%20"
                report.add_unknown(f"the gradient of {name} was not found", location, hint)
            elif claim not in self._precisions:
                message = f"the true gradient of {name} is nowhere finite, so it was not compared"
                hint = (
                    "give other inputs; `irtool run --check-nan` finds the op that makes the NaNs"
                )
                report.add_unknown(message, location, hint)
            else:
                report.add_compared(self._precisions[claim])
                if claim not in self._seen:
                    report.add_note(
                        f"the gradient of {name} was all zeros, as it should be", location
                    )
            if op := self._rescalings.get(claim):
                message = f"{op.name} scales the right gradient of {name} before the optimizer op"
                hint = "if that is meant, name the gradient before it with --gradient"
                report.add_unknown(message, op.location, hint)
        for op in self._reach.incomplete(program):
            if draws:
                message = f"no inputs were found that reach all of {op.name}"
                report.add_unknown(message, op.location, "give some, with --input")
            else:
                report.add_note(f"the inputs do not reach all of {op.name}", op.location)
        if not report.gaps:
            self._report_hidden(draws)

    def _report_hidden(self, draws: bool) -> None:
        for op in self._visibility.hidden:
            message = f"the backward pass of {op.name} was not checked"
            message += ": it is not the usual op, and its share of the gradients was zero or tiny"
            if draws:
                hint = "give inputs and weights at which this op matters"
                self._report.add_unknown(message, op.location, hint)
            else:
                self._report.add_note(message, op.location)


def _vary_fed_seeds(subject: Subject, backward: BackwardPass) -> None:
    """`to_static` builds its seeds as ones, and feeds others at run time. Ones hide faults."""
    fed = {value for name, value in subject.outputs.items() if name.startswith("grad_input_")}
    for seed in backward.seeds:
        ones = seed.value
        if ones is not None and ones in fed and ones.op and ones.dtype in FLOAT:
            with Builder.after(ones.op) as builder:
                drawn = pd.uniform(shape_of(ones), 0.5, 1.5, dtype=DType.float32)
                varied = cast(drawn, ones.dtype)
            for user in ones.users:
                if user not in builder.created:
                    user.replace_operand(ones, varied)
            seed.value, seed.is_ones = varied, False


def _is_state(value: Value) -> bool:
    """Parameters and the optimizer's state would crowd the data out of a note."""
    return value.op is not None and value.op.attributes.get("persistable") == (True,)
