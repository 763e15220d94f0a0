"""The operands on which an op is tried: its samples, and what can be made of them.

What is made of a sample may be no valid use of the op. It is left out if irtool cannot run it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from irtool.dialects.paddle.known_faults import Aspect
from irtool.ir import HALF, Array, Builder, Dims, DType, IRError, OpDef, Operation
from irtool.ir.core.program import Program
from irtool.ir.core.traits import Elementwise, ReadsTriangle
from irtool.ir.core.types import COMPLEX, INTEGER
from irtool.ir.ops.samples import Draw, Sample, real
from irtool.ir.ops.tables import LACKS, SAMPLES
from irtool.passes.checks.sampling import SampleProgram, sample_program, takes
from irtool.passes.derivatives.first_order import default_of, default_wrt
from irtool.tools.check.engine.derivatives import Derivatives, cotangents_for
from irtool.tools.check.engine.forms import functional, with_symmetric_gradient
from irtool.tools.check.engine.reference import Reference
from irtool.tools.check.engine.values import Arrays, Trial, written_numbers

HIGHEST_ORDER = 3
_SUFFIXES = ("@GRAD", "@GRAD2", "@GRAD3")  # as `vjp` gives them, one for each order
_ROUND_NUMBERS = (0, 1, -1, 0, 0.5, 1, 2, -0.5)  # the repeated ones make ties
_LONG = 67  # past a block of 64 and all narrower vectors, and with a remainder for each
_MOST_ELEMENTS = 1 << 14  # of a long operand, so that a case stays quick
# From where exp(x) - 1 has lost its digits, to where exp(x) overflows a float32.
_MAGNITUDES = (1e-6, 1e-4, 1e-2, 0.3, 1, 3, 8, 30, 90)
_WIDE_INTEGERS = (2**31, 2**24, 0)  # past an int32, past a float32, and small
_UNBOUNDED = 2  # an operand that a sample draws up to here, as `real` does, may be any number
_OTHER_DTYPES: dict[DType, Aspect] = {
    **dict.fromkeys(sorted(HALF, key=str), "half"),
    **dict.fromkeys(sorted(COMPLEX, key=str), "complex"),
    **dict.fromkeys([*sorted(INTEGER, key=str), DType.bool], "integer"),
}


@attrs.frozen
class Pullback:
    """One order of derivative, by the names of its tensors."""

    cotangents: dict[str, str]  # for each value that is differentiated
    gradients: dict[str, str]  # for each input, be it an operand or an earlier cotangent


@attrs.frozen(slots=False, eq=False)
class Variant:
    definition: OpDef
    number: int  # of the sample that it was made from
    sample: Sample
    dtype: DType
    aspect: Aspect = "plain"
    highest_order: int = HIGHEST_ORDER
    _built: dict[bool, SampleProgram] = attrs.field(factory=dict, init=False)
    _references: dict[int, Reference] = attrs.field(factory=dict, init=False)
    _derived: dict[tuple[int, bool], Derivatives] = attrs.field(factory=dict, init=False)

    def built(self, dynamic: bool = False) -> SampleProgram:
        if dynamic not in self._built:
            if not (found := sample_program(self.definition, self.sample, self.dtype, dynamic)):
                raise IRError("the sample does not suit the op")
            self._built[dynamic] = found
        return self._built[dynamic]

    @property
    def op(self) -> Operation:
        return self.built().op

    @cached_property
    def outputs(self) -> Arrays:
        """In the dtypes that they must have."""
        program, inputs, _ = self.built()
        return Trial(inputs).run(program)

    @cached_property
    def pullbacks(self) -> list[Pullback]:
        """Each order also differentiates by the cotangents of those before it."""
        program = self.built().program
        of, wrt = list(default_of(program)), list(default_wrt(program))
        lacks_rule = "derivative" in LACKS[self.definition.out_of_place]
        if not (of and wrt) or lacks_rule or self.definition.aliases:
            return []
        found = []
        for suffix in _SUFFIXES[: self.highest_order]:
            step = Pullback({y: y + suffix for y in of}, {x: x + suffix for x in wrt})
            found.append(step)
            of, wrt = list(step.gradients.values()), [*wrt, *step.cotangents.values()]
        return found

    @cached_property
    def tensors(self) -> Arrays:
        """The inputs and cotangents, and for each result or gradient an array of its type."""
        known = self.built().inputs | self.outputs
        for order, step in enumerate(self.pullbacks):
            known |= cotangents_for({v: known[y] for y, v in step.cotangents.items()}, order)
            known |= {g: np.ones_like(known[x]) for x, g in step.gradients.items()}
        return known

    def program(self, order: int, dynamic: bool = False) -> Program:
        """The op, with irtool's own derivatives up to an order."""
        return self._derivatives(order, dynamic).vjp if order else self.built(dynamic).program

    def reference(self, order: int) -> Reference:
        if order not in self._references:
            program = self.program(order)
            self._references[order] = Reference(program if order else functional(program))
        return self._references[order]

    def _derivatives(self, order: int, dynamic: bool) -> Derivatives:
        if (order, dynamic) not in self._derived:
            if order > 1:
                found = self._derivatives(order - 1, dynamic).higher("vjp")
            else:
                program, first = _symmetrized(self.built(dynamic).program), self.pullbacks[0]
                found = Derivatives(program, list(first.cotangents), list(first.gradients))
            self._derived[order, dynamic] = found
        return self._derived[order, dynamic]


