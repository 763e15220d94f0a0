"""The files that a release wrote still open, and give the results that it gave."""

from pathlib import Path

import numpy as np
import pytest

import irtool

HERE = Path(__file__).parent


def beside(path, ending):
    return path.with_name(path.name.partition(".")[0] + ending)


PROGRAMS = [
    path
    for path in sorted(HERE.glob("*/*"))
    if path.suffix in (".ir", ".json") and beside(path, ".in.npz").exists()
]


def assert_results(found, path):
    expected = np.load(beside(path, ".out.npz"))
    assert list(found) == list(expected)
    for name in expected:
        tolerance = 1e-3 if expected[name].dtype == np.float16 else 1e-5
        np.testing.assert_allclose(found[name], expected[name], tolerance, 1e-7, strict=True)


@pytest.mark.filterwarnings("ignore:.*(use_cudnn|does not fit in float16):irtool.IRWarning")
@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_program_gives_the_results_that_it_gave(path):
    weights = beside(path, ".pdiparams")
    program = irtool.load(path, params=weights if weights.exists() else None)
    if path == beside(path, ".ir"):
        assert str(program) == path.read_text()
    assert_results(irtool.run(program, np.load(beside(path, ".in.npz"))), path)


@pytest.mark.parametrize("ending", [".ir", ".compact.ir"])
def test_the_stored_programs_of_ranks_run_together(cli, tmp_path, ending):
    mesh, out = HERE / "0.2.0/mesh.ir", tmp_path / "out.npz"
    ranks = [mesh.with_name(f"rank{rank}{ending}") for rank in (0, 1)]
    outcome = cli("run", *ranks, "--partitioned", "--inputs", beside(mesh, ".in.npz"), "-o", out)
    assert outcome.status == 0, outcome.err
    assert_results(np.load(out), mesh)
