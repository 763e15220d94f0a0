"""Finding the writes that destroy a value which Paddle's backward pass would read."""

from collections.abc import Iterator

from irtool.ir import Block, Builder, Operation, Value
from irtool.ir.analysis.aliasing import Aliases, Write
from irtool.ir.autodiff.activity import Activity
from irtool.ir.autodiff.reverse import vjp
from irtool.ir.autodiff.tables import BACKWARD_HOOKS
from irtool.ir.core.diagnostics import Diagnostic, IRError, handling, note, remark, warn
from irtool.ir.core.program import Program, describe
from irtool.ir.core.regions import enclosing, inside
from irtool.ir.core.signature import Role
from irtool.ir.core.traits import GradientOf, Loop
from irtool.passes.checks.reads import Read, reads_of
from irtool.passes.derivatives.first_order import default_of, default_wrt
from irtool.passes.pipeline import define_pass
from irtool.passes.stop_gradient import make_cuts_explicit
from irtool.passes.transforms.functionalize import remove_writes


@define_pass("check-inplace", "check")
def check_inplace(program: Program, *, versions: bool = False) -> None:
    """Fail where a write destroys a value whose data a needed gradient reads.

    versions: print the version that each write leaves
    """
    aliases = program.analysis(Aliases)
    order = {op: position for position, op in enumerate(program.walk())}
    writes = [write for op in order for r in op.results for write in _write_of(r, aliases)]
    for write in writes if versions else ():
        remark(
            f"{write.op.name} leaves {describe(aliases.root(write.value))} at version {write.version}",
            write.op.location,
        )
    aliases.require_fitting_reads()
    if not writes:
        return
    has_backward = any(op.definition.has(GradientOf) for op in order)
    faults = {}
    for op, value, reader in (
        _saved_for_gradient_ops(program, aliases) if has_backward else _saved_for_vjp(program)
    ):
        saved = aliases.version(value, op)
        later = [w for w in aliases.writes(value) if _destroys(w, saved, op, aliases.root(value))]
        later = [write for write in later if reader is None or order[write.op] < order[reader]]
        if later:
            final = aliases.version(value, reader) if reader else aliases.writes(value)[-1].version
            faults[op, aliases.root(value)] = _fault(later[0], op, value, saved, final)
    if faults:
        raise IRError.of(list(faults.values()))


def _write_of(result: Value, aliases: Aliases) -> list[Write]:
    source, op = result.alias_of, result.op
    if source is None or op is None or not op.write_count:
        return []
    return [Write(op, source, aliases.version(result, op))]


def _fault(write: Write, op: Operation, value: Value, saved: int, final: int) -> Diagnostic:
    state = f"is at version {final}" if final > saved else "is overwritten on the loop's next trip,"
    return Diagnostic(
        "error",
        f"{write.op.name} overwrites {describe(value)}, which the gradient of {op.name} needs",
        write.op.location,
        "--pass=functionalize removes the write; --pass=vjp does so by itself",
        [
            note(
                f"{value} was saved here at version {saved}, and {state} when the backward pass reads it",
                op.location,
            )
        ],
    )


def _destroys(write: Write, saved: int, op: Operation, root: Value) -> bool:
    """Can the write happen after `op` has saved that version of the tensor?"""
    around_write = {outer.parent: outer.block for outer in enclosing(write.op)}
    shared = [outer for outer in enclosing(op) if outer.parent in around_write]
    loops = [outer.parent for outer in shared if outer.parent and outer.parent.definition.has(Loop)]
    if any(not inside(root, loop.regions[0]) for loop in loops):
        return True
    return (
        write.version > saved and shared[0].block is around_write[shared[0].parent]
    )  # not in the other branch


def _data_reads(op: Operation) -> list[Value]:
    """The operands whose data Paddle's kernel for a gradient op reads."""
    origin = op.definition.origin

    def unused(index: int) -> bool:
        operand = op.definition.operand(index)
        position = origin.operand_index.get(operand.name) if origin else None
        forward = (
            Role.DATA if origin is None or position is None else origin.operands[position].role
        )
        return operand.role is Role.UNUSED and forward is Role.DATA

    reads = enumerate(zip(op.operands, reads_of(op)))
    return [
        value
        for index, (value, read) in reads
        if value is not None and (read is Read.DATA or unused(index))
    ]


def _saved_for_vjp(program: Program) -> Iterator[tuple[Operation, Value, None]]:
    """Each op with each value that it must save, found by differentiating a functional copy."""
    copy = program.clone()
    originals = dict(zip(copy.walk(), program.walk()))
    copy.mark_outputs()
    make_cuts_explicit(copy)
    with handling(lambda _: None):
        remove_writes(copy)
    sources, sinks = copy.find(default_wrt(copy)), copy.find(default_of(copy), outputs_first=True)
    activity = Activity(copy.block, sources.values(), sinks.values(), need_rules=False)
    for op, original in originals.items():
        if op not in activity.ops or op.definition in BACKWARD_HOOKS or op.regions:
            continue
        cotangents = [Value(result.type) if result in activity else None for result in op.results]
        try:
            with Builder(Block()) as scope:
                vjp(op, cotangents, activity.operands(op), named=True)
        except IRError:
            warn(
                f"what the gradient of {op.name} reads is not known, so it is not checked",
                op.location,
            )
            continue
        read = {value for built in scope.created if built.block for value in _data_reads(built)}
        for value, saved in zip(
            (*op.operands, *op.results), (*original.operands, *original.results)
        ):
            if saved is not None and value in read:
                yield original, saved, None


def _saved_for_gradient_ops(
    program: Program, aliases: Aliases
) -> Iterator[tuple[Operation, Value, Operation]]:
    """For a program that has its backward pass: each forward op, a value that it saved, and the op that reads it."""
    for reader in program.walk():
        origin = reader.definition.origin
        if origin is None or not reader.definition.has(GradientOf):
            continue
        for value in _data_reads(reader):
            name = reader.definition.operand(reader.operands.index(value)).name
            near = (
                [*value.uses]
                if name in origin.operand_index
                else [value.op]
                if name in (origin.results or ())
                else []
            )
            forwards = [
                op for op in near if op and origin in (op.definition, op.definition.functional)
            ]
            if forwards and all(
                aliases.version(value, op) != aliases.version(value, reader) for op in forwards
            ):
                yield forwards[0], value, reader
