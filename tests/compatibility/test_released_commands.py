"""Every released command and flag works, and the files that the release wrote give the results that it gave."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import irtool

HERE = Path(__file__).parent
LIMITS = "--seed 3 --max-bytes 100000000 --max-trips 100"
READING = "--dump 1 --strict"

# The command, its exit status, and some text that it prints.
COMMANDS = [
    ("opt examples/dynamic_multiply.ir --pass=vjp -p decompose --statistics --timing -o out.ir", 0, "vjp: 4 ops -> "),
    ("opt examples/silu.ir --pass=cse --print-ir-before-all --print-ir-after-all --no-verify-each", 0, "IR after cse"),
    (f"opt examples/silu.ir --pass=vjp --print-ir-after-change {READING}", 0, "IR after vjp"),
    ("opt examples/silu.ir --split-input-file --verify-diagnostics --reproducer crash.ir", 0, '"pd_op.sigmoid"'),
    (f"opt examples/silu.ir --load plugins/fuse.py --pass=fuse-silu --check-each --shape x=2x4 {LIMITS}", 0, "pd_op.silu"),
    ("opt examples/ones.ir --load examples/fuse_silu.py --pass=fuse-silu{explain=true}", 0, "'to_silu' does not match"),
    ("opt examples/silu.ir --load plugins/widen.py --pass=in-float64 --check-each", 0, "tensor<-1x4xf64>"),
    ("opt examples/ones.ir --load examples/wrong_rule.py --pass=drop-ones --check-each", 1, "drop-ones"),
    ("opt examples/resnet18.ir --load examples/fold_batch_norm.py --pass=functionalize,fold-batch-norm", 0, "pd_op.rsqrt"),
    ("opt examples/relu_hazard.ir --pass=check-inplace{versions=true}", 1, "overwrites %2"),
    ("opt examples/mesh.ir --pass=convert-to-dist,check-dist", 0, "pd_dist.tensor"),
    ("opt examples/mlp.ir --pass='vjp{of=loss wrt=w2 suffix=@D},canonicalize,cse,dce{inputs=true}'", 0, '"w2@D"'),
    ("opt plugins/cube.ir --load plugins/faulty.py --pass=check-unused-inputs", 1, "'unused'"),
    ("opt examples/silu.ir --pass=nonsense", 2, "nonsense"),
    ("run examples/relu_hazard.ir --input x=[-2,1,3] --fetch %1 --trace --check-nan --profile", 0, "%1: tensor<1xf32>"),
    (f"run examples/dynamic_multiply.ir --random-inputs --shape x=1x1x40 --shape y=3x2x40 {LIMITS}", 0, "tensor<3x2x40x"),
    ("run written/linear.ir --params examples/linear/model.pdiparams --inputs written/linear.in.npz --backend numpy --device cpu -o out.npz", 0, ""),
    ("run examples/linear --input x=[[4,1]]", 0, "tensor<1x"),
    (f"gradcheck examples/matmul_chain.ir --order 2 --wrt w1 --of y {READING} {LIMITS}", 0, "ok"),
    ("gradcheck plugins/cube.ir --load plugins/faulty.py", 1, "my.cube"),
    (f"diff examples/silu.ir examples/silu.ir --tolerance 1e-3 --pass=decompose {READING} {LIMITS}", 0, "same results"),
    ("reduce examples/matmul_chain.ir --test 'grep -q pd_op.matmul {}' --timeout 60 -o small.ir", 0, "reduced from"),
    ("reduce examples/ones.ir --load examples/wrong_rule.py --pass=drop-ones", 0, "reduced from"),
    ("view examples/matmul_chain.ir", 0, "<svg"),
    ("view examples/matmul_chain.ir --pass=vjp,decompose -o steps.html", 0, ""),
    ("view examples/matmul_chain.ir -o graph.dot", 0, ""),
    ("ops reduce_as", 0, "pd_op.reduce_as (x, target) -> out"),
    ("ops row_sums_grad --load plugins/my_ops.py", 0, "pd_op.row_sums_grad (x, out_grad) -> x_grad"),
    ("ops my.differences --load examples/custom_op.py", 0, "my.differences (x) -> out"),
    ("passes --load plugins/options.py", 0, "old-count"),
    pytest.param("run written/gradient.json --backend=paddle --random-inputs", 0, "x@GRAD", marks=pytest.mark.paddle),
    pytest.param("diff examples/linear --against paddle --device cpu", 0, "same results", marks=pytest.mark.paddle),
]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return shutil.copytree(HERE, tmp_path_factory.mktemp("released") / "copy")


@pytest.mark.parametrize(("command", "status", "text"), COMMANDS)
def test_a_released_command_works(cli, workspace, monkeypatch, command, status, text):
    monkeypatch.chdir(workspace)
    words = shlex.split(command)
    outcome = cli(*words)
    assert outcome.status == status, outcome.err
    assert text in outcome.out + outcome.err
    if "-o" in words:
        assert Path(words[words.index("-o") + 1]).stat().st_size


WRITTEN = sorted(path.name.removesuffix(".in.npz") for path in HERE.glob("written/*.in.npz"))


@pytest.mark.parametrize("name", WRITTEN)
def test_a_file_of_the_release_gives_the_results_that_it_gave(name):
    paths = [path for path in HERE.glob(f"written/{name}.*") if path.suffix in (".ir", ".json")]
    inputs, expected = (dict(np.load(HERE / f"written/{name}.{kind}.npz")) for kind in ("in", "out"))
    assert paths
    for path in paths:
        weights = path.with_suffix(".pdiparams")
        program = irtool.load(path, params=weights if weights.exists() else None)
        if path.suffix == ".ir":
            assert str(program) == path.read_text()
        outputs = irtool.run(program, inputs)
        assert list(outputs) == list(expected)
        for key, array in outputs.items():
            assert array.dtype == expected[key].dtype
            np.testing.assert_allclose(array, expected[key], rtol=1e-5, atol=1e-7)
