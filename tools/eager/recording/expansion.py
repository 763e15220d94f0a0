"""Spelling out each backward pass, as the steps that it should have taken.

A node is live if the derivative reaches it: Paddle differentiates it, or ought to. A pass becomes a
`Pull` for each step with live operands, and a `Sum` for each cotangent. Those are steps like any
other, so a later pass goes through them to the higher derivatives.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence

from irtool.ir import IRError
from irtool.tools.eager.recording.graph import (
    Alias,
    Backward,
    Invocation,
    Memory,
    Node,
    Pull,
    PyLayerCall,
    Recording,
    Step,
    Sum,
    Use,
    Write,
    flattened,
)
from irtool.tools.eager.recording.translation import Translator


class Expansion:
    def __init__(self, recording: Recording, translate: Translator) -> None:
        self.steps: list[Step] = []
        self.live: set[Node] = {*recording.leaves, *recording.escapes}
        self.flags: dict[Step, tuple[bool, ...]] = {}  # the operands that pass a derivative on
        self.passes: dict[Step, Backward] = {}  # that each derived step belongs to
        self.producers: dict[Node, Step] = {}
        self.dissolved: list[PyLayerCall] = []  # their ops stand for them
        self._recording, self._translate = recording, translate
        self._positions: dict[Step, int] = {}
        self._shared: set[Node] = set()  # their hooks also see what passes by other ways
        self._written: set[Memory] = set()  # through a view, which Paddle does not differentiate
        self._add_all(recording.steps, None)

    def position(self, step: Step) -> int:
        return self._positions[step]

    def _add_all(self, steps: Sequence[Step], no_grad_depth: int | None) -> None:
        """Steps at `no_grad_depth` count as differentiated, though `no_grad` holds."""
        for step in steps:
            if isinstance(step, Backward):
                self._add_pass(step)
            elif isinstance(step, PyLayerCall):
                self._add_py_layer(step, _is_enabled(step, no_grad_depth))
            else:
                self._add(step, _is_enabled(step, no_grad_depth))

    def _add(self, step: Step, is_enabled: bool) -> None:
        self._positions[step] = len(self.steps)
        self.steps.append(step)
        self.producers.update(dict.fromkeys(filter(None, step.results), step))
        flags = tuple(is_enabled and self._is_live(use) for use in step.uses)
        if any(flags):
            self.flags[step] = flags
            self.live.update(self._live_results(step, flags))
            if isinstance(step, Write) and flags[1] and (memory := step.uses[0].node.memory):
                self._written.add(memory)

    def _is_live(self, use: Use) -> bool:
        return use.node in self.live and use.cut is None

    def _live_results(self, step: Step, flags: tuple[bool, ...]) -> Iterator[Node]:
        floats = [node if node and node.is_float else None for node in step.results]
        if not any(floats) or not isinstance(step, Invocation | Pull):
            return filter(None, floats)
        if any(node.is_hooked for node in filter(None, floats)):
            return (node for node in floats if node and node.is_hooked)
        try:
            varying = self._translate(step).varying(flags)
        except IRError:  # Paddle says whether an opaque op has a gradient, unless it was not asked
            is_asked = isinstance(step, Invocation) and step.is_grad_enabled
            varying = [not (is_asked and any(use.is_tracked for use in step.uses))] * len(floats)
        return (node for node, varies in zip(floats, varying) if node and varies)

    def _add_py_layer(self, step: PyLayerCall, is_enabled: bool) -> None:
        """One that reads weights or activations beside its operands, as `recompute` does, owes its
        ops' derivative."""

        def is_outer(node: Node) -> bool:
            is_activation = node in self.producers and node not in self._recording.leaves
            is_weight = node in self._recording.leaves and bool(node.name)
            return (is_weight or is_activation) and node in self.live and node not in step.operands

        depths = [
            inner.no_grad_depth
            for inner in flattened(step.inner)
            if isinstance(inner, Invocation) and not inner.is_grad_enabled
            if any(use.is_tracked and is_outer(use.node) for use in inner.uses)
        ]
        pairs = [(made, node) for made, node in zip(step.returned, step.results) if made and node]
        is_transparent = all(made.producer or made in step.operands for made, _ in pairs)
        if not (is_enabled and depths and is_transparent):
            self._add_all(step.inner, None)
            self._add(step, is_enabled)
            return
        self.dissolved.append(step)
        self._add_all(step.inner, min(depths))
        for made, node in pairs:
            link = Alias(
                uses=[Use(made)],
                results=[node],
                site=step.site,
                cause=step.title,
                cuts=False,
                owner=step.callee.name,
            )
            self._add(link, True)

    def _add_pass(self, backward: Backward) -> None:
        needed = self.live if backward.targets is None else self._depending_on(backward.targets)
        terms: dict[Node, list[Use]] = defaultdict(list)
        pending: list[int] = []
        queued: set[Step] = set()
        cotangents: dict[Node, Node] = {}

        def owe(node: Node, term: Use) -> None:
            terms[node].append(term)
            step = self.producers.get(node)
            if step in self.flags and step not in queued and node not in backward.blocked:
                queued.add(step)
                heapq.heappush(pending, -self._positions[step])

        def total(node: Node) -> Node:
            cotangents[node] = self._add_sum(backward, node, terms.pop(node))
            return cotangents[node]

        for root, seed in zip(backward.roots, backward.uses):
            if self._is_live(root) and root.node in needed:
                owe(root.node, seed)
        pulled: list[Step] = []
        while pending:
            step = self.steps[-heapq.heappop(pending)]
            of = {i: total(node) for i, node in enumerate(step.results) if node and node in terms}
            flags = self.flags[step]
            wrt = [i for i, node in enumerate(step.operands) if flags[i] and node in needed]
            if wrt:
                pulled.append(step)
                for index, term in zip(wrt, self._add_pull(backward, step, of, wrt)):
                    owe(step.uses[index].node, Use(term))
        for node in list(terms):
            total(node)
        if backward.creates_graph:  # a gradient op may read its forward op's result
            self._shared.update(node for step in pulled for node in step.results if node)
        self._add_results(backward, cotangents)

    def _depending_on(self, targets: Sequence[Node]) -> set[Node]:
        found = set(targets)
        for step, flags in self.flags.items():
            if any(on and use.node in found for use, on in zip(step.uses, flags)):
                found.update(filter(None, step.results))
        return found & self.live

    def _derive(self, backward: Backward, step: Step) -> None:
        self.passes[step] = backward
        self._add(step, backward.creates_graph)

    def _add_pull(
        self, backward: Backward, step: Step, of: dict[int, Node], wrt: list[int]
    ) -> list[Node]:
        flags = self.flags[step]
        operands = [use if on else use._replace(cut=step.site) for use, on in zip(step.uses, flags)]
        terms = [step.uses[index].node.unseen_like() for index in wrt]
        pull = Pull(
            uses=[*operands, *map(Use, of.values())],
            results=list(terms),
            site=step.site,
            forward=step,
            tracked=flags,
            of=tuple(of),
            wrt=tuple(wrt),
        )
        if backward.creates_graph and isinstance(step, Pull):
            hooked = [node for node in step.base.results if node and node.is_hooked]
            pull.is_base_freed = bool(hooked) and backward.standing.isdisjoint(hooked)
        self._derive(backward, pull)
        return terms

    def _add_sum(self, backward: Backward, node: Node, terms: list[Use]) -> Node:
        """Hooks do not see what `paddle.grad` returns, and that is compared in their place."""
        is_target = node in (backward.targets or ())
        is_seen = node.is_hooked and not is_target and not self._is_shared(node)
        if node in backward.accumulations and node not in backward.seen:
            is_seen = False  # it was added to `.grad` by hand, and is compared there
        seen = backward.altered.get(node) or (backward.seen.get(node) if is_seen else None)
        result = Node(node.shape, node.dtype, seen.load if seen else None)
        step = Sum(uses=terms, results=[result], site=backward.site, node=node)
        step.is_compared = is_seen and node not in backward.altered
        self._derive(backward, step)
        return result

    def _is_shared(self, node: Node) -> bool:
        is_view = node.memory in self._written and node.memory and node.memory.first is not node
        return node in self._shared or bool(is_view)

    def _add_results(self, backward: Backward, cotangents: dict[Node, Node]) -> None:
        def add(node: Node, terms: Sequence[Node | None], result: Node | None) -> None:
            step = Sum(
                uses=[Use(term) for term in terms if term],
                results=[result or node.unseen_like()],
                site=backward.site,
                node=node,
                is_compared=True,
                accumulates=backward.targets is None,
            )
            self._derive(backward, step)

        for target, result in zip(backward.targets or (), backward.results):
            add(target, [cotangents.get(target)], result)
        for leaf, (before, after) in backward.accumulations.items():
            if leaf in cotangents or leaf not in backward.seen:
                add(leaf, [before, cotangents.get(leaf)], after)
        for node, seen in backward.seen.items():
            is_extra = node not in cotangents and node in self._recording.leaves
            if is_extra and backward.targets is None:
                step = Sum(uses=[], results=[seen], site=backward.site, node=node, is_compared=True)
                self._derive(backward, step)


def _is_enabled(step: Step, no_grad_depth: int | None) -> bool:
    if isinstance(step, Invocation):
        return step.is_grad_enabled or step.no_grad_depth == no_grad_depth
    return isinstance(step, Write) or (isinstance(step, Alias) and not step.cuts)
