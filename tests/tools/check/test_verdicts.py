"""The three verdicts, the comparison behind them, and back ends."""

import numpy as np
import pytest
from programs import build, op_names

import irtool
from irtool import DType, IRError, pd
from irtool.dialects.formats.saved.lowering import lower
from irtool.ir.core.diagnostics import handling
from irtool.tools.backends import interface
from irtool.tools.check.engine.compare import compare

F32 = DType.float32


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        ([1.0, -1e9], [1.001, -1e9]),
        ([1.0, np.inf], [1.001, np.inf]),
        ([1e-30, 1.0], [2e-30, 1.0]),
        ([1.0, 2.0], [1.0, np.nan]),
        ([1 + 1j], [1 - 1j]),
        ([2**62], [2**62 + 1]),
    ],
)
def test_a_tolerance_belongs_to_one_element(expected, actual):
    assert compare(np.array(expected), np.array(actual)).problem
    assert not compare(np.array(expected), np.array(expected)).problem


def test_nans_are_not_a_comparison():
    nans = np.full(2, np.nan)
    assert not compare(nans, nans).compared
    program = build(pd.log, x=[1])
    assert irtool.diff(program, program, {"x": [-1]}).verdict == "unknown"
    assert irtool.gradcheck(program, {"x": [-1]}).verdict == "unknown"


def test_an_unknown_op_is_named_and_gives_status_3(cli, tmp_path):
    path = tmp_path / "unknown.ir"
    path.write_text(str(build(pd.exp, x=[2])).replace("pd_op.exp", "my.mystery"))
    for words in (["gradcheck"], ["diff", path], ["opt", "--pass=cse", "--check-each"]):
        outcome = cli(words[0], path, *words[1:])
        assert (outcome.status, "my.mystery" in outcome.err) == (3, True)


def branching(function):
    return build(
        lambda x: irtool.branch(pd.sum(x) > 0, lambda: [function(x)], lambda: [x])[0], x=[2]
    )


def test_given_inputs_decide_and_what_they_miss_is_named(scratch_definitions):
    wrong = irtool.unary("my.sin", np.sin, lambda g, x: g * 2)
    checks = {
        "my.sin": lambda x: irtool.gradcheck(branching(wrong), {"x": x}),
        "pd_op.sin": lambda x: irtool.diff(branching(pd.sin), branching(pd.cos), {"x": x}),
    }
    for name, check in checks.items():
        missed = check([-1, -2])
        assert missed.verdict == "ok"
        assert f"do not reach {name}" in str(missed)
        assert check([1, 2]).verdict == "wrong"


def test_a_gradient_of_nan_is_wrong_where_the_function_is_smooth():
    program = build(lambda x: pd.where(x > 0, pd.sqrt(x), x * 0), x=[2])
    assert irtool.gradcheck(program, {"x": [-1, 2]}).verdict == "wrong"
    assert irtool.gradcheck(program, {"x": [1, 2]}).verdict == "ok"


def test_a_tolerance_lets_a_pass_lose_digits():
    def in_half(x):
        return pd.cast(pd.matmul(*[pd.cast(pd.sin(x), dtype=DType.float16)] * 2), dtype=F32)

    before = build(lambda x: pd.matmul(*[pd.sin(x)] * 2), F32, x=[6, 6])
    after, wrong = (build(f, F32, x=[6, 6]) for f in (in_half, lambda x: in_half(x) * 1.1))
    assert irtool.diff(before, after).verdict == "wrong"
    assert irtool.diff(before, after, tolerance=1e-2).verdict == "ok"
    assert irtool.diff(before, wrong, tolerance=1e-2).verdict == "wrong"


def test_the_op_that_changed_is_blamed_and_not_one_that_died():
    before = build(lambda x: pd.reshape(x, pd.shape64(pd.transpose(x, perm=[1, 0]))), x=[-1, -1])
    report = irtool.diff(before, build(lambda x: x, x=[-1, -1]))
    assert "they first part at pd_op.reshape" in str(report)


def test_a_complex_rule_must_be_right_in_its_imaginary_part():
    square = build(lambda z: z * z, DType.complex64, z=[3])
    assert irtool.gradcheck(square, order=2).verdict == "ok"
    mirrored = build(lambda z: pd.conj(z * z), DType.complex64, z=[3])
    assert irtool.diff(square, mirrored).verdict == "wrong"


class Interpreter:
    """A back end that runs a program here, with tanh slightly wrong if it is `faulty`."""

    title = "Mock"

    def __init__(self, faulty=False):
        self.faulty, self.opened = faulty, 0

    def open(self, program, options):
        self.opened += 1
        wrong = irtool.rule(lambda x: pd.tanh(x))(lambda x: pd.sigmoid(x * 2.01) * 2 - 1)
        changed = irtool.apply(program, irtool.rewrite_pass("mock", [wrong] * self.faulty))

        class Session:
            def run_each(self, input_sets, seed):
                return [irtool.run(changed, inputs, seed=seed) for inputs in input_sets]

        return Session()


