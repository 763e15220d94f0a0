"""Older spellings and signatures of ops, brought to those of Paddle 3.3 as they are read."""

import re
from collections.abc import Callable, Mapping, Sequence

from irtool.dialects.paddle.placeholders import CONSTANTS, retype_placeholder
from irtool.dialects.paddle.repairs import bound_set_value_gradients
from irtool.dialects.paddle.versions import RENAMED_OPS
from irtool.dialects.pd_op.support.partial import unimplemented
from irtool.ir.core.attributes import BOOKKEEPING, CPU, Attribute, Verbatim
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.opdef import OpDef
from irtool.ir.core.signature import REQUIRED
from irtool.ir.core.types import UNTYPED, DType, TensorType, Type
from irtool.ir.ops.registry import lookup, stand_in
from irtool.ir.text.parser import parse_placement

Attributes = Mapping[str, Attribute]

_RENAMED_OPS = {"builtin.get_parameter": "builtin.parameter"}
_TODAYS_NAMES = {old: new for new, (old, _) in RENAMED_OPS.items()}
_ONLY_IN_OLD_RMS_NORM = "begin_norm_axis"  # another op has taken its name
RENAMED_ATTRIBUTES = {
    "is_persisable": "persistable",
    "is_persistable": "persistable",
    "data_layout": "data_format",
    "keep_dim": "keepdim",
    "dim": "axis",
}
_ADDED_ATTRIBUTES = {
    f"pd_op.{name}{suffix}": attributes.split()
    for name, attributes in {
        "argsort": "stable",
        "index_elementwise_get": "slice_offset accumulate is_combined",
        "max_pool2d_with_index": "ceil_mode",
        "moe_permute": "do_gather using_ue8m0_scale return_expert_indices override_buffer_size",
        "moe_unpermute": "using_weighted_combine",
        "put_along_axis": "include_self",
        "repeat_interleave": "output_size",
        "repeat_interleave_with_tensor_index": "output_size",
        "round": "decimals",
    }.items()
    for suffix in ("", "_", "_grad", "_double_grad")
}
"""The default of each is what the op did before it had the attribute."""

_OLD_MESH = re.compile(r"\{mesh:\{shape:\[([\d,]*)\],(process_ids:\[[\d,]*\]).*dims_maping")

_OF_KERNELS = frozenset("kernel_key kernel_name op_name origin_id is_inplace".split())
_OF_ONEDNN = frozenset(
    "data_format_tensors dynamic_fallback extra_args is_onednn_only skip_transform_inputs".split()
)
_NEUTRAL: dict[str, tuple[Attribute, ...]] = {
    **dict.fromkeys(("mkldnn_data_type", "onednn_data_type"), ("", "float32")),
    **dict.fromkeys(("use_quantizer", "force_fp32_output", "fuse_with_relu"), (False,)),
    **dict.fromkeys(("scale_x", "scale_y", "scale_in", "scale_out"), (1,)),
}
"""The settings under which a oneDNN op computes what the plain op does."""


def identify(name: str, attributes: Attributes) -> tuple[OpDef, Attributes]:
    """The op that a name in a file means, and its attributes as they are spelled today."""
    if "op_name" in attributes and (name.endswith("_kernel)") or name.startswith("onednn_kernel.")):
        name, attributes = _lifted(name, attributes)
    preview = name.startswith("pd.") or name in _RENAMED_OPS
    if preview:
        name = _RENAMED_OPS.get(name) or "pd_op" + name.removeprefix("pd")
    if name in _TODAYS_NAMES and _ONLY_IN_OLD_RMS_NORM in attributes:
        name = _TODAYS_NAMES[name]
    definition = lookup(name)
    if not RENAMED_ATTRIBUTES.keys().isdisjoint(attributes):
        attributes = _renamed(definition, attributes)
    if preview:
        attributes = _respelled(definition, _with_defaults(definition, attributes))
    elif name in _ADDED_ATTRIBUTES:
        attributes = _with_defaults(definition, attributes, _ADDED_ATTRIBUTES[name])
    if reason := unimplemented(definition, attributes):
        return stand_in(definition.name, reason), attributes
    return definition, attributes


