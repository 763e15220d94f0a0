"""Running many short scripts in a worker, of which any may crash or hang.

A script is the source of a function `run`, from arrays to a list of arrays. The worker writes each
result to a journal, so that after a crash the others need not run again. A script that builds a
static program calls its executor `executor`.
"""

import faulthandler
import pickle
import re
import tempfile
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from irtool.ir import Array
from irtool.tools.backends.paddle.worker import Failure, Worker, import_paddle, reason_in

PATIENCE = 30
"""Seconds for one script, which takes milliseconds unless it hangs."""

_HANG = "Timeout ("  # as faulthandler starts its report
_COLOR = re.compile(r"\x1b\[[\d;]*m")


class Script(NamedTuple):
    source: str
    arguments: list[Array]


class Raised(NamedTuple):
    reason: str
    is_built: bool  # a static program was complete, and failed in its executor


Results = list[Array | None] | Raised | Failure


def run_scripts(worker: Worker, scripts: Sequence[Script]) -> list[Results]:
    """A script is blamed for a crash only if it is the first in its process."""
    results: list[Results] = []
    while rest := scripts[len(results) :]:
        with tempfile.TemporaryDirectory(prefix="irtool-") as folder:
            journal, ending = Path(folder, "journal"), None
            journal.touch()
            try:
                worker.call(_run_all, rest, journal)
            except Failure as failure:
                hang = Failure("timeout", f"it still ran after {PATIENCE} s")
                ending = hang if _HANG in worker.log else failure
            done = list(_entries(journal))
        results += done
        if ending and len(done) < len(rest) and (not done or ending.kind == "timeout"):
            results.append(ending)
    return results


def _entries(journal: Path) -> Iterator[Any]:
    with journal.open("rb") as file, suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(file)


def _run_all(scripts: Sequence[Script], journal: Path) -> None:
    with journal.open("wb", buffering=0) as file:
        for script in scripts:
            faulthandler.dump_traceback_later(PATIENCE, exit=True)
            file.write(pickle.dumps(_run(script)))
    faulthandler.cancel_dump_traceback_later()


def _run(script: Script) -> list[Array | None] | Raised:
    import paddle

    scope: dict[str, Any] = {}
    try:
        exec(script.source, scope)
        results: list[Array | None] = scope["run"](*script.arguments)
        return results
    except Exception as error:
        reason = reason_in(_COLOR.sub("", f"{type(error).__name__}: {error}"))
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        return Raised(reason, any("executor" in frame.f_locals for frame in frames))
    finally:
        paddle.disable_static()
        paddle.base.core._set_prim_all_enabled(False)
        paddle.base.core.set_prim_eager_enabled(False)


def import_and_warm_up() -> None:
    """What Paddle sets up at its first program would otherwise be done again in each fork."""
    import_paddle()
    import paddle

    warnings.simplefilter("ignore")
    x = paddle.to_tensor([1.0], place="cpu", stop_gradient=False)
    paddle.grad(paddle.sin(x), x)
    paddle.enable_static()
    with paddle.static.program_guard(paddle.static.Program()):
        paddle.static.data("x", [1])
    paddle.disable_static()
