"""The numbers at which a change between two programs is likely to show.

Random inputs seldom meet a threshold of 0.3, a bound of 1e4 or a padding index of 5. But such a
number is written in the op that has changed, so inputs can be drawn at it and around it.
"""

import math
from collections import Counter
from collections.abc import Iterator

from irtool.ir import DType, Operation, TensorType, constant
from irtool.ir.core.basis import basis
from irtool.ir.core.program import Program
from irtool.tools.numerics.alignment import data_operands, is_random, signature
from irtool.tools.numerics.styles import Near

_MOST = 6
_LARGEST = 1e12
_TESTS = {
    "pd_op.isnan": [math.nan],
    "pd_op.isinf": [math.inf],
    "pd_op.isfinite": [math.nan, math.inf],
}
_EXACT_BITS = {
    DType.int8: 7,
    DType.uint8: 8,
    DType.int16: 15,
    DType.int32: 31,
    DType.float16: 11,
    DType.float32: 24,
}
"""An integer of more bits does not survive a cast to the dtype."""


def landmarks(first: Program, second: Program) -> list[Near]:
    """A few, from the ops that only one of the programs has, and for the inputs that it takes."""
    kinds = {value.type.differentiable for value in first.inputs.values() if value.uses}
    numbers = [number for op in changed_ops(first, second) for number in _numbers(op)]
    found = {repr(n): Near(n) for n in numbers if isinstance(n, float) in kinds}
    return list(found.values())[:_MOST]


def draws_differ(first: Program, second: Program) -> bool:
    return any(map(is_random, changed_ops(first, second)))


def changed_ops(first: Program, second: Program) -> list[Operation]:
    """Those of which, with their attributes and constants, the other program has not as many."""
    ours, theirs = (program.analysis(_keys) for program in (first, second))
    surplus = Counter(ours.values())
    surplus.subtract(theirs.values())
    return [op for op, key in ours.items() if surplus[key] > 0] + [
        op for op, key in theirs.items() if surplus[key] < 0
    ]


def _keys(program: Program) -> dict[Operation, object]:
    ops = [op for op in program.walk() if op.operands and not op.definition.output_name]
    return {op: (signature(op), repr(list(_constants(op)))) for op in ops}


def _constants(op: Operation) -> Iterator[object]:
    for value in op.operands:
        if value is not None and isinstance(value.type, TensorType):
            number = basis().splat(value)
            data = constant(value) if number is None else None
            yield from [number] if data is None else data.ravel()[:4].tolist()


def _numbers(op: Operation) -> Iterator[float]:
    yield from _TESTS.get(op.name, ())
    reads_integers = any(not value.type.differentiable for value in data_operands(op)[:1])
    if op.name == "pd_op.cast" and reads_integers and op.result.dtype in _EXACT_BITS:
        yield 2 ** _EXACT_BITS[op.result.dtype]
    for number in (*op.params.values(), *_constants(op)):
        if not isinstance(number, int | float) or number in (0, 1, -1):  # these are always drawn
            continue
        if not 1 / _LARGEST <= abs(number) <= _LARGEST:
            continue
        if reads_integers and number == int(number):
            yield int(number)
        if isinstance(number, float):
            yield number
