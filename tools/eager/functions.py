"""A program as a differentiable function of eager tensors.

To Paddle's autograd the whole program is one PyLayer, so Paddle needs no derivative of its own.
Its forward pass keeps what the program's `vjp` reads, and its backward pass uses that up.

Under `create_graph` the gradient must itself be a function of the inputs. So there the whole `vjp`
runs, forward ops and all, as a PyLayer of the same kind, which gives derivatives of every order.
It also serves a second backward pass through one graph. Its random ops start from the state that
the generator had in the forward pass, and so draw the same numbers.
"""

import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar

import paddle

from irtool.ir import IRError
from irtool.ir.analysis.liveness import only_outputs
from irtool.ir.core.program import UPDATED, Program, location_of
from irtool.passes.derivatives.first_order import free_suffix, is_float, vjp
from irtool.passes.manager import apply
from irtool.passes.pipeline import Names, Pass
from irtool.tools.eager.calls import Tensor
from irtool.tools.eager.engines import ZERO, Compiled, Engine, Executor, Interpreter, needs_paddle
from irtool.tools.eager.splitting import Split
from irtool.tools.eager.state import generators_kept

T = TypeVar("T")

_BUILDING = threading.RLock()  # passes share caches and the collector's switch
_DRAWING = threading.RLock()  # from reading or setting the generator's state to the last draw
_INTERPRETER = Interpreter()


class _Forward(NamedTuple):
    run: Compiled
    split: Split | None  # None: it keeps nothing


