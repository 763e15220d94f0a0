"""Pointing captured ops, and errors of tracing, at the lines of the user's code."""

import linecache
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import numpy as np
import paddle

from irtool.ir.core.diagnostics import Location, Source
from irtool.ir.core.graph import Operation
from irtool.ir.core.program import Program
from irtool.tools.eager import calls
from irtool.tools.eager.isolation import TRANSLATED, Frame

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_PADDLE = Path(paddle.__file__).parent
_LIBRARIES = (_PADDLE, Path(np.__file__).parent, Path(__file__).parents[2], TRANSLATED)
_WRAPPERS = ("contextlib", "decorator")  # the modules that Paddle wraps its functions with
_NOT_THE_USERS = (*(os.path.join(folder, "") for folder in _LIBRARIES), "<")
_LAYERS = str(_PADDLE / "nn" / "layer")


def present_frame() -> Frame | None:
    """The innermost line of the user's code that is running, or else of Paddle's layers."""
    frame: FrameType | None = sys._getframe(1)
    in_layer = None
    while frame is not None and (file := frame.f_code.co_filename) != calls.__file__:
        if not file.startswith(_NOT_THE_USERS) and frame.f_globals.get("__name__") not in _WRAPPERS:
            if not _wraps_custom_op(frame.f_code):
                return file, frame.f_lineno
        if in_layer is None and file.startswith(_LAYERS) and frame.f_code.co_name == "forward":
            in_layer = file, frame.f_lineno
        frame = frame.f_back
    return in_layer


def _wraps_custom_op(code: CodeType) -> bool:
    """Paddle writes such a function for each C++ op, under the op's name."""
    return "_run_custom_op" in code.co_names and code.co_name in code.co_consts


def _frames_in(text: str) -> list[Frame]:
    return [(file, int(line)) for file, line in _FRAME.findall(text)]


class Lines:
    """Makes locations, and reads each file once."""

    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}

    def innermost(self, frames: list[Frame], in_paddle: bool = True) -> Location | None:
        """The last frame in the user's code. With `in_paddle`, else the last in Paddle's layers."""
        entries = [index for index, (file, _) in enumerate(frames) if file == calls.__file__]
        frames = frames[entries[-1] :] if entries else []  # the others led to irtool
        users = [frame for frame in frames if not frame[0].startswith(_NOT_THE_USERS)]
        layers = [frame for frame in frames if frame[0].startswith(_LAYERS)]
        if not users and not (layers and in_paddle):
            return None
        return self.at((users or layers)[-1])

    def at(self, frame: Frame | None) -> Location | None:
        if frame is None:
            return None
        file, line = frame
        if file not in self._sources:
            name = os.path.relpath(file, _PADDLE.parent) if file.startswith(_LAYERS) else file
            self._sources[file] = Source(name, "".join(linecache.getlines(file)))
        text = linecache.getline(file, line)
        return Location(self._sources[file], line, len(text) - len(text.lstrip()) + 1)


def counterparts(program: Program, block: Any) -> dict[Operation, Any]:
    """For each op that was just read from Paddle's `block`, Paddle's own."""
    theirs = dict(_by_path(block, ""))
    paths = ((op, op.location.path) for op in program.walk() if op.location)
    return {op: theirs[path] for op, path in paths if path in theirs}


def _by_path(block: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """By the paths that the reader of saved programs gives."""
    for index, op in enumerate(block.ops):
        path = f"{prefix}ops[{index}]"
        yield path, op
        for number, region in enumerate(op.blocks()):
            yield from _by_path(region, f"{path}.regions[{number}].")


def relocate(ops: Mapping[Operation, Any]) -> None:
    """Give ops the places where their counterparts were called."""
    lines = Lines()
    for op, theirs in ops.items():
        # An unknown op needs its place in the saved form, which has the kinds of its attributes.
        if op.definition.known:
            op.location = lines.innermost(_call_stack(theirs)) or op.location


def _call_stack(op: Any) -> list[Frame]:
    """Its own, or else the first in its regions."""
    if op.has_attr("op_callstack"):
        return _frames_in("\n".join(op.callstack))
    inner = (_call_stack(nested) for region in op.blocks() for nested in region.ops)
    return next(filter(None, inner), [])
