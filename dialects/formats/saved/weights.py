"""The `.pdiparams` file: one nameless record for each weight, in the order of their names."""

import math
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO, NamedTuple

import numpy as np

from irtool.dialects.formats.saved.encoding import PARAMETER, is_set
from irtool.ir.core.diagnostics import IRError, Location, note, require
from irtool.ir.core.graph import Value
from irtool.ir.core.limits import MAX_RANK
from irtool.ir.core.program import Program, location_of
from irtool.ir.core.signature import Array
from irtool.ir.core.types import DType, TensorType, Type, compatible

_DTYPES = {
    0: DType.bool, 1: DType.int16, 2: DType.int32, 3: DType.int64, 4: DType.float16,
    5: DType.float32, 6: DType.float64, 20: DType.uint8, 21: DType.int8, 22: DType.bfloat16,
    23: DType.complex64, 24: DType.complex128, 32: DType.float8_e4m3fn, 33: DType.float8_e5m2,
}  # fmt: skip
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_DTYPE_KEY, _SIZE_KEY = 0x08, 0x10  # of the descriptor, which is a protobuf
_STORED_BY_DEFAULT = {PARAMETER: True, "pd_op.data": False}
CHECKSUM = "checksum"
"""An attribute of a weight that a pass computed, where the old file would pass for the new one."""
CHECKSUMS = "irtool_checksums"
"""A saved parameter has no room for it, so the file has this entry, which Paddle passes over."""
_MAX_LEVELS = 64  # of nested sequences; a larger count means that this is no record
_MAX_FIELD_BYTES = 11  # in the descriptor: a key, and a varint of 64 bits
_NOT_DENSE = "does not start as that of a dense tensor does"
_OTHER_MODEL = "the file holds no names, so it suits only the program that it was saved with"


def is_stored(value: Value) -> bool:
    """Has this input a record in the file?"""
    if value.op is None or value.op.name not in _STORED_BY_DEFAULT:
        return False
    return is_set(value.op.attributes.get("persistable", _STORED_BY_DEFAULT[value.op.name]))


def stored_inputs(program: Program) -> dict[str, Value]:
    """The inputs that have a record, in the file's order."""
    inputs = program.inputs
    return {name: inputs[name] for name in sorted(inputs) if is_stored(inputs[name])}


def read_weights(data: bytes, program: Program, location: Location) -> dict[str, Array]:
    """Read-only views of `data`, by name. Every type is compared, to catch another model's file."""
    stored, cursor = stored_inputs(program), _Cursor(data)
    weights: dict[str, Array] = {}
    for name, value in stored.items():
        if cursor.offset == len(data):
            counts = f"this holds {len(weights)} weights, but the program has {len(stored)}"
            raise IRError(f"{counts}; '{name}' is missing", location, _OTHER_MODEL)
        where = location._replace(path=f"byte {cursor.offset}")
        try:
            type = cursor.header()
            if compatible(type, value.type):
                weights[name] = cursor.elements(type)
                continue
        except IRError as error:
            raise IRError(f"the record of '{name}' {error.diagnostics[0].message}", where) from None
        declared = note(f"'{name}' is declared here", location_of(value))
        raise IRError(
            f"the record of '{name}' is {type}, but the program has {value.type}",
            where,
            _OTHER_MODEL,
            [declared],
        )
    if left := len(data) - cursor.offset:
        raise IRError(
            f"{left} bytes are left after the program's {len(stored)} weights",
            location,
            _OTHER_MODEL,
        )
    _require_checksums(stored, weights, location)
    return weights | dropout_states(program)


def _require_checksums(
    stored: Mapping[str, Value], weights: Mapping[str, Array], location: Location
) -> None:
    for name, value in stored.items():
        expected = value.op.attributes.get(CHECKSUM) if value.op else None
        if expected is not None and expected != _checksum(weights[name]):
            message = f"a pass computed '{name}', and this file holds other values in its place"
            hint = "write the result of that pass as .json, and use the .pdiparams beside that"
            declared = note(f"'{name}' is declared here", location_of(value))
            raise IRError(message, location, hint, [declared])


def checksums(program: Program) -> dict[str, str]:
    """Those of the computed weights: of their values as they are now, if they have any."""
    found = {}
    for name, value in stored_inputs(program).items():
        if value.op and CHECKSUM in value.op.attributes:
            array = program.weights.get(name)
            found[name] = str(value.op.attributes[CHECKSUM]) if array is None else _checksum(array)
    return found


