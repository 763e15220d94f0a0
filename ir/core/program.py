"""A whole program: its block, its named inputs and outputs, and the weights that came with it."""

import gc
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar, TypeVar

import numpy as np

from irtool.ir.core.basis import basis
from irtool.ir.core.builder import Builder
from irtool.ir.core.diagnostics import IRError, Location, nearest, whole_file
from irtool.ir.core.graph import Argument, Block, Operation, Value, alias_root, defining_op
from irtool.ir.core.opdef import active_builder
from irtool.ir.core.printer import kept_names, print_block
from irtool.ir.core.signature import Array
from irtool.ir.core.traits import MovesElements
from irtool.ir.core.types import DType, TensorType, Type, VecType
from irtool.ir.core.weights import Weights

T = TypeVar("T")

KEYWORD_PREFIX = "%kwarg_"
UPDATED = "@UPDATED"
STOP_GRADIENT = "stop_gradient"


class Program:
    """`str(program)` is its text."""

    renderer: ClassVar[Callable[["Program"], str] | None] = None  # draws it in a notebook
    # A program that means the same, and whose text says all of that.
    printable: ClassVar[Callable[["Program"], "Program"]] = lambda program: program

    def __init__(
        self,
        block: Block | None = None,
        weights: Mapping[str, Array] | None = None,
        location: Location | None = None,
    ) -> None:
        self.block = Block() if block is None else block
        self._weights = Weights(weights)
        self.location = location or whole_file("<program>")
        self.renumbered = location is None  # whether `%N` no longer means the names in a file
        # The values of a layer's `training` for which it is right. None: only its ops can tell.
        self.modes: frozenset[bool] | None = None

    @property
    def weights(self) -> Weights:
        """Arrays by name, with their link to the tensors of the layer that was captured."""
        return self._weights

    @weights.setter
    def weights(self, arrays: Mapping[str, Array]) -> None:
        is_whole = isinstance(arrays, Weights)
        self._weights = Weights(arrays) if is_whole else self._weights.replaced_by(arrays)

    def __str__(self) -> str:
        with collector_paused():
            return print_block(Program.printable(self).block)

    def __repr__(self) -> str:
        return f"<Program {self.location}: {sum(1 for _ in self.walk())} ops>"

    def __deepcopy__(self, _: object) -> "Program":
        copy = self.clone()
        copy.weights = {name: array.copy() for name, array in self.weights.present().items()}
        return copy

    def _repr_html_(self) -> str | None:
        return Program.renderer(self) if Program.renderer else None

    def walk(self) -> Iterator[Operation]:
        """Every op in order, those in regions included. The loop may erase and replace ops."""
        return self.block.walk()

    def clone(self) -> "Program":
        with collector_paused():
            copy = Program(self.block.clone({}), self.weights, self.location)
        copy.renumbered, copy.modes = self.renumbered, self.modes
        return copy

    def analysis(self, compute: Callable[["Program"], T]) -> T:
        """`compute(self)`, remembered until the program changes."""
        if compute not in self.block.analyses:
            self.block.analyses[compute] = compute(self)
        result: T = self.block.analyses[compute]
        return result

    @property
    def inputs(self) -> dict[str, Value]:
        declared = [op.result for op in self.analysis(_interface_ops) if op.definition.input_name]
        found: dict[str, Value] = {}
        for value in [*self.block.arguments, *declared]:
            found.setdefault(input_name(value) or "", value)
        return found

    @property
    def outputs(self) -> dict[str, Value]:
        """The marked outputs or, if there are none, the tensors that nothing uses."""
        if marked := self._marked_outputs():
            return marked
        unused = self.analysis(Program._unused_values)
        return {f"out{index}": value for index, value in enumerate(unused)}

    def _marked_outputs(self) -> dict[str, Value]:
        marks = [op for op in self.analysis(_interface_ops) if op.definition.output_name]
        named = ((output_name(op) or "", op.operands[0]) for op in marks)
        return {name: value for name, value in named if value is not None}

    @property
    def marks_outputs(self) -> bool:
        return any(op.definition.output_name for op in self.analysis(_interface_ops))

    def _unused_values(self) -> list[Value]:
        roots: dict[Value, Value] = {}  # the first name of each tensor that has several
        unused: dict[Value, Value] = {}  # by that name, since a read under any name is a use
        internal: set[Value | None] = set()
        for op in self.block:
            for user in op.walk() if op.regions else (op,):
                for value in user.operands:
                    if value is not None:
                        unused.pop(roots.get(value, value), None)
            internal.update(_internal_results(op, internal))
            for result in op.results:
                if (source := result.alias_of) is not None:
                    roots[result] = roots.get(source, source)
                computed = result not in internal and not op.definition.input_name
                if computed and isinstance(result.type, TensorType):
                    unused[roots.get(result, result)] = result
        return list(unused.values())

    def add_input(self, name: str, type: Type, stop_gradient: bool = False) -> Value:
        """Add an input: ahead of where the builder stands, or else at the end."""
        with self._interface_builder():
            return basis().input(name, type, stop_gradient)

    def add_parameter(self, name: str, data: Array, stop_gradient: bool = False) -> Value:
        """Add an input that holds a weight, with a copy of `data` as its value."""
        if name in self.weights:
            raise IRError(f"there is already a weight named '{name}'", self.location)
        array = np.array(data)
        with self._interface_builder():
            type = TensorType(array.shape, DType[array.dtype.name])
            value = basis().parameter(name, type, stop_gradient)
        self.weights[name] = array
        return value

    def _interface_builder(self) -> Builder:
        """In the outermost block, at the last point that the current builder can see."""
        outer = active_builder.get()
        if outer is None or outer.block.outermost is not self.block:
            return Builder(self.block)
        block, position = outer.block, outer.position
        while block.parent and block.parent.block:
            block, position = block.parent.block, block.parent
        return Builder(block, position)

    def weight(self, value: Value) -> Array | None:
        """The data of an input that holds a weight, if it has any and nothing overwrites it."""
        name = input_name(value)
        return None if name is None or value.mutable else self.weights.get(name)

    def add_outputs(self, outputs: Mapping[str, Value]) -> None:
        """Append outputs. From then on, unused values are no longer outputs."""
        existing = self._marked_outputs()
        for position, (name, value) in enumerate(outputs.items(), len(existing)):
            if name in existing:
                raise IRError(f"there is already an output named '{name}'", self.location)
            with Builder(self.block, location=location_of(value)):
                basis().output(name, value, position)

    def mark_outputs(self) -> None:
        """Make implicit outputs explicit, so that they survive a transformation."""
        if not self.marks_outputs:
            self.add_outputs(self.outputs)

    def merge_repeated_inputs(self) -> None:
        """Two declarations of one name are one tensor, whose gradient must gather from both."""
        inputs = self.inputs
        for op in self.analysis(_interface_ops):
            if op.definition.input_name:
                first = inputs[input_name(op.result) or ""]
                if first is not op.result:
                    op.replace(first)

    def renumber(self) -> dict[str, str]:
        """Name the values as the printer would, unless they still have their names from a file.

        Gives the changes.
        """
        changes = {}
        if self.renumbered:
            for value, name in kept_names(self.block).items():
                if value.name not in (None, name):
                    changes[value.name] = name
                value.name = name
        self.renumbered = False
        return changes

    def find(self, references: Iterable[str], outputs_first: bool = False) -> dict[str, Value]:
        """The values that names of inputs and outputs, or `%N`, stand for."""
        known = self.inputs | self.outputs if outputs_first else self.outputs | self.inputs
        found = {}
        for reference in references:
            if reference in known:
                found[reference] = known[reference]
            elif reference.startswith("%"):
                found[reference] = self._numbered(reference)
            else:
                hint = nearest(reference, known)
                if "=" in reference:
                    hint = "a space separates a pass's options"
                raise IRError(f"no input or output is named '{reference}'", self.location, hint)
        return found

    def _numbered(self, reference: str) -> Value:
        self.renumber()
        for op in self.walk():
            for value in op.results:
                if value.name != reference:
                    continue
                if op.parent:
                    message = f"{reference} lives inside {op.parent.name}"
                    raise IRError(message, op.location, "use that op's result")
                marked = op.operands[0] if op.definition.output_name else None
                return value if marked is None else marked
        raise IRError(f"there is no value {reference}", self.location)


