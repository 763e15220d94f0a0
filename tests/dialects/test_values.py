"""Every op gives the values that Paddle gave for its samples."""

import pytest
from paddle_values import assert_gives_recorded_values, recorded

from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import SAMPLES
from irtool.passes.checks.sampling import forward_definition

COMPARED = [name for name, values in recorded().items() if any(values.values())]


@pytest.mark.parametrize("name", COMPARED)
def test_an_op_gives_paddles_values(name):
    assert_gives_recorded_values(registry[name])


def test_every_op_with_samples_was_put_to_paddle():
    sampled = {name for name in registry.index if SAMPLES[forward_definition(registry[name])]}
    assert sampled == recorded().keys(), "run `make values`"
