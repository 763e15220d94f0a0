"""A command that cannot finish says so, and leaves no damage, drafts or children behind."""

import os
import shlex
import subprocess
import sys
import time

import numpy as np
import pytest
from programs import ROOT

IRTOOL = f"{shlex.quote(sys.executable)} -m irtool"
posix_only = pytest.mark.skipif(sys.platform != "linux", reason="needs a shell and /proc")


@posix_only
@pytest.mark.parametrize(
    "line",
    [
        "ulimit -f 1; PYTHONUNBUFFERED=1 {} > out.ir",
        "{} >&-",
    ],
)
def test_an_output_that_is_full_or_closed_is_an_error(tmp_path, line):
    command = line.format(f"{IRTOOL} opt {shlex.quote(str(ROOT / 'examples/mlp.ir'))}")
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert done.stderr.startswith("irtool: error: cannot write the output: ")
    assert done.stderr.count("\n") == 1


@posix_only
def test_sigterm_leaves_no_draft(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("pathlib.Path.replace", lambda *_: os.kill(os.getpid(), 15))
    assert cli("opt", "examples/linear", "-o", tmp_path / "out.json").status == 143
    assert not list(tmp_path.iterdir())


@posix_only
def test_a_test_that_times_out_takes_its_children_along(cli, tmp_path):
    record = tmp_path / "pid"
    test = f"sleep 60 & echo $! > {shlex.quote(str(record))}; wait # {{}}"
    outcome = cli("reduce", "examples/silu.ir", "--timeout", "0.5", "--test", test)
    assert outcome.status == 1 and "does not finish in 0.5 s" in outcome.err

    def running():
        try:
            with open(f"/proc/{record.read_text().strip()}/stat") as status:
                return status.read().split()[2] != "Z"
        except OSError:
            return False

    deadline = time.monotonic() + 10
    while running() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not running()


def test_an_archive_holds_no_paths_and_only_numpys_dtypes(cli, tmp_path):
    program = tmp_path / "p.ir"
    type = "tensor<1xbf16>"
    program.write_text(
        f'(%0) = "pd_op.data" () {{dtype:bfloat16,name:"../a",shape:[1]}} : () -> {type}\n'
        f'(%1) = "pd_op.fetch" (%0) {{col:0,name:"../a"}} : ({type}) -> {type}\n'
    )
    outcome = cli("run", program, "--input", "../a=[1.5]", "-o", tmp_path / "out.npz")
    assert "'../a' is stored as '%2E%2E%2Fa'" in outcome.err
    with np.load(tmp_path / "out.npz") as archive:
        np.testing.assert_array_equal(archive["%2E%2E%2Fa"], np.float32([1.5]), strict=True)
    assert "[1.5]" in cli("run", program, "--inputs", tmp_path / "out.npz").out
