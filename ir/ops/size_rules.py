"""Shape rules that do plain arithmetic on sizes, for numbers and symbols alike.

Type inference calls such a rule with a fresh symbol for each -1, and turns the symbols in its
results back into -1. The analysis of sizes calls it with the operands' real expressions.
"""

from collections.abc import Callable, Iterator
from typing import Any

from irtool.ir.core.limits import MAX_RANK
from irtool.ir.core.opdef import Function, OpDef
from irtool.ir.core.sizes import fresh_size, is_symbolic
from irtool.ir.core.types import INDEX, Dims, TensorType, Type, VecType, tensors
from irtool.ir.ops.tables import SHAPE_RULES, F, NamedRules

ELEMENT_RULES = NamedRules("element rule")
"""The elements of a small tensor of integers, such as a shape, as numbers and symbolic sizes.

An operand comes as an array of those, or as its shape if only that is read. The rule may give
None if it cannot tell. An op that only moves elements needs no rule.
"""


class SizeRule:
    """A function of symbolic types, as an ordinary shape rule."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.__code__ = function.__code__  # names what it asks for

    def __call__(self, /, *operands: Any, **attributes: Any) -> Any:
        found = self.function(*map(_with_symbols, operands), **attributes)
        if isinstance(found, Type):
            return _without_symbols(found)
        return list(map(_without_symbols, found))


def size_rule(*definitions: OpDef) -> Callable[[F], F]:
    """As `shape_rule`, but a size or a listed integer that only a run will tell is a symbol.

    The rule gives -1 for a size that depends on data.
    """

    def attach(function: F) -> F:
        SHAPE_RULES.define(*definitions)(SizeRule(function))
        return function

    return attach


def holds_sizes(type: Type) -> bool:
    """Could it be a shape, or a part of one?"""
    parts = tensors(type)
    if not (parts and type.static and all(part.dtype in INDEX for part in parts)):
        return False
    return sum(part.size for part in parts) <= MAX_RANK


def with_shapes(type: Type, shapes: Iterator[Dims | None]) -> Type:
    """The type with the next of `shapes` for each tensor in it."""
    if isinstance(type, VecType):
        return VecType([with_shapes(element, shapes) for element in type.elements])
    return type.like(next(shapes)) if isinstance(type, TensorType) else type


def _with_symbols(argument: Any) -> Any:
    if isinstance(argument, TensorType) and argument.dims and not argument.static:
        return argument.like([fresh_size() if n == -1 else n for n in argument.dims])
    if isinstance(argument, list):
        return list(map(_with_symbols, argument))
    if isinstance(argument, tuple):
        return tuple(fresh_size(signed=True) if n is None else n for n in argument)
    return argument


def _without_symbols(type: Type) -> Type:
    if isinstance(type, VecType):
        return VecType(map(_without_symbols, type.elements))
    if isinstance(type, TensorType) and type.dims and not type.static:
        return type.like([-1 if is_symbolic(n) else n for n in type.dims])
    return type
