"""Uses of ops that irtool takes and Paddle's kernels do not, restated for Paddle.

A lowering that builds just the op that it was given leaves that op as it is.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

from irtool.dialects import pd
from irtool.dialects.pd_op.indexing.selecting import set_value_window_grad
from irtool.dialects.pd_op.program.arrays import assign_array
from irtool.dialects.pd_op.support.formulas import cast, expand_like, full_like
from irtool.ir import DType, IRError, OpDef, TensorType, Value, constant, normal_axis, same_shape
from irtool.ir.analysis.same_shape import absorbs
from irtool.ir.core.opdef import Function, current_builder
from irtool.ir.core.signature import named_function
from irtool.ir.ops.expansion import expand
from irtool.ir.ops.registry import qualified, registry
from irtool.ir.ops.tables import NamedRules, RuleTable

Results = tuple[Value | None, ...]

_INTERPOLATIONS = [
    *(f"{method}_interp" for method in ("nearest", "linear", "bilinear", "trilinear", "bicubic")),
    "interp_antialias",
]


LOWERINGS = NamedRules("lowering", lambda _: ["wanted"])
REPAIRS = RuleTable[str]("repair")
"""For the lowerings that work round a fault of Paddle in a use that it accepts: that fault."""


def _lowering(names: str, repairs: str | None = None) -> Callable[[Function], None]:
    """The function receives the definition, and by name `wanted`, the operands and attributes."""

    def attach(function: Function) -> None:
        for definition in (registry[qualified(name)] for name in names.split()):
            if repairs:
                REPAIRS.add(definition, repairs)
            bound = partial(function, definition)
            LOWERINGS.add(
                definition, named_function(bound, [*definition.operand_index], ["wanted"])
            )

    return attach


def _rebuilt(definition: OpDef, wanted: tuple[bool, ...], **given: Any) -> Results:
    return current_builder().call(definition, (), given, wanted).results


def _by_body(definition: OpDef, wanted: tuple[bool, ...], **given: Any) -> Results:
    operands = [given.pop(name) for name in definition.operand_index]
    return tuple(expand(definition, operands, definition.bind(given), wanted))


def _widest(values: Sequence[Value]) -> Value:
    """A value with the shape that `values` broadcast to."""
    for value in values:
        if all(absorbs(value, other) for other in values):
            return value
    return reduce(add, [full_like(value, 0, DType.float32) for value in values])


@_lowering("where atan2 gammaincc")
def _broadcast_operands(definition: OpDef, **given: Any) -> Results:
    """Paddle's kernels do not broadcast."""
    widest = _widest([given[name] for name in definition.operand_index])
    given |= {name: expand_like(given[name], widest) for name in definition.operand_index}
    return _rebuilt(definition, **given)


@_lowering("cf.barrier")
def _as_copy(definition: OpDef, x: Value, **given: Any) -> Value:
    """Paddle's executor merges no ops. Its `depend` fails unless it works in place."""
    return pd.assign(x)


@_lowering("cf.random_state cf.set_random_state")
def _refuse_replayed_draws(definition: OpDef, **given: Any) -> Results:
    hint = "run it with NumPy, or leave `memory` out of vjp"
    raise IRError("Paddle has no op that repeats the draws of a loop", hint=hint)


@_lowering("where_")
def _broadcast_to_target(
    definition: OpDef, condition: Value, x: Value, y: Value, **given: Any
) -> Results:
    return _rebuilt(
        definition, condition=expand_like(condition, x), x=x, y=expand_like(y, x), **given
    )


@_lowering("where_grad atan2_grad gammaincc_grad")
def _unbroadcast_gradient(definition: OpDef, **given: Any) -> Results:
    """Paddle's kernels do not sum over broadcast axes, and would write out of bounds."""
    alike = all(
        same_shape(given[name], given["x"])
        for name in definition.operand_index
        if name != "out_grad"
    )
    return (_rebuilt if alike else _by_body)(definition, **given)


@_lowering("expand_as expand_as_grad")
def _explicit_target_shape(
    definition: OpDef, target_shape: tuple[int, ...], **given: Any
) -> Results:
    """Paddle takes the rank from the attribute, even if there is a tensor to take it from."""
    target = given.get("y", given.get("out_grad"))
    if target is not None and not target_shape:
        target_shape = target.shape
    return _rebuilt(definition, target_shape=target_shape, **given)


@_lowering("split split_with_num")
def _split_from_front(definition: OpDef, x: Value, axis: Value, **given: Any) -> Results:
    """Paddle's Python function counts the axis from the front, and its kernel relies on that."""
    known = constant(axis)
    from_front = known.item() % x.ndim if known is not None and known < 0 else axis
    return _rebuilt(definition, x=x, axis=from_front, **given)


@_lowering(
    "take_along_axis take_along_axis_grad put_along_axis put_along_axis_ put_along_axis_grad"
)
def _index_from_front(definition: OpDef, arr: Value, axis: int, **given: Any) -> Results:
    """Given a negative axis, Paddle's kernels index along the wrong one."""
    return _rebuilt(
        definition, arr=arr, axis=normal_axis(axis, arr.ndim) if axis < 0 else axis, **given
    )


