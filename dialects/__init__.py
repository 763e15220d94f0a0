"""The ops. Importing this package registers them."""

from irtool.dialects import basis, builtin, pd, pd_op

__all__ = ["basis", "builtin", "pd", "pd_op"]
