"""Building small programs on a mesh, and those of single ranks."""

from collections import Counter

import numpy as np

import irtool
from irtool import Builder, DType, Program, TensorType, pd
from irtool.dialects import dist
from irtool.dialects.pd_op.collective.communicator import is_collective
from irtool.ir.core.types import Mesh
from irtool.passes.distributed.layout import Layout
from irtool.passes.distributed.placement import place_ops
from irtool.tools.backends.ranks.ranks import Ranks
from irtool.tools.backends.ranks.simulation import simulate

LINE = Mesh((2,), (0, 1))
GRID = Mesh((2, 2), (0, 1, 2, 3))


def put(x, *states, mesh=LINE):
    """For each axis of the mesh, the axis of `x` that it shards, or None."""
    return dist.place(x, Layout(mesh, states).placement(x.ndim))


def build(function, **shapes):
    """`function` of float64 inputs. Its result is the output y, or a dict of outputs."""
    program = Program()
    with Builder(program.block):
        types = {name: TensorType(shape, DType.float64) for name, shape in shapes.items()}
        result = function(*(program.add_input(name, type) for name, type in types.items()))
    program.add_outputs(result if isinstance(result, dict) else {"y": result})
    place_ops(program.block, lambda op: True)
    return program


def drawn(program, seed=0):
    random = np.random.default_rng(seed)
    shapes = {name: [3 if n < 0 else n for n in x.shape] for name, x in program.inputs.items()}
    return {name: random.normal(size=shape) for name, shape in shapes.items()}


def collectives(program):
    return Counter(op.name.removeprefix("pd_op.") for op in program.walk() if is_collective(op))


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, 1e-11, 1e-13, err_msg=name, strict=True)


def assert_ranks_agree(program):
    """The ranks' programs are valid, and together compute the global outputs. Gives them."""
    ranks, inputs = Ranks.of_mesh_program(program), drawn(program)
    for local in ranks.programs.values():
        irtool.verify(local)
    assert_same(ranks.gather(simulate(ranks, inputs)), irtool.run(program, inputs))
    return ranks


def tensor_parallel_mlp(x, a, b, c):
    return pd.matmul(pd.tanh(pd.matmul(put(x, None), put(a, 1))), put(b, 0)) + put(c, None)


MLP_SHAPES = {"x": [4, 3], "a": [3, 6], "b": [6, 3], "c": [3]}
