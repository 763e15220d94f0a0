"""A script that shows the fault of one eager op with Paddle alone."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from irtool.ir import Array
from irtool.tools.eager.recording.arguments import TENSOR, mapped
from irtool.tools.eager.recording.graph import Invocation, Pull, Slot, Step

_HEAD = '''\
"""Run one op in eager mode, and print Paddle's result beside the expected one."""

from math import inf, nan
from pathlib import Path

import numpy as np
import paddle

data = np.load(Path(__file__).with_name("case.npz"))
'''
_TAIL = """\
expected = data["expected"]
actual = None if y[{index}] is None else y[{index}].astype(expected.dtype.name).numpy()
if actual is None or actual.shape != expected.shape:
    print("Paddle gives", actual, "and it should give", expected, sep="\\n")
else:
    error = np.where(np.isfinite(expected), abs(actual * 1.0 - expected), 0)
    at = tuple(map(int, np.unravel_index(error.argmax(), error.shape)))
    print("at", at, "Paddle gives", actual[at], "and it should give", expected[at])
"""


class _Code(str):
    def __repr__(self) -> str:
        return str(self)


def write_reproducer(
    step: Step, operands: Sequence[Array], index: int, expected: Array
) -> Callable[[Path], None]:
    """For result `index` of a step that calls an op, or of a derivative of one."""
    flags = list(step.tracked) if isinstance(step, Pull) else []
    flags += [False] * (len(operands) - len(flags))
    lines = []
    for number, (array, is_tracked) in enumerate(zip(operands, flags)):
        cast = "" if _storable(array) is array else f".astype({array.dtype.name!r})"
        lines.append(f'x{number} = paddle.to_tensor(data["x{number}"]){cast}')
        if is_tracked:
            lines.append(f"x{number}.stop_gradient = False")
    script = _HEAD + "\n".join([*lines, *_statements(step, False), _TAIL.format(index=index)])
    arrays = {f"x{number}": _storable(array) for number, array in enumerate(operands)}
    return partial(_write, script, arrays | {"expected": _storable(expected)})


def _write(script: str, arrays: dict[str, Any], folder: Path) -> None:
    np.savez(folder / "case.npz", **arrays)
    (folder / "reproduce.py").write_text(script, "utf-8")


def _storable(array: Array) -> Array:
    """NumPy's files have no bfloat16 and no float8."""
    return array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32)


def _statements(step: Step, is_differentiated: bool) -> list[str]:
    """They leave the step's results in the list `y`."""
    if isinstance(step, Invocation):
        return _call(step)
    assert isinstance(step, Pull)
    outputs = ", ".join(f"y[{index}]" for index in step.of)
    targets = ", ".join(f"x{index}" for index in step.wrt)
    seeds = ", ".join(f"x{index}" for index in range(len(step.tracked), len(step.uses)))
    options = "create_graph=True" if is_differentiated else "allow_unused=True"
    return [
        *_statements(step.forward, True),
        *["held = y"] * (is_differentiated and step.order == 1),
        *["held = None  # Paddle drops the forward op from its graph"] * step.is_base_freed,
        f"y = paddle.grad([{outputs}], [{targets}], [{seeds}], {options})",
    ]


def _call(step: Invocation) -> list[str]:
    def source(leaf: Any) -> Any:
        return _Code(f"{leaf!r}.clone()") if step.written and type(leaf) is Slot else _source(leaf)

    words = [repr(mapped(source, arg)) for arg in step.args]
    words += [f"{name}={mapped(source, arg)!r}" for name, arg in step.kwargs.items()]
    lines = [f"y = paddle.utils.flatten({step.callee.path}({', '.join(words)}))"]
    if step.callee.is_method and step.written:
        lines = [f"y = [{words[0]}]", f"{step.callee.path}({', '.join(['y[0]', *words[1:]])})"]
    if step.auto_cast:
        level, dtype = step.auto_cast.level.name, step.auto_cast.dtype
        guard = f"with paddle.amp.auto_cast(level={level!r}, dtype={dtype!r}):"
        return [guard, *(f"    {line}" for line in lines)]
    return lines


def _source(leaf: Any) -> Any:
    if isinstance(leaf, TENSOR):
        return _Code("paddle.Tensor()")
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.tolist()
    if isinstance(leaf, paddle.base.core.Place):
        return _Code("paddle.framework._current_expected_place()")
    return leaf
