"""Reading arrays from text, .npy and .npz, and writing archives that any tool can unpack."""

import ast
import math
import re
import zipfile
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from irtool.dialects.formats.output import replacing
from irtool.ir.core.diagnostics import IRError, warn, whole_file
from irtool.ir.core.signature import Array

_PATH_SYNTAX = re.compile(r"[/\\\x00-\x1f]|\.(?=\.)|(?<=\.)\.|(?<=^[A-Za-z]):")
_WORDS = {"nan": math.nan, "inf": math.inf, "infinity": math.inf, "true": True, "false": False}
_BETWEEN_ITEMS = re.compile(r"(?<=[\w.\]])\s+(?=\[|[-+]?[\w.])")


def archive_key(name: str) -> str:
    """The name, with what would make it a path written as in a URL: `a/b` is `a%2Fb`."""
    return _PATH_SYNTAX.sub(lambda match: f"%{ord(match[0]):02X}", name)


def under_names(arrays: Mapping[str, Array], names: Iterable[str]) -> dict[str, Array]:
    """An archive's arrays, with the keys that stand for one of `names` spelled as that name."""
    spelled = {archive_key(name): name for name in names if name not in arrays}
    return {spelled.get(key, key): array for key, array in arrays.items()}


def parse_array(text: str) -> Any:
    """A number or nested lists, as Python, JSON or NumPy print them. Otherwise ValueError."""
    if text.lstrip().startswith("[") and not re.search("[,j]", text):  # `1 +2j` is one number
        text = _BETWEEN_ITEMS.sub(",", text)
    try:
        return ast.literal_eval(_Words().visit(ast.parse(text.strip(), mode="eval")))
    except (SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError(text) from None


class _Words(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        word = node.id.lower()
        return ast.Constant(_WORDS[word]) if word in _WORDS else node


def load_array(path: str) -> Array:
    loaded = _load(path)
    if isinstance(loaded, dict):
        raise IRError("this holds arrays by name", whole_file(path), f"use --inputs {path}")
    return loaded


def load_arrays(path: str) -> dict[str, Array]:
    loaded = _load(path)
    if not isinstance(loaded, dict):
        hint = f"use --input NAME={path}"
        raise IRError("this holds one array with no name", whole_file(path), hint)
    return loaded


def _load(path: str) -> Array | dict[str, Array]:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            members = dict(loaded)
    except OSError as error:
        raise IRError(f"cannot read it: {error.strerror or error}", whole_file(path)) from None
    except Exception:  # NumPy passes on the errors of zipfile, zlib and Python's tokenizer
        message = "this is not a whole .npy or .npz file of numbers"
        hint = "write it with numpy.save or numpy.savez; pickled objects are never loaded"
        raise IRError(message, whole_file(path), hint) from None
    # An archive that was packed by hand may hold other files, which NumPy gives as bytes.
    return {name: data for name, data in members.items() if isinstance(data, np.ndarray)}


def save_arrays(arrays: Mapping[str, Array], path: str) -> None:
    """As `numpy.savez` does, but for any names: that function takes them as keywords."""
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
