"""The rule judge: is this the derivative?

Each op between the inputs and the outputs is an obligation. Alone, an op has no mask after it to
round its error away, no mean to dilute it and no NaN to cover it. It is judged on the operands that
it had, and each distinct op on small drawn ones too.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import attrs
import numpy as np

from irtool.ir import Array, IRError, Operation, Value
from irtool.ir.autodiff.activity import Activity
from irtool.ir.autodiff.custom import has_plugin_rule
from irtool.ir.core.diagnostics import note
from irtool.ir.core.program import Program
from irtool.ir.core.regions import in_rule
from irtool.ir.core.traits import ControlFlow, CustomGradient, UsesStack
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import LACKS, rule_cache
from irtool.tools.check.engine.compare import (
    UNITS,
    Agreement,
    K,
    Rounding,
    compare,
    is_inexact,
    widened,
)
from irtool.tools.check.engine.comparison import with_kinks
from irtool.tools.check.engine.derivatives import Derivatives, cotangents_for
from irtool.tools.check.engine.evidence import Evidence
from irtool.tools.check.engine.forms import has_narrow_floats, with_plugins_expanded
from irtool.tools.check.engine.inputs import InputSource, Schedule, is_finite
from irtool.tools.check.engine.progress import tracked
from irtool.tools.check.engine.recording import Tap
from irtool.tools.check.engine.reference import Reference
from irtool.tools.check.engine.report import Finding, Obligation, Report
from irtool.tools.check.engine.steps import (
    OpStep,
    is_tensor_like,
    leaf_names,
    resized,
    smaller_sizes,
)
from irtool.tools.check.engine.values import Arrays, Kind, Style, Trial, signs, written_numbers
from irtool.tools.check.judges.differences import FLOAT64_EPSILON, Probe, Slopes, along, weighted

_ADJOINT_TOLERANCE = 2.0**-26  # half of the digits, of sums in float64
_COTANGENT_RANGE = 2.0**20  # a rule must be linear in its cotangent, large or small
_COTANGENT_SIZES: dict[Style, float] = {
    Kind.POSITIVE: _COTANGENT_RANGE**-3,
    Kind.NEGATIVE: _COTANGENT_RANGE,
}
_LEAST_TANGENT = 2.0**-256  # so that its reciprocal, as a cotangent, cannot overflow in a rule
_MOST_ELEMENTS = 4  # of a gradient that is not finite, at which the function is looked at


@attrs.frozen
class Fault:
    """`problem` is a predicate of the derivative with respect to `input`."""

    input: str
    problem: str
    trial: Trial


@attrs.frozen(slots=False, eq=False)
class Differentiable:
    """A functional program with no cuts, and the derivatives of it that are to be judged."""

    own: Derivatives

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.own.program)

    @cached_property
    def wide(self) -> Derivatives:
        if not has_narrow_floats(self.own.program):
            return self.own
        return Derivatives(self.reference.wide, self.own.of, self.own.wrt)

    @cached_property
    def _wide_gradient(self) -> Reference:
        return Reference(with_plugins_expanded(self.wide.vjp))

    @cached_property
    def rounds_narrowly(self) -> bool:
        """A rule may compute in narrower floats than its op does."""
        if self.reference.rounding.unit > UNITS["float64"]:
            return True
        return has_narrow_floats(with_plugins_expanded(self.own.vjp))

    @cached_property
    def has_forward_mode(self) -> bool:
        """A custom gradient that is not linear has none."""
        self.wide.vjp  # noqa: B018 (a missing rule is an error)
        try:
            return bool(self.wide.jvp)
        except IRError:
            return False

    def at(self, trial: Trial) -> "Point":
        return Point(self, trial)


class Point:
    """The derivatives at one trial, in float64."""

    def __init__(self, function: Differentiable, trial: Trial) -> None:
        self._function, self._wide, self._given = function, function.wide, trial
        weights = self._wide.program.weights.present(self._wide.wrt)
        inputs = weights | trial.inputs
        self._trial = trial.with_inputs({n: widened(x) for n, x in inputs.items() if is_inexact(x)})
        self._outputs = self._of(self._trial.run(self._wide.program))
        self._random = np.random.Generator(np.random.SFC64(trial.seed))

    def _of(self, outputs: Arrays) -> Arrays:
        return {name: outputs[name] for name in self._wide.of}

    def check(self, names: Sequence[str], steps: int = 3) -> tuple[Slopes, Fault | None]:
        """The inputs `names` move together."""
        if not self._function.has_forward_mode:
            size = _COTANGENT_SIZES.get(self._trial.style, 1)
            cotangents = cotangents_for(self._outputs, self._trial.seed, size)
            return self.check_gradients(cotangents, self._pull(cotangents), names)
        pushed: list[tuple[Arrays, Arrays]] = []

        def derivative(direction: Arrays) -> Array:
            pushed.append((direction, self._wide.push(self._trial, direction)))
            return _row(pushed[-1][1])

        point = {name: self._trial.inputs[name] for name in names}
        moved = lambda changed: _row(self._moved(changed))  # noqa: E731
        noise = lambda: _row(self._spreads)  # noqa: E731
        slopes = Probe(point, _row(self._outputs), moved, derivative, noise, self._random).check(
            steps
        )
        problem = self._describe(slopes) or self._adjoint_problem(*pushed[0], slopes)
        return slopes, self._fault(names, problem)

    def check_gradients(
        self,
        cotangents: Arrays,
        gradients: Arrays,
        names: Sequence[str],
        masks: Arrays | None = None,
    ) -> tuple[Slopes, Fault | None]:
        """Hold gradients from anywhere against the differences of the weighted outputs."""
        sizes = {name: np.abs(g) for name, g in cotangents.items()}
        start = self._outputs

        def moved(changed: Arrays) -> Array:
            return weighted(cotangents, {n: y - start[n] for n, y in self._moved(changed).items()})

        def noise() -> Array:
            own = {name: FLOAT64_EPSILON * np.abs(y) for name, y in start.items()}
            return weighted(sizes, own) + weighted(sizes, self._spreads)

        point = {name: self._trial.inputs[name] for name in names}
        slope = partial(along, {name: widened(gradients[name]) for name in names})
        slopes = Probe(point, np.zeros(1), moved, slope, noise, self._random, masks=masks).check()
        found = slopes.mismatch
        problem = (
            found and f"gives a slope of {found[1]:.9g}, and central differences {found[2]:.9g}"
        )
        return slopes, self._fault(names, problem)

    def _fault(self, names: Sequence[str], problem: str | None) -> Fault | None:
        return Fault(", ".join(names), problem, self._given) if problem else None

    def _moved(self, changed: Arrays) -> Arrays:
        try:
            found = self._of(self._trial.with_inputs(changed).run(self._wide.program))
        except IRError:  # outside the domain of an op
            found = {}
        if found and all(found[name].shape == y.shape for name, y in self._outputs.items()):
            return found
        return {name: np.full(y.shape, np.nan) for name, y in self._outputs.items()}

    @cached_property
    def _spreads(self) -> Arrays:
        rounding = Rounding(FLOAT64_EPSILON, breaks_ties=True)
        evaluation = self._function.reference.at(self._trial, rounding)
        return {name: evaluation.widest_spread(name) for name in self._outputs}

    def _describe(self, slopes: Slopes) -> str | None:
        if slopes.mismatch is None:
            return None
        element, derivative, difference = slopes.mismatch
        for name, y in self._outputs.items():  # noqa: B007 (the name is that of the element)
            if element < y.size:
                break
            element -= y.size
        at = list(map(int, np.unravel_index(element, y.shape)))
        slope = f"gives {name}{at} a slope of {derivative:.9g}"
        return f"{slope}, and central differences give {difference:.9g}"

    def _pull(self, cotangents: Arrays) -> Arrays:
        gradients = self._wide.pull(self._trial, cotangents)
        require_shapes(gradients, self._trial.inputs)
        return gradients

    def _adjoint_problem(self, direction: Arrays, tangents: Arrays, slopes: Slopes) -> str | None:
        """Reverse mode is right if it is the transpose of forward mode."""
        are_finite = {name: np.isfinite(y) for name, y in self._outputs.items()}
        tangents = {name: np.where(are_finite[name], t, 0) for name, t in tangents.items()}
        if not is_finite(tangents):
            return None
        size = _COTANGENT_SIZES.get(self._trial.style, 1)
        cotangents = {n: size * are_finite[n] * self._balancing(t) for n, t in tangents.items()}
        gradients = self._pull(cotangents)
        forward, reverse = weighted(cotangents, tangents)[0], along(gradients, direction)[0]
        if not math.isfinite(reverse):
            is_smooth = is_finite(self._outputs) and not slopes.kink
            return f"is {reverse} in reverse mode" if is_smooth else None
        terms = weighted(_sizes(cotangents), _sizes(tangents))
        terms += along(_sizes(gradients), _sizes(direction))
        # A slope that is lost to cancellation has an error of the size of the direction.
        lost = FLOAT64_EPSILON * sum(abs(g).sum() for g in cotangents.values())
        lost *= max(abs(step).max(initial=0) for step in direction.values()) * K * K
        if abs(forward - reverse) <= _ADJOINT_TOLERANCE * terms[0] + lost:
            return None
        return (
            f"gives a slope of {reverse:.9g} in reverse mode, and of {forward:.9g} in forward mode"
        )

    def _balancing(self, tangent: Array) -> Array:
        """A cotangent with which each element counts about equally."""
        size = np.abs(tangent)
        typical = max(float(np.mean(size)), _LEAST_TANGENT) if size.any() else 1
        return np.asarray(signs(tangent, self._random) / (size + typical / _COTANGENT_RANGE))

    def check_own_dtypes(self, outputs: Arrays) -> Fault | None:
        """The rules may overflow, or be other rules, in the program's own dtypes."""
        function, trial = self._function, self._given
        rounding = attrs.evolve(function.reference.rounding, breaks_ties=True)
        if not (function.rounds_narrowly and is_finite(outputs)):
            return None
        cotangents = cotangents_for(self._of(outputs), trial.seed)
        gradients = function.own.pull(trial, cotangents)
        evaluation = function._wide_gradient.at(self._wide.seeded(trial, cotangents), rounding)
        for name, actual in gradients.items():
            key = name + self._wide.suffix["vjp"]
            expected, half = evaluation.values[key], math.sqrt(rounding.unit)
            spreads = (with_kinks(spread, expected, half) for spread in evaluation.spreads(key))
            if problem := compare(expected, actual, rounding, spreads).problem:
                return Fault(name, f"in {actual.dtype} {problem}", trial)
        return None

    def check_suspects(
        self, cotangents: Arrays, gradients: Arrays, suspects: Arrays
    ) -> Fault | None:
        """Hold a few marked elements of each gradient against differences, one at a time."""
        wide = self._wide.pull(self._trial, cotangents)
        for name, mask in suspects.items():
            if wide[name].shape == mask.shape:  # a slope that does not fit may overflow
                narrowed = wide[name].astype(gradients[name].dtype)
                mask = mask & (np.isfinite(narrowed) | ~np.isfinite(wide[name]))
            places = np.flatnonzero(mask)
            for place in places[:: math.ceil(places.size / _MOST_ELEMENTS) or 1]:
                lone = (np.arange(mask.size) == place).reshape(mask.shape)
                slopes, _ = self.check_gradients(cotangents, gradients, [name], {name: lone})
                if slopes.mismatch and _fits(slopes.mismatch.difference, gradients[name]):
                    at = list(map(int, np.unravel_index(place, mask.shape)))
                    problem = (
                        f"is {gradients[name].flat[place]} at {at}, where the function is smooth"
                    )
                    size = f"{abs(slopes.mismatch.difference):.1g}"
                    return Fault(name, f"{problem}, with a slope of about {size}", self._given)
        return None


