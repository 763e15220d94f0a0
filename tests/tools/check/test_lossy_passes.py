"""A tolerance on whole outputs, for a pass that computes products in int8."""

import re

import numpy as np
import pytest

import irtool
from irtool import Builder, DType, Program, TensorType, pd

LAYERS, WIDTH = 3, 32


def quantized(x, levels=127):
    step = pd.max(abs(x), []) / levels
    return pd.round(x / step) * step


def network(product):
    program, random = Program(), np.random.default_rng(0)
    with Builder(program.block):
        x = program.add_input("x", TensorType([16, WIDTH], DType.float32))
        for layer in range(LAYERS):
            weight = random.normal(size=(WIDTH, WIDTH)).astype(np.float32) / WIDTH**0.5
            x = pd.tanh(product(layer, x, program.add_parameter(f"w{layer}", weight)))
    program.add_outputs({"y": x})
    return program


EXACT = network(lambda _, x, w: x @ w)
INT8 = network(lambda _, x, w: quantized(x) @ quantized(w))


def test_a_right_int8_pass_is_ok():
    report = irtool.diff(EXACT, INT8, tolerance=0.02)
    assert report.verdict == "ok", str(report)
    assert 0.002 < report.overall_precision <= 0.02
    assert "lossy" in {finding.reason for finding in report.findings}


@pytest.mark.parametrize("tolerance", [None, 0.002])
def test_it_is_wrong_past_its_tolerance(tolerance):
    assert irtool.diff(EXACT, INT8, tolerance=tolerance).verdict == "wrong"


@pytest.mark.parametrize(
    "fault",
    [
        lambda x, w: quantized(x) @ quantized(w, levels=7),
        lambda x, w: quantized(x) @ quantized(w) * 1.05,
        lambda x, w: quantized(pd.clip(x, -0.5, 0.5)) @ quantized(w),
    ],
)
def test_one_faulty_layer_is_not_excused(fault):
    faulty = network(lambda n, x, w: fault(x, w) if n == 1 else quantized(x) @ quantized(w))
    report = irtool.diff(EXACT, faulty, tolerance=0.02)
    assert report.verdict == "wrong", str(report)


def test_the_command_takes_a_percentage_and_gives_the_error_of_each_layer(cli, tmp_path):
    paths = tmp_path / "exact.json", tmp_path / "int8.json"
    for program, path in zip((EXACT, INT8), paths):
        irtool.save(program, path)
    status, _, err = cli("diff", *paths, "--tolerance", "2%")
    errors = [float(error) for error in re.findall(r"has a relative error of (\S+),", err)]
    assert (status, len(errors)) == (0, 2 * LAYERS)  # of each layer's input, and of its product
    assert all(0.001 < error < 0.02 for error in errors)
