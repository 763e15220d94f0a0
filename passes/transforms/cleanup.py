"""The passes `cse` and `dce`."""

from irtool.ir import Block, Operation
from irtool.ir.analysis.liveness import remove_dead
from irtool.ir.core.program import Program
from irtool.ir.core.traits import Commutative, Detaches
from irtool.passes.pipeline import define_pass


@define_pass("cse")
def cse(program: Program) -> None:
    """Merge ops that compute the same. Ops with effects, and tensors that are overwritten, are left alone."""
    _merge(program.block, {})


def _merge(block: Block, seen: dict[object, Operation]) -> None:
    outer = len(seen)
    for op in block:
        for region in op.regions:
            _merge(region, seen)
        if op.regions or not op.results or op.definition.aliases or op.has_effects:
            continue
        if any(value is not None and value.mutable for value in (*op.operands, *op.results)):
            continue
        operands = frozenset(op.operands) if op.definition.has(Commutative) else op.operands
        cut = op.definition.has(Detaches) and op.attributes.get("stop_gradient")
        first = seen.setdefault(
            (op.definition, operands, op.params, cut, *(r.type for r in op.results)), op
        )
        if first is not op:
            op.replace(first.results)
    while len(seen) > outer:
        seen.popitem()


@define_pass("dce")
def dce(program: Program, *, inputs: bool = False) -> None:
    """Remove the ops, results of regions and gradients that no output or effect depends on.

    inputs: also remove such inputs, with the unused random ops that read them
    """
    remove_dead(program, inputs)
