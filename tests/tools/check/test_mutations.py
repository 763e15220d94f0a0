"""Rules and rewrites in awkward surroundings: no wrong one may pass, and no right one may fail."""

import numpy as np
import pytest
from programs import build, repeat

import irtool
from irtool import DType, pd
from irtool.tools.check.diff import diff_programs
from irtool.tools.check.engine.inputs import InputSource
from irtool.tools.plugins import definitions_restored

F16, F32, F64, I64 = DType.float16, DType.float32, DType.float64, DType.int64


def mask(x, size):
    return pd.assign_value(shape=[4], dtype=x.dtype, values=[0, 0, 0, size])


def untaken(f, x):
    return irtool.branch(pd.sum(x * x) < -1, lambda: [f(x)], lambda: [x * 2])[0]


def first_trip_only(f, x):
    """Only the first trip has negative operands."""
    return repeat(2, lambda y: [f(y) + 1.5], x)[0] + pd.relu(pd.relu(x))


SURROUNDINGS = {
    "alone": lambda f, x: f(x),
    "mask": lambda f, x: f(x) + mask(x, -1e9),
    "masked softmax": lambda f, x: pd.log_softmax(f(x) + mask(x, -1e9)),
    "infinite mask": lambda f, x: f(x) + mask(x, -np.inf),
    "large mean": lambda f, x: pd.mean(f(pd.tile(x, [50, 50])), []) + 1e4,
    "rounded away": lambda f, x: f(x) + 1e20,
    "cancelled": lambda f, x: (f(x) + 1e18) - 1e18,
    "small term": lambda f, x: pd.exp(x) + f(x) * 1e-18,
    "tiny": lambda f, x: f(x) * 1e-25,
    "huge neighbour": lambda f, x: pd.concat([f(x), x * 1e12], 0),
    "kinks": lambda f, x: f(x) + pd.relu(x - x) + abs(pd.relu(x)),
    "saturated": lambda f, x: pd.tanh(f(x) + 50),
    "untaken branch": untaken,
    "loop": first_trip_only,
    "loop that forgets": lambda f, x: repeat(12, lambda y: [y * 0.01 + 1], f(x))[0],
    "all masked": lambda f, x: pd.softmax(f(x) - 1e30),
    "loop of no trips": lambda f, x: repeat(0, lambda y: [f(y)], x)[0],
    "some NaNs": lambda f, x: f(x) + pd.log(mask(x, -2) + 1),
    "only NaNs": lambda f, x: {"a": f(x) + pd.log(-1 - x * x), "b": x * 2},
}
EXPECTED_OF_RIGHT = dict.fromkeys(SURROUNDINGS, "ok") | {"only NaNs": "unknown"}

WRONG_RULES = {
    "twice": lambda g, x: g * pd.cos(x) * 2,
    "a thousandth": lambda g, x: g * pd.cos(x) * 1.001,
    "where negative": lambda g, x: pd.where(x < 0, g * 0, g * pd.cos(x)),
}
WRONG_REWRITES = {
    "other function": lambda x: pd.sin(-x),
    "a thousandth": lambda x: pd.tanh(x) * 1.001,
    "where negative": lambda x: pd.tanh(abs(x)),
}


@pytest.fixture(scope="module")
def wrong_sines():
    with definitions_restored():
        yield {
            name: irtool.unary(f"my.sin{index}", np.sin, rule)
            for index, (name, rule) in enumerate(WRONG_RULES.items())
        }


def program_of(surrounding, f, dtype=F64):
    return build(lambda x: SURROUNDINGS[surrounding](f, x), dtype, x=[2, 4])


@pytest.mark.parametrize("surrounding", SURROUNDINGS)
def test_no_wrong_rule_passes(surrounding, wrong_sines):
    for seed, (name, sine) in enumerate(wrong_sines.items()):
        report = irtool.gradcheck(program_of(surrounding, sine), seed=seed)
        assert report.verdict == "wrong", f"{name}: {report}"
        assert f"the rule of {sine.name} is at fault" in str(report)


