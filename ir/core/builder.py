"""Inserting ops at a point of a block, with their result types inferred."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from irtool.ir.core.attributes import FLOAT32, Attribute, shortest_float32
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import IRError, Location, located, nearest
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.opdef import OpDef, active_builder, current_builder
from irtool.ir.core.signature import REQUIRED, Form, Operand, to_attribute
from irtool.ir.core.types import COMPLEX, FLOAT, DType, Type


class Builder:
    """Inside `with builder:`, calling an op or applying an operator to a value inserts an op.

    New ops take `location`, which defaults to that of the enclosing builder.
    """

    def __init__(
        self, block: Block, before: Operation | None = None, location: Location | None = None
    ) -> None:
        outer = active_builder.get()
        self.block = block
        self.position = before
        self.location: Location | None = location or (outer.location if outer else None)
        self.created: list[Operation] = []

    @classmethod
    def before(cls, op: Operation) -> Self:
        assert op.block is not None
        return cls(op.block, op, op.location)

    @classmethod
    def after(cls, op: Operation) -> Self:
        assert op.block is not None
        return cls(op.block, op.next, op.location)

    @classmethod
    def at_end(cls, block: Block) -> Self:
        """At the end of the block, but before its terminator."""
        return cls(block, block.terminator)

    @classmethod
    def here(cls, location: Location | None = None) -> Self:
        """Where the enclosing builder stands, with a list of created ops of its own."""
        outer = current_builder()
        return cls(outer.block, outer.position, location)

    def __enter__(self) -> Self:
        self._outer = active_builder.get()
        self._token = active_builder.set(self)
        self._entered_at = len(self.created)
        return self

    def __exit__(self, *_: object) -> None:
        active_builder.reset(self._token)
        if self._outer is not None and self._outer.block is self.block:
            self._outer.created += self.created[self._entered_at :]

    def insert(self, op: Operation) -> Operation:
        self.created.append(self.block.insert(op, self.position))
        return op

    def create(
        self,
        definition: OpDef,
        operands: Sequence[Value | None],
        attributes: Mapping[str, Attribute],
        *,
        types: Sequence[Type] | None = None,
        regions: Sequence[Block] = (),
        wanted: tuple[bool, ...] | None = None,
    ) -> Operation:
        """Insert an op from exactly these parts. The types are inferred unless they are given."""
        try:
            params = definition.bind(attributes)
            if types is None:
                types = definition.result_types(params, operands, wanted)
        except IRError as error:
            raise located(error, definition.name, self.location) from error.__cause__
        return self.insert(
            Operation(definition, operands, attributes, types, regions, self.location, params)
        )

    def call(
        self,
        definition: OpDef,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        wanted: tuple[bool, ...] | None = None,
    ) -> Operation:
        """Insert `definition(*arguments, **keywords)`. Numbers and lists become constants."""
        given, attributes = split_call(definition, arguments, keywords)
        operands = [
            v
            if v is None or isinstance(v, Value)
            else self._materialize(definition.operand(i), v, given)
            for i, v in enumerate(given)
        ]
        return self.create(definition, operands, attributes, wanted=wanted)

    def prune(self, keep: Iterable[Value | None] = ()) -> None:
        """Erase the ops that this builder created and that nothing needs."""
        kept = set(keep)
        for op in reversed(self.created):
            if op.block is None or op.definition.terminator:
                continue
            if (
                not any(result.uses or result in kept for result in op.results)
                and not op.has_effects
            ):
                op.erase()
        self.created = [op for op in self.created if op.block is not None]

    def _materialize(self, operand: Operand, value: Any, siblings: Sequence[Any]) -> Value:
        if operand.form is Form.VEC:
            return basis().pack(value)
        if operand.form is Form.INTS:
            return basis().integers([value] if isinstance(value, int) else list(value))
        value = value.item() if isinstance(value, np.generic) else value
        if not isinstance(value, int | float):
            raise TypeError(
                f"the operand '{operand.name}' must be a Value or a number, not {type(value).__name__}"
            )
        if operand.form in (Form.INT, Form.NUMBER):
            return basis().number(value)
        dtypes = [sibling.dtype for sibling in siblings if isinstance(sibling, Value)]
        dtype = next((dtype for dtype in dtypes if dtype is not DType.bool), None)
        if dtype is None or (dtype not in FLOAT | COMPLEX and value % 1):
            raise TypeError(
                f"no other operand has a dtype that suits {value!r} for the operand '{operand.name}'"
            )
        return basis().scalar(value, dtype)


def split_call(
    definition: OpDef, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The operands and the attributes of a call, with defaults filled in."""
    keywords = dict(keywords)
    operands = list(arguments)
    for operand in definition.operands[len(operands) : -1 if definition.variadic else None]:
        operands.append(keywords.pop(operand.name, operand.default))
        if operands[-1] is REQUIRED:
            raise TypeError(f"{definition.name} needs the operand '{operand.name}'")
    attributes = {}
    for spec in definition.attributes:
        value = keywords.pop(spec.parameter, spec.default)
        if value is REQUIRED:
            raise TypeError(f"{definition.name} needs the attribute '{spec.parameter}'")
        if spec.kind is FLOAT32 and isinstance(value, float):
            value = shortest_float32(value)
        if value is not None:
            attributes[spec.name] = to_attribute(value)
    for name in keywords:
        names = [*definition.operand_index, *(spec.parameter for spec in definition.attributes)]
        raise TypeError(f"{definition.name} has no attribute '{name}': {nearest(name, names)}")
    return operands, attributes
