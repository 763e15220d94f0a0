"""Running a Python function of values on arrays, as it is or after some passes."""

import numpy as np

import irtool
from irtool.ir import Builder, DType, TensorType


def _run(function, arrays, passes):
    program = irtool.Program()
    inputs = {f"x{index}": np.asarray(array) for index, array in enumerate(arrays)}
    values = [
        program.add_input(name, TensorType(array.shape, DType[array.dtype.name]))
        for name, array in inputs.items()
    ]
    with Builder(program.block):
        result = function(*values)
    program.add_outputs({"y": result})
    return irtool.run(irtool.apply(program, passes) if passes else program, inputs)


def evaluate(function, *arrays, passes=""):
    return _run(function, arrays, passes)["y"]


def gradient_of(function, *arrays, order=1):
    """The derivative of the result's sum by the first array; for order 2, of that one's sum."""
    passes = ["vjp{wrt=x0 seed=ones}", "vjp{of=x0@GRAD wrt=x0 seed=ones}"][:order]
    return _run(function, arrays, ",".join(passes))["x0@GRAD" + "2" * (order - 1)]
