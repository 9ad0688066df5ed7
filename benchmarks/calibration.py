"""Do the intervals mean what they say? All data here are simulated, by code that shares nothing
with the package.

    python benchmarks/calibration.py coverage [--share 0.2] [--workers 2] [FAMILY ...]
    python benchmarks/calibration.py ranks [--replications 500] [--workers 2] [ROUTE ...]
    python benchmarks/calibration.py verdicts [--workers 2] [FAMILY ...]

`coverage` and `ranks` take any concurrent.futures executor, and give the same numbers without one.
"""

import argparse
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ProcessPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special, stats

import bayes_ladder as bl

FAMILIES = ("normal", "binomial", "poisson", "logistic")
SPREADS = (0.25, 0.5, 1.0, 2.0, 4.0)
REPLICATIONS = {8: 150, 30: 70, 300: 40}
UNSEEN = 10
QUICK = {"chains": 1, "draws": 600}
SPECS = {
    "normal": bl.normal_normal("y", "g"),
    "binomial": bl.beta_binomial("y", "n", "g"),
    "poisson": bl.gamma_poisson("y", "n", "g"),
    "logistic": bl.formula("y ~ x + (1 | g)", "binomial", trials="n"),
}
_first_fits: dict[Any, bl.Fit] = {}


def refitted(key: str, spec: bl.Spec, table: pd.DataFrame, stair: int, **options: Any) -> bl.Fit:
    """Through `refit`, which reuses what was compiled for the replication before."""
    if (key, stair) not in _first_fits:
        cheap = options | {"draws": 10, "tune": 10, "target_accept": 0.8} if stair == 5 else options
        _first_fits[key, stair] = bl.fit(spec, table, stair, **cheap)
    defaults = {"tune": None, "target_accept": None}
    return bl.refit(_first_fits[key, stair], table, **defaults | options)


def mapped(
    function: Callable[..., Any], jobs: Iterable[Any], executor: Executor | None
) -> list[Any]:
    if executor is None:
        return [function(*job) for job in jobs]
    return [future.result() for future in [executor.submit(function, *job) for job in jobs]]


def world(
    family: str, groups: int, spread: float, rng: Generator
) -> tuple[np.ndarray, pd.DataFrame, pd.DataFrame]:
    """The true levels, the rows to fit, and a fresh row for every group and some unseen ones.

    `spread` is tau over the standard error of a group of median size. Sizes vary about threefold.
    """
    count = groups + UNSEEN
    size = np.exp(0.5 * rng.standard_normal(count))
    if family == "normal":
        rows, truth = (
            np.maximum(np.round(5 * size), 1).astype(int),
            rng.normal(10, spread * 2 / 5**0.5, count),
        )
        g = np.append(np.arange(groups).repeat(rows[:groups]), np.arange(count))
        table = pd.DataFrame({"g": g, "y": rng.normal(truth[g], 2)})
    elif family == "logistic":
        effect = rng.normal(-0.5, spread / (30 * 0.22) ** 0.5, count)
        g = np.append(np.arange(groups).repeat(3), np.arange(count))
        x, n = rng.standard_normal(len(g)), np.maximum(np.round(10 * size[g]), 1).astype(int)
        table = pd.DataFrame(
            {"g": g, "x": x, "n": n, "y": rng.binomial(n, special.expit(effect[g] + 0.5 * x))}
        )
        truth = special.expit(effect + 0.5 * x[:-count].mean())
    else:
        g = np.append(np.arange(groups), np.arange(count))
        n = np.round(50 * size[g]).astype(int)
        if family == "binomial":
            concentration = 50 / spread**2 - 1
            truth = rng.beta(0.2 * concentration, 0.8 * concentration, count)
            y = rng.binomial(n, truth[g])
        else:
            truth = rng.gamma(25 / spread**2, 0.5 * spread**2 / 25, count)
            y = rng.poisson(n * truth[g])
        table = pd.DataFrame({"g": g, "n": n, "y": y})
    return truth[:groups], table[:-count], table[-count:]


def covers(frame: pd.DataFrame, truth: Any) -> np.ndarray:
    return (frame["lower"].to_numpy() <= truth) & (truth <= frame["upper"].to_numpy())


def unpooled_width(table: pd.DataFrame) -> float:
    """The mean width of each group's own t interval, with the noise pooled."""
    groups = table.groupby("g")["y"]
    spare = len(table) - groups.ngroups
    noise = np.sqrt(np.square(table["y"] - groups.transform("mean")).sum() / spare)
    return 2 * stats.t.ppf(0.95, spare) * noise * (groups.size() ** -0.5).mean()


