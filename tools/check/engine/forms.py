"""The forms of a program that the judges work on."""

from collections.abc import Iterable
from random import Random
from typing import Any

import numpy as np

from irtool.dialects import pd
from irtool.dialects.pd_op.collective.communicator import is_collective
from irtool.dialects.pd_op.program.interface import detaches
from irtool.dialects.pd_op.shape.views import keeps_numbers, view_dtype
from irtool.dialects.pd_op.support.formulas import detach
from irtool.dialects.pd_op.support.linear_algebra import dagger
from irtool.ir import (
    FLOAT,
    Builder,
    DType,
    IRError,
    NotStaticError,
    Operation,
    TensorType,
    Type,
    Value,
    VecType,
)
from irtool.ir.analysis.liveness import without_unneeded_unknown_ops
from irtool.ir.core.diagnostics import handling
from irtool.ir.core.opdef import Function
from irtool.ir.core.program import STOP_GRADIENT, Program, stop_flag
from irtool.ir.core.seeds import declare_seed_types
from irtool.ir.core.traits import CountsBytes, Detaches
from irtool.ir.core.types import ArrayType
from irtool.ir.ops.registry import registry
from irtool.passes.checks.sampling import forward_definition
from irtool.passes.stop_gradient import make_cuts_explicit
from irtool.passes.transforms.decompose import body_of, expand_all
from irtool.passes.transforms.functionalize import remove_writes
from irtool.tools.check.engine.compare import is_short
from irtool.tools.check.engine.report import Finding, Report

_WIDE = dict.fromkeys(FLOAT, DType.float64) | {DType.complex64: DType.complex128}


def can_run(program: Program, report: Report, alone: bool = True) -> bool:
    """False if it needs unknown ops or, being `alone`, other ranks. The report then says which."""
    obstacles: dict[str, Finding] = {}
    for op in without_unneeded_unknown_ops(program).walk():
        if not op.definition.known:
            message = f"cannot run {op.name}: {op.definition.doc or 'irtool does not know it'}"
            hint = "`irtool ops` lists the known ops, and a plugin can add one (--load)"
        elif alone and is_collective(op):
            message = f"{op.name} needs the other ranks"
            hint = "`irtool diff SINGLE RANK0 RANK1 --partitioned` checks the programs of ranks"
        else:
            continue
        obstacles.setdefault(op.name, Finding.at(op, "unknown", "unknown-op", message, hint=hint))
    for finding in obstacles.values():
        report.add(finding)
    return not obstacles


def draws_otherwise(programs: Iterable[Program], where: str, report: Report) -> bool:
    """True if an op draws random numbers, which are others `where`. The report then says so."""
    draw = next((op for program in programs for op in program.walk() if op.is_random), None)
    if draw:
        message = f"{draw.name} draws other numbers {where}, so the outputs were not compared"
        hint = "a model in eval mode draws none for its dropout"
        report.add(Finding.at(draw, "unknown", "random", message, hint=hint))
    return draw is not None


def functional(program: Program) -> Program:
    """A copy with no writes, in which each cut of the gradient is an op.

    What the program leaves in an input X is the output `X@UPDATED`.
    """
    copy = without_unneeded_unknown_ops(program).clone()
    copy.mark_outputs()
    declare_seed_types(copy)
    copy.merge_repeated_inputs()
    make_cuts_explicit(copy)
    remove_writes(copy)
    return copy


def is_cut(op: Operation) -> bool:
    return op.definition.has(Detaches) and detaches(op)


def without_cuts(program: Program) -> Program:
    """Differences cannot see a cut, so they are compared with the derivative that ignores it.

    A flag that only repeats those of the inputs goes too, since in a step it would be a cut.
    """
    copy = program.clone()
    for op in copy.walk():
        is_flagged = op.operands and any(map(stop_flag, op.results))
        if is_flagged or is_cut(op):
            op.set_attribute(STOP_GRADIENT, (False,) * len(op.results))
    return copy


def with_symmetric_gradient(x: Value) -> Value:
    """The same matrices, with a gradient that is spread evenly over both triangles."""
    mean = (x + dagger(x)) * 0.5
    return detach(x) + (mean - detach(mean))


