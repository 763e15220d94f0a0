"""The state of `auto_cast`, which decides the result of a call beside its arguments."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import paddle


class AutoCast(NamedTuple):
    level: Any
    dtype: str
    promotes: bool
    lists: tuple[set[str], set[str]]  # the white and the black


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
