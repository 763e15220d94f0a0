"""The rotary embedding of latent attention, which turns only the last features of each head."""

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import entry, sliced
from irtool.dialects.pd_op.support.formulas import resized, size
from irtool.dialects.pd_op.support.recomputing import apply_adjoint
from irtool.ir import FLOAT, Value, composite, gradient, real, require, sample, unify


def _turned(x: Value, cos: Value, sin: Value) -> Value:
    require(x.ndim == cos.ndim == sin.ndim == 4, "x, cos and sin must have rank 4")
    unify(cos.shape, sin.shape, "the shapes of cos and sin")
    unify(cos.shape[::2], (1, 1), "the batch and head sizes of cos and those that it needs")
    features, turning = x.shape[3], cos.shape[3]
    fits = turning == -1 or (turning % 2 == 0 and (features == -1 or turning <= features))
    require(fits, f"{turning} of {features} features cannot be turned in pairs")
    start = size(x, 3) - size(cos, 3)
    pairs = pd.reshape(sliced(x, 3, start), resized(x, 3, size(cos, 3) // 2, 2))
    first, second = entry(pairs, 4, 0), entry(pairs, 4, 1)
    cos, sin = (sliced(table, 1, 0, size(x, 1)) for table in (cos, sin))
    turned = pd.concat([first, second], 3) * cos + pd.concat([-second, first], 3) * sin
    return pd.concat([sliced(x, 3, 0, start), turned], 3)


@composite(
    like="x",
    dtypes={"x cos sin": FLOAT},
    widen=True,
    samples=[sample(real(1, 2, 2, 5), real(1, 2, 1, 4), real(1, 2, 1, 4))],
)
def fused_partial_rope(x: Value, cos: Value, sin: Value) -> Value:
    """Turn neighbouring pairs of the last features of [batch, position, head, feature].

    The result has the first of each pair, and then the second of each.
    """
    return _turned(x, cos, sin)


@gradient(fused_partial_rope, "x")
def _partial_rope_gradient(cos: Value, sin: Value, out_grad: Value) -> Value:
    return apply_adjoint(lambda x: _turned(x, cos, sin), out_grad, out_grad)
