"""What is known of sizes of -1, and what must not be claimed of them."""

import itertools
import random

import numpy as np
import pytest
from programs import build, op_names, repeat
from size_claims import check_claims
from sweeps import some_quick

import irtool
from irtool import Builder, DType, IRError, Program, TensorType, branch, pd, same_shape
from irtool.dialects.pd_op.support.formulas import size, sizes
from irtool.ir.analysis.same_shape import required_equalities, symbolic_elements, symbolic_shape
from irtool.ir.ops.registry import registry
from irtool.ir.ops.size_rules import SizeRule, size_rule
from irtool.ir.ops.tables import SHAPE_RULES
from irtool.tools.plugins import definitions_restored
from irtool.tools.testing.op_suite import cases

CLEAN = "canonicalize,cse,dce"
SEEDS = [range(start, start + 15) for start in range(0, 60, 15)]


def shape_text(function, **shapes):
    return str(list(symbolic_shape(build(function, **shapes).outputs["y"])))


def conv(x, stride):
    weights = pd.full(shape=[4, 3, 3, 3], value=1, dtype=x.dtype)
    return pd.conv2d(x, weights, strides=[stride] * 2, paddings=[1, 1])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: pd.concat([x, x, x], 0), "[3*x[0], 3, x[2], 8]"),
        (lambda x: pd.reshape(x, [-1, 4]), "[6*x[0]*x[2], 4]"),
        (lambda x: pd.reshape(x, [size(x, 2), size(x, 0), -1]), "[x[2], x[0], 24]"),
        (lambda x: pd.reshape(x, [size(x, 0) * 3, size(x, 2), 8]), "[3*x[0], x[2], 8]"),
        (lambda x: pd.slice(x, [1], [2**31 - 1], axes=[2]), "[x[0], 3, max(x[2] - 1, 0), 8]"),
        (lambda x: pd.mean(pd.softmax(x), [1, 3]), "[x[0], x[2]]"),
        (lambda x: conv(x, 1), "[x[0], 4, x[2], 8]"),
        (lambda x: conv(x, 2), "[x[0], 4, max(x[2] - 1, 0)//2 + 1, 4]"),
        (lambda x: pd.nonzero(x), "[%1[0], 4]"),
    ],
)
def test_sizes_are_expressions_of_the_inputs(function, expected):
    assert shape_text(function, x=[-1, 3, -1, 8]) == expected


