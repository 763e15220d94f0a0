"""Kernels, rules and formulas over the whole range of a dtype, against a run in float64.

A result may be off by a few roundings of itself, and by what the reference moves when the operands
move by one rounding. Nothing is asked of a result that does not fit its dtype, nor of a derivative
where the op's own result is not finite.
"""

import math
from functools import cache

import attrs
import numpy as np
import pytest
from programs import program_of
from scipy import special
from sweeps import some_quick

from irtool import DType, IRError, apply, pd, run
from irtool.ir.core.diagnostics import handling
from irtool.ir.core.traits import Elementwise, MovesElements
from irtool.ir.ops.registry import registry
from irtool.ir.ops.samples import Draw, given
from irtool.ir.ops.tables import SAMPLES
from irtool.passes.checks.sampling import sample_program, takes
from irtool.passes.derivatives.first_order import default_of, default_wrt

ROUNDINGS = 64
CORE = "decompose{to=core}"
SIZES = [0, 1e-37, 1e-22, 1e-6, 0.3, 1, 2, 3.5, 30, 1e6, 1e22, 3e38, math.inf]
MORE_SIZES = [
    1e-15,
    1e-3,
    0.03,
    0.5,
    0.999,
    1 - 2**-23,
    1 + 2**-22,
    6,
    9,
    13,
    19,
    45,
    80,
    1e3,
    1e10,
]
MODERATE = 1e7
"""Second derivatives are checked within this factor of 1. Beyond it their terms overflow."""

SATURATING = (pd.tanh, pd.sigmoid, pd.erf)
"""As in Paddle, what is computed from these is right to a rounding of 1, and not of itself."""

FAMILIES = ("reduction.", "nn.softmaxes", "nn.losses", "nn.norms", "nn.activations", "determinants")
CHANGES = {
    "tiny": lambda x, some: x * 1e-30,
    "large": lambda x, some: x * 1e3,
    "huge": lambda x, some: x * 1e25,
    "offset": lambda x, some: x + 1e3,
    "zeros": lambda x, some: x * 0,
    "some zeros": lambda x, some: np.where(some, 0, x),
    "ties": lambda x, some: x * 0 + 0.75,
    "some masked": lambda x, some: np.where(some, -np.inf, x),
    "all masked": lambda x, some: x * 0 - np.inf,
    "some infinite": lambda x, some: np.where(some, np.inf, x),
}
KNOWN = {
    # As in Paddle, the variance has the dtype of x, and overflows.
    **{name: {"huge"} for name in ("layer_norm", "rms_norm", "group_norm")},
    "instance_norm": {
        "huge",
        "offset",
    },  # the rounding of a large mean shows in its scale's gradient
    # The rule cuts the slope and shares ties as Paddle does, and the formula does not.
    "bce_loss": {"tiny", "zeros", "some zeros"},
    "median": {"zeros"},
    "nanmedian": {"zeros"},
    # LAPACK gives a sign even where the pivots are NaN.
    "slogdet": {"all masked"},
    "slogdet_v2": {"all masked"},
}


def is_float(operand):
    return isinstance(operand, Draw) and operand.dtype is DType.float64


def distinct_samples(op):
    """One sample with floats for each setting of the attributes."""
    found = {
        repr(s.attributes): s
        for s in reversed(SAMPLES.get(op, ()))
        if any(map(is_float, s.operands))
    }
    return list(found.values())


def is_pointwise(op):
    """Is it elementwise in all its operands, which are floats?"""
    everywhere = op.has(Elementwise) and [*map(len, op.like)] == [len(op.operands)]
    return everywhere and all(all(map(is_float, s.operands)) for s in distinct_samples(op))


COMPUTING = [
    op
    for op in registry.values()
    if not (op.origin or op.aliases or op.linear or op.has(MovesElements)) and distinct_samples(op)
]
POINTWISE = list(filter(is_pointwise, COMPUTING))
OTHERS = [
    op
    for op in COMPUTING
    if not is_pointwise(op)
    and any(family in registry.index.get(op.name, "") for family in FAMILIES)
]


