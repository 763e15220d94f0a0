"""The pass `fold-weights`, which computes ahead what depends only on weights."""

from collections.abc import Iterator

from irtool.ir import Array, Builder, DType, Operation, TensorType, Value
from irtool.ir.analysis.liveness import remove_dead
from irtool.ir.core.basis import basis
from irtool.ir.core.diagnostics import remark
from irtool.ir.core.program import Program, input_name
from irtool.ir.core.types import byte_size, tensors
from irtool.ir.interpreter.run import run
from irtool.ir.ops.constants import constant
from irtool.passes.pipeline import define_pass

_MAX_GROWTH = 2
"""How many times as large as its weights a result may be. A broadcast is not worth storing."""
_FULL_WIDTH = 4


@define_pass("fold-weights")
def fold_weights(program: Program) -> dict[str, int]:
    """Replace what depends only on weights by new parameters, and drop the weights left unused.

    It is for inference: no gradient reaches the old weights afterwards.
    """
    if not program.weights:
        remark("the weights have no values, so nothing is folded", program.location)
        return {}
    sources = _sources(program)
    folded = [
        value for value, weights in sources.items() if weights and _is_frontier(value, sources)
    ]
    read = {weight for value in folded for weight in sources[value]}
    arrays = _evaluate(program, sources, folded)
    names = _free_names(program, [sources[value][0] for value in folded])
    for value, name in zip(folded, names):
        assert value.op is not None
        with Builder.before(value.op):
            value.replace_uses(program.add_parameter(name, arrays[value], stop_gradient=True))
    remove_dead(program)
    for weight in read:
        if weight.op and not weight.uses:
            program.weights.pop(input_name(weight) or "")
            weight.op.erase()
    return {"folded": len(folded)}


def _evaluate(
    program: Program, sources: dict[Value, list[Value]], wanted: list[Value]
) -> dict[Value, Array]:
    """In a program of just the fixed ops, since others may need inputs for their effects."""
    fixed, copies = Program(weights=program.weights), dict[Value, Value]()
    with Builder(fixed.block) as builder:
        for op in dict.fromkeys(value.op for value in sources if value.op):
            for operand in op.operands:
                data = None if operand is None or operand in copies else constant(operand)
                if operand is not None and data is not None:
                    copies[operand] = basis().tensor(data)
            builder.insert(op.clone(copies))
    found = run(fixed, outputs=[copies[value] for value in wanted])
    return {value: found[copies[value]] for value in wanted}


def _sources(program: Program) -> dict[Value, list[Value]]:
    """The values that are the same in every run, each with the weights that it comes from."""
    sources: dict[Value, list[Value]] = {}
    for op in program.block:
        if op.definition.input_name:
            if program.weight(op.result) is not None:
                sources[op.result] = [op.result]
        elif _is_fixed(op, sources):
            read = (sources.get(value, ()) for value in op.operands if value is not None)
            weights = list(dict.fromkeys(weight for part in read for weight in part))
            room = _MAX_GROWTH * sum(byte_size(weight.type) for weight in weights)
            is_small = all(byte_size(result.type) <= room for result in op.results)
            if not weights or (is_small and not _dequantizes(op, sources)):
                sources |= dict.fromkeys(op.results, weights)
    return sources


def _dequantizes(op: Operation, sources: dict[Value, list[Value]]) -> bool:
    """Does it widen a weight that is held in fewer bytes than a float32? A mask does not count."""
    weights = (value for value in op.data_operands if sources.get(value))
    narrow = [width for value in weights for width in _widths(value) if width < _FULL_WIDTH]
    widths = [width for result in op.results for width in _widths(result)]
    return bool(narrow) and min(widths, default=0) > min(narrow)


def _widths(value: Value) -> list[int]:
    return [t.dtype.numpy.itemsize for t in tensors(value.type) if t.dtype is not DType.bool]


def _is_fixed(op: Operation, sources: dict[Value, list[Value]]) -> bool:
    if op.regions or op.has_effects or any(result.mutable for result in op.results):
        return False
    operands = (value for value in op.operands if value is not None)
    return all(value in sources or constant(value) is not None for value in operands)


def _is_frontier(value: Value, sources: dict[Value, list[Value]]) -> bool:
    """Is it a computed tensor that something reads at run time, by itself or in a vec?"""
    if not isinstance(value.type, TensorType) or input_name(value) is not None:
        return False
    return _is_read(value, sources)


def _is_read(value: Value, sources: dict[Value, list[Value]]) -> bool:
    for user in value.uses:
        if not user.results or user.result not in sources:
            return True
        if not isinstance(user.result.type, TensorType) and _is_read(user.result, sources):
            return True
    return False


def _free_names(program: Program, weights: list[Value]) -> Iterator[str]:
    taken = set(program.inputs)
    for weight in weights:
        stem = f"{input_name(weight)}.folded"
        name, number = stem, 1
        while name in taken:
            number += 1
            name = f"{stem}{number}"
        taken.add(name)
        yield name
