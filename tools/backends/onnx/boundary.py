"""The dtypes of which the runtime takes no NumPy arrays, at the inputs and outputs of a session.

bfloat16 travels as float32, and a complex number as two floats on a further axis.
"""

import numpy as np

from irtool.dialects import pd
from irtool.ir import Array, Builder, DType, IRError, TensorType, Value
from irtool.ir.core.program import Program, location_of
from irtool.ir.core.types import COMPLEX, sizes_fit
from irtool.tools.backends.onnx.pairs import PART_DTYPES


def _is_exotic(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.dtype in COMPLEX | {DType.bfloat16}


def use_plain_dtypes(program: Program) -> None:
    for value in filter(_is_exotic, program.inputs.values()):
        users, type = list(value.users), value.tensor
        with Builder.after(value.op) if value.op else Builder(program.block, program.block.first):
            if type.dtype in COMPLEX:
                value.type = TensorType([*type.shape, 2], PART_DTYPES[type.dtype])
                program.block.changed()
                original = pd.as_complex(value)
            else:
                value.type = type.astype(DType.float32)
                original = pd.cast(value, dtype=type.dtype)
        for user in users:
            user.set_operands([original if x is value else x for x in user.operands])
    for op in list(program.block):
        if op.definition.output_name and (y := op.operands[0]) is not None and _is_exotic(y):
            with Builder.before(op):
                plain = pd.as_real(y) if y.dtype in COMPLEX else pd.cast(y, dtype=DType.float32)
            op.set_operand(0, plain)


def to_plain(array: Array) -> Array:
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], -1)
    return array.astype(np.float32) if array.dtype.kind == "V" else array


def from_plain(name: str, value: Value, array: Array) -> Array:
    """The output `value`, which must have its declared shape."""
    if value.dtype in COMPLEX:
        array = array.view(value.dtype.numpy)[..., 0]
    if not sizes_fit(array.shape, value.tensor.dims):
        message = f"the output '{name}' has shape {list(array.shape)}, but its type is {value.type}"
        raise IRError(message, location_of(value))
    return array.astype(value.dtype.numpy, copy=False)
