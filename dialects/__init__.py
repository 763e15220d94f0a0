"""The ops. Importing this package registers them."""

from irtool.dialects import basis, builtin, cf, dist, lowerings, pd, pd_op

__all__ = ["basis", "builtin", "cf", "dist", "lowerings", "pd", "pd_op"]
