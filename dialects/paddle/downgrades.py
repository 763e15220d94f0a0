"""Restating ops for an older Paddle, from how its signatures differ from those of the newest.

An op that the release lacks, or whose meaning it cannot state, is replaced by its body. Any other
is written in the release's own form: under its old name, with the operands and attributes that it
had, and with their narrower tags.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from irtool.dialects import pd
from irtool.dialects.paddle.signatures import Signature, paddle_signature
from irtool.dialects.paddle.versions import NEWEST, RENAMED_OPS, Version, spelled
from irtool.ir import DType, IRError, Operation, Value
from irtool.ir.core.attributes import FLOAT32, Attribute, AttributeKind, to_float32
from irtool.ir.core.opdef import Function
from irtool.ir.core.signature import call, named_function
from irtool.ir.core.types import tensors
from irtool.ir.ops.tables import BODIES, FORMULAS

_HINTS = frozenset({"accumulate", "is_combined", "output_size"})
"""Attributes that older releases lack, and that only choose how a kernel works."""

_DOUBLES = frozenset({DType.float64, DType.complex128})


class OldForm(NamedTuple):
    name: str
    operands: list[Value | None]
    attributes: dict[str, tuple[Attribute, AttributeKind | None]]


def old_form(op: Operation, release: Version) -> OldForm | None:
    """How `release` writes the op. None if it does so as the newest does."""
    if not (change := _change(op, release)):
        return None
    name, old, new = change
    if old is None or not _can_state(op, old, new):
        raise _missing(release)
    operands = dict(zip(_names(new.operands), op.operands))
    values = dict(_attributes(op))
    attributes = {key: (values[key], kind) for key, kind in old.attributes.items() if key in values}
    return OldForm(name, [operands[key] for key in _names(old.operands)], attributes)


def replacement(op: Operation, release: Version, keep_digits: bool) -> Function | None:
    """The body to build in place of an op that `release` cannot run; None if it can.

    With `keep_digits`, that includes an op on doubles whose attribute it would round to float32.
    """
    if not (change := _change(op, release)):
        return None
    _, old, new = change
    if old is not None and _can_state(op, old, new):
        return _body(op) if keep_digits and _loses_digits(op, old, new) else None
    if body := _body(op):
        return body
    raise op.blame(_missing(release))


def _change(op: Operation, release: Version) -> tuple[str, Signature | None, Signature] | None:
    """The op's name and signature in `release`, and its newest signature, if they differ."""
    if release == NEWEST or (new := paddle_signature(op.name)) is None:
        return None
    old_name, renamed_in = RENAMED_OPS.get(op.name, (op.name, release))
    name = old_name if release < renamed_in else op.name
    old = paddle_signature(name, release)
    return None if (name, old) == (op.name, new) else (name, old, new)


def _missing(release: Version) -> IRError:
    message = f"Paddle {spelled(release)}, for which the program is written, has no such op"
    return IRError(message, hint="install a newer Paddle, or write the text instead")


def _names(entries: list[str]) -> list[str]:
    return [entry.rstrip("[]?") for entry in entries]


def _attributes(op: Operation) -> Iterator[tuple[str, Attribute]]:
    yield from op.attributes.items()
    for spec in op.definition.attributes:
        yield spec.name, op.params[spec.parameter]


def _can_state(op: Operation, old: Signature, new: Signature) -> bool:
    """An operand that was added later may be left out, unless it is a mask: the others only saved
    a kernel some work.
    """
    operands = dict(zip(_names(new.operands), op.operands))
    if operands.get("block_mask") is not None and "block_mask" not in _names(old.operands):
        return False
    if old.results != new.results or not operands.keys() >= set(_names(old.operands)):
        return False
    needed = _names([entry for entry in old.operands if not entry.endswith("?")])
    optional = _names([entry for entry in new.operands if entry.endswith("?")])
    if any(operands[name] is None for name in needed if name in optional):
        return False
    defaults = {spec.name: spec.default for spec in op.definition.attributes}
    values = dict(_attributes(op))
    dropped = new.attributes.keys() - old.attributes.keys() - _HINTS
    is_plain = all(values.get(name) == defaults.get(name, False) for name in dropped)
    return is_plain and old.attributes.keys() <= new.attributes.keys()


def _loses_digits(op: Operation, old: Signature, new: Signature) -> bool:
    dtypes = {tensor.dtype for result in op.results for tensor in tensors(result.type)}
    narrowed = [
        value
        for name, value in _attributes(op)
        if old.attributes.get(name) is FLOAT32 and new.attributes[name] is not FLOAT32
    ]
    rounds = any(isinstance(value, float) and to_float32(value) != value for value in narrowed)
    return rounds and not dtypes.isdisjoint(_DOUBLES)


def _body(op: Operation) -> Function | None:
    definition = op.definition
    functional, operands = definition.functional, list(definition.operand_index)
    if functional is not None:

        def write(wanted: tuple[bool, ...], **given: Any) -> tuple[Value, ...]:
            targets = {value: given[name] for name, value in zip(operands, op.operands)}
            return tuple(
                new if old.alias_of is None else pd.assign_out_(new, targets[old.alias_of])
                for old, new in zip(op.results, functional.all(**given))
            )

        return named_function(write, operands, ["wanted"])
    if definition in BODIES or definition not in FORMULAS:
        return BODIES.get(definition)
    formula = FORMULAS[definition]
    return named_function(
        lambda **given: call(formula, (given | {"op": op}).get, op.params), operands, ["wanted"]
    )