def upgrade_signatures(block: Block) -> None:
    """Rewrite the operands and results of old ops, before types are inferred."""
    _hoist_parameters(block)
    for op in block.walk():
        if (upgrade := _SIGNATURES.get(op.definition.name)) and op.definition.known:
            upgrade(op)
        if "op_dist_attr" in op.attributes:
            _use_own_mesh(op)
        for region in op.regions:
            bound_set_value_gradients(region)
    bound_set_value_gradients(block)


def _hoist_parameters(block: Block) -> None:
    """Paddle 3.0 declares a parameter where it is first used, even inside a loop."""
    for outer in [op for op in block if op.regions]:
        for op in [op for op in outer.walk() if op.name == "builtin.parameter"]:
            block.insert(op, outer)


def _lifted(kernel: str, attributes: Attributes) -> tuple[str, Attributes]:
    """The op that a kernel was chosen for."""
    name = str(attributes["op_name"])
    if not name.replace(".", "_").isidentifier():
        return kernel, attributes
    # Such a kernel only reuses the memory of a dead gradient.
    if name.endswith("_grad_") and not lookup(name).known:
        name = name[:-1]
    kept = {
        key: value
        for key, value in attributes.items()
        if key not in _OF_KERNELS and key not in _OF_ONEDNN
    }
    plain = lookup(name.replace("onednn_op", "pd_op")) if name.startswith("onednn_op.") else None
    if plain and plain.known:
        extra = kept.keys() - {spec.name for spec in plain.attributes} - BOOKKEEPING
        if all(kept[key] in _NEUTRAL.get(key, ()) for key in extra):
            return plain.name, {key: value for key, value in kept.items() if key not in extra}
    return name, kept


def _renamed(definition: OpDef, attributes: Attributes) -> Attributes:
    declared = {spec.name for spec in definition.attributes} | BOOKKEEPING
    names = {
        old: new
        for old, new in RENAMED_ATTRIBUTES.items()
        if new in declared and new not in attributes
    }
    return {
        name if name in declared else names.get(name, name): value
        for name, value in attributes.items()
    }


def _with_defaults(
    definition: OpDef, attributes: Attributes, only: Sequence[str] | None = None
) -> Attributes:
    defaults = {
        spec.name: spec.default
        for spec in definition.attributes
        if (only is None or spec.name in only) and spec.name not in BOOKKEEPING
        if spec.default is not REQUIRED and spec.default is not None
    }
    return defaults | dict(attributes)


def _respelled(definition: OpDef, attributes: Attributes) -> Attributes:
    """The 2023 previews wrote a bool as a number, and a string as a bare word."""
    respelled = dict(attributes)
    for spec in definition.attributes:
        value = attributes.get(spec.name)
        if spec.kind.tag == "0.a_bool" and value in (0, 1):
            respelled[spec.name] = bool(value)
        elif spec.kind.tag == "0.a_str" and isinstance(value, Verbatim | DType):
            respelled[spec.name] = str(value)
    return respelled


def _before(
    op: Operation, name: str, operands: Sequence[Value], type: Type = UNTYPED, **given: Attribute
) -> Value:
    assert op.block is not None
    new = Operation(lookup(f"pd_op.{name}"), operands, given, [type], (), op.location)
    return op.block.insert(new, op).result


def _integers(op: Operation, values: Attribute) -> Value:
    return _before(
        op, "full_int_array", [], value=values, dtype=DType.int64, place=CPU, stop_gradient=(True,)
    )


def _number(op: Operation, value: Attribute) -> Value:
    return _before(
        op,
        "full",
        [],
        shape=(1,),
        value=value,
        dtype=DType.float32,
        place=CPU,
        stop_gradient=(True,),
    )


def _to_operand(
    name: str, build: Callable[[Operation, Attribute], Value]
) -> Callable[[Operation], None]:
    def upgrade(op: Operation) -> None:
        if name in op.attributes and len(op.operands) == len(op.definition.operands) - 1:
            op.set_operands([*op.operands, build(op, op.attributes[name])])
            op.attributes = {key: value for key, value in op.attributes.items() if key != name}

    return upgrade


