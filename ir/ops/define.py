"""Defining an op: `primitive` from a NumPy kernel, and `composite` from a formula."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypedDict, Unpack, overload

import attrs

from irtool.ir.core import traits
from irtool.ir.core.graph import Operation
from irtool.ir.core.opdef import Function, OpDef
from irtool.ir.core.signature import AttributeSpec, parameters, read_attributes, read_operands
from irtool.ir.core.traits import Trait
from irtool.ir.core.types import DType
from irtool.ir.ops.inference import InferredOpDef
from irtool.ir.ops.registry import qualified, register, registry
from irtool.ir.ops.samples import Sample
from irtool.ir.ops.tables import (
    BODIES,
    FORMULAS,
    KERNELS,
    LACKS,
    SAMPLES,
    SHAPE_RULES,
    F,
    NamedRules,
    inherit_rules,
)


class Options(TypedDict, total=False):
    """What an op may declare beside its function. Operands and results are named as in "x y"."""

    name: str  # default: the function's, in the dialect pd_op
    doc: str  # default: the function's
    results: str | None  # default: "out"; None for any number
    inplace: bool  # also define `X_`, which overwrites the first operand
    samples: Sequence[Sample]
    lacks: Mapping[str, str]  # "samples" or "derivative" -> the reason
    traits: Sequence[Trait]
    # Short forms of the common traits, with names in the place of positions.
    internal: str  # InternalResults
    like: str  # ShapedLike; with no shape rule, the result has the dtype of the first
    dtypes: Mapping[str, frozenset[DType]]  # SharedDtypes
    linear: str  # Linear
    bilinear: str  # Bilinear
    commutative: bool  # Commutative
    elementwise: bool  # Elementwise
    moves: bool  # MovesElements
    exact: bool  # Exact
    widen: bool  # ComputesInFloat32
    effects: bool | Callable[[Operation], bool]  # Effects
    random: bool | Callable[[Operation], bool]  # Random
    aliases: Mapping[str, str]  # Aliasing: result -> the operand that it is
    writes: int | Callable[[Operation], int]  # Aliasing; default: 1
    reshapes: bool  # Retypes


_PLAIN_TRAITS: dict[str, Trait] = {
    "commutative": traits.Commutative(),
    "elementwise": traits.Elementwise(),
    "moves": traits.MovesElements(),
    "exact": traits.Exact(),
    "widen": traits.ComputesInFloat32(),
    "reshapes": traits.Retypes(),
}
_KEPT_IN_PLACE = (traits.InternalResults, traits.Effects, traits.Detaches, traits.MisprintedDtype)


def with_traits(signature: OpDef, options: Options) -> OpDef:
    """The definition with the traits that the options stand for. They override those it has."""
    return attrs.evolve(signature, traits=(*signature.traits, *_traits(signature, options)))


def _traits(signature: OpDef, options: Options) -> Iterator[Trait]:
    yield from options.get("traits", ())
    yield from (trait for key, trait in _PLAIN_TRAITS.items() if options.get(key))
    if names := options.get("internal"):
        yield traits.InternalResults(frozenset(names.split()))
    if names := options.get("like"):
        yield traits.ShapedLike((signature.indices(names),))
    if names := options.get("linear"):
        yield traits.Linear(signature.indices(names))
    if names := options.get("bilinear"):
        yield traits.Bilinear(signature.indices(names))
    if dtypes := options.get("dtypes"):
        yield traits.SharedDtypes({signature.indices(key): dtypes[key] for key in dtypes})
    if effects := options.get("effects"):
        yield traits.Effects(effects if callable(effects) else None)
    if random := options.get("random"):
        yield traits.Random(random if callable(random) else None)
    if aliases := options.get("aliases"):
        yield traits.Aliasing(_aliases(signature, aliases), options.get("writes", 1))


def _aliases(definition: OpDef, aliases: Mapping[str, str]) -> dict[int, int]:
    results = definition.results or ()
    return {results.index(key): definition.indices(name)[0] for key, name in aliases.items()}


def _define(function: Function, meaning: NamedRules, options: Options) -> OpDef:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"an op has no option '{min(unknown)}'")
    results = options.get("results", "out")
    signature = InferredOpDef(
        name=qualified(options.get("name") or function.__name__),
        doc=options.get("doc", function.__doc__ or ""),
        operands=read_operands(function),
        variadic=parameters(function).rest is not None,
        attributes=read_attributes(function),
        results=None if results is None else tuple(results.split()),
    )
    replaced = registry.get(signature.name)
    definition = register(with_traits(signature, options))
    meaning.add(definition, function)
    SAMPLES[definition] = options.get("samples", ())
    LACKS[definition] = options.get("lacks", {})
    if options.get("inplace"):
        in_place(definition)
    elif replaced:
        _move_in_place_form(replaced, definition)
    return definition


def _move_in_place_form(old: OpDef, new: OpDef) -> None:
    """`X_` must compute what `X` does, also after a plugin has defined `X` again."""
    twin = registry.get(old.name + "_")
    aliasing = twin.trait(traits.Aliasing) if twin and twin.functional is old else None
    if twin and aliasing:
        _register_in_place(new, aliasing, twin.has(traits.Retypes))


@overload
def primitive(function: Function, /, **options: Unpack[Options]) -> OpDef: ...
@overload
def primitive(**options: Unpack[Options]) -> Callable[[Function], OpDef]: ...
def primitive(function: Function | None = None, /, **options: Unpack[Options]) -> Any:
    """Define an op by its NumPy kernel. It needs `like=` or a `shape_rule`, and a derivative."""
    if function:
        return _define(function, KERNELS, options)
    return lambda function: _define(function, KERNELS, options)


@overload
def composite(function: Function, /, **options: Unpack[Options]) -> OpDef: ...
@overload
def composite(**options: Unpack[Options]) -> Callable[[Function], OpDef]: ...
def composite(function: Function | None = None, /, **options: Unpack[Options]) -> Any:
    """Define an op by a body of other ops, which gives its types, values and derivatives."""
    if function:
        return _define(function, BODIES, options)
    return lambda function: _define(function, BODIES, options)


def in_place(
    definition: OpDef,
    aliases: Mapping[str, str] | None = None,
    *,
    reshapes: bool = False,
    writes: int | Callable[[Operation], int] = 1,
    body: Function | None = None,
    doc: str | None = None,
) -> OpDef:
    """Define `X_` from `X`. It runs as `X` does, and then its first result is its first operand."""
    aliasing = traits.Aliasing(_aliases(definition, aliases) if aliases else {0: 0}, writes)
    twin = _register_in_place(definition, aliasing, reshapes, doc)
    if body:
        BODIES.add(twin, body)
    return twin


def _register_in_place(
    definition: OpDef, aliasing: traits.Aliasing, retypes: bool, doc: str | None = None
) -> OpDef:
    kept = [trait for trait in definition.traits if isinstance(trait, _KEPT_IN_PLACE)]
    own = [traits.InPlaceOf(definition), aliasing, *([traits.Retypes()] if retypes else [])]
    twin = attrs.evolve(
        definition,
        name=definition.name + "_",
        doc=doc or f"`{definition.name}`, in place.",
        traits=(*kept, *own),
    )
    return register(twin)


def variant(
    definition: OpDef,
    name: str,
    *,
    doc: str | None = None,
    attributes: tuple[AttributeSpec, ...] | None = None,
    body: Function | None = None,
    samples: Sequence[Sample] | None = None,
) -> OpDef:
    """Another name for the same computation. Reverse rules carry the name, so are not copied."""
    copy = attrs.evolve(
        definition,
        name=qualified(name),
        doc=doc or definition.doc,
        attributes=definition.attributes if attributes is None else attributes,
    )
    inherit_rules(definition, copy)
    if body:
        BODIES.add(copy, body)
    if samples is not None:
        SAMPLES[copy] = samples
    return register(copy)


def shape_rule(*definitions: OpDef) -> Callable[[F], F]:
    """Give the result type, or a tuple of them, from the operands and attributes that it names."""
    return SHAPE_RULES.define(*definitions)


def kernel(*definitions: OpDef) -> Callable[[F], F]:
    """Give a composite a NumPy kernel, which the interpreter then prefers to the body."""
    return KERNELS.define(*definitions)


def formula(*definitions: OpDef) -> Callable[[F], F]:
    """Say what a primitive computes in other ops, which takes it out of the core."""
    return FORMULAS.define(*definitions)
