"""Result types from operand types: by an op's shape rule, or by tracing its body."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from irtool.ir.core import builder
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import IRError, NotStaticError, require
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.limits import MAX_RANK
from irtool.ir.core.opdef import Function, OpDef, Params, active_builder, remember
from irtool.ir.core.signature import Form, Operand, call, parameters
from irtool.ir.core.types import (
    HALF,
    INTEGER,
    NULL,
    UNTYPED,
    ArrayType,
    DType,
    TensorType,
    Type,
    VecType,
    compatible,
    tensors,
)
from irtool.ir.ops.constants import UNKNOWN, constant, known_ints
from irtool.ir.ops.shapes import broadcast

Fact = Type | tuple[Type, Any] | None
"""All that inference may know of an operand: its type, and its entries if it stands for numbers. None if absent."""
Wanted = tuple[bool, ...] | None


class Expansion(NamedTuple):
    """A composite's body, traced on stand-ins for its operands. It is shared, and must not be changed."""

    operands: list[Value | None]
    block: Block
    results: list[Value | None]


_types: dict[Any, tuple[Type, ...]] = {}
_expansions: dict[Any, Expansion] = {}
_informative: dict[OpDef, frozenset[int]] = {}


def forget() -> None:
    """Drop all that was inferred, because a definition has changed."""
    for cache in (_types, _expansions, _informative):
        cache.clear()


def informative(definition: OpDef) -> frozenset[int]:
    """The operands whose data, and not only their type, may decide the result types or the body."""
    found = _informative.get(definition)
    if found is None:
        rule = (definition.functional or definition).shape_rule
        named = parameters(rule).positional if rule else ()
        found = _informative[definition] = frozenset(
            index
            for index, operand in enumerate(definition.operands)
            if operand.form in (Form.INTS, Form.INT)
            or (operand.form is Form.NUMBER and operand.name in named)
        )
    return found


def facts(definition: OpDef, operands: Sequence[Value | None]) -> tuple[Fact, ...]:
    found: list[Fact] = [None if value is None else value.type.plain for value in operands]
    for index in informative(definition):
        if index < len(operands) and (value := operands[index]) is not None:
            found[index] = (value.type.plain, _entries(value, definition.operands[index].form))
    return tuple(found)


def _entries(value: Value, form: Form) -> Any:
    if form is Form.INTS:
        try:
            return known_ints(value)
        except NotStaticError:
            return None
    data = constant(value)
    if data is None or data.size != 1:
        return None
    number = data.item()
    return number if form is Form.NUMBER else int(number) if number % 1 == 0 else None


def infer_op(op: Operation) -> tuple[Type, ...]:
    """The types that the results of `op` should have. Raises NotStaticError if only a run could tell."""
    definition = op.definition
    try:
        known = facts(definition, op.operands)
        if definition.shape_rule and "op" in parameters(definition.shape_rule).keyword:
            _check_operands(definition, known)
            return tuple(definition.shape_rule(op=op))
        return infer(definition, op.params, known, op.wanted)
    except IRError as error:
        raise op.blame(error) from error.__cause__


def infer(
    definition: OpDef, params: Params, known: tuple[Fact, ...], wanted: Wanted = None
) -> tuple[Type, ...]:
    if wanted is not None and all(wanted):
        wanted = None
    key = (definition, params, known, wanted)
    types = _types.get(key)
    if types is None:
        _check_operands(definition, known)
        try:
            types = tuple(_apply_rules(definition, params, known, wanted))
        except (ArithmeticError, LookupError, ValueError, TypeError) as error:
            raise IRError(f"its operands and attributes do not fit together: {error}") from error
        for tensor in (tensor for type in types for tensor in tensors(type)):
            dims = tensor.dims or ()
            require(
                len(dims) <= MAX_RANK,
                f"the result has rank {len(dims)}, and the limit is {MAX_RANK}",
            )
            require(min(dims, default=0) >= -1, f"the result would have the shape {list(dims)}")
        if wanted is not None and len(wanted) == len(types):
            types = tuple(type if want else NULL for type, want in zip(types, wanted))
        remember(_types, key, types)
    return types


def _type(fact: Fact) -> Type | None:
    return fact[0] if isinstance(fact, tuple) else fact


