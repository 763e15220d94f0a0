"""A squeeze whose rank depends on the run gives what Paddle's does."""

import numpy as np
import pytest

import irtool
from irtool import IRError

BACKENDS = [
    "numpy",
    pytest.param("onnxruntime", marks=pytest.mark.onnx),
    pytest.param("paddle", marks=pytest.mark.paddle),
]


def parsed(expression):
    return irtool.parse(f'%x = data() {{name:"x"}} : tensor<-1x-1x3xf32>\n%y = {expression}')


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 1, 3), (2, 2, 3)])
@pytest.mark.parametrize("axes", ["[0, 1]", "[]"])
def test_only_axes_of_size_1_go(backend, shape, axes):
    x = np.arange(np.prod(shape), dtype="f").reshape(shape)
    for expression, expected in {
        f"squeeze(%x, {axes})": x.squeeze(),
        f"sum(squeeze(%x, {axes}), [0])": x.squeeze().sum(0),
    }.items():
        (found,) = irtool.run(parsed(expression), {"x": x}, backend=backend).values()
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_gradient_that_took_the_size_for_1_is_refused_until_the_size_is_fixed():
    program, inputs = parsed("sum(squeeze(%x, [0]), [0])"), {"x": np.ones((2, 2, 3))}
    with pytest.raises(IRError, match=r"pd_op\.squeeze: the result would be(.|\n)*specialize"):
        irtool.run(irtool.apply(program, "vjp{seed=ones}"), inputs)
    fixed = irtool.apply(program, "specialize{to=x:2x2x3},vjp{seed=ones}")
    np.testing.assert_array_equal(irtool.run(fixed, inputs)["x@GRAD"], inputs["x"])
