"""Rewrites and rules whose verdict turns on cuts, draws, dtypes or the ops before them."""

import numpy as np
import pytest
from programs import build

import irtool
from irtool import DType, pd
from irtool.ir.autodiff.rules import jvp_rule
from irtool.tools.check.diff import diff_programs
from irtool.tools.check.engine.inputs import InputSource

F16, F32, F64, I64 = DType.float16, DType.float32, DType.float64, DType.int64


def untaken(f, x):
    return irtool.branch(pd.sum(x * x) < -1, lambda: [f(x)], lambda: [x * 2])[0]


def in_untaken_branch(f, dtype=F64):
    return build(lambda x: untaken(f, x), dtype, x=[2, 4])


def test_an_output_of_only_nans_is_unknown_beside_one_that_agrees():
    def program(f):
        return build(lambda x: {"a": f(x) + pd.log(-1 - x * x), "b": x * 2}, x=[4])

    assert irtool.gradcheck(program(pd.sin)).verdict == "unknown"
    assert irtool.diff(program(pd.sin), program(lambda x: -pd.sin(-x))).verdict == "unknown"


@pytest.mark.parametrize("scale", [1, 1e4])
def test_a_change_of_epsilon_that_float32_hides_is_seen(scale):
    def normalized(epsilon):
        def function(x):
            for _ in range(4):
                x = pd.sin(x)
            return pd.layer_norm(pd.cos(x * 50) * scale + x, None, None, epsilon=epsilon)

        return build(function, F32, x=[2, 64])

    report = irtool.diff(normalized(1e-5), normalized(1e-12))
    assert report.verdict != "ok"
    assert "pd_op.layer_norm" in str(report)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x: abs(pd.exp(x)), pd.exp),
        (lambda x: pd.softmax(x - pd.max(x, [1], keepdim=True)), pd.softmax),
        (lambda x: (x + pd.sin(x)) + pd.cos(x), lambda x: x + (pd.cos(x) + pd.sin(x))),
        (lambda x: x * 0.1 * 0.3, lambda x: x * float(np.float32(0.1) * np.float32(0.3))),
        (lambda x: x - pd.mean(x, []), lambda x: x - pd.sum(x * (1 / 12))),
        (lambda x: pd.relu(pd.relu(x)), pd.relu),
    ],
)
def test_a_rewrite_may_rely_on_its_context_and_may_round_otherwise(before, after):
    report = irtool.diff(*(build(f, F32, x=[3, 4]) for f in (before, after)))
    assert report.verdict == "ok", str(report)


def detach(x):
    y = pd.share_data(x)
    y.op.set_attribute("stop_gradient", (True,))
    return y


def through(x, dtype):
    return pd.cast(pd.cast(x, dtype=dtype), dtype=x.dtype)


def copy(x):
    return x * 1


def ones(*shape):
    return pd.full(shape=shape, value=1, dtype=F32)


def rows(padding):
    return lambda x: pd.embedding(x, ones(10, 2), padding_idx=padding)


RARELY_SEEN = {
    "threshold": (F32, [8], lambda x: x > 0.3, lambda x: x > 0.301),
    "dropped cut": (F32, [4], lambda x: x * detach(x), lambda x: x * x),
    "added cut": (F32, [4], lambda x: x * x, lambda x: x * detach(x)),
    "moved cut": (F32, [4], lambda x: detach(x) * pd.sin(x), lambda x: x * detach(pd.sin(x))),
    "rate": (F32, [4], lambda x: pd.dropout(x, None, 0.5), lambda x: pd.dropout(x, None, 0.48)),
    "float16 factor": (F16, [4], lambda x: x * 3, lambda x: x * 3.01),
    "scalar": (F32, [], lambda x: abs(x + 3), lambda x: x + 3),
    "size 0": (F32, [-1], lambda x: pd.any(pd.equal(x, x)), lambda x: pd.all(pd.equal(x, x))),
    "large integers": (I64, [4], copy, lambda x: through(x, DType.int32)),
    "padding index": (I64, [4], rows(5), rows(-1)),
}


@pytest.mark.parametrize("name", RARELY_SEEN)
def test_a_change_that_random_inputs_rarely_show_is_seen(name):
    dtype, shape, *functions = RARELY_SEEN[name]
    before, after = (build(f, dtype, x=shape) for f in functions)
    assert irtool.diff(before, after).verdict == "wrong"


