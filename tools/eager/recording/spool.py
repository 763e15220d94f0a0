"""Keeping the arrays of a recording on disk, so that memory stays near that of the run."""

import tempfile
import weakref
from collections.abc import Callable
from functools import partial

import numpy as np

from irtool.ir import Array

_MOST_BYTES_IN_MEMORY = 1 << 14  # below this, a system call costs more than the memory is worth


class Spool:
    """A file with no name. Forked processes may read it, and only its maker writes."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="irtool-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, array: Array) -> Callable[[], Array]:
        """A function that gives the array back."""
        if array.nbytes <= _MOST_BYTES_IN_MEMORY:
            return lambda: array
        offset = self._file.seek(0, 2)
        self._file.write(as_bytes(array))
        self._file.flush()
        return partial(self._load, offset, array.shape, array.dtype)

    def _load(self, offset: int, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
        return np.asarray(np.memmap(self._file, dtype, "r", offset, shape))


def as_bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
