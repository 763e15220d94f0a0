"""The Python forms of the checking commands."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any

from irtool.ir.core.diagnostics import UsageError
from irtool.ir.core.limits import DEFAULT_LIMITS, Limits
from irtool.ir.core.program import Program
from irtool.passes.manager import run_stages
from irtool.passes.pipeline import Pipeline, parse_pipeline
from irtool.tools.backends.interface import REFERENCE, backend_named
from irtool.tools.backends.paddle.bridge import require_paddle
from irtool.tools.check.diff import diff_programs
from irtool.tools.check.engine.inputs import InputSource, input_named
from irtool.tools.check.engine.report import Report

if TYPE_CHECKING:
    from irtool.tools.backends.paddle import inference
    from irtool.tools.check.eager.watch import Watched

PADDLE_INFERENCE = "paddle-inference"
Shapes = Mapping[str, Sequence[int]]


def audit(target: Program | Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Is Paddle's gradient right?

    For a Layer or a function, the other arguments are its own; `audit_layer` also takes options.

    For a program that holds a backward pass, they are `inputs=None, *, of=(), gradients=None,
    backend="numpy", shapes=None, seed=0, limits=Limits(), device="cpu"`.
    """
    if isinstance(target, Program):
        return _audit_program(target, *args, **kwargs)
    return audit_layer(target, args, kwargs)


def audit_layer(
    layer: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    modes: Sequence[str] = ("eager", "to_static"),
    tolerance: float | None = None,
    seed: int = 0,
) -> Report:
    """Audit a call of a Layer or a function. `tolerance` is a relative error for each op."""
    _require_tolerance(tolerance)
    if not isinstance(args, list | tuple):
        raise TypeError(f"expected a list of arguments, not {type(args).__name__}")
    require_paddle()
    from irtool.tools.check.eager.audit import audit_call
    from irtool.tools.eager.calls import Call

    return audit_call(Call.of(layer, args, kwargs or {}), _names(modes), tolerance, seed)


def watch(*, tolerance: float | None = None, seed: int = 0) -> AbstractContextManager["Watched"]:
    """Record what a `with` block runs. Afterwards, its target has a `report` and a `program`."""
    _require_tolerance(tolerance)
    require_paddle()
    from irtool.tools.check.eager.watch import Watched
    from irtool.tools.eager.recording.recorder import Recorder

    return Watched(tolerance, seed).watching(Recorder())


def _audit_program(
    program: Program,
    inputs: Mapping[str, Any] | None = None,
    *,
    of: Sequence[str] = (),
    gradients: Mapping[str, str] | None = None,
    backend: str = REFERENCE,
    shapes: Shapes | None = None,
    seed: int = 0,
    limits: Limits = DEFAULT_LIMITS,
    device: str = "cpu",
) -> Report:
    from irtool.tools.check.audit import audit_program

    source = source_for(program, inputs, shapes, seed, limits)
    options: dict[str, Any] = {"gradients": gradients, "backend": backend, "device": device}
    return audit_program(program, source, of=_names(of), **options)


def gradcheck(
    program: Program,
    inputs: Mapping[str, Any] | None = None,
    *,
    order: int = 1,
    of: Sequence[str] = (),
    wrt: Sequence[str] = (),
    shapes: Shapes | None = None,
    seed: int = 0,
    limits: Limits = DEFAULT_LIMITS,
) -> Report:
    """Check vjp and jvp against central differences. Inputs that are not given are drawn."""
    from irtool.tools.check.gradcheck import check_derivatives

    if order < 1:
        raise UsageError(f"the order is {order}, but must be at least 1")
    source = source_for(program, inputs, shapes, seed, limits)
    return check_derivatives(program, source, order=order, of=_names(of), wrt=_names(wrt))


def diff(
    program: Program,
    other: Program | None = None,
    inputs: Mapping[str, Any] | None = None,
    *,
    against: str | None = None,
    tolerance: float | None = None,
    shapes: Shapes | None = None,
    seed: int = 0,
    limits: Limits = DEFAULT_LIMITS,
    device: str = "cpu",
    finite: bool = False,
) -> Report:
    """Compare a program with another, or with itself in the back end `against`."""
    source = source_for(program, inputs, shapes, seed, limits, finite)
    return diff_with(program, other, against, source, tolerance, device)


def check_each(
    program: Program,
    pipeline: Pipeline,
    inputs: Mapping[str, Any] | None = None,
    *,
    tolerance: float | None = None,
    shapes: Shapes | None = None,
    seed: int = 0,
    limits: Limits = DEFAULT_LIMITS,
    finite: bool = False,
) -> Report:
    """Compare the program before and after each pass. It stops at the first that is wrong."""
    from irtool.tools.check.each_pass import ChangedMeaningError, CheckEach

    _require_tolerance(tolerance)
    # A pass may add inputs, so the names are not held against the program's.
    check = CheckEach(source_for(None, inputs, shapes, seed, limits, finite), tolerance)
    with suppress(ChangedMeaningError):
        run_stages(program.clone(), parse_pipeline(pipeline), [check])
    check.warn_of_unused_inputs()
    return check.report


def diff_with(
    program: Program,
    other: Program | None,
    against: str | None,
    source: InputSource,
    tolerance: float | None,
    device: str,
    name: str = "the other program",
    pipeline: "inference.Pipeline | None" = None,
) -> Report:
    _require_tolerance(tolerance)
    if other is not None and against is None:
        if other.weights.keys() - program.weights.keys():  # text has none of its own
            program = program.clone()
            program.weights = other.weights | program.weights
        found = diff_programs(program, other, source, tolerance)
        report = Report(found.summary)
        report.include(found, f"{name} differs: " if found.faults else "")
        return report
    if other is not None or against is None:
        raise UsageError("give either a second program or a back end to compare against")
    if against == PADDLE_INFERENCE:
        from irtool.tools.check.inference import diff_inference

        if device != "cpu":
            raise UsageError("Paddle Inference is checked on the CPU only")
        return diff_inference(program, source, tolerance, pipeline)
    from irtool.tools.check.backend import diff_backend

    return diff_backend(program, backend_named(against), source, tolerance, device)


def _require_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance < float("inf"):
        raise UsageError(f"the tolerance is {tolerance}, but must be a number from 0 up")


def _names(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def source_for(
    program: Program | None,
    inputs: Mapping[str, Any] | None,
    shapes: Shapes | None,
    seed: int,
    limits: Limits,
    finite: bool = False,
) -> InputSource:
    if program is not None:
        for name in inputs or {}:
            input_named(program, name)
    sizes = {name: tuple(shape) for name, shape in (shapes or {}).items()}
    return InputSource(dict(inputs or {}), sizes, seed, limits, finite)
