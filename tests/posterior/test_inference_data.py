"""`fit.idata` is ready for ArviZ and for netCDF."""

import datetime as dt
from decimal import Decimal
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pytensor.tensor as pt
import pytest
import xarray as xr
from independent import A
from numpy.testing import assert_allclose
from scipy import linalg, stats

import bayes_ladder as bl
from bayes_ladder import budgets
from bayes_ladder.expressions.tree import node
from bayes_ladder.latents.latent import Precision
from bayes_ladder.latents.linked import Structure
from bayes_ladder.posterior import density_groups

META = bl.normal_normal("y", "g", "se", priors={"nu": bl.Normal(0, 5), "tau": bl.HalfNormal(2)})
DENSITIES = {"log_likelihood", "log_prior"}
STATS = {"lp", "tree_depth", "acceptance_rate", "diverging", "energy", "reached_max_treedepth"}
FEW = {"seed": 1, "draws": 20, "chains": 2}


def test_log_densities_against_scipy():
    tree = bl.fit(META, A, 5, seed=1).idata
    nu, tau, theta = (tree.posterior[name].values for name in ("nu", "tau", "theta"))
    assert_allclose(tree.log_likelihood["y"], stats.norm.logpdf(A.y, theta, A.se))
    assert_allclose(tree.log_prior["nu"], stats.norm.logpdf(nu, 0, 5))
    assert_allclose(tree.log_prior["tau"], stats.halfnorm.logpdf(tau, 0, 2))
    expected = stats.norm.logpdf(theta, nu[..., None], tau[..., None])
    assert_allclose(tree.log_prior["theta"], expected)
    assert len(az.psense_summary(tree, var_names=["tau"])) == 1
    assert set(tree.sample_stats.data_vars) >= STATS
    assert not tree.sample_stats["reached_max_treedepth"].any()
    assert 0.6 < tree.sample_stats["acceptance_rate"].mean() < 1


def test_correlated_effects_add_up_to_a_bivariate_normal(data):
    table = data("sleepstudy").assign(Days=lambda rows: rows.Days - 4.5)
    spec = bl.formula("Reaction ~ Days + (Days | Subject)", priors={"Subject_corr": bl.LKJCorr(3)})
    tree = bl.fit(spec, table, 4, **FEW).idata.isel(chain=0, draw=0)
    draw, names = tree.posterior, ["1|Subject", "Days|Subject"]
    spreads, matrix = [float(draw[f"{name}_sigma"]) for name in names], draw["Subject_corr"].values
    law = stats.multivariate_normal(cov=matrix * np.outer(spreads, spreads))
    expected = law.logpdf(np.column_stack([draw[name] for name in names]))
    assert_allclose(sum(tree.log_prior[name] for name in names), expected)
    assert_allclose(tree.log_prior["Subject_corr"], stats.beta.logpdf(matrix[0, 1], 3, 3, -1, 2))


def test_a_prior_that_passes_arrays_through_apply():
    first = bl.Param("first", bl.Normal(0, 1), shape=2)
    second = bl.Param("second", bl.Normal(bl.apply(pt.cumsum, first), 2), shape=2)
    spec = bl.Spec(bl.Observed("y", bl.Normal(second @ np.ones(2), 1)))
    tree = bl.fit(spec, A, 2, **FEW).idata
    expected = stats.norm.logpdf(
        tree.posterior["second"], tree.posterior["first"].values.cumsum(2), 2
    )
    assert_allclose(tree.log_prior["second"], expected.sum(axis=2))


@node
class Neighbouring(Structure):
    """Levels in a line, each correlated 0.5 with the next."""

    args: tuple = ()

    def precision(self, levels):
        matrix = np.linalg.inv(linalg.toeplitz(0.5 ** np.arange(len(levels))))
        rows, columns = np.nonzero(np.tril(matrix).round(9))
        share = np.full(len(rows), np.linalg.slogdet(matrix)[1] / len(rows))
        data = {"entry": matrix[rows, columns], "share": share}
        return Precision(rows, columns, bl.col("entry"), bl.col("share"), data)


