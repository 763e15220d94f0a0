"""The SSA graph: values with use lists, operations, and blocks as linked lists of operations.

The outermost block holds the cached analyses. One of the whole program is dropped by any change.
A `ValueAnalysis` is asked while ops are being built, so it drops only what a change can reach.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

from irtool.ir.core.attributes import Attribute, to_attribute
from irtool.ir.core.diagnostics import IRError, Location, located
from irtool.ir.core.operators import Operators
from irtool.ir.core.traits import Random, UsesStack
from irtool.ir.core.types import NULL, Dims, DType, TensorType, Type, VecType

if TYPE_CHECKING:
    from irtool.ir.core.opdef import OpDef, Params

T = TypeVar("T")
Swaps = Sequence[tuple[Any, Any]]
"""Pairs of an old operand and the new one, either of which may be absent."""


class Value(Operators):
    """The result of an operation, or an argument of a block."""

    __slots__ = ("index", "name", "op", "printed", "type", "uses", "writers")

    def __init__(self, type: Type, op: Operation | None = None, index: int = 0) -> None:
        self.type = type
        self.op = op
        self.index = index
        self.uses: dict[Operation, int] = {}
        self.writers = 0  # uses that overwrite or alias it
        self.name: str | None = None  # in the file that it came from
        self.printed: Type | None = None  # the file's type, where that is not the inferred one

    def __repr__(self) -> str:
        return self.name or (f"the result of {self.op.name}" if self.op else "a block argument")

    @property
    def tensor(self) -> TensorType:
        if not isinstance(self.type, TensorType):
            raise IRError(f"{self} is {self.type}, not a tensor")
        return self.type

    @property
    def shape(self) -> Dims:
        return self.tensor.shape

    @property
    def ndim(self) -> int:
        return len(self.tensor.shape)

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def users(self) -> list[Operation]:
        return list(self.uses)

    @property
    def use_count(self) -> int:
        return sum(self.uses.values())

    @property
    def result_name(self) -> str | None:
        """Its name among the results in its op's signature, such as "out"."""
        names = self.op.definition.results if self.op else None
        return names[self.index] if names else None

    @property
    def is_internal(self) -> bool:
        """Is it a result that exists for the backward pass only?"""
        return self.op is not None and self.result_name in self.op.definition.internal

    @property
    def alias_of(self) -> Value | None:
        """The operand that is the same tensor, if this is the result of an in-place op."""
        if self.op is None or self.index not in self.op.definition.aliases:
            return None
        return self.op.operands[self.op.definition.aliases[self.index]]

    @property
    def mutable(self) -> bool:
        """Might two reads of this value see different data?"""
        if self.writers:
            return True
        if self.op is None or not self.op.definition.aliases:
            return False
        source = self.alias_of
        return source is not None and (source.writers > 1 or source.alias_of is not None)

    def _count_writers(self, change: int) -> None:
        self.writers += change
        if min(self.writers, self.writers - change) < 2:  # or no value's `mutable` changes
            _invalidate_readers(self)
        if self.op and self.op.combines:
            for tensor in self.op.operands:
                if tensor is not None:
                    tensor._count_writers(change)

    def replace_uses(self, new: Value, but: Operation | None = None) -> None:
        """Make every user, except `but`, read `new` instead."""
        _require_value(new)
        if new is not self:
            for user in self.users:
                if user is not but:
                    user.replace_operand(self, new)


class Argument(Value):
    """A block argument: a loop's carried value, or a keyword argument of the program."""

    __slots__ = ("attributes", "block")

    def __init__(self, type: Type, block: Block, attributes: Mapping[str, Attribute]) -> None:
        super().__init__(type)
        self.block = block
        self.attributes = attributes


class StandIn(Value):
    """A value in no program, on which a body or a rule is traced."""

    __slots__ = ("contents", "original")

    def __init__(self, type: Type, original: Value | None = None, contents: Any = None) -> None:
        super().__init__(type)
        self.original = original  # the value whose shape it has
        self.contents = contents  # what is known of its data; see `ops.constants`


