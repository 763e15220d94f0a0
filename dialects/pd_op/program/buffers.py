"""Ops that order a device's streams, or that lay several tensors in one buffer.

irtool runs ops one after the other, and gives each result its own memory. So a wait does nothing,
and a buffer is a copy, which is right as long as nothing writes to it.
"""

from collections.abc import Mapping
from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import raveled
from irtool.dialects.pd_op.support.formulas import count, full_like
from irtool.dialects.pd_op.support.partial import REFUSALS
from irtool.ir import (
    DType,
    Float32,
    Int64,
    Int64s,
    NotStaticError,
    Value,
    Values,
    composite,
    given,
    in_place,
    real,
    require,
    sample,
    variant,
)
from irtool.ir.core.traits import MisprintedDtype, SharesMemory

_ALIGNED_BY_DEVICE = "its layout depends on the device, whose alignment it does not state"
_PAIR = [given([[1, 2], [3, 4]], "float32"), given([5, 6, 7], "float32")]


@composite(like="x", linear="x", samples=[sample(real(2))])
def nop(x: Value) -> Value:
    """Its operand, which Paddle's executor keeps alive up to here."""
    return pd.assign(x)


sync_calc_stream = variant(nop, "sync_calc_stream", doc="Its operand, once it has been computed.")


@composite(linear="x", samples=[sample([real(2), real(1)])])
def sync_comm_stream(x: Values, *, ring_id: int = 0) -> list[Value]:
    """Its operands, once a ring's communication has ended."""
    return [pd.assign(part) for part in x]


for _op in (nop, sync_calc_stream, sync_comm_stream):
    in_place(_op, writes=0, doc=f"`{_op.name}`, whose result is another name for its operand.")


@composite(
    linear="input",
    traits=[SharesMemory((0,))],
    samples=[sample(real(4, 2), begin_idx=1, end_idx=3)],
)
def view_slice(input: Value, *, begin_idx: Int64, end_idx: Int64) -> Value:
    """input[begin_idx:end_idx], which in Paddle is a view."""
    require(input.ndim, "the input must have an axis")
    fits = 0 <= begin_idx < end_idx and (end_idx <= input.shape[0] or input.shape[0] == -1)
    require(fits, f"{input.type} has no rows from {begin_idx} to {end_idx}")
    return pd.slice(input, [begin_idx], [end_idx], axes=[0])


@composite(
    results="output fused_output",
    traits=[SharesMemory(), MisprintedDtype()],  # Paddle infers the buffer's size only as it runs
    lacks={"derivative": "it moves parameters and gradients, outside the backward pass"},
    samples=[
        sample(_PAIR, dtype=DType.float32, copy_data=True, use_align=False),
        sample(_PAIR, dtype=DType.float32, set_constant=True, constant=1.5, align_size=16),
    ],
)
def coalesce_tensor(
    input: Values,
    *,
    dtype: DType,
    copy_data: bool = False,
    set_constant: bool = False,
    persist_output: bool = False,
    constant: Float32 = 0.0,
    use_align: bool = True,
    align_size: int = -1,
    size_of_dtype: int = -1,
    concated_shapes: Int64s = (),
    concated_ranks: Int64s = (),
) -> tuple[list[Value], Value]:
    """Tensors like the inputs, and a buffer in which they lie end to end.

    Each takes a multiple of `align_size` bytes. What Paddle leaves uninitialized is 0.
    """
    require(input, "there are no tensors")
    require(not use_align or align_size > 0, _ALIGNED_BY_DEVICE)
    width = dtype.numpy.itemsize if size_of_dtype == -1 else size_of_dtype
    fill = constant if set_constant and not copy_data else 0
    keeps_data = copy_data or (persist_output and not set_constant)
    outputs = [pd.cast(x, dtype=dtype) if keeps_data else full_like(x, fill, dtype) for x in input]
    pieces = []
    for x in outputs:
        pieces.append(raveled(x))
        if use_align:
            gap = -(count(x, range(x.ndim)) * width) % align_size // width
            pieces.append(pd.full_with_tensor(float(fill), [gap], dtype=dtype))
    return outputs, pd.concat(pieces)


@REFUSALS.define(coalesce_tensor, in_place(coalesce_tensor))
def _unstated_alignment(given: Mapping[str, Any]) -> str | None:
    is_stated = isinstance(given.get("align_size"), int) and given["align_size"] > 0
    return _ALIGNED_BY_DEVICE if given.get("use_align", True) and not is_stated else None


@composite(results="", effects=True, lacks={"samples": "it cannot be run"})
def share_var(*tensors: Value) -> tuple[()]:
    """Paddle's executor keeps all its operands in one variable. irtool cannot run it."""
    # Not among the refusals: a run leaves out an unknown op that no output depends on.
    raise NotStaticError(
        "its operands are one variable throughout the program, so what each holds depends on"
        " how Paddle's executor lays out and orders the writes"
    )
