"""Random ops draw from the right distributions. Each run is seeded."""

import numpy as np
import pytest
from programs import build, run
from scipy import stats

from irtool import IRError, pd
from irtool.ir import DType

N = 4000


def draw(function, x):
    x = np.asarray(x, np.float64)
    (found,) = run(build(function, x=x.shape), x=x).values()
    return found


def assert_follows(found, distribution):
    """The largest gap between the two distribution functions is within chance, at 1 in 1000."""
    points = np.unique(found)
    observed = np.searchsorted(np.sort(found), points, side="right") / len(found)
    assert np.abs(observed - distribution.cdf(points)).max() < 1.95 / np.sqrt(len(found))


def truncated(_):
    return pd.truncated_gaussian_random(shape=[N], mean=1.0, std=2.0, seed=0, a=0.0, b=5.0)


@pytest.mark.parametrize(
    ("function", "parameter", "distribution"),
    [
        (pd.bernoulli, 0.3, stats.bernoulli(0.3)),
        (pd.standard_gamma, 0.5, stats.gamma(0.5)),
        (pd.poisson, 0.7, stats.poisson(0.7)),
        (pd.poisson, 1e6, stats.poisson(1e6)),
        (lambda x: pd.binomial(x, x / 20), 6, stats.binom(6, 0.3)),
        (lambda x: pd.binomial(x, x / 4e6), 1e6, stats.binom(10**6, 0.25)),
        (lambda x: pd.exponential_(x, lam=4.0), 0, stats.expon(scale=0.25)),
        (lambda x: pd.gaussian_inplace(x, mean=1.0, std=2.0), 0, stats.norm(1, 2)),
        (pd.uniform_inplace, 0, stats.uniform(-1, 2)),
        (lambda x: pd.rrelu(x, lower=0.25, upper=0.5), -1, stats.uniform(-0.5, 0.25)),
        (truncated, 0, stats.truncnorm(-0.5, 2, 1, 2)),
    ],
)
def test_draws_follow_their_distribution(function, parameter, distribution):
    assert_follows(draw(function, np.full(N, parameter)), distribution)


def test_a_part_of_a_dirichlet_draw_is_beta_distributed():
    assert_follows(draw(pd.dirichlet, np.tile([0.5, 1, 2], (N, 1)))[:, 0], stats.beta(0.5, 3))


@pytest.mark.parametrize(
    "choose",
    [
        lambda x: pd.multinomial(x, 2),
        lambda x: pd.multinomial(x, 2, replacement=True),
        lambda x: pd.argmax(pd.gumbel_softmax(pd.log(x), hard=True), 1, keepdims=True),
    ],
)
def test_choices_follow_their_weights(choose):
    chosen = draw(choose, np.tile([1, 0, 3, 4], (N, 1)))[:, 0]
    assert 1 not in chosen
    assert_follows(chosen, stats.rv_discrete(values=([0, 2, 3], [1 / 8, 3 / 8, 4 / 8])))


def test_draws_without_replacement_do_not_repeat():
    for function in (
        lambda x: pd.multinomial(x, 20),
        lambda _: pd.randperm(n=20, dtype=DType.int64),
    ):
        found = draw(function, np.ones(20)).tolist()
        assert found != sorted(found) == list(range(20))


def test_dropout_with_a_seed_tensor_depends_on_the_seed_alone():
    def masks(x):
        return pd.stack([pd.dropout(x, pd.seed(seed=seed), 0.25) for seed in (7, 7, 8)])

    first, again, other = draw(masks, np.ones(N))
    assert (first == again).all()
    assert_follows(first, stats.bernoulli(0.75))
    assert_follows(first * other, stats.bernoulli(0.75**2))


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (pd.bernoulli, [1.5]),
        (pd.poisson, [np.inf]),
        (lambda x: pd.binomial(pd.full_like(x, 5, dtype=x.dtype), x), [np.nan]),
        (lambda x: pd.multinomial(x, 2), [1, 0]),
        (lambda x: pd.multinomial(x, 1), [2, -1]),
        (pd.check_numerics, [np.nan]),
    ],
)
def test_invalid_parameters_stop_the_run(function, x):
    with pytest.raises(IRError, match="a requirement does not hold"):
        draw(function, x)


def test_a_truncated_gaussian_is_right_far_in_a_tail_or_refused():
    def tail(a):
        return lambda _: pd.truncated_gaussian_random(
            shape=[N], mean=0.0, std=1.0, seed=0, a=a, b=20.0, dtype=DType.float64
        )

    assert_follows(draw(tail(7.0), 0), stats.truncnorm(7, 20))
    with pytest.raises(IRError, match="over 7 deviations from the mean"):
        draw(tail(9.0), 0)
