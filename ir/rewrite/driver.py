"""Applying rules until none matches.

Every op is visited once, in order. After a rewrite, the ops that it may have given a match go back
to the front of the queue: the new ops, their users, and ops whose operand has lost its other users.
"""

from collections import Counter, deque
from collections.abc import Hashable, Iterable

from irtool.ir.core.diagnostics import IRError, listing
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.opdef import OpDef
from irtool.ir.core.program import Program
from irtool.ir.rewrite.matcher import Prefilter
from irtool.ir.rewrite.reuse import situations_in
from irtool.ir.rewrite.rules import Rewrite, Rule


class UnsettledError(IRError):
    """Some rules never stop matching."""


def apply_rules(program: Program, rules: Iterable[Rule]) -> Counter[str]:
    """Rewrite in place, and return how often each rule matched. Earlier rules go first."""
    queue = deque(program.walk())
    queued, fired = set(queue), Counter[str]()
    budget, recent = 20 * len(queue) + 1000, deque[str](maxlen=100)
    finder = _Finder(program, rules)
    while queue:
        op = queue.popleft()
        queued.discard(op)
        if op.block is None or (found := finder.first_match(op)) is None:
            continue
        rule, rewrite = found
        fired[rule.name] += 1
        recent.append(rule.name)
        budget -= 1
        if budget < 0:
            looping = listing(f"'{name}'" for name in dict.fromkeys(recent))
            hint = "one may undo another, or match its own result"
            message = f"the rules do not settle: {looping} keep matching"
            raise UnsettledError(message, op.location, hint)
        again = [other for other in dict.fromkeys(_commit(op, rewrite)) if other not in queued]
        queued.update(again)
        queue.extendleft(reversed(again))
    return fired


class _Finder:
    """Finds the first rule that matches an op. A local rule fails only once in a situation."""

    def __init__(self, program: Program, rules: Iterable[Rule]) -> None:
        self.rules = list(rules)
        reuses = any(rule.local for rule in self.rules)
        self.situations = situations_in(program.block) if reuses else None
        self.by_root: dict[OpDef, list[Rule]] = {}
        self.candidates: dict[Hashable, list[Rule]] = {}

    def first_match(self, op: Operation) -> tuple[Rule, Rewrite] | None:
        candidates = self._candidates(op)
        for rule in tuple(candidates):
            if rewrite := rule.attempt(op):
                return rule, rewrite
            if rule.local:
                candidates.remove(rule)
        return None

    def _candidates(self, op: Operation) -> list[Rule]:
        """One list serves the ops that are alike, also in their producers and used results."""
        situation = self.situations and self.situations.of(op)
        if self.situations is None or situation is None:
            return self._prefiltered(op)
        key: list[Hashable] = [situation]
        for value in op.operands:
            key.append(value is not None and value.op and value.op.definition)
        for result in op.results:
            key.append(not result.uses)
        found = self.candidates.get(frozen := tuple(key))
        if found is None:
            found = self.candidates[frozen] = self._prefiltered(op)
        return found

    def _prefiltered(self, op: Operation) -> list[Rule]:
        if op.definition not in self.by_root:
            fitting = [r for r in self.rules if r.roots is None or op.definition in r.roots]
            self.by_root[op.definition] = fitting
        prefilter = Prefilter(op)
        rules = self.by_root[op.definition]
        return [rule for rule in rules if not rule.pattern or prefilter.allows(rule.pattern)]


def _commit(op: Operation, rewrite: Rewrite) -> list[Operation]:
    """Put a replacement to use. Return the ops that may match now."""
    scope = rewrite.scope
    created = [new for new in scope.created if new.block]
    for constant in rewrite.hoisted:
        scope.block.insert(constant, created[0] if created else scope.position)
    users = [user for old in rewrite.values for user in old.uses]
    maybe_unused: list[Value | None] = [*(op.operands if rewrite.whole else rewrite.values)]
    maybe_unused += [result for new in created for result in new.results]
    for old, new in rewrite.values.items():
        old.replace_uses(new)
    if rewrite.whole:
        op.erase()
    return [*created, *users, *_erase_unused(maybe_unused)]


def _erase_unused(values: list[Value | None]) -> list[Operation]:
    """Erase the producers that are left unused. Return the ops near a value with one user left."""
    freed = []
    while values:
        value = values.pop()
        op = None if value is None else value.op
        if value is None or op is None or op.block is None:
            continue
        if not any(result.uses for result in op.results) and not op.has_effects:
            values += op.operands
            op.erase()
        elif len(value.uses) == 1:
            (sole,) = value.uses
            freed += [sole, *(user for result in sole.results for user in result.uses)]
    return freed
