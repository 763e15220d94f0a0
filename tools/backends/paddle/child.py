"""The process in which Paddle runs, so that it may abort: `python child.py DEVICE SEED FOLDER`.

FOLDER holds jobs, each a folder with a program and its inputs. They are done in order, and each
gains a file of outputs or of an error.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

PROGRAM, INPUTS, OUTPUTS, ERROR = "program.json", "inputs.npz", "outputs.npz", "error.txt"


def is_done(job: Path) -> bool:
    return (job / OUTPUTS).exists() or (job / ERROR).exists()


def _run(job: Path, device: str, seed: int) -> None:
    import paddle

    paddle.set_device(device)
    paddle.seed(seed)
    with np.load(job / INPUTS, allow_pickle=False) as inputs:
        save_outputs(job, execute(job / PROGRAM, dict(inputs), device))


def execute(path: Path, feed: dict[str, Any], device: str) -> dict[str, Any]:
    """The outputs that were computed, by their positions."""
    import paddle

    program = paddle.static.Program()
    paddle.base.core.deserialize_pir_program(str(path), program)
    # With no list of its own, the executor gives what the program's fetch ops hold, in their order.
    tensors = paddle.static.Executor(paddle.set_device(device)).run(
        program, feed, scope=paddle.static.Scope(), return_numpy=False
    )
    return {str(i): np.array(t) for i, t in enumerate(tensors) if _is_computed(t)}


def save_outputs(job: Path, arrays: dict[str, Any]) -> None:
    np.savez(job / "draft.npz", **arrays)
    (job / "draft.npz").replace(job / OUTPUTS)


def _is_computed(tensor: Any) -> bool:
    return bool(tensor._is_initialized() or 0 in tensor.shape())


def main(device: str, seed: str, folder: str) -> None:
    import paddle

    # The handler allocates, and so hangs once a kernel has corrupted the heap.
    paddle.disable_signal_handler()
    paddle.enable_static()
    for job in sorted(Path(folder).iterdir()):
        if not is_done(job):
            try:
                _run(job, device, int(seed))
            except Exception as error:
                (job / ERROR).write_text(f"{type(error).__name__}: {error}", "utf-8", "replace")


if __name__ == "__main__":
    main(*sys.argv[1:])
