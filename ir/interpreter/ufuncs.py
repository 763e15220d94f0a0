"""The kernels that are known to be plain NumPy calls, which can run bare, or block by block."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from irtool.ir.core.graph import Operation
from irtool.ir.core.opdef import OpDef
from irtool.ir.core.signature import Form, parameters
from irtool.ir.core.types import INDEX, DType, TensorType
from irtool.ir.ops.constants import constant
from irtool.ir.ops.tables import KERNELS, SHAPE_RULES


class Stage(NamedTuple):
    """A function of an op's tensors, or of the result of the stage before, and then of `numbers`.

    Without `cut` it is a ufunc, and gives the very bits of the kernel. With `cut` it takes an
    array for its result as well, and may add its terms in another order.
    """

    function: Callable[..., Any]
    numbers: tuple[Any, ...] = ()
    cut: tuple[bool, ...] | None = None  # for each tensor, whether it may come in blocks of rows
    sums: bool = False  # the results for the blocks add up to the whole, and are not its rows
    large: tuple[int, Callable[..., Any]] | None = None  # from so many elements, another function

    def for_size(self, size: int) -> "Stage":
        """The stage for a whole result of this size. Its blocks must all use the one function."""
        return (
            self._replace(function=self.large[1]) if self.large and size >= self.large[0] else self
        )


FLOATS = frozenset({DType.float32, DType.float64})
FLOATS_AND_INDICES = FLOATS | INDEX

StageRule = Callable[..., Sequence[Stage]]

_RULES: dict[object, tuple[StageRule, frozenset[DType]]] = {}


def _meaning(definition: OpDef) -> object:
    """What stages stand in for. If a plugin replaces the kernel or the shape rule, those run."""
    return definition, KERNELS.get(definition), SHAPE_RULES.get(definition)


def ufunc_stages(
    definition: OpDef, dtypes: frozenset[DType] = FLOATS
) -> Callable[[StageRule], StageRule]:
    """Say which stages compute what the op's kernel does, for tensors of these dtypes.

    The rule gets the op's operands that stand for numbers or axes, its attributes, and `op` if it
    asks for that. It gives no stages for a use that it does not cover.
    """

    def attach(rule: StageRule) -> StageRule:
        _RULES[_meaning(definition)] = rule, dtypes
        return rule

    return attach


def is_ufunc(definition: OpDef, ufunc: np.ufunc, dtypes: frozenset[DType] = FLOATS) -> None:
    """Say that the op's kernel is this ufunc, for those of the dtypes that the ufunc keeps."""
    loops, count = ufunc.types, len(definition.operands)

    def keeps(code: str) -> bool:
        return f"{code * count}->{code}" in loops

    if ufunc.signature is None:
        kept = frozenset(dtype for dtype in dtypes if keeps(dtype.numpy.char))
        ufunc_stages(definition, kept)(lambda: [Stage(ufunc)])


def stages_of(op: Operation) -> Sequence[Stage]:
    """The stages that compute an op, if there are any. Their numbers are arrays of its dtype."""
    rule, dtypes = _RULES.get(_meaning(op.definition), (None, ()))
    if rule is None or op.has_own_effects:
        return ()
    type = op.result.type
    if not isinstance(type, TensorType) or type.dtype not in dtypes:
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
        elif operand.form is Form.INTS:
            if (data := constant(value)) is None:
                return ()
            numbers.append(data.ravel().tolist())
        elif value.dtype is not type.dtype:
            return ()
    asked = {"op": op} if "op" in parameters(rule).keyword else {}
    stages = rule(*numbers, **op.params, **asked)
    if type.dtype in INDEX and not all(_is_int32(n) for stage in stages for n in stage.numbers):
        return ()  # how such a number becomes an integer is up to the kernel
    return [
        stage._replace(numbers=tuple(np.array(n).astype(type.dtype.numpy) for n in stage.numbers))
        if stage.numbers
        else stage
        for stage in stages
    ]


def _is_int32(number: float) -> bool:
    return abs(number) < 2**31 and number % 1 == 0


def composed(stages: Sequence[Stage]) -> Callable[..., Any]:
    """The function of an op's tensors that applies its stages, which are ufuncs."""
    *earlier, (ufunc, numbers, *_) = stages
    if earlier:
        before = composed(earlier)
        return lambda *tensors: ufunc(before(*tensors), *numbers)
    return (lambda *tensors: ufunc(*tensors, *numbers)) if numbers else ufunc
