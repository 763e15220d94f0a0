"""Tracing what steers the gradient in eager mode, and what Paddle's translator loses of it.

That is `no_grad`, assignments to `stop_gradient`, PyLayers and hooks. Paddle stamps each new op
with a number, its `chunk_id`. `Steering` sets that number to say what an op is for, and `marks.py`
turns the marked ops into cuts and custom gradients.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from typing import Any

import paddle
from paddle.base.libpaddle import pir

from irtool.tools.eager import patches
from irtool.tools.eager.patches import as_value

Traced = Any  # a value of Paddle's program


class Mark(IntEnum):
    NONE = -1  # Paddle's default
    NO_GRAD = 0
    FORWARD = 1  # it is part of a PyLayer's forward function
    COPY = 2  # an `assign` that gives a PyLayer's input or output a name of its own
    STOP = 3  # an `assign` whose operand has `stop_gradient` from here on
    RESUME = 4  # and one whose operand no longer has it
    HOOK = 5  # a carrier, whose result stands for its input everywhere
    RULE = 6  # any other carrier


MARKS = 8
"""A carrier whose rule could not be traced has `MARKS * n` added, for the n-th such failure."""


class Steering:
    """A carrier is a `pylayer` op whose operands are n outputs, and then inputs.

    Its region yields stand-ins for the outputs and their cotangents, and then the inputs'
    gradients. The code goes on with its first n results.
    """

    def __init__(self, translate: Callable[[Any], Any]) -> None:
        self.failures: list[str] = []  # why rules could not be traced
        self._translate = translate
        self._fixed: Mark | None = None  # while set, the grad mode does not choose the mark

    @contextmanager
    def traced(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(pir.set_chunk_id, pir.get_chunk_id())
            stack.enter_context(patches.grad_mode_watched(self._choose_mark))
            stack.enter_context(patches.flags_watched(self._note_flag))
            stack.enter_context(patches.hooks_registered_by(self._register_hook))
            stack.enter_context(patches.py_layers_applied_by(self._apply))
            stack.enter_context(patches.constants_detached())
            self._choose_mark()
            yield

    def _choose_mark(self) -> None:
        by_mode = Mark.NONE if paddle.is_grad_enabled() else Mark.NO_GRAD
        pir.set_chunk_id(int(by_mode if self._fixed is None else self._fixed))

    @contextmanager
    def _marking(self, mark: Mark) -> Iterator[None]:
        outer, self._fixed = self._fixed, mark
        self._choose_mark()
        try:
            yield
        finally:
            self._fixed = outer
            self._choose_mark()

    def _copy(self, value: Traced, mark: Mark = Mark.COPY) -> Traced:
        with self._marking(mark):
            return paddle._C_ops.assign(value)

    def _note_flag(self, tensor: Any, stop: bool) -> None:
        if self._fixed is None and not paddle.in_dynamic_mode():
            if _is_float(value := as_value(tensor)):
                self._copy(value, Mark.STOP if stop else Mark.RESUME)

    def _register_hook(self, value: Traced, hook: Callable[[Traced], Any]) -> None:
        def rule(cotangents: list[Traced]) -> list[Traced]:
            changed = self._translate(hook)(cotangents[0])
            return [cotangents[0] if changed is None else changed]

        if self._fixed is None and _is_float(value):
            self._carry([self._copy(value)], [value], rule, Mark.HOOK, "a hook")

    def _apply(self, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        """As `PyLayer.apply` in eager mode."""
        args, kwargs = paddle.utils.map_structure(as_value, (args, kwargs))
        context, forward = _Context(), self._translate(cls.forward)
        if self._fixed is not None or not paddle.is_grad_enabled():
            with paddle.no_grad():
                return forward(context, *args, **kwargs)
        groups = [group for group in map(_tensors_in, [*args, *kwargs.values()]) if group]
        given = [value for group in groups for value in group]
        inputs = list(map(self._copy, given))  # the function may overwrite them
        with self._marking(Mark.FORWARD), paddle.no_grad():
            returned = paddle.utils.map_structure(as_value, forward(context, *args, **kwargs))
        leaves = paddle.utils.flatten(returned)
        carried = [i for i, y in enumerate(leaves) if _is_float(y) and not _among(y, context.fixed)]

        def rule(cotangents: list[Traced]) -> list[Traced]:
            own = dict(zip(carried, cotangents))
            tensors = [(i, y) for i, y in enumerate(leaves) if isinstance(y, paddle.pir.Value)]
            given = [own[i] if i in own else paddle.zeros_like(y) for i, y in tensors]
            return _by_tensor(self._translate(cls.backward)(context, *given), groups)

        outputs = [self._copy(leaves[index]) for index in carried]
        results = self._carry(outputs, inputs, rule, Mark.RULE, f"{cls.__name__}.backward")
        passed = dict(zip(carried, results))
        for index, result in passed.items():
            y = leaves[index]
            # Eager mode takes an input that is returned for one that was overwritten.
            if _among(y, given) and not _among(y, context.apart) and not _is_leaf(y):
                passed[index] = patches.overwrite(y, result)
        return paddle.utils.pack_sequence_as(
            returned, [passed.get(index, leaf) for index, leaf in enumerate(leaves)]
        )

    def _carry(
        self,
        outputs: list[Traced],
        inputs: list[Traced],
        rule: Callable[[list[Traced]], Sequence[Traced]],
        mark: int,
        title: str,
    ) -> list[Traced]:
        if not outputs:
            return []
        try:
            op = _carrier(outputs, inputs, rule)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
            self.failures.append(f"{title} could not be traced ({reason:.200})")
            op = _carrier(outputs, inputs, lambda _: [None] * len(inputs))
            mark += MARKS * len(self.failures)
        op.chunk_id = int(mark)
        results: list[Traced] = op.results()[: len(outputs)]
        for result in results:
            result.stop_gradient = all(value.stop_gradient for value in inputs)
        return results


def _carrier(
    outputs: list[Traced], inputs: list[Traced], rule: Callable[[list[Traced]], Sequence[Traced]]
) -> Any:
    """The first stand-in, which the rule cannot name, is yielded for a gradient of None."""
    op = pir.build_pylayer_op([*outputs, *inputs])
    try:
        with op.forward_block(), paddle.enable_grad():
            stand_ins = [paddle._C_ops.assign(y) for y in outputs * 2]
            for value in stand_ins:
                value.stop_gradient = False
            found = rule(stand_ins[len(outputs) :])
            if len(found) != len(inputs):
                raise ValueError(f"it gives {len(found)} gradients for {len(inputs)} tensors")
            pir.cf_yield([*stand_ins, *(stand_ins[0] if g is None else as_value(g) for g in found)])
    except Exception:
        operation = op.as_operation()
        operation.get_parent_block().remove_op(operation)
        raise
    op.update_output()
    return op.results()[0].get_defining_op()


class _Context:
    """The `ctx` of a PyLayer. Unlike the translator's, it does all that eager mode's does."""

    def __init__(self) -> None:
        self.container: tuple[Any, ...] = ()
        self.fixed: Sequence[Traced] = ()
        self.apart: Sequence[Traced] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        self.container = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        return self.container

    def mark_non_differentiable(self, *tensors: Traced) -> None:
        self.fixed = tensors

    def mark_not_inplace(self, *tensors: Traced) -> None:
        self.apart = tensors

    def set_materialize_grads(self, _: bool) -> None:
        """A cotangent that is absent is given as zeros, which means the same."""


def _tensors_in(argument: Any) -> list[Traced]:
    """Eager mode looks into a list or a tuple, and no deeper."""
    items = argument if isinstance(argument, list | tuple) else [argument]
    return [item for item in items if isinstance(item, paddle.pir.Value)]


def _by_tensor(returned: Any, groups: list[list[Traced]]) -> list[Traced]:
    """A backward function gives one item for each argument that holds tensors."""
    is_one_list = isinstance(returned, list) and len(groups) == 1
    items = returned if isinstance(returned, tuple | list) and not is_one_list else [returned]
    if len(items) < len(groups):
        raise ValueError(f"it gives {len(items)} gradients for {len(groups)} arguments")
    gradients: list[Traced] = []
    for item, group in zip(items, groups):
        gradients += [None] * len(group) if item is None else paddle.utils.flatten(item)
    return gradients


def _is_float(value: Any) -> bool:
    is_tensor = isinstance(value, paddle.pir.Value) and value.is_dense_tensor_type()
    return is_tensor and bool(paddle.is_floating_point(value) or paddle.is_complex(value))


def _is_leaf(value: Traced) -> bool:
    return not value.get_defining_op().num_operands()


def _among(value: Traced, values: Sequence[Traced]) -> bool:
    return any(value.is_same(other) for other in values)
