"""Writing files so that a failure leaves them as they were."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from irtool.ir.core.diagnostics import IRError, UsageError, whole_file

PathLike = str | os.PathLike[str]


@contextmanager
def restored_on_failure(path: Path) -> Iterator[None]:
    """Two files cannot be replaced in one step, so the first is put back if the second fails."""
    target = Path(os.path.realpath(path))
    if not os.path.isfile(target):
        try:
            yield
        except BaseException:
            if os.path.isfile(target):
                target.unlink()
            raise
        return
    with (
        _writing(path),
        tempfile.TemporaryDirectory(dir=target.parent, prefix=".irtool-") as folder,
    ):
        backup = Path(folder, "backup")
        try:
            backup.hardlink_to(target)
        except OSError:
            shutil.copy2(target, backup)
        try:
            yield
        except BaseException:
            backup.replace(target)
            raise


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise IRError(f"cannot write it: {error.strerror}", whole_file(path)) from None


def is_among(path: PathLike, others: Iterable[PathLike]) -> bool:
    """Is it one of these files, through any link and under any spelling?"""
    existing = filter(os.path.exists, others)
    return os.path.exists(path) and any(os.path.samefile(path, other) for other in existing)


def require_unread(path: PathLike, read: Iterable[PathLike]) -> None:
    if os.path.isfile(path) and is_among(path, read):
        message = "this file was read, and writing it would lose what it holds"
        raise UsageError(message, whole_file(path), "choose another name")


def require_writable(path: PathLike) -> None:
    """Refuse a folder, a name in a folder that does not exist, and a read-only file."""
    with _writing(path):
        if os.path.isdir(path) or not os.path.basename(path):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        Path(path).parent.stat()
        if os.path.isfile(path) and not os.access(path, os.W_OK):  # renaming over it would work
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    require_writable(path)
    target = Path(os.path.realpath(path))
    with _writing(path):
        is_device_or_pipe = os.path.exists(path) and not os.path.isfile(path)
        if is_device_or_pipe:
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
