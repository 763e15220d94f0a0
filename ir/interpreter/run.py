"""Running a program on a caller's arrays."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from irtool.ir.analysis.liveness import only_outputs
from irtool.ir.analysis.same_shape import symbolic_shape
from irtool.ir.core.basis import basis
from irtool.ir.core.builder import Builder
from irtool.ir.core.companions import agree_but_for_batch, companion
from irtool.ir.core.diagnostics import IRError, listing, nearest, warn
from irtool.ir.core.graph import Value, defining_block
from irtool.ir.core.limits import DEFAULT_LIMITS, Limits
from irtool.ir.core.program import Program, location_of
from irtool.ir.core.signature import Array
from irtool.ir.core.sizes import SymbolicSize, is_symbolic
from irtool.ir.core.types import COMPLEX, INTEGER, DType, TensorType, sizes_fit
from irtool.ir.interpreter.machine import Machine, Observer, donate
from irtool.ir.ops.kernels import meta_tensor

if TYPE_CHECKING:
    from irtool.ir.interpreter.plan import Plan


@attrs.frozen
class _Planner:
    """An analysis, so that a program is planned again only after it has changed."""

    wanted: frozenset[str] | None
    observed: bool

    def __call__(self, program: Program) -> tuple["Plan", dict[str, Value]]:
        # Imported here, so that a command which runs nothing starts no slower for it.
        from irtool.ir.interpreter.plan import Plan

        needed = program if self.wanted is None else only_outputs(program, self.wanted)
        return Plan(needed, self.observed), program.inputs


def run(
    program: Program,
    inputs: Mapping[str, Any] | None = None,
    *,
    outputs: Collection[str | Value] | None = None,
    seed: int = 0,
    limits: Limits = DEFAULT_LIMITS,
    observer: Observer | None = None,
) -> dict[Any, Array]:
    """The program's outputs by name, as arrays of their own. The caller's arrays are never written.

    With `outputs`, only those are computed, and only the inputs that they need must be given. Each
    is a name, or any value of the outermost block, which is then its key in the result.
    """
    if outputs is not None:
        if not outputs:
            return {}
        known = program.outputs
        if not all(isinstance(output, str) for output in outputs):
            copy, names = with_outputs(program, outputs)
            found = run(
                copy, inputs, outputs=names.values(), seed=seed, limits=limits, observer=observer
            )
            return {output: found[name] for output, name in names.items()}
        for name in outputs:
            if name not in known:
                hint = nearest(str(name), known)
                raise IRError(f"no output is named '{name}'", program.location, hint)
    wants_all = outputs is None or len(set(outputs)) == len(known)
    wanted = None if wants_all else frozenset(map(str, outputs or ()))
    plan, declared = program.analysis(_Planner(wanted, observer is not None))
    arrays = convert_inputs(program, declared, inputs or {})
    needed = [name for name, slot in plan.inputs.items() if slot in plan.needs]
    require_inputs(declared, [name for name in needed if name not in arrays])
    machine = Machine(plan.slots.copy(), seed, limits, observer)
    for name, array in arrays.items():
        machine.slots[plan.inputs[name]] = array
    execute(plan, machine)
    results = [machine.slots[slot] for slot in plan.outputs.values()]
    machine.slots.clear()
    found = {
        name: _detach(program, name, results, index, machine.donates)
        for index, name in enumerate(plan.outputs)
    }
    check_companions(declared, arrays, _omitted_outputs(program, arrays, found) | found)
    return found


def with_outputs(
    program: Program, wanted: Collection[str | Value]
) -> tuple[Program, dict[str | Value, str]]:
    """A copy in which each value is an output as soon as it is computed, and their names."""
    mapping: dict[Value, Value] = {}
    copy = Program(program.block.clone(mapping), program.weights, program.location)
    copy.mark_outputs()
    names: dict[str | Value, str] = {}
    for position, output in enumerate(dict.fromkeys(wanted), len(copy.outputs)):
        if isinstance(output, str):
            names[output] = output
            continue
        if defining_block(output) is not program.block:
            message = f"{output} is not a value of the program's outermost block"
            raise IRError(message, location_of(output), "take the result of the op around it")
        value, names[output] = mapping[output], f"<value {position}>"
        with Builder.after(value.op) if value.op else Builder(copy.block, copy.block.first):
            basis().output(names[output], value, position)
    return copy, names


def execute(plan: "Plan", machine: Machine) -> None:
    """Run a plan on a machine whose slots hold the inputs. Nothing about those is checked."""
    # NumPy slowly copies a broadcast operand whose rows are shorter than its buffer.
    size = np.setbufsize(1024)
    try:
        with np.errstate(all="ignore"):
            for action in plan.actions:
                action(machine)
    finally:
        np.setbufsize(size)


def _detach(program: Program, name: str, results: list[Any], index: int, donates: bool) -> Array:
    if not isinstance(results[index], np.ndarray):
        value = program.outputs[name]
        raise IRError(f"the output '{name}' is {value.type}, not a tensor", location_of(value))
    array: Array = results[index] if donates and donate(results, index) else results[index].copy()
    return array


def require_inputs(declared: Mapping[str, Value], missing: list[str]) -> None:
    if missing:
        first = declared[missing[0]]
        others = f", nor for {listing(repr(name) for name in missing[1:])}" if missing[1:] else ""
        hint = "give it with --input, --inputs or --params, or draw it with --random-inputs"
        message = f"there is no value for the input '{missing[0]}' ({first.type}){others}"
        raise IRError(message, location_of(first), hint)


def only_declared(
    program: Program, declared: Mapping[str, Value], inputs: Mapping[str, Any]
) -> dict[str, Any]:
    """The given inputs that the program has. It warns of the others."""
    if unknown := [name for name in inputs if name not in declared]:
        message = f"no input is named {listing(map(repr, unknown), 4)}, so that is not used"
        warn(message, program.location, nearest(str(unknown[0]), declared))
    return {name: data for name, data in inputs.items() if name in declared}


def convert_inputs(
    program: Program, declared: Mapping[str, Value], inputs: Mapping[str, Any]
) -> dict[str, Array]:
    """The program's weights and the given inputs, as read-only arrays of the declared types."""
    given = program.weights.present(declared) | only_declared(program, declared, inputs)
    return {name: _convert(name, data, declared[name]) for name, data in given.items()}