def require_program(given: object) -> None:
    """For the calls to which people first hand a layer, or the name of a file."""
    if not isinstance(given, Program):
        remedy = "irtool.capture makes one of a layer, and irtool.load reads one from a file"
        raise TypeError(f"expected a Program, not {type(given).__name__}: {remedy}")


def _interface_ops(program: Program) -> list[Operation]:
    return [op for op in program.block if op.definition.is_interface]


def _internal_results(op: Operation, internal: Container[Value | None]) -> Sequence[Value]:
    """The results that exist for the backward pass only. The parts of such a vec do too."""
    source = op.operands[0] if len(op.operands) == 1 else None
    if source is not None and source in internal and isinstance(source.type, VecType):
        return op.results if op.definition.has(MovesElements) else ()
    if not op.definition.internal:
        return ()
    return [result for result in op.results if result.is_internal]


def input_name(value: Value) -> str | None:
    if isinstance(value, Argument):
        return None if value.block.parent else (value.name or "").removeprefix(KEYWORD_PREFIX)
    key = value.op.definition.input_name if value.op else None
    return value.op.params[key] if value.op and key else None


def output_name(op: Operation) -> str | None:
    return op.params[op.definition.output_name] if op.definition.output_name else None


def stop_flag(value: Value | None) -> bool | None:
    """A result's `stop_gradient`, or None where the text gives none."""
    if value is None or value.op is None:
        return None
    flags = value.op.attributes.get(STOP_GRADIENT)
    if isinstance(flags, tuple) and value.index < len(flags):
        return bool(flags[value.index])
    return None


def location_of(value: Value) -> Location | None:
    op = defining_op(value)
    return op.location if op else None


def describe(value: Value, root: Value | None = None) -> str:
    """How a message refers to a tensor: by its name as an input, or else as in the file."""
    name = input_name(alias_root(value) if root is None else root)
    return repr(value) if name is None else f"{value!r} ('{name}')"


@contextmanager
def collector_paused() -> Iterator[None]:
    """Building IR makes many objects and little garbage, which the collector would only rescan."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
