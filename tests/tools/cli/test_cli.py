"""The commands, as users call them."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from programs import ROOT, build, op_names, repeat

import irtool
from irtool import DType, pd

CHAIN = "examples/matmul_chain.ir"
WRONG_RULE = ["examples/ones.ir", "--load", "examples/wrong_rule.py", "--pass=drop-ones"]


@pytest.fixture
def file(tmp_path):
    def write(content, name="program.ir"):
        (tmp_path / name).write_text(str(content))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["optt"], 2, "did you mean 'opt'?"),
        (
            ["opt", CHAIN, "--pass=vjp,decompos"],
            2,
            "<pipeline>:1:5: error: there is no pass 'decompos'",
        ),
        (["opt", CHAIN, "--pass=vjp{wtr=x}"], 2, "did you mean 'wrt'?"),
        (["opt", CHAIN, "--pass=vjp{wrt=x"], 2, "this is not a pass"),
        (["opt", CHAIN, "--pass=decompose{keep=softmx}"], 2, "did you mean 'pd_op.softmax'?"),
        (["opt", CHAIN, "--pass=vjp{wrt=imp}"], 1, "did you mean 'inp'?"),
        (
            ["opt", CHAIN, "--pass=vjp{seed=%3}"],
            1,
            "the seed %3 is tensor<3x5xf64>, but must be tensor<3x4xf64>",
        ),
        (["opt", CHAIN, "--fetch", "%99"], 1, "there is no value %99"),
        (["opt", "missing.ir"], 1, "missing.ir: error: cannot read it"),
        (["opt", CHAIN, "-o", "no/such/folder/out.ir"], 1, "cannot write it"),
        (["opt", CHAIN, "--load", "missing.py"], 1, "no such Python file"),
        (
            ["opt", "tests/data/misprinted_shape.ir", "--strict"],
            1,
            ":4:5: error: pd_op.matmul: %2 is written as",
        ),
        (
            ["opt", "tests/data/misprinted_shape.ir"],
            0,
            ":4:5: warning: pd_op.matmul: %2 is written as",
        ),
        (["run", CHAIN], 1, f"{CHAIN}:3:5: error: there is no value for the input 'inp'"),
        (
            ["run", CHAIN, "--random-inputs", "--input", "inp=[1]"],
            1,
            ":3:5: error: the input 'inp' is tensor<3x2xf64>",
        ),
        (["run", CHAIN, "--input", "inp=[1"], 2, "neither a .npy file nor a literal"),
        (["run", CHAIN, "--inputs", CHAIN], 1, "not a whole .npy or .npz file"),
        (["run", CHAIN, "--random-inputs", "--max-bytes", "100"], 1, "--max-bytes"),
        (["run", CHAIN, "--shape", "inp=two"], 2, "is not a shape"),
        (["run", CHAIN, "--random-inputs", "-o", "out.npy"], 2, "write -o OUT.npz"),
        (["opt", CHAIN, "--pass=vjp{wrt=w1,seed=ones}"], 1, "a space separates a pass's options"),
        (["reduce", CHAIN, "--test", "no-such-command {}"], 2, "cannot find or run the test"),
        (["diff", CHAIN], 2, "give either"),
        (["reduce", CHAIN, "--test", "false"], 1, "nothing to keep"),
        (["ops", "convd2"], 2, "did you mean"),
    ],
)
def test_mistakes_get_a_message_and_a_status(cli, words, status, message):
    outcome = cli(*words)
    assert outcome.status == status
    assert message in outcome.err


def test_a_failure_leaves_the_output_file_as_it_was(cli, file):
    kept = file("precious", "out")
    assert (
        cli("opt", CHAIN, "--pass=vjp{wrt=nope}", "-o", kept).status
        == cli("run", CHAIN, "-o", kept).status
        == 1
    )
    assert [path.read_text() for path in kept.parent.iterdir()] == ["precious"]


def test_run_prints_or_saves(cli, file, tmp_path):
    program = file(build(lambda x: {"file": pd.exp(x) * 2}, DType.float32, x=[2]))
    assert (
        cli("run", program, "--input", "x=[0, 0]", "--fetch", "%1").out
        == "file: tensor<2xf32>\n[2. 2.]\n%1: tensor<2xf32>\n[1. 1.]\n"
    )
    np.save(tmp_path / "x.npy", np.zeros(2))
    assert (
        cli("run", program, "--input", f"x={tmp_path}/x.npy", "-o", tmp_path / "out.npz").status
        == 0
    )
    assert np.load(tmp_path / "out.npz")["file"].tolist() == [2, 2]


def test_pickles_are_not_loaded(cli, tmp_path):
    np.savez(tmp_path / "in.npz", inp=np.array([{}], object))
    assert (
        "pickled objects are never loaded" in cli("run", CHAIN, "--inputs", tmp_path / "in.npz").err
    )


def test_random_inputs_find_sizes_that_fit(cli, file):
    program = file(
        irtool.apply(build(lambda x, w: pd.concat([x @ w] * 2, 0), x=[-1, -1], w=[7, 2]), "vjp")
    )
    assert "x@GRAD: tensor<3x7xf64>" in cli("run", program, "--random-inputs").out


def test_check_nan_trace_and_profile(cli, file):
    program = file(
        build(lambda x: pd.exp(pd.log(pd.softmax(x + pd.full_like(x, -np.inf) * 0))), x=[2])
    )
    assert (
        ":6:5: error: pd_op.multiply: is the first to make a NaN"
        in cli("run", program, "--input", "x=[1,2]", "--check-nan").err
    )
    report = cli("run", CHAIN, "--random-inputs", "--trace", "--profile").err
    assert f"{CHAIN}:6:5: %3 = pd_op.matmul  tensor<3x5xf64> min" in report
    assert "2  pd_op.matmul" in report


def test_printing_timing_and_statistics(cli):
    report = cli(
        "opt", CHAIN, "--pass=cse,vjp", "--print-ir-after-change", "--timing", "--statistics"
    ).err
    assert "IR after vjp" in report
    assert "IR after cse" not in report
    assert "+2 pd_op.matmul_grad" in report
    assert "100.0%  total" in report
    report = cli(
        "opt", CHAIN, "--pass=cse,vjp", "--print-ir-before-all", "--print-ir-after-all"
    ).err
    assert report.count("// ----- IR ") == 4


def test_an_unmet_or_unexpected_diagnostic_fails(cli, file):
    text = Path(CHAIN).read_text()
    outcome = cli(
        "opt",
        file("// expected-error {{nothing}}\n" + text.replace("(%0, %1)", "(%0, %9)")),
        "--verify-diagnostics",
    )
    assert outcome.status == 1
    assert "the expected error 'nothing' was not produced" in outcome.err
    assert "unexpected error: undefined value %9" in outcome.err


@pytest.mark.parametrize(
    "comment", ["expected-error {one brace}", "expected-warning@next {{text}}"]
)
def test_a_malformed_expectation_is_not_passed_over(cli, file, comment):
    outcome = cli("opt", file(f"// {comment}\n{Path(CHAIN).read_text()}"), "--verify-diagnostics")
    assert outcome.status == 1
    assert ":1:4: error: this expectation is malformed" in outcome.err


def test_standard_output_is_utf_8_whatever_the_locale(tmp_path):
    path = tmp_path / "program.ir"
    path.write_bytes(str(build(pd.exp, x=[1])).replace('"x"', '"输入"').encode())
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    printed = subprocess.check_output(
        [sys.executable, "-m", "irtool", "opt", path], env=environment
    )
    assert list(irtool.parse(printed.decode()).inputs) == ["输入"]


def test_a_crash_leaves_a_reproducer_that_reduce_can_shrink(cli, file, tmp_path):
    plugin = file(
        "import irtool\n@irtool.define_pass('crash')\ndef crash(program):\n"
        "    return [1 / 0 for op in program.walk() if op.name == 'pd_op.matmul_grad']\n",
        "crash.py",
    )
    reproducer = tmp_path / "crash.ir"
    outcome = cli("opt", CHAIN, "--load", plugin, "--pass=vjp,crash", "--reproducer", reproducer)
    assert (outcome.status, "Traceback" in outcome.err) == (1, False)
    assert f"{plugin}:4:5: error: the pass 'crash' crashed: ZeroDivisionError" in outcome.err
    flags = shlex.split(reproducer.read_text().splitlines()[0])[5:]
    assert op_names(irtool.parse(cli("reduce", reproducer, *flags).out)) == [
        "data",
        "data",
        "data",
        "matmul_grad",
        "fetch",
    ]
    assert cli("opt", CHAIN, "--pass=crash").status == 2  # the plugin is forgotten


def test_check_each_catches_the_wrong_rule_and_reduce_shrinks_it(cli):
    assert cli("opt", *WRONG_RULE).status == 0
    outcome = cli("opt", *WRONG_RULE, "--check-each")
    assert (outcome.status, outcome.out) == (1, "")
    assert "the pass 'drop-ones' changes the results" in outcome.err
    assert "they first part at pd_op.multiply" in outcome.err
    assert sorted(op_names(irtool.parse(cli("reduce", *WRONG_RULE).out))) == [
        "data",
        "data",
        "fetch",
        "full",
        "full_like",
        "multiply",
    ]


def test_reduce_by_a_command(cli, file):
    small = cli("reduce", "tests/data/llama_block.ir", "--test", "grep -q pd_op.softmax {}").out
    assert op_names(irtool.parse(small)) == ["data", "softmax", "fetch"]
    nested = file(
        build(lambda x: repeat(2, lambda y: repeat(2, lambda z: [pd.cos(z * y)], y), x)[0], x=[2])
    )
    assert op_names(irtool.parse(cli("reduce", nested, "--test", "grep -q pd_op.cos {}").out)) == [
        "data",
        "cos",
        "fetch",
    ]


def test_diff(cli, file):
    def variant(inner, name):
        return file(build(lambda x: pd.exp(inner(pd.sin(x))), DType.float32, x=[-1]), name)

    silu, fused = variant(lambda x: x * pd.sigmoid(x), "a.ir"), variant(pd.silu, "b.ir")
    assert cli("diff", silu, file(silu.read_text().replace("%1", "%77"), "c.ir")).out.endswith(
        "are the same up to value names\n"
    )
    assert "not the same up to value names" in cli("diff", silu, fused).out
    outcome = cli("diff", fused, variant(lambda x: pd.silu(x) * 1.001, "d.ir"))
    assert outcome.status == 1
    assert "first part at pd_op." in outcome.err
    assert (
        "b.ir:4:5: note: they first part at pd_op.silu"
        in cli("diff", fused, variant(pd.gelu, "e.ir")).err
    )


def test_diff_tries_awkward_values(cli, file):
    naive = file(build(lambda x: pd.exp(x) / pd.sum(pd.exp(x)), x=[16]), "naive.ir")
    assert cli("diff", file(build(pd.softmax, x=[16])), naive).status == 1


WRONG_GRADIENT = """
import numpy as np, irtool
irtool.unary("my.cube", lambda x: x**3, lambda g, x: g * {rule})
"""


@pytest.mark.parametrize("size", [3, 500])
def test_gradcheck_names_the_input_the_element_and_the_rule(cli, file, size):
    plugin = file(WRONG_GRADIENT.format(rule="irtool.pd.where(x > 0.9, 0, 3 * x * x)"), "plugin.py")
    program = file(
        str(build(lambda x: pd.exp(pd.tanh(pd.assign(x))), DType.float32, x=[size])).replace(
            "pd_op.assign", "my.cube"
        )
    )
    outcome = cli(
        "gradcheck",
        program,
        "--load",
        plugin,
        "--input",
        f"x={[0.5, 0.25, 1.0] + [0.5] * (size - 3)}",
    )
    assert outcome.status == 1
    for part in (
        ":3:5: error: the derivative of my.cube by 'x' gives result out[",
        "central differences give",
        "the rule of my.cube is at fault",
    ):
        assert part in outcome.err
    assert (
        "the pass 'vjp' builds a wrong derivative: the derivative"
        in cli(
            "opt",
            program,
            "--load",
            plugin,
            "--pass=vjp",
            "--check-each",
            "--input",
            f"x={[1.0] * size}",
        ).err
    )


def test_gradcheck_finds_a_fault_of_the_second_order(cli, file):
    plugin = file(
        WRONG_GRADIENT.format(rule="3 * x * irtool.dialects.pd_op.support.formulas.detach(x)"),
        "plugin.py",
    )
    words = [
        "gradcheck",
        file(str(build(pd.assign, x=[3])).replace("pd_op.assign", "my.cube")),
        "--load",
        plugin,
    ]
    assert cli(*words).status == 0
    assert "the rule of my.cube_grad is at fault" in cli(*words, "--order", "2").err


@pytest.mark.parametrize("size", [4, 100])
def test_gradcheck_raises_no_alarm_at_kinks(cli, file, size):
    program = file(
        build(
            lambda x: {"a": pd.relu(x) - pd.relu(-x), "b": pd.floor(x) + abs(x) + pd.max(x, [])},
            x=[size],
        )
    )
    assert cli("gradcheck", program, "--order", "2", "--input", f"x={[0] * size}").status == 0


def test_gradcheck_does_not_pass_what_it_cannot_see(cli, file):
    assert (
        "it held no finite number"
        in cli("gradcheck", file(build(pd.log, x=[1])), "--input", "x=[-1]").err
    )


def test_listings_include_plugins(cli):
    assert "fuse-silu{explain=<true|false>}" in cli("passes", "--load", "examples/fuse_silu.py").out
    assert "my.gauss_grad" in cli("ops", "--load", "examples/custom_op.py").out
    assert "x: tensor, shape-only" in cli("ops", "max_pool3d_with_index_grad").out


def test_an_installed_plugin_is_found_by_its_entry_point(pytester, monkeypatch):
    pytester.makepyfile(my_passes=ROOT.joinpath("examples/fuse_silu.py").read_text())
    metadata = pytester.mkdir("my_passes-1.0.dist-info")
    (metadata / "METADATA").write_text("Name: my-passes\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[irtool.plugins]\nmine = my_passes\n")
    assert "fuse-silu" in pytester.run(sys.executable, "-m", "irtool", "passes").stdout.str()


def test_the_pytest_plugin_in_another_repository(pytester):
    golden = pytester.makefile(
        ".ir", case="// RUN: irtool opt %s --pass=cse\n" + str(build(pd.exp, x=[2]))
    )
    pytester.runpytest().assert_outcomes(failed=1)
    pytester.runpytest("--update-goldens").assert_outcomes(passed=1)
    pytester.runpytest().assert_outcomes(passed=1)
    golden.write_text(golden.read_text() + "\n// CHECK: pd_op.sin\n")
    pytester.runpytest().assert_outcomes(failed=1)


def test_gradcheck_is_not_blinded_by_a_large_output(cli, file):
    plugin = file(WRONG_GRADIENT.format(rule="3.003 * x * x"), "plugin.py")
    program = build(lambda x: {"y": pd.assign(x), "mask": pd.full_like(x, -1e9)}, x=[3])
    assert (
        cli(
            "gradcheck", file(str(program).replace("pd_op.assign", "my.cube")), "--load", plugin
        ).status
        == 1
    )


@pytest.mark.parametrize(("op", "x"), [(pd.sin, [1e4, 1e6, 1e8]), (pd.log, [1e-7, 1e-9, 1e9])])
def test_gradcheck_raises_no_alarm_where_differences_do_not_converge(cli, file, op, x):
    assert cli("gradcheck", file(build(op, x=[3])), "--order", "2", "--input", f"x={x}").status == 0


def masked(op):
    return lambda x: op(x) + pd.assign_value(shape=[4], dtype=x.dtype, values=[0, 0, 0, -1e9])


@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [
        (pd.abs, pd.assign, DType.int64),
        (lambda x: pd.logical_or(x, pd.logical_not(x)), pd.assign, DType.bool),
        (masked(pd.sin), masked(pd.cos), DType.float32),
        (pd.exp_, pd.exp, DType.float32),
    ],
)
def test_diff_sees_signs_masks_and_writes(cli, file, first, second, dtype):
    assert (
        cli(
            "diff",
            file(build(first, dtype, x=[4]), "a.ir"),
            file(build(second, dtype, x=[4]), "b.ir"),
        ).status
        == 1
    )


def test_a_program_equals_its_functional_form(cli, file):
    program = build(pd.exp_, x=[2])
    assert (
        cli(
            "diff", file(program, "a.ir"), file(irtool.apply(program, "functionalize"), "b.ir")
        ).status
        == 0
    )
