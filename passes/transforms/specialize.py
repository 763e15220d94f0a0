"""The passes `specialize` and `infer-types`."""

from collections.abc import Iterator, Mapping

from irtool.dialects import cf
from irtool.ir import Dims, IRError, TensorType, Value
from irtool.ir.analysis.same_shape import symbolic_shape
from irtool.ir.core.companions import agree_but_for_batch, companion
from irtool.ir.core.diagnostics import UsageError, handling, nearest
from irtool.ir.core.limits import MAX_RANK
from irtool.ir.core.program import Program, location_of
from irtool.ir.core.regions import joined
from irtool.ir.core.retyping import infer_types
from irtool.ir.core.sizes import is_symbolic
from irtool.ir.core.traits import Loop
from irtool.ir.core.types import UNTYPED, sizes_fit, tensors
from irtool.passes.pipeline import Names, define_pass
from irtool.passes.transforms.canonicalize import canonicalize

_MAX_ROUNDS = 8  # each takes new sizes through one more stack or seed


@define_pass("infer-types")
def replace_types(program: Program) -> None:
    """Replace the types written in the file with the inferred ones."""
    _infer_again(program)


@define_pass("specialize")
def specialize(program: Program, *, to: Names = ()) -> None:
    """Fix the sizes of inputs, and fold what follows from them. Seeds and tangents follow too.

    to: shapes, as in x:2x3,y:4; a size of -1 is left as it is
    """
    if not to:
        raise UsageError("specialize needs shapes", hint="write specialize{to=x:2x3,y:4}")
    shapes = dict(map(parse_shape, to))
    if len(shapes) < len(to):
        raise UsageError("specialize has two shapes for one input")
    fix_sizes(program, shapes)
    for _ in range(_MAX_ROUNDS):
        canonicalize(program)
        if not _infer_again(program):
            break


def parse_shape(word: str, separator: str = ":") -> tuple[str, Dims]:
    """A name and a shape, from a word such as `x:2x3`."""
    name, found, text = word.rpartition(separator)
    sizes = text.split("x") if text else []
    valid = all(size == "-1" or (size.isdecimal() and len(size) < 19) for size in sizes)
    if not (found and valid and len(sizes) <= MAX_RANK):
        raise UsageError(f"'{word}' is not a name and a shape", hint=f"write x{separator}2x3")
    return name, tuple(map(int, sizes))


def fix_sizes(program: Program, shapes: Mapping[str, Dims]) -> None:
    """Give inputs more precise shapes, and all values the types that follow."""
    program.merge_repeated_inputs()
    inputs = program.inputs
    for name, shape in shapes.items():
        if name not in inputs:
            raise IRError(f"no input is named '{name}'", program.location, nearest(name, inputs))
        narrow_input(name, inputs[name], shape)
    for _ in range(_MAX_ROUNDS):
        _infer_again(program)
        following = dict(_companion_shapes(inputs))
        if not following:
            break
        for name, shape in following.items():
            narrow_input(name, inputs[name], shape)
    _check_companions(program)


def narrow_input(name: str, value: Value, shape: Dims) -> None:
    """Fix sizes of one input. The types of other values stay valid, and are left as they are."""
    old = value.type
    if not (isinstance(old, TensorType) and sizes_fit(old.dims, shape)):
        message = f"the input '{name}' is {old}, so it cannot have the shape {list(shape)}"
        raise IRError(message, location_of(value))
    shape = tuple(map(max, old.dims or shape, shape))
    value.type, value.printed = TensorType(shape, old.dtype, old.placement), None
    if value.op and any(spec.name == "shape" for spec in value.op.definition.attributes):
        value.op.set_attribute("shape", shape)


def _companion_shapes(inputs: Mapping[str, Value]) -> Iterator[tuple[str, Dims]]:
    """The seeds and tangents of which more is known than their types say."""
    for name, value in inputs.items():
        if companion(name) and isinstance(value.type, TensorType) and value.type.dims:
            shape = tuple(-1 if is_symbolic(n) else n for n in symbolic_shape(value))
            if shape != value.shape:
                yield name, shape


def _check_companions(program: Program) -> None:
    """A run compares a seed with its output only while the seed has a size of -1."""
    inputs, outputs = program.inputs, program.outputs
    for name, value in inputs.items():
        primal_name, is_output = companion(name) or ("", False)
        primal = (outputs if is_output else inputs).get(primal_name, value)
        for own, other in zip(tensors(value.type), tensors(primal.type)):
            if not agree_but_for_batch(own.dims, other.dims):
                message = f"the input '{name}' would be {own}, but '{primal_name}' is {other}"
                raise IRError(message, location_of(value))


def _values(program: Program) -> Iterator[Value]:
    yield from program.block.arguments
    for op in program.walk():
        yield from op.defined_values


def _infer_again(program: Program) -> bool:
    """Give each value the most precise type that inference finds. Has any changed?"""
    before = [value.type for value in _values(program)]
    for value in _values(program):
        value.printed = None
    for _ in range(_MAX_ROUNDS):
        for op in program.walk():
            if op.definition.has(Loop):
                for argument in op.regions[0].arguments:
                    argument.type = UNTYPED  # inference only widens these
        program.block.value_analyses.clear()
        with handling(lambda _: None):  # the reader has given these warnings
            infer_types(program)
        if not _narrow_popped(program):
            break
    program.block.value_analyses.clear()
    program.block.changed()
    return before != [value.type for value in _values(program)]


def _narrow_popped(program: Program) -> bool:
    """What is popped from a stack has the type of what was pushed."""
    changed = False
    for op in program.walk():
        pushed = cf.pushed(op) if op.definition is cf.tuple_pop else []
        for result, sources in zip(op.results, pushed):
            type = joined(sources)
            if type and type.plain is not result.type.plain and not result.type.static:
                result.type, changed = type, True
    return changed
