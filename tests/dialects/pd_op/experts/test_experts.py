"""The ops of mixtures of experts against loops in NumPy. Paddle has no CPU kernels for them."""

import numpy as np
import pytest
from layer_checks import case_of, results_of
from numpy.testing import assert_allclose, assert_array_equal

import irtool
from irtool import DType, IRError
from irtool.ir import given, index, mask, positive, real, sample

ROUTES = np.array([[2, -1], [0, 2], [-1, -1], [2, 1], [-1, 0]], "int32")
COUNTS = {"num_experts": 4, "tokens_per_expert": [2, 1, 3, 0], "padding_alignment": 2}
ROWMAP = [[-1, -1, 4, -1], [0, -1, 5, -1], [-1, -1, -1, -1], [-1, 2, 6, -1], [1, -1, -1, -1]]


def dispatched(x, gates, bias, k, capacity):
    best = np.argsort(-(gates + bias), 1, kind="stable")[:, :k]
    y, loads = np.zeros((gates.shape[1] * capacity, x.shape[1])), np.zeros(gates.shape[1], int)
    weights, slots = np.zeros(best.shape), np.zeros(best.shape[::-1], int)
    for choice, token in np.ndindex(slots.shape):
        expert = best[token, choice]
        if loads[expert] < capacity:
            slots[choice, token] = expert * capacity + loads[expert]
            y[slots[choice, token]], weights[token, choice] = x[token], gates[token, expert]
        loads[expert] += 1
    return y, weights, slots, loads.cumsum(), best


@pytest.mark.parametrize("capacity", [1, 3, 9])
@pytest.mark.parametrize("gates", [positive(7, 4), given(np.full((7, 4), 0.25))])
def test_dispatch_serves_first_choices_first_and_drops_the_overflow(gates, capacity):
    use = sample(real(7, 3), gates, given([0.0, 0.5, 0.0, 0.0]), k=2, capacity=capacity)
    found = results_of("moe_gate_dispatch", use)
    expected = dispatched(found["x"], found["gate_logits"], found["corr_bias"], 2, capacity)
    names = "y combine_weights scatter_index expert_offset expert_id".split()
    for name, array in zip(names, expected):
        assert_array_equal(found[name], array, err_msg=name)


def derivative(name, use, seeds, of):
    program, inputs = case_of(name, use)
    zeros = {f"{key}@GRAD": np.zeros_like(y) for key, y in irtool.run(program, inputs).items()}
    backward = irtool.apply(program, "vjp")
    given_seeds = zeros | {f"result {key}@GRAD": seed for key, seed in seeds.items()}
    feed = {key: array for key, array in (inputs | given_seeds).items() if key in backward.inputs}
    return irtool.run(backward, feed)[f"{of}@GRAD"]


@pytest.mark.parametrize(("low", "agrees"), [(0.1, True), (-2.0, False)])
def test_the_gradient_op_of_dispatch_is_the_derivative_only_for_positive_gates(low, agrees):
    use = sample(real(7, 3), real(7, 4, low=low, high=0.5), None, k=2, capacity=3)
    found = results_of("moe_gate_dispatch_grad", use)
    seeds = {"y": found["y_grad"], "combine_weights": found["combine_weights_grad"]}
    for name in ("x", "gate_logits"):
        true = derivative("moe_gate_dispatch", use, seeds, name)
        assert np.allclose(found[f"{name}_grad"], true) == agrees


@pytest.mark.parametrize("shape", [(3, 2), (2, 3)])
def test_combine_sums_weighted_rows_and_its_gradient_leaves_a_sum_open(shape):
    slots = np.array([[4, 0], [1, 5], [3, 2]], "int32")
    operands = real(6, 4), real(3, 2), given(slots.reshape(shape))
    found = results_of("moe_combine", sample(*operands))
    x, weights = found["x"], found["combine_weights"]
    assert_allclose(found["y"], np.einsum("sk,skh->sh", weights, x[slots]))
    back = results_of("moe_combine_grad", sample(*operands, real(3, 4)))
    assert_allclose(back["x_grad"][slots], weights[..., None] * back["y_grad"][:, None])
    assert_allclose(back["combine_weights_grad"], x[slots] * back["y_grad"][:, None])


