"""A rule is judged from its pattern alone."""

import json
from pathlib import Path

import numpy as np
import pytest
from rule_twins import TWINS, is_wide
from sweeps import some_quick, thorough

import irtool
from irtool import DType, op_named, pd, rule
from irtool.match import either
from irtool.tools.check.rules.check import rules_of
from irtool.tools.plugins import load_plugin

EXAMPLES = Path(__file__).parents[4] / "examples"
SLOW_EXAMPLES = thorough("fuse_attention", "join_qkv", "fold_batch_norm")


@pytest.mark.parametrize("name", some_quick(TWINS, 5))
def test_an_unsound_rule_is_wrong(name):
    assert irtool.check_rule(TWINS[name][0]).verdict == "wrong"


@pytest.mark.parametrize("name", some_quick(TWINS, 24))
def test_its_sound_twin_is_ok(name):
    assert irtool.check_rule(TWINS[name][1])


# Reversed, so that the first rule, which is by far the slowest, is not the quick case.
@pytest.mark.parametrize(
    "own", some_quick(rules_of("canonicalize")[::-1], 24), ids=lambda r: r.name
)
def test_the_rules_of_canonicalize_are_sound(own):
    assert irtool.check_rule(own)


@pytest.mark.parametrize("name", ["fuse_silu", *SLOW_EXAMPLES])
def test_the_examples_are_sound(name, scratch_definitions):
    load_plugin(EXAMPLES / f"{name}.py")
    (example,) = rules_of(name.replace("_", "-"))
    assert irtool.check_rule(example)


def test_the_counterexample_is_small_and_shows_the_fault():
    report = irtool.check_rule(TWINS["not less"][0])
    program = irtool.parse(report.findings[0].example)
    assert [op.name for op in program.walk() if not op.definition.is_interface] == [
        "pd_op.less_than",
        "pd_op.logical_not",
    ]
    assert all(array.size <= 2 for array in report.inputs.values())
    assert any(np.isnan(array).any() for array in report.inputs.values())


def test_finite_excuses_a_fault_that_needs_a_nan():
    assert irtool.check_rule(TWINS["not less"][0], finite=True)


def test_a_tolerance_excuses_a_lossy_rule():
    @rule(lambda x: pd.tanh(x), when=lambda x: x.dtype is DType.float64)
    def narrowed(x):
        return pd.tanh(x.astype("float32")).astype("float64")

    assert irtool.check_rule(narrowed).verdict == "wrong"
    assert irtool.check_rule(narrowed, tolerance=1e-4)


def test_a_rule_that_raises_is_shown_at_its_line():
    def last_size_is_one(x):
        return x.shape[-1] == 1

    report = irtool.check_rule(rule(pd.sign, when=last_size_is_one)(lambda: None))
    assert (report.verdict, report.findings[0].reason) == ("wrong", "failure")
    assert "IndexError" in str(report)
    assert "return x.shape[-1] == 1" in str(report)


@pytest.mark.parametrize(
    ("unchecked", "reason"),
    [
        (rule(pd.relu, when=lambda: False)(lambda x: x), "not-found"),
        (rule(lambda x: op_named("my.mystery")(x))(lambda x: x), "unknown-op"),
        (rule(pd.relu)(lambda x: op_named("my.relu")(x, types=[x.type])), "unknown-op"),
    ],
)
def test_what_cannot_be_compared_is_unknown(unchecked, reason):
    report = irtool.check_rule(unchecked)
    assert (report.verdict, report.findings[0].reason) == ("unknown", reason)


def test_a_statement_that_no_program_reaches_is_unknown():
    @rule(lambda x: pd.abs(pd.abs(x)))
    def twice(x, op):
        if x.ndim > 99:
            print("declining needs no check")
            return None
        if any(user.name == "pd_op.square" for user in op.result.uses):
            return x
        return pd.abs(x)

    (finding,) = irtool.check_rule(twice).findings
    line = twice.replacement.__code__.co_firstlineno + 6
    assert (finding.status, f"line {line} runs" in finding.message) == ("unknown", True)


@pytest.mark.thorough
def test_an_alternative_that_gives_no_numbers_is_unknown():
    pattern = lambda x: either(pd.abs(pd.abs(x)), pd.abs(pd.log(pd.full_like(x, -1))))  # noqa: E731
    report = irtool.check_rule(rule(pattern, when=is_wide)(lambda x: pd.abs(x)))
    assert report.verdict == "unknown" and "that it matches gave a finite" in str(report)


def test_rules_of_one_pass_that_undo_each_other_are_wrong(scratch_definitions):
    fuse = rule(lambda x: x * pd.sigmoid(x))(lambda x: pd.silu(x))
    expand = rule(lambda x: pd.silu(x))(lambda x: x * pd.sigmoid(x))
    irtool.rewrite_pass("there-and-back", [fuse, expand])
    assert "do not settle" in irtool.check_rule(fuse).faults[0].message


def test_a_nan_that_becomes_a_number_gets_a_note():
    report = irtool.check_rule(rule(lambda x: x - x, when=is_wide)(lambda x: pd.full_like(x, 0)))
    assert report and [finding.reason for finding in report.findings] == ["not-finite"]


@pytest.mark.thorough
def test_a_dtype_that_is_compared_with_a_string_gets_a_hint():
    report = irtool.check_rule(rule(pd.relu, when=lambda x: x.dtype == "float32")(lambda x: x))
    assert "irtool.DType.float32" in report.findings[0].hint


def test_a_pass_without_rules_is_unknown_and_a_misspelt_one_is_refused(cli):
    outcome = cli("check-rules", "cse")
    assert (outcome.status, "--check-each" in outcome.err) == (3, True)
    assert cli("check-rules", "canonicalise").status == 2
    with pytest.raises(TypeError, match="check_rule takes"):
        irtool.check_rule("cse")


def test_the_saved_counterexample_is_a_golden_test_that_fails(cli, tmp_path, pytester):
    plugin = EXAMPLES / "wrong_rule.py"
    folder = tmp_path / "report"
    outcome = cli("check-rules", "drop-ones", "--load", plugin, "--json", "--report", folder)
    (finding,) = json.loads(outcome.out)["findings"]
    assert (outcome.status, finding["op"]) == (1, "pd_op.multiply")
    assert (folder / "counterexample.ir").read_text() == finding["example"]
    result = pytester.runpytest_inprocess(folder / "counterexample.ir")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*the pass 'drop-ones' changes the results*"])


def test_the_counterexample_passes_once_the_rule_is_mended(cli, tmp_path, pytester):
    plugin, folder = tmp_path / "twice.py", tmp_path / "report"
    source = "from irtool import *\nrewrite_pass('twice', [rule(lambda x: -(-x))(lambda x: {})])"
    plugin.write_text(source.format("pd.abs(x)"))
    assert cli("check-rules", "twice", "--load", plugin, "--report", folder).status == 1
    plugin.write_text(source.format("x"))
    pytester.runpytest_inprocess(folder / "counterexample.ir").assert_outcomes(passed=1)


def test_one_line_tests_each_rule_of_a_plugin(pytester, scratch_definitions):
    pytester.makepyfile(
        """
        from irtool import pd, rewrite_pass, rule
        from irtool.testing import rule_tests

        right = rule(lambda x: pd.abs(pd.abs(x)))(lambda x: pd.abs(x))
        wrong = rule(lambda x: pd.exp(pd.exp(x)))(lambda x: pd.exp(x))
        test_rules = rule_tests(rewrite_pass("twice", [right, wrong]))
        """
    )
    result = pytester.runpytest_inprocess()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["// RUN: irtool opt %s --pass=twice *"])
