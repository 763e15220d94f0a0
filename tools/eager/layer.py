"""A program as a trainable `paddle.nn.Layer`.

To Paddle's autograd the whole program is one PyLayer. Its backward function runs the program's
`vjp`, so Paddle needs no derivative of its own. That is a program too, and runs as a PyLayer of
the same kind, which gives derivatives of every order.

The `vjp` computes the forward values again, from the inputs. Its random ops start from the state
that the generator had in the forward pass, and so draw the same numbers.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import paddle

from irtool.dialects import pd
from irtool.ir import IRError, TensorType, Value
from irtool.ir.analysis.liveness import only_outputs
from irtool.ir.core.diagnostics import UsageError, listing, nearest, warn
from irtool.ir.core.program import UPDATED, Program, location_of, stop_flag
from irtool.ir.core.types import sizes_fit
from irtool.ir.interpreter.run import convert_inputs
from irtool.passes.derivatives.first_order import free_suffix, is_float, vjp
from irtool.passes.manager import apply
from irtool.passes.pipeline import Pass
from irtool.tools.eager.calls import Tensor
from irtool.tools.eager.executor import Executable, inline_py_layers
from irtool.tools.eager.state import generators_kept, to_tensor
from irtool.tools.numerics.alignment import is_random

Names = tuple[str, ...]


def with_gradients(program: Program, of: Names, wrt: Names) -> tuple[Program, str]:
    """The result of `vjp`, and its suffix. The names may hold any characters."""
    suffix = free_suffix(program, "@GRAD")

    def differentiate(program: Program) -> None:
        vjp(program, of=of, wrt=wrt, suffix=suffix)

    return apply(program, Pass("vjp", differentiate, "rewrite", "")), suffix


class _Function:
    """A program without in-place ops, as a differentiable function of tensors."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.inputs = {name: value for name, value in program.inputs.items() if value.uses}
        self.outputs = program.outputs
        self.draws = any(map(is_random, program.walk()))
        self._gradients: dict[tuple[Names, Names], tuple[_Function, str]] = {}

    @cached_property
    def executable(self) -> Executable:
        return Executable(self.program)

    def gradient(self, of: Names, wrt: Names) -> tuple["_Function", str]:
        if (of, wrt) not in self._gradients:
            program, suffix = with_gradients(self.program, of, wrt)
            wanted = {name + suffix for name in wrt}
            self._gradients[of, wrt] = _Function(only_outputs(program, wanted)), suffix
        return self._gradients[of, wrt]

    def __call__(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        varied = {
            name: tensors[name]
            for name, value in self.inputs.items()
            if is_float(value) and not tensors[name].stop_gradient
        }
        if not varied or not paddle.is_grad_enabled():
            return self.run(tensors)
        anchor = _Anchor.apply(*varied.values())
        results = _Run.apply(self, dict(tensors), list(varied), [anchor, *varied.values()])
        return dict(zip(self.outputs, paddle.utils.flatten(results), strict=True))

    def run(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        found = self.executable(tensors)
        for name, value in self.outputs.items():
            if name not in found:
                message = f"Paddle computed nothing for the output '{name}'"
                raise IRError(message, location_of(value))
        return {name: found[name] for name in self.outputs}


class _Anchor(paddle.autograd.PyLayer):  # type: ignore[misc]
    """A tensor that depends on all the operands, and gives them no gradient.

    `paddle.grad` rejects a PyLayer's gradient for an argument that it has no need of, and does not
    say which those are. Of a list it tests only the first tensor, and an anchor is always needed.
    """

    @staticmethod
    def forward(ctx: Any, *operands: Tensor) -> Tensor:
        ctx.count = len(operands)
        return paddle.zeros([])

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[None, ...]:
        return (None,) * int(ctx.count)


class _Run(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any,
        function: _Function,
        tensors: dict[str, Tensor],
        wrt: list[str],
        varied: list[Tensor],  # an anchor, and the tensors of `wrt`
    ) -> tuple[Tensor, ...]:
        ctx.function, ctx.wrt = function, tuple(wrt)
        ctx.generator = paddle.get_rng_state() if function.draws else None
        operands = [tensors[name] for name in function.inputs]
        ctx.versions = [tensor.inplace_version for tensor in operands]
        ctx.save_for_backward(*operands)
        ctx.set_materialize_grads(False)
        results = function.run(tensors)
        fixed = [results[name] for name, value in function.outputs.items() if not is_float(value)]
        ctx.mark_non_differentiable(*fixed)
        return tuple(results.values())

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[list[Tensor]]:
        function: _Function = ctx.function
        tensors = dict(zip(function.inputs, ctx.saved_tensor()))
        for (name, tensor), version in zip(tensors.items(), ctx.versions):
            if tensor.inplace_version != version:
                message = f"'{name}' was overwritten between the forward and the backward pass"
                raise IRError(message, hint="give the layer a clone of it")
        seeds = {
            name: cotangent
            for (name, value), cotangent in zip(function.outputs.items(), cotangents)
            if cotangent is not None and is_float(value)
        }
        if not seeds:
            return ([paddle.zeros([]), *(paddle.zeros_like(tensors[name]) for name in ctx.wrt)],)
        gradient, suffix = function.gradient(tuple(seeds), ctx.wrt)
        tensors |= {name + suffix: seed for name, seed in seeds.items()}
        with generators_kept() if function.draws else nullcontext():
            if function.draws:
                paddle.set_rng_state(ctx.generator)
            found = gradient(tensors)
        return ([paddle.zeros([]), *(found[name + suffix] for name in ctx.wrt)],)


class ProgramLayer(paddle.nn.Layer):  # type: ignore[misc]
    """Takes the inputs that are not weights, in order or by name. Gives a dict of the outputs."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self._output_names = list(program.outputs)
        for op in program.walk():
            if op.definition is pd.pylayer:
                message = "the layer differentiates this PyLayer's forward function"
                warn(message, op.location, "its own backward function is not in the program")
        inlined = program.clone()
        inlined.mark_outputs()
        inline_py_layers(inlined)
        functional = apply(inlined, "functionalize")
        self._function = _Function(functional)
        self._declared = declared = functional.inputs
        self._input_names = [name for name in declared if name not in program.weights]
        self._attributes: dict[str, str] = {}  # the name in this layer of each weight
        shared, link = program.weights.tensors, program.weights.link
        if shared and link:
            link.followed = True
        arrays = convert_inputs(program, declared, {})
        for name, array in arrays.items():
            self._hold(name, shared[name] if name in shared else _own(array, declared[name]))
        apart = [repr(name) for name in arrays if name not in shared and is_float(declared[name])]
        if apart and link:
            message = f"these weights are not shared with the captured layer: {listing(apart)}"
            warn(message, program.location, "they were computed, copied or replaced since then")

    def _hold(self, name: str, tensor: Tensor) -> None:
        attribute = name.replace(".", "_")
        while not attribute or hasattr(self, attribute):
            attribute += "_"
        self._attributes[name] = attribute
        if isinstance(tensor, paddle.base.framework.EagerParamBase):
            self.add_parameter(attribute, tensor)
        else:
            self.register_buffer(attribute, tensor)

    def forward(self, /, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        if not paddle.in_dynamic_mode():
            hint = "irtool.save and irtool.to_paddle give Paddle the program itself"
            raise UsageError("a layer from to_layer runs in eager mode only", hint=hint)
        weights = {name: getattr(self, attribute) for name, attribute in self._attributes.items()}
        given = self._bind(args, kwargs) | weights
        tensors = {name: _fitted(name, data, self._declared[name]) for name, data in given.items()}
        updated = [name for name in weights if name + UPDATED in self._function.outputs]
        # The backward pass must see what these held before the update.
        found = self._function(tensors | {name: tensors[name].clone() for name in updated})
        with paddle.no_grad():
            for name in updated:
                weights[name].set_value(found[name + UPDATED])
        return {name: found[name] for name in self._output_names}

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        names = self._input_names
        given = dict(zip(names, args))
        for name in kwargs:
            if name not in names:
                raise UsageError(f"no input is named '{name}'", hint=nearest(name, names))
            if name in given:
                raise UsageError(f"the input '{name}' is given twice")
        count = len(args) + len(kwargs)
        if count != len(names):
            raise UsageError(f"the layer takes {len(names)} inputs ({listing(names)}), not {count}")
        return given | kwargs


def _own(array: Any, value: Value) -> Tensor:
    tensor = to_tensor(array)
    if not is_float(value) or stop_flag(value):
        return tensor
    return paddle.base.framework.EagerParamBase.from_tensor(tensor)


def _fitted(name: str, data: Any, value: Value) -> Tensor:
    if not isinstance(data, paddle.Tensor):
        return to_tensor(np.array(convert_inputs(Program(), {name: value}, {name: data})[name]))
    dtype = str(data.dtype).removeprefix("paddle.")
    type = value.type
    if not isinstance(type, TensorType):
        raise IRError(f"the input '{name}' is {type}, not a tensor", location_of(value))
    if dtype != type.dtype.name or not sizes_fit(tuple(data.shape), type.dims):
        message = f"the input '{name}' is {type}, but the given tensor is {dtype}{list(data.shape)}"
        hint = "to leave a size open, capture with an InputSpec that has None for it"
        raise IRError(message, location_of(value), hint if dtype == type.dtype.name else None)
    return data
