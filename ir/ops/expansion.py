"""Building the body of a composite: in a program, or traced once on stand-ins for its operands."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from irtool.ir.core.basis import basis
from irtool.ir.core.builder import Builder
from irtool.ir.core.diagnostics import IRError
from irtool.ir.core.graph import Block, Value
from irtool.ir.core.opdef import Function, OpDef, Params, Wanted, active_builder, remember
from irtool.ir.core.signature import Form, call
from irtool.ir.core.traits import ComputesInFloat32, GradientOf
from irtool.ir.core.types import INTEGER, DType, TensorType, Type, VecType, tensors
from irtool.ir.ops.facts import Fact, stand_in_for
from irtool.ir.ops.precision import half_dtypes, rounded, widened
from irtool.ir.ops.tables import BODIES, SHAPE_RULES, rule_cache

Slots = Sequence[Value | None]
"""Operands or results, with None for those that are absent."""


class Expansion(NamedTuple):
    """A body that was traced on stand-ins. It is shared, and must not be changed."""

    operands: list[Value | None]
    block: Block
    results: list[Value | None]


_expansions: dict[Any, Expansion] = rule_cache()


def expansion(
    definition: OpDef,
    params: Params,
    known: tuple[Fact, ...],
    wanted: Wanted,
    body: Function | None = None,
) -> Expansion:
    """The op's body, or another `body`, for operands of which `known` is known."""
    if wanted is not None and all(wanted):
        wanted = None
    key = (definition, params, known, wanted, body)
    found = _expansions.get(key)
    if found is None:
        operands, block = [stand_in_for(fact) for fact in known], Block()
        token = active_builder.set(None)  # the traced ops belong to no one place in a source
        try:
            with Builder(block):
                results = expand(definition, operands, params, wanted, body)
        except IRError as error:
            first = error.diagnostics[0]
            raise type(error)(f"in its body, {first.message}", hint=first.hint) from error.__cause__
        finally:
            active_builder.reset(token)
        found = Expansion(operands, block, results)
        remember(_expansions, key, found)
    return found


def expand(
    definition: OpDef,
    operands: Slots,
    params: Params,
    wanted: Wanted,
    body: Function | None = None,
) -> list[Value | None]:
    """Build the op's body, or another `body` with its signature, where the builder stands."""
    body = body or BODIES[definition]
    wanted = wanted or (True,) * len(definition.results or ())
    with Builder.here() as scope:
        halves = half_dtypes(operands) if definition.has(ComputesInFloat32) else []
        if halves:
            types = _narrow_types(definition, operands, params, wanted, halves[0])
            wide = _call_body(body, definition, list(map(widened, operands)), params, wanted)
            results = rounded(wide, types)
        else:
            results = _call_body(body, definition, operands, params, wanted)
        scope.prune(results)
    return results


def _call_body(
    body: Function, definition: OpDef, operands: Slots, params: Params, wanted: tuple[bool, ...]
) -> list[Value | None]:
    def argument(name: str) -> Any:
        if name == "wanted":
            return wanted
        index = definition.operand_index[name]
        if definition.variadic and index == len(definition.operands) - 1:
            return operands[index:]
        value = operands[index]
        is_vec = definition.operands[index].form is Form.VEC
        return basis().unpack(value) if is_vec and value is not None else value

    given = call(body, argument, params)
    if definition.results is None and not wanted:  # the body decides how many there are
        wanted = (True,) * len(given)
    results = only_wanted(as_results(given, len(wanted)), wanted)
    for index, group in enumerate(definition.like):  # a gradient's body gives None for zero
        like = operands[group[0]] if group else None
        if wanted[index] and results[index] is None and like is not None:
            results[index] = basis().zeros_like(like)
        elif (
            like is not None
            and (result := results[index]) is not None
            and definition.has(GradientOf)
        ):
            results[index] = _in_integers_of(like, result)
    return results


def _in_integers_of(like: Value, gradient: Value) -> Value:
    """Paddle builds gradient ops for integers too. Their sums stay in the operand's dtype."""
    if not all(tensor.dtype in INTEGER for tensor in tensors(like.type)):
        return gradient
    if isinstance(like.type, VecType):
        parts = map(_in_integers_of, basis().unpack(like), basis().unpack(gradient))
        return basis().pack(list(parts))
    return basis().cast(gradient, like.dtype) if isinstance(like.type, TensorType) else gradient


def _narrow_types(
    definition: OpDef, operands: Slots, params: Params, wanted: tuple[bool, ...], half: DType
) -> Sequence[Type]:
    """Types with the dtypes of the results, found without tracing the body."""
    if definition in SHAPE_RULES:
        return definition.result_types(params, operands, wanted)
    types: list[Type] = [TensorType(None, half)] * len(wanted)
    for index, group in enumerate(definition.like):
        if present := [value for i in group if (value := operands[i]) is not None]:
            types[index] = present[0].type
    return types


def only_wanted(values: Slots, wanted: Sequence[bool]) -> list[Value | None]:
    return [value if want else None for value, want in zip(values, wanted)]


def as_results(returned: Any, count: int) -> list[Value | None]:
    """What a body or a rule returned, as one value for each result. A list is a vec."""
    items = returned if isinstance(returned, tuple) else (returned,)
    if len(items) != count:
        raise IRError(f"a rule returned {len(items)} values, where {count} are needed")
    for item in items:
        if not (item is None or isinstance(item, Value | list)):
            raise IRError(f"a rule returned {item!r}, which is not a Value")
    return [basis().pack(item) if isinstance(item, list) else item for item in items]
