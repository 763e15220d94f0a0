"""The process of one rank: `python rank_child.py SETTINGS`, where SETTINGS is JSON.

It joins its rings. Then, for each line of its input, it runs the job in the folder which that
names, and writes a byte to the descriptor `done`. It ends at the end of its input.
"""

import json
import os
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np

STEPS = "steps.json"  # see ring_steps.py


def _store(settings: dict[str, Any]) -> Any:
    from paddle.base import core

    if settings["store"] is None:  # under paddle.distributed.launch
        return core.create_or_get_global_tcp_store()
    host, port = settings["store"]
    return core.TCPStore(host, port, is_master=False, world_size=settings["count"])


def _join_rings(store: Any, rings: list[list[int]]) -> dict[int, Any]:
    """Gives the process groups. Ring 0 is the executor's, and needs none."""
    from paddle.base import core

    groups = {}
    for ring_id, position, size in rings:
        if ring_id == 0:
            core.CommContextManager.create_gloo_comm_context(store, "0", position, size)
        else:
            groups[ring_id] = core.ProcessGroupGloo.create(store, position, size, ring_id)
    return groups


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
    store = _store(settings)
    groups = _join_rings(store, settings["rings"])
    paddle.enable_static()
    for line in sys.stdin:
        folder, seed = json.loads(line)
        paddle.seed(seed)
        _run_steps(Path(folder), child, groups)
        if settings["store"] is None:
            _collect(store, Path(folder, child["OUTPUTS"]), settings)
        os.write(settings["done"], b".")


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[1]))
    except Exception:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)  # before the other ranks can notice, and seem to have failed first
