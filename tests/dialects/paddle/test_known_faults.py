"""The table of Paddle's faults, held against `check-ops` and against the page made from it."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import irtool
from irtool.dialects.paddle.known_faults import (
    FAULTS,
    IN_KERNELS,
    faults_seen_as,
    markdown_tables,
    notes_on,
)
from irtool.dialects.paddle.versions import NEWEST, installed_version
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import SAMPLES
from irtool.passes.checks.sampling import forward_definition, sample_program
from irtool.tools.check.ops.scripts import ENVIRONMENT

PAGE = Path(__file__).parents[3] / "docs" / "differences-from-paddle.md"


def test_the_page_of_differences_is_made_from_the_table(request):
    text = PAGE.read_text("utf-8")
    head, _, tail = re.split(r"(?<=\.toml -->\n)(.*)(?=<!-- end)", text, flags=re.DOTALL)
    expected = f"{head}\n{markdown_tables()}\n{tail}"
    if request.config.getoption("update_goldens"):
        PAGE.write_text(expected, "utf-8")
    assert PAGE.read_text("utf-8") == expected, "run make docs"


def test_each_entry_names_ops_and_can_be_asked_of_them():
    for fault in FAULTS:
        assert set(fault.unseen.split()) <= set(fault.ops.split())
        for definition in (registry[f"pd_op.{name}"] for name in fault.ops.split()):
            for sample in SAMPLES[forward_definition(definition)][:1]:
                assert fault.fits(sample_program(definition, sample).op) in (True, False)


def test_a_hint_is_given_only_where_its_condition_holds():
    def hints(dtype, order=None):
        definition = registry["pd_op.softsign"]
        op = sample_program(definition, SAMPLES[definition][0], dtype).op
        return notes_on(op, IN_KERNELS, order)

    assert not hints(irtool.DType.float32)
    assert "complex" in hints(irtool.DType.complex64)[0].message
    assert hints(irtool.DType.complex64, 1) and not hints(irtool.DType.complex64, 0)


def checked_against_the_table(ops, prim):
    if not importlib.util.find_spec("paddle") or installed_version() != NEWEST:
        pytest.skip("the table is that of the newest Paddle")
    report = irtool.check_ops(ops, "paddle", prim)
    rows, confirmed, unlisted = report.to_dict()["ops"], set(), []
    for row in rows:
        assert not row["cases"]["unknown"], row
        for found in (found for found in row["faults"] if found["prim"] == prim):
            known = faults_seen_as(row["op"], found["order"], found["aspect"], prim)
            confirmed |= {(row["op"], fault.fault) for fault in known}
            unlisted += [] if known else [found["message"]]
    assert unlisted == []
    listed = {
        (f"pd_op.{name}", fault.fault)
        for fault in FAULTS
        if fault.seen and not fault.erratic and (fault.kind == "prim") == prim
        for name in set(fault.ops.split()) - set(fault.unseen.split())
    }
    checked = {row["op"] for row in rows}
    assert {(op, fault) for op, fault in listed if op in checked} - confirmed == set()
    return report


def reproduced(folder):
    """What the script prints, which must fail with no irtool to import."""
    source = (folder / "reproduce.py").read_text("utf-8")
    assert "irtool" not in source
    command, variables = [sys.executable, "reproduce.py"], os.environ | ENVIRONMENT
    done = subprocess.run(
        command, cwd=folder, env=variables, capture_output=True, text=True, check=False
    )
    assert done.returncode == 1
    return done.stdout + done.stderr


@pytest.mark.paddle
def test_some_kernels_have_the_listed_faults_and_no_others(tmp_path):
    report = checked_against_the_table(["silu", "tanh", "layer_norm", "pad", "lrn"], prim=False)
    assert re.search("third derivative of pd_op.silu.*known fault.*-0.092", str(report), re.DOTALL)
    assert "its process ended" in str(report)  # of pad, whose other cases still ran
    report.save(tmp_path)
    assert "and it should give" in reproduced(tmp_path / "faults" / "silu-order3-plain")


@pytest.mark.paddle
def test_some_prim_rules_have_the_listed_faults_and_no_others(tmp_path):
    report = checked_against_the_table(["lerp", "pow", "leaky_relu", "sin", "det"], prim=True)
    verdicts = [row["verdict"] for row in report.to_dict()["ops"]]
    assert verdicts == ["wrong", "wrong", "wrong", "ok", "not offered"]
    assert re.search("not compared in .*pd_op.sin: complex numbers", str(report))
    report.save(tmp_path)
    assert "InvalidArgument" in reproduced(tmp_path)


@pytest.mark.exhaustive
@pytest.mark.parametrize("prim", [False, True])
def test_all_ops_have_the_listed_faults_and_no_others(prim):
    checked_against_the_table((), prim)
