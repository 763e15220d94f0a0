"""Values of ops at ties, NaNs and bounds, which their samples do not reach."""

import numpy as np
import pytest
from programs import build, integer, op_names, run

import irtool
from irtool import IRError, pd
from irtool.ir import DType

NAN, INF = np.nan, np.inf


def evaluate(function, x, pipeline=""):
    x = np.asarray(x, np.float64)
    return run(build(function, x=[-1] * x.ndim), pipeline, x=x)


def ints(x):
    return pd.cast(x, dtype=DType.int64)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: pd.cummax.all(x)[1], [1, 1, 0, NAN, 3, NAN], [0, 1, 1, 3, 3, 5]),
        (lambda x: pd.mode.all(x)[1], [2, 2, 1, 1, 3], 3),
        (lambda x: pd.median(x, axis=[1]), [[1, 3, 2, 4], [1, NAN, 2, 0]], [[2.5], [NAN]]),
        (lambda x: pd.nanmedian(x, axis=[1]), [[1, NAN, 2], [NAN] * 3], [[1.5], [NAN]]),
        (pd.nansum, [1, NAN, 2], 3),
        (lambda x: pd.logcumsumexp(x, exclusive=True), [-INF, 1, 5], [-INF, -INF, 1]),
        (lambda x: pd.searchsorted(x, x), [-INF, 1, 1, INF], [0, 1, 1, 3]),
        (lambda x: pd.unique(x, is_sorted=False), [3, 1, 3, 2], [3, 1, 2]),
        (lambda x: pd.unique(x, axis=[-1]), [[1, 0, 1], [2, 5, 2]], [[0, 1], [5, 2]]),
        (pd.unique, [], []),
        (lambda x: pd.histogram(x, bins=2), [], [0, 0]),
        (lambda x: pd.histogram(x, bins=2), [1, NAN, 3, 2.5], [1, 2]),
        (lambda x: pd.histogram(x, bins=2), [NAN], [0, 0]),
        (lambda x: pd.as_strided(x, dims=[2], stride=[-1], offset=16), [5, 6, 7], [7, 6]),
        (lambda x: pd.view_dtype(x, dtype=DType.float32), [1], [0, 1.875]),
        (lambda x: pd.reverse(x, [ints(pd.min(x))]), [[1, 2], [3, 4]], [[2, 1], [4, 3]]),
    ],
)
def test_values(function, x, expected):
    for pipeline in ("", "decompose"):
        (found,) = evaluate(function, x, pipeline).values()
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: pd.as_strided(x, dims=[2], stride=[3]),
        lambda x: pd.crop(x, [3], [1]),
        lambda x: pd.kthvalue(x, k=4),
        lambda x: pd.bincount(ints(x), None, 0),
        lambda x: pd.segment_pool(x, ints(x)),
    ],
)
def test_what_lies_outside_is_refused(function):
    with pytest.raises(IRError, match=r"out of range|past the end|do not fit in size|k is 4"):
        evaluate(function, [-1, 0, 2])


def test_elements_that_equal_the_median_share_its_gradient():
    found = evaluate(pd.median, [2, 1, 2, 5], "vjp{seed=ones}")
    assert found["x@GRAD"].tolist() == [0.5, 0, 0.5, 0]


def test_widening_to_float64_keeps_offsets_in_bytes_and_bits():
    def function(x):
        window = pd.as_strided(x, dims=[2], stride=[1], offset=4)
        bits = pd.view_dtype(pd.full(shape=[2], value=1, dtype=DType.float32), dtype=DType.int32)
        return window * pd.cast(bits, dtype=DType.float32)

    assert not irtool.gradcheck(build(function, DType.float32, x=[3])).faults


def test_gradients_pass_through_parts_of_an_array():
    def function(x):
        array = pd.create_array(dtype=x.dtype)
        for position, factor in enumerate((1, 10, 100, 1000)):
            pd.array_write_(array, x * factor, integer(position))
        popped = pd.array_pop.all(array, index=1)[1]
        last = pd.array_pop.all(pd.slice_array(array, [-2], [9]), index=0)[1]
        return pd.expand_as(popped, x) + pd.expand_as(last, x)

    assert evaluate(function, [1, 2], "vjp{seed=ones}")["x@GRAD"].tolist() == [110, 110]


def test_print_shows_a_tensor_and_its_gradient(capsys):
    evaluate(lambda x: pd.print(x, message="seen", summarize=1) * 3, [1, 2], "vjp{seed=ones}")
    forward, backward = capsys.readouterr().err.splitlines()
    assert forward.startswith("seen") and forward.endswith("[1.0 ...]")
    assert backward.startswith("seen (gradient)") and backward.endswith("[3.0 ...]")


def _set_value_program(second_target):
    vector, bounds = "tensor<3xf64>", ", tensor<1xi64>" * 3
    window = "{axes:[0],decrease_axes:[],none_axes:[],shape:[1],values:[9]}"
    lines = [
        f'(%x) = "pd_op.data" () {{dtype:float64,name:"x",shape:[3]}} : () -> {vector}',
        *(
            f'(%n{n}) = "pd_op.full_int_array" () {{dtype:int64,value:[{n}]}} : () -> tensor<1xi64>'
            for n in range(3)
        ),
        f'(%a) = "pd_op.set_value" (%x, %n0, %n1, %n1) {window} : ({vector}{bounds}) -> {vector}',
        f'(%b) = "pd_op.set_value" ({second_target}, %n1, %n2, %n1) {window}'
        f" : ({vector}{bounds}) -> {vector}",
        f'(%g) = "pd_op.set_value_grad" (%x) {{}} : ({vector}) -> {vector}',
        f'(%h) = "pd_op.set_value_grad" (%g) {{}} : ({vector}) -> {vector}',
        *(
            f'(%out_{n}) = "pd_op.fetch" (%{n}) {{col:0,name:"{n}"}} : ({vector}) -> {vector}'
            for n in "gh"
        ),
    ]
    return irtool.parse("\n".join(lines))


def test_set_value_grad_clears_the_window_of_its_forward_op():
    found = run(_set_value_program("%a"), x=np.ones(3))
    assert (found["g"].tolist(), found["h"].tolist()) == ([1, 0, 1], [0, 0, 1])


def test_set_value_grad_stays_unknown_if_its_forward_op_is_uncertain():
    assert op_names(_set_value_program("%x")).count("set_value_grad") == 2


def test_a_misprinted_dtype_goes_with_the_op_that_caused_it():
    text = str(build(lambda x: pd.unique(x) * 2, x=[3]))
    with pytest.warns(irtool.IRWarning, match="is written as"):
        misprinted = irtool.parse(text.replace("tensor<-1xf64>", "tensor<-1xf32>"))
    assert "tensor<-1xf32>" in str(misprinted)
    (found,) = run(misprinted, "decompose", x=np.array([2.0, 1, 2])).values()
    assert (found.dtype, found.tolist()) == (np.float64, [2, 4])
