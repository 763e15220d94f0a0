"""Running one recorded step again in Paddle, on any operands."""

from collections.abc import Sequence

import paddle

from irtool.ir import Array, IRError
from irtool.tools.backends.paddle.bridge import reason_in
from irtool.tools.eager.calls import Tensor
from irtool.tools.eager.isolation import announce
from irtool.tools.eager.recording.arguments import filled, has_data, leaves
from irtool.tools.eager.recording.auto_cast import auto_cast_as
from irtool.tools.eager.recording.graph import (
    Alias,
    Invocation,
    Pull,
    PyLayerCall,
    Step,
    Sum,
    Write,
)
from irtool.tools.eager.state import to_array, to_tensor


def replayed(step: Step, operands: Sequence[Array]) -> list[Array | None]:
    """None stands for a result that Paddle does not give. Raises IRError if Paddle fails."""
    announce(step.title, step.site.frame)
    try:
        with paddle.enable_grad():
            results = _run(step, list(map(to_tensor, operands)), False, [])
    except Exception as error:
        reason = reason_in(f"{type(error).__name__}: {error}")
        raise IRError(f"Paddle fails to run it again: {reason}") from error
    arrays = [to_array(y) if has_data(y) else None for y in results]
    if isinstance(step, Pull):
        return [g if g is None or not x else x.fitted(g) for g, x in zip(arrays, step.results)]
    return arrays


def _run(
    step: Step, operands: list[Tensor], is_differentiated: bool, held: list[Tensor | None]
) -> list[Tensor | None]:
    """`held` keeps the forward op in Paddle's graph for as long as the user's code did."""
    if isinstance(step, Pull):
        return _pull(step, operands, is_differentiated, held)
    if isinstance(step, Invocation):
        held += _invoke(step, operands)
        return list(held)
    if isinstance(step, Write):
        return [_write(step, *operands)]
    assert isinstance(step, Alias | Sum)
    return [paddle.add_n([x.astype(operands[-1].dtype) for x in operands])]


def _invoke(step: Invocation, operands: list[Tensor]) -> list[Tensor | None]:
    if step.obstacle:
        raise IRError(step.obstacle)
    if step.written or step.is_the_users:  # a leaf cannot be written
        operands = [x.clone() for x in operands]
    args, kwargs = filled(step, operands)
    if step.rewind:
        step.rewind()
    with auto_cast_as(step.auto_cast):
        returned = step.callee.function(*args, **kwargs)
    return leaves(args[0] if returned is None and step.callee.is_method else returned)


def _write(step: Write, old: Tensor, data: Tensor) -> Tensor:
    if step.positions is None:
        return data.clone()
    targets, sources = map(to_tensor, step.positions)
    new = paddle.gather(data.flatten(), sources)
    return paddle.scatter(old.flatten(), targets, new).reshape(old.shape)


def _pull(
    step: Pull, operands: list[Tensor], is_differentiated: bool, held: list[Tensor | None]
) -> list[Tensor | None]:
    count = len(step.tracked)
    own, cotangents = operands[:count], operands[count:]
    if isinstance(step.forward, Write) and not step.tracked[1]:  # as under `no_grad`
        return [cotangents[0].clone()]
    for x, is_tracked in zip(own, step.tracked):
        if is_tracked and x.stop_gradient:
            x.stop_gradient = False
    results: list[Tensor] = _run(step.forward, own, True, held)
    if step.is_base_freed:
        held.clear()
    pairs = [(results[index], g) for index, g in zip(step.of, cotangents)]
    pairs = [(y, g) for y, g in pairs if has_data(y) and not y.stop_gradient]
    if not pairs:
        return [None] * len(step.wrt)
    ys = [y.clone() for y, _ in pairs]
    seeds = [g.astype(y.dtype) for y, (_, g) in zip(ys, pairs)]
    targets = [own[index] for index in step.wrt]
    if isinstance(step.forward, PyLayerCall) and not is_differentiated:
        paddle.autograd.backward(ys, seeds)  # `paddle.grad` crashes if the PyLayer calls it too
        return [x.grad for x in targets]
    found = paddle.grad(ys, targets, seeds, create_graph=is_differentiated, allow_unused=True)
    return list(found)