class Comparison:
    """One sample of an op in a narrow dtype, by every route, beside the same in float64."""

    def __init__(self, op, sample, dtype, second_order):
        narrow = sample_program(op, sample, dtype)
        self.inputs, self.pointwise = narrow.inputs, is_pointwise(op)
        self.limits = np.finfo(dtype.numpy)
        self.references = self.derived(sample_program(op, sample).program, second_order)
        self.routes = {}
        lowered = apply(narrow.program, CORE)
        for kind, program in self.derived(narrow.program, second_order).items():
            self.routes[kind] = {"as it is": program}
        self.routes["value"]["decomposed"] = lowered
        if "vjp" in self.routes:
            self.routes["vjp"]["then decomposed"] = apply(self.routes["vjp"]["as it is"], CORE)
            for mode in ("vjp", "jvp") if self.pointwise else ("vjp",):
                self.routes[mode]["of the decomposed op"] = apply(lowered, mode)
        primitives = apply(self.references.get("vjp", narrow.program), "decompose").walk()
        self.saturates = any(inner.definition in SATURATING for inner in primitives)

    @staticmethod
    def derived(program, second_order):
        """The program and its derivatives. Each has only its new outputs."""
        found, wrt = {"value": program}, default_wrt(program)
        static = all(y.type.static for y in program.outputs.values())
        if not (static and wrt and default_of(program)):
            return found
        for mode in ("vjp", "jvp"):
            found[mode] = first = apply(program, mode)
            if second_order:
                of = ",".join(f'"{name}"' for name in newest(first))
                found[f"{mode} twice"] = apply(first, f"{mode}{{of={of} wrt={','.join(wrt)}}}")
        return found

    def run(self, program, inputs):
        """Seeds and tangents are 1 for a pointwise op, and else drawn."""
        fed = {}
        for name, value in program.inputs.items():
            array = inputs[name] if name in inputs else direction(value.shape, self.pointwise)
            fed[name] = np.asarray(array, value.dtype.numpy)
        found = run(program, fed, outputs=newest(program))
        return {name: y.astype(float) for name, y in found.items() if y.dtype.kind == "f"}

    def spreads(self, program, inputs, expected):
        random, spreads = np.random.default_rng(0), dict.fromkeys(expected, 0)
        for _ in range(8):
            moved = {
                name: x * (1 + float(self.limits.eps) * random.choice([-1.0, 1.0], x.shape))
                for name, x in inputs.items()
                if x.dtype.kind == "f"
            }
            for name, y in self.run(program, inputs | moved).items():
                spreads[name] = np.fmax(spreads[name], abs(y - expected[name]))
        return spreads

    def bound(self, expected, spread, inputs):
        fits = abs(expected) < float(self.limits.max) / 8
        size = abs(expected)
        if not self.pointwise:  # an element may be a sum of terms as large as the largest
            size, spread = size[fits].max(initial=0), np.max(spread, initial=0)
        if self.saturates:
            size = np.maximum(size, 1)
        bound = ROUNDINGS * (float(self.limits.eps) * size + spread + float(self.limits.tiny))
        return np.where(fits, bound, np.inf)

    def asked(self, kind, inputs):
        """Where something is asked of a kind of result."""
        if kind == "value":
            return True
        values = self.run(self.references["value"], inputs).values()
        finite = [abs(y) <= self.limits.max for y in values]
        if not self.pointwise:
            return all(mask.all() for mask in finite)
        if kind.endswith("twice"):
            sizes = [abs(x.astype(float)) for x in inputs.values()]
            finite += [(x == 0) | ((x > 1 / MODERATE) & (x < MODERATE)) for x in sizes]
        return np.all(finite, 0)

    def faults(self, inputs):
        for kind, reference in self.references.items():
            try:
                asked, expected = self.asked(kind, inputs), self.run(reference, inputs)
            except IRError:  # the op refuses these operands
                return
            spreads = None
            for route, program in self.routes[kind].items():
                for name, found in self.run(program, inputs).items():
                    want = expected[name]
                    error = np.where(
                        found == want,
                        0,
                        np.nan_to_num(abs(found - want), nan=np.inf, posinf=np.inf),
                    )
                    if (error <= self.bound(want, 0, inputs)).all():
                        continue
                    spreads = spreads or self.spreads(reference, inputs, expected)
                    wrong = asked & (error > self.bound(want, spreads[name], inputs))
                    if kind == "value":
                        wrong |= np.isinf(want) & (found != want)
                    if wrong.any():
                        at = {n: x[wrong] if self.pointwise else x for n, x in inputs.items()}
                        yield f"{kind}, {route}: {name} is {found[wrong]}, not {want[wrong]}: {at}"


def newest(program):
    """The names of the outputs that the last derivative added, or else of all."""
    names = list(program.outputs)
    _, at, suffix = names[-1].rpartition("@")
    return [name for name in names if not at or name.endswith(at + suffix)]


@cache
def direction(shape, ones):
    return (
        np.ones(shape)
        if ones
        else np.random.default_rng(0).uniform(0.5, 2, shape).astype(np.float16)
    )


def grid(operands):
    sizes = np.array(SIZES + MORE_SIZES if operands == 1 else SIZES)
    return [axis.ravel() for axis in np.meshgrid(*[np.append(sizes, -sizes)] * operands)]


