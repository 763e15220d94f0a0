"""The layouts of one op's results, for the types of ops that a pass has built.

This follows `propagation`, but changes nothing: it looks into the traced body of a composite.
"""

from irtool.ir import NotStaticError, Operation, Value
from irtool.ir.core.traits import GradientOf
from irtool.ir.core.types import Mesh, tensors
from irtool.ir.ops.expansion import expansion
from irtool.ir.ops.facts import facts
from irtool.passes.distributed.layout import Layout
from irtool.passes.distributed.propagation import VEC_OPS, sharded_as, through_vec_op
from irtool.passes.distributed.rules import axes_of
from irtool.passes.distributed.strategy import Layouts, choose
from irtool.passes.transforms.decompose import next_expansion


def result_layouts(op: Operation, mesh: Mesh) -> list[Layouts]:
    """From the placements in the types of its operands."""
    everywhere = Layout.replicated(mesh)
    known = {
        value: tuple(
            Layout.of(t.placement) if t.placement else everywhere for t in tensors(value.type)
        )
        for value in op.operands
        if value is not None
    }
    return _results(op, mesh, known)


def _results(op: Operation, mesh: Mesh, known: dict[Value, Layouts]) -> list[Layouts]:
    operands = [known[value] for value in op.operands if value is not None]
    if op.definition in VEC_OPS:
        return through_vec_op(op, operands)
    if op.definition.output_name:
        return [tuple(layout.reduced for layout in operands[0])] * len(op.results)
    is_spread = not all(layout.is_replicated for operand in operands for layout in operand)
    axes = axes_of(op) if is_spread else None
    found = _through_body(op, mesh, known) if is_spread and axes is None else None
    if found is None:
        strategy = choose(op, axes, mesh, lambda value: [known[value]])
        found = [(lay,) * len(tensors(r.type)) for r, lay in zip(op.results, strategy.results)]
    if not op.definition.has(GradientOf):
        return found
    for index, like in enumerate(op.definition.like):
        if like and (primal := op.operands[like[0]]) is not None:
            pairs = zip(known[primal], found[index])
            found[index] = tuple(sharded_as(model)(layout) for model, layout in pairs)
    return found


def _through_body(op: Operation, mesh: Mesh, known: dict[Value, Layouts]) -> list[Layouts] | None:
    body = None if op.regions else next_expansion(op)
    if body is None:
        return None
    definition = op.definition
    try:
        traced = expansion(definition, op.params, facts(definition, op.operands), op.wanted, body)
    except NotStaticError:
        return None
    pairs = zip(traced.operands, op.operands)
    inner = {ours: known[given] for ours, given in pairs if ours is not None and given is not None}
    for part in traced.block:
        inner.update(zip(part.results, _results(part, mesh, inner)))
    everywhere = Layout.replicated(mesh)
    return [
        (everywhere,) * len(tensors(result.type)) if value is None else inner[value]
        for result, value in zip(op.results, traced.results)
    ]
