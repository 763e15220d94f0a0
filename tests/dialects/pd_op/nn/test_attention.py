"""Attention ops against the plain formula in NumPy. Paddle has no CPU kernels for them."""

import numpy as np
import pytest
from layer_checks import case_of, results_of

from irtool import gradcheck
from irtool.ir import given, index, real, sample

QKV = real(2, 3, 4, 2), real(2, 5, 2, 2), real(2, 5, 2, 3)
ROW, COLUMN = np.indices((3, 5))


def plain(q, k, v, allowed=True, bias=0.0, scale=None):
    k, v = (np.repeat(x, q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) * (scale or q.shape[3] ** -0.5) + bias
    powers = np.exp(scores) * allowed
    weights = powers / np.maximum(powers.sum(3, keepdims=True), 1e-300)
    return np.einsum("bhqk,bkhd->bqhd", weights, v)


def int32(values):
    return given(values, "int32")


def test_flash_attention_shares_heads_and_aligns_the_last_query_with_the_last_key():
    found = results_of("flash_attn", sample(*QKV, None, real(2, 1, 3, 5), causal=True))
    expected = plain(found["q"], found["k"], found["v"], COLUMN <= ROW + 2, found["attn_mask"])
    np.testing.assert_allclose(found["out"], expected)


def test_a_query_that_sees_no_key_gives_zeros_and_no_nan():
    use = sample(real(1, 3, 1, 2), real(1, 2, 1, 2), real(1, 2, 1, 2), None, None, causal=True)
    assert not results_of("flash_attn", use)["out"][:, 0].any()
    assert all(np.isfinite(x).all() for x in results_of("flash_attn_grad", use).values())


def test_packed_operands_are_groups_of_queries_then_keys_and_values():
    found = results_of("flash_attn_qkvpacked", sample(real(2, 3, 4, 2, 2), None, None))
    qkv = found["qkv"]
    expected = plain(qkv[:, :, :2].reshape(2, 3, 4, 2), qkv[:, :, 2], qkv[:, :, 3])
    np.testing.assert_allclose(found["out"], expected)


def test_unpadded_sequences_attend_each_to_itself():
    operands = real(5, 2, 2), real(7, 2, 2), real(7, 2, 2), int32([0, 2, 5]), int32([0, 4, 7])
    use = sample(*operands, None, real(2, 1, 3, 4), 3, 4, scale=0.25, causal=True)
    found = results_of("flash_attn_unpadded", use)
    for number, (rows, keys) in enumerate([(slice(0, 2), slice(0, 4)), (slice(2, 5), slice(4, 7))]):
        q, k, v = found["q"][None, rows], found["k"][None, keys], found["v"][None, keys]
        m, n = q.shape[1], k.shape[1]
        expected = plain(q, k, v, np.tri(m, n, n - m), found["attn_mask"][number, :, :m, :n], 0.25)
        np.testing.assert_allclose(found["out"][rows], expected[0])


@pytest.mark.parametrize(("causal", "count"), [(True, 1), (True, 2), (False, 2), (False, 4)])
def test_flashmask_hides_each_key_from_its_ranges_of_queries(causal, count):
    use = sample(*QKV, index(2, 2, 5, count, below=4), None, causal=causal)
    found = results_of("flashmask_attention", use)
    allowed = np.ones((2, 2, 3, 5), bool) & (COLUMN <= ROW + 2 if causal else True)
    for batch, head, key in np.ndindex(2, 2, 5):
        a, *rest = found["startend_row_indices"][batch, head, key]
        if count == 1:
            ranges = [(a, None)]
        elif count == 2:
            ranges = [(a, rest[0])] if causal else [(a, None), (0, rest[0])]
        else:
            ranges = [(a, rest[0]), rest[1:]]
        for start, end in ranges:
            allowed[batch, head, start:end, key] = False
    expected = plain(found["q"], found["k"], found["v"], allowed.repeat(2, 1))
    np.testing.assert_allclose(found["out"], expected)


def test_efficient_attention_aligns_the_first_query_with_the_first_key():
    use = sample(*QKV, real(2, 4, 3, 5), *[None] * 4, -1, -1, causal=True, scale=0.5)
    found = results_of("memory_efficient_attention", use)
    operands = found["query"], found["key"], found["value"]
    np.testing.assert_allclose(found["output"], plain(*operands, COLUMN <= ROW, found["bias"], 0.5))


def test_efficient_attention_limits_padded_keys_in_its_gradient_too():
    limits = int32([0, 1, 3]), int32([0, 2, 5]), int32([1, 1]), int32([1, 3])
    use = sample(real(1, 3, 1, 2), *[real(1, 5, 1, 2)] * 2, None, *limits, 2, 3, causal=True)
    found = results_of("memory_efficient_attention", use)
    allowed = np.array([[1, 0, 0, 0, 0], [0, 0, 1, 1, 0], [0, 0, 1, 1, 1]])
    expected = plain(found["query"], found["key"], found["value"], allowed)
    np.testing.assert_allclose(found["output"], expected)
    assert not gradcheck(*case_of("memory_efficient_attention", use)).faults


def test_dropout_drops_its_share_of_the_weights_and_only_in_training():
    zeros, identity = given(np.zeros((1, 64, 1, 64))), given(np.eye(64)[None, :, None])
    operands = zeros, zeros, identity, None, None
    weights = results_of("flash_attn", sample(*operands, dropout=0.25))["out"] * 64
    np.testing.assert_allclose(np.unique(weights), [0, 4 / 3])
    assert (weights == 0).mean() == pytest.approx(0.25, abs=0.02)
    testing = sample(*operands, dropout=0.25, is_test=True)
    np.testing.assert_allclose(results_of("flash_attn", testing)["out"], 1 / 64)


@pytest.mark.parametrize(("is_test", "order"), [(False, 2), (True, 1)])
def test_derivatives_use_the_mask_that_was_drawn(is_test, order):
    use = sample(*[real(1, 3, 1, 2)] * 3, None, None, dropout=0.5, is_test=is_test)
    assert not gradcheck(*case_of("flash_attn", use), order=order).faults


def test_rotary_embedding_turns_neighbours_by_the_default_angles():
    use = sample(real(3, 2, 2, 4), *[None] * 5, time_major=True, rotary_emb_base=100.0)
    found = results_of("fused_rotary_position_embedding", use)
    turns = np.exp(1j * np.arange(3).reshape(3, 1, 1, 1) * [1, 0.1])
    np.testing.assert_allclose(found["out_q"], (found["q"].view(complex) * turns).view(float))


def test_rotary_embedding_turns_halves_by_the_rows_of_its_tables():
    operands = real(2, 3, 2, 4), None, real(2, 3, 1, 4), real(1, 5, 1, 4), real(1, 5, 1, 4)
    use = sample(*operands, index(2, 3, below=5), use_neox_rotary_style=False)
    found = results_of("fused_rotary_position_embedding", use)
    sin, cos = (found[name][0, found["position_ids"]] for name in ("sin", "cos"))
    for name in "qv":
        turned = np.concatenate([-found[name][..., 2:], found[name][..., :2]], 3)
        np.testing.assert_allclose(found[f"out_{name}"], found[name] * cos + turned * sin)
    assert not gradcheck(*case_of("fused_rotary_position_embedding", use)).faults


def test_the_upper_triangle_is_masked():
    found = results_of("fused_softmax_mask_upper_triangle", sample(real(1, 2, 3, 3)))
    powers = np.tril(np.exp(found["x"]))
    np.testing.assert_allclose(found["out"], powers / powers.sum(3, keepdims=True))


@pytest.mark.parametrize(
    ("attributes", "allowed"),
    [
        ({}, True),
        ({"is_causal": True, "window_size_right": 1}, COLUMN <= ROW + 2),
        ({"is_causal": True, "window_size_left": 1}, (COLUMN <= ROW + 2) & (COLUMN >= ROW + 1)),
        (
            {"window_size_left": 0, "window_size_right": 1},
            (COLUMN <= ROW + 3) & (COLUMN >= ROW + 2),
        ),
    ],
)
def test_a_window_is_measured_from_the_last_diagonal(attributes, allowed):
    found = results_of("flash_attn_v3", sample(*QKV, softmax_scale=0.25, **attributes))
    expected = plain(found["q"], found["k"], found["v"], allowed, scale=0.25)
    np.testing.assert_allclose(found["out"], expected)


def test_the_cap_bounds_the_scaled_scores():
    use = sample(*[real(1, 3, 1, 2)] * 3, softmax_scale=2.0, softcap=0.5)
    found = results_of("flash_attn_v3", use)
    q, k, v = (found[name][0, :, 0] for name in "qkv")
    powers = np.exp(0.5 * np.tanh(q @ k.T * 2 / 0.5))
    np.testing.assert_allclose(found["out"][0, :, 0], powers @ v / powers.sum(1, keepdims=True))


def test_only_the_used_part_of_each_sequence_counts():
    starts = int32([0, 2, 5]), int32([0, 4, 7]), int32([2, 2]), int32([3, 3])
    operands = real(5, 2, 2), real(7, 1, 2), real(7, 1, 3), *starts, *[None] * 4, 3, 4
    found = results_of("flash_attn_v3_varlen", sample(*operands, softmax_scale=0.25, causal=True))
    for rows, keys in [(slice(0, 2), slice(0, 3)), (slice(2, 4), slice(4, 7))]:
        q, k, v = found["q"][None, rows], found["k"][None, keys], found["v"][None, keys]
        expected = plain(q, k, v, np.tri(2, 3, 1), scale=0.25)
        np.testing.assert_allclose(found["out"][rows], expected[0])
    assert not found["out"][4].any()


@pytest.mark.parametrize(("padded", "second"), [(True, slice(3, 6)), (False, slice(2, 5))])
def test_stacked_sequences_lie_end_to_end_or_in_equal_shares(padded, second):
    operands = real(6, 4, 2, 2), *[int32([0, 2, 5])] * 2, None, None, 3, 3
    use = sample(*operands, scale=0.25, causal=True, varlen_padded=padded)
    found = results_of("flash_attn_varlen_qkvpacked", use)
    for rows in (slice(0, 2), second):
        qkv = found["qkv"][None, rows]
        q, allowed = qkv[:, :, :2].reshape(1, -1, 4, 2), np.tri(qkv.shape[1])
        expected = plain(q, qkv[:, :, 2], qkv[:, :, 3], allowed, scale=0.25)
        np.testing.assert_allclose(found["out"][rows], expected[0])


def test_a_block_mask_hides_blocks_besides_the_rows():
    blocks, starts = np.array([[1, 0], [0, 1]]), np.arange(130) + 100
    masks = int32(starts.reshape(1, 1, 130, 1)), int32(blocks[None, None])
    use = sample(*[real(1, 130, 2, 1)] * 3, *masks, softmax_scale=0.25, is_causal=True)
    found = results_of("flashmask_attention_v2", use)
    rows, columns = np.indices((130, 130))
    allowed = (columns <= rows) & (rows < starts) & blocks[rows // 128, columns // 128]
    expected = plain(found["q"], found["k"], found["v"], allowed, scale=0.25)
    np.testing.assert_allclose(found["out"], expected)


PADDED = np.array([(ROW < 3) & (COLUMN < 2), (ROW < 1) & (COLUMN < 4)])[:, None]


@pytest.mark.parametrize(
    ("kind", "allowed"),
    [
        ("none", True),
        ("causal", COLUMN <= ROW),
        ("padding", PADDED),
        ("padding_causal", PADDED & (COLUMN <= ROW)),
    ],
)
def test_cudnn_aligns_the_first_query_with_the_first_key(kind, allowed):
    operands = *QKV, real(2, 1, 1, 5), int32([0, 3, 4]), int32([0, 2, 6])
    use = sample(
        *operands, scaling_factor=0.25, mask_type_str=kind, bias_type_str="post_scale_bias"
    )
    found = results_of("fused_dot_product_attention", use)
    expected = plain(found["q"], found["k"], found["v"], allowed, found["bias"], 0.25)
    np.testing.assert_allclose(found["out"], expected)


def test_variable_length_attention_has_heads_first_and_counts_the_cached_keys():
    operands = real(2, 4, 3, 2), real(2, 2, 5, 2), real(2, 2, 5, 3), int32([3, 1]), int32([1, 3])
    use = sample(*operands, real(2, 1, 6, 6), scale=0.25, pre_cache_length=1)
    found = results_of("variable_length_memory_efficient_attention", use)
    q, k, v, out = (found[name].swapaxes(1, 2) for name in ("query", "key", "value", "out"))
    np.testing.assert_allclose(out, plain(q, k, v, PADDED, found["mask"][..., :3, :5], 0.25))
