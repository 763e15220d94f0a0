"""Finding the programs in a log or a paste. Cleaning keeps every line in its place."""

import codecs
from typing import NamedTuple

from irtool.ir.diagnostics import IRError, Location, Source


class Dump(NamedTuple):
    title: str
    location: Location
    text: str


def decode(data: bytes, location: Location) -> str:
    """UTF-8, or UTF-16 as PowerShell writes it."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    if b"\0" in data:
        raise IRError("this is a binary file, not PIR text", location)
    return data.decode("utf-8", "replace")


def find_dumps(text: str, name: str) -> list[Dump]:
    source = Source(name, text.replace("\ufeff", "").replace("\r\n", "\n"))
    return [Dump("", Location(source, 1), source.text)]
