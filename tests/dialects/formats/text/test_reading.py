"""Reading PIR text as people have it: from any version of Paddle, in a log, or after a paste."""

import re
import textwrap
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from programs import ROOT
from sweeps import thorough

import irtool
from irtool import IRError, IRWarning
from irtool.dialects.formats.text.dumps import find_dumps

DATA = ROOT / "tests" / "data"
OLD, NEW = DATA / "paddle-2.6.2", DATA / "paddle-3.3.1"
GLOG = "I1225 05:17:33.541805  3137 executor.cc:1346] "

X = (
    '(%0) = "pd_op.data" () {dtype:float32,name:"x",place:Place(undefined:0),shape:[2,3]}'
    " : () -> tensor<2x3xf32>"
)
EXP = '(%1) = "pd_op.exp" (%0) {} : (tensor<2x3xf32>) -> tensor<2x3xf32>'
SMALL = f"{{\n    {X}\n    {EXP}\n}}\n"


def text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8").rstrip("\n") + "\n"


def error_of(text: str, dump: int | None = None) -> str:
    with pytest.raises(IRError) as caught:
        irtool.parse(text, name="f.ir", dump=dump)
    return str(caught.value)


def names(program: irtool.Program) -> list[str]:
    return [op.name.removeprefix("pd_op.") for op in program.walk()]


def hard_wrapped(text: str, width: int) -> str:
    return re.sub(f"(.{{{width}}})(?=.)", "\\1\n", text)


@pytest.mark.parametrize("path", sorted(NEW.iterdir()), ids=lambda path: path.stem)
def test_what_paddle_printed_prints_back(path: Path) -> None:
    assert str(irtool.load(path)) == text_of(path)


PASTES: dict[str, Callable[[str], str]] = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "boms": lambda text: "\ufeff" + text.replace("%", "\ufeff%\ufeff"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "colours": lambda text: text.replace("tensor", "\x1b[1;35mtensor\x1b[0m"),
    "fence": lambda text: f"It fails on {{this}} (see below):\n```mlir\n{text}```\nWhy?",
    "quoted": lambda text: "You wrote:\n" + textwrap.indent(text, "> > "),
    "timestamps": lambda text: textwrap.indent(text, "2026-01-02T03:04:05.678Z "),
    "no braces": lambda text: text[2:-2],
    "no braces in prose": lambda text: f"The program:\n```\n{text[2:-2]}```\nThanks.",
    "one line": lambda text: " ".join(text.split()),
    "no trailing spaces": lambda text: re.sub(" +\n", "\n", text),
    "comments": lambda text: text.replace("\n", f" # {{\n  // CHECK: {X} }} {{{{.*}}}}\n"),
    "glog before": lambda text: (
        f"{GLOG}starting {{a}}\n{GLOG}IR before lowering = {text}{GLOG}done\n"
    ),
    "glog on every line": lambda text: textwrap.indent(text, GLOG),
    "glog between ops": lambda text: text.replace("\n", f'\n{GLOG}a "message" }} here\n'),
    "glog within a token": lambda text: text.replace("stop_gra", f"stop_gra{GLOG}flushed\n"),
    "symbolic shapes": lambda text: re.sub(
        r"(?<=[> ])(?<!\{ )\n", " { (shape[Add(S0, 1)], data[NULL]) }\n", text
    ),
    "wrapped at spaces": lambda text: "\n".join(
        textwrap.fill(line, 50, break_long_words=False, break_on_hyphens=False)
        for line in text.split("\n")
    ),
}


@pytest.mark.parametrize("paste", PASTES)
@pytest.mark.parametrize("name", ["gradients", "while_gradients", "sparse_and_distributed"])
def test_a_paste_reads_as_the_original(name: str, paste: str) -> None:
    text = text_of(NEW / f"{name}.ir")
    assert str(irtool.parse(PASTES[paste](text))).replace(" ", "") == text.replace(" ", "")


@pytest.mark.parametrize("name", ["gradients", "while_gradients", "complex_numbers"])
def test_lines_broken_at_any_width_are_joined(name: str) -> None:
    text = text_of(NEW / f"{name}.ir")
    for width in range(40, 200, 3):
        assert str(irtool.parse(hard_wrapped(text, width))) == text, width


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encodings(encoding: str, tmp_path: Path) -> None:
    text = text_of(NEW / "strings.ir")
    (tmp_path / "f.ir").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert str(irtool.load(tmp_path / "f.ir")) == text