def test_linked_levels_have_one_joint_density():
    theta = bl.Param("theta", bl.Normal(1, 2), "g", structure=Neighbouring())
    tree = bl.fit(bl.Spec(bl.Observed("y", bl.Normal(theta, 1))), A, 3, **FEW).idata
    law = stats.multivariate_normal(np.ones(5), 4 * linalg.toeplitz(0.5 ** np.arange(5)))
    assert_allclose(tree.log_prior["theta"], law.logpdf(tree.posterior["theta"].values))


def test_each_stair_has_the_priors_that_it_uses():
    ladder = bl.climb(META, A, [1, 2, 3, 4], **FEW)
    found = [set(fit.idata.children.get("log_prior", ())) for fit in ladder.values()]
    assert found == [set(), {"theta"}, {"theta"}, {"nu", "tau", "theta"}]


def test_beyond_the_budget_it_says_what_to_do(monkeypatch):
    whole = bl.fit(META, A, 4, **FEW).idata
    assert "omitted" not in whole.attrs
    monkeypatch.setattr(budgets, "DENSITY_VALUES", 40 * len(A))
    assert set(bl.fit(META, A, 4, **FEW).idata.children) & DENSITIES == {"log_likelihood"}
    monkeypatch.setattr(budgets, "DENSITY_VALUES", 40 * len(A) - 1)
    fit = bl.fit(META, A, 4, **FEW)
    assert not set(fit.idata.children) & DENSITIES
    assert "bl.predictive(fit, posterior=False)" in fit.idata.attrs["omitted"]
    xr.testing.assert_identical(fit.idata.posterior, whole.posterior)
    xr.testing.assert_identical(bl.predictive(fit, posterior=False), whole)


def test_a_reduced_table_has_no_rows_to_score():
    tree = bl.fit(META, pl.LazyFrame(A.to_dict("list")), 4, **FEW).idata
    assert set(tree.children) & DENSITIES == {"log_prior"} and "in memory" in tree.attrs["omitted"]


def test_log_densities_are_neither_saved_nor_made_unasked(tmp_path, monkeypatch):
    fit = bl.fit(META, A, 5, seed=1)
    with monkeypatch.context() as patch:
        patch.delattr(density_groups, "affordable_groups")
        assert repr(fit) and bl.check(fit).ok
        bl.save(fit, tmp_path / "before.nc")
    assert set(fit.idata.children) >= DENSITIES
    bl.save(fit, tmp_path / "after.nc")
    for name in ("before.nc", "after.nc"):
        assert not set(az.from_netcdf(tmp_path / name).children) & DENSITIES
    xr.testing.assert_identical(bl.load(tmp_path / "after.nc").idata, fit.idata)


def test_files_of_format_1_get_arviz_names():
    loaded = bl.load(Path(__file__).parents[1] / "data" / "format_1.nc")
    assert set(loaded[5].idata.sample_stats.data_vars) >= STATS


LABELS = {
    "slashes": ["a/b", "/", "c", "é\0", "d\\e"],
    "mixed": [1, "a", 2.5, "b/c", 7],
    "dates": [dt.date(2020, 1, day) for day in range(1, 6)],
    "zoned": pd.date_range("2020-01-01", periods=5, tz="Europe/Oslo"),
    "periods": pd.period_range("2020-01", periods=5, freq="M"),
    "durations": pd.to_timedelta(range(5), "D"),
    "intervals": pd.cut(range(5), 5),
    "tuples": [(1, letter) for letter in "abcde"],
    "decimals": [Decimal(n) / 4 for n in range(5)],
    "bytes": [bytes([200 + n]) for n in range(5)],
}


@pytest.mark.parametrize("kind", LABELS)
def test_any_label_goes_to_netcdf(kind, tmp_path):
    labels = pd.Series(LABELS[kind], dtype=object if isinstance(LABELS[kind], list) else None)
    spec = bl.normal_normal("y/x", "a/b", "se", priors={"nu": 0, "tau": bl.HalfNormal(1)})
    fit = bl.fit(spec, {"y/x": A.y, "se": A.se, "a/b": labels}, 4, **FEW)
    for at, tree in enumerate([fit.idata, bl.predictive(fit, prior=True, rows=2)]):
        tree.to_netcdf(tmp_path / f"{at}.nc")
        back = az.from_netcdf(tmp_path / f"{at}.nc")
        xr.testing.assert_equal(back.posterior["theta"], tree.posterior["theta"])
        assert back.log_prior.indexes["a_b"].nunique() == 5
