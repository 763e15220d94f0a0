"""Taking programs out of a program: some of its ops, or the parts that a back end supports."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from irtool.dialects import builtin
from irtool.ir import IRError, Operation, TensorType, Value
from irtool.ir.core.printer import value_names
from irtool.ir.core.program import Program, input_name, location_of
from irtool.ir.core.regions import enclosing, values_read
from irtool.ir.ops.registry import qualified
from irtool.passes.manager import apply


class Part(NamedTuple):
    program: Program
    supported: bool


def extract(program: Program, ops: Iterable[Operation]) -> Program:
    """Some ops of one block as a program, with the constants and weights that they read.

    Its inputs are the other values that they read. Its outputs are the results that other ops use,
    or that nothing uses. Each is named as in `program`, or else as `%N`.
    """
    chosen = set(ops)
    blocks = {op.block for op in chosen}
    block = blocks.pop() if len(blocks) == 1 else None
    if block is None or block.outermost is not program.block:
        raise IRError("the ops to extract must stand in one block of the program", program.location)
    ordered = [op for op in block if op in chosen and not _is_boundary(op)]
    return _Extractor(program).extract(ordered, keep_unused=True)


def split(program: Program, supported: Collection[str] | Callable[[Operation], bool]) -> list[Part]:
    """As few parts as there can be, each of supported ops only or of unsupported ops only.

    Run in order, each on the inputs and on the outputs of earlier parts, they give the outputs of
    the program. It is functionalized first. Constants and vecs go with the ops that use them.
    """
    names = set() if callable(supported) else set(map(qualified, supported))
    accepts = supported if callable(supported) else lambda op: op.name in names
    program = apply(program, "functionalize,dce")
    schedules = [_stages(program, accepts, first) for first in (True, False)]
    stages = min(schedules, key=len)
    extractor = _Extractor(program)
    parts = [Part(extractor.extract(ops, keep_unused=False), kind) for kind, ops in stages]
    computed = {name for part in parts for name in part.program.outputs}
    if rest := {name: value for name, value in program.outputs.items() if name not in computed}:
        parts = parts or [Part(Program(), True)]
        extractor.pass_through(parts[-1].program, rest)
    return parts


def _is_boundary(op: Operation) -> bool:
    return op.definition.is_interface or op.definition.terminator


def _is_copied(op: Operation) -> bool:
    """Is it built again wherever it is needed? That goes for constants, and for making a vec."""
    if any(result.mutable for result in op.results):
        return False
    return op.definition is builtin.combine or not (op.operands or op.regions or op.has_effects)


def _takes_vec_apart(op: Operation) -> bool:
    return op.definition in (builtin.split, builtin.element)


def _stages(
    program: Program, accepts: Callable[[Operation], bool], first: bool
) -> list[tuple[bool, list[Operation]]]:
    """Stages alternate in kind, and each op joins the earliest one that it can."""
    level: dict[Operation | None, int] = defaultdict(int)
    stages: dict[int, list[Operation]] = defaultdict(list)
    last_effect = None
    for op in program.block:
        if _is_boundary(op):
            continue
        earliest = max((level[value.op] for value in values_read(op)), default=0)
        if op.has_effects:
            earliest, last_effect = max(earliest, level[last_effect]), op
        if _is_copied(op) or _takes_vec_apart(op):
            level[op] = earliest
        else:
            own = (inner for inner in op.walk() if not _is_plumbing(inner))
            is_first_kind = all(map(accepts, own)) == first
            level[op] = earliest + ((earliest % 2 == 0) != is_first_kind)
        if not _is_copied(op):
            stages[level[op]].append(op)
    return [((number % 2 == 0) == first, stages[number]) for number in sorted(stages)]


def _is_plumbing(op: Operation) -> bool:
    return _is_boundary(op) or _is_copied(op) or _takes_vec_apart(op)


class _Extractor:
    def __init__(self, source: Program) -> None:
        self.source = source
        outputs = {value: name for name, value in reversed(source.outputs.items())}
        inputs = {value: name for name, value in source.inputs.items()}
        taken = source.inputs.keys() | source.outputs.keys()
        self.names: dict[Value, str] = {}
        for value, name in value_names(source.block).items():
            while name in taken:
                name += "'"
            self.names[value] = inputs.get(value) or outputs.get(value) or name

    def extract(self, ops: list[Operation], keep_unused: bool) -> Program:
        part, mapping, chosen = Program(), dict[Value, Value](), set(ops)
        part.location.source.files += self.source.location.source.files  # for `save` to spare
        for op in ops:
            for value in values_read(op):
                self._provide(value, part, mapping)
            part.block.insert(op.clone(mapping))
        outputs = {}
        for op in ops:
            for value in op.results:
                visible = isinstance(value.type, TensorType) and not value.is_internal
                if (keep_unused and visible and not value.uses) or _escapes(value, chosen):
                    outputs[self._name(value)] = mapping[value]
        part.add_outputs(outputs)
        return part

    def pass_through(self, part: Program, outputs: Mapping[str, Value]) -> None:
        """Give a part the outputs that no op computes for them alone: inputs, say."""
        available = part.inputs | part.outputs
        named = {value: self.names[value] for value in outputs.values()}
        mapping = {value: available[name] for value, name in named.items() if name in available}
        for value in outputs.values():
            self._provide(value, part, mapping)
        part.add_outputs({name: mapping[value] for name, value in outputs.items()})

    def _provide(self, value: Value, part: Program, mapping: dict[Value, Value]) -> None:
        op, name = value.op, input_name(value)
        if value in mapping:
            return
        if op and (name is not None or _is_copied(op)):
            for operand in values_read(op):
                self._provide(operand, part, mapping)
            part.block.insert(op.clone(mapping))
        else:
            mapping[value] = part.add_input(self._name(value), value.type)
        if name is not None and name in self.source.weights:
            part.weights[name] = self.source.weights[name]

    def _name(self, value: Value) -> str:
        if not isinstance(value.type, TensorType):
            message = f"{value} is {value.type}, and only a tensor can pass between programs"
            raise IRError(message, location_of(value), "keep the ops that share it together")
        return self.names[value]


def _escapes(value: Value, chosen: set[Operation]) -> bool:
    """Does an op read it that is not chosen, and not inside one that is?"""
    for user in value.uses:
        if user.definition is builtin.combine and _is_copied(user):
            if _escapes(user.result, chosen):
                return True
        elif chosen.isdisjoint(enclosing(user)):
            return True
    return False