def test_names_in_an_unknown_encoding_stay_different(tmp_path: Path) -> None:
    text = X.replace('"x"', '"é"') + "\n" + X.replace('"x"', '"è"').replace("%0", "%1")
    (tmp_path / "f.ir").write_bytes(text.encode("latin-1"))
    assert len(irtool.load(tmp_path / "f.ir").inputs) == 2


@pytest.mark.parametrize(
    "name", ["a}", "{", "a // b", "#1", f"a\n{GLOG}b", "a\n}\n{\nb", "", "输入", "a\xa0b", 'a"b']
)
def test_a_string_may_hold_anything(name: str) -> None:
    text = SMALL.replace('"x"', '"' + name.replace('"', '\\"') + '"')
    assert list(irtool.parse(f"{GLOG}Program: {text}").inputs) == [name]


def test_an_empty_string_ends_at_its_quote() -> None:
    op = irtool.parse('(%0) = "my.op" () {a:"",b:["c"],d:""} : () -> tensor<f32>').block.first
    assert op is not None and op.attributes == {"a": "", "b": ("c",), "d": ""}


def test_a_program_may_have_no_ops() -> None:
    assert str(irtool.parse("{\n}\n")) == str(irtool.parse("{}")) == "{\n}\n"


def test_the_dumps_of_a_log_have_titles_and_lines() -> None:
    dumps = find_dumps(text_of(DATA / "executor.log"), "log")
    assert [(d.title, d.location.line) for d in dumps] == [
        ("IR before lowering", 2),
        ("IR after lowering", 40),
    ]


def test_single_ops_in_a_log_are_skipped_with_a_warning() -> None:
    with pytest.warns(
        IRWarning, match=r"symbolic_shapes.log:36:\d+: warning: this op is in no whole dump"
    ):
        programs = [
            str(irtool.load(DATA / "symbolic_shapes.log", dump=number)) for number in (1, 2, 3)
        ]
    assert programs[0] == programs[1] == programs[2]


def test_programs_without_braces_are_told_apart_by_their_titles() -> None:
    assert [dump.title for dump in find_dumps(f"Before:\n{X}\n{EXP}\nAfter:\n{X}\n", "f")] == [
        "Before",
        "After",
    ]


@pytest.mark.parametrize("between", ["\n", *thorough("\nNext:\n", f"\n{GLOG}IR = ")])
def test_a_cut_dump_is_an_error_that_hides_no_other(between: str) -> None:
    text = text_of(NEW / "while_gradients.ir")
    for length in range(7, len(text) - 2, 47):
        log = text + text[:length] + between + text
        assert str(irtool.parse(log, dump=1)) == str(irtool.parse(log, dump=3)) == text, length
        assert "error" in error_of(log, dump=2)


