"""Running the cases of one op, and judging each.

The orders are tried one after the other, and a series ends at the first that does not agree.

An error is a fault if the back end has shown that it takes the use: by running the op whose
derivative fails, or the same case without prim, sizes of -1 or a frozen operand. Otherwise, and
if the error says that something is not implemented, the case is one that it does not offer.

Of the cases that fail, the first of each order and aspect is reported, after it has run again alone
if the back end can isolate it.
A fault on a plain sample stands for those on all that was made from the sample.
"""

import io
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, redirect_stderr
from typing import Literal

import attrs
import numpy as np

from irtool.dialects.paddle.known_faults import Aspect
from irtool.ir import Array, DType, IRError, OpDef
from irtool.ir.core.program import Program
from irtool.ir.core.traits import Ambiguous
from irtool.tools.check.engine.compare import Agreement, widened
from irtool.tools.check.engine.comparison import Outcome
from irtool.tools.check.engine.report import Reason
from irtool.tools.check.engine.values import Arrays, Trial
from irtool.tools.check.judges.kernel import judge_kernel
from irtool.tools.check.ops.cases import (
    Case,
    Difference,
    Failure,
    Reproducer,
    Result,
    Subject,
    cases_of,
)
from irtool.tools.check.ops.variants import Variant, variants_of

Status = Literal["agree", "wrong", "unknown", "not offered", "no numbers"]
"""With "no numbers" the types agree, but the values are random or none of them is finite."""

_COMPLEX_UNDER_PRIM = "complex numbers, since Paddle's prim rules are written for real ones"


@attrs.frozen
class Judgement:
    status: Status
    why: str = ""  # as a predicate, if it is wrong
    reason: Reason = "failure"
    agreement: Agreement = attrs.Factory(Agreement)
    difference: Difference | None = None


@attrs.define
class Fault:
    """The first case that is wrong in some way, and how many more are."""

    op: str
    order: int
    aspect: Aspect
    prim: bool  # only under prim
    reason: Reason
    message: str
    program: Program
    inputs: Arrays
    reproducer: Reproducer | None
    count: int = 1


@attrs.define
class Row:
    """All that was found of one op."""

    op: str
    counts: Counter[Status] = attrs.Factory(Counter)
    highest_order: int | None = None  # at which numbers were compared
    agreement: Agreement = attrs.Factory(Agreement)
    faults: list[Fault] = attrs.Factory(list)
    why: dict[Status, str] = attrs.Factory(dict)  # of the first case of each status
    left_out: dict[str, None] = attrs.Factory(dict)  # what no case has compared, and why


def check_op(definition: OpDef, subject: Subject, prim: bool) -> Row:
    with redirect_stderr(io.StringIO()) if definition.effects else nullcontext():  # it may print
        return _Check(definition, subject, prim).run()


