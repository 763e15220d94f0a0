"""Definitions by name, whose modules are imported on first use.

Defining every op would take longer than a short command does. So each package of definitions has a
file `index.txt` that says which module defines which name. `make index` writes those files.
"""

import importlib
import os
import sys
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from typing import TypeVar

import attrs

from irtool.ir.core.diagnostics import nearest
from irtool.ir.core.opdef import OpDef
from irtool.ir.core.signature import Form, Operand
from irtool.ir.core.traits import Effects, Unknown

T = TypeVar("T")

INDEX_FILE = "index.txt"


class Registry(Mapping[str, T]):
    """The built-in definitions of one package, and those that plugins have added."""

    def __init__(self, package: str) -> None:
        self.package = package
        self.defined: dict[str, T] = {}
        self.homes: dict[str, str] = {}  # the module that defined each name

    @cached_property
    def index(self) -> dict[str, str]:
        """The module that defines each built-in name, relative to the package."""
        (folder,) = importlib.import_module(self.package).__path__
        with open(os.path.join(folder, INDEX_FILE), encoding="utf-8") as lines:
            return dict(map(str.split, lines))

    def add(self, name: str, definition: T) -> T:
        self._load(name)  # now, so that the built-in definition cannot replace this one later
        self.defined[name] = definition
        self.homes[name] = _running_module()
        return definition

    def is_built_in(self, name: str, definition: T) -> bool:
        home = self.homes.get(name, "")
        return self.defined.get(name) is definition and home.startswith(self.package + ".")

    def is_defining(self) -> bool:
        """Is it a built-in module whose definitions are running, and not a plugin?"""
        return _running_module().startswith(self.package + ".")

    def _load(self, name: str) -> None:
        if name not in self.defined and name in self.index:
            importlib.import_module(f"{self.package}.{self.index[name]}")

    def __getitem__(self, name: str) -> T:
        self._load(name)
        return self.defined[name]

    def __iter__(self) -> Iterator[str]:
        for name in self.index:
            self._load(name)
        return iter(sorted(self.defined))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _running_module() -> str:
    """The innermost module whose top-level code is running."""
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


registry = Registry[OpDef]("irtool.dialects")
_unknown: dict[str, OpDef] = {}


DEFAULT_DIALECT = "pd_op"


def qualified(name: str) -> str:
    return name if "." in name else f"{DEFAULT_DIALECT}.{name}"


def register(definition: OpDef) -> OpDef:
    return registry.add(definition.name, definition)


def lookup(name: str) -> OpDef:
    """The registered op, or a stand-in that takes anything and counts as having effects."""
    definition = registry.get(name) or _unknown.get(name)
    if definition is None:
        anything = (Operand("operands", Form.ANY, optional=True),)
        definition = OpDef(
            name=name, operands=anything, variadic=True, results=None, traits=(Unknown(), Effects())
        )
        _unknown[name] = definition
    return definition


class Dialect:
    """The ops of one dialect, as attributes with their short names."""

    def __init__(self, name: str) -> None:
        self._prefix = name + "."

    def __getattr__(self, name: str) -> OpDef:
        if name.startswith("_"):
            raise AttributeError(name)
        full = self._prefix + name
        definition = registry.defined.get(full) or registry.get(full)
        if definition is None:
            raise AttributeError(f"there is no op {full}: {nearest(name, dir(self))}")
        return definition

    def __dir__(self) -> list[str]:
        names = {*registry.index, *registry.defined}
        return [name.removeprefix(self._prefix) for name in names if name.startswith(self._prefix)]


@cache
def stand_in(name: str, reason: str) -> OpDef:
    """Stands for a use of a registered op that irtool cannot interpret. Its `doc` is the reason."""
    return attrs.evolve(lookup(""), name=name, doc=reason)


def op_named(name: str) -> OpDef:
    """An op of any dialect, to match or to build. Building one that is unknown takes `types=`."""
    return lookup(qualified(name))
