"""Writing a model with its weights inside, straight from their arrays.

Protocol buffers would copy each weight into the message, and then all of it into one string. But a
message is only its fields in any order, and a field of bytes or of a message is a tag, a length and
the content. So the three fields that lead to a weight's data are framed here.
"""

from collections.abc import Mapping
from typing import BinaryIO

import numpy as np
import onnx

from irtool.ir import Array, DType
from irtool.tools.backends.onnx.kernels import element_type

_LENGTH_DELIMITED = 2  # the wire type, in the low three bits of a tag


def _varint(number: int) -> bytes:
    """Seven bits to a byte, the lowest first. The top bit says that more follow."""
    found = bytearray()
    while number > 0x7F:
        found.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*found, number])


def _frame(field: int, length: int) -> bytes:
    return _varint(field << 3 | _LENGTH_DELIMITED) + _varint(length)


def without_data(name: str, array: Array) -> onnx.TensorProto:
    dtype = element_type(DType[array.dtype.name])
    return onnx.TensorProto(name=name, dims=array.shape, data_type=dtype)


def raw_data(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _before_data(name: str, array: Array) -> bytes:
    tensor: bytes = without_data(name, array).SerializeToString()
    tensor += _frame(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, array.nbytes)
    return _frame(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(tensor) + array.nbytes) + tensor


def write_model(proto: onnx.ModelProto, initializers: Mapping[str, Array], file: BinaryIO) -> None:
    """Write the model, with some more initializers."""
    outer = onnx.ModelProto()
    outer.CopyFrom(proto)
    outer.ClearField("graph")
    graph = proto.graph.SerializeToString()
    parts = [(_before_data(name, array), array) for name, array in initializers.items()]
    length = len(graph) + sum(len(head) + array.nbytes for head, array in parts)
    file.write(outer.SerializeToString())
    file.write(_frame(onnx.ModelProto.GRAPH_FIELD_NUMBER, length) + graph)
    for head, array in parts:
        file.write(head)
        file.write(raw_data(array))
