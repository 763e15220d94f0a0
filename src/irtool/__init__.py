"""Read, transform, differentiate and run PaddlePaddle's PIR."""

from irtool.dialects import pd
from irtool.ir.diagnostics import IRError, IRWarning
from irtool.ir.files import load, parse, save
from irtool.ir.interpreter.run import run
from irtool.ir.program import Program
from irtool.passes.manager import apply

__all__ = ["IRError", "IRWarning", "Program", "apply", "load", "parse", "pd", "run", "save"]
