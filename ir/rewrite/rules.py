"""Rewrite rules: a pattern, a condition, and a function that builds the replacement."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import attrs

from irtool.ir.analysis.aliasing import written
from irtool.ir.core.builder import Builder
from irtool.ir.core.diagnostics import nearest
from irtool.ir.core.graph import Operation, Value, alias_root
from irtool.ir.core.opdef import Function, OpDef
from irtool.ir.core.signature import parameters
from irtool.ir.core.types import compatible
from irtool.ir.rewrite.matcher import Bindings, Match, Reasons, matches
from irtool.ir.rewrite.patterns import Pattern
from irtool.ir.rewrite.placing import Place, place_for
from irtool.ir.rewrite.reuse import reused

_BARE_MATCH = (Match({}),)


class Rewrite(NamedTuple):
    """A replacement that has been built, and is not in use yet."""

    values: dict[Value, Value]  # old -> new
    scope: Builder  # knows the new ops
    whole: bool  # the root op goes, whatever its effects
    hoisted: Sequence[Operation]  # constants and inputs that must move ahead of the new ops


@attrs.frozen(eq=False)
class Rule:
    """Made by `rule`."""

    name: str
    roots: frozenset[OpDef] | None  # None: every op without effects
    pattern: Pattern | None
    replacement: Function
    when: Function | None
    single_use: bool
    local: bool = False  # see `local`

    def why_not(self, op: Operation) -> str | None:
        """Why the rule does not rewrite `op`; None if it would. The program is left as it is."""
        reasons: list[tuple[int, str]] = []
        if rewrite := self.attempt(op, reasons):
            _discard(rewrite.scope)
            return None
        return max(reasons, key=lambda reason: reason[0])[1]

    def attempt(self, op: Operation, reasons: Reasons = None) -> Rewrite | None:
        """Build the replacement for the first match that the rule accepts."""
        for match in self._matches(op, reasons):
            outcome = self._refusal(op, match) or self._build(op, match)
            if isinstance(outcome, Rewrite):
                return outcome
            if reasons is not None:
                reasons.append((len(match.bindings) + 1, outcome))
        return None

    def _matches(self, op: Operation, reasons: Reasons) -> Iterable[Match]:
        definition = op.definition
        if self.pattern:
            return matches(self.pattern, op, reasons)
        if self.roots and definition in self.roots:
            return [Match({**op.params, **dict(zip(definition.operand_index, op.operands))})]
        if not (self.roots or definition.aliases or definition.terminator or op.has_effects):
            return _BARE_MATCH
        if reasons is not None:
            subject = min(map(str, self.roots or ["ops without effects"]))
            reasons.append((0, f"the rule is for {subject}, and this is {op.name}"))
        return ()

    def _refusal(self, op: Operation, match: Match) -> str | None:
        if self.pattern and (refusal := self._structural_refusal(op, match)):
            return refusal
        if self.when and not _call(self.when, op, match.bindings):
            return "its condition does not hold"
        return None

    def _structural_refusal(self, op: Operation, match: Match) -> str | None:
        matched = _matched_ops(match)
        root_ops = {op, *(root.op for root in match.roots)}
        inner = [other for other in matched if other not in root_ops]
        if self.single_use:
            for other in inner:
                if any(user not in matched for result in other.results for user in result.uses):
                    return f"the result of {other.name} has other users"
        if len(match.roots) > 1:
            values = (value for other in matched for value in (*other.operands, *other.results))
            if any(value is not None and value.mutable for value in values):
                return "a matched value is overwritten"
        elif write := _write_within(op, inner):
            return f"{write.name} overwrites a matched value on the way"
        if not _replaces_op(match) and not any(root.uses for root in match.roots):
            return f"nothing uses {match.roots[0]}"
        return None

    def _build(self, op: Operation, match: Match) -> Rewrite | str:
        place = Place(op, ())
        if len(match.roots) > 1:
            found = place_for(match.roots, _matched_ops(match), _bound_values(match.bindings))
            if found is None:
                return "no place in one block lies after the match's inputs and before its users"
            place = found
        with Builder.before(place.before) as scope:
            scope.location = op.location
            replacement = partial(self._replacement, op, match)
            new = (
                reused(op, self, replacement) if self.local and not self.pattern else replacement()
            )
        if new is None:
            _discard(scope)
            return "the rule returned None"
        whole = _replaces_op(match) or (len(match.roots) == 1 and len(new) > 1)
        if not whole and len(new) != len(match.roots):
            count = len(match.roots)
            raise op.error(f"the rule '{self.name}' gives {len(new)} values for {count} roots")
        old = op.results if whole else match.roots
        values = {a: b for a, b in zip(old, new) if b is not None}
        if refusal := self._unsafe(op, old, values, scope):
            _discard(scope)
            return refusal
        return Rewrite(values, scope, whole, place.hoisted)

    def _replacement(self, op: Operation, match: Match) -> list[Value | None] | None:
        returned = _call(self.replacement, op, match.bindings)
        if returned is None:
            return None
        values = list(returned) if isinstance(returned, list | tuple) else [returned]
        for value in values:
            if value is not None and not isinstance(value, Value):
                raise op.error(f"the rule '{self.name}' returned {value!r}, which is not a Value")
        return values

    def _unsafe(
        self, op: Operation, replaced: Sequence[Value], values: dict[Value, Value], scope: Builder
    ) -> str | None:
        for old in replaced:
            if old.uses and old not in values:
                return (
                    f"result {old.index} of {op.name} is used, and the rule gives no value for it"
                )
        for old, new in values.items():
            if new is old:
                return "the rule returned the op's own result"
            if not compatible(old.type, new.type):
                raise op.error(f"the rule '{self.name}' would replace {old.type} by {new.type}")
            if (old.mutable or new.mutable) and not _is_fresh(new, values, scope):
                return f"{old} and {new} would become one tensor, and one of them is overwritten"
        return None


def _replaces_op(match: Match) -> bool:
    """A pattern that ends in an op's first result replaces the op. Others replace their roots."""
    return not match.roots or (len(match.roots) == 1 and match.roots[0].index == 0)


