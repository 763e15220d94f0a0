"""Applying one op to a whole batch.

Most ops are batched from their axis rule, in one of two ways:

- Lifting. The op takes tensors of any rank, so the batch becomes one more leading axis, and the
  arguments that name axes count one further.
- Folding. The rank is fixed, as in a convolution. The members are concatenated along an axis whose
  label all batched operands and the result have, and the result is cut up again.

`BATCH_RULES` has the ops for which neither is enough. A rule gets the op of the old program and the
operands of the new one, and returns the new results.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from irtool.dialects import builtin, pd, replay
from irtool.dialects.pd_op.program.diagnostics import assert_
from irtool.dialects.pd_op.support.formulas import Size, size, sizes
from irtool.dialects.pd_op.support.indices import entries
from irtool.ir import NULL, Operation, Value, constant
from irtool.ir.analysis.axes import WHOLE, AxisMap, Label, axis_map
from irtool.ir.core.opdef import Wanted, current_builder
from irtool.ir.core.program import STOP_GRADIENT
from irtool.ir.core.signature import Form
from irtool.ir.core.traits import Detaches, Elementwise, GradientOf
from irtool.ir.core.types import tensors
from irtool.ir.ops.expansion import Slots
from irtool.ir.ops.tables import RuleTable
from irtool.passes.batching.batch import Batch

BATCH_RULES = RuleTable[Callable[..., Slots]]("batching rule")


def can_batch(op: Operation, batched: Container[object]) -> bool:
    """Is there a way to apply the op to the batch at once, if these operands of it are batched?"""
    present = [value for value in (*op.operands, *op.results) if value is not None]
    if any(tensor.dims is None for value in present for tensor in tensors(value.type)):
        return False
    for index, value in enumerate(op.operands):
        form = op.definition.operand(index).form
        if value in batched and form in (Form.INTS, Form.INT, Form.NUMBER):
            return False
        if value is not None and form is Form.INT and constant(value) is None:
            return False
    if op.definition in BATCH_RULES:
        return True
    rule = None if op.has_own_effects else axis_map(op)
    if rule is None:
        return False
    return rule.any_rank or WHOLE not in _folding_labels(op, rule, batched).values()


def batch_op(op: Operation, batch: Batch, operands: Slots, batched: Container[object]) -> Slots:
    """Build an op for which `can_batch` holds."""
    if special := BATCH_RULES.get(op.definition):
        return special(op, batch, *operands)
    rule = axis_map(op)
    assert rule is not None
    if rule.any_rank:
        return _lifted(op, batch, operands, rule)
    results: list[Value | None] = [None] * len(op.results)
    for index, label in _folding_labels(op, rule, batched).items():
        results[index] = _folded(op, batch, operands, rule, index, label)
    return results


def _rebuilt(op: Operation, changes: Mapping[str, Any], wanted: Wanted = None) -> Sequence[Value]:
    """The op with new operands, and with some attributes changed."""
    new = current_builder().call(op.definition, (), {**op.params, **changes}, wanted or op.wanted)
    if op.definition.has(Detaches) and STOP_GRADIENT in op.attributes:
        new.set_attribute(STOP_GRADIENT, op.attributes[STOP_GRADIENT])
    return new.results


def _named(op: Operation, operands: Slots) -> dict[str, Any]:
    return dict(zip(op.definition.operand_index, operands))


def _lifted(op: Operation, batch: Batch, operands: Slots, rule: AxisMap) -> Slots:
    arguments = _named(op, operands)
    rank = max(map(len, [*rule.operands.values(), *rule.results]))
    # As in Paddle, a tensor of rank 0 has an axis 0.
    of_scalars = rank == 0 and bool(rule.axis_arguments)
    for name in rule.operands:
        if not stretches(op, rule):
            arguments[name] = batch.spread(arguments[name])
        if rule.broadcasts or of_scalars:
            arguments[name] = batch.aligned(arguments[name], 1 if of_scalars else rank)
    for name, axes in rule.axis_arguments.items():
        arguments[name] = axes + 1 if isinstance(axes, int) else [axis + 1 for axis in axes]
    if rule.shape_argument:
        arguments[rule.shape_argument] = [batch.size, *_wished_shape(op, arguments)]
    results = _rebuilt(op, arguments)
    if of_scalars:
        return [batch.reshaped(result, []) for result in results]
    return [None if result.type is NULL else batch.add(result) for result in results]


def stretches(op: Operation, rule: AxisMap) -> bool:
    """May an operand lack the batch axis? Not in `tanh_grad`, which is shaped like just one."""
    if not op.definition.has(Elementwise):
        return rule.broadcasts
    return any(len(group) == len(rule.operands) for group in op.definition.like)


def _wished_shape(op: Operation, arguments: Mapping[str, Any]) -> Sequence[Size]:
    return op.result.shape if op.result.type.static else entries(arguments["shape"])


def _folding_labels(op: Operation, rule: AxisMap, batched: Container[object]) -> dict[int, Label]:
    """For each wanted result, a label to fold the batch into; WHOLE if there is none."""
    varying: set[str] = {name for name, v in _named(op, op.operands).items() if v in batched}
    one_at_a_time = len(op.results) == 1 or op.definition.has(GradientOf)
    found = {}
    for index, labels in enumerate(rule.results):
        fitting = [
            label
            for label in labels
            if label is not WHOLE and all(label in rule.operands[name] for name in varying)
        ]
        if op.wanted[index]:
            found[index] = fitting[0] if fitting and one_at_a_time else WHOLE
    return found


def _folded(
    op: Operation, batch: Batch, operands: Slots, rule: AxisMap, index: int, label: Label
) -> Value:
    arguments = _named(op, operands)
    length: Size = 0
    for name, labels in rule.operands.items():
        if label in labels:
            whole = batch.spread(arguments[name])
            length = size(whole, labels.index(label) + 1)
            arguments[name] = batch.folded(whole, labels.index(label))
    wanted = tuple(position == index for position in range(len(op.results)))
    result = _rebuilt(op, arguments, wanted)[index]
    return batch.unfolded(result, rule.results[index].index(label), length)


@BATCH_RULES.define(builtin.combine)
def _batch_combine(op: Operation, batch: Batch, *elements: Value) -> Slots:
    return [batch.add(builtin.combine(*map(batch.spread, elements)))]


@BATCH_RULES.define(builtin.split)
def _batch_split(op: Operation, batch: Batch, x: Value) -> Slots:
    return list(map(batch.add, builtin.unpack(x)))


@BATCH_RULES.define(builtin.element)
def _batch_element(op: Operation, batch: Batch, x: Value) -> Slots:
    return [batch.add(builtin.element(x, **op.params))]


@BATCH_RULES.define(pd.shape64)
def _batch_shape(op: Operation, batch: Batch, x: Value) -> Slots:
    """The members have one shape, so the result is not batched."""
    return [pd.slice(pd.shape64(x), [1], [x.ndim], axes=[0])]


@BATCH_RULES.define(pd.reshape)
def _batch_reshape(op: Operation, batch: Batch, x: Value, shape: Value) -> Slots:
    return [batch.reshaped(x, _wished_shape(op, {"shape": shape}))]


@BATCH_RULES.define(pd.transpose)
def _batch_transpose(op: Operation, batch: Batch, x: Value) -> Slots:
    order = [axis % op.result.ndim + 1 for axis in op.params["perm"]]
    return [batch.add(pd.transpose(x, perm=[0, *order]))]


@BATCH_RULES.define(pd.cumsum)
def _batch_cumsum(op: Operation, batch: Batch, x: Value, axis: Value) -> Slots:
    if not op.params["flatten"]:
        rule = axis_map(op)
        assert rule is not None
        return _lifted(op, batch, [x, axis], rule)
    rows = pd.flatten(batch.aligned(x, 1), start_axis=1, stop_axis=-1)
    return [batch.add(_rebuilt(op, {"x": rows, "axis": 1, "flatten": False})[0])]


@BATCH_RULES.define(pd.gather)
def _batch_gather(op: Operation, batch: Batch, x: Value, index: Value, axis: Value) -> Slots:
    rule = axis_map(op)
    assert rule is not None
    along = rule.axis_arguments["axis"]
    assert isinstance(along, int)
    if index not in batch:
        return [batch.add(pd.gather(x, index, along + 1))]
    rows = batch.aligned(index, 1) if index.ndim < 3 else batch.add(pd.squeeze(index, [2]))
    if x in batch:
        others = [position for position in range(1, x.ndim) if position != along + 1]
        shape = sizes(x)
        shape[along + 1] = size(rows, 1)
        places = pd.expand(pd.unsqueeze(rows, others) if others else rows, shape)
        picked = pd.take_along_axis(x, places, axis=along + 1)
    else:
        picked = batch.unfolded(pd.gather(x, batch.folded(rows, 0), along), along, size(rows, 1))
    return [batch.add(pd.squeeze(picked, [along + 1]) if index.ndim == 1 else picked)]


def _is_vector(x: Value, batch: Batch) -> bool:
    return x.ndim - (x in batch) == 1


def _as_matrix(x: Value, batch: Batch, axis: int) -> Value:
    matrix = pd.unsqueeze(x, [x.ndim + 1 + axis])
    return batch.add(matrix) if x in batch else matrix


def _aligned_pair(batch: Batch, x: Value, y: Value) -> tuple[Value, Value]:
    rank = max(value.ndim - (value in batch) for value in (x, y))
    return batch.aligned(x, rank), batch.aligned(y, rank)


@BATCH_RULES.define(pd.matmul)
def _batch_matmul(op: Operation, batch: Batch, x: Value, y: Value) -> Slots:
    """A vector becomes a row or a column, since a batch of vectors would be read as a matrix."""
    flags, added = dict(op.params), []
    if _is_vector(x, batch):
        x, flags["transpose_x"] = _as_matrix(x, batch, -2), False
        added.append(-2)
    if _is_vector(y, batch):
        y, flags["transpose_y"] = _as_matrix(y, batch, -1), False
        added.append(-1)
    product = pd.matmul(*_aligned_pair(batch, x, y), **flags)
    return [batch.add(pd.squeeze(product, added) if added else product)]


@BATCH_RULES.define(pd.solve)
def _batch_solve(op: Operation, batch: Batch, x: Value, y: Value) -> Slots:
    """`solve` tells vectors from matrices by the shapes, so it is given matrices of equal rank."""
    of_vectors = _is_vector(y, batch) or op.result.ndim < x.ndim - (x in batch)
    y = _as_matrix(y, batch, -1) if of_vectors else y
    solution = pd.solve(*_aligned_pair(batch, _leading(x, batch), _leading(y, batch)))
    return [batch.add(pd.squeeze(solution, [-1]) if of_vectors else solution)]


def _leading(x: Value, batch: Batch) -> Value:
    """With a leading axis that broadcasts against the batch."""
    return x if x in batch else batch.add(pd.unsqueeze(x, [0]))


@BATCH_RULES.define(pd.qr)
def _batch_qr(op: Operation, batch: Batch, x: Value) -> Slots:
    q, r = pd.qr.all(x, **op.params)
    return [q if op.params["mode"] == "r" else batch.add(q), batch.add(r)]


@BATCH_RULES.define(pd.uniform, pd.gaussian, pd.randint)
def _batch_draw(op: Operation, batch: Batch, shape: Value, *bounds: Value) -> Slots:
    arguments = _named(op, [shape, *bounds]) | {"shape": [batch.size, *entries(shape)]}
    return list(map(batch.add, _rebuilt(op, arguments)))


@BATCH_RULES.define(pd.standard_gamma)
def _batch_gamma(op: Operation, batch: Batch, x: Value) -> Slots:
    return [batch.add(pd.standard_gamma(batch.spread(x)))]


@BATCH_RULES.define(replay.barrier)
def _batch_barrier(op: Operation, batch: Batch, x: Value, after: Value | None) -> Slots:
    result = replay.barrier(x, after)
    return [batch.add(result) if x in batch else result]


@BATCH_RULES.define(replay.random_state, replay.set_random_state)
def _refuse_replayed_draws(op: Operation, batch: Batch, *operands: Value) -> Slots:
    hint = "apply vmap ahead of vjp{memory=...}, or leave `memory` out"
    raise op.error("a batch would not repeat its draws in the same order", hint)


@BATCH_RULES.define(assert_)
def _batch_assert(op: Operation, batch: Batch, cond: Value, data: Value) -> Slots:
    return assert_.all(pd.all(cond), data, **op.params)
