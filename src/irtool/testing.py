"""For the tests of a plugin. Golden files need no import: installing irtool registers its pytest plugin."""

from collections.abc import Callable

import pytest

from irtool.ir.core.opdef import OpDef
from irtool.tools.catalogue import generated
from irtool.tools.testing.op_suite import CHECKS

__all__ = ["op_tests"]


def op_tests(*ops: OpDef) -> Callable[..., None]:
    """A pytest test that puts some ops, and those generated from them, through every generic check."""
    family = {op: None for given in ops for op in (given, *generated(given))}

    @pytest.mark.parametrize("check", CHECKS)
    @pytest.mark.parametrize("op", family, ids=lambda op: op.name)
    def test(op: OpDef, check: str) -> None:
        CHECKS[check](op)

    return test
