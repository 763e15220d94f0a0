"""The few ops that generic code must be able to build. The dialects fill them in, so `ir` names no op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from irtool.ir.core.graph import Operation, Value
    from irtool.ir.core.types import DType, Type


class Basis:
    operators: Mapping[str, Callable[..., Value]]
    scalar: Callable[[Any, DType], Value]  # a constant of rank 0
    number: Callable[[float], Value]  # an operand that stands for one number
    integers: Callable[
        [Sequence[int | Value]], Value
    ]  # an operand that stands for a list of integers
    zeros_like: Callable[[Value], Value]  # these two take tensors, vecs and tensor arrays
    add: Callable[[Value, Value], Value]
    ranked_like: Callable[
        [Value, Value], Value
    ]  # a derivative, with the rank of its value if it has lost its own
    splat: Callable[[Value], Any]  # the one number that fills a constant, or None
    cast: Callable[[Value, DType], Value]
    pack: Callable[[Sequence[Value]], Value]
    unpack: Callable[[Value], list[Value]]
    terminate: Callable[[Sequence[Value]], Operation]
    input: Callable[[str, Type, bool], Value]  # name, type, stop_gradient
    output: Callable[[str, Value, int], Value]  # name, value, position


basis = Basis()