class Function:
    """The program has marked outputs, and no in-place ops."""

    def __init__(self, program: Program, memory: str = "") -> None:
        self.program, self.memory = program, memory
        self.inputs = [name for name, value in program.inputs.items() if value.uses]
        self.outputs = list(program.outputs)
        self.floats = [name for name in self.inputs if is_float(program.inputs[name])]
        self.ends = tuple(
            name
            for name, value in program.outputs.items()
            if is_float(value) and not name.endswith(UPDATED)
        )
        self.draws = any(op.is_random for op in program.walk())
        self._needs_paddle = needs_paddle(program, recomputes=bool(memory))
        self._built: dict[object, Any] = {}

    def __call__(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        wrt = tuple([name for name in self.floats if not tensors[name].stop_gradient])
        if not (wrt and self.ends and paddle.is_grad_enabled()):
            return _Call(self, tensors, ()).forward()
        varied = [tensors[name] for name in wrt]
        results = _Run.apply(_Call(self, tensors, wrt), [_Anchor.apply(*varied), *varied])
        return dict(zip(self.outputs, [results] if paddle.is_tensor(results) else results))

    def __deepcopy__(self, _: object) -> "Function":
        """It holds no weights, so the copies of a layer can share it."""
        return self

    def _once(self, key: object, build: Callable[[], T]) -> T:
        if key not in self._built:
            with _BUILDING:
                if key not in self._built:
                    self._built[key] = build()
        found: T = self._built[key]
        return found

    def engine(self, tensors: Mapping[str, Tensor]) -> Engine:
        for name in self.inputs:
            if not (place := tensors[name].place).is_cpu_place():
                return self._once(str(place), lambda: Executor(place))
        if self._needs_paddle:
            return self._once("cpu", lambda: Executor(paddle.CPUPlace()))
        return _INTERPRETER

    def forward(self, engine: Engine, wrt: Names) -> _Forward:
        def build() -> _Forward:
            split = self._split(engine, wrt) if wrt else None
            if split is not None:
                return _Forward(engine.compile(split.forward), split)
            program = self.program.clone()
            engine.tidy(program)
            return _Forward(engine.compile(program), None)

        return self._once((engine, wrt), build)

    def _split(self, engine: Engine, wrt: Names) -> Split | None:
        try:
            split = Split(
                self.program, self.ends, wrt, engine.tidy, engine.keeps_only_tensors, self.memory
            )
        except IRError:  # an output has no derivative, which matters only if it gets a cotangent
            return None
        return split if split.backward(self.ends) else None

    def backward(self, engine: Engine, split: Split, of: Names) -> tuple[Compiled, str] | None:
        """What runs on the kept values, and the suffix of its seeds and gradients."""

        def build() -> tuple[Compiled, str] | None:
            backward = split.backward(of)
            return backward and (engine.compile(backward.program), backward.suffix)

        return self._once((split, of), build)

    def gradient(self, of: Names, wrt: Names) -> tuple["Function", str]:
        """The whole `vjp`, and its suffix."""
        suffix = free_suffix(self.program, "@GRAD")

        def differentiate(program: Program) -> None:  # the names may hold any characters
            vjp(program, of=of, wrt=wrt, suffix=suffix, memory=self.memory)

        def build() -> Function:
            program = apply(self.program, Pass("vjp", differentiate, "rewrite", ""))
            gradient = Function(only_outputs(program, {x + suffix for x in wrt}), self.memory)
            if self.draws:  # only the same engine draws the same numbers
                gradient._needs_paddle = self._needs_paddle
            return gradient

        return self._once((of, wrt), build), suffix


class _Call:
    """One call of a function, and its backward passes."""

    def __init__(self, function: Function, tensors: Mapping[str, Tensor], wrt: Names) -> None:
        self.function, self.wrt = function, wrt
        self.tensors = {name: tensors[name] for name in function.inputs}
        self._engine = function.engine(tensors)
        self._kept: dict[str, Any] | None = None

    def _drawing(self) -> AbstractContextManager[object]:
        return _DRAWING if self.function.draws else nullcontext()

    def forward(self) -> dict[str, Tensor]:
        function, engine = self.function, self._engine
        run, self._split = function.forward(engine, self.wrt)
        self._versions = [tensor._inplace_version() for tensor in self.tensors.values()]
        inputs = {name: engine.take(tensor) for name, tensor in self.tensors.items()}
        with self._drawing():
            self._generator = paddle.get_rng_state() if function.draws and self.wrt else None
            found = run(dict(inputs))
        if self._split is not None:
            self._kept = inputs | {name: found[name] for name in self._split.kept if name in found}
        for name in function.outputs:
            if name not in found:
                message = f"Paddle computed nothing for the output '{name}'"
                raise IRError(message, location_of(function.program.outputs[name]))
        return {name: engine.give(found[name]) for name in function.outputs}

    def backward(self, seeds: dict[str, Tensor]) -> list[Tensor]:
        for (name, tensor), version in zip(self.tensors.items(), self._versions):
            if tensor._inplace_version() != version:
                message = f"'{name}' was overwritten between the forward and the backward pass"
                raise IRError(message, hint="give the layer a clone of it")
        if not seeds:
            return [paddle.zeros_like(self.tensors[name]) for name in self.wrt]
        if self._split is None or self._kept is None or paddle.is_grad_enabled():
            return self._run_again(seeds)
        engine = self._engine
        backward = self.function.backward(engine, self._split, tuple(seeds))
        if backward is None:
            return self._run_again(seeds)
        run, suffix = backward
        given, self._kept = self._kept, None
        for name, seed in seeds.items():
            given[name + suffix] = engine.take(seed)
        found = run(given)
        return [engine.give(found[name + suffix]) for name in self.wrt]

    def _run_again(self, seeds: dict[str, Tensor]) -> list[Tensor]:
        gradient, suffix = self.function.gradient(tuple(seeds), self.wrt)
        tensors = self.tensors | {name + suffix: seed for name, seed in seeds.items()}
        with self._drawing(), generators_kept() if self.function.draws else nullcontext():
            if self.function.draws:
                paddle.set_rng_state(self._generator)
            found = gradient(tensors)
        return [found[name + suffix] for name in self.wrt]


class _Anchor(paddle.autograd.PyLayer):  # type: ignore[misc]
    """A tensor that depends on all the operands, and gives them no gradient.

    `paddle.grad` rejects a PyLayer's gradient for an argument that it has no need of, and does not
    say which those are. Of a list it tests only the first tensor, and an anchor is always needed.
    """

    @staticmethod
    def forward(ctx: Any, *operands: Tensor) -> Tensor:
        ctx.count = len(operands)
        return ZERO.detach()

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[None, ...]:
        return (None,) * int(ctx.count)


class _Run(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: _Call, varied: list[Tensor]) -> tuple[Tensor, ...]:
        """`varied` holds an anchor, and the tensors that get gradients."""
        ctx.call = call
        ctx.set_materialize_grads(False)
        results = call.forward()
        ctx.mark_non_differentiable(*[y for n, y in results.items() if n not in call.function.ends])
        return tuple(results.values())

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[list[Tensor]]:
        function: Function = ctx.call.function
        named = zip(function.outputs, cotangents)
        seeds = {name: seed for name, seed in named if seed is not None and name in function.ends}
        return ([ZERO.detach(), *ctx.call.backward(seeds)],)
