"""The eager meaning of views, against NumPy, whose views follow the same rules."""

import numpy as np
import pytest
from programs import assert_close, build, repeat, run

import irtool
from irtool import IRError, pd

EAGER = "functionalize{views=true}"
X = np.arange(1.0, 25).reshape(2, 3, 4) / 10


def _index(x, position):
    return pd.slice(x, [position], [position + 1], axes=[0], decrease_axis=[0])


def _last_two(x):
    return pd.diagonal(x, axis1=x.ndim - 2, axis2=x.ndim - 1)


def _numpy_diagonal(x):
    shape = (*x.shape[:-2], min(x.shape[-2:]))
    return np.lib.stride_tricks.as_strided(x, shape, (*x.strides[:-2], sum(x.strides[-2:])))


STEPS = [  # the least rank, the op, and NumPy's
    (0, lambda x: pd.reshape(x, [-1]), lambda x: x.reshape(-1)),
    (0, lambda x: pd.unsqueeze(x, [0]), lambda x: x[None]),
    (1, lambda x: pd.transpose(x, perm=range(x.ndim)[::-1]), lambda x: x.T),
    (2, lambda x: _index(x, -1), lambda x: x[-1]),
    (2, lambda x: pd.slice(x, [0], [2], axes=[1]), lambda x: x[:, :2]),
    (1, lambda x: pd.strided_slice(x, [0], [99], [2], axes=[x.ndim - 1]), lambda x: x[..., ::2]),
    (2, lambda x: pd.flatten(x, start_axis=0, stop_axis=1), lambda x: x.reshape(-1, *x.shape[2:])),
    (2, _last_two, _numpy_diagonal),
    (0, pd.assign, np.copy),
]


def _scenario(seed, x, side):
    """Views and writes at random. `side` 1 builds ops, and 2 runs NumPy."""
    random, tensors = np.random.default_rng(seed), [x * 2]
    for _ in range(8):
        tensor = tensors[random.integers(len(tensors))]
        step = STEPS[random.integers(len(STEPS))]
        if random.random() < 0.35:
            pd.sin_(tensor) if side == 1 else np.sin(tensor, out=tensor)
        elif tensor.ndim >= step[0]:
            tensors.append(step[side](tensor) if step[side] is not np.copy else tensor.copy())
    return {f"t{index}": tensor for index, tensor in enumerate(tensors)}


@pytest.mark.parametrize("seed", range(40))
def test_random_views_and_writes_mean_what_they_do_in_numpy(seed):
    static = build(lambda x: _scenario(seed, x, 1), x=X.shape)
    program = static if seed % 4 else build(lambda x: _scenario(seed, x, 1), x=[-1, 3, 4])
    expected, found = _scenario(seed, X, 2), run(program, EAGER, x=X)
    for name, array in expected.items():
        assert_close(found[name], array)
    plain = irtool.run(static, {"x": X})
    if all(np.allclose(plain[name], array, 1e-12) for name, array in expected.items()):
        irtool.apply(static, "check-views")
    else:
        with pytest.raises(IRError, match="in eager mode also changes"):
            irtool.apply(static, "check-views")


def _in_regions(x):
    h = x * 2
    row = _index(h, 0)
    (total,) = repeat(
        2, lambda total: [total + pd.sum(row) + pd.sum(pd.sin_(_index(h, 0)))], pd.sum(x)
    )
    irtool.branch(total > 0, lambda: [pd.scale_(h, 3.0)], lambda: [h])
    return {"total": total, "row": row}


def test_views_follow_writes_in_loops_and_branches_and_so_does_the_gradient():
    program, row = build(_in_regions, x=X.shape), 2 * X[0]
    found = run(program, EAGER, x=X)
    once, twice = np.sin(row), np.sin(np.sin(row))
    assert_close(found["total"], X.sum() + (row + 2 * once + twice).sum())
    assert_close(found["row"], 3 * twice)
    assert irtool.gradcheck(irtool.apply(program, EAGER), {"x": X}).verdict == "ok"


