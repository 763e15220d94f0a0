"""Uses of an op that are known to be valid: those of its samples."""

from typing import Any, NamedTuple

from irtool.ir import DType, IRError, OpDef, Type, constant
from irtool.ir.core.opdef import Params
from irtool.ir.ops.tables import SAMPLES, rule_cache
from irtool.passes.checks.sampling import forward_definition, sample_program, takes


class Use(NamedTuple):
    types: dict[int, Type]  # of the operands that it has
    constants: dict[int, list[Any]]  # the entries of those that are constant
    params: Params


_uses: dict[OpDef, list[Use]] = rule_cache()


def uses_of(definition: OpDef) -> list[Use]:
    """An op without samples gets one use, which says nothing."""
    if definition not in _uses:
        _uses[definition] = _sampled(definition) or [Use({}, {}, Params())]
    return _uses[definition]


def _sampled(definition: OpDef) -> list[Use]:
    forward, uses = forward_definition(definition), []
    for sample in SAMPLES.get(forward, ()):
        dtype = DType.float64 if takes(forward, DType.float64) else DType.float32
        try:
            built = sample_program(definition, sample, dtype)
        except IRError:
            continue
        if built:
            operands = {i: value for i, value in enumerate(built.op.operands) if value is not None}
            data = {index: constant(value) for index, value in operands.items()}
            types = {index: value.type for index, value in operands.items()}
            constants = {i: x.ravel().tolist() for i, x in data.items() if x is not None}
            uses.append(Use(types, constants, built.op.params))
    return uses
