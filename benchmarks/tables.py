"""Simulated tables for the benchmarks. Group sizes are log-normal: a few large, many small.

At scale 1, `means` has a million rows in 10,000 groups, and `scale` multiplies rows and groups.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit


class Design:
    """Builds a table column by column, and its linear predictor with it."""

    def __init__(self, rng: Generator, rows: float, level: float) -> None:
        self.rng, self.rows = rng, int(rows)
        self.columns: dict[str, np.ndarray] = {}
        self.codes: dict[str, np.ndarray] = {}
        self.mean = np.full(self.rows, float(level))

    def covariate(self, name: str, slope: float) -> "Design":
        self.columns[name] = self.rng.standard_normal(self.rows)
        self.mean += slope * self.columns[name]
        return self

    def grouping(
        self, name: str, groups: float, spread: float, codes: np.ndarray | None = None
    ) -> "Design":
        if codes is None:
            sizes = np.exp(1.2 * self.rng.standard_normal(int(groups)))
            codes = self.rng.choice(len(sizes), self.rows, p=sizes / sizes.sum())
        self.codes[name] = codes
        self.columns[name] = np.char.add(name, np.arange(int(groups)).astype(str)).astype(object)[
            codes
        ]
        self.mean += spread * self.rng.standard_normal(int(groups))[codes]
        return self

    def slopes(self, name: str, covariates: list[str], covariance: np.ndarray) -> "Design":
        codes = self.codes[name]
        effects = self.rng.multivariate_normal(
            np.zeros(len(covariance)), covariance, codes.max() + 1
        )
        self.mean += effects[codes, 0]
        for place, covariate in enumerate(covariates, 1):
            self.mean += effects[codes, place] * self.columns[covariate]
        return self

    def normal(self, noise: float) -> pd.DataFrame:
        return pd.DataFrame(self.columns | {"y": self.rng.normal(self.mean, noise)})

    def binary(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns | {"y": self.rng.binomial(1, expit(self.mean))})


def means(rng: Generator, scale: float) -> pd.DataFrame:
    return Design(rng, 1e6 * scale, 50).grouping("g", 1e4 * scale, 4).normal(10)


def rates(rng: Generator, scale: float) -> pd.DataFrame:
    trials = np.ceil(np.exp(rng.normal(3, 1.3, int(1e5 * scale)))).astype(int)
    hits = rng.binomial(trials, rng.beta(4, 60, len(trials)))
    return pd.DataFrame({"g": [f"g{i}" for i in range(len(trials))], "k": hits, "n": trials})


def slopes(rng: Generator, scale: float) -> pd.DataFrame:
    design = Design(rng, 2e5 * scale, 3).covariate("x", 1).covariate("z", -0.5)
    return (
        design.grouping("g", 5e3 * scale, 0)
        .slopes("g", ["x"], np.array([[4, 0.6], [0.6, 1]]))
        .normal(2)
    )


def nested(rng: Generator, scale: float) -> pd.DataFrame:
    design = Design(rng, 2e5 * scale, 1).covariate("x", 0.5).grouping("g", 2e4 * scale, 0.7)
    return design.grouping("a", 2e3 * scale + 1, 1, design.codes["g"] // 10).normal(2)


def crossed(rng: Generator, scale: float) -> pd.DataFrame:
    design = Design(rng, 1e5 * scale, 3).covariate("x", 0.2)
    return design.grouping("g", 5e3 * scale, 0.5).grouping("h", 1e3 * scale, 0.8).normal(1.2)


def logit(rng: Generator, scale: float) -> pd.DataFrame:
    design = Design(rng, 2e5 * scale, -1).covariate("x", 0.7).covariate("z", -0.3)
    return design.grouping("g", 2e3 * scale, 0.8).binary()


def pairs(rng: Generator, scale: float) -> pd.DataFrame:
    """Two rows a group."""
    rows = int(2e5 * scale)
    return (
        Design(rng, rows, 0)
        .covariate("x", 1)
        .grouping("g", rows // 2, 1, np.arange(rows) // 2)
        .normal(1)
    )


def giant(rng: Generator, scale: float) -> pd.DataFrame:
    """One group with nine rows in ten."""
    rows, groups = int(5e5 * scale), int(5e3 * scale)
    codes = rng.integers(1, groups, rows) * (rng.random(rows) < 0.1)
    return Design(rng, rows, 0).covariate("x", 1).grouping("g", groups, 0.5, codes).normal(1)


def wide(rng: Generator, scale: float) -> pd.DataFrame:
    """Fifty covariates."""
    design = Design(rng, 2e5 * scale, 0)
    for place in range(50):
        design.covariate(f"x{place}", rng.normal(0, 0.3))
    return design.grouping("g", 5e3 * scale, 1).normal(1)


def three_crossed(rng: Generator, scale: float) -> pd.DataFrame:
    design = Design(rng, 1e5 * scale, 0).covariate("x", 0.5).grouping("g", 4e3 * scale, 0.6)
    return design.grouping("h", 600 * scale, 0.4).grouping("a", 200 * scale, 0.9).normal(1)


def four_slopes(rng: Generator, scale: float) -> pd.DataFrame:
    design, names = Design(rng, 2e5 * scale, 0), ["x1", "x2", "x3", "x4"]
    for name in names:
        design.covariate(name, 0.5)
    return (
        design.grouping("g", 4e3 * scale, 0).slopes("g", names, 0.15 + 0.35 * np.eye(5)).normal(1)
    )


def crossed_logit(rng: Generator, scale: float) -> pd.DataFrame:
    design = Design(rng, 1e5 * scale, -0.5).covariate("x", 0.5)
    return design.grouping("g", 2e3 * scale, 0.7).grouping("h", 300 * scale, 0.5).binary()


TABLES: dict[str, tuple[Callable[[Generator, float], pd.DataFrame], str]] = {
    make.__name__: (make, formula)
    for make, formula in [
        (means, "y ~ 1 + (1 | g)"),
        (rates, ""),
        (slopes, "y ~ x + z + (x | g)"),
        (nested, "y ~ x + (1 | a) + (1 | g)"),
        (crossed, "y ~ x + (1 | g) + (1 | h)"),
        (logit, "y ~ x + z + (1 | g)"),
        (pairs, "y ~ x + (1 | g)"),
        (giant, "y ~ x + (1 | g)"),
        (wide, "y ~ " + " + ".join(f"x{place}" for place in range(50)) + " + (1 | g)"),
        (three_crossed, "y ~ x + (1 | g) + (1 | h) + (1 | a)"),
        (four_slopes, "y ~ x1 + x2 + x3 + x4 + (x1 + x2 + x3 + x4 | g)"),
        (crossed_logit, "y ~ x + (1 | g) + (1 | h)"),
    ]
}
