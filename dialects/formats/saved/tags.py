"""Which tag each attribute is saved with. Paddle reads by the tag, and crashes on a wrong one.

An attribute that is as it was read keeps its tag. Any other gets the tag of Paddle 3.3, from the
op's definition or from Paddle's registry. Where neither tells, the program is not saved.

When Paddle loads an older format version, it converts the attributes of a few ops. So a program
keeps the version that it was read with for as long as those ops are as they were read.
"""

import math
from collections.abc import Mapping

from irtool.dialects.formats.saved.encoding import (
    RESULT_FLAGS,
    VERSION,
    Node,
    decode_attribute,
    encode_attribute,
)
from irtool.dialects.paddle.signatures import (
    SCALAR32,
    faults,
    missing_attributes,
    paddle_signature,
)
from irtool.ir.core.attributes import (
    BOOKKEEPING,
    FLOAT32,
    NUMBER,
    Attribute,
    AttributeKind,
    format_attribute,
    to_float32,
)
from irtool.ir.core.diagnostics import IRError, Source
from irtool.ir.core.graph import Operation
from irtool.ir.core.opdef import OpDef
from irtool.ir.core.program import Program
from irtool.ir.core.types import HALF, DType, tensors

_CONVERTED_IN = {
    2: "expand_as lp_pool2d pool2d pool3d",
    3: "kthvalue repeat_interleave repeat_interleave_with_tensor_index",
    4: """add_group_norm_silu bicubic_interp bilinear_interp fused_softplus group_norm
        group_norm_silu_xpu leaky_relu linear_interp logit moe_permute moe_unpermute nearest_interp
        pad3d softplus top_p_sampling trilinear_interp""",
}
_LAST_CHANGE = {name: version for version, names in _CONVERTED_IN.items() for name in names.split()}

_FLOAT32_SCALARS = {("scale", "bias"), ("pow", "y"), ("index_elementwise_put", "value")}
"""irtool computes with these as doubles, which their kernels accept too."""


class SavedSource(Source):
    """A saved program's file, with what is needed to write its attributes back as they were."""

    def __init__(self, name: str, version: int) -> None:
        super().__init__(name)
        self.version = version
        self.ops: dict[str, tuple[str, list[Node]]] = {}  # by path: the name and the attributes


def attribute_kinds(definition: OpDef) -> Mapping[str, AttributeKind | None]:
    if not definition.known:
        signature = paddle_signature(definition.name)
        return signature.attributes if signature else {}
    return {spec.name: spec.kind for spec in definition.attributes}


def format_version(program: Program) -> int:
    source = program.location.source
    if not isinstance(source, SavedSource):
        return VERSION
    converted = [op for op in program.walk() if _changed_since(op, source.version)]
    return source.version if all(_is_as_read(op, source.version) for op in converted) else VERSION


def _is_as_read(op: Operation, version: int) -> bool:
    saved = _saved_nodes(op, version)
    if saved is None or saved.keys() != _unchanged(op, saved).keys():
        return False
    added = [spec for spec in op.definition.attributes if spec.name not in saved]
    return all(op.params[spec.parameter] == spec.default for spec in added)


def _family(op: Operation) -> str:
    """The name without its dialect, and without what marks a gradient or an in-place form."""
    name = op.name.partition(".")[2].removesuffix("_").removesuffix("_grad")
    return name.removesuffix("_double").removesuffix("_triple")


def _changed_since(op: Operation, version: int) -> bool:
    return _LAST_CHANGE.get(_family(op), 0) > version


def _saved_nodes(op: Operation, version: int) -> dict[str, Node] | None:
    """The attributes of the saved op that `op` stands for, if their tags suit `version`."""
    if op.location is None or not isinstance(source := op.location.source, SavedSource):
        return None
    name, entries = source.ops.get(op.location.path, ("", []))
    outdated = source.version != version and _changed_since(op, min(version, source.version))
    if name != op.name or outdated:
        return None
    return {entry["N"]: entry["AT"] for entry in entries}