def decomposed(program: Program) -> Program:
    """With the roundings inside its composites laid bare."""
    copy = program.clone()
    try:
        with handling(lambda _: None):
            expand_all(copy, lambda op: body_of(op.definition))
    except IRError:
        return program
    return copy


def with_constants_moved(program: Program, part: float, seed: int) -> Program:
    """A copy in which each float attribute that rounding may have changed moves by about `part`."""
    copy, random = program.clone(), Random(seed)

    def moved(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(moved, value))
        if not isinstance(value, float) or is_short(np.asarray(value)):
            return value
        return value * (1 + part * random.choice((-1, 1)) * random.uniform(1, 2))

    for op in copy.walk():
        for name, value in list(op.attributes.items()):
            if isinstance(value, float | tuple) and (changed := moved(value)) != value:
                op.set_attribute(name, changed)
    return copy


def with_plugins_expanded(program: Program) -> Program:
    """So that a cast shows which a plugin has written in a body, such as that of its `X_grad`."""

    def body(op: Operation) -> Function | None:
        return None if op.name in registry.index else body_of(op.definition)

    if not any(map(body, program.walk())):
        return program
    expanded = program.clone()
    expand_all(expanded, body, keep_rules=False)
    return expanded


def has_narrow_floats(program: Program) -> bool:
    """Constants do not count, since `in_float64` keeps theirs."""
    computed = (y for op in program.walk() if not _makes_numbers(op) for y in op.defined_values)
    return any(_widened(y.type) is not y.type for y in (*program.block.arguments, *computed))


def in_float64(program: Program) -> Program:
    """A functional program with every float a float64.

    Constants and random draws are still made in their own dtypes, so they keep their values.
    """
    wide = program.clone()
    expand_all(wide, _body_without_bytes)
    bit_readers = {op: dtype for op in wide.walk() if (dtype := _dtype_read_as_bits(op))}
    for argument in wide.block.arguments:
        argument.type, argument.printed = _widened(argument.type), None
    for op in wide.walk():
        if op not in bit_readers and not _makes_numbers(op):
            for name, attribute in op.attributes.items():
                if isinstance(attribute, DType) and attribute in _WIDE:
                    op.set_attribute(name, _WIDE[attribute])
        for value in op.defined_values:
            value.type, value.printed = _widened(value.type), None
    wide.block.value_analyses.clear()
    for op in wide.walk():
        if op in bit_readers:
            with Builder.before(op):
                op.set_operands([pd.cast(op.operands[0], dtype=bit_readers[op])])
        _cast_narrow_results(op)
    return wide


def _makes_numbers(op: Operation) -> bool:
    takes_numbers = op.operands or op.definition.input_name or op.has_own_effects  # or receives
    return op.is_random or not (takes_numbers or _is_array(op))


def _is_array(op: Operation) -> bool:
    return any(isinstance(result.type, ArrayType) for result in op.results)


def _body_without_bytes(op: Operation) -> Function | None:
    """An offset in bytes would point elsewhere in a wider tensor. The body counts elements."""
    return body_of(op.definition) if forward_definition(op.definition).has(CountsBytes) else None


def _dtype_read_as_bits(op: Operation) -> DType | None:
    """The dtype that the operand must keep, if the op reads its bits as other numbers."""
    source = op.operands[0] if op.definition is view_dtype else None
    return None if source is None or keeps_numbers(source.dtype, op.result.dtype) else source.dtype


def _widened(type: Type) -> Type:
    if isinstance(type, TensorType) and type.dtype in _WIDE:
        return TensorType(type.dims, _WIDE[type.dtype], type.placement)
    if isinstance(type, ArrayType) and type.dtype in _WIDE:
        return ArrayType(_WIDE[type.dtype])
    return VecType(map(_widened, type.elements)) if isinstance(type, VecType) else type


def _cast_narrow_results(op: Operation) -> None:
    """Those of constants, and those that are float32 whatever the operands, as in `one_hot`."""
    try:
        types = op.definition.types_of(op) if op.definition.known else ()
    except NotStaticError:
        return
    for result, type in zip(op.results, types):
        if _widened(type) is not type:
            result.type = type
            if isinstance(type, TensorType) and result.uses:
                with Builder.after(op):
                    wide = pd.cast(result, dtype=_WIDE[type.dtype])
                result.replace_uses(wide, but=wide.op)
