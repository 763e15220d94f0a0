"""A program as calls of `paddle._C_ops`, which run it in eager mode and build it in static mode.

The order of a function's arguments is not that of the op's operands and attributes. It is read
from the C++ headers that come with the installed Paddle.
"""

import importlib.util
import itertools
import keyword
import math
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from irtool.ir import DType, IRError, Operation, Value, constant
from irtool.ir.core.program import Program

_HEADERS = ("api.h", "fused_api.h")
_ALL_AXES = {"pd_op.argmax": "flatten", "pd_op.argmin": "flatten", "pd_op.logsumexp": "reduce_all"}
"""The public functions take an axis of None in the place of these flags."""
_ONLY_STATIC = {"pd_op.unique": "is_sorted"}  # a last argument that the header lacks
_DECLARATION = re.compile(r"^PADDLE_API (.*?) (\w+)\((.*)\);$", re.MULTILINE)
_PARAMETER = re.compile(r"(?:^|, )(?:const )?([\w:<>]+)&? (\w+)(?= = |,|$)")


class Function(NamedTuple):
    parameters: dict[str, str]  # the C++ type of each
    result_count: int


def _package() -> Path:
    spec = importlib.util.find_spec("paddle")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


@cache
def functions() -> dict[str, Function]:
    """By the name of the op."""
    folder = _package() / "include/paddle/phi/api/include"
    found = {}
    for header in filter(Path.is_file, (folder / name for name in _HEADERS)):
        for results, name, parameters in _DECLARATION.findall(header.read_text("utf-8")):
            types = {name: type for type, name in _PARAMETER.findall(parameters)}
            found[f"pd_op.{name}"] = Function(types, results.count(",") + 1)
    return found


@cache
def _is_public(name: str) -> bool:
    """Newer releases export some of these functions as they are, with the arguments of the API."""
    docs = _package() / "_paddle_docs.py"
    return docs.is_file() and f'"{name.removeprefix("pd_op.")}",' in docs.read_text("utf-8")


class Names:
    """Python identifiers, each given out once."""

    def __init__(self, *taken: str) -> None:
        self._taken = set(taken)

    def fresh(self, wish: str) -> str:
        name = re.sub(r"\W+", "_", wish, flags=re.ASCII).strip("_").lower()
        stem = name if name.isidentifier() else f"t{name}"
        choices = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(1)))
        name = next(n for n in choices if n not in self._taken and not keyword.iskeyword(n))
        self._taken.add(name)
        return name


def literal(value: Any) -> str:
    """The source of an attribute or of an array's elements. It may use `np` and `paddle`."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, DType):
        undefined = "paddle.base.core.DataType.UNDEFINED"
        return undefined if value is DType.Undefined else f"paddle.{value.name}"
    if isinstance(value, complex):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    return repr(value)


class Calls:
    """`lines` compute what `expression` was asked for. They expect `_C_ops` and `place`."""

    def __init__(
        self, program: Program, inputs: Mapping[str, str], names: Names, eager: bool
    ) -> None:
        self.lines: list[str] = []
        self._names, self._eager = names, eager
        self._known = {value: inputs[name] for name, value in program.inputs.items()}

    def expression(self, value: Value | None) -> str:
        """Raises IRError if Paddle has no function for an op on the way."""
        if value is None:
            return "None"
        op = value.op
        if op is None or value in self._known:
            return self._known[value]
        if op.definition.output_name:
            return self.expression(op.operands[0])
        if op.name == "builtin.combine":
            return f"[{', '.join(map(self.expression, op.operands))}]"
        if op.name in ("builtin.split", "builtin.slice"):
            return f"{self.expression(op.operands[0])}[{op.params.get('index', value.index)}]"
        self._call(op)
        if value not in self._known:
            raise IRError(f"Paddle's function for {op.name} does not return {value.result_name}")
        return self._known[value]

    def _call(self, op: Operation) -> None:
        if op.name not in functions():
            raise IRError(f"Paddle has no function for {op.name}")
        parameters, count = functions()[op.name]
        arguments = [self._argument(op, name, type) for name, type in parameters.items()]
        if (flag := _ALL_AXES.get(op.name)) and _is_public(op.name):
            given = dict(zip(parameters, arguments))
            given["axis"] = "None" if given.pop(flag) == "True" else given["axis"]
            arguments = list(given.values())
        if not self._eager and (extra := _ONLY_STATIC.get(op.name)):
            arguments.append(literal(op.params[extra]))
        results = [result for result in op.results if not result.is_internal]
        if len(results) != count:
            results = list(op.results[:count])
        names = [self._names.fresh(result.result_name or "out") for result in results]
        self._known.update(zip(results, names))
        function = op.name.removeprefix("pd_op.")
        self.lines.append(f"{', '.join(names)} = _C_ops.{function}({', '.join(arguments)})")

    def _argument(self, op: Operation, name: str, type: str) -> str:
        definition = op.definition
        if type == "Place":
            return "place"
        if (index := definition.operand_index.get(name.lower())) is not None:
            value = op.operands[index]
            data = None if value is None or "Tensor" in type else constant(value)
            if data is None:
                return self.expression(value)
            numbers = data.astype(float) if data.dtype == DType.bfloat16.numpy else data
            return literal(numbers.item() if type == "Scalar" else numbers.ravel().tolist())
        for spec in definition.attributes:
            if spec.name == name:
                return literal(op.params[spec.parameter])
        if name not in op.attributes:
            raise IRError(f"irtool has no value for the argument '{name}' of {op.name}")
        return literal(op.attributes[name])
