"""Holding ONNX Runtime against the interpreter."""

import numpy as np

import irtool


def assert_agrees(program, inputs, tolerance=1e-5, floor=0.0):
    """Integers are equal. Each float is within `tolerance` of itself, plus `floor`."""
    expected = irtool.run(program, inputs)
    found = irtool.run(program, inputs, backend="onnxruntime")
    assert list(found) == list(expected)
    for name, want in expected.items():
        got = found[name]
        assert (got.shape, got.dtype) == (want.shape, want.dtype), name
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want, name)
        else:
            wide = complex if want.dtype.kind == "c" else float
            np.testing.assert_allclose(
                got.astype(wide), want.astype(wide), tolerance, floor, err_msg=name
            )
    return found
