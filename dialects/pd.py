"""Every `pd_op` op by its short name: `pd.matmul(x, y, transpose_y=True)`, `pd.relu_`, `pd.tanh_grad`."""

from irtool.ir.core import diagnostics as _diagnostics
from irtool.ir.core import opdef as _opdef
from irtool.ir.ops.registry import registry as _registry


def __getattr__(name: str) -> _opdef.OpDef:
    definition = _registry.defined.get("pd_op." + name) or _registry.get("pd_op." + name)
    if definition is None:
        hint = "" if name.startswith("_") else ": " + _diagnostics.nearest(name, __dir__())
        raise AttributeError(f"there is no op pd_op.{name}{hint}")
    return definition


def __dir__() -> list[str]:
    return [name.removeprefix("pd_op.") for name in _registry if name.startswith("pd_op.")]
