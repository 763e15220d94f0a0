"""Running the ops of one row of a derivative for all rows, as a batch.

The ops are built as a function of the row's number k, for which one op stands. What does not depend
on k is computed once, random draws among it.
"""

from collections.abc import Mapping

from irtool.dialects import pd
from irtool.dialects.pd_op.support.formulas import Size, as_size, one_size, scalar
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import Block, DType, Operation, Value
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.regions import values_read
from irtool.ir.ops.expansion import Slots
from irtool.passes.batching.batch import Batch
from irtool.passes.batching.plan import Plan, may_draw
from irtool.passes.batching.vectorize import Vectorizer


def marked(values: Mapping[str, Value]) -> dict[str, Operation]:
    """Make them outputs for a while. A plan may replace values, but keeps the outputs."""
    builder = current_builder()
    return {name: builder.call(pd.fetch, [x], {"name": ""}) for name, x in values.items()}


def unmarked(marks: dict[str, Operation]) -> dict[str, Value]:
    values = {name: values_read(mark)[0] for name, mark in marks.items()}
    for mark in marks.values():
        mark.erase()
    return values


def row_number(total: Size) -> Operation:
    """An op that stands for k. Its operand is the number of rows."""
    return current_builder().call(pd.assign, [as_size(total)], {})


def first_computation(block: Block) -> Operation:
    return next(op for op in block if not op.definition.input_name)


def require_shared_draws(plan: Plan) -> None:
    for op in plan.looped:
        for inner in filter(may_draw, op.walk()):
            raise inner.error(
                "would run again for each row of the Jacobian, and might draw other numbers",
                "draw them ahead of the loop or branch, or pass them in as an input",
            )


class RowVectorizer(Vectorizer):
    """The batch is that of all k. Its size is known where the op that stands for k is met."""

    def __init__(self, plan: Plan, row: Operation) -> None:
        super().__init__(plan, Batch(-1))
        self.row = row

    def build_op(self, op: Operation) -> Slots:
        if op is not self.row:
            return super().build_op(op)
        self.batch.size = one_size(self.new[values_read(op)[0]])
        return [self.batch.add(counting(self.batch.size))]

    def shared(self, old: Value) -> Value:
        """A value that does not depend on k, though it may have been computed for each."""
        return self.batch.member(self.new[old], scalar(0, DType.int64), old.type)
