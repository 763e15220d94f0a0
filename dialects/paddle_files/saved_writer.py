"""From a program to the JSON and the weights of a saved model."""

import itertools
import json
from typing import NamedTuple

from irtool.dialects.paddle_files.encoding import (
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
)
from irtool.dialects.paddle_files.lowering import lower
from irtool.dialects.paddle_files.weights import stored_inputs
from irtool.ir.core.attributes import Attribute, AttributeKind
from irtool.ir.core.diagnostics import IRError, listing
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.program import Program, collector_paused
from irtool.ir.core.signature import Array
from irtool.ir.interpreter.run import convert_inputs


class Saved(NamedTuple):
    text: str
    weights: (
        list[Array] | None
    )  # in the file's order; None if the program has weights, but no values for them


def write_saved(program: Program) -> Saved:
    program = program.clone()
    lower(program)
    stored = stored_inputs(program)
    arrays = convert_inputs(program, stored, {})
    if arrays and (missing := [repr(name) for name in stored if name not in arrays]):
        hint = "a .pdiparams file holds every weight; give them all, or none"
        raise IRError(
            f"some weights have values, but not {listing(missing)}", program.location, hint
        )
    return Saved(
        to_json(program), [arrays[name] for name in stored] if len(arrays) == len(stored) else None
    )


def to_json(lowered: Program) -> str:
    with collector_paused():
        header = {"magic": "pir", "trainable": True, "version": VERSION}
        document = {"base_code": header, "program": {"regions": [_Writer().region(lowered.block)]}}
        return json.dumps(document, separators=(",", ":"), ensure_ascii=False)


class _Writer:
    def __init__(self) -> None:
        self.ids: dict[Value | None, int] = {None: 0}
        self.regions, self.results, self.arguments = (
            itertools.count(),
            itertools.count(1),
            itertools.count(-1, -1),
        )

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
            node: Node = {"#": encode_name(op.name), "A": _attributes(op)}
            node |= {"I": [{"%": self.ids[operand]} for operand in op.operands], "O": results}
            node["OA"] = [
                _entry(name, op.attributes[name]) for name in RESULT_FLAGS if name in op.attributes
            ]
            return node | ({"regions": list(map(self.region, op.regions))} if op.regions else {})
        except IRError as error:
            raise op.blame(error) from None


def _entry(name: str, value: Attribute, kind: AttributeKind | None = None) -> Node:
    return {"AT": encode_attribute(value, kind), "N": name}


def _attributes(op: Operation) -> list[Node]:
    """Paddle has no defaults, so every declared attribute is written."""
    specs = op.definition.attributes
    entries = [
        _entry(s.name, value, s.kind)
        for s in specs
        if (value := op.params[s.parameter]) is not None
    ]
    written = {*RESULT_FLAGS, *(spec.name for spec in specs)}
    return entries + [
        _entry(name, value) for name, value in op.attributes.items() if name not in written
    ]


def _parameter(op: Operation, result: Node) -> Node:
    def flags(key: str) -> list[int]:
        defaults = PARAMETER_FLAGS[key]
        return [
            int(op.attributes.get(name, default) in (True, (True,)))
            for name, default in defaults.items()
        ]

    name = op.params[PARAMETER_NAME]
    return {
        "#": PARAMETER_TAG,
        "A": [*flags("A"), name],
        "DA": [],
        "O": result,
        "OA": flags("OA"),
        "QA": [],
    }
