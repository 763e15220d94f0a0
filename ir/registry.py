"""A table of definitions that imports the modules which make them only as far as it must."""

import importlib
import os
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")


class Registry(Mapping[str, T]):
    """Defining every op would be a third of the time of a short command."""

    def __init__(self) -> None:
        self.defined: dict[str, T] = {}
        self._deferred: deque[str] = deque()
        self._depth = 0  # of deferred imports that are under way
        self._lock = threading.RLock()

    def defer(self, package: str, folder: str, first: Sequence[str] = ()) -> None:
        """Import a package's modules on demand: `first` in that order, and then the rest."""
        files = sorted(name[:-3] for name in os.listdir(folder) if name.endswith(".py") and name != "__init__.py")
        self._deferred += (f"{package}.{name}" for name in dict.fromkeys([*first, *files]))

    def add(self, name: str, definition: T) -> T:
        if not (self._depth and name in self.defined):  # a deferred module must not undo a plugin
            self.defined[name] = definition
        return definition

    def load(self, until: str | None = None) -> None:
        with self._lock:
            while self._deferred and until not in self.defined:
                self._depth += 1
                try:
                    importlib.import_module(self._deferred.popleft())
                finally:
                    self._depth -= 1

    def __getitem__(self, name: str) -> T:
        if name not in self.defined:
            self.load(name)
        return self.defined[name]

    def __iter__(self) -> Iterator[str]:
        self.load()
        return iter(list(self.defined))

    def __len__(self) -> int:
        self.load()
        return len(self.defined)
