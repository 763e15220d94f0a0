"""A program in float64, whatever its own types."""

from irtool.dialects import pd
from irtool.dialects.pd_op.program.interface import detaches
from irtool.dialects.pd_op.shape.views import keeps_numbers, view_dtype
from irtool.ir import FLOAT, Builder, DType, NotStaticError, Operation, TensorType, Type, VecType
from irtool.ir.core.diagnostics import remark
from irtool.ir.core.opdef import Function
from irtool.ir.core.program import Program
from irtool.ir.core.traits import CountsBytes
from irtool.ir.core.types import ArrayType, tensors
from irtool.passes.checks.sampling import forward_definition
from irtool.passes.manager import apply
from irtool.passes.pipeline import Pass
from irtool.passes.transforms.decompose import body_of, expand_all
from irtool.passes.transforms.functionalize import remove_writes
from irtool.tools.numerics.compare import is_inexact, widened
from irtool.tools.numerics.inputs import Arrays
from irtool.tools.numerics.rounding import EPSILONS

_WIDE = dict.fromkeys(FLOAT, DType.float64) | {DType.complex64: DType.complex128}


def in_float64(program: Program) -> Program:
    """The program without writes and cuts of the gradient, and with every float a float64."""
    cuts: list[Operation] = []

    def widen(program: Program) -> None:
        remove_writes(program)
        expand_all(program, _body_without_bytes)
        bit_readers = {op: dtype for op in program.walk() if (dtype := _dtype_read_as_bits(op))}
        for op in program.walk():
            if is_cut(op):
                cuts.append(op)
                op.replace(op.operands)
                continue
            for name, value in op.attributes.items():
                if isinstance(value, DType) and value in _WIDE and op not in bit_readers:
                    op.set_attribute(name, _WIDE[value])
            for result in (
                *op.results,
                *(argument for region in op.regions for argument in region.arguments),
            ):
                result.type, result.printed = _widened(result.type), None
        for argument in program.block.arguments:
            argument.type, argument.printed = _widened(argument.type), None
        for op in program.walk():
            if op in bit_readers:
                with Builder.before(op):
                    op.set_operands([pd.cast(op.operands[0], dtype=bit_readers[op])])
            _cast_fixed_results(op)

    wide = apply(program, Pass("widen", widen, "rewrite", ""))
    if cuts:
        remark(
            "differences cannot see stop_gradient, so gradients are checked as if it were not set",
            cuts[0].location,
        )
    return wide


def narrow_epsilon(program: Program) -> float:
    """That of the narrowest float in which the program computes, or 0 if that is float64."""
    values = [
        *program.inputs.values(),
        *(v for op in program.walk() if op.operands for v in op.results),
    ]
    names = {type.dtype.name for value in values for type in tensors(value.type)}
    epsilon = max((EPSILONS.get(name, 0) for name in names), default=0)
    return epsilon if epsilon > EPSILONS["float64"] else 0


def widened_inputs(inputs: Arrays) -> Arrays:
    """The inputs of a program, for its form in float64."""
    return {name: widened(x) if is_inexact(x) else x for name, x in inputs.items()}


def is_cut(op: Operation) -> bool:
    return op.definition is pd.share_data and detaches(op)


def _body_without_bytes(op: Operation) -> Function | None:
    """An offset in bytes would point elsewhere in a wider tensor. The body counts elements."""
    return body_of(op.definition) if forward_definition(op.definition).has(CountsBytes) else None


def _dtype_read_as_bits(op: Operation) -> DType | None:
    """The dtype that the operand must keep, if the op reads its bits as other numbers."""
    source = op.operands[0] if op.definition is view_dtype else None
    return None if source is None or keeps_numbers(source.dtype, op.result.dtype) else source.dtype


def _widened(type: Type) -> Type:
    if isinstance(type, TensorType) and type.dtype in _WIDE:
        return TensorType(type.dims, _WIDE[type.dtype], type.placement)
    if isinstance(type, ArrayType) and type.dtype in _WIDE:
        return ArrayType(_WIDE[type.dtype])
    return VecType(map(_widened, type.elements)) if isinstance(type, VecType) else type


def _cast_fixed_results(op: Operation) -> None:
    """Some results are float32 whatever the operands, as that of `one_hot` is."""
    try:
        types = op.definition.types_of(op) if op.definition.known else ()
    except NotStaticError:
        return
    for result, type in zip(op.results, types):
        if _widened(type) is not type:
            result.type = type
            if isinstance(type, TensorType) and result.uses:
                with Builder.after(op):
                    wide = pd.cast(result, dtype=_WIDE[type.dtype])
                result.replace_uses(wide, but=wide.op)
