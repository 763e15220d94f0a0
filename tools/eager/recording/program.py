"""A recording as one program.

What Python read from a tensor may have decided what ran next. So each such read becomes a guard,
which fails unless the tensor is as it was.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

import numpy as np

from irtool.dialects import pd
from irtool.dialects.custom_gradient import with_missing_rule, with_rule
from irtool.dialects.pd_op.program.diagnostics import assert_
from irtool.dialects.pd_op.support.formulas import detach
from irtool.ir import Array, Builder, DType, IRError, Value
from irtool.ir.core.basis import basis
from irtool.ir.core.builder import erase_unused
from irtool.ir.core.opdef import current_builder
from irtool.ir.core.program import Program
from irtool.ir.core.verifier import verify
from irtool.tools.eager.calls import Tensor, unused
from irtool.tools.eager.locations import Lines
from irtool.tools.eager.recording.expansion import Expansion
from irtool.tools.eager.recording.graph import (
    Alias,
    Hook,
    Invocation,
    Node,
    Pull,
    PyLayerCall,
    Read,
    Recording,
    Step,
    Sum,
    Use,
    Write,
)
from irtool.tools.eager.recording.rules import Rule, rule_of_hook, rule_of_py_layer
from irtool.tools.eager.recording.translation import Translator, type_of

_GUARD_ROUNDINGS = 64  # by which irtool's value of a float may differ from Paddle's


def program_of(recording: Recording) -> tuple[Program, dict[str, Tensor]]:
    """With the weights of the start. Also gives the tensor of each."""
    program = Program()
    writer = _Writer(recording, {})
    with Builder(program.block):
        weights = writer.add_interface(program)
        writer.write()
        outputs = {name: writer.operand(use) for name, use in recording.outputs.items()}
        outputs = (outputs or writer.losses()) | writer.effects(weights)
    program.add_outputs(outputs)
    erase_unused([op for op in program.block if not op.definition.is_interface], ())
    program.weights = {name: np.array(node.array) for node, name in weights.items()}
    program.renumbered = True
    verify(program)
    return program, {name: recording.weights[node] for node, name in weights.items()}


class _Writer:
    def __init__(self, recording: Recording, values: dict[Node, Value]) -> None:
        self._recording, self._values = recording, values
        self._translate, self._lines = Translator(), Lines()
        self._expansion = Expansion(recording, self._translate)
        self._varying: set[Node] = set(values)
        self._latest: dict[Node, Node] = {}  # the last data of each weight
        self._gradients: dict[Node, Node] = {}
        self._hooks: dict[Node | None, list[Hook]] = defaultdict(list)
        for hook in recording.hooks:
            if hook.has_acted:
                message = "the backward pass that was recorded runs this hook, which would be lost"
                raise IRError(message, self._lines.at(hook.site.frame))
            if hook.is_registered and recording.outputs:
                self._hooks[hook.node].append(hook)

    def add_interface(self, program: Program) -> dict[Node, str]:
        recording, names = self._recording, dict[Node, str]()
        for name, node in recording.inputs.items():
            self._values[node] = program.add_input(name, type_of(node), not node.is_hooked)
        for node in recording.weights:
            if node not in self._values:
                names[node] = name = unused(node.name or "weight", {*program.inputs})
                self._values[node] = basis().parameter(name, type_of(node), not node.is_hooked)
        for node, site in recording.escapes.items():
            if node not in self._values:
                message = "this reads a tensor that was computed by something that was not recorded"
                raise IRError(message, self._lines.at(site.frame))
        self._varying.update(self._values)
        for node in list(self._values):
            self._add_hooks(node)
        return names

    def write(self) -> None:
        for step in self._expansion.steps:
            with Builder.here(location := self._lines.at(step.site.frame)):
                try:
                    results = self._results(step)
                except IRError as error:
                    raise IRError(error.diagnostics[0].message, location) from None
            for node, value in zip(step.results, results):
                if node and value is not None:
                    self._values[node] = value
                    self._add_hooks(node)
            is_drawn = isinstance(step, Invocation) and step.rewind is not None
            if is_drawn or not self._varying.isdisjoint(step.operands):
                self._varying.update(filter(None, step.results))
            self._note_effects(step)

    def _note_effects(self, step: Step) -> None:
        if isinstance(step, Sum) and step.accumulates and step.results[0]:
            self._gradients[step.node] = step.results[0]
        if isinstance(step, Invocation):
            for node in step.written:
                if node.memory and node.shape == node.memory.first.shape:
                    self._latest[node.memory.first] = node

    def losses(self) -> dict[str, Value]:
        found: dict[str, Value] = {}
        for root in self._recording.losses:
            found[unused("loss", found)] = self.value(root.node)
        return found

    def effects(self, weights: Mapping[Node, str]) -> dict[str, Value]:
        """The gradient that is left in each weight, and the new data of those that changed."""
        return {
            weights[node] + suffix: self.value(found)
            for suffix, nodes in (("@GRAD", self._gradients), ("@UPDATED", self._latest))
            for node, found in nodes.items()
            if node in weights
        }

    def value(self, node: Node) -> Value:
        if node not in self._values:
            if node in self._expansion.producers:
                raise IRError("irtool does not compute a result that is used here")
            return _constant(node)
        return self._values[node]

    def operand(self, use: Use, is_cut: bool = False) -> Value:
        value = self.value(use.node)
        return detach(value) if use.node.is_float and (is_cut or use.cut) else value

    def _results(self, step: Step) -> Sequence[Value | None]:
        if isinstance(step, Read):
            self._guard(step.uses[0].node)
            return []
        if isinstance(step, PyLayerCall):
            return self._py_layer(step)
        flags = self._expansion.flags.get(step, [False] * len(step.uses))
        is_cut = self._is_cut(step)
        operands = [
            self.operand(use, is_cut and not on) for use, on in zip(step.uses, flags, strict=True)
        ]
        if isinstance(step, Sum):
            dtype = type_of(step.node).dtype
            terms = [basis().cast(term, dtype) for term in operands]
            return [
                reduce(basis().add, terms) if terms else basis().zeros_like(self.value(step.node))
            ]
        if isinstance(step, Write):
            return [self._written(step, *operands)]
        if isinstance(step, Alias):
            return operands
        if isinstance(step, Pull) and isinstance(step.forward, Sum | Alias | Write):
            return self._plain_pull(step, operands)
        return self._inlined(step, operands)

    def _is_cut(self, step: Step) -> bool:
        """Would Paddle pass no gradient through it, whatever the operands' flags?"""
        if isinstance(step, Invocation):
            return not step.is_grad_enabled and step not in self._expansion.flags
        if backward := self._expansion.passes.get(step):
            return not backward.creates_graph
        return isinstance(step, Alias) and step.cuts

    def _inlined(self, step: Step, operands: Sequence[Value]) -> list[Value | None]:
        try:
            if isinstance(step, Invocation) and step.obstacle:
                raise IRError(step.obstacle)
            translation = self._translate(step)
        except IRError:
            if isinstance(step, Pull) and isinstance(step.forward, PyLayerCall):
                return self._backward_function(step.forward, step.of, step.wrt, operands)
            if isinstance(step, Invocation) and self._varying.isdisjoint(step.operands):
                return [_constant(node) if node else None for node in step.results]
            raise
        source, builder = translation.program, current_builder()
        copies = {source.inputs[name]: x for name, x in zip(translation.inputs, operands)}
        for op in source.block:
            if not op.definition.is_interface:
                builder.insert(op.clone(copies)).location = builder.location
        return [
            self._sized(copies[source.outputs[name]], node) if name and node else None
            for name, node in zip(translation.outputs, step.results)
        ]

    def _sized(self, value: Value, node: Node) -> Value:
        """Python may have read a size that depends on the data."""
        dims = value.tensor.dims
        if dims is not None and min(dims, default=0) >= 0:
            return value
        sizes = pd.shape64(value)
        assert_.all(
            pd.all(pd.equal(sizes, basis().tensor(np.array(node.shape, np.int64)))), [sizes]
        )
        return pd.reshape(value, list(node.shape))

    def _written(self, step: Write, old: Value, data: Value) -> Value:
        if step.positions is not None:
            targets, sources = map(basis().tensor, step.positions)
            taken = pd.gather(pd.reshape(data, [-1]), sources, 0)
            flat = pd.scatter(pd.reshape(old, [-1]), targets, taken, overwrite=True)
            data = pd.reshape(flat, list(step.uses[0].node.shape))
        flags = self._expansion.flags.get(step, (False, False))
        return with_rule([data], [old], lambda _, g: g)[0] if flags == (True, False) else data

    def _plain_pull(self, step: Pull, operands: Sequence[Value]) -> list[Value | None]:
        cotangent, forward = operands[-1], step.forward
        if not isinstance(forward, Write) or not step.tracked[1]:
            return [basis().cast(cotangent, operands[index].dtype) for index in step.wrt]
        old, data = (basis().zeros_like(x) for x in operands[:2])
        if forward.positions is None:
            return [(old, cotangent)[index] for index in step.wrt]
        targets, sources = map(basis().tensor, forward.positions)
        flat = pd.reshape(cotangent, [-1])
        taken = pd.gather(flat, targets, 0)
        kept = pd.scatter(flat, targets, basis().zeros_like(taken), overwrite=True)
        moved = pd.scatter(pd.reshape(data, [-1]), sources, taken, overwrite=False)
        return [pd.reshape((kept, moved)[i], list(step.uses[i].node.shape)) for i in step.wrt]

    def _guard(self, node: Node) -> None:
        if node not in self._varying:
            return
        value, array = detach(self.value(node)) if node.is_float else self.value(node), node.array
        if node.is_float:
            wide = DType.complex128 if array.dtype.kind == "c" else DType.float64
            seen, value = basis().tensor(array.astype(wide.numpy)), basis().cast(value, wide)
            holds = pd.logical_or(pd.equal(value, seen), pd.abs(value - seen) <= _leeway(array))
            holds = pd.logical_or(holds, pd.logical_and(pd.isnan(value), pd.isnan(seen)))
        else:
            holds = pd.equal(value, basis().tensor(np.array(array)))
        assert_.all(pd.all(holds), [value], summarize=5)

    def _py_layer(self, step: PyLayerCall) -> list[Value | None]:
        """Its forward ops are there already. Its backward function becomes their rule."""
        results = [self.value(node) if node else None for node in step.returned]
        of = [i for i, node in enumerate(step.results) if node and node.is_float]
        wrt = [i for i, use in enumerate(step.uses) if use.node.is_float and not use.cut]
        if not (of and wrt and step.is_grad_enabled):
            return results
        operands = [self.value(node) for node in step.operands]
        outputs, inputs = (
            [y for i in of if (y := results[i]) is not None],
            [operands[i] for i in wrt],
        )

        def gradients(cotangents: Sequence[Value]) -> list[Value | None]:
            return self._backward_function(step, of, wrt, [*operands, *cotangents])

        by_index = dict(zip(of, _with_custom_gradient(outputs, inputs, gradients)))
        return [by_index.get(index, y) for index, y in enumerate(results)]

    def _backward_function(
        self, step: PyLayerCall, of: Sequence[int], wrt: Sequence[int], operands: Sequence[Value]
    ) -> list[Value | None]:
        return self._rule(rule_of_py_layer(self._recording, step, of, wrt), operands)

    def _add_hooks(self, node: Node) -> None:
        """A hook sees the gradient from all readers. The first to run is the outermost."""
        for hook in reversed(self._hooks.pop(node, [])):
            value, location = self._values[node], self._lines.at(hook.site.frame)
            with Builder.here(location):
                gradients = partial(self._hook_function, hook)
                (self._values[node],) = _with_custom_gradient([value], [value], gradients)

    def _hook_function(self, hook: Hook, cotangents: Sequence[Value]) -> list[Value | None]:
        return self._rule(rule_of_hook(self._recording, hook), cotangents)

    def _rule(self, rule: Rule, inputs: Sequence[Value]) -> list[Value | None]:
        values = dict(zip(rule.recording.inputs.values(), inputs))
        for node, outer in rule.captured.items():
            if outer not in self._values and outer in self._expansion.producers:
                raise IRError(f"the gradient of {rule.title} reads a tensor that is computed later")
            values[node] = self.value(outer)
        inner = _Writer(rule.recording, values)
        inner.write()
        return [inner.value(node) if node else None for node in rule.gradients]


def _with_custom_gradient(
    outputs: Sequence[Value],
    inputs: Sequence[Value],
    gradients: Callable[[Sequence[Value]], list[Value | None]],
) -> Sequence[Value]:
    """If the rule cannot be written, the program still runs, and differentiating it is an error."""
    try:
        with Builder.here() as attempt:
            return with_rule(outputs, inputs, lambda _, cotangents: gradients(cotangents))
    except IRError as error:
        for op in reversed(attempt.created):
            op.erase()
        return with_missing_rule(outputs, inputs, error.diagnostics[0].message)


def _constant(node: Node) -> Value:
    return basis().tensor(np.array(node.array))


def _leeway(array: Array) -> float:
    sizes = np.abs(array.astype(complex))
    epsilon = float(np.spacing(np.ones((), array.real.dtype)))
    return min(_GUARD_ROUNDINGS * epsilon, 2.0**-6) * float(
        sizes[np.isfinite(sizes)].max(initial=0)
    )
