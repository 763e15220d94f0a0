"""Stacked recurrent layers: a loop of cells for each layer and direction.

The input's share of every gate is one product for the whole sequence, so the loop multiplies only
the state. Past the end of a sequence its state stands still, and its output is zero.

`reserve` holds just the dropout masks. The derivatives recompute all else.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from irtool.dialects import builtin, pd
from irtool.dialects.pd_op.random.randomness import uniform
from irtool.dialects.pd_op.sequence import cells
from irtool.dialects.pd_op.sequence.cells import Network
from irtool.dialects.pd_op.support.arranging import entry
from irtool.dialects.pd_op.support.checks import require_rank
from irtool.dialects.pd_op.support.formulas import as_size, cast, filled, size
from irtool.dialects.pd_op.support.indices import counting
from irtool.dialects.pd_op.support.loops import add_row, repeat
from irtool.dialects.pd_op.support.recomputing import formula_jvp, formula_vjp, or_zeros
from irtool.ir import (
    FLOAT,
    INDEX,
    Array,
    Arrays,
    Dims,
    DType,
    Float32,
    TensorType,
    Type,
    Unused,
    Value,
    Values,
    VecType,
    composite,
    given,
    gradient,
    in_place,
    jvp_rule,
    kernel,
    real,
    require,
    sample,
    unify,
)
from irtool.ir.core.traits import MisprintedDtype
from irtool.ir.interpreter.machine import Machine
from irtool.ir.ops.samples import Sample, first_order
from irtool.ir.ops.size_rules import size_rule
from irtool.ir.ops.tables import KERNELS


def _gates(x: Value, count: int) -> list[Value]:
    return builtin.unpack(pd.split_with_num(x, 1, num=count))


def _cell(mode: str, from_input: Value, from_state: Value, state: Sequence[Value]) -> list[Value]:
    """The next state. Its first part is also the output."""
    if mode == "LSTM":
        admit, keep, candidate, emit = _gates(from_input + from_state, 4)
        memory = pd.sigmoid(keep) * state[1] + pd.sigmoid(admit) * pd.tanh(candidate)
        return [pd.sigmoid(emit) * pd.tanh(memory), memory]
    if mode == "GRU":
        inputs, states = _gates(from_input, 3), _gates(from_state, 3)
        reset, update = pd.sigmoid(inputs[0] + states[0]), pd.sigmoid(inputs[1] + states[1])
        candidate = pd.tanh(inputs[2] + reset * states[2])
        return [(state[0] - candidate) * update + candidate]
    return [(pd.tanh if mode == "RNN_TANH" else pd.relu)(from_input + from_state)]


def _sweep(
    mode: str,
    x: Value,
    initial: list[Value],
    weights: list[Value],
    valid: Value | None,
    reverse: bool,
) -> list[Value]:
    """The outputs of one layer in one direction, and then its last state."""
    input_weight, state_weight, input_bias, state_bias = weights
    from_inputs = pd.matmul(x, input_weight, transpose_y=True) + input_bias
    steps = size(x, 0)

    def step(trip: Value, outputs: Value, *state: Value) -> list[Value]:
        time = as_size(steps - 1) - trip if reverse else trip
        from_state = pd.matmul(state[0], state_weight, transpose_y=True) + state_bias
        updated = _cell(mode, pd.gather(from_inputs, time, 0), from_state, state)
        if valid is not None:
            running = pd.gather(valid, time, 0)
            updated = [pd.where(running, new, old) for new, old in zip(updated, state)]
        return [add_row(outputs, time, updated[0]), *updated]

    outputs = filled([steps, size(x, 1), size(state_weight, 1)], 0, x.dtype)
    return repeat(steps, step, [outputs, *initial])


def _layers(
    network: Network,
    lengths: Value | None,
    masks: Value,
    x: Value,
    *parts: Value,
) -> list[Value]:
    """The output, and then the parts of the last state. `parts` are the first state and weights."""
    pre_state, weights = parts[: network.state_parts], parts[network.state_parts :]
    valid = None
    if lengths is not None:
        valid = counting(size(x, 0), lengths.dtype, 2) < pd.unsqueeze(lengths, [1])
        x = pd.where(valid, x, 0)
    last = []
    for layer in range(network.layers):
        if layer and network.dropout:
            x = x * cast(entry(masks, 0, layer - 1), x.dtype) * network.dropout_scale
        outputs = []
        for sweep, reverse in network.sweeps(layer):
            initial = [entry(part, 0, sweep) for part in pre_state]
            own = [weights[i] for i in network.weight_indices(sweep)]
            output, *state = _sweep(network.mode, x, initial, own, valid, reverse)
            outputs.append(output)
            last.append(state)
        x = pd.concat(outputs, 2) if len(outputs) > 1 else outputs[0]
        x = x if valid is None else pd.where(valid, x, 0)
    return [x, *(pd.stack(list(part)) for part in zip(*last))]


def rnn_sample(
    mode: str, layers: int, both: bool, lengths: Any = None, **attributes: Any
) -> Sample:
    """Two steps of a batch of two, with one input and two hidden units."""
    attributes |= {"mode": mode, "num_layers": layers, "is_bidirec": both}
    attributes |= {"input_size": 1, "hidden_size": 2}
    network = Network(mode, layers, 1 + both, hidden=2, dropout=0)
    state = [real(layers * network.directions, 2, 2)] * network.state_parts
    weights = [real(*shape, low=-1, high=1) for shape in network.weight_shapes(1)]
    return sample(real(2, 2, 1), state, weights, lengths, given([0], "uint8"), **attributes)


@composite(
    results="out dropout_state_out state reserve",
    internal="dropout_state_out reserve",
    dtypes={"x pre_state weight_list": FLOAT, "sequence_length": INDEX},
    random=lambda op: bool(Network.of(**op.params).dropout),
    traits=[MisprintedDtype()],
    samples=first_order(rnn_sample("RNN_TANH", 1, False, given([2, 1], "int32"))),
)
def rnn(
    x: Value,
    pre_state: Values,
    weight_list: Values,
    sequence_length: Value | None,
    dropout_state_in: Value,
    *,
    dropout_prob: Float32 = 0.0,
    is_bidirec: bool = False,
    input_size: int = 10,
    hidden_size: int = 100,
    num_layers: int = 1,
    mode: Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"] = "RNN_TANH",
    seed: int = 0,
    is_test: bool = False,
) -> tuple[Value, Value, list[Value], Value]:
    """Layers of LSTM, GRU or plain cells over x, which is [time, batch, input_size]."""
    network = Network.of(mode, num_layers, is_bidirec, hidden_size, dropout_prob, is_test)
    masks = pd.full(shape=[0], value=0, dtype=DType.float32)
    if network.dropout:
        shape = [num_layers - 1, size(x, 0), size(x, 1), network.width]
        masks = cast(uniform(shape, 0.0, 1.0, seed=seed) >= dropout_prob, DType.float32)
    out, *state = _layers(network, sequence_length, masks, x, *pre_state, *weight_list)
    return out, pd.assign(dropout_state_in), state, masks


@size_rule(rnn)
def _rnn_type(
    x: TensorType,
    pre_state: list[TensorType],
    weight_list: list[TensorType],
    sequence_length: TensorType | None,
    dropout_state_in: TensorType,
    **attributes: Any,
) -> tuple[Type, ...]:
    network = Network.of(**attributes)
    require_rank(x, 3)
    require(min(network.layers, network.hidden) > 0, "it needs a layer and a hidden unit")
    require(0 <= network.dropout <= 1, f"dropout_prob is {network.dropout}: not a probability")
    require(
        len(pre_state) == network.state_parts,
        f"the state has {len(pre_state)} parts, but {network.mode} needs {network.state_parts}",
    )
    sweeps = network.layers * network.directions
    require(
        len(weight_list) == 4 * sweeps,
        f"there are {len(weight_list)} weights and biases, but the layers need {4 * sweeps}",
    )
    for index, (weight, shape) in enumerate(zip(weight_list, network.weight_shapes(x.shape[2]))):
        unify(weight.shape, shape, f"the shape of weight {index} and the one that it should have")
    steps, batch = x.shape[:2]
    state: Dims = (sweeps, batch, network.hidden)
    for part in pre_state:
        state = unify(part.shape, state, "the shape of the state and the one that it should have")
    if sequence_length is not None:
        unify(sequence_length.shape, [batch], "the number of lengths and the batch size")
    masks = [network.layers - 1, steps, batch, network.width] if network.dropout else [0]
    return (
        x.like([steps, batch, network.width]),
        dropout_state_in,
        VecType([x.like(state)] * network.state_parts),
        TensorType(masks, DType.float32),
    )


in_place(rnn, {"dropout_state_out": "dropout_state_in"}, writes=0)


@gradient(rnn, "x pre_state weight_list")
def rnn_grad(
    x: Value,
    pre_state: Values,
    weight_list: Values,
    sequence_length: Value | None,
    out: Unused,
    dropout_state_out: Unused,
    reserve: Unused,
    out_grad: Value,
    state_grad: Values,
    *,
    wanted: Sequence[bool],
    **attributes: Any,
) -> tuple[Value | None, list[Value], list[Value]]:
    parts = len(pre_state)
    operands = [x, *pre_state, *weight_list]
    found = formula_vjp(
        partial(_layers, Network.of(**attributes), sequence_length, reserve),
        operands,
        [out_grad, *state_grad],
        [wanted[0], *[wanted[1]] * parts, *[wanted[2]] * len(weight_list)],
    )
    dense = or_zeros(found, operands)
    return dense[0], dense[1 : 1 + parts], dense[1 + parts :]


@jvp_rule(rnn)
def _rnn_tangent(
    x: Value,
    pre_state: Values,
    weight_list: Values,
    sequence_length: Value | None,
    reserve: Value,
    x_tangent: Value | None,
    pre_state_tangent: Values | None,
    weight_list_tangent: Values | None,
    **attributes: Any,
) -> tuple[Value | None, None, list[Value], None]:
    unmoved: list[Value | None] = [None] * len(pre_state)
    out, *state = formula_jvp(
        partial(_layers, Network.of(**attributes), sequence_length, reserve),
        [x, *pre_state, *weight_list],
        [x_tangent, *(pre_state_tangent or unmoved), *(weight_list_tangent or [])],
    )
    return out, None, or_zeros(state, pre_state), None


@kernel(rnn)
def _rnn_kernel(
    x: Array,
    pre_state: Arrays,
    weight_list: Arrays,
    sequence_length: Array | None,
    dropout_state_in: Array,
    *,
    machine: Machine,
    **attributes: Any,
) -> tuple[Array, Array, list[Array], Array]:
    network, masks = Network.of(**attributes), np.empty(0, np.float32)
    if network.dropout:
        shape = (network.layers - 1, *x.shape[:2], network.width)
        drawn = KERNELS[uniform](shape, 0.0, 1.0, seed=attributes["seed"], machine=machine)
        masks = drawn >= np.float32(network.dropout)
    evaluation = cells.Evaluation(network, x, pre_state, weight_list, sequence_length, masks)
    return evaluation.out, dropout_state_in, evaluation.state, masks


@kernel(rnn_grad)
def _rnn_grad_kernel(
    x: Array,
    pre_state: Arrays,
    weight_list: Arrays,
    sequence_length: Array | None,
    reserve: Array,
    out_grad: Array,
    state_grad: Arrays,
    **attributes: Any,
) -> tuple[Array, list[Array], list[Array]]:
    network = Network.of(**attributes)
    evaluation = cells.Evaluation(network, x, pre_state, weight_list, sequence_length, reserve)
    return evaluation.backward(out_grad, state_grad)
