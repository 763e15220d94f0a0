"""Cutting a few ops out of a functional program, as a program of their own: a step.

A step that is judged alone inherits no error, cannot be hidden by what follows, and is its own
blame. The values at which it starts are its leaves.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import attrs

from irtool.ir import Array, Builder, IRError, Operation, TensorType, Type, Value, VecType
from irtool.ir.autodiff.custom import parts
from irtool.ir.core.basis import basis
from irtool.ir.core.graph import defining_op
from irtool.ir.core.program import Program, input_name
from irtool.ir.core.regions import captured, enclosing, values_read
from irtool.ir.core.retyping import retype
from irtool.ir.core.traits import CustomGradient, UsesStack
from irtool.ir.core.types import Dims, tensors
from irtool.tools.check.engine.forms import is_cut
from irtool.tools.check.engine.values import Arrays

_SMALL_SIZES = (5, 6, 7, 8, 9)  # what larger sizes become, in turn


def signature(op: Operation) -> tuple[object, ...]:
    """What an op does, whatever its operands."""
    params: object = op.params
    if "place" in op.params:
        params = repr([item for item in op.params.items() if item[0] != "place"])
    return op.definition, params, is_cut(op), len(op.operands)


def data_read(op: Operation) -> list[Value]:
    """The values whose elements the op or its regions read."""
    return op.data_operands + captured(op) if op.regions else op.data_operands


def is_tensor_like(value: Value) -> bool:
    """Can it be a step's input or output? A stack or a tensor array cannot."""
    type = value.type
    elements = type.elements if isinstance(type, VecType) else (type,)
    return all(isinstance(element, TensorType) for element in elements)


def varying_values(program: Program, fixed: Collection[str] = ()) -> set[Value]:
    """Those whose elements depend on more than constants, shapes and the `fixed` inputs."""
    found: set[Value] = set(program.block.arguments)
    for op in program.walk():
        if op.definition.input_name:
            varies = input_name(op.result) not in fixed
        else:
            is_source = bool(op.regions) or op.has_own_effects
            varies = is_source or not found.isdisjoint(op.data_operands)
        if varies:
            found.update(op.defined_values)
    return found


@attrs.frozen(eq=False)
class Slice:
    """Some ops of a program, in its order, and the values that they read from the rest."""

    program: Program
    ops: list[Operation]
    leaves: list[Value]

    @classmethod
    def behind(
        cls, program: Program, roots: Iterable[Value], is_leaf: Callable[[Value], bool]
    ) -> "Slice":
        """The ops that compute `roots`, back to the leaves, the block arguments and the pops."""
        ops: set[Operation] = set()
        leaves: dict[Value, None] = {}
        pending = list(roots)[::-1]
        while pending:
            value = pending.pop()
            op = value.op
            if op in ops or value in leaves:
                continue
            if op is None or (is_tensor_like(value) and (is_leaf(value) or _is_popped(value))):
                leaves[value] = None
                continue
            for taken in _with_stack_users(op):
                ops.add(taken)
                pending += reversed(values_read(taken))
        outermost = (op for op in ops if ops.isdisjoint(list(enclosing(op))[1:]))
        ordered = sorted(outermost, key=program.analysis(positions).__getitem__)
        return cls(program, ordered, [value for value in leaves if value.op not in ops])

    @classmethod
    def of_op(cls, program: Program, op: Operation, varying: Collection[Value]) -> "Slice":
        """The op with its constants and its vecs. A custom gradient takes the ops under it."""
        covered = _ops_under_rule(op) if op.definition.has(CustomGradient) else ()

        def is_leaf(value: Value) -> bool:
            maker = value.op
            if maker is op or maker is None or maker.combines or maker in covered:
                return False
            return value in varying or bool(maker.definition.input_name) or _reads_shapes(maker)

        return cls.behind(program, op.results, is_leaf)

    def walk(self) -> Iterator[Operation]:
        return (inner for op in self.ops for inner in op.walk())

    def structure(self, numbers: Mapping[Value, int], roots: Iterable[Value]) -> object:
        """Equal for slices that do the same. `numbers` are those of the leaves."""
        known: dict[Value | None, int] = {None: -1}
        known.update(numbers.items())
        start, described = max(known.values()) + 1, []
        for op in self.walk():
            for value in op.defined_values:
                known[value] = start = start + 1
            types = tuple([value.type for value in op.results])
            described.append((signature(op), types, *map(known.__getitem__, op.operands)))
        return (*described, *map(known.__getitem__, roots))

    def copied(self, program: Program, copies: dict[Value, Value], resized: bool = False) -> None:
        """Add the ops to a program. `copies` has the leaves, and gains the results."""
        for op in self.ops:
            if not op.results or not all(result in copies for result in op.results):
                copy = program.block.insert(op.clone(copies))
                if op.definition.input_name:
                    program.weights.update(self.program.weights.present([_name(op.result)]))
                elif resized:
                    _retype(copy)


