"""Result types from operand types.

The operands are first checked against the signature. The types then come from the first of these
that the op has: a shape rule, its functional form, a body to trace, or `like=`. The answer depends
only on the attributes and on the operands' facts, and is cached by those.
"""

from collections.abc import Sequence
from typing import Any

from irtool.ir.core.diagnostics import IRError, NotStaticError, plural, require
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.limits import MAX_RANK
from irtool.ir.core.opdef import OpDef, Params, Wanted, remember
from irtool.ir.core.signature import Form, Operand, call
from irtool.ir.core.traits import Retypes, SharedDtypes
from irtool.ir.core.types import (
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
from irtool.ir.ops.expansion import expansion
from irtool.ir.ops.facts import Fact, facts, informative, type_of
from irtool.ir.ops.shapes import broadcast
from irtool.ir.ops.tables import BODIES, CONTEXT_TYPE_RULES, SHAPE_RULES, rule_cache

_types: dict[Any, tuple[Type, ...]] = rule_cache()


class InferredOpDef(OpDef):
    """A definition whose result types come from the rule tables."""

    def result_types(
        self, params: Params, operands: Sequence[Value | None], wanted: Wanted
    ) -> Sequence[Type]:
        return infer(self, params, facts(self, operands), wanted)

    def types_of(self, op: Operation) -> Sequence[Type]:
        known = facts(self, op.operands)
        if rule := CONTEXT_TYPE_RULES.get(self):
            _check_operands(self, known)
            return rule(op)
        return infer(self, op.params, known, op.wanted)

    def verified_by(self, op: Operation) -> tuple[object, ...] | None:
        if self.terminator or (op.operands and self in CONTEXT_TYPE_RULES):
            return None
        return facts(self, op.operands) if informative(self) else ()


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
        _check_results(types)
        if wanted is not None and len(wanted) == len(types):
            types = tuple(type if want else NULL for type, want in zip(types, wanted))
        remember(_types, key, types)
    return types


def _check_results(types: Sequence[Type]) -> None:
    for type in types:
        for tensor in tensors(type):
            dims = tensor.dims or ()
            rank = len(dims)
            require(rank <= MAX_RANK, f"the result has rank {rank}, and the limit is {MAX_RANK}")
            require(min(dims, default=0) >= -1, f"the result would have the shape {list(dims)}")


def _check_operands(definition: OpDef, known: Sequence[Fact]) -> None:
    count = len(definition.operands)
    fits = len(known) >= count - 1 if definition.variadic else len(known) == count
    if not fits:
        names = ", ".join(definition.operand_index)
        raise IRError(f"takes {plural(count, 'operand')} ({names}), but has {len(known)}")
    types = list(map(type_of, known))
    for index, type in enumerate(types):
        _check_form(definition.operand(index), type)
    shared = definition.trait(SharedDtypes)
    if shared:
        for group, allowed in shared.groups.items():
            named = [(definition.operand(i).name, types[i] or NULL) for i in group]
            _check_dtypes([(name, t.dtype) for name, type in named for t in tensors(type)], allowed)


def _check_dtypes(found: Sequence[tuple[str, DType]], allowed: frozenset[DType]) -> None:
    for name, dtype in found:
        first_name, first_dtype = found[0]
        if dtype is not first_dtype:
            message = f"type mismatch: '{first_name}' is {first_dtype}, but '{name}' is {dtype}"
            raise IRError(message)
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
        listing = isinstance(type, TensorType | VecType)
        whole = listing and all(tensor.dtype in INTEGER for tensor in tensors(type))
        require(whole, f"'{operand.name}' is {type}, but must hold integers")
    elif operand.form is not Form.ANY:
        if not isinstance(type, TensorType):
            container = isinstance(type, VecType | ArrayType)
            opaque = not container and (type is UNTYPED or type.differentiable)
            error = NotStaticError if opaque else IRError  # Paddle may take a sparse tensor, say
            raise error(f"'{operand.name}' is {type}, but must be a tensor")
        if operand.form is not Form.TENSOR and type.static:
            require(type.size == 1, f"'{operand.name}' is {type}, but must hold one number")


def _apply_rules(
    definition: OpDef, params: Params, known: tuple[Fact, ...], wanted: Wanted
) -> Sequence[Type]:
    if rule := SHAPE_RULES.get(definition):
        found = call(rule, lambda name: rule_argument(definition, known, name), params)
        types = [found] if isinstance(found, Type) else found
    elif definition.functional:
        types = infer(definition.functional, params, known, wanted)
    elif definition in BODIES:
        types = _traced_types(definition, params, known, wanted)
    else:
        types = _declared_types(definition, known)
        require(types or definition.results == (), "has no shape rule")
    return _in_place_types(definition, types, known)


def _declared_types(definition: OpDef, known: Sequence[Fact]) -> list[Type]:
    """What `like=` says."""
    given = list(map(type_of, known))
    return [_broadcast_type([t for i in group if (t := given[i])]) for group in definition.like]


def _broadcast_type(types: Sequence[Type]) -> Type:
    if len(types) < 2:
        return types[0] if types else NULL
    parts = [tensor for type in types for tensor in tensors(type)]
    return parts[0].like(broadcast(*(tensor.dims for tensor in parts)))


def _traced_types(
    definition: OpDef, params: Params, known: tuple[Fact, ...], wanted: Wanted
) -> list[Type]:
    declared = _declared_types(definition, known)
    results = expansion(definition, params, known, wanted).results
    traced = [NULL if value is None else value.type for value in results]
    for index, (type, found) in enumerate(zip(declared, traced)):
        if type is not NULL and found is not NULL:
            message = f"its operands disagree: the result is both {type} and {found}"
            require(compatible(type, found), message)
            traced[index] = type
    return traced


def _in_place_types(
    definition: OpDef, types: Sequence[Type], known: Sequence[Fact]
) -> Sequence[Type]:
    """A result that is written into an operand keeps that operand's type."""
    types = list(types)
    if definition.has(Retypes):
        return types
    for result, index in definition.aliases.items():
        target, new = type_of(known[index]), types[result]
        if target is not None and new is not NULL:
            require(compatible(target, new), f"cannot write {new} into {target}")
            types[result] = target
    return types


def rule_argument(definition: OpDef, known: Sequence[Fact], name: str) -> Any:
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
