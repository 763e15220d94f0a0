"""check-inplace sees each way in which a gradient reads a value, and no other."""

import pytest
from programs import build

import irtool
from irtool import IRError, pd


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
