"""The passes `vjp` and `jvp`, which add a program's derivatives to it."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from irtool.dialects.pd_op.support.formulas import expand_like, full_like
from irtool.ir import Builder, IRError, TensorType, Value
from irtool.ir.autodiff.activity import Activity
from irtool.ir.autodiff.forward import Pushforward
from irtool.ir.autodiff.reverse import Backprop, tracing
from irtool.ir.core.companions import companion
from irtool.ir.core.diagnostics import UsageError
from irtool.ir.core.program import UPDATED, Program, location_of, stop_flag
from irtool.ir.core.types import compatible
from irtool.passes.derivatives.like_terms import collect_like_terms, is_arithmetic
from irtool.passes.derivatives.sharing import SharedValues, is_gradient_formula
from irtool.passes.pipeline import Names, define_pass
from irtool.passes.transforms.functionalize import remove_writes

Named = dict[str, Value]


@define_pass("vjp", "derivative")
def vjp(
    program: Program,
    *,
    of: Names = (),
    wrt: Names = (),
    seed: Names = (),
    suffix: str = "",
    memory: str = "",
) -> None:
    """Reverse mode: add an input Y@GRAD for each `of`, and an output X@GRAD for each `wrt`.

    of: outputs or %N (default: every float output but the @UPDATED ones)
    wrt: inputs or %N (default: every float input without stop_gradient)
    seed: `ones`, or a value of the program for each `of`, in the place of new inputs
    suffix: default: the first of @GRAD, @GRAD2, ... that no name ends in
    memory: the most that the backward pass may keep, such as 16MiB; the rest is computed again
    """
    budget = None
    if memory:  # imported here, so that a plain `vjp` starts no slower for it
        from irtool.passes.memory.budget import Budget

        budget = Budget(memory)
    suffix = suffix or free_suffix(program, "@GRAD")
    results, sources, given = prepare(program, of, wrt, () if seed == ("ones",) else seed)
    if given and len(seed) != len(results):
        raise UsageError(f"there are {len(results)} values to differentiate, but {len(seed)} seeds")
    ops = list(program.block)
    activity = Activity(ops, sources.values(), results.values())
    shared, ends = None, results
    if _is_higher_order(program, results, activity):
        shared = SharedValues(ops, activity, set(sources.values()))
        ops, ends = list(program.block), {name: shared[y] for name, y in results.items()}
        activity = Activity(ops, sources.values(), ends.values())
    backprop = Backprop(activity, named=True)
    if shared is not None:
        backprop.inlined = {*shared.bodies, *filter(is_arithmetic, ops)}
    if budget:
        budget.govern(backprop)
    seeds = {} if seed else _add_inputs(program, results, suffix)
    with Builder(program.block) as builder, tracing() as new:
        for index, (name, result) in enumerate(results.items()):
            builder.location = location_of(result)
            start = _fitted(seed[index], given[seed[index]], result) if given else seeds.get(name)
            if start is not None and seeds and not _checked_by_name(name, suffix):
                start = expand_like(start, result)
            backprop.add(ends[name], full_like(result, 1) if start is None else start)
        backprop.through(ops)
        gradients = [backprop.dense(value) for value in sources.values()]
        builder.prune(gradients)
    if shared is not None:
        shared.restore(new, gradients)
    last_forward = new[0].previous if new else program.block.last
    if shared is not None:
        gradients = collect_like_terms(new, gradients)
    program.add_outputs({name + suffix: value for name, value in zip(sources, gradients)})
    if budget and last_forward:
        budget.fit(program, last_forward)


def _is_higher_order(program: Program, results: Named, activity: Activity) -> bool:
    """Are the results derivatives, to judge by their ops, their names, or the seeds they read?"""
    if any(map(is_gradient_formula, activity.ops)) or any(map(companion, results)):
        return True
    seeds = [value for name, value in program.inputs.items() if companion(name)]
    return bool(seeds and Activity(program.block, seeds, results.values(), need_rules=False).ops)


@define_pass("jvp", "derivative")
def jvp(program: Program, *, of: Names = (), wrt: Names = (), suffix: str = "") -> None:
    """Forward mode: add an input X@TANGENT for each `wrt`, and an output Y@TANGENT for each `of`.

    of, wrt: as for vjp
    suffix: default: the first of @TANGENT, @TANGENT2, ... that no name ends in
    """
    suffix = suffix or free_suffix(program, "@TANGENT")
    results, sources, _ = prepare(program, of, wrt, ())
    ops = list(program.block)
    activity = Activity(ops, sources.values(), results.values())
    with tangent_inputs(program, sources, suffix) as tangents:
        state = Pushforward(activity, tangents)
        state.through(ops)
        with Builder(program.block):
            found = {name + suffix: state.dense(value) for name, value in results.items()}
        program.add_outputs(found)


@contextmanager
def tangent_inputs(program: Program, sources: Named, suffix: str) -> Iterator[dict[Value, Value]]:
    """Add an input for the tangent of each source, and afterwards fit those that need it."""
    first = program.block.first
    tangents = {}
    for name, tangent in _add_inputs(program, sources, suffix).items():
        source = sources[name]
        if source in tangents:
            message = f"'{name}' is a second name for a value that is in `wrt` already"
            raise IRError(message, location_of(source))
        assert tangent.op is not None
        declaration = source.op if source.op and source.op.definition.input_name else None
        program.block.insert(tangent.op, declaration.next if declaration else first)
        tangents[source] = tangent
    yield tangents
    for name, source in sources.items():
        tangent = tangents[source]
        last = tangent.op if name in program.inputs else source.op
        if last and not _checked_by_name(name, suffix):
            with Builder.after(last):
                fitted = expand_like(tangent, source)
            if fitted is not tangent:
                tangent.replace_uses(fitted, but=fitted.op)


def _checked_by_name(name: str, suffix: str) -> bool:
    """Does a run check the seed's shape against its value's, as it does for `Y@GRAD` and `Y`?

    Any other seed is broadcast to its value, so that it cannot be the larger one.
    """
    return not name.startswith("%") and companion(name + suffix) is not None


def free_suffix(program: Program, stem: str) -> str:
    names = [*program.inputs, *program.outputs]
    candidates = itertools.chain([stem], (f"{stem}{n}" for n in itertools.count(2)))
    return next(suffix for suffix in candidates if not any(name.endswith(suffix) for name in names))


def is_float(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.differentiable


def default_of(program: Program) -> Names:
    return tuple(
        name
        for name, value in program.outputs.items()
        if is_float(value) and not name.endswith(UPDATED)
    )


def default_wrt(program: Program) -> Names:
    return tuple(
        name for name, value in program.inputs.items() if is_float(value) and not stop_flag(value)
    )


def prepare(program: Program, of: Names, wrt: Names, seed: Names) -> tuple[Named, Named, Named]:
    """Functionalize, and find the values that the options name."""
    numbered = program.find(name for name in (*of, *wrt, *seed) if name.startswith("%"))
    replaced = remove_writes(program)
    numbered = {name: replaced.get(value, value) for name, value in numbered.items()}

    def find(names: Names, outputs_first: bool = False) -> Named:
        others = [name for name in names if name not in numbered]
        found = program.find(others, outputs_first) | numbered
        return {name: found[name] for name in names}

    results = find(of or default_of(program), outputs_first=True)
    sources = find(wrt or default_wrt(program))
    seeds = find(seed)
    if not results:
        raise IRError("there is no float output to differentiate", program.location)
    if not sources:
        hint = "name the inputs, as in vjp{wrt=x,w} or --wrt x,w"
        raise IRError("no float input is without stop_gradient", program.location, hint)
    _require_floats([*results.items(), *sources.items()])
    return results, sources, seeds


def _require_floats(values: Iterable[tuple[str, Value]]) -> None:
    for name, value in values:
        if not is_float(value):
            raise IRError(
                f"'{name}' is {value.type}, and only floats have derivatives", location_of(value)
            )


def _add_inputs(program: Program, values: Named, suffix: str) -> Named:
    taken, added = program.inputs, {}
    for name, value in values.items():
        if name + suffix in taken:
            message = f"there is already an input named '{name}{suffix}'"
            raise IRError(message, program.location, "choose another suffix")
        with Builder(program.block, location=location_of(value)):
            added[name] = program.add_input(name + suffix, value.type, stop_gradient=True)
    return added


def _fitted(name: str, seed: Value, result: Value) -> Value:
    if not compatible(seed.type, result.type):
        raise IRError(
            f"the seed {name} is {seed.type}, but must be {result.type}", location_of(seed)
        )
    return expand_like(seed, result)