def coverage_once(family: str, groups: int, spread: float, replication: int) -> dict[str, Any]:
    rng = np.random.default_rng([FAMILIES.index(family), groups, int(100 * spread), replication])
    truth, table, fresh = world(family, groups, spread, rng)
    fresh = fresh[-UNSEEN - min(groups, 20) :]
    row: dict[str, Any] = {"family": family, "groups": groups, "spread": spread}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bl.LadderWarning)
        for stair in (3, 4, 5):
            fit = refitted(
                family,
                SPECS[family],
                table,
                stair,
                seed=replication,
                **(QUICK if stair == 5 else {}),
            )
            levels = fit.groups()
            predicted = covers(fit.predict(fresh), fresh["y"].to_numpy())
            row[f"level {stair}"] = covers(levels, truth).mean()
            row[f"known {stair}"], row[f"unseen {stair}"] = (
                predicted[:-UNSEEN].mean(),
                predicted[-UNSEEN:].mean(),
            )
            if stair == 3:
                row["plug-in"] = covers(fit.groups(plug_in=True), truth).mean()
            if family == "normal":
                row[f"width {stair}"] = (levels["upper"] - levels["lower"]).mean() / unpooled_width(
                    table
                )
    return row


def coverage(
    families: Iterable[str] = FAMILIES,
    replications: dict[int, int] = REPLICATIONS,
    spreads: Iterable[float] = SPREADS,
    executor: Executor | None = None,
) -> pd.DataFrame:
    """The share of 90% intervals that hold the truth, by family, groups and spread."""
    cells = itertools.product(families, replications, spreads)
    jobs = [(*cell, replication) for cell in cells for replication in range(replications[cell[1]])]
    rows = pd.DataFrame(mapped(coverage_once, jobs, executor)).groupby(
        ["family", "groups", "spread"], sort=False
    )
    return rows.mean().assign(error=rows["level 3"].sem(), replications=rows.size())


def _conjugate(kind: str, rng: Generator) -> tuple[bl.Spec, pd.DataFrame, dict[str, float]]:
    g, n = np.arange(8), np.array([3, 5, 8, 12, 20, 30, 45, 70])
    if kind == "normal":
        truth = {"nu": rng.normal(0, 2), "tau": rng.gamma(2, 0.5), "sigma": rng.gamma(4, 0.25)}
        priors = {"nu": bl.Normal(0, 2), "tau": bl.Gamma(2, 2), "sigma": bl.Gamma(4, 4)}
        theta, g = rng.normal(truth["nu"], truth["tau"], 8), g.repeat([1, 1, 2, 2, 3, 3, 4, 6])
        spec, table = (
            bl.normal_normal("y", "g", priors=priors),
            {"g": g, "y": rng.normal(theta[g], truth["sigma"])},
        )
    elif kind == "binomial":
        truth = {"mean": rng.beta(3, 6), "concentration": rng.gamma(2, 10)}
        theta = rng.beta(
            truth["mean"] * truth["concentration"], (1 - truth["mean"]) * truth["concentration"], 8
        )
        spec = bl.beta_binomial(
            "y", "n", "g", priors={"mean": bl.Beta(3, 6), "concentration": bl.Gamma(2, 0.1)}
        )
        table = {"g": g, "n": n, "y": rng.binomial(n, theta)}
    else:
        truth = {"mean": rng.gamma(3, 0.1), "shape": rng.gamma(3, 2)}
        theta = rng.gamma(truth["shape"], truth["mean"] / truth["shape"], 8)
        spec = bl.gamma_poisson(
            "y", "n", "g", priors={"mean": bl.Gamma(3, 10), "shape": bl.Gamma(3, 0.5)}
        )
        table = {"g": g, "n": n, "y": rng.poisson(n * theta)}
    return spec, pd.DataFrame(table), truth | {"theta": theta[0]}


def _slopes(rng: Generator) -> tuple[bl.Spec, pd.DataFrame, dict[str, float]]:
    names = ("sigma", "1|g_sigma", "x|g_sigma")
    truth = dict(zip(names, rng.gamma(3, 1 / 3, 3))) | dict(
        zip(("Intercept", "x"), rng.normal(0, 2, 2))
    )
    rho = truth["g_corr"] = 2 * rng.beta(2, 2) - 1
    spreads = np.array([truth["1|g_sigma"], truth["x|g_sigma"]])
    effects = rng.multivariate_normal([0, 0], np.outer(spreads, spreads) * [[1, rho], [rho, 1]], 8)
    g, x = np.arange(8).repeat(4), np.tile([0.0, 0.5, 1.0, 2.0], 8)
    y = rng.normal(
        truth["Intercept"] + effects[g, 0] + (truth["x"] + effects[g, 1]) * x, truth["sigma"]
    )
    priors = dict.fromkeys(names, bl.Gamma(3, 3)) | dict.fromkeys(
        ("Intercept", "x"), bl.Normal(0, 2)
    )
    return (
        bl.formula("y ~ x + (x | g)", priors=priors),
        pd.DataFrame({"g": g, "x": x, "y": y}),
        truth | {"x|g": effects[0, 1]},
    )


