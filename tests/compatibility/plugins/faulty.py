# faulty.py
from irtool import gradient, primitive


@primitive(name="my.cube", like="x")
def cube(x, unused):
    return x**3


@gradient(cube, "x unused")
def _(x, out_grad):
    return out_grad * 2 * x * x, None
