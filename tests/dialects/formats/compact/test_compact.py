"""The compact syntax reads as its long form does, and printing it loses no meaning."""

import random
import re

import numpy as np
import pytest
from programs import ROOT

import irtool
from irtool import IRError
from irtool.dialects.formats.compact.printer import print_compact
from irtool.ir.core.diagnostics import handling

X = '%x = data() {name:"x"} : tensor<2xf64>\n'
T = "tensor<2xf64>"
DATA = ROOT / "tests" / "data"
FILES = [
    *sorted((DATA / "paddle-3.3.1").glob("*.ir")),
    *sorted((ROOT / "examples").glob("m*.ir")),
    DATA / "saved" / "version-4" / "jit.json",
    DATA / "mesh" / "saved.json",
]
HAND_WRITTEN = f"""{X}%top, %where = topk(concat([%x, multiply(%x, [1, -2])]), 1)  // the largest
%big = while(less_than(%top, 50), %top) {{
    ^%v
    %next = scale(%v, 2f32) {{bias:1}}
    yield(less_than(%next, 50), %next)
}}
%y = if(greater_than(%big, 0)) {{ yield(%big) }} else {{ yield(abs(%big)) }}
%g, none = multiply_grad(%y, %y, %y)
fetch(%y) {{name:"y"}}
"""


def value_of(expression):
    return irtool.run(irtool.parse(f"{X}%y = {expression}"), {"x": [1, -3]})["out0"]


def meaning(program):
    """Each op that is not a constant, with its attributes, its types and its constant operands."""
    return [
        (
            op.name,
            repr({name: value for name, value in op.params.items() if name != "place"}),
            [result.type for result in op.results],
            [v if v is None else (v.type, repr(irtool.constant(v))) for v in op.operands],
        )
        for op in program.walk()
        if op.name not in ("pd_op.full", "pd_op.full_int_array")
    ]


def test_a_hand_written_program_runs_and_keeps_its_names():
    program = irtool.parse(HAND_WRITTEN)
    outputs = irtool.run(irtool.apply(program, "vjp{seed=ones}"), {"x": [1, -3]})
    assert outputs["y"] == 55 and outputs["x@GRAD"].tolist() == [0, -16]
    assert "%top, %where = topk(" in print_compact(irtool.apply(program, "cse"))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("multiply(0.1, %x)", np.array([1, -3]) * 0.1),
        ("scale(%x, 0.1)", np.array([1, -3]) * 0.1),
        ("sum(%x)", np.float64(-2)),
        ("add(%x, [[1], [2]])", np.array([[2.0, -2], [3, -1]])),
        ("where(less_than(%x, 0), -inf, %x)", np.array([1, -np.inf])),
        ("reshape(%x, [numel(%x), 1])", np.array([[1.0], [-3]])),
        ("logical_or(less_than(%x, 0), false)", np.array([False, True])),
        ("add(9007199254740993i64, cast(%x) {dtype:int64})", np.array([1, -3]) + 2**53 + 1),
    ],
)
def test_a_literal_is_a_constant_of_the_fitting_dtype(expression, expected):
    np.testing.assert_array_equal(value_of(expression), expected, strict=True)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_program_means_the_same_in_compact_form(path):
    program = irtool.load(path)
    text = print_compact(program)
    again = irtool.parse(text)
    assert meaning(again) == meaning(program)
    assert (list(again.inputs), list(again.outputs)) == (
        list(program.inputs),
        list(program.outputs),
    )
    assert print_compact(again) == text


def test_a_model_takes_a_third_of_the_room_and_still_finds_its_weights(tmp_path):
    for name in ("jit", "persistable_data"):
        saved = DATA / "saved" / "version-4" / f"{name}.json"
        program = irtool.load(saved)
        (tmp_path / "p.ir").write_text(text := print_compact(program))
        again = irtool.load(tmp_path / "p.ir", params=saved.with_suffix(".pdiparams"))
        np.testing.assert_equal(dict(again.weights), dict(program.weights))
        assert len(text) < len(str(program)) / 3


@pytest.mark.parametrize("first", ["", "stop_gradient:[true]", "stop_gradient:[false]"])
@pytest.mark.parametrize("second", ["", "stop_gradient:[true]", "stop_gradient:[false]"])
@pytest.mark.parametrize("third", ["", "stop_gradient:[true]"])
def test_cuts_are_neither_lost_nor_made(first, second, third):
    first += "," * bool(first)
    program = irtool.parse(f"""
        (%0) = "pd_op.data" () {{{first}dtype:float64,name:"x",shape:[2]}} : () -> {T}
        (%1) = "pd_op.exp" (%0) {{{second}}} : ({T}) -> {T}
        (%2) = "pd_op.sin" (%1) {{{third}}} : ({T}) -> {T}
        (%3) = "pd_op.add" (%2, %0) {{}} : ({T}, {T}) -> {T}""")
    before, after = (
        irtool.run(irtool.apply(version, "vjp{wrt=x seed=ones}"), {"x": [0, 1]})["x@GRAD"].tolist()
        for version in (program, irtool.parse(print_compact(program)))
    )
    assert before == after


def test_a_cut_may_be_written_by_hand():
    program = irtool.parse(X + "%y = add(%x, exp(%x) {stop_gradient:[true]})")
    gradient = irtool.run(irtool.apply(program, "vjp{seed=ones}"), {"x": [0, 1]})["x@GRAD"]
    assert gradient.tolist() == [1, 1]


