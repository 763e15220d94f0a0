"""Element types and value types. Types are interned, so equal types are the same object."""

import enum
import math
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any, ClassVar, TypeVar

import attrs
import numpy as np

from irtool.ir.core.diagnostics import IRError, NotStaticError, nearest
from irtool.ir.core.sizes import is_symbolic

T = TypeVar("T")

Dims = tuple[int, ...]
"""The sizes of a tensor; -1 is a size that only a run will tell."""


class DType(enum.Enum):
    """An element type. Attributes spell it by its name, and types by its value."""

    bool = "b"
    int8 = "i8"
    uint8 = "u8"
    int16 = "i16"
    int32 = "i32"
    int64 = "i64"
    float16 = "f16"
    bfloat16 = "bf16"
    float32 = "f32"
    float64 = "f64"
    complex64 = "c64"
    complex128 = "c128"
    float8_e4m3fn = "f8e4m3fn"
    float8_e5m2 = "f8e5m2"
    Undefined = "undefined"

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return self._name_

    __str__ = __repr__

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.Undefined:
            raise IRError("the element type is undefined")
        if self.name.startswith(("bfloat", "float8")):
            import ml_dtypes

            scalar: type[np.generic] = getattr(ml_dtypes, self.name)
            return np.dtype(scalar)
        return np.dtype(self.name)


def to_dtype(given: Any) -> DType:
    """From a name such as "float32", or from NumPy's or Paddle's dtype."""
    if isinstance(given, DType):
        return given
    name = np.dtype(given).name if isinstance(given, type) else str(given).removeprefix("paddle.")
    if name not in DType.__members__:
        raise TypeError(f"there is no dtype '{name}': {nearest(name, DType.__members__)}")
    return DType[name]


HALF = frozenset({DType.float16, DType.bfloat16})
FLOAT = HALF | {DType.float32, DType.float64}
COMPLEX = frozenset({DType.complex64, DType.complex128})
INDEX = frozenset({DType.int32, DType.int64})
INTEGER = INDEX | {DType.int8, DType.uint8, DType.int16}
BOOL = frozenset({DType.bool})
NUMERIC = FLOAT | INTEGER
REAL = NUMERIC | BOOL
ANY = frozenset(DType)


@attrs.frozen
class Mesh:
    shape: Dims
    processes: tuple[int, ...]

    def __str__(self) -> str:
        return f"shape:[{_commas(self.shape)}],process_ids:[{_commas(self.processes)}]"


@attrs.frozen(cache_hash=True)
class Placement:
    """How a tensor lies on a mesh: for each tensor axis, the mesh axis that shards it, or -1."""

    mesh: Mesh
    mapping: tuple[int, ...]
    text: str

    @classmethod
    def on(cls, mesh: Mesh, mapping: tuple[int, ...]) -> "Placement":
        axes = [
            f"Shard(dim={mapping.index(m)})" if m in mapping else "Replicate()"
            for m in range(len(mesh.shape))
        ]
        text = f"mesh_{mesh},dims_mappings:[{_commas(mapping)}], placements:[{', '.join(axes)}]"
        return cls(mesh, mapping, text)


def _commas(items: Iterable[object]) -> str:
    return ",".join(map(str, items))


class Type:
    """A type with no known structure, such as `cf.stack`; and the base of the others."""

    __slots__ = ("differentiable", "plain", "static", "text")
    _interned: ClassVar[dict[Any, Any]] = {}

    text: str
    static: bool  # every size is known
    differentiable: bool  # may carry a gradient
    plain: "Type"  # the same type off the mesh

    def __new__(cls, text: str) -> "Type":
        found: Type | None = cls._interned.get(text)
        if found is None:
            found = object.__new__(cls)
            found.text, found.static, found.plain = text, True, found
            # An unknown kind of tensor counts, so that a path through it is an error, not a zero.
            found.differentiable = not text.startswith(("<<", "cf."))
            found = _intern(text, found)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return Type, (self.text,)

    def __repr__(self) -> str:
        return self.text


class TensorType(Type):
    """A dense tensor. `dims` is None when even the rank is unknown."""

    __slots__ = ("dims", "dtype", "placement")

    dims: Dims | None
    dtype: DType
    placement: Placement | None

    def __new__(
        cls, dims: Iterable[int] | None, dtype: DType | str, placement: Placement | None = None
    ) -> "TensorType":
        key = (None if dims is None else tuple(dims), dtype, placement)
        found: TensorType | None = cls._interned.get(key)
        if found is None:
            if not isinstance(dtype, DType):
                return cls(key[0], to_dtype(dtype), placement)
            found = object.__new__(cls)
            symbolic = any(map(is_symbolic, key[0] or ()))
            found.dims = key[0] if key[0] is None or symbolic else tuple(map(int, key[0]))
            found.dtype, found.placement = dtype, placement
            found.static = not (found.dims is None or symbolic or min(found.dims, default=0) < 0)
            found.differentiable = dtype in FLOAT or dtype in COMPLEX
            sizes = "*x" if found.dims is None else "".join(f"{n}x" for n in found.dims)
            body = sizes + dtype.value
            found.text = (
                f"pd_dist.tensor<{body}, {placement.text}>" if placement else f"tensor<{body}>"
            )
            found.plain = cls(found.dims, dtype) if placement else found
            if not symbolic:  # such a type lives only while a size rule runs
                found = _intern(key, found)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorType, (self.dims, self.dtype, self.placement)

    @property
    def shape(self) -> Dims:
        if self.dims is None:
            raise NotStaticError(f"the rank of {self} is not known until the program runs")
        return self.dims

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return product(self.shape)

    def like(self, dims: Iterable[int] | None) -> "TensorType":
        return TensorType(dims, self.dtype)

    def astype(self, dtype: DType | str) -> "TensorType":
        return TensorType(self.dims, dtype)


