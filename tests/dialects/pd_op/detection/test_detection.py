"""Detection ops over their attributes: against Paddle, and their kernels against their formulas."""

import itertools

import numpy as np
import pytest
from layer_checks import assert_agree_with_paddle, assert_body_matches_kernel, case_of, results_of
from onnx_checks import assert_agrees

from irtool import IRError
from irtool.ir import DType, given, positive, real, sample

BOTH = (False, True)


def boxes(*shape, reach=12.0, low=0.0):
    random = np.random.default_rng(shape)
    corner = random.uniform(low, reach, (*shape, 2))
    return given(np.concatenate([corner, corner + random.uniform(0.2, reach, (*shape, 2))], -1))


def counts(*numbers):
    return given(numbers, "int32")


def chances(*shape):
    return real(*shape, low=0, high=1)


# Some of these boxes overhang the map, and some lie outside it.
REGIONS = real(3, 12, 5, 7), boxes(9, reach=14, low=-6), counts(4, 0, 5)
BINS = {"pooled_height": 2, "pooled_width": 3, "spatial_scale": 0.5}
POOLS = [
    ("roi_align", sample(*REGIONS, **BINS)),
    ("roi_align", sample(*REGIONS, **BINS, aligned=True, sampling_ratio=2)),
    ("roi_align", sample(*REGIONS, **BINS, aligned=True)),
    ("roi_pool", sample(*REGIONS, **BINS)),
    ("psroi_pool", sample(*REGIONS, **BINS, output_channels=2)),
]


@pytest.mark.parametrize(("name", "use"), POOLS)
def test_pooling_kernels_compute_their_formulas(name, use):
    assert_body_matches_kernel(name, use)
    assert_body_matches_kernel(f"{name}_grad", use)


@pytest.mark.parametrize(("name", "use"), POOLS[2:])
def test_counts_that_miss_a_box_are_refused(name, use):
    with pytest.raises(IRError):
        results_of(name, sample(*REGIONS[:2], counts(4, 0, 4), **use.attributes))


@pytest.mark.parametrize(("name", "use"), POOLS[2:])
def test_no_boxes_give_no_bins_and_no_gradient(name, use):
    use = sample(REGIONS[0], boxes(0), counts(0, 0, 0), **use.attributes)
    assert results_of(name, use)["out"].shape[0] == 0
    assert not results_of(f"{name}_grad", use)["x_grad"].any()
    assert_body_matches_kernel(name, use)


def test_a_suppressed_box_suppresses_no_other():
    chain = given([[left, 0.0, left + 4, 1] for left in (0, 1, 2)])
    assert results_of("nms", sample(chain, threshold=0.5))["out"].tolist() == [0, 2]
    assert_body_matches_kernel("nms", sample(boxes(90), threshold=0.25))


def test_the_first_box_is_kept_whatever_the_threshold():
    assert results_of("nms", sample(boxes(200), threshold=-0.5))["out"].tolist() == [0]


def _coding():
    for normalized, axis in itertools.product(BOTH, (0, 1)):
        spread = [{"variance": [0.125, 0.25, 0.5, 2.0]}, {}][axis]
        common = {"box_normalized": normalized, **spread}
        yield "box_coder", sample(boxes(3), None, boxes(2), **common)
        common |= {"code_type": "decode_center_size", "axis": axis}
        use = sample(boxes(3), positive(3, 4) if axis else None, real(3, 3, 4), **common)
        yield "box_coder", use, DType.float32  # Paddle misreads `variance` in float64
    for flag in BOTH:
        sizes = {"min_sizes": [2.0, 3.0], "max_sizes": [4.0, 9.0], "aspect_ratios": [2.0, 0.5, 3.0]}
        options = {"flip": flag, "clip": flag, "min_max_aspect_ratios_order": not flag}
        options |= {"step_w": 3.0 * flag, "step_h": 2.0, "variances": [0.1] * 4}
        yield (
            "prior_box",
            sample(real(1, 1, 2, 3), real(1, 1, 9, 12), **sizes, **options),
            DType.float32,
        )
        levels = {"min_level": 2, "max_level": 5, "refer_level": 4, "refer_scale": 8}
        yield (
            "distribute_fpn_proposals",
            sample(boxes(9), counts(4, 5), **levels, pixel_offset=flag),
        )


