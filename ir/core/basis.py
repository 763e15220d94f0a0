"""The few ops that generic code must be able to build, as an interface that a dialect implements.

This is why `ir` names no op. The implementation is the module `dialects.basis`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from irtool.ir.core.graph import Operation, Value
    from irtool.ir.core.signature import Array
    from irtool.ir.core.types import DType, Type


class Basis(Protocol):
    def operator(self, symbol: str, *operands: Any) -> Value:
        """The op behind a Python operator, such as "+" or "neg"."""

    def method(self, name: str) -> Callable[..., Any]:
        """What a method of a value does, as a function of that value."""

    def subscript(self, x: Any, key: Any) -> Value:
        """`x[key]` for a tensor."""

    def scalar(self, value: Any, dtype: DType) -> Value:
        """A constant of rank 0."""

    def tensor(self, data: Array) -> Value:
        """A constant with the elements, shape and dtype of an array."""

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

    def element(self, vec: Value, position: int) -> Value:
        """One element of a vec."""

    def packed(self, vec: Value) -> list[Value] | None:
        """The values that a vec was made of, if `pack` made it."""

    def element_source(self, value: Value) -> tuple[Value, int] | None:
        """The vec that a value was taken from, and its position there."""

    def terminate(self, values: Sequence[Value]) -> Operation:
        """End a region."""

    def input(self, name: str, type: Type, stop_gradient: bool) -> Value:
        """Declare an input of the program."""

    def parameter(self, name: str, type: Type, stop_gradient: bool) -> Value:
        """Declare an input that holds a weight."""

    def output(self, name: str, value: Value, position: int) -> Value:
        """Mark an output of the program."""


_implementation: Basis


def set_basis(implementation: Basis) -> None:
    global _implementation
    _implementation = implementation


def basis() -> Basis:
    return _implementation
