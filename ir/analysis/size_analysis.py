"""The analysis that gives each size of -1 an expression, and follows the elements of shapes.

It works on demand, from a value back to its operands, and stops at values with static types. An
input's sizes are symbols. An op's results get theirs from `size_transfer`, or from its cached body.
A size that nothing tells becomes a symbol of the value where it first appears.

An op such as matmul fails unless two sizes are equal. That is known only where the op has run, so
each value carries the equalities of the ops that it was computed from. They stay inside a region.

A branch's result has a size if all its regions agree on it. A loop's carried values are assumed to
keep their initial sizes, and those that the body then changes are given up.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from irtool.ir.analysis.equalities import NO_EQUALITIES, Equalities, too_long
from irtool.ir.analysis.size_transfer import (
    UNTOLD,
    Operands,
    Shape,
    Sizes,
    declared_shapes,
    holds_sizes,
    result_elements,
    ruled_shapes,
)
from irtool.ir.core.companions import companion
from irtool.ir.core.graph import (
    Argument,
    Block,
    Operation,
    StandIn,
    Value,
    ValueAnalysis,
    defining_block,
)
from irtool.ir.core.program import input_name, output_name
from irtool.ir.core.regions import links
from irtool.ir.core.signature import parameters
from irtool.ir.core.sizes import Symbol, is_symbolic, size_of, symbols_of
from irtool.ir.core.traits import Loop, RegionBranch
from irtool.ir.core.types import tensors
from irtool.ir.ops.constants import constant, small
from irtool.ir.ops.expansion import Expansion, expansion
from irtool.ir.ops.facts import facts
from irtool.ir.ops.shapes import Equality
from irtool.ir.ops.tables import BODIES, FORMULAS

_MAX_ROUNDS = 3  # of guessing which sizes a loop keeps
_MAX_NESTED_GUESSES = 3  # the rounds of nested loops multiply


class Fact(NamedTuple):
    """What holds of a value when it is defined."""

    sizes: Sizes
    equalities: Equalities = NO_EQUALITIES
    sole_name: bool = True  # no op can write the tensor under an earlier name


class Summary(NamedTuple):
    """What follows for an op from its operands.

    A negative size is unknown. Below -1, equal numbers stand for equal sizes.
    """

    results: list[Sizes]
    required: list[Equality]


class SizeAnalysis(ValueAnalysis[Fact]):
    def __init__(self) -> None:
        self._summaries: dict[Any, Summary] = {}
        self._ends: dict[tuple[str, bool], Value | Operation] = {}  # inputs, and marks of outputs
        self._seeds: dict[Value, set[Value]] = {}  # by the value whose sizes they have
        self._guesses = 0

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
        return Fact(_complete(value, Sizes(()), object()), sole_name=False)

    def required(self, op: Operation) -> list[Equality]:
        """The equalities without which the op fails."""
        return self._summary(op, self._operands(op)).required

    def pop(self, value: Value, default: Any = None) -> Any:
        """Drop a fact, and with it those of the seeds that have the value's sizes."""
        found = super().pop(value, default)
        if seeds := self._seeds.pop(value, None):
            self.invalidate(list(seeds))
        return found

    def _compute(self, value: Value) -> None:
        op = value.block.parent if isinstance(value, Argument) else value.op
        if isinstance(value, StandIn) and value.original is not None:
            self[value] = self.read(value.original)
        elif _is_plain(value):
            self[value] = Fact(_complete(value, Sizes(())), sole_name=value.alias_of is None)
        elif (name := input_name(value)) is not None:
            self._input(value, name)
        elif op is None or not op.definition.known:
            self[value] = Fact(_complete(value, Sizes(())), sole_name=value.alias_of is None)
        elif op.definition.has(Loop):
            self._loop(op, value)
        elif op.definition.has(RegionBranch) and value.op:
            self._branch(op, value)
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
            complete = _complete(result, under(sizes, known), unknowns=unknowns)
            self[result] = Fact(complete, known, written is None or written.sole_name)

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
        results, untold = [], False
        for index, result in enumerate(op.results):
            shapes = ruled[index] if index < len(ruled) else []
            if not shapes or None in shapes:
                shapes = declared_shapes(op, operands, index)
            results.append(Sizes(tuple(shapes), elements[index] if index < len(elements) else None))
            untold |= not (shapes or result.type.static)
            untold |= holds_sizes(result.type) and not elements
        if untold and (traced := self._trace_body(op, operands)):
            required = required + traced.required
            results = [
                Sizes(own.shapes or found.shapes, own.elements or found.elements)
                for own, found in zip(results, traced.results)
            ]
        return _in_terms_of(Summary(results, required), operands)

    def inside(self, op: Operation) -> "tuple[Expansion, SizeAnalysis] | None":
        """The op's body or else its formula, and the sizes in it for this use."""
        return self._enter(op, self._operands(op))

    def _operands(self, op: Operation) -> Operands:
        return [None if value is None else self.read(value, op).sizes for value in op.operands]

    def _enter(self, op: Operation, operands: Operands) -> "tuple[Expansion, SizeAnalysis] | None":
        definition = op.definition.functional or op.definition
        formula = None if definition in BODIES else FORMULAS.get(definition)
        if definition not in BODIES and (not formula or "op" in parameters(formula).keyword):
            return None
        known = facts(definition, op.operands)
        try:
            body = expansion(definition, op.params, known, op.wanted, formula)
        except UNTOLD:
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
        self[value] = Fact(_complete(value, Sizes(()), name))  # first: the output may depend on it
        block, key = defining_block(value), companion(name)
        if block is None or key is None:
            return
        end = self._find_end(block, key)
        if isinstance(end, Operation):
            twin = end.results[0] if end.results else end.operands[0]
        else:
            twin = end
        if twin is not None:
            fact = self.read(twin) if key[1] else self.fact(twin)
            self[value] = Fact(_complete(value, Sizes(fact.sizes.shapes), name), fact.equalities)
            self._seeds.setdefault(twin, set()).add(value)

    def _find_end(self, block: Block, key: tuple[str, bool]) -> Value | Operation | None:
        end = self._ends.get(key)
        if end is None or _end_key(end) != key:
            ends = [
                op if op.definition.output_name else op.results[0] for op in block if _is_end(op)
            ]
            self._ends = {k: end for end in [*block.arguments, *ends] if (k := _end_key(end))}
        return self._ends.get(key)

    def _branch(self, op: Operation, result: Value) -> None:
        ends = [region.terminator for region in op.regions]
        yielded = [end.operands[result.index :][:1] if end else () for end in ends]
        found = [
            self.read(values[0]).sizes for values in yielded if values and values[0] is not None
        ]
        self[result] = Fact(
            _complete(result, _common(found) if len(found) == len(ends) else Sizes(()))
        )

    def _loop(self, op: Operation, asked: Value) -> None:
        arguments, end = op.regions[0].arguments, op.regions[0].terminator
        whole = end and len(end.operands) == len(op.operands) == len(op.results) + 1
        if not whole or len(arguments) != len(op.results) or self._guesses >= _MAX_NESTED_GUESSES:
            self[asked] = Fact(_complete(asked, Sizes(())))
            return
        carried = links(op)
        kept = [Sizes(self.read(link.sources[0]).sizes.shapes) for link in carried]
        self._guesses += 1
        for rounds_left in reversed(range(_MAX_ROUNDS + 1)):
            guess = kept if rounds_left else [Sizes(())] * len(kept)
            self.invalidate(arguments)
            for argument, sizes in zip(arguments, guess):
                self[argument] = Fact(_complete(argument, sizes))
            yielded = [self.read(link.sources[1]).sizes for link in carried]
            kept = [_common(pair) for pair in zip(guess, yielded)]
            if kept == guess:
                break
        self._guesses -= 1
        for result, sizes in zip(op.results, kept):
            self[result] = Fact(_complete(result, sizes))