@pytest.fixture
def mock_backend(monkeypatch, scratch_definitions):
    backend = Interpreter()
    monkeypatch.setitem(interface.BACKENDS, "mock", interface.__name__)
    monkeypatch.setattr(interface, "BACKEND", backend, raising=False)
    return backend


def test_a_session_is_kept_until_the_program_changes(mock_backend):
    program = build(pd.exp, x=[])
    for _ in range(2):
        assert irtool.run(program, {"x": 0}, backend="mock")["y"] == 1
    assert mock_backend.opened == 1
    program.add_outputs({"x again": program.inputs["x"]})
    assert len(irtool.run(program, {"x": 0}, backend="mock")) == mock_backend.opened == 2
    with pytest.raises(IRError, match="no back end 'abacus'"):
        irtool.run(program, {"x": 0}, backend="abacus")


@pytest.mark.parametrize("offset", [0, 1e20])
def test_a_back_ends_wrong_kernel_is_named_even_if_the_outputs_hide_it(mock_backend, offset):
    program = build(lambda x: pd.exp(pd.tanh(pd.sin(x))) + offset, F32, x=[8])
    assert irtool.diff(program, against="mock").verdict == "ok"
    mock_backend.faulty = True
    report = irtool.diff(program, against="mock")
    assert (report.verdict, "pd_op.tanh" in str(report)) == ("wrong", True)


def read_under_two_names(x):
    y = x * x
    return pd.share_data(y) + y


def test_repairs_are_reported_and_can_be_left_out():
    def lowered(repair):
        program, remarks = build(read_under_two_names, x=[2]), []
        with handling(remarks.append):
            lower(program, repair=repair)
        return "assign" in op_names(program), [remark.message for remark in remarks]

    assert lowered(repair=False) == (False, [])
    copied, remarks = lowered(repair=True)
    assert copied and "share_data was repaired for Paddle" in remarks[0]


@pytest.mark.parametrize("line", ["// CHECK-NXT: sin", "// CHECK-next: sin", "// CHECK-NOT sin"])
def test_a_misspelt_directive_is_an_error(pytester, line):
    header = f"// RUN: irtool opt %s\n// CHECK: pd_op.exp\n{line}\n"
    pytester.makefile(".ir", case=header + str(build(pd.exp, x=[2])))
    pytester.runpytest().stdout.fnmatch_lines(["*case.ir:3:*is not a directive*"])


@pytest.mark.paddle
def test_paddle_reads_a_tensor_under_two_names():
    x = np.linspace(-1, 2, 90_000).reshape(300, 300)
    program = build(read_under_two_names, x=x.shape)
    found = irtool.run(program, {"x": x}, backend="paddle")["y"]
    np.testing.assert_allclose(found, 2 * x * x, atol=1e-12)


@pytest.mark.paddle
def test_paddles_gradient_of_a_frozen_layer_norm_is_seen_to_be_wrong():
    forward = build(lambda x, w, b: pd.sin(pd.layer_norm(x, w, b)), x=[1, 4], w=[4], b=[4])
    report = irtool.diff(irtool.apply(forward, "vjp{wrt=x seed=ones}"), against="paddle")
    assert (report.verdict, "layer_norm_grad" in str(report)) == ("wrong", True)


def test_the_rounding_of_a_folded_constant_carries_through_other_constants():
    def function(x):
        counts = pd.assign_value(shape=[48], dtype=DType.float32, values=[1, 2] * 24)
        thirds = pd.divide(counts, 3)  # small enough to be folded, which twice as many are not
        return {"x": x * 2, "thirds": pd.clip(pd.concat([thirds, thirds]), 0.0, 1.0)}

    program = build(function, DType.float32, x=[4])
    assert irtool.diff(program, irtool.apply(program, "canonicalize")).verdict == "ok"


def test_an_audit_for_which_no_inputs_can_be_drawn_is_unknown():
    program = irtool.parse("""
        %x = data() {name:"x"} : tensor<2x1x4x4xf32>
        %boxes = data() {name:"boxes",stop_gradient:[true]} : tensor<9x4xf32>
        %counts = data() {name:"counts"} : tensor<2xi32>
        fetch(roi_align(%x, %boxes, %counts)) {name:"y"}
    """)
    report = irtool.audit(irtool.apply(program, "vjp"))
    assert report.verdict == "unknown"
    assert "fails on all inputs that were drawn" in str(report)


@pytest.mark.usefixtures("scratch_definitions")
@pytest.mark.parametrize(("dtype", "verdict"), [(DType.float64, "ok"), (DType.float32, "wrong")])
def test_a_rule_for_float64_may_not_compute_in_float32(dtype, verdict):
    sine = irtool.unary("my.sine", np.sin, lambda g, x: g * x.cos().cast(dtype).cast(x.dtype))
    assert irtool.gradcheck(build(sine, DType.float64, x=[3, 4])).verdict == verdict
