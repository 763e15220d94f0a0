"""What may stand around a match: other users, writes, cuts of the gradient, and sizes of -1."""

from typing import NamedTuple

from irtool.dialects import pd
from irtool.ir import Builder, Dims, IRError, Operation, TensorType, Value, VecType
from irtool.ir.core.basis import basis
from irtool.ir.core.program import STOP_GRADIENT, Program, input_name
from irtool.ir.core.traits import Detaches
from irtool.tools.check.rules.choices import Choices
from irtool.tools.check.rules.instances import Instance
from irtool.tools.check.rules.operands import UnfitError

ROOT = "out"
"""The name of the first output, which is the pattern's first root."""


class Candidate(NamedTuple):
    """A whole program that a rule may match, and shapes of its inputs that suit it."""

    program: Program
    shapes: dict[str, Dims]


def in_context(instance: Instance, choices: Choices) -> Candidate:
    """Raises UnfitError if the choices make no program."""
    program = instance.program
    try:
        with Builder(program.block):
            results = _results(instance, choices)
            others = _other_users(instance, choices)
        if not results:
            raise UnfitError
        # The rewriter guards a pattern against writes, but not what a rule reaches by hand.
        if choices.chance("write", 0.6 if instance.has_producers else 0.07):
            _add_write(instance, choices)
        outputs = {f"{ROOT}{index or ''}": value for index, value in enumerate([*results, *others])}
        program.add_outputs(outputs)
        shapes = {name: value.shape for name, value in program.inputs.items()}
        program = _with_unknown_sizes(program, choices)
    except IRError:
        raise UnfitError from None
    _add_cut(program, choices)
    return Candidate(program, shapes)


def _results(instance: Instance, choices: Choices) -> list[Value]:
    """The roots, and perhaps the other results of their ops."""
    values = list(instance.roots)
    ops = [root.op for root in values if root.op and len(root.op.results) > 1]
    if ops and choices.chance("all results", 0.4):
        values += [result for op in ops for result in op.results if not result.is_internal]
    return _tensors(values)


def _tensors(values: list[Value]) -> list[Value]:
    parts: list[Value] = []
    for value in dict.fromkeys(values):
        parts += basis().unpack(value) if isinstance(value.type, VecType) else [value]
    return [part for part in parts if isinstance(part.type, TensorType)]


def _other_users(instance: Instance, choices: Choices) -> list[Value]:
    if instance.inner and choices.chance("other user", 0.25):
        return _tensors([choices.pick("other user of", instance.inner)])
    return []


def _add_write(instance: Instance, choices: Choices) -> None:
    """Overwrite an input or an inner value, after one of the ops that read it."""
    values = [*instance.program.inputs.values(), *instance.inner]
    targets = [value for value in values if isinstance(value.type, TensorType)]
    if not targets:
        return
    target = choices.pick("write to", targets)
    if readers := [op for op in instance.program.block if target in op.operands]:
        with Builder.after(choices.pick("write after", readers)):
            pd.scale_(target, 2.0, bias=1.0)


def _add_cut(program: Program, choices: Choices) -> None:
    """Often at an op that is there to cut the gradient, and seldom at any other."""
    ops = [op for op in program.block if op.results and not op.definition.output_name]
    ops = [op for op in ops if op.results[0].type.differentiable]
    detaching = [op for op in ops if op.definition.has(Detaches)]
    if ops and choices.chance("cut", 0.3 if detaching else 0.025):
        op = choices.pick("cut at", detaching or ops)
        op.set_attribute(STOP_GRADIENT, (True,) * len(op.results))


def _with_unknown_sizes(program: Program, choices: Choices) -> Program:
    """The same ops, on inputs of which some sizes are -1."""
    unknown = choices.weighted("unknown sizes", {"none": 6, "all": 3, "first": 1, "some": 2})
    if unknown == "none":
        return program

    def is_unknown(name: str, axis: int) -> bool:
        if unknown == "some":
            return choices.chance(f"unknown size {axis} of {name}", 0.5)
        return unknown == "all" or axis == 0

    copy, mapping = Program(), dict[Value, Value]()
    with Builder(copy.block) as builder:
        for op in program.block:
            if op.definition is pd.data:
                name, shape = input_name(op.result) or "", op.result.shape
                dims = [-1 if is_unknown(name, axis) else n for axis, n in enumerate(shape)]
                mapping[op.result] = copy.add_input(name, op.result.tensor.like(dims))
            else:
                mapping.update(zip(op.results, _rebuilt(op, mapping, builder).results))
    return copy


def _rebuilt(op: Operation, mapping: dict[Value, Value], builder: Builder) -> Operation:
    if op.regions or not op.operands:
        return builder.insert(op.clone(mapping))
    operands = [None if value is None else mapping[value] for value in op.operands]
    return builder.create(op.definition, operands, op.attributes)
