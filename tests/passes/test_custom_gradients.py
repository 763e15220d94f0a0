"""A custom gradient is part of a program's meaning: every step keeps it, or refuses."""

import pickle

import numpy as np
import pytest

import irtool
from irtool import IRError, Shape, Value, pd
from irtool.ir import Values
from irtool.passes.transforms.custom_gradients import has_custom_gradient

X, W = np.array([[0.3, 1.6], [-2.2, 0.9]]), np.array([1.5, -0.5])


@pytest.fixture(autouse=True)
def plugin(scratch_definitions):
    @irtool.composite(name="my.through", inplace=True)
    def through(x: Value) -> Value:
        return pd.round(x)

    irtool.gradient(through, "x")(lambda x, out, out_grad: out_grad * (x * x + out))

    @irtool.composite(name="my.clipped")
    def clipped(x: Value) -> Value:
        return pd.assign(x)

    irtool.vjp_rule(clipped, "x")(lambda out_grad: pd.clip(out_grad, -1.0, 1.0))


def program(line="%y = my.through(%h)", sizes="2x2"):
    return irtool.parse(f"""%x = data() {{name:"x"}} : tensor<{sizes}xf64>
%w = parameter() {{parameter_name:"w"}} : tensor<2xf64>
%h = multiply(%x, %w)
{line}
fetch(multiply(%y, sin(%x))) {{name:"y"}}""")


def run(program, pipeline, x=X, **inputs):
    return irtool.run(irtool.apply(program, pipeline), {"x": x, "w": W, **inputs})


def expected(x=X):
    h = x * W
    through = np.sin(x) * (h * h + np.round(h))
    return through * W + np.round(h) * np.cos(x), (through * x).reshape(-1, 2).sum(0)


def assert_kept(program, x=X):
    found = run(program, "vjp{seed=ones}", x)
    np.testing.assert_allclose(found["y"], np.round(x * W) * np.sin(x))
    np.testing.assert_allclose(found["x@GRAD"], expected(x)[0])
    np.testing.assert_allclose(found["w@GRAD"], expected(x)[1])


@pytest.mark.parametrize("line", ["%y = my.through(%h)", "%y = my.through_(%h)"])
@pytest.mark.parametrize(
    "pipeline",
    [
        "decompose",
        "decompose{to=core},canonicalize,cse,dce",
        "decompose,functionalize,infer-types",
        "decompose,specialize{to=x:2x2}",
    ],
)
def test_passes_keep_a_plugins_rule(pipeline, line):
    assert_kept(irtool.apply(program(line, "-1x2"), pipeline))


@pytest.mark.parametrize("pipeline", ["vmap", "decompose,vmap", "decompose,vmap{loop=true}"])
def test_vmap_keeps_the_rule(pipeline):
    assert_kept(irtool.apply(program(), pipeline), np.stack([X, 2 * X, -X]))


def test_under_vmap_each_member_is_clipped_alone():
    batched = irtool.apply(program("%y = multiply(my.clipped(%h), 3)"), "decompose,vmap")
    x = np.stack([X, 2 * X, -X])
    each = np.clip(3 * np.sin(x), -1, 1) * x
    np.testing.assert_allclose(run(batched, "vjp{seed=ones}", x)["w@GRAD"], each.sum((0, 1)))


@pytest.mark.parametrize(
    "derivative",
    [
        "jvp{wrt=x}",
        "taylor{wrt=x order=3}",
        "jacobian{wrt=x}",
        "vjp{seed=ones memory=64B}",
        "laplacian{wrt=x}",
        "hessian{wrt=x}",
        "vjp{wrt=x seed=ones},vjp{of=x@GRAD seed=ones}",
        "vjp{wrt=x seed=ones},jvp{of=x@GRAD wrt=x}",
    ],
)
def test_all_modes_and_orders_are_the_same_before_and_after_decomposing(derivative):
    tangent = {"x@TANGENT": X[::-1]} if "jvp" in derivative or "taylor" in derivative else {}
    before = run(program(), derivative, **tangent)
    after = run(program(), "decompose,cse," + derivative, **tangent)
    for name, array in before.items():
        np.testing.assert_allclose(after[name], array, err_msg=name)


def test_forward_mode_is_the_transpose_of_the_rule():
    found = run(program(), "decompose,jvp{wrt=x}", **{"x@TANGENT": np.ones((2, 2))})
    np.testing.assert_allclose(found["y@TANGENT"], expected()[0])


