"""Ranks as processes of Paddle's executor. They use the loopback address only."""

import os
import socket
import struct
from pathlib import Path

import numpy as np
import pytest
from meshes import MLP_SHAPES, assert_same, build, drawn, put, tensor_parallel_mlp
from programs import repeat

import irtool
from irtool import DType, IRError, pd
from irtool.ir.core.types import Mesh
from irtool.tools.backends.paddle import store
from irtool.tools.backends.paddle.ranks import started
from irtool.tools.backends.ranks.ranks import Ranks
from irtool.tools.backends.ranks.simulation import simulate


@pytest.fixture(autouse=True)
def not_launched(monkeypatch):
    monkeypatch.delenv("PADDLE_TRAINER_ID", raising=False)


def listening_addresses(pid):
    """In the hexadecimal of /proc/net."""
    owned = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        if link.exists():
            owned.add(os.readlink(link))
    tables = [table for table in ("tcp", "tcp6") if Path("/proc/net", table).exists()]
    rows = [row.split() for t in tables for row in Path("/proc/net", t).read_text().splitlines()]
    return {
        row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in owned
    }


def assert_loopback_only(cluster):
    pids = [os.getpid(), *(process.child.pid for process in cluster.processes.values())]
    if Path("/proc/net/tcp").exists():
        assert set().union(*map(listening_addresses, pids)) == {"0100007F"}


@pytest.mark.paddle
def test_tensor_parallel_training_on_two_processes_matches_one_device():
    def loss(x, a, b, c, target):
        return pd.mean(pd.square(tensor_parallel_mlp(x, a, b, c) - put(target, None)))

    step = irtool.apply(build(loss, **MLP_SHAPES, target=[4, 3]), "vjp{wrt=a,b,c seed=ones}")
    inputs, outputs = step.inputs, step.outputs
    with irtool.Builder(step.block):
        updates = {f"new {name}": inputs[name] - outputs[f"{name}@GRAD"] * 0.1 for name in "abc"}
    step.add_outputs(updates)
    ranks = Ranks.of_mesh_program(step)
    ours, theirs, losses = drawn(step), drawn(step), []
    with started(ranks) as cluster:
        for _ in range(5):
            expected, found = irtool.run(step, ours), ranks.gather(cluster.run(theirs))
            assert_same(found, expected)
            ours |= {name: expected[f"new {name}"] for name in "abc"}
            theirs |= {name: found[f"new {name}"] for name in "abc"}
            losses.append(float(found["y"]))
        assert losses == sorted(set(losses), reverse=True)
        assert_loopback_only(cluster)

        cluster.processes[1].child.kill()
        with pytest.raises(IRError, match=r"rank 1 failed, so all were stopped.*Killed"):
            cluster.run(theirs)
        assert cluster.processes[0].child.wait(60) is not None


def every_collective(x, rank):
    ring = {"rank": rank, "nranks": 2}
    found = {f"reduce {kind}": pd.all_reduce(x, reduce_type=kind) for kind in range(5)}
    labels = pd.assign_value(shape=[2, 1], dtype=DType.int64, values=[6, 1])
    found |= {
        "nan": pd.all_reduce(pd.sqrt(x), reduce_type=1),
        "any": pd.all_reduce(x > 0, reduce_type=5),
        "half": pd.all_reduce(pd.cast(pd.round(x * 8), dtype=DType.float16)),
        "complex": pd.all_gather(pd.complex(x, x * 2), nranks=2),
        "scalar": pd.all_gather(pd.sum(x), nranks=2),
        "scatter": pd.reduce_scatter(x, ring_id=3, nranks=2),
        "all_to_all": pd.all_to_all(x),
        "broadcast": pd.broadcast_(x * 2, root=1),
        "root": pd.reduce(x, root_id=1),
        "layers": pd.c_concat(pd.mp_allreduce_sum(pd.c_split(pd.c_identity(x), **ring)), **ring),
        "loss": pd.c_softmax_with_cross_entropy.all(x, labels, **ring)[1],
        "rows": pd.c_embedding(x, labels, start_index=rank),
    }
    start = x * 2
    (looped,) = irtool.loop(lambda y: pd.sum(pd.all_reduce(y)) < 40, lambda y: [y + 1], [start])
    found |= {"looped": looped, "after the loop": pd.sin(start)}
    if rank:
        return found | {"received": pd.recv_v2(out_shape=[2, 4], dtype=DType.float64, peer=0)}
    pd.send_v2.all(x, peer=1)
    return found


@pytest.mark.paddle
def test_every_collective_runs_in_paddle_as_it_does_here():
    programs = [build(lambda x, r=r: every_collective(x, r), x=[2, 4]) for r in (0, 1)]
    programs = [
        irtool.apply(each, "vjp{of=loss,layers,rows,scatter seed=ones}") for each in programs
    ]
    ranks = Ranks.of_programs(programs)
    inputs = {"x": np.random.default_rng(0).normal(size=(4, 4))}
    with started(ranks) as cluster:
        found = cluster.run(inputs)
    for rank, expected in simulate(ranks, inputs).items():
        assert_same(found[rank], expected)


@pytest.mark.paddle
def test_each_op_runs_on_its_own_ring():
    def stages(x, w):
        hidden = pd.softmax(put(x, 1, mesh=Mesh((3,), (0, 1, 2))))
        return pd.matmul(
            put(put(hidden, 0), 1, mesh=Mesh((2,), (2, 1))), put(w, 0, mesh=Mesh((2,), (2, 1)))
        )

    program = irtool.apply(build(stages, x=[3, 5], w=[5, 2]), "vjp")
    ranks, inputs = Ranks.of_mesh_program(program), drawn(program)
    with started(ranks) as cluster:
        assert_same(ranks.gather(cluster.run(inputs)), irtool.run(program, inputs))
        assert_loopback_only(cluster)


def test_ranks_that_would_hang_are_refused_before_they_start():
    programs = [build(pd.all_reduce, x=[2]), build(lambda x: x * 2, x=[2])]
    with pytest.raises(IRError, match="deadlock"), started(Ranks.of_programs(programs)):
        pass


@pytest.mark.paddle
def test_ranks_that_disagree_in_a_loop_get_a_located_error():
    def summing(trips):
        return build(lambda x: repeat(trips, lambda y: [pd.all_reduce(y)], x)[0], x=[2])

    with (
        started(Ranks.of_programs([summing(2), summing(3)])) as cluster,
        pytest.raises(IRError, match=r"rank 1 waits in pd_op\.all_reduce"),
    ):
        cluster.run({"x": np.ones(2)})


def test_a_launch_with_another_number_of_processes_is_refused(monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINER_ID", "0")
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "3")
    ranks = Ranks.of_mesh_program(build(lambda x: put(x, 0), x=[2]))
    with pytest.raises(IRError, match="the program has 2 ranks"), started(ranks):
        pass


def test_the_store_answers_a_wait_once_the_key_is_set():
    def request(command, *strings):
        return struct.pack("i", command) + b"".join(struct.pack("Q", len(s)) + s for s in strings)

    with store.serving() as port:
        address = (store.LOOPBACK, port)
        with socket.create_connection(address, 60) as a, socket.create_connection(address, 60) as b:
            a.sendall(request(4, b"key") + request(1, b"key"))
            b.sendall(request(3, b"key", b"value"))
            with a.makefile("rb") as replies:
                assert replies.read(17) == struct.pack("=iQ", 1, 5) + b"value"
