"""The few ops that generic code must be able to build, as an interface that a dialect implements.

This is why `ir` names no op. The implementation is the module `dialects.basis`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from irtool.ir.core.graph import Operation, Value
    from irtool.ir.core.types import DType, Type


class Basis(Protocol):
    def operator(self, symbol: str, *operands: Any) -> Value:
        """The op behind a Python operator, such as "+" or "neg"."""

    def scalar(self, value: Any, dtype: DType) -> Value:
        """A constant of rank 0."""

    def number(self, value: float) -> Value:
        """An operand that stands for one number."""

    def integers(self, entries: Sequence[int | Value]) -> Value:
        """An operand that stands for a list of integers."""

    def zeros_like(self, value: Value) -> Value:
        """Zeros, for a tensor, a vec or a tensor array."""

    def add(self, a: Value, b: Value) -> Value:
        """The sum of two tensors, vecs or tensor arrays."""

    def ranked_like(self, derivative: Value, value: Value) -> Value:
        """A derivative, with the rank of its value if it has lost its own."""

    def splat(self, value: Value) -> Any:
        """The one number that fills a constant, or None."""

    def cast(self, x: Value, dtype: DType) -> Value:
        """`x` in a dtype; `x` itself if it has that one."""

    def conjugate(self, x: Value) -> Value:
        """The complex conjugate of a tensor."""

    def pack(self, values: Sequence[Value]) -> Value:
        """A vec of some values."""

    def unpack(self, vec: Value) -> list[Value]:
        """The elements of a vec."""

    def terminate(self, values: Sequence[Value]) -> Operation:
        """End a region."""

    def input(self, name: str, type: Type, stop_gradient: bool) -> Value:
        """Declare an input of the program."""

    def output(self, name: str, value: Value, position: int) -> Value:
        """Mark an output of the program."""


_implementation: Basis


def set_basis(implementation: Basis) -> None:
    global _implementation
    _implementation = implementation


def basis() -> Basis:
    return _implementation
