"""The analysis that gives each size of -1 an expression, and follows the elements of shapes.

It works on demand, from a value back to its operands, and stops at values with static types. An
input's sizes are symbols. An op's results get theirs from `size_transfer`, or from its cached body.
A size that nothing tells becomes a symbol of the value where it first appears.

An op such as matmul fails unless two sizes are equal. That is known only where the op has run, so
each value carries the equalities of the ops that it was computed from. They stay inside a region.

A branch's result has a size if all its regions agree on it. A loop's carried values are assumed to
keep their initial sizes, and those that the body then changes are given up. What is popped from
a stack has those sizes of what was pushed that are the same on every trip.
"""

from collections.abc import Iterable
from typing import Any

from irtool.ir.analysis.equalities import NO_EQUALITIES
from irtool.ir.analysis.size_facts import (
    Fact,
    Operands,
    Shape,
    Sizes,
    Summary,
    common,
    complete,
    in_terms_of,
    under,
)
from irtool.ir.analysis.size_transfer import (
    RULE_FAILURES,
    declared_shapes,
    result_elements,
    ruled_shapes,
)
from irtool.ir.core.companions import Companion, companion
from irtool.ir.core.graph import (
    Block,
    Operation,
    StandIn,
    Swaps,
    Value,
    ValueAnalysis,
    defining_block,
    defining_op,
    stack_of,
)
from irtool.ir.core.program import input_name, output_name
from irtool.ir.core.regions import captured, inside, links
from irtool.ir.core.signature import parameters
from irtool.ir.core.sizes import Symbol, size_of, symbols_of
from irtool.ir.core.traits import CustomGradient, Loop, RegionBranch, UsesStack
from irtool.ir.ops.constants import constant, small
from irtool.ir.ops.expansion import Expansion, expansion
from irtool.ir.ops.facts import facts
from irtool.ir.ops.shapes import Equality
from irtool.ir.ops.size_rules import holds_sizes
from irtool.ir.ops.tables import BODIES, FORMULAS

_MAX_ROUNDS = 3  # of guessing which sizes a loop keeps
_MAX_NESTED_GUESSES = 3  # the rounds of nested loops multiply


