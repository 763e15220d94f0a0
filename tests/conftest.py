import gc
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from irtool.dialects.paddle.versions import target_release
from irtool.tools.cli import main
from irtool.tools.plugins import definitions_restored

pytest_plugins = ["pytester"]
ROOT = Path(__file__).parent.parent

# The tests build many small graphs. At Python's default, collecting takes a quarter of their time.
gc.set_threshold(50_000, 20, 100)


def _assert_allclose(
    actual, desired, *args, strict=False, check=np.testing.assert_allclose, **named
):
    """NumPy's own takes `strict` only from version 2."""
    check(actual, desired, *args, **named)
    if strict:
        actual, desired = np.asarray(actual), np.asarray(desired)
        assert (actual.shape, actual.dtype) == (desired.shape, desired.dtype)


if np.__version__.startswith("1."):
    np.testing.assert_allclose = _assert_allclose


def pytest_runtest_setup(item):
    for mark in item.iter_markers("paddle_since"):
        if target_release() < mark.args:
            pytest.skip(mark.kwargs["reason"])


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs `irtool` in this process, from the root of the repository."""

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["irtool", *map(str, words)])
        return Outcome(main(), *capsys.readouterr())

    monkeypatch.chdir(ROOT)
    return call


@pytest.fixture
def scratch_definitions():
    with definitions_restored():
        yield


@pytest.fixture
def paddle():
    """Paddle in eager mode, and seeded."""
    import paddle

    was_static = not paddle.in_dynamic_mode()
    paddle.disable_static()
    paddle.seed(0)
    yield paddle
    if was_static:
        paddle.enable_static()


@pytest.fixture
def models(paddle):
    import eager_models

    return eager_models


@pytest.fixture
def habits(paddle):
    import eager_habits

    return eager_habits
