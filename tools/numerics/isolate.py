"""One op, or a few, as a program of their own."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from irtool.dialects import pd
from irtool.ir import Array, Builder, IRError, Operation, TensorType, Value, VecType
from irtool.ir.core.basis import basis
from irtool.ir.core.program import Program, input_name
from irtool.ir.core.regions import captured
from irtool.ir.core.signature import Form
from irtool.ir.core.traits import UsesStack
from irtool.ir.core.types import sizes_fit
from irtool.ir.ops.tables import CONTEXT_TYPE_RULES
from irtool.passes.checks.sampling import expose, type_of


def can_isolate(op: Operation) -> bool:
    definition = op.definition
    if (
        op.regions
        or definition.has(UsesStack)
        or definition.input_name
        or definition.output_name
        or not op.results
    ):
        return False
    if definition in CONTEXT_TYPE_RULES:  # its types are declared
        return False
    return definition.known and all(
        v is None or isinstance(v.type, TensorType | VecType) for v in op.operands
    )


def isolate(
    op: Operation, operands: Sequence[Any], varied: Container[int] = (), as_declared: bool = False
) -> tuple[Program, dict[str, Array]]:
    """A program that applies `op` to inputs, and `operands` as those inputs.

    Axes, sizes and lone numbers become constants, unless their positions are in `varied`.
    With `as_declared`, a size of -1 stays one, since a rule may treat it differently.
    """
    program, inputs = Program(location=op.location), {}

    def operand(name: str, data: Any, fixed: bool, declared: Value | None = None) -> Value | None:
        if isinstance(data, list):
            parts = [operand(f"{name}.{index}", part, fixed) for index, part in enumerate(data)]
            return basis().pack([part for part in parts if part is not None])
        if data is None:
            return None
        if fixed:
            return pd.assign_value(shape=data.shape, dtype=type_of(data).dtype, values=data.ravel())
        inputs[name] = data
        type = type_of(data)
        dims = declared.tensor.dims if as_declared and declared is not None else None
        if dims is not None and sizes_fit(data.shape, dims):
            type = type.like(dims)
        return program.add_input(name, type)

    with Builder(program.block, location=op.location) as builder:
        values = []
        for index, data in enumerate(operands):
            is_number = op.definition.operand(index).form in (Form.INTS, Form.INT, Form.NUMBER)
            fixed = is_number and index not in varied
            values.append(operand(_operand_name(op, index), data, fixed, op.operands[index]))
        attributes = {
            spec.name: op.attributes[spec.name]
            for spec in op.definition.attributes
            if spec.name in op.attributes
        }
        copy = builder.create(op.definition, values, attributes, wanted=op.wanted)
    expose(program, copy)
    return program, inputs


def _operand_name(op: Operation, index: int) -> str:
    return op.definition.operand(index).name + (str(index) if op.definition.variadic else "")


def operand_inputs(op: Operation, index: int, inputs: Iterable[str]) -> list[str]:
    """The inputs that `isolate` has made of an operand: several, if that is a vec."""
    return [name for name in inputs if name.partition(".")[0] == _operand_name(op, index)]


def extract(
    whole: Program,
    ops: Iterable[Operation],
    outputs: Mapping[str, Value],
    name_of: Callable[[Value], str],
) -> tuple[Program, dict[str, Value]]:
    """A program of copies of `ops`, and the values of `whole` that its inputs stand for.

    What the ops read from elsewhere becomes an input named by `name_of`. Weights stay weights.
    """
    program = Program(location=whole.location)
    copies: dict[Value, Value] = {}
    inputs: dict[str, Value] = {}
    leaves: dict[str, Value] = {}

    def provide(value: Value | None) -> None:
        if value is None or value in copies:
            return
        if not isinstance(value.type, TensorType):
            raise IRError(f"{value} is {value.type}, which cannot be an input")
        name = input_name(value)
        if name is not None and name in whole.weights:
            program.weights[name] = whole.weights[name]
        else:
            name = name_of(value)
            leaves.setdefault(name, value)
        if name not in inputs:
            inputs[name] = program.add_input(name, value.type)
        copies[value] = inputs[name]

    for op in ops:
        for value in (*op.operands, *(captured(op) if op.regions else ())):
            provide(value)
        program.block.insert(op.clone(copies))
    for value in outputs.values():
        provide(value)
    program.add_outputs({name: copies[value] for name, value in outputs.items()})
    return program, leaves


class Recorder:
    """An observer that keeps the data of each value, from the last time that it was seen."""

    def __init__(self) -> None:
        self.data: dict[Value, Any] = {}

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        self.data.update((v, data) for v, data in zip(op.operands, operands) if v is not None)

    def leave(self, op: Operation, results: Sequence[Any]) -> None:
        self.data.update(zip(op.results, results))
