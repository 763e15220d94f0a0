"""The passes `check-dist` and `convert-to-dist`."""

from irtool.ir.core.diagnostics import Diagnostic, IRError, note
from irtool.ir.core.program import Program, location_of
from irtool.passes.distributed.placement import mesh_of, meshes, operands_off_mesh, place_ops
from irtool.passes.pipeline import define_pass
from irtool.passes.transforms.functionalize import remove_writes


@define_pass("check-dist", "check")
def check_dist(program: Program) -> None:
    """Fail for each op that mixes operands on a mesh with plain ones, or with another mesh's."""
    faults = []
    for op in program.walk():
        if found := operands_off_mesh(op):
            other = next(mesh for mesh in meshes(found[0]) if mesh != mesh_of(op))
            problem = (
                f"two meshes: {found[0]} is on {{{other}}}"
                if other
                else f"mesh and plain operands: {found[0]} is plain"
            )
            message = f"{op.name} mixes {problem}, and the op is on {{{mesh_of(op)}}}"
            notes = [note(f"{value} is defined here", location_of(value)) for value in found]
            hint = "--pass=convert-to-dist replicates it on the op's mesh"
            faults.append(Diagnostic("error", message, op.location, hint, notes))
    if faults:
        raise IRError.of(faults)


@define_pass("convert-to-dist")
def convert_to_dist(program: Program) -> None:
    """Replicate on an op's mesh the operands that are not on it. Other users see no change."""
    place_ops(program.block, lambda op: bool(operands_off_mesh(op)))
    # What is left are writes, which cannot go to a lifted copy of their target.
    if any(map(operands_off_mesh, program.walk())):
        remove_writes(program)
        place_ops(program.block, lambda op: bool(operands_off_mesh(op)))