def _ops_under_rule(op: Operation) -> set[Operation]:
    reached, found = set(parts(op).inputs), set()
    for earlier in itertools.takewhile(lambda each: each is not op, op.block or ()):
        if not reached.isdisjoint(values_read(earlier)) and reached.isdisjoint(earlier.results):
            reached.update(earlier.results)
            found.add(earlier)
    return found


def tapped_at(program: Program, values: Iterable[Value]) -> Operation | None:
    """The op after which a run has computed all these values."""
    ops = [value.op or next(iter(value.uses), None) for value in values]
    return max(filter(None, ops), key=program.analysis(positions).__getitem__, default=None)


def _name(value: Value) -> str:
    return input_name(value) or ""


def _retype(op: Operation) -> None:
    for inner in op.walk():
        for value in inner.defined_values:
            value.printed = None
    if op.regions:
        raise IRError("the types in a region are not inferred anew")
    retype(op)


def positions(program: Program) -> dict[Operation, int]:
    return {op: position for position, op in enumerate(program.walk())}


def position_of(program: Program, value: Value) -> int:
    op = defining_op(value)
    return -1 if op is None else program.analysis(positions)[op]


def _reads_shapes(op: Operation) -> bool:
    return len(op.data_operands) < sum(value is not None for value in op.operands)


def _is_popped(value: Value) -> bool:
    return value.op is not None and value.op.definition.has(UsesStack) and bool(value.op.operands)


def _with_stack_users(op: Operation) -> list[Operation]:
    """A stack cannot be an input. A step takes the op that makes it, and all that use it."""
    if op.operands or not op.definition.has(UsesStack):
        return [op]
    users = (user for result in op.results for user in result.uses)
    return [op, *(outer for user in users for outer in enclosing(user) if outer.block is op.block)]


def leaf_names(index: int, leaf: Value) -> list[str]:
    """The inputs that stand for a leaf: one for each part, if it is a vec."""
    if isinstance(leaf.type, VecType):
        return [f"x{index}.{part}" for part in range(len(leaf.type.elements))]
    return [f"x{index}"]


def with_leaves(
    leaves: Sequence[Value], sizes: Mapping[int, int]
) -> tuple[Program, dict[Value, Value]]:
    """A program that has just an input for each leaf, with some static sizes replaced."""
    program, copies = Program(), {}
    with Builder(program.block):
        for index, leaf in enumerate(leaves):
            if not is_tensor_like(leaf):
                raise IRError(f"{leaf} is {leaf.type}, which cannot be an input")
            named = zip(leaf_names(index, leaf), tensors(leaf.type))
            inputs = [program.add_input(name, _resized(type, sizes)) for name, type in named]
            copies[leaf] = basis().pack(inputs) if isinstance(leaf.type, VecType) else inputs[0]
    return program, copies


