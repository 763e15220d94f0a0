"""A case as a script that needs only Paddle. What is checked is what a reproducer runs."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import attrs
import numpy as np

from irtool.ir import Array, DType
from irtool.ir.core.program import Program
from irtool.tools.backends.paddle.calls import Calls, Names, literal
from irtool.tools.check.ops.cases import Case, Difference

ENVIRONMENT = {"MALLOC_PERTURB_": "165"}
"""With this, glibc fills new memory with a pattern, and a result that was never written shows."""

_RESERVED = """np paddle core place program feed run pull array decompose found expected
    results path folder pathlib tempfile custom tensors given executor scope ops""".split()
_WIDTH = 96
_EXECUTOR = "executor = paddle.static.Executor(place)"

_IMPORTS = """\
import numpy as np
import paddle
from paddle import _C_ops
"""
_PRIM_IMPORTS = """\
from paddle.base import core
from paddle.decomposition import decompose
"""
_PULL = '''
def pull(ys, xs, cotangents, again=False):
    """The gradient for each x, or None. With `again`, they can be differentiated in turn."""
    pairs = [(y, v) for y, v in zip(ys, cotangents) if y is not None and not y.stop_gradient]
    if not pairs:
        return [None] * len(xs)
    ys, cotangents = map(list, zip(*pairs))
    return {grad}(ys, xs, cotangents, create_graph=again, allow_unused=True)

'''
_ARRAY = """
def array(tensor):
    has_data = tensor is not None and (tensor._is_initialized() or 0 in {shape})
    return np.array(tensor) if has_data else None

"""
_SAVED = """
def run({parameters}):
    import pathlib
    import tempfile

    place = paddle.set_device({device!r})
    paddle.enable_static()
    program = paddle.static.Program()
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "program.json")
        path.write_text({text!r}, "utf-8")
        paddle.base.core.deserialize_pir_program(str(path), program)
    executor = paddle.static.Executor(place)
    tensors = executor.run(program, dict({feed}), scope=paddle.static.Scope(), return_numpy=False)
    return [array(y) for y in tensors]
"""


def script_of(case: Case, program: Program, device: str) -> str:
    """The source of `run`, which takes the case's inputs and gives what it wants.

    `program` is the op as Paddle takes it. Raises IRError if that cannot be put as calls.
    """
    parts = [_IMPORTS + _PRIM_IMPORTS * case.prim + "\n"]
    if case.order:
        parts.append(
            _PULL.format(grad="paddle.grad" if case.eager else "paddle.autograd.ir_backward.grad")
        )
    parts.append(_ARRAY.format(shape="tensor.shape" if case.eager else "tensor.shape()"))
    writer = _Writer(case, program)
    body = textwrap.indent("\n".join(writer.body(device)), "    ")
    return f"{''.join(parts)}\ndef run({', '.join(writer.parameters)}):\n{body}\n"


def listing_ops(script: str) -> str:
    """A script for static mode, changed to give the names of the ops that it would run."""
    building = script.partition(f"    {_EXECUTOR}")[0]
    return building + "    return [np.array([op.name() for op in program.global_block().ops])]\n"


def script_of_saved(case: Case, text: str, fed: Mapping[str, str], device: str) -> str:
    """The same for a saved program. `fed` has the case's name for each of its inputs."""
    variables = _Writer(case, Program()).variables
    return (
        _IMPORTS
        + _ARRAY.format(shape="tensor.shape()")
        + _SAVED.format(
            parameters=", ".join(variables.values()),
            device=device,
            text=text,
            feed=", ".join(f"{key}={variables[name]}" for key, name in fed.items()),
        )
    )


