"""Leaving a reproducer when a pass crashes."""

import shlex
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import attrs

from irtool.dialects.formats.output import replacing
from irtool.ir.core.diagnostics import Diagnostic, IRError, handling, note, whole_file
from irtool.ir.core.program import Program
from irtool.passes.manager import IgnoresProgram, InvalidResultError, run_stages
from irtool.passes.pipeline import Stage
from irtool.tools.plugins import describe, place_of


@attrs.define
class CrashGuard(IgnoresProgram):
    """An instrument that keeps one copy of the program, and replays the passes on a crash."""

    plugins: Sequence[str] = ()
    path: str | None = None  # default: a new temporary file
    _start: Program | None = None
    _done: list[Stage] = attrs.Factory(list)

    @contextmanager
    def __call__(self, stage: Stage, program: Program) -> Iterator[None]:
        self._start = self._start or program.clone()
        try:
            yield
        except InvalidResultError as error:
            raise self._crash(stage, error, error.diagnostics[0]) from error
        except MemoryError:
            raise
        except IRError as error:
            if not stage.pass_.built_in and _raised_by_irtool(error) and (place := place_of(error)):
                last = error.diagnostics[-1]
                origin = note(f"the pass '{stage.text}' was at this line", place)
                error.diagnostics[-1] = attrs.evolve(last, notes=(*last.notes, origin))
            raise
        except Exception as error:
            crash = Diagnostic(
                "error", f"the pass '{stage.text}' crashed: {describe(error)}", place_of(error)
            )
            raise self._crash(stage, error, crash) from error
        self._done.append(stage)

    def _crash(self, stage: Stage, error: Exception, diagnostic: Diagnostic) -> IRError:
        assert self._start is not None
        with handling(lambda _: None):
            run_stages(self._start, self._done)
        flags = [
            *(f"--load={Path(plugin).resolve()}" for plugin in self.plugins),
            f"--pass={stage.text}",
        ]
        comments = [f"RUN: irtool opt %s {shlex.join(flags)}", *traceback.format_exception(error)]
        header = "".join(f"// {line}\n" for comment in comments for line in comment.splitlines())
        path = self.path or str(Path(tempfile.mkdtemp(prefix="irtool-crash-"), "reproducer.ir"))
        with replacing(path) as file:
            file.write((header + str(self._start)).encode())
        left = note(
            "this reproducer holds the pass's input, the command and the traceback",
            whole_file(path),
        )
        return IRError.of([attrs.evolve(diagnostic, notes=(*diagnostic.notes, left))])


def _raised_by_irtool(error: Exception) -> bool:
    """Not by the user's pass, which then has said all that it meant to."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__")).startswith("irtool.")
