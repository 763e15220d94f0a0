"""Which dtypes an ONNX op can be given, as the standard and the installed runtime tell it."""

from functools import cache

import onnx
from onnx.defs import OpSchema
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from irtool.ir import DType, IRError

OPSET = 21
CPU = "CPUExecutionProvider"

_NAMES = {
    DType.bool: "bool",
    DType.uint8: "uint8",
    DType.int8: "int8",
    DType.int16: "int16",
    DType.int32: "int32",
    DType.int64: "int64",
    DType.float16: "float16",
    DType.bfloat16: "bfloat16",
    DType.float32: "float",
    DType.float64: "double",
}
_DTYPES = {f"tensor({name})": dtype for dtype, name in _NAMES.items()}

_WIDER = {
    DType.bool: DType.uint8,
    DType.uint8: DType.int16,
    DType.int8: DType.int16,
    DType.int16: DType.int32,
    DType.int32: DType.int64,
    DType.float16: DType.float32,
    DType.bfloat16: DType.float32,
    DType.float32: DType.float64,
}
"""For each dtype, the next one that holds all its values."""


class UnsupportedError(IRError):
    """ONNX or its runtime cannot do this."""


def element_type(dtype: DType) -> int:
    """ONNX's number for a dtype."""
    if dtype not in _NAMES:
        raise UnsupportedError(f"ONNX Runtime does not compute with {dtype}")
    return int(onnx.TensorProto.DataType.Value(_NAMES[dtype].upper()))


@cache
def schema_of(kind: str) -> OpSchema:
    if not onnx.defs.has(kind, OPSET):
        raise UnsupportedError(f"opset {OPSET} of ONNX has no op {kind}")
    return onnx.defs.get_schema(kind, OPSET)


@cache
def _kernels() -> dict[str, dict[str, set[str]]]:
    """For each op and each of its type parameters, the types that have a kernel on the CPU."""
    found: dict[str, dict[str, set[str]]] = {}
    for kernel in get_all_opkernel_def():
        first, last = kernel.version_range
        if kernel.provider == CPU and not kernel.domain and first <= OPSET <= last:
            for parameter, types in kernel.type_constraints.items():
                found.setdefault(kernel.op_name, {}).setdefault(parameter, set()).update(types)
    return found


@cache
def allowed_dtypes(kind: str, parameter: str) -> frozenset[DType]:
    """What the standard allows for a type parameter such as "T", or for a fixed type."""
    listed = {c.type_param_str: c.allowed_type_strs for c in schema_of(kind).type_constraints}
    return frozenset(
        _DTYPES[name] for name in listed.get(parameter, [parameter]) if name in _DTYPES
    )


@cache
def kernel_dtype(kind: str, parameter: str, dtype: DType) -> DType:
    """`dtype`, or else the narrowest one that holds its values and that has a kernel."""
    if kind not in _kernels():
        raise UnsupportedError(f"ONNX Runtime has no kernel for {kind}")
    usable = allowed_dtypes(kind, parameter)
    if implemented := _kernels()[kind].get(parameter):
        usable &= {_DTYPES[name] for name in implemented if name in _DTYPES}
    candidate: DType | None = dtype
    while candidate is not None:
        if candidate in usable:
            return candidate
        candidate = _WIDER.get(candidate)
    raise UnsupportedError(f"ONNX Runtime has no {kind} for {dtype}")