def _fits(number: complex, like: Array) -> bool:
    return bool(np.isfinite(np.asarray(abs(number)).astype(like.real.dtype)))


def _row(arrays: Arrays) -> Array:
    return np.concatenate([array.ravel() for array in arrays.values()])


def _sizes(arrays: Arrays) -> Arrays:
    return {name: np.abs(array) for name, array in arrays.items()}


def require_shapes(gradients: Arrays, inputs: Arrays) -> None:
    for name, gradient in gradients.items():
        if name in inputs and gradient.shape != inputs[name].shape:
            shapes = f"{list(gradient.shape)}, not {list(inputs[name].shape)}"
            raise IRError(f"the gradient of '{name}' has the shape {shapes}")


@attrs.define(slots=False, eq=False)
class _Case:
    """Ops that are alike, and have the same operands differentiated."""

    step: OpStep
    wrt: tuple[str, ...]
    obligation: Obligation
    unclear: set[str]  # the inputs whose derivative has not been confirmed
    shapes: dict[str, Any] = attrs.Factory(dict)
    exact: Arrays = attrs.Factory(dict)
    seen: set[object] = attrs.Factory(set)  # the shapes that it was judged on
    meets_kink: bool = False

    @cached_property
    def function(self) -> Differentiable:
        return _differentiable(self.step.program(), self.wrt)

    @cached_property
    def is_built_in(self) -> bool:
        return all(map(is_built_in, self.step.slice.ops))

    @property
    def is_multilinear(self) -> bool:
        """Then irtool's rule is such an op too, and no numbers show more of it than any others."""
        definition, leaves = self.step.op.definition, self.step.slice.leaves
        is_linear = definition.bilinear or (definition.linear and len(leaves) == 1)
        return self.is_built_in and bool(is_linear)

    @property
    def needs_other_sizes(self) -> bool:
        """From runs of the whole. Drawn operands have them too, if no integers must fit."""
        return bool(self.unclear or self.exact) or not self.is_built_in


