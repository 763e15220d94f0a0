"""Random numbers as a function of a seed that is a tensor, so that a rule can draw them again."""

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import cast
from irtool.ir import DType, Value

_PRIME = 2**31 - 1  # a product of two remainders fits in int64
_SPREAD = 48271  # Park and Miller's multiplier, which keeps the streams of near seeds apart
_MULTIPLIERS = (742938285, 950706376, 1226874159)  # Fishman and Moore's, for this prime


def hashed_uniform(seed: Value, counter: Value | int) -> Value:
    """A float64 in [0, 1) for each pair of an int64 seed and counter, which broadcast."""
    key = seed % _PRIME
    state = (key * _SPREAD + counter) % _PRIME
    for multiplier in _MULTIPLIERS:
        state = (state * multiplier + key + 1) % _PRIME
        state = pd.bitwise_xor(state, state // 2**15)
    return cast(state, DType.float64) / 2.0**31
