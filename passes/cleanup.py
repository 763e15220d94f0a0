"""The passes `cse` and `dce`."""

from irtool.ir import NULL, Block, Operation
from irtool.ir.liveness import Liveness
from irtool.ir.program import Program
from irtool.ir.regions import drop_results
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
        operands = frozenset(op.operands) if op.definition.commutative else op.operands
        cut = op.definition.flows and op.attributes.get("stop_gradient")
        first = seen.setdefault((op.definition, operands, op.params, cut, *(r.type for r in op.results)), op)
        if first is not op:
            op.replace(first.results)
    while len(seen) > outer:
        seen.popitem()


@define_pass("dce")
def dce(program: Program, *, inputs: bool = False) -> None:
    """Remove the ops, results of regions and gradients that no output or effect depends on.

    inputs: also remove such inputs, and unused random ops
    """
    live = Liveness(program, keep_draws=not inputs)
    ops = list(program.walk())
    for op in ops:
        if op not in live and not op.definition.input_name:
            op.set_operands(())  # first, since dead values may feed each other round a loop
        elif op.definition.control and (dead := {i for i, result in enumerate(op.results) if result not in live}):
            drop_results(op, dead)
    for op in reversed(ops):
        if op not in live and (inputs or not op.definition.input_name):
            op.erase()
        elif op.definition.optional_results:
            for result in op.results:
                if not result.uses:
                    result.type, result.printed = NULL, None
    if inputs:
        program.block.arguments = [argument for argument in program.block.arguments if argument in live]
    program.block.changed()
