"""The loss among the outputs that `run` gives."""

import numpy as np
import pytest


def outputs(cli, tmp_path, *words):
    assert cli("run", *words, "-o", tmp_path / "out.npz").status == 0
    with np.load(tmp_path / "out.npz") as found:
        return dict(found)


def test_the_loss_comes_after_the_unused_values(cli, tmp_path):
    x = np.arange(6.0).reshape(2, 3)
    found = outputs(cli, tmp_path, "examples/miswired.ir", "--input", f"x={x.tolist()}")
    assert list(found) == ["out0", "loss"]
    np.testing.assert_allclose(found["loss"], np.tanh(x).mean(), 1e-6)


@pytest.mark.parametrize(
    ("words", "names"),
    [
        (["tests/data/audit/clip_and_decay.ir"], ["loss"]),
        (["tests/data/audit/pinn.ir"], ["loss0", "loss1"]),
        (["examples/miswired.ir", "--fetch", "%1"], []),
    ],
)
def test_each_backward_pass_has_a_loss_unless_outputs_are_marked(cli, tmp_path, words, names):
    found = outputs(cli, tmp_path, *words, "--random-inputs")
    assert [name for name in found if "loss" in name] == names
