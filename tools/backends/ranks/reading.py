"""Reading the program of one rank.

Paddle's `dist_main_program()` has local ops with global types. It is a valid program only once each
type has been replaced by the rank's part of it, so that is done before types are checked.
"""

from functools import partial

from irtool.dialects import dist, pd
from irtool.dialects.formats import files
from irtool.dialects.formats.text.reader import read_dump
from irtool.dialects.pd_op.collective.communicator import is_collective
from irtool.ir import Builder, Operation, TensorType, Type, VecType
from irtool.ir.core.program import Program
from irtool.ir.core.retyping import infer_types
from irtool.ir.core.types import tensors
from irtool.passes.distributed.layout import Group, Layout, group_of
from irtool.passes.distributed.partition import (
    mark_output,
    plain_attributes,
    set_local_shape,
)
from irtool.passes.distributed.placement import on_mesh
from irtool.passes.distributed.propagation import all_values, world_of
from irtool.passes.distributed.resharding import local_type
from irtool.passes.distributed.shards import mark


def load_rank(
    path: str, rank: int | None, dump: int | None = None
) -> tuple[Program, dict[int, Group]]:
    """The program with local types, and the ranks of those rings that its placements tell.

    A `rank` of None stands for the first one of its meshes.
    """
    rings: dict[int, Group] = {}
    localize = partial(_localize, rank=rank, rings=rings)
    program = files.load(path, dump=dump, reader=partial(read_dump, before_typing=localize))
    if on_mesh(program):  # a format other than Paddle's text
        localize(program)
        infer_types(program)
    return program, rings


def with_local_types(program: Program, rank: int) -> Program:
    """A copy of a rank's program that was read with Paddle's global types."""
    local = program.clone()
    _localize(local, rank, {})
    infer_types(local)
    return local


def without_collectives(program: Program) -> Program:
    """Paddle leaves collective ops in a program whose mesh has one rank. They only copy there."""
    if not on_mesh(program) or len(world_of(program).processes) > 1:
        return program
    program = program.clone()
    for op in list(filter(is_collective, program.walk())):
        x = op.operands[0] if len(op.operands) == len(op.results) == 1 else None
        if x is not None and x.type.plain is op.result.type.plain:
            with Builder.before(op):
                is_written = (x.mutable or op.result.mutable) and not op.definition.aliases
                op.replace(pd.assign(x) if is_written else x)
    return program


def _localize(program: Program, rank: int | None, rings: dict[int, Group]) -> None:
    if not on_mesh(program):
        return
    world = world_of(program)  # it checks the meshes
    rank = min(world.processes) if rank is None else rank
    for value in program.inputs.values():
        if isinstance(value.type, TensorType) and (layout := _layout(value.type, rank)):
            mark(value, rank, layout.shard(rank, len(value.type.dims or ())))
    resized = []
    for op in program.walk():
        if op.definition in (dist.shard_tensor, dist.reshard):
            hint = "give only this file to --partitioned"
            raise op.error("a program with this op is that of all ranks", hint)
        op.attributes = plain_attributes(op)
        operand = op.operands[0].type if op.operands and op.operands[0] is not None else None
        if isinstance(operand, TensorType) and (layout := _layout(operand, rank)):
            if op.definition.output_name:
                mark_output(op, operand, layout, rank)
            elif is_collective(op) and op.results:
                rings |= _ring_of(op, layout, rank)
        if op.results and _local(op.result.type, rank) is not op.result.type.plain:
            resized.append(op)
    for value in all_values(program.block):
        value.type = _local(value.type, rank)
        value.printed = value.printed and _local(value.printed, rank)
    for op in resized:
        if isinstance(op.result.type, TensorType):
            set_local_shape(op, "target_shape" if "target_shape" in op.attributes else "shape")


def _layout(type: TensorType, rank: int) -> Layout | None:
    """None also for a tensor on a mesh of other ranks, which Paddle leaves in a few places."""
    if type.placement is None or rank not in type.placement.mesh.processes:
        return None
    return Layout.of(type.placement)


def _local(type: Type, rank: int) -> Type:
    if isinstance(type, VecType):
        return VecType(_local(element, rank) for element in type.elements)
    if isinstance(type, TensorType) and (layout := _layout(type, rank)):
        return local_type(type, layout, rank)
    return type.plain


def _ring_of(op: Operation, before: Layout, rank: int) -> dict[int, Group]:
    """The op works along the axes of the mesh where it changes the placement."""
    after = next((_layout(type, rank) for type in tensors(op.result.type)), None)
    if after is None or after.mesh != before.mesh:
        return {}
    pairs = enumerate(zip(before.states, after.states))
    axes = [axis for axis, (old, new) in pairs if old != new]
    if not axes:
        return {}
    return {op.params["ring_id"]: tuple(sorted(group_of(before.mesh, axes, rank)))}
