"""Amounts of memory: reading and writing them, and the costs of ops as plain numbers."""

import math
import re
from collections.abc import Iterable

from irtool.ir import Operation, TensorType, Value, constant
from irtool.ir.core.diagnostics import UsageError
from irtool.ir.core.limits import MAX_RANK
from irtool.ir.core.sizes import SymbolicSize
from irtool.ir.core.types import INDEX, tensors
from irtool.passes.costs import Costs

_BINARY = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
_DECIMAL = {"": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}
_UNITS = {name.lower(): size for name, size in (_BINARY | _DECIMAL).items()}

_MAX_BYTES = 2**62
"""A larger budget would not fit the int64 in which a loop reckons, and is no limit anyway."""

GUESSED_SIZE = 64
"""What a size of -1 counts as, where a choice must be made ahead of the run."""


def parse_bytes(text: str) -> int:
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?([a-z]*)", text.lower())
    if not match or match[2] not in _UNITS:
        hint = f"write it as in memory=16MiB; the units are {', '.join(_BINARY)}, kB, MB, GB and TB"
        raise UsageError(f"'{text}' is not an amount of memory", hint=hint)
    return min(int(float(match[1]) * _UNITS[match[2]]), _MAX_BYTES)


def format_bytes(amount: int) -> str:
    """With two digits or more, rounded up."""
    fitting = [name for name, size in _BINARY.items() if amount >= 10 * size]
    name = fitting[-1] if fitting else "B"
    return f"{math.ceil(amount / _BINARY[name])}{name}"


def is_negligible(value: Value) -> bool:
    """Constants and lists of sizes are never worth computing again."""
    type, op = value.type, value.op
    if not isinstance(type, TensorType):
        return False
    if type.dtype in INDEX and type.static and type.size <= MAX_RANK:
        return True
    is_literal = op is not None and not op.operands and not op.regions and not op.has_effects
    return is_literal or constant(value) is not None


def has_known_size(value: Value) -> bool:
    return all(tensor.static for tensor in tensors(value.type))


class Guesses(Costs):
    """Costs as numbers. Where sizes are not known, they are guesses."""

    def counted(self, size: int) -> int:
        return GUESSED_SIZE if isinstance(size, SymbolicSize) or size < 0 else size

    def size(self, value: Value) -> int:
        found = self.bytes(value)
        return GUESSED_SIZE**2 if found is None else found

    def total_size(self, values: Iterable[Value]) -> int:
        return sum(map(self.size, values))

    def work(self, op: Operation) -> int:
        """Its arithmetic, and one more step for each byte that it writes."""
        written = self.total_size(op.results)
        flops = self.flops(op, self.sizes)
        return written + (GUESSED_SIZE * written if flops is None else flops)
