"""`rnn` in every mode: its kernels against its formula and against Paddle, and its dropout."""

import warnings

import numpy as np
import pytest
from layer_checks import assert_agree_with_paddle, assert_body_matches_kernel, case_of, results_of

import irtool
from irtool import IRError, gradcheck
from irtool.dialects import builtin
from irtool.dialects.pd_op.sequence.recurrent import rnn_sample
from irtool.ir import Builder, given, real, sample

LENGTHS = given([1, 2], "int32")
USES = {
    "lstm": rnn_sample("LSTM", 2, True, LENGTHS),
    "gru": rnn_sample("GRU", 2, False),
    "tanh": rnn_sample("RNN_TANH", 1, True),
    "relu": rnn_sample("RNN_RELU", 1, False, LENGTHS),
}
DROPPING = rnn_sample("RNN_TANH", 2, False, dropout_prob=0.5)


@pytest.mark.parametrize("use", [*USES.values(), DROPPING], ids=[*USES, "dropout"])
def test_the_kernels_compute_the_formula(use):
    assert_body_matches_kernel("rnn", use)
    assert_body_matches_kernel("rnn_grad", use)


def test_both_modes_differentiate_with_the_mask_that_was_drawn():
    assert not gradcheck(*case_of("rnn", DROPPING)).faults


def test_dropout_acts_in_training_only():
    plain = results_of("rnn", rnn_sample("RNN_TANH", 2, False))["out"]
    testing = rnn_sample("RNN_TANH", 2, False, dropout_prob=0.5, is_test=True)
    np.testing.assert_array_equal(results_of("rnn", testing)["out"], plain)
    assert not np.allclose(results_of("rnn", DROPPING)["out"], plain)


def test_padding_reaches_no_result_and_no_gradient():
    program, inputs = case_of("rnn_grad", USES["lstm"])
    expected = irtool.run(program, inputs)
    inputs["x"][1, 0] = np.nan
    for name, array in irtool.run(program, inputs).items():
        np.testing.assert_array_equal(array, expected[name])


def test_a_weight_of_the_wrong_shape_is_refused():
    x, state, weights, *rest = USES["gru"].operands
    use = sample(x, state, [real(6, 3), *weights[1:]], *rest, **USES["gru"].attributes)
    with pytest.raises(IRError, match="weight 0"):
        case_of("rnn", use)


@pytest.mark.paddle
def test_every_mode_agrees_with_paddle():
    uses = [("rnn", use) for use in USES.values()]
    assert_agree_with_paddle(uses + [("rnn_grad", USES[name]) for name in ("gru", "tanh")])


def test_a_saved_model_runs_without_the_dropout_state_that_paddle_never_saves(tmp_path):
    program, inputs = case_of("rnn", USES["tanh"])
    state = program.inputs["dropout_state_in"]
    name = "rnn_0.dropout_state__non_persistable"
    with Builder.before(state.op) as builder:
        attributes = {"parameter_name": name, "persistable": (False,)}
        parameter = builder.create(builtin.parameter, [], attributes, types=[state.type])
    state.op.replace(parameter.results)
    del inputs["dropout_state_in"]
    x = {"x": inputs.pop("x")}
    program.weights = inputs
    irtool.save(program, tmp_path / "model.json")
    found = irtool.run(irtool.load(tmp_path / "model.json"), x)
    np.testing.assert_array_equal(found["result out"], results_of("rnn", USES["tanh"])["out"])


def test_the_results_that_paddle_leaves_untyped_draw_no_warning():
    text = str(case_of("rnn_grad", USES["tanh"]).program)
    lines = [
        line.replace("tensor<1xu8>, vec", "tensor<0xf32>, vec").replace(
            "tensor<1xu8>, tensor<0xf32>", "tensor<0xf32>, tensor<0xf32>"
        )
        for line in text.splitlines()
    ]
    assert lines != text.splitlines()
    with warnings.catch_warnings(action="error"):
        irtool.parse("\n".join(lines))