def restore_checksums(program: Program, saved: Mapping[str, object]) -> None:
    for name, value in stored_inputs(program).items():
        if value.op and name in saved:
            value.op.set_attribute(CHECKSUM, str(saved[name]))


def _checksum(array: Array) -> str:
    return f"{zlib.crc32(_bytes_of(array)):08x}"


def _bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


class Record(NamedTuple):
    name: str
    type: Type
    array: Array | None


def records(program: Program) -> list[Record]:
    """What the program's file holds, in order."""
    weights = program.weights
    return [Record(name, x.type, weights.get(name)) for name, x in stored_inputs(program).items()]


def mark_computed_weights(program: Program, before: list[Record]) -> None:
    """If a file with the records `before` would still load, make the changed weights refuse it."""
    stored, after = stored_inputs(program), records(program)
    fits = len(before) == len(after) and all(
        compatible(old.type.plain, new.type.plain) for old, new in zip(before, after)
    )
    known = {name: array for name, _, array in before}
    for position, (name, _, array) in enumerate(after):
        op = stored[name].op
        if op is None or array is None:
            continue
        is_mistakable = fits and _differs(before[position].array, array)
        is_stale = CHECKSUM in op.attributes and _differs(known.get(name), array)
        if is_mistakable or is_stale:
            op.set_attribute(CHECKSUM, _checksum(array))


def _differs(old: Array | None, new: Array) -> bool:
    return old is not new and (old is None or _bytes_of(old) != _bytes_of(new))


def dropout_states(program: Program) -> dict[str, Array]:
    """Each recurrent layer has a parameter that is never saved, and that may hold anything."""
    return {
        name: np.zeros([max(size, 0) for size in value.shape], np.uint8)
        for name, value in program.inputs.items()
        if name.endswith("dropout_state__non_persistable") and not is_stored(value)
    }


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.offset = 0

    def skip(self, count: int) -> int:
        """Pass over some bytes, and give the offset of the first."""
        left = len(self.data) - self.offset
        require(count <= left, f"is cut off: {count} more bytes are needed, and {left} are left")
        self.offset += count
        return self.offset - count

    def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack_from(layout, self.data, self.skip(struct.calcsize(layout)))

    def header(self) -> TensorType:
        version, levels = self.unpack("<IQ")
        require(version == 0 and levels <= _MAX_LEVELS, _NOT_DENSE)
        for _ in range(levels):  # the offsets of sequences (LoD), which no op here reads
            self.skip(*self.unpack("<Q"))
        tensor_version, length = self.unpack("<II")
        require(tensor_version == 0, _NOT_DENSE)
        require(length <= _MAX_FIELD_BYTES * (MAX_RANK + 1), f"has a descriptor of {length} bytes")
        numbers = list(_varints(self.data[self.skip(length) : self.offset]))
        keys, values = numbers[::2], numbers[1::2]
        require(
            keys == [_DTYPE_KEY] + [_SIZE_KEY] * (len(values) - 1) and values,
            "has a malformed descriptor",
        )
        require(values[0] in _DTYPES, f"has the unknown dtype code {values[0]}")
        require(len(values) <= MAX_RANK + 1 and max(values) < 1 << 63, "has an impossible shape")
        return TensorType(values[1:], _DTYPES[values[0]])

    def elements(self, type: TensorType) -> Array:
        dtype = type.dtype.numpy
        flat = np.frombuffer(self.data, dtype, type.size, self.skip(type.size * dtype.itemsize))
        require(
            math.prod(filter(None, type.shape)) * dtype.itemsize < 1 << 63,
            "has an impossible shape",
        )
        require(
            type.dtype is not DType.bool or flat.view(np.uint8).max(initial=0) <= 1,
            "holds a bool above 1",
        )
        return flat.reshape(type.shape)


def _varints(data: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in data:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield number
            number = shift = 0
    require(shift == 0, "has a malformed descriptor")


def _varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def write_weights(file: BinaryIO, arrays: Iterable[Array]) -> None:
    for array in arrays:
        numbers = [_DTYPE_KEY, _CODES[DType[array.dtype.name]]]
        for size in array.shape:
            numbers += [_SIZE_KEY, size]
        descriptor = b"".join(map(_varint, numbers))
        file.write(struct.pack("<IQII", 0, 0, 0, len(descriptor)) + descriptor)
        file.write(_bytes_of(array))
