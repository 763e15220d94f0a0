"""Applying rules until none matches.

Every op is visited once, in order. After a rewrite, the ops that it may have given a match go back
to the front of the queue: the new ops, their users, and ops whose operand has lost its other users.
"""

from collections import Counter, deque
from collections.abc import Iterable

from irtool.ir.core.diagnostics import IRError, listing
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.opdef import OpDef
from irtool.ir.core.program import Program
from irtool.ir.rewrite.matcher import Prefilter
from irtool.ir.rewrite.rules import Rewrite, Rule


def apply_rules(program: Program, rules: Iterable[Rule]) -> Counter[str]:
    """Rewrite in place, and return how often each rule matched. Earlier rules go first."""
    rules = list(rules)
    by_root: dict[OpDef, list[Rule]] = {}
    queue = deque(program.walk())
    queued, fired = set(queue), Counter[str]()
    budget, recent = 20 * len(queue) + 1000, deque[str](maxlen=100)
    while queue:
        op = queue.popleft()
        queued.discard(op)
        if op.block is None:
            continue
        if op.definition not in by_root:
            fitting = [r for r in rules if r.roots is None or op.definition in r.roots]
            by_root[op.definition] = fitting
        prefilter = Prefilter(op)
        for rule in by_root[op.definition]:
            if rule.pattern and not prefilter.allows(rule.pattern):
                continue
            if rewrite := rule.attempt(op):
                break
        else:
            continue
        fired[rule.name] += 1
        recent.append(rule.name)
        budget -= 1
        if budget < 0:
            looping = listing(f"'{name}'" for name in dict.fromkeys(recent))
            hint = "one may undo another, or match its own result"
            raise IRError(f"the rules do not settle: {looping} keep matching", op.location, hint)
        again = [other for other in dict.fromkeys(_commit(op, rewrite)) if other not in queued]
        queued.update(again)
        queue.extendleft(reversed(again))
    return fired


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
