"""Read, transform, differentiate and run PaddlePaddle's PIR."""

from typing import TYPE_CHECKING, Any

from irtool.dialects import pd
from irtool.ir.diagnostics import IRError, IRWarning
from irtool.ir.files import load, parse, save
from irtool.ir.interpreter.run import run
from irtool.ir.program import Program
from irtool.passes.manager import apply

if TYPE_CHECKING:
    from irtool.tools.paddle_bridge import from_paddle, to_paddle

__all__ = ["IRError", "IRWarning", "Program", "apply", "from_paddle", "load", "parse", "pd", "run", "save", "to_paddle"]


def __getattr__(name: str) -> Any:
    """The bridge is imported on first use, which keeps it out of every command's start-up."""
    if name not in ("from_paddle", "to_paddle"):
        raise AttributeError(f"module 'irtool' has no attribute '{name}'")
    from irtool.tools import paddle_bridge

    return getattr(paddle_bridge, name)


def _draw(program: Program) -> str:
    from irtool.tools.view.svg import in_notebook

    return in_notebook(program)


Program.renderer = _draw
