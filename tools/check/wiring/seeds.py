"""Finding the seeds of a program's backward passes, and the values that they belong to.

A seed is an input `Y@GRAD`, a `full_like(y, 1)` that the forward pass does not use, or any other
cotangent that comes from no seed.
"""

from collections.abc import Callable, Iterator

import attrs

from irtool.dialects import pd
from irtool.ir import Operation, Value
from irtool.ir.core.companions import companion
from irtool.ir.core.diagnostics import UsageError
from irtool.ir.core.program import input_name
from irtool.ir.core.regions import links
from irtool.ir.core.traits import Loop
from irtool.ir.core.types import compatible
from irtool.passes.derivatives.first_order import is_float
from irtool.tools.check.wiring.matching import ADJOINTS, ForwardOps, is_adjoint
from irtool.tools.check.wiring.signatures import (
    differentiated,
    is_cotangent,
    is_zero,
    named_operands,
    primal,
)
from irtool.tools.check.wiring.subject import (
    Subject,
    ancestors,
    data_users,
    descendants,
    operand,
    plain,
    position,
    reads,
    top_level_op,
)


@attrs.define(eq=False)
class Seed:
    value: Value | None  # None: ones, which the program does not hold
    target: Value | None  # the forward value whose cotangent it is; None if that was not found
    suffix: str = ""  # of its name, as "@GRAD2"
    is_ones: bool = False  # it should be, whatever `value` holds


def find_seeds(subject: Subject) -> list[Seed]:
    finder = _Finder(subject)
    seeds = [*finder.named_seeds(), *finder.filled_seeds()]
    seeds += finder.other_seeds(seeds)
    finder.find_targets(seeds)
    return _retargeted(subject, seeds) if subject.of else seeds


def _retargeted(subject: Subject, seeds: list[Seed]) -> list[Seed]:
    """Each value that the user named takes its own seed, or else the last that fits."""
    if not seeds:
        return [Seed(None, target) for target in subject.of]
    free = [seed for seed in seeds if seed.target not in subject.of]
    for target in reversed(subject.of):
        if any(seed.target is target for seed in seeds):
            continue
        fitting = [s for s in free if s.value is not None and compatible(s.value.type, target.type)]
        if not fitting:
            raise UsageError(f"no seed has the type of {subject.name_of(target)}, {target.type}")
        fitting[-1].target = target
        free.remove(fitting[-1])
    return seeds


