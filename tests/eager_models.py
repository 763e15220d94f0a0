"""Layers and functions for the tests of tools/eager. Importing this imports Paddle."""

import numpy as np
import paddle
from paddle import nn


class Tanh(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        y = paddle.tanh(x)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, cotangent):
        (y,) = ctx.saved_tensor()
        return cotangent * (1 - y * y)


class NearlyTanh(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        y = paddle.tanh(x)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, cotangent):
        (y,) = ctx.saved_tensor()
        return cotangent * (1.01 - y * y)


class Activated(nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.first, self.second = nn.Linear(3, 4), nn.Linear(4, 2)
        self.function = function

    def forward(self, x):
        return self.second(self.function.apply(self.first(x)))


class Stateful(nn.Layer):
    """It draws numbers, and changes its statistics, a buffer and its attributes."""

    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.dropout = nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Dropout(0.5)
        self.register_buffer("steps", paddle.zeros([1]))
        self.calls, self.history = 0, []

    def forward(self, x):
        self.calls += 1
        paddle.assign(self.steps + 1, self.steps)
        hidden = self.norm(self.linear(x))
        self.history.append(hidden)
        return self.dropout(nn.functional.relu(hidden))


class Iterated(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x, steps):
        done = paddle.zeros([], "int64")
        while done < steps:
            x = paddle.tanh(self.linear(x))
            done = done + 1
        return x


def nested(batch, power, *rest, shift=None):
    total = batch["image"] ** power + batch["pair"][1] + rest[0]
    return {"total": total + shift, "size": 3, "parts": [total, batch["pair"][0]]}


def through_numpy(x):
    doubled = x * 2
    return paddle.to_tensor(np.sort(doubled.numpy()))


def write_to_row(x):
    h = x * 2
    h[0][1] = 10.0
    return h * h


def add_in_place(x):
    h = x * 2
    h.add_(x * x)
    return h * x


def rarely_sin(x):
    if x.sum() > 1000:
        return paddle.sin(x)
    return x * 2


def noisy(x):
    dropped = nn.functional.dropout(x, 0.3) * paddle.rand(x.shape)
    return dropped + paddle.randn(x.shape) * x + nn.functional.rrelu(x)


class Deep(nn.Layer):
    """Enough ReLUs behind batch norm that two float32 runs put some on other sides of the kink."""

    def __init__(self, function):
        super().__init__()
        self.blocks = nn.LayerList(
            nn.Sequential(nn.Conv2D(16, 16, 3, padding=1, bias_attr=False), nn.BatchNorm2D(16))
            for _ in range(8)
        )
        self.function = function

    def forward(self, x):
        x = self.function.apply(x)
        for block in self.blocks:
            x = nn.functional.relu(block(x) + x)
        return x.mean([2, 3])


def snapshot(layer):
    """All that capture and audit must leave as it is."""
    tensors = [*layer.parameters(), *layer.buffers()]
    return {
        "data": [tensor.tolist() for tensor in tensors],
        "gradients": [None if t.grad is None else t.grad.tolist() for t in tensors],
        "tensors": [(id(tensor), tensor.stop_gradient) for tensor in tensors],
        "attributes": [
            {name: (id(value), len(value) if isinstance(value, list | dict) else None)}
            for sublayer in layer.sublayers(include_self=True)
            for name, value in vars(sublayer).items()
        ],
        "generator": paddle.get_rng_state()[0].__getstate__(),
        "eager": paddle.in_dynamic_mode(),
    }
