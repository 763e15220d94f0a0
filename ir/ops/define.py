"""Defining an op: `primitive` from a NumPy kernel, `composite` from a formula, and decorators for further facets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

import attrs

from irtool.ir.core.graph import Operation
from irtool.ir.core.opdef import Function, OpDef
from irtool.ir.core.signature import parameters, read_attributes, read_operands
from irtool.ir.core.types import DType
from irtool.ir.ops import inference
from irtool.ir.ops.registry import qualified, register
from irtool.ir.ops.samples import Sample

F = TypeVar("F", bound=Function)


class Options(TypedDict, total=False):
    """What an op may declare beside its function. Operands and results are named in strings: "x y"."""

    name: str  # default: the function's, in the dialect pd_op
    doc: str  # default: the function's
    results: str | None  # default: "out"; None for any number
    internal: str  # results that only the backward pass reads
    like: str  # the result has the broadcast shape of these operands, and the dtype of the first
    dtypes: Mapping[str, frozenset[DType]]  # operands that share one dtype, and what it may be
    linear: str  # the result is linear in these operands taken together
    bilinear: str  # the result is linear in each of these two
    commutative: bool
    moves: bool  # the kernel only rearranges the elements of its first operand
    widen: bool  # the body and the derivative compute in float32 on half-precision operands
    inplace: bool  # also define `X_`, which overwrites the first operand
    aliases: Mapping[str, str]  # result -> the operand that it is
    writes: int | Callable[[Operation], int]  # default: 1 if there are aliases
    reshapes: bool  # the write may change the tensor's type
    effects: bool | Callable[[Operation], bool]
    state: Callable[[Operation], object]
    flows: Callable[[Operation], Iterable[tuple[object, object]]]
    lowering: Function
    input_name: str
    output_name: str
    control: Literal["branch", "loop"]
    region_count: int
    terminator: bool
    samples: Sequence[Sample]
    lacks: Mapping[str, str]  # "samples" or "derivative" -> the reason


def _define(function: Function, facet: str, options: Options) -> OpDef:
    fields: dict[str, Any] = {"doc": function.__doc__ or "", **options, facet: function}
    named = {key: fields.pop(key, "") for key in ("like", "linear", "bilinear", "internal")}
    dtypes, aliases, inplace = (
        fields.pop("dtypes", {}),
        fields.pop("aliases", {}),
        fields.pop("inplace", False),
    )
    results = fields.pop("results", "out")
    definition = OpDef(
        name=qualified(fields.pop("name", None) or function.__name__),
        operands=read_operands(function),
        variadic=parameters(function).rest is not None,
        attributes=read_attributes(function),
        results=None if results is None else tuple(results.split()),
        internal=frozenset(named["internal"].split()),
        **{"writes": int(bool(aliases)), **fields},
    )
    definition.like = (definition.indices(named["like"]),) if named["like"] else ()
    definition.linear, definition.bilinear = (
        definition.indices(named["linear"]),
        definition.indices(named["bilinear"]),
    )
    definition.dtypes = {definition.indices(names): allowed for names, allowed in dtypes.items()}
    definition.aliases = _aliases(definition, aliases)
    register(definition)
    if inplace:
        in_place(definition)
    return definition


def _aliases(definition: OpDef, aliases: Mapping[str, str]) -> dict[int, int]:
    return {
        (definition.results or ()).index(result): definition.indices(name)[0]
        for result, name in aliases.items()
    }


@overload
def primitive(function: Function, /, **options: Unpack[Options]) -> OpDef: ...
@overload
def primitive(**options: Unpack[Options]) -> Callable[[Function], OpDef]: ...
def primitive(function: Function | None = None, /, **options: Unpack[Options]) -> Any:
    """Define an op by its NumPy kernel. It needs `like=` or a `shape_rule`, and a rule to be differentiated."""
    return (
        _define(function, "kernel", options)
        if function
        else lambda f: _define(f, "kernel", options)
    )


@overload
def composite(function: Function, /, **options: Unpack[Options]) -> OpDef: ...
@overload
def composite(**options: Unpack[Options]) -> Callable[[Function], OpDef]: ...
def composite(function: Function | None = None, /, **options: Unpack[Options]) -> Any:
    """Define an op by a body of other ops, which gives its types, values, decomposition and derivatives."""
    return _define(function, "body", options) if function else lambda f: _define(f, "body", options)


def in_place(
    definition: OpDef,
    aliases: Mapping[str, str] | None = None,
    *,
    reshapes: bool = False,
    writes: int | Callable[[Operation], int] = 1,
    body: Function | None = None,
) -> OpDef:
    """Define `X_` from `X`. It runs as `X` does, and then its first result is its first operand."""
    twin = OpDef(
        name=definition.name + "_",
        doc=f"`{definition.name}`, in place.",
        origin=definition,
        functional=definition,
        aliases=_aliases(definition, aliases) if aliases else {0: 0},
        writes=writes,
        reshapes=reshapes,
        body=body,
    )
    for field in ("operands", "attributes", "results", "internal", "effects", "flows"):
        setattr(twin, field, getattr(definition, field))
    return register(twin)


def variant(definition: OpDef, name: str, **changes: Any) -> OpDef:
    """Another name for the same computation. Derivative rules are not copied, since they carry the name."""
    return register(
        attrs.evolve(definition, name=qualified(name), vjp_rules=[], bound={}, **changes)
    )


def facet(field: str, *definitions: OpDef) -> Callable[[F], F]:
    def attach(function: F) -> F:
        for definition in definitions:
            setattr(definition, field, function)
        inference.forget()
        return function

    return attach


def shape_rule(*definitions: OpDef) -> Callable[[F], F]:
    """Give the result type, or a tuple of them, from the operands and attributes that the function names."""
    return facet("shape_rule", *definitions)


def kernel(*definitions: OpDef) -> Callable[[F], F]:
    """Give a composite a NumPy kernel, which the interpreter then prefers to the body."""
    return facet("kernel", *definitions)


def jvp_rule(*definitions: OpDef) -> Callable[[F], F]:
    """Give the results' tangents from the operands' (`x_tangent`, None for zero). Few ops need one."""
    return facet("jvp_rule", *definitions)
