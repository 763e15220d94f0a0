"""Ops that show or check tensors as a program runs."""

import math
import sys
from collections import Counter
from typing import Literal
from weakref import WeakKeyDictionary

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import raveled
from irtool.dialects.pd_op.support.formulas import cast, detach
from irtool.ir import (
    BOOL,
    FLOAT,
    Array,
    Arrays,
    DType,
    Int64,
    IRError,
    OpDef,
    Operation,
    Value,
    composite,
    given,
    jvp_rule,
    primitive,
    real,
    require,
    sample,
    vjp_rule,
)
from irtool.ir.core.traits import ChecksValues
from irtool.ir.interpreter.machine import Machine

Phase = Literal["FORWARD", "BACKWARD", "BOTH"]

_times_printed: WeakKeyDictionary[Machine, Counter[Operation]] = WeakKeyDictionary()


def _summary(x: Array, summarize: int) -> str:
    """The first elements, or all if `summarize` is negative."""
    shown = x.flat[: None if summarize < 0 else summarize]
    return f"[{' '.join(map(str, shown))}{' ...' if shown.size < x.size else ''}]"


@primitive(
    name="assert",
    results="",
    dtypes={"cond": BOOL},
    effects=True,
    traits=[ChecksValues()],
    lacks={"samples": "it has no result; the samples of check_numerics use it"},
)
def assert_(cond: Array, data: Arrays, *, summarize: Int64 = -1) -> None:
    """Stop the run with an error that shows `data`, unless the condition holds."""
    require(cond.size == 1, f"the condition has shape {list(cond.shape)}, but must be one bool")
    if not cond.item():
        shown = ", ".join(_summary(x, summarize) for x in data)
        raise IRError(
            f"a requirement does not hold for {shown}" if data else "the condition is false"
        )


def require_all(holds: Value, x: Value) -> None:
    """Stop the run unless a condition holds throughout, and show x where it does not."""
    assert_.all(pd.all(holds), [pd.masked_select(raveled(x), raveled(~holds))], summarize=5)


@primitive(
    name="print",
    like="x",
    effects=True,
    samples=[sample(real(2), first_n=1, print_phase="FORWARD")],
)
def print_(
    x: Array,
    *,
    first_n: int = -1,
    message: str = "",
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_layout: bool = True,
    print_tensor_lod: bool = True,
    print_phase: Phase = "BOTH",
    is_forward: bool = True,
    op: Operation,
    machine: Machine,
) -> Array:
    """A copy. It is shown on standard error: each time, or `first_n` times if that is positive."""
    counts = _times_printed.setdefault(machine, Counter())
    counts[op] += 1
    if print_phase == ("BACKWARD" if is_forward else "FORWARD") or 0 < first_n < counts[op]:
        return x
    parts = [
        message,
        "" if is_forward else "(gradient)",
        (op.result.name or "") if print_tensor_name else "",
        str(op.result.dtype) if print_tensor_type else "",
        f"shape {list(x.shape)}" if print_tensor_shape else "",
        _summary(x, summarize),
    ]
    print(*filter(None, parts), file=sys.stderr)
    return x


@vjp_rule(print_, "x")
def _print_gradient(out_grad: Value, *, op: Operation) -> Value:
    if op.params["print_phase"] == "FORWARD":
        return out_grad
    return print_(out_grad, **{**op.params, "is_forward": False})


@jvp_rule(print_)
def _print_tangent(x_tangent: Value) -> Value:
    return x_tangent


@composite(
    results="stats values",
    dtypes={"tensor": FLOAT},
    effects=lambda op: op.params["check_nan_inf_level"] == 0,
    samples=[
        sample(given([1.0, 0.0, -2.0])),
        sample(given([1.0, math.inf, math.nan], "float32"), check_nan_inf_level=1),
    ],
    traits=[ChecksValues()],
    lacks={"derivative": "its results are for inspection"},
)
def check_numerics(
    tensor: Value,
    *,
    op_type: str = "",
    var_name: str = "",
    check_nan_inf_level: int = 0,
    stack_height_limit: int = -1,
    output_dir: str = "",
) -> tuple[Value, Value]:
    """The numbers of NaNs, infinities and zeros; and the maximum, the minimum and the mean.

    At level 0, a NaN or an infinity stops the run. Nothing is written to `output_dir`.
    """
    x = raveled(detach(tensor))
    if check_nan_inf_level == 0:
        require_all(pd.isfinite(x), x)
    kinds = (pd.isnan(x), pd.isinf(x), pd.equal(x, 0))
    stats = pd.stack([pd.sum(cast(kind, DType.int64)) for kind in kinds])

    def extreme(reduce: OpDef, neutral: float) -> Value:
        numbers = pd.where(pd.isnan(x), neutral, x)
        return reduce(pd.concat([numbers, pd.full(shape=[1], value=neutral, dtype=x.dtype)]))

    values = [extreme(pd.max, -math.inf), extreme(pd.min, math.inf), pd.mean(x, [])]
    return stats, cast(pd.stack(values), DType.float32)
