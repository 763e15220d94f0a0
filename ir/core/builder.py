"""Inserting ops at a point of a block, with their result types inferred."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from irtool.ir.core.attributes import FLOAT32, KINDS, Attribute, shortest_float32, to_attribute
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import IRError, Location, located, nearest
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.opdef import OpDef, active_builder, current_builder
from irtool.ir.core.signature import REQUIRED, Form, Operand
from irtool.ir.core.traits import SharedDtypes
from irtool.ir.core.types import COMPLEX, FLOAT, DType, Type, tensors, to_dtype

_DTYPE = KINDS[DType]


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
        return cls(_block_of(op), op, op.location)

    @classmethod
    def after(cls, op: Operation) -> Self:
        return cls(_block_of(op), op.next, op.location)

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
        operands = [_as_operand(definition, index, given) for index in range(len(given))]
        types = None if definition.known else keywords.get("types")
        if not definition.known and types is None:
            raise TypeError(f"irtool does not know {definition.name}, so give its types=[...]")
        return self.create(definition, operands, attributes, types=types, wanted=wanted)

    def prune(self, keep: Iterable[Value | None] = ()) -> None:
        """Erase the ops that this builder created and that nothing needs."""
        erase_unused(self.created, set(keep))
        self.created = [op for op in self.created if op.block is not None]


def erase_unused(ops: Sequence[Operation], keep: Container[Value | None]) -> None:
    """Erase those of some ops, in block order, that have no effect and no used or kept result."""
    for op in reversed(ops):
        if op.block is None or op.definition.terminator:
            continue
        needed = any(result.uses or result in keep for result in op.results)
        if not needed and not op.has_effects:
            op.erase()


def _block_of(op: Operation) -> Block:
    if not isinstance(op, Operation):
        raise TypeError(
            f"a builder stands beside an Operation, not {op!r}; a Value's is `value.op`"
        )
    if op.block is None:
        raise op.error("is in no block, so nothing can be built beside it", "was it erased?")
    return op.block


def _as_operand(definition: OpDef, index: int, given: Sequence[Any]) -> Value | None:
    """An argument of a call as a value. Numbers, lists and arrays become constants."""
    item, operand = given[index], definition.operand(index)
    if item is None or isinstance(item, Value):
        return item
    if operand.form is Form.VEC:
        peers = [*item, *_peers(definition, index, given)]
        parts = [v if isinstance(v, Value) else _constant(operand, v, peers) for v in item]
        return basis().pack(parts)
    if operand.form is Form.INTS:
        return basis().integers(list(item) if np.iterable(item) else [item])
    item = item.item() if isinstance(item, np.generic) else item
    if operand.form in (Form.INT, Form.NUMBER) and isinstance(item, int | float):
        return basis().number(item)
    return _constant(operand, item, _peers(definition, index, given))


def _peers(definition: OpDef, index: int, given: Sequence[Any]) -> Sequence[Any]:
    """The arguments whose dtype a constant in this position takes."""
    shared = definition.trait(SharedDtypes)
    if shared:
        for group, allowed in shared.groups.items():
            peers = [given[other] for other in group if other < len(given)]
            if index in group and (allowed.isdisjoint(FLOAT) or _dtypes(peers)):
                return peers
    return given


def _dtypes(items: Sequence[Any]) -> list[DType]:
    values = (item for item in items if isinstance(item, Value))
    return [tensor.dtype for value in values for tensor in tensors(value.type)]


def _constant(operand: Operand, item: Any, peers: Sequence[Any]) -> Value:
    is_numeric = isinstance(item, int | float | complex | list | tuple | np.ndarray)
    data = np.asarray(item) if is_numeric else None
    if data is None or data.dtype.name not in DType.__members__:
        kinds = "a Value, a number, a list of numbers or an array"
        raise TypeError(f"the operand '{operand.name}' must be {kinds}, not {type(item).__name__}")
    numeric: list[DType] = [dtype for dtype in _dtypes(peers) if dtype is not DType.bool]
    if numeric and not (data.ndim and data.dtype == bool):
        dtype = numeric[0]
    else:
        own_floats = data.dtype == np.float64 and not isinstance(item, np.ndarray)
        dtype = DType.float32 if own_floats else DType[data.dtype.name]
    lossy = data.dtype.kind == "c" and dtype not in COMPLEX
    if lossy or (dtype not in FLOAT | COMPLEX and np.any(data % 1)):
        raise TypeError(
            f"no other operand has a dtype that suits {item!r} for the operand '{operand.name}'"
        )
    if isinstance(item, int | float | complex):
        return basis().scalar(item, dtype)
    return basis().tensor(data.astype(dtype.numpy))


def split_call(
    definition: OpDef, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The operands and the attributes of a call, with defaults filled in."""
    keywords = dict(keywords)
    operands = list(arguments)
    if len(operands) > len(definition.operands) and definition.known and not definition.variadic:
        keywords |= _attributes_by_position(definition, operands, keywords)
        del operands[len(definition.operands) :]
    for operand in definition.operands[len(operands) : -1 if definition.variadic else None]:
        default = None if operand.optional and operand.default is REQUIRED else operand.default
        operands.append(keywords.pop(operand.name, default))
        if operands[-1] is REQUIRED:
            raise TypeError(f"{definition.name} needs the operand '{operand.name}'")
    attributes = {}
    for spec in definition.attributes:
        value = keywords.pop(spec.parameter, spec.default)
        if value is REQUIRED:
            raise TypeError(f"{definition.name} needs the attribute '{spec.parameter}'")
        if spec.kind is FLOAT32 and isinstance(value, float):
            value = shortest_float32(value)
        if spec.kind is _DTYPE and not (value is None or value is ... or isinstance(value, Value)):
            value = to_dtype(value)  # the others stand in patterns
        if value is not None:
            attributes[spec.name] = to_attribute(value)
    if not definition.known:
        keywords.pop("types", None)
        return operands, {name: to_attribute(value) for name, value in keywords.items()}
    if keywords:
        name = next(iter(keywords))
        names = [*definition.operand_index, *(spec.parameter for spec in definition.attributes)]
        raise TypeError(f"{definition.name} has no attribute '{name}': {nearest(name, names)}")
    return operands, attributes


def _attributes_by_position(
    definition: OpDef, arguments: Sequence[Any], keywords: Container[str]
) -> dict[str, Any]:
    """They follow the operands."""
    names = [spec.parameter for spec in definition.attributes]
    given = arguments[len(definition.operands) :]
    if len(given) > len(names):
        signature = ", ".join([*definition.operand_index, *names])
        raise TypeError(
            f"{definition.name} takes ({signature}), but got {len(arguments)} arguments"
        )
    for name in names[: len(given)]:
        if name in keywords:
            raise TypeError(f"{definition.name} got '{name}' both by position and by name")
    return dict(zip(names, given))