def _is_plain(value: Value) -> bool:
    """Does its type say all that there is to know?"""
    if not value.type.static:
        return False
    return not holds_sizes(value.type) and not (small(value.type) and constant(value) is not None)


def _sources(value: Value) -> list[Value]:
    """The values to analyse first. Constants count, so that a change of one reaches its users."""
    op = value.block.parent if isinstance(value, Argument) else value.op
    if op is None or _is_plain(value):
        return []
    return [operand for operand in op.operands if operand is not None]


def _is_sole_writer(op: Operation | None, value: Value) -> bool:
    """Does the op overwrite the value once, with no other write before it?"""
    if op is None or value.writers != 1 or op.block is not defining_block(value):
        return False
    return any(op.operands[index] is value for index in op.definition.aliases.values())


def _is_end(op: Operation) -> bool:
    return bool(op.definition.input_name or op.definition.output_name)


def _end_key(end: Value | Operation) -> tuple[str, bool] | None:
    """Its name and whether it is an output; None if it has been erased."""
    if isinstance(end, Operation):
        return (output_name(end) or "", True) if end.block else None
    return (input_name(end) or "", False) if defining_block(end) else None


def under(sizes: Sizes, known: Equalities) -> Sizes:
    """The same sizes, in the terms that some equalities prefer."""
    if not known:
        return sizes
    shapes = [tuple(map(known.apply, s)) if isinstance(s, tuple) else s for s in sizes.shapes]
    return Sizes(tuple(shapes), sizes.elements and tuple(map(known.apply, sizes.elements)))


