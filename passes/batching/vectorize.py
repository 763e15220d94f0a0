"""Building the batched program from a plan."""

from collections.abc import Callable, Iterable

from irtool.dialects import cf, pd
from irtool.dialects.pd_op.support.formulas import scalar
from irtool.dialects.pd_op.support.loops import loop
from irtool.ir import Block, Builder, DType, IRError, Operation, TensorType, Type, Value
from irtool.ir.core.diagnostics import remark
from irtool.ir.core.graph import Argument
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.program import Program
from irtool.ir.core.regions import values_read
from irtool.ir.core.traits import ControlFlow, CustomGradient, Loop, UsesStack
from irtool.ir.ops.expansion import Slots
from irtool.passes.batching.batch import Batch
from irtool.passes.batching.plan import Plan, Span, stack_entry, users_beside
from irtool.passes.batching.rules import batch_op
from irtool.passes.distributed.placement import on_mesh


def normalize(program: Program) -> None:
    """Put the inputs of a program without writes first, and let no op read an output's mark."""
    if on_mesh(program):
        message = "a program on a mesh cannot be batched"
        raise IRError(message, program.location, "batch it before it is placed")
    start = next((op for op in program.block if not op.definition.input_name), None)
    passed_start = False
    for op in program.block:
        passed_start |= op is start
        if op.definition.input_name and passed_start:
            program.block.insert(op, start)
        elif op.definition.output_name and op.results and (value := op.operands[0]) is not None:
            op.result.replace_uses(value)


