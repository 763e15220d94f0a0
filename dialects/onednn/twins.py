"""The `onednn_op` twins of plain ops, which `onednn_placement_pass` puts in their place.

A twin has the plain op's signature and some more attributes, and its body is the plain op.
This module, and with it those of the plain ops, is imported only when a program has a twin.
"""

from typing import Any

import numpy as np

import irtool.dialects.pd_op.fused.elementwise
import irtool.dialects.pd_op.fused.products  # noqa: F401
from irtool.dialects import pd
from irtool.dialects.onednn.settings import ONES, PRECISION
from irtool.dialects.pd_op.shape.creation import numbers
from irtool.dialects.pd_op.support.partial import among
from irtool.ir import Array, Dims, DType, OpDef, Value, composite, in_place, kernel
from irtool.ir.core.attributes import FLOAT32, KINDS, AttributeKind
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.signature import AttributeSpec, named_function
from irtool.ir.core.traits import Aliasing, Effects, InternalResults, Retypes
from irtool.ir.ops.registry import registry

_PLAIN = """
    abs add add_n batch_norm bilinear_interp cast clip concat conv2d conv2d_transpose conv3d
    depthwise_conv2d divide elu exp expand flatten full fused_elementwise_add fused_elementwise_div
    fused_elementwise_mul fused_elementwise_sub gaussian gelu hardswish layer_norm leaky_relu
    legacy_matmul log_softmax lrn matmul matmul_with_flatten max mean min mish multiply
    nearest_interp pad pad3d pool2d prelu prior_box relu relu6 reshape round scale shape
    shuffle_channel sigmoid slice soft_relu softmax softplus split split_with_num sqrt squeeze stack
    subtract sum swish tanh transpose
""".split()

_BOOL, _FALSE, _ONE = KINDS[bool], among(KINDS[bool], False), among(FLOAT32, 1)
_COMMON = {
    "mkldnn_data_type": PRECISION,
    "onednn_data_type": PRECISION,
    "use_quantizer": _FALSE,
    "is_test": _BOOL,
    "force_fp32_output": _BOOL,
}
_EXTRA: dict[str, dict[str, AttributeKind]] = {
    "add": {"scale_x": _ONE, "scale_y": _ONE, "scale_out": _ONE},
    "batch_norm": {"fuse_with_relu": _BOOL},
    "depthwise_conv2d": {
        "fuse_relu_before_depthwise_conv": _FALSE,
        "fuse_relu": _FALSE,
        "fuse_activation": among(KINDS[str], ""),
        "fuse_alpha": FLOAT32,
        "fuse_beta": FLOAT32,
        "fuse_residual_connection": _FALSE,
        "use_addto": _FALSE,
        "scale_in": _ONE,
        "scale_out": _ONE,
        "scale_in_eltwise": _ONE,
        "scale_weights": ONES,
    },
    "matmul_with_flatten": {"scale_x": _ONE, "scale_y": ONES, "scale_out": _ONE},
    "relu6": {"threshold": among(FLOAT32, 6)},
    "softmax": {"data_format": KINDS[str]},
    "swish": {"beta": _ONE},
    "transpose": {"data_format": KINDS[str]},
}
"""Of these attributes only `fuse_with_relu` changes the result, at the values that are accepted."""


def _twin(name: str, plain: OpDef) -> OpDef:
    own = [spec.name for spec in plain.attributes]
    kinds = _COMMON | _EXTRA.get(name, {})
    extra = [AttributeSpec(key, kind, None) for key, kind in kinds.items() if key not in own]

    def body(**given: Any) -> tuple[Value, ...]:
        settings = {spec.name: given.pop(spec.name) for spec in extra}
        first, *rest = current_builder().call(plain, (), given).results
        return pd.relu(first) if settings.get("fuse_with_relu") else first, *rest

    operands = [operand.name for operand in plain.operands]
    return composite(
        named_function(body, operands, (), plain.operands, (*plain.attributes, *extra)),
        name=f"onednn_op.{name}",
        doc=f"`{plain.name}`, computed by oneDNN.",
        results=" ".join(plain.results or ()),
        traits=[trait for trait in plain.traits if isinstance(trait, Effects | InternalResults)],
        lacks={"samples": f"it is tested on those of {plain.name}"},
    )


def _define(name: str) -> None:
    twin = _twin(name, registry[f"pd_op.{name}"])
    writer = registry.get(f"pd_op.{name}_")
    if writer and writer.functional and (aliasing := writer.trait(Aliasing)):
        results, pairs = writer.results or (), aliasing.operand_of_result.items()
        aliases = {results[result]: writer.operands[operand].name for result, operand in pairs}
        in_place(twin, aliases, reshapes=writer.has(Retypes), writes=aliasing.writes)


for _name in _PLAIN:
    if f"pd_op.{_name}" in registry:
        _define(_name)


@kernel(registry["onednn_op.full"])
def _filled(*, shape: Dims, value: complex, dtype: DType) -> Array:
    """With a kernel it is a known constant, which an axis must be."""
    return np.broadcast_to(numbers(value, dtype), shape)
