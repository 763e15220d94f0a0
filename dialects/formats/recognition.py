"""Telling what a file is, and what to do about one that irtool cannot read."""

import json
import re
from pathlib import Path

from irtool.ir.core.diagnostics import IRError, listing, whole_file

WEIGHTS_SUFFIX = ".pdiparams"
HEAD_BYTES = 4096

_SAVED = re.compile(r'[\s\ufeff]*+\{\s*+"(?:base_code|program)"')
_JSON = re.compile(r'[\s\ufeff]*+(?:\{\s*+(?:"|\Z)|\[\s*+[]["{]|\[[-\d\s.,]*+\]\s*+\Z)')
# A ProgramDesc starts with a block, whose length is followed by its index 0 and its parent's, -1.
_LEGACY = re.compile(rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00\x10\xff")
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1a]")
# A record of weights has three fields that are 0 and a length, and then the key of its dtype.
_WEIGHTS = re.compile(rb"\0{16}.{4}\x08", re.S)


def is_saved(text: str) -> bool:
    return _SAVED.match(text) is not None


def is_json(text: str) -> bool:
    """Does it start as a JSON document does, and as neither PIR text nor a log does?"""
    return _JSON.match(text) is not None


def decode(data: bytes) -> str:
    """Bytes that are not Unicode become escapes, so that different names stay different."""
    return data.decode(json.detect_encoding(data), "backslashreplace")


def _is_text(head: bytes) -> bool:
    return _CONTROL.search(decode(head)) is None


def _is_named_as_legacy(path: Path) -> bool:
    return path.suffix == ".pdmodel" or path.name == "__model__"


def is_legacy(path: Path, head: bytes) -> bool:
    """Is it a model of Paddle 1 or 2? One that is damaged is known by its name."""
    return _LEGACY.match(head) is not None or (_is_named_as_legacy(path) and not _is_text(head))


def refuse_stand_ins(path: Path, head: bytes) -> None:
    """Files that are neither a program nor its weights. `head` is how the file starts."""
    if head.startswith(b"version https://git-lfs"):
        hint = "fetch the real file with `git lfs pull`"
        raise IRError(
            "this is a Git LFS pointer, and not the file that it stands for", whole_file(path), hint
        )
    named_as_pickle = path.suffix in (".pdparams", ".pdopt") and not _is_text(head)
    if named_as_pickle or re.match(rb"\x80[\x02-\x05]", head):
        message = "this is a pickle, as paddle.save writes; irtool never loads one"
        hint = "load it into the model's code, and save that with paddle.jit.save"
        raise IRError(message, whole_file(path), hint)


def refuse_non_programs(path: Path, head: bytes) -> None:
    refuse_stand_ins(path, head)
    if not head:
        raise IRError("the file is empty", whole_file(path))
    if _is_text(head):
        return
    if is_legacy(path, head):
        message = "this is a model in the protobuf format of Paddle 2, which cannot be read here"
        raise IRError(message, whole_file(path), "convert it first: irtool opt FILE -o model.json")
    if path.suffix == WEIGHTS_SUFFIX or _WEIGHTS.match(head):
        hint = "give the .json beside it, or the program's text with --params for this file"
        raise IRError("this holds a model's weights, and not its program", whole_file(path), hint)
    if path.suffix.lower() == ".onnx":
        hint = "irtool writes ONNX, but does not read it; give the program that it was made from"
        raise IRError("this is an ONNX model, and not PIR", whole_file(path), hint)
    if head.startswith(b"\x93NUMPY") or path.suffix.lower() == ".npz":
        hint = "name the program first, and give its inputs with --input or --inputs"
        raise IRError("this holds arrays, and not a program", whole_file(path), hint)
    if head.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        raise IRError(
            "this is a compressed file, not PIR text", whole_file(path), "unpack it first"
        )


def model_in(folder: Path) -> Path:
    """The one saved program of a folder, which may hold other JSON too."""
    files = sorted(path for path in folder.iterdir() if path.is_file())
    candidates = [path for path in files if path.suffix.lower() == ".json"]
    models = (
        [path for path in candidates if is_saved(decode(_head(path)))]
        or [path for path in candidates if path.with_suffix(WEIGHTS_SUFFIX) in files]
        or [path for path in files if _is_named_as_legacy(path)]
        or [path for path in files if _LEGACY.match(_head(path))]
    )
    if not models:
        raise IRError(
            "this folder holds no saved model",
            whole_file(folder),
            "name a .json model or a file of PIR text",
        )
    if len(models) > 1:
        hint = f"name one of them: {listing(path.name for path in models)}"
        raise IRError(f"this folder holds {len(models)} saved models", whole_file(folder), hint)
    return models[0]


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)
