"""Turning the marks that `steering.py` leaves in a trace into cuts and custom gradients."""

from collections.abc import Mapping, Sequence

from irtool.dialects import pd
from irtool.dialects.custom_gradient import with_missing_rule, with_rule
from irtool.dialects.pd_op.support.formulas import detach
from irtool.ir import Builder, Operation, TensorType, Value
from irtool.ir.analysis.aliasing import written
from irtool.ir.core.graph import Argument, alias_root
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.program import STOP_GRADIENT, Program, input_name, stop_flag
from irtool.ir.core.regions import captured, enclosing, substitute
from irtool.ir.core.traits import Detaches
from irtool.ir.core.types import compatible
from irtool.ir.ops.expansion import Slots
from irtool.passes.stop_gradient import cut_results
from irtool.tools.eager.steering import MARKS, Mark


def resolve_marks(
    program: Program, marks: Mapping[Operation, int], failures: Sequence[str]
) -> None:
    _Resolver(program, marks, failures).resolve()


class _Resolver:
    def __init__(
        self, program: Program, marks: Mapping[Operation, int], failures: Sequence[str]
    ) -> None:
        self.marks, self.failures = marks, failures
        self.order = {op: index for index, op in enumerate(program.walk())}
        self.program = program
        outside = (op for op in self.order if marks.get(op) not in (Mark.FORWARD, Mark.COPY))
        self.cuts = {value for op in outside for value in cut_results(op)}  # by their flags alone

    def resolve(self) -> None:
        for op in self.order:
            if self.marks.get(op) == Mark.FORWARD:
                _uncut(op)
            elif op.definition.has(Detaches):  # though the code made the result trainable
                op.set_attribute(STOP_GRADIENT, (True,))
        carriers = [op for op, mark in self.marks.items() if mark >= Mark.HOOK]
        for op in carriers:
            self._read_outputs_as_results(op)
        self._cut_where_flags_were_set()
        for op, mark in self.marks.items():
            if mark in (Mark.NO_GRAD, Mark.FORWARD) and op.block is not None:
                self._cut_results(op, mark)
        for op in reversed(carriers):
            self._replace_carrier(op)
        for op, mark in self.marks.items():
            if mark == Mark.COPY and op.block is not None:
                _drop_copy(op)
        self._clear_stale_flags()

    def _cut_results(self, op: Operation, mark: int) -> None:
        """No gradient comes back to it from an op that was traced in another mode."""
        if op.definition.input_name or op.definition.has(Detaches):
            return
        if mark == Mark.NO_GRAD and op.write_count:
            _write_through_detached_names(op)
        is_constant = not op.regions and not any(x.type.differentiable for x in op.data_operands)
        # What a PyLayer returns is passed on by its custom gradient.
        same = (mark, Mark.COPY) if mark == Mark.FORWARD else (mark,)
        for result in op.results:
            if is_constant or not _is_float(result) or result in self.cuts:
                continue
            users = [user for user in result.uses if self.marks.get(user) not in same]
            if users and result.alias_of is None:
                _read_instead(users, result, _detached(result))

    def _cut_where_flags_were_set(self) -> None:
        """Eager mode looks at a tensor's `stop_gradient` when an op reads it."""
        changes: dict[Value, list[tuple[int, bool]]] = {}
        for op, mark in self.marks.items():
            if mark in (Mark.STOP, Mark.RESUME) and (value := op.operands[0]) is not None:
                changes.setdefault(value, []).append((self.order[op], mark == Mark.STOP))
                op.erase()
        for value, steps in changes.items():
            stopped = [user for user in value.uses if _holds_at(steps, self.order[user])]
            if not stopped:
                continue
            if len(stopped) < len(value.uses):
                self.cuts.discard(value)
            if value not in self.cuts:
                _read_instead(stopped, value, _detached(value))

    def _clear_stale_flags(self) -> None:
        """Paddle propagated these from what an op read before, and now they would be cuts."""
        for op in self.program.walk():
            if stale := [value for value in cut_results(op) if value not in self.cuts]:
                _set_flags(op, [bool(stop_flag(y)) and y not in stale for y in op.results])

    def _read_outputs_as_results(self, carrier: Operation) -> None:
        """An output that was saved has the custom gradient too, in a derivative of higher order."""
        outputs, _, yielded = _parts(carrier)
        for copy, stand_in in zip(outputs, yielded):
            y = copy.op.operands[0] if copy.op else None
            if y is not None and y.op is not None and self.marks.get(y.op) == Mark.FORWARD:
                substitute(carrier.regions[0], {y: stand_in})

    def _replace_carrier(self, carrier: Operation) -> None:
        outputs, inputs, yielded = _parts(carrier)
        failure, mark = divmod(self.marks[carrier], MARKS)
        gradients = {
            index: gradient
            for index, gradient in enumerate(yielded[2 * len(outputs) :])
            if gradient is not yielded[0] and _is_float(inputs[index])
        }
        reason = self.failures[failure - 1] if failure else _fault(carrier, inputs, gradients)
        if mark == Mark.HOOK:
            self._replace_hook(carrier, inputs[0], gradients, reason)
            return
        with Builder.before(carrier):
            if reason:
                results = with_missing_rule(outputs, list(filter(_is_float, inputs)), reason)
            else:
                results = _with_rule_of(carrier, outputs, inputs, gradients)
        _take_flags(results, carrier)
        carrier.replace(results)

    def _replace_hook(
        self, carrier: Operation, x: Value, gradients: dict[int, Value], reason: str | None
    ) -> None:
        """A hook sees the gradient from all readers of its tensor, the earlier ones too."""
        (copy,), _, (_, cotangent, _) = _parts(carrier)
        readers = [u for u in x.uses if u is not copy.op and carrier not in enclosing(u)]
        if not reason and gradients[0] is cotangent and not cotangent.mutable:
            carrier.erase()  # it only looks
            return
        builder = Builder.before(carrier)
        if any(self.order.get(reader, 0) < self.order[carrier] for reader in readers):
            builder = _after_definition(x)
            if any(value not in (x, copy) for value in captured(carrier)):
                reason = "a hook that reads other tensors was registered after its own was used"
        substitute(carrier.regions[0], {copy: x})
        with builder:
            if reason:
                (result,) = with_missing_rule([x], [x], reason)
            else:
                (result,) = _with_rule_of(carrier, [x], [x], gradients)
        _take_flags([result], carrier)
        carrier.erase()
        _read_instead(readers, x, result)


