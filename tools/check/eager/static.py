"""`to_static` as one more subject: it must compute what eager mode does."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Literal, NamedTuple

import numpy as np
import paddle
from paddle.jit.dy2static.program_translator import StaticFunction

from irtool.ir import Array, IRError, require
from irtool.ir.core.diagnostics import Diagnostic, note
from irtool.tools.backends.paddle.executor import ops_in_order
from irtool.tools.check.eager.judging import Part
from irtool.tools.check.eager.subject import Subject
from irtool.tools.check.engine.compare import K, Rounding, compare, is_inexact, magnitude, widened
from irtool.tools.check.engine.evidence import Evidence
from irtool.tools.check.engine.report import Finding, Obligation, Report, Status
from irtool.tools.eager.calls import Call, Tensor
from irtool.tools.eager.isolation import announce, can_isolate
from irtool.tools.eager.patches import DROPPED_WRITE, decorators_ignored, recursion_cut_short
from irtool.tools.eager.recording.arguments import has_data
from irtool.tools.eager.recording.graph import Invocation, PyLayerCall, Read, Write
from irtool.tools.eager.running import (
    Forward,
    cotangent,
    differentiable,
    fresh_inputs,
    run_backward,
    without_effects,
    writable,
)
from irtool.tools.eager.state import to_array, to_tensor
from irtool.tools.eager.tracing import StaticCall, explained

_LEAST_SECONDS = 40  # after which the translator counts as hung
_TIMES_THE_RUN = 30
_SHAKEN_RUNS = 4


class _Name(NamedTuple):
    kind: Literal["output", "new value of", "gradient of"]
    name: str

    @property
    def is_gradient(self) -> bool:
        return self.kind == "gradient of"

    def __str__(self) -> str:
        return f"the {self.kind} '{self.name}'"


class _Results(NamedTuple):
    arrays: dict[_Name, Array]
    next_draw: float  # equal for two runs that drew equally many random numbers
    warnings: list[str]


def static_part(subject: Subject, call: Call) -> Part:
    """If the user has not asked for `to_static`, its failure is only a note."""
    forwards = [call.target, *(layer.forward for layer in call.layers().values())]
    is_decorated = any(isinstance(function, StaticFunction) for function in forwards)
    seconds = _LEAST_SECONDS + _TIMES_THE_RUN * subject.recording.seconds
    comparison = _Comparison(subject, call, is_decorated)
    return Part(
        "to_static", comparison.judge, None, is_decorated, seconds * (10 if is_decorated else 1)
    )


class _Comparison:
    def __init__(self, subject: Subject, call: Call, is_decorated: bool) -> None:
        self._subject, self._call, self._is_decorated = subject, call, is_decorated
        self._shaken: list[_Results] = []

    def judge(self, report: Report) -> None:
        if not (self._is_decorated or can_isolate()):
            raise IRError("it may crash, and here it cannot run in a process of its own")
        for step in self._subject.expansion.steps:
            if isinstance(step, PyLayerCall) and not self._is_decorated:
                reads = any(isinstance(inner, Read) for inner in step.inner)
                require(not reads, f"it cannot trace {step.title}, which computes outside Paddle")
        eager = self._eagerly()
        try:
            static = self._statically()
        except IRError as error:
            fault = error.diagnostics[0]
            status: Status = "unknown" if self._is_decorated else "note"
            report.add(Finding(status, "failure", fault.message, None, fault.location))
            return
        if static.next_draw != eager.next_draw:
            raise IRError("it draws other random numbers than eager mode")
        absent = {name: np.zeros_like(y) for name, y in static.arrays.items() if name.is_gradient}
        for name, expected in (eager.arrays | absent | eager.arrays).items():
            self._compare(report.oblige(f"{name} under to_static"), name, expected, static)

    def _compare(
        self, obligation: Obligation, name: _Name, expected: Array, static: _Results
    ) -> None:
        actual = static.arrays.get(name, np.zeros_like(expected))
        if name.is_gradient and name not in static.arrays and self._subject.is_volunteered:
            return obligation.close()
        narrowest = {
            y.dtype.name for step in self._subject.recording.steps for y in step.results if y
        }
        rounding = Rounding.of(narrowest).at_least((self._subject.tolerance or 0) / K)
        agreement = compare(expected, actual, rounding, self._spreads(name, expected, rounding))
        if agreement:
            return obligation.close(agreement)
        problem = (
            f"differs from eager mode's: it {agreement.problem}"
            if name in static.arrays
            else "is missing"
        )
        given = {name: to_array(tensor) for name, tensor in self._call.inputs.items()}
        obligation.fail(
            "gradient" if name.is_gradient else "result",
            f"to_static: {name} {problem}",
            notes=self._suspects(static),
            evidence=Evidence(given),
        )
        return None

    def _suspects(self, static: _Results) -> list[Diagnostic]:
        """What the translator is known to treat otherwise than eager mode."""
        subject = self._subject
        notes = [note(f"Paddle warns: {text}", None) for text in dict.fromkeys(static.warnings)]
        for step in subject.expansion.steps:
            location = subject.location(step.site)
            if isinstance(step, Write) and step.positions is not None:
                notes.append(note("to_static loses a write through a view", location))
            elif isinstance(step, Read) and step.uses[0].node in subject.expansion.live:
                notes.append(
                    note("under to_static, item() and float() let a gradient pass", location)
                )
            elif isinstance(step, Read) and step.uses[0].node.dtype == bool:
                notes.append(
                    note(
                        "to_static makes a loop or a branch of this, and may lose gradients there",
                        location,
                    )
                )
        notes += [
            note("to_static drops this hook", subject.location(h.site))
            for h in subject.recording.hooks
        ]
        return list({(each.message, str(each.location)): each for each in notes}.values())[:4]

    def _spreads(self, name: _Name, expected: Array, rounding: Rounding) -> Iterator[Array]:
        """How far eager mode's own results move when the inputs and weights move by a rounding."""
        if not is_inexact(expected):
            return
        largest = np.zeros(expected.shape)
        for number in range(_SHAKEN_RUNS):
            if number == len(self._shaken):
                self._shaken.append(self._eagerly(_shaker(number, rounding.unit)))
            moved = self._shaken[number].arrays.get(name, expected)
            if moved.shape == expected.shape:
                largest = np.maximum(largest, magnitude(widened(moved) - widened(expected)))
                yield np.asarray(largest + largest.mean())

    def _eagerly(self, shake: Callable[[Tensor], None] | None = None) -> _Results:
        call = self._call
        with decorators_ignored(), explained("eager mode fails"):
            return self._run(lambda tensors: call.invoke(call.target, tensors), shake)

    def _statically(self) -> _Results:
        call, static = self._call, StaticCall(self._call)

        def forward(tensors: list[Tensor]) -> dict[str, Tensor]:
            layer = call.target
            if isinstance(layer, StaticFunction) or isinstance(
                getattr(layer, "forward", None), StaticFunction
            ):
                return call.invoke(layer, tensors)
            if isinstance(layer, paddle.nn.Layer) and (
                layer._forward_pre_hooks or layer._forward_post_hooks
            ):
                # The hooks of a decorated layer stay in eager mode.
                layer.forward = paddle.jit.to_static(layer.forward, full_graph=True)
                return call.invoke(layer, tensors)
            results = paddle.utils.flatten(static.function(tensors))
            return dict(zip(static.output_names, results, strict=True))

        announce("to_static", None)
        # The order of ops is Paddle's own, unless that would change the random numbers.
        steps = self._subject.expansion.steps
        draws = any(isinstance(step, Invocation) and step.rewind for step in steps)
        with (
            ops_in_order() if draws else nullcontext(),
            recursion_cut_short(),
            explained("to_static was not checked: it fails"),
        ):
            return self._run(forward, None)

    def _run(self, forward: Forward, shake: Callable[[Tensor], None] | None) -> _Results:
        call, subject = self._call, self._subject
        with without_effects(call), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", DROPPED_WRITE)
            inputs, weights = fresh_inputs(call, subject.is_volunteered), _weights(call)
            if shake:
                for tensor in (*inputs.values(), *weights.values()):
                    shake(tensor)
            outputs = forward(writable(inputs))
            drawn = float(paddle.rand([], "float64"))
            arrays = {_Name("output", n): to_array(y) for n, y in outputs.items() if has_data(y)}
            # `self.buffer = value` is a write when it is traced, and a new tensor in eager mode.
            buffers = {name: x for name, x in _weights(call).items() if x.stop_gradient}
            arrays |= {_Name("new value of", name): to_array(x) for name, x in buffers.items()}
            roots = differentiable(outputs)
            run_backward(roots, [cotangent(name, y, subject.seed) for name, y in roots.items()])
            for name, x in (inputs | weights).items():
                if not x.stop_gradient and x.is_leaf and has_data(x.grad):
                    arrays[_Name("gradient of", name)] = to_array(x.grad)
        return _Results(arrays, drawn, [str(found.message).partition("\n")[0] for found in caught])


def _weights(call: Call) -> dict[str, Tensor]:
    found = {tensor.name: tensor for tensor in call.held() if has_data(tensor)}
    for path, layer in call.layers().items():
        for key, tensor in (*layer._parameters.items(), *layer._buffers.items()):
            found[f"{path}.{key}" if path else key] = tensor
    return {name: tensor for name, tensor in found.items() if has_data(tensor)}


def _shaker(seed: int, unit: float) -> Callable[[Tensor], None]:
    random = np.random.default_rng(seed)

    def shake(tensor: Tensor) -> None:
        if is_inexact(array := to_array(tensor)) and array.size:
            moved = widened(array) * (1 + unit * random.uniform(-2, 2, array.shape))
            with paddle.no_grad():
                tensor.set_value(to_tensor(np.asarray(moved).astype(array.dtype)))

    return shake
