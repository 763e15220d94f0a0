"""Write the `index.txt` files that say which module defines which op, and which pass.

`make index` runs this as a program. With `--check` it only fails if an index is out of date.
"""

import importlib
import pkgutil
import sys
from pathlib import Path
from typing import Any

from irtool.ir.ops.registry import INDEX_FILE, Registry, registry
from irtool.passes import pipeline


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


def main(check: bool) -> None:
    registries: list[Registry[Any]] = [registry, pipeline.registry]
    for definitions in registries:
        (folder,) = importlib.import_module(definitions.package).__path__
        path, text = Path(folder, INDEX_FILE), index_text(definitions)
        if not check:
            path.write_text(text, "utf-8")
        elif path.read_text("utf-8") != text:
            sys.exit(f"{path} is out of date: run `make index`")


if __name__ == "__main__":
    main("--check" in sys.argv)
