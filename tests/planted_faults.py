"""One table of planted faults and right twins, and how each reaches each checking command.

A row is a function, a twin that computes the same in other ops, and a fault. The twin or the fault
takes the function's place as a second program, as what a pass builds, or as a back end's kernel.
Its derivative takes the place of the function's as a plugin's rule, or in a backward pass.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np
from programs import repeat

import irtool
from irtool import Builder, DType, Program, TensorType, pd
from irtool.ir.autodiff.reverse import pullback
from irtool.tools.backends import interface
from irtool.tools.plugins import definitions_restored

F16, F32, I32, I64 = DType.float16, DType.float32, DType.int32, DType.int64
WIDTH = 4
LAYERS = {"small": 0, "large": 12}  # before the function and after it, each of five ops

REWRITES = ("diff", "check-each")
VALUES = (*REWRITES, "back end")
GRADIENTS = ("gradcheck", "audit")
COMMANDS = (*VALUES, *GRADIENTS)


def matrix(rows=3, dtype=F32):
    return TensorType([rows, WIDTH], dtype)


class Row(NamedTuple):
    right: Callable
    twin: Callable
    fault: Callable
    commands: tuple[str, ...] = COMMANDS
    types: tuple[TensorType, ...] = (matrix(),)
    around: Callable = lambda f, *operands: f(*operands)
    are_rules: bool = False  # the twin and the fault give gradients, from a cotangent and operands


def numbers(like, *values):
    return pd.assign_value(shape=[len(values)], dtype=like.dtype, values=list(values))


def through(x, dtype):
    return pd.cast(pd.cast(x, dtype=dtype), dtype=x.dtype)


def zeros(x):
    return pd.full_like(x, 0)


def when(condition, f, x):
    return irtool.branch(condition, lambda: [f(x)], lambda: [x * 2])[0]


def after_layers(count, f, x):
    for _ in range(count):
        x = x + pd.sin(x) * 0.01
    return f(x)


def gated(f, x):
    """As in a residual block whose last weight starts at zero."""
    return x + f(x) * pd.data(name="gate", shape=[WIDTH], dtype=F32)


def mirrored_sine(x):
    return -pd.sin(-x)


def sine_but(condition):
    """A sine that is a little too steep where the condition holds."""
    return lambda x: pd.where(condition(x), pd.sin(x) * 1.01, pd.sin(x))


def hidden(around, commands=COMMANDS):
    """A sine that is off by a thousandth, in surroundings that keep that from the outputs."""
    return Row(pd.sin, mirrored_sine, lambda x: pd.sin(x) * 1.001, commands, around=around)


def rules(right, twin, fault, *types):
    return Row(right, twin, fault, GRADIENTS, types or (matrix(),), are_rules=True)


def row_sums(x):
    return pd.sum(x, [1], keepdim=True)


def softmax_by_hand(x):
    powers = pd.exp(x - pd.max(x, [1], keepdim=True))
    return powers / row_sums(powers)


def normalized(x, epsilon):
    centred = x - row_sums(x) / WIDTH
    return centred * pd.rsqrt(row_sums(centred * centred) / WIDTH + epsilon)


def rows_at(x, index):
    return pd.index_select(x, index, axis=0)


def held(index):
    return pd.clip(index, 0, 2)


DYNAMIC = matrix(-1)
INDICES = TensorType([5], I64)

HIDDEN = {
    "alone": hidden(lambda f, x: f(x)),
    "under a mask": hidden(lambda f, x: pd.log_softmax(f(x) + numbers(x, 0, 0, 0, -1e9))),
    "under an infinite mask": hidden(lambda f, x: pd.softmax(f(x) + numbers(x, 0, 0, 0, -np.inf))),
    "all masked": hidden(lambda f, x: pd.softmax(f(x) - 1e30)),
    "in a large mean": hidden(lambda f, x: x + pd.mean(f(pd.tile(x, [50, 50])), [])),
    "rounded away": hidden(lambda f, x: f(x) + 1e20),
    "cancelled": hidden(lambda f, x: x + ((f(x) + 1e18) - 1e18)),
    "in a small term": hidden(lambda f, x: pd.cos(x) + f(x) * 1e-18),
    "beside huge numbers": hidden(lambda f, x: pd.concat([f(x), x * 1e12], 0)),
    "beside kinks": hidden(lambda f, x: f(x) + pd.relu(x - x) + abs(pd.relu(x))),
    "saturated": hidden(lambda f, x: pd.tanh(f(x) + 50)),
    "behind a zero gate": hidden(gated),
    "behind a dead relu": hidden(lambda f, x: x + pd.relu(f(x) - 2)),
    "seldom selected": hidden(lambda f, x: pd.where(x > 1000, f(x), x)),
    "in a rare branch": hidden(lambda f, x: when(pd.sum(x) > 1000, f, x)),
    "in a narrow branch": hidden(lambda f, x: when(abs(pd.sum(x) - 77) < 0.01, f, x)),
    "in a loop that forgets": hidden(lambda f, x: repeat(12, lambda y: [y * 0.01 + 1], f(x))[0]),
    "in a loop": hidden(lambda f, x: repeat(3, lambda y: [f(y) + 1.5], x)[0]),
    "in a loop of seldom a trip": hidden(
        lambda f, x: irtool.loop(lambda y: pd.sum(y) > 1000, lambda y: [f(y)], [x])[0]
    ),
    "rounded away in a branch": hidden(
        lambda f, x: when(pd.sum(x * x) > -1, lambda x: f(x) + 1e20, x)
    ),
    "in a small term of a loop": hidden(lambda f, x: repeat(2, lambda y: [y + f(y) * 1e-12], x)[0]),
    "in the 200th layer": hidden(partial(after_layers, 199)),
}

RARE = {
    "where negative": Row(pd.sin, mirrored_sine, sine_but(lambda x: x < 0)),
    "past a threshold": Row(pd.sin, mirrored_sine, sine_but(lambda x: x > 20)),
    "past a far threshold": Row(
        pd.atan,
        lambda x: -pd.atan(-x),
        lambda x: pd.where(x < -5000, pd.atan(x) * 1.01, pd.atan(x)),
    ),
    "near zero": Row(pd.sin, mirrored_sine, sine_but(lambda x: abs(x) < 1e-4)),
    "a moved bound": Row(
        lambda x: pd.clip(x, -6.0, 6.0),
        lambda x: pd.maximum(pd.minimum(x, 6.0), -6.0),
        lambda x: pd.clip(x, -6.0, 6.5),
    ),
    "a dropped bound": Row(
        lambda x: pd.clip(x, -1e4, 1e4), lambda x: -pd.clip(-x, -1e4, 1e4), lambda x: x * 1
    ),
    "a tie": Row(
        lambda x: pd.where(x > 0.5, x, zeros(x)),
        lambda x: pd.thresholded_relu(x, threshold=0.5),
        lambda x: pd.where(x >= 0.5, x, zeros(x)),
        VALUES,
    ),
    "a NaN": Row(
        lambda x: pd.where(pd.isnan(x), zeros(x), x),
        lambda x: pd.where(pd.equal(x, x), x, zeros(x)),
        lambda x: x * 1,
        REWRITES,
    ),
    "an infinity": Row(
        lambda x: pd.where(x > 0, zeros(x), x),
        lambda x: pd.where(x <= 0, x, zeros(x)) + pd.where(pd.isnan(x), x, zeros(x)),
        lambda x: x * pd.cast(x <= 0, dtype=x.dtype),
        REWRITES,
    ),
    "an overflow in exp": Row(
        pd.softmax, softmax_by_hand, lambda x: pd.exp(x) / row_sums(pd.exp(x))
    ),
    "an overflow in a sigmoid": Row(
        pd.sigmoid, lambda x: pd.exp(pd.logsigmoid(x)), lambda x: pd.exp(x) / (1 + pd.exp(x))
    ),
    "another epsilon": Row(
        lambda x: pd.layer_norm(x, None, None, epsilon=1e-5),
        partial(normalized, epsilon=1e-5),
        partial(normalized, epsilon=1e-6),
    ),
    "an approximation": Row(
        pd.gelu,
        lambda x: x * 0.5 * (1 + pd.erf(x * 0.5**0.5)),
        lambda x: pd.gelu(x, approximate=True),
    ),
    "a trip through float16": Row(
        lambda x: x * 3, lambda x: through(x, DType.float64) * 3, lambda x: through(x, F16) * 3
    ),
    "a size of 1 against -1": Row(
        lambda x, y: x + zeros(y),
        lambda x, y: zeros(y) + x,
        lambda x, y: x * 1,
        VALUES,
        (DYNAMIC, DYNAMIC),
    ),
    "a size that was taken for fixed": Row(
        lambda x: x - pd.mean(x, [0]),
        lambda x: x + pd.mean(-x, [0]),
        lambda x: x - pd.sum(x, [0]) / 3,
        types=(DYNAMIC,),
    ),
    "a size from data that was taken for fixed": Row(
        lambda x: pd.mean(x, []),
        lambda x: -pd.mean(-x, []),
        lambda x: pd.sum(x) / (3 * WIDTH),
        around=lambda f, x: x + f(pd.masked_select(x, x > -20)),
    ),
    "a sum of a softmax that is read elsewhere too": Row(
        lambda x: x + row_sums(x),
        lambda x: x + 1,
        lambda x: x + 1.0001,
        REWRITES,
        around=lambda f, x: f(pd.softmax(x)),
    ),
    "a size past a slice": Row(
        lambda x: x + pd.sum(x[:100], [0]),
        lambda x: pd.sum(x[:100], [0]) + x,
        lambda x: x + pd.sum(x, [0]),
        types=(DYNAMIC,),
    ),
    "an index out of range": Row(
        lambda x, i: rows_at(x, held(i)),
        lambda x, i: pd.gather(x, held(i), 0),
        lambda x, i: rows_at(x, pd.remainder(i, 3)),
        types=(matrix(), INDICES),
    ),
    "a negative integer": Row(
        lambda x, i: x * pd.cast(pd.floor_divide(i, 2), dtype=x.dtype),
        lambda x, i: x * pd.cast(pd.floor_divide(i - pd.remainder(i, 2), 2), dtype=x.dtype),
        lambda x, i: x * pd.cast(pd.floor_divide(abs(i), 2) * pd.sign(i), dtype=x.dtype),
        types=(matrix(), matrix(dtype=I64)),
    ),
    "an integer past 32 bits": Row(
        lambda x, i: pd.where(i > 0, x, -x),
        lambda x, i: pd.where(i <= 0, -x, x),
        lambda x, i: pd.where(pd.cast(i, dtype=I32) > 0, x, -x),
        REWRITES,
        (matrix(), matrix(dtype=I64)),
    ),
    "a loop of no trips": Row(
        lambda x, n: repeat(held(n), lambda y: [pd.sin(y)], x)[0],
        lambda x, n: repeat(held(n), lambda y: [mirrored_sine(y)], x)[0],
        lambda x, n: repeat(held(n) - 1, lambda y: [pd.sin(y)], pd.sin(x))[0],
        types=(matrix(), TensorType([], I64)),
    ),
    "a transposed square": Row(
        lambda x, y: x @ y,
        lambda x, y: pd.matmul(x, y.T, transpose_y=True),
        lambda x, y: x @ y.T,
        types=(matrix(), matrix(WIDTH)),
    ),
}

RULES = {
    "no un-broadcasting": rules(
        lambda x, y: x * y,
        lambda g, x, y: (pd.reduce_as(g * y, x), pd.reduce_as(g * x, y)),
        lambda g, x, y: (g * y, g * x),
        DYNAMIC,
        DYNAMIC,
    ),
    "an ignored cotangent": rules(
        pd.sin, lambda g, x: [pd.cos(x) * g], lambda g, x: [pd.cos(x) + zeros(g)]
    ),
    "a clipped cotangent": rules(
        pd.sin, lambda g, x: [pd.cos(-x) * g], lambda g, x: [pd.clip(g, -50.0, 50.0) * pd.cos(x)]
    ),
    "a repeated index": rules(
        lambda x, i: rows_at(x, held(i)),
        lambda g, x, i: [pd.scatter(zeros(x), held(i), g, overwrite=False)],
        lambda g, x, i: [pd.scatter(zeros(x), held(i), g, overwrite=True)],
        matrix(),
        INDICES,
    ),
    "only the diagonal of a Jacobian": rules(
        pd.softmax,
        lambda g, x: [pd.softmax(x) * g - pd.softmax(x) * row_sums(pd.softmax(x) * g)],
        lambda g, x: [g * pd.softmax(x) * (1 - pd.softmax(x))],
    ),
    "0 / 0 at a smooth point": rules(
        pd.square, lambda g, x: [g * (x + x)], lambda g, x: [2 * g * pd.square(x) / x]
    ),
    "one element": rules(
        pd.sin,
        lambda g, x: [g * pd.cos(x) * numbers(x, 1, 1, 1, 1)],
        lambda g, x: [g * pd.cos(x) * numbers(x, 1, 1, 1.001, 1)],
    ),
}

TABLE = HIDDEN | RARE | RULES


def program_of(row, function, size):
    """The function in the row's surroundings, between residual layers."""
    program = Program()

    def layers(x):
        for _ in range(LAYERS[size]):
            x = x + pd.tanh(x @ program.inputs["w"]) * 0.05
        return x

    with Builder(program.block):
        x, *others = (program.add_input(name, type) for name, type in zip("xz", row.types))
        if LAYERS[size]:
            program.add_input("w", matrix(WIDTH))
        y = layers(row.around(function, layers(x), *others))
    program.add_outputs({"y": y})
    if "gate" in program.inputs:
        program.weights["gate"] = np.zeros(WIDTH, np.float32)
    return program


