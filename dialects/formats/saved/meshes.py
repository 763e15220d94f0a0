"""The meshes and placements of a saved program, spelled as Paddle prints them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from irtool.ir.core.diagnostics import IRError

_REDUCTIONS = dict(enumerate(["SUM", "MAX", "MIN", "PRODUCT", "AVG", "ANY", "ALL"]))


def placement_text(node: Any) -> str:
    """What follows the element type in a `pd_dist.tensor`."""
    with _well_formed():
        mesh, mapping, partial = node["D"][:3]
        reductions = {int(axis): _REDUCTIONS[code] for axis, code in sorted(partial)}
        states = []
        for axis in range(len(mesh["D"][0])):
            if axis in reductions:
                states.append(f"Partial(reduce_type={reductions[axis]})")
            elif axis in mapping:
                states.append(f"Shard(dim={mapping.index(axis)})")
            else:
                states.append("Replicate()")
        parts = [f"mesh_{_mesh_text(mesh)},dims_mappings:{_list_text(mapping)}"]
        parts += [f"partial({axis},{name})" for axis, name in reductions.items()]
        return ", ".join([*parts, f"placements:[{', '.join(states)}]"])


def op_placements_text(parts: list[Any]) -> str:
    """An op's `op_dist_attr`."""
    with _well_formed():
        mesh, operands, results, chunk = parts[:4]
        entries = [f"mesh:{{{_mesh_text(mesh)}}}"]
        entries += [f"operand({i}):{_value_text(node)}" for i, node in enumerate(operands)]
        entries += [f"result({i}):{_value_text(node)}" for i, node in enumerate(results)]
        return "{" + ",".join([*entries, f"chunk_id:{int(chunk)}"]) + "}"


def _value_text(node: Any) -> str:
    if node and node["#"] == "0.a_array":
        return "[" + ",".join(map(_tensor_text, node["D"])) + "]"
    return _tensor_text(node)


def _tensor_text(node: Any) -> str:
    return f"{{{placement_text(node)}}}" if node and node["#"] == "4.a_tensor_dist" else "{null}"


def _mesh_text(node: Any) -> str:
    shape, processes = node["D"][:2]
    return f"shape:{_list_text(shape)},process_ids:{_list_text(processes)}"


def _list_text(numbers: Any) -> str:
    return "[" + ",".join(f"{number:d}" for number in numbers) + "]"


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise IRError("malformed: this is not a placement on a mesh") from None
