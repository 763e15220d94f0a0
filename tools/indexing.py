"""Write the `index.txt` files that say which module defines which op, and which pass, and the
stub `pd.pyi` from which editors know each op's signature.

`make index` runs this as a program. With `--check` it only fails if an index is out of date.
"""

import importlib
import keyword
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from irtool.dialects import pd
from irtool.ir.core.describing import python_signature
from irtool.ir.ops.registry import INDEX_FILE, Registry, registry
from irtool.passes import pipeline

_STUB_HEAD = """\
# Written by `make index`.
# mypy: allow-incomplete-defs, allow-untyped-defs
from collections.abc import Callable
from math import inf as inf
from typing import Generic, ParamSpec

from irtool.ir.core.graph import Value as _V
from irtool.ir.core.opdef import OpDef

_P = ParamSpec("_P")

class _Op(OpDef, Generic[_P]):
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _V: ...
    def all(self, *args: _P.args, **kwargs: _P.kwargs) -> tuple[_V, ...]: ...

MYPY = False
if MYPY:  # it would find no common type for two ops, as in a list of them
    def _op(function: object) -> OpDef: ...
else:
    def _op(function: Callable[_P, _V]) -> _Op[_P]: ...

def __getattr__(name: str) -> OpDef: ...
"""


def index_text(definitions: Registry[Any]) -> str:
    """Import every module of the registry's package, and list what each has defined."""
    prefix = definitions.package + "."
    package = importlib.import_module(definitions.package)
    modules = [info.name for info in pkgutil.walk_packages(package.__path__, prefix)]
    # Some modules look up ops as they are imported, and the old index serves them where it holds.
    # Other dialects look up Paddle's own ops, which may have moved, so those go first.
    old = definitions.index
    definitions.index = {name: home for name, home in old.items() if prefix + home in modules}
    for module in sorted(modules, key=lambda name: ".pd_op." not in name):
        importlib.import_module(module)
    homes = sorted(definitions.homes.items())
    return "".join(f"{name} {home.removeprefix(prefix)}\n" for name, home in homes)


def stub_text() -> str:
    lines = [_STUB_HEAD]
    for name, definition in sorted(registry.items()):
        dialect, _, short = name.partition(".")
        if dialect == "pd_op" and not keyword.iskeyword(short):
            signature = str(python_signature(definition)).replace("=REQUIRED", "=...")
            summary = " ".join(definition.doc.partition("\n\n")[0].split())
            lines.append(
                f"@_op\ndef {short}{signature} -> _V: {repr(summary) if summary else '...'}"
            )
    return "\n".join(lines) + "\n"


def _files() -> Iterator[tuple[Path, str]]:
    registries: list[Registry[Any]] = [registry, pipeline.registry]
    for definitions in registries:
        (folder,) = importlib.import_module(definitions.package).__path__
        yield Path(folder, INDEX_FILE), index_text(definitions)
    yield Path(pd.__file__).with_suffix(".pyi"), stub_text()


def main(check: bool) -> None:
    for path, text in _files():
        if not check:
            path.write_text(text, "utf-8")
        elif path.read_text("utf-8") != text:
            sys.exit(f"{path} is out of date: run `make index`")


if __name__ == "__main__":
    main("--check" in sys.argv)
