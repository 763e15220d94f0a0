"""The search for the pass and the op at fault, on a predictor with planted faults."""

import numpy as np
import pytest

import irtool
from irtool import Builder, DType, Program, TensorType, pd
from irtool.tools.backends.paddle.inference import Pipeline, Prediction
from irtool.tools.check.engine.inputs import InputSource
from irtool.tools.check.inference import Checker
from irtool.tools.reduce.inference import reduce_inference

PASSES = ("first_pass", "second_pass", "third_pass", "fourth_pass")


class Planted:
    """Runs programs in the interpreter. One pass rewrites `tanh` with `fault`, or crashes on it."""

    def __init__(self, faulty, fault, in_kernel=False):
        self.faulty, self.fault, self.in_kernel = faulty, fault, in_kernel

    def stages(self, pipeline):
        return [(("", *PASSES)[n], Pipeline(passes=PASSES[:n])) for n in range(len(PASSES) + 1)]

    def run(self, program, inputs, pipeline, keep=False):
        passes = PASSES if pipeline.passes is None else pipeline.passes
        changed = program.clone()
        for op in changed.walk():
            if op.name == "pd_op.tanh" and self.faulty in (None, *passes):
                if self.fault is None:
                    return Prediction({}, "its process ended", passes)
                with Builder.before(op):
                    op.replace([self.fault(op.operands[0])])
        outputs = irtool.run(changed, {name: inputs[name] for name in changed.inputs})
        return Prediction(outputs, None, passes, program if self.in_kernel else changed)


def model():
    program = Program()
    x = program.add_input("x", TensorType([4], DType.float32))
    with Builder(program.block):
        y = pd.cos(pd.tanh(pd.exp(x)) * 3) + x
    program.add_outputs({"y": y})
    return program


def checker(*planted, **options):
    source = InputSource({"x": np.array([-1, -0.5, 0.25, 1], np.float32)})
    return Checker(Planted(*planted, **options), Pipeline(), source)


def test_a_right_rewrite_is_ok():
    assert checker("second_pass", lambda x: -pd.tanh(-x)).check(model()).verdict == "ok"


@pytest.mark.parametrize(
    ("faulty", "fault", "says"),
    [
        ("first_pass", pd.sin, "first_pass changes the results"),
        ("fourth_pass", pd.sin, "the pass makes pd_op.sin out of pd_op.tanh"),
        ("third_pass", None, "third_pass makes Paddle Inference fail: its process ended"),
        ("second_pass", lambda x: pd.tanh(x) * 1.00002, "second_pass changes what the program"),
        (None, pd.sin, "even with no pass"),
    ],
)
def test_the_pass_and_the_op_are_named(faulty, fault, says):
    report = checker(faulty, fault).check(model())
    assert report.verdict == "wrong"
    assert says in str(report)
    assert "it first goes wrong at pd_op.tanh" in str(report)


def test_a_wrong_kernel_is_seen_though_the_program_is_right():
    report = checker("third_pass", pd.sin, in_kernel=True).check(model())
    assert "third_pass changes the results" in str(report)


def test_a_smallthat_paddle_cannot_run_at_all_is_unknown():
    assert checker(None, None).check(model()).verdict == "unknown"


def test_reduction_keeps_the_op_that_the_pass_breaks():
    small, culprit, _ = reduce_inference(checker("second_pass", pd.sin), model())
    assert culprit.name == "second_pass"
    assert [op.name for op in small.program.walk()] == ["pd_op.data", "pd_op.tanh", "pd_op.fetch"]
