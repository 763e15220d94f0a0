"""Two ops of a dialect `my`, with their gradients.

irtool ops my.gauss --load examples/custom_op.py
"""

import numpy as np

from irtool import (
    Array,
    TensorType,
    Value,
    gradient,
    pd,
    primitive,
    real,
    sample,
    shape_rule,
    unary,
)

# An elementwise op: a kernel, and its derivative times g.
# That gives my.gauss_, my.gauss_grad, and every order.
gauss = unary(
    "my.gauss", lambda x: np.exp(-x * x), lambda g, x, out: g * -2 * x * out, inplace=True
)


@primitive(name="my.differences", linear="x", samples=[sample(real(4)), sample(real(2, 3))])
def differences(x: Array) -> Array:
    """The differences of neighbours along the last axis."""
    return np.diff(x)


@shape_rule(differences)
def _(x: TensorType) -> TensorType:
    *leading, last = x.shape
    return x.like([*leading, -1 if last == -1 else last - 1])


@gradient(differences, "x")
def _(out_grad: Value) -> Value:
    others = [0, 0] * (out_grad.ndim - 1)
    return pd.pad(out_grad, 0.0, paddings=[*others, 1, 0]) - pd.pad(
        out_grad, 0.0, paddings=[*others, 0, 1]
    )
