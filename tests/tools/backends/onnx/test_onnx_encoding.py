"""Weights go into a model's file straight from their arrays."""

import tracemalloc

import numpy as np
import pytest

import irtool
from irtool import Builder, Program, pd

pytestmark = pytest.mark.onnx


def program_with(weights):
    program = Program()
    with Builder(program.block):
        copies = {f"{n}_out": pd.assign(program.add_parameter(n, w)) for n, w in weights.items()}
    program.add_outputs(copies)
    return program


def test_onnx_reads_back_weights_of_every_layout_and_length(tmp_path):
    import onnx

    weights = {
        "transposed": np.arange(60_000, dtype=np.float32).reshape(200, 300).T,
        "scalar": np.array(2.5),
        "mask": np.arange(128) % 3 == 0,
        "half": np.arange(5, dtype=np.float16),
    }
    irtool.save(program_with(weights), tmp_path / "net.onnx")
    model = onnx.load(tmp_path / "net.onnx")
    onnx.checker.check_model(model, full_check=True)
    found = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for name, array in weights.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def test_an_export_makes_no_copy_of_the_weights(tmp_path):
    irtool.save(program_with({"w": np.ones(1)}), tmp_path / "warm.onnx")  # imports the exporter
    weight = np.ones(1 << 21)
    program = program_with({"w": weight})
    tracemalloc.start()
    irtool.save(program, tmp_path / "net.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < weight.nbytes / 4
