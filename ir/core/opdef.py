"""The definition of a kind of op: a name, a signature and traits. It never changes."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

from irtool.ir.core.attributes import Attribute, format_attribute
from irtool.ir.core.describing import OfInstances, documentation, python_signature
from irtool.ir.core.diagnostics import IRError, NotStaticError
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.signature import REQUIRED, AttributeSpec, Form, Operand, Role
from irtool.ir.core.traits import (
    Aliasing,
    Bilinear,
    Effects,
    GeneratedFrom,
    InPlaceOf,
    Input,
    InternalResults,
    Linear,
    Output,
    ShapedLike,
    Terminator,
    Trait,
    Unknown,
    UsesStack,
)
from irtool.ir.core.types import Type

if TYPE_CHECKING:
    from irtool.ir.core.builder import Builder

Function = Callable[..., Any]
Wanted = tuple[bool, ...] | None
"""For each result, whether it is computed. None means all."""
T = TypeVar("T", bound=Trait)

active_builder: ContextVar[Builder | None] = ContextVar("builder", default=None)


class Params(dict[str, Any]):
    """An op's attributes as its rules see them. Equal ones are one object, and so a cheap key."""

    __slots__ = ()
    __hash__ = object.__hash__  # type: ignore[assignment]


def _derived(compute: Callable[[OpDef], Any]) -> Any:
    """A field that follows from those above it. Python reads one faster than a cached property."""
    return attrs.field(init=False, default=attrs.Factory(compute, takes_self=True))


def _of_trait(kind: type[Trait], field: str, default: Any = None) -> Any:
    """A field of a trait, or `default` for an op that does not have the trait."""
    return _derived(lambda self: getattr(self.trait(kind), field, default))


def _mutated(definition: OpDef) -> Container[int]:
    if not definition.known and definition.name.endswith("_"):
        return range(1 << 30)
    return frozenset(definition.aliases.values())


