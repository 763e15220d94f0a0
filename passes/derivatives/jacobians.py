"""The passes `jacobian` and `hessian`.

Number all elements of the outputs. Row k of the Jacobian is the vjp of a seed that is 1 at element
k, and 0 elsewhere. So the program gets the ops for one row, as a function of k, and is then batched
over k. Forward mode does the same with the elements of the inputs, and gives columns. The side with
fewer elements is numbered. What does not depend on k is computed once, random draws among it.
"""

import math
from collections.abc import Iterable, Iterator

from irtool.dialects import pd
from irtool.dialects.pd_op.support.arranging import permuted
from irtool.dialects.pd_op.support.formulas import (
    Size,
    cast,
    count,
    sizes,
)
from irtool.dialects.pd_op.support.indices import flat_positions
from irtool.ir import Block, Builder, IRError, Operation, Value
from irtool.ir.analysis.liveness import remove_dead
from irtool.ir.autodiff.activity import Activity
from irtool.ir.autodiff.forward import Pushforward
from irtool.ir.autodiff.reverse import Backprop
from irtool.ir.core.diagnostics import UsageError
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.program import Program, input_name, location_of, output_name
from irtool.ir.core.types import COMPLEX
from irtool.passes.batching.plan import Plan
from irtool.passes.batching.vectorize import normalize
from irtool.passes.derivatives.first_order import Named, prepare
from irtool.passes.derivatives.rows import (
    RowVectorizer,
    first_computation,
    marked,
    require_shared_draws,
    row_number,
    unmarked,
)
from irtool.passes.memory.amounts import GUESSED_SIZE
from irtool.passes.pipeline import Names, define_pass

Pair = tuple[str, str]
"""The names of an output and an input."""


@define_pass("jacobian", "derivative")
def jacobian(
    program: Program, *, of: Names = (), wrt: Names = (), mode: str = "", loop: bool = False
) -> None:
    """Add an output Y@JACOBIAN@X, with the axes of Y and then those of X, for each `of` and `wrt`.

    of, wrt: as for vjp
    mode: `forward` or `reverse` (default: forward if the `wrt` have fewer elements than the `of`)
    loop: compute one row or column at a time, which is slower but needs less memory
    """
    if mode not in ("", "forward", "reverse"):
        raise UsageError(f"the mode is '{mode}', but must be forward or reverse")
    results, sources = _real_tensors(program, of, wrt)
    blocks = _add_jacobians(program, results, sources, mode, loop)
    program.add_outputs({f"{y}@JACOBIAN@{x}": block for (y, x), block in blocks.items()})
    remove_dead(program)


@define_pass("hessian", "derivative")
def hessian(program: Program, *, of: Names = (), wrt: Names = (), loop: bool = False) -> None:
    """Add an output Y@HESSIAN@X, with the axes of Y and twice those of X, for each `of` and `wrt`.

    of, loop: as for jacobian
    wrt: inputs (default: every float input without stop_gradient)
    """
    results, sources = _real_tensors(program, of, wrt)
    for name, value in sources.items():
        if program.inputs.get(name) is not value:
            message = f"'{name}' is not an input, and a Hessian is taken with respect to inputs"
            raise IRError(message, location_of(value))
    # Each step builds the program anew, so the Jacobians wait among its outputs.
    first = _add_jacobians(program, results, sources, "", loop)
    program.add_outputs({f"{y}@HESSIAN@{x}": block for (y, x), block in first.items()})
    for x in sources:
        slopes = {f"{y}@HESSIAN@{x}": program.outputs[f"{y}@HESSIAN@{x}"] for y in results}
        second = _add_jacobians(program, slopes, {x: program.inputs[x]}, "", loop)
        for op in program.block:
            if output_name(op) in slopes:
                op.replace(op.operands)
        program.add_outputs({name: block for (name, _), block in second.items()})
    remove_dead(program)


def _real_tensors(program: Program, of: Names, wrt: Names) -> tuple[Named, Named]:
    results, sources, _ = prepare(program, of, wrt, ())
    for name, value in (*results.items(), *sources.items()):
        if value.dtype in COMPLEX or value.tensor.dims is None:
            message = f"'{name}' is {value.type}, but must be real, and of known rank"
            raise IRError(message, location_of(value), "vjp and jvp take any float tensor")
    return results, sources


