"""Which values of a forward pass Paddle's backward pass reads the data of.

Paddle saves a tensor by reference, and a vec refers to its elements too. So a later write to any of
them changes what the gradient sees.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from irtool.dialects import builtin
from irtool.dialects.paddle.kernel_reads import only_paddle_reads
from irtool.ir import Block, Builder, OpDef, Operation, Value
from irtool.ir.analysis.aliasing import Aliases
from irtool.ir.autodiff.activity import Activity
from irtool.ir.autodiff.reverse import vjp
from irtool.ir.autodiff.tables import BACKWARD_HOOKS
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import IRError, handling, warn
from irtool.ir.core.program import Program
from irtool.ir.core.traits import GradientOf, RegionBranch, SavesByReference
from irtool.passes.checks.reads import Read, reads_of
from irtool.passes.derivatives.first_order import default_of, default_wrt
from irtool.passes.stop_gradient import make_cuts_explicit
from irtool.passes.transforms.functionalize import remove_writes


class Saved(NamedTuple):
    op: Operation  # whose gradient needs the value
    value: Value
    at: Operation  # where the value is saved: `op`, or the op that puts it in a vec
    reader: Operation | None = None  # the backward op, if the program has it


def _with_elements(op: Operation, value: Value | None) -> list[tuple[Value, Operation]]:
    """An operand or result of `op`, or its elements if it was combined; each with its user."""
    if value is None:
        return []
    if value.op is None or (elements := basis().packed(value)) is None:
        return [(value, op)]
    return [(element, value.op) for element in elements]


def _referent(value: Value | None) -> Value | None:
    """The operand whose memory a result has in Paddle; or else the value itself."""
    op = None if value is None else value.op
    if value is None or op is None:
        return value
    if op.definition is builtin.split:
        whole = _referent(op.operands[0])
        return value if whole is op.operands[0] else whole
    saves = op.definition.trait(SavesByReference)
    if saves and value.result_name == saves.result:
        return op.operands[op.definition.operand_index[saves.operand]]
    return value


def data_operands(op: Operation) -> list[int]:
    """The positions of the operands whose data Paddle's kernel for a gradient op reads."""
    reads = enumerate(reads_of(op))
    return [i for i, read in reads if read is Read.DATA or only_paddle_reads(op.definition, i)]


def saved_for_vjp(program: Program) -> Iterator[Saved]:
    """For a forward pass alone. The reads are found by differentiating a functional copy."""
    copy = program.clone()
    originals = dict(zip(copy.walk(), program.walk()))
    copy.mark_outputs()
    make_cuts_explicit(copy)
    with handling(lambda _: None):
        remove_writes(copy)
    sources, sinks = copy.find(default_wrt(copy)), copy.find(default_of(copy), outputs_first=True)
    activity = Activity(copy.block, sources.values(), sinks.values(), need_rules=False)
    for op, original in originals.items():
        if op not in activity.ops:
            continue
        read = _read_by_gradient(op, activity)
        pairs = zip((*op.operands, *op.results), (*original.operands, *original.results))
        for value, saved in pairs:
            parts = zip(_with_elements(op, value), _with_elements(original, saved))
            for (part, _), (saved_part, at) in parts:
                if value in read or part in read:
                    yield Saved(original, saved_part, at)


def _read_by_gradient(op: Operation, activity: Activity) -> set[Value | None]:
    if op.definition in BACKWARD_HOOKS:  # a backward branch tests the condition again
        return set(op.operands) if _is_conditional(op) else set()
    cotangents = [Value(result.type) if result in activity else None for result in op.results]
    try:
        with Builder(Block()) as scope:
            vjp(op, cotangents, activity.operands(op), named=True, refined=False)
    except IRError:
        message = f"what the gradient of {op.name} reads is not known, so it is not checked"
        warn(message, op.location)
        return set()
    built = [new for new in scope.created if new.block]
    read = {new.operands[index] for new in built for index in data_operands(new)}
    read |= {_referent(value) for value in read}
    for new in reversed(built):  # or the copy would gain users that are in no program
        new.erase()
    return read


def _is_conditional(op: Operation) -> bool:
    return op.definition.has(RegionBranch) and len(op.regions) > 1


def saved_for_backward_ops(program: Program) -> Iterator[Saved]:
    """For a program that has its backward pass: the values that reach it at another version."""
    aliases = program.analysis(Aliases)
    readers: dict[tuple[OpDef, Value], list[Operation]] = defaultdict(list)
    for op in program.walk():
        for forward, value in _backward_reads(op):
            if aliases.writes(value) and op not in readers[forward, value][-1:]:
                readers[forward, value].append(op)
    for (definition, value), ops in readers.items():
        forwards = [s for s in _forward_uses(definition, value) if s.op not in ops]
        read = {aliases.version_reaching(value, op) for op in ops}
        stale = [saved for saved in forwards if aliases.version(value, saved.at) not in read]
        if len(ops) > len(forwards) - len(stale):  # the others cannot account for all the readers
            yield from (saved._replace(reader=ops[-1]) for saved in stale)


def _backward_reads(op: Operation) -> Iterator[tuple[OpDef, Value]]:
    """For a backward op: the kind of its forward op, with each value of that which it reads."""
    origin = op.definition.origin
    if origin and op.definition.has(GradientOf):
        forward_names = (*origin.operand_index, *(origin.results or ()))
        for index in data_operands(op):
            if op.definition.operand(index).name in forward_names:
                for part, _ in _with_elements(op, _referent(op.operands[index])):
                    yield origin, part
    elif _is_conditional(op) and any(inner.definition.has(GradientOf) for inner in op.walk()):
        yield from ((op.definition, cond) for cond in op.operands if cond is not None)


def _forward_uses(definition: OpDef, value: Value) -> Iterator[Saved]:
    """The ops of a kind that take the value, by itself or in a vec, or that give it."""
    for at in filter(None, [*value.uses, value.op]):
        takers = at.result.uses if at.combines else [at]
        for op in takers:
            if definition in (op.definition, op.definition.functional):
                yield Saved(op, value, at)
