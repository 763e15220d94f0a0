"""The recorder: it listens to Paddle while the user's code runs, and changes nothing."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import paddle

from irtool.ir import Array
from irtool.ir.core.traits import Random
from irtool.ir.ops.registry import lookup
from irtool.tools.eager.calls import Tensor
from irtool.tools.eager.isolation import Frame, announce
from irtool.tools.eager.locations import present_frame
from irtool.tools.eager.recording.arguments import (
    has_data,
    leaves,
    mapped,
    with_numbers_for_attributes,
    with_numbers_for_sizes,
)
from irtool.tools.eager.recording.auto_cast import auto_cast_state
from irtool.tools.eager.recording.graph import (
    Accumulation,
    Alias,
    Backward,
    Callee,
    Hook,
    Invocation,
    Node,
    PyLayerCall,
    Read,
    Recording,
    Site,
    Slot,
    Step,
    Use,
)
from irtool.tools.eager.recording.listening import eager_mode_heard
from irtool.tools.eager.recording.names import Names
from irtool.tools.eager.recording.tracking import Entry, Tracker, gradient_node
from irtool.tools.eager.state import generator_states, to_array

Proceed = Callable[[], Any]
"""Does what Paddle would have done."""

_HARMLESS_ROUNDINGS = 4  # half of what the judge of the wiring allows, which must absorb them


class Recorder:
    """It hears the thread that made it. Inside a backward pass it hears only its hooks."""

    def __init__(self, layers: Mapping[str, Any] | None = None, waits: bool = False) -> None:
        """If it `waits`, it records nothing before the first op that Paddle differentiates."""
        self.recording = Recording()
        self.is_waiting = waits
        self._names = Names(layers or {})
        self._steps = self.recording.steps
        self._tracker = Tracker(self._add, self._site)
        self.recording.living = self._tracker.living
        self._thread: tuple[int, int] | None = _this_thread()
        self._is_paused = False
        self._no_grad_depth = 0
        self._held: set[int] = set()
        self._cuts: dict[Entry, tuple[Node | None, Site]] = {}
        self._backward: Backward | None = None
        self._hooked: weakref.WeakSet[partial[None]] = weakref.WeakSet()  # Paddle's graph owns them
        self._leaf_hooks: list[tuple[Tensor, int]] = []
        self._gradients: dict[Node, Tensor] = {}  # kept, so that a later `.grad` is known
        self._early_hooks: dict[int, list[Hook]] = {}  # by tensors that it has not yet met
        self._handles: dict[Hook, Any] = {}  # of the user's hooks on leaves

    @contextmanager
    def listening(self) -> Iterator[Recording]:
        start = time.monotonic()
        try:
            with eager_mode_heard(self):
                yield self.recording
        finally:
            self.stop()
            self.recording.seconds = time.monotonic() - start

    def stop(self) -> None:
        self._thread = None
        while self._leaf_hooks:
            tensor, hook = self._leaf_hooks.pop()
            tensor._remove_grad_hook(hook)
        self._names.give(self.recording)

    def is_listening(self) -> bool:
        is_own = not self._is_paused and _this_thread() == self._thread
        return is_own and bool(paddle.in_dynamic_mode())

    def hears_layers(self) -> bool:
        """Also inside a backward pass, where `recompute` calls them and they register hooks."""
        is_inside = self._backward is not None and _this_thread() == self._thread
        return is_inside or self.is_listening()

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    @contextmanager
    def new_hooks_removed(self) -> Iterator[None]:
        """A hook on a weight would outlive the call that registers it."""
        try:
            yield
        finally:
            for hook, handle in self._handles.items():
                if hook.is_registered:
                    handle.remove()
                    hook.is_registered = True  # as far as the call goes

    def add_weights(self, tensors: Sequence[Tensor]) -> None:
        """These count as weights if they are used, though they are no layer's."""
        self._held.update(map(id, tensors))

    def add_unrun_pass(self, outputs: Sequence[str]) -> None:
        """Paddle gives these outputs no gradient, and it may owe them one."""
        roots = [self.recording.outputs[name] for name in outputs]
        if roots := [root for root in roots if root.node.is_float]:
            self._add(Backward(uses=[self._uneven(root.node) for root in roots], roots=roots))

    def add_input(self, name: str, tensor: Tensor) -> None:
        with self.paused():
            node = self._use(tensor)[0].node
        node.name, self.recording.inputs[name] = name, node

    def add_output(self, name: str, tensor: Tensor) -> None:
        with self.paused():
            self.recording.outputs[name] = self._use(tensor)[0]

    # What Paddle tells it.

    def called(self, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self.paused():
            if self._still_waits(args):
                with _announced(callee.name, present_frame()):
                    return callee.function(*args, **kwargs)
            is_index = callee.is_method
            sized = tuple(with_numbers_for_sizes(arg, self._number, is_index) for arg in args)
            if not callee.is_method:
                sized = with_numbers_for_attributes(callee.name, sized, self._item)
            step, tensors, entries = self._begin(Invocation, callee, sized, kwargs)
            nodes = list(map(gradient_node, tensors))
            with _announced(step.title, step.site.frame):
                returned = callee.function(*args, **kwargs)
            # A method that gives nothing writes to its tensor.
            results = leaves(args[0] if returned is None and callee.is_method else returned)
            self._finish(step, results, dict(zip(map(id, tensors), zip(entries, nodes))))
            if step.is_the_users:
                self._note_overwritten(step, tensors, results)
            return returned

    def applied(
        self, owner: Any, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        with self.paused():
            if self._still_waits(args):
                return callee.function(*args, **kwargs)
            step, operands, entries = self._begin(PyLayerCall, callee, args, kwargs)
        assert isinstance(step, PyLayerCall)
        step.owner = owner
        announce(step.title, step.site.frame)
        outer = self._steps, self._tracker.lent
        self._steps, self._tracker.lent = step.inner, entries
        try:
            returned = callee.function(*args, **kwargs)
            with self.paused():
                tensors = [leaf if has_data(leaf) else None for leaf in leaves(returned)]
                found = [None if t is None else self._tracker.present(t) for t in tensors]
        finally:
            self._steps, self._tracker.lent = outer
        with self.paused():
            step.returned = [entry.node if entry else None for entry in found]
            step.gives(_copy_of(entry.node) if entry else None for entry in found)
            self._add(step)
            for tensor, entry, node in zip(tensors, found, step.results):
                if entry and node:
                    entry.node = node
                    self._attach(tensor, entry, step)
            self._note_overwritten(step, operands, tensors)
        return returned

    def read(self, tensor: Tensor) -> None:
        with self.paused():
            if not self.is_waiting and has_data(tensor):
                self._add(Read(uses=[self._use(tensor)[0]], site=self._site()))

    def detached(self, tensor: Tensor, proceed: Proceed) -> Any:
        with self.paused():
            result = proceed()
            if not self.is_waiting and has_data(tensor):
                entry = self._tracker.present(tensor)
                copy = Entry(entry.node, entry.layout, entry.checksum)
                self._cut(copy, "detach()", Use(entry.node, entry.is_attached))
                self._tracker.bind(result, copy)
            return result

    def twinned(self, twin: Tensor) -> Tensor:
        """It is matched now, since its original may be gone when it is used."""
        with self.paused():
            if not self.is_waiting and has_data(twin):
                self._tracker.present(twin)
        return twin

    def flag_set(self, tensor: Tensor, stop: bool) -> None:
        """It cuts what the tensor holds now, and not what a view may later write into it."""
        if entry := self._tracker.known(tensor):
            if stop:
                self._cuts[entry] = (None if entry.is_attached else entry.node), self._site()
            else:
                self._cuts.pop(entry, None)

    def no_grad_changed(self, by: int) -> None:
        self._no_grad_depth += by

    def layer_called(self, layer: Any, proceed: Proceed) -> Any:
        with self._names.inside(layer):
            return proceed()

    def hook_registered(
        self, tensor: Tensor, function: Callable[[Tensor], Any], register: Callable[[Any], Any]
    ) -> Any:
        hook = Hook(None, function, self._site())
        with self.paused():
            if self.is_waiting or not has_data(tensor):
                self._early_hooks.setdefault(id(tensor), []).append(hook)
                weakref.finalize(tensor, self._early_hooks.pop, id(tensor), None)
            elif self._backward:
                hook.node, hook.is_followed = self._tracker.node_for(to_array(tensor)), False
                self.recording.hooks.append(hook)
            else:
                hook.node = self._use(tensor)[0].node
                self.recording.hooks.append(hook)
        stand_in = partial(self._run_hook, hook)
        weakref.finalize(stand_in, setattr, hook, "is_registered", False)
        handle = register(stand_in)
        if tensor.is_leaf and not self.is_waiting:
            self._handles[hook] = handle
        return handle

    def differentiated(
        self,
        roots: Sequence[Tensor],
        seeds: Sequence[Tensor | None],
        proceed: Proceed,
        targets: Sequence[Tensor] | None = None,
        blocked: Sequence[Tensor] = (),
        creates_graph: bool = False,
        retains_graph: bool = False,
    ) -> Any:
        with self.paused():
            if self.is_waiting:
                return proceed()
            used = [self._use(root)[0] for root in roots]
            pairs = zip(used, seeds or [None] * len(used))
            given = [self._ones(root.node) if g is None else self._use(g)[0] for root, g in pairs]
            step = Backward(uses=given, roots=used, site=self._site(), creates_graph=creates_graph)
            step.retains_graph = retains_graph
            step.blocked = [self._use(tensor)[0].node for tensor in blocked]
            if creates_graph:
                step.standing = {hook.args[0] for hook in self._hooked}
            if targets is not None:
                step.targets = [self._use(tensor)[0].node for tensor in targets]
            reached = self.recording.leaves if targets is None else {}
            before = {leaf: self._gradient_of(leaf) for leaf in reached}
            self._backward = step
            try:
                with _announced(step.title, step.site.frame):
                    returned = proceed()
            finally:
                self._backward = None
            if targets is not None:
                step.gives(self._result_of_grad(tensor, step) for tensor in returned)
            for leaf, old in before.items():
                if leaf in step.seen or self._has_other_gradient(leaf, old):
                    after = self._gradient_of(leaf, is_new=True)
                    step.accumulations[leaf] = Accumulation(old, after)
            self._add(step)
            return returned

    # Calls.

    def _add(self, step: Step) -> None:
        self._steps.append(step)

    def _site(self) -> Site:
        return Site(present_frame(), self._names.layer)

    def _still_waits(self, args: tuple[Any, ...]) -> bool:
        if self.is_waiting and paddle.is_grad_enabled():
            tensors = filter(has_data, leaves(args))
            self.is_waiting = all(tensor.stop_gradient for tensor in tensors)
        return self.is_waiting

    def _item(self, tensor: Tensor) -> Any:
        self._add(Read(uses=[self._use(tensor)[0]], site=self._site()))
        return tensor.item()

    def _number(self, tensor: Tensor) -> int:
        return int(self._item(tensor))

    def _begin(
        self, kind: type[Invocation], callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Invocation, list[Tensor], list[Entry]]:
        tensors: list[Tensor] = []

        def take(leaf: Any) -> Any:
            if not has_data(leaf):
                return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
            tensors.append(leaf)
            return Slot(len(tensors) - 1)

        args, kwargs = mapped(take, args), mapped(take, kwargs)
        found = list(map(self._use, tensors))
        step = kind(
            uses=[use for use, _ in found],
            site=self._site(),
            callee=callee,
            args=args,
            kwargs=kwargs,
            is_grad_enabled=paddle.is_grad_enabled(),
            no_grad_depth=self._no_grad_depth,
            auto_cast=auto_cast_state(),
            rewind=generator_states(kind is PyLayerCall) if _may_draw(callee) else None,
            obstacle=_obstacle_in(tensors) or _hidden_memory(callee, tensors),
        )
        return step, tensors, [entry for _, entry in found]

    def _finish(
        self, step: Invocation, results: list[Any], operands: dict[int, tuple[Entry, int | None]]
    ) -> None:
        """`operands` has the entry of each, and the gradient node that it had before the call."""
        entries = [entry for entry, _ in operands.values()]
        made = [self._tracker.made(y, entries) if has_data(y) else None for y in results]
        step.obstacle = step.obstacle or _obstacle_in(filter(has_data, results))
        step.gives(found and found[0].node for found in made)
        unchanged = 0
        added = len(self._steps)
        for tensor, found in zip(results, made):
            if found is None:
                continue
            entry, shared = found
            own, node = operands.get(id(tensor), (None, None))
            is_relinked = own is None or gradient_node(tensor) != node
            is_rewritten = (
                shared is not None and shared.layout == entry.layout and not shared.equals(entry)
            )
            if own and own.equals(entry) and not is_relinked and not step.callee.is_in_place:
                unchanged += 1
                continue
            if own or is_rewritten:
                step.written.append(entry.node)
                self._tracker.wrote(entry, step.site, own is None)
            if own and own.is_attached and not is_relinked:
                self._tracker.overwrite(own, Use(entry.node), step.site)
                own.layout, own.checksum = entry.layout, entry.checksum
                self._tracker.bind(tensor, own)
            else:
                self._tracker.bind(tensor, entry)
                self._attach(tensor, entry, step)
        if unchanged < sum(found is not None for found in made):
            self._steps.insert(added, step)

    def _note_overwritten(self, step: Step, operands: list[Tensor], results: list[Any]) -> None:
        """Autograd knows of a write by the user's kernel only if that returns the operand."""
        for tensor, use in zip(operands, step.uses):
            if use.is_tracked and not any(tensor is result for result in results):
                node = self._tracker.present(tensor).node
                if node is not use.node and _differ(use.node.array, node.array):
                    self.recording.overwritten[node] = step

    # Tensors and their gradients.

    def _use(self, tensor: Tensor) -> tuple[Use, Entry]:
        entry = self._tracker.present(tensor)
        if tensor.persistable and entry.node.producer and not entry.is_attached:
            if not tensor.stop_gradient:  # a weight that was made while it listened
                entry.node = Node(entry.node.shape, entry.node.dtype, entry.node.load)
                self._tracker.bind(tensor, entry)
        node, is_tracked = entry.node, not tensor.stop_gradient and entry.node.is_float
        if node.producer is None and (tensor.persistable or id(tensor) in self._held):
            self.recording.weights.setdefault(node, tensor)
        if is_tracked and not entry.is_attached:
            if node.producer or node.is_hooked:
                self._cut(entry, "a new leaf", Use(node))
            self._add_leaf(tensor, entry)
        only, site = self._cuts.get(entry, (None, None))
        return Use(entry.node, is_tracked, site if only in (None, entry.node) else None), entry

    def _cut(self, entry: Entry, cause: str, use: Use) -> None:
        step = Alias(uses=[use], site=self._site(), cause=cause, cuts=True)
        entry.node = _copy_of(use.node)
        step.gives([entry.node])
        self._add(step)

    def _add_leaf(self, tensor: Tensor, entry: Entry) -> None:
        early = self._early_hooks.pop(id(tensor), [])
        for hook in early:
            hook.node = entry.node
        self.recording.hooks += early
        number = self._hook(tensor, entry)
        if tensor.is_leaf:
            self.recording.leaves[entry.node] = tensor
            self._leaf_hooks.append((tensor, number))
            if number > len(early):
                self.recording.hooked_before.add(entry.node)
        else:
            self.recording.escapes[entry.node] = self._site()

    def _attach(self, tensor: Tensor, entry: Entry, step: Invocation) -> None:
        entry.is_attached = False
        if step.is_grad_enabled and not tensor.stop_gradient and not tensor.is_leaf:
            if entry.node.is_float and any(use.is_tracked for use in step.uses):
                self._hook(tensor, entry)

    def _hook(self, tensor: Tensor, entry: Entry) -> int:
        entry.node.is_hooked = entry.is_attached = True
        entry.gradient_node = gradient_node(tensor)
        hook = partial(self._saw, entry.node)
        self._hooked.add(hook)
        return int(tensor._register_grad_hook(hook))

    def _saw(self, node: Node, gradient: Tensor) -> None:
        """A leaf may get several, from the backward passes that `recompute` runs."""
        if self._backward is None or not has_data(gradient):
            return
        array, seen = node.fitted(to_array(gradient)), self._backward.seen
        seen[node] = self._tracker.node_for(array + seen[node].array if node in seen else array)
        if step := node.producer:
            announce(f"the backward step of {step.title}", step.site.frame)

    def _run_hook(self, hook: Hook, gradient: Tensor) -> Any:
        if self._backward is None or not has_data(gradient):
            return hook.function(gradient)
        before, version = to_array(gradient), gradient._inplace_version()
        returned = hook.function(gradient)
        left = gradient if returned is None else returned
        after = to_array(left) if has_data(left) else before
        is_changed = _differ(before, after)
        if is_changed or left is not gradient or gradient._inplace_version() != version:
            hook.has_acted = True
            hook.saw_only_zeros &= not before.any()
        if is_changed:
            hook.change = hook.change or (before, after)
            hook.is_followed &= not self._backward.creates_graph  # Paddle differentiates the hook
            if hook.node:
                self._backward.altered[hook.node] = self._tracker.node_for(after)
        return returned

    def _ones(self, root: Node) -> Use:
        return Use(self._tracker.node_for(np.ones(root.shape, root.dtype)))

    def _uneven(self, root: Node) -> Use:
        drawn = np.random.default_rng(0).uniform(1, 2, root.shape)
        return Use(self._tracker.node_for(np.asarray(drawn).astype(root.dtype)))

    def _has_other_gradient(self, leaf: Node, old: Node | None) -> bool:
        """A hook or a PyLayer may write to `.grad` by hand."""
        gradient = self.recording.leaves[leaf]._grad_ivar()
        return has_data(gradient) and (old is None or _differ(old.array, to_array(gradient)))

    def _gradient_of(self, leaf: Node, is_new: bool = False) -> Node | None:
        gradient = self.recording.leaves[leaf]._grad_ivar()
        if not has_data(gradient):
            return None
        if not is_new:
            return self._tracker.present(gradient).node
        self._gradients[leaf] = gradient
        entry = self._tracker.made(gradient, [])[0]
        self._tracker.bind(gradient, entry)
        return entry.node

    def _result_of_grad(self, tensor: Tensor, step: Backward) -> Node | None:
        """It gets no hook, since Paddle may use the same tensor inside the backward pass."""
        if not has_data(tensor):
            return None
        entry = self._tracker.made(tensor, [])[0]
        entry.is_attached = step.creates_graph and not tensor.stop_gradient
        entry.gradient_node = gradient_node(tensor)
        self._tracker.bind(tensor, entry)
        return entry.node


def _this_thread() -> tuple[int, int]:
    """A DataLoader's workers are forks, in which the thread keeps its number."""
    return os.getpid(), threading.get_ident()


@contextmanager
def _announced(title: str, frame: Frame | None) -> Iterator[None]:
    announce(title, frame)
    yield
    announce(f"the code after {title}", frame)


def _copy_of(node: Node) -> Node:
    return Node(node.shape, node.dtype, node.load, memory=node.memory)


def _differ(first: Array, second: Array) -> bool:
    """By more than the roundings of `g * n / n`."""
    if np.array_equal(first, second):
        return False
    unit = float(np.spacing(np.ones((), first.real.dtype)))
    kind = complex if first.dtype.kind == "c" else float
    new, old = second.astype(kind), first.astype(kind)
    return not np.allclose(new, old, rtol=_HARMLESS_ROUNDINGS * unit, atol=0, equal_nan=True)


def _obstacle_in(tensors: Any) -> str | None:
    is_dense = all(tensor.is_dense() for tensor in tensors)
    return None if is_dense else "it works on a sparse or a distributed tensor"


def _hidden_memory(callee: Callee, tensors: Sequence[Tensor]) -> str | None:
    """These ops count from the start of their last operand's memory, and not of the operand."""
    if callee.name not in ("pd_op.as_strided", "pd_op.set_"):
        return None
    is_whole = tensors[-1].is_contiguous() and not tensors[-1]._offset()
    return None if is_whole else f"{callee.name} reads the memory behind a view"


def _may_draw(callee: Callee) -> bool:
    return not callee.is_method and _op_may_draw(callee.name)


@cache
def _op_may_draw(name: str) -> bool:
    definition = lookup(name)
    return not definition.known or definition.has(Random)
