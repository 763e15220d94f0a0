"""`fused_dropout_add`, which keeps no mask: its gradient draws the same one again.

The op draws two integers, its result `seed_offset`. The mask is a hash of those and of each
element's position, so it is a formula that the gradient can repeat.
"""

from irtool.dialects import pd
from irtool.dialects.pd_op.random.randomness import Mode
from irtool.dialects.pd_op.support.arranging import entry
from irtool.dialects.pd_op.support.formulas import as_scalar
from irtool.dialects.pd_op.support.hashing import hashed_uniform
from irtool.dialects.pd_op.support.indices import flat_positions
from irtool.ir import FLOAT, DType, Float32, Value, composite, gradient, real, require, sample

_SEEDS = 2**31 - 1  # as many as `hashed_uniform` tells apart


def _dropped(x: Value, seed_offset: Value, p: float, is_test: bool, mode: Mode) -> Value:
    upscale = mode == "upscale_in_train"
    if is_test:
        return x if upscale else x * (1 - p)
    seed, offset = entry(seed_offset, 0, 0), entry(seed_offset, 0, 1)
    keep = hashed_uniform(seed, flat_positions(x) + offset) >= p
    return pd.where(keep, x / (1 - p) if upscale and p < 1 else x, 0)


@composite(
    results="out seed_offset",
    internal="seed_offset",
    dtypes={"x y": FLOAT},
    random=lambda op: not op.params["is_test"],
    samples=[
        sample(real(2, 3), real(2, 3), None, p=0.25, mode="upscale_in_train"),
        sample(real(2), real(2), None, p=0.25, is_test=True),
    ],
)
def fused_dropout_add(
    x: Value,
    y: Value,
    seed_tensor: Value | None,
    *,
    p: Float32 = 0.5,
    is_test: bool = False,
    mode: Mode = "downgrade_in_infer",
    seed: int = 0,
    fix_seed: bool = False,
) -> tuple[Value, Value]:
    """dropout(x) + y."""
    require(0 <= p <= 1, f"p is {p}, but must be a probability")
    if seed_tensor is not None and not is_test:
        seed_offset = pd.expand(as_scalar(seed_tensor, DType.int64), [2])
    elif is_test or fix_seed:
        seed_offset = pd.full(shape=[2], value=seed, dtype=DType.int64)
    else:
        seed_offset = pd.randint([2], low=0, high=_SEEDS)
    return _dropped(x, seed_offset, p, is_test, mode) + y, seed_offset


@gradient(fused_dropout_add, "x y", without="seed")
def _dropout_add_gradient(
    seed_offset: Value, out_grad: Value, *, p: float, is_test: bool, mode: Mode
) -> tuple[Value, Value]:
    return _dropped(out_grad, seed_offset, p, is_test, mode), out_grad
