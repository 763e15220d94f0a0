"""The two ways into this package. They say what to install if the extra is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from irtool.dialects.formats.output import PathLike
from irtool.ir import IRError
from irtool.ir.core.program import Program
from irtool.tools.backends.interface import Options, Session


@contextmanager
def _needing_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        hint = "pip install onnx onnxruntime, as the extra [onnx] does"
        raise IRError(f"this needs the package {error.name}", hint=hint) from None


def save_onnx(program: Program, path: PathLike) -> None:
    with _needing_extra():
        from irtool.tools.backends.onnx.model import export

    export(program, path)


class _OnnxRuntime:
    title = "ONNX Runtime"

    def open(self, program: Program, options: Options) -> Session:
        with _needing_extra():
            from irtool.tools.backends.onnx import session

        return session.Session(program, options.device)


BACKEND = _OnnxRuntime()