class Operation:
    """One use of an `OpDef`. Change it through its methods, which update uses and analyses."""

    __slots__ = (
        *("definition", "operands", "results", "attributes", "regions", "location"),
        *("block", "previous", "next", "checked", "_params"),
    )

    def __init__(
        self,
        definition: OpDef,
        operands: Iterable[Value | None],
        attributes: Mapping[str, Attribute],
        types: Sequence[Type],
        regions: Sequence[Block] = (),
        location: Location | None = None,
        params: Params | None = None,
    ) -> None:
        self.definition = definition
        self.operands = tuple(operands)
        self.attributes = attributes
        self.results: tuple[Value, ...] = (
            (Value(types[0], self),)  # the usual case, at half the cost
            if len(types) == 1
            else tuple([Value(type, self, index) for index, type in enumerate(types)])
        )
        self.regions = tuple(regions)
        self.location = location
        self.block: Block | None = None
        self.previous: Operation | None = None
        self.next: Operation | None = None
        # It has been verified, or is a copy of another op, and its types have not changed since.
        self.checked = False
        self._params = params
        for region in regions:
            region.parent = self
        self._count_uses(1)

    def __repr__(self) -> str:
        return f"<{self.name} at {self.location}>" if self.location else f"<{self.name}>"

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def result(self) -> Value:
        if not self.results:
            raise self.error("has no result" if self.block else "has been erased")
        return self.results[0]

    @property
    def parent(self) -> Operation | None:
        return self.block.parent if self.block else None

    @property
    def params(self) -> Params:
        """The declared attributes: checked, converted, and with defaults filled in."""
        if self._params is None:
            try:
                self._params = self.definition.bind(self.attributes)
            except IRError as error:
                raise self.blame(error) from None
        return self._params

    @property
    def wanted(self) -> tuple[bool, ...]:
        """For each result, whether it is computed. An absent one has the null type."""
        return tuple([result.type is not NULL for result in self.results])

    @property
    def data_operands(self) -> list[Value]:
        """The operands that are present, without those of which only the shape is read."""
        reads_data = self.definition.reads_data
        return [v for index, v in enumerate(self.operands) if v is not None and reads_data(index)]

    @property
    def defined_values(self) -> tuple[Value, ...]:
        """Its results, and the arguments of its regions."""
        if not self.regions:
            return self.results
        arguments = (argument for region in self.regions for argument in region.arguments)
        return (*self.results, *arguments)

    @property
    def write_count(self) -> int:
        """By how much the op raises the version of each tensor that it aliases."""
        aliasing = self.definition.aliasing
        if aliasing is None:
            return 0
        return aliasing.writes if isinstance(aliasing.writes, int) else aliasing.writes(self)

    @property
    def has_effects(self) -> bool:
        """Does it do more than compute its results? Ops in its regions count."""
        if self.write_count or self.has_own_effects:
            return True
        return bool(self.regions) and any(
            op.write_count or op.has_own_effects for op in _walk_regions(self)
        )

    @property
    def has_own_effects(self) -> bool:
        """Does it draw random numbers, use a stack or the like? Writes and regions do not count."""
        effects = self.definition.effects
        return effects is not None and (effects.when is None or effects.when(self))

    @property
    def is_random(self) -> bool:
        return self.definition.has(Random) and self.has_own_effects

    def walk(self) -> Iterator[Operation]:
        """The op, and then those in its regions."""
        yield self
        for region in self.regions:
            yield from region.walk()

    def error(self, message: str, hint: str | None = None) -> IRError:
        return IRError(f"{self.name}: {message}", self.location, hint)

    def blame(self, error: Exception) -> IRError:
        return located(error, self.name, self.location)

    def set_operands(self, operands: Iterable[Value | None]) -> None:
        self._count_uses(-1)
        old, self.operands = self.operands, tuple(operands)
        self._count_uses(1)
        is_swap = self.definition.only_reads and len(old) == len(self.operands)
        self._changed([(a, b) for a, b in zip(old, self.operands) if a is not b] if is_swap else ())

    def set_operand(self, index: int, value: Value | None) -> None:
        if value is not None:
            _require_value(value)
        if not 0 <= index < len(self.operands):
            raise self.error(f"has no operand {index}")
        self.set_operands(
            [value if i == index else operand for i, operand in enumerate(self.operands)]
        )

    def remap_operands(self, mapping: Mapping[Value, Value]) -> None:
        """Replace the operands that are keys of `mapping`."""
        if not mapping.keys().isdisjoint(self.operands):
            self.set_operands(map(mapping.get, self.operands, self.operands))  # type: ignore[arg-type]

    def replace_operand(self, old: Value, new: Value) -> None:
        """Read `new` wherever it reads `old`. This leaves the other operands' use lists alone."""
        operands, index = list(self.operands), -1
        for _ in range(old.uses[self]):
            index = operands.index(old, index + 1)
            operands[index] = new
        in_written_vec = self.definition.variadic and self.combines and self.result.writers
        if self.definition.mutated or self.definition.has(UsesStack) or in_written_vec:
            self.set_operands(operands)
            return
        self.operands = tuple(operands)
        new.uses[self] = new.uses.get(self, 0) + old.uses.pop(self)
        self._changed([(old, new)])

    def append_operands(self, values: Sequence[Value]) -> None:
        """For an op that only reads its operands, such as a terminator."""
        self.operands += tuple(values)
        for value in values:
            value.uses[self] = value.uses.get(self, 0) + 1
        self._changed()

    def set_attribute(self, name: str, value: Attribute | Sequence[Any]) -> None:
        self.attributes = {**self.attributes, name: to_attribute(value)}  # the old may be shared
        self._params = None
        self._changed()

    def set_results(self, results: Iterable[Value]) -> None:
        self.results = tuple(results)
        for index, result in enumerate(self.results):
            result.op, result.index = self, index
        self._changed()

    def redefine(self, definition: OpDef) -> None:
        """Become another op with the same signature."""
        self._count_uses(-1)
        self.definition, self._params = definition, None
        self._count_uses(1)
        self._changed()

    def replace(self, values: Value | Sequence[Value | None]) -> None:
        """Make the users of the results read `values` instead, and erase the op."""
        listed = values if isinstance(values, Sequence) else [_require_value(values)]
        for result, value in zip(self.results, listed):
            if value is not None:
                result.replace_uses(value)
        self.erase()

    def erase(self) -> None:
        for result in self.results:
            if result.uses:
                raise self.error(f"cannot be erased while {result.users[0].name} uses its result")
        if block := self.block:
            for analysis in (block.outermost if block.parent else block).value_analyses.values():
                for result in self.results:  # nothing reads them, so no other fact rests on theirs
                    if result in analysis:
                        analysis.pop(result)
            block.remove(self)
        for op in list(self.walk()) if self.regions else (self,):
            op._count_uses(-1)
            op.operands, op.results, op.block = (), (), None

    def clone(self, mapping: dict[Value, Value] | None = None) -> Operation:
        """A copy in no block. Operands are looked up in `mapping`, which gains the results."""
        mapping = {} if mapping is None else mapping
        copy = Operation(
            self.definition,
            [None if value is None else mapping.get(value, value) for value in self.operands],
            self.attributes,
            [result.type for result in self.results],
            [region.clone(mapping) for region in self.regions] if self.regions else (),
            self.location,
            self._params,
        )
        for old, new in zip(self.results, copy.results):
            new.name, new.printed, mapping[old] = old.name, old.printed, new
        return copy

    @property
    def combines(self) -> bool:
        """Is its result a vec of its operands, so that a write to the vec is a write to each?"""
        single = self.definition.variadic and len(self.results) == 1 and not self.regions
        return single and isinstance(self.results[0].type, VecType)

    def _count_uses(self, change: int) -> None:
        for operand in self.operands:
            if operand is not None:
                uses = operand.uses
                if total := uses.get(self, 0) + change:
                    uses[self] = total
                else:
                    del uses[self]
        if not self.definition.only_reads:
            self._count_writes(change)

    def _count_writes(self, change: int) -> None:
        mutated = self.definition.mutated
        vec_writers = self.results[0].writers if self.combines else 0
        for index, operand in enumerate(self.operands):
            if operand is not None and index in mutated:
                operand._count_writers(change)
            if operand is not None and vec_writers:
                operand._count_writers(change * vec_writers)
        if self.operands and self.definition.has(UsesStack):
            for value in _dependents(self):
                _invalidate(value)

    def _changed(self, swaps: Swaps = ()) -> None:
        """`swaps` are given if nothing else has changed."""
        if not swaps:
            self.checked = False
        for old, new in swaps:
            if old is None or new is None or old.type is not new.type:
                self.checked = False
        if self.block is None:
            return
        block = self.block.outermost if self.block.parent else self.block
        dependents = _dependents(self)
        for analysis in block.value_analyses.values():
            if analysis.keys().isdisjoint(dependents):
                continue
            if not (swaps and analysis.interchangeable(swaps)):
                analysis.invalidate(dependents)
        block.analyses.clear()


