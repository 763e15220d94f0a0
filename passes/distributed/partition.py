"""The pass `partition`: from a program on a mesh to the program of one rank.

`propagation` decides all that the ranks must agree on. What is left for each rank is to give the
tensors their local shapes, to replace each `reshard` by its part in it, and to leave out the ops of
meshes that it is not in.
"""

from irtool.dialects import dist, pd
from irtool.dialects.pd_op.collective.communicator import is_collective
from irtool.ir import Block, Builder, Operation, TensorType, Type, Value, VecType
from irtool.ir.analysis.liveness import remove_dead
from irtool.ir.core.attributes import Attribute
from irtool.ir.core.basis import basis
from irtool.ir.core.companions import companion
from irtool.ir.core.diagnostics import UsageError, listing
from irtool.ir.core.program import UPDATED, Program, output_name
from irtool.ir.core.types import Mesh, tensors
from irtool.passes.distributed.layout import Layout
from irtool.passes.distributed.propagation import Propagation, input_layout, world_of
from irtool.passes.distributed.resharding import Resharding, local_type, ring_ids
from irtool.passes.distributed.rules import axes_of
from irtool.passes.distributed.shards import mark
from irtool.passes.distributed.strategy import Layouts
from irtool.passes.pipeline import define_pass
from irtool.passes.transforms.functionalize import remove_writes


@define_pass("partition")
def partition(program: Program, *, rank: int = 0) -> None:
    """Give the program of one rank of the mesh: local tensors, and Paddle's collective ops.

    rank: one of the mesh's process_ids
    """
    local = Partition(program).of_rank(rank)
    program.block, program.weights = local.block, local.weights


class Partition:
    """What all ranks agree on."""

    def __init__(self, program: Program) -> None:
        for op in filter(is_collective, program.walk()):
            hint = "give the programs of all ranks to `irtool run --partitioned`"
            raise op.error("a program with this op is that of one rank already", hint)
        world = world_of(program)
        self.ranks = sorted(world.processes)
        self.program = program = program.clone()
        program.mark_outputs()
        program.merge_repeated_inputs()
        self.updates = _writes_as_outputs(program)
        _lay_out_like_inputs(program, self.updates, world)
        remove_dead(program)
        self.plan = Propagation(program, world)
        remove_dead(program)
        self.rings = ring_ids(world, dict.fromkeys(self.plan.meshes.values()))

    def of_rank(self, rank: int) -> Program:
        if rank not in self.ranks:
            ranks = listing(map(str, self.ranks), 8)
            raise UsageError(f"there is no rank {rank}: the program's ranks are {ranks}")
        copier, source = _Copier(self, rank), self.program
        program = Program(copier.block(source.block), location=source.location)
        program.renumbered = True
        for name, value in source.inputs.items():
            if value in copier.local and isinstance(value.type, TensorType):
                shard = self.plan.layouts[value][0].shard(rank, len(value.type.dims or ()))
                mark(copier.local[value], rank, shard)
                if name in source.weights:
                    program.weights[name] = shard.cut(source.weights[name])
        _outputs_as_writes(program, self.updates)
        remove_dead(program)
        return program


def _writes_as_outputs(program: Program) -> set[str]:
    """Functionalize. Gives the new outputs."""
    before = program.outputs
    remove_writes(program)
    return program.outputs.keys() - before.keys()


def _lay_out_like_inputs(program: Program, updates: set[str], world: Mesh) -> None:
    """An update gets the layout of its input, and an output with a -1 that of its seed.

    On each rank too, such a seed takes its sizes from the output.
    """
    inputs = program.inputs
    models = {name: inputs[name.removesuffix(UPDATED)] for name in updates}
    for name, seed in inputs.items():
        is_dynamic = isinstance(seed.type, TensorType) and -1 in (seed.type.dims or ())
        if is_dynamic and (key := companion(name)) and key.is_output:
            models.setdefault(key.name, seed)
    for op in program.block:
        model = models.get(output_name(op) or "")
        if model is not None and (value := op.operands[0]) is not None and value.ndim == model.ndim:
            with Builder.before(op):
                placement = input_layout(model, world).placement(value.ndim)
                op.set_operand(0, dist.place(value, placement))


