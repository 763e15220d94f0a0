"""A pytest plugin: every `.ir` file with a `// RUN:` line is a golden test.

It also shows in full the report on which an assertion fails.
"""

import contextlib
import difflib
import io
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import pytest

from irtool.dialects.formats.recognition import decode

_RUN = re.compile(r"^ *// *RUN *:(.*)$", re.MULTILINE)
_NO_EXECUTION = re.compile(r"^ *// *NO-EXECUTE: *\S", re.MULTILINE)
_CHECK = re.compile(r"//\s*(CHECK(?:[-_][-\w]*| [A-Z]+(?=:))?\b)(?:\{LITERAL\})?( *:)?")
_DIRECTIVE = re.compile(r"CHECK(-(NEXT|SAME|NOT|DAG|LABEL|EMPTY|COUNT-\d+))?")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--update-goldens",
        action="store_true",
        help="rewrite the expected output of irtool golden tests",
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix.lower() == ".ir" and _RUN.search(_read(file_path)):
        return GoldenFile.from_parent(parent, path=file_path)
    return None


def _read(path: Path) -> str:
    """With plain spaces and line ends, whatever an editor or a shell has saved."""
    text = re.sub(r"\r\n?", "\n", decode(path.read_bytes()))
    return re.sub(r"[^\S\n]", " ", text)


def _lines(text: str) -> list[str]:
    """Spaces at the end of a line, and empty lines at the end of a file, do not count."""
    return [re.sub(r"\s", " ", line).rstrip() for line in text.rstrip().split("\n")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    """pytest cuts a value down to two lines. It keeps the parts of an assertion in locals."""
    result = yield
    module = sys.modules.get("irtool.tools.check.engine.report")
    if module and call.excinfo and call.excinfo.errisinstance(AssertionError):
        values = call.excinfo.traceback[-1].locals.values()
        texts = (str(value) for value in values if isinstance(value, module.Report) and not value)
        result.sections += [("irtool's report", text) for text in dict.fromkeys(texts)]
    return result


class GoldenError(Exception):
    pass


class GoldenFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield GoldenTest.from_parent(self, name="golden")


class GoldenTest(pytest.Item):
    """Runs the RUN line with `--check-each`, and compares with `NAME.expected` and CHECK lines."""

    def runtest(self) -> None:
        text = _read(self.path)
        self._refuse_misspelt_directives(text)
        commands = _RUN.findall(text)
        output = "// -----\n".join(
            self._run(command, not _NO_EXECUTION.search(text)) for command in commands
        )
        if _CHECK.search(text):
            self._filecheck(text, output)
        expected = self.path.with_suffix(".expected")
        if not expected.exists() and (_CHECK.search(text) or "--verify-diagnostics" in commands[0]):
            return
        if self.config.getoption("update_goldens"):
            expected.write_text(output, encoding="utf-8")
        elif not expected.exists():
            raise GoldenError(f"there is no {expected.name}; pytest --update-goldens writes it")
        elif (wanted := _lines(_read(expected))) != (found := _lines(output)):
            lines = difflib.unified_diff(wanted, found, expected.name, "actual", lineterm="")
            raise GoldenError(
                "\n".join([*lines, "if the change is meant, run pytest --update-goldens"])
            )

    def _refuse_misspelt_directives(self, text: str) -> None:
        """FileCheck would pass over them, and so check nothing."""
        for number, line in enumerate(text.splitlines(), 1):
            found = _CHECK.search(line)
            if found and not (_DIRECTIVE.fullmatch(found[1]) and found[2] == ":"):
                known = "CHECK: or CHECK-NEXT:, -SAME:, -NOT:, -DAG:, -LABEL:, -EMPTY:, -COUNT-n:"
                message = f"'{found[0].lstrip('/ ')}' is not a directive; write {known}"
                raise GoldenError(f"{self.path.name}:{number}: {message}")

    def _run(self, command: str, execute: bool) -> str:
        from irtool.tools.cli import main

        without_filecheck = re.sub(r"\|\s*(?i:filecheck)\b.*", "", command)
        try:
            words = [word for word in shlex.split(without_filecheck) if word != "%s"]
        except ValueError as error:
            raise GoldenError(f"{self.path.name}: the RUN line is malformed: {error}") from None
        words = words[2:] if words[:2] == ["irtool", "opt"] else words
        argv = ["irtool", "opt", self.path.name, *words, *["--check-each"] * execute]
        output, errors = io.StringIO(), io.StringIO()
        with (
            contextlib.chdir(self.path.parent),
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(errors),
            mock.patch.object(sys, "argv", argv),
        ):
            if status := main():
                raise GoldenError(f"{shlex.join(argv)} exited with {status}:\n{errors.getvalue()}")
        return output.getvalue()

    def _filecheck(self, text: str, output: str) -> None:
        """FileCheck gets a copy of the file, since it reads only UTF-8."""
        with tempfile.TemporaryDirectory(prefix="irtool-") as folder:
            copy = Path(folder, self.path.name)
            copy.write_text(text, encoding="utf-8")
            command = [sys.executable, "-X", "utf8", "-m", "filecheck", str(copy)]
            result = subprocess.run(
                command, input=output, capture_output=True, encoding="utf-8", check=False
            )
        if result.returncode:
            raise GoldenError((result.stdout + result.stderr).replace(str(copy), str(self.path)))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, GoldenError):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name
