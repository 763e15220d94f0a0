"""The rarer layers over their attributes, against Paddle and against their definitions."""

import math

import numpy as np
import pytest
from layer_checks import assert_agree_with_paddle, assert_body_matches_kernel, case_of, results_of

from irtool import IRError, gradcheck
from irtool.ir import DType, given, positive, real, sample

WINDOW = {"kernel_sizes": [2, 3], "strides": [2, 1], "paddings": [1, 0, 2, 1], "dilations": [2, 1]}
FOLDING = sample(real(2, 12, 12), output_sizes=[5, 6], **WINDOW | {"paddings": [1, 0, 1, 0]})
ITERATED = sample(real(2, 3, 2), real(3), real(4), dim=1, power_iters=2)


def test_the_folding_kernel_computes_its_formula():
    assert_body_matches_kernel("fold", FOLDING)


def test_spectral_norm_is_differentiated_through_its_iterations():
    assert not gradcheck(*case_of("spectral_norm", ITERATED)).faults


def test_fractional_windows_that_are_drawn_keep_their_place_in_both_modes():
    use = sample(real(1, 1, 5, 7), output_size=[2, 3])
    assert not gradcheck(*case_of("fractional_max_pool2d", use)).faults


def test_a_window_of_zeros_has_no_slope():
    use = sample(given(np.zeros((1, 1, 2, 2))), kernel_size=[2, 2], norm_type=2.0)
    assert not results_of("lp_pool2d_grad", use)["x_grad"].any()


@pytest.mark.parametrize("place", [-1, 4])
def test_unpooling_outside_the_image_is_refused(place):
    use = sample(real(1, 1, 1, 1), given([[[[place]]]], "int32"), [2, 2], ksize=[2, 2])
    with pytest.raises(IRError, match="out of range"):
        results_of("unpool", use)


@pytest.mark.parametrize("frozen", [False, True])
def test_sync_batch_norm_is_batch_norm_of_the_whole_batch(frozen):
    use = sample(real(3, 2, 2), real(2), positive(2), real(2), real(2), use_global_stats=frozen)
    for suffix in ("", "_grad"):
        found = results_of(f"sync_batch_norm{suffix}", use)
        for name, array in results_of(f"batch_norm{suffix}", use).items():
            np.testing.assert_allclose(found[name], array, 1e-12)


def _differentiable_uses():
    yield "unfold", sample(real(2, 2, 5, 6), **WINDOW)
    yield "fold", FOLDING
    yield "affine_channel", sample(real(2, 3, 2, 4), real(4), real(4), data_layout="NHWC")
    yield "affine_channel", sample(real(2, 3, 2, 3), real(3), real(3))
    yield "affine_grid", sample(real(2, 3, 4), [2, 1, 2, 3, 4], align_corners=False)
    yield "affine_grid", sample(real(2, 2, 3), [2, 1, 1, 3], align_corners=False)
    options = {"strides": [2, 1], "paddings": [1, 0], "dilations": [1, 2], "groups": 2}
    operands = real(2, 6, 4, 5), real(2, 24, 3, 3), real(6, 3, 2, 2)
    for mask in (None, real(2, 12, 3, 3)):
        yield "deformable_conv", sample(*operands, mask, **options, deformable_groups=3)
    window = {"kernel_size": [3, 2], "strides": [2, 2], "pooling_type": "lp", "norm_type": 2.0}
    yield "lp_pool2d", sample(real(2, 2, 6, 5), **window, ceil_mode=True, paddings=[1, 0])
    yield "lp_pool2d", sample(real(2, 6, 5, 2), **window, ceil_mode=True, data_format="NHWC")
    yield "lp_pool2d", sample(real(1, 2, 6, 5), **window, padding_algorithm="SAME")
    yield "lp_pool2d", sample(real(1, 2, 6, 5), **window | {"norm_type": math.inf})
    yield "maxout", sample(real(2, 2, 3, 6), groups=3, axis=-1)
    yield "maxout", sample(given(np.ones((1, 4, 1, 2))), groups=2)
    yield "norm", sample(real(2, 3, 2), axis=1, epsilon=0.5)
    yield "temporal_shift", sample(real(6, 2, 2, 7), seg_num=3, shift_ratio=0.3, data_format="NHWC")
    for u in (0.1, 0.5, 0.9):
        for width in (0, 3):
            options = {"random_u": u, "output_size": [4, 5], "kernel_size": [width] * 2}
            yield "fractional_max_pool2d", sample(real(2, 2, 11, 25), **options)
        options = {"random_u": u, "output_size": [2, 3, 3], "kernel_size": [2, 2, 2]}
        yield "fractional_max_pool3d", sample(real(1, 2, 5, 7, 6), **options)
    for reduction in (0, 1, 2):
        yield "identity_loss", sample(real(2, 3), reduction=reduction)
    yield "log_loss", sample(*[real(3, 1, low=0, high=1)] * 2, epsilon=0.125), DType.float32
    for layout in ("NCHW", "NHWC"):
        yield "lrn", sample(real(2, 6, 2, 4), n=3, alpha=0.5, data_format=layout), DType.float32


@pytest.mark.paddle
def test_values_and_gradients_agree_with_paddle():
    uses = list(_differentiable_uses())
    gradients = [(f"{name}_grad", *rest) for name, *rest in uses]
    assert_agree_with_paddle([*uses, *gradients, ("spectral_norm", ITERATED)])
