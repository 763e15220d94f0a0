"""What holds for the length of every check."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from irtool.ir.core.diagnostics import handling
from irtool.ir.core.program import collector_paused
from irtool.tools.check.engine.inputs import NoInputsError
from irtool.tools.check.engine.report import Finding, Report


@contextmanager
def checking() -> Iterator[Report]:
    """A new report. What the judges' own programs would warn of is no concern of the user's."""
    report = Report()
    try:
        with handling(lambda _: None), np.errstate(all="ignore"), collector_paused():
            yield report
    except NoInputsError as error:
        fault = error.diagnostics[0]
        message = f"the program fails on all inputs that were drawn: {fault.message}"
        hint = fault.hint or "give its integers with --input"
        report.abandon(Finding("unknown", "no-inputs", message, None, fault.location, hint))
