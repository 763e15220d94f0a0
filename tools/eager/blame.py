"""Finding the sublayer, and the op or the write, that makes a call wrong."""

import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import attrs
import paddle

from irtool.dialects import pd
from irtool.ir import Array, IRError
from irtool.ir.core.diagnostics import Diagnostic, Location, note
from irtool.ir.core.program import Program
from irtool.ir.core.traits import Loop
from irtool.passes.views.check import check_views
from irtool.tools.eager.calls import Call
from irtool.tools.eager.locations import Lines
from irtool.tools.eager.patches import DROPPED_WRITE
from irtool.tools.eager.sides import STATIC, Results, cotangent, fresh, without_effects
from irtool.tools.eager.state import decorators_ignored, replaced, to_array
from irtool.tools.eager.tracing import explained, trace_with_backward
from irtool.tools.eager.truth import Truth
from irtool.tools.numerics.audit.check import audit_program
from irtool.tools.numerics.inputs import InputSource
from irtool.tools.numerics.isolate import can_isolate

_MOST_OPS = 300
_ON_THE_SETUP = ("the backward pass differentiates", "with the inputs")


class Part(NamedTuple):
    title: str
    call: Call
    location: Location | None
    size: int  # how many parts it calls
    is_py_layer: bool


def parts(whole: Call, program: Program) -> list[Part]:
    """The calls of sublayers and PyLayers in an eager run, the smallest first.

    Of calls that are alike in all but their data, one is kept.
    """
    paths = {layer: path for path, layer in whole.layers().items()}
    found: dict[object, Part] = {}
    lines, count = Lines(), 0
    call_layer = paddle.nn.Layer.__call__

    def record(kind: object, title: str, target: Any, run: Any, args: Any, kwargs: Any) -> Any:
        nonlocal count
        call = Call.of(target, args, kwargs)
        call = attrs.evolve(call, inputs={name: fresh(x) for name, x in call.inputs.items()})
        frames = [(frame.filename, frame.lineno or 0) for frame in traceback.extract_stack()]
        location = lines.innermost(frames, in_paddle=False)
        before = count = count + 1
        result = run()
        types = tuple((tuple(x.shape), x.dtype, x.stop_gradient) for x in call.inputs.values())
        is_py_layer = isinstance(kind, type)
        found.setdefault((kind, types), Part(title, call, location, count - before, is_py_layer))
        return result

    def on_layer(layer: Any, *args: Any, **kwargs: Any) -> Any:
        def run() -> Any:
            return call_layer(layer, *args, **kwargs)

        if layer is whole.target:
            return run()
        frozen = tuple(parameter.stop_gradient for parameter in layer.parameters())
        name = type(layer).__name__
        title = f"the sublayer '{paths[layer]}' ({name})" if layer in paths else f"a {name}"
        return record((repr(layer), layer.training, frozen), title, layer, run, args, kwargs)

    def on_py_layer(cls: Any, *args: Any, **kwargs: Any) -> Any:
        def run() -> Any:
            return super(paddle.autograd.PyLayer, cls).apply(*args, **kwargs)

        def target(*input: Any, **options: Any) -> Any:
            return cls.apply(*input, **options)

        title = f"the PyLayer {cls.__name__}"
        return record(cls, title, paddle.jit.not_to_static(target), run, args, kwargs)

    with (
        suppress(IRError),
        explained("eager mode failed"),
        without_effects(whole, program),
        decorators_ignored(),
        replaced(paddle.nn.Layer, "__call__", on_layer),
        replaced(paddle.autograd.PyLayer, "apply", classmethod(on_py_layer)),
    ):
        whole.invoke(whole.target, [fresh(tensor).clone() for tensor in whole.inputs.values()])
    return sorted(found.values(), key=lambda part: part.size)


def causes(
    call: Call, program: Program, sides: Mapping[str, Results], truth: Truth | None
) -> list[Diagnostic]:
    """Notes on what is wrong within a call."""
    found = list(_lost_writes(program))
    for warning in dict.fromkeys(sides[STATIC].warnings if STATIC in sides else ()):
        if re.match(DROPPED_WRITE, warning):
            found.append(note(f"{STATIC} drops a write, and Paddle warns: {warning}", None))
    if truth is not None and truth.follower.departure:
        op, problem = truth.follower.departure
        if can_isolate(op):
            found.append(note(f"in Paddle, the result of {op.name} {problem}", op.location))
    return found or _backward_faults(call, program, next(iter(sides.values())).outputs)


def _backward_faults(
    call: Call, forward: Program, outputs: Mapping[str, Array]
) -> list[Diagnostic]:
    """What an audit of Paddle's own backward program finds, if that is small."""
    py_layers = [op for op in forward.walk() if op.definition is pd.pylayer]
    if py_layers or sum(1 for _ in forward.walk()) > _MOST_OPS:
        return []
    try:
        program = trace_with_backward(call)
        inputs = {name: to_array(tensor) for name, tensor in call.inputs.items()}
        for name, output in outputs.items():
            if (seed := f"{name}@GRAD") in program.inputs:
                inputs[seed] = cotangent(name, output.shape, output.dtype)
        report = audit_program(program, InputSource(inputs), backend="paddle")
    except IRError:
        return []
    faults = report.mismatches[:1]
    return [attrs.evolve(fault, severity="note", notes=_on_ops(fault.notes)) for fault in faults]


def loops(program: Program) -> list[Diagnostic]:
    """Where to look if nothing else was found."""
    message = f"{STATIC} often gets the gradient of a loop wrong, and this is one"
    hint = "irtool.to_layer(irtool.capture(...)) runs it with the right gradient"
    found = [op for op in program.walk() if op.definition.has(Loop)]
    return [Diagnostic("note", message, op.location, hint) for op in found[:1]]


def _on_ops(notes: Sequence[Diagnostic]) -> list[Diagnostic]:
    """Without those on the seeds and the inputs, which the user did not choose or knows already."""
    return [each for each in notes if not each.message.startswith(_ON_THE_SETUP)]


def _lost_writes(program: Program) -> Iterator[Diagnostic]:
    try:
        check_views(program)
    except IRError as error:
        for fault in error.diagnostics:
            message = f"{fault.message}: {STATIC} loses this write, and eager mode's gradient may"
            hint = "index the tensor itself in one step, as in h[0, 1] = v, or write to a clone"
            yield Diagnostic("note", f"{message} ignore it", fault.location, hint, fault.notes)
