"""Replacing ops by simpler ones.

An op can be expanded if it is a composite, which has a body, or a primitive that has a formula.
Plain `decompose` uses the bodies only. `lower` uses both, again and again, until all that is left
is accepted. The built-in ops that cannot be expanded are the core: a transform or a back end that
handles those handles every op.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial

from irtool.dialects import pd
from irtool.dialects.builtin import combine, unpack
from irtool.ir import Builder, IRError, NotStaticError, OpDef, Operation, Value, VecType
from irtool.ir.analysis.aliasing import combined_tensors
from irtool.ir.autodiff.custom import has_plugin_rule
from irtool.ir.core.diagnostics import Diagnostic, UsageError, nearest, note, warn
from irtool.ir.core.graph import alias_root
from irtool.ir.core.opdef import Function
from irtool.ir.core.program import Program
from irtool.ir.core.regions import in_rule
from irtool.ir.core.signature import call, named_function, parameters
from irtool.ir.core.traits import CustomGradient, Detaches, Retypes
from irtool.ir.ops.registry import qualified, registry
from irtool.ir.ops.tables import BODIES, FORMULAS
from irtool.ir.rewrite.reuse import expand_op
from irtool.passes.pipeline import Names, define_pass
from irtool.passes.transforms.functionalize import remove_writes
from irtool.passes.transforms.plugin_rules import expand_with_rule

_CONSTANTS = ("pd_op.full", "pd_op.full_int_array", "pd_op.assign_value")
_STRUCTURAL_DIALECTS = ("builtin.", "cf.")

Left = dict[Operation, str]
"""Ops that could not be expanded, each with the reason."""


@define_pass("decompose")
def decompose(program: Program, *, keep: Names = (), only: Names = (), to: Names = ()) -> None:
    """Replace composite ops, `X_grad` among them, by primitives.

    keep: ops to leave as they are
    only: the only ops to replace
    to: go on until only these ops are left, or fail; `core` stands for the core ops
    """
    if to and only:
        raise UsageError("decompose takes to= or only=, but not both")
    if to:
        listed = definitions_named((*keep, *(name for name in to if name != "core")), program)
        lower(program, partial(_is_target, listed, "core" in to))
        return
    kept, chosen = definitions_named(keep, program), definitions_named(only, program)

    @cache
    def is_chosen(definition: OpDef) -> bool:
        family = (definition, definition.functional)
        wanted = not chosen.isdisjoint(family) if only else body_of(definition) is not None
        return wanted and kept.isdisjoint(family)

    def body(op: Operation) -> Function | None:
        return next_expansion(op) if is_chosen(op.definition) else None

    replaced = expand_all(program, body)
    _warn_of_idle_names(chosen, kept, replaced > 0)


def _warn_of_idle_names(chosen: set[OpDef], kept: set[OpDef], replaced: bool) -> None:
    """Say so if a name in `only=` can do nothing, or if none of them did anything."""
    reasons = {op.name: "it has no body and no formula" for op in chosen if not _is_expandable(op)}
    reasons |= {op.name: "keep= names it too" for op in chosen & kept}
    if not replaced:
        reasons = {op.name: "the program has no such op" for op in chosen} | reasons
    for name, reason in sorted(reasons.items()):
        warn(f"decompose can do nothing for only={name}: {reason}", None)


def _is_target(listed: set[OpDef], core: bool, op: Operation) -> bool:
    """Inputs, outputs, constants, vecs, gradient cuts and custom gradients need not be listed."""
    definition = op.definition
    if definition in listed or (core and is_core(definition)):
        return True
    if definition.is_interface:
        return not core
    is_structural = definition.known and op.name.startswith(_STRUCTURAL_DIALECTS)
    is_cut = definition.has(Detaches) and not definition.aliases
    return is_structural or is_cut or definition.has(CustomGradient) or op.name in _CONSTANTS


def body_of(definition: OpDef) -> Function | None:
    """What plain `decompose` replaces an op by; None for a primitive."""
    if definition.functional:
        return BODIES.get(definition) or BODIES.get(definition.functional)
    if definition.has(Retypes):  # `assign_out_` is what other writes decompose to
        return None
    return BODIES.get(definition)


def _is_expandable(definition: OpDef) -> bool:
    return bool(body_of(definition)) or definition.out_of_place in FORMULAS


def is_core(definition: OpDef) -> bool:
    """Is it a built-in op that is not in place, and has neither a body nor a formula?"""
    built_in = definition.name in registry.index
    return built_in and not definition.aliases and not _is_expandable(definition)


def next_expansion(op: Operation) -> Function | None:
    """The op's body or else its formula, to be built with `expand`; None for a core op.

    It may use ops that can be expanded in turn. Building it raises NotStaticError if it needs a
    rank or a constant that is not known.
    """
    return body_of(op.definition) or _formula(op)


def _formula(op: Operation) -> Function | None:
    formula = FORMULAS.get(op.definition.out_of_place)
    if formula is None or "op" not in parameters(formula).keyword:
        return formula
    operands = [name for name in parameters(formula).positional if name not in op.params]
    return named_function(
        lambda **given: call(formula, (given | {"op": op}).get, op.params), operands, ["wanted"]
    )


def lower(program: Program, accepts: Callable[[Operation], bool]) -> None:
    """Expand until every op is accepted, or fail with a list of what is left and where.

    The program is functionalized if an in-place op is not accepted.
    """
    left: Left = {}
    pending = list(program.walk())[::-1]
    if any(op.definition.aliases and not accepts(op) for op in pending):
        remove_writes(program)
        pending = list(program.walk())[::-1]
    while pending:
        op = pending.pop()
        if op.block is None or accepts(op):
            continue
        if (body := next_expansion(op)) is None:
            left[op] = "it has no formula" if op.definition.known else "irtool does not know it"
            continue
        try:
            pending += replace_by(op, body)[::-1]
        except NotStaticError as error:
            left[op] = error.diagnostics[0].message.removeprefix(f"{op.name}: ")
    left = {op: reason for op, reason in left.items() if not in_rule(op)}
    if left:
        raise _left_error(left)


def _left_error(left: Left) -> IRError:
    by_name: dict[str, list[Operation]] = {}
    for op in left:
        by_name.setdefault(op.name, []).append(op)

    def notes() -> Iterator[Diagnostic]:
        for name, (first, *others) in by_name.items():
            more = f" (and {len(others)} more)" if others else ""
            yield note(f"{name} is left here{more}: {left[first]}", first.location)

    return IRError(
        f"these ops cannot be decomposed further: {', '.join(sorted(by_name))}",
        hint="add them to the target ops, or give them a body",
        notes=list(notes()),
    )


def definitions_named(names: Names, program: Program) -> set[OpDef]:
    in_program = {op.name: op.definition for op in program.walk()} if names else {}
    found = set()
    for name in names:
        definition = in_program.get(qualified(name)) or registry.get(qualified(name))
        if definition is None:
            hint = nearest(qualified(name), [*registry, *in_program])
            raise UsageError(f"there is no op '{name}'", hint=hint)
        found.add(definition)
    return found


def expand_all(
    program: Program, choose: Callable[[Operation], Function | None], keep_rules: bool = True
) -> int:
    """Replace each op by the body that `choose` gives, and so on. Returns how many it replaced."""
    replaced = 0
    pending = list(program.walk())[::-1]
    while pending:
        op = pending.pop()
        if op.block is not None and (body := choose(op)) is not None:
            pending += replace_by(op, body, keep_rules)[::-1]
            replaced += 1
    return replaced


def replace_by(op: Operation, body: Function, keep_rule: bool = True) -> list[Operation]:
    """Replace an op by a body with its signature. Returns the new ops, nested ones included.

    With `keep_rule`, a plugin's reverse rule for the op stays with the body, as a custom gradient.
    """
    build = expand_with_rule if keep_rule and has_plugin_rule(op.definition) else expand_op
    with Builder.before(op) as builder:
        try:
            results = build(op, _needed(op), body)
            results = _stored(op, results)
        except IRError as error:
            builder.prune()
            raise op.blame(error) from error.__cause__
    op.replace(results)
    return [inner for new in builder.created for inner in (new.walk() if new.regions else [new])]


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
        target = old.alias_of
        if target is None:
            if (old.mutable or new.mutable) and (new.uses or results.count(new) > 1):
                results[index] = pd.assign(new)
        elif not op.write_count:
            results[index] = target
        elif isinstance(target.type, VecType):
            results[index] = _stored_in_vec(op, new, target)
        elif alias_root(new) is not alias_root(target):
            results[index] = pd.assign_out_(new, target)
    return results


def _stored_in_vec(op: Operation, new: Value, target: Value) -> Value:
    """Write each tensor that a vec was combined from. Its other readers combine them afresh."""
    vec = alias_root(target)
    tensors = combined_tensors(vec)
    if not tensors:
        raise IRError("it overwrites a vec, which must come from builtin.combine")
    for user in vec.users:
        if user is not op:
            with Builder.before(user):
                fresh = combine(*tensors)
            user.remap_operands({vec: fresh})
    return combine(*map(pd.assign_out_, unpack(new), tensors))
