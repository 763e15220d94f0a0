"""What decides the result of a call beside its arguments: `auto_cast`, and the generators."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import paddle


class AutoCast(NamedTuple):
    level: Any
    dtype: str
    promotes: bool
    lists: tuple[set[str], set[str]]  # the white and the black


class Generators(NamedTuple):
    paddle: dict[str, Any]  # by device
    python: tuple[Any, Any] | None  # its own, and NumPy's


def auto_cast_state() -> AutoCast | None:
    tracer = paddle.base.framework._dygraph_tracer()
    return None if tracer._amp_level == paddle.base.core.AmpLevel.O0 else _auto_cast_of(tracer)


def _auto_cast_of(tracer: Any) -> AutoCast:
    lists = tracer._get_amp_op_list()
    return AutoCast(tracer._amp_level, tracer._amp_dtype, tracer._use_promote, lists)


@contextmanager
def auto_cast_as(state: AutoCast | None) -> Iterator[None]:
    if state is None and auto_cast_state() is None:
        yield
        return
    tracer = paddle.base.framework._dygraph_tracer()

    def enter(new: AutoCast) -> None:
        tracer._amp_level, tracer._amp_dtype, tracer._use_promote = new[:3]
        tracer._set_amp_op_list(*new.lists)

    outer = _auto_cast_of(tracer)
    enter(state or outer._replace(level=paddle.base.core.AmpLevel.O0))
    try:
        yield
    finally:
        enter(outer)


def generator_states(with_python: bool) -> Generators:
    """On a GPU, fused dropout and flash attention take their seed and offset from the same."""
    devices = {"cpu", paddle.get_device()}
    python = (random.getstate(), np.random.get_state()) if with_python else None
    return Generators({device: paddle.get_rng_state(device) for device in devices}, python)


def set_generators(states: Generators) -> None:
    for device, state in states.paddle.items():
        paddle.set_rng_state(state, device)
    if states.python:
        random.setstate(states.python[0])
        np.random.set_state(states.python[1])
