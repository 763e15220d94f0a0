"""Stacks as tensor arrays, since Paddle's saved format has no stacks.

A stack becomes a height, and one array for each position in its tuples. A push writes the arrays
in place at the height, and a pop reads them there. The height is an ordinary value that loops
carry and branches yield, so Paddle's executor sees that each pop depends on the pushes before it.

Paddle cannot write an empty tensor to an array. So an axis that may be empty is stored one longer.
"""

import itertools
from collections.abc import Iterator

from irtool.dialects import builtin, cf, pd
from irtool.dialects.pd_op.program.arrays import array_read, array_write_, create_array
from irtool.dialects.pd_op.support.formulas import cast
from irtool.ir import Block, Builder, DType, Operation, TensorType, Type, Value, VecType, constant
from irtool.ir.core.graph import stack_of
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.program import Program
from irtool.ir.core.regions import add_results, carry
from irtool.ir.core.traits import ControlFlow, Loop, UsesStack

Heights = dict[Operation, Value]
"""By the op that creates the stack."""

_STORED_AS = dict.fromkeys((DType.bool, DType.uint8, DType.int8, DType.int16), DType.int32)
"""Paddle cannot pad these dtypes, or hold them in an array."""


def stacks_to_arrays(program: Program) -> None:
    if not any(op.definition.has(UsesStack) for op in program.walk()):
        return
    stacks = [op for op in program.walk() if op.definition is cf.stack_create]
    _Lowering().block(program.block, {})
    for stack in stacks:
        if any(result.uses for result in stack.results):
            raise stack.error("its stack is passed on as a value, which Paddle cannot save")
        stack.erase()


class _Lowering:
    def __init__(self) -> None:
        self.arrays: dict[tuple[Operation, int, DType], Value] = {}

    def block(self, block: Block, heights: Heights) -> None:
        for op in list(block):
            if op.regions:
                self.regions(op, heights)
            elif op.definition is cf.stack_create:
                with Builder.before(op):
                    heights[op] = pd.full(shape=[1], value=0, dtype=DType.int64)
            elif op.definition.has(UsesStack):
                stack = stack_of(op)
                if not isinstance(stack, Operation) or stack not in heights:
                    message = "its stack comes from outside, and Paddle's saved format has none"
                    raise op.error(message, "write text, and run that with NumPy")
                with Builder.before(op):
                    op.replace(self.stack_op(op, stack, heights))

    def regions(self, op: Operation, heights: Heights) -> None:
        used = {stack_of(inner) for inner in op.walk() if inner.definition.has(UsesStack)}
        entry = {stack: height for stack, height in heights.items() if stack in used}
        if entry and not op.definition.has(ControlFlow):
            raise op.error("its region uses a stack, and irtool does not know when it runs")
        if op.definition.has(Loop):
            entry = {stack: carry(op, height) for stack, height in entry.items()}
        exits = []
        for region in op.regions:
            inner = dict(entry)
            self.block(region, inner)
            exits.append([inner[stack] for stack in entry])
        if entry:
            heights.update(zip(entry, add_results(op, exits)))

    def stack_op(self, op: Operation, stack: Operation, heights: Heights) -> list[Value]:
        height = heights[stack]
        if op.definition is cf.has_elements:
            return [height > 0]
        if op.definition is cf.tuple_push:
            tensors = [tensor for value in op.operands[1:] for tensor in _tensors(op, value)]
            for position, tensor in enumerate(tensors):
                dtype = _STORED_AS.get(tensor.dtype, tensor.dtype)
                entry = _padded(cast(tensor, dtype))
                array_write_(self.array(stack, position, dtype), entry, height)
            heights[stack] = height + 1
            return []
        heights[stack] = height = height - 1
        positions = itertools.count()

        def read(type: Type) -> Value:
            if isinstance(type, VecType):
                return builtin.combine(*map(read, type.elements))
            if not isinstance(type, TensorType):
                raise op.error(f"it pops {type}, which a tensor array cannot hold")
            dtype = _STORED_AS.get(type.dtype, type.dtype)
            operands = [self.array(stack, next(positions), dtype), height]
            stored = TensorType([size or 1 for size in type.shape], dtype)
            entry = current_builder().create(array_read, operands, {}, types=[stored]).result
            return cast(_unpadded(entry, type), type.dtype)

        return [_as_constant(result, read(result.type.plain)) for result in op.results]

    def array(self, stack: Operation, position: int, dtype: DType) -> Value:
        if (stack, position, dtype) not in self.arrays:
            with Builder.before(stack):
                self.arrays[stack, position, dtype] = create_array(dtype=dtype)
        return self.arrays[stack, position, dtype]


def _padded(tensor: Value) -> Value:
    paddings = [amount for size in tensor.shape for amount in (0, int(size <= 0))]
    return pd.pad(tensor, paddings=paddings) if any(paddings) else tensor


def _unpadded(entry: Value, type: TensorType) -> Value:
    axes = [axis for axis, size in enumerate(type.shape) if size <= 0]
    return pd.slice(entry, [0] * len(axes), [-1] * len(axes), axes=axes) if axes else entry


def _tensors(push: Operation, value: Value | None) -> Iterator[Value]:
    if value is not None and isinstance(value.type, VecType):
        for element in builtin.unpack(value):
            yield from _tensors(push, element)
    elif value is not None and isinstance(value.type, TensorType):
        yield value
    else:
        message = f"it pushes {value.type if value is not None else 'nothing'}"
        hint = "write text, and run that with NumPy"
        raise push.error(f"{message}, which Paddle's tensor arrays cannot hold", hint)


def _as_constant(popped: Value, entry: Value) -> Value:
    """Axes and sizes that were known through the stack must stay known, for the types they give."""
    data = constant(popped) if isinstance(popped.type, TensorType) else None
    if data is None or popped.type.differentiable:
        return entry
    return pd.assign_value(shape=data.shape, dtype=popped.dtype, values=data.ravel())
