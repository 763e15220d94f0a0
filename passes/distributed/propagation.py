"""Giving each tensor of a mesh program a layout, such that every op can work on local tensors.

The inputs, `shard_tensor` and `reshard` state layouts. The others follow in program order, as
`strategy` chooses them; those in the file's types are only Paddle's choice, and are not read. An op
with no axis rule is replaced by its body or formula, and gathers its operands if it has neither.
Wherever an operand is not as an op needs it, a `reshard` is inserted, which later ops reuse.

What passes into or out of a region, a stack or a tensor array is replicated on all ranks. So all
ranks take the same branches. They also all draw the same random numbers, and take parts of those.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator

from irtool.dialects import builtin, dist, pd
from irtool.ir import Block, Builder, IRError, NotStaticError, Operation, TensorType, Value, VecType
from irtool.ir.core.diagnostics import warn
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.program import Program, location_of
from irtool.ir.core.traits import GradientOf
from irtool.ir.core.types import NULL, Mesh, tensors
from irtool.ir.ops.tables import KERNELS
from irtool.passes.distributed.layout import Layout, require_valid
from irtool.passes.distributed.rules import axes_of
from irtool.passes.distributed.strategy import (
    Layouts,
    bytes_moved,
    choose,
    reads_only_shape,
)
from irtool.passes.transforms.decompose import next_expansion, replace_by

Target = Callable[[Layout], Layout]
"""The layout that a `reshard` gives, from that of its operand."""

VEC_OPS = (builtin.combine, builtin.split, builtin.element)


def all_values(block: Block) -> Iterator[Value]:
    yield from block.arguments
    for op in block.walk():
        yield from op.defined_values


def world_of(program: Program) -> Mesh:
    """A mesh that has all ranks of the program."""
    meshes: dict[Mesh, Value] = {}
    for value in all_values(program.block):
        meshes |= {t.placement.mesh: value for t in tensors(value.type) if t.placement}
    if not meshes:
        hint = "dist_op.shard_tensor puts one there"
        raise IRError("no tensor of this program is on a mesh", program.location, hint)
    for mesh, value in meshes.items():
        try:
            require_valid(mesh)
        except IRError as error:
            raise IRError(error.diagnostics[0].message, location_of(value)) from None
    ranks = sorted({rank for mesh in meshes for rank in mesh.processes})
    complete = (mesh for mesh in meshes if len(mesh.processes) == len(ranks))
    return next(complete, Mesh((len(ranks),), tuple(ranks)))


def through_vec_op(op: Operation, operands: list[Layouts]) -> list[Layouts]:
    """The layouts of the results of an op that only packs or unpacks tensors."""
    layouts = [layout for operand in operands for layout in operand]
    if op.definition is builtin.element:
        return [(layouts[op.params["index"]],)]
    remaining = iter(layouts)
    return [tuple(next(remaining) for _ in tensors(result.type)) for result in op.results]


def input_layout(value: Value, world: Mesh) -> Layout:
    """As its type says or, if that is plain, as it is put on a mesh, if that is in one way only."""
    placings = [user.result for user in value.users if user.definition is dist.shard_tensor]
    placements = [t.placement for v in (value, *placings) for t in tensors(v.type) if t.placement]
    if not placements or (value.type.plain is value.type and len(set(placements)) > 1):
        return Layout.replicated(world)
    layout, dims = Layout.of(placements[0]).reduced, tensors(value.type)[0].dims
    if any(isinstance(state, int) and (not dims or dims[state] == -1) for state in layout.states):
        message = f"each rank holds all of {value}, since the size that is sharded is not known"
        warn(message, location_of(value), "--pass=specialize fixes the sizes of inputs")
    return layout.fitted(dims)


class Propagation:
    """Changes a program that overwrites nothing. Its types become plain, and stay global."""

    def __init__(self, program: Program, world: Mesh) -> None:
        self.world = world
        self.layouts: dict[Value, Layouts] = {}
        self.meshes: dict[Operation, Mesh] = {}  # whose ranks run the op
        self._targets: dict[Operation, Target] = {}
        self._sources: dict[Value, Value] = {}  # the value of which one is a copy
        self._copies: ChainMap[Value, tuple[Value, ...]] = ChainMap()
        for value in program.inputs.values():
            self._lay_out(value, input_layout(value, world))
        for op in program.walk():
            if op.definition in (dist.shard_tensor, dist.reshard):
                self._targets[op] = _stated_target(op.result.tensor)
        for value in all_values(program.block):
            value.type, value.printed = value.type.plain, None
        self._block(program.block)

    def _lay_out(self, value: Value, layout: Layout) -> None:
        self.layouts[value] = (layout,) * len(tensors(value.type))

    def _block(self, block: Block) -> None:
        pending = list(block)[::-1]
        while pending:
            op = pending.pop()
            if op.block is block:
                pending += self._op(op)[::-1]

    def _op(self, op: Operation) -> list[Operation]:
        """Gives the new ops that are to be visited next."""
        for value in op.operands:
            if value is not None and value.op and value not in self.layouts:
                self._op(value.op)  # a stack that a body has made ahead of the regions around it
        operands = [self.layouts[value] for value in op.operands if value is not None]
        if op.definition.input_name:
            self.meshes[op] = next((lay.mesh for lay in self.layouts[op.result]), self.world)
        elif op in self._targets:
            self._reshard(op, self._targets.pop(op)(operands[0][0]))
        elif op.definition.output_name and len(operands[0]) == 1:
            layout = operands[0][0].reduced
            self._run(op, layout.mesh, [layout], [layout] * len(op.results))
        elif op.definition in VEC_OPS and self._is_on_one_mesh(op, operands):
            self.meshes[op] = operands[0][0].mesh
            self.layouts.update(zip(op.results, through_vec_op(op, operands)))
        else:
            return self._compute(op, [layout for operand in operands for layout in operand])
        return []

    def _compute(self, op: Operation, layouts: list[Layout]) -> list[Operation]:
        followers = self._shard_gradients(op)
        axes = None if all(layout.is_replicated for layout in layouts) else axes_of(op)
        parts = self._expanded(op, layouts) if axes is None else None
        if parts is None:
            mesh = self._mesh_for(op, layouts)
            self._run(op, mesh, *choose(op, axes, mesh, self._held))
        return [*(parts or ()), *followers]

    def _is_on_one_mesh(self, op: Operation, operands: list[Layouts]) -> bool:
        meshes = {layout.mesh for operand in operands for layout in operand}
        return len(meshes) == 1 and _has_only_tensors(op)

    def _mesh_for(self, op: Operation, layouts: list[Layout]) -> Mesh:
        is_common = op.regions or op.definition.terminator or op.has_own_effects
        if is_common or not _has_only_tensors(op):
            return self.world
        everywhere = Layout.replicated(self.world)
        return next((layout.mesh for layout in layouts if layout != everywhere), self.world)

    def _run(self, op: Operation, mesh: Mesh, needed: list[Layout], given: list[Layout]) -> None:
        with Builder.before(op):
            op.set_operands([self._operand(op, *entry) for entry in enumerate(needed)])
        self.meshes[op] = mesh
        for result, layout in zip(op.results, given):
            self._lay_out(result, layout)
        for region in op.regions:
            for argument in region.arguments:
                self._lay_out(argument, Layout.replicated(mesh))
            self._copies = self._copies.new_child()
            self._block(region)
            self._copies = self._copies.parents

    def _operand(self, op: Operation, index: int, layout: Layout) -> Value | None:
        value = op.operands[index]
        if value is None:
            return None
        if not reads_only_shape(op, index):
            return self._moved(value, layout)
        if self.layouts[value][0].reduced == layout.reduced:
            return value
        return self._made(pd.full(shape=value.shape, value=0, dtype=value.dtype), (layout.reduced,))

    def _made(self, value: Value, layouts: Layouts) -> Value:
        assert value.op is not None
        self.layouts[value], self.meshes[value.op] = layouts, layouts[0].mesh
        return value

    def _all_copies(self, value: Value) -> tuple[Value, ...]:
        source = self._sources.get(value, value)
        return (value, source, *self._copies.get(source, ()))

    def _held(self, value: Value) -> list[Layouts]:
        return [self.layouts[copy] for copy in self._all_copies(value)]

    def _moved(self, value: Value, layout: Layout) -> Value:
        """The value in a layout: a copy that is there already, or one made from the nearest."""
        copies = self._all_copies(value)
        for copy in copies:
            if all(held == layout for held in self.layouts[copy]):
                return copy
        if isinstance(value.type, VecType):
            parts = [self._moved(part, layout) for part in self._elements(value)]
            return self._made(builtin.combine(*parts), (layout,) * len(self.layouts[value]))

        def traffic(copy: Value) -> int:
            states = enumerate(layout.states)
            return sum(bytes_moved(copy, self.layouts[copy], layout.mesh, *s) for s in states)

        usable = [copy for copy in copies if _keeps_partial(self.layouts[copy][0], layout)]
        nearest = min(usable, key=traffic)
        moved = current_builder().create(dist.reshard, [nearest], {}, types=[value.type]).result
        source = self._sources[moved] = self._sources.get(value, value)
        self._copies[source] = (*self._copies.get(source, ()), moved)
        return self._made(moved, (layout,))

    def _elements(self, vec: Value) -> list[Value]:
        elements = builtin.unpack(vec)
        for element, layout in zip(elements, self.layouts[vec]):
            if element not in self.layouts:
                self._made(element, (layout,))
        return elements

    def _reshard(self, op: Operation, layout: Layout) -> None:
        assert op.operands[0] is not None
        with Builder.before(op):
            moved = self._moved(op.operands[0], layout.fitted(op.result.tensor.dims))
        op.replace(moved)

    def _expanded(self, op: Operation, layouts: list[Layout]) -> list[Operation] | None:
        """Replace the op by its body, if that may save gathering or summing its operands."""
        is_sharded = any(layout.is_sharded for layout in layouts)
        passes_sums = op.definition.linear and any(layout.partial for layout in layouts)
        draws_otherwise = op.has_own_effects and op.definition in KERNELS
        if not (is_sharded or passes_sums) or draws_otherwise or op.regions:
            return None
        if (body := next_expansion(op)) is None:
            return None
        block, previous, following = op.block, op.previous, op.next
        assert block is not None
        try:
            replace_by(op, body)
        except NotStaticError:
            return None
        parts, part = [], previous.next if previous else block.first
        while part is not None and part is not following:
            parts.append(part)
            part = part.next
        return parts

    def _shard_gradients(self, op: Operation) -> list[Operation]:
        """Ops that shard each result of a gradient op as its operand, whose gradient it is."""
        followers = []
        for result, like in zip(op.results, op.definition.like):
            primal = op.operands[like[0]] if like and op.definition.has(GradientOf) else None
            if primal is None or not (result.uses and isinstance(result.type, TensorType)):
                continue
            if not self.layouts[primal][0].is_sharded:
                continue
            with Builder.after(op) as builder:
                follower = builder.create(dist.reshard, [result], {}, types=[result.type])
            result.replace_uses(follower.result, but=follower)
            self._targets[follower] = sharded_as(self.layouts[primal][0])
            followers.append(follower)
        return followers


def _has_only_tensors(op: Operation) -> bool:
    types = [value.type for value in (*op.operands, *op.results) if value is not None]
    parts = [part for t in types for part in (t.elements if isinstance(t, VecType) else [t])]
    return all(part is NULL or isinstance(part, TensorType) for part in parts)


def _keeps_partial(held: Layout, needed: Layout) -> bool:
    """No `reshard` makes a tensor partial."""
    pending = held.partial if held.mesh == needed.mesh else {}
    return needed.partial.items() <= pending.items()


def _stated_target(type: TensorType) -> Target:
    """`Partial` cannot be asked for, so along such an axis a tensor stays as it is."""
    assert type.placement is not None
    stated = Layout.of(type.placement)

    def target(held: Layout) -> Layout:
        layout = stated.reduced
        if held.mesh != stated.mesh:
            return layout
        for axis in stated.partial:
            if isinstance(held.states[axis], str) or held.states[axis] not in layout.states:
                layout = layout.with_state(axis, held.states[axis])
        return layout

    return target


def sharded_as(model: Layout) -> Target:
    """Sharded as `model` is, along the axes of the mesh where it is not sharded yet."""

    def target(layout: Layout) -> Layout:
        if layout.mesh != model.mesh:
            return layout
        for axis, state in enumerate(model.states):
            is_new = isinstance(state, int) and state not in layout.states
            if is_new and not isinstance(layout.states[axis], int):
                layout = layout.with_state(axis, state)
        return layout

    return target
