"""Restating a program in the terms that a saved model has, and that Paddle can run."""

from collections import ChainMap, defaultdict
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
from irtool.dialects.pd_op.program.interface import detaches
from irtool.ir.analysis.aliasing import Aliases
from irtool.ir.core.basis import basis
from irtool.ir.core.builder import Builder
from irtool.ir.core.diagnostics import IRError, remark
from irtool.ir.core.graph import Block, Operation, Value, alias_root, defining_block
from irtool.ir.core.opdef import Function
from irtool.ir.core.program import STOP_GRADIENT, Program, input_name, stop_flag
from irtool.ir.core.traits import Loop
from irtool.ir.core.types import TensorType
from irtool.ir.ops.expansion import expand
from irtool.ir.ops.registry import lookup


class LostCutError(IRError):
    """Ordering the writes for Paddle would move a cut of the gradient. It goes with the writes."""


def lower(program: Program, repair: bool = True, keep_cuts: bool = True) -> None:
    """Mark the outputs, make each input one op, and leave only ops that Paddle has.

    With `repair`, what Paddle takes but gets wrong is restated too, and a remark says so.
    `keep_cuts` is for a program that may yet be differentiated.
    """
    repairs: list[tuple[Operation, str]] = []
    program.mark_outputs()
    declare_inputs(program)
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
        late = _drop_second_names(program, keep_cuts)
        late += _read_newest_names(program.block, {}, ChainMap(), keep_cuts)
        repairs += [(op, "Paddle may not order a read and a write under two names") for op in late]
        if not keep_cuts:
            for op in program.walk():
                if op.definition is pd.share_data:  # with no gradient to cut, it is just a copy
                    op.redefine(pd.assign)
        fault = "Paddle reuses the memory of one name while the other is still needed"
        repairs += [(op, fault) for op in _share_copies(program)]
        fault = "Paddle frees or reuses its initial values, though other ops need them"
        repairs += [(op, fault) for op in _copy_initial_values(program, not keep_cuts)]
        fault = "Paddle gives both results one memory, and reuses it"
        repairs += [(op, fault) for op in _copy_repeated_yields(program)]
    first_of_each_kind = {(op.name, fault): op for op, fault in reversed(repairs)}
    for (_, fault), op in first_of_each_kind.items():
        remark(f"{op.name} was repaired for Paddle: {fault}", op.location)


def lowered_copy(program: Program) -> Program:
    lower(copy := program.clone())
    return copy


def _copy_initial_values(program: Program, if_read_later: bool) -> list[Operation]:
    """Give each loop its own copy of what is written, or what it carries twice.

    With `if_read_later`, also of what is read after it starts. Gives the loops that got one.
    """
    order = {op: index for index, op in enumerate(program.walk())}
    changed = []
    for op in [op for op in order if op.definition.has(Loop)]:
        last = {value: index for index, value in enumerate(op.operands)}
        for index, value in enumerate(op.operands):  # it overwrites its condition too
            if value is None or not isinstance(value.type, TensorType):
                continue
            is_shared = value.mutable or last[value] != index
            is_read = if_read_later and any(order.get(user, -1) > order[op] for user in value.uses)
            if is_read or (is_shared and value.type.differentiable):
                _read_copy(op, index, value)
                changed.append(op)
    return changed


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


def _read_copy(op: Operation, index: int, value: Value) -> None:
    """The copy has the flag of its source, so that no cut moves."""
    with Builder.before(op):
        op.set_operand(index, copy := pd.assign(value))
    if copy.op and (flag := stop_flag(value)) is not None:
        copy.op.set_attribute(STOP_GRADIENT, (flag,))


def _drop_second_names(program: Program, keep_cuts: bool) -> list[Operation]:
    """Remove each `share_data_` across which Paddle would have to order a write and a read.

    Its executor takes the operand and the result for two tensors. Gives the ops that were removed.
    """
    ops = list(program.walk())
    shares = [op for op in ops if op.definition is pd.share_data_]
    if not shares:
        return []
    aliases, order = program.analysis(Aliases), {op: index for index, op in enumerate(ops)}
    first_name: dict[Value, Value] = {}  # of the tensor as Paddle sees it
    users: dict[Value, list[Operation]] = defaultdict(list)
    for op in ops:
        for value in op.operands:
            if value is not None:
                users[first_name.get(value, value)].append(op)
        for result in op.results:
            if op.write_count and (source := result.alias_of) is not None:
                first_name[result] = first_name.get(source, source)
    unordered = []
    for op in shares:
        source = op.operands[0]
        assert source is not None
        writes = aliases.writes(source)
        if not writes or (order[writes[-1].op] < order[op] and op.parent is None):
            continue
        others = users[first_name.get(source, source)]
        if all(user is op or (user.write_count and order[user] < order[op]) for user in others):
            continue
        moves_cut = any(_moves_cut(user, op.result, source) for user in op.result.uses)
        if keep_cuts and (moves_cut or (detaches(op) and source.type.differentiable)):
            raise _lost_cut(op)
        unordered.append(op)
    for op in unordered:
        op.replace(op.operands)
    return unordered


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


def _read_newest_names(
    block: Block, first: dict[Value, Value], newest: ChainMap[Value, Value], keep_cuts: bool
) -> list[Operation]:
    """Paddle orders a read after a write only if it names the write's operand or result.

    Gives the ops that now read another name.
    """
    renamed = []
    for op in block:
        for index, value in enumerate(op.operands):
            last = None if value is None else newest.get(first.get(value, value))
            if last is not None and value is not last and not _is_tracked(value, last):
                if keep_cuts and _moves_cut(op, value, last):
                    raise _lost_cut(op)
                op.set_operand(index, last)
                renamed.append(op)
        for region in op.regions:
            renamed += _read_newest_names(region, first, newest.new_child(), keep_cuts)
        for result in op.results:
            if (source := result.alias_of) is not None and op.write_count:
                first[result] = first.get(source, source)
                newest[first[result]] = result
    return renamed


def _is_tracked(name: Value | None, written: Value) -> bool:
    """Does Paddle know this older name for the tensor? It reuses the target of `assign_out_`."""
    return name is written.alias_of and not (written.op and written.op.definition is pd.assign_out_)


def _moves_cut(user: Operation, old: Value | None, new: Value) -> bool:
    """A true flag cuts only after a false one, so another operand can make or lose a cut."""
    if not new.type.differentiable or stop_flag(old) == stop_flag(new):
        return False
    return bool(user.regions) or user.definition.terminator or any(map(stop_flag, user.results))


def _lost_cut(op: Operation) -> LostCutError:
    message = f"{op.name}: ordering this among the writes, as Paddle needs, would move a cut"
    return LostCutError(message, op.location, "--pass=functionalize removes the writes")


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
