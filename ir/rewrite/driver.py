"""Rewrite rules, and the driver that applies them until none matches."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import attrs

from irtool.ir.analysis.aliasing import written
from irtool.ir.core.builder import Builder
from irtool.ir.core.diagnostics import IRError, listing
from irtool.ir.core.graph import Operation, Value, alias_root
from irtool.ir.core.opdef import Function, OpDef
from irtool.ir.core.program import Program
from irtool.ir.core.signature import parameters
from irtool.ir.core.types import compatible
from irtool.ir.rewrite.patterns import Bindings, Pattern

Reasons = list[tuple[int, str]] | None


@attrs.frozen(eq=False)
class Rule:
    """Made by `rule`."""

    name: str
    root: OpDef | None
    pattern: Pattern | None
    replacement: Function
    when: Function | None
    single_use: bool

    def why_not(self, op: Operation) -> str | None:
        """Why the rule does not rewrite `op`; None if it would. The program is left as it is."""
        reasons: list[tuple[int, str]] = []
        with Builder.before(op) as builder:
            found = self.attempt(op, reasons)
        _discard(builder)
        return None if found else max(reasons, key=lambda reason: reason[0])[1]

    def attempt(self, op: Operation, reasons: Reasons = None) -> list[Value | None] | None:
        """Build the replacement where the current builder stands, and return it."""
        for bindings in self._matches(op, reasons):
            refusal = self._refusal(op, bindings)
            if refusal is None:
                with Builder.here() as scope:
                    returned = self._call(self.replacement, op, bindings)
                values = [returned] if isinstance(returned, Value) else list(returned or ())
                refusal = (
                    "the rule returned None"
                    if returned is None
                    else self._unsafe(op, values, scope)
                )
                if refusal is None:
                    return values + [None] * (len(op.results) - len(values)) or [None]
                _discard(scope)
            if reasons is not None:
                reasons.append((len(bindings) + 1, refusal))
        return None

    def _matches(self, op: Operation, reasons: Reasons) -> Iterator[Bindings]:
        if self.pattern:
            yield from self.pattern.matches(op, reasons)
        elif op.definition is self.root:
            yield {**op.params, **dict(zip(op.definition.operand_index, op.operands))}
        elif self.root is None and not (
            op.definition.aliases or op.definition.terminator or op.has_effects
        ):
            yield {}
        elif reasons is not None:
            reasons.append(
                (0, f"the rule is for {self.root or 'ops without effects'}, and this is {op.name}")
            )

    def _call(self, function: Function, op: Operation, bindings: Bindings) -> Any:
        positional, keyword, _, _ = parameters(function)
        given = {"op": op, **bindings}
        try:
            arguments = {name: given[name] for name in positional + keyword}
        except KeyError as missing:
            known = listing(key for key in given if isinstance(key, str))
            raise TypeError(
                f"the rule '{self.name}' asks for {missing}, but there are only: {known}"
            ) from None
        return function(**arguments)

    def _refusal(self, op: Operation, bindings: Bindings) -> str | None:
        inner = [
            matched
            for matched in bindings.values()
            if isinstance(matched, Operation) and matched is not op
        ]
        for matched in inner if self.single_use else ():
            if any(
                user is not op and user not in inner
                for result in matched.results
                for user in result.uses
            ):
                return f"the result of {matched.name} has other users"
        if write := _write_within(op, inner):
            return f"{write.name} overwrites a matched value on the way"
        return (
            None
            if self.when is None or self._call(self.when, op, bindings)
            else "its condition does not hold"
        )

    def _unsafe(self, op: Operation, values: list[Value | None], scope: Builder) -> str | None:
        for result in op.results[len(values) :]:
            if result.uses:
                return f"result {result.index} of {op.name} is used, and the rule gives no value for it"
        roots = [alias_root(value) for value in values if value is not None]
        for old, new in zip(op.results, values):
            if new is old:
                return "the rule returned the op's own result"
            if new is not None and not compatible(old.type, new.type):
                raise op.error(f"the rule '{self.name}' would replace {old.type} by {new.type}")
            root = None if new is None else alias_root(new)
            fresh = root is not None and root.op in scope.created and roots.count(root) == 1
            if new is not None and not fresh and (old.mutable or new.mutable):
                return f"{old} and {new} would become one tensor, and one of them is overwritten"
        return None


def _discard(builder: Builder) -> None:
    for op in reversed(builder.created):
        if op.block:
            op.erase()


def _write_within(root: Operation, inner: list[Operation]) -> Operation | None:
    """An op that may overwrite a value between its being read by a matched op and the root."""
    values = [
        value
        for op in inner
        for value in (*op.operands, *op.results)
        if value is not None and value.mutable
    ]
    if not values:
        return None
    tensors, remaining = set(map(alias_root, values)), set(inner)
    current: Operation | None = root
    while remaining and current:
        current = (
            current.previous or current.parent
        )  # the whole of an enclosing op counts: it may be a loop
        for op in current.walk() if current else ():
            remaining.discard(op)
            targets = (
                written(op) if op.definition.known else op.operands if op.definition.mutated else ()
            )
            if any(value is not None and alias_root(value) in tensors for value in targets):
                return op
    return None


def rule(
    pattern: Function | OpDef | None, *, when: Function | None = None, single_use: bool = False
) -> Callable[[Function], Rule]:
    """Make a rewrite rule of a function that builds the replacement, or returns None to decline.

    `pattern` is an expression such as `lambda x: x * pd.sigmoid(x)`; or an op, whose operands and attributes are then
    the placeholders; or None for every op without effects. The function and the condition `when` take whichever
    placeholders they name, and `op` for the matched root. With `single_use`, inner ops must have no other users.
    """
    traced = None if pattern is None or isinstance(pattern, OpDef) else Pattern(pattern)
    root = traced.root.definition if traced else pattern if isinstance(pattern, OpDef) else None
    return lambda function: Rule(function.__name__, root, traced, function, when, single_use)


def apply_rules(program: Program, rules: Iterable[Rule]) -> Counter[str]:
    """Rewrite in place until no rule matches, and return how often each rule did. Earlier rules go first."""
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
            by_root[op.definition] = [r for r in rules if r.root in (None, op.definition)]
        with Builder.before(op) as builder:
            candidates = (
                r for r in by_root[op.definition] if r.pattern is None or r.pattern.could_match(op)
            )
            match = next(((r, values) for r in candidates if (values := r.attempt(op))), None)
        if match is None:
            continue
        fired[match[0].name] += 1
        recent.append(match[0].name)
        if (budget := budget - 1) < 0:
            looping = listing(f"'{name}'" for name in dict.fromkeys(recent))
            raise IRError(
                f"the rules do not settle: {looping} keep matching",
                op.location,
                "one may undo another, or match its own result",
            )
        users = [user for result in op.results for user in result.uses]
        operands = [*op.operands, *(result for new in builder.created for result in new.results)]
        op.replace(match[1])
        again = [*builder.created, *users, *_erase_unused(operands)]
        again = [other for other in dict.fromkeys(again) if other not in queued]
        queued.update(again)
        queue.extendleft(reversed(again))
    return fired


def _erase_unused(values: list[Value | None]) -> list[Operation]:
    """Erase the producers that a rewrite left unused. Return the ops for which a value now has no other user."""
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
            freed += [
                *value.uses,
                *(user for sole in value.uses for result in sole.results for user in result.uses),
            ]
    return freed
