"""The pass `vmap`, which makes a program take a batch of inputs."""

from irtool.dialects import builtin, pd
from irtool.ir import Block, Builder, IRError, TensorType, Value
from irtool.ir.analysis.liveness import remove_dead
from irtool.ir.core.diagnostics import UsageError, nearest
from irtool.ir.core.program import Program, location_of
from irtool.passes.batching.batch import Batch
from irtool.passes.batching.plan import Plan
from irtool.passes.batching.vectorize import Vectorizer, normalize
from irtool.passes.pipeline import Names, define_pass
from irtool.passes.transforms.functionalize import remove_writes


@define_pass("vmap")
def vmap(program: Program, *, over: Names = (), size: int = -1, loop: bool = False) -> None:
    """Give some inputs, and all outputs, a leading batch axis.

    over: inputs (default: all but the parameters)
    size: the length of that axis (default: -1, any)
    loop: run once for each member, which is slower but needs less memory
    """
    if size < -1:
        raise UsageError(f"size is {size}, but must be a length, or -1")
    varying = _inputs_named(program, over)
    remove_writes(program)
    normalize(program)
    remove_dead(program)
    plan = Plan(program.block, varying.values(), redraw=True, loop=loop)
    source, batch = program.block, Batch(size)
    vectorizer = Vectorizer(plan, batch)
    with Builder(Block()) as builder:
        vectorizer.copy_inputs(source)
        if size == -1:
            _share_batch_size(vectorizer, list(varying.values()))
        vectorizer.build(plan.steps[source])
        vectorizer.copy_outputs(source, lambda value: batch.spread(vectorizer.new[value]))
    program.block = builder.block
    for name in varying.keys() & program.weights.keys():
        del program.weights[name]
    remove_dead(program)
    vectorizer.report()


def _is_weight(value: Value) -> bool:
    definition = value.op.definition if value.op else None
    return definition in (builtin.parameter, builtin.named_constant)


def _inputs_named(program: Program, names: Names) -> dict[str, Value]:
    inputs = program.inputs
    names = names or tuple(name for name, value in inputs.items() if not _is_weight(value))
    if not names:
        raise IRError("there is no input to batch", program.location, "name some with over=")
    for name in names:
        if name not in inputs:
            raise IRError(f"no input is named '{name}'", program.location, nearest(name, inputs))
        value = inputs[name]
        if not isinstance(value.type, TensorType):
            message = f"'{name}' is {value.type}, but only a tensor can be batched"
            raise IRError(message, location_of(value))
    return {name: inputs[name] for name in names}


def _share_batch_size(vectorizer: Vectorizer, inputs: list[Value]) -> None:
    """The first input tells the size. A batch of 1 in another must fail, and not broadcast."""
    batch = vectorizer.batch
    first, *others = sorted(inputs, key=lambda value: value.tensor.dims is None)
    shape = pd.shape64(vectorizer.new[first])
    batch.size = pd.slice(shape, [0], [1], axes=[0], decrease_axis=[0])
    for old in others:
        with Builder.here(location_of(old)):
            vectorizer.new[old] = batch.checked(vectorizer.new[old])
