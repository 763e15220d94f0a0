"""The algebra of symbolic sizes, against Python's integers."""

import itertools
import operator
import random

import pytest

from irtool.ir import NotStaticError
from irtool.ir.core.sizes import (
    Symbol,
    broadcast_sizes,
    fresh_size,
    maximum,
    minimum,
    nonzero,
    size_of,
    substitute,
    value_range,
)

SYMBOLS = [Symbol("x", 0), Symbol("x", 1), Symbol("k", 0, signed=True)]
N, M, K = map(size_of, SYMBOLS)
POINTS = list(itertools.product([0, 1, 2, 7], [0, 1, 5], [-3, 0, 4]))
OPERATIONS = [
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod),
    *(minimum, maximum, lambda a, b: nonzero(maximum(a, 0)) * b),
]


def formula(rng, depth):
    if depth == 0:
        index, number = rng.randrange(5), rng.choice([-2, 1, 2, 3, 4, 6])
        return lambda sizes: sizes[index] if index < 3 else number
    function = rng.choice(OPERATIONS)
    left, right = formula(rng, depth - 1), formula(rng, rng.randrange(depth))
    return lambda sizes: function(left(sizes), right(sizes))


def test_simplifying_keeps_the_value_and_the_range_holds_it():
    compared = 0
    for seed in range(250):
        rng = random.Random(seed)
        function = formula(rng, 3)
        for point in rng.sample(POINTS, 5):
            try:
                expected = function(point)
            except ZeroDivisionError:
                continue
            size = function((N, M, K))
            assert substitute(size, dict(zip(SYMBOLS, point))) == expected, (seed, size, point)
            low, high = value_range(size)
            assert low <= expected <= high, (seed, size)
            names = {"x": point, "value": lambda k: k, "k": point[2:]}
            assert eval(str(size), names) == expected, (seed, size, point)
            compared += 1
    assert compared > 800


def test_equal_sizes_have_one_form():
    assert (N + M) * (N - M) == N * N - M * M
    assert 12 * N * M // (4 * M) == 3 * N
    assert (N // 2 + 1) // 3 == (N + 2) // 6
    assert (4 * N + 2) // 8 == N // 2
    assert N - N == 0
    assert N * nonzero(N) == N
    assert maximum(N + 1, 1) == N + 1


def test_broadcasting_two_symbols_proves_nothing():
    both = broadcast_sizes(N, M)
    assert both not in (N, M)
    assert broadcast_sizes(both, N, 1) == both == broadcast_sizes(M, N)
    assert broadcast_sizes(N, 5) == 5


def test_an_order_that_is_not_certain_is_refused():
    assert N + 1 > 0
    assert not N < 0
    for question in (lambda: N > 0, lambda: N <= M, lambda: bool(N), lambda: K >= 0):
        with pytest.raises(NotStaticError):
            question()


def test_sizes_print_and_evaluate():
    size = 2 * N * M - (M + 1) // 2 + 3
    assert str(size) == "2*x[0]*x[1] - ((x[1] + 1)//2) + 3"
    assert size.at({"x": (4, 5)}) == 40
    assert size.at({}) == size
    assert str(fresh_size() + 1) == "-1"
