"""The process of one rank: `python rank_child.py SETTINGS`, where SETTINGS is JSON.

It joins its rings. Then, for each line of its input, it runs the job in the folder which that
names, and writes a byte to the descriptor `done`. It ends at the end of its input.
"""

import json
import os
import runpy
import socket
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np

STEPS = "steps.json"  # see ring_steps.py
_STORES: list[Any] = []  # a store serves only while it is referred to


def _join_rings(settings: dict[str, Any]) -> dict[int, Any]:
    """Gives the process groups. Ring 0 is the executor's, and needs none.

    Each ring has a store of its own, since all of Paddle's process groups use the same keys.
    """
    from paddle.base import core

    groups = {}
    for ring_id, position, size in settings["rings"]:
        if settings["stores"] is None:
            store = _launched_store(ring_id, position, size)
        else:
            host, port = settings["stores"][ring_id]
            store = core.TCPStore(host, port, is_master=False, world_size=size)
        _STORES.append(store)
        if ring_id == 0:
            core.CommContextManager.create_gloo_comm_context(store, "0", position, size)
        else:
            groups[ring_id] = core.ProcessGroupGloo.create(store, position, size, ring_id)
    return groups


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


def _call(step: dict[str, Any], array: Any, group: Any) -> Any:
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


def _run_steps(job: Path, child: dict[str, Any], groups: dict[int, Any]) -> None:
    with np.load(job / child["INPUTS"], allow_pickle=False) as inputs:
        values = dict(inputs)
    for step in json.loads((job / STEPS).read_text("utf-8")):
        if "call" in step:
            found = {"0": _call(step, values[step["reads"][0]], groups[step["ring_id"]])}
        else:
            feed = {name: values[name] for name in step["reads"]}
            found = child["execute"](job / step["program"], feed, "cpu")
        values |= {name: found[str(i)] for i, name in enumerate(step["writes"]) if str(i) in found}
    outputs = {name: array for name, array in values.items() if name.startswith("output_")}
    child["save_outputs"](job, {name.removeprefix("output_"): x for name, x in outputs.items()})


def _collect(store: Any, outputs: Path, settings: dict[str, Any]) -> None:
    """With no folder in common, the first rank gets the others' outputs through the store."""
    if settings["position"]:
        store.set(f"irtool/{settings['position']}", outputs.read_bytes())
    else:
        for position in range(1, settings["count"]):
            outputs.with_name(f"{position}.npz").write_bytes(store.get(f"irtool/{position}"))


def main(settings: dict[str, Any]) -> None:
    import paddle

    child = runpy.run_path(str(Path(__file__).with_name("child.py")))
    paddle.disable_signal_handler()
    is_launched = settings["stores"] is None
    shared = paddle.base.core.create_or_get_global_tcp_store() if is_launched else None
    groups = _join_rings(settings)
    paddle.enable_static()
    for line in sys.stdin:
        folder, seed = json.loads(line)
        paddle.seed(seed)
        _run_steps(Path(folder), child, groups)
        if is_launched:
            _collect(shared, Path(folder, child["OUTPUTS"]), settings)
        os.write(settings["done"], b".")


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[1]))
    except Exception:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)  # before the other ranks can notice, and seem to have failed first
