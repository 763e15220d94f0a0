"""Ops that pass tensors on, and that ask whether a tensor is empty."""

from typing import Annotated

from irtool.dialects import pd
from irtool.ir import Shape, Value, Values, composite, real, sample
from irtool.ir.core.signature import Role


@composite(like="x", linear="x", samples=[sample(real(2), [real(1)])])
def depend(x: Value, dep: Annotated[Values, Role.UNUSED]) -> Value:
    """A copy of x. Paddle's executor makes it only when `dep` has been computed."""
    return pd.assign(x)


@composite(linear="x", samples=[sample([real(2), real(1)], dst_place_type=0)])
def shadow_feed_tensors(x: Values, *, dst_place_type: int) -> list[Value]:
    """Copies to the device where the program runs."""
    return [pd.assign(part) for part in x]


@composite(samples=[sample(real(2)), sample(real(2, 0))])
def is_empty(x: Shape) -> Value:
    """Does x have no elements?"""
    return pd.equal(pd.numel(x), 0)
