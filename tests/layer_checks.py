"""Checks of one use of an op, for uses that would make its own samples too many."""

import numpy as np

import irtool
from irtool import IRError
from irtool.ir import DType
from irtool.ir.ops.registry import lookup
from irtool.passes.checks.sampling import sample_program
from irtool.tools.backends.paddle.bridge import prepare, run_jobs
from irtool.tools.testing.op_suite import Case, assert_close


def case_of(name, use, dtype=DType.float64, dynamic=False):
    built = sample_program(lookup(f"pd_op.{name}"), use, dtype, dynamic)
    return Case(built.program, built.inputs)


def results_of(name, use, **options):
    """The inputs and the results, by their names in the op's signature."""
    case = case_of(name, use, **options)
    outputs = irtool.run(*case)
    return case.inputs | {key.removeprefix("result "): array for key, array in outputs.items()}


def assert_body_matches_kernel(name, use):
    program, inputs = case_of(name, use)
    expected = irtool.run(program, inputs)
    assert_close(irtool.run(irtool.apply(program, "decompose"), inputs), expected, 1e-10, program)


def assert_agree_with_paddle(uses, skipped=()):
    """Each (name, use) gives Paddle's shapes, dtypes and values, but for the results `skipped`."""
    cases = [case_of(*use) for use in uses]
    faults = []
    for (name, use, *_), case, found in zip(
        uses, cases, run_jobs([prepare(*case) for case in cases], timeout=300)
    ):
        try:
            assert not isinstance(found, IRError), found
            for key, array in irtool.run(*case).items():
                if key.removeprefix("result ") in skipped:
                    continue
                assert found[key].dtype == array.dtype, key
                tolerance = 1e-7 if array.dtype == np.float64 else 1e-5
                assert_close(found, {key: array}, tolerance, "")
        except AssertionError as fault:
            faults.append(f"{name} {use.attributes}: {fault}")
    assert not faults, "\n".join(faults)
