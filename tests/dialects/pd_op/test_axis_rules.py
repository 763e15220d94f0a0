"""Each axis rule keeps its promise on the op's samples: the op can be computed in pieces."""

import math

import attrs
import numpy as np
import pytest

from irtool import Builder, Program, pd, real, run, sample
from irtool.dialects.builtin import unpack
from irtool.ir import NULL, VecType
from irtool.ir.analysis.axes import AXIS_RULES, WHOLE, axis_map
from irtool.ir.core.signature import Form
from irtool.ir.ops.registry import registry
from irtool.ir.ops.tables import SAMPLES, rules_restored
from irtool.passes.checks.sampling import forward_definition, sample_program, type_of

REDUCE = {"sum": np.sum, "max": np.max, "min": np.min, "prod": np.prod, "any": np.any}
REDUCE["all"] = np.all
RULED = [op for op in registry.values() if op in AXIS_RULES]
ELEMENTWISE = [pd.add, pd.where, pd.cast, pd.scale, pd.tanh_grad]
MORE_SAMPLES = {
    pd.c_identity: [sample(real(2, 4))],
    pd.strided_slice: [sample(real(2, 4), [3], [0], [-2], axes=[-1])],
    pd.conv2d: [sample(real(2, 2, 3, 3), real(2, 2, 2, 2))],
}


def arrays_of(program, inputs, values):
    """For each value the list of its tensors: one, those of a vec, or none."""
    mapping = {}
    probe = Program(program.block.clone(mapping))
    with Builder(probe.block):
        parts = [[] if v is None or v.type is NULL else [mapping[v]] for v in values]
        parts = [unpack(p[0]) if p and isinstance(p[0].type, VecType) else p for p in parts]
    named = {f"{i}.{j}": part for i, group in enumerate(parts) for j, part in enumerate(group)}
    probe.add_outputs(named)
    found = run(probe, inputs)
    return [[found[f"{i}.{j}"] for j in range(len(group))] for i, group in enumerate(parts)]


def applied(op, operands, changes):
    """The op's results for other operands, and with some arguments changed."""
    program, inputs = Program(), {}

    def input_for(array):
        name = f"x{len(inputs)}"
        inputs[name] = array
        return program.add_input(name, type_of(array))

    with Builder(program.block) as builder:
        arguments = dict(op.params)
        for spec, arrays in zip(op.definition.operands, operands):
            if spec.form in (Form.INTS, Form.INT):
                numbers = [n for array in arrays for n in array.ravel().tolist()]
                arguments[spec.name] = numbers if spec.form is Form.INTS else numbers[0]
            else:
                values = list(map(input_for, arrays))
                arguments[spec.name] = values if spec.form is Form.VEC else values[0]
        new = builder.call(op.definition, (), arguments | changes, op.wanted)
    return arrays_of(program, inputs, new.results)


def cut(array, labels, label, count, index):
    return np.split(array, count, labels.index(label))[index] if label in labels else array


def check_label(op, rule, operands, results, label):
    """Returns whether the label could be cut in this sample."""
    operand_labels = [rule.operands.get(spec.name) for spec in op.definition.operands]
    labelled = [*zip(operands, operand_labels), *zip(results, rule.results)]
    tensors = [(x, labels) for group, labels in labelled if labels is not None for x in group]
    assert all(x.ndim == len(labels) for x, labels in tensors)
    count = math.gcd(*(x.shape[labels.index(label)] for x, labels in tensors if label in labels))
    if count < 2:
        return False
    pieces = []
    for index in range(count):
        parts = [
            [cut(x, labels or (), label, count, index) for x in group]
            for group, labels in zip(operands, operand_labels)
        ]
        shape = cut(results[0][0], rule.results[0], label, count, 0).shape if results[0] else ()
        pieces.append(
            applied(op, parts, {rule.shape_argument: shape} if rule.shape_argument else {})
        )
    for position, (group, labels) in enumerate(zip(results, rule.results)):
        for element, expected in enumerate(group):
            parts = [piece[position][element] for piece in pieces]
            if label in labels:
                joined = np.concatenate(parts, labels.index(label))
            else:
                joined = REDUCE[rule.reduction](parts, axis=0)
            assert joined.shape == expected.shape
            np.testing.assert_allclose(joined, expected, 1e-6, 1e-12, err_msg=f"label {label}")
    return True


def check_rule(definition):
    """Returns how many cuts were tried."""
    cuts = 0
    forward = forward_definition(definition)
    for use in [*SAMPLES[forward], *MORE_SAMPLES.get(forward, ())]:
        program, inputs, op = sample_program(definition, use)
        if rule := axis_map(op):
            found = arrays_of(program, inputs, [*op.operands, *op.results])
            operands, results = found[: len(op.operands)], found[len(op.operands) :]
            cuts += sum(check_label(op, rule, operands, results, label) for label in rule.labels)
    return cuts


@pytest.mark.parametrize("definition", [*RULED, *ELEMENTWISE], ids=str)
def test_an_op_can_be_computed_in_pieces_along_each_label(definition):
    assert check_rule(definition) > 0


@pytest.mark.parametrize(
    ("definition", "fault"),
    [
        (pd.max, {"reduction": "sum"}),
        (pd.transpose, {"results": [(0, 1, 2)]}),
        (pd.cumsum, {"operands": {"x": (0, 1)}, "results": [(0, 1)]}),
    ],
    ids=str,
)
def test_a_wrong_rule_is_caught(definition, fault):
    right = axis_map(sample_program(definition, SAMPLES[definition][0]).op)
    with rules_restored():
        SAMPLES.add(definition, SAMPLES[definition][:1])
        AXIS_RULES.add(definition, lambda: attrs.evolve(right, **fault))
        with pytest.raises(AssertionError):
            check_rule(definition)


@pytest.mark.parametrize(
    ("shape", "target", "labels"),
    [
        ([4, 6], [24], [(0, WHOLE), (0,)]),
        ([-1, 8], [0, 2, 4], [(0, 1), (0, 1, WHOLE)]),
        ([1, 4, 3], [4, 1, 3], [(WHOLE, 1, 2), (1, WHOLE, 2)]),
    ],
)
def test_a_reshape_keeps_the_leading_axis_of_each_group(shape, target, labels):
    program = Program()
    with Builder(program.block):
        x = program.add_input("x", type_of(np.zeros(())).like(shape))
        rule = axis_map(pd.reshape(x, target).op)
    assert [rule.operands["x"], *rule.results] == labels
