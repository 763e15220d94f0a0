"""Paddle's executor, as a worker's process calls it."""

import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from irtool.dialects.paddle.versions import serialize

_SETTING_FLAGS = threading.RLock()
_IN_ORDER = "FLAGS_new_executor_sequential_run"


def run_seeded(
    text: str, feed: Mapping[str, Any], device: str, seed: int, in_order: bool
) -> list[Any]:
    import paddle

    paddle.set_device(device)
    paddle.seed(seed)
    with ops_in_order() if in_order else nullcontext():
        return execute(text, feed, device)


@contextmanager
def ops_in_order() -> Iterator[None]:
    """Paddle's executor reorders ops, and with them writes and the numbers that are drawn."""
    import paddle

    with _SETTING_FLAGS:
        flags = paddle.get_flags(_IN_ORDER)
        paddle.set_flags({_IN_ORDER: True})
        try:
            yield
        finally:
            paddle.set_flags(flags)


def execute(text: str, feed: Mapping[str, Any], device: str) -> list[Any]:
    """The outputs of a saved program, in order. One that was not computed is None."""
    import paddle

    with static_mode():
        # With no list of its own, the executor gives what the program's fetch ops hold.
        tensors = paddle.static.Executor(paddle.set_device(device)).run(
            deserialized(text), dict(feed), scope=paddle.static.Scope(), return_numpy=False
        )
    return [np.array(tensor) if _is_computed(tensor) else None for tensor in tensors]


def _is_computed(tensor: Any) -> bool:
    return bool(tensor._is_initialized() or 0 in tensor.shape())


@contextmanager
def static_mode() -> Iterator[None]:
    """A worker is in eager mode between calls."""
    import paddle

    paddle.enable_static()
    try:
        yield
    finally:
        paddle.disable_static()


def deserialized(text: str) -> Any:
    import paddle

    program = paddle.pir.Program()
    with tempfile.TemporaryDirectory(prefix="irtool-") as folder:
        path = Path(folder, "program.json")
        path.write_text(text, "utf-8")
        paddle.base.core.deserialize_pir_program(str(path), program)
    return program


def serialized(program: Any) -> str:
    with tempfile.TemporaryDirectory(prefix="irtool-") as folder:
        serialize(program, path := Path(folder, "program.json"))
        return path.read_text("utf-8")
