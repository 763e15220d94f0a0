"""One run of an op in a back end, and what a back end must offer to be checked."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, Protocol

import attrs

from irtool.dialects.paddle.known_faults import Aspect
from irtool.ir import Array, IRError
from irtool.tools.check.engine.values import Arrays
from irtool.tools.check.ops.variants import Pullback, Variant, usual_dtype

_ORDERS = ("result", "gradient", "second derivative", "third derivative")
_HIGHEST_FROZEN_ORDER = 2
_ONLY_STATIC = ("long", "ties", "range")  # these are about kernels, which see no sizes of -1
_ASPECTS: dict[Aspect, str] = {
    "empty": "empty",
    "long": "with a long axis",
    "ties": "at zeros and ties",
    "range": "on tiny and large numbers",
    "broadcast": "broadcasting",
}


@attrs.frozen
class Case:
    variant: Variant
    eager: bool = False
    prim: bool = False
    dynamic: bool = False  # the sizes are declared as -1
    frozen: str | None = None  # an input that wants no gradient
    order: int = 0

    @property
    def aspect(self) -> Aspect:
        return "frozen" if self.frozen else "dynamic" if self.dynamic else self.variant.aspect

    @property
    def pullbacks(self) -> list[Pullback]:
        """Those up to its order, without what is frozen."""
        found: list[Pullback] = []
        left_out = {self.frozen}
        for step in self.variant.pullbacks[: self.order]:
            left_out |= {v for y, v in step.cotangents.items() if y in left_out}
            left_out |= {g for x, g in step.gradients.items() if x in left_out}
            cotangents = {y: v for y, v in step.cotangents.items() if y not in left_out}
            gradients = {x: g for x, g in step.gradients.items() if x not in left_out}
            found.append(Pullback(cotangents, gradients))
        return found

    @property
    def inputs(self) -> Arrays:
        variant = self.variant
        cotangents = (v for step in self.pullbacks for v in step.cotangents.values())
        return variant.built().inputs | {name: variant.tensors[name] for name in cotangents}

    @property
    def wanted(self) -> list[str]:
        """The names of what is compared."""
        return list(self.pullbacks[-1].gradients.values() if self.order else self.variant.outputs)

    @property
    def higher(self) -> "Case | None":
        is_last = self.order >= len(self.variant.pullbacks)
        if is_last or (self.frozen and self.order == _HIGHEST_FROZEN_ORDER):
            return None
        return attrs.evolve(self, order=self.order + 1)

    @property
    def plainer(self) -> "Case | None":
        """The same use with less asked of the back end. If that runs, then so must this."""
        if self.prim:
            return attrs.evolve(self, prim=False)
        is_plain = not (self.frozen or self.dynamic)
        return None if is_plain else attrs.evolve(self, frozen=None, dynamic=False)

    @property
    def subject(self) -> str:
        return f"the {_ORDERS[self.order]} of {self.variant.definition.name}"

    @property
    def circumstances(self) -> str:
        variant = self.variant
        parts = [
            f"sample {variant.number}",
            variant.dtype.name,
            _ASPECTS.get(variant.aspect),
            "with sizes of -1" if self.dynamic else None,
            self.frozen and f"with {self.frozen} frozen",
        ]
        return ", ".join(filter(None, parts))


@attrs.frozen
class Failure:
    """Why a case gave no arrays.

    "lacking": the back end says that it has no such kernel or derivative. "raised": any other
    error. "ended": a crash or a hang. "untried": irtool could not hand the case over.
    """

    kind: Literal["lacking", "raised", "ended", "untried"]
    reason: str


Result = Arrays | Failure
"""A gradient that the back end does not give is left out."""


@attrs.frozen
class Difference:
    """The element that a reproducer looks at."""

    name: str
    expected: Array
    at: tuple[int, ...] | None = None  # None if the whole is missing, or of another type
    allowed: float = 0


class Reproducer(Protocol):
    def __call__(self, folder: Path, /) -> None:
        """Write `reproduce.py`. The object is pickled."""


class Subject(Protocol):
    """A back end, as `check-ops` drives it."""

    title: str
    has_eager_mode: bool
    isolates: bool  # no case sees what a case of another call has left behind

    def run(self, cases: Sequence[Case]) -> list[Result]: ...

    def is_arbitrary(self, case: Case) -> bool:
        """May it rightly give other numbers than irtool?"""

    def reproducer(
        self, case: Case, message: str, difference: Difference | None
    ) -> Reproducer | None: ...

    def close(self) -> None: ...


def cases_of(variant: Variant, has_eager_mode: bool, prim: bool) -> Iterator[Case]:
    """Each is the first of a series of rising orders."""
    modes = [Case(variant, eager, prim) for eager in (True, False) if has_eager_mode or not eager]
    yield from modes
    if variant.dtype is not usual_dtype(variant.definition) or variant.aspect in _ONLY_STATIC:
        return
    with suppress(IRError):
        if variant.built(dynamic=True).inputs:
            yield Case(variant, prim=prim, dynamic=True)
    operands = variant.pullbacks[0].gradients if variant.pullbacks else {}
    if variant.aspect == "plain" and len(operands) > 1:
        for name in operands:
            yield from (attrs.evolve(case, frozen=name, order=1) for case in modes)
