"""The kernels that are known to be ufuncs, and so can run on one block of a tensor at a time."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from irtool.ir.core.graph import Operation
from irtool.ir.core.opdef import OpDef
from irtool.ir.core.signature import Form
from irtool.ir.core.types import DType, TensorType
from irtool.ir.ops.constants import constant
from irtool.ir.ops.tables import KERNELS, SHAPE_RULES


class Stage(NamedTuple):
    """A ufunc of an op's tensors, or of the result of the stage before, and then of `numbers`."""

    ufunc: np.ufunc
    numbers: tuple[float, ...] = ()


StageRule = Callable[..., Sequence[Stage]]

_RULES: dict[object, StageRule] = {}


def _meaning(definition: OpDef) -> object:
    """What stages stand in for. If a plugin replaces the kernel or the shape rule, those run."""
    return definition, KERNELS.get(definition), SHAPE_RULES.get(definition)


def ufunc_stages(definition: OpDef) -> Callable[[StageRule], StageRule]:
    """Say which stages compute exactly what the op's kernel does, for float32 and float64.

    The rule gets the op's operands that stand for numbers, and its attributes.
    """

    def attach(rule: StageRule) -> StageRule:
        _RULES[_meaning(definition)] = rule
        return rule

    return attach


def is_ufunc(definition: OpDef, ufunc: np.ufunc) -> None:
    """Say that the op's kernel is this ufunc, for float32 and float64."""
    keeps_floats = {f"{code * len(definition.operands)}->{code}" for code in "fd"}
    if keeps_floats <= set(ufunc.types) and ufunc.signature is None:
        ufunc_stages(definition)(lambda: [Stage(ufunc)])


def stages_of(op: Operation) -> Sequence[Stage]:
    """The stages that compute an op, if there are any."""
    rule = _RULES.get(_meaning(op.definition))
    if rule is None or op.has_own_effects:
        return ()
    type = op.result.type
    if not isinstance(type, TensorType) or type.dtype not in (DType.float32, DType.float64):
        return ()
    numbers: list[Any] = []
    for operand, value in zip(op.definition.operands, op.operands):
        if value is None:
            return ()
        if operand.form is Form.NUMBER:
            data = constant(value)
            if data is None or data.size != 1 or data.dtype.kind == "c":
                return ()
            numbers.append(data.item())
        elif value.dtype is not type.dtype:
            return ()
    return rule(*numbers, **op.params)
