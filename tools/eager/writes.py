"""Tracing `x.add_(y)` and its like as writes.

Paddle's translator replaces such a call by `x.add(y)`, so that x keeps its old data. Here the
result is also assigned to x, as it is in eager mode.
"""

import pkgutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import paddle
from paddle.jit.dy2static.parameter_recorder import _global_inplace_map
from paddle.utils import inplace_utils

from irtool.tools.eager.state import replaced

DROPPED_WRITE = "In static graph mode, .* does not perform inplace operation"
"""Paddle's warning."""


@contextmanager
def writes_traced() -> Iterator[None]:
    # Paddle's wrapper of these functions calls `eval` on the name of the one that does not write.
    with replaced(inplace_utils, "eval", _writing), warnings.catch_warnings():
        warnings.filterwarnings("ignore", DROPPED_WRITE)
        yield


def _writing(name: str) -> Callable[..., Any]:
    function = pkgutil.resolve_name(name)

    def write(x: Any, *args: Any, **kwargs: Any) -> Any:
        target = paddle.pir.core._convert_into_value(x)
        result = function(target, *args, **kwargs)
        if not paddle.is_grad_enabled():  # the data changes, and the gradient does not see it
            paddle.assign(result, target.detach())
            return target
        if (result.shape, result.dtype) == (target.shape, target.dtype):
            stopped = result.stop_gradient
            result = paddle._C_ops.assign_out_(result, target)
            result.stop_gradient = stopped
        # Translated code reads the result wherever it names x from now on.
        _global_inplace_map.add(paddle.static.default_main_program(), target, result)
        return result

    return write
