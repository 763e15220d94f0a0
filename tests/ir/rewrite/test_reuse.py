"""Work that is done once for ops in one situation gives what it gives for each op by itself."""

import numpy as np
import pytest
from programs import build, op_names, repeat
from sweeps import seeds

import irtool
from irtool import DType, Value, pd
from irtool.ir import composite
from irtool.ir.analysis.situations import Situations
from irtool.passes.manager import InvalidResultError

PIPELINE = "vjp,decompose,canonicalize,cse,dce"


def text_and_places(program):
    return str(program), [str(op.location) for op in program.walk()]


def assert_same_without_reuse(program, pipeline):
    found = text_and_places(irtool.apply(program, pipeline))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Situations, "of", lambda self, op: None)
        assert found == text_and_places(irtool.apply(program, pipeline))


def full(number, shape):
    return pd.full(shape=shape, value=number, dtype=DType.float64)


# Pairs of these differ in just one thing that a body or a rule may ask.
STEPS = [
    lambda a, b: a * b,
    lambda a, b: a * a,
    lambda a, b: a * 1,
    lambda a, b: a * 2,
    lambda a, b: a + 0.0,
    lambda a, b: a + -0.0,
    lambda a, b: pd.exp(a) + 0.0,
    lambda a, b: a * pd.full_like(b, 1.0, dtype=b.dtype),
    lambda a, b: a * pd.full_like(b, 3.0, dtype=b.dtype),
    lambda a, b: pd.softmax(a),
    lambda a, b: pd.softmax_(a * b),
    lambda a, b: pd.add_(pd.softmax(a), b),
    lambda a, b: a - pd.mean(b, [0]),
    lambda a, b: a - pd.mean(b, [-1], keepdim=True),
    lambda a, b: pd.reshape(a, pd.shape64(b)),
    lambda a, b: pd.layer_norm(a, None, None, begin_norm_axis=1),
    lambda a, b: a @ pd.transpose(b, perm=[1, 0]) @ b,
    lambda a, b: pd.share_data(a) * b,
    lambda a, b: repeat(2, lambda c: [pd.softmax(c) * b], a)[0],
    lambda a, b: irtool.branch(pd.sum(a) > 0, lambda: [pd.softmax(a)], lambda: [b * 1])[0],
]


@pytest.mark.parametrize("seed", seeds(4, 8))
def test_random_programs_come_out_the_same_with_their_locations(seed):
    random = np.random.default_rng(seed)

    def function(x, y):
        values = [x, y]
        for _ in range(25):
            a, b = (values[random.integers(len(values))] for _ in range(2))
            values.append(STEPS[random.integers(len(STEPS))](a, b))
        return {f"y{index}": value for index, value in enumerate(values[2::2])}

    shape = [[3, 3], [-1, 3], [-1, -1], [-1, 3]][seed % 4]
    program = build(function, x=shape, y=shape)
    for pipeline in (PIPELINE, "decompose{to=core},canonicalize"):
        assert_same_without_reuse(program, pipeline)


@pytest.mark.usefixtures("scratch_definitions")
def test_a_body_is_built_once_for_equal_ops_with_a_size_of_minus_one():
    calls = []

    @composite(name="demo.twice", like="x")
    def twice(x: Value) -> Value:
        calls.append(x)
        return x + x

    program = build(lambda x: twice(twice(twice(twice(x)))), x=[-1, 2])
    calls.clear()
    assert op_names(irtool.apply(program, "decompose")).count("add") == 4
    assert len(calls) == 1


def test_large_constants_that_differ_in_their_fill_are_not_alike():
    def function(x):
        return {"one": x * full(1, [2000]), "two": x * full(2, [2000])}

    found = irtool.run(
        irtool.apply(build(function, x=[2000]), "canonicalize"), {"x": np.ones(2000)}
    )
    assert (found["one"][0], found["two"][0]) == (1, 2)


def test_a_seed_does_not_take_the_sizes_of_another_of_its_type():
    forward = build(lambda x, z: {"square": x @ x, "free": z * z}, x=[-1, 2], z=[-1, 2])
    program = irtool.apply(forward, "vjp")
    situations = Situations(program.block)
    square, free, z = (
        situations.fact(program.inputs[name]).sizes.shapes
        for name in ("square@GRAD", "free@GRAD", "z")
    )
    assert square == ((2, 2),)
    assert free == z != square


@pytest.mark.usefixtures("scratch_definitions")
def test_a_body_that_gives_a_wrong_type_is_blamed_on_decompose_within_a_run():
    @composite(name="demo.narrow", like="x")
    def narrow(x: Value) -> Value:
        return pd.cast(x, dtype=DType.float32)

    irtool.ir.shape_rule(narrow)(lambda x: x)
    program = build(lambda x: narrow(narrow(x) + x) + x, x=[2])
    with pytest.raises(InvalidResultError, match="the pass 'decompose' left"):
        irtool.apply(program, "cse,decompose,cse,dce")
