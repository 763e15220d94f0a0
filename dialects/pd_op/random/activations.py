"""Activations that add noise."""

import sys

from irtool.dialects import pd
from irtool.dialects.pd_op.random.distributions import exponential_like, uniform_like
from irtool.dialects.pd_op.support.formulas import cast, scalar
from irtool.dialects.pd_op.support.indices import positions
from irtool.ir import (
    FLOAT,
    Float32,
    Unused,
    Value,
    composite,
    gradient,
    real,
    require,
    sample,
    vjp_rule,
)


@composite(
    like="x",
    dtypes={"x": FLOAT},
    widen=True,
    random=True,
    samples=[sample(real(2, 3), temperature=2.0, axis=0)],
)
def gumbel_softmax(
    x: Value, *, temperature: Float32 = 1.0, hard: bool = False, axis: int = -1
) -> Value:
    """The softmax of x plus Gumbel noise, over the temperature. With `hard`, its one-hot maximum.

    The derivative of a hard result is 0, as it is in Paddle.
    """
    require(temperature > 0, f"the temperature is {temperature}, but must be positive")
    waits = pd.maximum(exponential_like(x), sys.float_info.min)  # 0 has no logarithm
    noise = cast(-pd.log(waits), x.dtype)
    logits = (x + noise) / temperature
    if not hard or not x.ndim:
        return pd.softmax(logits, axis=axis)
    return cast(pd.equal(positions(x, axis), pd.argmax(logits, axis, keepdims=True)), x.dtype)


@gradient(gumbel_softmax, "x", without="temperature hard")
def _gumbel_softmax_gradient(out: Value, out_grad: Value, *, axis: int) -> Value:
    return pd.softmax_grad(out, out_grad, axis=axis)


@vjp_rule(gumbel_softmax, "x")
def _tempered_gradient(out: Value, out_grad: Value, *, temperature: float, axis: int) -> Value:
    """Paddle's gradient op is not given the temperature, and leaves that factor out."""
    found = pd.gumbel_softmax_grad(out, out_grad, axis=axis)
    return found if temperature == 1 else found / temperature


@composite(
    results="out noise",
    internal="noise",
    dtypes={"x": FLOAT},
    random=lambda op: not op.params["is_test"],
    samples=[sample(real(4), lower=0.125, upper=0.5, is_test=test) for test in (True, False)],
)
def rrelu(
    x: Value, *, lower: Float32 = 1 / 8, upper: Float32 = 1 / 3, is_test: bool = False
) -> tuple[Value, Value]:
    """A leaky relu whose slopes are drawn evenly between two bounds. Testing takes their mean."""
    require(0 <= lower <= upper <= 1, "the bounds must be in order, and between 0 and 1")
    if is_test:
        slopes = scalar((lower + upper) / 2, x.dtype)
    else:
        slopes = cast(lower + (upper - lower) * uniform_like(x), x.dtype)
    noise = pd.where(x < 0, slopes, 1)
    return x * noise, noise


@gradient(rrelu, "x", without="lower upper is_test")
def _rrelu_gradient(x: Unused, noise: Value, out_grad: Value) -> Value:
    return out_grad * noise


@vjp_rule(rrelu, "x")
def _through_out_alone(
    x: Value, noise: Value, out_grad: Value | None, noise_grad: Value | None
) -> Value | None:
    """A second derivative reaches the noise too, which is piecewise constant in x."""
    return None if out_grad is None else pd.rrelu_grad(x, noise, out_grad)
