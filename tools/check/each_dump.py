"""Checking a log that has the program after each pass: each dump against the one before it.

A log holds no tensors. When a pass folds constants into new inputs, their values are missing, and
that pass cannot be checked. So that the later ones can, a new input is given the constant that
stood in its place; the others are drawn.
"""

import re
from collections.abc import Callable, Iterator, Sequence

from irtool.dialects.formats.text.dumps import Dump
from irtool.ir import Array, IRError, Value, constant
from irtool.ir.core.diagnostics import listing
from irtool.ir.core.program import Program, input_name
from irtool.tools.check.diff import diff_programs
from irtool.tools.check.engine.inputs import InputSource
from irtool.tools.check.engine.report import Finding, Report

_TITLE = re.compile(r"IRPrinting on (?P<op>\S+) (?P<when>before|after) (?P<name>\S+) pass")


def is_whole(dump: Dump) -> bool:
    """Paddle also prints each region by itself, as a pass runs on it."""
    title = _TITLE.search(dump.title)
    return title is None or title["op"] == "builtin.module"


def check_dumps(
    dumps: Sequence[Dump],
    read: Callable[[Dump], Program],
    weights: dict[str, Array],
    source: InputSource,
    tolerance: float | None = None,
) -> Report:
    report, changes = Report(), 0
    whole = [(number, dump) for number, dump in enumerate(dumps, 1) if is_whole(dump)]
    if outside := [*dumps[: whole[0][0] - 1], *dumps[whole[-1][0] :]]:
        message = "this dump of a region is not between two whole programs, so it was not compared"
        report.add(Finding("unknown", "not-checked", message, None, outside[0].location))
    before, text, unread = None, None, False
    for number, dump in whole:
        if dump.text == text:
            continue
        step = _step(number, dump)
        try:
            after = read(dump)
        except IRError as error:
            report.add(Finding.of_error(error, f"{step}: the dump cannot be read"))
            text, unread = dump.text, True
            continue
        known = weights | (before.weights.present() if before else {})
        after.weights = {name: known[name] for name in after.inputs if name in known}
        if before:
            if unread:  # so it is compared with the last dump that could be read
                step = f"a step up to {step}"
            changes += 1
            found = _check_step(before, after, source, tolerance)
            report.include(found, f"{step} changes the results: " if found.faults else f"{step}: ")
        before, text, unread = after, dump.text, False
    if not changes:
        report.oblige("that all dumps are the same").close()
    differ = f"{changes} differ{'s' * (changes == 1)} from the one before"
    report.summary = f"same results in {len(whole)} dumps, of which {differ}"
    return report


def _step(number: int, dump: Dump) -> str:
    """What came between the dump and the one before it."""
    title = _TITLE.search(dump.title)
    if title is None:
        return f"dump {number}" + (f" ({dump.title})" if dump.title else "")
    what = title["name"] if title["when"] == "after" else f"the step before {title['name']}"
    return f"{what} (dump {number})"


def _check_step(
    before: Program, after: Program, source: InputSource, tolerance: float | None
) -> Report:
    report, old = Report(), before.inputs
    new = [name for name, value in after.inputs.items() if name not in old and value.uses]
    if new:
        after.weights |= {name: data for name, data in _folded(before, after) if name in new}
        message = f"the log does not hold the values of the new inputs {listing(map(repr, new), 3)}"
        hint = "`irtool diff MODEL --against paddle-inference` checks this pass too"
        report.add(Finding("unknown", "no-inputs", message, None, after.location, hint))
        return report
    try:
        return diff_programs(before, after, source.for_inputs(old), tolerance, extra_outputs=True)
    except IRError as error:
        report.add(Finding.of_error(error, "the dump before it does not run"))
        return report


def _folded(before: Program, after: Program) -> Iterator[tuple[str, Array]]:
    """Walk both programs back from their outputs, and find the constants that became inputs."""
    outputs = after.outputs
    pending: list[tuple[Value | None, Value | None]] = [
        (value, outputs.get(name)) for name, value in before.outputs.items()
    ]
    seen = set()
    while pending:
        old, new = pending.pop()
        if old is None or new is None or new in seen:
            continue
        seen.add(new)
        if (name := input_name(new)) and (data := constant(old)) is not None:
            yield name, data
        elif old.op and new.op and old.op.name == new.op.name:
            pending += zip(old.op.operands, new.op.operands)
            for first, second in zip(old.op.regions, new.op.regions):
                if first.terminator and second.terminator:
                    pending += zip(first.terminator.operands, second.terminator.operands)
