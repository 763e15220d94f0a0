"""Watching the user's own training step."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from irtool.ir.core.diagnostics import UsageError
from irtool.ir.core.program import Program
from irtool.tools.check.eager.audit import apart
from irtool.tools.check.eager.judging import judge
from irtool.tools.check.eager.static import static_part
from irtool.tools.check.eager.subject import Subject
from irtool.tools.check.engine.report import Report
from irtool.tools.eager.calls import Call
from irtool.tools.eager.patches import decorators_ignored
from irtool.tools.eager.recording.graph import Recording
from irtool.tools.eager.recording.program import program_of
from irtool.tools.eager.recording.recorder import Recorder
from irtool.tools.eager.state import left_as_found


class Watched:
    """What ran in a `watch` block. Both parts are made when they are first asked for."""

    def __init__(self, tolerance: float | None, seed: int) -> None:
        self._tolerance, self._seed = tolerance, seed
        self._recording: Recording | None = None
        self._static_calls: dict[Any, Call] = {}

    @contextmanager
    def watching(self, recorder: Recorder) -> Iterator["Watched"]:
        """A function under `to_static` runs as it was written, and is compared with that later."""

        def note_call(function: Any, args: Any, kwargs: Any) -> None:
            if recorder.is_listening() and function not in self._static_calls:
                with recorder.paused():
                    self._static_calls[function] = Call.of(function, args, kwargs)

        try:
            with decorators_ignored(note_call), recorder.listening():
                yield self
        finally:
            self._recording = recorder.recording

    @property
    def _finished(self) -> Recording:
        if self._recording is None:
            raise UsageError("the step is still being watched", hint="ask after the `with` block")
        return self._recording

    @cached_property
    def report(self) -> Report:
        subject = Subject(self._finished, self._tolerance, self._seed)
        calls = self._static_calls.values()
        return apart(lambda: judge(subject, [static_part(subject, call) for call in calls]))

    @cached_property
    def program(self) -> Program:
        """Its outputs are the losses, and `W@GRAD` and `W@UPDATED` for the weights."""
        with left_as_found(self._finished.layers):  # by PyLayers, which run again
            return program_of(self._finished)[0]
