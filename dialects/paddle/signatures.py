"""The signatures of all Paddle's ops, by which those that irtool lacks are checked and saved.

signatures.txt has one line for each op: `name|operands|attributes|results`. A vec ends in `[]`, an
optional operand in `?`, and an attribute is `name:kind`. The file is read when it is first needed.

older_signatures.txt has a section for each older release, with the lines that differ. There an op
that the release lacks has only its name.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from irtool.dialects.paddle.versions import FORMATS, NEWEST, Version, spelled
from irtool.ir.core.attributes import (
    BOOKKEEPING,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    KINDS,
    NUMBER,
    AttributeKind,
    Verbatim,
    format_attribute,
    list_of,
)
from irtool.ir.core.diagnostics import nearest, warn
from irtool.ir.core.graph import Block, Operation
from irtool.ir.core.types import DType, TensorType

SCALAR32 = AttributeKind("number", NUMBER.convert, FLOAT32.tag)
"""A number that Paddle writes as a float32, and that its kernels take in any width."""

_ITEMS = {
    "bool": KINDS[bool],
    "i32": INT32,
    "i64": INT64,
    "f32": FLOAT32,
    "f64": FLOAT64,
    "str": KINDS[str],
    "dtype": KINDS[DType],
    "place": KINDS[Verbatim],
    "intarray": list_of(INT64, "1.a_intarray"),
    "scalar": NUMBER,
    "scalar32": SCALAR32,
}
_KINDS = _ITEMS | {f"{name}[]": list_of(kind) for name, kind in _ITEMS.items()}


class Signature(NamedTuple):
    operands: list[str]
    attributes: Mapping[str, AttributeKind | None]  # None where the registry does not say
    results: list[str]


@cache
def _table(release: Version) -> dict[str, str]:
    if release == NEWEST:
        return _entries(Path(__file__).with_suffix(".txt").read_text("utf-8"))
    sections = (
        Path(__file__).with_name("older_signatures.txt").read_text("utf-8").split("# Paddle ")
    )
    (section,) = [text for text in sections if text.startswith(f"{spelled(release)};")]
    return _table(NEWEST) | _entries(section)


def _entries(section: str) -> dict[str, str]:
    lines = (line.partition("|") for line in section.splitlines()[1:])
    return {f"pd_op.{name}": signature for name, _, signature in lines}


@cache
def paddle_signature(name: str, release: Version = NEWEST) -> Signature | None:
    if not name.startswith("pd_op.") or not (entry := _table(release).get(name)):
        return None
    operands, attributes, results = map(str.split, entry.split("|"))
    pairs = (attribute.split(":") for attribute in attributes)
    return Signature(operands, {key: _KINDS.get(kind) for key, kind in pairs}, results)


def check_unknown_ops(block: Block, outdated: bool = False) -> None:
    """Check each op that irtool lacks against its signature in Paddle 3.3, or an older one.

    In an `outdated` file the op may rightly have another signature, so a difference is a warning.
    """
    warned: set[tuple[str, str]] = set()
    for op in block.walk():
        if op.definition.known or (signature := paddle_signature(op.name)) is None:
            continue
        if not _fits(op, signature) and any(
            _fits(op, paddle_signature(op.name, release)) for release in FORMATS
        ):
            continue
        findings: list[tuple[str, str | None]] = []
        for fault in faults(op, signature):
            if not outdated:
                raise op.error(fault, "that is its signature in Paddle 3.3")
            findings.append((fault, "its signature has changed since this file was written"))
        findings += [(fault, None) for fault in missing_attributes(op, signature)]
        for name in sorted(op.attributes.keys() - signature.attributes.keys() - BOOKKEEPING):
            hint = nearest(name, signature.attributes)
            findings.append((f"Paddle 3.3 gives it no attribute '{name}'", hint))
        for message, advice in findings:
            if (op.name, message) not in warned:
                warned.add((op.name, message))
                warn(f"{op.name}: {message}", op.location, advice)


def _fits(op: Operation, signature: Signature | None) -> bool:
    return signature is not None and not (
        *faults(op, signature),
        *missing_attributes(op, signature),
    )


def missing_attributes(op: Operation, signature: Signature) -> list[str]:
    missing = [name for name in signature.attributes if name not in op.attributes]
    return [f"the attribute '{name}' is missing" for name in missing]


def faults(op: Operation, signature: Signature) -> Iterator[str]:
    """Where the operands, the results and the attributes that `op` has do not fit."""
    for noun, names, values in (
        ("operand", signature.operands, op.operands),
        ("result", signature.results, op.results),
    ):
        if len(values) != len(names):
            plural = "" if len(names) == 1 else "s"
            yield f"takes {len(names)} {noun}{plural} ({', '.join(names)}), but has {len(values)}"
            continue
        for name, value in zip(names, values):
            # The converse is no fault: a vec of numbers may stand for a list of integers.
            if "[]" in name and value is not None and isinstance(value.type, TensorType):
                yield f"the {noun} '{name.rstrip('[]?')}' is {value.type}, but must be a vec"
    # A gradient op may lack any cotangent, whatever the registry says.
    for name, value in zip(signature.operands, op.operands):
        if value is None and not name.endswith("?") and "_grad" not in op.name:
            yield f"the operand '{name.rstrip('[]')}' is absent"
    for name, kind in signature.attributes.items():
        if kind is not None and name in op.attributes:
            try:
                kind.convert(op.attributes[name])
            except (ValueError, OverflowError):
                shown = format_attribute(op.attributes[name])[:80]
                yield f"the attribute '{name}' is {shown}, but must be {kind.description}"
