"""Source locations, and the errors, warnings and remarks that point at them."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Literal, NamedTuple

import attrs

_QUOTED_WIDTH = 140
_MESSAGE_WIDTH = 1000


class Source:
    """A named text that locations point into."""

    def __init__(self, name: str, text: str = "") -> None:
        self.name = name
        self.text = text
        self.files: list[str] = []  # the real paths of what was read for it, weights included
        self.own_file: str | None = None  # the one of those that holds its program, and no more

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n") if self.text else []


class Location(NamedTuple):
    """A place in a source.

    Line 0 stands for the whole file; a saved model has a `path` instead of lines.
    """

    source: Source
    line: int = 0
    column: int = 1
    path: str = ""

    def __str__(self) -> str:
        if self.line:
            return f"{self.source.name}:{self.line}:{self.column}"
        return f"{self.source.name}:{self.path}" if self.path else self.source.name

    def quote(self) -> list[str]:
        """The source line, cut to a readable width, and a caret under the column."""
        if not 0 < self.line <= len(self.source.lines):
            return []
        line = self.source.lines[self.line - 1].rstrip()
        start = len(line) - len(line.lstrip())
        cut = self.column - start > _QUOTED_WIDTH - 20
        if cut:
            start = self.column - _QUOTED_WIDTH // 2
        shown = ("..." if cut else "") + line[start : start + _QUOTED_WIDTH]
        if len(line) > start + _QUOTED_WIDTH:
            shown += " ..."
        indent = max(self.column - 1 - start, 0) + (3 if cut else 0)
        return ["    " + shown.replace("\t", " "), "    " + " " * indent + "^"]


def whole_file(name: object) -> Location:
    return Location(Source(str(name)))


Severity = Literal["error", "warning", "remark", "note"]


@attrs.frozen
class Diagnostic:
    severity: Severity
    message: str
    location: Location | None = None
    hint: str | None = None
    notes: Sequence["Diagnostic"] = ()
    example: str | None = None  # a program that shows it, printed so that it can be copied

    def __str__(self) -> str:
        message = self.message
        if len(message) > _MESSAGE_WIDTH:
            message = message[:_MESSAGE_WIDTH] + " ..."
        lines = [f"{self.location or 'irtool'}: {self.severity}: {message}"]
        lines += self.location.quote() if self.location else []
        lines = [*map(printable, lines), *map(str, self.notes)]
        if self.hint:
            lines.append(printable(f"hint: {self.hint}"))
        if self.example:
            lines += ["", *map(printable, self.example.splitlines()), ""]
        return "\n".join(lines)


def printable(text: str) -> str:
    """Escape the characters that a terminal would act on, since names come from untrusted files."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def note(message: str, location: Location | None) -> Diagnostic:
    return Diagnostic("note", message, location)


class IRError(Exception):
    """The program or an input is wrong. `diagnostics` holds one entry for each fault."""

    def __init__(
        self,
        message: str,
        location: Location | None = None,
        hint: str | None = None,
        notes: Sequence[Diagnostic] = (),
    ) -> None:
        super().__init__(message)
        self.diagnostics = [Diagnostic("error", message, location, hint, tuple(notes))]

    @classmethod
    def of(cls, diagnostics: Sequence[Diagnostic]) -> "IRError":
        error = cls(diagnostics[0].message)
        error.diagnostics = list(diagnostics)
        return error

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class UsageError(IRError):
    """The request is wrong whatever the program: an unknown pass, say."""


class LimitError(IRError):
    """A run would take more than its `Limits`."""


class NotStaticError(IRError):
    """A rank or a constant is needed that only running the program would tell."""


class IRWarning(UserWarning):
    """The category under which a library user receives warnings."""


def require(condition: object, message: str) -> None:
    """For shape rules and kernels: fail with `message`. The caller adds the op and its location."""
    if not condition:
        raise IRError(message)


def located(error: Exception, subject: str, location: Location | None) -> IRError:
    """`error` as an IRError about `subject` at `location`, unless it has a place already."""
    if not isinstance(error, IRError):
        reason = str(error).strip() or type(error).__name__
        if isinstance(error, MemoryError):
            reason = "out of memory"
        wrapped = IRError(f"{subject}: {reason}", location)
        wrapped.__cause__ = error
        return wrapped
    error.diagnostics = [
        d if d.location else attrs.evolve(d, message=f"{subject}: {d.message}", location=location)
        for d in error.diagnostics
    ]
    return error


def nearest(name: str, known: Iterable[str]) -> str:
    """A hint for a name that is not among `known`."""
    import difflib

    names = list(known)
    if close := difflib.get_close_matches(name[:200], names, n=1):
        return f"did you mean '{close[0]}'?"
    return f"choose from: {listing(names, 20)}" if names else "there are none"


def listing(names: Iterable[object], most: int = 12) -> str:
    items = list(map(str, names))
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def plural(count: int, noun: str) -> str:
    """As in "1 result" and "2 results"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _report_in_python(diagnostic: Diagnostic) -> None:
    if diagnostic.severity == "warning":
        warnings.warn(str(diagnostic), IRWarning, stacklevel=2)
    else:
        print(diagnostic, file=sys.stderr)


_handler: ContextVar[Callable[[Diagnostic], None]] = ContextVar(
    "handler", default=_report_in_python
)


@contextmanager
def handling(handler: Callable[[Diagnostic], None]) -> Iterator[None]:
    """Send warnings and remarks to `handler` for the length of the block."""
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)


def warn(message: str, location: Location | None = None, hint: str | None = None) -> None:
    _handler.get()(Diagnostic("warning", message, location, hint))


def remark(message: str, location: Location | None = None) -> None:
    _handler.get()(Diagnostic("remark", message, location))