def test_integers_are_drawn_with_unlike_signs():
    def truncated(x, y):
        return pd.cast(pd.cast(x, dtype=F64) / pd.cast(y, dtype=F64), dtype=I64)

    before, after = (build(f, I64, x=[6], y=[6]) for f in (pd.floor_divide, truncated))
    assert irtool.diff(before, after).verdict == "wrong"


def test_a_pass_may_add_outputs_but_not_writes_into_inputs():
    before, after = (build(f, x=[4]) for f in (lambda x: pd.relu(x) * 2, lambda x: pd.relu_(x) * 2))
    assert diff_programs(before, after, InputSource(), extra_outputs=True).verdict == "wrong"


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [
        (pd.acosh, "", "decompose{to=core}"),  # its formula has a value that nearly always is x
        (lambda x: pd.logcumsumexp(x, axis=1), "vjp", "decompose"),  # this one has a stack
        (lambda x: untaken(lambda x: x * x * x, x), "vjp", "decompose"),
        (lambda x: untaken(pd.softmax, x), "vjp,decompose", "canonicalize,cse"),
    ],
)
def test_right_passes_raise_no_alarm(function, first, second):
    before = irtool.apply(build(function, F32, x=[-1, -1]), first)
    report = irtool.diff(before, irtool.apply(before, second))
    assert report.verdict == "ok", str(report)


@pytest.mark.usefixtures("scratch_definitions")
def test_a_rule_that_is_wrong_only_for_unknown_sizes_is_blamed():
    sine = irtool.unary("my.sin", np.sin, lambda g, x: g * pd.cos(x) * (1 if x.type.static else 2))
    report = irtool.gradcheck(build(lambda x: sine(x) + 1e20, x=[-1, 4]))
    assert [(fault.op, fault.reason) for fault in report.faults] == [("my.sin", "gradient")]


@pytest.mark.usefixtures("scratch_definitions")
def test_a_rule_that_is_wrong_only_in_float32_does_not_pass():
    sine = irtool.unary("my.sin", np.sin, lambda g, x: g * pd.cos(x) * (1 + (x.dtype is F32) / 1e3))
    assert irtool.gradcheck(build(sine, F64, x=[4])).verdict == "ok"
    report = irtool.gradcheck(build(lambda x: sine(x) * 1e-9 + x, F32, x=[4]))
    assert report.verdict == "wrong"
    assert "my.sin by 'x' in float32" in str(report)


@pytest.mark.usefixtures("scratch_definitions")
def test_a_gradient_of_zero_is_wrong_if_only_a_long_step_shows_the_slope():
    faint = irtool.unary("my.faint", lambda x: 1e11 + x, lambda g, x: g * 0)
    assert irtool.gradcheck(build(faint, x=[4]), {"x": [1, 2, 3, 4]}).verdict == "wrong"
    assert irtool.gradcheck(build(lambda x: pd.floor(x * 1e3), x=[40])).verdict == "ok"


@pytest.mark.usefixtures("scratch_definitions")
def test_a_straight_through_gradient_is_unknown_and_hides_no_wrong_rule():
    def quantized(f):
        return build(lambda x: pd.fake_quantize_dequantize_abs_max(f(x)), F32, x=[6])

    report = irtool.gradcheck(quantized(pd.sin))
    assert report.verdict == "unknown"
    assert "passes straight through the rounding" in str(report)
    sine = irtool.unary("my.sin", np.sin, lambda g, x: g * pd.cos(x) * 1.001)
    assert irtool.gradcheck(quantized(sine)).verdict == "wrong"


@pytest.mark.parametrize("before", [lambda x: x * pd.sin(x), lambda x: detach(x) * pd.sin(x)])
def test_a_cut_that_is_added_or_moved_in_an_untaken_branch_does_not_pass(before):
    programs = [in_untaken_branch(f) for f in (before, lambda x: x * detach(pd.sin(x)))]
    assert irtool.diff(*programs).verdict != "ok"
    assert irtool.diff(programs[1], programs[1]).verdict == "ok"


def test_a_change_that_only_zeros_reach_does_not_pass():
    def gated(f):
        return build(lambda x: f(pd.relu(-pd.exp(x))) + x, x=[4])

    assert irtool.diff(gated(pd.sin), gated(lambda x: pd.sin(x) * 2)).verdict == "unknown"
    assert irtool.diff(gated(lambda x: x + x), gated(lambda x: x * 2)).verdict == "ok"


