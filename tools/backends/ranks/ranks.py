"""The programs of all ranks, as one program with global inputs and outputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irtool.dialects.pd_op.collective.communicator import is_collective
from irtool.ir import Array, IRError, Operation, TensorType, Value
from irtool.ir.analysis.lost_digits import warn_of_lost_digits
from irtool.ir.core.diagnostics import listing
from irtool.ir.core.program import UPDATED, Program, location_of, output_name
from irtool.ir.core.types import sizes_fit
from irtool.ir.interpreter.run import convert_inputs, only_declared
from irtool.passes.distributed.layout import Group
from irtool.passes.distributed.partition import Partition
from irtool.passes.distributed.shards import Shard, join, marked, marked_rank

Arrays = dict[str, Array]
Rings = dict[int, Group]
"""The ranks of each ring that one rank uses, by position."""


class ReplicasDifferError(IRError):
    """Ranks that should hold the same part of an output hold different numbers."""

    problem = ""  # as a predicate of the output


@attrs.frozen
class Ranks:
    programs: dict[int, Program]
    rings: dict[int, Rings]
    from_mesh_program: bool = False  # if so, they agree, and draw the global random numbers

    @classmethod
    def of_mesh_program(cls, program: Program) -> "Ranks":
        warn_of_lost_digits(program)
        partition = Partition(program)
        programs = {rank: partition.of_rank(rank) for rank in partition.ranks}
        return cls(programs, _rings(programs, {}), from_mesh_program=True)

    @classmethod
    def of_programs(cls, programs: Sequence[Program], stated: Sequence[Rings] = ()) -> "Ranks":
        """Ranks count from 0, unless the programs say which they are."""
        by_rank: dict[int, Program] = {}
        for position, program in enumerate(programs):
            warn_of_lost_digits(program)
            rank = marked_rank(program, position)
            if by_rank.setdefault(rank, program) is not program:
                raise IRError(f"this is a second program for rank {rank}", program.location)
        ranks = cls(dict(sorted(by_rank.items())), _rings(by_rank, dict(zip(by_rank, stated))))
        ranks.interface()  # fails if a rank with some shard is missing
        return ranks

    def transformed(self, transform: Callable[[Program], Program]) -> "Ranks":
        programs = {rank: transform(program) for rank, program in self.programs.items()}
        return attrs.evolve(self, programs=programs)

    def interface(self) -> Program:
        """A program that has just the global inputs."""
        program = Program(location=next(iter(self.programs.values())).location)
        for name, values in self._inputs().items():
            first = next(iter(values.values()))
            shards = {shard: value for value in values.values() if (shard := marked(value))}
            type = first.type
            if any(count > 1 for shard in shards for count in shard.count):
                type = first.tensor.like(_global_shape(name, shards))
            program.add_input(name, type)
        return program

    def _inputs(self) -> dict[str, dict[int, Value]]:
        found: dict[str, dict[int, Value]] = {}
        for rank, program in self.programs.items():
            for name, value in program.inputs.items():
                found.setdefault(name, {})[rank] = value
        return found

    def scatter(self, inputs: Mapping[str, Any]) -> dict[int, dict[str, Any]]:
        """Each rank's part of global inputs."""
        declared, interface = self._inputs(), self.interface()
        local: dict[int, dict[str, Any]] = {rank: {} for rank in self.programs}
        for name, data in only_declared(interface, interface.inputs, inputs).items():
            holders = declared[name]
            for position, (rank, value) in enumerate(holders.items()):
                shard = marked(value) or _shard_by_shape(value, data, position, len(holders))
                if shard is None or (set(shard.count) <= {1} and not shard.term):
                    local[rank][name] = data
                else:
                    local[rank][name] = shard.cut(_global_array(name, data, value, interface))
        return local

    def pieces(self, outputs: Mapping[int, Arrays]) -> dict[str, dict[int, Array]]:
        """By name and then by rank. Unused values count only if no rank marks its outputs."""
        marking = [rank for rank, program in self.programs.items() if program.marks_outputs]
        found: dict[str, dict[int, Array]] = {}
        for rank in marking or self.programs:
            for name, array in outputs[rank].items():
                found.setdefault(name, {})[rank] = array
        return found

    def gather(self, outputs: Mapping[int, Arrays]) -> Arrays:
        """The global outputs. One with no placement that differs between ranks is kept apart."""
        found: Arrays = {}
        for name, pieces in self.pieces(outputs).items():
            if (whole := self.joined(name, pieces)) is not None:
                found[name] = whole
                continue
            first, *others = pieces.values()
            if any(_difference(first, other) for other in others):
                found |= {f"{name}@RANK{rank}": piece for rank, piece in pieces.items()}
            else:
                found[name] = first
        return found

    def joined(self, name: str, pieces: Mapping[int, Array]) -> Array | None:
        """A global output; None if the programs do not say how its pieces fit together."""
        holders: dict[Shard, int] = {}
        for rank, piece in pieces.items():
            shard = _output_shard(self.programs[rank], name)
            if shard is None:
                return None
            location = location_of(self.programs[rank].outputs[name])
            first = holders.setdefault(shard, rank)
            if first != rank and (problem := _difference(pieces[first], piece)):
                problem = f"should be as on rank {first}, but on rank {rank} {problem}"
                error = ReplicasDifferError(f"the output '{name}' {problem}", location)
                error.problem = problem
                raise error
        try:
            return join({shard: pieces[rank] for shard, rank in holders.items()})
        except IRError as fault:
            message = f"the output '{name}': {fault.diagnostics[0].message}"
            raise IRError(message, location) from None


