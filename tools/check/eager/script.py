"""Running a training script up to the end of one step, which is watched."""

import gc
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, NoReturn

import paddle

from irtool.tools.check.eager.not_finite import is_spoilt
from irtool.tools.check.eager.watch import Watched
from irtool.tools.check.engine.report import Finding, Report
from irtool.tools.eager.isolation import announce
from irtool.tools.eager.recording.listening import hooks_heard
from irtool.tools.eager.recording.recorder import Recorder

Conclude = Callable[[Report], int]
"""Gives out a report, and gives the exit status."""


def watch_script(
    words: Sequence[str], number: int | None, tolerance: float | None, conclude: Conclude
) -> NoReturn:
    """The process ends right after the step, so the script saves no barely trained model.

    With no `number`, it is the first step that gives a NaN or an infinity.
    """
    run = _Run(number, tolerance, conclude)
    sys.argv[:] = words
    sys.path[0] = os.path.dirname(os.path.abspath(words[0]))
    ending = "ended"
    try:
        run.begin()
        runpy.run_path(words[0], run_name="__main__")
    except SystemExit as stop:
        ending = f"exited with {stop.code!r}" if stop.code else ending
    except Exception as error:
        traceback.print_exc()
        ending = f"failed with {type(error).__name__}"
    run.end(ending)


class _Run:
    """A step ends with the optimizer if the script has one, and else with the backward pass."""

    def __init__(self, number: int | None, tolerance: float | None, conclude: Conclude) -> None:
        self._number, self._tolerance, self._conclude = number, tolerance, conclude
        self._watched = Watched(tolerance, 0)
        self._done, self._depth, self._has_optimizer = 0, 0, False
        self._patched: set[type] = set()
        self._recorder, self._stack = Recorder(waits=True), ExitStack()
        self._pid = os.getpid()

    def begin(self) -> None:
        create = paddle.optimizer.Optimizer.__new__

        def created(cls: type, *_: Any, **__: Any) -> Any:
            self._has_optimizer = True
            self._end_steps_at(cls, "step", "minimize")
            return create(cls)

        paddle.optimizer.Optimizer.__new__ = staticmethod(created)
        self._end_steps_at(paddle.amp.GradScaler, "step", "minimize")
        for owner, name in ((paddle.Tensor, "backward"), (paddle.autograd, "backward")):
            setattr(
                owner, name, self._ending(getattr(owner, name), lambda: not self._has_optimizer)
            )
        self._stack.enter_context(hooks_heard(self._recorder))
        self._start_step()

    def _end_steps_at(self, cls: type, *names: str) -> None:
        if cls not in self._patched:
            self._patched.add(cls)
            for name in names:
                setattr(cls, name, self._ending(getattr(cls, name), lambda: True))

    def _ending(self, original: Callable[..., Any], ends: Callable[[], bool]) -> Any:
        @wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._nested():
                result = original(*args, **kwargs)
            if not self._depth and ends() and os.getpid() == self._pid:
                self._finish_step()
            return result

        return call

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _start_step(self) -> None:
        step = self._done + 1
        if self._number in (step, None):
            self._stack.close()
            self._stack.enter_context(self._watched.watching(self._recorder))
        else:
            announce(f"step {step}, whose ops `--step {step}` names", None)

    def _finish_step(self) -> None:
        self._done += 1
        if self._number is None:
            self._stack.close()
            if is_spoilt(self._recorder.recording):
                self.end(None)
            self._watched, self._recorder = Watched(self._tolerance, 0), Recorder(waits=True)
            gc.collect()  # a recording has cycles, and holds the whole step
        elif self._done == self._number:
            self.end(None)
        self._start_step()

    def end(self, early: str | None) -> NoReturn:
        """`early` says how the script ended, if it did so before the step was over."""
        self._stack.close()
        recording = self._recorder.recording
        if self._number is None:
            report = self._report_on_search(early)
        else:
            report = self._watched.report if recording.steps else Report()
            if early and not (early == "ended" and recording.passes):
                self._abandon(report, f"{early} before step {self._number} was over")
        status = self._conclude(report)
        if not early and paddle.distributed.is_initialized():
            paddle.distributed.barrier()  # the launcher ends all ranks when one fails
        os._exit(status)

    def _report_on_search(self, early: str | None) -> Report:
        if early and not is_spoilt(self._recorder.recording):
            self._abandon(report := Report(), f"{early} with no NaN and no infinity")
            return report
        report, step = self._watched.report, self._done + bool(early)
        report.add(Finding("note", "not-finite", f"step {step} is the first that is not finite"))
        return report

    def _abandon(self, report: Report, how: str) -> None:
        message = f"the script {how}, after {self._done} whole steps"
        report.abandon(Finding("unknown", "failure", message))