def _differentiable(program: Program, wrt: Sequence[str]) -> Differentiable:
    return Differentiable(Derivatives.of_floats(program, wrt))


_shown: dict[object, bool] = rule_cache()
"""The small steps whose rules have held on all drawn operands."""


class Rules:
    """The ops between the inputs and outputs of a functional program with no cuts."""

    def __init__(
        self, derivatives: Derivatives, source: InputSource, report: Report, level: str = ""
    ) -> None:
        """`level` says in a message which derivative the program is."""
        self._program, self._source, self._report = derivatives.program, source, report
        self._level = level
        program = self._program
        sources = program.find(derivatives.wrt).values()
        sinks = program.find(derivatives.of, outputs_first=True).values()
        activity = Activity(list(program.block), sources, sinks, need_rules=False)
        self._cases: dict[object, _Case] = {}
        self._steps: dict[OpStep, _Case] = {}
        self.surrogates: list[Operation] = []
        self.blur_whole = False  # an op met a kink in a run, or rounded a small step away
        for op in program.walk():
            if op in activity.ops and _has_rule_of_its_own(op):
                if "derivative" in LACKS.get(op.definition, {}):
                    self.surrogates.append(op)
                else:
                    self._add(OpStep.of(program, op), activity)

    def _add(self, step: OpStep, activity: Activity) -> None:
        active = (pair for pair in enumerate(step.slice.leaves) if pair[1] in activity)
        wrt = tuple(name for index, leaf in active for name in leaf_names(index, leaf))
        if not wrt or not any(y.type.differentiable for y in step.results.values()):
            return
        key = step.key, wrt
        if key not in self._cases:
            obligation = self._report.oblige(f"the rule of {step.op.name}{self._level}", step.op)
            self._cases[key] = _Case(step, wrt, obligation, set(wrt))
        self._steps[step] = self._cases[key]

    def judge(self, trials: Iterable[Trial], draws: bool, built_in_too: bool = True) -> bool:
        """With `draws`, operands are drawn too. Gives whether no fault was found.

        Without `built_in_too`, irtool's own rules get drawn operands only if the run shows nothing.
        """
        taps = {step: step.tap for step in self._steps}
        for trial in trials:
            if taps:
                trial.run(self._program, Tap(taps, partial(self._on_recorded, trial, draws)))
            if draws and built_in_too:
                taps = {s: tap for s, tap in taps.items() if self._steps[s].needs_other_sizes}
            if self._report.faults:
                return False
        reached = (case for case in self._cases.values() if case.seen)
        self.blur_whole = any(case.meets_kink or case.unclear for case in reached)
        for case in tracked("checking the rules", list(self._cases.values())):
            op = case.step.op
            is_due = draws and (built_in_too or not case.is_built_in)
            if is_due or (case.unclear and (draws or case.seen)):
                with case.obligation.attempted():
                    self._on_drawn(case)
            if self._report.faults:
                return False
            if not draws and not case.seen:
                self._report.withdraw(case.obligation)
                message = f"the inputs do not reach {op.name}"
                self._report.add(Finding.at(op, "note", "unreached", message))
            elif not case.unclear:
                case.obligation.close()
            elif case.obligation.is_unexplained:
                hint = "give inputs at which it is smooth and finite, with --input"
                case.obligation.explain("imprecise", "no operands were found that show it", hint)
            if case.meets_kink and not draws:
                message = f"the inputs meet a kink of {op.name}, where any one-sided slope passes"
                self._report.add(Finding.at(op, "note", "imprecise", message))
        return True

    def _on_recorded(
        self, whole: Trial, draws: bool, step: OpStep, data: Mapping[Value, Any]
    ) -> None:
        case, inputs = self._steps[step], step.inputs(data)
        shapes = {name: array.shape for name, array in inputs.items()}
        key = tuple(shapes.values())
        if (draws and key in case.seen) or self._report.faults:
            return
        if not case.seen:
            case.shapes = shapes
            case.exact = {name: x for name, x in inputs.items() if not is_inexact(x)}
        case.seen.add(key)
        with case.obligation.attempted():
            trial = attrs.evolve(whole, inputs=inputs, style=Kind.PLAIN)
            # A fault in one operand of several is then looked for one operand at a time.
            groups = [case.wrt] if draws else [[name] for name in case.wrt]
            fault = self._at(case, case.function, trial, groups)
            if fault and len(groups[0]) > 1:
                fault = self._at(case, case.function, trial, [[x] for x in case.wrt]) or fault
            if not (fault or draws or case.is_built_in):  # no drawn operands will show it
                outputs = trial.run(case.function.own.program)
                fault = case.function.at(trial).check_own_dtypes(outputs)
            if fault:
                self._fail(case, step, case.function, fault, whole)

    def _at(
        self, case: _Case, function: Differentiable, trial: Trial, groups: Iterable[Sequence[str]]
    ) -> Fault | None:
        function.has_forward_mode  # noqa: B018 (so that a missing rule is no fault)
        point = function.at(trial)
        for names in groups:
            try:
                slopes, fault = point.check(names)
            except IRError as error:
                return Fault(", ".join(names), f"fails: {error.diagnostics[0].message}", trial)
            if fault:
                return fault
            case.meets_kink |= slopes.kink
            case.obligation.measure(Agreement(precision=slopes.precision))
            is_empty = not all(trial.inputs[name].size for name in names)
            if slopes.agreement.compared and (not is_empty or case.seen):
                case.unclear -= set(names)
        return None

    def _on_drawn(self, case: _Case) -> None:
        op = case.step.op
        shapes = [x.tensor.dims or () for x in case.function.own.program.inputs.values()]
        for sizes in smaller_sizes(shapes, case.exact.values()):
            try:
                program = case.step.program(sizes) if sizes else case.function.own.program
                schedule = self._schedule(case, program, sizes)
                break
            except IRError:
                if not sizes:
                    raise
        key = str(program), case.wrt, repr(schedule.source.shapes), self._source.seed
        if key in _shown and not case.exact:
            case.unclear.clear()
            return
        function = _differentiable(program, case.wrt) if sizes else case.function
        numbers = written_numbers([op] if is_built_in(op) else [op, *function.own.vjp.walk()])
        for trial, outputs in self._runs(case, schedule, function, numbers):
            apart = [[name] for name in case.wrt]
            together = case.is_built_in and trial is not schedule.first.trial and not case.unclear
            fault = self._at(case, function, trial, [case.wrt] if together else apart)
            if fault := fault or function.at(trial).check_own_dtypes(outputs):
                self._fail(case, case.step, function, fault, None)
                return
        if not case.unclear:
            _shown[key] = True

    def _schedule(self, case: _Case, program: Program, sizes: Mapping[int, int]) -> Schedule:
        """Sizes of -1 are drawn, unless the op has integers that go with those of the run."""
        recorded = {name: resized(shape, sizes) for name, shape in case.shapes.items()}
        source = attrs.evolve(self._source.for_steps, finite=True)
        schedule = Schedule(program, source)
        try:
            if not case.exact and schedule.first:
                return schedule
        except IRError:
            if not case.seen:
                raise
        schedule = Schedule(program, attrs.evolve(source, shapes=recorded), case.exact)
        assert schedule.first
        return schedule

    def _runs(
        self, case: _Case, schedule: Schedule, function: Differentiable, numbers: Sequence[float]
    ) -> Iterator[tuple[Trial, Arrays]]:
        """Fine steps look like a slope from afar, so a staircase gets only modest operands."""
        yield schedule.first
        styles = [] if case.is_multilinear else schedule.source.styles(numbers)
        if styles and function.at(schedule.first.trial).check(case.wrt)[0].flat:
            styles = [
                style for style in styles if style not in (Kind.SCALES, Kind.LARGE, Kind.SMALL)
            ]
        yield from itertools.chain(schedule.styled(styles, repeat=True), schedule.resized(numbers))

    def _fail(
        self, case: _Case, step: OpStep, function: Differentiable, fault: Fault, whole: Trial | None
    ) -> None:
        op, operands = step.op, "the operands that it had" if whole else "drawn operands"
        subject = f"the derivative of {op.name} by '{step.operand_name(fault.input)}'{self._level}"
        notes = [note(f"the rule of {op.name} is at fault, checked alone on {operands}", None)]
        program, inputs = function.own.program, fault.trial.inputs
        evidence = Evidence(whole.inputs if whole else inputs, {"step": program}, inputs)
        message = f"{subject} {fault.problem}"
        case.obligation.fail(
            "gradient", message, location=op.location, notes=notes, evidence=evidence
        )


def is_built_in(op: Operation) -> bool:
    is_custom = op.definition.has(CustomGradient) or has_plugin_rule(op.definition)
    return op.name in registry.index and not is_custom


def _has_rule_of_its_own(op: Operation) -> bool:
    """Branches, loops, stacks and tensor arrays only pass values on."""
    definition = op.definition
    if definition.has(ControlFlow) or definition.has(UsesStack) or definition.is_interface:
        return False
    values = (value for value in (*op.operands, *op.results) if value is not None)
    is_plain = all(is_tensor_like(value) or not value.type.differentiable for value in values)
    return is_plain and not op.combines and not in_rule(op)
