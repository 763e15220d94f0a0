"""An unknown op stops only what needs it."""

import numpy as np
import pytest

import irtool

T = "tensor<2xf64>"


def program(unknown, operand):
    return f"""
    (%0) = "pd_op.data" () {{dtype:float64,name:"x",shape:[2]}} : () -> {T}
    (%1) = "pd_op.exp" (%0) {{}} : ({T}) -> {T}
    (%2) = "pd_op.sin" (%0) {{}} : ({T}) -> {T}
    (%3) = "builtin.combine" (%1) {{}} : ({T}) -> vec[{T}]
    (%4) = "{unknown}" ({operand}) {{}} : ({f"vec[{T}]" if operand == "%3" else T}) -> {T}
    (%5) = "pd_op.fetch" (%1) {{col:0,name:"y"}} : ({T}) -> {T}
    (%6) = "pd_op.fetch" (%4) {{col:1,name:"z"}} : ({T}) -> {T}
    """


@pytest.mark.filterwarnings("ignore:.*seems to be in place")
@pytest.mark.parametrize(("unknown", "operand"), [("my.read", "%1"), ("my.write_", "%2")])
def test_an_unknown_op_that_is_not_needed_stops_nothing(cli, tmp_path, unknown, operand):
    (path := tmp_path / "p.ir").write_text(program(unknown, operand))
    gradient = irtool.apply(irtool.load(path), "vjp{of=y seed=ones}")
    outputs = irtool.run(gradient, {"x": [0, 1]}, outputs=["y", "x@GRAD"])
    np.testing.assert_allclose([outputs["y"], outputs["x@GRAD"]], [[1, np.e]] * 2)
    assert unknown in str(irtool.apply(gradient, "dce"))
    assert cli("gradcheck", path, "--of", "y").status == 0
    with pytest.raises(irtool.IRError, match=f"cannot run {unknown}"):
        irtool.run(gradient, {"x": [0, 1]})


@pytest.mark.parametrize("operand", ["%0", "%1", "%3"])
def test_an_unknown_op_that_may_write_what_is_needed_stops_a_run(operand):
    with pytest.raises(irtool.IRError, match=r"cannot run my\.write_"):
        irtool.run(irtool.parse(program("my.write_", operand)), {"x": [0, 1]}, outputs=["y"])


def test_an_unknown_op_with_no_results_stops_a_run():
    text = program("pd_op.cos", "%0") + f'() = "my.send" (%2) {{}} : ({T}) ->'
    with pytest.raises(irtool.IRError, match=r"cannot run my\.send"):
        irtool.run(irtool.parse(text), {"x": [0, 1]})