def _convert(name: str, data: Any, value: Value) -> Array:
    type = value.type

    def fault(message: str, hint: str | None = None) -> IRError:
        return IRError(f"the input '{name}' is {type}, but {message}", location_of(value), hint)

    if not isinstance(type, TensorType) or type.dtype is DType.Undefined:
        raise fault("only tensors can be given")
    try:
        array = np.asarray(data)
    except (ValueError, TypeError, OverflowError):
        raise fault("what was given is not a rectangular array") from None
    if not sizes_fit(array.shape, type.dims):
        raise fault(f"the given array has shape {list(array.shape)}")
    target = type.dtype.numpy
    if array.dtype != target:
        if type.dtype is DType.bfloat16 and array.dtype == "V2":  # how an .npy file holds bfloat16
            array = array.view(target)
        kind = "f" if array.dtype.name == "bfloat16" else array.dtype.kind
        kinds = _convertible_kinds(type.dtype)
        inexact = "f" in kinds
        is_literal = not isinstance(data, np.ndarray | np.generic)
        # Python's [] has no dtype of its own, and its 1 may well mean 1.0.
        adapts = is_literal and (array.size == 0 or (kind in "iu" and inexact))
        if kind not in kinds and not adapts:
            hint = "convert it yourself, if that is what you mean"
            raise fault(f"the given array is {array.dtype}", hint)
        with np.errstate(all="ignore"):
            converted = array.astype(target)
            lost = np.isfinite(converted) != np.isfinite(array) if inexact else converted != array
        if lost.any():
            raise fault(f"the given value {array[lost].flat[0]} does not fit in {type.dtype}")
        array = converted
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view


def _convertible_kinds(dtype: DType) -> str:
    """The kinds of NumPy dtype that an input of this dtype accepts."""
    if dtype is DType.bool:
        return "b"
    if dtype in INTEGER:
        return "iu"
    return "fc" if dtype in COMPLEX else "f"


def _omitted_outputs(
    program: Program, inputs: Mapping[str, Array], found: Mapping[str, Array]
) -> dict[str, Array]:
    """Shape-only arrays for seeded outputs that were not computed, where the shape is known."""
    seeds = filter(None, (companion(name) for name in inputs))
    names = [name for name, is_output in seeds if is_output and name not in found]
    outputs, omitted = program.outputs if names else {}, {}
    for name in names:
        output = outputs.get(name)
        if output is None or output.type.static or output.tensor.dims is None:
            continue
        shapes = {key: array.shape for key, array in inputs.items()}
        sizes = [n.at(shapes) if isinstance(n, SymbolicSize) else n for n in symbolic_shape(output)]
        if not any(map(is_symbolic, sizes)) and min(sizes, default=0) >= 0:
            omitted[name] = meta_tensor(tuple(sizes), output.dtype.numpy)
    return omitted


def check_companions(
    declared: Mapping[str, Value], inputs: Mapping[str, Array], outputs: Mapping[str, Array]
) -> None:
    """Sizes of -1 would let a misshapen seed broadcast without an error."""
    for name, array in inputs.items():
        key = None if declared[name].type.static else companion(name)
        if key is None:
            continue
        primal = (outputs if key.is_output else inputs).get(key.name)
        if primal is not None and not agree_but_for_batch(primal.shape, array.shape):
            given, expected = list(array.shape), list(primal.shape)
            message = f"the input '{name}' has shape {given}, but '{key.name}' has {expected}"
            raise IRError(message, location_of(declared[name]))
