"""For the tests of a plugin. Golden files need no import: irtool registers a pytest plugin."""

from collections.abc import Callable

import pytest

from irtool.ir.core.opdef import OpDef
from irtool.tools.testing.op_suite import check_family

__all__ = ["op_tests"]


def op_tests(*ops: OpDef) -> Callable[..., None]:
    """A pytest test for each op, which puts it and those generated from it through every check."""

    @pytest.mark.parametrize("op", dict.fromkeys(ops), ids=lambda op: op.name)
    def test(op: OpDef) -> None:
        check_family(op)

    return test
