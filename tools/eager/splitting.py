"""Splitting a program's `vjp` into a forward program, and backward ones that read what it kept.

The forward program keeps what the gradient of all outputs needs. A backward pass may start from
fewer outputs, and then it has a program of its own. That reads the same kept values, and computes
again any other that it needs.
"""

from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from irtool.dialects import builtin, pd
from irtool.ir import Builder, Operation, TensorType, Value, constant
from irtool.ir.analysis.liveness import remove_dead
from irtool.ir.core.graph import stack_of
from irtool.ir.core.program import KEYWORD_PREFIX, Program, input_name, output_name
from irtool.ir.core.regions import enclosing, values_read
from irtool.ir.core.traits import UsesStack
from irtool.passes.derivatives.first_order import free_suffix, vjp
from irtool.passes.manager import apply
from irtool.passes.pipeline import Names, Pass

Tidy = Callable[[Program], None]
"""Readies a program for where it will run. It keeps the values that it does not replace."""


class Backward(NamedTuple):
    """It reads inputs and kept values by name. Seeds and gradients are named with `suffix`."""

    program: Program
    suffix: str


class _Joint:
    """A program and its backward pass in one."""

    def __init__(self, program: Program, of: Names, wrt: Names, tidy: Tidy, memory: str) -> None:
        self.suffix = free_suffix(program, "@GRAD")
        self.numbers: dict[Value, int] = {}  # the same for each `of`

        def differentiate(program: Program) -> None:
            values = (result for op in program.block for result in op.results)
            self.numbers.update((value, number) for number, value in enumerate(values))
            self._last = program.block.last
            vjp(program, of=of, wrt=wrt, suffix=self.suffix, memory=memory)

        self.program = apply(program, Pass("vjp", differentiate, "rewrite", ""))
        tidy(self.program)
        ops = list(self.program.block)
        end = ops.index(self._last) + 1 if self._last else 0
        self.forward, self.backward = ops[:end], ops[end:]

    def needs(self, is_kept: Callable[[Value], bool]) -> tuple[list[Value], set[Operation]]:
        """The forward values that the backward pass reads, and the ops that it runs again."""
        forward, again = set(self.forward), set[Operation]()
        read: dict[Value, None] = {}
        pending = list(self.backward)
        while pending:
            for value in values_read(pending.pop()):
                if value.op is None or value.op.definition.input_name:
                    read[value] = None
                elif value.op in forward and value.op not in again:
                    if is_kept(value):
                        read[value] = None
                    else:
                        makers = (_stack_users(value.op) & forward | {value.op}) - again
                        again |= makers
                        pending += makers
        return [value for value in read if value.op not in again], again

    def backward_program(self, names: dict[Value, str], again: set[Operation]) -> Backward | None:
        """None if it would have to repeat an effect, such as a random draw."""
        if any(map(_has_outside_effects, again)):
            return None
        program, mapping = Program(location=self.program.location), dict[Value, Value]()
        for value, name in names.items():
            mapping[value] = argument = program.block.add_argument(value.type)
            argument.name = KEYWORD_PREFIX + name
        for op in [*(op for op in self.forward if op in again), *self.backward]:
            program.block.insert(op.clone(mapping))
        return Backward(program, self.suffix)


class Split:
    """`forward` has the program's outputs, and those named in `kept`. The program has no writes."""

    def __init__(
        self,
        program: Program,
        of: Names,
        wrt: Names,
        tidy: Tidy,
        keeps_only_tensors: bool,
        memory: str,
    ) -> None:
        self._program, self._wrt, self._tidy, self._memory = program, wrt, tidy, memory

        def is_kept(value: Value) -> bool:
            can_keep = isinstance(value.type, TensorType) or not keeps_only_tensors
            return can_keep and not _is_cheap(value, forward)

        joint = _Joint(program, of, wrt, tidy, memory)
        forward = set(joint.forward)
        read, again = joint.needs(is_kept)
        suffix = free_suffix(program, "@KEPT")
        kept = {value: f"{i}{suffix}" for i, value in enumerate(read) if input_name(value) is None}
        self._by_number = {joint.numbers[v]: name for v, name in kept.items() if v in joint.numbers}
        self._backwards = {of: joint.backward_program(_with_inputs(kept, read), again)}
        self.kept = list(kept.values())
        self.forward = _forward_program(joint, kept)

    def backward(self, of: Names) -> Backward | None:
        """None if only running the whole program again will do."""
        if of not in self._backwards:
            joint = _Joint(self._program, of, self._wrt, self._tidy, self._memory)
            numbered = ((value, self._by_number.get(n)) for value, n in joint.numbers.items())
            kept = {value: name for value, name in numbered if name is not None}
            read, again = joint.needs(kept.__contains__)
            self._backwards[of] = joint.backward_program(_with_inputs(kept, read), again)
        return self._backwards[of]


def _with_inputs(kept: dict[Value, str], read: Iterable[Value]) -> dict[Value, str]:
    return {value: kept[value] if value in kept else input_name(value) or "" for value in read}


def _forward_program(joint: _Joint, kept: dict[Value, str]) -> Program:
    """This uses the joint program up."""
    for op in reversed(joint.backward):
        op.erase()
    count = sum(output_name(op) is not None for op in joint.forward)
    with Builder(joint.program.block) as builder:
        for position, (value, name) in enumerate(kept.items(), count):
            builder.create(pd.fetch, [value], {"name": name, "col": position}, types=[value.type])
    remove_dead(joint.program)
    return joint.program


def _is_cheap(value: Value, forward: Container[Operation]) -> bool:
    """A constant, a vec of values, or a stack that the forward pass leaves empty."""
    op = value.op
    assert op is not None
    if op.definition.has(UsesStack):
        return not op.operands and not any(user in forward for user in _stack_users(op))
    if op.has_effects:
        return False
    return not op.operands or op.definition is builtin.combine or constant(value) is not None


def _stack_users(op: Operation) -> set[Operation]:
    """The ops of the outermost block that work on the stack which this one makes or uses."""
    creator = stack_of(op) if op.definition.has(UsesStack) else None
    if not isinstance(creator, Operation):
        return set()
    users = (user for handle in creator.results for user in handle.uses)
    return {list(enclosing(user))[-1] for user in users}


def _has_outside_effects(op: Operation) -> bool:
    return any(part.has_own_effects and not part.definition.has(UsesStack) for part in op.walk())
