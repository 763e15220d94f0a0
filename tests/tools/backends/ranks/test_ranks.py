"""`run`, `diff` and `cost` on several ranks, with irtool's programs and with Paddle's own."""

import os
import re
import subprocess
import sys

import numpy as np
import programs
import pytest
from meshes import MLP_SHAPES, assert_same, build, drawn, put, tensor_parallel_mlp

import irtool
from irtool import Builder, DType, Program, TensorType, pd
from irtool.passes.distributed import resharding

DUMPS = programs.ROOT / "tests/data/ranks"
PADDLES = {
    "tensor parallel": [DUMPS / "tensor_parallel.ir"] * 2,
    "data parallel": [DUMPS / f"data_parallel_{rank}.ir" for rank in (0, 1)],
    "pipeline": [DUMPS / f"pipeline_{rank}.ir" for rank in (0, 1)],
}


@pytest.fixture
def single(tmp_path):
    """The training step of which the dumps are ranks' programs."""
    weights = {"linear_0.w_0": [3, 4], "linear_0.b_0": [4], "linear_1.w_0": [4, 4]}
    weights |= {"linear_1.b_0": [4]}
    program = Program()
    with Builder(program.block):
        shapes = {"x": [4, 3], "y": [4, 4], "learning_rate_0": [], **weights}
        x, y, _, a, b, c, d = (
            program.add_input(name, TensorType(shape, DType.float32))
            for name, shape in shapes.items()
        )
        loss = pd.mean(pd.square(pd.matmul(pd.tanh(pd.matmul(x, a) + b), c) + d - y))
    program.add_outputs({"loss_0": loss})
    program = irtool.apply(program, f"vjp{{wrt={','.join(weights)} seed=ones}}")
    inputs, outputs = program.inputs, program.outputs
    for op in program.block:
        if op.name == "pd_op.fetch" and op.params["name"].endswith("@GRAD"):
            op.erase()
    with Builder(program.block):
        for name in weights:
            pd.sgd_(inputs[name], inputs["learning_rate_0"], outputs[name + "@GRAD"], None)
    irtool.save(program, tmp_path / "single.ir")
    return tmp_path / "single.ir"


@pytest.fixture
def mlp(tmp_path):
    program = irtool.apply(build(tensor_parallel_mlp, **MLP_SHAPES), "vjp")
    irtool.save(program, tmp_path / "mlp.ir")
    return tmp_path / "mlp.ir"