def _common(choices: Sequence[Sizes]) -> Sizes:
    """What holds whichever of them is chosen."""
    shapes: list[Shape] = []
    for first, *others in zip(*(choice.shapes for choice in choices)):
        ranked = [shape for shape in others if isinstance(shape, tuple)]
        if all(shape == first for shape in others):
            shapes.append(first)
        elif isinstance(first, tuple) and [len(first)] * len(others) == list(map(len, ranked)):
            shapes.append(tuple(n if set(rest) == {n} else -1 for n, *rest in zip(first, *ranked)))
        else:
            shapes.append(None)
    same_elements = len({choice.elements for choice in choices}) == 1
    return Sizes(tuple(shapes), choices[0].elements if same_elements else None)


def _in_terms_of(summary: Summary, operands: Operands) -> Summary:
    """Without the symbols that a rule or a body made: they mean other sizes in each use."""
    given = list(filter(None, operands))
    whole_shapes = {shape for sizes in given for shape in sizes.shapes}
    lists = [*whole_shapes, *(sizes.elements for sizes in given)]
    known = symbols_of(n for sizes in lists if isinstance(sizes, tuple) for n in sizes)
    unknowns: dict[int, int] = {}

    def told(*sizes: int) -> bool:
        return symbols_of(sizes) <= known and not any(map(too_long, sizes))

    def shape_told(shape: Shape) -> Shape:
        if not isinstance(shape, tuple):
            return shape if shape in whole_shapes else None
        sizes = [n if is_symbolic(n) or n >= 0 else -1 for n in shape]
        return tuple(n if told(n) else unknowns.setdefault(n, -2 - len(unknowns)) for n in sizes)

    results = [
        Sizes(tuple(map(shape_told, shapes)), elements if told(*elements or ()) else None)
        for shapes, elements in summary.results
    ]
    return Summary(results, [pair for pair in summary.required if told(*pair)])


def _complete(
    value: Value, sizes: Sizes, owner: object = None, unknowns: dict[int, int] | None = None
) -> Sizes:
    """All the sizes of a value: its type's, or else those given, or else symbols of `owner`."""
    owner = value if owner is None else owner
    unknowns = {} if unknowns is None else unknowns
    parts = tensors(value.type)
    given = sizes.shapes if len(sizes.shapes) == len(parts) else (None,) * len(parts)
    shapes: list[Shape] = []
    position = 0
    for part, shape in zip(parts, given):
        if part.static:
            shapes.append(part.dims)
        elif part.dims is None:
            whole = isinstance(shape, Symbol) or (shape is not None and not _has_unknown(shape))
            shapes.append(shape if whole else Symbol(owner, -1 - len(shapes)))
        else:
            fitting = isinstance(shape, tuple) and len(shape) == len(part.dims)
            found = list(shape if isinstance(shape, tuple) and fitting else part.dims)
            for axis, (typed, n) in enumerate(zip(part.dims, found)):
                if typed != -1:
                    found[axis] = typed
                elif too_long(n) or _has_unknown([n]):
                    symbol = size_of(Symbol(owner, position + axis))
                    found[axis] = symbol if n == -1 else unknowns.setdefault(n, symbol)
            shapes.append(tuple(found))
        position += len(part.dims or ())
    return Sizes(tuple(shapes), _elements(value, sizes.elements, owner))


def _has_unknown(sizes: Iterable[int]) -> bool:
    return any(not is_symbolic(n) and n < 0 for n in sizes)


def _elements(value: Value, found: tuple[int, ...] | None, owner: object) -> tuple[int, ...] | None:
    if not holds_sizes(value.type):
        return None
    if (data := constant(value)) is not None:
        return tuple(data.ravel().tolist())
    count = sum(part.size for part in tensors(value.type))
    if found is not None and len(found) == count:
        return found
    return tuple(size_of(Symbol(owner, index, signed=True)) for index in range(count))
