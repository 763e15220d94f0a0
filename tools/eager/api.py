"""`irtool.record`, `irtool.capture` and `irtool.to_layer`. They import Paddle when they need it."""

from collections.abc import Callable
from typing import Any

from irtool.ir.core.program import Program
from irtool.tools.backends.paddle.bridge import require_paddle


def record(target: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Program:
    """As `capture`, from one run in eager mode, so that any Python will do.

    The program fails where Python has read a tensor that other inputs change.
    """
    require_paddle()
    from irtool.tools.eager.calls import Call
    from irtool.tools.eager.running import recorded_program, require_data

    call = Call.of(target, args, kwargs)
    require_data(call, "a recording")
    return recorded_program(call)


def capture(target: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Program:
    """The program of a Layer or a function, in its present mode and with its weights.

    The arguments are examples or InputSpecs. Each tensor among them becomes an input.
    """
    require_paddle()
    from irtool.tools.eager.calls import Call
    from irtool.tools.eager.capturing import capture_call

    return capture_call(Call.of(target, args, kwargs))


def to_layer(program: Program, memory: str = "") -> Any:
    """A `paddle.nn.Layer` that takes the inputs in order, and gives a dict of the outputs.

    It shares the parameters of the layer that the program was captured from. `memory` bounds
    what its backward pass keeps, as it does for `vjp`.
    """
    if not isinstance(program, Program):
        raise TypeError(f"expected an irtool.Program, not {type(program).__name__}")
    require_paddle()
    from irtool.tools.eager.layer import ProgramLayer

    return ProgramLayer(program, memory)
