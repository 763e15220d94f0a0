"""The limits that turn a hostile or runaway program into a quick error."""

import attrs

MAX_NESTING = 64
"""Regions within regions, and lists or vecs within each other."""

MAX_RANK = 32
"""NumPy's own limit before version 2."""

MAX_VEC_LENGTH = 65536
"""The parts that one op may split a tensor into, and the entries of a tensor array."""

MAX_FOLDED_ELEMENTS = 1024
"""The largest tensor that is computed ahead of a run."""


@attrs.frozen
class Limits:
    """What one run may use: bytes in one tensor, half as many in stacks or an array, and trips."""

    max_bytes: int = 4 << 30
    max_trips: int = 250_000


DEFAULT_LIMITS = Limits()
