"""Running a program on eager tensors, in Paddle's executor and in this process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import paddle
from paddle.base.dygraph.base import switch_to_static_graph

from irtool.dialects import pd
from irtool.ir import Builder, IRError, TensorType, Value
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import handling
from irtool.ir.core.program import STOP_GRADIENT, Program, input_name, output_name, stop_flag
from irtool.tools.backends.paddle.bridge import reason_in, to_paddle
from irtool.tools.eager.calls import Tensor

_IN_ORDER = "FLAGS_new_executor_sequential_run"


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


@contextmanager
def ops_in_order() -> Iterator[None]:
    """Paddle's executor reorders ops, and with them the numbers that random ops draw."""
    flags = paddle.get_flags(_IN_ORDER)
    paddle.set_flags({_IN_ORDER: True})
    try:
        yield
    finally:
        paddle.set_flags(flags)


class Executable:
    """A program without in-place ops. Every input is fed, the weights too."""

    def __init__(self, program: Program) -> None:
        program = program.clone()
        program.weights = {}
        program.mark_outputs()
        self._location = program.location
        self._feeds: dict[str, str] = {}  # Paddle sees inputs and outputs by number
        self._outputs: list[str] = []
        self._number_interface(program)
        with handling(lambda _: None):  # remarks on repairs
            self._program = to_paddle(program)
        self._executor = paddle.static.Executor(paddle.framework._current_expected_place())
        self._scope = paddle.static.Scope()

    def _number_interface(self, program: Program) -> None:
        for op in program.block:
            with Builder.before(op):
                if op.definition.input_name:
                    if op.result.uses:
                        op.result.replace_uses(self._feed(op.result))
                    op.erase()
                elif (name := output_name(op)) is not None:
                    op.replace(self._fetch(name, op.operands[0]))
        with Builder(program.block, program.block.first):
            for argument in program.block.arguments:
                if argument.uses:
                    argument.replace_uses(self._feed(argument))
        program.block.arguments = []

    def _feed(self, value: Value) -> Value:
        key = f"input_{len(self._feeds)}"
        self._feeds[key] = input_name(value) or ""
        return basis().input(key, value.type, True)

    def _fetch(self, name: str, value: Value | None) -> Value:
        assert value is not None
        if not isinstance(value.type, TensorType):
            raise IRError(f"the output '{name}' is {value.type}, not a tensor", self._location)
        position = len(self._outputs)
        self._outputs.append(name)
        return basis().output(f"output_{position}", value, position)

    def __call__(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The outputs that Paddle computed."""
        feed = {
            key: tensors[name].detach().contiguous().get_tensor()
            for key, name in self._feeds.items()
        }
        run = switch_to_static_graph(self._executor.run)
        try:
            with ops_in_order():
                results = run(self._program, feed, scope=self._scope, return_numpy=False)
        except Exception as error:
            reason = reason_in(f"{type(error).__name__}: {error}")
            raise IRError(f"Paddle failed: {reason}", self._location) from error
        return {
            name: paddle.Tensor(result).clone()  # the next run reuses the memory
            for name, result in zip(self._outputs, results, strict=True)
            if result._is_initialized() or 0 in result.shape()
        }
