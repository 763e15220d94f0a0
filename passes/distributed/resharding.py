"""The ops with which one rank takes a tensor from one layout to another.

| along an axis of the mesh | op               |
|---------------------------|------------------|
| replicated to sharded     | `slice`          |
| sharded to replicated     | `all_gather`     |
| sharded on another axis   | `all_to_all`     |
| partial to replicated     | `all_reduce`     |
| partial to sharded        | `reduce_scatter` |

Uneven shards are padded for `all_gather`, and in the place of `all_to_all` and `reduce_scatter` go
by way of a replicated tensor. Between meshes, a tensor is sent.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations

from irtool.dialects import pd
from irtool.dialects.pd_op.collective.point_to_point import receive, send
from irtool.dialects.pd_op.collective.rings import REDUCTIONS
from irtool.dialects.pd_op.support.arranging import permuted
from irtool.ir import DType, TensorType, Value
from irtool.ir.core.types import Mesh
from irtool.passes.distributed.layout import Group, Layout, coordinates, group_of, groups
from irtool.passes.distributed.shards import bounds


def ring_ids(world: Mesh, meshes: Iterable[Mesh]) -> dict[Group, int]:
    """A number for each group that may communicate, with its ranks sorted. Ring 0 is all ranks."""
    found = [world.processes]
    for mesh in meshes:
        axes = [axis for axis, size in enumerate(mesh.shape) if size > 1]
        for count in range(1, len(axes) + 1):
            found += [group for some in combinations(axes, count) for group in groups(mesh, some)]
    distinct = dict.fromkeys(tuple(sorted(group)) for group in found)
    return {group: number for number, group in enumerate(distinct)}


def local_type(type: TensorType, layout: Layout, rank: int) -> TensorType:
    if not layout.is_sharded or type.dims is None:
        return type.like(type.dims)
    return type.like(layout.reduced.shard(rank, type.ndim).local_shape(type.shape))


class Resharding:
    """Builds the ops of one rank for one tensor, whose global type is `type`."""

    def __init__(self, type: TensorType, rank: int, rings: dict[Group, int]) -> None:
        self.type, self.rank, self.rings = type, rank, rings

    def move(self, x: Value | None, source: Layout, target: Layout) -> Value | None:
        """None stands for the tensor on a rank that is not in its mesh."""
        if source.mesh != target.mesh:
            sent = _layout_for_sending(source, target)
            x = None if x is None else self._within_mesh(x, source, sent)
            if source.mesh.shape == target.mesh.shape:
                source = Layout(target.mesh, sent.states)
            else:
                source = Layout.replicated(target.mesh)
            x = self._between_meshes(x, sent, source)
        return None if x is None else self._within_mesh(x, source, target)

    def _between_meshes(self, x: Value | None, source: Layout, target: Layout) -> Value | None:
        """All ranks go through the pairs in one order, so that none waits for ever."""
        everyone, senders = next(iter(self.rings)), source.mesh.processes
        received = None
        for position, receiver in enumerate(target.mesh.processes):
            has_it = source.is_replicated and receiver in senders
            sender = receiver if has_it else senders[position % len(senders)]
            if self.rank == sender == receiver:
                received = x
            elif self.rank == sender and x is not None:
                send(x, 0, everyone.index(receiver))
            elif self.rank == receiver:
                type = local_type(self.type, target, self.rank)
                received = receive(type, 0, everyone.index(sender))
        return received

    def _within_mesh(self, x: Value, layout: Layout, target: Layout) -> Value:
        """Steps that make the tensor smaller come first."""
        mesh, axes = layout.mesh, range(len(layout.states))
        for axis in axes:
            if layout.states[axis] is None:
                x, layout = self._shard(x, layout, axis, target)
        for axis in axes:
            if layout.states[axis] is not None:
                x, layout = self._exchange(x, layout, axis, target)
        summed = [axis for axis in layout.partial if axis not in target.partial]
        if summed:
            reduce_type = REDUCTIONS.index(layout.partial[summed[0]])
            x = pd.all_reduce(x, ring_id=self._ring(mesh, summed), reduce_type=reduce_type)
        for axis, (state, wanted) in enumerate(zip(layout.states, target.states)):
            if state != wanted:
                x = self._gather(x, mesh, axis, state) if isinstance(state, int) else x
                layout = layout.with_state(axis, None)
        for axis in axes:
            x, layout = self._shard(x, layout, axis, target)
        return x

    def _ring(self, mesh: Mesh, axes: Sequence[int]) -> int:
        return self.rings[tuple(sorted(group_of(mesh, axes, self.rank)))]

    def _shard(self, x: Value, layout: Layout, axis: int, target: Layout) -> tuple[Value, Layout]:
        dim = target.states[axis]
        if not isinstance(dim, int) or dim in layout.states:
            return x, layout
        position = coordinates(layout.mesh, self.rank)[axis]
        span = bounds(self.type.shape[dim], position, layout.mesh.shape[axis])
        return _slice(x, dim, *span), layout.with_state(axis, dim)

    def _exchange(
        self, x: Value, layout: Layout, axis: int, target: Layout
    ) -> tuple[Value, Layout]:
        """Go from a sum, or from other shards, to shards in one op, where that can be done."""
        state, dim = layout.states[axis], target.states[axis]
        if not isinstance(dim, int) or dim in layout.states:
            return x, layout
        group = group_of(layout.mesh, [axis], self.rank)
        count = len(group)
        if self.type.shape[dim] % count or list(group) != sorted(group):
            return x, layout
        ring = self.rings[group]
        if state == "sum":
            x = _swapped(pd.reduce_scatter(_swapped(x, dim), ring_id=ring, nranks=count), dim)
        elif isinstance(state, int) and self.type.shape[state] % count == 0:
            parts = _swapped(pd.all_to_all(_swapped(x, dim), ring_id=ring), dim)
            x = pd.concat(pd.split_with_num(parts, dim, num=count), state)
        else:
            return x, layout
        return x, layout.with_state(axis, dim)

    def _gather(self, x: Value, mesh: Mesh, axis: int, dim: int) -> Value:
        group, size = group_of(mesh, [axis], self.rank), self.type.shape[dim]
        longest = bounds(size, 0, len(group))[1]
        rows = _padded(_swapped(x, dim), longest)
        rows = pd.all_gather(rows, ring_id=self._ring(mesh, [axis]), nranks=len(group))
        if list(group) != sorted(group):
            starts = [sorted(group).index(rank) * longest for rank in group]
            rows = pd.concat([_slice(rows, 0, start, start + longest) for start in starts], 0)
        return _swapped(_slice(rows, 0, 0, size), dim)


def _layout_for_sending(source: Layout, target: Layout) -> Layout:
    """Between meshes of one shape, each rank sends its shard to the rank at its coordinates."""
    same_shape = source.mesh.shape == target.mesh.shape
    return source.reduced if same_shape else Layout.replicated(source.mesh)


def _slice(x: Value, dim: int, start: int, end: int) -> Value:
    if end - start == x.shape[dim]:
        return x
    return pd.slice(x, [start], [end], axes=[dim], infer_flags=[1], decrease_axis=[])


def _swapped(x: Value, dim: int) -> Value:
    """With the axes 0 and `dim` in each other's places."""
    order = list(range(x.ndim))
    order[0], order[dim] = dim, 0
    return permuted(x, order)


def _padded(x: Value, rows: int) -> Value:
    missing = rows - x.shape[0]
    if not missing:
        return x
    return pd.concat([x, pd.gather(x, pd.full(shape=[missing], value=0, dtype=DType.int64), 0)], 0)
