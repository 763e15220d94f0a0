"""`capture`: a trace, with all that eager mode does and Paddle's translator would lose."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import paddle
from paddle.autograd import ir_backward

from irtool.dialects.formats.compact.printer import print_compact
from irtool.ir import IRError
from irtool.ir.core.program import Program
from irtool.ir.core.verifier import verify
from irtool.passes.manager import apply
from irtool.passes.pipeline import Pass
from irtool.passes.views.check import check_views
from irtool.passes.views.materialize import materialize_views
from irtool.tools.eager.calls import Call
from irtool.tools.eager.marks import resolve_marks
from irtool.tools.eager.modes import BOTH_MODES, modes_of_ops
from irtool.tools.eager.patches import modes_read
from irtool.tools.eager.running import recorded_program
from irtool.tools.eager.state import attributes_kept, tensors_kept, tensors_of
from irtool.tools.eager.steering import Steering
from irtool.tools.eager.tracing import trace_patched, translated


def capture_call(call: Call) -> Program:
    try:
        program, modes = _steered_trace(call)
    except IRError as error:
        has_data = all(isinstance(x, paddle.Tensor) for x in call.inputs.values())
        if has_data and _is_from_autodiff(error):
            return recorded_program(call, has_paddles_names=True)
        raise
    # Code may read the mode and do the same in both, as a dropout of 0 does.
    if not modes or (modes_of_ops(program) == BOTH_MODES and _ignores_modes(call, program)):
        program.modes = BOTH_MODES
    else:  # a layer with frozen parts is still in training
        program.modes = frozenset([any(modes)])
    try:
        check_views(program)
    except IRError:  # a write through a view would not reach the tensor behind it
        return apply(program, Pass("capture", materialize_views, "rewrite", ""))
    return program


def _is_from_autodiff(error: IRError) -> bool:
    """Paddle's static `grad` cannot pass a PyLayer or a hook, though eager mode's can."""
    frames = traceback.extract_tb(error.__cause__.__traceback__) if error.__cause__ else []
    return any(frame.filename == ir_backward.__file__ for frame in frames)


def _steered_trace(call: Call) -> tuple[Program, set[bool]]:
    """The program, and the values that its code found in `training`."""
    steering, modes = Steering(translated), set[bool]()

    @contextmanager
    def patched() -> Iterator[None]:
        with modes_read() as read, steering.traced():
            yield
        modes.update(read)

    with tensors_kept(tensors_of(call.layers().values())):
        program, marks = trace_patched(call, patched)
    resolve_marks(program, marks, steering.failures)
    program.renumbered = True
    verify(program)
    return program, modes


def _ignores_modes(call: Call, program: Program) -> bool:
    layers = call.layers().values()
    with attributes_kept(layers), suppress(IRError):
        for layer in layers:
            layer.training = not layer.training
        return print_compact(_steered_trace(call)[0]) == print_compact(program)
    return False
