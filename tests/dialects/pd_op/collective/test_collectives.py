"""The collective ops on three simulated ranks: values, formulas, derivatives and misuse."""

import threading

import numpy as np
import pytest
from meshes import assert_same, build

import irtool
from irtool import DType, IRError, pd
from irtool.tools.backends.ranks.ranks import Ranks
from irtool.tools.backends.ranks.simulation import World

RANKS = range(3)
XS = np.random.default_rng(0).normal(size=(3, 3, 6))
LABELS = np.array([[17], [-100], [4]])


def run_all(programs, inputs):
    ranks = Ranks.of_programs(programs)
    tasks = {r: lambda r=r: irtool.run(programs[r], inputs[r]) for r in range(len(programs))}
    return list(World(ranks.rings).run(tasks).values())


def programs_of(function, *pipeline):
    built = [build(lambda x, r=rank: function(x, r), x=[3, 6]) for rank in RANKS]
    return [irtool.apply(program, list(pipeline)) for program in built]


def values(function, xs, *pipeline):
    return [
        found["y"] for found in run_all(programs_of(function, *pipeline), [{"x": x} for x in xs])
    ]


def passed_on(x, rank):
    """Each rank but the first adds what the one before it has computed."""
    if rank:
        x = x + pd.recv_v2(out_shape=[3, 6], dtype=DType.float64, peer=rank - 1)
    if rank < 2:
        pd.send_v2.all(x, peer=rank + 1)
    return x


PLAIN = {
    "sum": (lambda x, _: pd.all_reduce(x), lambda r: XS.sum(0)),
    "max": (lambda x, _: pd.all_reduce(x, reduce_type=1), lambda r: XS.max(0)),
    "min": (lambda x, _: pd.all_reduce(x, reduce_type=2), lambda r: XS.min(0)),
    "prod": (lambda x, _: pd.all_reduce(x, reduce_type=3), lambda r: XS.prod(0)),
    "avg": (lambda x, _: pd.all_reduce_(x * 1, reduce_type=4), lambda r: XS.mean(0)),
    "all_gather": (lambda x, _: pd.all_gather(x, nranks=3), lambda r: XS.reshape(9, 6)),
    "reduce_scatter": (lambda x, _: pd.reduce_scatter(x, nranks=3), lambda r: XS.sum(0)[[r]]),
    "all_to_all": (lambda x, _: pd.all_to_all(x), lambda r: XS[:, r]),
    "broadcast": (lambda x, _: pd.broadcast(x, root=1), lambda r: XS[1]),
    "reduce": (lambda x, _: pd.reduce(x, root_id=2), lambda r: XS.sum(0) if r == 2 else XS[r]),
    "barrier": (lambda x, _: pd.barrier(x), lambda r: XS[r]),
    "c_allreduce_sum": (lambda x, _: pd.c_allreduce_sum(x), lambda r: XS.sum(0)),
    "send and recv": (passed_on, lambda r: XS[: r + 1].sum(0)),
}


@pytest.mark.parametrize("name", PLAIN)
def test_an_op_and_its_formula_give_the_defined_values(name):
    function, expected = PLAIN[name]
    for pipeline in ([], ["decompose{to=core}"]):
        for rank, found in enumerate(values(function, XS, *pipeline)):
            assert_same({"y": found}, {"y": expected(rank)})


@pytest.mark.parametrize("name", PLAIN)
def test_both_modes_agree_with_differences_over_all_ranks(name):
    function, random, step = PLAIN[name][0], np.random.default_rng(1), 1e-6
    tangents = random.normal(size=XS.shape)
    after, before = (np.array(values(function, XS + s * tangents)) for s in (step, -step))
    slopes = (after - before) / (2 * step)
    seeds = random.normal(size=slopes.shape)
    inputs = [{"x": XS[r], "x@TANGENT": tangents[r], "y@GRAD": seeds[r]} for r in RANKS]
    found = run_all(programs_of(function, "jvp", "vjp{of=y wrt=x}"), inputs)
    np.testing.assert_allclose([each["y@TANGENT"] for each in found], slopes, atol=1e-7)
    pulled = np.array([each["x@GRAD"] for each in found])
    assert np.vdot(pulled, tangents) == pytest.approx(np.vdot(seeds, slopes))


@pytest.mark.parametrize("reduce_type", [1, 2])
def test_ranks_that_tie_for_an_extreme_share_its_derivative(reduce_type):
    def extreme(x, _):
        return pd.all_reduce(x, reduce_type=reduce_type)

    ones = np.ones((3, 6))
    inputs = [{"x": XS[0], "x@TANGENT": ones, "y@GRAD": ones} for _ in RANKS]
    for found in run_all(programs_of(extreme, "jvp", "vjp{of=y wrt=x}"), inputs):
        np.testing.assert_allclose(found["y@TANGENT"], ones)
        np.testing.assert_allclose(found["x@GRAD"], ones)


