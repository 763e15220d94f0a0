"""Every `pd_op` op by its short name: `pd.matmul(x, y, transpose_y=True)`, `pd.tanh_grad`."""

from irtool.ir.core.opdef import OpDef as _OpDef
from irtool.ir.ops.registry import Dialect as _Dialect

_ops = _Dialect("pd_op")


def __getattr__(name: str) -> _OpDef:
    return _ops.__getattr__(name)


def __dir__() -> list[str]:
    return dir(_ops)
