"""`irtool.load`: any file that holds a program, those that only Paddle can read included."""

from irtool.dialects.formats import files
from irtool.dialects.formats.output import PathLike
from irtool.ir.core.program import Program


def load(path: PathLike, *, dump: int | None = None, params: PathLike | None = None) -> Program:
    """Read text, a saved model or a folder that holds one; "-" is standard input.

    The weights come from `params` or, for a saved model, from the files beside it.
    A model in Paddle 2's format needs Paddle.
    """
    model = files.legacy_model(path)
    if model is None:
        return files.load(path, dump=dump, params=params)
    files.require_first_dump(dump, path)
    from irtool.tools.backends.paddle.legacy import load_legacy

    return load_legacy(model, params)
