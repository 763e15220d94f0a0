"""Integers that Paddle printed with six digits, as it does every number that it holds in a float.

From a million up, `1.67772e+07` stands for any of many integers, and the text does not tell which.
"""

from collections.abc import Iterable

from irtool.ir.analysis.liveness import Liveness, only_outputs
from irtool.ir.core.attributes import Attribute, format_attribute
from irtool.ir.core.diagnostics import plural, warn
from irtool.ir.core.graph import Operation
from irtool.ir.core.program import Program
from irtool.ir.core.types import INTEGER, TensorType

_FIRST_ROUNDED = 1e6


def rounded_integers(program: Program) -> list[Operation]:
    """The ops with such a number that the outputs need. It is an analysis."""
    found = [op for op in program.walk() if _rounded_number(op) is not None and _is_integral(op)]
    if not found:
        return []
    live = Liveness(program)
    return [op for op in found if op in live]


def warn_of_lost_digits(program: Program, outputs: Iterable[str] | None = None) -> None:
    found = program.analysis(rounded_integers)
    if found and outputs is not None:
        found = rounded_integers(only_outputs(program, set(outputs)))
    warn_of_rounded(found)


def warn_of_rounded(ops: list[Operation]) -> None:
    if not ops:
        return
    number = _rounded_number(ops[0])
    message = f"an integer is printed as {number:g}, so its last digits are unknown"
    others = f" (as are those in {plural(len(ops) - 1, 'more op')})" if ops[1:] else ""
    hint = "results depend on it: write it in full, or read the saved .json model"
    warn(message + others, ops[0].location, hint)


def _rounded_number(op: Operation) -> float | None:
    if op.location is None or not op.location.line:  # it is not from text
        return None
    for value in op.attributes.values():
        if isinstance(value, float | tuple):
            for number in value if isinstance(value, tuple) else (value,):
                if is_rounded(number):
                    return float(number)  # type: ignore[arg-type]
    return None


def is_rounded(number: Attribute) -> bool:
    """Digits that are written in full are read as an int, or are more than six."""
    if not isinstance(number, float) or not _FIRST_ROUNDED <= abs(number) < float("inf"):
        return False
    return format_attribute(number) == f"{number:g}"


def _is_integral(op: Operation) -> bool:
    """Paddle passes the factor or the bound of an op on integers as a float constant."""
    users = op.result.uses if op.results and not op.operands else ()
    types = (candidate.result.type for candidate in (op, *users) if candidate.results)
    return any(isinstance(type, TensorType) and type.dtype in INTEGER for type in types)
