"""The methods of a value whose parameters, as those of `paddle.Tensor`, are not the op's.

Any other method that `ir.core.operators` lists is the op of its name.
"""

from collections.abc import Callable, Sequence
from typing import Any

from irtool.dialects import builtin, pd
from irtool.dialects.pd_op.support.formulas import cast as converted
from irtool.dialects.pd_op.support.formulas import detach
from irtool.ir import DType, Value, normal_axis
from irtool.ir.core.types import to_dtype

Axes = int | Sequence[int] | None
Method = Callable[..., Any]


def _listed(axis: Any) -> Any:
    """Paddle's ops take no axes for all."""
    return [] if axis is None else [axis] if isinstance(axis, int) else axis


def _sizes(given: tuple[Any, ...]) -> Any:
    """`x.reshape([2, 3])` or `x.reshape(2, 3)`."""
    return given[0] if len(given) == 1 and not isinstance(given[0], int) else list(given)


def _flat(x: Value, axis: int | None) -> tuple[Value, int]:
    return (pd.reshape(x, [-1]), 0) if axis is None else (x, axis)


def _reduction(name: str) -> Method:
    def reduce(x: Value, axis: Axes = None, keepdim: bool = False) -> Value:
        return getattr(pd, name)(x, axis=_listed(axis), keepdim=keepdim)  # type: ignore[no-any-return]

    return reduce


def _spread(name: str) -> Method:
    def spread(x: Value, axis: Axes = None, unbiased: bool = True, keepdim: bool = False) -> Value:
        settings = {"keepdim": keepdim, "unbiased": unbiased, "correction": float(unbiased)}
        return getattr(pd, name)(x, axis=_listed(axis), **settings)  # type: ignore[no-any-return]

    return spread


def _position(name: str) -> Method:
    def find(x: Value, axis: int | None = None, keepdim: bool = False, dtype: Any = "int64") -> Any:
        return getattr(pd, name)(x, axis or 0, keepdims=keepdim, flatten=axis is None, dtype=dtype)

    return find


def _sum(x: Value, axis: Axes = None, dtype: Any = None, keepdim: bool = False) -> Value:
    return pd.sum(x, _listed(axis), dtype=dtype or DType.Undefined, keepdim=keepdim)


def _astype(x: Value, dtype: Any) -> Value:
    return converted(x, to_dtype(dtype))


def _clip(x: Value, min: Any = None, max: Any = None) -> Value:
    if min is not None and max is not None:
        return pd.clip(x, min, max)
    if min is None:
        return pd.assign(x) if max is None else pd.minimum(x, max)
    return pd.maximum(x, min)


def _split(x: Value, num_or_sections: Any, axis: int = 0) -> list[Value]:
    axis = normal_axis(axis, x.ndim)
    if isinstance(num_or_sections, int):
        return builtin.unpack(pd.split_with_num(x, axis, num=num_or_sections))
    return builtin.unpack(pd.split(x, num_or_sections, axis))


def _transposed_matrices(x: Value) -> Value:
    if x.ndim < 2:
        raise ValueError(f"mT needs two axes, but {x} has {x.ndim}")
    return pd.transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


METHODS: dict[str, Method] = {
    **{name: _reduction(name) for name in "all any amax amin logsumexp max mean min prod".split()},
    **{name: _spread(name) for name in ("std", "var")},
    **{name: _position(name) for name in ("argmax", "argmin")},
    "T": lambda x: pd.transpose(x, range(x.ndim)[::-1]),
    "mT": _transposed_matrices,
    "argsort": lambda x, axis=-1, descending=False: pd.argsort.all(x, axis, descending)[1],
    "astype": _astype,
    "cast": _astype,
    "clip": _clip,
    "clone": lambda x: pd.assign(x),
    "cumsum": lambda x, axis=None: pd.cumsum(*_flat(x, axis)),
    "detach": detach,
    "expand": lambda x, *sizes, shape=None: pd.expand(x, _sizes(sizes) if sizes else shape),
    "flatten": lambda x, start_axis=0, stop_axis=-1: pd.flatten(x, start_axis, stop_axis),
    "flip": lambda x, axis: pd.flip(x, _listed(axis)),
    "pow": lambda x, y: x**y,
    "reshape": lambda x, *sizes, shape=None: pd.reshape(x, _sizes(sizes) if sizes else shape),
    "sort": lambda x, axis=-1, descending=False: pd.argsort(x, axis, descending),
    "split": _split,
    "squeeze": lambda x, axis=None: pd.squeeze(x, _listed(axis)),
    "sum": _sum,
    "topk": lambda x, k, axis=-1, largest=True: pd.topk.all(x, k, axis, largest),
    "unbind": lambda x, axis=0: builtin.unpack(pd.unbind(x, axis)),
}
