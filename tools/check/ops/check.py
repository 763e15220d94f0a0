"""Does a back end compute each op, and its derivatives, as irtool does?"""

from collections.abc import Iterable
from contextlib import closing

from irtool.ir import OpDef
from irtool.ir.core.diagnostics import UsageError, nearest, plural
from irtool.ir.ops.registry import qualified, registry
from irtool.ir.ops.tables import SAMPLES
from irtool.passes.checks.sampling import forward_definition
from irtool.tools.backends.interface import REFERENCE, Backend, backend_named
from irtool.tools.backends.paddle.bridge import require_paddle
from irtool.tools.check.engine.progress import progress_bar
from irtool.tools.check.engine.session import checking
from irtool.tools.check.ops.any_backend import AnyBackend, Guard, Interpreter
from irtool.tools.check.ops.cases import Subject
from irtool.tools.check.ops.in_paddle import InPaddle
from irtool.tools.check.ops.pool import check_all
from irtool.tools.check.ops.report import OpsReport

_PADDLE = "paddle"


def check_ops(
    ops: Iterable[str | OpDef] | str | OpDef = (),
    backend: str | Backend = _PADDLE,
    prim: bool = False,
    device: str = "cpu",
    *,
    jobs: int | None = None,
) -> OpsReport:
    """Run the samples of some ops, or of all, in a back end, and judge them against irtool.

    With `prim`, Paddle decomposes them first. `jobs` is the number of processes, by default one for
    each core. An op that is named and cannot be compared at all makes the verdict "unknown".
    """
    named = [_definition(op) for op in ([ops] if isinstance(ops, str | OpDef) else ops)]
    chosen = list(dict.fromkeys(named)) or _all_ops()
    other = _backend(backend)
    if prim and backend != _PADDLE:
        raise UsageError(f"only Paddle has prim rules, and {other.title} has none")
    if jobs is not None and jobs < 1:
        raise UsageError(f"the number of jobs is {jobs}, but must be at least 1")
    if backend == _PADDLE:
        require_paddle()

    def opener(guard: Guard) -> Subject:
        return InPaddle(device) if backend == _PADDLE else AnyBackend(other, device, guard)

    rows = {}
    with checking(), progress_bar() as show, closing(check_all(chosen, opener, prim, jobs)) as all:
        for row in all:
            rows[row.op] = row
            show(row.op, len(rows), len(chosen))
    report = OpsReport()
    for op in chosen:
        report.add_row(rows[op.name], other.title, is_owed=bool(named))
    report.note_what_is_left_out()
    report.summary = _summary(report, other.title)
    return report


def _backend(backend: str | Backend) -> Backend:
    if not isinstance(backend, str):
        return backend
    return Interpreter() if backend == REFERENCE else backend_named(backend)


def _definition(op: str | OpDef) -> OpDef:
    """A gradient op is checked with its forward op."""
    if isinstance(op, str):
        if qualified(op) not in registry:
            raise UsageError(f"there is no op '{op}'", hint=nearest(qualified(op), registry))
        op = registry[qualified(op)]
    is_in_place = op.functional is not None and op.functional.origin is None
    return op if is_in_place else forward_definition(op)


def _all_ops() -> list[OpDef]:
    found = (op for _, op in sorted(registry.items()) if _definition(op) is op)
    return [op for op in found if SAMPLES.get(op.out_of_place)]


def _summary(report: OpsReport, title: str) -> str:
    totals = report.totals
    compared = sum(1 for row in report.rows if row.highest_order is not None)
    parts = [f"ok: {title} agrees in {plural(totals['agree'], 'case')} of {plural(compared, 'op')}"]
    if totals["not offered"]:
        parts.append(f"does not offer {totals['not offered']}")
    if totals["no numbers"]:
        parts.append(f"gives no numbers to compare in {totals['no numbers']}")
    return ", and ".join(parts)
