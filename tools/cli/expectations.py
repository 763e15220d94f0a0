"""Comparing diagnostics with the `// expected-error {{...}}` comments of a test file."""

import re
from collections.abc import Iterable, Iterator

from irtool.ir.core.diagnostics import Diagnostic, IRError, Location, Source

_EXPECTATION = re.compile(
    r"expected-(error|warning|remark|note)(?:\s*(?:@([-+]\d+|above|below))?\s*\{\{(.*?)\}\}(?!\}))?"
)


def _expectations(source: Source, lines: range) -> Iterator[tuple[str, int, str, Location]]:
    """Severity, line, text, and the comment's place. One on its own line means the op below."""
    code = [number for number in lines if source.lines[number - 1].strip()[:2] not in ("", "//")]
    for number in lines:
        text = source.lines[number - 1]
        if "//" not in text:
            continue
        for match in _EXPECTATION.finditer(text, text.find("//")):
            location = Location(source, number, match.start() + 1)
            if match[3] is None:
                hint = f"write expected-{match[1]} {{{{text}}}}"
                raise IRError("this expectation is malformed", location, hint)
            offset = match[2] or ("+0" if number in code else "below")
            if offset == "below":
                line = min((n for n in code if n > number), default=number)
            elif offset == "above":
                line = max((n for n in code if n < number), default=number)
            else:
                line = number + int(offset)
            yield match[1], line, match[3], location


def unmet(source: Source, lines: range, emitted: Iterable[Diagnostic]) -> list[Diagnostic]:
    """An error for each expectation that is not met, and each error or warning not expected."""
    left = [found for diagnostic in emitted for found in (diagnostic, *diagnostic.notes)]
    faults = []
    for severity, line, text, location in _expectations(source, lines):
        fitting = [d for d in left if d.severity == severity and text in d.message]
        # A diagnostic about the whole file has no line to stand at.
        placed = [d for d in fitting if d.location is None or d.location.line in (0, line)]
        if placed:
            left.remove(placed[0])
        else:
            message = f"the expected {severity} '{text}' was not produced"
            faults.append(Diagnostic("error", message, location))
    unexpected = [d for d in left if d.severity in ("error", "warning")]
    return faults + [
        Diagnostic("error", f"unexpected {d.severity}: {d.message}", d.location) for d in unexpected
    ]