class _Finder:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._ops = subject, list(subject.program.block)
        self._forward = ForwardOps(self._ops)
        self._cotangent_uses: dict[Value, list[tuple[Operation, str]]] = {}
        self._saved: list[Value] = []  # the forward values that gradient ops read
        for op in filter(differentiated, subject.program.walk()):
            for name, value in named_operands(op):
                if is_cotangent(name):
                    self._cotangent_uses.setdefault(plain(value), []).append((op, name))
                else:
                    self._saved.append(plain(value))

    def named_seeds(self) -> Iterator[Seed]:
        for name, value in self._subject.program.inputs.items():
            found = companion(name)
            if found and found[1] and is_float(value):
                yield Seed(value, self._subject.outputs.get(found[0]), name[len(found[0]) :])

    def filled_seeds(self) -> Iterator[Seed]:
        candidates = {
            op.result: operand(op, 0)
            for op in self._ops
            if op.definition is pd.full_like and is_float(op.result) and not is_zero(op.result)
        }
        forward = _nearest_ancestors([*self._saved, *candidates.values()])
        backward = _nearest_ancestors(list(self._cotangent_uses))
        for value, target in candidates.items():
            if value in self._cotangent_uses:
                yield Seed(value, self._confirmed(value, target), is_ones=_borrows_fill(value))
            elif value.op not in forward and is_float(target) and input_name(target) is None:
                if value.op in backward or not self._is_read_before(target, value):
                    yield Seed(value, target, is_ones=_borrows_fill(value))

    def _confirmed(self, seed: Value, target: Value) -> Value | None:
        """`full_like` takes only a shape, so the ops that read the seed have the last word."""
        kinds = [differentiated(op) for op, _ in self._cotangent_uses[seed]]
        if target.op and target.op.definition in kinds:
            return target
        is_inner = input_name(target) is not None or self._is_read_before(target, seed)
        return None if is_inner else target

    def _is_read_before(self, target: Value, seed: Value) -> bool:
        program = self._subject.program
        users = (top_level_op(user) for user in target.uses)
        earlier = (user for user in users if position(program, user) < position(program, seed.op))
        return any(target in reads(user) for user in earlier if user is not target.op)

    def other_seeds(self, seeds: list[Seed]) -> list[Seed]:
        """Those of `paddle.static.gradients(y, x, target_gradients)`, say."""
        values = [seed.value for seed in seeds if seed.value is not None]
        if any(seed.suffix for seed in seeds) or not all(any(data_users(v)) for v in values):
            return []  # what stands in the place of these seeds is a fault
        reached = descendants(values, self._ops)
        forward = ancestors([*self._saved, *(s.target for s in seeds if s.target is not None)])
        read_forward = {value for op in forward if not differentiated(op) for value in reads(op)}
        found = []
        for value in self._cotangent_uses:
            if value in reached or is_zero(value) or not is_float(value):
                continue
            sources = _sources(value, reached | read_forward, forward)
            if seeds:  # a wrong operand of a pass that has its seeds is a fault, and not a seed
                sources = [v for v in sources if not v.op or v.op.name not in ADJOINTS.values()]
            for source in sources:
                found.append(Seed(source, None))
                reached |= descendants([source], self._ops)
        return found

    def find_targets(self, seeds: list[Seed]) -> None:
        """A seed that does not name its value likely belongs to one that nothing else reads."""
        lost = {
            seed.value: seed for seed in seeds if seed.target is None and seed.value is not None
        }
        sinks = self._forward_sinks(seeds) if lost else []
        guesses: list[Callable[[Value], list[Value]]] = [
            lambda value: [target for target in self._by_use(value) if target in sinks],
            lambda value: [sink for sink in sinks if _is_differentiated_by(sink, value)],
            self._by_use,
            lambda value: [sink for sink in sinks if compatible(sink.type, value.type)],
        ]
        for guess in guesses:
            for value, seed in lost.items():
                taken = {each.target for each in seeds}
                found = set() if seed.target is not None else set(guess(value)) - taken
                if len(found) == 1:
                    (seed.target,) = found
        left = [value for value, seed in lost.items() if seed.target is None]
        if len(left) == 1:
            fitting = [sink for sink in sinks if compatible(sink.type, left[0].type)]
            lost[left[0]].target = self._most_differentiated(fitting, seeds)

    def _by_use(self, seed: Value) -> list[Value]:
        """The values for which gradient ops take the seed, perhaps as one term of a sum."""
        sums = [
            add.result
            for vec in seed.uses
            if vec.combines
            for add in vec.result.uses
            if add.definition is pd.add_n
        ]
        found = []
        for value in (seed, *sums):
            for op, name in self._cotangent_uses.get(value, ()):
                forward = self._forward.match(op, {})
                if forward and (target := primal(forward, name)) is not None:
                    found += _top_level(target)
        return found

    def _most_differentiated(self, sinks: list[Value], seeds: list[Seed]) -> Value | None:
        """The sink that explains the most gradient ops, of those that no seed explains."""
        explained = ancestors(seed.target for seed in seeds if seed.target is not None)
        saved = {value.op for value in self._saved} - explained
        counts = [len(saved & ancestors([sink])) for sink in sinks]
        best = [sink for sink, count in zip(sinks, counts) if count and count == max(counts)]
        return best[0] if len(best) == 1 else None

    def _forward_sinks(self, seeds: list[Seed]) -> list[Value]:
        """The forward values that nothing but a backward pass reads."""
        sources = [seed.value for seed in seeds if seed.value is not None]
        sources += [
            r for op in self._ops if any(map(differentiated, op.walk())) for r in op.results
        ]
        reached = descendants(sources, self._ops)
        forward = [op for op in self._ops if not reached.intersection(op.results)]
        read = {value for op in forward for value in reads(op)}
        varied = descendants(filter(is_float, self._subject.program.inputs.values()), forward)
        results = (r for op in forward if not op.definition.input_name for r in op.results)
        unread = (result for result in results if result in varied and result not in read)
        return [result for result in unread if is_float(result) and not result.is_internal]


def _borrows_fill(seed: Value) -> bool:
    """Paddle fills a seed with a 1. A user's `full_like` would have a number of its own."""
    assert seed.op is not None
    fill = operand(seed.op, 1)
    return fill.use_count > 1 or input_name(fill) is not None


def _is_differentiated_by(value: Value, seed: Value) -> bool:
    """Does an op read the seed that could be the backward op of the value's op?"""
    forward = value.op
    if forward is None or not compatible(value.type, seed.type):
        return False
    for user in map(top_level_op, seed.uses):
        if user.definition.has(Loop) and user.definition is forward.definition:
            # The backward loop carries the cotangents first, in the order of the results.
            carried = [result for result in forward.results if is_float(result)]
            return (value, seed) in set(zip(carried, user.operands[1:]))
        if user.regions and user.definition is forward.definition:
            return True
        if is_adjoint(user, forward) and (not user.combines or user.operands[value.index] is seed):
            return True
    return False


def _top_level(value: Value) -> list[Value]:
    """The value or, if it lives in a branch, the results as which it is yielded."""
    branch = value.op.parent if value.op else None
    if branch is None:
        return [value]
    results = [link.targets[0] for link in links(branch) if value in set(link.sources)]
    return [top for result in results for top in _top_level(result)]


def _nearest_ancestors(values: list[Value]) -> set[Operation]:
    """Their ancestors, back to the gradient ops among them."""
    found: set[Operation] = set()
    while values:
        op = values.pop().op
        if op is not None and op not in found and not differentiated(op):
            found.add(op)
            values += reads(op)
    return found


def _sources(cotangent: Value, known: set[Value], forward: set[Operation]) -> list[Value]:
    """The inputs that a cotangent is made from and that have no other use, or else itself."""
    ops = ancestors([cotangent])
    if any(map(differentiated, ops - forward)):
        return []
    inputs = [op.result for op in ops if op.definition.input_name and op not in forward]
    inputs = [value for value in inputs if is_float(value) and value not in known]
    if inputs:
        return sorted(inputs, key=lambda value: input_name(value) or "")
    is_computed = cotangent.op is not None and not cotangent.op.parent
    return [cotangent] if is_computed and cotangent.op not in forward else []
