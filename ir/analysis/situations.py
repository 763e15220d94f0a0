"""Telling which ops are alike, so that a pass can do its work once for all of them.

A model of thousands of ops has a few dozen distinct ones. Without walking the program, a body or a
rule can learn of a value its type, its symbolic sizes, what is known of its data, and the number
that fills it. Values that agree in these have one *likeness*. Ops are in one *situation* if they
have the same definition, attributes and result types, and operands that are alike.

The situation also decides the likenesses of the results. So the analyses run on the first op in a
situation, and the others take over its facts. Those are kept in the analysis of sizes, where an
edit drops the ones that it can reach.

An op is in no situation if more than this bears on it: regions, a stack, a vec, or a tensor that is
overwritten. The attributes of inputs and outputs, which are their names, do not count.
"""

from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from typing import Any

from irtool.ir.analysis.size_analysis import SizeAnalysis, pushed
from irtool.ir.analysis.size_facts import Fact, symbols_in
from irtool.ir.core.basis import basis
from irtool.ir.core.graph import Block, Operation, StandIn, Value
from irtool.ir.core.opdef import OpDef
from irtool.ir.core.regions import enclosing
from irtool.ir.core.traits import Loop, UsesStack
from irtool.ir.core.types import TensorType
from irtool.ir.ops.constants import contents

_UNIQUE = object()
"""The likeness of a value that is like no other, so that its users are in no situation."""


class Situation:
    __slots__ = ("facts", "work")

    def __init__(self) -> None:
        self.facts: Sequence[Fact] = ()  # of the results, once they are known to be shared
        self.work: dict[Hashable, Any] = {}  # what passes have done here, by keys of their own


class Situations:
    """The situations in the program that a block is part of."""

    def __init__(self, block: Block) -> None:
        self._sizes = SizeAnalysis.within(block)
        self._interned = self._sizes.interned

    def of(self, op: Operation) -> Situation | None:
        """The op's situation, if it is in one. Its results get the facts that follow from it."""
        definition, block = op.definition, op.block
        if not _is_plain(definition) or op.regions or (block and block.parent and _sizes_vary(op)):
            return None
        sizes, operands = self._sizes, op.operands
        key: list[Hashable] = [definition, None if definition.is_interface else op.params]
        for value in operands:
            if value is None:
                key.append(None)
                continue
            fact = sizes.get(value)
            likeness = (fact and fact.likeness) or self.fact(value).likeness
            if likeness is _UNIQUE:
                return None
            key += value.type, likeness, operands.index(value)
        for result in op.results:
            if result.writers:
                return None
            key.append(result.type)
        situation: Situation | None = self._interned.get(frozen := tuple(key))
        if situation is None:
            situation = self._interned[frozen] = Situation()
        elif situation.facts and op.results[0] not in sizes:
            self.note(op.results, situation.facts)
        return situation

    def note(self, values: Sequence[Value], facts: Sequence[Fact]) -> None:
        """Give values the facts that they are known to share with others."""
        self._sizes.update(zip(values, facts))

    def shared_facts(self, op: Operation) -> Sequence[Fact]:
        """The facts of its results if they hold for all ops in its situation, and else none."""
        for result in op.results:
            self.fact(result)
        situation = self.of(op)
        return situation.facts if situation else ()

    def fact(self, value: Value) -> Fact:
        """As `SizeAnalysis.fact`, with the likeness, and quicker where ops repeat."""
        pending, entered = [value], set[Value]()
        while pending:
            current = pending[-1]
            if (known := self._sizes.get(current)) and known.likeness:
                pending.pop()
            elif current not in entered and (missing := self._lacking(_sources(current))):
                entered.add(current)  # a value may reach itself through a stack
                pending += missing
            else:
                self._compute(current)
        return self._sizes[value]

    def _lacking(self, values: Iterable[Value | None]) -> list[Value]:
        known = self._sizes.get
        return [v for v in values if v is not None and not ((fact := known(v)) and fact.likeness)]

    def _compute(self, value: Value) -> None:
        op = value.op
        situation = self.of(op) if op and not self._lacking(op.operands) else None
        if op is None or situation is None:
            self._sizes[value] = self._analyse(value)
        elif situation.facts:
            self.note(op.results, situation.facts)
        else:
            facts = list(map(self._analyse, op.results))
            self.note(op.results, facts)
            if not _has_own_sizes(op, facts):
                situation.facts = facts

    def _analyse(self, value: Value) -> Fact:
        fact = self._sizes.fact(value)
        is_tensor = isinstance(value.type, TensorType)
        if value.mutable or not (is_tensor and fact.sole_name) or isinstance(value, StandIn):
            return fact._replace(likeness=_UNIQUE)
        data = contents(value)
        key = (
            fact.sizes,
            tuple(fact.equalities.items()),
            None if data is None else (data.shape, data.tobytes()),
            repr(basis().splat(value)),  # which tells -0 from 0, and NaN is equal to itself
        )
        shared: Fact = self._interned.setdefault(key, fact._replace(likeness=object()))
        return shared


@cache
def _is_plain(definition: OpDef) -> bool:
    """Do its attributes and operands say all that there is to know of a use?"""
    return definition.known and definition.only_reads and not definition.terminator


def _has_own_sizes(op: Operation, facts: Sequence[Fact]) -> bool:
    """Would another op in its situation have other sizes? An input's go by its name."""
    owners = {symbol.owner for fact in facts for symbol in symbols_in(fact)}
    if op.definition.input_name:
        return bool(owners) or not op.result.type.static
    return not owners.isdisjoint(op.results)


def _sizes_vary(op: Operation) -> bool:
    """Is it in a loop that carries sizes of -1? Those are worked out anew after each edit there."""
    loops = (outer for outer in enclosing(op) if outer.definition.has(Loop))
    return not all(result.type.static for loop in loops for result in loop.results)


def _sources(value: Value) -> Sequence[Value | None]:
    """The values to look at first, so that a change to any of them reaches this one."""
    if value.op is None:
        return ()
    if value.op.definition.has(UsesStack) and value.op.operands:
        return [source for sources in pushed(value.op) for source in sources]
    return value.op.operands