def _unchanged(op: Operation, saved: Mapping[str, Node]) -> dict[str, Node]:
    kinds = attribute_kinds(op.definition)
    return {
        name: node
        for name, node in saved.items()
        # By their text, since 0.0 == -0.0 and nan != nan.
        if name in op.attributes
        and repr(decode_attribute(node, kinds.get(name))) == repr(op.attributes[name])
    }


def kept_nodes(op: Operation, version: int) -> dict[str, Node]:
    """The saved form of each attribute that is as it was read."""
    kept = _unchanged(op, _saved_nodes(op, version) or {})
    return {name: _readable(node) for name, node in kept.items()}


def _readable(node: Node) -> Node:
    """Paddle writes "NaN", but reads only "NAN"."""
    if node["#"] == "0.a_array":
        return {**node, "D": list(map(_readable, node["D"]))}
    return {**node, "VD": "NAN"} if node.get("VD") == "NaN" else node


def tagged_attributes(op: Operation, version: int) -> dict[str, Node]:
    """Every attribute but the results' flags. Paddle has no defaults, so none is left out."""
    kept, kinds = kept_nodes(op, version), attribute_kinds(op.definition)
    if not op.definition.known and _saved_nodes(op, version) is None:
        _require_signature(op)
    values: dict[str, Attribute] = {}
    for spec in op.definition.attributes:
        added_on_loading = spec.name not in kept and _changed_since(op, version)
        if op.params[spec.parameter] is not None and not added_on_loading:
            values[spec.name] = op.params[spec.parameter]
    declared = {spec.name for spec in op.definition.attributes}
    for name, value in op.attributes.items():
        if name not in declared and name not in RESULT_FLAGS:
            values[name] = value
    return {
        name: kept.get(name) or _encode(op, name, value, kinds.get(name))
        for name, value in values.items()
    }


def retagged(
    op: Operation,
    nodes: Mapping[str, Node],
    older: Mapping[str, tuple[Attribute, AttributeKind | None]],
) -> dict[str, Node]:
    """The nodes for an older Paddle, in which the op has just the attributes `older`."""
    signature = paddle_signature(op.name)
    newest = signature.attributes if signature else {}
    kept = {name: node for name, node in nodes.items() if name in older or name not in newest}
    return kept | {
        name: _encode(op, name, value, kind)
        for name, (value, kind) in older.items()
        if kind != newest[name]
    }


def _require_signature(op: Operation) -> None:
    if signature := paddle_signature(op.name):
        problems = [*faults(op, signature), *missing_attributes(op, signature)]
        if problems:
            hint = "Paddle 3.3 could not run it; mend it, or write the text instead"
            raise IRError(problems[0], hint=hint)


def _encode(op: Operation, name: str, value: Attribute, kind: AttributeKind | None) -> Node:
    if (_family(op), name) in _FLOAT32_SCALARS:
        kind = SCALAR32
    if kind is SCALAR32:
        return encode_attribute(value, NUMBER if needs_double(op, value) else FLOAT32)
    if kind is not None:
        return encode_attribute(kind.convert(value), kind)
    has_several_tags = isinstance(value, int | float | complex | tuple) and type(value) is not bool
    if has_several_tags and not op.definition.known and name not in BOOKKEEPING:
        raise IRError(
            f"cannot tell the type that Paddle expects of the attribute '{name}' "
            f"({format_attribute(value)[:40]}), and a wrong one can crash Paddle",
            hint="start from the saved model, define the op in a plugin, or write the text instead",
        )
    return encode_attribute(value, None)


def needs_double(op: Operation, value: Attribute) -> bool:
    """Would the op compute something else with `value` rounded to a float32?"""
    if not isinstance(value, int | float):
        return True
    if math.isnan(value) or to_float32(value) == value:
        return False
    dtypes = {tensor.dtype for result in op.results for tensor in tensors(result.type)}
    return op.definition.known and not dtypes <= HALF | {DType.float32, DType.complex64}