def _matched_ops(match: Match) -> dict[Operation, None]:
    return {op: None for op in match.bindings.values() if isinstance(op, Operation)}


def _bound_values(bindings: Bindings) -> list[Value]:
    lists = (bound if isinstance(bound, list) else [bound] for bound in bindings.values())
    return [value for values in lists for value in values if isinstance(value, Value)]


def _call(function: Function, op: Operation, bindings: Bindings) -> Any:
    """A placeholder in an alternative that was not taken is None."""
    positional, keyword, _, _ = parameters(function)
    if positional == ("op",) and not keyword:  # the usual condition, which is asked of every op
        return function(op)
    given = {"op": op, **bindings}
    return function(**{name: given.get(name) for name in positional + keyword})


def _is_fresh(new: Value, values: dict[Value, Value], scope: Builder) -> bool:
    root = alias_root(new)
    sharers = [value for value in values.values() if alias_root(value) is root]
    return root.op in scope.created and len(sharers) == 1


def _discard(builder: Builder) -> None:
    for op in reversed(builder.created):
        if op.block:
            op.erase()


def _write_within(root: Operation, inner: list[Operation]) -> Operation | None:
    """An op that may overwrite a value between its being read by a matched op and the root."""
    values = (value for op in inner for value in (*op.operands, *op.results))
    tensors = {alias_root(value) for value in values if value is not None and value.mutable}
    remaining = set(inner)
    current: Operation | None = root
    while tensors and remaining and current:
        # The whole of an enclosing op counts, since it may be a loop.
        current = current.previous or current.parent
        if current:
            for op in current.walk():
                remaining.discard(op)
                may_write = not op.definition.known and op.definition.mutated
                targets = op.operands if may_write else written(op)
                if any(value is not None and alias_root(value) in tensors for value in targets):
                    return op
    return None


def local(rule: Rule) -> Rule:
    """The rule, with the promise that it does the same for all ops in one situation.

    So it asks for types, sizes and constants, and not for the ops that give or use a value.
    """
    return attrs.evolve(rule, local=True)


def rule(
    pattern: Function | OpDef | None, *, when: Function | None = None, single_use: bool = False
) -> Callable[[Function], Rule]:
    """Make a rewrite rule of a function that builds the replacement, or returns None to decline.

    `pattern` is an expression such as `lambda x: x * pd.sigmoid(x)`; or an op, whose operands and
    attributes are then the placeholders; or None for every op without effects. The function and the
    condition `when` take whichever placeholders they name, and `op` for the matched root. With
    `single_use`, inner ops must have no other users.
    """
    traced, roots, names = None, None, {"op"}
    if isinstance(pattern, OpDef):
        roots = frozenset([pattern])
        names |= {*pattern.operand_index, *(spec.parameter for spec in pattern.attributes)}
    elif pattern is not None:
        traced = Pattern(pattern)
        roots = frozenset(anchor.op.definition for anchor in traced.anchors if anchor.op)
        names |= traced.keys

    def define(function: Function) -> Rule:
        for asker in filter(None, (function, when)):
            positional, keyword, _, _ = parameters(asker)
            for name in positional + keyword:
                if name not in names:
                    hint = nearest(name, sorted(names))
                    raise TypeError(f"the rule '{function.__name__}' asks for '{name}': {hint}")
        return Rule(function.__name__, roots, traced, function, when, single_use)

    return define
