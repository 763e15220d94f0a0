"""Batched values: those of a new program that hold one tensor for each member, along axis 0."""

from collections.abc import Sequence

from irtool.dialects import pd
from irtool.dialects.builtin import combine, unpack
from irtool.dialects.pd_op.support.arranging import permuted
from irtool.dialects.pd_op.support.formulas import Size, sizes
from irtool.ir import IRError, OpDef, TensorType, Type, Value, VecType
from irtool.ir.core.basis import basis
from irtool.ir.core.limits import MAX_RANK
from irtool.ir.core.opdef import current_builder


class Batch:
    """`x in batch` says whether a value is batched. Any other is the same for all members."""

    def __init__(self, size: Size) -> None:
        self.size = size
        self._batched: set[Value] = set()

    def __contains__(self, value: object) -> bool:
        return value in self._batched

    def add(self, value: Value) -> Value:
        self._batched.add(value)
        return value

    def type_of(self, member: Type) -> Type:
        if isinstance(member, VecType):
            return VecType(map(self.type_of, member.elements))
        if not isinstance(member, TensorType):
            raise IRError(f"a value of type {member} cannot have a batch axis")
        length = self.size if isinstance(self.size, int) else -1
        return member if member.dims is None else member.like([length, *member.dims])

    def spread(self, x: Value) -> Value:
        """`x` if it is batched, and else a copy of it for each member."""
        if x in self:
            return x
        type = self.type_of(x.type)
        if isinstance(x.type, VecType):
            return self.add(combine(*map(self.spread, unpack(x))))
        if x.tensor.dims is None:
            shape = pd.concat([basis().integers([self.size]), pd.shape64(x)])
            return self.add(_declared(pd.expand, [x, shape], type))
        return self.add(pd.expand(x, [self.size, *x.shape]))

    def checked(self, x: Value) -> Value:
        """A batched value from outside. The run fails if it has another number of members."""
        if x.tensor.dims is not None:
            fitted = pd.reshape(x, [self.size, *sizes(x)[1:]])
            # The analysis of sizes cannot follow a reshape to a size that may be 0.
            return self.add(pd.expand(fitted, [self.size, *x.shape[1:]]))
        member_shape = pd.slice(pd.shape64(x), [1], [MAX_RANK], axes=[0])
        shape = pd.concat([basis().integers([self.size]), member_shape])
        return self.add(_declared(pd.reshape, [x, shape], x.type))

    def member(self, x: Value, index: Value, type: Type) -> Value:
        """What one member sees of `x`, which is of this type."""
        if x not in self:
            return x
        if isinstance(type, VecType):
            parts = zip(unpack(x), type.elements)
            return combine(*(self.member(self.add(part), index, each) for part, each in parts))
        return _declared(pd.gather, [x, index, basis().number(0)], type)

    def aligned(self, x: Value, rank: int) -> Value:
        """Make `x` broadcast against batched values whose members have this rank."""
        if x not in self or x.ndim > rank:
            return x
        return self.add(pd.unsqueeze(x, range(1, rank + 2 - x.ndim)))

    def reshaped(self, x: Value, shape: Sequence[Size]) -> Value:
        """Reshape each member of a batched value."""
        filled = all(size > 0 for size in x.shape[1:])  # otherwise 0 may not copy the size
        return self.add(pd.reshape(x, [0 if filled else self.size, *shape]))

    def folded(self, x: Value, axis: int) -> Value:
        """The members, concatenated along one of their axes."""
        beside = _moved_axis(self.spread(x), 0, axis)
        return pd.flatten(beside, start_axis=axis, stop_axis=axis + 1)

    def unfolded(self, x: Value, axis: int, length: Size) -> Value:
        """The inverse of `folded`, for members that have this length along the axis."""
        shape = sizes(x)
        shape[axis : axis + 1] = [self.size, length]
        return self.add(_moved_axis(pd.reshape(x, shape), axis, 0))


def _moved_axis(x: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(target, source)
    return permuted(x, order)


def _declared(definition: OpDef, operands: Sequence[Value], type: Type) -> Value:
    """Build an op whose type cannot be inferred if a rank is unknown."""
    return current_builder().create(definition, operands, {}, types=[type]).result