@pytest.mark.parametrize("dtype", [DType.float64, DType.float8_e4m3fn])
def test_permute_lists_each_experts_tokens_in_order_and_pads_with_zeros(dtype):
    x = np.arange(1, 11).reshape(5, 2).astype(dtype.numpy)
    operands = given(x), real(5, 1), given(ROUTES), real(5, 2)
    found = results_of("moe_permute", sample(*operands, **COUNTS, return_expert_indices=True))
    tokens = np.array([1, 4, 3, -1, 0, 1, 3, -1])
    used = (tokens >= 0)[:, None]
    assert found["hidden_states_unzipped"].dtype == dtype.numpy
    assert_array_equal(
        found["hidden_states_unzipped"].astype(float), x[tokens].astype(float) * used
    )
    assert_array_equal(found["scale_unzipped"], found["scale"][tokens] * used)
    assert_array_equal(found["zipped_expertwise_rowmap"], ROWMAP)
    assert_array_equal(found["expert_indices"], [0, 0, 1, -1, 2, 2, 2, -1])
    weights = found["expert_prob_topk"][tokens, [0, 1, 1, 0, 0, 1, 0, 0]]
    assert_array_equal(found["token_prob_unzipped"], weights * used[:, 0])


def test_permute_refuses_more_tokens_than_were_stated():
    counts = COUNTS | {"tokens_per_expert": [1, 1, 3, 0]}
    with pytest.raises(IRError, match="out of range"):
        results_of("moe_permute", sample(real(5, 2), None, given(ROUTES), real(5, 2), **counts))


def test_unpermute_adds_up_each_tokens_rows():
    operands = real(8, 3), given(ROWMAP, "int32"), given(ROUTES), real(8)
    found = results_of("moe_unpermute", sample(*operands, total_zipped_tokens_num=5, num_experts=4))
    rows, weights = found["hidden_states_unzipped"], found["token_prob_unzipped"]
    for token, (own, routes) in enumerate(zip(ROWMAP, ROUTES)):
        assert_allclose(found["hidden_states"][token], rows[[n for n in own if n >= 0]].sum(0))
        expected = [0 if expert < 0 else weights[own[expert]] for expert in routes]
        assert_array_equal(found["expert_prob_topk"][token], expected)


@pytest.mark.parametrize("transposed", ["", "trans_lhs", "trans_rhs"])
def test_batched_gemm_gives_each_run_of_rows_its_own_product(transposed):
    rhs = {"": real(3, 2, 4), "trans_rhs": real(3, 4, 2), "trans_lhs": real(5, 4)}[transposed]
    flags = {transposed: True} if transposed else {}
    found = results_of("batched_gemm", sample(real(5, 2), rhs, batch_sizes=[3, 0, 2], **flags))
    owner = np.eye(3)[[0, 0, 0, 2, 2]]
    formula = {"": "eio->to", "trans_rhs": "eoi->to", "trans_lhs": "to->eio"}[transposed]
    assert_allclose(
        found["output"], np.einsum(f"te,ti,{formula}", owner, found["lhs"], found["rhs"])
    )


@pytest.mark.parametrize(("number", "dtype"), [(7, "int32"), (9, "int64")])
def test_int_bincount_ignores_what_lies_outside(number, dtype):
    use = sample(given([[-1, 2, 2], [3, -2, 0]]), low=-1, high=3, dtype=number)
    expected = np.array([1, 1, 0, 2], dtype)
    assert_array_equal(results_of("int_bincount", use)["out"], expected, strict=True)


@pytest.mark.parametrize("tokens_mask", [None, given([1.0, 0.0, 1.0, 1.0, 1.0])])
@pytest.mark.parametrize("dispatch_tokens_mask", [None, mask(5), given([True] * 7 + [False])])
@pytest.mark.parametrize("dispatch_mask", [index(3, below=9), index(5, 3, below=2)])
def test_the_auxiliary_loss(dispatch_mask, dispatch_tokens_mask, tokens_mask):
    operands = positive(5, 3), dispatch_mask, tokens_mask, dispatch_tokens_mask
    use = sample(*operands, num_experts=6, use_group=True, moe_k=2)
    found = results_of("cal_aux_loss", use)
    counted = found.get("dispatch_tokens_mask", found.get("tokens_mask"))
    tokens = 5 * 3 / 6 if counted is None else counted.sum()
    growth = tokens / 4 if tokens_mask and len(counted) != 5 else 1
    slopes = np.atleast_2d(found["dispatch_mask"]).sum(0) / tokens**2 * 6 / 2
    assert_allclose(found["l_aux_loss"], (found["gate_prob"] * slopes).sum() * growth)
    true = derivative("cal_aux_loss", use, {"l_aux_loss": np.array(1.0)}, "gate_prob")
    assert_allclose(true, np.tile(slopes * growth, (5, 1)))
    back = results_of("cal_aux_loss_grad", use)  # Paddle's kernel leaves the growth out
    assert_allclose(back["gate_prob_grad"], np.tile(slopes * back["l_aux_loss_grad"], (5, 1)))
