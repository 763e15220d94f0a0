"""The ops. Importing this package makes them known."""

from irtool.dialects import basis, builtin, cf, dist, pd, pd_op

__all__ = ["basis", "builtin", "cf", "dist", "pd", "pd_op"]
