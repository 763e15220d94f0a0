"""Drawing inputs for a backward pass whose sizes of -1 do not say which belong together.

A gradient op takes a cotangent in the shape of its forward result. On any other shape the
interpreter broadcasts, and Paddle reads past the end. Such a run shows nothing of either.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from irtool.ir import DType, IRError, OpDef, Operation, TensorType, Type
from irtool.ir.core.companions import companion
from irtool.ir.core.program import Program, input_name
from irtool.ir.ops.facts import Fact, informative
from irtool.ir.ops.inference import infer
from irtool.ir.ops.kernels import CONVERTERS
from irtool.tools.check.engine.inputs import InputSource, Schedule
from irtool.tools.check.wiring.seeds import find_seeds
from irtool.tools.check.wiring.signatures import differentiated
from irtool.tools.check.wiring.subject import prepare


def fitting_schedule(program: Program, source: InputSource) -> Schedule:
    """It sizes each seed by its forward value, and leaves out runs in which one does not fit."""
    gradient_ops = filter(differentiated, program.walk())
    operands = (value for op in gradient_ops for value in op.operands if value is not None)
    may_misfit = not all(value.type.static for value in operands)
    guard = _RequireFit() if may_misfit else None
    return Schedule(program, source, forward=with_seeded_outputs(program), guard=guard)


def with_seeded_outputs(program: Program) -> Program:
    """It has an output Y for each input Y@GRAD with sizes of -1, as far as those can be found."""
    outputs, lone = program.outputs, {}
    for name, value in program.inputs.items():
        key = companion(name)
        if key and key.is_output and key.name not in outputs and not value.type.static:
            lone[name] = key.name
    if not lone:
        return program
    subject = prepare(program, (), {})
    targets = dict(subject.outputs)
    for seed in find_seeds(subject):
        if seed.value is not None and seed.target is not None:
            if output := lone.get(input_name(seed.value) or ""):
                targets[output] = seed.target
    subject.program.add_outputs(targets)
    return subject.program


class _RequireFit:
    """Fails a run in which a gradient op gets a result or a cotangent of the wrong shape."""

    def enter(self, op: Operation, operands: Sequence[Any]) -> None:
        if (forward := differentiated(op)) is None:
            return
        given = dict(zip(op.definition.operand_index, operands))
        for name, type in zip(forward.results or (), _result_types(forward, op, given)):
            if name in forward.internal:  # Paddle's layout of it may not be irtool's
                continue
            arrays = (given.get(name), given.get(f"{name}_grad"))
            shapes = [array.shape for array in arrays if isinstance(array, np.ndarray)]
            if isinstance(type, TensorType) and type.static:
                shapes.append(type.shape)
            # Paddle lets a cotangent keep or drop axes of size 1.
            if len({tuple(n for n in shape if n != 1) for shape in shapes}) > 1:
                raise op.error(f"'{name}_grad' does not have the shape of '{name}'")

    def leave(self, op: Operation, results: Sequence[Any]) -> None:
        return None


def _result_types(forward: OpDef, op: Operation, given: dict[str, Any]) -> Sequence[Type | None]:
    """Those of the forward op on the operands that its gradient op has, if they are enough."""
    known: list[Fact] = []
    for index, operand in enumerate(forward.operands):
        data = given.get(operand.name)
        type = None
        if isinstance(data, np.ndarray):
            type = TensorType(data.shape, DType[data.dtype.name])
        if type is not None and index in informative(forward):
            known.append((type, CONVERTERS[operand.form](data)))
        else:
            known.append(type)
    try:
        return infer(forward, forward.bind(op.attributes), tuple(known))
    except IRError:
        return [None] * len(forward.results or ())
