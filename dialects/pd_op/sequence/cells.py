"""The layout of `rnn`'s operands, and its NumPy kernels: the cells, and backpropagation in time.

The formula adds each step's output into a tensor of the whole sequence, so its cost grows with the
square of the length. These kernels write in place.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from irtool.ir import Array, Dims, unify


class Network(NamedTuple):
    """A sweep is one layer in one direction. Sweeps are numbered as the state lists them."""

    mode: str
    layers: int
    directions: int
    hidden: int
    dropout: float  # between layers; 0 if nothing is dropped

    @staticmethod
    def of(
        mode: str,
        num_layers: int,
        is_bidirec: bool,
        hidden_size: int,
        dropout_prob: float,
        is_test: bool,
        **_: Any,
    ) -> "Network":
        dropout = 0.0 if is_test or num_layers == 1 else dropout_prob
        return Network(mode, num_layers, 1 + is_bidirec, hidden_size, dropout)

    @property
    def state_parts(self) -> int:
        return 2 if self.mode == "LSTM" else 1

    @property
    def width(self) -> int:
        return self.directions * self.hidden

    @property
    def dropout_scale(self) -> float:
        return 0.0 if self.dropout == 1 else 1 / (1 - self.dropout)

    def sweeps(self, layer: int) -> list[tuple[int, bool]]:
        """The number of each sweep of a layer, and whether it runs backwards in time."""
        return [(layer * self.directions + way, way == 1) for way in range(self.directions)]

    def weight_indices(self, sweep: int) -> list[int]:
        """Of the input's weight, the state's weight, and their biases. All biases come last."""
        biases = 2 * self.layers * self.directions
        return [2 * sweep, 2 * sweep + 1, biases + 2 * sweep, biases + 2 * sweep + 1]

    def weight_shapes(self, input_size: int) -> list[Dims]:
        gates = self.hidden * {"LSTM": 4, "GRU": 3}.get(self.mode, 1)
        inputs = [input_size] * self.directions
        inputs += [self.width] * (self.directions * (self.layers - 1))
        weights: list[Dims] = [(gates, n) for size in inputs for n in (size, self.hidden)]
        return weights + [(gates,)] * len(weights)


# A cell takes the input's and the state's shares of the gates, and the state. It gives the next
# state and its own vjp. That gives the cotangents of both shares, and of the state where the cell
# reads it directly.
Cotangents = tuple[Array, Array, list[Any]]
Step = tuple[list[Array], Callable[..., Cotangents]]


def _sigmoid(x: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-x))
    return result


def _split(x: Array, count: int) -> list[Array]:
    return list(x.reshape(len(x), count, x.shape[1] // count).swapaxes(0, 1))


def _lstm(from_input: Array, from_state: Array, _: Array, memory: Array) -> Step:
    gates = _split(from_input + from_state, 4)
    admit, keep, emit = _sigmoid(gates[0]), _sigmoid(gates[1]), _sigmoid(gates[3])
    candidate = np.tanh(gates[2])
    updated = keep * memory + admit * candidate
    squashed = np.tanh(updated)

    def vjp(hidden_grad: Array, memory_grad: Array) -> Cotangents:
        total = memory_grad + hidden_grad * emit * (1 - squashed * squashed)
        parts = [
            total * candidate * admit * (1 - admit),
            total * memory * keep * (1 - keep),
            total * admit * (1 - candidate * candidate),
            hidden_grad * squashed * emit * (1 - emit),
        ]
        gates_grad = np.concatenate(parts, 1)
        return gates_grad, gates_grad, [0, total * keep]

    return [emit * squashed, updated], vjp


def _gru(from_input: Array, from_state: Array, hidden: Array) -> Step:
    inputs, states = _split(from_input, 3), _split(from_state, 3)
    reset, update = _sigmoid(inputs[0] + states[0]), _sigmoid(inputs[1] + states[1])
    candidate = np.tanh(inputs[2] + reset * states[2])

    def vjp(grad: Array) -> Cotangents:
        inner = grad * (1 - update) * (1 - candidate * candidate)
        shared = [
            inner * states[2] * reset * (1 - reset),
            grad * (hidden - candidate) * update * (1 - update),
        ]
        return np.hstack([*shared, inner]), np.hstack([*shared, inner * reset]), [grad * update]

    return [(hidden - candidate) * update + candidate], vjp


def _tanh(from_input: Array, from_state: Array, _: Array) -> Step:
    out = np.tanh(from_input + from_state)

    def vjp(grad: Array) -> Cotangents:
        inner = grad * (1 - out * out)
        return inner, inner, [0]

    return [out], vjp


def _relu(from_input: Array, from_state: Array, _: Array) -> Step:
    out = np.maximum(from_input + from_state, 0)

    def vjp(grad: Array) -> Cotangents:
        inner = np.where(out > 0, grad, 0)
        return inner, inner, [0]

    return [out], vjp


_CELLS: dict[str, Callable[..., Step]] = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN_TANH": _tanh,
    "RNN_RELU": _relu,
}


def _rows(x: Array) -> Array:
    return x.reshape(x.shape[0] * x.shape[1], x.shape[2])


def _masked(valid: Array | None, x: Array) -> Array:
    return x if valid is None else np.where(valid, x, 0)


class _Sweep:
    """One layer in one direction, evaluated. `valid` is [time, batch, 1]."""

    def __init__(
        self,
        mode: str,
        x: Array,
        state: list[Array],
        weights: Sequence[Array],
        valid: Array | None,
        reverse: bool,
    ) -> None:
        self.x, self.weights, self.valid = x, weights, valid
        input_weight, state_weight, input_bias, state_bias = weights
        from_inputs = _rows(x) @ input_weight.T + input_bias
        from_inputs = from_inputs.reshape(*x.shape[:2], len(input_weight))
        transposed = np.ascontiguousarray(state_weight.T)
        self.out = np.empty((len(x), *state[0].shape), x.dtype)
        self.previous = np.empty_like(self.out)
        self.vjps = []
        for time in range(len(x))[:: -1 if reverse else 1]:
            self.previous[time] = state[0]
            from_state = state[0] @ transposed + state_bias
            updated, vjp = _CELLS[mode](from_inputs[time], from_state, *state)
            if valid is not None:
                updated = [np.where(valid[time], new, old) for new, old in zip(updated, state)]
            state = updated
            self.out[time] = state[0]
            self.vjps.append((time, vjp))
        self.state = state

    def backward(self, out_grad: Array, grads: list[Array]) -> tuple[Array, list[Any], list[Any]]:
        """The cotangents of x, the first state and the weights. `grads` are the last state's."""
        input_weight, state_weight = self.weights[:2]
        by_input = np.empty((*self.x.shape[:2], len(input_weight)), self.x.dtype)
        by_state = np.empty_like(by_input)
        for time, vjp in reversed(self.vjps):
            running = None if self.valid is None else self.valid[time]
            grads = [grads[0] + out_grad[time], *grads[1:]]
            by_input[time], by_state[time], earlier = vjp(*(_masked(running, g) for g in grads))
            earlier[0] = earlier[0] + by_state[time] @ state_weight
            if running is not None:
                earlier = [np.where(running, new, old) for new, old in zip(earlier, grads)]
            grads = earlier
        by_input, by_state = _rows(by_input), _rows(by_state)
        weight_grads = [by_input.T @ _rows(self.x), by_state.T @ _rows(self.previous)]
        bias_grads = [by_input.sum(0), by_state.sum(0)]
        return (by_input @ input_weight).reshape(self.x.shape), grads, weight_grads + bias_grads


