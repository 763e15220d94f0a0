"""`fused_dropout_add`, which keeps no mask: its gradient draws the same one again.

The op draws two integers, its result `seed_offset`. The mask is a hash of those and of each
element's position, so it is a formula that the gradient can repeat.
"""

from irtool.dialects import pd
from irtool.dialects.builtin import unpack
from irtool.dialects.pd_op.random.randomness import Mode
from irtool.dialects.pd_op.support.formulas import cast, full_like, reshape_like
from irtool.ir import (
    FLOAT,
    DType,
    Float32,
    Unused,
    Value,
    composite,
    gradient,
    real,
    require,
    sample,
)

_PRIME = 2**31 - 1  # the product of two residues fits in int64
_ROUNDS = 4


def _dropped(x: Value, seed_offset: Value, p: float, is_test: bool, mode: Mode) -> Value:
    upscale = mode == "upscale_in_train"
    if is_test:
        return x if upscale else x * (1 - p)
    keys = unpack(pd.split_with_num(seed_offset % _PRIME, 0, num=2))
    state = pd.cumsum(full_like(x, 1, DType.int64), 0, flatten=True) % _PRIME
    for step in range(_ROUNDS):
        state = (state * 48271 + keys[step % 2] + 1) % _PRIME
        state = state * state % _PRIME
    keep = reshape_like(cast(state, DType.float64) >= p * _PRIME, x)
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
    seed_tensor: Unused | None,
    *,
    p: Float32 = 0.5,
    is_test: bool = False,
    mode: Mode = "downgrade_in_infer",
    seed: int = 0,
    fix_seed: bool = False,
) -> tuple[Value, Value]:
    """dropout(x) + y."""
    require(0 <= p <= 1, f"p is {p}, but must be a probability")
    require(is_test or seed_tensor is None, "a seed that is a tensor is not supported")
    if is_test or fix_seed:
        seed_offset = pd.full(shape=[2], value=seed, dtype=DType.int64)
    else:
        seed_offset = pd.randint([2], low=0, high=_PRIME)
    return _dropped(x, seed_offset, p, is_test, mode) + y, seed_offset


@gradient(fused_dropout_add, "x y", without="seed")
def _dropout_add_gradient(
    seed_offset: Value, out_grad: Value, *, p: float, is_test: bool, mode: Mode
) -> tuple[Value, Value]:
    return _dropped(out_grad, seed_offset, p, is_test, mode), out_grad
