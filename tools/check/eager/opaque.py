"""Judging a gradient by central differences of the step itself.

That is for what irtool cannot compute: a PyLayer, a custom op, a random op, an unknown one.
It runs in float64 if it can, with drawn cotangents. The user's own kernels may differ by dtype, or
be other than linear in the cotangent, so they are also judged as they really ran.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from irtool.ir import Array, IRError, require
from irtool.tools.check.eager.cotangents import Cotangents
from irtool.tools.check.eager.slopes import Function, epsilon_of
from irtool.tools.check.eager.subject import Subject
from irtool.tools.check.engine.compare import K, is_inexact, magnitude, relative_error, widened
from irtool.tools.check.engine.evidence import Evidence
from irtool.tools.check.engine.report import Obligation, Reason
from irtool.tools.check.judges.differences import Slopes
from irtool.tools.eager.recording.graph import Pull

_SAME_RUN = 2.0**-5  # a run with other random numbers is further off than this, by its norm


class _Found(NamedTuple):
    """Of the gradient of one operand."""

    function: Function
    operand: int
    slopes: Slopes

    @property
    def holds(self) -> bool:
        return self.slopes.confirmed or self.slopes.flat


def judge_by_differences(
    subject: Subject, step: Pull, operands: Sequence[Array], obligation: Obligation, may_lack: bool
) -> None:
    function = _widest(step, operands, subject.least_unit(step))
    if function is None:
        obligation.explain("random", "it gives other results when it runs again")
        return
    for index, gradient in function.gradients.items():
        if gradient is not None and gradient.shape != (shape := operands[index].shape):
            require(step.base.is_the_users, "its gradient has another shape")
            problem = f"has the shape {list(gradient.shape)}, not {list(shape)}"
            _fail(subject, function, index, problem, obligation)
            return
    random = np.random.Generator(np.random.SFC64(subject.seed))
    found = _checked(function, random, may_lack)
    fault = _first_fault(found)
    if not fault and step.base.is_the_users:
        for other in _as_it_ran(subject, function, operands):
            fault = fault or _first_fault(_checked(other, random, may_lack))
    if fault and (mismatch := fault.slopes.mismatch):
        claimed, true = (complex(number).real for number in mismatch[1:])
        problem = f"has the slope {claimed:.6g}, and central differences give {true:.6g}"
        _fail(subject, fault.function, fault.operand, problem, obligation)
    elif all(each.holds for each in found):
        obligation.close()
        for each in found:
            obligation.measure(each.slopes.agreement)
    else:
        obligation.explain("imprecise", "rounding or a kink hides its slope from differences")


def _first_fault(found: Sequence[_Found]) -> _Found | None:
    return next((each for each in found if each.slopes.mismatch), None)


def _checked(function: Function, random: np.random.Generator, may_lack: bool) -> list[_Found]:
    """Differences mislead at a kink. So the results that have one are judged beside it."""

    def check(function: Function) -> list[_Found]:
        owed = (i for i, g in function.gradients.items() if g is not None or not may_lack)
        return [_Found(function, index, function.slopes(index, random)) for index in owed]

    found = check(function)
    if all(each.holds and not each.slopes.mismatch for each in found):
        return found
    kinks = function.kinks(random)
    if not any(mask.any() for mask in kinks.values()):
        return found
    smooth = [np.where(kinks[name], 0, g) for name, g in function.cotangents.items()]
    here = check(function.at(function.point, smooth))
    here += [each._replace(slopes=function.slopes_at_kinks(each.operand, kinks)) for each in found]
    if fault := _first_fault(here):
        return [fault]
    nearby = function.nearby(random)
    is_in_domain = all(
        (np.isfinite(nearby.results[name]) >= np.isfinite(y)).all()
        for name, y in function.results.items()
    )
    return check(nearby) if is_in_domain else [each._replace(slopes=Slopes()) for each in found]


def _as_it_ran(subject: Subject, wide: Function, drawn: Sequence[Array]) -> Iterator[Function]:
    """With its real cotangents, and in its own dtypes, if that changes its gradients."""
    step, cotangents = wide.step, Cotangents(subject)
    count = len(step.tracked)
    real = []
    for node in step.operands[count:]:
        found = cotangents.of(node)
        real.append(np.zeros(node.shape, node.dtype) if found is None else found)
    if not (size := max(float(magnitude(widened(g)).max(initial=0)) for g in real)):
        real, size = list(drawn[count:]), 1
    own = wide.at(drawn[:count], real)
    like_drawn = wide.at(wide.point, [widened(g) / size for g in real])
    for index, gradient in own.gradients.items():
        expected = like_drawn.gradients[index]
        if gradient is None or expected is None:
            continue
        if relative_error(expected * size, gradient) > K * epsilon_of(gradient):
            yield from (wide.at(wide.point, real), own)
            return


def _widest(step: Pull, operands: Sequence[Array], least_unit: float) -> Function | None:
    """In float64 if the step takes that, and then still gives what it gave."""
    for dtype in (np.float64, np.float32):
        wide = [
            x.astype(np.promote_types(dtype, _plain(x))) if is_inexact(x) else x for x in operands
        ]
        with suppress(IRError):
            function = Function(step, wide, least_unit)
            if _repeats(function) and _has_digits(function):
                return function
    function = Function(step, operands, least_unit)
    return function if _repeats(function) else None


def _plain(array: Array) -> np.dtype[np.generic]:
    return array.dtype if array.dtype.itemsize > 2 else np.dtype(np.float32)


def _repeats(function: Function) -> bool:
    recorded = ((name, function.step.forward.results[int(name)]) for name in function.results)
    return all(
        relative_error(node.array, function.results[name])
        <= max(_SAME_RUN, K * epsilon_of(node.array))
        for name, node in recorded
        if node and node.load
    )


def _has_digits(function: Function) -> bool:
    """A step may compute in float32 whatever it is given. Then a tiny change is lost."""
    if any(y.dtype not in (np.float64, np.complex128) for y in function.results.values()):
        return True
    nudge = 1 + 2.0**-40
    point = [x * nudge if i in function.gradients else x for i, x in enumerate(function.point)]
    nudged = function.run([np.asarray(x) for x in point])
    return any(not np.array_equal(y, nudged[name]) for name, y in function.results.items())


def _fail(
    subject: Subject, function: Function, index: int, problem: str, obligation: Obligation
) -> None:
    step, is_missing = function.step, function.gradients[index] is None
    node, operand = step.uses[index].node, subject.operand_name(step, index)
    culprit = step.forward.title if step.order == 1 else step.title
    what = (
        f"it gives {operand} no gradient" if is_missing else f"its gradient of {operand} {problem}"
    )
    message = f"eager mode: {culprit} is wrong by itself: {what}"
    notes = subject.place_notes(step, "calls it") + subject.reach_notes([node])
    arrays = {f"x{number}": array for number, array in enumerate(function.operands)}
    evidence = Evidence(subject.recording.input_arrays or arrays, operands=arrays)
    reason: Reason = "missing-gradient" if is_missing else "gradient"
    obligation.fail(reason, message, notes=notes, evidence=evidence)