def outputs_of(cli, tmp_path, inputs, *words):
    np.savez(tmp_path / "in.npz", **inputs)
    status, _, err = cli("run", *words, "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert (status, err) == (0, "")
    with np.load(tmp_path / "out.npz") as found:
        return dict(found)


@pytest.mark.parametrize("flags", [[], ["--compact"]])
def test_written_programs_of_ranks_run_together_in_any_order(cli, tmp_path, mlp, flags):
    paths = [tmp_path / f"{rank}.ir" for rank in (0, 1)]
    for rank, path in enumerate(paths):
        assert cli("opt", mlp, f"--pass=partition{{rank={rank}}}", *flags, "-o", path).status == 0
    inputs = drawn(irtool.load(mlp))
    found = outputs_of(cli, tmp_path, inputs, *paths[::-1], "--partitioned")
    assert_same(found, irtool.run(irtool.load(mlp), inputs))
    assert "second program for rank 0" in cli("run", paths[0], paths[0], "--partitioned").err


def test_a_run_shards_an_unknown_size_as_the_inputs_have_it(cli, tmp_path):
    irtool.save(build(lambda x: pd.mean(put(x, 0), [0]), x=[-1, 2]), tmp_path / "mean.ir")
    x = np.arange(10.0).reshape(5, 2)
    found = outputs_of(cli, tmp_path, {"x": x}, tmp_path / "mean.ir", "--partitioned")
    assert_same(found, {"y": x.mean(0)})


def test_plain_programs_take_parts_by_shape_and_keep_differing_outputs_apart(cli, tmp_path):
    path = tmp_path / "plain.ir"
    irtool.save(build(lambda x: {"sum": pd.all_reduce(x), "own": x * 1}, x=[1]), path)
    found = outputs_of(cli, tmp_path, {"x": np.array([1.0, 2.0])}, path, path, "--partitioned")
    assert {k: v.tolist() for k, v in found.items()} == {
        "sum": [3.0],
        "own@RANK0": [1.0],
        "own@RANK1": [2.0],
    }


@pytest.mark.parametrize("kind", PADDLES)
def test_paddles_own_programs_match_one_device(cli, single, kind):
    status, out, err = cli("diff", single, *PADDLES[kind], "--partitioned")
    assert status == 0, err
    assert "same results on" in out + err


@pytest.mark.parametrize(
    ("kind", "old", "new", "culprit"),
    [
        ("tensor parallel", "reduce_type:0", "reduce_type:1", "add"),
        ("data parallel", "reduce_type:0", "reduce_type:4", "sgd"),
        ("pipeline", '"pd_op.tanh_grad" (%6, %7)', '"pd_op.tanh_grad" (%5, %7)', "tanh_grad"),
    ],
)
def test_diff_names_the_first_op_that_differs(cli, tmp_path, single, kind, old, new, culprit):
    paths = [tmp_path / f"{rank}.ir" for rank in (0, 1)]
    for path, dump in zip(paths, PADDLES[kind]):
        path.write_text(dump.read_text().replace(old, new))
    status, _, err = cli("diff", single, *paths, "--partitioned")
    assert status == 1
    assert re.search(rf"single.ir:\d+:\d+: note: they first part at pd_op.{culprit}_?\n", err), err


def test_replicas_that_differ_are_an_error(cli, tmp_path):
    path = tmp_path / "unsummed.ir"
    text = PADDLES["tensor parallel"][0].read_text()
    path.write_text(
        re.sub(r'"pd_op.all_reduce" (.*),reduce_type:0,ring_id:12', r'"pd_op.assign" \1', text)
    )
    status, _, err = cli("run", path, path, "--partitioned", "--random-inputs")
    assert status == 1
    assert "'loss_0' should be as on rank 0, but on rank 1" in err


def test_what_only_one_side_computes_is_unknown(cli, tmp_path, single):
    forward = [line for line in single.read_text().splitlines() if "sgd_" not in line]
    single.write_text("\n".join(forward))
    status, _, err = cli("diff", single, *PADDLES["tensor parallel"], "--partitioned")
    assert status == 3
    assert "only the ranks have the output" in err


def test_random_draws_of_other_programs_are_unknown_and_not_wrong(cli, tmp_path):
    whole, half = tmp_path / "whole.ir", tmp_path / "half.ir"
    irtool.save(build(lambda x: pd.dropout(put(x, 0), None, 0.5), x=[8]), whole)
    irtool.save(build(lambda x: pd.dropout(x, None, 0.5), x=[4]), half)
    assert cli("diff", whole, half, half, "--partitioned").status == 3
    assert cli("diff", whole, "--partitioned").status == 0


def test_a_missing_rank_is_noticed(cli, tmp_path):
    wide = tmp_path / "wide.ir"
    text = PADDLES["tensor parallel"][0].read_text()
    wide.write_text(text.replace("shape:[2],process_ids:[0,1]", "shape:[4],process_ids:[0,1,2,3]"))
    assert "whose program is missing" in cli("run", wide, wide, "--partitioned").err


def test_a_mesh_program_is_compared_with_its_own_ranks(cli, mlp):
    assert cli("diff", mlp, "--partitioned").status == 0
    assert cli("opt", mlp, "--pass=partition", "--check-each").status == 0
    assert cli("run", mlp, mlp).status == 2


def test_a_fault_in_partitioning_is_seen(cli, mlp, monkeypatch):
    monkeypatch.setattr(resharding, "REDUCTIONS", ("max", "sum"))
    assert cli("diff", mlp, "--partitioned").status == 1
    assert cli("opt", mlp, "--pass=partition", "--check-each").status == 1


def test_cost_shows_what_a_rank_holds_and_sends(cli, tmp_path):
    irtool.save(build(tensor_parallel_mlp, **MLP_SHAPES), tmp_path / "mlp.ir")
    held, sent = 8 * (12 + 9 + 9 + 3), 8 * 12
    assert re.search(rf"rank 1 +{held} +\d+ +{sent}\n", cli("cost", tmp_path / "mlp.ir").out)
    local = cli("cost", tmp_path / "mlp.ir", "--pass=partition").out
    assert re.search(rf"this rank +{held} +\d+ +{sent}\n", local)
    dumped = cli("cost", PADDLES["tensor parallel"][0]).out
    assert re.search(rf"rank 0 +{4 * (1 + 4 + 8 + 2 + 6 + 12 + 16)} +\d+ +{4 * 16}\n", dumped)


def _edited(tmp_path, dump, old, new):
    path = tmp_path / "edited.ir"
    assert old in dump.read_text()
    path.write_text(dump.read_text().replace(old, new))
    return path


def test_an_optimizers_state_is_read_with_its_global_shape():
    placed = "pd_dist.tensor<4xf32, mesh_shape:[2],process_ids:[0,1],dims_mappings:[0]>"
    state = f'(%0) = "pd_op.data" () {{dtype:float32,name:"moment",shape:[2]}} : () -> {placed}'
    assert irtool.parse(state).inputs["moment"].shape == (4,)


def test_the_single_device_may_be_a_mesh_of_one_rank(cli, tmp_path):
    dump = PADDLES["tensor parallel"][0]
    one = _edited(tmp_path, dump, "shape:[2],process_ids:[0,1]", "shape:[1],process_ids:[0]")
    assert cli("diff", one, dump, dump, "--partitioned").status == 0


@pytest.mark.parametrize("command", ["audit", "gradcheck"])
def test_one_ranks_program_cannot_be_checked_alone(cli, command):
    status, _, err = cli(command, PADDLES["tensor parallel"][0])
    assert status == 3
    assert "all_reduce needs the other ranks" in err


def _centered_rows(tmp_path, name, rows, offset, factor):
    """The sums of centered rows are only rounding errors, which must not take the blame."""

    def function(x):
        residue = pd.sum(x - pd.mean(x, [1], keepdim=True), [1])
        spread = pd.sqrt(pd.sum(x * x + 1, [1]) + offset)
        return pd.sin(residue + spread) * factor

    irtool.save(programs.build(function, DType.float32, x=[rows, 7]), tmp_path / name)
    return tmp_path / name


@pytest.mark.parametrize(("offset", "factor", "line"), [(1e-6, 3, "sqrt"), (1e-5, 3.01, "sin")])
def test_small_faults_on_one_rank_are_seen_and_placed(cli, tmp_path, offset, factor, line):
    whole = _centered_rows(tmp_path, "whole.ir", 4, 1e-5, 3)
    right = _centered_rows(tmp_path, "right.ir", 2, 1e-5, 3)
    wrong = _centered_rows(tmp_path, "wrong.ir", 2, offset, factor)
    assert cli("diff", whole, right, right, "--partitioned").status == 0
    status, _, err = cli("diff", whole, right, wrong, "--partitioned")
    assert status == 1
    assert ("computed in float64" in err) == (factor == 3)
    blamed = int(re.search(r"whole.ir:(\d+):\d+: note: they first part", err)[1])
    anchor = next(i for i, text in enumerate(whole.read_text().splitlines(), 1) if line in text)
    assert abs(blamed - anchor) <= 2


def test_a_ranks_program_whose_global_types_do_not_fit_is_explained(cli, tmp_path):
    def placed(size, mapping):
        mesh = f"mesh_shape:[2],process_ids:[0,1],dims_mappings:[{mapping}]"
        return f"pd_dist.tensor<{size}xf32, {mesh}>"

    whole, half, path = placed(4, -1), placed(4, 0), tmp_path / "rank.ir"
    path.write_text(
        f'(%0) = "pd_op.data" () {{dtype:float32,name:"x",shape:[4]}} : () -> {half}\n'
        f'(%1) = "pd_op.all_gather" (%0) {{nranks:2,ring_id:0}} : ({half}) -> {whole}\n'
        f'(%2) = "pd_op.full" () {{dtype:float32,shape:[2],value:1}} : () -> {half}\n'
        f'(%3) = "pd_op.add" (%0, %2) {{}} : ({half}, {half}) -> {half}\n'
    )
    assert "one rank's program with global types" in cli("opt", path).err
    assert re.search(r"this rank +8 +\d+ +8\n", cli("cost", path).out)
    assert cli("run", path, path, "--partitioned", "--random-inputs").status == 0


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_the_most_ranks_fit_in_4_gib():
    code = """
import resource
from irtool.tools.backends.ranks.simulation import MAX_RANKS, World
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
ranks = range(MAX_RANKS)
assert len(World(dict.fromkeys(ranks, {})).run(dict.fromkeys(ranks, int))) == MAX_RANKS
"""
    few = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "16"}  # both grow with the cores
    subprocess.run([sys.executable, "-c", code], env=os.environ | few, check=True)
