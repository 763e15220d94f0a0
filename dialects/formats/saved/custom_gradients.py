"""Custom gradients in a saved model.

Each becomes a `pylayer` that passes its operands on, and has the rule as text in an attribute.
Paddle runs that op, and refuses to differentiate it, as it has no backward function. irtool reads
the rule back.
"""

from irtool.dialects import builtin, pd
from irtool.dialects.formats.text.dumps import Dump
from irtool.dialects.formats.text.reader import read_dump
from irtool.ir import Block, Builder, IRError, Operation, Value
from irtool.ir.autodiff.custom import parts
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import Location, Source
from irtool.ir.core.program import STOP_GRADIENT, Program
from irtool.ir.core.regions import captured, substitute
from irtool.ir.core.traits import CustomGradient, UsesStack
from irtool.ir.ops.constants import constant

RULE = "irtool_rule"
"""A program of one `custom_gradient`, whose inputs stand for the operands of the `pylayer`."""


def store_rules(program: Program) -> None:
    for op in program.walk():
        if op.block is not None and op.definition.has(CustomGradient):
            _store(op)


def _store(op: Operation) -> None:
    _copy_into_region(op)
    reads = list(dict.fromkeys([*parts(op).outputs, *parts(op).inputs, *captured(op)]))
    rule = Program()
    with Builder(rule.block) as builder:
        inputs = [rule.add_input(str(index), value.type) for index, value in enumerate(reads)]
        builder.insert(op.clone(dict(zip(reads, inputs))))
    flags = {key: value for key, value in op.attributes.items() if key == STOP_GRADIENT}
    attributes = {"backward_function_id": -1, RULE: str(rule), **flags}
    types, region = [result.type for result in op.results], Block()
    with Builder.before(op) as builder:
        stored = builder.create(pd.pylayer, reads, attributes, types=types, regions=[region])
        with Builder(region):
            basis().terminate(list(map(pd.assign, parts(op).outputs)))
    op.replace(stored.results)


def _copy_into_region(op: Operation) -> None:
    """An input could not stand for a vec or a stack, and would hide a constant."""
    (region,) = op.regions
    while makers := {value.op for value in captured(op) if value.op and _is_copied(value)}:
        for maker in sorted(makers, key=lambda maker: maker.name):
            copies: dict[Value, Value] = {}
            region.insert(maker.clone(copies), region.first)
            substitute(region, copies)


def _is_copied(value: Value) -> bool:
    assert value.op is not None
    definition = value.op.definition
    return definition is builtin.combine or definition.has(UsesStack) or constant(value) is not None


def restore_rules(program: Program) -> None:
    for op in program.walk():
        if op.block is not None and isinstance(text := op.attributes.get(RULE), str):
            try:
                _restore(op, text)
            except IRError as error:
                reason = error.diagnostics[0].message
                raise op.error(
                    f"the custom gradient that it holds is malformed: {reason}"
                ) from None


def _restore(op: Operation, text: str) -> None:
    rule = read_dump(Dump(RULE, Location(Source(RULE, text), 1), text))
    inputs, last = list(rule.inputs.values()), rule.block.last
    reads = [value for value in op.operands if value is not None]
    if last is None or not last.definition.has(CustomGradient):
        raise IRError("it does not end in a custom_gradient")
    if (len(inputs), len(last.results)) != (len(reads), len(op.results)):
        raise IRError("it has other operands or results")
    with Builder.before(op) as builder:
        restored = builder.insert(last.clone(dict(zip(inputs, reads))))
    for inner in restored.walk():
        inner.location = op.location
        for value in inner.defined_values:
            value.name = None
    op.replace(restored.results)
