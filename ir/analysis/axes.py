"""Axis rules: how the axes of an op's operands map to those of its results.

Each axis has a label, as in einsum. A matrix product is `ik, kj -> ij`. A label promises that the
op can be computed in pieces. Cut every axis that has the label at the same fractions of its length,
leave the other operands whole, and apply the op to each piece. Then:

- a result that has the label is the concatenation of its pieces along that axis;
- a result that lacks it is the `reduction` of its pieces: their sum, say.

An axis whose label is `WHOLE` cannot be cut. Axes with one label have one length, except in a
reshape: [4, 6] to [24] is `a_ -> a`, and a cut must fall between elements on both sides.

`vmap` and `partition` read these rules. The core ops have them, and some others whose formulas
would hide their axes. Elementwise ops need none. Ops that draw random numbers, or whose sizes
depend on data, have none.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import attrs

from irtool.ir.analysis.same_shape import comparable_shapes
from irtool.ir.core.diagnostics import NotStaticError
from irtool.ir.core.graph import Operation, Value
from irtool.ir.core.signature import Form, call
from irtool.ir.core.traits import Elementwise
from irtool.ir.core.types import Dims, tensors
from irtool.ir.ops.constants import known_ints
from irtool.ir.ops.tables import NamedRules

Label = int | str | None
Labels = tuple[Label, ...]
WHOLE: Label = None

Reduction = Literal["sum", "max", "min", "prod", "any", "all"]


@attrs.frozen
class AxisMap:
    """The labels of one use of an op. All tensors of a vec have the same labels."""

    operands: Mapping[str, Labels]
    """By name. An operand that is not listed holds sizes, axes or a number, and is never cut."""

    results: Sequence[Labels]

    reduction: Reduction = "sum"

    broadcasts: bool = False
    """Operands may lack leading axes, and a size of 1 stretches. A -1 may be such a 1."""

    axis_arguments: Mapping[str, int | Dims] = attrs.field(factory=dict)
    """The operands and attributes that name axes, with those axes counted from the front."""

    shape_argument: str | None = None
    """The operand or attribute that lists the result's sizes. A piece needs its own sizes there."""

    any_rank: bool = True
    """With one more leading axis on all tensors, and the arguments moved, that axis is a label."""

    @property
    def labels(self) -> list[Label]:
        found = (label for labels in (*self.operands.values(), *self.results) for label in labels)
        return [label for label in dict.fromkeys(found) if label is not WHOLE]


AXIS_RULES = NamedRules("axis rule", lambda _: ("op",), inherited=False)
"""An `AxisMap`. A rule gets a tensor as its value, a vec as its types, and integers as far as they
are known. It raises NotStaticError if it needs a rank or an axis that only a run can tell."""


def axis_map(op: Operation) -> AxisMap | None:
    """None if the op has no rule, or if too little is known of this use of it."""
    definition = op.definition.out_of_place

    def argument(name: str) -> Any:
        if name == "op":
            return op
        index = definition.operand_index[name]
        value, form = op.operands[index], definition.operands[index].form
        if value is None or form not in (Form.VEC, Form.INTS, Form.INT):
            return value
        if form is Form.VEC:
            return tensors(value.type)
        return known_ints(value) if form is Form.INTS else known_ints(value)[0]

    try:
        if rule := AXIS_RULES.get(definition):
            found: AxisMap = call(rule, argument, op.params)
            return found
        return _elementwise_axes(op) if definition.has(Elementwise) else None
    except NotStaticError:
        return None


def _elementwise_axes(op: Operation) -> AxisMap:
    shape = op.result.shape
    operands = {
        spec.name: broadcast_labels(value.shape, shape)
        for spec, value in zip(op.definition.operands, op.operands)
        if value is not None and spec.form is Form.TENSOR
    }
    return AxisMap(operands, [own_labels(op.result)], broadcasts=True)


def own_labels(x: Value, whole: Sequence[int] = ()) -> Labels:
    """Each axis labelled by its position, but for those that stay whole."""
    return tuple(WHOLE if axis in whole else axis for axis in range(x.ndim))


def broadcast_labels(shape: Dims, target: Dims) -> Labels:
    """The positions in `target` of the axes of `shape`. An axis that is stretched stays whole."""
    aligned = enumerate(shape, len(target) - len(shape))
    return tuple(WHOLE if size == 1 and target[axis] != 1 else axis for axis, size in aligned)


def along(op: Operation, whole: Dims, **axis_arguments: int | Dims) -> AxisMap:
    """For an op that works along some axes of its first operand, and keeps the rank."""
    x = op.operands[0]
    assert x is not None
    rank = tensors(x.type)[0].ndim
    labels = tuple(WHOLE if axis in whole else axis for axis in range(rank))
    operands = {op.definition.operands[0].name: labels}
    return AxisMap(operands, [labels] * len(op.results), axis_arguments=axis_arguments)


def without_axes(labels: Labels, axes: Dims) -> Labels:
    return tuple(label for axis, label in enumerate(labels) if axis not in axes)


def compared_shapes(a: Value, b: Value) -> tuple[Dims, Dims]:
    """Both shapes, with symbols that are identical where sizes are certainly equal."""
    shapes = comparable_shapes(a, b)
    if shapes is None:
        raise NotStaticError("the ranks must be known")
    return shapes