def _symmetrized(program: Program) -> Program:
    """An op that reads one triangle gets the symmetric gradient on which frameworks agree."""
    copy = functional(program)
    for op in [op for op in copy.block if op.definition.has(ReadsTriangle)]:
        assert op.operands[0] is not None
        with Builder.before(op):
            op.set_operand(0, with_symmetric_gradient(op.operands[0]))
    return copy


def variants_of(definition: OpDef) -> list[Variant]:
    """The plain ones come first. Raises IRError if irtool cannot run a sample as it is."""
    found = []
    for variant in _candidates(definition):
        try:
            if variant.outputs:
                found.append(variant)
        except IRError:
            is_sample = variant.aspect == "plain" and variant.dtype is usual_dtype(definition)
            if is_sample and not definition.functional:  # an in-place form cannot broadcast, say
                raise
    return found


def usual_dtype(definition: OpDef) -> DType:
    """That in which all but the dtype is varied. Every back end has float32."""
    forward = definition.out_of_place
    has_floats = any(_has(sample, DType.float64, DType.complex128) for sample in SAMPLES[forward])
    return DType.float32 if has_floats and takes(forward, DType.float32) else DType.float64


def _candidates(definition: OpDef) -> Iterator[Variant]:
    forward, usual = definition.out_of_place, usual_dtype(definition)
    plain = [Variant(definition, *each, usual) for each in enumerate(SAMPLES[forward])]
    yield from plain
    if definition.functional:  # it shares its kernel with the op that is not in place
        return
    if usual is not DType.float64:
        yield attrs.evolve(plain[0], dtype=DType.float64)
        yield from (attrs.evolve(v, dtype=DType.float64, highest_order=1) for v in plain[1:])
    yield from _in_other_dtypes(plain[0])
    yield from _emptied(plain[0])
    yield from _lengthened(plain[0])
    is_elementwise = definition.has(Elementwise)
    for variant in plain:
        yield from _on_round_numbers(
            variant, HIGHEST_ORDER if is_elementwise and variant is plain[0] else 1
        )
    if is_elementwise:
        yield from _broadcasting(plain[0])
        yield from _over_their_range(plain[0])
        for name, value in plain[0].op.params.items():
            if isinstance(value, float) and value:
                sample = plain[0].sample
                zeroed = attrs.evolve(sample, attributes=sample.attributes | {name: 0.0})
                yield from _on_round_numbers(attrs.evolve(plain[0], sample=zeroed), 1)


