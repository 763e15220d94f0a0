"""`irtool.load`: any file that holds a program, those that only Paddle can read included."""

from irtool.dialects.formats import files
from irtool.dialects.formats.output import PathLike
from irtool.ir.core.diagnostics import IRError, whole_file
from irtool.ir.core.program import Program


def load(path: PathLike, *, dump: int | None = None, params: PathLike | None = None) -> Program:
    """Read text, a saved model or a folder that holds one; "-" is standard input.

    The weights come from `params` or, for a saved model, from the files beside it.
    A model in Paddle 2's format needs Paddle.
    """
    model = files.legacy_model(path)
    if model is None:
        return files.load(path, dump=dump, params=params)
    if dump not in (None, 1):
        raise IRError(f"there is no dump {dump}: a saved model holds one program", whole_file(path))
    from irtool.tools.backends.paddle.legacy import load_legacy

    return load_legacy(model, params)
