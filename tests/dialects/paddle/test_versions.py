"""What depends on the installed Paddle, tried with packages that hold only a version."""

import json
import sys

import pytest
from sweeps import thorough

import irtool
from irtool import IRError
from irtool.dialects.formats.saved.lowering import lower
from irtool.dialects.formats.saved.writer import to_json
from irtool.dialects.paddle.signatures import paddle_signature
from irtool.dialects.paddle.versions import FORMATS, NEWEST, installed_version, spelled
from irtool.ir.ops.registry import registry
from irtool.tools.testing.op_suite import assert_close, cases


@pytest.fixture
def install(tmp_path, monkeypatch):
    def paddle(version):
        (folder := tmp_path / "paddle" / "version").mkdir(parents=True)
        (folder.parent / "__init__.py").touch()
        (folder / "__init__.py").write_text(f"import inspect\n\nfull_version     = '{version}'\n")
        monkeypatch.delitem(sys.modules, "paddle", raising=False)
        monkeypatch.syspath_prepend(tmp_path)

    return paddle


def written(text, repair=True):
    lower(program := irtool.parse(text), repair)
    return json.loads(to_json(program))


def ops_of(document):
    return document["program"]["regions"][0]["blocks"][0]["ops"]


LEAKY = (
    '%x = data() {name:"x"} : tensor<2xf32>\nfetch(leaky_relu(%x) {negative_slope:0.1}) {name:"y"}'
)


@pytest.mark.parametrize("version", ["2.6.2", "3.4.0", "4.0.0", "0.0.0"])
def test_a_version_outside_the_range_is_named_and_refused(install, version):
    install(version)
    with pytest.raises(
        IRError, match=rf"works with Paddle 3\.0 to 3\.3, but .* is Paddle {version}"
    ):
        irtool.run(irtool.parse(LEAKY), {"x": [1, 2]}, backend="paddle")
    assert written(LEAKY)["base_code"]["version"] == FORMATS[NEWEST]


@pytest.mark.parametrize(
    ("version", "format", "tag"),
    [("3.0.0-rc1", 1, "f32"), ("3.1.1", 2, "f32"), ("3.2.2", 3, "f32"), ("3.3.9", 4, "f64")],
)
def test_a_program_is_written_in_the_installed_format(install, version, format, tag):
    install(version)
    assert version.startswith(spelled(installed_version()))
    document = written(LEAKY)
    assert document["base_code"]["version"] == format
    assert ops_of(document)[1]["A"][0]["AT"]["#"] == f"0.a_{tag}"


def test_an_attribute_of_an_op_on_doubles_keeps_its_digits(install):
    install("3.2.2")
    text = LEAKY.replace("f32", "f64")
    assert irtool.run(irtool.parse(json.dumps(written(text))), {"x": [-1, 1]})["y"][0] == -0.1
    assert ops_of(written(text, repair=False))[1]["#"] == "1.leaky_relu"


OLDEST, *BETWEEN = sorted(FORMATS.keys() - {NEWEST})


@pytest.mark.parametrize("release", [OLDEST, *thorough(*BETWEEN)], ids=spelled)
def test_each_changed_op_is_written_as_the_release_has_it_and_read_back(install, release):
    install(spelled(release))
    changed = [n for n in registry.index if paddle_signature(n) != paddle_signature(n, release)]
    assert changed
    for case in (case for name in changed for case in cases(registry[name])):
        lower(program := case.program.clone())
        text = to_json(program)
        for op in ops_of(json.loads(text)):
            if paddle_signature(name := op["#"].replace("1.", "pd_op.")):
                signature = paddle_signature(name, release)
                assert len(op["I"]) == len(signature.operands), name
                assert {entry["N"] for entry in op["A"]} == signature.attributes.keys(), name
        found = irtool.run(irtool.parse(text), case.inputs)
        assert_close(found, irtool.run(case.program, case.inputs), 1e-6, case.program)