def _drop_xshape(op: Operation) -> None:
    """`xshape` was a second result with no elements, whose sizes were 0 and then those of `x`."""
    if len(op.results) != 2 or not op.operands or (x := op.operands[0]) is None:
        return
    xshape = op.results[1]
    for user in xshape.users:
        if user.name == f"{op.name}_grad" and user.operands[0] is xshape and not x.writers:
            user.set_operand(0, x)
    if xshape.uses:  # it is an output or goes on a stack, or `x` does not keep its shape
        zero = _integers(op, (0,))
        lifted = _before(op, "unsqueeze", [x, zero])
        empty = _before(
            op, "slice", [lifted, zero, zero], axes=(0,), infer_flags=(1,), decrease_axis=()
        )
        dtype = xshape.type.dtype if isinstance(xshape.type, TensorType) else DType.int64
        substitute = _before(op, "cast", [empty], xshape.type, dtype=dtype)
        substitute.name = xshape.name
        xshape.replace_uses(substitute)
    op.set_results(op.results[:1])
    for name in ("stop_gradient", "persistable"):
        if isinstance(flags := op.attributes.get(name), tuple):
            op.set_attribute(name, flags[:1])


def _read_xshape(op: Operation) -> None:
    """Replace an `xshape` that is still read, as from a stack, by its sum over the empty axis.

    That sum has the shape of `x`.
    """
    if not op.operands or not op.results or (xshape := op.operands[0]) is None:
        return
    given, result = xshape.printed or xshape.type, op.result.type
    if not isinstance(given, TensorType) or not isinstance(result, TensorType):
        return
    if not given.dims or result.dims is None:
        return
    if given.dims[0] == 0 and len(given.dims) == len(result.dims) + 1:
        axes = _integers(op, (0,))
        op.set_operand(0, _before(op, "sum", [xshape, axes], dtype=result.dtype, keepdim=False))


def _add_result(op: Operation) -> None:
    if not op.results:
        op.set_results([Value(UNTYPED)])


def _add_bias(op: Operation) -> None:
    """Before Paddle 3.1.1, `instance_norm_grad` took no bias. It reads only its type."""
    if len(op.operands) != len(op.definition.operands) - 1 or len(op.results) != 3:
        return
    type, bias = op.results[2].type, op.operands[1]
    if not isinstance(type, TensorType):
        bias = None
    elif bias is None and type.static:
        bias = _before(op, "full", [], shape=type.shape, value=0, dtype=type.dtype, place=CPU)
    op.set_operands([*op.operands[:2], bias, *op.operands[2:]])


def _add_median(op: Operation) -> None:
    """Before Paddle 3.2, `nanmedian_grad` did not take the result of its forward op."""
    if len(op.operands) == len(op.definition.operands) - 1 and op.block is not None:
        x = op.operands[0]
        attributes = {key: value for key, value in op.attributes.items() if key not in BOOKKEEPING}
        forward = Operation(
            lookup("pd_op.nanmedian"), [x], attributes, [UNTYPED] * 2, (), op.location
        )
        op.set_operands([x, op.block.insert(forward, op).results[0], *op.operands[1:]])


def _take_tensor(op: Operation) -> None:
    """In Paddle 3.1.0, `index_elementwise_put` was what `index_elementwise_put_with_tensor` is."""
    if len(op.operands) == len(op.definition.operands) + 1:
        op.redefine(lookup(op.name.replace("_put", "_put_with_tensor")))


def _add_block_mask(op: Operation) -> None:
    """Before Paddle 3.3, `flashmask_attention_v2` took no block mask."""
    if len(op.operands) == len(op.definition.operands) - 1:
        at = op.definition.operand_index["block_mask"]
        op.set_operands([*op.operands[:at], None, *op.operands[at:]])


