"""Mending what Paddle's translator makes of a model of Paddle 2."""

from irtool.dialects import cf, pd
from irtool.dialects.paddle.placeholders import holds_no_value, zeros_attributes
from irtool.dialects.pd_op.program.control import if_
from irtool.ir import Block, DType, Operation, TensorType, Value
from irtool.ir.core.program import STOP_GRADIENT, Program
from irtool.ir.core.regions import link_to, links
from irtool.ir.core.traits import ControlFlow, Loop
from irtool.ir.core.types import UNTYPED


def mend_translation(program: Program) -> None:
    """This runs before types are inferred."""
    for op in program.walk():
        if op.name == "pd_op.select_input" and len(op.operands) == 3:
            _select_by_branch(op)
        elif op.definition is pd.share_data_:  # `detach`, whose flag the file does not keep
            op.set_attribute(STOP_GRADIENT, (True,))
    _type_placeholders(program.block)
    for op in program.walk():
        # Paddle 2 has a block for each side of a branch, and the translator makes up the other.
        op.attributes = {key: x for key, x in op.attributes.items() if key != "fake_false_branch"}
        for value in op.defined_values:
            value.printed = None  # these are guesses of a Paddle that may have had no rank 0


def complete_results(program: Program) -> None:
    """A model for inference leaves out results that a gradient needs, such as a dropout's mask."""
    for op in program.walk():
        if op.definition.known and not all(op.wanted):
            types = op.definition.result_types(op.params, op.operands, None)
            for result, type, is_there in zip(op.results, types, op.wanted):
                if not is_there:
                    result.type = type
    program.block.changed()


def _select_by_branch(op: Operation) -> None:
    """`select_input` gives the operand that its mask counts to, which a branch does too."""
    assert op.block is not None
    mask, *choices = op.operands
    regions = [Block(), Block()]
    for region, choice in zip(regions, reversed(choices)):
        region.insert(Operation(cf.yield_, [choice], {}, [], (), op.location))
    condition = Operation(pd.cast, [mask], {"dtype": DType.bool}, [UNTYPED], (), op.location)
    branch = Operation(if_, condition.results, {}, [op.result.type], regions, op.location)
    op.block.insert(condition, op)
    op.replace(op.block.insert(branch, op).results)


def _type_placeholders(block: Block) -> None:
    for op in block:
        for region in op.regions:
            _type_placeholders(region)
        if op.definition.has(ControlFlow):
            _pass_zeros(op)


def _pass_zeros(op: Operation) -> None:
    """Where a variable has no value yet, pass zeros of the type that it gets on the other path."""
    for link in links(op):
        defined = [_origin(value) for value in link.sources if not _is_placeholder(value)]
        if not defined or not isinstance(type := defined[0].type, TensorType):
            continue
        for user, index in link.positions:
            if _is_placeholder(user.operands[index]) and user.block is not None:
                zeros = Operation(pd.full, [], zeros_attributes(type), [type], (), op.location)
                user.set_operand(index, user.block.insert(zeros, user).result)
        for target in link.targets:
            target.type = type


def _origin(value: Value) -> Value:
    """What it is a copy of."""
    while (op := value.op) and op.definition in (pd.assign, pd.assign_out_):
        source = op.operands[0]
        assert source is not None
        value = source
    return value


def _is_placeholder(value: Value | None) -> bool:
    if value is None or (op := (value := _origin(value)).op) is None:
        return False
    if op.definition.has(ControlFlow) and not op.definition.has(Loop):
        return "fake_false_branch" in op.attributes and _is_placeholder(link_to(value).sources[0])
    return holds_no_value(op)
