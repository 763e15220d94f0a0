"""From the JSON of a saved program to a verified program."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from irtool.dialects.formats.saved.custom_gradients import restore_rules
from irtool.dialects.formats.saved.encoding import (
    PARAMETER,
    PARAMETER_FLAGS,
    PARAMETER_NAME,
    PARAMETER_TAG,
    VERSION,
    Node,
    decode_attribute,
    decode_name,
    decode_string,
    decode_type,
    field,
)
from irtool.dialects.formats.saved.tags import SavedSource, attribute_kinds
from irtool.dialects.formats.saved.weights import CHECKSUMS, restore_checksums
from irtool.dialects.paddle.signatures import check_unknown_ops
from irtool.dialects.paddle.upgrades import identify, upgrade_signatures
from irtool.ir.core.attributes import Attribute
from irtool.ir.core.diagnostics import IRError, Location, Source, require
from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.limits import MAX_NESTING
from irtool.ir.core.printer import value_names
from irtool.ir.core.program import Program, collector_paused
from irtool.ir.core.retyping import infer_types
from irtool.ir.core.types import NULL
from irtool.ir.ops.registry import lookup


def read_saved(
    text: str, name: str, before_typing: Callable[[Program], None] | None = None
) -> Program:
    """`before_typing` may change the program while it still has the types that the file gives."""
    location = Location(Source(name))
    with collector_paused():
        with _at(location):
            document = _parse(text, name)
            version, region = _top_region(document)
            checksums = field(document, CHECKSUMS, dict, {})
            reader = _Reader(SavedSource(name, version))
            block = reader.region(region, "", depth=0)
            require(not block.arguments, "malformed: the program's own block has arguments")
        for value, printed in value_names(block).items():
            value.name = printed
        upgrade_signatures(block)
        program = Program(block, location=Location(reader.source))
        restore_rules(program)
        restore_checksums(program, checksums)
        if before_typing:
            before_typing(program)
        infer_types(program)
        check_unknown_ops(block, outdated=version < VERSION)
    return program


@contextmanager
def _at(location: Location) -> Iterator[None]:
    """Give `location` to an error that has none."""
    try:
        yield
    except IRError as error:
        first = error.diagnostics[0]
        raise (error if first.location else IRError(first.message, location, first.hint)) from None


def _parse(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cut = error.pos >= len(text.rstrip()) or not text.rstrip().endswith("}")
        location = Location(Source(name, text), error.lineno, error.colno)
        reason = error.msg.lower().removesuffix(" at").removesuffix(" starting")
        message = f"this is not valid JSON: {reason}"
        raise IRError(message, location, "the file seems to be cut off" if cut else None) from None
    except RecursionError:
        raise IRError(f"lists or regions nest more than {MAX_NESTING} deep") from None
    except ValueError:
        raise IRError("malformed: a number has thousands of digits") from None


def _top_region(document: Any) -> tuple[int, Any]:
    """The format version, and the program's region."""
    header = document.get("base_code") if isinstance(document, dict) else None
    if not isinstance(header, dict) or header.get("magic") != "pir":
        hint = "irtool reads the .json that paddle.jit.save or save_inference_model writes"
        raise IRError("this is JSON, but not a saved PIR program", hint=hint)
    if not 1 <= (version := field(header, "version", int)) <= VERSION:
        hint = "save the model with Paddle 3.0 to 3.3, or give irtool its printed text"
        raise IRError(
            f"the format version is {version}, and irtool reads 1 to {VERSION}", hint=hint
        )
    regions = field(field(document, "program", dict), "regions", list)
    require(len(regions) == 1, f"malformed: a program has one region, not {len(regions)}")
    return version, regions[0]


class _Reader:
    def __init__(self, source: SavedSource) -> None:
        self.source = source
        self.scope: dict[int, Value] = {}

    def region(self, node: Any, path: str, depth: int) -> Block:
        block, outer = Block(), len(self.scope)
        blocks = field(node, "blocks", list)
        require(len(blocks) <= 1, f"a region has {len(blocks)} blocks, and irtool reads only one")
        for content in blocks:
            for argument in field(content, "args", list, []):
                number, type = field(argument, "#", int), decode_type(field(argument, "TT", dict))
                self.define(number, block.add_argument(type))
            for index, op in enumerate(field(content, "ops", list)):
                location = Location(self.source, path=f"{path}ops[{index}]")
                with _at(location):
                    block.insert(self.op(op, location, depth))
        while len(self.scope) > outer:
            self.scope.popitem()
        return block

    def op(self, node: Any, location: Location, depth: int) -> Operation:
        if (tag := field(node, "#", str)) == PARAMETER_TAG:
            name = PARAMETER
            attributes, results = _parameter_attributes(node), [field(node, "O", dict)]
        else:
            name = decode_name(tag)
            attributes, results = _attributes(node, name), field(node, "O", list)
            self.source.ops[location.path] = (name, node["A"])
        operands = [
            self.operand(field(operand, "%", int)) for operand in field(node, "I", list, [])
        ]
        nested = field(node, "regions", list, [])
        require(not nested or depth < MAX_NESTING, f"regions nest more than {MAX_NESTING} deep")
        regions = [
            self.region(region, f"{location.path}.regions[{i}].", depth + 1)
            for i, region in enumerate(nested)
        ]
        types = [decode_type(field(result, "TT", dict)) for result in results]
        definition, upgraded = identify(name, attributes)
        op = Operation(definition, operands, upgraded, types, regions, location)
        for result, value in zip(results, op.results):
            if number := field(result, "%", int):
                self.define(number, value)
            value.printed = value.type  # also of a result with no id
        return op

    def define(self, number: int, value: Value) -> None:
        require(number not in self.scope, f"the value with the id {number} is defined twice")
        value.printed = value.type
        self.scope[number] = value

    def operand(self, number: int) -> Value | None:
        if number == 0:
            return None
        if number not in self.scope:
            raise IRError(
                f"undefined value: no earlier op in this scope has a result with the id {number}"
            )
        return None if self.scope[number].type is NULL else self.scope[number]


def _attributes(node: Node, name: str) -> dict[str, Attribute]:
    kinds = attribute_kinds(lookup(name))
    attributes = {}
    for entry in (*field(node, "A", list), *field(node, "OA", list, [])):
        key = field(entry, "N", str)
        decode_name(key)
        require(key not in attributes, f"the attribute '{key}' is given twice")
        attributes[key] = decode_attribute(field(entry, "AT", dict), kinds.get(key))
    return attributes


def _parameter_attributes(node: Node) -> dict[str, Attribute]:
    *flags, name = field(node, "A", list) or [None]
    require(isinstance(name, str), "malformed: a parameter has no name")
    attributes: dict[str, Attribute] = {PARAMETER_NAME: decode_string(name)}
    groups = {"A": flags}
    if "OA" in node:  # only a trainable program has these
        groups["OA"] = field(node, "OA", list)
    for key, given in groups.items():
        require(
            len(given) == 3 and all(flag in (0, 1) for flag in given),
            f"malformed: '{key}' must hold three flags",
        )
        attributes |= {flag: (bool(value),) for flag, value in zip(PARAMETER_FLAGS[key], given)}
    return attributes
