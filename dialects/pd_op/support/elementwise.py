"""Defining elementwise ops. The Jacobian is diagonal, so one formula serves both modes.

A derivative is `lambda g, x, out: ...`, with whichever operands, result and attributes it reads.
It returns `g` times the partial derivative: a tuple of them if there are several operands, with
None for a zero. For complex operands, reverse mode conjugates it (see `autodiff.conjugation`).
"""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any, Unpack

import numpy as np

from irtool.dialects.pd_op.support.formulas import cast, full_like, rebroadcast, unbroadcast
from irtool.ir import (
    ANY,
    FLOAT,
    NUMERIC,
    Array,
    DType,
    OpDef,
    Value,
    double_gradient,
    gradient,
    jvp_rule,
    primitive,
    real,
    sample,
    scratch,
    vjp_rule,
)
from irtool.ir.autodiff.conjugation import adjoint, is_adjoint
from irtool.ir.autodiff.rules import refining_rule
from irtool.ir.core.attributes import one_of
from irtool.ir.core.opdef import Function
from irtool.ir.core.signature import AttributeSpec, Operand, Role, call, named_function, parameters
from irtool.ir.core.traits import SharedDtypes
from irtool.ir.interpreter.ufuncs import FLOATS_AND_INDICES, is_ufunc
from irtool.ir.ops.define import Options
from irtool.ir.ops.precision import widened
from irtool.ir.ops.tables import SHAPE_RULES


def unary(
    name: str,
    /,
    kernel: Function,
    derivative: Function | None = None,
    *,
    domain: tuple[float, float] = (-2.0, 2.0),
    second: str | None = None,
    **options: Unpack[Options],
) -> OpDef:
    """Define an op of one operand `x` from a ufunc, or from a function that may have attributes.

    Samples are drawn from `domain`. `second` is Paddle's signature for any `X_double_grad`.
    """
    if isinstance(ufunc := kernel, np.ufunc):
        kernel = lambda x: ufunc(x, out=scratch(x))  # noqa: E731
    low, high = domain
    samples = [
        sample(real(2, 3, low=low, high=high)),
        sample(real(low=low, high=high)),
        sample(real(0, 2)),
    ]
    defaults: Options = {"name": name, "like": "x", "dtypes": {"x": FLOAT}, "samples": samples}
    definition = _define(kernel, ufunc, defaults, options)
    if derivative:
        pointwise(definition, derivative, second=second)
    return definition


def binary(
    name: str,
    /,
    kernel: Function,
    derivative: Function | None = None,
    *,
    domain: tuple[float, float] = (-2.0, 2.0),
    second: str | None = None,
    legacy_axis: bool = False,
    **options: Unpack[Options],
) -> OpDef:
    """Define an op of two operands `x` and `y` that broadcast; otherwise as `unary`."""
    if isinstance(ufunc := kernel, np.ufunc):
        kernel = lambda x, y: ufunc(x, y, out=scratch(x, y))  # noqa: E731
    pairs = [((2, 3), (2, 3)), ((2, 1, 3), (2, 1)), ((3,), ()), ((0, 2), (2,))]
    samples = [
        sample(*(real(*shape, low=domain[0], high=domain[1]) for shape in pair)) for pair in pairs
    ]
    defaults: Options = {
        "name": name,
        "like": "x y",
        "dtypes": {"x y": NUMERIC},
        "samples": samples,
    }
    definition = _define(kernel, ufunc, defaults, options)
    if derivative:
        pointwise(definition, derivative, second=second, legacy_axis=legacy_axis)
    return definition


def _define(kernel: Function, ufunc: Function, defaults: Options, options: Options) -> OpDef:
    """`ufunc` is what the kernel was made from. If that is a ufunc, the interpreter is told."""
    common: Options = {"widen": True, "elementwise": True}
    definition = primitive(kernel, **(common | defaults | options))
    if isinstance(ufunc, np.ufunc):
        is_ufunc(definition, ufunc, FLOATS_AND_INDICES)
    return definition


