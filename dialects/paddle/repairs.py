"""Putting back what Paddle leaves out of its backward programs.

The repair runs on a block as it was read, before types are inferred.
"""

from collections import defaultdict
from itertools import pairwise

from irtool.dialects import pd
from irtool.ir import Block, Operation, Type
from irtool.ir.core.program import stop_flag


def bound_set_value_gradients(block: Block) -> None:
    """Give each `set_value_grad` the window of its forward op, where it is certain which that is.

    Its only operand is the cotangent. So the ops of one type are paired in reverse order, if each
    depends on the one before it. Otherwise they stay unknown ops.
    """
    forward: dict[Type, list[Operation]] = defaultdict(list)
    backward: dict[Type, list[Operation]] = defaultdict(list)
    for op in block:
        if len(op.results) != 1:
            continue
        if op.name in ("pd_op.set_value", "pd_op.set_value_") and not stop_flag(op.result):
            forward[op.result.type].append(op)
        elif op.name == "pd_op.set_value_grad" and len(op.operands) == 1:
            backward[op.result.type].append(op)
    if not backward:
        return
    places = {op: place for place, op in enumerate(block)}
    for type, gradients in backward.items():
        writes = forward[type]
        if len(writes) != len(gradients) or places[writes[-1]] > places[gradients[0]]:
            continue
        links = (*pairwise(writes), *pairwise(gradients))
        if all(_depends(later, earlier, places) for earlier, later in links):
            for write, gradient in zip(reversed(writes), gradients):
                _give_window(gradient, write)


def _depends(later: Operation, earlier: Operation, places: dict[Operation, int]) -> bool:
    pending, seen = [later], {later}
    while pending:
        for value in pending.pop().operands:
            source = None if value is None else value.op
            if source and source not in seen and places.get(source, -1) >= places[earlier]:
                seen.add(source)
                pending.append(source)
    return earlier in seen


def _give_window(gradient: Operation, write: Operation) -> None:
    gradient.redefine(pd.set_value_window_grad)
    gradient.set_operands([gradient.operands[0], *write.operands[1:]])
    for name in write.attributes.keys() & {"axes", "decrease_axes", "none_axes"}:
        gradient.set_attribute(name, write.attributes[name])
