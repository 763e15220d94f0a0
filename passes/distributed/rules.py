"""The axis rule by which the ranks share an op.

Besides the rules that `vmap` reads too, this has some for gradients that sum over a batch. Their
bodies flatten or scatter the batch, which would have it gathered.
"""

from irtool.dialects import pd
from irtool.ir import OpDef, Operation, Value
from irtool.ir.analysis.axes import WHOLE, AxisMap, axis_map, own_labels
from irtool.ir.core.graph import StandIn
from irtool.ir.ops.constants import contents

_ADJOINTS = {pd.matmul_grad: pd.matmul, pd.gather_grad: pd.gather, pd.embedding_grad: pd.embedding}


def axes_of(op: Operation) -> AxisMap | None:
    """None unless the op may be computed in pieces."""
    if op.has_own_effects or op.regions:
        return None
    if op.definition in _ADJOINTS:
        return _adjoint_axes(op, _ADJOINTS[op.definition])
    axes = _embedding_axes(op) if op.definition is pd.embedding else axis_map(op)
    return axes if axes and len(axes.results) == len(op.results) else None


def _embedding_axes(op: Operation) -> AxisMap | None:
    ids = op.operands[0]
    if ids is None or ids.tensor.dims is None:
        return None
    batch = own_labels(ids)
    return AxisMap({"x": batch, "weight": (WHOLE, "feature")}, [(*batch, "feature")])


def _adjoint_axes(op: Operation, forward: OpDef) -> AxisMap | None:
    """Each gradient of a linear or bilinear op has the labels of its operand."""
    given: dict[str, Value] = {
        name: StandIn(value.type, value, contents(value))
        for name, value in zip(op.definition.operand_index, op.operands)
        if value is not None
    }
    operands = [given[name] for name in forward.operand_index]
    axes = axes_of(Operation(forward, operands, op.attributes, [given["out_grad"].type]))
    if axes is None:
        return None
    gradients = [axes.operands[name.removesuffix("_grad")] for name in op.definition.results or ()]
    return AxisMap({**axes.operands, "out_grad": axes.results[0]}, gradients)
