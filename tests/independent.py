"""Small tables, and answers for them that use nothing from bayes_ladder."""

import mpmath as mp
import numpy as np
import pandas as pd
from scipy import optimize, special, stats


def estimates(y, se):
    return pd.DataFrame({"y": np.array(y, float), "se": se, "g": range(len(y))})


def counts(k, n):
    return pd.DataFrame({"k": k, "n": n, "g": range(len(k))})


A = estimates([-2.4, -1.2, 0, 1.2, 2.4], 1.0)
B = pd.DataFrame(
    {
        "y": np.add.outer([0, 10, 20, 30], [-1.5, -0.5, 0.5, 1.5]).ravel(),
        "g": np.repeat([*"abcd"], 4),
    }
)


def normal_profile(y, se, tau):
    """The best nu at one tau, and the log evidence there."""
    variance = np.asarray(se) ** 2 + tau**2 + 0 * np.asarray(y)
    nu = np.average(y, weights=1 / variance)
    return nu, stats.norm.logpdf(y, nu, np.sqrt(variance)).sum()


def normal_optimum(y, se):
    """nu, tau and the log evidence at the global maximum, by a fine scan."""
    taus = np.append(0, np.geomspace(np.min(se) / 1e3, np.ptp(y) + np.max(se), 300))
    best = int(np.argmax([normal_profile(y, se, tau)[1] for tau in taus]))
    tau = 0.0
    if best:
        tau = optimize.minimize_scalar(
            lambda tau: -normal_profile(y, se, tau)[1],
            bounds=taus[[best - 1, best + 1]],
            options={"xatol": 1e-10 * taus[best]},
        ).x
    nu, evidence = normal_profile(y, se, tau)
    return nu, tau, evidence


def beta_binomial_mp(k, n, mean, concentration):
    k, n, mean, concentration = map(mp.mpf, map(_plain, (k, n, mean, concentration)))
    a, b, g = mean * concentration, (1 - mean) * concentration, mp.loggamma
    choose = g(n + 1) - g(k + 1) - g(n - k + 1)
    return choose + g(a + k) - g(a) + g(b + n - k) - g(b) - g(a + b + n) + g(a + b)


def gamma_poisson_mp(k, exposure, mean, shape):
    k, exposure, mean, shape = map(mp.mpf, map(_plain, (k, exposure, mean, shape)))
    expected, g = mean * exposure, mp.loggamma
    rising = g(shape + k) - g(shape) - g(k + 1)
    return rising - shape * mp.log1p(expected / shape) - k * mp.log1p(shape / expected)


def _plain(value):
    return value.item() if isinstance(value, np.generic) else value


def climb_to_top(function, start):
    found = optimize.minimize(
        lambda x: -function(x), start, method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-11}
    )
    return found.x, -found.fun


def logit_normal_evidence(k, n, repeats, mean, sd):
    """By the trapezoid rule on a fine grid."""
    z = np.linspace(-9, 9, 3001)
    chances = stats.binom.pmf(np.c_[k], np.c_[n], special.expit(mean + sd * z))
    return np.log(chances @ stats.norm.pdf(z) * (z[1] - z[0])) @ repeats
