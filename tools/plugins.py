"""Loading plugins: modules that define ops, rules and passes as they are imported."""

import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from irtool.ir.core.diagnostics import IRError, Location, Source, whole_file
from irtool.ir.ops.registry import Registry, registry
from irtool.ir.ops.tables import rules_restored
from irtool.passes import pipeline

GROUP = "irtool.plugins"
_FAILURES = (Exception, SystemExit)  # a plugin that exits with 0 must not pass for a check that did


def load_plugin(path: str | Path) -> None:
    """Run a Python file as a plugin."""
    file = Path(path).absolute()
    if not file.is_file():
        raise IRError("there is no such Python file", whole_file(path))
    module = ModuleType(f"irtool_plugin_{file.stem}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except _FAILURES as error:
        raise IRError(
            f"the plugin does not load: {describe(error)}", place_of(error) or whole_file(path)
        ) from error


@contextmanager
def definitions_restored() -> Iterator[None]:
    """Afterwards, forget the ops, rules and passes that were defined inside."""
    registries: list[Registry[Any]] = [registry, pipeline.registry]
    saved = [(dict(r), dict(r.homes)) for r in registries]  # this loads all built-in ones
    try:
        with rules_restored():
            yield
    finally:
        for definitions, before in zip(registries, saved):
            definitions.defined, definitions.homes = before


@cache
def load_installed_plugins() -> None:
    """Import the modules that installed packages list as entry points of `irtool.plugins`."""
    # importlib.metadata is slow to import, so first see whether any package names the group.
    listings = (
        file for folder in sys.path for file in Path(folder).glob("*-info/entry_points.txt")
    )
    if not any(GROUP.encode() in file.read_bytes() for file in listings):
        return
    from importlib.metadata import entry_points

    for entry in entry_points(group=GROUP):
        try:
            entry.load()
        except _FAILURES as error:
            raise IRError(
                f"the plugin '{entry.name}' does not load: {describe(error)}", place_of(error)
            ) from error


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"


def place_of(error: BaseException) -> Location | None:
    """The innermost line of a traceback that is the user's own, and not irtool's or a library's."""
    frames = [
        (frame.f_code.co_filename, line, frame.f_globals.get("__name__", ""))
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    places = [
        (file, line)
        for file, line, module in frames
        if module.split(".")[0] not in ("irtool", "numpy", "importlib", "contextlib")
    ]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno or 0))
    for file, line in reversed(places):
        if Path(file).is_file():
            linecache.checkcache(file)
            source = Source(file, "".join(linecache.getlines(file)))
            text = source.lines[line - 1] if 0 < line <= len(source.lines) else ""
            return Location(source, line, len(text) - len(text.lstrip()) + 1)
    return None
