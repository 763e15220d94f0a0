"""`irtool.save`, which picks a format by the name of the file, and loses no other file.

A file that a program was read from may be replaced only by that program, and only if it held
nothing else. The weights beside a model are written without being named, so they replace only those
of the model that is replaced.
"""

import io
import os
from collections.abc import Callable
from pathlib import Path

from irtool.dialects.formats import files
from irtool.dialects.formats.output import (
    PathLike,
    is_among,
    replacing,
    require_unread,
    restored_on_failure,
)
from irtool.ir.analysis.lost_digits import warn_of_lost_digits
from irtool.ir.core.diagnostics import IRError, UsageError, handling, whole_file
from irtool.ir.core.program import Program, require_program
from irtool.ir.core.signature import Array

MODEL_ENDINGS = (".json", ".onnx")
_OTHER_FORMATS = frozenset(
    """.mlir .mlirbc .ll .bc .hlo .onnxtxt .pdmodel .pdiparams .pdparams .pdopt .nb .pb .pbtxt
    .pt .pth .ckpt .safetensors .gguf .tflite .h5 .pkl .pickle .npy .npz .bin .py .pyi .pyc .ipynb
    .c .cc .cpp .cu .h .hpp .so .sh .js .jsonl .yaml .yml .toml .xml .csv .tsv .md .rst .htm .html
    .dot .gv .svg .png .jpg .jpeg .pdf .zip .tar .gz .tgz .bz2 .xz .zst""".split()
)
"""Text has no ending of its own, so any name will do that does not promise something else."""


def ending_of(path: PathLike) -> str:
    return Path(path).suffix.lower()


def require_text_name(path: PathLike) -> None:
    if (ending := ending_of(path)) in _OTHER_FORMATS or ending in MODEL_ENDINGS:
        message = f"this would be PIR text, but '{ending}' names another format"
        endings = ".ir" if ending in MODEL_ENDINGS else ".ir, .json or .onnx"
        raise UsageError(message, whole_file(path), f"end the name in {endings}")


def save(program: Program, path: PathLike) -> None:
    """Write text; a saved model if the name ends in `.json`; or an ONNX model for `.onnx`."""
    require_program(program)
    save_with(str, program, path)


def save_with(printer: Callable[[Program], str], program: Program, path: PathLike) -> None:
    """As `save`, with another printer for text."""
    require_spared(program, path)
    ending = ending_of(path)
    if ending in MODEL_ENDINGS:  # where such a number would look exact
        warn_of_lost_digits(program)
    if ending == ".onnx":
        from irtool.tools.backends.onnx.backend import save_onnx

        save_onnx(program, path)
    elif ending == ".json":
        _save_model(program, path)
    else:
        require_text_name(path)
        with replacing(path) as file:
            file.write(printer(program).encode())


def require_spared(program: Program, path: PathLike) -> None:
    if not _is_new_version(program, path):
        require_unread(path, program.location.source.files)


def _is_new_version(program: Program, path: PathLike) -> bool:
    """Did the file hold just this program, and does it keep its format?"""
    own = program.location.source.own_file
    if own is None or ending_of(path) == ".onnx":  # which irtool cannot read back
        return False
    return is_among(path, [own]) and ending_of(path) == ending_of(own)


def _save_model(program: Program, path: PathLike) -> None:
    from irtool.dialects.formats.saved.weights import write_weights
    from irtool.dialects.formats.saved.writer import write_saved
    from irtool.passes.saved_cuts import savable

    text, weights = write_saved(savable(program))
    params = files.weights_path(path)
    _require_one_pair(path, params)
    changes_weights = _changes_weights(program, path, params, weights)
    with restored_on_failure(params), replacing(path) as file:
        file.write(text.encode())
        file.flush()
        if changes_weights and weights:
            with replacing(params) as weights_file:
                write_weights(weights_file, weights)
        elif changes_weights:
            params.unlink()


def _require_one_pair(path: PathLike, params: Path) -> None:
    """Through a link, the program would land beside weights that are no longer its own."""
    real = os.path.realpath(path)
    beside = files.weights_path(real)
    if os.path.exists(beside) and not is_among(beside, [params]):
        message = f"this is a link to {real}, whose weights would stay as they are"
        raise IRError(message, whole_file(path), "name that file, or choose another name")


def _changes_weights(
    program: Program, path: PathLike, params: Path, weights: list[Array] | None
) -> bool:
    """Is the file `params` to be written, or removed? It is an error if it would be lost."""
    if not os.path.lexists(params):
        return bool(weights)
    if weights is None:
        hint = f"if they are this program's, add --params {params}; or choose another name"
        message = "the program has no values for its weights, so these would pass for them"
        raise IRError(message, whole_file(params), hint)
    is_new_version = _is_new_version(program, path)
    was_read = is_among(params, program.location.source.files)
    is_shared = _is_shared(path, params)
    if is_new_version and not is_shared and (was_read or _owns_weights(path)):
        return True
    if not weights or _holds(params, weights):
        return False
    if was_read or is_shared or not _owns_weights(path):
        whose = "weights that were read" if was_read else "the weights of another model"
        message = f"saving {path} would replace this file, which holds {whose}"
        raise IRError(message, whole_file(params), "choose another name")
    return True


def _is_shared(path: PathLike, params: Path) -> bool:
    """With the model that a link leads to, or with one in Paddle's older format."""
    beside = files.weights_path(os.path.realpath(path))
    return Path(os.path.realpath(params)) != beside or beside.with_suffix(".pdmodel").exists()


def _owns_weights(path: PathLike) -> bool:
    try:
        with handling(lambda _: None):
            return os.path.isfile(path) and bool(files.load(path).weights)
    except IRError:
        return False


def _holds(params: Path, weights: list[Array]) -> bool:
    from irtool.dialects.formats.saved.weights import write_weights

    write_weights(content := io.BytesIO(), weights)
    return params.is_file() and files.read_bytes(params) == content.getbuffer()