def name_of(op):
    return op.name.removeprefix("pd_op.")


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("op", POINTWISE, ids=name_of)
@pytest.mark.parametrize(
    "dtype", [DType.float32, pytest.param(DType.float16, marks=pytest.mark.thorough)], ids=str
)
def test_an_elementwise_op_holds_over_the_whole_range(op, dtype):
    for sample in distinct_samples(op) if takes(op, dtype) else ():
        everywhere = attrs.evolve(sample, operands=tuple(map(given, grid(len(sample.operands)))))
        comparison = Comparison(op, everywhere, dtype, sample.order > 1 and dtype is DType.float32)
        assert not list(comparison.faults(comparison.inputs))


@pytest.mark.parametrize("op", some_quick(OTHERS, 4), ids=name_of)
def test_a_reduction_a_norm_or_a_loss_holds_at_every_scale_and_under_masks(op):
    faults = {}
    for sample in distinct_samples(op):
        comparison = Comparison(op, sample, DType.float32, second_order=False)
        name, x = next(item for item in comparison.inputs.items() if item[1].dtype.kind == "f")
        some = np.arange(x.size).reshape(x.shape) % 3 == 1
        for label, change in CHANGES.items():
            changed = np.asarray(change(x, some), x.dtype)
            if found := list(comparison.faults(comparison.inputs | {name: changed})):
                faults[label] = found
    assert faults.keys() == KNOWN.get(name_of(op), set()), faults


SELU = 1.0507009873554805 * 1.6732632423543772


@pytest.mark.parametrize(
    "function, x, value, slope",
    [
        (pd.expm1, -40, -1, math.exp(-40)),
        (pd.elu, -700, -1, math.exp(-700)),
        (pd.selu, -40, -SELU, SELU * math.exp(-40)),
        (pd.cosh, 1e-20, 1, 1e-20),
        (pd.i0, 1e-20, 1, 0.5e-20),
        (pd.i0e, 1e20, 1e-10 / math.sqrt(2 * math.pi), -0.5e-30 / math.sqrt(2 * math.pi)),
        (pd.i0e, -25, special.i0e(25), special.i0e(25) - special.i1e(25)),
        (pd.i1e, -25, -special.i1e(25), special.i0e(25) - special.i1e(25) * 26 / 25),
        (pd.softsign, -1e20, -1, 1e-40),
        (pd.softsign, math.inf, 1, 0),
        (pd.tanh_shrink, 1e-20, 1e-60 / 3, 1e-40),
        (lambda x: pd.bce_loss(x, pd.floor(x)), 1e-12, 1e-12, 1),
        (lambda x: pd.huber_loss(x, pd.sign(x), delta=2.0), math.inf, math.inf, 2),
        (lambda x: pd.polygamma(x, n=1), -1e15 + 0.25, 2 * math.pi**2, -4 * math.pi**3),
    ],
)
@pytest.mark.parametrize("before", ["dce", CORE])
def test_float64_keeps_what_a_plain_formula_would_lose(function, x, value, slope, before):
    inputs = {"x": np.array([x], float)}
    program = apply(program_of(function, **inputs), f"{before},jvp,vjp{{of=out wrt=x seed=ones}}")
    found = run(program, inputs | {"x@TANGENT": [1.0]})
    for name, expected in (("out", value), ("out@TANGENT", slope), ("x@GRAD", slope)):
        np.testing.assert_allclose(found[name], [expected], 1e-7)  # attributes are float32


@pytest.mark.parametrize(
    "function, x",
    [
        (pd.sinh, [math.inf, -math.inf, 1500, -711]),
        (pd.prod, [2, -math.inf, -3, 0.5]),
        (pd.prod, [math.inf, 2, -math.inf, -3]),
        (pd.prod, [math.inf, 1e-200, 1e-200]),
    ],
)
def test_a_formula_has_the_gradient_of_its_op_where_the_value_is_infinite(function, x):
    inputs = {"x": np.array(x)}
    program = program_of(function, **inputs)
    expected = run(apply(program, "vjp{seed=ones}"), inputs)
    found = run(apply(program, f"{CORE},vjp{{seed=ones}}"), inputs)
    for name in ("out", "x@GRAD"):
        np.testing.assert_allclose(found[name], expected[name], 1e-14, equal_nan=False)


def test_complex_log1p_keeps_a_tiny_real_part():
    inputs = {"x": np.array(1e-30 + 2e-30j)}
    found = run(program_of(pd.log1p, **inputs), inputs)["out"]
    np.testing.assert_allclose(found, inputs["x"], 1e-15)


def test_a_gradient_op_in_a_program_keeps_paddles_formula():
    inputs = {"x": np.array([-40.0])}
    program = program_of(lambda x: pd.expm1_grad(pd.expm1(x), x), **inputs)
    assert run(program, inputs)["out"] == 0


def test_check_inplace_goes_by_what_paddles_gradient_op_reads():
    program = program_of(lambda x: pd.expm1_(x * 2), x=np.ones(1))
    reports = []
    with handling(reports.append):
        apply(program, "check-inplace")
    assert not reports