def _yolo():
    for flag in BOTH:
        common = {"class_num": 2, "downsample_ratio": 8, "scale_x_y": 1.25 if flag else 1.0}
        x, canvas = real(2, 14 + 2 * flag, 3, 4), counts([20, 30], [40, 25])
        options = {"iou_aware": flag, "clip_bbox": flag, "conf_thresh": 0.375}
        yield (
            "yolo_box",
            sample(x, canvas, anchors=[4, 5, 9, 7], **common, **options),
            DType.float32,
        )
        truth = np.random.default_rng(1).uniform(0.1, 0.6, (2, 7, 4))
        truth[:, 5] = 0
        operands = real(2, 14, 3, 3), given(truth), given(np.arange(14).reshape(2, 7) % 2, "int32")
        options = {"anchors": [4, 5, 9, 7, 12, 13], "anchor_mask": [2, 1], "ignore_thresh": 0.25}
        use = sample(
            *operands, chances(2, 7) if flag else None, **common, **options, use_label_smooth=flag
        )
        yield "yolo_loss", use
        # Paddle's gradient counts only the last of the boxes in one cell, so these lie apart.
        truth[:, :, :2] = (np.stack(np.divmod(range(7), 3), 1) + 0.4) / 3
        apart = sample(use.operands[0], given(truth), *use.operands[2:], **use.attributes)
        yield "yolo_loss_grad", apart


def _suppression():
    yield "nms", sample(boxes(400), threshold=0.25)
    for flag in BOTH:
        common = {"score_threshold": 0.25, "normalized": flag, "background_label": int(flag) - 1}
        common |= {"nms_top_k": 20 if flag else -1, "keep_top_k": -1 if flag else 25}
        shared = boxes(2, 30, reach=5), chances(2, 3, 30)
        options = {"nms_threshold": 0.625, "nms_eta": 0.875 if flag else 1.0}
        yield "multiclass_nms3", sample(*shared, None, **common, **options)
        apart = boxes(30, 3, reach=5), chances(30, 3), counts(20, 0, 10)
        yield "multiclass_nms3", sample(*apart, **common, **options)
        yield "multiclass_nms3", sample(*shared, None, **common | {"score_threshold": 2.0})
        yield "matrix_nms", sample(*shared, **common, use_gaussian=flag, post_threshold=0.125)
        yield "matrix_nms", sample(*shared, **common, post_threshold=2.0)
        head = chances(2, 3, 4, 5), real(2, 12, 4, 5), given([[14.0, 18.0], [20.0, 11.0]])
        operands = *head, boxes(4, 5, 3), chances(4, 5, 3, 4)
        options = {"pre_nms_top_n": 40, "post_nms_top_n": 12, "nms_thresh": 0.625, "eta": 0.875}
        for least in (2.0, 99.0):
            yield (
                "generate_proposals",
                sample(*operands, **options, min_size=least, pixel_offset=flag),
            )


@pytest.mark.paddle
def test_values_agree_with_paddle():
    gradients = [(f"{name}_grad", use) for name, use in POOLS[3:]]
    uses = [*POOLS, *gradients, *_coding(), *_yolo(), *_suppression()]
    assert_agree_with_paddle(uses, skipped=["gt_box_grad", "gt_score_grad"])  # it computes neither


@pytest.mark.onnx
@pytest.mark.parametrize("dtype", [DType.float32, DType.float64])
def test_suppression_exports_to_onnx(dtype):
    tied = given(np.random.default_rng(0).integers(1, 4, (2, 3, 30)) / 4)
    turned = given(np.random.default_rng(1).integers(0, 6, (2, 30, 4)) / 1)
    limits = {"score_threshold": 0.25, "nms_top_k": 12, "keep_top_k": 9}
    awkward = [
        (name, sample(turned, tied, *rest, **limits, normalized=flag))
        for name, rest in (("multiclass_nms3", [None]), ("matrix_nms", []))
        for flag in BOTH
    ]
    for name, use in [*_suppression(), *awkward]:
        assert_agrees(*case_of(name, use, dtype, dynamic=True), floor=1e-5)