class Evaluation:
    """All layers, evaluated, with what the backward pass needs."""

    def __init__(
        self,
        network: Network,
        x: Array,
        pre_state: Sequence[Array],
        weights: Sequence[Array],
        lengths: Array | None,
        masks: Array,
    ) -> None:
        self.network, self.masks = network, masks
        self.valid = None
        if lengths is not None:
            self.valid = np.arange(len(x))[:, None, None] < lengths[:, None]
        self.sweeps: list[_Sweep] = []
        x = _masked(self.valid, x)
        for layer in range(network.layers):
            x = self._dropped(x, layer)
            for sweep, reverse in network.sweeps(layer):
                state = [part[sweep] for part in pre_state]
                own = [weights[i] for i in network.weight_indices(sweep)]
                self.sweeps.append(_Sweep(network.mode, x, state, own, self.valid, reverse))
            outputs = [done.out for done in self.sweeps[-network.directions :]]
            x = _masked(self.valid, np.concatenate(outputs, 2))
        self.out = x
        self.state = [np.stack(part) for part in zip(*(done.state for done in self.sweeps))]

    def _dropped(self, x: Array, layer: int) -> Array:
        if not (layer and self.network.dropout):
            return x
        dropped: Array = x * self.masks[layer - 1].astype(x.dtype) * self.network.dropout_scale
        return dropped

    def backward(
        self, grad: Array, state_grad: Sequence[Array]
    ) -> tuple[Array, list[Array], list[Array]]:
        network = self.network
        for found, result in zip([grad, *state_grad], [self.out, *self.state], strict=True):
            unify(found.shape, result.shape, "the shapes of a cotangent and its result")
        pre_state_grad = [np.empty_like(part) for part in self.state]
        weight_grads: dict[int, Array] = {}
        for layer in reversed(range(network.layers)):
            shares = np.split(_masked(self.valid, grad), network.directions, 2)
            terms = []
            for (sweep, _), share in zip(network.sweeps(layer), shares):
                last = [part[sweep] for part in state_grad]
                term, first, own = self.sweeps[sweep].backward(share, last)
                terms.append(term)
                weight_grads.update(zip(network.weight_indices(sweep), own))
                for part, found in zip(pre_state_grad, first):
                    part[sweep] = found
            grad = self._dropped(sum(terms[1:], terms[0]), layer)
        return grad, pre_state_grad, [weight_grads[i] for i in sorted(weight_grads)]
