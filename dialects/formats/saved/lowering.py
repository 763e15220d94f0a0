"""Restating a program in the terms that a saved model has, and that Paddle can run."""

from collections.abc import Sequence

from irtool.dialects import pd
from irtool.dialects.custom_gradient import remove_rules
from irtool.dialects.formats.saved.custom_gradients import store_rules
from irtool.dialects.formats.saved.encoding import PARAMETER, PARAMETER_NAME, is_set
from irtool.dialects.formats.saved.stacks import stacks_to_arrays
from irtool.dialects.formats.saved.weights import is_stored
from irtool.dialects.paddle.downgrades import replacement
from irtool.dialects.paddle.lowering_rules import LOWERINGS, REPAIRS
from irtool.dialects.paddle.versions import target_release
from irtool.ir.analysis.aliasing import Aliases
from irtool.ir.core.basis import basis
from irtool.ir.core.builder import Builder
from irtool.ir.core.diagnostics import IRError, remark
from irtool.ir.core.graph import Operation, Value, alias_root, defining_block
from irtool.ir.core.opdef import Function
from irtool.ir.core.program import STOP_GRADIENT, Program, input_name, stop_flag
from irtool.ir.core.traits import Elementwise, Loop
from irtool.ir.core.types import TensorType
from irtool.ir.ops.expansion import expand
from irtool.ir.ops.registry import lookup, registry


def lower(program: Program, repair: bool = True, keep_cuts: bool = True) -> None:
    """Mark the outputs, make each input one op, and leave only ops that Paddle has.

    With `repair`, what Paddle takes but gets wrong is restated too, and a remark says so.
    The writes must then be in order already: see `passes.ordered_writes`.
    `keep_cuts` is for a program that may yet be differentiated.
    """
    repairs: list[tuple[Operation, str]] = []
    program.mark_outputs()
    declare_inputs(program)
    _number_fetches(program)
    if keep_cuts:
        store_rules(program)
    else:
        remove_rules(program)
    stacks_to_arrays(program)
    pending, release = list(program.walk())[::-1], target_release()
    while pending:
        op = pending.pop()
        fault = REPAIRS.get(op.definition)
        if body := replacement(op, release, keep_digits=repair):
            pending += reversed(_expand(op, body))
        elif op.definition in LOWERINGS and (repair or fault is None):
            pending += reversed(_expand(op, LOWERINGS[op.definition]))
            if fault and op.block is None:
                repairs.append((op, fault))
    if repair:
        if not keep_cuts:
            for op in program.walk():
                if op.definition is pd.share_data:  # with no gradient to cut, it is just a copy
                    op.redefine(pd.assign)
        fault = "Paddle reuses the memory of one name while the other is still needed"
        repairs += [(op, fault) for op in _share_copies(program)]
        fault = "Paddle frees or reuses its initial values, though other ops need them"
        repairs += [(op, fault) for op in _copy_initial_values(program)]
        fault = "Paddle gives both results one memory, and reuses it"
        repairs += [(op, fault) for op in _copy_repeated_yields(program)]
        fault = "Paddle may run it in place, and overwrite an operand that it has yet to read"
        repairs += [(op, fault) for op in _copy_repeated_operands(program)]
    first_of_each_kind = {(op.name, fault): op for op, fault in reversed(repairs)}
    for (_, fault), op in first_of_each_kind.items():
        remark(f"{op.name} was repaired for Paddle: {fault}", op.location)


def _number_fetches(program: Program) -> None:
    """Paddle gives a tensor for each `col` up to the largest, and an empty one in a gap."""
    fetches = [op for op in program.block if op.definition is pd.fetch]
    if sorted(op.params["col"] for op in fetches) != list(range(len(fetches))):
        for position, op in enumerate(fetches):
            op.set_attribute("col", position)


def _copy_initial_values(program: Program) -> list[Operation]:
    """A loop may overwrite its operands, so it gets a copy of each that it does not have to itself.

    Gives the loops that got one.
    """
    changed = []
    for op in [op for op in program.walk() if op.definition.has(Loop)]:
        for index, value in enumerate(op.operands):
            if value is not None and isinstance(value.type, TensorType) and _is_shared(value, op):
                _read_copy(op, index, value)
                changed.append(op)
    return changed


def _is_shared(value: Value, loop: Operation) -> bool:
    """With the caller, a later trip of an outer loop, or an op that need not have run by then."""
    if value.mutable or input_name(value) is not None or defining_block(value) is not loop.block:
        return True
    earlier = {operand.op for operand in loop.operands if operand is not None}
    return loop.operands.count(value) > 1 or not earlier.issuperset(set(value.users) - {loop})


