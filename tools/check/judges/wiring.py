"""The wiring judge: is this backward pass that of its forward pass?

irtool differentiates the forward pass, and the rewrite judge compares that reference with what the
program claims. A backward op that is wired as irtool would wire it is identical by its value
number, and needs no run. Any other is in a piece, be it miswired or decomposed.
"""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import cast, expand_like, full_like, shape_of
from irtool.ir import FLOAT, Builder, DType, IRError, Operation, Value
from irtool.ir.analysis.liveness import only_outputs, remove_dead
from irtool.ir.autodiff.activity import Activity
from irtool.ir.autodiff.reverse import Backprop
from irtool.ir.core.basis import basis
from irtool.ir.core.companions import companion
from irtool.ir.core.diagnostics import listing, note
from irtool.ir.core.program import Program, input_name, location_of
from irtool.ir.core.traits import ReadsTriangle
from irtool.ir.ops.tables import LACKS
from irtool.tools.check.engine.comparison import Comparison
from irtool.tools.check.engine.derivatives import Derivatives
from irtool.tools.check.engine.evidence import Evidence, inputs_note
from irtool.tools.check.engine.forms import can_run, is_cut, with_symmetric_gradient, without_cuts
from irtool.tools.check.engine.inputs import InputSource, Schedule, is_finite
from irtool.tools.check.engine.report import Finding, Report
from irtool.tools.check.judges.broadcasts import find_unsummed
from irtool.tools.check.judges.not_finite import EXTREMES, origin_of_nan
from irtool.tools.check.judges.rewrite import Difference, Rewrite
from irtool.tools.check.judges.rule import Differentiable, Rules
from irtool.tools.check.wiring.backward_passes import BackwardPass
from irtool.tools.check.wiring.claims import Claims
from irtool.tools.check.wiring.explaining import Explainer
from irtool.tools.check.wiring.signatures import differentiated
from irtool.tools.check.wiring.subject import Subject, ancestors, operand, top_level_op