def test_the_elements_of_shapes_are_followed():
    def function(x):
        shape = pd.cast(pd.shape64(x), dtype=DType.int32)
        return pd.concat([pd.slice(shape, [1], [2], axes=[0]) // 2, pd.scale(shape, 3, bias=1)])

    elements = symbolic_elements(build(function, x=[-1, -1]).outputs["y"])
    assert str(elements) == "(x[1]//2, 3*x[0] + 1, 3*x[1] + 1)"


def test_an_equality_holds_only_after_the_op_that_needs_it():
    def function(x, y):
        joined = pd.concat([x, y], 1)
        inside = branch(pd.sum(x) > 0, lambda: [pd.sum(pd.concat([x, y], 1)) * y], lambda: [y])
        return {"joined": pd.sum(joined, [1], keepdim=True), "inside": inside[0], "sum": x + y}

    program = build(function, x=[-1, 1], y=[-1, 1])
    (x, y), outputs = program.inputs.values(), program.outputs
    assert same_shape(outputs["joined"], x) and same_shape(outputs["joined"], y)
    assert not same_shape(x, y)
    assert same_shape(outputs["inside"], y) and not same_shape(outputs["inside"], x)
    assert not same_shape(outputs["sum"], x) and not same_shape(outputs["sum"], y)
    assert str(required_equalities(program)) == "[(x[0], y[0])]"


def test_a_loop_keeps_only_the_sizes_that_its_body_keeps():
    def function(x):
        return dict(
            zip("abc", repeat(2, lambda a, b, c: (pd.sin(a), pd.concat([b, a]), b), x, x, x))
        )

    program = build(function, x=[-1, -1])
    x, (a, b, c) = program.inputs["x"], program.outputs.values()
    assert same_shape(a, x) and not same_shape(b, x) and not same_shape(c, x)
    assert symbolic_shape(c)[1] == symbolic_shape(x)[1]


def test_a_seed_has_the_sizes_of_its_output_and_a_tangent_those_of_its_input():
    program = irtool.apply(build(lambda x: pd.concat([x, x]), x=[-1]), "vjp,jvp{wrt=x}")
    assert str(symbolic_shape(program.inputs["y@GRAD"])) == "(2*x[0],)"
    assert same_shape(program.inputs["x@TANGENT"], program.inputs["x"])


def test_an_edit_reaches_the_sizes_that_follow_from_it():
    program = irtool.apply(build(lambda x: pd.tile(x, [2]), x=[-1]), "vjp")
    seed = program.inputs["y@GRAD"]
    assert str(symbolic_shape(seed)) == "(2*x[0],)"
    next(op for op in program.walk() if op.name == "pd_op.full_int_array").set_attribute(
        "value", (3,)
    )
    assert str(symbolic_shape(seed)) == "(3*x[0],)"


def test_a_write_may_change_a_shape():
    def function(x, y):
        copy = pd.assign(x)
        before = pd.sin(copy)
        pd.assign_out_(y, copy)
        return {"before": before, "after": pd.sin(copy), "written": pd.cos_(pd.sin_(pd.sin(x)))}

    program = build(function, x=[-1], y=[-1])
    before, after, written = program.outputs.values()
    assert not same_shape(before, after) and not same_shape(after, program.inputs["x"])
    assert same_shape(written, program.inputs["x"])


def test_inputs_of_two_programs_are_not_one():
    first, second = (build(pd.sin, x=[-1]).outputs["y"] for _ in range(2))
    assert not same_shape(first, second)


def test_a_plain_shape_rule_gets_minus_one_and_claims_nothing():
    seen = []
    with definitions_restored():
        longer = irtool.primitive(lambda x, y: max(x, y, key=len), name="test.longer")

        @irtool.shape_rule(longer)
        def _longer_type(x, y):
            seen.extend([*x.shape, *y.shape])
            return x if x.shape == y.shape else x.like([-1])

        program = build(longer, x=[-1], y=[-1])
        assert not any(same_shape(program.outputs["y"], x) for x in program.inputs.values())
    assert seen and all(type(n) is int and n == -1 for n in seen)


def test_one_size_rule_serves_types_and_the_analysis_and_a_wrong_one_is_caught():
    with definitions_restored():
        twice = irtool.primitive(lambda x: np.tile(x, 2), name="test.twice")
        size_rule(twice)(lambda x: x.like([2 * x.shape[0]]))
        assert [build(twice, x=[n]).outputs["y"].shape for n in (3, -1)] == [(6,), (-1,)]
        assert shape_text(twice, x=[-1]) == "[2*x[0]]"
        size_rule(twice)(lambda x: x.like([x.shape[0] + (3 if x.static else 2)]))
        with pytest.raises(AssertionError, match="is 5, not 6"):
            check_claims(build(twice, x=[-1]), {"x": np.ones(3)})


def test_a_long_chain_neither_recurses_nor_grows():
    def function(x, y):
        for _ in range(400):
            x = pd.concat([pd.flatten(pd.unsqueeze(x, [1]) * x, start_axis=0, stop_axis=1), y])
        return x

    assert len(shape_text(function, x=[-1], y=[-1])) < 400


@pytest.mark.parametrize(
    "function",
    [
        lambda x: pd.reshape(x, pd.shape64(x)),
        lambda x: pd.reshape(pd.reshape(x, [-1, 2]), sizes(x)),
        lambda x: pd.reduce_as(x, pd.transpose(pd.transpose(pd.sin(x), perm=[1, 0]), perm=[1, 0])),
        lambda x: pd.expand_as(x, x @ pd.full(shape=[4, 4], value=1, dtype=x.dtype)),
        lambda x: pd.reshape(x, [size(x, 0), size(x, 0) - size(pd.sin(x), 0) + 4]),
        lambda x: pd.expand(x, [size(pd.concat([x, x]), 0) // 2, 4]),
    ],
)
def test_canonicalize_drops_ops_that_keep_the_shape(function):
    assert op_names(irtool.apply(build(function, x=[-1, 4]), CLEAN)) == ["data", "fetch"]


def test_canonicalize_folds_sizes_that_cancel():
    program = irtool.apply(build(lambda x: pd.numel(x) // size(x, 0), x=[-1, 4]), CLEAN)
    assert irtool.constant(program.outputs["y"]) == 4


def test_a_size_that_reshape_copies_is_typed_but_may_be_lost_in_an_empty_tensor():
    assert build(lambda x: pd.reshape(x, [0, 0, 2, -1]), x=[-1, 5, 8]).outputs["y"].shape[1:] == (
        5,
        2,
        4,
    )
    program = build(lambda x: pd.reshape(x, [0, 0, 2, 4]), x=[-1, -1, 8])
    assert check_claims(program, {"x": np.ones((0, 5, 8))})


def fourth_derivative_gradient(batch):
    program, widths = Program(), list(itertools.pairwise([1, 64, 64, 64, 64, 1]))
    with Builder(program.block):
        h = program.add_input("x", TensorType([batch, 1], DType.float32))
        for layer, (m, n) in enumerate(widths):
            h = h @ program.add_input(f"w{layer}", TensorType([m, n], DType.float32))
            h = h + program.add_input(f"b{layer}", TensorType([n], DType.float32))
            h = pd.tanh(h) if n > 1 else h
    parameters = ",".join(list(program.inputs)[1:])
    program.add_outputs({"x@D0": h})
    orders = [f"vjp{{of=x@D{k} wrt=x seed=ones suffix=@D{k + 1}}}" for k in range(4)]
    return irtool.apply(program, [*orders, f"vjp{{of=x@D4 wrt={parameters}}}", "decompose", CLEAN])


def test_an_unknown_batch_costs_few_more_ops_than_a_fixed_one():
    fixed, unknown = (len(op_names(fourth_derivative_gradient(batch))) for batch in (8, -1))
    assert unknown <= 1.15 * fixed


def test_claims_hold_on_the_samples_of_every_op_with_a_size_rule():
    checked = 0
    for name, definition in sorted(registry.items()):
        if isinstance(SHAPE_RULES.get(definition), SizeRule) and name in registry.index:
            checked += sum(check_claims(*case) for case in cases(definition, dynamic=True))
    assert checked > 1500


def transposed(x):
    return pd.transpose(x, perm=[1, 0])


def window(rng, a):
    start, end = (rng.choice([-3, -1, 0, 1, 2, 2**31 - 1, size(a, 0)]) for _ in range(2))
    return pd.strided_slice(
        a, [start], [end], [rng.choice([1, 1, 2, -1, -2])], axes=[rng.randrange(2)]
    )


def some_size(rng, a, b):
    m, n = size(a, rng.randrange(2)), size(b, rng.randrange(2))
    return rng.choice([m, m, n, m * n, m + n, m // 2, m - 1, 0, 1, 2, -1, -1])


def pooled(rng, a):
    widths, strides, paddings = ([rng.randrange(*span), 1] for span in ((1, 4), (1, 4), (0, 2)))
    image = pd.unsqueeze(a, [0, 1])
    options = {"strides": strides, "paddings": [paddings[0], 0], "ceil_mode": rng.random() < 0.5}
    return pd.sum(pd.pool2d(image, widths, pooling_type="avg", **options), [0, 1])


# Each takes matrices and gives one, if their sizes fit.
STEPS = [
    lambda rng, a, b: a + b,
    lambda rng, a, b: a * pd.sum(b, [rng.randrange(2)], keepdim=True),
    lambda rng, a, b: a @ b,
    lambda rng, a, b: transposed(a),
    lambda rng, a, b: pd.concat([a, b], rng.randrange(2)),
    lambda rng, a, b: pd.add_n([a, b]),
    lambda rng, a, b: window(rng, a),
    lambda rng, a, b: pooled(rng, a),
    *[lambda rng, a, b: pd.reshape(a, [some_size(rng, a, b), some_size(rng, a, b)])] * 3,
    lambda rng, a, b: pd.expand(a, [some_size(rng, a, b), some_size(rng, b, a)]),
    lambda rng, a, b: pd.tile(a, [some_size(rng, a, b), 1]),
    lambda rng, a, b: pd.unsqueeze(pd.masked_select(a, a > 0), [1]),
    lambda rng, a, b: pd.add_(pd.sin(a), b),
    lambda rng, a, b: pd.assign_out_(b, a),
    lambda rng, a, b: branch(pd.sum(a) > 0, lambda: [pd.sin(a)], lambda: [a + b])[0],
    lambda rng, a, b: repeat(rng.randrange(3), lambda c, d: (c + d, transposed(c)), a, b)[0],
]


def random_program(rng):
    """Steps are kept if they run. Sizes of 0 and 1 are common, since they break most claims."""
    shapes = {name: [rng.choice([0, 1, 1, 2, 2, 3]) for _ in range(2)] for name in "xy"}
    draws = np.random.default_rng(rng.randrange(99))
    inputs = {name: draws.normal(size=shape) for name, shape in shapes.items()}
    program = Program()
    values = [program.add_input(name, TensorType([-1, -1], DType.float64)) for name in inputs]
    for _ in range(8):
        last = program.block.last
        try:
            with Builder(program.block):
                value = rng.choice(STEPS)(rng, rng.choice(values[-3:]), rng.choice(values))
            trial = program.clone()
            trial.add_outputs({"y": trial.block.last.results[min(value.index, 1)]})
            irtool.run(trial, inputs)
            symbolic_shape(value)  # so that later steps meet facts that are there already
            values += [value] * (value.shape == (-1, -1))
        except IRError:
            while program.block.last is not last:
                program.block.last.erase()
    program.add_outputs({f"y{index}": value for index, value in enumerate(values)})
    return program, inputs


@pytest.mark.parametrize("seeds", some_quick(SEEDS, 4))
def test_claims_hold_on_random_programs_and_clean_up_keeps_their_results(seeds):
    checked = 0
    for seed in seeds:
        program, inputs = random_program(random.Random(seed))
        checked += check_claims(program, inputs)
        cleaned = irtool.run(irtool.apply(program, CLEAN), inputs)
        for name, expected in irtool.run(program, inputs).items():
            np.testing.assert_allclose(cleaned[name], expected, strict=True, err_msg=f"seed {seed}")
    assert checked > 20 * len(seeds)


def test_a_stack_keeps_only_the_sizes_that_every_trip_has():
    growing = build(lambda x: repeat(3, lambda y: [pd.sin(pd.concat([y, x]))], x)[0], x=[-1, -1])
    gradient = irtool.apply(growing, "vjp{seed=ones}")
    (pop,) = (op for op in gradient.walk() if op.name == "cf.tuple_pop")
    assert {str(symbolic_shape(value)[1]) for value in pop.results} == {"x[1]"}
    assert check_claims(gradient, {"x": np.ones((2, 3))})


def test_a_long_chain_of_branches_does_not_recurse():
    def function(x):
        condition = pd.sum(x) > 0
        for _ in range(400):
            (x,) = branch(condition, lambda x=x: [x], lambda x=x: [pd.sin(x)])
        return x

    assert shape_text(function, x=[-1]) == "[x[0]]"
