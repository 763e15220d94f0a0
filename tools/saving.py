"""`irtool.save`, which picks a format by the name of the file."""

from pathlib import Path

from irtool.dialects.formats import files
from irtool.dialects.formats.output import PathLike
from irtool.ir.core.program import Program


def save(program: Program, path: PathLike) -> None:
    """Write text; a saved model if the name ends in `.json`; or an ONNX model for `.onnx`."""
    if Path(path).suffix.lower() == ".onnx":
        from irtool.tools.backends.onnx.backend import save_onnx

        save_onnx(program, path)
    else:
        files.save(program, path)
