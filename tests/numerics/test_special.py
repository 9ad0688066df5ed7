"""Special functions, laws and conjugate marginals against mpmath, over their whole range."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from independent import beta_binomial_mp, gamma_poisson_mp
from pytest import approx

from bayes_ladder.numerics import laws, special
from bayes_ladder.routes.pairs import BetaPair, GammaPair, NormalPair

ARGUMENTS = np.concatenate(
    [np.geomspace(1e-100, 1e100, 81), np.linspace(0.25, 30, 120), [19.999999]]
)
SPREADS = [1e-100, 1e-12, 1e-3, 0.7, 19.5, 300, 1e6, 1e11, 1e15, 1e30, 1e100]


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(260):
        yield


def stirling(x):
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def test_stirling_error():
    expected = [float(stirling(mp.mpf(x))) for x in ARGUMENTS]
    assert special.stirling_error(ARGUMENTS) == approx(expected, rel=1e-11, abs=0)


def test_stirling_slope():
    expected = [float(mp.digamma(x) - mp.log(x) + 0.5 / x) for x in map(mp.mpf, ARGUMENTS)]
    assert special.stirling_slope(ARGUMENTS) == approx(expected, rel=1e-11, abs=0)


def test_log_ratio_keeps_its_digits_near_0_and_near_1():
    ratios = [mp.mpf(x) for x in ARGUMENTS] + [
        1 + s * mp.mpf(10) ** -k for s in (-1, 1) for k in range(1, 90, 4)
    ]
    found = special.log_ratio(*np.array([[float(r), float(r - 1)] for r in ratios]).T)
    assert found == approx([float(mp.log(r)) for r in ratios], rel=1e-14, abs=0)


def test_log_poisson_peak():
    k = np.concatenate([np.arange(40.0), 10.0 ** np.arange(2, 19)])
    expected = [float(x * mp.log(x) - x - mp.loggamma(x + 1)) if x else 0 for x in map(mp.mpf, k)]
    assert special.log_poisson_peak(k) == approx(expected, rel=1e-13)


def one_row_each(kind, first, second):
    def sums(values):
        return np.ones(len(first)) * (1.0 if values is None else values)

    return kind(np.array(first, float), np.array(second, float), np.arange(len(first)), sums, 0.0)


def compare(pair, exact, inputs, reach):
    """The value, and the slope along each input in units of `reach`, the distance to its bound."""
    with np.errstate(all="ignore"):
        value, *slopes = pair.log_marginal(*map(np.float64, inputs), True)
        batched = pair.log_marginal(*(np.full((2, 1), x) for x in inputs), False)[0]
    point = list(map(mp.mpf, inputs))
    expected = exact(*point)
    # No formula can do better than the last digit of the mean allows.
    slack = 1e-11 + abs(slopes[0] * np.spacing(inputs[0]))
    slack += 2e-15 * pair.amount.max() ** 0.5 * (pair.__class__ is not NormalPair)
    assert value[0] == approx(float(expected), rel=1e-11, abs=slack), inputs
    assert batched.ravel() == approx(value[0], rel=1e-11, abs=slack)
    for at, size in enumerate(reach):
        moved = [x + (i == at) * size * mp.mpf("1e-40") for i, x in enumerate(point)]
        slope = float((exact(*moved) - expected) * mp.mpf("1e40"))
        assert slopes[at] * size == approx(
            slope, rel=1e-8, abs=1e-12 + 1e-15 * (pair.amount.max() + abs(value[0]))
        ), (inputs, at)


@pytest.mark.parametrize(
    ("k", "n"),
    [(10, 50), (0, 1), (1, 1), (0, 10**9), (3, 10**12), (10**9, 3 * 10**9), (10**6, 10**6)],
)
def test_beta_binomial_marginal(k, n):
    pair = one_row_each(BetaPair, [k], [n])
    for mean, size in itertools.product([1e-100, 1e-9, 0.2, 1 / 3, 1 - 1e-9], SPREADS):
        compare(
            pair,
            lambda m, s, _: beta_binomial_mp(k, n, m, s),
            (mean, size, 1.0),
            (min(mean, 1 - mean), size),
        )


@pytest.mark.parametrize(
    ("k", "exposure"), [(6, 3), (0, 1e-8), (0, 1e9), (1, 1e12), (3 * 10**9, 1.5e9), (40, 1e-6)]
)
def test_gamma_poisson_marginal(k, exposure):
    pair = one_row_each(GammaPair, [k], [exposure])
    for mean, size in itertools.product([1e-100, 1e-9, 2.0, 1e7], SPREADS):
        compare(
            pair,
            lambda m, s, _: gamma_poisson_mp(k, exposure, m, s),
            (mean, size, 1.0),
            (mean, size),
        )


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-30, 0), (1e30, 0), (1, 1e9)])
def test_normal_marginal(scale, shift):
    y, errors = np.array([-2.5, 0.25, 1, 4]) * scale + shift, np.array([0.01, 1, 1, 30])
    pair = one_row_each(NormalPair, y, errors**-2.0)

    def exact(nu, tau, sigma):
        variances = [tau**2 + (sigma * error) ** 2 for error in errors.tolist()]
        return (
            -sum(mp.log(2 * mp.pi * v) + (x - nu) ** 2 / v for x, v in zip(y.tolist(), variances))
            / 2
        )

    for tau, sigma in itertools.product([1e-60, 1e-8, 1, 1e8, 1e60], [1e-6, 1, 1e6]):
        inputs = (shift + 0.5 * scale, tau * scale, sigma * scale)
        compare(pair, exact, inputs, (scale, *inputs[1:]))


def law(kind, first, second):
    return kind(np.full((1, 1), float(first)), np.full((1, 1), float(second)))


def log_density(kind, a, b):
    a, b = mp.mpf(a), mp.mpf(b)
    if kind is laws.Gamma:
        constant = a * mp.log(b) - mp.loggamma(a)
        return lambda x: constant + (a - 1) * mp.log(x) - b * x
    constant = mp.loggamma(a + b) - mp.loggamma(a) - mp.loggamma(b)
    return lambda x: constant + (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x)


@pytest.mark.parametrize(
    ("kind", "a", "b"),
    [
        (laws.Beta, a, b)
        for a, b in [
            (0.05, 3),
            (1, 1),
            (7, 43),
            (40, 2.5),
            (2, 3e9),
            (3, 1e17),
            (4, 1e29),
            (1e5, 2e6),
            (9e6, 4e7),
            (2e7, 1e12),
            (2e14, 8e14),
        ]
    ]
    + [
        (laws.Gamma, a, b)
        for a, b in [(0.05, 2), (1, 1e-30), (3, 4), (500, 1e20), (9e6, 1), (2e7, 3), (1e15, 1e15)]
    ],
)
def test_skewed_laws(kind, a, b):
    found, height = law(kind, a, b), log_density(kind, a, b)
    mean = mp.mpf(a) / (b if kind is laws.Gamma else mp.mpf(a) + b)
    variance = mean / b if kind is laws.Gamma else mean * (1 - mean) / (mp.mpf(a) + b + 1)
    assert [found.mean.item(), found.variance.item()] == approx(
        [float(mean), float(variance)], rel=1e-13, abs=0
    )
    # Past a shape of 1e7 a normal stands in, whose error at four sd is half a percent.
    rel = 1e-2 if min(a, b if kind is laws.Beta else a) > 1e7 else 1e-6
    for z in (-4.0, 0.3, 4.0):
        x = found.at_score(z).item()
        with mp.workdps(70):
            point, width = mp.mpf(x), 12 * mp.sqrt(variance) / mean
            assert found.pdf(x).item() == approx(float(mp.exp(height(point))), rel=rel, abs=0)
        with mp.workdps(30 + int(np.log10(max(a, 1)))):
            # In u = log(x / point) the lower tail is smooth for any shape.
            cuts = [-width, -width / 3, 0] if a > 400 else [-60 / a - 3, -6 / a, -1 / a, 0]
            below = mp.quad(
                lambda u, p=point: mp.exp(height(p * mp.exp(u)) + u) * p,
                cuts,
                method="gauss-legendre",
                maxdegree=5,
            )
        tails = [found.cdf(x).item(), found.sf(x).item()]
        assert tails == approx([float(below), float(1 - below)], rel=rel, abs=0), z
        assert tails == approx([float(mp.ncdf(z)), float(mp.ncdf(-z))], rel=rel, abs=0), z


@pytest.mark.parametrize("z", [-30.0, -5.0, 0.0, 1.0, 30.0])
def test_normal_law(z):
    found, x = law(laws.Normal, 3, 0.25), 3 + 0.5 * z
    expected = [x, mp.ncdf(z), mp.ncdf(-z), 2 * mp.npdf(z)]
    values = [found.at_score(z), found.cdf(x), found.sf(x), found.pdf(x)]
    assert [v.item() for v in values] == approx(list(map(float, expected)), rel=1e-12, abs=0)
