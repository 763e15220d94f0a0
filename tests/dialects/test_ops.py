"""Every op in the registry, through every generic check."""

import pytest

from irtool.ir.ops.registry import registry
from irtool.tools.testing.derivative_checks import differences
from irtool.tools.testing.op_suite import CHECKS, check_family

SLOW = ("differences", "types", "unknown_sizes", "half_derivatives")

pytestmark = pytest.mark.parametrize(
    "op", [op for op in registry.values() if op.origin is None], ids=lambda op: op.name
)


def test_op(op):
    """The op itself and its first derivative, which runs its gradient op."""
    for name, check in CHECKS.items():
        if name not in SLOW:
            check(op)
    differences(op, highest_order=1)


@pytest.mark.thorough
def test_op_with_its_in_place_form_and_its_gradient_ops_at_every_order(op):
    check_family(op)
