"""Every option of an op, a rule and a pass that the manual names."""

from typing import Literal

import numpy as np

from irtool import (
    Array,
    ArrayShape,
    DType,
    IRError,
    Names,
    Shape,
    Value,
    binary,
    composite,
    constant,
    define_pass,
    given,
    gradient,
    pd,
    primitive,
    real,
    remark,
    rewrite_pass,
    rule,
    sample,
    shape_rule,
    unary,
    vjp_rule,
)

root = unary("my.root", np.sqrt, lambda g, out: g / (2 * out), domain=(0.5, 2))
blend = binary("my.blend", lambda x, y: 2 * x + y * y, lambda g, x, y: (g * 2, g * 2 * y))


@primitive(
    name="my.twice", like="x", linear="x", inplace=True, samples=[sample(real(3, low=1, high=2))]
)
def twice(x: Array) -> Array:
    return 2 * x


@gradient(twice, "x")
def _(out_grad: Value) -> Value:
    return twice(out_grad)


@primitive(
    name="my.times",
    like="x y",
    bilinear="x y",
    commutative=True,
    samples=[sample(real(3), real(3))],
)
def times(x: Array, y: Array) -> Array:
    return x * y


@vjp_rule(times, "x y")
def _(x: Value, y: Value, out_grad: Value):
    return pd.reduce_as(times(out_grad, y), x), pd.reduce_as(times(out_grad, x), y)


@primitive(
    name="my.signs",
    results="out mask",
    lacks={"derivative": "it is a step"},
    samples=[sample(given([-1.0, 2.0]))],
)
def signs(x: Array):
    return np.sign(x), x > 0


@shape_rule(signs)
def _(x):
    if x.ndim == 0:
        raise IRError("x needs an axis")
    return x, x.astype(DType.bool)


@primitive(
    name="my.filled", like="x", lacks={"derivative": "it is constant", "samples": "none are needed"}
)
def filled(
    x: ArrayShape,
    offset: Array | None = None,
    *,
    negate: bool = False,
    count: int = 1,
    value: float = 1.0,
    label: str = "",
    mode: Literal["sum", "max"] = "sum",
    terms: tuple[int, ...] = (0,),
    dtype: DType = DType.float64,
) -> Array:
    total = (
        count * value + len(label) + {"sum": sum, "max": max}[mode](terms) + dtype.numpy.itemsize
    )
    return np.full(x.shape, -total if negate else total, x.dtype) + (
        0 if offset is None else offset
    )


calls = []


@primitive(
    name="my.logged", like="x", effects=True, lacks={"derivative": "it logs", "samples": "it logs"}
)
def logged(x: Array) -> Array:
    calls.append(x.copy())
    return x


@composite(
    name="my.shifted", samples=[sample(real(2), real(2), None), sample(real(2), real(2), real(2))]
)
def shifted(x: Value, like: Shape, bias: Value | None = None) -> Value:
    wide = pd.expand_as(x, like)
    return wide if bias is None else wide + bias


@rule(lambda x, y: times(twice(x), y), when=lambda y: constant(y) is None, single_use=True)
def twice_last(x, y):
    return twice(times(x, y))


@rule(pd.softmax)
def through_log(op):
    return pd.exp(pd.log_softmax(op.operands[0], axis=op.params["axis"]))


my_rules = rewrite_pass("my-rules", [twice_last, through_log], doc="Two rules.")


@define_pass("my-count", kind="check")
def count(
    program,
    *,
    ops: Names = (),
    loud: bool = False,
    least: int = 0,
    ratio: float = 1.0,
    label: str = "ops",
):
    """Count some ops."""
    found = [op for op in program.walk() if op.name in ops]
    if len(found) < least:
        raise next(program.walk()).error("too few")
    if loud:
        remark(f"{len(found) * ratio} {label}", found[0].location)
