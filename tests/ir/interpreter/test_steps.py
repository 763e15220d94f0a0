"""A step that takes its shortcut gives the same bits and the same errors as one run in full."""

import numpy as np
import pytest
from programs import build, repeat

import irtool
from irtool import DType, IRError, Limits, pd
from irtool.ir import kernel
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import KERNELS, SAMPLES
from irtool.passes.checks.sampling import sample_program


def assert_same_again(program, inputs):
    first, second = irtool.run(program, inputs), irtool.run(program, inputs)
    for name, array in first.items():
        np.testing.assert_array_equal(second[name], array, strict=True)
        assert second[name].tobytes() == array.tobytes()


def test_every_kernel_gives_the_same_on_its_second_run():
    for definition in registry.values():
        if definition in KERNELS and definition not in (pd.empty, pd.empty_like):
            for sample in SAMPLES.get(definition, ()):
                program, inputs, _ = sample_program(definition, sample)
                assert_same_again(program, inputs)


@pytest.mark.parametrize("dtype", [DType.int32, DType.int64, DType.float32, DType.float64])
def test_bare_ufuncs_give_the_same_at_the_ends_of_a_dtype(dtype):
    def function(x, y):
        results = [x + y, x - y, x * y, -x, pd.maximum(x, y), x**2, pd.increment(x, value=1.0)]
        for scale, bias in [(1, 0), (1, 2.5), (-3, 7), (0.5, -1.5), (2.0**40, 1)]:
            for after in (True, False):
                results.append(pd.scale(x, float(scale), bias=bias, bias_after_scale=after))
        return {f"y{index}": value for index, value in enumerate(results)}

    is_float = dtype.numpy.kind == "f"
    info = (np.finfo if is_float else np.iinfo)(dtype.numpy)
    special = [-0.0, np.inf, np.nan] if is_float else []
    x = np.array([info.min, info.max, 0, -3, 5, *special], dtype.numpy)
    assert_same_again(build(function, dtype, x=[-1], y=[-1]), {"x": x, "y": x[::-1]})


def test_other_sizes_are_checked_again():
    program = build(lambda x, y: x + y, x=[-1], y=[-1])
    assert_same_again(program, {"x": np.ones(2), "y": np.ones(2)})
    with pytest.raises(IRError, match=r"pd_op\.add.*broadcast"):
        irtool.run(program, {"x": np.ones(2), "y": np.ones(3)})


@pytest.mark.parametrize("size", [4, -1])
def test_a_lower_limit_holds_on_a_later_run(size):
    program, inputs = build(pd.tanh, x=[size]), {"x": np.ones(4)}
    assert_same_again(program, inputs)
    with pytest.raises(IRError, match=r"pd_op\.tanh: the result .* takes 32 bytes"):
        irtool.run(program, inputs, limits=Limits(max_bytes=31))


@pytest.mark.usefixtures("scratch_definitions")
@pytest.mark.parametrize("size", [2, -1])
def test_a_result_of_a_later_trip_is_checked(size):
    kernel(pd.tanh)(lambda x: x + 1 if x[0] < 2 else x[:1])
    program = build(lambda x: repeat(4, lambda y: [pd.tanh(y)], x)[0], x=[size])
    with pytest.raises(IRError, match=r"pd_op\.tanh: the result has shape \[1\]"):
        irtool.run(program, {"x": np.zeros(2)})


def test_a_result_of_a_shortcut_is_read_only():
    class Watcher:
        def enter(self, op, operands):
            pass

        def leave(self, op, results):
            writeable.extend(array.flags.writeable for array in results)

    writeable = []
    program = build(lambda x: repeat(3, lambda y: [pd.tanh(y) * y], x)[0], x=[2])
    irtool.run(program, {"x": np.ones(2)}, observer=Watcher())
    assert set(writeable) == {False}


def test_like_ops_keep_their_own_numbers_and_axes():
    def function(x):
        scaled = {f"times {k}": pd.scale(x, k) for k in (2.0, 3.0, 2.0)}
        return scaled | {f"along {axis}": pd.sum(x, [axis]) for axis in (0, 1, 0)}

    x = np.arange(6.0).reshape(2, 3)
    found = irtool.run(build(function, x=[-1, -1]), {"x": x})
    expected = {"times 2.0": x * 2, "times 3.0": x * 3, "along 0": x.sum(0), "along 1": x.sum(1)}
    assert {name: y.tolist() for name, y in found.items()} == {
        name: y.tolist() for name, y in expected.items()
    }


def test_the_second_of_two_like_ops_checks_its_own_sizes():
    program = build(lambda x, y: pd.add_n([x @ x, x @ y]), x=[-1, -1], y=[-1, -1])
    with pytest.raises(IRError, match=r"pd_op\.matmul"):
        irtool.run(program, {"x": np.ones((2, 2)), "y": np.ones((3, 2))})