class Block:
    """A sequence of operations. Each region of an op is one block."""

    __slots__ = ("analyses", "arguments", "first", "last", "parent", "value_analyses")

    def __init__(self) -> None:
        self.arguments: list[Argument] = []
        self.first: Operation | None = None
        self.last: Operation | None = None
        self.parent: Operation | None = None
        self.analyses: dict[Any, Any] = {}
        self.value_analyses: dict[type, ValueAnalysis[Any]] = {}

    def __iter__(self) -> Iterator[Operation]:
        """The ops in order. The loop may erase ops, and misses those that it inserts beside one."""
        op = self.first
        while op is not None:
            following = op.next
            if op.block is self:
                yield op
            op = following

    def walk(self) -> Iterator[Operation]:
        """The ops in order, each followed by those in its regions."""
        op = self.first
        while op is not None:  # `__iter__` written out, which halves the cost of a walk
            following = op.next
            if op.block is self:
                yield op
                if op.regions:
                    yield from _walk_regions(op)
            op = following

    @property
    def terminator(self) -> Operation | None:
        return self.last if self.last and self.last.definition.terminator else None

    def add_argument(
        self, type: Type, attributes: Mapping[str, Attribute] | None = None
    ) -> Argument:
        self.arguments.append(Argument(type, self, attributes or {}))
        self.changed()
        return self.arguments[-1]

    def insert(self, op: Operation, before: Operation | None = None) -> Operation:
        """Put `op` before an op of this block, or at the end. An op that is in a block moves."""
        if op.block:
            op.block.remove(op)
        op.block, op.next = self, before
        op.previous = before.previous if before else self.last
        if op.previous:
            op.previous.next = op
        else:
            self.first = op
        if before:
            before.previous = op
        else:
            self.last = op
        if self.analyses or self.parent:
            self.changed()
        return op

    def remove(self, op: Operation) -> None:
        if op.previous:
            op.previous.next = op.next
        else:
            self.first = op.next
        if op.next:
            op.next.previous = op.previous
        else:
            self.last = op.previous
        op.block = op.previous = None  # `next` stays, for an iterator that stands on the op
        self.changed()

    def clone(self, mapping: dict[Value, Value]) -> Block:
        copy = Block()
        for old in self.arguments:
            new = mapping[old] = copy.add_argument(old.type, old.attributes)
            new.name, new.printed = old.name, old.printed
        for op in self:
            copy.insert(op.clone(mapping))
        return copy

    @property
    def outermost(self) -> Block:
        block = self
        while block.parent and block.parent.block:
            block = block.parent.block
        return block

    def changed(self) -> None:
        """Drop the analyses of the whole program."""
        analyses = (self.outermost if self.parent else self).analyses
        if analyses:
            analyses.clear()

    def invalidate(self, values: Sequence[Value]) -> None:
        """Drop the facts about some values, and all that were derived from those."""
        for analysis in (self.outermost if self.parent else self).value_analyses.values():
            analysis.invalidate(values)