def _take_longest_lengths(op: Operation) -> None:
    """Before Paddle 3.3, those of `flash_attn_v3_varlen` were attributes.

    Paddle 3.1 also spelled two attributes as `flash_attn_v3` does, and had no lengths in use.
    """
    names = ("max_seqlen_q", "max_seqlen_k")
    if not op.attributes.keys() >= set(names):
        return
    operands = [*op.operands, *(_number(op, op.attributes[name]) for name in names)]
    if "is_causal" in op.attributes:
        at = op.definition.operand_index["seqused_q"]
        operands[at:at] = [None, None]
    spellings = {"is_causal": "causal", "pack_gqa_": "pack_gqa"}
    op.set_operands(operands)
    op.attributes = {
        spellings.get(key, key): value for key, value in op.attributes.items() if key not in names
    }


def _add_expert_indices(op: Operation) -> None:
    """Before Paddle 3.3.1, `moe_permute` lacked its last result."""
    if len(op.results) == len(op.definition.results or ()) - 1:
        op.set_results([*op.results, Value(TensorType([0], DType.int32))])
        for name, flag in (("stop_gradient", True), ("persistable", False)):
            if isinstance(flags := op.attributes.get(name), tuple):
                op.set_attribute(name, (*flags, flag))


def _drop_out_dtype(op: Operation) -> None:
    """In Paddle 3.0, `weight_dequantize` named the dtype that its scale had to have."""
    op.attributes = {key: value for key, value in op.attributes.items() if key != "out_dtype"}


def _use_own_mesh(op: Operation) -> None:
    """Until 2024, only the op's attribute listed the processes. Such a dump says `dims_maping`."""
    attribute = op.attributes["op_dist_attr"]
    match = _OLD_MESH.match(attribute.text) if isinstance(attribute, Verbatim) else None
    if match is None:
        return
    for result in op.results:
        type = result.type
        if not isinstance(type, TensorType) or type.placement is None:
            continue
        shape, processes = type.placement.mesh.shape, type.placement.mesh.processes
        if match[1] == ",".join(map(str, shape)) and processes == tuple(range(len(processes))):
            text = re.sub(r"process_ids:\[[\d,]*\]", match[2], type.placement.text, count=1)
            result.type = TensorType(type.dims, type.dtype, parse_placement(text, type.dims))
            result.printed = result.printed and result.type


def _use_global_shape(op: Operation) -> None:
    """For an optimizer's sharded state, Paddle writes a rank's shape beside the global type."""
    type = op.results[0].type if op.results else None
    if not isinstance(type, TensorType) or type.placement is None or not type.static:
        return
    shape, mapping = op.attributes.get("shape"), type.placement.mapping
    if isinstance(shape, tuple) and len(shape) == len(mapping) == type.ndim:
        sizes = zip(shape, type.shape, mapping)
        op.set_attribute("shape", tuple(whole if axis >= 0 else own for own, whole, axis in sizes))


_RESHAPES = ("reshape", "flatten", "squeeze", "unsqueeze")
_SIGNATURES: dict[str, Callable[[Operation], None]] = {
    **{f"pd_op.{name}{suffix}": _drop_xshape for name in _RESHAPES for suffix in ("", "_")},
    **{f"pd_op.{name}_grad": _read_xshape for name in _RESHAPES},
    **{
        f"pd_op.mean{suffix}": _to_operand("axis", _integers)
        for suffix in ("", "_grad", "_double_grad")
    },
    **{f"pd_op.dropout{suffix}": _to_operand("p", _number) for suffix in ("", "_grad")},
    **{f"pd_op.index_elementwise_put{suffix}": _take_tensor for suffix in ("", "_", "_grad")},
    **{f"pd_op.flashmask_attention_v2{suffix}": _add_block_mask for suffix in ("", "_grad")},
    **{f"pd_op.flash_attn_v3_varlen{suffix}": _take_longest_lengths for suffix in ("", "_grad")},
    "pd_op.moe_permute": _add_expert_indices,
    "pd_op.weight_dequantize": _drop_out_dtype,
    "pd_op.instance_norm_grad": _add_bias,
    "pd_op.nanmedian_grad": _add_median,
    **dict.fromkeys(CONSTANTS, retype_placeholder),
    "pd_op.fetch": _add_result,
    "pd_op.data": _use_global_shape,
}
