"""Handing a dead operand's memory to a kernel never changes a result."""

import numpy as np
import pytest
from programs import build, repeat

import irtool
from irtool import pd
from irtool.ir.interpreter import steps
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import KERNELS, SAMPLES
from irtool.passes.checks.sampling import sample_program


def _views_writes_and_loops(x):
    h = pd.exp(x)
    view = pd.transpose(pd.reshape(h, [3, 2]), perm=[1, 0])
    pd.scale_(h, 2.0)
    (y,) = repeat(3, lambda y: [pd.tanh(y) * view + h], view)
    return {"y": y, "first": pd.softmax(view) + h}


def _both_ways(monkeypatch, program, inputs):
    monkeypatch.delenv("IRTOOL_NO_DONATION", raising=False)
    donating = irtool.run(program, inputs)
    monkeypatch.setenv("IRTOOL_NO_DONATION", "1")
    np.testing.assert_equal(donating, irtool.run(program.clone(), inputs))


def test_a_gradient_through_views_writes_and_loops_is_the_same_both_ways(monkeypatch):
    program = irtool.apply(build(_views_writes_and_loops, x=[2, 3]), "vjp{seed=ones}")
    _both_ways(monkeypatch, program, {"x": np.linspace(-1, 1, 6).reshape(2, 3)})


def test_every_kernel_gives_the_same_on_donated_operands(monkeypatch):
    for definition in registry.values():
        if definition in KERNELS and SAMPLES.get(definition) and definition is not pd.empty:
            program, inputs, op = sample_program(definition, SAMPLES[definition][0])
            with irtool.Builder.before(op):  # an input is the caller's, and is never donated
                op.set_operands([_fresh(value) for value in op.operands])
            _both_ways(monkeypatch, program, inputs)


def _fresh(value):
    is_input = value is not None and value.op.definition is pd.data
    return value * 1 if is_input and value.type.differentiable else value


def test_a_wrong_donation_shows_and_the_switch_stops_it(monkeypatch):
    def always(holder, index):
        holder[index] = holder[index].view()
        for array in (holder[index].base, holder[index]):
            array.setflags(write=True)

    def function(x):
        h = pd.exp(x)
        return pd.sin(pd.reshape(h, [2])) + h

    monkeypatch.setattr(steps, "donate", always)
    with pytest.raises(AssertionError):
        _both_ways(monkeypatch, build(function, x=[2]), {"x": [0.1, 0.2]})


def test_a_half_precision_constant_is_the_same_on_every_trip_and_run():
    def function(x):
        ones = pd.full(shape=[2], value=1, dtype=x.dtype)
        return repeat(3, lambda y: [ones + y], x)[0]

    program = build(function, irtool.DType.float16, x=[2])
    for _ in range(2):
        assert irtool.run(program, {"x": [1, 2]})["y"].tolist() == [4, 5]
