"""Calling one op's NumPy kernel, and what kernels may assume about the arrays that they get.

Operands are read-only, so a kernel may return a view. The exception is a donated operand, which
nothing will read again: it arrives writeable, and `scratch` tells a kernel so.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from irtool.ir.core.diagnostics import IRError
from irtool.ir.core.graph import Operation
from irtool.ir.core.signature import Array, Form, parameters
from irtool.ir.core.traits import MovesElements
from irtool.ir.core.types import NULL, Dims, TensorType, Type, VecType, sizes_fit
from irtool.ir.ops.precision import half_dtypes, widened
from irtool.ir.ops.tables import KERNELS

Converter = Callable[[Any], Any]


def scratch(*operands: Array) -> Array | None:
    """For a ufunc's `out=`: a donated operand that has the broadcast shape, if there is one."""
    for array in operands:
        if not array.flags.writeable:
            continue
        if len(operands) == 1 or array.shape == np.broadcast(*operands).shape:
            return array
    return None


def writeable(array: Array) -> Array:
    """The operand itself if it may be overwritten, and a copy otherwise."""
    return array if array.flags.writeable else array.copy()


@cache
def _poison(dtype: np.dtype[Any]) -> bytes:
    return np.array(0 if dtype.kind in "biu" else np.nan, dtype).tobytes()


@lru_cache(1024)
def meta_tensor(shape: Dims, dtype: np.dtype[Any]) -> Array:
    """An array that has a shape and takes no memory.

    It is all NaN, so that a kernel that does read it shows.
    """
    return np.ndarray(shape, dtype, _poison(dtype), 0, (0,) * len(shape))


def to_meta(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return meta_tensor(value.shape, value.dtype)
    return [to_meta(item) for item in value] if type(value) is list else value


def footprint(values: Sequence[Any]) -> int:
    """The bytes of the arrays among `values`. A broadcast or shape-only one takes next to none."""
    return sum([v.nbytes for v in values if isinstance(v, np.ndarray) and 0 not in v.strides])


def _to_number(array: Array) -> Any:
    if array.size != 1:
        raise IRError(f"an operand must hold one number, but has shape {list(array.shape)}")
    return array.item()


def _to_ints(value: Any) -> tuple[int, ...]:
    items = map(_to_number, value) if isinstance(value, list) else value.ravel().tolist()
    return tuple(map(int, items))


CONVERTERS: dict[Form, Converter] = {
    Form.INTS: _to_ints,
    Form.INT: lambda array: int(_to_number(array)),
    Form.NUMBER: _to_number,
}


class BoundKernel(NamedTuple):
    """A kernel with its attributes applied.

    It takes the operands `picks`, each through its converter.
    """

    function: Callable[..., Any]
    picks: list[int]
    converters: list[Converter | None]
    single: bool  # it returns its one result bare

    def arguments(self, operands: Sequence[Any]) -> list[Any]:
        pairs = zip(self.picks, self.converters)
        return [convert(operands[i]) if convert else operands[i] for i, convert in pairs]

    def __call__(self, operands: Sequence[Any], **injected: Any) -> Sequence[Any]:
        results = self.function(*self.arguments(operands), **injected)
        return (results,) if self.single else results or ()


def bind(op: Operation, wanted: Sequence[bool] | None = None) -> BoundKernel:
    definition, params = op.definition.out_of_place, op.params
    kernel = KERNELS[definition]
    positional, keyword, rest, takes_all = parameters(kernel)
    picks = [definition.operand_index[name] for name in positional]
    if rest:
        picks += range(len(definition.operands) - 1, len(op.operands))
    converters: list[Converter | None] = []
    for index in picks:
        operand, form = op.operands[index], definition.operand(index).form
        if operand is None:
            converters.append(None)
        elif form in (Form.TENSOR, Form.VEC):
            narrow = not definition.has(MovesElements) and half_dtypes([operand])
            converters.append(widened if narrow else None)
        else:
            converters.append(CONVERTERS.get(form))
    keywords = {name: value for name, value in params.items() if takes_all or name in keyword}
    if "wanted" in keyword:
        keywords["wanted"] = op.wanted if wanted is None else wanted
    if "op" in keyword:
        keywords["op"] = op
    function = partial(kernel, **keywords) if keywords else kernel
    return BoundKernel(function, picks, converters, single=len(definition.results or ()) == 1)


_fits = lru_cache(1024)(sizes_fit)


def conform(value: Any, type: Type) -> Any:
    """A kernel's result as a read-only value of `type`."""
    if isinstance(type, TensorType):
        array = np.asarray(value)
        if array.dtype != type.dtype.numpy:
            array = array.astype(type.dtype.numpy)
        if not _fits(array.shape, type.dims):
            raise IRError(f"the result has shape {list(array.shape)}, but its type is {type}")
        array.setflags(write=False)
        return array
    if isinstance(type, VecType):
        if len(value) != len(type.elements):
            raise IRError(f"the result has {len(value)} parts, but its type is {type}")
        return list(map(conform, value, type.elements))
    return None if type is NULL else value
