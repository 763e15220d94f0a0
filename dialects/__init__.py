"""The ops. `index.txt` says which module defines each, and a module is imported on first use."""

from irtool.dialects import basis, pd
from irtool.ir.core.basis import set_basis

__all__ = ["pd"]

set_basis(basis)
