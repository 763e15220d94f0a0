"""Values read as Paddle's tensors do, and ops as Python's functions."""

import inspect
import pydoc

import numpy as np
import pytest
from programs import assert_close, op_names, program_of

import irtool
from irtool import DType, TensorType, pd
from irtool.ir.core.operators import Operators
from irtool.ir.ops.registry import registry

X = np.random.default_rng(0).uniform(0.1, 0.9, (3, 4, 5))
KEYS = [
    np.s_[1:], np.s_[-1], np.s_[:], np.s_[:, -2, 1:-1], np.s_[..., 0], np.s_[None, 1, ..., None],
    np.s_[::2, 1], np.s_[::-1], np.s_[:, 3:0:-2], np.s_[-9:9, 9:-9:-1], np.s_[2:1], np.s_[0, 1, 2],
    np.s_[[2, -3]], np.s_[:, [[0], [3]]], np.s_[:, [0, 1], [[2], [3]]], np.s_[[0, 1], :, [2, 3]],
    np.s_[X > 0.5], np.s_[:, X[0] > 0.5, None], np.s_[None, [True, False, True], 1:], np.s_[[]],
]  # fmt: skip


def evaluated(function, dynamic=False, **arrays):
    return irtool.run(program_of(function, dynamic, **arrays), arrays)["out"]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_an_index_picks_what_numpy_picks(key, dynamic):
    found = evaluated(lambda x: x[key], dynamic, x=X)
    np.testing.assert_array_equal(found, X[key], strict=True)


def test_values_may_be_indices_bounds_and_masks():
    i = np.int32(2)
    assert_close(evaluated(lambda x, i: x[i, :i, i::-1], x=X, i=i), X[2, :2, 2::-1])
    assert_close(evaluated(lambda x: x[x > 0.5], x=X), X[X > 0.5])


@pytest.mark.parametrize("key", [3, (0, 0, 0, 0), (..., ...), 0.5, True, [True], np.s_[::0]])
def test_a_bad_index_is_refused(key):
    with pytest.raises((IndexError, TypeError, ValueError)):
        program_of(lambda x: x[key], x=X)


REDUCTIONS = "sum mean max min amax amin prod logsumexp std var argmax argmin".split()
WITH_ARGUMENTS = [
    *(f"x.{name}({given})" for name in REDUCTIONS for given in ("1", "axis=-1, keepdim=True")),
    *(f"x.{name}(x * x)" for name in "add subtract multiply divide maximum minimum pow".split()),
    "x.T", "x.mT", "x.sum([0, 2], 'float32')", "x.std(0, False)", "x.equal(x)", "x.not_equal(x)",
    "(x > 0.5).all()", "(x > 0.5).any(1)", "x.astype('int32')", "x.cast(np.float32)", "x.pow(2)",
    "x.clip(0.3, 0.6)", "x.clip(max=0.5)", "x.clip(0.5)", "x.cumsum(1)", "x.sort(0, True)",
    "x.topk(2)[1]", "x.split(2, 1)[1]", "x.split([1, -1], -1)[1]", "x.unbind(1)[2]", "x.flip(0)",
    "x.reshape([5, -1])", "x.reshape(0, 20)", "x.transpose([2, 0, 1])", "x.flatten(1)",
    "x[:1].squeeze(0)", "x.unsqueeze([0, 2])", "x[:1].expand([2, -1, 5])", "x.tile([2, 1, 1])",
    "x.matmul(x, False, True)", "x[0, 0].dot(x[0, 1])", "x.scale(2.0, 1.0)", "x.triu(1)",
    "x.masked_fill(x > 0.5, 2.0)", "x.gather(i, 1)", "x.index_select(i, 2)", "x.gather_nd(i)",
    "x[1, :, i]", "x[i, :, i]", "i & (i + 1)", "i | i[::-1]", "~i",
    "i ^ i[:1]", "(x > 0.3) ^ (x > 0.6)",
]  # fmt: skip
METHODS = [name for name in vars(Operators) if name[0] != "_" and name not in ("T", "mT")]
NEED_NONE = [*REDUCTIONS, *"cumsum sort flatten squeeze".split()]
PLAIN = [n for n in METHODS if n in NEED_NONE or not any(f".{n}(" in e for e in WITH_ARGUMENTS)]


@pytest.mark.paddle
@pytest.mark.parametrize("code", [*WITH_ARGUMENTS, *(f"x.{name}()" for name in PLAIN)])
def test_a_method_gives_what_paddles_gives(paddle, code):
    function, i = eval(f"lambda x, i: {code}"), np.array([2, 0])
    x = X + 1j if code in ("x.real()", "x.imag()") else X
    expected = function(paddle.to_tensor(x), paddle.to_tensor(i)).numpy()
    np.testing.assert_allclose(evaluated(function, x=x, i=i), expected, 1e-6, strict=True)


def test_attributes_follow_the_operands_and_dtypes_may_be_strings():
    program = program_of(lambda x: pd.cast(pd.transpose(x, [2, 1, 0]), "float16").sum(0), x=X)
    assert program.outputs["out"].type is TensorType([4, 3], "float16")
    assert TensorType([2], np.int8) is TensorType([2], DType.int8)
    for function, message in [
        (lambda x: pd.cast(x, "flaot32"), "did you mean 'float32'"),
        (lambda x: pd.softmax(x, 0, axis=0), "both by position and by name"),
        (lambda x: pd.softmax(x, 0, 0), r"takes \(x, axis\)"),
    ]:
        with pytest.raises(TypeError, match=message):
            program_of(function, x=X)


@pytest.mark.usefixtures("scratch_definitions")
def test_a_pattern_takes_methods_and_attributes_by_position():
    rule = irtool.rule(lambda x, perm: pd.matmul(x.transpose(perm).exp(), x, True, ...))
    rewrite = irtool.rewrite_pass("to-tanh", [rule(lambda x: x.tanh())])
    program = program_of(lambda x: pd.matmul(x.T.exp(), x, True, True), x=X[0, :, :4])
    assert op_names(irtool.apply(program, [rewrite, "dce"])) == ["data", "tanh", "fetch"]


def test_help_shows_the_signature_of_each_op():
    assert "conv2d(input, filter, strides=(1, 1)" in pydoc.render_doc(pd.conv2d)
    assert "One kind of op" in irtool.OpDef.__doc__
    for definition in registry.values():
        names = [*definition.operand_index, *(spec.parameter for spec in definition.attributes)]
        assert list(inspect.signature(definition).parameters) == names


def test_dir_lists_the_api():
    assert dir(irtool) == sorted(irtool.__all__)
