"""From a program to the JSON and the weights of a saved model."""

import itertools
import json
from collections.abc import Mapping
from typing import NamedTuple

from irtool.dialects import pd
from irtool.dialects.formats.saved.encoding import (
    PARAMETER,
    PARAMETER_FLAGS,
    PARAMETER_NAME,
    PARAMETER_TAG,
    RESULT_FLAGS,
    VERSION,
    Node,
    encode_attribute,
    encode_name,
    encode_type,
    is_set,
)
from irtool.dialects.formats.saved.lowering import lower
from irtool.dialects.formats.saved.tags import (
    format_version,
    kept_nodes,
    needs_double,
    retagged,
    tagged_attributes,
)
from irtool.dialects.formats.saved.weights import (
    CHECKSUMS,
    checksums,
    dropout_states,
    stored_inputs,
)
from irtool.dialects.paddle.downgrades import old_form
from irtool.dialects.paddle.versions import FORMATS, NEWEST, Version, target_release
from irtool.ir.core.builder import Builder
from irtool.ir.core.diagnostics import IRError, listing
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.program import STOP_GRADIENT, Program, collector_paused
from irtool.ir.core.signature import Array
from irtool.ir.interpreter.run import convert_inputs


class Saved(NamedTuple):
    text: str
    # In the file's order. None if the program has weights, but no values for them.
    weights: list[Array] | None


def write_saved(program: Program) -> Saved:
    program = program.clone()
    for name in dropout_states(program):
        program.weights.pop(name, None)
    _split_wide_biases(program)
    lower(program)
    stored = stored_inputs(program)
    arrays = convert_inputs(program, stored, {})
    if arrays and (missing := [repr(name) for name in stored if name not in arrays]):
        hint = "a .pdiparams file holds every weight; give them all, or none"
        raise IRError(
            f"some weights have values, but not {listing(missing)}", program.location, hint
        )
    weights = [arrays[name] for name in stored] if len(arrays) == len(stored) else None
    return Saved(to_json(program), weights)


def _split_wide_biases(program: Program) -> None:
    """Paddle Inference needs the bias of `scale` as a float32, so a finer one becomes an `add`."""
    scales = [op for op in program.walk() if op.name in ("pd_op.scale", "pd_op.scale_")]
    wide = [op for op in scales if needs_double(op, op.params["bias"])]
    if not wide:
        return
    program.mark_outputs()
    version = format_version(program)
    for op in wide:
        if "bias" in kept_nodes(op, version):
            continue
        x, factor = op.operands
        add = pd.add if op.name == "pd_op.scale" else pd.add_
        with Builder.before(op):
            bias = pd.full(shape=[], value=op.params["bias"], dtype=op.result.dtype)
            if op.params["bias_after_scale"]:
                first = op.definition(x, factor)
                last = add(first, bias)
            else:
                first = add(x, bias)
                last = op.definition(first, factor)
        for value in (first, last):
            if value.op is not None and STOP_GRADIENT in op.attributes:
                value.op.set_attribute(STOP_GRADIENT, op.attributes[STOP_GRADIENT])
        op.replace(last)


def to_json(lowered: Program) -> str:
    """In the format of the installed Paddle, since an older one crashes on a newer format."""
    with collector_paused():
        release = target_release()
        version = format_version(lowered) if release == NEWEST else VERSION
        header = {"magic": "pir", "trainable": True, "version": min(version, FORMATS[release])}
        region = _Writer(version, release).region(lowered.block)
        document: Node = {"base_code": header, "program": {"regions": [region]}}
        if computed := checksums(lowered):
            document[CHECKSUMS] = computed
        return json.dumps(document, separators=(",", ":"), ensure_ascii=False)


class _Writer:
    def __init__(self, version: int, release: Version) -> None:
        self.version, self.release = version, release
        self.ids: dict[Value | None, int] = {None: 0}
        self.regions = itertools.count()
        self.results = itertools.count(1)
        self.arguments = itertools.count(-1, -1)

    def region(self, block: Block) -> Node:
        number = next(self.regions)
        arguments = [
            self.define(argument, "#", next(self.arguments)) for argument in block.arguments
        ]
        content = {"#": f"block_{number}", "args": arguments, "ops": list(map(self.op, block))}
        return {"#": f"region_{number}", "blocks": [content]}

    def define(self, value: Value, key: str, number: int) -> Node:
        self.ids[value] = number
        return {key: number, "TT": encode_type(value.printed or value.type)}

    def op(self, op: Operation) -> Node:
        try:
            results = [self.define(result, "%", next(self.results)) for result in op.results]
            if op.name == PARAMETER:
                return _parameter(op, results[0])
            flags = {
                name: encode_attribute(op.attributes[name], None)
                for name in RESULT_FLAGS
                if name in op.attributes
            }
            name, operands = op.name, list(op.operands)
            attributes = tagged_attributes(op, self.version)
            if old := old_form(op, self.release):
                name, operands = old.name, old.operands
                attributes = retagged(op, attributes, old.attributes)
            node: Node = {
                "#": encode_name(name),
                "A": _entries(attributes),
                "I": [{"%": self.ids[operand]} for operand in operands],
                "O": results,
                "OA": _entries(flags),
            }
            if op.regions:
                node["regions"] = list(map(self.region, op.regions))
            return node
        except IRError as error:
            raise op.blame(error) from None


def _entries(nodes: Mapping[str, Node]) -> list[Node]:
    return [{"AT": node, "N": name} for name, node in nodes.items()]


def _parameter(op: Operation, result: Node) -> Node:
    def flags(key: str) -> list[int]:
        defaults = PARAMETER_FLAGS[key]
        return [int(is_set(op.attributes.get(name, value))) for name, value in defaults.items()]

    name = op.params[PARAMETER_NAME]
    return {
        "#": PARAMETER_TAG,
        "A": [*flags("A"), name],
        "DA": [],
        "O": result,
        "OA": flags("OA"),
        "QA": [],
    }
