"""Read, transform, differentiate and run PaddlePaddle's PIR.

The names here and in `irtool.testing` are the public API. The packages beneath may change.
"""

from typing import TYPE_CHECKING, Any

from irtool.dialects import pd
from irtool.dialects.pd_op.control import branch, loop
from irtool.dialects.pd_op.elementwise import binary, unary
from irtool.dialects.pd_op.formulas import splat
from irtool.ir import (
    Array,
    ArrayShape,
    Block,
    Builder,
    DType,
    OpDef,
    Operation,
    Shape,
    TensorType,
    Value,
    composite,
    constant,
    given,
    gradient,
    primitive,
    real,
    same_shape,
    sample,
    shape_rule,
    vjp_rule,
)
from irtool.ir.aliasing import Aliases
from irtool.ir.diagnostics import IRError, IRWarning, remark
from irtool.ir.files import load, parse, save
from irtool.ir.interpreter.run import run
from irtool.ir.limits import Limits
from irtool.ir.program import Program
from irtool.ir.rewrite import Rule, rule
from irtool.ir.verifier import verify
from irtool.passes.manager import apply
from irtool.passes.pipeline import Names, define_pass, rewrite_pass

if TYPE_CHECKING:
    from irtool.tools.paddle_bridge import from_paddle, to_paddle

__all__ = [
    "Aliases",
    "Array",
    "ArrayShape",
    "Block",
    "Builder",
    "DType",
    "IRError",
    "IRWarning",
    "Limits",
    "Names",
    "OpDef",
    "Operation",
    "Program",
    "Rule",
    "Shape",
    "TensorType",
    "Value",
    "apply",
    "binary",
    "branch",
    "composite",
    "constant",
    "define_pass",
    "from_paddle",
    "given",
    "gradient",
    "load",
    "loop",
    "parse",
    "pd",
    "primitive",
    "real",
    "remark",
    "rewrite_pass",
    "rule",
    "run",
    "same_shape",
    "sample",
    "save",
    "shape_rule",
    "splat",
    "to_paddle",
    "unary",
    "verify",
    "vjp_rule",
]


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
