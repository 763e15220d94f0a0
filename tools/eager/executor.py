"""Running a program on eager tensors, in Paddle's executor and in this process."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import paddle
from paddle.base import core

from irtool.dialects import builtin, pd
from irtool.dialects.formats.saved.lowering import lower
from irtool.dialects.formats.saved.writer import to_json
from irtool.ir import IRError, Value
from irtool.ir.core.diagnostics import handling
from irtool.ir.core.program import STOP_GRADIENT, Program, stop_flag
from irtool.tools.backends.paddle.bridge import number_interface, output_key, reason_in
from irtool.tools.backends.paddle.executor import deserialized, ops_in_order
from irtool.tools.eager.calls import Tensor


def inline_py_layers(program: Program) -> None:
    """Replace each `pylayer` by the ops of its forward function.

    Paddle does not differentiate those, so a `detach` or a `no_grad` among them cuts nothing.
    """
    for op in [op for op in program.walk() if op.definition is pd.pylayer]:
        assert op.block is not None
        stopped = all(map(stop_flag, op.results))
        for inner in op.regions[0].walk():
            if STOP_GRADIENT in inner.attributes:
                flags = [stopped or not result.type.differentiable for result in inner.results]
                inner.set_attribute(STOP_GRADIENT, tuple(flags))
        *body, end = op.regions[0]
        for inner in body:
            op.block.insert(inner, op)
        op.replace(end.operands)


def _kept_in_scope(key: str, value: Value, _: int) -> Value:
    """Only a persistable variable is in the scope that the executor was given."""
    copy = pd.assign(value)
    assert copy.op is not None
    copy.op.set_attribute("persistable", (True,))
    builtin.shadow_output.all(copy, output_name=key)
    return copy


class Executable:
    """A program without in-place ops. Every input is fed, the weights too.

    `paddle.static.Executor` needs static mode, which no other thread would survive. And it fetches
    to the host. So this drives the interpreter behind it, and reads the outputs from its scope.
    """

    def __init__(self, program: Program, place: Any = None) -> None:
        program = program.clone()
        program.weights = {}
        self._location = program.location
        with handling(lambda _: None):  # remarks on repairs
            lower(program, keep_cuts=False)
        inputs, outputs = number_interface(program, fetch=_kept_in_scope)
        declared = program.inputs
        self._feeds = {key: (name, declared[key].dtype) for key, name in inputs.items()}
        self._outputs = {output_key(position): name for position, name in enumerate(outputs)}
        self._scope, self._lock = paddle.static.Scope(), threading.Lock()
        job, where = core.Job("default"), core.Place()
        job.set_skip_gc_vars(set(self._outputs))
        self._place = place or paddle.framework._current_expected_place()
        where.set_place(self._place)
        with self._failures_explained():
            self._program = deserialized(to_json(program))
            self._plan = core.Plan([job], {"default": self._program})
            self._executor = core.StandaloneExecutor(where, self._plan, self._scope)
        self._has_run = False

    @contextmanager
    def _failures_explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = reason_in(f"{type(error).__name__}: {error}")
            raise IRError(f"Paddle failed: {reason}", self._location) from error

    def __call__(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The outputs that Paddle computed. An input that is missing is an empty tensor.

        That is for results that only some kernels fill, such as the space that batch norm reserves.
        """
        with self._lock:
            for key, (name, dtype) in self._feeds.items():
                given = tensors[name] if name in tensors else paddle.empty([0], dtype.name)
                dense = given.detach().contiguous()  # `get_tensor` does not keep it alive
                core.set_feed_variable(self._scope, dense.get_tensor(), key, 0)
            # The order of the ops is settled in the first run.
            with self._failures_explained(), nullcontext() if self._has_run else ops_in_order():
                self._executor.run(list(self._feeds), False)
            self._has_run = True
            results = {name: self._take(key) for key, name in self._outputs.items()}
        return {name: tensor for name, tensor in results.items() if tensor is not None}

    def _take(self, key: str) -> Tensor | None:
        """The variable gives up its memory, or the next run would write there."""
        held = self._scope.find_var(key).get_tensor()
        if not held._is_initialized() and 0 not in held.shape():
            return None
        tensor = paddle.Tensor(held, place=self._place)
        held._clear()
        return tensor
