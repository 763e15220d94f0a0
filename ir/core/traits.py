"""Traits: facts about a kind of op, which generic code asks for in the place of its name.

A trait says what an op is, and is fixed when the op is defined. How a transform treats an op is a
rule, in a table that the transform owns. Operands and results are given by position.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:
    from irtool.ir.core.graph import Operation
    from irtool.ir.core.opdef import OpDef
    from irtool.ir.core.types import DType


class Trait:
    """Ask with `definition.has(Loop)`, or `definition.trait(Linear)` for its fields."""


# Where a definition comes from.


class Unknown(Trait):
    """It stands in for an op that nobody has defined."""


@attrs.frozen(eq=False, repr=False)
class GeneratedFrom(Trait):
    op: OpDef


class InPlaceOf(GeneratedFrom):
    """It runs as `op` does, and stores results in operands."""


class GradientOf(GeneratedFrom):
    """It is Paddle's gradient op for `op`. A result that nobody wants has the null type."""


# Types.


@attrs.frozen(eq=False, repr=False)
class ShapedLike(Trait):
    """Result i has the broadcast shape of the operands `groups[i]`."""

    groups: tuple[tuple[int, ...], ...]


@attrs.frozen(eq=False, repr=False)
class SharedDtypes(Trait):
    """The operands of each group have one dtype, out of the group's set."""

    groups: Mapping[tuple[int, ...], frozenset[DType]]


@attrs.frozen(eq=False, repr=False)
class MisprintedDtype(Trait):
    """Paddle may print a wrong dtype for a result: always, or if `when` holds."""

    when: Callable[[Operation], bool] | None = None


@attrs.frozen(eq=False, repr=False)
class InternalResults(Trait):
    """These results exist for the backward pass only."""

    names: frozenset[str]


@attrs.frozen(eq=False, repr=False)
class SavesByReference(Trait):
    """In Paddle, an internal result shares the memory of an operand. In irtool it is a copy."""

    result: str
    operand: str


# Algebra.


class Elementwise(Trait):
    """An element of the result depends only on the operands' elements at its (broadcast) index."""


class Commutative(Trait):
    """Its two operands may be swapped."""


@attrs.frozen(eq=False, repr=False)
class Linear(Trait):
    """The result is linear in these operands taken together."""

    operands: tuple[int, ...]


@attrs.frozen(eq=False, repr=False)
class Bilinear(Trait):
    """The result is linear in each of these two operands."""

    operands: tuple[int, ...]


class MovesElements(Trait):
    """Each element of the result is a copy of an element of an operand. It does no arithmetic."""


class Exact(Trait):
    """It never rounds: it selects, compares or drops digits. An op that moves elements is exact."""


class ReadsTriangle(Trait):
    """It takes its first operand to be symmetric, and reads only one triangle."""


class Ambiguous(Trait):
    """Several results are right, such as eigenvectors of either sign."""


@attrs.frozen(eq=False, repr=False)
class Unordered(Trait):
    """Unless an attribute is set, its results may come in any one order along an axis."""

    unless: str
    axis: str  # the attribute that gives it


class ComputesInFloat32(Trait):
    """Its body and its derivative work in float32 on half-precision operands."""


class CountsBytes(Trait):
    """Its meaning depends on the width of its dtype, so it cannot simply be given a wider one."""


class Detaches(Trait):
    """It passes its operand on, and `stop_gradient:[true]` on it always cuts the gradient."""


# Effects.


@attrs.frozen(eq=False, repr=False)
class Effects(Trait):
    """It does more than compute results and write operands: always, or if `when` holds."""

    when: Callable[[Operation], bool] | None = None


class Random(Effects):
    """Its effect is to draw from the run's generator."""


class RewindsDraws(Trait):
    """It makes later random ops repeat earlier draws. So none may be dropped, even if unused."""


class ChecksValues(Trait):
    """Its one effect is to fail on some values, so it may run again on the same ones."""


class Opaque(Trait):
    """No pass merges it with an equal op, or takes its result for its operand."""


@attrs.frozen(eq=False, repr=False)
class Aliasing(Trait):
    """Some results are the same tensors as some operands."""

    operand_of_result: Mapping[int, int]
    writes: int | Callable[[Operation], int] = 1  # by how much it raises their versions


@attrs.frozen(eq=False, repr=False)
class SharesMemory(Trait):
    """In Paddle its results and these operands overlap in memory, though they are not one tensor.

    irtool makes copies, and so refuses a program that writes to one of them afterwards.
    """

    operands: tuple[int, ...] = ()


class Retypes(Trait):
    """Its write may change the tensor's type."""


class UsesStack(Trait):
    """It makes a stack, or reads or changes the one that its first operand stands for."""


@attrs.frozen(eq=False, repr=False)
class Input(Trait):
    """It stands for the program's input whose name is in this attribute."""

    attribute: str


@attrs.frozen(eq=False, repr=False)
class Output(Trait):
    """It marks the program's output whose name is in this attribute."""

    attribute: str


# Regions.


@attrs.frozen(eq=False, repr=False)
class ControlFlow(Trait):
    """Values pass into and out of its regions as `regions.links` describes."""

    region_count: int = 1


class RegionBranch(ControlFlow):
    """It runs one of its regions, whose terminator gives its results."""


class Loop(ControlFlow):
    """It runs its region while a condition holds. See `regions`."""


class CustomGradient(Trait):
    """It passes its first operands on, one for each result. Its region never runs.

    The region is the reverse rule: from the results and their cotangents, it yields the cotangents
    of the other operands. No derivative reaches the first ones.
    """


class Terminator(Trait):
    """It ends a region."""
