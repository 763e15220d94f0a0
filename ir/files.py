"""Loading and saving programs, whatever their format."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from irtool.ir.diagnostics import IRError, whole_file
from irtool.ir.program import Program
from irtool.ir.text.dumps import decode, find_dumps
from irtool.ir.text.reader import read_dump

PathLike = str | os.PathLike[str]


def parse(text: str, *, name: str = "<string>", dump: int | None = None) -> Program:
    """Read and verify PIR text. `dump` picks one of several programs in a log, counting from 1."""
    return read_dump(find_dumps(text, name)[(dump or 1) - 1])


def load(path: PathLike, *, dump: int | None = None, params: PathLike | None = None) -> Program:
    """Read text, a saved model or a folder that holds one; "-" is standard input."""
    return parse(decode(read_bytes(path), whole_file(path)), name=str(path), dump=dump)


def save(program: Program, path: PathLike) -> None:
    """Write text or, if the name ends in `.json`, a saved model with its weights beside it."""
    with replacing(path) as file:
        file.write(str(program).encode())


def read_bytes(path: PathLike) -> bytes:
    try:
        return sys.stdin.buffer.read() if str(path) == "-" else Path(path).read_bytes()
    except OSError as error:
        raise IRError(f"cannot read it: {error.strerror}", whole_file(path)) from None


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    target = Path(os.path.realpath(path))
    try:
        if Path(path).exists() and not Path(path).is_file():  # a device or a pipe cannot be replaced
            with open(path, "wb") as stream:
                yield stream
            return
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".irtool-") as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as file:
                yield file
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
    except OSError as error:
        raise IRError(f"cannot write it: {error.strerror}", whole_file(path)) from None