def _holds_at(changes: list[tuple[int, bool]], position: int) -> bool:
    """Was the flag last set to true, before the op at this position?"""
    return next((stop for at, stop in reversed(changes) if at < position), False)


def _parts(carrier: Operation) -> tuple[list[Value], list[Value], list[Value]]:
    """Its outputs, its inputs, and what it yields."""
    end = carrier.regions[0].terminator
    assert end is not None
    operands, yielded = ([x for x in op.operands if x is not None] for op in (carrier, end))
    count = len(yielded) - len(operands)
    return operands[:count], operands[count:], yielded


def _fault(carrier: Operation, inputs: list[Value], gradients: dict[int, Value]) -> str | None:
    """Why the traced rule cannot serve."""
    for index, gradient in gradients.items():
        if not compatible(gradient.type, inputs[index].type):
            return f"it gives {gradient.type} as the gradient of a {inputs[index].type}"
    for op in carrier.walk():
        for value in written(op):
            if (name := input_name(alias_root(value))) is not None:
                return f"it overwrites '{name}'"
    return None


def _with_rule_of(
    carrier: Operation, outputs: list[Value], inputs: list[Value], gradients: dict[int, Value]
) -> Sequence[Value]:
    """Move the carrier's ops into a custom gradient."""
    (source,) = carrier.regions
    stand_ins = _parts(carrier)[2][: 2 * len(outputs)]
    targets = {alias_root(value) for op in carrier.walk() for value in written(op)}

    def rule(results: Sequence[Value], cotangents: Sequence[Value]) -> Slots:
        mapping = dict(zip(stand_ins, [*results, *cotangents]))
        for value in captured(carrier):
            if alias_root(value) in targets:  # it overwrites a tensor that was saved
                mapping[value] = pd.assign(value)
        builder = current_builder()
        for op in source:
            if not op.definition.terminator and not any(r in mapping for r in op.results):
                builder.insert(op.clone(mapping))
        found = map(gradients.get, range(len(inputs)))
        return [None if value is None else mapping.get(value, value) for value in found]

    return with_rule(outputs, inputs, rule)


def _take_flags(results: Sequence[Value], carrier: Operation) -> None:
    for result in results:
        if result.op is not None and result.op.regions:
            _set_flags(result.op, [bool(stop_flag(carrier.result))] * len(results))


def _set_flags(op: Operation, flags: Sequence[bool]) -> None:
    op.set_attribute(STOP_GRADIENT, tuple(flags))


def _uncut(op: Operation) -> None:
    """In a PyLayer's forward function nothing is a cut, should its custom gradient be dropped."""
    if STOP_GRADIENT in op.attributes and not op.definition.input_name:
        floats = [value for value in op.data_operands if value.type.differentiable]
        stopped = all(map(stop_flag, floats)) and not (op.regions or op.definition.has(Detaches))
        _set_flags(op, [stopped or not result.type.differentiable for result in op.results])


def _write_through_detached_names(op: Operation) -> None:
    """Under `no_grad` a write changes a tensor's data, and leaves its gradient as it was."""
    for result in op.results:
        target = result.alias_of
        if target is None or not _is_float(target):
            continue
        if not (target.op and target.op.definition.has(Detaches)):
            with Builder.before(op):
                name = pd.share_data_(target)
            assert name.op is not None
            _set_flags(name.op, [True])
            op.set_operand(op.definition.aliases[result.index], name)
            result.replace_uses(target)


def _is_float(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.differentiable


def _after_definition(value: Value) -> Builder:
    if isinstance(value, Argument):
        return Builder(value.block, value.block.first)
    assert value.op is not None
    return Builder.after(value.op)


def _detached(value: Value) -> Value:
    """The same tensor, under a name through which no gradient passes."""
    with _after_definition(value):
        result = detach(value)
    if value.mutable and result.op is not None:
        result.op.redefine(pd.share_data_)
    return result


def _read_instead(users: Sequence[Operation], old: Value, new: Value) -> None:
    for user in users:
        user.remap_operands({old: new})


def _drop_copy(op: Operation) -> None:
    """Unless a write would tell it from its source."""
    source = op.operands[0]
    if source is not None and not (op.result.uses and (source.mutable or op.result.mutable)):
        op.replace(source)
