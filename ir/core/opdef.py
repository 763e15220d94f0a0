"""The definition of a kind of op: a name, a signature and traits. It never changes."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

from irtool.ir.core import traits
from irtool.ir.core.attributes import Attribute, format_attribute
from irtool.ir.core.describing import OfInstances, documentation, python_signature
from irtool.ir.core.diagnostics import IRError, NotStaticError
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.signature import REQUIRED, AttributeSpec, Form, Operand, Role
from irtool.ir.core.traits import Aliasing, Effects, Trait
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


@attrs.frozen(eq=False, slots=False, kw_only=True, repr=False)
class OpDef:
    """One kind of op. Calling it builds the op and gives its first result."""

    name: str
    doc: str = ""
    operands: tuple[Operand, ...] = ()
    variadic: bool = False  # the last operand stands for any number of them
    attributes: tuple[AttributeSpec, ...] = ()
    results: tuple[str, ...] | None = ("out",)  # None: any number
    traits: tuple[Trait, ...] = ()

    __signature__ = OfInstances(python_signature)
    __doc__ = OfInstances(documentation, __doc__)

    def __init_subclass__(cls) -> None:
        cls.__doc__ = OfInstances(documentation, cls.__doc__)  # type: ignore[assignment]

    def __repr__(self) -> str:
        return self.name

    def __call__(self, /, *operands: Any, **attributes: Any) -> Value:
        return current_builder().call(self, operands, attributes).results[0]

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

    @cached_property
    def reads_all_data(self) -> bool:
        return all(operand.role is not Role.SHAPE for operand in self.operands)

    @cached_property
    def operand_index(self) -> dict[str, int]:
        return {operand.name: index for index, operand in enumerate(self.operands)}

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

    @cached_property
    def _bound(self) -> dict[Any, Params]:
        return {}

    # Traits.

    @cached_property
    def has(self) -> Callable[[type[Trait]], bool]:
        """`has(kind)`: the dictionary's own method, since this is asked very often."""
        return self._traits_by_kind.__contains__

    def trait(self, kind: type[T]) -> T | None:
        found: T | None = self._traits_by_kind.get(kind)
        return found

    @cached_property
    def _traits_by_kind(self) -> dict[type, Any]:
        return {kind: trait for trait in self.traits for kind in type(trait).__mro__}

    # Short forms of the questions about traits that are asked of nearly every op.

    @cached_property
    def known(self) -> bool:
        return not self.has(traits.Unknown)

    @cached_property
    def origin(self) -> OpDef | None:
        """What it was generated from."""
        return trait.op if (trait := self.trait(traits.GeneratedFrom)) else None

    @cached_property
    def functional(self) -> OpDef | None:
        """`X`, if this is its in-place form `X_`."""
        return trait.op if (trait := self.trait(traits.InPlaceOf)) else None

    @cached_property
    def out_of_place(self) -> OpDef:
        """The op whose rules apply: `X` for both `X` and `X_`."""
        return self.functional or self

    @cached_property
    def effects(self) -> Effects | None:
        return self.trait(Effects)

    @cached_property
    def aliasing(self) -> Aliasing | None:
        return self.trait(Aliasing)

    @cached_property
    def aliases(self) -> Mapping[int, int]:
        """For each result that is the same tensor as an operand, that operand."""
        return self.aliasing.operand_of_result if self.aliasing else {}

    @cached_property
    def mutated(self) -> Container[int]:
        """The operands that it may overwrite or alias."""
        if not self.known and self.name.endswith("_"):
            return range(1 << 30)
        return frozenset(self.aliases.values())

    @cached_property
    def only_reads(self) -> bool:
        """Is a use of an operand just a read, and no write, part of a vec or use of a stack?"""
        return not (self.mutated or self.variadic or self.has(traits.UsesStack))

    @cached_property
    def like(self) -> tuple[tuple[int, ...], ...]:
        return trait.groups if (trait := self.trait(traits.ShapedLike)) else ()

    @cached_property
    def linear(self) -> tuple[int, ...]:
        return trait.operands if (trait := self.trait(traits.Linear)) else ()

    @cached_property
    def bilinear(self) -> tuple[int, ...]:
        return trait.operands if (trait := self.trait(traits.Bilinear)) else ()

    @cached_property
    def internal(self) -> frozenset[str]:
        return trait.names if (trait := self.trait(traits.InternalResults)) else frozenset()

    @cached_property
    def input_name(self) -> str | None:
        """The attribute that names the input which the op stands for."""
        return trait.attribute if (trait := self.trait(traits.Input)) else None

    @cached_property
    def output_name(self) -> str | None:
        return trait.attribute if (trait := self.trait(traits.Output)) else None

    @cached_property
    def is_interface(self) -> bool:
        """Does it declare an input of the program, or mark an output?"""
        return self.has(traits.Input) or self.has(traits.Output)

    @cached_property
    def terminator(self) -> bool:
        return self.has(traits.Terminator)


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