def _resized(type: TensorType, sizes: Mapping[int, int]) -> Type:
    return type.like(None if type.dims is None else resized(type.dims, sizes))


def resized(shape: Dims, sizes: Mapping[int, int]) -> Dims:
    return tuple(sizes.get(size, size) for size in shape)


def add_outputs(program: Program, values: Mapping[str, Value]) -> None:
    """A vec gives one output for each of its parts."""
    outputs: dict[str, Value] = {}
    with Builder(program.block):
        for name, value in values.items():
            if isinstance(value.type, VecType):
                outputs |= {f"{name}.{i}": part for i, part in enumerate(basis().unpack(value))}
            else:
                outputs[name] = value
    program.add_outputs(outputs)


def by_input(leaves: Sequence[Value], data: Mapping[Value, Any]) -> dict[str, Any]:
    """What `data` has for the leaves, under the names of their inputs."""
    found: dict[str, Any] = {}
    for index, leaf in enumerate(leaves):
        if leaf in data:
            each = data[leaf] if isinstance(leaf.type, VecType) else [data[leaf]]
            found.update(zip(leaf_names(index, leaf), each))
    return found


def smaller_sizes(
    shapes: Iterable[Dims], kept: Iterable[Array] = (), written: Iterable[float] = ()
) -> Iterator[dict[int, int]]:
    """Ways to make a step small, as a new size for each large one. The last changes nothing.

    The sizes of the `kept` arrays stay, and those that are `written` in the step, as a mean's
    divisor is. So do, at the second try, those that two leaves share.
    """
    fixed = {*written, *(size for array in kept for size in array.shape)}
    per_leaf = [{n for n in shape if n > _SMALL_SIZES[-1] and n not in fixed} for shape in shapes]
    large = set().union(*per_leaf)
    unshared = {size for size in large if sum(size in sizes for sizes in per_leaf) == 1}
    for chosen in (large, unshared) if unshared != large else (large,):
        if chosen:
            yield {n: _SMALL_SIZES[i % len(_SMALL_SIZES)] for i, n in enumerate(sorted(chosen))}
    yield {}


@attrs.frozen(slots=False, eq=False)
class OpStep:
    """One op of a program, as a step."""

    op: Operation
    slice: Slice

    @classmethod
    def of(cls, program: Program, op: Operation) -> "OpStep":
        return cls(op, Slice.of_op(program, op, program.analysis(varying_values)))

    @property
    def results(self) -> dict[str, Value]:
        """Those that mean something to the rest of the program."""
        return {
            result.result_name or f"out{result.index}": result
            for result in self.op.results
            if is_tensor_like(result) and not result.is_internal
        }

    @property
    def tap(self) -> tuple[Operation | None, list[Value]]:
        leaves = self.slice.leaves
        return tapped_at(self.slice.program, (*self.op.results, *leaves)), leaves

    @cached_property
    def key(self) -> object:
        leaves = self.slice.leaves
        numbers = {leaf: index for index, leaf in enumerate(leaves)}
        return (*(leaf.type for leaf in leaves), self.slice.structure(numbers, self.op.results))

    def program(self, sizes: Mapping[int, int] | None = None) -> Program:
        program, copies = with_leaves(self.slice.leaves, sizes or {})
        program.location = self.op.location or program.location
        self.slice.copied(program, copies, bool(sizes))
        add_outputs(program, {f"result {name}": copies[y] for name, y in self.results.items()})
        return program

    def inputs(self, data: Mapping[Value, Any]) -> Arrays:
        return by_input(self.slice.leaves, data)

    def operand_name(self, input: str) -> str:
        """The op's own name for one of the step's inputs."""
        for index, leaf in enumerate(self.slice.leaves):
            if input in leaf_names(index, leaf) and leaf in set(self.op.operands):
                position = next(i for i, value in enumerate(self.op.operands) if value is leaf)
                return self.op.definition.operand(position).name
        return input