def _add_jacobians(
    program: Program, results: Named, sources: Named, mode: str, loop: bool
) -> dict[Pair, Value]:
    """Give the program a new block that computes them too. They have the sources' dtypes."""
    normalize(program)
    forward = _is_forward(results, sources, mode)
    numbered = sources if forward else results
    original = program.block.clone(copies := dict[Value, Value]())
    row, derivatives = (_add_column if forward else _add_row)(program, results, sources)
    with Builder(program.block):
        derivative_marks, numbered_marks = marked(derivatives), marked(numbered)
    plan = Plan(program.block, [row.result], redraw=False, loop=loop)
    if row.operands[0] in plan.batched:
        # A result's sizes come from ops that run once for each row, so run those beforehand too.
        with Builder.before(first_computation(program.block)):
            _recompute(original, copies)
            row = _renumbered(row, _total(copies[value] for value in numbered.values()))
        plan = Plan(program.block, [row.result], redraw=False, loop=loop)
    require_shared_draws(plan)
    source = program.block
    vectorizer = RowVectorizer(plan, row)
    with Builder(Block()) as builder:
        vectorizer.copy_inputs(source)
        vectorizer.build(plan.steps[source])
        derivatives, numbered = unmarked(derivative_marks), unmarked(numbered_marks)
        vectorizer.copy_outputs(source, vectorizer.shared)
        blocks = dict(_blocks(vectorizer, numbered, derivatives, forward))
        blocks = {(y, x): cast(blocks[y, x], sources[x].dtype) for y in results for x in sources}
    program.block = builder.block
    vectorizer.report()
    return blocks


def _is_forward(results: Named, sources: Named, mode: str) -> bool:
    """Forward mode needs the sizes of all sources before the first op."""
    late = [name for name, x in sources.items() if not (x.type.static or input_name(x))]
    if late and mode == "forward":
        message = f"forward mode needs the sizes of '{late[0]}', which is not an input"
        raise IRError(message, location_of(sources[late[0]]), "use mode=reverse")
    if mode or late:
        return mode == "forward"
    return _guessed_count(sources) < _guessed_count(results)


def _guessed_count(values: Named) -> int:
    shapes = (value.shape for value in values.values())
    return sum(math.prod(GUESSED_SIZE if n == -1 else n for n in shape) for shape in shapes)


def _total(values: Iterable[Value]) -> Size:
    total: Size = 0
    for value in values:
        total = total + count(value, range(value.ndim))
    return total


def _one_hots(k: Value, values: Named) -> Iterator[tuple[Value, Value]]:
    """Each value, and its part of the seed."""
    for value in values.values():
        yield value, cast(pd.equal(flat_positions(value), k), value.dtype)
        k = k - count(value, range(value.ndim))


def _add_row(program: Program, results: Named, sources: Named) -> tuple[Operation, Named]:
    ops = list(program.block)
    backprop = Backprop(Activity(ops, sources.values(), results.values()), named=True)
    with Builder(program.block, location=program.location) as builder:
        row = row_number(_total(results.values()))
        for result, seed in _one_hots(row.result, results):
            backprop.add(result, seed)
        backprop.through(ops)
        gradients = {name: backprop.dense(value) for name, value in sources.items()}
        builder.prune([row.result, *gradients.values()])
    return row, gradients


def _add_column(program: Program, results: Named, sources: Named) -> tuple[Operation, Named]:
    ops = list(program.block)
    activity = Activity(ops, sources.values(), results.values())
    tangents: dict[Value, Value] = {}
    with Builder.before(first_computation(program.block)):
        column = row_number(_total(sources.values()))
        for source, tangent in _one_hots(column.result, sources):
            tangents[source] = tangents[source] + tangent if source in tangents else tangent
    state = Pushforward(activity, tangents)
    state.through(ops)
    with Builder(program.block, location=program.location):
        return column, {name: state.dense(value) for name, value in results.items()}


def _recompute(copy: Block, copies: dict[Value, Value]) -> None:
    """Move the ops of a copy of the program to where the builder stands."""
    for original, value in copies.items():
        if input_name(original) is not None:
            value.replace_uses(original)
            copies[original] = original
    for op in copy:
        if not op.definition.is_interface:
            current_builder().insert(op)


def _renumbered(row: Operation, total: Size) -> Operation:
    new = row_number(total)
    row.replace(new.result)
    return new


def _blocks(
    vectorizer: RowVectorizer, numbered: Named, derivatives: Named, forward: bool
) -> Iterator[tuple[Pair, Value]]:
    """Cut the stacked rows or columns into one block for each pair."""
    start: Size = 0
    for name, value in numbered.items():
        shape = _shape(vectorizer, value)
        end = start + math.prod(shape)
        for other, derivative in derivatives.items():
            stacked = vectorizer.batch.spread(vectorizer.new[derivative])
            rows = pd.slice(stacked, [start], [end], axes=[0])
            block = pd.reshape(rows, [*shape, *sizes(rows)[1:]])
            if forward:
                block = permuted(block, [*range(value.ndim, block.ndim), *range(value.ndim)])
            yield (other, name) if forward else (name, other), block
        start = end


def _shape(vectorizer: RowVectorizer, old: Value) -> list[Size]:
    return list(old.shape) if old.type.static else sizes(vectorizer.shared(old))
