"""Every op in the registry, through every generic check."""

from irtool.ir.ops.registry import registry
from irtool.testing import op_tests

test_op = op_tests(*(op for op in registry.values() if op.origin is None))
