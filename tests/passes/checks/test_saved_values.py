"""check-inplace sees each way in which a gradient reads a value, and no other."""

import itertools

import numpy as np
import pytest
from programs import build

import irtool
from irtool import IRError, TensorType, pd
from irtool.dialects.paddle.kernel_reads import ALSO_READ, NOT_READ
from irtool.ir.ops.registry import registry
from irtool.passes.checks.reads import Read, reads_of
from irtool.passes.checks.saved_values import data_operands
from irtool.tools.backends.paddle.bridge import prepare, run_jobs
from irtool.tools.testing.op_suite import cases


def _einsum(h):
    return pd.einsum([h, h], equation="i,i->i")


def _indexed(h):
    mask = h > 0
    return pd.index_put(h, [mask], pd.sum(h)), mask


def _branch(h):
    cond = pd.sum(h) > 0
    return irtool.branch(cond, lambda: [h * 2], lambda: [h * 3])[0], cond


HAZARDS = {
    "an element of a vec": (lambda h: (_einsum(h), h), pd.exp_, "pd_op.einsum"),
    "an index in a vec": (_indexed, pd.logical_not_, "pd_op.index_put"),
    "the condition of a branch": (_branch, pd.logical_not_, "pd_op.if"),
}


def _overwriting(forward, write):
    def function(x):
        y, saved = forward(pd.scale(x, 2.0))
        return y + pd.cast(write(saved), dtype=x.dtype)

    return build(function, x=[3])


@pytest.mark.parametrize("kind", HAZARDS)
def test_a_write_to_what_is_saved_by_reference_is_a_hazard(kind):
    forward, write, culprit = HAZARDS[kind]
    with pytest.raises(IRError, match=f"which the gradient of {culprit} needs"):
        irtool.apply(_overwriting(forward, write), "check-inplace")


def test_elements_of_a_vec_that_are_read_for_their_shape_may_be_overwritten():
    irtool.apply(_overwriting(lambda h: (pd.add_n([h, h]), h), pd.exp_), "check-inplace")


def test_a_masked_assignment_is_no_hazard():
    irtool.apply(_overwriting(lambda h: (_indexed(h)[0], h), pd.exp_), "check-inplace")


def test_one_of_two_like_ops_may_be_the_victim_in_a_backward_pass():
    def function(x, seed):
        h = pd.scale(x, 2.0)
        first = pd.sin(h)
        pd.scale_(h, 3.0)
        return first + pd.sin(h) + pd.sin_grad(h, seed) + pd.sin_grad(h, seed)

    with pytest.raises(IRError, match="overwrites"):
        irtool.apply(build(function, x=[3], seed=[3]), "check-inplace")


_SHAPE_READERS = "add subtract index_put reshape sum mean slice gather expand tile where"


def _doubtful_reads(definition):
    """Jobs for a sample, with and without a change to an operand that irtool does not read."""
    for program, inputs in itertools.islice(cases(definition), 1):
        op = next(op for op in program.walk() if op.definition is definition)
        for index, (value, read) in enumerate(zip(op.operands, reads_of(op))):
            is_float = (
                value is not None
                and isinstance(value.type, TensorType)
                and value.type.differentiable
            )
            if is_float and read is not Read.DATA:
                changed = program.clone()
                copy = next(op for op in changed.walk() if op.definition is definition)
                with irtool.Builder.before(copy):
                    copy.set_operand(index, pd.sin(copy.operands[index] * 37) * 3)
                name = definition.operand(index).name
                yield (
                    name,
                    index in data_operands(op),
                    prepare(program, inputs),
                    prepare(changed, inputs),
                )


@pytest.mark.paddle
def test_paddles_gradient_kernels_read_no_operand_that_is_taken_as_unread():
    names = [*NOT_READ, *ALSO_READ, *(f"pd_op.{name}_grad" for name in _SHAPE_READERS.split())]
    probes = [(name, *probe) for name in names for probe in _doubtful_reads(registry[name])]
    results = iter(run_jobs([job for probe in probes for job in probe[3:]], timeout=120))
    for (name, operand, taken_as_read, *_), plain, changed in zip(probes, results, results):
        is_read = any(not np.array_equal(plain[key], changed[key], True) for key in plain)
        assert taken_as_read >= is_read, (name, operand)
        assert is_read or operand not in ALSO_READ.get(name, ()), (name, operand)