class _Check:
    def __init__(self, definition: OpDef, subject: Subject, prim: bool) -> None:
        self._definition, self._subject, self._prim = definition, subject, prim
        self._row = Row(definition.name)
        self._results: dict[Case, Result] = {}
        self._outcomes: dict[object, Outcome] = {}
        self._faults: dict[object, Fault] = {}
        self._wrong_samples: dict[object, Fault] = {}

    def run(self) -> Row:
        subject, variants = self._subject, self._variants()
        pending = [c for v in variants for c in cases_of(v, subject.has_eager_mode, self._prim)]
        order, agreed = 0, set[Case]()
        while pending:
            now = [case for case in pending if case.order == order]
            pending = [case for case in pending if case.order > order]
            now = [case for case in now if not case.frozen or _forward(case) in agreed]
            self._run(now)
            self._run(plainer for case in now for plainer in self._controls(case))
            for case in sorted(now, key=lambda case: case.aspect != "plain"):
                if self._record(case).status == "agree":
                    agreed.add(case)
                    pending += filter(None, [case.higher])
            order += 1
        return self._row

    def _variants(self) -> list[Variant]:
        row = self._row
        try:
            variants = variants_of(self._definition)
        except IRError as error:
            row.counts["unknown"] += 1
            row.why["unknown"] = f"irtool fails on a sample: {error.diagnostics[0].message}"
            return []
        if self._prim and any(variant.aspect == "complex" for variant in variants):
            row.left_out[_COMPLEX_UNDER_PRIM] = None
            return [variant for variant in variants if variant.aspect != "complex"]
        return variants

    def _run(self, cases: Iterable[Case]) -> None:
        if new := [case for case in dict.fromkeys(cases) if case not in self._results]:
            self._results.update(zip(new, self._subject.run(new), strict=True))

    def _result(self, case: Case) -> Result:
        self._run([case])
        return self._results[case]

    def _controls(self, case: Case) -> list[Case]:
        """What judging it will ask for, so that they can all run together."""
        result = self._results[case]
        if isinstance(result, Failure):
            is_needed = result.kind in ("raised", "ended")
        else:
            is_needed = len(result) < len(case.wanted)
        return [case.plainer] if case.plainer and is_needed else []

    def _record(self, case: Case) -> Judgement:
        judgement = self._judge(case)
        if judgement.status == "wrong" and self._subject.isolates and not self._is_listed(case):
            (self._results[case],) = self._subject.run([case])
            judgement = self._judge(case)  # an earlier case may have corrupted the memory
        row = self._row
        row.counts[judgement.status] += 1
        row.why.setdefault(judgement.status, judgement.why)
        has_elements = any(y.size for y in case.variant.outputs.values())
        if judgement.status == "wrong" or (judgement.status == "agree" and has_elements):
            row.highest_order = case.order
        if judgement.status == "agree":
            row.agreement &= judgement.agreement
        elif judgement.status == "wrong":
            self._list(case, judgement)
        return judgement

    # Faults.

    def _is_listed(self, case: Case) -> Fault | None:
        only_prim = self._needs_prim(case)
        keys = _origins(case, only_prim)
        earlier = next(filter(None, map(self._wrong_samples.get, keys)), None)
        return earlier or self._faults.get((case.order, case.aspect, only_prim))

    def _list(self, case: Case, judgement: Judgement) -> None:
        only_prim = self._needs_prim(case)
        if fault := self._is_listed(case):
            fault.count += 1
        else:
            fault = self._fault(case, judgement, only_prim)
            self._faults[case.order, case.aspect, only_prim] = fault
            self._row.faults.append(fault)
        if not (case.frozen or case.dynamic):
            self._wrong_samples[_origins(case, only_prim)[0]] = fault

    def _needs_prim(self, case: Case) -> bool:
        return case.prim and self._judge(attrs.evolve(case, prim=False)).status != "wrong"

    def _fault(self, case: Case, judgement: Judgement, only_prim: bool) -> Fault:
        subject, variant = self._subject, case.variant
        mode = ("eager " if case.eager else "static ") * subject.has_eager_mode
        prim = " under prim" if only_prim else ", with or without prim" * case.prim
        place = f"in {mode}{subject.title}{prim}"
        message = f"{place}, {case.subject} {judgement.why} [{case.circumstances}]"
        try:
            program = variant.program(case.order, case.dynamic)
        except IRError:  # the back end crashed on a derivative that irtool cannot take
            program = variant.program(0, case.dynamic)
        return Fault(
            self._row.op,
            case.order,
            case.aspect,
            only_prim,
            judgement.reason,
            message,
            program,
            self._trial(case).inputs,
            subject.reproducer(case, message, judgement.difference),
        )

    # Judging.

    def _judge(self, case: Case) -> Judgement:
        result = self._result(case)
        if isinstance(result, Failure):
            return self._judge_failure(case, result)
        try:
            return self._judge_arrays(case, result)
        except IRError as error:
            return Judgement("unknown", f"irtool fails: {error.diagnostics[0].message}")

    def _judge_failure(self, case: Case, failure: Failure) -> Judgement:
        if failure.kind == "untried":
            return Judgement("unknown", failure.reason)
        if failure.kind == "ended":
            return Judgement("wrong", f"is not given: {failure.reason}")
        if failure.kind == "raised" and self._is_taken(case):
            return Judgement("wrong", f"fails: {failure.reason}")
        return Judgement("not offered", failure.reason)

    def _is_taken(self, case: Case) -> bool:
        """A derivative is asked for only when the order below it agrees."""
        control = self._result(case.plainer) if case.plainer else None
        if case.order:
            return not (isinstance(control, Failure) and control.kind == "lacking")
        return isinstance(control, dict)

    def _judge_arrays(self, case: Case, found: Arrays) -> Judgement:
        reason: Reason = "gradient" if case.order else "result"
        is_arbitrary = self._subject.is_arbitrary(case)
        for name, array in found.items():
            like = case.variant.tensors[name]
            if (array.shape, array.dtype) != (like.shape, like.dtype):
                why = f"has the type {_type_of(array)} in '{name}', not {_type_of(like)}"
                return Judgement("wrong", why, reason, difference=self._difference(case, name))
        if is_arbitrary:
            return Judgement("no numbers", "its numbers are random or undefined")
        if absent := self._judge_absent(case, found):
            return absent
        outcome = self._outcome(case, found, is_gradient=case.order > 0)
        if outcome.agreement and case.prim and case.order == 1:
            outcome = self._at_kinks(case, found) or outcome
        agreement, output = outcome.agreement, outcome.output
        if output is not None and not case.order and case.variant.definition.has(Ambiguous):
            return Judgement("unknown", "it differs, but several results are right")
        if output is not None:
            which = f" in '{output}'" * (len(case.wanted) > 1)
            difference = self._difference(case, output, agreement.at)
            return Judgement("wrong", f"{agreement.problem}{which}", reason, agreement, difference)
        if found and not agreement.compared:
            return Judgement("no numbers", "irtool gives no finite number")
        return Judgement("agree", agreement=agreement)

    def _judge_absent(self, case: Case, found: Arrays) -> Judgement | None:
        """A gradient that is not given stands for zeros, or is one that is not offered."""
        absent = [name for name in case.wanted if name not in found]
        if absent and not case.order:
            difference = self._difference(case, absent[0])
            return Judgement(
                "wrong", f"has no data in '{absent[0]}'", "result", Agreement(), difference
            )
        control = self._result(case.plainer) if absent and case.plainer else {}
        for name in absent:
            if isinstance(control, dict) and name in control and control[name].any():
                difference = self._difference(case, name)
                why = f"lacks '{name}'"
                return Judgement("wrong", why, "missing-gradient", difference=difference)
        if found and absent and case.order == 1 and case.aspect == "plain":
            expected = self._trial(case).run(case.variant.reference(1).wide)
            for name in (name for name in absent if expected[name].any()):
                self._row.left_out[f"'{name}', which {self._subject.title} does not give"] = None
        return None if found else Judgement("not offered", "it gives no gradient")

    def _at_kinks(self, case: Case, found: Arrays) -> Outcome | None:
        """A kernel may take any slope at a kink, but its decomposition must take the same one."""
        if case.variant.aspect != "ties":
            return None
        strict = self._outcome(case, found, is_gradient=False)
        if strict.agreement:
            return None
        kernels = self._result(attrs.evolve(case, prim=False))
        if isinstance(kernels, dict) and self._outcome(case, kernels, is_gradient=False).agreement:
            return strict
        return None

    def _outcome(self, case: Case, found: Arrays, is_gradient: bool) -> Outcome:
        """Most modes give the same bits, which are judged once."""
        trial = self._trial(case)
        data = _digest(trial.inputs), _digest(found)
        key = case.variant, case.order, is_gradient, data
        if key not in self._outcomes:
            reference = case.variant.reference(case.order)
            self._outcomes[key] = judge_kernel(reference, trial, found, is_gradient=is_gradient)
        return self._outcomes[key]

    def _trial(self, case: Case) -> Trial:
        """What the back end did not give at one order has a cotangent of zero at the next."""
        variant, inputs = case.variant, case.inputs
        for order, step in enumerate(variant.pullbacks[: case.order]):
            given = self._result(attrs.evolve(case, order=order)) if order else variant.outputs
            for y, v in step.cotangents.items():
                if isinstance(given, Failure) or y not in given:
                    inputs[v] = np.zeros_like(variant.tensors[v])
        return Trial(inputs)

    def _difference(self, case: Case, name: str, at: tuple[int, ...] | None = None) -> Difference:
        like, result = case.variant.tensors[name], self._result(case)
        expected = self._trial(case).run(case.variant.reference(case.order).wide)[name]
        if at is None or isinstance(result, Failure):
            return Difference(name, expected.astype(like.dtype))
        error = abs(widened(result[name])[at] - expected[at])
        allowed = error / 2 if np.isfinite(error) else abs(expected[at]) + 1
        return Difference(name, expected.astype(like.dtype), at, float(allowed))


def _type_of(array: Array) -> str:
    """A back end may give a dtype that irtool lacks."""
    dtype = DType.__members__.get(array.dtype.name)
    element = dtype.value if dtype else array.dtype.name
    return f"tensor<{'x'.join([*map(str, array.shape), element])}>"


def _forward(case: Case) -> Case:
    return attrs.evolve(case, frozen=None, order=0)


def _origins(case: Case, only_prim: bool) -> Sequence[object]:
    """The case's operands, and then the plain sample that they were made from, up to its order."""
    variant = case.variant
    plain = [(variant.number, "plain", order, only_prim) for order in range(case.order + 1)]
    return [(variant.number, variant.aspect, case.order, only_prim), *plain]


def _digest(arrays: Arrays) -> tuple[tuple[str, bytes], ...]:
    return tuple((name, array.tobytes()) for name, array in arrays.items())