class SizeAnalysis(ValueAnalysis[Fact]):
    def __init__(self) -> None:
        self._summaries: dict[Any, Summary] = {}
        self._interface: dict[Companion, Value | Operation] = {}  # inputs, and marks of outputs
        self._seeds: dict[Value, set[Value]] = {}  # by the value whose sizes they have
        self._guesses = 0
        self.interned: dict[Any, Any] = {}  # the situations and likenesses of the program

    def fact(self, value: Value) -> Fact:
        pending = [value]
        while value not in self:
            current = pending[-1]
            if current in self:
                pending.pop()
            elif missing := [source for source in _sources(current) if source not in self]:
                pending += missing
            else:
                self._compute(current)
        return self[value]

    def read(self, value: Value, reader: Operation | None = None) -> Fact:
        """What holds when `reader`, or any op, reads it. A write may have changed its shape."""
        fact = self.fact(value)
        if fact.sole_name and (not value.writers or _is_sole_writer(reader, value)):
            return fact
        return Fact(complete(value, Sizes(()), object()), sole_name=False)

    def compare(self, a: Value, b: Value) -> tuple[Shape, Shape]:
        """The shapes of two tensors, under the equalities that hold where both exist."""
        first, second = self.read(a), self.read(b)
        known = first.equalities.merged(second.equalities)
        return under(first.sizes, known).shapes[0], under(second.sizes, known).shapes[0]

    def required(self, op: Operation) -> list[Equality]:
        """The equalities without which the op fails."""
        return self._summary(op, self._operands(op)).required

    def interchangeable(self, swaps: Swaps) -> bool:
        for old, new in swaps:
            fact = self.get(old)
            if not (fact and fact.likeness and fact is self.get(new) and old.type is new.type):
                return False
        return True

    def pop(self, value: Value, default: Any = None) -> Any:
        """Drop a fact, and with it those of the seeds that have the value's sizes."""
        found = super().pop(value, default)
        if seeds := self._seeds.pop(value, None):
            self.invalidate(list(seeds))
        return found

    def _compute(self, value: Value) -> None:
        op = defining_op(value)
        if isinstance(value, StandIn) and value.original is not None:
            self[value] = self.read(value.original)._replace(likeness=None)
        elif not _is_plain(value) and (name := input_name(value)) is not None:
            self._input(value, name)
        elif op is None or _is_plain(value) or not op.definition.known:
            self._know_nothing([value])
        elif op.regions:
            self._region_op(op)
        elif op.definition.has(UsesStack):
            self._popped(op)
        else:
            self._results(op)

    def _results(self, op: Operation) -> None:
        read = [None if value is None else self.read(value, op) for value in op.operands]
        known = NO_EQUALITIES
        for fact in filter(None, read):
            known = known.merged(fact.equalities)
        summary = self._summary(op, [fact and under(fact.sizes, known) for fact in read])
        known = known.extended(summary.required)
        unknowns: dict[int, int] = {}
        for result, sizes in zip(op.results, summary.results):
            source = op.definition.aliases.get(result.index)
            written = None if source is None else read[source]
            completed = complete(result, under(sizes, known), unknowns=unknowns)
            self[result] = Fact(completed, known, written is None or written.sole_name)

    def _summary(self, op: Operation, operands: Operands) -> Summary:
        types = [result.type for result in op.results]
        key = (op.definition, op.params, facts(op.definition, op.operands), *operands, *types)
        if key in self._summaries:
            return self._summaries[key]
        summary = self._summarize(op, operands)
        if not any(map(holds_sizes, types)):  # elements may come from constants not in the key
            self._summaries[key] = summary
        return summary

    def _summarize(self, op: Operation, operands: Operands) -> Summary:
        ruled, required = ruled_shapes(op, operands)
        elements = result_elements(op, operands)
        results, incomplete = [], False
        for index, result in enumerate(op.results):
            shapes = ruled[index] if index < len(ruled) else []
            if not shapes or None in shapes:
                shapes = declared_shapes(op, operands, index)
            results.append(Sizes(tuple(shapes), elements[index] if index < len(elements) else None))
            incomplete |= not (shapes or result.type.static)
            incomplete |= holds_sizes(result.type) and not elements
        if incomplete and (traced := self._trace_body(op, operands)):
            required = required + traced.required
            results = [
                Sizes(own.shapes or found.shapes, own.elements or found.elements)
                for own, found in zip(results, traced.results)
            ]
        return in_terms_of(Summary(results, required), operands)

    def inside(self, op: Operation) -> "tuple[Expansion, SizeAnalysis] | None":
        """The op's body or else its formula, and the sizes in it for this use."""
        return self._enter(op, self._operands(op))

    def _operands(self, op: Operation) -> Operands:
        return [None if value is None else self.read(value, op).sizes for value in op.operands]

    def _enter(self, op: Operation, operands: Operands) -> "tuple[Expansion, SizeAnalysis] | None":
        definition = op.definition.out_of_place
        formula = None if definition in BODIES else FORMULAS.get(definition)
        if definition not in BODIES and (not formula or "op" in parameters(formula).keyword):
            return None
        known = facts(definition, op.operands)
        try:
            body = expansion(definition, op.params, known, op.wanted, formula)
        except RULE_FAILURES:
            return None
        inner = SizeAnalysis()
        inner._summaries = self._summaries
        for stand_in, sizes in zip(body.operands, operands):
            if stand_in is not None and sizes is not None:
                inner[stand_in] = Fact(sizes)
        return body, inner

    def _trace_body(self, op: Operation, operands: Operands) -> Summary | None:
        entered = self._enter(op, operands)
        if entered is None:
            return None
        body, inner = entered
        found = [Fact(Sizes(())) if value is None else inner.read(value) for value in body.results]
        pairs = {(size_of(a), n): None for fact in found for a, n in fact.equalities.items()}
        return Summary([fact.sizes for fact in found], list(pairs))

    def _input(self, value: Value, name: str) -> None:
        """A seed has the sizes of its output, and a tangent those of its input."""
        self[value] = Fact(complete(value, Sizes(()), name))  # first: the output may depend on it
        block, key = defining_block(value), companion(name)
        primal = self._find_companion(block, key) if block and key else None
        if key and primal is not None:
            fact = self.read(primal) if key.is_output else self.fact(primal)
            self[value] = Fact(complete(value, Sizes(fact.sizes.shapes), name), fact.equalities)
            self._seeds.setdefault(primal, set()).add(value)

    def _find_companion(self, block: Block, key: Companion) -> Value | None:
        found = self._interface.get(key)
        if found is None or _interface_key(found) != key:  # the index is stale
            ops = [op for op in block if op.definition.is_interface]
            entries = [op if op.definition.output_name else op.result for op in ops]
            self._interface = {
                name: entry
                for entry in [*block.arguments, *entries]
                if (name := _interface_key(entry))
            }
            found = self._interface.get(key)
        if isinstance(found, Operation):
            return found.results[0] if found.results else found.operands[0]
        return found

    def _region_op(self, op: Operation) -> None:
        whole = _is_whole(op)
        if whole and op.definition.has(RegionBranch):
            self._branch(op)
        elif whole and op.definition.has(Loop) and self._guesses < _MAX_NESTED_GUESSES:
            self._loop(op)
        elif op.definition.has(CustomGradient):
            self._passed_on(op)
        else:
            self._know_nothing(op.defined_values)

    def _passed_on(self, op: Operation) -> None:
        """The results, and the results and cotangents that the rule takes."""
        passed = [value for value in op.operands[: len(op.results)] if value is not None]
        self._know_nothing(op.defined_values)
        for value, source in zip(op.defined_values, passed * 3):
            self[value] = Fact(complete(value, Sizes(self.read(source).sizes.shapes)))

    def _branch(self, op: Operation) -> None:
        for link in links(op):
            choices = [self.read(source).sizes for source in link.sources]
            self[link.targets[0]] = Fact(complete(link.targets[0], common(choices)))

    def _popped(self, op: Operation) -> None:
        """Only sizes that are the same on every trip survive a stack."""
        self._know_nothing(op.results)  # first: what is pushed may depend on them
        for result, sources in zip(op.results, pushed(op)):
            choices = [self.read(source).sizes for source in sources]
            shapes = [_invariant(shape) for shape in common(choices).shapes]
            self[result] = Fact(complete(result, Sizes(tuple(shapes))))

    def _know_nothing(self, values: Iterable[Value]) -> None:
        for value in values:
            self[value] = Fact(complete(value, Sizes(())), sole_name=value.alias_of is None)

    def _loop(self, op: Operation) -> None:
        arguments, carried = op.regions[0].arguments, links(op)
        kept = [Sizes(self.read(link.sources[0]).sizes.shapes) for link in carried]
        self._guesses += 1
        for rounds_left in reversed(range(_MAX_ROUNDS + 1)):
            guess = kept if rounds_left else [Sizes(())] * len(kept)
            self.invalidate(arguments)
            for argument, sizes in zip(arguments, guess):
                self[argument] = Fact(complete(argument, sizes))
            yielded = [self.read(link.sources[1]).sizes for link in carried]
            kept = [common(pair) for pair in zip(guess, yielded)]
            if kept == guess:
                break
        self._guesses -= 1
        for result, sizes in zip(op.results, kept):
            self[result] = Fact(complete(result, sizes))


