"""Deciding which values differ over a batch, and which ops must run once for each member.

A value is batched if it depends on a batched one, or on a random draw. An op that reads one is
applied to the whole batch if a rule allows, and is otherwise expanded. If neither is possible it is
looped: it runs once for each member. So is a branch or a loop whose condition is batched.

Looped ops are gathered into spans, and each span becomes one loop over the members. Only tensors of
one shape for all members can be stacked, and so leave a span. Any other result is private: a tensor
whose sizes may depend on data, a tensor array, a vec or a stack. The span stays open until the last
user of a private value has joined it. Ops that do not read the span's results go ahead of it.

Values flow backwards through loops and stacks, so the walk is repeated until nothing changes.
"""

from collections.abc import Iterable

from irtool.dialects import cf, pd
from irtool.dialects.pd_op.program.control import if_, while_
from irtool.ir import NULL, Block, NotStaticError, Operation, TensorType, Value, same_shape
from irtool.ir.core.graph import stack_of
from irtool.ir.core.regions import enclosing, links, values_read
from irtool.ir.core.traits import ChecksValues, ControlFlow, CustomGradient, UsesStack
from irtool.passes.batching.rules import can_batch
from irtool.passes.transforms.decompose import next_expansion, replace_by

Span = list[Operation]


def may_draw(op: Operation) -> bool:
    """Might its results differ between two runs on the same operands?"""
    if not op.has_own_effects or op.definition.has(UsesStack):
        return False
    if op.definition.is_interface or op.definition.has(ChecksValues) or op.definition is pd.print:
        return False
    has_fixed_seed = op.definition in (pd.uniform, pd.gaussian) and op.params["seed"]
    return not has_fixed_seed


def stack_entry(op: Operation, position: int) -> object:
    """Stands for one position of all the tuples on the op's stack."""
    return stack_of(op), position


