"""Finding where a failure begins: in a list of passes, or in a list of ops."""

from bisect import bisect_left
from collections.abc import Callable

from irtool.ir import Operation, TensorType, Value
from irtool.ir.core.program import Program


def first_failing(count: int, fails: Callable[[int], bool]) -> int:
    """A position that fails while the one before it does not. The last of `count` is known to."""
    return bisect_left(range(count - 1), True, key=fails)


def failing_prefix(program: Program, fails: Callable[[Program], bool]) -> tuple[Program, Operation]:
    """The shortest beginning of a failing program that fails too, and the op with which it ends."""
    program = program.clone()
    program.mark_outputs()
    ends = [op for op in program.block if _computes(op) and any(map(_is_read_tensor, op.results))]
    if not ends:
        return program, list(program.block)[-1]
    position = first_failing(len(ends), lambda index: fails(_prefix(program, ends[index])))
    last = ends[position]
    return (program if last is ends[-1] else _prefix(program, last)), last


def _computes(op: Operation) -> bool:
    return bool(op.operands or op.regions) and not op.definition.output_name


def _is_read_tensor(value: Value) -> bool:
    return isinstance(value.type, TensorType) and bool(value.uses)


def _prefix(program: Program, last: Operation) -> Program:
    """The ops up to `last`. What they compute for the later ops becomes the outputs."""
    copy = program.clone()
    ops = list(copy.block)
    count = list(program.block).index(last) + 1
    results = [result for op in ops[:count] if _computes(op) for result in op.results]
    readers = {value: len(value.uses) for value in results if _is_read_tensor(value)}
    for op in reversed(ops[count:]):
        op.erase()
    live = [value for value, uses in readers.items() if len(value.uses) < uses]
    copy.add_outputs({f"cut@{index}": value for index, value in enumerate(live)})
    return copy
