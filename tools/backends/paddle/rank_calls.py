"""What the process of one rank does: it joins its rings, and then runs one job after another."""

import io
import json
import os
import socket
from collections.abc import Sequence
from typing import Any

import numpy as np

from irtool.tools.backends.paddle.executor import execute
from irtool.tools.backends.paddle.worker import import_paddle

Step = dict[str, Any]  # see ring_steps.py

_STORES: list[Any] = []  # a store serves only while it is referred to
_GROUPS: dict[int, Any] = {}  # by ring. Ring 0 is the executor's, and needs none.


def join_rings(
    rings: Sequence[tuple[int, int, int]], stores: Sequence[tuple[str, int]] | None
) -> None:
    """A ring is its number, this rank's position and its size. Launched ranks get no `stores`.

    Each ring has a store of its own, since all of Paddle's process groups use the same keys.
    """
    import_paddle()
    from paddle.base import core

    if not hasattr(core, "ProcessGroupGloo"):
        raise RuntimeError("this Paddle was built without gloo, through which ranks talk")
    if stores is None:
        _STORES.append(core.create_or_get_global_tcp_store())
    for ring_id, position, size in rings:
        if stores is None:
            store = _launched_store(ring_id, position, size)
        else:
            store = core.TCPStore(*stores[ring_id], is_master=False, world_size=size)
        _STORES.append(store)
        if ring_id == 0:
            core.CommContextManager.create_gloo_comm_context(store, "0", position, size)
        else:
            _GROUPS[ring_id] = core.ProcessGroupGloo.create(store, position, size, ring_id)


def _launched_store(ring_id: int, position: int, size: int) -> Any:
    """The first rank of the ring serves it, and tells the others where through the global store."""
    from paddle.base import core

    shared, key = core.create_or_get_global_tcp_store(), f"irtool/ring/{ring_id}"
    if position == 0:
        host = os.environ["PADDLE_CURRENT_ENDPOINT"].rpartition(":")[0]
        with socket.create_server((host, 0)) as free:
            address = [host, free.getsockname()[1]]
        shared.set(key, json.dumps(address))
    host, port = json.loads(shared.get(key))
    return core.TCPStore(host, port, is_master=position == 0, world_size=size)


def _call(step: Step, array: Any, group: Any) -> Any:
    import paddle

    with paddle.base.dygraph.guard(paddle.CPUPlace()):
        tensor = paddle.to_tensor(array)
        if step["call"] == "all_gather":
            shape = [step["nranks"] * len(array), *array.shape[1:]]
            tensor, own = paddle.empty(shape, tensor.dtype), tensor
            group.all_gather(tensor, own, True).wait()
        elif step["call"] == "broadcast":
            group.broadcast(tensor, step["root"], True).wait()
        else:
            kinds = paddle.base.core.ReduceOp
            kind = (kinds.SUM, kinds.MAX, kinds.MIN, kinds.PRODUCT)[step["reduce_type"]]
            group.all_reduce(tensor, kind, True).wait()
        return tensor.numpy()


def run_steps(
    steps: Sequence[Step], inputs: dict[str, Any], outputs: Sequence[str], seed: int
) -> list[Any]:
    import paddle

    paddle.seed(seed)
    values = dict(inputs)
    for step in steps:
        if "call" in step:
            found = [_call(step, values[step["reads"][0]], _GROUPS[step["ring_id"]])]
        else:
            found = execute(step["program"], {name: values[name] for name in step["reads"]}, "cpu")
        values |= {name: array for name, array in zip(step["writes"], found) if array is not None}
    return [values.get(name) for name in outputs]


def collect(outputs: list[Any], position: int, count: int) -> list[list[Any]]:
    """The first launched rank gets the outputs of all, through the store. The others get none."""
    from paddle.base import core

    store: Any = core.create_or_get_global_tcp_store()
    if position:
        store.set(f"irtool/{position}", _packed(outputs))
        return []
    return [outputs, *(_unpacked(store.get(f"irtool/{other}")) for other in range(1, count))]


def _packed(outputs: list[Any]) -> bytes:
    """Not as a pickle, since it crosses the network."""
    arrays = {str(index): array for index, array in enumerate(outputs) if array is not None}
    np.savez(file := io.BytesIO(), count=len(outputs), **arrays)
    return file.getvalue()


def _unpacked(data: bytes) -> list[Any]:
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        return [arrays.get(str(index)) for index in range(arrays["count"])]
