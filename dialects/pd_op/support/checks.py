"""Checks of operands and attributes that many ops make."""

from irtool.ir import INDEX, DType, TensorType, Type, Value, require


def require_rank(x: TensorType | Value, rank: int, what: str = "x") -> None:
    require(x.ndim == rank, f"{what} is {_type_of(x)}, but must have rank {rank}")


def require_least_rank(x: TensorType | Value, rank: int, what: str = "x") -> None:
    require(x.ndim >= rank, f"{what} is {_type_of(x)}, but must have rank {rank} or more")


def require_index_dtype(dtype: DType) -> None:
    require(dtype in INDEX, f"the dtype is {dtype}, but must be int32 or int64")


def _type_of(x: TensorType | Value) -> Type:
    return x.type if isinstance(x, Value) else x
