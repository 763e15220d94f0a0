"""irtool as users install it: from a wheel and from a git URL, and used from another directory."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.install
ROOT = Path(__file__).parent.parent
FOLDERS = ("ir", "dialects", "passes", "tools")


def call(*words, cwd):
    return subprocess.run(
        list(map(str, words)), cwd=cwd, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a source distribution, so that this is complete too."""
    folder = tmp_path_factory.mktemp("dist")
    source = shutil.copytree(
        ROOT, folder / "source", symlinks=True, ignore=shutil.ignore_patterns(".*", "*.egg-info")
    )
    call(sys.executable, "-m", "build", "--outdir", folder, source, cwd=folder)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_whole_tree_and_only_under_irtool(wheel):
    files = [
        path
        for folder in FOLDERS
        for path in (ROOT / folder).rglob("*")
        if "__pycache__" not in path.parts
    ]
    expected = {f"irtool/{path.relative_to(ROOT).as_posix()}" for path in files if path.is_file()}
    expected |= {
        f"irtool/{path.name}" for path in (ROOT / "src/irtool").iterdir() if path.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_works_elsewhere(source, wheel, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    call(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    call(
        "env/bin/python",
        "-m",
        "pip",
        "install",
        "-q",
        wheel if source == "wheel" else f"git+{ROOT.as_uri()}",
        cwd=tmp_path,
    )
    example = ROOT / "examples/dynamic_multiply.ir"
    assert "pd_op.multiply_grad" in call(
        "env/bin/irtool", "opt", "--pass=vjp", example, cwd=tmp_path
    )
    call("env/bin/python", "-m", "irtool", "view", example, "-o", "page.html", cwd=tmp_path)
    assert "<svg" in (tmp_path / "page.html").read_text()
