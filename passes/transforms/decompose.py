"""Replacing composite ops by their bodies."""

from collections.abc import Callable

from irtool.dialects import pd
from irtool.ir import Builder, IRError, OpDef, Operation, Value
from irtool.ir.core.diagnostics import UsageError, nearest
from irtool.ir.core.graph import alias_root
from irtool.ir.core.opdef import Function
from irtool.ir.core.program import Program
from irtool.ir.core.traits import Retypes
from irtool.ir.ops.expansion import expand
from irtool.ir.ops.registry import qualified, registry
from irtool.ir.ops.tables import BODIES
from irtool.passes.pipeline import Names, define_pass


@define_pass("decompose")
def decompose(program: Program, *, keep: Names = (), only: Names = ()) -> None:
    """Replace composite ops, `X_grad` among them, by primitives.

    keep: ops to leave as they are
    only: the only ops to replace
    """
    kept, chosen = definitions_named(keep, program), definitions_named(only, program)

    def body(op: Operation) -> Function | None:
        family = {op.definition, op.definition.functional}
        if family & kept or (only and not family & chosen):
            return None
        return body_of(op.definition)

    expand_all(program, body)


def body_of(definition: OpDef) -> Function | None:
    """What `decompose` replaces an op by; None for a primitive."""
    if definition.functional:
        return BODIES.get(definition) or BODIES.get(definition.functional)
    return (
        None if definition.has(Retypes) else BODIES.get(definition)
    )  # `assign_out_` is what other writes decompose to


def definitions_named(names: Names, program: Program) -> set[OpDef]:
    known = dict(registry) | {op.name: op.definition for op in program.walk()} if names else {}
    for name in (name for name in names if qualified(name) not in known):
        raise UsageError(f"there is no op '{name}'", hint=nearest(qualified(name), known))
    return {known[qualified(name)] for name in names}


def expand_all(program: Program, choose: Callable[[Operation], Function | None]) -> None:
    """Replace each op by the body that `choose` gives for it, and then the ops of that body."""
    pending = list(program.walk())[::-1]
    while pending:
        op = pending.pop()
        if op.block is None or (body := choose(op)) is None:
            continue
        with Builder.before(op) as builder:
            try:
                results = _stored(
                    op, expand(op.definition, op.operands, op.params, _needed(op), body)
                )
            except IRError as error:
                raise op.blame(error) from error.__cause__
        op.replace(results)
        pending += [
            inner
            for new in builder.created
            for inner in (new, *(o for r in new.regions for o in r.walk()))
        ][::-1]


def _needed(op: Operation) -> tuple[bool, ...]:
    writes = op.write_count
    return tuple(
        want and bool(r.uses or (writes and r.alias_of is not None))
        for r, want in zip(op.results, op.wanted)
    )


def _stored(op: Operation, results: list[Value | None]) -> list[Value | None]:
    """Keep the op's aliasing: what it wrote is written, and what was a fresh tensor is one."""
    for index, (old, new) in enumerate(zip(op.results, results)):
        if new is None:
            continue
        if (target := old.alias_of) is not None:
            same = not op.write_count or alias_root(new) is alias_root(target)
            results[index] = (
                (new if op.write_count else target) if same else pd.assign_out_(new, target)
            )
        elif (old.mutable or new.mutable) and (new.uses or results.count(new) > 1):
            results[index] = pd.assign(new)
    return results
