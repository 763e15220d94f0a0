"""The process that serves Paddle Inference: `python inference_child.py TIMEOUT`.

Each line of standard input is a request in JSON: a folder with a model and its inputs, and the
settings of the predictor. The folder gains Paddle's log, and a file of outputs or of an error.

Each request runs in a fork of this process, which has imported Paddle once. So a run may abort, and
never sees what another has left in oneDNN's caches or on the heap. The reply is a line with the
fork's exit code, or `null` if it took too long.
"""

import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path
from typing import Any

import numpy as np

MODEL, WEIGHTS, INPUTS = "model.json", "model.pdiparams", "inputs.npz"
OUTPUTS, ERROR, LOG, OPTIMIZED = "outputs.npz", "error.txt", "log.txt", "_optimized.json"


def _predict(
    folder: Path, onednn: bool, passes: list[str] | None, deleted: list[str], keep: bool
) -> None:
    from paddle import inference

    config = inference.Config(str(folder / MODEL), str(folder / WEIGHTS))
    config.disable_gpu()
    if onednn:
        config.enable_onednn()
    else:
        config.disable_onednn()
    if passes is not None:
        config.enable_custom_passes(passes, True)
    for name in deleted:
        config.delete_pass(name)
    if keep:
        config.enable_save_optim_model(True)
        config.set_optim_cache_dir(str(folder))
    predictor = inference.create_predictor(config)
    with np.load(folder / INPUTS, allow_pickle=False) as inputs:
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(inputs[name])
    predictor.run()
    outputs: dict[str, Any] = {
        name: predictor.get_output_handle(name).copy_to_cpu()
        for name in predictor.get_output_names()
    }
    np.savez(folder / OUTPUTS, **outputs)


def _run(folder: Path, settings: dict[str, Any]) -> None:
    import paddle

    paddle.disable_signal_handler()  # it allocates, and so hangs on a corrupted heap
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with open(folder / LOG, "wb") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    try:
        _predict(folder, **settings)
    except Exception as error:
        (folder / ERROR).write_text(f"{type(error).__name__}: {error}", "utf-8", "replace")


def main(timeout: float) -> None:
    replies = os.dup(1)
    os.dup2(2, 1)
    import paddle.inference  # noqa: F401 - once, for all the forks

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # which ends a running fork too
    for line in sys.stdin:
        request = json.loads(line)
        folder = Path(request.pop("folder"))
        fork = multiprocessing.Process(target=_run, args=(folder, request), daemon=True)
        fork.start()
        fork.join(timeout)
        status = fork.exitcode
        fork.kill()
        fork.join()
        os.write(replies, json.dumps(status).encode() + b"\n")


if __name__ == "__main__":
    main(float(sys.argv[1]))
