"""Which node a tensor is now.

A tensor is read again at each use, since Paddle has writes that no function shows. Views are found
by the addresses of their elements.
"""

import ctypes
import sys
import weakref
import zlib
from collections.abc import Callable
from typing import NamedTuple

import attrs
import numpy as np

from irtool.ir import Array
from irtool.tools.eager.calls import Tensor
from irtool.tools.eager.recording.graph import Memory, Node, Site, Step, Use, Write
from irtool.tools.eager.recording.spool import Spool, as_bytes
from irtool.tools.eager.state import to_array


class Layout(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    dtype: np.dtype[np.generic]

    @classmethod
    def of(cls, tensor: Tensor, array: Array) -> "Layout":
        if not (array.size and tensor.is_dense()):
            return cls(0, array.shape, (0,) * array.ndim, array.dtype)
        return cls(tensor.data_ptr(), array.shape, tuple(tensor.strides), array.dtype)

    @property
    def extent(self) -> tuple[int, int]:
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides)]
        below, above = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        size = self.dtype.itemsize
        return self.address + below * size, self.address + (above + 1) * size

    def meets(self, other: "Layout") -> bool:
        if not (self.address and other.address):
            return False
        (start, end), (other_start, other_end) = self.extent, other.extent
        return start < other_end and other_start < end

    def addresses(self) -> Array:
        indices = np.indices(self.shape, sparse=True)
        offsets = sum(index * stride for index, stride in zip(indices, self.strides))
        return np.ravel(self.address + offsets * self.dtype.itemsize)


@attrs.define(eq=False)
class Entry:
    """What is known of one tensor object."""

    node: Node
    layout: Layout
    checksum: int
    writes_seen: int = 0
    is_attached: bool = False  # its gradient goes to a hooked node
    gradient_node: int | None = None  # the address of that in Paddle's graph

    def equals(self, other: "Entry") -> bool:
        return (self.layout, self.checksum) == (other.layout, other.checksum)


class _Written(NamedTuple):
    node: Node
    layout: Layout
    site: Site
    is_hidden: bool  # as batch norm's to its statistics, which passes no gradient

    @property
    def use(self) -> Use:
        return Use(self.node, cut=self.site if self.is_hidden else None)