def test_integers_that_cannot_be_guessed_give_unknown():
    program = build(lambda x: pd.reshape(ones(7, 11), x), I64, x=[1])
    assert irtool.diff(program, program).verdict == "unknown"


def test_a_tolerance_admits_narrower_floats_but_not_another_function():
    def halved(function):
        return build(lambda x: pd.cast(function(pd.cast(x, dtype=F16)), dtype=F32), F32, x=[8])

    before = build(lambda x: x * x, F32, x=[8])
    assert irtool.diff(before, halved(lambda x: x * x)).verdict == "wrong"
    assert irtool.diff(before, halved(lambda x: x * x), tolerance=1e-2).verdict == "ok"
    assert irtool.diff(before, halved(lambda x: x * x * 1.1), tolerance=1e-2).verdict == "wrong"


@pytest.mark.parametrize(("bound", "verdict"), [(60, "ok"), (40, "wrong")])
def test_an_assertion_may_not_become_stricter(bound, verdict):
    def guarded(bound):
        return irtool.parse(f"""
            %x = data() {{name:"x"}} : tensor<8xf32>
            %bound = full() {{shape:[],value:{bound},dtype:float32}}
            %holds = less_than(slice(%x, [0], [1]) {{axes:[0]}}, %bound)
            assert(%holds, [%x])
            fetch(sin(%x)) {{name:"y"}}
        """)

    assert irtool.diff(guarded(50), guarded(bound)).verdict == verdict


def test_an_input_that_takes_less_than_before_does_not_pass():
    def widened(dtype, rows):
        return build(lambda x: pd.cast(x, dtype=F64), dtype, x=[rows, 4])

    assert irtool.diff(widened(F32, 3), widened(F64, -1)).verdict == "ok"
    assert irtool.diff(widened(F32, -1), widened(F32, 3)).verdict == "wrong"
    assert irtool.diff(widened(F64, 3), widened(F32, 3)).findings[0].reason == "interface"


@pytest.mark.usefixtures("scratch_definitions")
def test_given_inputs_show_a_rule_that_is_wrong_only_in_float32():
    sine = irtool.unary("my.sin", np.sin, lambda g, x: g * pd.cos(x) * (1 + (x.dtype is F32)))
    verdicts = [irtool.gradcheck(build(sine, t, x=[2]), {"x": [1, 2]}).verdict for t in (F64, F32)]
    assert verdicts == ["ok", "wrong"]


@pytest.mark.usefixtures("scratch_definitions")
@pytest.mark.parametrize(("factor", "verdict"), [(1, "ok"), (1.01, "wrong")])
def test_reverse_mode_is_judged_where_part_of_the_result_is_infinite(factor, verdict):
    def masked(x, fill):
        is_kept = pd.assign_value(shape=[2], dtype=x.dtype, values=[1, 0]) > 0
        return pd.where(is_kept, x, pd.full_like(x, fill))

    op = irtool.composite(lambda x: masked(x, -np.inf), name="my.mask")
    irtool.vjp_rule(op, "x")(lambda out_grad: masked(out_grad, 0) * factor)
    jvp_rule(op)(lambda x_tangent: masked(x_tangent, 0))
    assert irtool.gradcheck(build(lambda x: pd.exp(op(x)) * 1e-30 + x, x=[2])).verdict == verdict


@pytest.mark.usefixtures("scratch_definitions")
def test_an_op_that_has_no_float64_form_is_unknown():
    op = irtool.composite(lambda x: x * ones(4), name="my.only_float32")
    report = irtool.gradcheck(build(op, F32, x=[4]))
    assert report.verdict == "unknown"
    assert "differences need the program in float64" in str(report)


def test_a_hidden_cast_to_float16_does_not_pass():
    functions = (copy, lambda x: through(x, F16))
    before, after = (in_untaken_branch(f, F32) for f in functions)
    assert irtool.diff(before, after).verdict == "wrong"


def test_the_op_before_a_mask_is_blamed_and_not_the_one_after_it():
    def masked(f):
        mask = np.array([0, 0, -1e9, -1e9, -1e9, -1e9])
        return build(lambda x: pd.softmax(f(x) + mask), F32, x=[3, 6])

    assert irtool.diff(masked(pd.tanh), masked(pd.sin)).findings[0].op == "pd_op.tanh"