@attrs.frozen(eq=False, slots=False, kw_only=True, repr=False)
class OpDef:
    """One kind of op. Calling it builds the op and gives its first result, if it has any."""

    name: str
    doc: str = ""
    operands: tuple[Operand, ...] = ()
    variadic: bool = False  # the last operand stands for any number of them
    attributes: tuple[AttributeSpec, ...] = ()
    results: tuple[str, ...] | None = ("out",)  # None: any number
    traits: tuple[Trait, ...] = ()

    _bound: dict[Any, Params] = _derived(lambda _: {})
    _traits_by_kind: dict[type, Any] = _derived(
        lambda self: {kind: trait for trait in self.traits for kind in type(trait).__mro__}
    )

    # Short forms of the questions that are asked of nearly every op.

    has: Callable[[type[Trait]], bool] = _derived(lambda self: self._traits_by_kind.__contains__)
    known: bool = _derived(lambda self: not self.has(Unknown))
    operand_index: dict[str, int] = _derived(
        lambda self: {operand.name: index for index, operand in enumerate(self.operands)}
    )
    reads_all_data: bool = _derived(
        lambda self: all(map(self.reads_data, range(len(self.operands))))
    )
    origin: OpDef | None = _of_trait(GeneratedFrom, "op")
    functional: OpDef | None = _of_trait(InPlaceOf, "op")
    """`X`, if this is its in-place form `X_`."""
    out_of_place: OpDef = _derived(lambda self: self.functional or self)
    """The op whose rules apply: `X` for both `X` and `X_`."""
    effects: Effects | None = _derived(lambda self: self.trait(Effects))
    aliasing: Aliasing | None = _derived(lambda self: self.trait(Aliasing))
    aliases: Mapping[int, int] = _of_trait(Aliasing, "operand_of_result", {})
    """For each result that is the same tensor as an operand, that operand."""
    mutated: Container[int] = _derived(_mutated)
    """The operands that it may overwrite or alias."""
    only_reads: bool = _derived(
        lambda self: not (self.mutated or self.variadic or self.has(UsesStack))
    )
    """Is a use of an operand just a read, and no write, part of a vec or use of a stack?"""
    like: tuple[tuple[int, ...], ...] = _of_trait(ShapedLike, "groups", ())
    linear: tuple[int, ...] = _of_trait(Linear, "operands", ())
    bilinear: tuple[int, ...] = _of_trait(Bilinear, "operands", ())
    internal: frozenset[str] = _of_trait(InternalResults, "names", frozenset())
    input_name: str | None = _of_trait(Input, "attribute")
    """The attribute that names the input which the op stands for."""
    output_name: str | None = _of_trait(Output, "attribute")
    is_interface: bool = _derived(lambda self: self.has(Input) or self.has(Output))
    terminator: bool = _derived(lambda self: self.has(Terminator))

    __signature__ = OfInstances(python_signature)
    __doc__ = OfInstances(documentation, __doc__)

    def __init_subclass__(cls) -> None:
        cls.__doc__ = OfInstances(documentation, cls.__doc__)  # type: ignore[assignment]

    def __repr__(self) -> str:
        return self.name

    def __call__(self, /, *operands: Any, **attributes: Any) -> Value:
        results = current_builder().call(self, operands, attributes).results
        return results[0] if results else None  # type: ignore[return-value]

    def all(self, /, *operands: Any, **attributes: Any) -> tuple[Value, ...]:
        """Build the op, and give all its results."""
        return current_builder().call(self, operands, attributes).results

    # Types. `ir.ops` overrides these for the ops that it defines.

    def result_types(
        self, params: Params, operands: Sequence[Value | None], wanted: Wanted
    ) -> Sequence[Type]:
        """The types of an op that is about to be built."""
        raise NotStaticError("its result types cannot be inferred")

    def types_of(self, op: Operation) -> Sequence[Type]:
        """The types that the results of `op` should have. NotStaticError if only a run can tell."""
        return self.result_types(op.params, op.operands, op.wanted)

    def verified_by(self, op: Operation) -> tuple[object, ...] | None:
        """What decides whether a use is valid, besides its attributes and types.

        None if that depends on the ops around it.
        """
        return None

    # The signature.

    def operand(self, index: int) -> Operand:
        if index < len(self.operands):
            return self.operands[index]
        return self.operands[-1] if self.variadic else Operand(f"operand {index}", Form.ANY)

    def reads_data(self, index: int) -> bool:
        """May it read more than the shape of this operand?"""
        return self.operand(index).role is not Role.SHAPE

    def indices(self, names: str) -> tuple[int, ...]:
        """The positions of the operands that are named in a string such as "x y"."""
        try:
            return tuple(self.operand_index[name] for name in names.split())
        except KeyError as missing:
            raise TypeError(f"{self.name} has no operand {missing}") from None

    def bind(self, attributes: Mapping[str, Attribute]) -> Params:
        """The declared attributes: checked, converted, and with defaults filled in."""
        given = tuple([attributes.get(spec.name, spec.default) for spec in self.attributes])
        key = _exact_key(given)
        params = self._bound.get(key)
        if params is None:
            converted = tuple(map(_convert, self.attributes, given))
            params = Params(zip([spec.parameter for spec in self.attributes], converted))
            # Two spellings of one value, such as the axes 1 and 1.0, share their Params.
            params = self._bound.setdefault(_exact_key(converted), params)
            remember(self._bound, key, params)
        return params

    def trait(self, kind: type[T]) -> T | None:
        found: T | None = self._traits_by_kind.get(kind)
        return found


def _convert(spec: AttributeSpec, value: Any) -> Any:
    if value is REQUIRED:
        raise IRError(f"the attribute '{spec.name}' is missing")
    try:
        return None if value is None else spec.kind.convert(value)
    except (ValueError, OverflowError):
        shown = format_attribute(value)[:80]
        message = f"the attribute '{spec.name}' is {shown}, but must be {spec.kind.description}"
        raise IRError(message) from None


def _exact_key(values: tuple[Any, ...]) -> tuple[object, ...]:
    """A key that tells True from 1, 0.0 from -0.0, and a Verbatim from the word that it spells."""
    return (repr(values), *map(type, values))


def remember(cache: dict[Any, Any], key: object, value: object) -> None:
    """Store in a cache that cannot grow without bound in a long-lived process."""
    if len(cache) >= 1 << 15:
        cache.clear()
    cache[key] = value


def current_builder() -> Builder:
    builder = active_builder.get()
    if builder is None:
        advice = "build it inside `with Builder.before(op):` or the like"
        raise RuntimeError(f"there is no place to put the op: {advice}")
    return builder