@pytest.mark.parametrize("first", ["", "decompose,"])
@pytest.mark.parametrize(
    "rule",
    [
        lambda out_grad: pd.clip(out_grad, -1.0, 1.0),
        lambda out_grad: pd.sign(out_grad),
        lambda out_grad: pd.where(out_grad > 0, out_grad, 0),
        lambda x, out_grad: x,
    ],
)
def test_forward_mode_refuses_a_rule_that_is_not_linear(first, rule):
    irtool.vjp_rule(irtool.op_named("my.through"), "x")(rule)
    with pytest.raises(IRError, match="not linear in the cotangent"):
        irtool.apply(program(), first + "jvp")


def test_the_rule_holds_in_loops_and_branches():
    lines = """%n, %y = while(true, 0i64, %h) {
    ^%i, %v
    %u = if(less_than(%i, 1i64)) { yield(my.through(%v)) } else { yield(my.clipped(sin(%v))) }
    yield(less_than(%i, 2i64), add(%i, 1i64), multiply(%u, %w))
}"""
    before = run(program(lines), "vjp{seed=ones}")
    after = run(program(lines), "decompose,cse,dce,vjp{seed=ones}")
    for name, array in before.items():
        np.testing.assert_allclose(after[name], array, err_msg=name)


def test_operands_without_a_rule_and_vecs_keep_their_gradients():
    @irtool.composite(name="my.mixed")
    def mixed(xs: Values, factor: Value, like: Shape) -> list[Value]:
        return [pd.floor(x) * factor for x in xs]

    irtool.vjp_rule(mixed, "xs")(lambda out_grad: out_grad[::-1])

    lines = "%a, %b = builtin.split(my.mixed([%h, %x], %w, %h))\n%y = add(%a, multiply(%b, %b))"
    before, after = (run(program(lines), first + "vjp{seed=ones}") for first in ("", "decompose,"))
    for name, array in before.items():
        np.testing.assert_allclose(after[name], array, err_msg=name)


@pytest.mark.parametrize("ending", ["ir", "json"])
def test_a_file_keeps_the_rule(tmp_path, ending):
    decomposed = irtool.apply(program(sizes="-1x2"), "decompose,cse")
    irtool.save(decomposed, tmp_path / f"m.{ending}")
    assert_kept(irtool.load(tmp_path / f"m.{ending}"))


def test_the_compact_syntax_and_a_pickle_keep_the_rule(cli, tmp_path):
    decomposed = irtool.apply(program(), "decompose")
    irtool.save(decomposed, tmp_path / "m.ir")
    assert_kept(irtool.parse(cli("opt", tmp_path / "m.ir", "--compact").out))
    assert_kept(pickle.loads(pickle.dumps(decomposed)))


@pytest.mark.parametrize("first", ["cse", "decompose"])
def test_the_twin_has_the_true_derivative(first):
    custom = irtool.apply(program(), first)
    twin = irtool.apply(custom, "drop-custom-gradients")
    assert any(map(has_custom_gradient, custom.walk()))
    assert not any(map(has_custom_gradient, twin.walk()))
    found = run(twin, "vjp{seed=ones}")["x@GRAD"]
    np.testing.assert_allclose(found, np.round(X * W) * np.cos(X))


def test_a_partitioned_program_keeps_the_rule():
    mesh = "mesh_shape:[2],process_ids:[0,1],dims_mappings:[0,-1]"
    sharded = irtool.parse(f"""%x = data() {{name:"x"}} : tensor<2x2xf64, {mesh}>
fetch(my.through(%x)) {{name:"y"}}""")
    slope = X * X + np.round(X)
    whole = irtool.apply(sharded, "decompose,vjp{seed=ones}")
    np.testing.assert_allclose(irtool.run(whole, {"x": X})["x@GRAD"], slope)
    assert any(map(has_custom_gradient, irtool.apply(sharded, "partition{rank=0}").walk()))


@pytest.mark.onnx
@pytest.mark.parametrize("first", ["", "decompose,"])
def test_onnx_has_the_gradient_of_the_rule(first):
    gradient = irtool.apply(program(), first + "vjp{seed=ones}")
    found = irtool.run(gradient, {"x": X, "w": W}, backend="onnxruntime")
    np.testing.assert_allclose(found["x@GRAD"], expected()[0])


@pytest.mark.paddle
def test_paddle_runs_a_saved_rule_and_refuses_to_differentiate_it(paddle, tmp_path):
    decomposed = irtool.apply(program(), "decompose")
    decomposed.weights["w"] = W
    irtool.save(decomposed, tmp_path / "m.json")
    layer, y = paddle.jit.load(str(tmp_path / "m")), np.round(X * W) * np.sin(X)
    np.testing.assert_allclose(layer(paddle.to_tensor(X)).numpy(), y)
    np.testing.assert_allclose(irtool.run(decomposed, {"x": X}, backend="paddle")["y"], y)
    layer.train()
    with pytest.raises(ValueError, match="backward function"):
        layer(paddle.to_tensor(X, stop_gradient=False)).sum().backward()
