"""The pass `partition`, and the placements that passes give to new ops."""

import itertools

import numpy as np
import pytest
from meshes import (
    GRID,
    MLP_SHAPES,
    assert_ranks_agree,
    assert_same,
    build,
    collectives,
    drawn,
    put,
    tensor_parallel_mlp,
)

import irtool
from irtool import IRError, pd
from irtool.ir.core.types import Mesh
from irtool.passes.distributed.layout import Layout
from irtool.tools.backends.ranks.simulation import simulate
from irtool.tools.check.ranks import without_writes


def data_parallel_loss(x, a, b, c):
    hidden = pd.tanh(pd.matmul(put(x, 0), put(a, None)))
    return pd.mean(pd.square(pd.matmul(hidden, put(b, None)) + put(c, None)))


def shapes_of(values):
    return {name: list(value.shape) for name, value in values.items()}


@pytest.mark.parametrize("rank", [0, 1])
def test_a_column_then_row_mlp_sums_once_and_holds_half_of_each_weight(rank):
    local = irtool.apply(build(tensor_parallel_mlp, **MLP_SHAPES), f"partition{{rank={rank}}}")
    assert collectives(local) == {"all_reduce": 1}
    assert shapes_of(local.inputs) == {"x": [4, 3], "a": [3, 3], "b": [3, 3], "c": [3]}
    assert "dist" not in str(local)


def test_the_gradients_of_sharded_weights_need_no_communication():
    program = irtool.apply(build(tensor_parallel_mlp, **MLP_SHAPES), "vjp{wrt=a,b,c}")
    local = assert_ranks_agree(program).programs[1]
    assert collectives(local) == {"all_reduce": 1}
    assert shapes_of(local.outputs)["a@GRAD"] == [3, 3]


def test_an_output_with_a_size_of_minus_1_is_laid_out_like_its_seed():
    def with_gradient(x, seed):
        return {"y": pd.sin(put(x, None)), "x@GRAD": put(seed, 0) * pd.cos(put(x, None))}

    program = build(with_gradient, **{"x": [3, -1], "y@GRAD": [3, -1]})
    local = assert_ranks_agree(program).programs[0]
    assert local.outputs["y"].shape == local.inputs["y@GRAD"].shape == (2, -1)


def test_data_parallelism_sums_the_gradient_of_each_parameter_once():
    program = irtool.apply(build(data_parallel_loss, **MLP_SHAPES), "vjp{wrt=a,b,c seed=ones}")
    local = assert_ranks_agree(program).programs[0]
    assert collectives(local) == {"all_reduce": 4}  # and the loss
    summed = [op.result.shape for op in local.walk() if op.name == "pd_op.all_reduce"]
    assert sorted(summed) == [(), (3,), (3, 6), (6, 3)]


@pytest.mark.parametrize(
    "layer",
    [
        pd.matmul,
        lambda x, w: pd.embedding(pd.cast(x > 0, dtype=irtool.DType.int64), w),
        lambda x, w: pd.gather(w, pd.argmax(pd.sum(x, [1]), 1), 0),
    ],
)
def test_an_uneven_batch_of_sequences_is_never_gathered(layer):
    program = build(lambda x, w: layer(put(x, 0), put(w, None)), x=[5, 2, 3], w=[3, 2])
    local = assert_ranks_agree(irtool.apply(program, "vjp{wrt=w}")).programs[0]
    assert collectives(local)["all_gather"] == 0


def test_a_weight_that_is_used_twice_is_summed_once():
    def twice(x, w):
        w = put(w, None)
        return pd.matmul(pd.tanh(pd.matmul(put(x, 0), w)), w)

    program = irtool.apply(build(twice, x=[4, 2], w=[2, 2]), "vjp{wrt=w}")
    assert collectives(assert_ranks_agree(program).programs[0]) == {"all_reduce": 1}


@pytest.mark.parametrize(
    ("mesh", "shape"),
    [
        (GRID, [4, 2]),
        (GRID, [3, 5]),
        (Mesh((3,), (5, 0, 2)), [5, 3]),
        (Mesh((4,), (0, 1, 2, 3)), [5, 4]),
    ],
)
def test_every_change_of_layout_keeps_the_tensor(mesh, shape):
    states = itertools.product([None, 0, 1], repeat=len(mesh.shape))
    layouts = [s for s in states if s.count(0) < 2 and s.count(1) < 2]

    def moves(x):
        sources = [put(x + 0, *source, mesh=mesh) * 2 for source in layouts]
        rows = put(x, 0, *[None] * (len(mesh.shape) - 1), mesh=mesh)
        pairs = itertools.product([*range(len(sources)), None], layouts)
        return {
            f"{index}{target}": put(
                pd.matmul(rows, rows, transpose_x=True) if index is None else sources[index] * 1,
                *target,
                mesh=mesh,
            )
            for index, target in pairs
        }

    assert_ranks_agree(build(moves, x=shape))


