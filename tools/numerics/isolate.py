"""One op as a program of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.ir import Array, Builder, Operation, TensorType, Value, VecType
from irtool.ir.core.basis import basis
from irtool.ir.core.program import Program
from irtool.ir.core.signature import Form
from irtool.ir.core.traits import UsesStack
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


def isolate(op: Operation, operands: Sequence[Any]) -> tuple[Program, dict[str, Array]]:
    """A program that applies `op` to inputs, and `operands` as those inputs. Axes and sizes become constants."""
    program, inputs = Program(location=op.location), {}

    def operand(name: str, data: Any, fixed: bool) -> Value | None:
        if isinstance(data, list):
            return basis().pack(
                [
                    v
                    for i, part in enumerate(data)
                    if (v := operand(f"{name}.{i}", part, fixed)) is not None
                ]
            )
        if data is None:
            return None
        if fixed:
            return pd.assign_value(shape=data.shape, dtype=type_of(data).dtype, values=data.ravel())
        inputs[name] = np.array(data)
        return program.add_input(name, type_of(data))

    with Builder(program.block, location=op.location) as builder:
        specs = [op.definition.operand(index) for index in range(len(operands))]
        values = [
            operand(
                spec.name + str(i) * op.definition.variadic,
                data,
                spec.form in (Form.INTS, Form.INT, Form.NUMBER),
            )
            for i, (spec, data) in enumerate(zip(specs, operands))
        ]
        attributes = {
            spec.name: op.attributes[spec.name]
            for spec in op.definition.attributes
            if spec.name in op.attributes
        }
        copy = builder.create(op.definition, values, attributes, wanted=op.wanted)
    expose(program, copy)
    return program, inputs


class Recorder:
    """An observer that keeps the operands and results of each op, from the last time that it ran."""

    def __init__(self) -> None:
        self.operands: dict[Operation, Sequence[Any]] = {}
        self.results: dict[Operation, Sequence[Any]] = {}

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        self.operands[op] = operands

    def leave(self, op: Operation, results: Sequence[Any]) -> None:
        self.results[op] = results
