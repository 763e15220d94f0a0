"""Finding the writes that destroy a value which Paddle's backward pass would read."""

from bisect import bisect_right

from irtool.ir import Value
from irtool.ir.analysis.aliasing import Aliases, Write
from irtool.ir.core.diagnostics import Diagnostic, IRError, note, remark
from irtool.ir.core.program import Program, describe
from irtool.ir.core.regions import enclosing, in_other_branch, inside
from irtool.ir.core.traits import GradientOf, Loop
from irtool.passes.checks.saved_values import Saved, saved_for_backward_ops, saved_for_vjp
from irtool.passes.pipeline import define_pass


@define_pass("check-inplace", "check")
def check_inplace(program: Program, *, versions: bool = False) -> None:
    """Fail where a write destroys a value whose data a needed gradient reads.

    versions: print the version that each write leaves
    """
    aliases = program.analysis(Aliases)
    order = aliases.order
    written = [r for op in order if op.write_count for r in op.results if r.alias_of is not None]
    if versions:
        for result in written:
            _remark_on_version(result, aliases)
    aliases.require_fitting_reads()
    if not written:
        return
    has_backward = any(op.definition.has(GradientOf) for op in order)
    faults = {}
    for saved in saved_for_backward_ops(program) if has_backward else saved_for_vjp(program):
        write = _first_destroying(saved, aliases)
        if write and (saved.reader is None or order[write.op] < order[saved.reader]):
            faults[saved.op, aliases.root(saved.value)] = _fault(write, saved, aliases)
    if faults:
        raise IRError.of(list(faults.values()))


def _remark_on_version(result: Value, aliases: Aliases) -> None:
    op = result.op
    assert op is not None
    tensor, version = describe(aliases.root(result)), aliases.version(result, op)
    remark(f"{op.name} leaves {tensor} at version {version}", op.location)


def _first_destroying(saved: Saved, aliases: Aliases) -> Write | None:
    """The first write that can happen after the value was saved."""
    writes, root = aliases.writes(saved.value), aliases.root(saved.value)
    version = aliases.version(saved.value, saved.at)
    loops = [outer for outer in enclosing(saved.at) if outer.definition.has(Loop)]
    for loop in reversed(loops):  # any write in a loop comes again, on the next trip
        first = aliases.writes_before(root, loop)
        in_loop = first < len(writes) and loop in enclosing(writes[first].op)
        if in_loop and not inside(root, loop.regions[0]):
            return writes[first]
    for index in range(bisect_right(writes, version, key=lambda w: w.version), len(writes)):
        if not in_other_branch(writes[index].op, saved.at):
            return writes[index]
    return None


def _fault(write: Write, saved: Saved, aliases: Aliases) -> Diagnostic:
    value, version = saved.value, aliases.version(saved.value, saved.at)
    last = aliases.writes(value)[-1].version
    final = aliases.version_reaching(value, saved.reader) if saved.reader else last
    state = (
        f"is at version {final}" if final > version else "is overwritten on the loop's next trip,"
    )
    history = f"{value} was saved here at version {version}, and {state}"
    subject = describe(value, aliases.root(value))
    return Diagnostic(
        "error",
        f"{write.op.name} overwrites {subject}, which the gradient of {saved.op.name} needs",
        write.op.location,
        "--pass=functionalize removes the write; --pass=vjp does so by itself",
        [note(f"{history} when the backward pass reads it", saved.op.location)],
    )
