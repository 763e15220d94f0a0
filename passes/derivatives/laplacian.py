"""The pass `laplacian`.

`collapsed` builds the ops for one direction k, and `rows` runs them for all k as a batch. A sum
over the K directions is written `term * K`. That is right on average over k, and all that follows
is linear in it. So the batch may take the true sum in its place, and does so wherever it can. In a
part that runs once for each direction it cannot, and the average is then taken at the end.
"""

from collections.abc import Iterable, Sequence

from irtool.dialects import builtin, pd
from irtool.dialects.pd_op.support.formulas import Size, cast, size
from irtool.dialects.pd_op.support.indices import counting
from irtool.ir import Block, Builder, DType, IRError, Operation, TensorType, Value, VecType
from irtool.ir.analysis.liveness import remove_dead
from irtool.ir.autodiff.activity import Activity
from irtool.ir.core.graph import StandIn
from irtool.ir.core.program import Program, input_name, location_of
from irtool.ir.core.regions import values_read
from irtool.ir.ops.expansion import Slots
from irtool.passes.batching.plan import Plan
from irtool.passes.batching.vectorize import normalize
from irtool.passes.derivatives.broadcasts import Stretched, delay_broadcasts
from irtool.passes.derivatives.collapsed import LAPLACIAN, Collapsed, Jets
from irtool.passes.derivatives.first_order import Named, default_wrt, prepare
from irtool.passes.derivatives.like_terms import collect_like_terms
from irtool.passes.derivatives.rows import (
    RowVectorizer,
    first_computation,
    marked,
    require_shared_draws,
    row_number,
    unmarked,
)
from irtool.passes.pipeline import Names, define_pass


@define_pass("laplacian", "derivative")
def laplacian(
    program: Program, *, of: Names = (), wrt: Names = (), suffix: str = "@LAPLACIAN"
) -> None:
    """Add an output Y@LAPLACIAN for each `of`: the sum of its second derivatives by X's columns.

    Direction k is 1 in column k of the last axis of X, in all rows at once.

    of: as for vjp
    wrt: inputs or %N, whose columns all count (default: as for vjp, but without the parameters)
    suffix: what follows an output's name
    """
    results, sources, _ = prepare(program, of, wrt or _points(program), ())
    if taken := [name + suffix for name in results if name + suffix in program.outputs]:
        hint = "choose another suffix, as in laplacian{suffix=@L}"
        raise IRError(f"there is already an output named '{taken[0]}'", program.location, hint)
    normalize(program)
    directions = _Directions(program, sources)
    marks = directions.add_laplacians(results)
    plan = _SummingPlan(program.block, directions)
    require_shared_draws(plan)
    vectorizer = _SummingVectorizer(plan, directions)
    with Builder(Block(), location=program.location) as builder:
        vectorizer.copy_inputs(program.block)
        vectorizer.build(plan.steps[program.block])
        found = {name + suffix: vectorizer.average(y) for name, y in unmarked(marks).items()}
        vectorizer.copy_outputs(program.block, vectorizer.shared)
    program.block = builder.block
    program.add_outputs(found)
    remove_dead(program)
    vectorizer.report()


def _points(program: Program) -> Names:
    weights = {op.result for op in program.block if op.definition is builtin.parameter}
    inputs = program.inputs
    return tuple(name for name in default_wrt(program) if inputs[name] not in weights)


