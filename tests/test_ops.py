"""Every op in the registry, through every generic check."""

import pytest

from irtool.ir.opdef import registry
from irtool.tools.op_suite import CHECKS


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("name", sorted(registry))
def test_op(name, check):
    CHECKS[check](registry[name])
