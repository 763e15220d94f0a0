"""Writing named arrays to an .npz archive that any tool can read and unpack."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from irtool.dialects.paddle_files.output import replacing
from irtool.ir.core.diagnostics import IRError, warn, whole_file
from irtool.ir.core.signature import Array

_PATH_SYNTAX = re.compile(r"[/\\\x00-\x1f]|\.(?=\.)|(?<=\.)\.|(?<=^[A-Za-z]):")


def archive_key(name: str) -> str:
    """The name, with what would make it a path written as in a URL: `a/b` is `a%2Fb`."""
    return _PATH_SYNTAX.sub(lambda match: f"%{ord(match[0]):02X}", name)


def under_names(arrays: Mapping[str, Array], names: Iterable[str]) -> dict[str, Array]:
    """An archive's arrays, with the keys that stand for one of `names` spelled as that name."""
    spelled = {archive_key(name): name for name in names if name not in arrays}
    return {spelled.get(key, key): array for key, array in arrays.items()}


def save_arrays(arrays: Mapping[str, Array], path: str) -> None:
    """As `numpy.savez` does, but for any names: that function takes them as keywords."""
    import zipfile

    names: dict[str, str] = {}
    for name in arrays:
        key = archive_key(name)
        if names.setdefault(key, name) != name:
            message = f"the outputs '{names[key]}' and '{name}' would both be stored as '{key}'"
            raise IRError(message, whole_file(path), "rename one of them")
        if key != name:
            warn(f"the output '{name}' is stored as '{key}'", whole_file(path))
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for key, name in names.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, _storable(arrays[name]), allow_pickle=False)


def _storable(array: Array) -> Array:
    """The format has no bfloat16 or float8. A float32 holds each of their values exactly."""
    narrow = array.dtype.name.startswith(("bfloat", "float8"))
    return array.astype(np.float32) if narrow else array
