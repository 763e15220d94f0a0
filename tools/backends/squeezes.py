"""Running a `squeeze` whose rank depends on a size of -1.

Its type is Paddle's: such an axis goes if it is listed, and stays if none is. But Paddle's kernel
drops just the axes that have size 1, and later ops take the rank that they get. So a run that
finds another rank goes on with a copy of the program, in which the op lists what it really drops.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from irtool.dialects import pd
from irtool.ir import Array, Builder, IRError, Operation, constant, normal_axis
from irtool.ir.core.program import Program
from irtool.ir.core.retyping import retype
from irtool.ir.core.traits import GradientOf
from irtool.ir.core.types import UNTYPED
from irtool.ir.interpreter.run import run
from irtool.ir.interpreter.sizing import RankError

T = TypeVar("T")

_HINT = "passes go by the type; fix that size first, with --pass='specialize{to=NAME:2x3}'"


def with_true_ranks(program: Program, interpret: Callable[[Program], T]) -> tuple[Program, T]:
    """The program that `interpret` got through, and what it gave."""
    while True:
        try:
            return program, interpret(program)
        except RankError as error:
            program = _settled(program, error)


def settled_for(program: Program, inputs: Mapping[str, Array], seed: int) -> Program:
    """The program with the ranks that it has on these inputs; itself if it cannot get others."""
    if any(map(is_open_squeeze, program.walk())):
        with suppress(IRError):
            return with_true_ranks(program, lambda copy: run(copy, inputs, seed=seed))[0]
    return program


def is_open_squeeze(op: Operation) -> bool:
    """May a run give its result another rank than its type has?"""
    if op.definition.out_of_place is not pd.squeeze:
        return False
    x, axis = op.operands
    if x is None or axis is None or x.tensor.dims is None or (axes := constant(axis)) is None:
        return False
    return any(x.shape[along] == -1 for along in axes.ravel().tolist() or range(x.ndim))


def _settled(program: Program, error: RankError) -> Program:
    """A copy in which the squeeze that failed has the rank of this run."""
    failed = error.op
    if failed is None or failed.definition.out_of_place is not pd.squeeze:
        raise error
    ops = list(program.walk())
    found = [
        i for i, op in enumerate(ops) if op.location == failed.location and is_open_squeeze(op)
    ]
    # A pass may have relied on the rank, and the program would then compute something else.
    is_derived = program.renumbered or any(op.definition.has(GradientOf) for op in ops)
    if is_derived or len(found) != 1:
        first = error.diagnostics[0]
        raise IRError(first.message, first.location, _HINT) from None
    copy = program.clone()
    squeeze = list(copy.walk())[found[0]]
    copy.mark_outputs()
    _list_true_axes(squeeze, error.shapes[0])
    for op in copy.walk():
        for value in op.defined_values:
            value.printed = None
        for region in op.regions:
            for argument in region.arguments:
                argument.type = UNTYPED
    for op in copy.block:
        retype(op)
    return copy


def _list_true_axes(op: Operation, shape: tuple[int, ...]) -> None:
    x, axis = op.operands
    assert x is not None and axis is not None
    axes = constant(axis)
    assert axes is not None
    listed = [normal_axis(along, len(shape)) for along in axes.ravel().tolist()]
    dropped = [along for along in listed or range(len(shape)) if shape[along] == 1]
    with Builder.before(op):
        if dropped:
            op.replace([op.definition(x, dropped)])
        else:
            op.replace([x if op.definition.functional else pd.assign(x)])
