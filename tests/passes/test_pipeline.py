"""Options of passes as Python values."""

from collections.abc import Mapping

import pytest
from programs import build

import irtool
from irtool import IRError, pd, stage


def network():
    return build(lambda x, w: pd.softmax(x * w), x=[2], w=[2])


def test_python_options_mean_what_their_text_does():
    program = network()
    text = "vjp{of=y wrt=w seed=ones},decompose{keep=pd_op.softmax},dce{inputs=true}"
    stages = [
        stage("vjp", of=program.outputs["y"], wrt=[program.inputs["w"]], seed="ones"),
        stage("decompose", keep=[pd.softmax]),
        stage("dce", inputs=True),
    ]
    assert ",".join(part.text for part in stages) == text
    assert str(irtool.apply(program, stages)) == str(irtool.apply(program, text))
    assert "y@D3" in irtool.apply(program, "taylor{wrt=x}", order=3).outputs


@pytest.mark.usefixtures("scratch_definitions")
def test_an_option_may_be_any_object_but_only_from_python():
    seen, table = [], {"x": 0.5}

    @irtool.define_pass("calibrate")
    def calibrate(program, *, ranges: Mapping[str, float] | None = None):
        seen.append(ranges)

    irtool.apply(network(), calibrate, ranges=table)
    assert seen[0] is table
    with pytest.raises(IRError, match="only be given from Python"):
        irtool.apply(network(), "calibrate{ranges=1}")


@pytest.mark.parametrize(
    ("pipeline", "options", "message"),
    [
        ("vjp", {"wtr": "x"}, "did you mean 'wrt'"),
        ("taylor", {"order": 2.5}, "takes int"),
        ("dce", {"inputs": "false"}, "takes bool"),
        ("vjp", {"wrt": [1]}, "takes names"),
        ("vjp,dce", {"wrt": "x"}, "one pass"),
    ],
)
def test_a_wrong_option_is_refused(pipeline, options, message):
    with pytest.raises((IRError, TypeError), match=message):
        irtool.apply(network(), pipeline, **options)
