"""The op suite's checks of derivatives.

A rule is written in ordinary ops, which have checks of their own. So each sample is checked at
order 1, and at order 2 by the check of `X_grad`, or here if a rule is built inline. The first
sample also goes through the other mixes of modes, up to order 3.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from irtool.ir import DType, IRError, OpDef
from irtool.ir.autodiff.tables import VJP_RULES
from irtool.ir.interpreter.run import run
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import BODIES, FORMULAS, KERNELS, LACKS, SAMPLES
from irtool.passes.checks.sampling import forward_definition, sample_program, takes
from irtool.passes.manager import apply
from irtool.passes.transforms.decompose import body_of, is_core
from irtool.tools.check.api import gradcheck
from irtool.tools.check.engine.derivatives import Mode
from irtool.tools.check.engine.values import Trial
from irtool.tools.check.judges.rule import Differentiable
from irtool.tools.testing.cases import (
    Arrays,
    Case,
    assert_close,
    differentiable_cases,
    representative,
)


def differences(definition: OpDef, highest_order: int = 3) -> None:
    """Both modes agree with central differences, up to order 3 counted from the forward op."""
    orders = [sample.order for sample in SAMPLES[forward_definition(definition)]]
    order = 1 if definition.origin else min(min(orders, default=1), highest_order)
    for index, case in enumerate(representative(definition, differentiable_cases(definition))):
        levels = [case]
        if order > 1 and (index == 0 or _is_differentiated_inline(definition)):
            levels.append(case.vjp)
        if order > 1 and index == 0:
            levels += [case.jvp, case.vjp.vjp] if order > 2 else [case.jvp]
        if not all(map(_plainly_agrees, levels)):
            # The whole check widens narrow floats, tells a kink from a fault, and names the rule.
            report = gradcheck(*case, order=order)
            assert not report.faults, f"{report}\n{case.program}"


def _is_differentiated_inline(definition: OpDef) -> bool:
    rules = VJP_RULES.get(definition, ())
    return not rules or any(rule.op is None for rule in rules)


def _plainly_agrees(case: Case) -> bool:
    directions = (*case.seeds.values(), *case.tangents.values())
    if any(array.real.dtype != np.float64 for array in directions):
        return False
    with np.errstate(all="ignore"):
        point = Differentiable(case.derivatives).at(Trial(case.inputs))
        return not any(point.check([name])[1] for name in case.derivatives.wrt)


def unknown_sizes(definition: OpDef) -> None:
    """Both modes give the same with sizes of -1."""
    dynamic_cases = representative(definition, differentiable_cases(definition, dynamic=True))
    for dynamic, static in zip(dynamic_cases, differentiable_cases(definition)):
        pairs = [(dynamic.vjp, static.vjp), (dynamic.jvp, static.jvp)]
        for found, expected in pairs:
            assert_close(found.outputs, expected.outputs, _tolerance(static), found.program)


def modes_agree(definition: OpDef) -> None:
    """<seed, jvp(tangent)> is <vjp(seed), tangent>, also if the op is decomposed first."""
    for case in representative(definition, differentiable_cases(definition)):
        _assert_modes_agree(definition, case)


def _tolerance(case: Case) -> float:
    narrow = any(seed.real.dtype != np.float64 for seed in case.seeds.values())
    return 1e-5 if narrow else 1e-9


def _inner(arrays: Arrays, others: Arrays, suffix: str) -> float:
    """The inner product, with real and imaginary parts taken as so many real numbers."""
    return sum(float(np.vdot(array, others[name + suffix]).real) for name, array in arrays.items())


def _assert_modes_agree(definition: OpDef, case: Case) -> None:
    suffix = case.derivatives.suffix
    forward = _inner(case.seeds, case.jvp.outputs, suffix["jvp"])
    pulled = {"vjp": case.vjp.outputs}
    if definition in FORMULAS:
        pipeline = f"decompose{{only={definition.name}}},drop-custom-gradients,vjp"
    elif definition in BODIES and definition in VJP_RULES:
        pipeline = "decompose,drop-custom-gradients,vjp"
    else:
        pipeline = "vjp"  # that goes through the body already, if there is one
    if pipeline not in pulled:
        pulled[pipeline] = run(apply(case.program, pipeline), case.vjp.inputs)
    for pipeline, outputs in pulled.items():
        reverse = _inner(case.tangents, outputs, suffix["vjp"])
        agree = np.isclose(reverse, forward, _tolerance(case), 1e-11)
        assert agree, f"{pipeline} gives {reverse}, and jvp {forward}\n{case.program}"


def taylor_mode(definition: OpDef) -> None:
    """`taylor` gives what repeated `jvp` gives, up to order 3, and `laplacian` agrees with it."""
    is_plugin = definition.name not in registry.index
    if definition.origin or not (is_core(definition) or is_plugin):
        return
    for case in islice(differentiable_cases(definition), 1):
        assert_taylor_agrees(case, min(sample.order for sample in SAMPLES[definition]))
        if all(sample.order > 1 for sample in SAMPLES[definition]):
            assert_laplacian_agrees(case)


def assert_taylor_agrees(case: Case, order: int) -> None:
    program = apply(case.program, f"taylor{{order={order}}}")
    found = run(program, case.jvp.inputs)
    level, names = case, {name: name for name in case.seeds}
    for k in range(1, order + 1):
        suffix = level.derivatives.suffix["jvp"]
        names = {name: lower + suffix for name, lower in names.items()}
        inputs = level.inputs | {x + suffix: tangent for x, tangent in case.tangents.items()}
        of, wrt = list(names.values()), list(case.tangents)
        level = Case(level.derivatives.jvp, inputs, (of, wrt))
        expected = {f"{name}@D{k}": level.outputs[derived] for name, derived in names.items()}
        assert_close(found, expected, _tolerance(case), program)


def assert_laplacian_agrees(case: Case) -> None:
    """`laplacian` gives the sum of what `taylor` gives along each column."""
    series = apply(case.program, "taylor")
    suffix = case.derivatives.suffix["jvp"]
    still = {name + suffix: np.zeros_like(x) for name, x in case.tangents.items()}
    expected = {f"{name}@LAPLACIAN": np.zeros_like(y) for name, y in case.seeds.items()}
    for moved, zeros in still.items():
        for column in np.eye(zeros.shape[-1], dtype=zeros.dtype) if zeros.ndim else [1]:
            along = run(series, case.inputs | still | {moved: zeros + column})
            for name in case.seeds:
                expected[f"{name}@LAPLACIAN"] += along[f"{name}@D2"]
    program = apply(case.program, "laplacian")
    assert_close(run(program, case.inputs), expected, _tolerance(case), program)


def complex_numbers(definition: OpDef) -> None:
    """If it takes complex numbers, its body and both modes are right for them too."""
    count = 1 if definition.origin else 3  # a generated op runs in the checks of its origin too
    for case in islice(_complex_cases(definition), count):
        program, inputs, outputs = case.program, case.inputs, case.outputs
        if definition in KERNELS and (body_of(definition) or definition in FORMULAS):
            expanded = apply(program, f"decompose{{only={definition.name}}}")
            assert_close(run(expanded, inputs), outputs, 1e-10, program)
        if not case.differentiable or "derivative" in LACKS[forward_definition(definition)]:
            continue
        _assert_modes_agree(definition, case)
        step = 1e-6
        after, before = (
            run(program, inputs | {x: inputs[x] + shift * t for x, t in case.tangents.items()})
            for shift in (step, -step)
        )
        suffix = case.derivatives.suffix["jvp"]
        slopes = {y + suffix: (after[y] - before[y]) / (2 * step) for y in case.seeds}
        assert_close(case.jvp.outputs, slopes, 1e-6, program)


def _complex_cases(definition: OpDef) -> Iterator[Case]:
    forward = forward_definition(definition)
    if definition.functional or not takes(forward, DType.complex128):
        return
    for sample in SAMPLES[forward]:
        try:
            if probe := sample_program(forward, sample, DType.complex128):
                run(probe.program, probe.inputs)
        except IRError:  # its body or its kernel refuses them
            continue
        built = sample_program(definition, sample, DType.complex128)
        if built and any(array.dtype.kind == "c" for array in built.inputs.values()):
            yield Case(built.program, built.inputs)


def half_derivatives(definition: OpDef) -> None:
    """Both modes run in float16, and give each derivative the dtype of its value."""
    count = 1 if definition.origin else 2
    for case in islice(differentiable_cases(definition, DType.float16), count):
        modes: dict[Mode, Case] = {"vjp": case.vjp, "jvp": case.jvp}
        for mode, derived in modes.items():
            found = derived.inputs | derived.outputs
            for name, array in found.items():
                dtype = found.get(name.removesuffix(case.derivatives.suffix[mode]), array).dtype
                assert array.dtype == dtype, f"{name} is {array.dtype}, not {dtype}\n{case.program}"
