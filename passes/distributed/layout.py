"""A placement as the algorithms read it: one state for each axis of the mesh."""

import math
import re
from collections.abc import Sequence
from functools import cache

import attrs
import numpy as np

from irtool.dialects.pd_op.collective.rings import REDUCTIONS
from irtool.ir import Dims, IRError
from irtool.ir.core.types import Mesh, Placement
from irtool.passes.distributed.shards import Shard, bounds

State = int | str | None
"""The tensor axis that is sharded; the reduction that is pending (`Partial`); or replicated."""

Group = tuple[int, ...]
"""Some ranks."""

_SPELLINGS = {reduction: reduction.upper() for reduction in REDUCTIONS} | {"prod": "PRODUCT"}
_PARTIAL = re.compile(rf"partial\((\d+),\s*({'|'.join(_SPELLINGS.values())})\)")


def require_valid(mesh: Mesh) -> None:
    distinct = len(set(mesh.processes)) == len(mesh.processes) == math.prod(mesh.shape)
    if not distinct or min(mesh.shape, default=0) < 1 or min(mesh.processes) < 0:
        raise IRError(f"the mesh {{{mesh}}} needs a process of its own at each position")


@cache
def coordinates(mesh: Mesh, rank: int) -> Dims:
    return tuple(map(int, np.unravel_index(mesh.processes.index(rank), mesh.shape)))


def groups(mesh: Mesh, axes: Sequence[int]) -> list[Group]:
    """The sets of ranks whose coordinates differ only along some axes, each in the mesh's order."""
    grid = np.moveaxis(np.reshape(mesh.processes, mesh.shape), axes, range(-len(axes), 0))
    size = math.prod(mesh.shape[axis] for axis in axes)
    return list(map(tuple, grid.reshape(-1, size).tolist()))


def group_of(mesh: Mesh, axes: Sequence[int], rank: int) -> Group:
    return next(group for group in groups(mesh, axes) if rank in group)


def can_share(size: int, count: int) -> bool:
    """Does each of `count` ranks get some of an axis?"""
    return count > 1 and size > 0 and bounds(size, count - 1, count)[0] < size


@attrs.frozen
class Layout:
    mesh: Mesh
    states: tuple[State, ...]

    @classmethod
    def replicated(cls, mesh: Mesh) -> "Layout":
        return cls(mesh, (None,) * len(mesh.shape))

    @classmethod
    def of(cls, placement: Placement) -> "Layout":
        states: dict[int, State] = {
            int(axis): next(name for name in REDUCTIONS if _SPELLINGS[name] == spelling)
            for axis, spelling in _PARTIAL.findall(placement.text)
        }
        states |= {axis: dim for dim, axis in enumerate(placement.mapping)}
        return cls(placement.mesh, tuple(map(states.get, range(len(placement.mesh.shape)))))

    @property
    def is_replicated(self) -> bool:
        return all(state is None for state in self.states)

    @property
    def is_sharded(self) -> bool:
        return any(isinstance(state, int) for state in self.states)

    @property
    def partial(self) -> dict[int, str]:
        return {axis: state for axis, state in enumerate(self.states) if isinstance(state, str)}

    @property
    def reduced(self) -> "Layout":
        """With no reduction pending."""
        return Layout(self.mesh, tuple(s if isinstance(s, int) else None for s in self.states))

    def with_state(self, axis: int, state: State) -> "Layout":
        return Layout(self.mesh, (*self.states[:axis], state, *self.states[axis + 1 :]))

    def fitted(self, dims: Dims | None) -> "Layout":
        """Replicated where a size is unknown, or too small to give each rank a part."""
        fitted = self
        for axis, (state, count) in enumerate(zip(self.states, self.mesh.shape)):
            if isinstance(state, int) and not (dims and can_share(dims[state], count)):
                fitted = fitted.with_state(axis, None)
        return fitted

    def shard(self, rank: int, ndim: int) -> Shard:
        index, count, term = [0] * ndim, [1] * ndim, 0
        for state, position, size in zip(
            self.states, coordinates(self.mesh, rank), self.mesh.shape
        ):
            if isinstance(state, str):
                term = term * size + position
            elif state is not None and state < ndim:
                index[state], count[state] = position, size
        reductions = set(self.partial.values())
        if len(reductions) > 1:
            raise IRError(f"a tensor cannot be partial in {' and in '.join(sorted(reductions))}")
        return Shard(tuple(index), tuple(count), next(iter(reductions), None), term)

    def placement(self, ndim: int) -> Placement:
        """Spelled as Paddle prints it."""
        mapping = tuple(self.states.index(d) if d in self.states else -1 for d in range(ndim))
        parts = [
            f"mesh_{self.mesh},dims_mappings:[{','.join(map(str, mapping))}]",
            *(f"partial({axis},{_SPELLINGS[name]})" for axis, name in self.partial.items()),
            f"placements:[{', '.join(map(_spelled, self.states))}]",
        ]
        return Placement(self.mesh, mapping, ", ".join(parts))


def _spelled(state: State) -> str:
    if isinstance(state, str):
        return f"Partial(reduce_type={_SPELLINGS[state]})"
    return "Replicate()" if state is None else f"Shard(dim={state})"
