"""Paddle's operators, in one module for each family. A new module here is found by itself."""

from irtool.ir.opdef import registry

_COMMON = "interface arithmetic creation functions reshaping matrices activations sums joining logic slicing"

registry.defer(__name__, __path__[0], first=_COMMON.split())