class ValueAnalysis(dict[Value, T]):
    """Facts about single values, which a subclass computes on demand from those of operands."""

    @classmethod
    def around(cls, value: Value) -> Self:
        """The analysis of the program that the value is in."""
        block = value.op.block if value.op else defining_block(value)
        return cls() if block is None else cls.within(block)

    @classmethod
    def within(cls, block: Block) -> Self:
        """The analysis of the program that the block is part of."""
        analyses: dict[type, Any] = (block.outermost if block.parent else block).value_analyses
        found: Self | None = analyses.get(cls)
        if found is None:
            found = analyses[cls] = cls()
        return found

    def interchangeable(self, swaps: Swaps) -> bool:
        """Do all facts stay as they are if an op reads the new values in the place of the old?"""
        return False

    def invalidate(self, values: Sequence[Value]) -> None:
        pending = list(values)
        while pending:
            value = pending.pop()
            if value in self:
                self.pop(value)
                for user in value.uses:
                    pending += _dependents(user)


def _require_value(given: object) -> Value:
    if not isinstance(given, Value):
        advice = "take its `result`" if isinstance(given, Operation) else "build one with `pd`"
        raise TypeError(f"a Value is needed, not {given!r}: {advice}")
    return given


def _walk_regions(op: Operation) -> Iterator[Operation]:
    """With a stack of its own, since nested generators would pass each op up through all levels."""
    pending = [iter(region) for region in reversed(op.regions)]
    while pending:
        for inner in pending[-1]:
            yield inner
            if inner.regions:
                pending += map(iter, reversed(inner.regions))
                break
        else:
            pending.pop()


def _invalidate_readers(value: Value) -> None:
    _invalidate(value)
    for user in value.uses:
        for dependent in _dependents(user):
            _invalidate(dependent)


def _invalidate(value: Value) -> None:
    if block := defining_block(value):
        block.invalidate([value])


def _dependents(op: Operation) -> Sequence[Value]:
    """The values that the op's operands flow to directly: through regions and stacks too."""
    if op.definition.terminator and op.block and op.parent:
        return (*op.parent.results, *op.block.arguments)
    if op.regions:
        return op.defined_values
    if op.definition.has(UsesStack) and isinstance(creator := stack_of(op), Operation):
        users = (user for handle in creator.results for user in handle.uses)
        return [result for user in users for result in user.results]
    return op.results


def stack_of(op: Operation) -> object:
    """What identifies the stack that an op uses: the op that made it, if there is one."""
    handles = op.operands or op.results
    handle = handles[0] if handles else None
    return handle if handle is None or handle.op is None else handle.op


def defining_op(value: Value) -> Operation | None:
    """The op that gives a result, or whose region has a block argument."""
    return value.block.parent if isinstance(value, Argument) else value.op


def defining_block(value: Value) -> Block | None:
    if isinstance(value, Argument):
        return value.block
    return value.op.block if value.op else None


def alias_root(value: Value) -> Value:
    """The tensor's first name. This walks the in-place ops; `Aliases` answers in constant time."""
    while (source := value.alias_of) is not None:
        value = source
    return value
