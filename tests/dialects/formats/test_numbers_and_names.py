"""No attribute or number of a text is misread without a word."""

import warnings

import pytest

import irtool
from irtool import IRError, IRWarning
from irtool.dialects.formats.compact.printer import print_compact

X = '%x = data() {name:"x"} : tensor<2x2xf16>\n'


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%y = softmax(%x) {axes:0}", "no attribute 'axes'"),
        ("%1 = softmax(%x) {axes:0}", "no attribute 'axes'"),
        ("%1 = softmax(%x) {dim:0}", "no attribute 'dim'"),
        ("%y = leaky_relu(%x) {alpha:0.5}", "no attribute 'alpha'"),
        ("%1 = exp(matmul(%x, %x) {adjoint:true})", "no attribute 'adjoint'"),
        ("%1 = sum(%x, [0]) {axis:1}", "one of the operands"),
        ("%1 = exp(%x) {stop_gradients:[true]}", "no attribute 'stop_gradients'"),
        ("%y = while(true, %x) {\n^%v {stop:true}\nyield(false, %v)\n}", "no attribute 'stop'"),
        ("%1 = add(%x, 70000)", "70000 does not fit in float16"),
        ("%y = add(%x, -1e+09)", "does not fit in float16"),
        ("%1 = add(%x, [1, 1e5])", "1e5 does not fit in float16"),
        ("%1 = exp(1e39f32)", "does not fit in float32"),
        ("%1 = exp(1e400f64)", "does not fit in float64"),
        ("%1 = scale(%x, 2) {bias:1e400}", "does not fit in float64"),
    ],
)
def test_a_mistake_in_the_compact_syntax_is_an_error(line, message):
    with pytest.raises(IRError, match=message):
        irtool.parse(X + line)


def test_what_is_printed_of_paddles_odd_attributes_and_constants_reads_back():
    text = X + (
        "%m = full() {dtype:float16,shape:[],value:-1e+09}\n"
        '%y = "pd_op.softmax"(maximum(%x, %m)) {axes:0}\n%z = add(%y, inf)'
    )
    with pytest.warns(IRWarning, match="no attribute 'axes'"):
        printed = print_compact(irtool.parse(text))
        assert print_compact(irtool.parse(printed)) == printed


def integers(number, dtype="int64"):
    return irtool.parse(
        f"""%x = data() {{name:"x"}} : tensor<1xi64>
        %n = full() {{dtype:{dtype},shape:[1],value:{number}}}
        fetch({"add" if dtype == "int64" else "scale"}(%x, %n)) {{name:"y"}}
        fetch(abs(%x)) {{name:"z"}}"""
    )


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_a_run_that_needs_an_integer_with_lost_digits_says_so(dtype):
    program = integers("1.67772e+07", dtype)
    for version in (program, irtool.apply(program, "dce"), irtool.parse(print_compact(program))):
        with pytest.warns(IRWarning, match="last digits are unknown"):
            irtool.run(version, {"x": [0]})
    with warnings.catch_warnings(action="error"):
        irtool.run(program, {"x": [0]}, outputs=["z"])
        irtool.run(integers("16777216", dtype), {"x": [0]})


def test_what_makes_lost_digits_look_exact_says_so(tmp_path):
    program = irtool.parse("%n = full() {dtype:int64,shape:[1],value:1e+07}\n%y = add(%n, 1)")
    with pytest.warns(IRWarning, match="last digits are unknown"):
        irtool.apply(program, "canonicalize,dce")
    with pytest.warns(IRWarning, match="last digits are unknown"):
        irtool.save(program, tmp_path / "m.json")
