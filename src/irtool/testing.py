"""For the tests of a plugin. Golden files need no import: irtool registers a pytest plugin."""

from collections.abc import Callable

import pytest

from irtool.ir.core.opdef import OpDef
from irtool.ir.rewrite.rules import Rule
from irtool.passes.pipeline import Pipeline
from irtool.tools.check.rules.check import check_rule, rules_of
from irtool.tools.testing.op_suite import check_family

__all__ = ["op_tests", "rule_tests"]


def op_tests(*ops: OpDef) -> Callable[..., None]:
    """A pytest test for each op, which puts it and those generated from it through every check."""

    @pytest.mark.parametrize("op", dict.fromkeys(ops), ids=lambda op: op.name)
    def test(op: OpDef) -> None:
        check_family(op)

    return test


def rule_tests(*subjects: Rule | Pipeline) -> Callable[..., None]:
    """A pytest test for each rule, given or in a given pass. It fails unless the rule is `ok`."""
    rules: list[Rule] = []
    for subject in subjects:
        rules += [subject] if isinstance(subject, Rule) else rules_of(subject)

    @pytest.mark.parametrize("rule", dict.fromkeys(rules), ids=lambda rule: rule.name)
    def test(rule: Rule) -> None:
        if not (report := check_rule(rule)):
            pytest.fail(str(report), pytrace=False)

    return test