class VecType(Type):
    """A fixed number of values, as `builtin.combine` makes."""

    __slots__ = ("elements",)

    elements: tuple[Type, ...]

    def __new__(cls, elements: Iterable[Type]) -> "VecType":
        key = ("vec", tuple(elements))
        found: VecType | None = cls._interned.get(key)
        if found is None:
            found = object.__new__(cls)
            found.elements = key[1]
            found.text = f"vec[{_commas(found.elements)}]"
            found.static = all(t.static for t in found.elements)
            found.differentiable = any(t.differentiable for t in found.elements)
            plain = tuple([element.plain for element in found.elements])
            found.plain = found if plain == found.elements else cls(plain)
            if not any(is_symbolic(n) for tensor in tensors(found) for n in tensor.dims or ()):
                found = _intern(key, found)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return VecType, (self.elements,)


class ArrayType(Type):
    """A list of tensors that grows while the program runs."""

    __slots__ = ("dtype",)

    dtype: DType

    def __new__(cls, dtype: DType) -> "ArrayType":
        found: ArrayType | None = cls._interned.get(dtype)
        if found is None:
            found = object.__new__(cls)
            found.dtype, found.text = dtype, f"pd_op.tensor_array<{dtype.value}>"
            found.static, found.differentiable, found.plain = False, dtype in FLOAT, found
            found = _intern(dtype, found)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayType, (self.dtype,)


def _intern(key: object, complete: T) -> T:
    """Of two threads that make the same type, both get that of the first."""
    first: T = Type._interned.setdefault(key, complete)
    return first


NULL = Type("<<NULL TYPE>>")
UNTYPED = Type("<<UNKNOWN TYPE>>")
"""The type of a keyword argument that no use spells out."""


def product(dims: Iterable[int]) -> int:
    """The number of elements, or -1 if it is not known."""
    dims = tuple(dims)
    return 0 if 0 in dims else -1 if -1 in dims else math.prod(dims)


def tensors(type: Type) -> list[TensorType]:
    """The tensor types that `type` is made of."""
    if isinstance(type, VecType):
        return [tensor for element in type.elements for tensor in tensors(element)]
    return [type] if isinstance(type, TensorType) else []


@lru_cache(4096)
def byte_size(type: Type) -> int:
    """The bytes of the statically sized tensors in `type`."""
    return sum(t.size * t.dtype.numpy.itemsize for t in tensors(type) if t.static)


def sizes_fit(a: Dims | None, b: Dims | None) -> bool:
    """Could one tensor have both shapes?"""
    if a is None or b is None or a == b:
        return True
    return len(a) == len(b) and all(m == n or m == -1 or n == -1 for m, n in zip(a, b))


def compatible(a: Type, b: Type) -> bool:
    """Could one value have both types? Placements are ignored."""
    if a is b:
        return True
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        return a.dtype is b.dtype and sizes_fit(a.dims, b.dims)
    if isinstance(a, VecType) and isinstance(b, VecType):
        return len(a.elements) == len(b.elements) and all(map(compatible, a.elements, b.elements))
    return False


def join(a: Type, b: Type) -> Type | None:
    """The most precise type that covers both, or None if they differ in more than shape."""
    if a is b:
        return a
    if isinstance(a, TensorType) and isinstance(b, TensorType) and a.dtype is b.dtype:
        if a.dims is None or b.dims is None or len(a.dims) != len(b.dims):
            return a.like(None)
        dims = [m if m == n else -1 for m, n in zip(a.dims, b.dims)]
        return TensorType(dims, a.dtype, a.placement)
    if isinstance(a, VecType) and isinstance(b, VecType) and len(a.elements) == len(b.elements):
        joined = [t for t in map(join, a.elements, b.elements) if t is not None]
        return VecType(joined) if len(joined) == len(a.elements) else None
    return None


def placed_like(type: Type, other: Type) -> Type:
    """`type` on the mesh where `other` lies."""
    if isinstance(type, TensorType) and isinstance(other, TensorType):
        return TensorType(type.dims, type.dtype, other.placement)
    if isinstance(type, VecType) and isinstance(other, VecType):
        return VecType(map(placed_like, type.elements, other.elements))
    return type