def pointwise(
    definition: OpDef,
    derivative: Function,
    *,
    second: str | None = None,
    unused: str = "",
    without: str = "",
    legacy_axis: bool = False,
) -> OpDef:
    """Give an elementwise op, primitive or composite, its derivative, and define `X_grad`.

    `X_grad` takes what the formula reads, and the `unused` operands that Paddle's has besides.
    With several operands it takes them all, at least for their shapes. With `legacy_axis` it has
    Paddle's attribute `axis:-1`.
    """
    names = [definition.operands[index].name for index in definition.like[0]]
    read = parameters(derivative).positional[1:]
    roles = {name: Role.SHAPE for name in names if len(names) > 1}
    roles |= dict.fromkeys(unused.split(), Role.UNUSED) | dict.fromkeys(read, Role.DATA)
    saved = [name for name in (*names, "out") if name in roles]

    def terms(g: Value, given: dict[str, Any]) -> Sequence[Value | None]:
        params = {
            spec.parameter: given[spec.parameter]
            for spec in definition.attributes
            if spec.parameter in given
        }
        found = call(derivative, lambda name: given.get(name, g), params)
        return found if isinstance(found, tuple) else (found,)

    def reverse(out_grad: Value, **given: Any) -> tuple[Value | None, ...]:
        found = terms(out_grad, given)
        if len(names) == 1:
            return (full_like(out_grad, 0) if found[0] is None else found[0],)
        operands = [given[name] for name in names]
        return tuple(
            None if g is None else unbroadcast(g, x, *operands) for g, x in zip(found, operands)
        )

    def forward(**given: Any) -> Value | None:
        parts: dict[str, Value] = {}
        for index, name in enumerate(names):
            tangent = given[f"{name}_tangent"]
            if tangent is not None and (part := terms(tangent, given)[index]) is not None:
                parts[name] = part
        if not parts:
            return None
        total = cast(reduce(add, parts.values()), given["out"].dtype)
        if len(parts) == len(names):
            return total
        moved = given[next(iter(parts))]
        return rebroadcast(total, moved, given["out"], *(given[name] for name in names))

    operands = (
        *(Operand(name, role=roles[name]) for name in saved),
        Operand("out_grad", role=Role.SHAPE if derivative is flat else Role.DATA),
    )
    attributes = (AttributeSpec("axis", one_of((-1,)), -1),) if legacy_axis else ()
    rule = named_function(reverse, [*saved, "out_grad"], (), operands, attributes)
    if is_adjoint(derivative):
        adjoint(rule)
    options: Options = {}
    if len(names) == 1:
        taken = [operand.name for operand in operands]
        groups = taken if definition in SHAPE_RULES else [" ".join(taken)]
        dtypes = dict.fromkeys(groups, FLOAT | _dtypes_of(definition))
        options = {"like": taken[0], "dtypes": dtypes, "elementwise": True}
    grad = gradient(definition, " ".join(names), without=without, **options)(rule)
    jvp_rule(definition)(
        named_function(forward, [*names, "out", *(f"{name}_tangent" for name in names)])
    )
    if second:
        double_gradient(definition, second)
    return grad


def refine(definition: OpDef, derivative: Function) -> None:
    """Give a unary op a derivative that reads `x`, where the rounded `out` has lost the slope.

    Both modes use it. `X_grad` takes no `x`, so it keeps Paddle's formula.
    """

    def scaled(g: Value, x: Value, params: dict[str, Any]) -> Value:
        found = call(derivative, lambda name: widened(x if name == "x" else g), params)
        return cast(found, g.dtype)

    refining_rule(definition, "x")(lambda x, out_grad, **params: scaled(out_grad, x, params))
    jvp_rule(definition)(lambda x, x_tangent, **params: scaled(x_tangent, x, params))


def _dtypes_of(definition: OpDef) -> frozenset[DType]:
    """What the operand of a unary op may be."""
    shared = definition.trait(SharedDtypes)
    return shared.groups[0,] if shared else ANY


def flat(g: Value) -> None:
    """The derivative of a step function."""


def zero_derivative(definition: OpDef) -> None:
    """For a step function for which Paddle has no `X_grad`."""
    zeros = (None,) * len(definition.operands)
    vjp_rule(definition, " ".join(definition.operand_index))(lambda out_grad: zeros)


POSITIVE = (0.5, 2.5)
"""The domain of the samples of a function of positive numbers."""

# The two usual signatures of `X_double_grad`.
BY_X = "x grad_out grad_x_grad -> x grad_out"
BY_OUT = "out grad_out grad_x_grad -> out grad_out"


def least_exp_error(out_grad: Array) -> Array:
    """The error rule of a slope that ends in an exp. Paddle's gives no less than about the least
    normal float32, which is one rounding of 2^-103."""
    return np.asarray(abs(out_grad) * 2.0**-103)