def _check_operands(definition: OpDef, known: Sequence[Fact]) -> None:
    count = len(definition.operands)
    if len(known) < count - 1 if definition.variadic else len(known) != count:
        names = ", ".join(definition.operand_index)
        raise IRError(f"takes {count} operand{'s' * (count != 1)} ({names}), but has {len(known)}")
    types = list(map(_type, known))
    for index, type in enumerate(types):
        _check_form(definition.operand(index), type)
    for group, allowed in definition.dtypes.items():
        found = [
            (definition.operand(i).name, t.dtype) for i in group for t in tensors(types[i] or NULL)
        ]
        for name, dtype in found:
            if dtype is not found[0][1]:
                raise IRError(
                    f"type mismatch: '{found[0][0]}' is {found[0][1]}, but '{name}' is {dtype}"
                )
            if dtype not in allowed:
                choices = ", ".join(choice.name for choice in DType if choice in allowed)
                raise IRError(f"'{name}' is {dtype}, but must be one of {choices}")


def _check_form(operand: Operand, type: Type | None) -> None:
    if type is None or type is NULL:
        require(operand.optional, f"the operand '{operand.name}' is absent")
    elif operand.form is Form.VEC:
        flat = isinstance(type, VecType) and all(isinstance(t, TensorType) for t in type.elements)
        require(flat, f"'{operand.name}' is {type}, but must be a vec of tensors")
    elif operand.form is Form.INTS:
        whole = isinstance(type, TensorType | VecType) and all(
            t.dtype in INTEGER for t in tensors(type)
        )
        require(whole, f"'{operand.name}' is {type}, but must hold integers")
    elif operand.form is not Form.ANY:
        if not isinstance(type, TensorType):
            opaque = not isinstance(type, VecType | ArrayType) and (
                type is UNTYPED or type.differentiable
            )
            error = (
                NotStaticError if opaque else IRError
            )  # a sparse tensor, say, is Paddle's business
            raise error(f"'{operand.name}' is {type}, but must be a tensor")
        if operand.form is not Form.TENSOR and type.static:
            require(type.size == 1, f"'{operand.name}' is {type}, but must hold one number")


def _apply_rules(
    definition: OpDef, params: Params, known: tuple[Fact, ...], wanted: Wanted
) -> Sequence[Type]:
    if definition.functional is not None and definition.shape_rule is None:
        return _in_place_types(
            definition, infer(definition.functional, params, known, wanted), known
        )
    if definition.shape_rule is not None:
        types = call(definition.shape_rule, lambda name: _argument(definition, known, name), params)
        return _in_place_types(definition, [types] if isinstance(types, Type) else types, known)
    given = list(map(_type, known))
    declared = [
        _like([type for index in group if (type := given[index])]) for group in definition.like
    ]
    if definition.body is not None:
        traced = [
            NULL if v is None else v.type
            for v in expansion(definition, params, known, wanted).results
        ]
        for index, (type, found) in enumerate(zip(declared, traced)):
            if type is not NULL and found is not NULL:
                require(
                    compatible(type, found),
                    f"its operands disagree: the result is both {type} and {found}",
                )
                traced[index] = type
        return _in_place_types(definition, traced, known)
    require(declared or definition.results == (), "has no shape rule")
    return declared


def _like(types: Sequence[Type]) -> Type:
    if len(types) < 2:
        return types[0] if types else NULL
    parts = [tensor for type in types for tensor in tensors(type)]
    return parts[0].like(broadcast(*(tensor.dims for tensor in parts)))


def _in_place_types(
    definition: OpDef, types: Sequence[Type], known: Sequence[Fact]
) -> Sequence[Type]:
    types = list(types)
    for result, index in definition.aliases.items():
        target = _type(known[index])
        if target is not None and types[result] is not NULL and not definition.reshapes:
            require(
                compatible(target, types[result]), f"cannot write {types[result]} into {target}"
            )
            types[result] = target
    return types


def _argument(definition: OpDef, known: Sequence[Fact], name: str) -> Any:
    """What a shape rule receives for an operand."""
    index = definition.operand_index[name]
    if definition.variadic and index == len(definition.operands) - 1:
        return known[index:]
    fact, form = known[index], definition.operands[index].form
    if isinstance(fact, tuple):
        if fact[1] is None and form is Form.INTS:
            raise NotStaticError(f"the length of '{name}' must be known")
        return fact[1]
    return list(fact.elements) if form is Form.VEC and isinstance(fact, VecType) else fact