class Tracker:
    def __init__(self, add: Callable[[Step], None], site: Callable[[], Site]) -> None:
        self._add, self._site = add, site
        self._spool = Spool()
        self._entries: dict[int, tuple[weakref.ref[Tensor], Entry]] = {}
        self._by_layout: dict[Layout, list[int]] = {}
        self.lent: list[Entry] = []  # a PyLayer's operands, of which Paddle may hand it copies

    def node_for(self, array: Array) -> Node:
        return Node(array.shape, array.dtype, self._spool.keep(array))

    def known(self, tensor: Tensor) -> Entry | None:
        found = self._entries.get(id(tensor))
        return found[1] if found else None

    def living(self) -> dict[int, Node]:
        return {key: entry.node for key, (_, entry) in self._entries.copy().items()}

    def present(self, tensor: Tensor) -> Entry:
        """With every write to its memory so far."""
        array = to_array(tensor)
        layout, checksum = Layout.of(tensor, array), zlib.crc32(as_bytes(array))
        entry = self.known(tensor)
        if entry is None:
            twin = self._twin(tensor, layout, checksum)
            node = twin.node if twin else self.node_for(array)
            entry = self._bind(tensor, Entry(node, layout, checksum), node.memory)
            if twin and twin.is_attached:
                entry.gradient_node = twin.gradient_node
                entry.is_attached = twin in self.lent or gradient_node(tensor) == twin.gradient_node
            return entry
        self._catch_up(entry)
        if (entry.checksum, entry.layout[1::2]) != (checksum, layout[1::2]):
            self.overwrite(entry, Use(self.node_for(array)), self._site())
        entry.layout, entry.checksum = layout, checksum
        return entry

    def made(self, tensor: Tensor, operands: list[Entry]) -> tuple[Entry, Entry | None]:
        """An entry for a result that is not yet bound, and the operand whose memory it shares."""
        array = to_array(tensor)
        layout, checksum = Layout.of(tensor, array), zlib.crc32(as_bytes(array))
        sharing = [entry for entry in operands if entry.layout.meets(layout)]
        shared = next((e for e in sharing if e.layout == layout), sharing[0] if sharing else None)
        if (
            shared
            and shared.checksum == checksum
            and shared.node.load
            and _same_size(shared, array)
        ):
            load = shared.node.load
            node = Node(array.shape, array.dtype, lambda: load().reshape(layout.shape))
        else:
            node = self.node_for(array)
        node.memory = shared.node.memory if shared else Memory(node)
        return Entry(node, layout, checksum), shared

    def bind(self, tensor: Tensor, entry: Entry) -> None:
        self._bind(tensor, entry, entry.node.memory)

    def wrote(self, entry: Entry, site: Site, is_hidden: bool) -> None:
        """The other tensors in this memory get the write when they are next used."""
        assert entry.node.memory is not None
        entry.node.memory.writes.append(_Written(entry.node, entry.layout, site, is_hidden))

    def overwrite(self, entry: Entry, data: Use, site: Site) -> None:
        """The tensor has new data, and autograd goes on as before."""
        result = Node(data.node.shape, data.node.dtype, data.node.load, memory=entry.node.memory)
        self._write(entry, Write(uses=[Use(entry.node), data], site=site), result)

    def _write(self, entry: Entry, step: Write, result: Node) -> None:
        result.name = entry.node.name
        step.gives([result])
        self._add(step)
        entry.node = result

    def _bind(self, tensor: Tensor, entry: Entry, memory: Memory | None) -> Entry:
        entry.node.memory = memory or Memory(entry.node)
        entry.writes_seen = len(entry.node.memory.writes)
        key, entries = id(tensor), self._entries
        entries[key] = weakref.ref(tensor, lambda _: entries.pop(key, None)), entry
        self._by_layout.setdefault(entry.layout, []).append(key)
        return entry

    def _twin(self, tensor: Tensor, layout: Layout, checksum: int) -> Entry | None:
        """A living tensor that this is another object for, as each access to `.grad` makes."""
        for entry in self.lent:
            if (entry.checksum, entry.layout[1::2]) == (checksum, layout[1::2]):
                if entry.layout.address == layout.address or entry.layout.strides != layout.strides:
                    return entry
        keys = self._by_layout.get(layout, []) if layout.address else []
        keys[:] = [key for key in dict.fromkeys(keys) if key in self._entries]
        alike = [entry for key in keys if (entry := self._entries[key][1]).layout == layout]
        for entry in alike:
            self._catch_up(entry)
        alike = [entry for entry in alike if entry.checksum == checksum]
        same = (entry for entry in alike if entry.gradient_node == gradient_node(tensor))
        return next(same, alike[0] if alike else None)

    def _catch_up(self, entry: Entry) -> None:
        memory = entry.node.memory
        assert memory is not None
        for written in memory.writes[entry.writes_seen :]:
            if written.layout.meets(entry.layout) and written.layout.dtype == entry.layout.dtype:
                self._apply(written, entry)
        entry.writes_seen = len(memory.writes)

    def _apply(self, written: _Written, entry: Entry) -> None:
        if written.layout == entry.layout:
            self.overwrite(entry, written.use, written.site)
        else:
            own, theirs = entry.layout.addresses(), written.layout.addresses()
            order = np.argsort(theirs, kind="stable")
            sources = order[np.searchsorted(theirs, own, sorter=order).clip(max=order.size - 1)]
            (targets,) = np.nonzero(theirs[sources] == own)
            if not targets.size:
                return
            array = entry.node.array.copy()
            array.reshape(-1)[targets] = written.node.array.reshape(-1)[sources[targets]]
            result = self.node_for(array)
            result.memory = entry.node.memory
            uses, positions = [Use(entry.node), written.use], (targets, sources[targets])
            self._write(entry, Write(uses=uses, site=written.site, positions=positions), result)
        entry.checksum = zlib.crc32(as_bytes(entry.node.array))


def gradient_node(tensor: Tensor) -> int | None:
    """Its address.

    Each reading of `grad_fn` leaks a reference, which is given back here. It would keep the graph
    alive, and some of Paddle's higher derivatives depend on what is alive.
    """
    node = None if tensor.stop_gradient else tensor.grad_fn
    if node is None:
        return None
    references, address = sys.getrefcount(node), int(tensor.grad_fn.node_ptr())
    for _ in range(2 * (sys.getrefcount(node) - references)):
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(node))
    return address


def _same_size(entry: Entry, array: Array) -> bool:
    return entry.node.dtype == array.dtype and np.prod(entry.node.shape) == array.size