class Vectorizer:
    """Builds where the builder stands. A new value is batched just if the plan says so."""

    def __init__(self, plan: Plan, batch: Batch) -> None:
        self.plan, self.batch = plan, batch
        self.new: dict[Value, Value] = {}

    def copy_inputs(self, source: Block) -> None:
        builder = current_builder()
        self._copy_arguments(source, builder.block)
        for op in source:
            if op.definition.input_name:
                copy = builder.insert(op.clone(self.new))
                if op.result in self.plan.batched:
                    copy.result.type, copy.result.printed = self._type(op.result), None
                    if "shape" in op.attributes and copy.result.tensor.dims is not None:
                        copy.set_attribute("shape", copy.result.shape)
                    self.batch.add(copy.result)

    def copy_outputs(self, source: Block, convert: Callable[[Value], Value]) -> None:
        """Mark the outputs again. `convert` gives the new value for an old one."""
        for op in source:
            if op.definition.output_name and (old := op.operands[0]) is not None:
                with Builder.here(op.location) as builder:
                    try:
                        value = convert(old)
                    except IRError as error:
                        raise op.blame(error) from None
                    types = [value.type] * len(op.results)
                    builder.create(op.definition, [value], op.attributes, types=types)

    def report(self) -> None:
        """Say why a part runs once for each member."""
        said = {(op.name, cause, op.location): None for op, cause in self.plan.causes.items()}
        for name, cause, location in said:
            remark(f"{name} runs once for each member of the batch: {cause}", location)

    def build(self, steps: Iterable[Operation | Span]) -> None:
        for step in steps:
            first = step if isinstance(step, Operation) else step[-1]
            with Builder.here(first.location):
                if isinstance(step, Operation):
                    self._define(step.results, self.build_op(step))
                else:
                    self._build_span(step)

    def _define(self, old: Iterable[Value], new: Slots) -> None:
        for before, after in zip(old, new):
            if after is not None:
                self.new[before] = self._fitted(after, before)

    def _fitted(self, value: Value, target: object) -> Value:
        return self.batch.spread(value) if target in self.plan.batched else value

    def _type(self, value: Value) -> Type:
        return self.batch.type_of(value.type) if value in self.plan.batched else value.type

    def _marked(self, old: Iterable[Value], new: Iterable[Value]) -> list[Value]:
        pairs = zip(old, new)
        return [self.batch.add(b) if a in self.plan.batched else b for a, b in pairs]

    def build_op(self, op: Operation) -> Slots:
        builder = current_builder()
        is_batched_rule = op.definition.has(CustomGradient) and self.plan.is_varying(op)
        if op.definition.has(ControlFlow) or is_batched_rule:
            return self._build_regions(op)
        if op.definition.terminator:
            assert op.parent is not None
            return builder.create(op.definition, self._passed_on(op, op.parent), {}).results
        if op.definition is cf.tuple_push:
            inlet, *values = [self.new[value] for value in values_read(op)]
            fitted = (self._fitted(v, stack_entry(op, index)) for index, v in enumerate(values))
            return cf.tuple_push.all(inlet, *fitted)
        operands = [None if value is None else self.new[value] for value in op.operands]
        if op.definition is cf.tuple_pop:
            types = list(map(self._type, op.results))
            popped = builder.create(op.definition, operands, op.attributes, types=types)
            return self._marked(op.results, popped.results)
        if not op.definition.has(UsesStack) and self.plan.is_varying(op):
            return batch_op(op, self.batch, operands, self.plan.batched)
        return builder.insert(op.clone(self.new)).results

    def _passed_on(self, op: Operation, owner: Operation) -> list[Value]:
        """The operands of a loop or a terminator, batched where the owner's results are."""
        values = [self.new[value] for value in op.operands if value is not None]
        if owner.definition.has(CustomGradient):
            return list(map(self.batch.spread, values))
        conditions = values[: owner.definition.has(Loop)]
        carried = values[len(conditions) :]
        return conditions + list(map(self._fitted, carried, owner.results))

    def _build_regions(self, op: Operation) -> Slots:
        if op.definition.has(Loop) or op.definition.has(CustomGradient):
            operands = self._passed_on(op, op)
        else:
            operands = [self.new[value] for value in op.operands if value is not None]
        regions = [Block() for _ in op.regions]
        types = list(map(self._type, op.results))
        new = current_builder().create(
            op.definition, operands, op.attributes, types=types, regions=regions
        )
        for source, target in zip(op.regions, regions):
            self._copy_arguments(source, target)
            with Builder(target):
                self.build(self.plan.steps[source])
        return self._marked(op.results, new.results)

    def _copy_arguments(self, source: Block, target: Block) -> None:
        copies: list[Argument] = []
        for argument in source.arguments:
            copies.append(target.add_argument(self._type(argument), argument.attributes))
            copies[-1].name = argument.name
        self.new.update(zip(source.arguments, self._marked(source.arguments, copies)))

    def _build_span(self, span: Span) -> None:
        """A loop over the members, which gathers each result that is read later in an array."""
        inside = set(span)
        made = [result for op in span for result in op.results]
        needed = dict.fromkeys(v for op in span for v in values_read(op) if v.op not in inside)
        kept = [result for result in made if not inside.issuperset(users_beside(result))]
        for value in kept:
            if not isinstance(value.type, TensorType):
                assert value.op is not None
                raise value.op.error(f"an output of type {value.type} cannot have a batch axis")

        def one_member(index: Value, *arrays: Value) -> list[Value]:
            local = {v: self.batch.member(self.new[v], index, v.type) for v in needed}
            for op in span:
                current_builder().insert(op.clone(local))
            written = (pd.array_write(array, local[v], index) for array, v in zip(arrays, kept))
            return [index + 1, *written]

        initial = [scalar(0, DType.int64), *(pd.create_array(dtype=v.dtype) for v in kept)]
        _, *arrays = loop(lambda index, *_: index < self.batch.size, one_member, initial)
        for value, array in zip(kept, arrays):
            types = [self._type(value), TensorType([-1], DType.int32)]
            attributes = {"axis": 0, "use_stack": True}
            stacked = current_builder().create(pd.array_to_tensor, [array], attributes, types=types)
            self.new[value] = self.batch.add(stacked.result)
