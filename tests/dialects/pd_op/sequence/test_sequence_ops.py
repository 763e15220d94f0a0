"""Sequence losses and decoders, against Paddle and against counting."""

import itertools

import numpy as np
import pytest
from layer_checks import assert_agree_with_paddle, assert_body_matches_kernel, case_of, results_of

from irtool import IRError, gradcheck
from irtool.ir import given, index, real, sample

# A repeated label, labels that do not fit, and none at all. The padding is not a class.
LABELS = given([[1, 1, 0], [0, 0, -1], [-1, -1, -1], [0, 1, 9]], "int32")
CTC = real(4, 4, 3), LABELS, given([4, 2, 3, 3]), given([3, 2, 0, 2])
RNNT = real(4, 3, 4, 3), LABELS, given([3, 1, 2, 3], "int32"), given([3, 2, 0, 2], "int32")


def test_ctc_sums_over_every_path_that_collapses_to_the_labels():
    found = results_of("warpctc", sample(*CTC, blank=2))
    chances = np.exp(found["logits"]) / np.exp(found["logits"]).sum(2, keepdims=True)
    for example, (frames, count) in enumerate(zip(found["logits_length"], found["labels_length"])):
        total = sum(
            chances[range(frames), example, path].prod()
            for path in itertools.product(range(3), repeat=frames)
            if [n for n, _ in itertools.groupby(path) if n != 2]
            == found["label"][example, :count].tolist()
        )
        assert found["loss"][example, 0] == pytest.approx(-np.log(total) if total else 0)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("warpctc", sample(*CTC, blank=2, norm_by_times=True)),
        ("warprnnt", sample(*RNNT, blank=2, fastemit_lambda=0.5)),
    ],
)
def test_derivatives_are_those_of_the_loss_whatever_paddle_scales(name, use):
    assert not gradcheck(*case_of(name, use)).faults
    assert_body_matches_kernel(f"{name}_grad", use)


@pytest.mark.parametrize(("frames", "label"), [(3, 1), (-1, 1), (2, 2), (2, -1)])
def test_ctc_refuses_a_length_or_a_label_out_of_range(frames, label):
    use = sample(real(2, 1, 2), given([[label]], "int32"), given([frames]), given([1]))
    with pytest.raises(IRError, match="out of range"):
        results_of("warpctc", use)


@pytest.mark.parametrize(
    ("mode", "threshold", "seeds", "expected"),
    [
        ("truncated", None, None, [0, 5 / 6, 1 / 6]),
        ("non-truncated", None, given(range(4000)), [0, 5 / 8, 3 / 8]),
        ("truncated", given([0.4] * 4000), None, [0, 1, 0]),
    ],
)
def test_nucleus_samples_have_the_right_frequencies(mode, threshold, seeds, expected):
    x = given([[0.2, 0.5, 0.3]] * 4000)
    found = results_of(
        "top_p_sampling", sample(x, given([0.6] * 4000), threshold, seeds, mode=mode)
    )
    np.testing.assert_allclose(
        np.bincount(found["ids"][:, 0], minlength=3) / 4000, expected, atol=0.03
    )
    np.testing.assert_array_equal(found["out"], found["x"][0][found["ids"]])


@pytest.mark.paddle
def test_values_and_gradients_agree_with_paddle():
    uses = []
    for flag in (False, True):
        for suffix in ("", "_grad"):
            uses.append((f"warpctc{suffix}", sample(*CTC, blank=2, norm_by_times=flag)))
            uses.append((f"warprnnt{suffix}", sample(*RNNT, blank=2, fastemit_lambda=flag / 2)))
        tagging = real(4, 6, 5), real(5, 5), given([5, 1, 0, 3])
        uses.append(("viterbi_decode", sample(*tagging, include_bos_eos_tag=flag)))
        texts = index(4, 7, below=3), index(4, 6, below=3), given([7, 0, 3, 5]), given([6, 2, 5, 1])
        uses.append(("edit_distance", sample(*texts, normalized=flag)))
    assert_agree_with_paddle(uses)
