"""`irtool.audit`, `irtool.capture` and `irtool.to_layer`. They import Paddle when they need it."""

from collections.abc import Callable
from typing import Any

from irtool.ir.core.program import Program
from irtool.tools.backends.paddle.bridge import require_paddle
from irtool.tools.numerics import api as numerics
from irtool.tools.numerics.report import Report


def audit(target: Program | Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Is Paddle's gradient right?

    For a Layer or a function, the other arguments are its own. Its outputs and gradients, in eager
    mode and under `to_static`, are compared with the truth.

    For a program that holds a backward pass, they are `inputs=None, *, of=(), gradients=None,
    backend="numpy", shapes=None, seed=0, limits=Limits(), device="cpu"`.
    """
    if isinstance(target, Program):
        return numerics.audit(target, *args, **kwargs)
    require_paddle()
    from irtool.tools.eager.audit import audit_call
    from irtool.tools.eager.calls import Call

    return audit_call(Call.of(target, args, kwargs))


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
