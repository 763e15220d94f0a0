"""Small functions of a vector x and a matrix w, with each kind of control flow and state."""

import numpy as np
from programs import repeat

import irtool
from irtool import Builder, DType, TensorType, branch, pd

RANDOM = np.random.default_rng(0)
X, W = RANDOM.uniform(0.2, 1, (4, 3)), RANDOM.uniform(-1, 1, (3, 3))


def grow(x, w):
    """A loop whose trips depend on x."""
    return irtool.loop(lambda y: pd.sum(y) < 9, lambda y: [y * (1.3 + x) + pd.sum(w) * 0.01], [x])[
        0
    ]


def recur(x, w):
    return repeat(3, lambda h: [pd.tanh(h @ w + x)], pd.sum(w, [0]))[0]


def choose(x, w):
    return branch(pd.sum(x) > 1.7, lambda: [pd.sin(x @ w) * x], lambda: [pd.exp(x * x)])[0]


def choose_by_weight(x, w):
    return branch(pd.sum(w) > -9, lambda: [pd.sin(x @ w)], lambda: [pd.sum(w, [1])])[0]


def write(x, w):
    pd.add_(w, x)
    return pd.cos_(pd.assign(x)) @ w


def ragged(x, w):
    return pd.sum(pd.exp(pd.masked_select(x, x > 0.55))) * w


def collect(x, w):
    array = pd.create_array(dtype=x.dtype)
    for position, item in enumerate([x @ w, pd.sum(w, [0]), x * x]):
        pd.array_write_(array, item, position)
    types = [x.tensor.like([3, 3]), TensorType([-1], DType.int32)]
    attributes = {"axis": 0, "use_stack": True}
    return Builder.here().create(pd.array_to_tensor, [array], attributes, types=types).result


def nest(x, w):
    return repeat(2, lambda h: [pd.tanh(grow(pd.abs(h) + 0.1, w)) * choose(x, w)], x)[0]
