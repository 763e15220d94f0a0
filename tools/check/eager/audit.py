"""The audit of a call: record it once, and judge the recording."""

from collections.abc import Callable, Collection

from irtool.ir import IRError
from irtool.ir.core.diagnostics import UsageError
from irtool.tools.check.eager.judging import judge
from irtool.tools.check.eager.static import static_part
from irtool.tools.check.eager.subject import Subject
from irtool.tools.check.engine.report import Finding, Report
from irtool.tools.eager.calls import Call
from irtool.tools.eager.isolation import Crash, Task, isolated
from irtool.tools.eager.locations import Lines
from irtool.tools.eager.running import record_with_gradients, require_data

MODES = ("eager", "to_static")


def audit_call(call: Call, modes: Collection[str], tolerance: float | None, seed: int) -> Report:
    """Eager mode is judged in any case, since it is what `to_static` is compared with."""
    if not modes or not set(modes) <= set(MODES):
        raise UsageError(f"the modes are {list(modes)}, but must be some of {list(MODES)}")
    require_data(call, "an audit")
    return apart(lambda: _audit(call, modes, tolerance, seed))


def apart(check: Callable[[], Report]) -> Report:
    """Run a check where a crash of Paddle does not reach the user's process."""
    ((_, result),) = isolated([Task(check)], quiet=False)
    return crash_report(result) if isinstance(result, Crash) else result


def crash_report(crash: Crash) -> Report:
    during = f" in {crash.activity}" if crash.activity else ""
    op = next((word for word in during.split() if word.startswith(("pd_op.", "custom_op."))), None)
    report = Report()
    report.add(
        Finding("unknown", "failure", f"Paddle {crash.reason}{during}", op, Lines().at(crash.frame))
    )
    return report


def _audit(call: Call, modes: Collection[str], tolerance: float | None, seed: int) -> Report:
    try:
        subject = Subject(record_with_gradients(call, seed), tolerance, seed)
        if not subject.recording.leaves:
            recording = record_with_gradients(call, seed, all_floats=True)
            subject = Subject(recording, tolerance, seed, is_volunteered=True)
    except IRError as error:
        fault, report = error.diagnostics[0], Report()
        report.add(Finding("unknown", "failure", fault.message, None, fault.location))
        return report
    return judge(subject, [static_part(subject, call)] if "to_static" in modes else [])