def _difference(first: Array, other: Array) -> str | None:
    """Replicas do the same arithmetic, so they agree to half of their digits at least."""
    if first.shape != other.shape:
        return f"has the shape {list(other.shape)}, not {list(first.shape)}"
    close = (first == other) | ((first != first) & (other != other))
    if first.dtype.kind not in "biu":
        close |= np.isclose(
            other.astype(complex), first.astype(complex), 2.0 ** (-4 * first.real.itemsize), 0
        )
    if close.all():
        return None
    at = tuple(map(int, np.argwhere(~close)[0]))
    return f"is {other[at]!s} at {list(at)}, not {first[at]!s}"


def _output_shard(program: Program, name: str) -> Shard | None:
    shard = program.analysis(_output_shards).get(name)
    if shard is None and name.endswith(UPDATED):
        written = program.inputs.get(name.removesuffix(UPDATED))
        return None if written is None else marked(written)
    return shard


def _output_shards(program: Program) -> dict[str | None, Shard | None]:
    return {output_name(op): marked(op) for op in program.block if op.definition.output_name}


def _global_shape(name: str, shards: Mapping[Shard, Value]) -> list[int]:
    first, value = next(iter(shards.items()))
    shape = []
    for axis, count in enumerate(first.count):
        sizes = {
            shard.index[axis]: held.shape[axis]
            for shard, held in shards.items()
            if shard.count == first.count and held.ndim == len(first.count)
        }
        if len(sizes) < count:
            message = f"the input '{name}' has {count} shards, but these ranks hold {len(sizes)}"
            raise IRError(message, location_of(value), "give the programs of all ranks")
        shape.append(-1 if -1 in sizes.values() else sum(sizes.values()))
    return shape


def _shape_of(data: Any) -> tuple[int, ...]:
    try:
        return tuple(np.shape(data))
    except ValueError:  # not rectangular, which the run reports
        return ()


def _shard_by_shape(value: Value, data: Any, position: int, count: int) -> Shard | None:
    """For an input with no placement: the one axis along which it is this rank's part, if any."""
    shape = _shape_of(data)
    if not isinstance(value.type, TensorType) or sizes_fit(shape, value.type.dims):
        return None
    for axis in range(len(shape)):
        along = np.arange(len(shape)) == axis
        index, counts = np.where(along, position, 0), np.where(along, count, 1)
        shard = Shard(tuple(index.tolist()), tuple(counts.tolist()))
        if sizes_fit(shard.local_shape(shape), value.type.dims):
            return shard
    return None


def _global_array(name: str, data: Any, value: Value, interface: Program) -> Array:
    dims = interface.inputs[name].tensor.dims if marked(value) else None
    declared = {name: Value(value.tensor.like(dims), value.op)}
    return convert_inputs(interface, declared, {name: data})[name]


def _rings(programs: Mapping[int, Program], stated: Mapping[int, Rings]) -> dict[int, Rings]:
    """Ring 0 is all ranks. Unless placements tell, another ring is the ranks that use it."""
    first_uses: dict[int, dict[int, Operation]] = {}
    for rank in sorted(programs):
        for op in filter(is_collective, programs[rank].walk()):
            first_uses.setdefault(op.params["ring_id"], {}).setdefault(rank, op)
    rings: dict[int, Rings] = {rank: {} for rank in programs}
    for ring_id, uses in first_uses.items():
        users = tuple(uses) if ring_id else tuple(sorted(programs))
        if ring_id and len(users) == 2 and uses[users[0]].params.get("peer") == 0:
            users = users[::-1]  # Paddle makes a ring for each direction, with the sender first
        for rank, op in uses.items():
            group = rings[rank][ring_id] = stated.get(rank, {}).get(ring_id, users)
            if missing := [str(other) for other in group if other not in programs]:
                message = f"ring {ring_id} has rank {listing(missing)}, whose program is missing"
                raise op.error(message, "give the programs of all ranks, in order")
            if len(group) == 1 < len(programs) and op.has_own_effects:
                raise op.error(f"no rank but {rank} uses ring {ring_id}")
    return rings
