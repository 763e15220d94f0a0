"""Putting off a broadcast, so that the ops after it work on the smaller tensor.

The directions of a Laplacian are the same at all points. So are their products with a weight, up to
the first op that mixes in a value of the point.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import Size
from irtool.ir import Builder, Operation, TensorType, Value, same_shape
from irtool.ir.analysis.axes import axis_map
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.traits import Elementwise
from irtool.passes.batching.rules import stretches


class Stretched(NamedTuple):
    """A tensor, and the lengths to which some of its axes of size 1 are broadcast."""

    thin: Value
    lengths: Mapping[int, Size]  # by axis, counted from the end

    def build(self) -> Value:
        if not self.lengths:
            return self.thin
        axes = range(-self.thin.ndim, 0)
        return pd.expand(self.thin, [self.lengths.get(a, self.thin.shape[a]) for a in axes])


def delay_broadcasts(ops: Iterable[Operation], known: Mapping[Value, Stretched]) -> None:
    """Rewrite some ops of a block, in order. `known` has the broadcasts that they start from."""
    stretched = dict(known)
    for op in ops:
        if stretched.keys().isdisjoint(op.operands) or len(op.results) != 1 or op.has_effects:
            continue
        lengths = _passed_lengths(op, stretched)
        if lengths is None:
            continue
        with Builder.before(op) as scope:
            thin = [stretched[x].thin if x in stretched else x for x in op.operands]
            result = current_builder().create(op.definition, thin, op.attributes).result
            left = {axis: n for axis, n in lengths.items() if result.shape[axis] == 1}
            delayed = Stretched(result, left)
            full = delayed.build()
            if not same_shape(full, op.result):
                scope.prune()
                continue
        op.replace(full)
        if left:
            stretched[full] = delayed


def _passed_lengths(op: Operation, stretched: Mapping[Value, Stretched]) -> dict[int, Size] | None:
    """The result's axes that the operands' stretched ones become. None if the op must see them."""
    rule = axis_map(op)
    if rule is None or rule.shape_argument or not isinstance(op.result.type, TensorType):
        return None
    is_broadcasting = op.definition.has(Elementwise) and stretches(op, rule)
    readers = Counter(label for labels in rule.operands.values() for label in labels)
    lengths = {}
    for name, x in zip(op.definition.operand_index, op.operands):
        if x is None or x not in stretched:
            continue
        if name not in rule.operands or not op.definition.reads_data(op.operands.index(x)):
            return None
        for axis, length in stretched[x].lengths.items():
            label = rule.operands[name][axis]
            if label is None or label not in rule.results[0]:
                return None
            if readers[label] > 1 and not is_broadcasting:
                return None
            lengths[rule.results[0].index(label) - op.result.ndim] = length
    return lengths
