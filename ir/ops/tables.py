"""Rule tables: for one transform, how it treats each kind of op.

A transform makes its own table, so adding one changes no definition. Rules are written beside
their ops, or beside the transform if they concern a back end. This module has the tables that give
an op its meaning.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from irtool.ir.core.diagnostics import nearest
from irtool.ir.core.graph import Operation
from irtool.ir.core.opdef import Function, OpDef
from irtool.ir.core.signature import parameters
from irtool.ir.core.types import Type
from irtool.ir.ops.samples import Sample

T = TypeVar("T")
F = TypeVar("F", bound=Function)

_tables: list["RuleTable[Any]"] = []
_caches: list[dict[Any, Any]] = []


class RuleTable(dict[OpDef, T]):
    """A rule for each of some ops. With `inherited`, a variant of an op starts with its rule."""

    def __init__(self, kind: str, inherited: bool = True) -> None:
        super().__init__()
        self.kind = kind
        self.inherited = inherited
        _tables.append(self)

    def add(self, definition: OpDef, rule: T) -> None:
        self[definition] = rule
        _clear_caches()

    def define(self, *definitions: OpDef) -> Callable[[F], F]:
        """A decorator that makes a function the rule of some ops."""

        def attach(function: F) -> F:
            rule: Any = function
            for definition in definitions:
                self.add(definition, rule)
            return function

        return attach


class NamedRules(RuleTable[Function]):
    """Rules whose parameters name what they need: operands, attributes, and what `extra` lists."""

    def __init__(
        self,
        kind: str,
        extra: Callable[[OpDef], Iterable[str]] = lambda _: (),
        inherited: bool = True,
    ) -> None:
        super().__init__(kind, inherited)
        self.extra = extra

    def add(self, definition: OpDef, rule: Function) -> None:
        positional, keyword, _, _ = parameters(rule)
        require_names(definition, self.kind, (*positional, *keyword), self.extra(definition))
        super().add(definition, rule)


def require_names(definition: OpDef, kind: str, asked: Iterable[str], extra: Iterable[str]) -> None:
    """Fail where a rule is defined, and not where it is used, if it asks for an unknown name."""
    attributes = (spec.parameter for spec in definition.attributes)
    known = [*definition.operand_index, *attributes, *extra]
    for name in asked:
        if name not in known:
            hint = nearest(name, known)
            raise TypeError(f"the {kind} of {definition.name} asks for '{name}': {hint}")


def inherit_rules(source: OpDef, target: OpDef) -> None:
    for table in _tables:
        if table.inherited and source in table:
            table[target] = table[source]


def rule_cache() -> dict[Any, Any]:
    """A dictionary for what follows from rules. It is emptied when any rule changes."""
    _caches.append({})
    return _caches[-1]


def _clear_caches() -> None:
    for cache in _caches:
        cache.clear()


@contextmanager
def rules_restored() -> Iterator[None]:
    """Afterwards, every table is as it was before."""
    saved = [(table, dict(table)) for table in _tables]
    try:
        yield
    finally:
        for table, rules in saved:
            table.clear()
            table.update(rules)
        _clear_caches()


KERNELS = NamedRules("kernel", lambda _: ("op", "wanted", "machine", "regions"))
"""The results as NumPy arrays, from the operands as arrays."""

BODIES = NamedRules("body", lambda _: ("wanted",))
"""The results, built from other ops."""

FORMULAS = NamedRules("formula", lambda _: ("wanted", "op"))
"""A primitive's results, built from ops that are nearer to the core. Its kernel and rules stay."""

SHAPE_RULES = NamedRules("shape rule")
"""The result types, from the operand types."""

CONTEXT_TYPE_RULES = RuleTable[Callable[[Operation], Sequence[Type]]]("type rule")
"""The result types of an op that depends on more than its operands: its regions, or its stack."""

CONTENT_RULES = RuleTable[Callable[[Operation], Sequence[Any]]]("content rule")
"""What is known of the results' data, for an op whose kernel cannot tell ahead of a run."""

ERROR_RULES = NamedRules("error rule", lambda definition: definition.results or ())
"""For an op whose usual kernels lose more than its operands and its result explain.

The rule gets arrays, and gives a magnitude: one rounding of that may be in the first result.
"""

SAMPLES = RuleTable[Sequence[Sample]]("samples")

LACKS = RuleTable[Mapping[str, str]]("reasons")
"""Why an op has no "samples", or no "derivative"."""
