"""Loading programs, whatever their format."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from irtool.dialects.formats import recognition
from irtool.dialects.formats.compact.dumps import find_compact_dumps, is_compact
from irtool.dialects.formats.output import PathLike
from irtool.dialects.formats.text.dumps import Dump, find_dumps
from irtool.dialects.formats.text.noise import COMMENT, HEAD, without_decoration
from irtool.dialects.formats.text.reader import read_dump
from irtool.ir.core.diagnostics import IRError, Location, Source, note, plural, whole_file
from irtool.ir.core.program import Program

_MAX_LISTED = 1000  # dumps in the error that asks which one to read
_STANDARD_INPUT = "/dev/stdin"  # which leads to the file, if one was redirected
_NO_CONTENT = re.compile(rf"(?>(?:[\s{{}}\ufeff]++|{COMMENT})*)")
Reader = Callable[[Dump], Program]


def parse(text: str, *, name: str = "<string>", dump: int | None = None) -> Program:
    """Read and verify PIR text or a saved program's JSON. `dump` picks one of a log's, from 1."""
    if recognition.is_saved(text):
        return _parse_saved(text, name, dump)
    dumps, read = _dumps_in(text, name)
    return read(_pick(dumps, name, dump))


def _pick(dumps: list[Dump], name: str, dump: int | None) -> Dump:
    candidates = [found for found in dumps if not found.empty] or dumps
    if dump is None and len(candidates) == 1:
        return candidates[0]
    if dump is not None and 1 <= dump <= len(dumps):
        return dumps[dump - 1]
    holds = f"this holds {plural(len(dumps), 'program')}"
    # A location with no text, so that each entry is one line.
    entries = [
        note(
            f"dump {number}: {found.title or 'no title'}",
            Location(Source(name), found.location.line),
        )
        for number, found in enumerate(dumps[:_MAX_LISTED], 1)
    ]
    message = holds if dump is None else f"there is no dump {dump}: {holds}"
    raise IRError(message, whole_file(name), "pick one with --dump N", entries)


def _dumps_in(text: str, name: str, reader: Reader = read_dump) -> tuple[list[Dump], Reader]:
    text = without_decoration(text)
    if is_compact(text):
        from irtool.dialects.formats.compact.reader import read_compact

        return find_compact_dumps(text, name), read_compact
    return find_dumps(text, name), reader


def _parse_saved(text: str, name: str, dump: int | None) -> Program:
    from irtool.dialects.formats.saved.reader import read_saved

    require_first_dump(dump, name)
    return read_saved(text.lstrip("\ufeff"), name)


def require_first_dump(dump: int | None, model: PathLike) -> None:
    if dump not in (None, 1):
        message = f"there is no dump {dump}: a saved model holds one program"
        raise IRError(message, whole_file(model))


def load(
    path: PathLike,
    *,
    dump: int | None = None,
    params: PathLike | None = None,
    reader: Reader = read_dump,
) -> Program:
    """Read text, a saved model or a folder that holds one; "-" is standard input.

    The weights come from `params` or, for a saved model, from any `.pdiparams` beside it.
    `reader` reads a dump in Paddle's syntax.
    """
    piped = str(path) == "-"
    if not piped and os.path.isdir(path):
        path, _ = files_of(path)
    text = read_text(path)
    is_named_as_saved = Path(path).suffix.lower() == ".json"
    if recognition.is_saved(text) or (is_named_as_saved and recognition.is_json(text)):
        program = _parse_saved(text, str(path), dump)
        if params is None and not piped and _has_weights_beside(program, path):
            params = weights_path(path)
        is_alone = True
    else:
        dumps, read = _dumps_in(text, str(path), reader)
        picked = _pick(dumps, str(path), dump)
        program, is_alone = read(picked), _fills_its_file(picked)
    source, real = program.location.source, os.path.realpath(files_of(path)[0])
    source.files.append(real)
    source.own_file = real if is_alone else None
    if params is not None:
        load_weights(program, params)
    return program


def _has_weights_beside(program: Program, path: PathLike) -> bool:
    """Beside a program with no weights, the file is another model's."""
    from irtool.dialects.formats.saved.weights import stored_inputs

    return os.path.lexists(weights_path(path)) and bool(stored_inputs(program))


def _fills_its_file(dump: Dump) -> bool:
    return bool(_NO_CONTENT.fullmatch(dump.location.source.text.replace(dump.text, "", 1)))


def load_dumps(path: PathLike) -> tuple[list[Dump], Reader]:
    """The programs in a log, and the function that reads one. A saved model has none."""
    text = read_text(path)
    return ([], read_dump) if recognition.is_saved(text) else _dumps_in(text, str(path))


def read_text(path: PathLike) -> str:
    """The text of a file that may hold a program; "-" is standard input."""
    with (
        _reading(path),
        nullcontext(sys.stdin.buffer) if str(path) == "-" else open(path, "rb") as file,
    ):
        head = file.read(recognition.HEAD_BYTES)
        recognition.refuse_non_programs(Path(path), head)
        text = recognition.decode(head + file.read())
    if "\0" in text and not re.search(HEAD + ' "', text):  # a log has NULs where its writer crashed
        raise IRError("this is a binary file, not PIR text", whole_file(path))
    return text


def legacy_model(path: PathLike) -> Path | None:
    """The model of Paddle 1 or 2 that `path` is or holds, if any."""
    model, _ = files_of(path)
    if str(path) == "-" or not os.path.isfile(model):  # a pipe can be read only once
        return None
    with _reading(model), model.open("rb") as file:
        return model if recognition.is_legacy(model, file.read(recognition.HEAD_BYTES)) else None


def files_of(path: PathLike) -> tuple[Path, Path]:
    """The files that `load(path)` may read: the program and its weights."""
    if str(path) == "-":
        path = _STANDARD_INPUT
    with _reading(path):
        model = recognition.model_in(Path(path)) if Path(path).is_dir() else Path(path)
    return model, weights_path(model)


def read_bytes(path: PathLike) -> bytes:
    with _reading(path):
        return Path(path).read_bytes()


def load_weights(program: Program, path: PathLike) -> None:
    from irtool.dialects.formats.saved.weights import read_weights

    data = read_bytes(path)  # not mapped: Paddle saves a model again in place
    program.location.source.files.append(os.path.realpath(path))
    recognition.refuse_stand_ins(Path(path), data[: recognition.HEAD_BYTES])
    program.weights = read_weights(data, program, whole_file(path))


def weights_path(path: PathLike) -> Path:
    return Path(path).with_suffix(recognition.WEIGHTS_SUFFIX)


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = f"did you mean {path}.json?" if os.path.isfile(f"{path}.json") else None
        raise IRError(
            f"cannot read it: {error.strerror}", whole_file(error.filename or path), hint
        ) from None
