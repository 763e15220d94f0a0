"""Building programs for tests."""

from pathlib import Path

import numpy as np

import irtool
from irtool import Builder, DType, Program, TensorType, pd

ROOT = Path(__file__).parent.parent


def build(function, dtype=DType.float64, **shapes):
    """The program that `function` builds from inputs of these shapes, read back from its text."""
    program = Program()
    with Builder(program.block):
        results = function(
            *(program.add_input(name, TensorType(shape, dtype)) for name, shape in shapes.items())
        )
    program.add_outputs(results if isinstance(results, dict) else {"y": results})
    return irtool.parse(str(program))


def run(program, pipeline="", **inputs):
    """Through the text, as the command line would."""
    return irtool.run(irtool.parse(str(irtool.apply(program, pipeline))), inputs)


def integer(value):
    return pd.full(shape=[], value=value, dtype=DType.int64)


def repeat(trips, body, *initial):
    return irtool.loop(
        lambda i, *_: i < trips,
        lambda i, *carried: (i + 1, *body(*carried)),
        [integer(0), *initial],
    )[1:]


def op_names(program):
    return [op.name.removeprefix("pd_op.") for op in program.walk()]


def assert_close(actual, expected, tolerance=1e-12):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def program_of(function, dynamic=False, **arrays):
    """A program with these arrays' types as inputs, and the function's result as `out`."""
    program = Program()
    with Builder(program.block):
        inputs = [
            program.add_input(
                name, TensorType([-1] * x.ndim if dynamic else x.shape, DType[x.dtype.name])
            )
            for name, x in arrays.items()
        ]
        result = function(*inputs)
    program.add_outputs({"out": result})
    return program
