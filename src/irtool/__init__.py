"""Check, transform, differentiate and run PaddlePaddle's PIR.

The names here, in `irtool.match` and in `irtool.testing` are the public API. The rest may change.
"""

import copyreg
import importlib
from typing import TYPE_CHECKING, Any

from irtool.dialects import pd
from irtool.dialects.formats.files import parse
from irtool.dialects.pd_op.support.elementwise import binary, unary
from irtool.dialects.pd_op.support.formulas import splat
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
    adjoint,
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
from irtool.ir.analysis.aliasing import Aliases
from irtool.ir.analysis.liveness import Liveness
from irtool.ir.analysis.same_shape import required_equalities, symbolic_elements, symbolic_shape
from irtool.ir.core.diagnostics import IRError, IRWarning, remark
from irtool.ir.core.limits import Limits
from irtool.ir.core.program import Program
from irtool.ir.core.sizes import SymbolicSize
from irtool.ir.core.verifier import verify
from irtool.ir.ops.pickling import reduce_program
from irtool.ir.ops.registry import op_named
from irtool.ir.rewrite.rules import Rule, rule
from irtool.passes.manager import apply
from irtool.passes.pipeline import Names, define_pass, rewrite_pass, stage
from irtool.passes.stop_gradient import with_printable_cuts
from irtool.tools.backends.onnx.plugins import onnx_rule
from irtool.tools.loading import load
from irtool.tools.saving import save

if TYPE_CHECKING:
    from irtool.dialects.pd_op.support.loops import branch, loop
    from irtool.dialects.replay import barrier
    from irtool.ir.analysis.behavior import is_elementwise, may_fail
    from irtool.passes.subprograms import extract, split
    from irtool.tools.backends.interface import run
    from irtool.tools.backends.paddle.bridge import from_paddle, to_paddle
    from irtool.tools.check.api import audit, audit_layer, check_each, diff, gradcheck, watch
    from irtool.tools.check.engine.report import Finding, Report
    from irtool.tools.check.ops.check import check_ops
    from irtool.tools.check.rules.check import check_rule
    from irtool.tools.eager.api import capture, record, to_layer
    from irtool.tools.inspect.cost.estimate import cost
    from irtool.tools.reduce.api import reduce

__all__ = [
    "Aliases",
    "Array",
    "ArrayShape",
    "Block",
    "Builder",
    "DType",
    "Finding",
    "IRError",
    "IRWarning",
    "Limits",
    "Liveness",
    "Names",
    "OpDef",
    "Operation",
    "Program",
    "Report",
    "Rule",
    "Shape",
    "SymbolicSize",
    "TensorType",
    "Value",
    "adjoint",
    "apply",
    "audit",
    "audit_layer",
    "barrier",
    "binary",
    "branch",
    "capture",
    "check_each",
    "check_ops",
    "check_rule",
    "composite",
    "constant",
    "cost",
    "define_pass",
    "diff",
    "extract",
    "from_paddle",
    "given",
    "gradcheck",
    "gradient",
    "is_elementwise",
    "load",
    "loop",
    "may_fail",
    "onnx_rule",
    "op_named",
    "parse",
    "pd",
    "primitive",
    "real",
    "record",
    "reduce",
    "remark",
    "required_equalities",
    "rewrite_pass",
    "rule",
    "run",
    "same_shape",
    "sample",
    "save",
    "shape_rule",
    "splat",
    "split",
    "stage",
    "symbolic_elements",
    "symbolic_shape",
    "to_layer",
    "to_paddle",
    "unary",
    "verify",
    "vjp_rule",
    "watch",
]


_LAZY = {
    "Finding": "irtool.tools.check.engine.report",
    "Report": "irtool.tools.check.engine.report",
    "audit": "irtool.tools.check.api",
    "audit_layer": "irtool.tools.check.api",
    "barrier": "irtool.dialects.replay",
    "branch": "irtool.dialects.pd_op.support.loops",
    "capture": "irtool.tools.eager.api",
    "check_each": "irtool.tools.check.api",
    "check_ops": "irtool.tools.check.ops.check",
    "check_rule": "irtool.tools.check.rules.check",
    "cost": "irtool.tools.inspect.cost.estimate",
    "diff": "irtool.tools.check.api",
    "extract": "irtool.passes.subprograms",
    "from_paddle": "irtool.tools.backends.paddle.bridge",
    "gradcheck": "irtool.tools.check.api",
    "is_elementwise": "irtool.ir.analysis.behavior",
    "loop": "irtool.dialects.pd_op.support.loops",
    "may_fail": "irtool.ir.analysis.behavior",
    "record": "irtool.tools.eager.api",
    "reduce": "irtool.tools.reduce.api",
    "run": "irtool.tools.backends.interface",
    "split": "irtool.passes.subprograms",
    "to_layer": "irtool.tools.eager.api",
    "to_paddle": "irtool.tools.backends.paddle.bridge",
    "watch": "irtool.tools.check.api",
}


def __getattr__(name: str) -> Any:
    """These names are imported on first use, which keeps them out of every command's start-up."""
    if name not in _LAZY:
        raise AttributeError(f"module 'irtool' has no attribute '{name}'")
    found = globals()[name] = getattr(importlib.import_module(_LAZY[name]), name)
    return found


def __dir__() -> list[str]:
    return list(__all__)


def _draw(program: Program) -> str:
    from irtool.tools.inspect.view.svg import in_notebook

    return in_notebook(program)


Program.renderer = _draw
Program.printable = with_printable_cuts
copyreg.pickle(Program, reduce_program)
