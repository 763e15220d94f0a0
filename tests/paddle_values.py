"""Paddle's outputs for the ops' samples, as `make values` recorded them.

The file maps an op's name and a case's key to the outputs. They are null for a case that Paddle
cannot run or gets wrong; tools/backends/paddle/test_paddle.py gives the reasons.
"""

import hashlib
import json
import lzma
from functools import cache
from pathlib import Path

import numpy as np

from irtool import DType
from irtool.tools.testing.op_suite import assert_close, cases

FILE = Path(__file__).parent / "data" / "paddle_values.json.xz"


def key_of(case):
    """A digest of the ops, their attributes and the inputs, which is all that decides
    the outputs.
    """
    ops = [(op.name, sorted(op.params.items())) for op in case.program.walk()]
    inputs = {name: encoded(array) for name, array in case.inputs.items()}
    return hashlib.sha256(repr((ops, inputs)).encode()).hexdigest()[:12]


def encoded(array):
    """The dtype, the shape and the elements, to nine digits. A complex number takes two."""
    flat = array.ravel()
    if array.dtype.kind == "c":
        flat = np.stack([flat.real, flat.imag], -1).ravel()
    elements = (
        flat.tolist() if flat.dtype.kind in "biu" else [float(f"{n:.9g}") for n in flat.tolist()]
    )
    return [array.dtype.name, list(array.shape), elements]


def decoded(dtype, shape, elements):
    flat = np.array(elements, float).view(complex) if "complex" in dtype else elements
    return np.array(flat, DType[dtype].numpy).reshape(shape)


@cache
def recorded():
    return json.loads(lzma.decompress(FILE.read_bytes()))


def record(values):
    text = json.dumps(values, sort_keys=True, separators=(",", ":"))
    FILE.write_bytes(lzma.compress(text.encode()))


def assert_same_outputs(ours, paddles, program):
    """Paddle keeps some factors of a float64 op in float32, such as the area of a
    pooling window.
    """
    assert {name: x.dtype for name, x in ours.items()} == {n: x.dtype for n, x in paddles.items()}
    for name, array in paddles.items():
        tolerance = 0 if array.dtype.kind in "biu" else 1e-7 if array.dtype == np.float64 else 1e-5
        assert_close(ours, {name: array}, tolerance, program)


def assert_gives_recorded_values(definition):
    for case in cases(definition):
        known = recorded().get(definition.name, {})
        key = key_of(case)
        assert key in known, f"run `make values`: there is no record of\n{case.program}"
        if known[key] is not None:
            paddles = {name: decoded(*parts) for name, parts in known[key].items()}
            assert_same_outputs(case.outputs, paddles, case.program)
