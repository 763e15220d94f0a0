"""A recording that is being judged, and the words in which findings speak of it."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import attrs
import paddle

from irtool.ir.core.diagnostics import Diagnostic, Location, listing, note
from irtool.tools.check.engine.compare import UNITS, K
from irtool.tools.check.engine.forms import with_symmetric_gradient
from irtool.tools.check.engine.report import Obligation, Report
from irtool.tools.eager.locations import Lines
from irtool.tools.eager.recording.expansion import Expansion
from irtool.tools.eager.recording.graph import (
    Alias,
    Invocation,
    Node,
    Pull,
    PyLayerCall,
    Recording,
    Site,
    Step,
)
from irtool.tools.eager.recording.translation import Translator

_TF32_UNIT = 2.0**-10  # it keeps 10 bits of a float32's 23
_FIRST_WITH_TF32 = 8  # the compute capability of Ampere
_CUDNN_OPS = ("conv", "rnn")
_CUBLAS_OPS = ("matmul", "linear", "bmm", "addmm", "einsum", "mv", "multi_dot", "gemm", "attention")


@attrs.define(slots=False, eq=False)
class Subject:
    recording: Recording
    tolerance: float | None = None
    seed: int = 0
    is_volunteered: bool = False  # irtool chose what to differentiate, so no gradient is missing
    translate: Translator = attrs.Factory(lambda: Translator(with_symmetric_gradient))
    lines: Lines = attrs.Factory(Lines)

    @cached_property
    def expansion(self) -> Expansion:
        return Expansion(self.recording, self.translate)

    @cached_property
    def users(self) -> dict[Node, list[Step]]:
        found: dict[Node, list[Step]] = {}
        for step in self.expansion.steps:
            for node in step.operands:
                found.setdefault(node, []).append(step)
        return found

    def escapes(self) -> Iterator[Site]:
        """Where a tensor was used that gets a gradient, and whose computation was not recorded."""
        passes = self.recording.passes
        for node, site in self.recording.escapes.items():
            if any(node in step.seen for step in passes):
                yield site

    def least_unit(self, step: Step) -> float:
        """The rounding that a step has, beyond what the dtypes of its tensors say."""
        base = step.base
        units = [(self.tolerance or 0) / K]
        if isinstance(base, Invocation):
            units.append(UNITS.get(base.auto_cast.dtype, 0) if self._is_cast(base) else 0)
            units.append(_TF32_UNIT if any(n in base.title for n in ops_in_tf32()) else 0)
        return max(units)

    def _is_cast(self, step: Invocation) -> bool:
        """An op shows in its result that `auto_cast` has narrowed it, and a PyLayer need not."""
        return isinstance(step, PyLayerCall) and step.auto_cast is not None

    def location(self, site: Site) -> Location | None:
        return self.lines.at(site.frame)

    def oblige(self, report: Report, step: Step, subject: str | None = None) -> Obligation:
        return report.oblige(subject or step.title, op_name(step), self.location(step.site))

    def place_notes(self, step: Step, verb: str = "is wrong by itself") -> list[Diagnostic]:
        return [note(f"{step.site.layer} {verb}", None)] if step.site.layer else []

    def reach_notes(self, nodes: Iterable[Node]) -> list[Diagnostic]:
        """Which gradients a wrong cotangent of these nodes goes on to."""
        names = [f"'{leaf.name}'" for leaf in self._leaves_behind(nodes) if leaf.name]
        return [note(f"it reaches the gradient of {listing(names, 4)}", None)] if names else []

    def _leaves_behind(self, nodes: Iterable[Node]) -> Iterator[Node]:
        pending = list(dict.fromkeys(nodes))
        found = set(pending)
        for node in pending:
            if node in self.recording.leaves:
                yield node
            elif (step := self.expansion.producers.get(node)) in self.expansion.flags:
                live = (use.node for use, on in zip(step.uses, self.expansion.flags[step]) if on)
                pending += [each for each in dict.fromkeys(live) if each not in found]
                found.update(step.operands)

    def operand_name(self, step: Pull, index: int) -> str:
        if index >= len(step.base.uses):
            return "its cotangent"
        phrase = "its operand" if len(step.base.uses) == 1 else f"its operand {index}"
        return self.name_of(step.uses[index].node, phrase)

    def name_of(self, node: Node, otherwise: str | None = None) -> str:
        """A copy goes by the name of its original."""
        is_copy = node.producer is not None and node.producer.title == "pd_op.assign"
        name = node.producer.uses[0].node.name if node.producer and is_copy else node.name
        if name or otherwise:
            return f"'{name}'" if name else str(otherwise)
        step = self.expansion.producers.get(node)
        if isinstance(step, Alias) and step.cuts:
            return f"a detached copy of {self.name_of(step.uses[0].node)}"
        return f"the result of {step.title}" if step else f"a tensor of shape {list(node.shape)}"


def op_name(step: Step) -> str | None:
    base = step.base
    if not isinstance(base, Invocation):
        return None
    return step.title if step.title.startswith("pd_op.") else base.callee.name


def ops_in_tf32() -> tuple[str, ...]:
    """Words in the names of the ops whose float32 products a GPU rounds to TF32.

    Paddle has a switch for cuDNN and one for cuBLAS.
    """
    if not _has_tf32():
        return ()
    core = paddle.base.core
    return _CUDNN_OPS * bool(core.get_cudnn_switch()) + _CUBLAS_OPS * bool(core.get_cublas_switch())


def _has_tf32() -> bool:
    is_gpu = paddle.get_device().startswith("gpu")
    return bool(is_gpu and paddle.device.cuda.get_device_capability()[0] >= _FIRST_WITH_TF32)