def _copy_repeated_yields(program: Program) -> list[Operation]:
    changed = []
    for op in [op for op in program.walk() if op.definition.terminator]:
        seen: set[Value] = set()
        for index, value in enumerate(op.operands):
            if value is not None and isinstance(value.type, TensorType):
                if value in seen and value.type.differentiable:
                    _read_copy(op, index, value)
                    changed.append(op)
                seen.add(value)
    return changed


def _copy_repeated_operands(program: Program) -> list[Operation]:
    """As in `index_add(x, index, x)`. An elementwise op reads each element before it writes it."""
    changed = []
    for op in program.walk():
        first, *others = op.operands or [None]
        if first is None or first not in others or not isinstance(first.type, TensorType):
            continue
        definition = op.definition.out_of_place
        if registry.get(definition.name + "_") and not definition.has(Elementwise):
            for index, value in enumerate(others, 1):
                if value is first:
                    _read_copy(op, index, first)
            changed.append(op)
    return changed


def _read_copy(op: Operation, index: int, value: Value) -> None:
    """The copy has the flag of its source, so that no cut moves."""
    with Builder.before(op):
        op.set_operand(index, copy := pd.assign(value))
    if copy.op and (flag := stop_flag(value)) is not None:
        copy.op.set_attribute(STOP_GRADIENT, (flag,))


def _share_copies(program: Program) -> list[Operation]:
    """Where nothing writes it later, share a copy of a tensor that is read again.

    Gives the ops that now do.
    """
    order = {op: index for index, op in enumerate(program.walk())}
    shares = [op for op in order if op.definition.out_of_place is pd.share_data]
    if not shares:
        return []
    aliases, copied = program.analysis(Aliases), []
    for op in shares:
        source = op.operands[0]
        if source is None or not isinstance(source.type, TensorType):
            continue
        is_outer = defining_block(source) is not op.block  # a loop reads it at each trip
        if op.definition is pd.share_data:
            is_needed = is_outer or source.mutable or source.use_count > 1
        else:
            writes = aliases.writes(source)
            is_final = not writes or (order[writes[-1].op] < order[op] and op.parent is None)
            is_needed = is_final and (is_outer or any(order[u] > order[op] for u in source.uses))
        if is_needed:
            copied.append((op, source))
    for op, source in copied:
        _read_copy(op, 0, source)
    return [op for op, _ in copied]


def declare_inputs(program: Program) -> None:
    block = program.block
    with Builder(block, block.first, program.location):
        for argument in block.arguments:
            stop = is_set(argument.attributes.get(STOP_GRADIENT))
            argument.replace_uses(basis().input(input_name(argument) or "", argument.type, stop))
    block.arguments = []
    program.merge_repeated_inputs()
    for name, value in program.inputs.items():
        if name in program.weights and not is_stored(value):
            _make_parameter(name, value)


def _make_parameter(name: str, value: Value) -> None:
    assert value.op is not None
    attributes = {
        PARAMETER_NAME: name,
        STOP_GRADIENT: value.op.attributes.get(STOP_GRADIENT, (False,)),
    }
    with Builder.before(value.op) as builder:
        parameter = builder.create(lookup(PARAMETER), [], attributes, types=[value.type])
        value.op.replace(parameter.results)


def _expand(op: Operation, body: Function) -> list[Operation]:
    """Build `body` in the op's place, and give the new ops that may need lowering."""
    used = tuple([want and bool(result.uses) for result, want in zip(op.results, op.wanted)])
    wanted = used if any(used) else op.wanted
    with Builder.before(op) as builder:
        try:
            results = expand(op.definition, op.operands, op.params, wanted, body)
        except IRError as error:
            raise op.blame(error) from error.__cause__
    made = builder.created
    if len(made) == 1 and _covers(op, made[0]):  # Paddle takes this use as it is
        made[0].erase()
        return []
    for old, new in zip(op.results, results):
        target = old.alias_of
        if new is not None and target is not None and alias_root(new) is not alias_root(target):
            raise op.error("its lowering does not write the operand that it overwrites")
    if STOP_GRADIENT in op.attributes:
        _pass_on_flags(op, made, results)
    op.replace(results)
    return [new for new in made if new.definition is not op.definition]


def _covers(op: Operation, new: Operation) -> bool:
    same = (op.definition, op.operands, op.params) == (new.definition, new.operands, new.params)
    return same and all(has or not needs for has, needs in zip(op.wanted, new.wanted))


def _pass_on_flags(
    op: Operation, made: Sequence[Operation], results: Sequence[Value | None]
) -> None:
    """Flags that cut the gradient where the op's did, and nowhere else."""
    stopped = not any(stop_flag(value) is False for value in op.operands)
    final = {new: bool(stop_flag(old)) for old, new in zip(op.results, results)}
    for new in made:
        new.set_attribute(
            STOP_GRADIENT, tuple([final.get(result, stopped) for result in new.results])
        )
