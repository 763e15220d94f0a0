"""Write dialects/paddle/signatures.txt from the op registry of the installed Paddle.

Run it with `make signatures`. It needs g++, since the registry has only a C++ interface.
With an older Paddle installed, it writes that release's section of older_signatures.txt.
"""

import ctypes
import re
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import paddle

from irtool.dialects.paddle.versions import NEWEST, installed_version

HERE = Path(__file__).resolve().parent
TABLE = HERE.parent / "dialects" / "paddle" / "signatures.txt"
OLDER = TABLE.with_name("older_signatures.txt")
HEADER = f"# Paddle {paddle.__version__}; written by `make signatures`."

KINDS = {
    "BoolAttribute": "bool",
    "Int32Attribute": "i32",
    "Int64Attribute": "i64",
    "FloatAttribute": "f32",
    "DoubleAttribute": "f64",
    "StrAttribute": "str",
    "DataTypeAttribute": "dtype",
    "PlaceAttribute": "place",
    "IntArrayAttribute": "intarray",
    "ScalarAttribute": "scalar",
}
SCALARS = {"float": "scalar32", "double": "scalar", "int64_t": "i64"}


def registry_rows() -> list[list[str]]:
    root = Path(paddle.__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        library, rows = Path(folder, "signatures.so"), Path(folder, "rows.tsv")
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-w", "-o", library]
        command += [f"-I{root}/include", f"-I{root}/include/third_party"]
        command += [HERE / "paddle_signatures.cc"]
        for dependency in (root / "base/libpaddle.so", root / "libs/libcommon.so"):
            command += [dependency, f"-Wl,-rpath,{dependency.parent}"]
        subprocess.run(command, check=True)
        paddle.enable_static()  # registers the dialects
        ctypes.CDLL(str(library)).write_signatures(bytes(rows))
        return [line.split("\t") for line in rows.read_text().splitlines()]


def attribute_kind(cpp_type: str, held_type: str) -> str:
    """The kind's name in the table. It is "?" for a list whose items the registry leaves open."""
    outer, _, item = re.sub(r"\w+::|>", "", cpp_type).partition("<")
    if outer == "ArrayAttribute":
        return f"{KINDS[item]}[]" if item else "?"
    return SCALARS[held_type] if outer == "ScalarAttribute" else KINDS[outer]


def entry(part: str, name: str, cpp_type: str, detail: str) -> str:
    if part == "attribute":
        return f"{name}:{attribute_kind(cpp_type, detail)}"
    vec = "[]" if "VectorType" in cpp_type else ""
    optional = "?" if part == "operand" and detail == "1" else ""
    return name + vec + optional


def main() -> None:
    ops: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for op, part, *fields in registry_rows():
        if op.startswith("pd_op."):
            entries = ops[op.removeprefix("pd_op.")][part]
            if fields:
                entries.append(entry(part, *fields))
    lines = {}
    for name, parts in sorted(ops.items()):
        columns = [" ".join(parts[part]) for part in ("operand", "attribute", "result")]
        lines[name] = "|".join([name, *columns])
    if installed_version() < NEWEST:
        write_differences(lines)
    else:
        TABLE.write_text("\n".join([HEADER, *lines.values()]) + "\n")


def write_differences(lines: dict[str, str]) -> None:
    newest = {line.partition("|")[0]: line for line in TABLE.read_text().splitlines()[1:]}
    changed = [lines.get(name, name) for name in newest if lines.get(name) != newest[name]]
    sections = re.split("(?m)^(?=#)", OLDER.read_text())
    others = [section for section in sections if not section.startswith(HEADER)]
    OLDER.write_text("".join(sorted([*others, "\n".join([HEADER, *changed]) + "\n"])))


if __name__ == "__main__":
    main()
