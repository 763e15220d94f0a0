"""The working copy of a program that is audited, and what its interface says about gradients."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs

from irtool.dialects import builtin, pd
from irtool.dialects.cf import pushed, tuple_pop
from irtool.dialects.paddle.known_faults import lacks_gradient_in_paddle
from irtool.dialects.pd_op.program.interface import detaches
from irtool.ir import Builder, IRError, Operation, Value, VecType
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import Location
from irtool.ir.core.graph import defining_block
from irtool.ir.core.program import Program, input_name, location_of, output_name
from irtool.ir.core.regions import captured, enclosing
from irtool.ir.core.seeds import declare_seed_types
from irtool.ir.core.traits import UsesStack
from irtool.ir.ops.registry import lookup
from irtool.passes.derivatives.first_order import is_float
from irtool.passes.stop_gradient import make_cuts_explicit
from irtool.passes.transforms.functionalize import remove_writes
from irtool.tools.check.engine.inputs import input_named
from irtool.tools.check.engine.steps import positions

_UPDATE = "\0update "  # no output of a file is so named


@attrs.frozen
class Subject:
    """`program` has no writes and no outputs, and each cut of the gradient in it is an op.

    A backward op that read an overwritten tensor still reads the new data.
    """

    program: Program
    outputs: dict[str, Value]  # those that the file marks
    updates: list[tuple[str, Value]]  # a parameter, and what an optimizer op takes as its gradient
    of: list[Value]  # as the user gave them
    gradients: dict[str, Value]  # likewise
    writes: set[Location | None]  # where the in-place ops were

    def name_of(self, value: Value) -> str:
        """How a message refers to a value."""
        names = (name for name, output in self.outputs.items() if output is value)
        name = input_name(value) or next(names, None)
        return repr(plain_name(value)) if name is None else f"'{name}'"


def prepare(original: Program, of: Sequence[str], gradients: Mapping[str, str]) -> Subject:
    program = original.clone()
    program.renumber()
    declare_seed_types(program)
    program.merge_repeated_inputs()
    read_in_place_gradients(program)
    for name in gradients:
        input_named(program, name)
    named = program.find([*of, *gradients.values()], outputs_first=True)
    for name, value in [*named.items(), *program.find(gradients).items()]:
        if not is_float(value):
            message = f"'{name}' is {value.type}, and only floats have gradients"
            raise IRError(message, location_of(value))
    marked = list(program.outputs) if program.marks_outputs else []
    for op in program.walk():
        if op.regions or op.parent:
            op.location = distinct_location(op, program)
    writes = {op.location for op in program.walk() if op.write_count}
    updates = _mark_updates(program)
    for value, cuts in make_cuts_explicit(program).items():
        if value.op and len(cuts) == 1 and lacks_gradient_in_paddle(value.op):
            cuts[0].replace(value)  # Paddle set that flag, and not the user
    replaced = remove_writes(program)
    named = {name: replaced.get(value, value) for name, value in named.items()}
    for op in program.walk():
        if op.definition is pd.share_data and not detaches(op):
            named = {n: operand(op, 0) if v is op.result else v for n, v in named.items()}
            op.replace(op.operands)
    outputs = _take_outputs(program)
    return Subject(
        program,
        {name: outputs[name] for name in marked},
        [(parameter, outputs[mark]) for mark, parameter in updates.items()],
        [named[name] for name in of],
        {name: named[reference] for name, reference in gradients.items()},
        writes,
    )


def distinct_location(op: Operation, program: Program) -> Location:
    """A location that prints as the op's own, and that is equal to no other.

    An op that has it is known by it in any copy of the program.
    """
    location = op.location or program.location
    return location._replace(source=copy.copy(location.source))


def read_in_place_gradients(program: Program) -> None:
    """`X_grad_` writes over its cotangent. If nothing reads that later, it is just `X_grad`."""
    order = positions(program)
    for op in order:
        if op.definition.known or not op.name.endswith("_grad_"):
            continue
        definition = lookup(op.name.removesuffix("_"))
        if not definition.known or len(definition.operands) != len(op.operands):
            continue
        named = zip(definition.operands, op.operands)
        written = [value for spec, value in named if value is not None and "_grad" in spec.name]
        is_local = all(defining_block(value) is op.block for value in written)
        if is_local and all(order[user] <= order[op] for value in written for user in value.uses):
            op.redefine(definition)


def _mark_updates(program: Program) -> dict[str, str]:
    """Make an output of each gradient that an optimizer op reads. Gives the parameter of each."""
    marks: dict[str, str] = {}
    for op in program.block:
        index = op.definition.operand_index
        if not (op.write_count and "param" in index and "grad" in index):
            continue
        with Builder.before(op):
            pairs = zip(parts(operand(op, index["param"])), parts(operand(op, index["grad"])))
            for parameter, gradient in pairs:
                if (name := input_name(parameter)) is not None:
                    mark = f"{_UPDATE}{len(marks)}"
                    basis().output(mark, gradient, len(marks))
                    marks[mark] = name
    return marks


def _take_outputs(program: Program) -> dict[str, Value]:
    outputs = {}
    for op in program.block:
        if (name := output_name(op)) is not None:
            outputs[name] = operand(op, 0)
            op.replace(op.operands)
    return outputs


def operand(op: Operation, index: int) -> Value:
    value = op.operands[index]
    assert value is not None
    return value


def parts(value: Value) -> list[Value]:
    """The tensors of a vec, or the tensor itself. It may build an op that unpacks the vec."""
    return builtin.unpack(value) if isinstance(value.type, VecType) else [value]


def plain(value: Value) -> Value:
    """The value whose data this is: before a cut, a stack, or a vec that only carries it."""
    while op := value.op:
        if op.definition is pd.share_data:
            value = operand(op, 0)
        elif op.definition is tuple_pop and (sources := pushed(op)) and len(sources[0]) == 1:
            value = sources[value.index][0]
        elif op.definition is builtin.split and (vec := operand(op, 0).op) and vec.combines:
            value = operand(vec, value.index)
        else:
            break
    return value


def plain_name(value: Value) -> Value:
    """The one of a value and its cut that has the name from the file."""
    cuts = (user.result for user in value.uses if user.definition is pd.share_data)
    return value if value.name else next(cuts, value)


def reads(op: Operation) -> Iterator[Value]:
    """The values whose data the op or its regions read."""
    yield from op.data_operands
    if op.regions:
        for value in captured(op):
            if any(not user.definition.has(UsesStack) for user in value.uses):
                yield value


def top_level_op(op: Operation) -> Operation:
    return list(enclosing(op))[-1]


def data_users(value: Value) -> Iterator[Operation]:
    for user in value.uses:
        yield from data_users(user.result) if user.definition is pd.share_data else [user]


def position(program: Program, op: Operation | None) -> int:
    """That of the top-level op in which it stands. The program's own arguments come first."""
    return 0 if op is None else program.analysis(_top_level_positions)[top_level_op(op)]


def _top_level_positions(program: Program) -> dict[Operation, int]:
    return {op: index for index, op in enumerate(program.block)}


def ancestors(values: Iterable[Value]) -> set[Operation]:
    """The ops on whose results the data of the values depends."""
    found: set[Operation] = set()
    pending = list(values)
    while pending:
        op = pending.pop().op
        if op is not None and op not in found:
            found.add(op)
            pending += reads(op)
    return found


def descendants(values: Iterable[Value], ops: Iterable[Operation]) -> set[Value]:
    """The values, and the results of those of `ops` that depend on their data."""
    found = set(values)
    for op in ops:
        if any(value in found for value in reads(op)):
            found.update(op.results)
    return found