def expansion(
    definition: OpDef, params: Params, known: tuple[Fact, ...], wanted: Wanted
) -> Expansion:
    if wanted is not None and all(wanted):
        wanted = None
    key = (definition, params, known, wanted)
    found = _expansions.get(key)
    if found is None:
        operands, block = [_stand_in_for(fact) for fact in known], Block()
        token = active_builder.set(None)  # the traced ops belong to no one place in a source
        try:
            with builder.Builder(block):
                found = Expansion(operands, block, expand(definition, operands, params, wanted))
        except IRError as error:
            first = error.diagnostics[0]
            raise type(error)(f"in its body, {first.message}", hint=first.hint) from error.__cause__
        finally:
            active_builder.reset(token)
        remember(_expansions, key, found)
    return found


def _stand_in_for(fact: Fact) -> Value | None:
    if not isinstance(fact, tuple):
        return None if fact is None else Value(fact)
    type, entries = fact
    value = Value(type)
    if entries is not None and type.static:
        flat = (
            [UNKNOWN if n is None else n for n in entries]
            if isinstance(entries, tuple)
            else [entries]
        )
        if isinstance(type, TensorType):
            value.contents = np.array(flat, type.dtype.numpy).reshape(type.shape)
        else:
            value.contents = [
                np.array(n, t.dtype.numpy).reshape(t.shape) for n, t in zip(flat, tensors(type))
            ]
    return value


def expand(
    definition: OpDef,
    operands: Sequence[Value | None],
    params: Params,
    wanted: Wanted,
    body: Function | None = None,
) -> list[Value | None]:
    """Build a composite's body, or another `body` with its signature, where the current builder stands."""
    body = body or definition.body
    assert body is not None
    wanted = wanted or (True,) * len(definition.results or ())
    with builder.Builder.here() as scope:
        halves = [
            t.dtype for v in operands if v is not None for t in tensors(v.type) if t.dtype in HALF
        ]
        types: Sequence[Type] = ()
        if definition.widen and halves:
            known = facts(definition, operands)
            if definition.shape_rule:
                types = infer(definition, params, known, wanted)
            else:
                given = [
                    _like([t for i in group if (t := _type(known[i]))]) for group in definition.like
                ]
                given += [NULL] * (len(wanted) - len(given))
                types = [TensorType(None, halves[0]) if type is NULL else type for type in given]
            operands = [
                _cast(v, DType.float32) if v is not None and _is_half(v) else v for v in operands
            ]

        def argument(name: str) -> Any:
            if name == "wanted":
                return wanted
            index = definition.operand_index[name]
            value = operands[index]
            return (
                basis.unpack(value)
                if value is not None and definition.operands[index].form is Form.VEC
                else value
            )

        results = as_results(call(body, argument, params), len(wanted))
        results = [value if want else None for value, want in zip(results, wanted)]
        for index, group in enumerate(definition.like):
            if (
                wanted[index]
                and results[index] is None
                and group
                and (like := operands[group[0]]) is not None
            ):
                results[index] = basis.zeros_like(like)
        for index, (value, type) in enumerate(zip(results, types)):
            if value is not None and isinstance(type, TensorType):
                results[index] = _cast(value, type.dtype)
        scope.prune(results)
    return results


def as_results(returned: Any, count: int) -> list[Value | None]:
    """What a body or a rule returned, as one value for each result: a tuple is several, and a list is a vec."""
    items = returned if isinstance(returned, tuple) else (returned,)
    if len(items) != count:
        raise IRError(f"a rule returned {len(items)} values, where {count} are needed")
    for item in items:
        if not (item is None or isinstance(item, Value | list)):
            raise IRError(f"a rule returned {item!r}, which is not a Value")
    return [basis.pack(item) if isinstance(item, list) else item for item in items]


def _is_half(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.dtype in HALF


def _cast(value: Value, dtype: DType) -> Value:
    return value if value.dtype is dtype else basis.cast(value, dtype)
