"""Which part of a global tensor a rank holds, and cutting and joining arrays accordingly.

The inputs and outputs of a rank's program say so in the attribute `shard`. "rank 1: 0/1,1/2" is
the second of two parts along axis 1, and "rank 1: 0/1,0/1;sum:1" is the second term of a sum.
"""

import re
from collections.abc import Mapping

import attrs
import numpy as np

from irtool.dialects.pd_op.collective.rings import REDUCTIONS, reduced
from irtool.ir import Array, Dims, IRError, Operation, Value, require
from irtool.ir.core.graph import Argument
from irtool.ir.core.program import Program, location_of

_ATTRIBUTE = "shard"
_PART = r"\d{1,9}/\d{1,9}"
_TERM = rf";({'|'.join(REDUCTIONS)}):(\d{{1,9}})"
_SYNTAX = re.compile(rf"rank (\d{{1,9}}): ?((?:{_PART}(?:,{_PART})*)?)(?:{_TERM})?")


def bounds(size: int, index: int, count: int) -> tuple[int, int]:
    """Where one of `count` parts starts and ends. As in Paddle, the last ones may be shorter."""
    longest = -(-size // count)
    return min(index * longest, size), min((index + 1) * longest, size)


@attrs.frozen
class Shard:
    index: Dims  # for each axis, which part
    count: Dims  # for each axis, of how many
    reduction: str | None = None  # set if the part is a reduction of several terms
    term: int = 0

    def __str__(self) -> str:
        parts = ",".join(f"{index}/{count}" for index, count in zip(self.index, self.count))
        return f"{parts};{self.reduction}:{self.term}" if self.reduction else parts

    def local_shape(self, shape: Dims) -> Dims:
        spans = map(bounds, shape, self.index, self.count)
        return tuple(-1 if size == -1 else end - start for size, (start, end) in zip(shape, spans))

    def cut(self, array: Array) -> Array:
        spans = map(bounds, array.shape, self.index, self.count)
        piece = np.asarray(array[tuple(slice(*span) for span in spans)])
        if self.term and self.reduction in ("sum", "prod"):
            return np.full_like(piece, self.reduction == "prod")
        return piece


def mark(holder: Operation | Value, rank: int, shard: Shard) -> None:
    """Record the shard of an input, or of an op that marks an output."""
    text = f"rank {rank}: {shard}".strip()
    if isinstance(holder, Argument):
        holder.attributes = {**holder.attributes, _ATTRIBUTE: text}
    elif op := holder if isinstance(holder, Operation) else holder.op:
        op.set_attribute(_ATTRIBUTE, text)


def marked(holder: Operation | Value) -> Shard | None:
    found = _read_mark(holder)
    return None if found is None else found[1]


def marked_rank(program: Program, default: int) -> int:
    holders: list[Operation | Value] = [*program.block.arguments, *program.block]
    return next((found[0] for found in map(_read_mark, holders) if found), default)


def _read_mark(holder: Operation | Value) -> tuple[int, Shard] | None:
    owner = holder if isinstance(holder, Operation | Argument) else holder.op
    if owner is None or _ATTRIBUTE not in owner.attributes:
        return None
    text = str(owner.attributes[_ATTRIBUTE])
    if match := _SYNTAX.fullmatch(text):
        numbers = tuple(map(int, re.findall(r"\d+", match[2])))
        shard = Shard(numbers[::2], numbers[1::2], match[3], int(match[4] or 0))
        if all(index < count for index, count in zip(shard.index, shard.count)):
            return int(match[1]), shard
    location = owner.location if isinstance(owner, Operation) else location_of(owner)
    hint = 'write "rank 1: 0/1,1/2" for the right half of a matrix'
    raise IRError(f"'{text}' is not a shard", location, hint)


def join(pieces: Mapping[Shard, Array]) -> Array:
    """The global tensor."""
    first = next(iter(pieces))
    terms: dict[Dims, list[Array]] = {}
    for shard, piece in sorted(pieces.items(), key=lambda item: item[0].term):
        alike = (shard.count, shard.reduction) == (first.count, first.reduction)
        require(alike, f"one rank has the shard '{first}', and another '{shard}'")
        require(piece.ndim == len(shard.count), f"'{shard}' does not suit a rank of {piece.ndim}")
        terms.setdefault(shard.index, []).append(piece)

    def block(index: Dims) -> Array:
        axis = len(index)
        if axis < len(first.count):
            return np.concatenate([block((*index, i)) for i in range(first.count[axis])], axis)
        require(index in terms, f"no rank has the shard '{Shard(index, first.count)}'")
        return reduced(terms[index], first.reduction) if first.reduction else terms[index][0]

    try:
        return block(())
    except ValueError:
        raise IRError("the shapes of its shards do not fit together") from None
