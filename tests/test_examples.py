"""The examples do what they say."""

import runpy

import pytest

from irtool.tools.inspect.catalogue import generated
from irtool.tools.testing.op_suite import CHECKS


def test_folding_batch_norm_keeps_a_resnet_the_same(cli):
    plugin, passes = "examples/fold_batch_norm.py", "--pass=functionalize,fold-batch-norm"
    outcome = cli(
        "opt",
        "examples/resnet18.ir",
        "--load",
        plugin,
        passes,
        "--check-each",
        "--shape",
        "x=1x3x16x16",
    )
    assert outcome.status == 0, outcome.err
    assert "pd_op.batch_norm" not in outcome.out


@pytest.mark.usefixtures("scratch_definitions")
@pytest.mark.parametrize("name", ["gauss", "differences"])
def test_the_custom_ops_pass_the_op_suite(name):
    op = runpy.run_path("examples/custom_op.py")[name]
    assert generated(op)
    for definition in (op, *generated(op)):
        for check in CHECKS.values():
            check(definition)


def test_training_brings_the_loss_down():
    losses = runpy.run_path("examples/train.py")["train"]()
    assert losses[-1] < losses[0] / 20
