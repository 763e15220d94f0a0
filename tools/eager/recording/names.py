"""The names that users know their layers and weights by."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from irtool.tools.eager.calls import unused
from irtool.tools.eager.recording.graph import Recording


class Names:
    """A layer that is called from outside all known ones is a root, and names its sublayers."""

    def __init__(self, layers: Mapping[str, Any]) -> None:
        self._paths: dict[Any, str] = {layer: path for path, layer in layers.items()}
        self._open: list[Any] = []

    @contextmanager
    def inside(self, layer: Any) -> Iterator[None]:
        if layer not in self._paths:
            self._add_root(layer)
        self._open.append(layer)
        try:
            yield
        finally:
            self._open.pop()

    def _add_root(self, root: Any) -> None:
        """The first that has weights goes without a name, as in its `state_dict`."""
        taken = set(self._paths.values())
        prefix = "" if root.parameters() and "" not in taken else unused(type(root).__name__, taken)
        for path, layer in root.named_sublayers(prefix, include_self=True):
            self._paths.setdefault(layer, path)

    @property
    def layer(self) -> str | None:
        """The innermost that is running."""
        if not self._open:
            return None
        path, kind = self._paths[self._open[-1]], type(self._open[-1]).__name__
        return f"the layer {kind}" if path in ("", kind) else f"the sublayer '{path}' ({kind})"

    def give(self, recording: Recording) -> None:
        """Hand over the layers, and name the weights."""
        recording.layers = list(self._paths)
        names: dict[int, str] = {}
        for layer, path in self._paths.items():
            for key, tensor in (*layer._parameters.items(), *layer._buffers.items()):
                names.setdefault(id(tensor), f"{path}.{key}" if path else key)
        for node, tensor in (recording.weights | recording.leaves).items():
            if node.name is None and (node in recording.weights or id(tensor) in names):
                node.name = names.get(id(tensor), tensor.name)
