# my_ops.py
import numpy as np

from irtool import Array, Shape, Value, composite, gradient, pd, primitive, real, sample, shape_rule, unary

# Elementwise: a kernel, and g times the derivative. This gives gauss, gauss_, gauss_grad and both modes at every order.
gauss = unary("gauss", lambda x: np.exp(-x * x), lambda g, x, out: g * -2 * x * out, inplace=True)


# A composite is its formula, which gives its types, its values, its decomposition and its derivatives.
@composite(samples=[sample(real(2, 3), width=0.5)])
def bump(x: Value, *, width: float = 1.0) -> Value:
    return pd.gauss(x / width)


# Any other primitive has a kernel, a shape rule and a gradient.
@primitive(samples=[sample(real(2, 3))])
def row_sums(x: Array) -> Array:
    return x.sum(-1, keepdims=True)


@shape_rule(row_sums)
def _(x):
    return x.like([*x.shape[:-1], 1])


@gradient(row_sums, "x")
def _(x: Shape, out_grad: Value) -> Value:
    return pd.expand_as(out_grad, x)