@pytest.mark.parametrize("surrounding", SURROUNDINGS)
def test_no_right_rule_fails(surrounding):
    report = irtool.gradcheck(program_of(surrounding, pd.sin))
    assert report.verdict == EXPECTED_OF_RIGHT[surrounding], str(report)


@pytest.mark.parametrize("surrounding", SURROUNDINGS)
def test_no_wrong_rewrite_passes(surrounding):
    for seed, (name, wrong) in enumerate(WRONG_REWRITES.items()):
        dtype = (F32, F64)[seed % 2]
        before, after = (program_of(surrounding, f, dtype) for f in (pd.tanh, wrong))
        report = irtool.diff(before, after, seed=seed)
        assert report.verdict in ("wrong", EXPECTED_OF_RIGHT[surrounding]), f"{name}: {report}"
        assert report.verdict != "ok", name


@pytest.mark.parametrize("surrounding", SURROUNDINGS)
def test_no_right_rewrite_fails(surrounding):
    before = program_of(surrounding, pd.tanh, F32)
    after = program_of(surrounding, lambda x: pd.sigmoid(x * 2) * 2 - 1, F32)
    report = irtool.diff(before, after)
    assert report.verdict == EXPECTED_OF_RIGHT[surrounding], str(report)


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
    "far bound": (F32, [4], lambda x: pd.clip(x, -1e4, 1e4), copy),
    "tie": (F32, [8], lambda x: x > 0.3, lambda x: x >= 0.3),
    "threshold": (F32, [8], lambda x: x > 0.3, lambda x: x > 0.301),
    "NaN guard": (F32, [4], lambda x: pd.where(pd.isnan(x), pd.full_like(x, 0), x), copy),
    "round trip": (F32, [4], lambda x: through(x, F16), copy),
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


RARELY_WRONG_RULES = {
    "large": lambda g, x: pd.where(abs(x) > 1e3, g * 0, g * pd.cos(x)),
    "tiny": lambda g, x: pd.where(abs(x) < 1e-5, g * 0, g * pd.cos(x)),
    "clipped cotangent": lambda g, x: pd.clip(g, -5, 5) * pd.cos(x),
    "unknown sizes": lambda g, x: g * pd.cos(x) * (1 if x.type.static else 2),
}


@pytest.mark.parametrize("name", RARELY_WRONG_RULES)
def test_a_rule_that_is_rarely_wrong_is_blamed(name):
    with definitions_restored():
        sine = irtool.unary("my.rare", np.sin, RARELY_WRONG_RULES[name])
        report = irtool.gradcheck(build(lambda x: sine(x) + 1e20, x=[-1, 4]))
    assert report.verdict == "wrong"
    assert "the rule of my.rare is at fault" in str(report)


def test_a_rule_that_forgets_that_unknown_sizes_may_broadcast_is_wrong():
    with definitions_restored():

        @irtool.primitive(name="my.times", like="x y")
        def times(x, y):
            return x * y

        irtool.gradient(times, "x y")(lambda x, y, out_grad: (out_grad * y, out_grad * x))
        assert irtool.gradcheck(build(times, x=[-1], y=[-1])).verdict == "wrong"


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


def test_a_straight_through_gradient_is_unknown_and_hides_no_wrong_rule(wrong_sines):
    def quantized(f):
        return build(lambda x: pd.fake_quantize_dequantize_abs_max(f(x)), F32, x=[6])

    report = irtool.gradcheck(quantized(pd.sin))
    assert report.verdict == "unknown"
    assert "passes straight through the rounding" in str(report)
    assert irtool.gradcheck(quantized(wrong_sines["a thousandth"])).verdict == "wrong"


@pytest.mark.parametrize("before", [lambda x: x * pd.sin(x), lambda x: detach(x) * pd.sin(x)])
def test_a_cut_that_is_added_or_moved_in_an_untaken_branch_does_not_pass(before):
    programs = [program_of("untaken branch", f) for f in (before, lambda x: x * detach(pd.sin(x)))]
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


def test_a_hidden_cast_to_float16_does_not_pass():
    functions = (copy, lambda x: through(x, F16))
    before, after = (program_of("untaken branch", f, F32) for f in functions)
    assert irtool.diff(before, after).verdict == "unknown"
