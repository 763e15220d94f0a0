"""Further uses of layers that Paddle runs on the CPU, and the ops of its eager mode."""

import itertools

import numpy as np
import pytest
from layer_checks import assert_agree_with_paddle, case_of, results_of
from numpy.testing import assert_allclose, assert_array_equal

import irtool
from irtool import IRError
from irtool.ir import given, index, real, sample


@pytest.mark.paddle
def test_antialiased_resizing_is_paddles():
    targets = [{"out_h": h, "out_w": w} for h, w in ((1, 1), (3, 20), (7, 4), (7, 11), (9, 2))]
    targets += [{"scale": scale} for scale in ([0.3, 0.75], [1.1, 1.05], [1.1, 0.5])]
    settings = itertools.product(targets, ("bilinear", "bicubic"), (False, True))
    uses = [
        sample(real(1, 2, 7, 11), **target, interp_method=method, align_corners=corners)
        for target, method, corners in settings
    ]
    names = "interp_antialias", "interp_antialias_grad"
    assert_agree_with_paddle(list(itertools.product(names, uses)))


def test_an_infinity_reaches_only_the_elements_whose_filter_covers_it():
    row = given([[[[np.inf, *range(8)]]]], "float64")
    found = results_of("interp_antialias", sample(row, [1, 3], align_corners=False))["output"]
    assert_array_equal(np.isfinite(found).ravel(), [False, True, True])


@pytest.mark.paddle
def test_hierarchical_losses_are_paddles_also_where_logits_are_clipped():
    uses = [
        sample(x, index(6, 1, below=n), real(n - 1, 3), real(n - 1, 1), num_classes=n)
        for n in (2, 4, 5, 13)
        for x in (real(6, 3), real(6, 3, low=-60, high=60))
    ]
    assert_agree_with_paddle(list(itertools.product(("hsigmoid_loss", "hsigmoid_loss_grad"), uses)))


@pytest.mark.parametrize("pipeline", ["vjp{seed=ones}", "decompose,vjp{seed=ones}"])
def test_each_used_row_of_a_scaled_embedding_gets_the_mean_gradient(pipeline):
    use = sample(given([3, 0, 3, 3, 1]), real(4, 2), padding_idx=1)
    program, inputs = case_of("embedding_with_scaled_gradient", use)
    found = irtool.run(irtool.apply(program, pipeline), inputs)["weight@GRAD"]
    assert_allclose(found, [[1, 1], [0, 0], [0, 0], [1, 1]])


@pytest.mark.parametrize("id", [-1, 7])
def test_an_id_outside_the_sharded_table_is_an_error(id):
    with pytest.raises(IRError, match="out of range"):
        results_of("shard_index", sample(given([[id]]), index_num=7, nshards=2, shard_id=1))


def test_random_fills_a_tensor_with_every_integer_of_its_range():
    found = results_of("random_", sample(real(200), from_=-2, to=3))["out"]
    assert_array_equal(np.unique(found), [-2.0, -1, 0, 1, 2], strict=True)


@pytest.mark.paddle
def test_the_ops_of_eager_mode_are_paddles(paddle):
    paddle.disable_static()
    found = results_of("linear", sample(real(2, 3, 4), real(4, 5), real(5)))
    operands = (paddle.to_tensor(found[name]) for name in ("x", "weight", "bias"))
    assert_allclose(found["out"], paddle._C_ops.linear(*operands).numpy())
    found = results_of("tensor_unfold", sample(real(2, 8, 3), axis=-2, size=3, step=2))
    expected = paddle._C_ops.tensor_unfold(paddle.to_tensor(found["input"]), -2, 3, 2)
    assert_array_equal(found["out"], expected.numpy())