class Wiring:
    """One backward pass of a subject. Judging it adds the reference to the subject's program."""

    def __init__(
        self,
        subject: Subject,
        backward: BackwardPass,
        claims: Claims,
        source: InputSource,
        report: Report,
    ) -> None:
        self._subject, self._backward, self._claims = subject, backward, claims
        self._source, self._report = source, report
        self._by_name = {
            f"the gradient of {subject.name_of(claim.primal)}": claim for claim in claims.all
        }
        self._targets = _named_targets(backward)
        self._originals: dict[Value, Value] = {}  # for the values of the claimed program

    def judge(self) -> None:
        report = self._report
        _vary_fed_seeds(self._subject, self._backward)
        try:
            reference = self._reference()
        except IRError as error:
            for fault in error.diagnostics:
                report.add(Finding("unknown", "unknown-op", fault.message, None, fault.location))
            return
        candidates = self._candidates()
        everything = self._computing({f"{n} {i}": x for (n, i), x in candidates.items()})
        if not (can_run(reference, report) and can_run(everything, report)):
            return
        schedule = Schedule(reference, self._source)
        if not (chosen := self._chosen(candidates, schedule)):
            return
        claimed = self._computing(chosen)
        comparison = Comparison(reference, claimed, gradients=True)
        rewrite = Rewrite(comparison, schedule, report, describe=str)
        if difference := rewrite.judge():
            report.add(self._finding(comparison, difference))
            return
        wrt = [name for claim in self._claims.all if (name := input_name(claim.primal))]
        forward = only_outputs(reference, self._targets)
        targets = list(self._targets)
        rules = Rules(Derivatives(without_cuts(forward), targets, wrt), self._source, report)
        for op in rules.surrogates:
            message = f"{op.name} has no true derivative: {LACKS[op.definition]['derivative']}"
            report.add(Finding.at(op, "note", "not-checked", message))
        if rules.judge(rewrite.trials[:1], schedule.draws, built_in_too=False):
            self._check_not_finite(Derivatives(forward, targets, wrt), claimed, schedule)

    def _reference(self) -> Program:
        """Its outputs are the true gradients, the targets and their cotangents."""
        backward, program = self._backward, self._subject.program
        forward = self._with_conventions(backward.forward)
        primals = [claim.primal for claim in self._claims.all]
        backprop = Backprop(Activity(forward, primals, backward.targets), named=True)
        outputs = dict(self._targets)
        with Builder(program.block):
            for name, seed in zip(self._targets, backward.seeds):
                assert seed.target is not None
                given = None if seed.is_ones else seed.value
                start = full_like(seed.target, 1) if given is None else given
                outputs[_seed_name(name)] = expand_like(cast(start, seed.target.dtype), seed.target)
                backprop.add(seed.target, outputs[_seed_name(name)])
            backprop.through(forward)
            outputs |= {name: backprop.dense(each.primal) for name, each in self._by_name.items()}
        return self._computing(outputs)

    def _with_conventions(self, forward: Sequence[Operation]) -> list[Operation]:
        """Paddle's gradient op for a symmetric matrix is symmetric, as PyTorch's and JAX's are."""
        steps = {step.forward: step for step in self._claims.pairing.steps}
        ops = set(forward)
        for op in forward:
            step = steps.get(op) if op.definition.has(ReadsTriangle) else None
            if step and not self._claims.pairing.unexplained.intersection(_next_results(step.op)):
                with Builder.before(op) as builder:
                    op.set_operand(0, with_symmetric_gradient(operand(op, 0)))
                ops.update(builder.created)
        return [op for op in self._subject.program.block if op in ops]

    def _candidates(self) -> dict[tuple[str, int], Value]:
        found = {}
        with Builder(self._subject.program.block):
            for name, claim in self._by_name.items():
                for number, terms in enumerate(claim.candidates or [[]]):
                    total = reduce(pd.add, terms) if terms else basis().zeros_like(claim.primal)
                    found[name, number] = total
        return found

    def _chosen(
        self, candidates: Mapping[tuple[str, int], Value], schedule: Schedule
    ) -> dict[str, Value]:
        """Where the structure leaves a doubt which value is a gradient, one run settles it."""
        chosen = {}
        for name, claim in self._by_name.items():
            number: int | None = 0
            if len(claim.candidates) > 1 or not claim.certain:
                numbers = range(len(claim.candidates) or 1)
                agreeing = (n for n in numbers if self._agrees(name, candidates[name, n], schedule))
                number = next(agreeing, 0 if claim.certain else None)
            if number is None:
                hint = f"name it, as in --gradient {input_name(claim.primal)}=%20"
                location = location_of(claim.primal)
                self._report.add(
                    Finding("unknown", "not-found", f"{name} was not found", None, location, hint)
                )
                continue
            chosen[name] = candidates[name, number]
            if op := claim.distortion(number):
                message = f"{op.name} changes {name} before the optimizer op"
                hint = "if that is meant, name the gradient before it with --gradient"
                self._report.add(Finding.at(op, "unknown", "not-checked", message, hint=hint))
        return chosen

    def _agrees(self, name: str, candidate: Value, schedule: Schedule) -> bool:
        comparison = Comparison(
            schedule.program, self._computing({name: candidate}), gradients=True
        )
        return bool(comparison.at(*schedule.best).agreement)

    def _computing(self, outputs: Mapping[str, Value]) -> Program:
        """A copy of the subject that computes these values, and nothing else."""
        program, copies = self._subject.program, dict[Value, Value]()
        copy = Program(program.block.clone(copies), program.weights, program.location)
        copy.add_outputs({name: copies[value] for name, value in outputs.items()})
        remove_dead(copy)
        self._originals = {value: original for original, value in copies.items()}
        return copy

    def _finding(self, comparison: Comparison, difference: Difference) -> Finding:
        subject, outcome, piece = self._subject, difference.outcome, difference.piece
        alignment, outputs = difference.alignment, comparison.second.outputs
        hint, name = None, outcome.output
        if piece:
            lost = [(piece.inner or piece.roots).theirs]
            name = name or self._name_after(lost[0], outputs)
        else:
            lost = [] if name is None else alignment.lost(outputs[name])
            lost = [value for value in lost if not alignment.has_match(value)]
        claim = self._by_name.get(name or "")
        if claim is None:
            message = f"the forward pass runs, and the backward pass {outcome.agreement.problem}"
            return Finding("wrong", "failure", message, evidence=difference.evidence)
        own = set(self._backward.ops)
        suspects = [op for value in lost if (op := self._originals[value].op)]
        suspects = [op for op in suspects if op in own or op.parent]
        op, notes = Explainer(subject, self._backward, self._claims).blame(claim.primal, suspects)
        is_plain = op is None or not differentiated(op)
        if is_plain and difference.trial and outcome.output:
            if found := find_unsummed(alignment, difference.trial, outcome.output):
                op, sizes = found.forward, f"{list(found.operand)} to {list(found.result)}"
                message = f"{op.name} broadcasts {sizes}, and the gradient is not summed back"
                notes, hint = [note(message, op.location)], "reduce_as(gradient, operand) does that"
        if piece and (kinds := [op.name for op in piece.slices[0].walk() if op.data_operands]):
            notes.append(note(f"the reference has {listing(dict.fromkeys(kinds), 6)} here", None))
        if outcome.agreement:
            message = f"a term of {name} {difference.problem}"
        elif claim.candidates:
            message = f"{name} {difference.problem}"
        else:
            message = f"{name} is missing: it {difference.problem}"
            hint = "if it is not wanted, set stop_gradient, or name the others with --gradient"
        for target in self._backward.targets[:1]:
            what = f"the backward pass differentiates {subject.name_of(target)}"
            notes.append(note(what, location_of(target)))
        notes += difference.notes(subject.program, "the whole gradient does not show it")
        return Finding.at(
            op,
            "wrong",
            "gradient" if claim.candidates else "missing-gradient",
            message,
            location=location_of(claim.primal),
            hint=hint,
            notes=notes,
            evidence=difference.evidence,
        )

    def _name_after(self, value: Value, outputs: Mapping[str, Value]) -> str:
        """A gradient that the value goes into."""
        top = value.op and top_level_op(value.op)
        later = (name for name, y in outputs.items() if y is value or top in ancestors([y]))
        return next(later, next(iter(outputs)))

    def _check_not_finite(self, forward: Derivatives, claimed: Program, schedule: Schedule) -> None:
        """Where either gradient is not finite, only differences tell whether the claim is right."""
        function = Differentiable(forward)
        names = {input_name(each.primal): name for name, each in self._by_name.items()}
        names = {x: name for x, name in names.items() if x and name in claimed.outputs}
        has_cuts = any(map(is_cut, forward.program.walk()))
        for trial, expected in (schedule.best, *schedule.styled(EXTREMES)):
            cotangents = {name: expected[_seed_name(name)] for name in self._targets}
            if not (is_finite({n: expected[n] for n in self._targets}) and is_finite(cotangents)):
                continue
            try:
                actual = trial.run(claimed)
            except IRError:  # the pieces have been compared on such operands
                continue
            gradients = {str(x): actual[name] for x, name in names.items()}
            suspects = {x: ~np.isfinite(gradient) for x, gradient in gradients.items()}
            for x, name in names.items():  # differences go through a cut
                if not has_cuts and expected[name].shape == actual[name].shape:
                    suspects[str(x)] |= ~np.isfinite(expected[name])
            if not any(mask.any() for mask in suspects.values()):
                continue
            if fault := function.at(trial).check_suspects(cotangents, gradients, suspects):
                op = origin_of_nan(claimed, trial)
                notes = [note(f"the NaN starts at {op.name}", op.location)] if op else []
                notes += inputs_note(claimed, trial)
                message = f"the gradient of '{fault.input}' {fault.problem}"
                more = {"notes": notes, "evidence": Evidence(trial.inputs)}
                self._report.add(Finding.at(op, "wrong", "not-finite", message, **more))
                return


def _next_results(op: Operation) -> list[Value]:
    return [y for result in op.results for user in result.uses for y in user.results]


def _seed_name(target: str) -> str:
    return f"\0seed of {target}"


def _named_targets(backward: BackwardPass) -> dict[str, Value]:
    """The output Y gives its sizes to a drawn seed `Y@GRAD`."""
    named = {}
    for index, seed in enumerate(backward.seeds):
        assert seed.target is not None
        found = companion(input_name(seed.value) or "") if seed.value is not None else None
        named[found[0] if found else f"\0target {index}"] = seed.target
    return named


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