@pytest.mark.parametrize(
    ("function", "needed"),
    [
        (lambda x: put(put(x, 0), 1), {"all_to_all": 1}),
        (lambda x: put(pd.sum(put(x, 0), [0]), 0), {"reduce_scatter": 1}),
        (lambda x: pd.transpose(put(x, 0), perm=[1, 0]) * 2, {}),
        (lambda x: pd.softmax(put(x, 0)), {}),
        (lambda x: pd.reshape(put(x, 1), [4, 2, 2]), {}),
        (lambda x: pd.softmax(put(x, 1)), {"all_reduce": 2}),
        (lambda x: pd.sum(put(x, 0, 1, mesh=GRID)), {"all_reduce": 1}),
        (lambda x: pd.cumsum(y := put(x, 0), 0) + pd.cumprod(y, dim=0), {"all_gather": 1}),
    ],
)
def test_it_communicates_no_more_than_needed(function, needed):
    program = build(function, x=[4, 4])
    assert collectives(assert_ranks_agree(program).programs[0]) == needed
    assert_ranks_agree(irtool.apply(program, "vjp"))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: pd.mean(x, [0]),
        lambda x: pd.max(x, [0]) * pd.prod(x, [0]),
        lambda x: pd.reshape(x, [10]),
        lambda x: pd.exp(pd.sum(x, [0]) + 1),
        lambda x: pd.sum(x) * pd.sum(x * x),
        lambda x: pd.concat([x, pd.sin(x)], 1),
        lambda x: pd.concat([x, pd.sin(x)], 0),
        lambda x: pd.dropout(x, None, 0.5),
        lambda x: pd.masked_select(x, x > 0),
        lambda x: irtool.loop(lambda y: pd.sum(y) < 50, lambda y: [y + pd.exp(x)], [x])[0],
        lambda x: irtool.branch(pd.sum(x) > 0, lambda: [x * 2], lambda: [pd.cumsum(x, 0)])[0],
    ],
)
def test_uneven_shards_give_the_global_values_and_gradients(function):
    program = build(lambda x: pd.sum(pd.sin(function(put(x, 0)))), x=[5, 2])
    ranks = assert_ranks_agree(irtool.apply(program, "vjp"))
    assert [local.inputs["x"].shape for local in ranks.programs.values()] == [(3, 2), (2, 2)]


@pytest.mark.parametrize("second", [Mesh((2,), (2, 3)), Mesh((1,), (2,)), Mesh((3,), (1, 2, 3))])
def test_a_tensor_is_sent_between_the_meshes_of_a_pipeline(second):
    def stages(x, a, b):
        hidden = pd.tanh(pd.matmul(put(x, 0), put(a, None)))
        return pd.matmul(put(hidden, 0, mesh=second), put(b, None, mesh=second))

    ranks = assert_ranks_agree(irtool.apply(build(stages, x=[6, 2], a=[2, 3], b=[3, 2]), "vjp"))
    assert "b" not in ranks.programs[0].inputs
    assert "a" not in ranks.programs[2].inputs


def test_a_rank_overwrites_its_part_of_a_parameter():
    def step(w, g):
        w.type = put(w, 0).type
        pd.subtract_(w, pd.cumsum(put(g, 1), 0))
        return pd.sum(w)

    program = build(step, w=[4, 2], g=[4, 2])
    ranks, inputs = without_writes(assert_ranks_agree(program)), drawn(program)
    expected = irtool.run(irtool.apply(program, "functionalize"), inputs)
    assert_same(ranks.gather(simulate(ranks, inputs)), expected)


def test_a_rank_keeps_its_part_of_the_weights():
    program = build(lambda w: put(w, 1) * 2, w=[1, 3])
    program.weights["w"] = np.array([[1.0, 2.0, 3.0]])
    assert irtool.apply(program, "partition{rank=1}").weights["w"].tolist() == [[3.0]]


def test_new_ops_are_placed_by_their_axes_and_not_by_their_sizes():
    def layout(value):
        return Layout.of(value.type.placement).states

    program = build(
        lambda x, w: pd.matmul(pd.transpose(put(x, 1), perm=[1, 0]), put(w, None)),
        x=[4, 4],
        w=[4, 4],
    )
    outputs = irtool.apply(program, "vjp").outputs
    assert [layout(outputs[name]) for name in ("y", "x@GRAD", "w@GRAD")] == [(0,), (1,), ("sum",)]


@pytest.mark.parametrize(
    ("function", "pipeline", "message"),
    [
        (lambda x: x * 2, "partition", "no tensor of this program is on a mesh"),
        (lambda x: put(x, 0), "partition{rank=2}", "there is no rank 2"),
        (lambda x: put(x, 0, mesh=Mesh((2,), (0, 0))), "partition", "a process of its own"),
        (lambda x: pd.all_reduce(put(x, 0)), "partition", "that of one rank already"),
    ],
)
def test_what_cannot_be_partitioned_is_refused(function, pipeline, message):
    with pytest.raises(IRError, match=message):
        irtool.apply(build(function, x=[2]), pipeline)


def test_an_unknown_size_is_not_sharded_and_a_warning_says_so():
    with pytest.warns(irtool.IRWarning, match="each rank holds all"):
        local = irtool.apply(build(lambda x: put(x, 0) * 2, x=[-1]), "partition")
    assert local.inputs["x"].shape == (-1,)
