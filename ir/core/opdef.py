"""The definition of a kind of op, and the registry of all of them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import attrs

from irtool.ir.core.attributes import FLOAT32, FLOAT64, NUMBER, Attribute, format_attribute
from irtool.ir.core.diagnostics import IRError
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.signature import REQUIRED, AttributeSpec, Form, Operand
from irtool.ir.core.types import DType

if TYPE_CHECKING:
    from irtool.ir.core.builder import Builder
    from irtool.ir.ops.samples import Sample

Function = Callable[..., Any]

active_builder: ContextVar[Builder | None] = ContextVar("builder", default=None)


class Params(dict[str, Any]):
    """An op's attributes as its rules see them. Equal ones are one object, and so a cheap key."""

    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)


@attrs.frozen
class VjpRule:
    """Gives the cotangents of the operands `wrt` from those of the results `takes`."""

    function: Function
    wrt: tuple[int, ...]
    takes: frozenset[int] | None  # None: all of any number, as the list `out_grads`
    op: OpDef | None = None  # Paddle's `X_grad`, if the rule is one
    derived: bool = False  # it only differentiates the body
    dense: bool = True  # a zero cotangent is passed as zeros, and not as None


@attrs.define(eq=False, slots=False, kw_only=True, repr=False)
class OpDef:
    """All that irtool knows about one kind of op. Calling it builds the op and gives its first result."""

    name: str
    doc: str = ""
    known: bool = True
    origin: OpDef | None = None  # what it was generated from

    # Signature.
    operands: tuple[Operand, ...] = ()
    variadic: bool = False  # the last operand stands for any number of them
    attributes: tuple[AttributeSpec, ...] = ()
    results: tuple[str, ...] | None = ("out",)  # None: any number
    internal: frozenset[str] = frozenset()  # results that exist for the backward pass only
    optional_results: bool = False  # results that nobody wants are left out

    # Types.
    dtypes: Mapping[
        tuple[int, ...], frozenset[DType]
    ] = {}  # groups of operands that share one of these dtypes
    like: tuple[
        tuple[int, ...], ...
    ] = ()  # for each result, the operands whose broadcast shape it has
    shape_rule: Function | None = None
    contents_rule: Function | None = None

    # Meaning.
    kernel: Function | None = None
    body: Function | None = None
    widen: bool = False  # the body works in float32 on half-precision operands
    moves: bool = False  # the kernel only rearranges elements
    commutative: bool = False
    lowering: Function | None = (
        None  # for an op, or a use of it, that Paddle lacks: how to say it to Paddle
    )

    # Effects.
    effects: bool | Callable[[Operation], bool] = False
    aliases: Mapping[int, int] = {}  # result -> the operand that is the same tensor
    writes: int | Callable[[Operation], int] = 0
    reshapes: bool = False  # the write may change the tensor's type
    mistyped: bool = False  # Paddle may print a wrong dtype for a result
    functional: OpDef | None = None
    state: Callable[[Operation], object] | None = None  # the stack that it reads or changes
    input_name: str | None = (
        None  # the attribute that names the input or output which the op stands for
    )
    output_name: str | None = None

    # Control flow.
    control: Literal["branch", "loop"] | None = None
    region_count: int = 0
    terminator: bool = False

    # Derivatives.
    vjp_rules: list[VjpRule] = attrs.Factory(list)
    jvp_rule: Function | None = None
    linear: tuple[int, ...] = ()
    bilinear: tuple[int, ...] = ()
    flows: Callable[[Operation], Iterable[tuple[object, object]]] | None = None
    backward: Function | None = (
        None  # for regions and stacks: rules that drive the differentiation themselves
    )
    forward: Function | None = None

    # Tests.
    samples: Sequence[Sample] = ()
    lacks: Mapping[str, str] = {}  # facet -> why the op has none

    _bound: dict[Any, Params] = attrs.Factory(dict)

    def __repr__(self) -> str:
        return self.name

    def __call__(self, /, *operands: Any, **attributes: Any) -> Value:
        return current_builder().call(self, operands, attributes).results[0]

    def all(self, /, *operands: Any, **attributes: Any) -> tuple[Value, ...]:
        """Build the op, and give all its results."""
        return current_builder().call(self, operands, attributes).results

    def operand(self, index: int) -> Operand:
        if index < len(self.operands):
            return self.operands[index]
        return self.operands[-1] if self.variadic else Operand(f"operand {index}", Form.ANY)

    @cached_property
    def operand_index(self) -> dict[str, int]:
        return {operand.name: index for index, operand in enumerate(self.operands)}

    def indices(self, names: str) -> tuple[int, ...]:
        try:
            return tuple(self.operand_index[name] for name in names.split())
        except KeyError as missing:
            raise TypeError(f"{self.name} has no operand {missing}") from None

    @cached_property
    def mutated(self) -> Container[int]:
        """The operands that it may overwrite or alias."""
        if not self.known and self.name.endswith("_"):
            return range(1 << 30)
        return frozenset(self.aliases.values())

    @cached_property
    def _holds_floats(self) -> bool:
        return any(
            (spec.kind.item or spec.kind) in (FLOAT32, FLOAT64, NUMBER) for spec in self.attributes
        )

    def bind(self, attributes: Mapping[str, Attribute]) -> Params:
        given = tuple([attributes.get(spec.name, spec.default) for spec in self.attributes])
        key = repr(given) if self._holds_floats else given  # 0.0 == -0.0, and nan != nan
        params = self._bound.get(key)
        if params is None:
            params = Params(
                (spec.parameter, _convert(spec, value))
                for spec, value in zip(self.attributes, given)
            )
            remember(self._bound, key, params)
        return params


def _convert(spec: AttributeSpec, value: Any) -> Any:
    if value is REQUIRED:
        raise IRError(f"the attribute '{spec.name}' is missing")
    try:
        return None if value is None else spec.kind.convert(value)
    except (ValueError, OverflowError):
        shown = format_attribute(value)[:80]
        raise IRError(
            f"the attribute '{spec.name}' is {shown}, but must be {spec.kind.description}"
        ) from None


def remember(cache: dict[Any, Any], key: object, value: object) -> None:
    """Store in a cache that cannot grow without bound in a long-lived process."""
    if len(cache) >= 1 << 15:
        cache.clear()
    cache[key] = value


def current_builder() -> Builder:
    builder = active_builder.get()
    if builder is None:
        raise RuntimeError(
            "there is no place to put the op: build it inside `with Builder.before(op):` or the like"
        )
    return builder