class _Directions:
    """The ops for direction k, and those among them that stand for sums over all k.

    While they are built, k and K are stand-ins, which no simplification can take for constants.
    """

    def __init__(self, program: Program, sources: Named) -> None:
        self.program = program
        self.sources = sources
        self.counts: dict[DType, Value] = {}  # K, in each dtype
        self.row: Operation

    def is_sum(self, op: Operation) -> bool:
        return op.definition is pd.multiply and op.operands[1] is self.counts.get(op.result.dtype)

    def _summed(self, term: Value) -> Value:
        if isinstance(term.type, VecType):
            return builtin.combine(*map(self._summed, builtin.unpack(term)))
        return term * self.counts.setdefault(term.dtype, StandIn(TensorType([], term.dtype)))

    def add_laplacians(self, results: Named) -> dict[str, Operation]:
        """Returns the marks that hold them."""
        block = self.program.block
        # An intermediate value moves through a copy, so that its tangent can stand before that.
        copies = {x: _copied(x) for x in dict.fromkeys(self.sources.values()) if not input_name(x)}
        results = {name: copies[y].result if y in copies else y for name, y in results.items()}
        ops = list(block)
        k = StandIn(TensorType([], DType.int64))
        tangents, stretched = self._add_tangents(k, copies)
        jets = Jets()
        activity = Activity(ops, tangents, results.values())
        Collapsed(activity, jets, tangents, self._summed).through(ops)
        own = {*ops, self.row}
        with Builder(block, location=self.program.location):
            marks = marked({name: jets.dense(y, LAPLACIAN) for name, y in results.items()})
        for copy in copies.values():
            copy.replace(copy.operands)
        delay_broadcasts([op for op in block if op not in own], stretched)
        collect_like_terms([op for op in block if op not in own], [])
        k.replace_uses(self.row.result)
        with Builder.after(self.row):
            for dtype, stand_in in self.counts.items():
                self.counts[dtype] = pd.cast(values_read(self.row)[0], dtype=dtype)
                stand_in.replace_uses(self.counts[dtype])
        return marks

    def _add_tangents(
        self, k: Value, copies: dict[Value, Operation]
    ) -> tuple[dict[Value, Value], dict[Value, Stretched]]:
        block, moved = self.program.block, list(dict.fromkeys(self.sources.values()))
        places = {x: copies.get(x) or first_computation(block) for x in moved}
        start = next(filter(set(places.values()).__contains__, block))
        self._require_widths(x for x in moved if places[x] is not start)
        with Builder.before(start):
            widths = [size(x, -1) if x.ndim else 1 for x in moved]
            self.row = row_number(sum(widths[1:], widths[0]))
        tangents, stretched = {}, {}
        for index, x in enumerate(moved):
            with Builder.before(places[x]):
                broadcast = _one_hot(x, k, widths[:index])
                tangent = broadcast.build()
            tangents[copies[x].result if x in copies else x] = tangent
            if broadcast.lengths:
                stretched[tangent] = broadcast
        return tangents, stretched

    def _require_widths(self, later: Iterable[Value]) -> None:
        """The number of directions must be known when the first value moves."""
        for x in later:
            if x.shape[-1:] == (-1,):
                name = next(name for name, source in self.sources.items() if source is x)
                message = f"the last size of '{name}' is not known ahead of the others in `wrt`"
                raise IRError(message, location_of(x), "take its Laplacian alone, and add them")


def _copied(x: Value) -> Operation:
    assert x.op is not None
    with Builder.after(x.op):
        copy = pd.assign(x)
    assert copy.op is not None
    x.replace_uses(copy, but=copy.op)
    return copy.op


def _one_hot(x: Value, k: Value, earlier_widths: Sequence[Size]) -> Stretched:
    """The tangent of `x` in direction k. The first directions belong to earlier sources."""
    column = k - sum(earlier_widths) if earlier_widths else k
    row = cast(pd.equal(counting(size(x, -1)) if x.ndim else 0, column), x.dtype)
    thin = pd.unsqueeze(row, range(x.ndim - 1)) if x.ndim > 1 else row
    stretched = [axis for axis in range(-x.ndim, -1) if x.shape[axis] != 1]
    return Stretched(thin, {axis: size(x, axis) for axis in stretched})


class _SummingPlan(Plan):
    """A sum over the directions is the same for all of them, unless it is looped."""

    def __init__(self, block: Block, directions: _Directions) -> None:
        self.directions = directions
        super().__init__(block, [directions.row.result], redraw=False, loop=False)

    def _visit_varying(self, op: Operation) -> list[Operation] | None:
        return None if self.directions.is_sum(op) else super()._visit_varying(op)


class _SummingVectorizer(RowVectorizer):
    def __init__(self, plan: Plan, directions: _Directions) -> None:
        super().__init__(plan, directions.row)
        self.directions = directions

    def build_op(self, op: Operation) -> Slots:
        if self.directions.is_sum(op) and (term := self.new[values_read(op)[0]]) in self.batch:
            return [pd.sum(term, [0])]
        return super().build_op(op)

    def average(self, old: Value) -> Value:
        value = self.new[old]
        return pd.mean(value, [0]) if value in self.batch else value