def parallel_model(x, table, rank):
    """The layers of a tensor-parallel model. Each rank has all of the inputs, and uses its part."""
    ring = {"rank": rank, "nranks": 3}
    rows = pd.transpose(pd.c_split(pd.transpose(table, perm=[1, 0]), **ring), perm=[1, 0])
    ids = pd.assign_value(shape=[3], dtype=DType.int64, values=[17, 0, 7])
    hidden = pd.mp_allreduce_sum(pd.c_embedding(rows, ids, start_index=6 * rank))
    hidden = pd.c_concat(pd.tanh(pd.c_split(hidden * x, **ring)), **ring)
    logits = pd.matmul(pd.c_identity(hidden), rows, transpose_y=True)
    softmax, loss = pd.c_softmax_with_cross_entropy.all(logits, labels(), **ring)
    return {"y": loss, "softmax": pd.c_concat(softmax, **ring)}


def single_model(x, table):
    ids = pd.assign_value(shape=[3], dtype=DType.int64, values=[17, 0, 7])
    logits = pd.matmul(pd.tanh(pd.embedding(ids, table) * x), table, transpose_y=True)
    softmax, loss = pd.cross_entropy_with_softmax.all(logits, labels())
    return {"y": loss, "softmax": softmax}


def labels():
    return pd.assign_value(shape=[3, 1], dtype=DType.int64, values=LABELS.ravel().tolist())


@pytest.mark.parametrize(
    "pipeline",
    [
        "vjp{of=y}",
        "decompose,vjp",
        "decompose{to=core},vjp",
        "decompose{to=core},jvp",
        "vmap{over=x size=2},vjp",
        "jvp",
        "vjp{of=y},vjp{of=x@GRAD wrt=x,table}",
    ],
)
def test_tensor_parallel_layers_have_the_derivatives_of_one_device(pipeline):
    shapes, random = {"x": [3, 6], "table": [18, 6]}, np.random.default_rng(2)
    single = irtool.apply(build(single_model, **shapes), pipeline)
    inputs = {name: random.normal(size=value.shape) for name, value in single.inputs.items()}
    parallel = [build(lambda *xs, r=r: parallel_model(*xs, r), **shapes) for r in RANKS]
    for found in run_all([irtool.apply(each, pipeline) for each in parallel], [inputs] * 3):
        assert_same(found, irtool.run(single, inputs))


def receive(peer, shape=(3, 6)):
    return pd.recv_v2(out_shape=shape, dtype=DType.float64, peer=peer)


def send(x, peer):
    pd.send_v2.all(x, peer=peer)
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x, r: pd.all_reduce(x, reduce_type=r // 2),
            r"disagree: rank 0 calls all_reduce \(sum\).*but rank 2 all_reduce \(max\)",
        ),
        (lambda x, r: pd.all_reduce(x) if r else pd.all_gather(x, nranks=3), "disagree"),
        (lambda x, r: pd.all_reduce(pd.sum(x) if r else x), r"float64\[3, 6\], but rank 1"),
        (lambda x, r: pd.all_reduce(x) if r else x, "rank 1 waits .* rank 0, which has ended"),
        (lambda x, r: send(receive((r + 2) % 3), (r + 1) % 3), "deadlock: rank 0 waits"),
        (
            lambda x, r: pd.all_reduce(pd.all_reduce(x, ring_id=r % 2), ring_id=1 - r % 2),
            "deadlock: rank 0 waits in pd_op.all_reduce on ring 0 for rank 1",
        ),
        (lambda x, r: pd.all_gather(x, nranks=2), "nranks is 2, but ring 0 has 3 ranks"),
        (lambda x, r: pd.all_reduce(x, ring_id=5) if r == 1 else x, "no rank but 1 uses ring 5"),
        (lambda x, r: send(x, 3), "on rank 0: pd_op.send_v2: peer is 3"),
        (lambda x, r: x if r == 2 else receive(0, [2]) if r else send(x, 1), "its peer sends"),
    ],
)
def test_ranks_that_do_not_fit_together_get_an_error_and_all_stop(function, message):
    with pytest.raises(IRError, match=message):
        values(function, XS)
    for thread in threading.enumerate():
        if thread.name.startswith("rank"):
            thread.join(60)
            assert not thread.is_alive()


def test_one_rank_alone_cannot_run_a_collective():
    with pytest.raises(IRError, match="it needs the other ranks"):
        irtool.run(build(pd.all_reduce, x=[2]), {"x": [1.0, 2.0]})


@pytest.mark.parametrize(
    "function", [lambda x, _: pd.reduce(x, root_id=3), lambda x, _: pd.broadcast(x, root=-1)]
)
def test_a_formula_refuses_a_root_outside_the_ring(function):
    with pytest.raises(IRError, match="out of range"):
        values(function, XS, "decompose{to=core}")
