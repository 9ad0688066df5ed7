"""How each tool is asked for the same answer. Each function imports its own library, so that a
process holds one tool only.

A stair-3 contestant returns its log likelihood. A stair-5 contestant returns its posterior.
"""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def is_binary(name: str) -> bool:
    return name.endswith("logit")


def spec_for(name: str, formula: str, template: bool = False) -> Any:
    import bayes_ladder as bl

    if name == "rates":
        return bl.beta_binomial("k", "n", "g")
    if name == "means" and template:
        return bl.normal_normal("y", "g")
    return bl.formula(formula, "bernoulli" if is_binary(name) else "normal")


def ours(name: str, formula: str, table: pd.DataFrame, marginal: str = "auto") -> float:
    import bayes_ladder as bl

    fit = bl.fit(spec_for(name, formula, template=True), table, 3, marginal)
    assert fit.point
    return fit.log_evidence


def ours_laplace(name: str, formula: str, table: pd.DataFrame) -> float:
    return ours(name, formula, table, "laplace")


def mixedlm(name: str, formula: str, table: pd.DataFrame) -> float:
    import mixedlm

    return float(mixedlm.lmer(formula, table, REML=False).logLik())


def statsmodels(name: str, formula: str, table: pd.DataFrame) -> float:
    import statsmodels.formula.api as smf

    fixed, effects = formula.removesuffix(" | g)").split(" + (")
    return smf.mixedlm(fixed, table, groups="g", re_formula=effects).fit(reml=False).llf


def scipy(name: str, formula: str, table: pd.DataFrame) -> float:
    from scipy import optimize, stats

    k, n = table["k"].to_numpy(), table["n"].to_numpy()
    found = optimize.minimize(
        lambda x: -stats.betabinom.logpmf(k, n, *np.exp(x)).sum(), [0, 0], method="L-BFGS-B"
    )
    return -found.fun


def gpboost(name: str, formula: str, table: pd.DataFrame) -> float:
    import gpboost

    groups = table[[column for column in ("g", "h", "a") if column in table]]
    covariates = table.drop(columns=["y", *groups]).assign(one=1.0).to_numpy()
    likelihood = "bernoulli_logit" if is_binary(name) else "gaussian"
    # Its default for crossed effects is a stochastic approximation.
    model = gpboost.GPModel(
        group_data=groups.to_numpy(), likelihood=likelihood, matrix_inversion_method="cholesky"
    )
    model.fit(y=table["y"].to_numpy(), X=covariates)
    return -model.get_current_neg_log_likelihood()


def lme4(
    formula: str, table: pd.DataFrame, repeats: int = 1, refit: bool = False
) -> tuple[float, float]:
    """The seconds of one call as R measures them, and the log likelihood."""
    call = "refit(first, d[[all.vars(f)[1]]] + 1)" if refit else "lmer(f, d, REML = FALSE)"
    script = (
        "suppressMessages(library(lme4)); a <- commandArgs(TRUE); d <- read.csv(a[1]); f <- "
        "as.formula(a[2]);"
        "first <- lmer(Reaction ~ Days + (Days | Subject), sleepstudy, REML = FALSE); n <- "
        "as.integer(a[3]);"
        f"t <- system.time(for (i in 1:n) m <- {call})[3]; cat(t / n, format(logLik(m)[1], "
        "digits = 15))"
    )
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder) / "table.csv", index=False)
        done = subprocess.run(
            ["Rscript", "-e", script, path, formula, str(repeats)],
            capture_output=True,
            text=True,
            check=True,
        )
    seconds, likelihood = map(float, done.stdout.split())
    return seconds, likelihood


def ours_nuts(name: str, formula: str, table: pd.DataFrame) -> Any:
    import bayes_ladder as bl

    return bl.fit(spec_for(name, formula), table, 5, seed=1).bare_idata()["posterior"]


def bambi(name: str, formula: str, table: pd.DataFrame) -> Any:
    import bambi

    model = bambi.Model(formula, table, family="bernoulli" if is_binary(name) else "gaussian")
    return model.fit(
        inference_method="nutpie", chains=4, draws=1000, random_seed=1, progressbar=False
    )["posterior"]


def pymc(name: str, formula: str, table: pd.DataFrame) -> Any:
    import pymc as pm

    with pm.Model():
        mean = pm.Uniform("mean")
        concentration = pm.Deterministic("concentration", pm.math.exp(pm.Exponential("log_c", 1.5)))
        theta = pm.Beta("theta", mean * concentration, (1 - mean) * concentration, shape=len(table))
        pm.Binomial("k", table["n"].to_numpy(), theta, observed=table["k"].to_numpy())
        return pm.sample(
            1000,
            chains=4,
            nuts_sampler="nutpie",
            random_seed=1,
            progressbar=False,
            compute_convergence_checks=False,
        )["posterior"]
