"""Every op in the registry, through every generic check."""

import pytest

from irtool.ir.ops.registry import registry
from irtool.tools.testing.op_suite import CHECKS, check_family

THOROUGH = ("unknown_sizes", "half_derivatives")

pytestmark = pytest.mark.parametrize(
    "op", [op for op in registry.values() if op.origin is None], ids=lambda op: op.name
)


def test_op(op):
    check_family(op, [name for name in CHECKS if name not in THOROUGH])


@pytest.mark.thorough
def test_derivatives_with_unknown_sizes_and_in_half_precision(op):
    check_family(op, THOROUGH)
