"""`irtool.audit`, `irtool.gradcheck` and `irtool.diff`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from irtool.ir.core.diagnostics import IRError, UsageError, nearest
from irtool.ir.core.limits import DEFAULT_LIMITS, Limits
from irtool.ir.core.program import Program
from irtool.tools.backends.interface import REFERENCE, backend_named
from irtool.tools.numerics.against import diff_backend
from irtool.tools.numerics.cuts import diff_cuts
from irtool.tools.numerics.diff import diff_programs
from irtool.tools.numerics.gradcheck import check_derivatives
from irtool.tools.numerics.inputs import InputSource
from irtool.tools.numerics.report import Report

if TYPE_CHECKING:
    from irtool.tools.backends.paddle.inference import Pipeline

PADDLE_INFERENCE = "paddle-inference"
Shapes = Mapping[str, Sequence[int]]


def audit(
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
    """Is the backward pass in a program that of its forward pass? Inputs not given are drawn."""
    from irtool.tools.numerics.audit.check import audit_program

    source = _source(program, inputs, shapes, seed, limits)
    of = [of] if isinstance(of, str) else of
    return audit_program(
        program, source, of=of, gradients=gradients, backend=backend, device=device
    )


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
    if order < 1:
        raise UsageError(f"the order is {order}, but must be at least 1")
    of, wrt = ([names] if isinstance(names, str) else names for names in (of, wrt))
    source = _source(program, inputs, shapes, seed, limits)
    return check_derivatives(program, source, order=order, of=of, wrt=wrt)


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
) -> Report:
    """Compare a program with another, or with itself in the back end `against`."""
    source = _source(program, inputs, shapes, seed, limits)
    return diff_with(program, other, against, source, tolerance, device)


def diff_with(
    program: Program,
    other: Program | None,
    against: str | None,
    source: InputSource,
    tolerance: float | None,
    device: str,
    name: str = "the other program",
    pipeline: "Pipeline | None" = None,
) -> Report:
    if tolerance is not None and not 0 <= tolerance < float("inf"):
        raise UsageError(f"the tolerance is {tolerance}, but must be a number from 0 up")
    if other is not None and against is None:
        if other.weights.keys() - program.weights.keys():  # text has none of its own
            program = program.clone()
            program.weights = other.weights | program.weights
        found, subject = diff_programs(program, other, source, tolerance), f"{name} differs: "
        if found.verdict == "ok":
            found.include(diff_cuts(program, other, source, tolerance))
    elif other is None and against == PADDLE_INFERENCE:
        from irtool.tools.numerics.inference import diff_inference

        if device != "cpu":
            raise UsageError("Paddle Inference is checked on the CPU only")
        found, subject = diff_inference(program, source, tolerance, pipeline), ""
    elif other is None and against is not None:
        backend = backend_named(against)
        found = diff_backend(program, backend, source, tolerance, device)
        subject = f"{backend.title} differs from irtool: "
    else:
        raise UsageError("give either a second program or a back end to compare against")
    report = Report(found.summary)
    report.include(found, subject if found.mismatches else "")
    if report.precision:
        report.add_note(f"what was compared agrees to {report.precision:.1g}", None)
    return report


def _source(
    program: Program,
    inputs: Mapping[str, Any] | None,
    shapes: Shapes | None,
    seed: int,
    limits: Limits,
) -> InputSource:
    declared = program.inputs
    for name in inputs or {}:
        if name not in declared:
            raise IRError(f"no input is named '{name}'", program.location, nearest(name, declared))
    sizes = {name: tuple(shape) for name, shape in (shapes or {}).items()}
    return InputSource(dict(inputs or {}), sizes, seed, limits)