def _logistic(rng: Generator) -> tuple[bl.Spec, pd.DataFrame, dict[str, float]]:
    truth = {"Intercept": rng.normal(), "1|g_sigma": rng.gamma(3, 1 / 3)}
    effects, n = rng.normal(0, truth["1|g_sigma"], 8), np.array([2, 3, 5, 8, 12, 20, 30, 60])
    table = pd.DataFrame(
        {"g": range(8), "n": n, "y": rng.binomial(n, special.expit(truth["Intercept"] + effects))}
    )
    priors = {"Intercept": bl.Normal(0, 1), "1|g_sigma": bl.Gamma(3, 3)}
    return (
        bl.formula("y ~ (1 | g)", "binomial", trials="n", priors=priors),
        table,
        truth | {"1|g": effects[0]},
    )


def _without_jacobian(rng: Generator) -> tuple[bl.Spec, pd.DataFrame, dict[str, float]]:
    """The planted fault: sampling log tau without its Jacobian divides the prior by tau."""
    _, table, truth = _conjugate("normal", rng)
    priors = {"nu": bl.Normal(0, 2), "tau": bl.Gamma(1, 2), "sigma": bl.Gamma(3, 4)}
    return bl.normal_normal("y", "g", priors=priors), table, truth


# Each study's simulator and the route that it forces. Laplace is exact only for a normal model.
STUDIES: dict[str, tuple[Callable[[Generator], Any], str]] = {
    "normal-normal": (functools.partial(_conjugate, "normal"), "conjugate"),
    "beta-binomial": (functools.partial(_conjugate, "binomial"), "conjugate"),
    "gamma-Poisson": (functools.partial(_conjugate, "poisson"), "conjugate"),
    "gaussian": (_slopes, "gaussian"),
    "joint": (_logistic, "none"),
    "quadrature": (_logistic, "quadrature"),
    "laplace": (functools.partial(_conjugate, "normal"), "laplace"),
    "planted fault": (_without_jacobian, "conjugate"),
}


def ranks_once(study: str, replication: int) -> dict[str, int]:
    """Each true value's rank among 39 thinned draws."""
    simulate, marginal = STUDIES[study]
    spec, table, truth = simulate(np.random.default_rng([list(STUDIES).index(study), replication]))
    options = {"draws": 156, "tune": 300 if marginal == "none" else 80, "target_accept": 0.85}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bl.LadderWarning)
        fit = refitted(
            study, spec, table, 5, marginal=marginal, seed=replication, chains=1, **options
        )
    posterior = fit.bare_idata()["posterior"]
    draws = {name: posterior[name].values[0, ::4].reshape(39, -1) for name in truth}
    return {
        name: int((draws[name][:, int(name == "g_corr")] < value).sum())
        for name, value in truth.items()
    }


def ranks(study: str, replications: int = 500, executor: Executor | None = None) -> pd.Series:
    """For each variable, the p-value of a chi-squared test of uniform ranks in eight bins."""
    found = pd.DataFrame(mapped(ranks_once, [(study, r) for r in range(replications)], executor))
    return found.apply(lambda column: stats.chisquare(np.bincount(column // 5, minlength=8)).pvalue)


def verdicts_once(family: str, groups: int, spread: float, replication: int) -> dict[str, Any]:
    """The verdict with stair 5, and the cheap one without it."""
    rng = np.random.default_rng([7, FAMILIES.index(family), groups, int(100 * spread), replication])
    table = world(family, groups, spread, rng)[1]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bl.LadderWarning)
        ladder = bl.climb(SPECS[family], table, seed=replication, through_pymc=False)
    lower = bl.Ladder({stair: fit for stair, fit in ladder.items() if stair != "bayes"}, {})
    return {"sampled": str(ladder.enough), "cheap": str(lower.enough)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=["coverage", "ranks", "verdicts"])
    parser.add_argument("only", nargs="*")
    parser.add_argument("--share", type=float, default=1.0, help="of the usual replications")
    parser.add_argument("--replications", type=int, default=500)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    with ProcessPoolExecutor(args.workers) as executor:
        if args.study == "verdicts":
            jobs = itertools.product(args.only or FAMILIES[:3], REPLICATIONS, SPREADS, range(2))
            found = pd.DataFrame(mapped(verdicts_once, jobs, executor))
            print(pd.crosstab(found["sampled"], found["cheap"]))
            return
        if args.study == "ranks":
            for study in args.only or STUDIES:
                print(
                    study, ranks(study, args.replications, executor).round(4).to_dict(), flush=True
                )
            return
        counts = {
            groups: max(2, round(count * args.share)) for groups, count in REPLICATIONS.items()
        }
        for family in args.only or FAMILIES:
            print(coverage([family], counts, executor=executor).round(3).to_csv(), flush=True)


if __name__ == "__main__":
    main()