def _is_plain(value: Value) -> bool:
    """Does its type say all that there is to know?"""
    if not value.type.static:
        return False
    return not holds_sizes(value.type) and not (small(value.type) and constant(value) is not None)


def _sources(value: Value) -> list[Value]:
    """The values to analyse first. Constants count, so that a change of one reaches its users."""
    op = defining_op(value)
    if op is None or _is_plain(value):
        return []
    outer = [read for read in captured(op) if not _stands_for_inner_value(read, op)]
    return [operand for operand in op.operands if operand is not None] + outer


def _stands_for_inner_value(value: Value, op: Operation) -> bool:
    """A stand-in belongs to no block, so it looks captured even if its original is in a region."""
    while isinstance(value, StandIn) and value.original is not None:
        value = value.original
        if any(inside(value, region) for region in op.regions):
            return True
    return False


def _is_whole(op: Operation) -> bool:
    """Is it done being built, so that as many values flow in and out everywhere?"""
    looping = op.definition.has(Loop)
    counts = {len(region.terminator.operands) if region.terminator else -1 for region in op.regions}
    counts |= {len(op.operands)} if looping else set()
    arguments = {len(region.arguments) for region in op.regions}
    return counts == {len(op.results) + looping} and arguments == {len(op.results) * looping}


def pushed(pop: Operation) -> list[tuple[Value, ...]]:
    """For each result, all the values that may have been pushed for it; if they can be found."""
    creator = stack_of(pop)
    if not isinstance(creator, Operation) or creator.operands or not creator.definition.known:
        return []
    users = [user for handle in creator.results for user in handle.uses]
    if not all(user.definition.has(UsesStack) for user in users):
        return []
    tuples = [[value for value in user.operands[1:] if value is not None] for user in users]
    return list(zip(*(values for values in tuples if len(values) == len(pop.results))))


def _invariant(shape: Shape) -> Shape:
    """Without the sizes that may differ from one trip of a loop to the next."""

    def varies(symbol: Symbol) -> bool:
        block = defining_block(symbol.owner) if isinstance(symbol.owner, Value) else None
        return not isinstance(symbol.owner, str) and (block is None or block.parent is not None)

    if not isinstance(shape, tuple):
        return None
    return tuple(-1 if any(map(varies, symbols_of([size]))) else size for size in shape)


def _is_sole_writer(op: Operation | None, value: Value) -> bool:
    """Does the op overwrite the value once, with no other write before it?"""
    if op is None or value.writers != 1 or op.block is not defining_block(value):
        return False
    return any(op.operands[index] is value for index in op.definition.aliases.values())


def _interface_key(entry: Value | Operation) -> Companion | None:
    """For an input, or the mark of an output. None if it has been erased."""
    if isinstance(entry, Operation):
        return Companion(output_name(entry) or "", is_output=True) if entry.block else None
    return Companion(input_name(entry) or "", is_output=False) if defining_block(entry) else None
