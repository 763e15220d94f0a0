"""Pickling a program as flat lists, since pickle would recurse along its chain of ops.

Ops are stored by name, so the process that loads the pickle must have the same plugins.
"""

from typing import Any

from irtool.ir.core.graph import Block, Operation, Value
from irtool.ir.core.opdef import OpDef
from irtool.ir.core.program import Program
from irtool.ir.ops.registry import lookup, stand_in

Rows = list[tuple[Any, ...]]


def reduce_program(program: Program) -> tuple[Any, ...]:
    """What `copyreg.pickle` needs."""
    flat = _flatten(program.block, {})
    return _restore, (flat, program.weights, program.location, program.renumbered, program.modes)


def _flatten(block: Block, numbers: dict[Value, int]) -> tuple[Rows, Rows]:
    def define(value: Value) -> tuple[Any, ...]:
        numbers[value] = len(numbers)
        return value.type, value.name, value.printed

    arguments = [(dict(argument.attributes), *define(argument)) for argument in block.arguments]
    ops: Rows = []
    for op in block:
        operands = [None if value is None else numbers[value] for value in op.operands]
        regions = [_flatten(region, numbers) for region in op.regions]
        results = list(map(define, op.results))
        ops.append(
            (_identity(op.definition), operands, op.attributes, regions, results, op.location)
        )
    return arguments, ops


def _identity(definition: OpDef) -> str | tuple[str, str]:
    """A stand-in keeps its reason, or it would come back as the op of its name."""
    is_stand_in = not definition.known and definition.doc
    return (definition.name, definition.doc) if is_stand_in else definition.name


def _restore(
    flat: tuple[Rows, Rows], weights: Any, location: Any, renumbered: bool, modes: Any = None
) -> Program:
    program = Program(_rebuild(flat, []), weights, location)
    program.renumbered, program.modes = renumbered, modes
    return program


def _rebuild(flat: tuple[Rows, Rows], values: list[Value]) -> Block:
    def define(value: Value, row: tuple[Any, ...]) -> None:
        value.name, value.printed = row[-2:]
        values.append(value)

    block, (arguments, ops) = Block(), flat
    for row in arguments:
        define(block.add_argument(row[1], row[0]), row)
    for identity, numbers, attributes, regions, results, location in ops:
        operands = [None if number is None else values[number] for number in numbers]
        blocks = [_rebuild(region, values) for region in regions]
        types = [row[0] for row in results]
        definition = lookup(identity) if isinstance(identity, str) else stand_in(*identity)
        op = block.insert(Operation(definition, operands, attributes, types, blocks, location))
        for result, row in zip(op.results, results):
            define(result, row)
    return block
