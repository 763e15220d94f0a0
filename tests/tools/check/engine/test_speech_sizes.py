"""Inputs are found for models of speech, which need long ones."""

import numpy as np

from irtool import Builder, DType, Program, TensorType, pd
from irtool.tools.check.engine.inputs import InputSource, Schedule


def first_run(function, **types):
    program = Program()
    inputs = [program.add_input(name, type) for name, type in types.items()]
    with Builder(program.block):
        program.add_outputs({"y": function(*inputs)})
    return Schedule(program, InputSource()).first


def shortened(x, times):
    """By convolutions along axis 2, each of width 3 and stride 2."""
    for _ in range(times):
        x = pd.conv2d(x, pd.full(shape=[1, 1, 3, 1], value=1, dtype=x.dtype), strides=[2, 1])
    return x


def test_a_waveform_is_long_enough_for_its_strides():
    found = first_run(
        lambda x: shortened(pd.unsqueeze(x, [1, 3]), 9), x=TensorType([-1, -1], DType.float32)
    )
    assert found.outputs["y"].size > 0


def test_lengths_fit_the_frames_that_they_mask():
    def masked(x, lengths):
        places = pd.arange(
            *(pd.max(lengths) * 0 + n for n in (0, pd.max(lengths), 1)), dtype=DType.int64
        )
        mask = pd.cast(places < pd.unsqueeze(lengths, [1]), dtype=x.dtype)
        return shortened(pd.unsqueeze(pd.concat([x, pd.unsqueeze(mask, [2])], 2), [1]), 4)

    types = TensorType([-1, -1, 5], DType.float32), TensorType([-1], DType.int64)
    found = first_run(masked, x=types[0], lengths=types[1])
    assert np.max(found.trial.inputs["lengths"]) == found.trial.inputs["x"].shape[1]
    assert found.outputs["y"].size > 0
