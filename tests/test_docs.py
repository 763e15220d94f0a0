"""Every snippet and command in the docs runs, and prints what the page shows.

A `python` or `text` block whose first line names a file is saved as that file; any other `python`
block is executed. An `output` block shows what the block before it prints. There and in a `console`
block, `...` stands for any text. A command must fail just if an error is shown.
"""

import contextlib
import io
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import irtool
import irtool.match
from irtool.tools.cli import COMMANDS
from irtool.tools.inspect.catalogue import markdown_table

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_PADDLE = re.compile(
    r"import paddle|paddle\.(?:static|nn|to_tensor|rand)|irtool watch"
    r"|(?:--backend=|--against )paddle"
)


def blocks(page):
    return re.findall(
        r"^```(python|text|console|output)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL
    )


@pytest.fixture
def workspace(cli, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


def marks(page, with_paddle):
    with_onnx = any("onnx" in code for _, code in blocks(page))
    return [pytest.mark.paddle] * with_paddle + [pytest.mark.onnx] * with_onnx


def run_session(cli, session):
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE):
        program, *words = shlex.split(command, comments=True)
        if program == "irtool" and words[0] != "watch":  # whose script prints by itself
            status, *printed = cli(*words)
        else:
            done = subprocess.run(
                [sys.executable, "-m", program, *words], capture_output=True, text=True, check=False
            )
            status, printed = done.returncode, [done.stdout, done.stderr]
        assert status == ("error:" in shown), f"{command}\n{printed}"
        assert not shown or shows(shown, "".join(printed)), f"{command}\n{printed}"


def shows(shown, printed):
    pattern = ".*".join(re.escape(part.strip()) for part in shown.split("..."))
    return re.fullmatch(pattern, printed.strip(), re.DOTALL)


@pytest.mark.usefixtures("workspace", "scratch_definitions")
@pytest.mark.parametrize(
    ("page", "with_paddle"),
    [
        pytest.param(page, with_paddle, id=page.name, marks=marks(page, with_paddle))
        for page in PAGES
        for with_paddle in {bool(NEEDS_PADDLE.search(code)) for _, code in blocks(page)}
    ],
)
def test_snippets(cli, request, page, with_paddle):
    scope = {"paddle": request.getfixturevalue("paddle")} if with_paddle else {}
    printed = None
    for language, code in blocks(page):
        if language == "output" and printed is not None:
            assert shows(code, printed.getvalue())
        printed = None
        if NEEDS_PADDLE.search(code) and not with_paddle:
            continue
        if file := re.match(r"(?:#|//) (\w+\.(?:py|ir))\n", code):
            Path(file[1]).write_text(code)
        elif language == "python":
            with contextlib.redirect_stdout(printed := io.StringIO()):
                exec(compile(code, page.name, "exec"), scope)
        elif language == "console":
            run_session(cli, code)


@pytest.mark.usefixtures("workspace")
@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_an_example_that_works(cli, command):
    examples = re.findall(rf"^  (irtool {command} .*)", cli(command, "--help").out, re.MULTILINE)
    assert examples
    runnable = [example for example in examples if not NEEDS_PADDLE.search(example)]
    run_session(cli, "".join(f"$ {example}\n" for example in runnable))


def anchors(page):
    headings = re.findall(r"^##+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link, file, anchor in re.findall(r"\]\((([\w./-]*)#?([\w-]*))\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_op_table_is_that_of_the_registry(request):
    page = ROOT / "docs/ops.md"
    expected = page.read_text().partition("| op |")[0] + markdown_table()
    if request.config.getoption("update_goldens"):
        page.write_text(expected)
    assert page.read_text() == expected, "run make docs"


def test_the_public_api_is_what_the_docs_list():
    first_column = " ".join(
        re.findall(r"^\| (`.*?) \|", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    )
    assert set(re.findall(r"(?:^|, | )`(\w+)", first_column)) == {
        *irtool.__all__,
        *irtool.match.__all__,
        "op_tests",
        "rule_tests",
    }