def test_a_constant_that_is_overwritten_keeps_its_op():
    text = X + "%0 = full() {dtype:float64,shape:[],value:1}\n%1 = exp_(%0)\n%2 = add(%x, %0)\n"
    assert print_compact(irtool.parse(text)) == text


def test_the_two_syntaxes_mix():
    long = str(irtool.parse(HAND_WRITTEN))
    edited = re.sub(r'\((%\d+)\) = "pd_op.abs" \((%\d+)\).*', r"\1 = abs(\2)", long)
    assert edited != long and str(irtool.parse(edited)) == long


@pytest.mark.parametrize(
    "paste",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: f"Try this:\n```mlir\n{text}```\nThanks (really).\n",
        lambda text: f"// a comment\n{{\n{text}}}\n",
        lambda text: re.sub(r"(?m)^(%\w+) = ", r"(\1) = ", text).replace(" ", "\xa0"),
    ],
)
def test_a_paste_reads_as_the_original(paste):
    assert str(irtool.parse(paste(HAND_WRITTEN))) == str(irtool.parse(HAND_WRITTEN))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%y = tannh(%x)", "2:6: error: there is no op 'tannh'.*did you mean 'tanh'"),
        ("%y = exp(%z)", "2:10: error: undefined value %z"),
        ("%x = exp(%x)", "2:1: error: %x is defined twice"),
        ("%y = exp(%x", "2:12: error: syntax error: the text ends"),
        ("%y = exp(matmul(%x))", "2:10: error: pd_op.matmul needs the operand 'y'"),
        ("%y = exp(add(%x, [1, 2, 3]))", "2:10: error: pd_op.add: "),
        ("%y = exp(%x, %x)", "2:1: error: pd_op.exp: takes 1 operand"),
        ("%y, %z = exp(%x)", "2:10: error: pd_op.exp: has 1 result, not 2"),
        ("%y = sum(%x) {axis:[0]}", "2:6: error: pd_op.sum: 'axis' is an operand"),
        ("%y = exp(1)", "2:10: error: no other operand tells the dtype of 1"),
        ("%y = topk(%x, 0.5i32)", "2:15: error: 0.5i32 does not fit in int32"),
        ("%y = add(%x, [[1], [2, 3]])", "2:14: error: this is not a rectangular list"),
        ("%y = my.op(%x)", "2:1: error: my.op: the types of its results cannot be inferred"),
        ("%y = exp(%x) : tensor<2xf32>", "2:1: error: pd_op.exp: type mismatch"),
        ("%y = exp(%x) : tensor<2xf23>", "error: there is no element type 'f23'"),
        ("%y = " + "exp(" * 5000 + "%x" + ")" * 5000, "nest more than 64 deep"),
        ("my.op() { " * 500 + "}" * 500, "regions nest more than 64 deep"),
    ],
    ids=lambda value: value[:24],
)
def test_a_message_says_where_and_what(line, message):
    with pytest.raises(IRError, match=f"(?s){message}"):
        irtool.parse(X + line)


def test_damaged_text_is_refused_or_read_consistently():
    texts = [HAND_WRITTEN, *(print_compact(irtool.load(path)) for path in FILES)]
    texts = [re.findall(r"%\w+|[\w.]+|\s+|.", text) for text in texts if len(text) < 1500]
    awkward = [*'{}()[]<>",:%^=\n', "none", "-1", "9" * 30, "1e999", "nan", "true", "1i8", "1c64"]
    words = sorted({word for text in texts for word in text})
    draw, read = random.Random(0), 0
    for _ in range(400):
        tokens = list(draw.choice(texts))
        for _ in range(draw.randint(1, 2)):
            start = draw.randrange(len(tokens))
            alike = [word for word in words if word[0] == tokens[start][0]]
            word = draw.choice(draw.choice([awkward, words, alike or words]))
            tokens[start : start + draw.choice([0, 1, 1, 2])] = [word]
        with handling(str):
            try:
                program = irtool.parse("".join(tokens))
            except IRError as error:
                assert str(error).startswith("<string>"), "".join(tokens)
                continue
            read += 1
            assert meaning(irtool.parse(print_compact(program))) == meaning(program)
    assert read > 20


def test_the_commands_print_and_read_it(cli, tmp_path):
    outcome = cli(
        "opt", "examples/silu.ir", "--pass", "cse,vjp", "--compact", "--print-ir-after-all"
    )
    assert "= sigmoid_grad(" in outcome.out and outcome.err.endswith(outcome.out)
    (log := tmp_path / "passes.log").write_text(outcome.err)
    assert "dump 2: IR after vjp" in cli("opt", log).err
    assert cli("opt", log, "--dump", 2, "--compact").out == outcome.out
    small = cli("reduce", log, "--dump", 2, "--test", "grep -q sigmoid_grad {}", "--compact").out
    assert "= sigmoid_grad(" in small and len(small) < len(outcome.out)


def test_a_comment_gives_a_new_shape_in_the_inputs_sizes():
    text = print_compact(irtool.parse(X.replace("2x", "-1x") + "%y = exp(concat([%x, %x]))"))
    assert [line.partition("  // ")[2] for line in text.splitlines()] == ["", "[2*x[0]]", ""]


def test_a_printed_name_means_the_same_to_a_later_pass():
    gradient = irtool.apply(irtool.parse(HAND_WRITTEN), "vjp")
    name = re.search(r"(%\d+) = topk_grad", print_compact(gradient))[1]
    found = gradient.find([name, "%top"])
    assert [value.op.name for value in found.values()] == ["pd_op.topk_grad", "pd_op.topk"]
