"""Write dialects/paddle/signatures.txt from the op registry of the installed Paddle.

Run it with `make signatures`. It needs g++, since the registry has only a C++ interface.
"""

import ctypes
import re
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import paddle

HERE = Path(__file__).resolve().parent
TABLE = HERE.parent / "dialects" / "paddle" / "signatures.txt"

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
    lines = [f"# Paddle {paddle.__version__}; written by `make signatures`."]
    for name, parts in sorted(ops.items()):
        columns = [" ".join(parts[part]) for part in ("operand", "attribute", "result")]
        lines.append("|".join([name, *columns]))
    TABLE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