def _in_other_dtypes(first: Variant) -> Iterator[Variant]:
    """A sample without floats has its integers in each width."""
    has_floats = _has(first.sample, DType.float64)
    for dtype, aspect in _OTHER_DTYPES.items():
        sample = first.sample
        if aspect == "integer":
            source = DType.float64 if has_floats else DType.int64
            if dtype is source or not _has(sample, source):
                continue
            sample = _changed(sample, _whole_numbers, source, dtype)
        elif not has_floats:
            continue
        if takes(first.definition, dtype):
            yield attrs.evolve(first, sample=sample, dtype=dtype, aspect=aspect, highest_order=1)


def _whole_numbers(given: Draw, source: DType, dtype: DType) -> Draw:
    """Drawn floats become their ranks, since a sort may order equal integers in any way."""

    def draw(random: np.random.Generator) -> Array:
        numbers = np.rint(drawn := given.draw(random))
        if given.bounds:
            ranks = drawn.argsort(None).argsort().reshape(drawn.shape)
            is_signed = given.bounds[0] < 0 and dtype.numpy.kind == "i"
            numbers = ranks - ranks.size // 2 if is_signed else ranks + (given.bounds[0] > 0)
        return np.asarray(numbers if dtype.numpy.kind == "i" else abs(numbers)).astype(dtype.numpy)

    return attrs.evolve(given, dtype=dtype, draw=draw) if given.dtype is source else given


def _emptied(first: Variant) -> Iterator[Variant]:
    """The first or the last size of the first operand is 0, and so are all equal sizes."""
    for size in _outer_sizes(first.sample):
        sample = _changed(first.sample, _with_size, size, 0)
        yield attrs.evolve(first, sample=sample, aspect="empty", highest_order=1)


def _lengthened(first: Variant) -> Iterator[Variant]:
    """The same with a long size. Indices, and numbers that are spelt out, may suit no other."""
    sizes = _outer_sizes(first.sample)
    for size in sizes[-1:] if first.definition.has(Elementwise) else sizes:
        resized = [given for given in _draws(first.sample) if size in given.shape]
        if all(given.bounds or given.dtype is DType.bool for given in resized):
            sample = _changed(first.sample, _with_size, size, _LONG)
            if all(math.prod(given.shape) <= _MOST_ELEMENTS for given in _draws(sample)):
                yield attrs.evolve(first, sample=sample, aspect="long", highest_order=1)


def _outer_sizes(sample: Sample) -> list[int]:
    shape = next((given.shape for given in _draws(sample)), ())
    return list(dict.fromkeys((*shape[:1], *shape[-1:])))


def _with_size(given: Draw, old: int, new: int) -> Draw:
    shape = tuple(new if size == old else size for size in given.shape)
    if given.bounds and given.dtype is DType.float64:  # repeated numbers would make ties
        return attrs.evolve(
            real(*shape, low=given.bounds[0], high=given.bounds[1]), pinned=given.pinned
        )
    return _cut(given, shape)


def _over_their_range(first: Variant) -> Iterator[Variant]:
    """Tiny and large numbers of either sign, as floats and as integers."""
    if not any(map(_is_unbounded, _draws(first.sample))):
        return
    with suppress(IRError):
        is_predicate = all(y.dtype == bool for y in first.outputs.values())
        floats = [*_MAGNITUDES, *[math.inf, math.nan] * is_predicate]
        sample = _changed(first.sample, _of_magnitudes, floats, DType.float64)
        yield attrs.evolve(first, sample=sample, aspect="range", highest_order=1)
        if takes(first.definition, DType.int64):
            sample = _changed(first.sample, _of_magnitudes, _WIDE_INTEGERS, DType.int64)
            whole = attrs.evolve(first, sample=sample, dtype=DType.int64, aspect="integer")
            if _is_exact_in_integers(whole):
                yield whole


