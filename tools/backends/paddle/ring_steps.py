"""Cutting a rank's program where it uses a ring that Paddle's executor cannot.

On the CPU, the executor runs every collective op of a process on the first ring that it meets,
whatever their `ring_id`, and says nothing. So it gets only those of ring 0. The others are calls of
Paddle's process groups, between parts of the program. Steps pass tensors on by name.
"""

from irtool.dialects import pd
from irtool.dialects.formats.saved.writer import to_json
from irtool.dialects.pd_op.collective.communicator import is_collective
from irtool.ir import Builder, Operation
from irtool.ir.core.program import Program
from irtool.passes.subprograms import split
from irtool.tools.backends.paddle.rank_calls import Step


def steps_of(program: Program) -> list[Step]:
    steps: list[Step] = []
    for part, is_for_executor in _parts(program):
        if is_for_executor:
            writes = list(part.outputs) if part.marks_outputs else []
            steps.append({"program": to_json(part), "reads": list(part.inputs), "writes": writes})
        else:
            steps += _calls(part)
    return steps


def _is_call(op: Operation) -> bool:
    return is_collective(op) and op.params["ring_id"] != 0


def _parts(program: Program) -> list[tuple[Program, bool]]:
    calls = list(filter(_is_call, program.walk()))
    if not calls:
        return [(program, True)]
    for op in calls:  # so that no constant, and no output of the program, is in a part of calls
        with Builder.before(op):
            op.set_operand(0, pd.assign(op.operands[0]))
        with Builder.after(op):
            copy = pd.assign(op.result)
        op.result.replace_uses(copy, but=copy.op)
    return list(split(program, lambda op: not _is_call(op)))


def _calls(part: Program) -> list[Step]:
    names = {value: name for name, value in (part.inputs | part.outputs).items()}
    return [
        {
            "call": op.name.removeprefix("pd_op."),
            "reads": [names[value] for value in op.operands if value is not None],
            "writes": [names[op.result]] if op.result in names else [],
            **op.params,
        }
        for op in filter(_is_call, part.block)
    ]
