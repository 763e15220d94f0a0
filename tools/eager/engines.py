"""Where a layer's programs run: in irtool's interpreter, or in Paddle's executor.

On a CPU the interpreter is the faster, for small networks and for large. The executor takes what
is on another device, and the programs that need Paddle: for its generator, or for its ops.
"""

import sys
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import paddle

from irtool.dialects.custom_gradient import remove_rules
from irtool.ir import Array, Operation
from irtool.ir.core.limits import Limits
from irtool.ir.core.opdef import Function
from irtool.ir.core.program import Program
from irtool.ir.core.traits import GradientOf, Loop, RewindsDraws, UsesStack
from irtool.ir.interpreter.machine import Machine
from irtool.ir.interpreter.plan import Plan
from irtool.ir.interpreter.run import execute
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import KERNELS
from irtool.passes.manager import run_stages
from irtool.passes.pipeline import parse_pipeline
from irtool.passes.transforms.decompose import body_of, expand_all, next_expansion
from irtool.tools.backends.paddle.bridge import from_bits, to_bits
from irtool.tools.eager.calls import Tensor
from irtool.tools.eager.executor import Executable

Compiled = Callable[[dict[str, Any]], dict[str, Any]]
"""From inputs to outputs, in an engine's own form. It may empty the dict that it is given."""

_NO_LIMITS = Limits(max_bytes=sys.maxsize, max_trips=sys.maxsize)  # eager mode has none
_CPU = paddle.CPUPlace()
ZERO = paddle.Tensor(np.zeros([], np.float32), _CPU)


class Engine(Protocol):
    keeps_only_tensors: bool  # whether a stack or a vec cannot pass from one run to another

    def tidy(self, program: Program) -> None:
        """Make a program ready to run here. It will not be differentiated afterwards."""

    def compile(self, program: Program) -> Compiled: ...

    def take(self, tensor: Tensor) -> Any:
        """A tensor's data, in the engine's own form."""

    def give(self, data: Any) -> Tensor:
        """A new tensor."""


def needs_paddle(program: Program, recomputes: bool) -> bool:
    """Does it draw random numbers, talk to other ranks, or have ops that only Paddle knows?

    Not if it also has a kernel of a plugin's, which only the interpreter can call. Nor if it
    rewinds the generator, as the gradient of a loop with draws does if it `recomputes`.
    """
    ops = list(program.walk())
    has_own_kernel = any(_is_plugin(op) and not next_expansion(op) for op in ops)
    looped = (part for op in ops if recomputes and op.definition.has(Loop) for part in op.walk())
    rewinds = any(op.definition.has(RewindsDraws) for op in ops) or any(
        op.is_random for op in looped
    )
    return not (has_own_kernel or rewinds) and any(map(_reaches_outside, ops))


def _is_plugin(op: Operation) -> bool:
    return op.definition.known and op.name not in registry.index


def _reaches_outside(op: Operation) -> bool:
    definition = op.definition
    return op.has_own_effects and not (definition.is_interface or definition.has(UsesStack))


def _clean_up(program: Program) -> None:
    run_stages(program, parse_pipeline("canonicalize,cse,dce"), verify_each=False)


class Interpreter:
    keeps_only_tensors = False

    def tidy(self, program: Program) -> None:
        """Gradient ops become their bodies, which then share what they have in common."""
        remove_rules(program)
        expand_all(program, _inlined_gradient, keep_rules=False)
        _clean_up(program)

    def compile(self, program: Program) -> Compiled:
        plan, draws = Plan(program), any(op.is_random for op in program.walk())
        inputs = [(name, slot) for name, slot in plan.inputs.items() if slot in plan.needs]

        def run(given: dict[str, Any]) -> dict[str, Any]:
            seed = paddle.randint(0, 2**31 - 1).item() if draws else 0
            machine = Machine(plan.slots.copy(), seed, _NO_LIMITS, None)
            slots = machine.slots
            for name, slot in inputs:
                slots[slot] = given[name]
            given.clear()  # so that the run can reuse the memory of what was kept
            execute(plan, machine)
            return {name: slots[slot] for name, slot in plan.outputs.items()}

        return run

    def take(self, tensor: Tensor) -> Array:
        array = from_bits(tensor.numpy())
        array.setflags(write=False)
        return array

    def give(self, data: Array) -> Tensor:
        """Filling a clone takes a fifth of the time of `paddle.to_tensor`."""
        tensor = ZERO.clone()
        tensor.get_tensor().set(to_bits(data), _CPU)
        return tensor


def _inlined_gradient(op: Operation) -> Function | None:
    is_formula = op.definition.has(GradientOf) and op.definition not in KERNELS
    return body_of(op.definition) if is_formula else None


class Executor:
    """Tensors stay on the device."""

    keeps_only_tensors = True

    def __init__(self, place: Any) -> None:
        self._place = place

    def tidy(self, program: Program) -> None:
        remove_rules(program)
        expand_all(program, lambda op: next_expansion(op) if _is_plugin(op) else None, False)
        _clean_up(program)

    def compile(self, program: Program) -> Compiled:
        return Executable(program, self._place)

    def take(self, tensor: Tensor) -> Tensor:
        return tensor

    def give(self, data: Tensor) -> Tensor:
        return data