@pytest.mark.parametrize(
    "text",
    [
        f"{{\n{X}\n}}\n{EXP}\n",
        f"{{\n{X}\n}}\n{EXP}\n}}\n",
        f"{{\n{X}\n\n{EXP[1:]}\n}}\n",
        f"\n{X}\n\n{EXP[1:]}\n",
        f"\n{X}\n\n{EXP[:3]}",
        f"\n{X}\n\nand then {EXP}\n",
        f"\n\n\n{X[5:]}\n{X}\n",
    ],
)
def test_an_op_is_never_dropped_from_the_only_program(text: str) -> None:
    assert error_of(text).startswith("f.ir:4:")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "f.ir: error: the file is empty"),
        ("Traceback:\n  no luck\n", "f.ir: error: there is no PIR program here"),
        (SMALL[:-2], "f.ir:3:70: error: syntax error: the text ends"),
        (
            SMALL.replace("shape:[2,3]", "shape:[2,,3]"),
            "f.ir:2:86: error: syntax error: unexpected ',3]",
        ),
        (SMALL.replace('exp" (%0', 'exp" (%7'), "f.ir:3:25: error: undefined value %7"),
        (
            SMALL.replace("(tensor<2x3", "(tensor<3x3"),
            "f.ir:3:25: error: type mismatch: %0 is used as tensor<3x3xf32>",
        ),
        (SMALL.replace("%1", "%0"), "f.ir:3:6: error: %0 is defined twice"),
        (SMALL.replace("{}", "{a:1,a:2}"), "f.ir:3:29: error: the attribute 'a' is given twice"),
        ("{\n" * 500_000, "f.ir:66:1: error: regions nest more than 64 deep"),
        (f"{X}\n......\n{EXP}", "hint: lines were left out here"),
        (f"IR = {{ {EXP} }}", "f.ir:1:28: error: undefined value %0"),
        (
            f"{GLOG}a\n\n" + hard_wrapped(SMALL.replace('exp" (%0', 'exp" (%7'), 40),
            "f.ir:7:25: error: undefined",
        ),
        (SMALL.replace("[2,3]", "[" * 200_000 + "]" * 200_000), "lists nest more than 64 deep"),
        (X + '\n() = "my.op" () {} : () -> {' * 100 + "}" * 100, "regions nest more than 64 deep"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_message_says_where_and_what(text: str, message: str) -> None:
    assert message in error_of(text)


@pytest.mark.parametrize("name", ["forward", "gradients"])
def test_both_versions_give_the_same_numbers(name: str) -> None:
    old, new = irtool.load(OLD / f"{name}.ir"), irtool.load(NEW / f"{name}.ir")
    random = np.random.default_rng(0)
    inputs = {
        key: random.random([abs(n) for n in value.shape], "float32")
        for key, value in new.inputs.items()
    }
    np.testing.assert_array_equal(
        *(list(irtool.run(program, inputs).values())[-1] for program in (old, new))
    )


def test_old_signatures_become_those_of_today() -> None:
    def signatures(path: Path) -> set[object]:
        ops = [
            op
            for op in irtool.load(path).walk()
            if not op.name.startswith(("pd_op.shape", "builtin"))
        ]
        return {
            (op.name, len(op.operands), len(op.results), *sorted(op.params.items())) for op in ops
        }

    assert signatures(OLD / "signatures.ir") == signatures(NEW / "signatures.ir")


def test_an_xshape_may_pass_from_one_program_to_another() -> None:
    xshape = "pd_op.tensor<0x2x3xf32>"
    forward = irtool.parse(f"""{X}
        (%1, %2) = "pd_op.flatten" (%0) {{start_axis:0,stop_axis:1}}
            : (tensor<2x3xf32>) -> tensor<6xf32>, {xshape}
        () = "builtin.shadow_output" (%2) {{output_name:"xshape"}} : ({xshape}) ->""")
    backward = irtool.parse(f"""^kw: %kwarg_xshape {{}} %kwarg_g {{}}
        (%0) = "pd_op.flatten_grad" (%kwarg_xshape, %kwarg_g) {{}}
            : ({xshape}, tensor<6xf32>) -> tensor<2x3xf32>""")
    saved = irtool.run(forward, {"x": np.ones((2, 3), "float32")})
    assert saved["xshape"].shape == (0, 2, 3)
    assert irtool.run(backward, saved | {"g": np.arange(6, dtype="float32")})["out0"].tolist() == [
        [0, 1, 2],
        [3, 4, 5],
    ]


def test_the_2023_previews() -> None:
    program = irtool.parse("""
        (%0) = "builtin.get_parameter" () {parameter_name:fc_0.w_0} : () -> tensor<2xf32>
        (%1) = "pd.feed" () {name:data} : () -> tensor<2xf32>
        (%2) = "pd.add" (%0, %1) {} : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
        (%3) = "pd.mean" (%2) {keepdim:0,axis:IntArray[]} : (tensor<2xf32>) -> tensor<f32>
        () = "pd.fetch" (%3) {name:mean_0.tmp_0} : (tensor<f32>) ->""")
    assert irtool.run(program, dict.fromkeys(["fc_0.w_0", "data"], np.float32([1, 2]))) == {
        "mean_0.tmp_0": 3
    }
    assert "{keepdim:false}" in str(program) and 'name:"data"' in str(program)


def test_a_kernel_dump_is_lifted_to_the_ops_that_it_came_from() -> None:
    before, after = (irtool.load(DATA / "executor.log", dump=number) for number in (1, 2))
    assert names(before) == names(after)
    assert "kernel" not in str(after)


@pytest.mark.parametrize(
    ("name", "extra", "lifted"),
    [
        ("pd_op.tanh_grad_", "is_inplace:true", "tanh_grad"),
        ("onednn_op.add", "scale_x:1", "add"),
        ("onednn_op.add", "scale_x:2", "onednn_op.add"),
        ("onednn_op.add", 'mkldnn_data_type:"bfloat16"', "onednn_op.add"),
    ],
)
def test_a_kernel_is_lifted_only_to_an_op_that_means_the_same(
    name: str, extra: str, lifted: str
) -> None:
    type = "cpu_tensor<2x3xf32>"
    kernel = (
        f'(%1) = "k(phi_kernel)" (%0, %0) {{{extra},op_name:"{name}"}} : ({type}, {type}) -> {type}'
    )
    assert names(irtool.parse(f"{X}\n{kernel}")) == ["data", lifted]
