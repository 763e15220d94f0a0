"""A program as a trainable `paddle.nn.Layer`."""

from typing import Any

import numpy as np
import paddle

from irtool.dialects import pd
from irtool.dialects.custom_gradient import with_missing_rule
from irtool.ir import Builder, IRError, TensorType, Value
from irtool.ir.core.diagnostics import UsageError, listing, nearest, warn
from irtool.ir.core.program import UPDATED, Program, location_of, stop_flag
from irtool.ir.core.regions import values_read
from irtool.ir.core.types import sizes_fit
from irtool.ir.interpreter.run import convert_inputs
from irtool.passes.derivatives.first_order import is_float
from irtool.passes.manager import apply
from irtool.passes.memory.amounts import parse_bytes
from irtool.passes.pipeline import Pass
from irtool.tools.eager.calls import Tensor
from irtool.tools.eager.executor import inline_py_layers
from irtool.tools.eager.functions import Function
from irtool.tools.eager.modes import modes_of
from irtool.tools.eager.state import to_tensor


class ProgramLayer(paddle.nn.Layer):  # type: ignore[misc]
    """Takes the inputs that are not weights, in order or by name. Gives a dict of the outputs."""

    def __init__(self, program: Program, memory: str = "") -> None:
        super().__init__()
        if memory:
            parse_bytes(str(memory))  # a mistake shows now, and not in the first backward pass
        self._output_names = list(program.outputs)
        self._modes = modes_of(program)
        self.training = True in self._modes
        functional = apply(program, ["functionalize", Pass("to_layer", _seal, "rewrite", "")])
        self._function = Function(functional, str(memory))
        declared = functional.inputs
        self._declared = {name: _Declared(name, value) for name, value in declared.items()}
        self._input_names = [name for name in declared if name not in program.weights]
        self._attributes: dict[str, str] = {}  # the name in this layer of each weight
        shared, link = program.weights.tensors, program.weights.link
        if shared and link:
            link.followed = True
        arrays = convert_inputs(program, declared, {})
        for name, array in arrays.items():
            self._hold(name, shared[name] if name in shared else _own(array, declared[name]))
        self._updated = [name for name in arrays if name + UPDATED in functional.outputs]
        apart = [repr(name) for name in arrays if name not in shared and is_float(declared[name])]
        if apart and link:
            message = f"these weights are not shared with the captured layer: {listing(apart)}"
            warn(message, program.location, "some were computed or replaced since it was captured")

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
        if self.training not in self._modes:
            raise _wrong_mode(self.training)
        held = self._parameters | self._buffers
        weights = {name: held[attribute] for name, attribute in self._attributes.items()}
        declared, given = self._declared, self._bind(args, kwargs) | weights
        tensors = {name: declared[name].fitted(data) for name, data in given.items()}
        for name in self._updated:  # the backward pass must see what these held before
            tensors[name] = tensors[name].clone()
        found = self._function(tensors)
        for name in self._updated:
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


def _wrong_mode(training: bool) -> IRError:
    wanted, other = ("train", "eval") if training else ("eval", "train")
    message = f"the layer is in {wanted} mode, and its program computes what {other} mode does"
    hint = f"call {other}() on it, or capture again after {wanted}() and make a second layer"
    return IRError(message, hint=hint)


def _seal(program: Program) -> None:
    """A `pylayer` from Paddle's files has lost its backward function. No other may stand in."""
    for op in [op for op in program.walk() if op.definition is pd.pylayer]:
        outputs = [y for y in op.results if is_float(y)]
        users = {y: y.users for y in outputs}
        if outputs:
            reason = "Paddle's files do not hold a PyLayer's backward function"
            with Builder.after(op):
                sealed = with_missing_rule(outputs, list(filter(is_float, values_read(op))), reason)
            for y, new in zip(outputs, sealed):
                for user in users[y]:
                    user.remap_operands({y: new})
    inline_py_layers(program)


class _Declared:
    """An input of the program."""

    def __init__(self, name: str, value: Value) -> None:
        self._name, self._value = name, value
        self._last: tuple[Any, list[int]] | None = None  # a dtype and a shape that fit

    def __deepcopy__(self, _: object) -> "_Declared":
        return self

    def fitted(self, data: Any) -> Tensor:
        name, value = self._name, self._value
        if not isinstance(data, paddle.Tensor):
            array = convert_inputs(Program(), {name: value}, {name: data})[name]
            return to_tensor(np.array(array))
        if (kind := (data.dtype, data.shape)) != self._last:
            self._require_fit(str(data.dtype).removeprefix("paddle."), list(data.shape))
            self._last = kind
        return data

    def _require_fit(self, dtype: str, shape: list[int]) -> None:
        type, location = self._value.type, location_of(self._value)
        if not isinstance(type, TensorType):
            raise IRError(f"the input '{self._name}' is {type}, not a tensor", location)
        if dtype != type.dtype.name or not sizes_fit(tuple(shape), type.dims):
            message = f"the input '{self._name}' is {type}, but the given tensor is {dtype}{shape}"
            hint = "to leave a size open, capture with an InputSpec that has None for it"
            raise IRError(message, location, hint if dtype == type.dtype.name else None)
