"""Packed weights. Paddle's CPU packs them; what unpacks them is held against that."""

import numpy as np
import pytest
from layer_checks import assert_agree_with_paddle, results_of
from numpy.testing import assert_allclose

from irtool import IRError
from irtool.ir import given, real, sample

WEIGHT = np.random.default_rng(0).normal(size=(192, 64)).astype("float16")
WEIGHT[:, 5] = 0
SETTINGS = [(bits, group_size) for bits in (8, 4) for group_size in (-1, 64, 128)]


def packed(bits, group_size, arch=80):
    use = sample(given(WEIGHT), algo=f"weight_only_int{bits}", arch=arch, group_size=group_size)
    found = results_of("weight_quantize", use)
    return given(found["out"]), given(found["scale"], "float64")


def on_grid(bits, group_size):
    top, groups = 2 ** (bits - 1) - 1, []
    for rows in np.split(WEIGHT, range(group_size, 192, group_size) if group_size > 0 else 1):
        step = (abs(rows).max(0).astype("float32") / top).astype("float16").astype("float32")
        ratios = rows / np.where(step, step, 1)
        groups.append(np.sign(ratios) * np.minimum(np.floor(abs(ratios) + 0.5), top) * step)
    return np.concatenate(groups)


@pytest.mark.parametrize(("bits", "group_size"), SETTINGS)
def test_dequantizing_gives_the_nearest_levels(bits, group_size):
    use = sample(*packed(bits, group_size), algo=f"weight_only_int{bits}", group_size=group_size)
    assert_allclose(results_of("weight_dequantize", use)["out"], on_grid(bits, group_size))


@pytest.mark.parametrize("arch", [70, 90])
@pytest.mark.parametrize(("bits", "group_size"), SETTINGS[::2])
def test_the_linear_layer_multiplies_by_those_levels(bits, group_size, arch):
    weight, scale = packed(bits, group_size, arch)
    attributes = {"weight_dtype": f"int{bits}", "arch": arch, "group_size": group_size}
    use = sample(real(2, 3, 192), weight, real(64), scale, **attributes)
    found, back = (results_of(f"weight_only_linear{end}", use) for end in ("", "_grad"))
    matrix = on_grid(bits, group_size).astype(float)
    assert_allclose(found["out"], found["x"] @ matrix + found["bias"], atol=1e-12)
    assert_allclose(back["x_grad"], back["out_grad"] @ matrix.T, atol=1e-12)


def test_the_layout_of_another_device_is_refused():
    with pytest.raises(IRError, match="depends on the device"):
        packed(8, -1, arch=0)


@pytest.mark.paddle
def test_every_layout_is_paddles():
    uses = [
        sample(given(WEIGHT), algo=f"weight_only_int{bits}", arch=arch, group_size=group_size)
        for bits, group_size in SETTINGS
        for arch in (70, 75, 80, 100)
    ]
    uses.append(sample(given(WEIGHT), algo="llm.int8"))
    assert_agree_with_paddle([("weight_quantize", use) for use in uses])