def _outputs_as_writes(program: Program, updates: set[str]) -> None:
    """All new values are taken before any is written, since one may be another input's old one."""
    inputs, writes = program.inputs, []
    for op in program.block:
        if (name := output_name(op)) in updates and (value := op.operands[0]) is not None:
            with Builder.before(op):
                is_input = value.op is None or value.op.definition.input_name
                writes.append((op, pd.assign(value) if is_input else value, name))
    for op, value, name in writes:
        with Builder(program.block, location=op.location):
            pd.assign_out_(value, inputs[name.removesuffix(UPDATED)])
        op.erase()


class _Copier:
    """Builds one rank's copy of a program whose layouts have been propagated."""

    def __init__(self, partition: Partition, rank: int) -> None:
        self.rank, self.rings = rank, partition.rings
        self.layouts, self.meshes = partition.plan.layouts, partition.plan.meshes
        self.local: dict[Value, Value] = {}

    def block(self, source: Block) -> Block:
        block = Block()
        for argument in source.arguments:
            if all(self.rank in layout.mesh.processes for layout in self.layouts[argument]):
                copy = block.add_argument(self._type(argument), argument.attributes)
                self.local[argument], copy.name = copy, argument.name
        for op in source:
            with Builder(block, location=op.location) as builder:
                if op.definition is dist.reshard:
                    self._reshard(op)
                elif self.rank in self.meshes[op].processes:
                    self._copy(op, builder)
        return block

    def _type(self, value: Value) -> Type:
        return localized(value.type, self.layouts[value], self.rank)

    def _reshard(self, op: Operation) -> None:
        x = op.operands[0]
        assert x is not None
        resharding = Resharding(x.tensor, self.rank, self.rings)
        moved = resharding.move(self.local.get(x), self.layouts[x][0], self.layouts[op.result][0])
        if moved is not None:
            self.local[op.result] = moved

    def _copy(self, op: Operation, builder: Builder) -> None:
        copy = Operation(
            op.definition,
            [None if value is None else self.local[value] for value in op.operands],
            plain_attributes(op),
            [self._type(result) for result in op.results],
            [self.block(region) for region in op.regions],
            op.location,
        )
        builder.insert(copy)
        self.local.update(zip(op.results, copy.results))
        if op.results and copy.result.type is not op.result.type:
            axes = axes_of(op)
            set_local_shape(copy, axes.shape_argument if axes else "shape")
        if op.definition.output_name:
            value = op.operands[0]
            if value is not None and isinstance(value.type, TensorType):
                mark_output(copy, value.type, self.layouts[value][0], self.rank)


def localized(type: Type, layouts: Layouts, rank: int) -> Type:
    """The type that a rank has of a value."""
    parts = [local_type(part, layout, rank) for part, layout in zip(tensors(type), layouts)]
    if isinstance(type, VecType) and len(parts) == len(type.elements):
        return VecType(parts)
    return parts[0] if isinstance(type, TensorType) else type


def plain_attributes(op: Operation) -> dict[str, Attribute]:
    return {name: value for name, value in op.attributes.items() if name != "op_dist_attr"}


def mark_output(op: Operation, type: TensorType, layout: Layout, rank: int) -> None:
    mark(op, rank, layout.shard(rank, len(type.dims or ())))


def set_local_shape(op: Operation, argument: str | None) -> None:
    """Make the operand or attribute that lists the result's sizes, if there is one, say its own."""
    if argument is None:
        return
    if argument in op.definition.operand_index:
        with Builder.before(op):
            sizes = basis().integers(list(op.result.shape))
        op.set_operand(op.definition.operand_index[argument], sizes)
    elif argument in op.attributes:
        op.set_attribute(argument, op.result.shape)
