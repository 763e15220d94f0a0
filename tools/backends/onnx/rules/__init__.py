"""The built-in translations: one for each core op that ONNX can express, and some for speed."""

from irtool.tools.backends.onnx.rules import (
    arithmetic,
    arrays,
    complex_numbers,
    control,
    convolution,
    creation,
    indexing,
    layers,
    linalg,
    pooling,
    reductions,
    shapes,
    special,
    stacks,
    suppression,
)

__all__ = [
    "arithmetic",
    "arrays",
    "complex_numbers",
    "control",
    "convolution",
    "creation",
    "indexing",
    "layers",
    "linalg",
    "pooling",
    "reductions",
    "shapes",
    "special",
    "stacks",
    "suppression",
]
