"""The rules of `canonicalize` that use what is known of sizes of -1."""

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import reshape_like
from irtool.ir import FLOAT, DType, Operation, Value, constant, same_shape
from irtool.ir.analysis.same_shape import comparable_shapes, symbolic_elements
from irtool.ir.ops.shapes import all_numbers
from irtool.ir.ops.size_rules import holds_sizes
from irtool.ir.rewrite.rules import local, rule

_GIVE_SIZES = [pd.shape64, pd.shape, pd.numel, pd.subtract, pd.floor_divide, pd.remainder]


def fold_sizes(op: Operation) -> Value | None:
    """Such as (3 * n) // n, or a size that an op has fixed."""
    result = op.result
    elements = symbolic_elements(result) if holds_sizes(result.type) else None
    if not elements or not all_numbers(elements) or constant(result) is not None:
        return None
    if any(abs(n) >= 2**31 for n in elements):
        return None
    if result.ndim == 1 and result.dtype is DType.int64:
        return pd.full_int_array(value=elements)
    return pd.assign_value(shape=result.shape, dtype=result.dtype, values=elements)


@local
@rule(pd.reduce_as, when=lambda x: x.dtype in FLOAT and not x.type.static)
def reduce_as_sum(x: Value, target: Value) -> Value | None:
    """If it is certain which axes were broadcast."""
    shapes = comparable_shapes(x, target)
    if shapes is None or x.tensor.dims is None or target.tensor.dims is None:
        return None
    added = x.ndim - target.ndim
    pairs = list(zip(shapes[0][added:], shapes[1]))
    if added < 0 or any(n not in (m, 1) for m, n in pairs):
        return None
    inner = [axis for axis, (m, n) in enumerate(pairs, added) if m != n]
    if not (added or inner) or (added and inner and not target.type.static):
        return None
    summed = pd.sum(x, [*range(added), *inner], keepdim=not added)
    return reshape_like(summed, target) if added and inner else summed


@rule(lambda x, y, like, shape: pd.expand_as(x, like, target_shape=shape) * y)
def needless_expand_as(x: Value, y: Value, op: Operation) -> Value | None:
    return x * y if x.tensor.dims is not None and same_shape(y, op.result) else None


@rule(lambda x, first, second: pd.reshape(pd.reshape(x, first), second))
def reshape_and_back(x: Value, op: Operation) -> Value | None:
    return x if same_shape(x, op.result) else None


SIZE_RULES = [
    *(local(rule(definition)(fold_sizes)) for definition in _GIVE_SIZES),
    reduce_as_sum,
    needless_expand_as,
    reshape_and_back,
]
