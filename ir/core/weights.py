"""A program's weights, and who owns them.

Weights have one owner. That is the program, until a layer trains the tensors that they were copied
from. From then on it is those tensors, and reading a weight gives its present value. A program
that computes new weights from old ones takes all of them back, so that old and new never mix.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import attrs

from irtool.ir.core.signature import Array


@attrs.define(eq=False)
class Link:
    """The live tensors that weights were copied from. A program's clones share its link."""

    tensors: Mapping[str, Any]
    read: Callable[[Any], Array]  # a copy of a tensor's data
    arrays: dict[str, Array]  # the latest copies
    followed: bool = False  # whether the tensors own the weights

    def present(self, name: str) -> Array:
        if self.followed:
            data, last = self.read(self.tensors[name]), self.arrays[name]
            if data.shape != last.shape or data.tobytes() != last.tobytes():
                self.arrays[name] = data
        return self.arrays[name]


class Weights(MutableMapping[str, Array]):
    """Arrays by name, as in a dict."""

    def __init__(self, arrays: Mapping[str, Array] | None = None) -> None:
        self._entries: dict[str, Array | Link] = {}
        self._read: set[str] = set()  # what has been handed out, and so may have been computed with
        self.link: Link | None = None
        self.derived = False  # whether some were computed from others
        if isinstance(arrays, Weights):
            self._entries.update(arrays._entries)
            self.link, self.derived = arrays.link, arrays.derived
            self.lineage: int = arrays.lineage
        else:
            self._entries.update(arrays or {})
            self.lineage = int.from_bytes(os.urandom(16))  # the same in all copies

    @classmethod
    def linked_to(cls, tensors: Mapping[str, Any], read: Callable[[Any], Array]) -> "Weights":
        weights = cls()
        weights.link = Link(tensors, read, {name: read(data) for name, data in tensors.items()})
        weights._entries.update(dict.fromkeys(tensors, weights.link))
        return weights

    @property
    def tensors(self) -> dict[str, Any]:
        """The live tensor of each weight that has one."""
        entries = self._entries.items()
        return {name: link.tensors[name] for name, link in entries if isinstance(link, Link)}

    def present(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        """All weights, or those among `names`, for a reader that makes no new weight of them."""
        names = self._entries if names is None else filter(self._entries.__contains__, names)
        return {name: self._present(name) for name in names}

    def _present(self, name: str) -> Array:
        entry = self._entries[name]
        return entry.present(name) if isinstance(entry, Link) else entry

    def take_over(self) -> None:
        """Keep the present values, and follow no tensor any more."""
        self._entries.update(self.present())
        self.derived = True

    def take_over_if_consumed(self, is_used: Callable[[str], bool]) -> None:
        """A weight that was read and is no longer used has gone into something else."""
        if not all(map(is_used, self._read)):
            self.take_over()
        self._read.clear()

    def replaced_by(self, arrays: Mapping[str, Array]) -> "Weights":
        """Weights with these arrays. Those that came from here keep their links."""
        kept = {name for name, array in arrays.items() if self._holds(name, array)}
        if not kept:
            return Weights(arrays)
        weights = Weights(self)
        weights._entries = {
            name: self._entries[name] if name in kept else arrays[name] for name in arrays
        }
        if len(kept) < len(arrays):
            weights.take_over()
        return weights

    def _holds(self, name: str, array: Array) -> bool:
        entry = self._entries.get(name)
        return (entry.arrays[name] if isinstance(entry, Link) else entry) is array

    def __getitem__(self, name: str) -> Array:
        array = self._present(name)
        self._read.add(name)
        return array

    def __setitem__(self, name: str, array: Array) -> None:
        if self._read:
            self.take_over()
            self._read.clear()
        self._entries[name] = array

    def __delitem__(self, name: str) -> None:
        del self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}

    def __ror__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**other, **self}

    def __repr__(self) -> str:
        return repr(self.present())

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a deep copy has the present values, and no link."""
        return Weights, (self.present(),)

    def copy(self) -> "Weights":
        return Weights(self)
