"""Programs that apply one op to one of its samples.

Generated ops take the samples of their forward op.
"""

from typing import Any, NamedTuple

import numpy as np

from irtool.ir import NULL, Array, Builder, DType, OpDef, Operation, TensorType, Value, VecType
from irtool.ir.autodiff.reverse import inherited_attributes
from irtool.ir.core.basis import basis
from irtool.ir.core.program import Program
from irtool.ir.core.traits import Retypes, SharedDtypes
from irtool.ir.core.types import COMPLEX, Dims, tensors
from irtool.ir.interpreter.run import run
from irtool.ir.ops.samples import Draw, Sample
from irtool.ir.ops.tables import SAMPLES


class SampleProgram(NamedTuple):
    program: Program
    inputs: dict[str, Array]
    op: Operation


def forward_definition(definition: OpDef) -> OpDef:
    while definition.origin:
        definition = definition.origin
    return definition


def takes(definition: OpDef, dtype: DType) -> bool:
    """May the operands that are float64 in the op's samples have this dtype?"""
    shared = definition.trait(SharedDtypes)
    groups = shared.groups.items() if shared else ()
    refusing = {index for group, allowed in groups if dtype not in allowed for index in group}
    for sample in SAMPLES[definition]:
        for index, operand in enumerate(sample.operands):
            draw = operand[0] if isinstance(operand, list) and operand else operand
            if index in refusing and isinstance(draw, Draw) and draw.dtype is DType.float64:
                return False
    return True


def type_of(array: Array) -> TensorType:
    return TensorType(array.shape, DType[array.dtype.name])


def random_array(random: np.random.Generator, shape: Dims, dtype: np.dtype[Any]) -> Array:
    """Numbers whose real and imaginary parts lie between -1 and 1."""
    array: Array = np.asarray(random.uniform(-1, 1, shape))
    if dtype.kind == "c":
        array = np.asarray(array + 1j * random.uniform(-1, 1, shape))
    return array.astype(dtype)


def expose(program: Program, op: Operation) -> None:
    """Make outputs of the op's tensor results, and of those in its vecs."""
    outputs = {}
    with Builder(program.block):
        for result in op.results:
            name = result.result_name or f"out{result.index}"
            parts = _parts(result)
            for index, part in enumerate(() if result.is_internal else parts):
                if isinstance(part.type, TensorType):
                    outputs[f"result {name}" + ("" if part is result else f".{index}")] = part
    program.add_outputs(outputs)


def _parts(value: Value) -> list[Value]:
    """The elements of a vec, or else the value alone."""
    return basis().unpack(value) if isinstance(value.type, VecType) else [value]


def sample_program(
    definition: OpDef, sample: Sample, dtype: DType = DType.float64, dynamic: bool = False
) -> SampleProgram | None:
    """None if the sample does not suit a generated op: an in-place op cannot broadcast, say."""
    builder = _SampleBuilder(dtype, dynamic)
    with Builder(builder.program.block):
        op = builder.build(definition, sample)
    if op is None:
        return None
    expose(builder.program, op)
    return SampleProgram(builder.program, builder.inputs, op)


class _SampleBuilder:
    def __init__(self, dtype: DType, dynamic: bool) -> None:
        self.dtype, self.dynamic = dtype, dynamic
        self.program = Program()
        self.inputs: dict[str, Array] = {}
        self.random = np.random.default_rng(0)
        self.named: dict[str, Value | None] = {}  # operands and results, as rules name them

    def build(self, definition: OpDef, sample: Sample) -> Operation | None:
        origin = definition.origin
        if origin is None:
            operands = [
                self.operand(definition.operand(i).name, given)
                for i, given in enumerate(sample.operands)
            ]
            return self.remember(Builder.here().call(definition, operands, sample.attributes))
        source = self.build(origin, sample)
        if source is None:
            return None
        if definition.functional:
            return self.overwrite(definition, source)
        return self.gradient(definition, source)

    def gradient(self, definition: OpDef, source: Operation) -> Operation | None:
        operands = [self.gradient_operand(operand.name, source) for operand in definition.operands]
        for value, operand in zip(operands, definition.operands):
            if value is None and not operand.optional:
                return None
        names = [name.removesuffix("_grad") for name in definition.results or ()]
        subjects = [self.subject(name, source) for name in names]
        wanted = tuple(value is not None and value.type.differentiable for value in subjects)
        if not any(wanted):
            return None
        attributes = inherited_attributes(definition, source)
        return self.remember(Builder.here().create(definition, operands, attributes, wanted=wanted))

    def overwrite(self, definition: OpDef, source: Operation) -> Operation | None:
        if not definition.has(Retypes):
            for index, position in definition.aliases.items():
                result, target = source.results[index], source.operands[position]
                if target is not None and self.shapes(result) != self.shapes(target):
                    return None
        operands, attributes = source.operands, source.attributes
        source.erase()
        return Builder.here().create(definition, operands, attributes)

    def remember(self, op: Operation) -> Operation:
        results = [None if result.type is NULL else result for result in op.results]
        self.named.update(zip(op.definition.results or (), results))
        self.named.update(zip(op.definition.operand_index, op.operands))
        return op

    def subject(self, name: str, source: Operation) -> Value | None:
        """In `X_double_grad`, `grad_x` is what `X_grad` calls `x_grad`."""
        forward = forward_definition(source.definition)
        if name == "grad_out":
            name = f"grad_{(forward.results or ())[0]}"
        return self.named.get(name if name in self.named else name.removeprefix("grad_") + "_grad")

    def gradient_operand(self, name: str, source: Operation) -> Value | None:
        if name in self.named or not name.endswith("_grad"):
            return self.subject(name, source)
        like = self.subject(name.removesuffix("_grad"), source)
        if like is None or not like.type.differentiable:
            return None
        parts = _parts(like)
        seeds = [
            self.input(name, random_array(self.random, shape, part.dtype.numpy), part.tensor)
            for part, shape in zip(parts, self.shapes(like))
        ]
        return basis().pack(seeds) if isinstance(like.type, VecType) else seeds[0]

    def shapes(self, value: Value) -> list[tuple[int, ...]]:
        """The shapes that a tensor, or those of a vec, will have."""
        if value.type.static:
            return [tensor.shape for tensor in tensors(value.type)]
        mapping: dict[Value, Value] = {}
        probe = Program(self.program.block.clone(mapping))
        with Builder(probe.block):
            parts = _parts(mapping[value])
        probe.add_outputs({str(index): part for index, part in enumerate(parts)})
        return [array.shape for array in run(probe, self.inputs).values()]

    def operand(self, name: str, given: Any) -> Any:
        if isinstance(given, list) and given and isinstance(given[0], Draw):
            return [self.operand(name, part) for part in given]
        if not isinstance(given, Draw):
            return given
        dtype = self.dtype if given.dtype is DType.float64 else given.dtype
        if given.dtype is DType.complex128 and self.dtype is DType.float32:
            dtype = DType.complex64
        dims = [-1] * len(given.shape) if self.dynamic and not given.pinned else given.shape
        array = given.draw(self.random)
        if dtype in COMPLEX and given.dtype is DType.float64:
            array = array + 1j * self.random.uniform(0.1, 0.4, given.shape)  # off the branch cuts
        return self.input(name, np.asarray(array, dtype.numpy), TensorType(dims, dtype))

    def input(self, name: str, array: Array, type: TensorType) -> Value:
        name = f"{name}{len(self.inputs)}" if name in self.inputs else name
        self.inputs[name] = array
        return self.program.add_input(name, type)