@pytest.mark.parametrize(
    ("view", "places"),
    [
        (lambda h: pd.unbind(h, axis=1)[2], np.s_[:, 2]),
        (lambda h: pd.as_strided(h, dims=[2], stride=[12], offset=8), np.s_[:, 0, 1]),
        (lambda h: pd.imag(pd.as_complex(pd.reshape(h, [12, 2]))), np.s_[..., 1::2]),
        (lambda h: pd.split_with_num(h, 0, num=2)[0], np.s_[:0]),
    ],
)
def test_a_write_reaches_just_the_elements_of_the_view(view, places):
    def function(x):
        h = x * 1
        pd.scale_(view(h), -1.0)
        return h

    expected = X.copy()
    expected[places] *= -1
    assert_close(run(build(function, x=X.shape), EAGER, x=X)["y"], expected)


def test_a_view_whose_layout_changed_in_place_is_refused():
    def function(x):
        h = x * 1
        pd.exp_(pd.unsqueeze_(_index(h, 0), [0]))
        return h

    with pytest.raises(IRError, match="its layout changes in place"):
        irtool.apply(build(function, x=X.shape), EAGER)


def test_a_write_through_a_view_of_unknown_rank_is_not_lost():
    program = irtool.parse("""
        %x = data() {name:"x",shape:[2,3],dtype:float64}
        %shape = data() {name:"shape",shape:[-1],dtype:int64}
        %h = sin(%x)
        %view = reshape(%h, %shape) : tensor<*xf64>
        %written = exp_(%view)
        fetch(%h) {name:"y"}
    """)
    with pytest.raises(IRError, match="in eager mode also changes"):
        irtool.apply(program, "check-views")
    with pytest.raises(IRError, match="a rank is not known"):
        irtool.apply(program, EAGER)
    fixed = irtool.apply(program, "specialize{to=shape:1}")
    assert_close(run(fixed, EAGER, x=np.zeros((2, 3)), shape=[6])["y"], np.ones((2, 3)))


@pytest.mark.paddle
def test_the_view_ops_are_those_of_eager_paddle():
    import paddle

    forms = [
        (lambda h: h.transpose([1, 0, 2]).flatten(), False),
        (lambda h: h.transpose([1, 0, 2]).reshape([3, 2, 2, 2]), True),
        (lambda h: h[:, :, ::2].reshape([-1]), True),
        (lambda h: h[:, :2].reshape([-1]), False),
        (lambda h: h.diagonal(), True),
        (lambda h: h.unbind(1)[1], True),
        (lambda h: h.unstack(1)[1], False),
        (lambda h: h.split(2)[0], False),
        (lambda h: h.expand([2, 2, 3, 4]), False),
    ]
    for form, is_view in forms:
        with (
            paddle.pir_utils.IrGuard(),
            paddle.static.program_guard(traced := paddle.static.Program()),
        ):
            h = paddle.static.data("x", X.shape, "float64") * 1
            view = form(h)
            paddle._C_ops.scale_(h, 3.0, 0.0, True)
            paddle._C_ops.fetch(view, "y", 0)
        with paddle.base.dygraph.guard():
            h = paddle.to_tensor(X)
            view, before = form(h), form(h).numpy().copy()
            h.scale_(3.0)
            assert_close(view.numpy(), before * (3 if is_view else 1))
            assert_close(run(irtool.parse(str(traced)), EAGER, x=X)["y"], view.numpy())


def test_a_detached_tensor_passes_on_the_gradient_of_what_was_written_to_it():
    def function(x, w):
        h = x * 2
        detached = h.detach()
        pd.add_(detached, w)
        pd.scale_(h, 3.0)
        return {"h": h, "detached": detached}

    found = run(build(function, x=[], w=[]), f"{EAGER},vjp{{seed=ones}}", x=1.0, w=10.0)
    assert found == {"h": 36, "detached": 36, "x@GRAD": 6, "w@GRAD": 1}


def test_a_view_of_a_detached_name_stays_detached_after_a_write():
    def function(x):
        h = x * 2
        detached = pd.share_data_(h)
        detached.op.set_attribute("stop_gradient", (True,))
        first = detached[0]
        pd.scale_(h, 3.0)
        return first + h

    found = run(build(function, x=[1]), f"{EAGER},vjp{{seed=ones}}", x=[1.0])
    assert found == {"y": 12, "x@GRAD": 6}