def _is_unbounded(given: Draw) -> bool:
    return given.bounds is not None and given.bounds[1] >= _UNBOUNDED


def _of_magnitudes(given: Draw, magnitudes: Sequence[float], dtype: DType) -> Draw:
    """A long vector, which has each of them with both signs."""
    if not _is_unbounded(given):
        return _cut(given, (_LONG,)) if given.shape else given

    def draw(random: np.random.Generator) -> Array:
        signed = [sign * magnitude for magnitude in magnitudes for sign in (1, -1)]
        numbers = random.permutation(np.resize(signed, _LONG))
        if dtype is DType.int64:
            return np.asarray(numbers + np.where(numbers < 0, -1, 1) * random.integers(1, 9, _LONG))
        return np.asarray(numbers * random.uniform(1, 1.25, _LONG))

    return attrs.evolve(given, shape=(_LONG,), dtype=dtype, draw=draw)


def _is_exact_in_integers(whole: Variant) -> bool:
    """Has it integer results that do not overflow? What an overflow gives is not defined."""
    if any(y.dtype.kind not in "ib" for y in whole.outputs.values()):
        return False
    sample = _changed(whole.sample, lambda given: attrs.evolve(given, dtype=DType.float64))
    floats = attrs.evolve(whole, sample=sample, dtype=DType.float64).outputs
    return all((abs(y) < 2.0**63).all() for y in floats.values())


def _broadcasting(first: Variant) -> Iterator[Variant]:
    """Each operand in turn has sizes of 1, against those of the largest."""
    draws = _draws(first.sample)
    rank = max((len(given.shape) for given in draws), default=0)
    if len(draws) > 1 and rank:
        for narrow in draws:
            yield attrs.evolve(
                first, sample=_changed(first.sample, _single, narrow, rank), aspect="broadcast"
            )


def _single(given: Draw, narrow: Draw, rank: int) -> Draw:
    return _cut(given, (1,) * rank) if given is narrow else given


def _cut(given: Draw, shape: Dims) -> Draw:
    return attrs.evolve(given, shape=shape, draw=lambda rng: np.resize(given.draw(rng), shape))


def _on_round_numbers(plain: Variant, order: int) -> Iterator[Variant]:
    """Zeros, ties, and the numbers in the op's attributes, within each operand's range."""
    if any(given.bounds for given in _draws(plain.sample)):
        with suppress(IRError):
            numbers = (*_ROUND_NUMBERS, *written_numbers([plain.op]))
            sample = _changed(plain.sample, _rounded, numbers)
            yield attrs.evolve(plain, sample=sample, aspect="ties", highest_order=order)


def _rounded(given: Draw, numbers: tuple[float, ...]) -> Draw:
    low, high = given.bounds or (0, -1)
    fitting = np.array([number for number in numbers if low <= number <= high], float)

    def draw(random: np.random.Generator) -> Array:
        positions = random.permutation(np.prod(given.shape, dtype=int)) % len(fitting)
        return np.asarray(fitting[positions]).reshape(given.shape)

    return attrs.evolve(given, draw=draw) if len(fitting) > 1 else given


def _draws(sample: Sample) -> list[Draw]:
    lists = (given if isinstance(given, list) else [given] for given in sample.operands)
    return [given for each in lists for given in each if isinstance(given, Draw)]


def _has(sample: Sample, *dtypes: DType) -> bool:
    return any(given.dtype in dtypes for given in _draws(sample))


def _changed(sample: Sample, change: Callable[..., Draw], *arguments: Any) -> Sample:
    def changed(given: Any) -> Any:
        if isinstance(given, list):
            return list(map(changed, given))
        return change(given, *arguments) if isinstance(given, Draw) else given

    return attrs.evolve(sample, operands=tuple(map(changed, sample.operands)))