@_lowering(" ".join(f"{name} {name}_grad" for name in _INTERPOLATIONS))
def _interpolation_dtypes(
    definition: OpDef, out_size: Value | None, scale_tensor: Value | None, **given: Any
) -> Results:
    """Paddle reads these two operands in one dtype only."""
    if out_size is not None and isinstance(out_size.type, TensorType):
        out_size = cast(out_size, DType.int32)
    scale_tensor = None if scale_tensor is None else cast(scale_tensor, DType.float32)
    return _rebuilt(definition, out_size=out_size, scale_tensor=scale_tensor, **given)


@_lowering("isclose allclose")
def _tolerance_dtypes(definition: OpDef, rtol: Value, atol: Value, **given: Any) -> Results:
    """Paddle reads the tolerances as float64 only."""
    return _rebuilt(
        definition, rtol=cast(rtol, DType.float64), atol=cast(atol, DType.float64), **given
    )


@_lowering("clip_by_norm")
def _clip_in_any_dtype(definition: OpDef, **given: Any) -> Results:
    """Paddle has a kernel for float32 only."""
    return (_rebuilt if given["x"].dtype is DType.float32 else _by_body)(definition, **given)


@_lowering("batch_norm", repairs="its kernel updates the statistics rightly only in place")
def _batch_norm_in_place(
    definition: OpDef, wanted: tuple[bool, ...], mean: Value, variance: Value, **given: Any
) -> Results:
    """Paddle's kernel takes `mean_out` to be `mean` already, which is so only in place."""
    if not any(wanted[1:3]):
        return definition.all(mean=mean, variance=variance, **given)
    return pd.batch_norm_.all(mean=pd.assign(mean), variance=pd.assign(variance), **given)


@_lowering(
    "addmm_grad batch_norm_grad grid_sample_grad instance_norm_grad layer_norm_grad prelu_grad",
    repairs="its kernel may crash or be wrong unless it is asked for every gradient",
)
def _all_gradients(definition: OpDef, wanted: tuple[bool, ...], **given: Any) -> Results:
    present = tuple(
        given[name.removesuffix("_grad")] is not None for name in definition.results or ()
    )
    if definition is pd.batch_norm_grad and present[1] != present[2]:
        return _by_body(definition, wanted, **given)
    return _rebuilt(definition, present, **given)


@_lowering("transpose_", repairs="its kernel overwrites elements that it has yet to read")
def _transpose_by_copy(definition: OpDef, x: Value, perm: tuple[int, ...], **given: Any) -> Value:
    return pd.assign_out_(pd.transpose(x, perm=perm), x)


@_lowering("polygamma")
def _polygamma_by_digamma(definition: OpDef, x: Value, n: int, **given: Any) -> Results:
    """Paddle's kernel starts at the order 1."""
    return _rebuilt(definition, x=x, n=n, **given) if n else (pd.digamma(x),)


@_lowering("qr_grad")
def _qr_gradient_without_q(definition: OpDef, **given: Any) -> Results:
    """Paddle's kernel needs Q."""
    return (_by_body if given["mode"] == "r" else _rebuilt)(definition, **given)


@_lowering("stft stft_grad")
def _two_sided_stft(definition: OpDef, **given: Any) -> Results:
    """Paddle's kernels fail on a whole spectrum."""
    return (_rebuilt if given["onesided"] else _by_body)(definition, **given)


# Paddle's kernel gives complex numbers, though the result is typed as real.
_lowering("eig_grad")(_by_body)

_lowering("c_embedding_grad", repairs="its CPU kernel may leave rows uninitialized")(_by_body)

# These have no kernel in Paddle, which builds other ops in their place.
_lowering("abs_triple_grad as_complex_grad as_real_grad conj_grad")(_by_body)

# Paddle has this only as a rule for its own decomposition, with no kernel.
_lowering("sign_grad")(_by_body)

# Paddle has these only as views in eager mode. Its static executor lacks them, or keeps the shape.
_lowering("as_strided as_strided_grad view_shape view_shape_grad view_shape_double_grad")(_by_body)


@LOWERINGS.define(set_value_window_grad)
def _as_paddle_runs_it(out_grad: Value) -> Value:
    """It came from a `set_value_grad`, which Paddle runs as a copy. A comparison must show that."""
    return pd.assign(out_grad)


# Paddle has these only in eager mode.
_lowering("linear tensor_unfold")(_by_body)

# Paddle has this only inside the kernels of its sequence losses.
_lowering("path_sum")(_by_body)


@_lowering("sync_batch_norm")
def _normalize_with_copies(
    definition: OpDef, mean: Value, variance: Value, **given: Any
) -> Results:
    """Paddle has it in place only."""
    given |= {"mean": pd.assign(mean), "variance": pd.assign(variance)}
    return _rebuilt(pd.sync_batch_norm_, **given)


# Paddle has these only as Python functions.
_lowering("index_fill index_fill_")(_by_body)


@LOWERINGS.define(pd.array_write)
def _write_to_copy(array: Value, x: Value, i: Value) -> Value:
    """Paddle has it in place only."""
    return pd.array_write_(assign_array(array), x, i)
