"""A counterexample as the text of a golden test."""

import json
import shlex
from collections.abc import Mapping, Sequence

from irtool.dialects.formats.compact.printer import print_compact
from irtool.ir import Array
from irtool.ir.core.program import Program
from irtool.tools.check.engine.compare import is_inexact

_MOST_SPELT = 64  # elements of an input; a larger one is drawn again


def golden_test(program: Program, inputs: Mapping[str, Array], flags: Sequence[str]) -> str:
    """`flags` are those with which `irtool opt` applies the rule.

    With its CHECK line it needs no expected output, and so passes as soon as the rule is mended.
    """
    words = list(flags)
    for name, array in inputs.items():
        if 0 < array.size <= _MOST_SPELT and (text := _spelt(array)):
            words += ["--input", f"{name}={text}"]
        elif not program.inputs[name].type.static:
            words += ["--shape", f"{name}={'x'.join(map(str, array.shape))}"]
    return f"// RUN: irtool opt %s {shlex.join(words)}\n// CHECK: fetch\n{print_compact(program)}"


def _spelt(array: Array) -> str | None:
    """With the fewest digits that give the same numbers. A complex NaN has no spelling."""
    if array.dtype.kind == "c":
        text = repr(array.tolist()).replace(" ", "")
        return None if "nan" in text or "inf" in text else text
    if is_inexact(array):
        array = array.astype(str).astype(float) if array.dtype.kind == "f" else array.astype(float)
    text = json.dumps(array.tolist(), separators=(",", ":"))
    return text.replace("NaN", "nan").replace("Infinity", "inf")
