"""Checking the files that a command is to write, before it starts on work that may take long.

`irtool.save` knows the rest: whether FILE held more than its program, and whose weights lie beside
a model.
"""

import argparse

from irtool.dialects.formats import files
from irtool.dialects.formats.output import PathLike, require_unread, require_writable
from irtool.tools.saving import MODEL_ENDINGS, ending_of, require_text_name

_WRITE_PROGRAMS = ("opt", "reduce")


def check_destinations(command: str, arguments: argparse.Namespace) -> None:
    given = vars(arguments)
    output, reproducer, report = map(given.get, ("output", "reproducer", "report"))
    if not (output or reproducer or report):
        return
    program, others = _files_read(arguments)
    if output not in (None, "-"):
        writes_program = command in _WRITE_PROGRAMS
        require_writable(output)
        require_unread(output, others if writes_program else [*program, *others])
        if writes_program and ending_of(output) not in MODEL_ENDINGS:
            require_text_name(output)
    if reproducer:
        require_writable(reproducer)
        require_unread(reproducer, [*program, *others])
        require_text_name(reproducer)
    if report:
        from irtool.tools.check.engine.evidence import require_vacant

        require_vacant(report)


def _files_read(arguments: argparse.Namespace) -> tuple[list[PathLike], list[PathLike]]:
    """The file of the first program, if the command has one, and all other files."""
    given = vars(arguments)
    named = [given.get("file"), given.get("other"), *given.get("ranks", ())]
    programs = [path for name in named if name for path in files.files_of(name)]
    others = [*given.get("load", ()), *given.get("inputs", ())]
    others += [word.partition("=")[2] for word in given.get("input", ())]
    if given.get("params"):
        others.append(arguments.params)
    return [*programs[:1]], [*programs[1:], *others]