class Plan:
    """Making it expands ops of the block. Inputs and outputs are not among the steps."""

    def __init__(self, block: Block, varying: Iterable[Value], redraw: bool, loop: bool) -> None:
        """With `redraw`, each member has its own random numbers. With `loop`, no rule is used."""
        self.redraw, self.loop = redraw, loop
        self.batched: set[object] = set(varying)  # values, and entries of stacks
        self.looped: set[Operation] = set()
        self.causes: dict[Operation, str] = {}  # why some are looped; the rest follow from those
        self.steps: dict[Block, list[Operation | Span]] = {}
        self._expansions = 0
        before = None
        while before != (now := (len(self.batched), len(self.looped), self._expansions)):
            before = now
            self._schedule(block)

    def is_varying(self, op: Operation) -> bool:
        return not self.batched.isdisjoint(values_read(op)) or (self.redraw and may_draw(op))

    def _schedule(self, block: Block) -> bool:
        """Find the block's steps. Returns False if it would yield a private value."""
        steps = self.steps[block] = []
        span = _OpenSpan()
        pending = [op for op in block if not op.definition.is_interface][::-1]
        while pending:
            op = pending.pop()
            if op in span.awaited and op.definition.terminator:
                return False
            reads_span = bool(span.ops) and not span.results.isdisjoint(values_read(op))
            if reads_span and span.awaited:
                self.looped.add(op)
            if op not in self.looped and (parts := self._visit(op)) is not None:
                pending += [part for part in parts if part.block is block][::-1]
            elif op in self.looped:
                self._mark_looped(op)
                span.add(op)
            elif reads_span or (span.ops and op.definition.terminator):
                steps += [span.ops, op]
                span = _OpenSpan()
            else:
                steps.append(op)
        if span.ops:
            steps.append(span.ops)
        return True

    def _visit(self, op: Operation) -> list[Operation] | None:
        """Mark what the op makes batched, or mark it as looped, or return its expansion."""
        if op.definition.has(ControlFlow):
            self._visit_regions(op)
        elif op.definition.has(CustomGradient):
            self._visit_rule(op)
        elif op.definition.has(UsesStack):
            self._visit_stack(op)
        elif not op.definition.terminator and self.is_varying(op):
            return self._visit_varying(op)
        return None

    def _visit_varying(self, op: Operation) -> list[Operation] | None:
        if self.loop:
            self.looped.add(op)
            return None
        body = next_expansion(op)
        shapes_only = self.batched.isdisjoint(op.data_operands)
        # The expansion of an op that reads only shapes is not batched at all.
        if can_batch(op, self.batched) and not (body and shapes_only):
            if op.definition is not pd.shape64:
                self._mark_results(op)
            return None
        if body is not None:
            try:
                parts = replace_by(op, body)
            except NotStaticError:
                pass
            else:
                self._expansions += 1
                return parts
        self._loop_because(op, "it has no batching rule for these operands")
        return None

    def _visit_regions(self, op: Operation) -> None:
        self._mark_links(op)
        if not self.batched.isdisjoint(_conditions(op)):
            what = "number of trips" if op.definition is while_ else "condition"
            self._loop_because(op, f"its {what} may differ over the batch")
        elif all(map(self._schedule, op.regions)):
            self._mark_links(op)
        else:
            self.looped.add(op)

    def _visit_rule(self, op: Operation) -> None:
        """All or nothing of it is batched. An input that is not gets the members' sum."""
        if not self.is_varying(op):
            return
        self.batched.update(op.defined_values)
        if not self._schedule(op.regions[0]):
            self.looped.add(op)

    def _mark_links(self, op: Operation) -> None:
        for link in links(op):
            if not self.batched.isdisjoint(link.sources):
                self.batched.update(link.targets)

    def _visit_stack(self, op: Operation) -> None:
        if op.definition is cf.tuple_push:
            for position, value in enumerate(op.operands[1:]):
                if value in self.batched:
                    self.batched.add(stack_entry(op, position))
        elif op.definition is cf.tuple_pop:
            for position, value in enumerate(op.results):
                if stack_entry(op, position) in self.batched:
                    self.batched.add(value)

    def _loop_because(self, op: Operation, cause: str) -> None:
        self.looped.add(op)
        self.causes[op] = cause

    def _mark_results(self, op: Operation) -> None:
        self.batched.update(result for result in op.results if result.type is not NULL)

    def _mark_looped(self, op: Operation) -> None:
        """Each member needs its own copy of every stack that the op uses."""
        self._mark_results(op)
        for inner in op.walk():
            if inner.definition.has(UsesStack) and inner.operands:
                creator = stack_of(inner)
                if not isinstance(creator, Operation) or creator.definition is not cf.stack_create:
                    raise inner.error("cannot be batched, since its stack comes from elsewhere")
                self.looped.add(creator)


class _OpenSpan:
    def __init__(self) -> None:
        self.ops: Span = []
        self.results: set[Value] = set()
        self.awaited: set[Operation] = set()  # later ops of the block that read a private value
        self._private: set[Value] = set()

    def add(self, op: Operation) -> None:
        self.ops.append(op)
        self.results.update(op.results)
        self.awaited.discard(op)
        for result in op.results:
            if result.uses and not self._has_one_shape(result, op):
                self._private.add(result)
                users = users_beside(result)
                self.awaited.update(user for user in users if not user.definition.is_interface)

    def _has_one_shape(self, result: Value, op: Operation) -> bool:
        if not isinstance(result.type, TensorType):
            return False
        shared = (value for value in values_read(op) if value not in self._private)
        return result.type.static or any(same_shape(result, value) for value in shared)


def users_beside(result: Value) -> list[Operation]:
    """The ops of the result's own block that read it, or whose regions do."""
    assert result.op is not None
    block = result.op.block
    return [op for user in result.uses for op in enclosing(user) if op.block is block]


def _conditions(op: Operation) -> list[Value | None]:
    if op.definition is while_ and (end := op.regions[0].terminator):
        return [op.operands[0], end.operands[0]]
    return [op.operands[0]] if op.definition is if_ else []
