"""What the steps of like ops share, so that it is worked out once.

Ops are alike here if they agree in attributes and types, and in the numbers and axes that they get
as constants. A program of thousands of steps has a few dozen routines.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.opdef import remember
from irtool.ir.core.signature import Form, parameters
from irtool.ir.core.types import TensorType
from irtool.ir.interpreter.sizing import SizeRules
from irtool.ir.interpreter.ufuncs import stages_of
from irtool.ir.ops.constants import constant
from irtool.ir.ops.kernels import bind
from irtool.ir.ops.tables import KERNELS, SHAPE_RULES, rule_cache

_NUMBERS = (Form.INT, Form.INTS, Form.NUMBER)
_routines: dict[Hashable, "Routine"] = rule_cache()


class Routine:
    """It knows operands by their positions, and no slots. `constants` are positions too."""

    def __init__(self, op: Operation, constants: Sequence[int]) -> None:
        definition = op.definition
        self.kernel = bind(op)
        self.stages = stages_of(op)
        self.sizes = SizeRules(op, constants)
        self.needs_machine = "machine" in parameters(KERNELS[definition.out_of_place]).keyword
        present = [index for index, value in enumerate(op.operands) if value is not None]
        self.data = [i for i in present if i in self.kernel.picks and definition.reads_data(i)]
        shape_only = [index for index in present if index not in self.data]
        self.static_shapes = [index for index in shape_only if _is_static(op.operands[index])]
        self.dynamic_shapes = [index for index in shape_only if index not in self.static_shapes]
        self.tensors = [i for i, spec in enumerate(definition.operands) if spec.form is Form.TENSOR]


def routine_for(op: Operation, constants: Mapping[int, Any]) -> Routine:
    """`constants` has the data of the operands that were computed ahead, by position."""
    definition = op.definition
    kernel = KERNELS[definition.out_of_place]
    if op.regions or "op" in parameters(kernel).keyword:
        return Routine(op, list(constants))
    parts: list[Hashable] = [definition, kernel, SHAPE_RULES.get(definition), op.params]
    for index, value in enumerate(op.operands):
        parts.append(None if value is None else value.type)
        if value is not None and definition.operand(index).form in _NUMBERS:
            parts += _spelled(constants.get(index)), _spelled(constant(value))
        elif index in constants:
            parts.append(constants[index].shape)
    key = tuple(parts), *[result.type for result in op.results]
    found = _routines.get(key)
    if found is None:
        remember(_routines, key, found := Routine(op, list(constants)))
    return found


def _spelled(data: Any) -> Hashable:
    return (data.shape, data.tobytes()) if isinstance(data, np.ndarray) else None


def _is_static(value: Value | None) -> bool:
    return value is not None and isinstance(value.type, TensorType) and value.type.static
