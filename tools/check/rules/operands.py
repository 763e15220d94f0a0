"""The operands that a pattern leaves free: inputs, constants, and values that are there already."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import attrs
import numpy as np

from irtool.dialects import pd
from irtool.ir import CPU, FLOAT, HALF, Array, Dims, DType, OpDef, TensorType, Type, Value, VecType
from irtool.ir.core.basis import basis
from irtool.ir.core.program import Program
from irtool.ir.core.signature import Form, Operand
from irtool.ir.core.traits import Elementwise, SharedDtypes
from irtool.ir.core.types import INDEX, tensors
from irtool.tools.check.rules.choices import Choices
from irtool.tools.check.rules.mentions import Mentions
from irtool.tools.check.rules.proposals import LENGTHS, Proposals
from irtool.tools.check.rules.uses import Use, uses_of

_MOST_ELEMENTS = 1 << 14  # of an input, so that a trial stays quick
_MOST_LISTED = 64  # elements of a constant that is spelt out
_ASKING_FOR_CONSTANTS = ("constant", "splat", "contents")
_ASKING_FOR_SIZES = ("symbolic_elements", "symbolic_shape", "required_equalities")

Style = Literal["free", "sample", "ranks"]
"""Where an op's shapes come from: its other operands; a sample; or only a sample's ranks."""


class UnfitError(Exception):
    """The choices make no program."""


@attrs.define
class Site:
    """An op that is about to be built."""

    key: str
    definition: OpDef
    use: Use
    style: Style
    operands: dict[int, Any]  # those that are settled

    @classmethod
    def chosen(
        cls, key: str, definition: OpDef, operands: dict[int, Any], choices: Choices
    ) -> "Site":
        use = choices.pick(f"{key} sample", uses_of(definition))
        styles: dict[Style, float] = {"free": 3, "sample": 2, "ranks": 2}
        is_free = definition.has(Elementwise) or not use.types
        style = "free" if is_free else choices.weighted(f"{key} style", styles)
        return cls(key, definition, use, style, operands)

    def types(self, among: Any = None) -> list[TensorType]:
        """Those of the settled operands that hold data, in their order."""
        found: list[TensorType] = []
        for index, value in sorted(self.operands.items()):
            holds_data = self.definition.operand(index).form in (Form.TENSOR, Form.VEC, Form.ANY)
            if holds_data and isinstance(value, Value) and (among is None or index in among):
                found += tensors(value.type)
        return [type for type in found if type.dims is not None and type.static]


class FreeOperands:
    """`produce(key, op)` builds a use of an op, for a rule that looks behind its operands."""

    def __init__(
        self,
        program: Program,
        choices: Choices,
        mentions: Mentions,
        proposals: Proposals,
        produce: Callable[[str, OpDef], Sequence[Value]],
    ) -> None:
        self._program, self._choices, self._mentions = program, choices, mentions
        self.proposals, self._produce = proposals, produce
        self.values: list[Value] = []  # the tensors so far, which may be used again
        words = mentions.words
        asks = any(word in words for word in _ASKING_FOR_CONSTANTS)
        asks_for_sizes = any(word in words for word in _ASKING_FOR_SIZES)
        self._kinds = {
            "input": 10,
            "again": 0.7,
            "filled": 5 if asks else 0.5,
            "filled like": 2 if asks else 0.2,
            "listed": 4 if asks else 0.3,
            "parameter": 5 * any("parameter" in word for word in words),
            "sizes": 5 * asks_for_sizes,
            "of told sizes": 3 * asks_for_sizes,
            "produced": 6 * bool(mentions.ops),
        }

    def like(self, site: Site) -> Dims:
        """The shape of the op's first operand, or else that of the program."""
        return next((type.shape for type in site.types()), self.proposals.shape)

    def operand(self, key: str, name: str, site: Site, index: int, is_named: bool) -> Any:
        """One that the pattern `is_named` is absent less often."""
        spec, choices = site.definition.operand(index), self._choices
        sampled = site.use.types.get(index)
        absence = 0.8 if sampled is None and not is_named else 0.2
        if spec.optional and not choices.chance(f"{key} present", 1 - absence):
            return None
        if spec.form in (Form.INT, Form.INTS, Form.NUMBER):
            return self._numbers(key, name, site, index, spec)
        may_be_vec = spec.form is Form.ANY and not (site.definition.variadic or sampled)
        if spec.form is Form.VEC or isinstance(sampled, VecType) or may_be_vec:
            return self._vec(key, name, site, index)
        return self.tensor(key, name, site, index)

    def _vec(self, key: str, name: str, site: Site, index: int) -> Value:
        sampled = site.use.types.get(index)
        count = self._choices.weighted(f"{key} length", LENGTHS)
        if isinstance(sampled, VecType) and site.style == "sample":
            count = len(sampled.elements)
        parts: list[Value] = []
        for position in range(count):
            parts.append(self.tensor(f"{key} {position}", name, site, index, position))
            site.operands[index] = parts[0]
        return basis().pack(parts)

    def _numbers(self, key: str, name: str, site: Site, index: int, spec: Operand) -> Value:
        """An operand that stands for an attribute. Scales and shapes may be known only in a run."""
        choices, proposals, like = self._choices, self.proposals, self.like(site)
        usual = site.use.constants.get(index)
        is_usual = usual is not None and not is_changed(key, site, choices)
        if spec.form is Form.INTS:
            entries = usual if is_usual else proposals.integers(key, spec.name, like, usual or ())
            assert entries is not None
            may_vary = spec.name == "shape" and min(entries, default=0) > 0
            if may_vary and choices.chance(f"{key} varies", 0.3):
                return pd.shape64(self._input(name, tuple(entries), DType.float32))
            return basis().integers(entries)
        if spec.form is Form.INT:
            axis = usual[0] if usual and is_usual else proposals.integer(key, spec.name, like)
            return basis().number(axis)
        if choices.chance(f"{key} varies", 0.12):
            return self._input(name, (1,), DType.float32)
        number = usual[0] if usual and is_usual else proposals.real(key)
        return pd.full(shape=[1], value=number, dtype=DType.float32, place=CPU)

    def tensor(self, key: str, name: str, site: Site, index: int, position: int = 0) -> Value:
        choices = self._choices
        sampled = _element(site.use.types.get(index), position)
        dtype = self._dtype(key, site, index, sampled)
        shape = self._shape(key, site, sampled)
        if math.prod(shape) > _MOST_ELEMENTS:
            raise UnfitError
        kind = choices.weighted(f"{key} kind", self._kinds)
        earlier = [value for value in self.values if value.op and value.op.block]
        if kind == "again" and earlier:
            return choices.pick(f"{key} which", earlier[::-1])
        if kind == "produced":
            producer = choices.pick(f"{key} op", self._mentions.ops)
            return self._produce(f"{key} producer", producer)[0]
        self.values.append(value := self._new(key, name, kind, shape, dtype))
        return value

    def _new(self, key: str, name: str, kind: str, shape: Dims, dtype: DType) -> Value:
        if kind in ("filled", "filled like"):
            number = self.proposals.element(key, dtype)
            if kind == "filled":
                return pd.full(shape=shape, value=number, dtype=dtype)
            return pd.full_like(self._input(f"{name}_like", shape, dtype), number)
        if kind == "listed" and math.prod(shape) <= _MOST_LISTED:
            data = self._elements(key, math.prod(shape), dtype)
            return pd.assign_value(shape=shape, dtype=dtype, values=data)
        if kind == "parameter":
            return basis().parameter(self._unused(name), TensorType(shape, dtype), False)
        if kind == "sizes":
            return pd.shape64(self._input(name, shape, dtype))
        x = self._input(name, shape, dtype)
        if kind == "of told sizes":  # its type may keep a -1, for a size that `stack` has fixed
            return x + pd.sum(pd.stack([x, pd.full(shape=shape, value=1, dtype=dtype)]))
        return x

    def _elements(self, key: str, count: int, dtype: DType) -> Array:
        """Some that differ, for a rule that moves them, and some that are nearly all the same."""
        usual, other = (self.proposals.element(f"{key} {i}", dtype) for i in range(2))
        positions = np.arange(count)
        layouts = [
            np.where(positions % 2, other, usual),
            np.where(positions == count - 1, other, usual),
            positions + usual,
        ]
        return self._choices.pick(f"{key} layout", layouts).astype(dtype.numpy).real.astype(float)

    def _input(self, name: str, shape: Dims, dtype: DType) -> Value:
        return self._program.add_input(self._unused(name), TensorType(shape, dtype))

    def _unused(self, name: str) -> str:
        taken = self._program.inputs
        return next(n for i in range(len(taken) + 1) if (n := f"{name}{i or ''}") not in taken)

    def _dtype(self, key: str, site: Site, index: int, sampled: TensorType | None) -> DType:
        """Dtypes are mixed only as real programs mix them, since some kernels take any."""
        choices, shared = self._choices, site.definition.trait(SharedDtypes)
        if shared:
            for group in shared.groups:
                if index in group and (peers := site.types(group)):
                    return peers[0].dtype
        if sampled is not None and sampled.dtype not in FLOAT:
            if index == 0 and choices.chance(f"{key} as the program", 0.5):
                return self.proposals.dtype
            if sampled.dtype in INDEX:
                return choices.pick(f"{key} dtype", (DType.int64, DType.int32))
            return sampled.dtype
        data = [i for i, type in site.use.types.items() if type.differentiable]
        if peers := site.types(data or None):
            may_be_wider = peers[0].dtype in HALF and choices.chance(f"{key} wider", 0.3)
            return DType.float32 if may_be_wider else peers[0].dtype
        if self.values and choices.chance(f"{key} own dtype", 0.1):
            return self.proposals.any_dtype(f"{key} dtype")
        return self.proposals.dtype

    def _shape(self, key: str, site: Site, sampled: TensorType | None) -> Dims:
        proposals, peers = self.proposals, site.types()
        if site.style == "free" or sampled is None:
            if not (peers or self.values):
                return proposals.shape
            return proposals.shape_near(key, self.like(site))
        known = [size for type in peers for size in type.shape]
        if site.style == "ranks":
            known = known or list(proposals.shape)
            return tuple(proposals.size_among(f"{key} {i}", known) for i in range(sampled.ndim))
        # Sizes that are equal in the sample stay equal.
        return tuple(self._in_place_of(size, site) for size in sampled.shape)

    def _in_place_of(self, size: int, site: Site) -> int:
        key = f"{site.key} size {size}"
        candidates = []
        for index, value in site.operands.items():
            sampled = _element(site.use.types.get(index), 0)
            if sampled and isinstance(value, Value):
                for actual in tensors(value.type)[:1]:
                    pairs = zip(sampled.shape, actual.dims or ())
                    candidates += [new for old, new in pairs if old == size and new >= 0]
        if candidates:
            return self._choices.pick(f"{key} as", candidates)
        is_new = self._choices.chance(f"{key} changes", 0.3)
        return self.proposals.size_among(key, self.proposals.shape) if is_new else size


def is_changed(key: str, site: Site, choices: Choices) -> bool:
    """Is an attribute to differ from the sample's? Seldom, if the shapes are the sample's too."""
    return choices.chance(f"{key} changed", 0.75 if site.style == "free" else 0.3)


def _element(type: Type | None, position: int) -> TensorType | None:
    parts = tensors(type) if type is not None else ()
    part = parts[position % len(parts)] if parts else None
    return part if part is not None and part.static else None