class _Writer:
    def __init__(self, case: Case, program: Program) -> None:
        self._case, self._program, self._names = case, program, Names(*_RESERVED)
        self.variables = {name: self._fresh(name) for name in case.inputs}
        self.parameters = list(self.variables.values())

    def _fresh(self, name: str) -> str:
        return self._names.fresh(name.removeprefix("result "))

    def body(self, device: str) -> Iterator[str]:
        case = self._case
        yield f"place = paddle.set_device({device!r})"
        if case.eager:
            if case.prim:
                yield "core.set_prim_eager_enabled(True)"
            yield from self._computation()
            yield "return [array(y) for y in results]"
            return
        yield "paddle.enable_static()"
        if case.prim:
            yield "core._set_prim_all_enabled(True)"
            yield 'paddle.set_flags({"FLAGS_prim_enable_dynamic": True})'
        yield f"feed = dict({', '.join(f'{name}={name}' for name in self.parameters)})"
        yield "with paddle.static.program_guard(program := paddle.static.Program()):"
        yield from (f"    {line}" for line in self._computation())
        yield "    given = [y for y in results if y is not None]"
        if case.prim:
            yield "    given = decompose(program, given)"
        yield _EXECUTOR
        yield "scope = paddle.static.Scope()"
        yield "tensors = executor.run(program, feed, given, scope=scope, return_numpy=False)"
        yield "return [None if y is None else array(tensors.pop(0)) for y in results]"

    def _computation(self) -> Iterator[str]:
        case, variables, steps = self._case, self.variables, self._case.pullbacks
        trained = {name for step in steps for name in step.gradients}
        seeds = {v: y for y, v in steps[0].cotangents.items()} if steps else {}
        for name in case.inputs:
            if name not in seeds:
                yield from self._declaration(name, self._shape(name), name in trained)
        calls = Calls(self._program, variables, self._names, case.eager)
        outputs = steps[0].cotangents if steps else case.wanted
        variables |= {name: calls.expression(self._program.outputs[name]) for name in outputs}
        yield from calls.lines
        if steps and case.prim and not case.eager:
            yield "# As in to_static, an op with a rule for its gradient is decomposed afterwards."
            yield "ops = program.global_block().ops"
            yield "custom = {op.name() for op in ops if core.has_custom_vjp(op)}"
            before = self._list(outputs)
            variables |= {name: self._fresh("y") for name in outputs}
            yield f"{self._list(outputs)} = decompose(program, {before}, blacklist=custom)"
        for name, y in seeds.items():
            yield from self._declaration(name, f"{variables[y]}.shape", name in trained)
        for step in steps:
            variables |= {name: self._fresh(name) for name in step.gradients.values()}
            lists = step.cotangents, step.gradients, step.cotangents.values()
            arguments = ", ".join(map(self._list, lists)) + ", again=True" * (step is not steps[-1])
            yield f"{self._list(step.gradients.values())} = pull({arguments})"
            if case.eager and step is not steps[-1]:
                yield f"del {self._list(step.cotangents)}  # as when it is only a step on the way"
        yield f"results = {self._list(case.wanted)}"

    def _declaration(self, name: str, shape: str, is_trained: bool) -> Iterator[str]:
        case, variable = self._case, self.variables[name]
        if case.eager:
            yield f"{variable} = paddle.to_tensor({variable}, stop_gradient={not is_trained})"
            return
        dtype = case.variant.tensors[name].dtype.name
        yield f"{variable} = paddle.static.data({variable!r}, {shape}, {dtype!r})"
        if is_trained:
            yield f"{variable}.stop_gradient = False"

    def _shape(self, name: str) -> str:
        """A cotangent has the sizes of -1 that its value has."""
        case = self._case
        if not case.dynamic:
            return str(list(case.variant.tensors[name].shape))
        stem = name.partition("@")[0]
        value = (self._program.inputs | self._program.outputs)[stem]
        return str(list(value.tensor.dims or (-1,) * case.variant.tensors[name].ndim))

    def _list(self, names: Iterable[str]) -> str:
        return f"[{', '.join(self.variables[name] for name in names)}]"


@attrs.frozen
class Reproducer:
    source: str

    def __call__(self, folder: Path) -> None:
        (folder / "reproduce.py").write_text(self.source, "utf-8")


def reproducer_of(
    case: Case, script: str, message: str, difference: Difference | None
) -> Reproducer:
    """It prints what Paddle gives and what is right, and fails as long as the two differ."""
    setting = " ".join(f"{name}={value}" for name, value in ENVIRONMENT.items())
    advice = f"Run it with {setting}, so that memory which was never written shows."
    heading = [*textwrap.wrap(message[0].upper() + message[1:] + ".", _WIDTH), advice]
    names = Names(*_RESERVED)
    lines = ["", "results = run("]
    for name, data in case.inputs.items():
        lines.append(_wrapped(f"{names.fresh(name.removeprefix('result '))}={_array(data)},", 4))
    lines.append(")")
    lines += _assertions(case, difference) if difference else ["print(results)"]
    return Reproducer("\n".join([*(f"# {line}" for line in heading), "", script, *lines, ""]))


def _assertions(case: Case, difference: Difference) -> list[str]:
    lines = [
        f"found = results[{case.wanted.index(difference.name)}]",
        _wrapped(f"expected = {_array(difference.expected)}", 0),
        "assert found is not None",
    ]
    if difference.expected.dtype == DType.bfloat16.numpy:
        lines += [
            "assert found.dtype == expected.dtype  # bfloat16, which Paddle keeps as uint16",
            "found = (found.astype('uint32') << 16).view('float32')",
            "expected = (expected.astype('uint32') << 16).view('float32')",
        ]
    lines += [
        'print(f"Paddle gives\\n{found!r}\\nand it should give\\n{expected!r}")',
        "assert (found.shape, found.dtype) == (expected.shape, expected.dtype)",
    ]
    if (at := difference.at) is not None:
        error = f"found.item({at}) - expected.item({at})"
        lines.append(f"assert abs({error}) <= {difference.allowed:.2g}")
    return lines


def _array(data: Array) -> str:
    if data.dtype == DType.bfloat16.numpy:
        return f"({_array(data.astype(np.float32))}.view('uint32') >> 16).astype('uint16')"
    if not data.size:
        return f"np.zeros({list(data.shape)}, {data.dtype.name!r})"
    if data.dtype.kind == "f":  # with no more digits than the dtype has
        numbers = np.array([float(str(number)) for number in data.flat]).reshape(data.shape)
        return f"np.array({literal(numbers.tolist())}, {data.dtype.name!r})"
    return f"np.array({literal(data.tolist())}, {data.dtype.name!r})"


def _wrapped(line: str, indent: int) -> str:
    first, further = " " * indent, " " * (indent + 4)
    return textwrap.fill(
        line,
        _WIDTH,
        initial_indent=first,
        subsequent_indent=further,
        break_long_words=False,
        break_on_hyphens=False,
    )