def _as_op(row, rule=None):
    """The function as a plugin's op. A rule takes a cotangent and the operands."""
    if len(row.types) == 1:
        op = irtool.composite(lambda x: row.right(x), name="planted.f")
        if rule:
            irtool.vjp_rule(op, "x")(lambda x, out_grad: rule(out_grad, x)[0])
        return op
    op = irtool.composite(lambda x, y: row.right(x, y), name="planted.f")
    if rule and row.types[1].dtype is F32:
        irtool.vjp_rule(op, "x y")(lambda x, y, out_grad: tuple(rule(out_grad, x, y)))
    elif rule:
        irtool.vjp_rule(op, "x")(lambda x, y, out_grad: rule(out_grad, x, y)[0])
    return op


def _rule_of(function):
    def rule(g, *operands):
        wrt = [index for index, x in enumerate(operands) if x.type.differentiable]
        return list(pullback(lambda xs: [function(*xs)], operands, wrt, [g]).values())

    return rule


def _replace(program, function):
    for op in list(program.walk()):
        if op.name == "planted.f":
            with Builder.before(op):
                op.replace([function(*op.operands)])
    return program


class _Backend(NamedTuple):
    """The interpreter, with another kernel for the op."""

    kernel: Callable
    title: str = "Mock"

    def open(self, program, options):
        return _Session(_replace(program.clone(), self.kernel))


class _Session(NamedTuple):
    program: Program

    def run_each(self, input_sets, seed):
        return [self._run(inputs, seed) for inputs in input_sets]

    def _run(self, inputs, seed):
        try:
            return irtool.run(self.program, inputs, seed=seed)
        except irtool.IRError as error:
            return error


def check(command, row, planted, size):
    """The command's report on the row, with `planted`, which is its twin or its fault."""
    with definitions_restored():
        if command == "diff":
            return irtool.diff(*(program_of(row, f, size) for f in (row.right, planted)))
        if command in GRADIENTS:
            rule = planted if row.are_rules else _rule_of(planted)
            program = program_of(row, _as_op(row, rule), size)
            if command == "gradcheck":
                return irtool.gradcheck(program)
            return irtool.audit(_replace(irtool.apply(program, "vjp"), row.right))
        program = program_of(row, _as_op(row), size)
        if command == "check-each":
            plant = irtool.define_pass("plant")(lambda program: _replace(program, planted) and None)
            return irtool.check_each(program, ["cse", plant, "dce"])
        with (
            mock.patch.dict(interface.BACKENDS, mock=interface.__name__),
            mock.patch.object(interface, "BACKEND", _Backend(planted), create=True),
        ):
            return irtool.diff(program, against="mock")
