import arviz as az
import matplotlib as mpl
import numpy as np
import pytest
import xarray as xr
from scipy import special, stats

import bayes_ladder as bl
from bayes_ladder import budgets

ADDED = {"prior", "prior_predictive", "posterior_predictive", "log_likelihood"}


@pytest.fixture(scope="module")
def fit(data):
    spec = bl.formula("Reaction ~ Days + (Days | Subject)")
    return bl.fit(spec, data("sleepstudy"), 4, seed=1, draws=400, chains=2)


def test_groups_come_on_request_and_leave_the_fit_alone(fit):
    assert set(bl.predictive(fit).children) & ADDED == {"posterior_predictive", "log_likelihood"}
    tree = bl.predictive(fit, prior=True, posterior=False, log_likelihood=False)
    assert set(tree.children) & ADDED == {"prior", "prior_predictive"}
    assert set(tree.prior.data_vars) == set(tree.posterior.data_vars)
    tree.posterior["sigma"].values[:] = 0
    assert set(fit.idata.children) & ADDED == {"log_likelihood"}
    assert fit.idata.posterior["sigma"].min() > 0
    first, again, other = (bl.predictive(fit, seed=s).posterior_predictive for s in (1, 1, 2))
    xr.testing.assert_identical(first, again)
    assert not first.equals(other)


def test_rows_match_the_same_posterior_draws(fit, data):
    table, tree = data("sleepstudy"), bl.predictive(fit)
    draws = tree.posterior.to_dataset().sel(Subject=xr.DataArray(table.Subject.values))
    days = xr.DataArray(table.Days.values)
    mean = draws["Intercept"] + draws["1|Subject"] + (draws["Days"] + draws["Days|Subject"]) * days
    law = stats.norm(mean.values, draws["sigma"].values[..., None])
    np.testing.assert_allclose(tree.log_likelihood["Reaction"], law.logpdf(table.Reaction.values))
    shares = law.cdf(tree.posterior_predictive["Reaction"].values)
    assert stats.kstest(shares.ravel(), "uniform").pvalue > 1e-3


def test_loo_matches_exact_leave_one_out():
    y = np.random.default_rng(0).poisson(4, 30)
    spec = bl.gamma_poisson("y", priors={"mean": 2, "shape": 3})
    tree = bl.predictive(bl.fit(spec, {"y": y}, 5, seed=1), prior=True)
    exact = stats.nbinom.logpmf(y, 3 + y.sum() - y, 30.5 / 31.5).sum()
    assert az.loo(tree).elpd == pytest.approx(exact, abs=0.1)
    assert tree.prior_predictive["y"].dtype == np.int64
    assert (tree.prior_predictive["y"] == 0).mean() == pytest.approx(0.6**3, abs=0.01)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_compares_and_plots(fit, data):
    mpl.use("Agg")
    import matplotlib.pyplot as plt

    plain = bl.fit(bl.formula("Reaction ~ Days + (1 | Subject)"), data("sleepstudy"), 4, seed=1)
    trees = {"intercepts": bl.predictive(plain), "slopes": bl.predictive(fit, prior=True)}
    assert az.compare(trees).index.tolist() == ["slopes", "intercepts"]
    for group in ("prior_predictive", "posterior_predictive"):
        plots = az.plot_ppc_dist(trees["slopes"], group=group, num_samples=5, backend="matplotlib")
        assert plots.viz["figure"].item().axes[0].lines
    plt.close("all")


@pytest.mark.parametrize("stair", [1, 2, 3])
def test_counts_keep_their_constants_on_every_stair(stair):
    table = {"g": list("aabbc"), "k": [1, 4, 0, 9, 5], "n": [9, 12, 0, 14, 20]}
    spec = bl.formula("k ~ 1 + (1 | g)", "binomial", trials="n")
    tree = bl.predictive(bl.fit(spec, table, stair, seed=1, draws=20))
    draws = tree.posterior
    p = special.expit(draws["Intercept"] + draws["1|g"].sel(g=list("aabc"))).values
    expected = stats.binom.logpmf([1, 4, 9, 5], [9, 12, 14, 20], p)
    np.testing.assert_allclose(tree.log_likelihood["k"], expected)
    assert tree.observed_data["k"].dims == tree.log_likelihood["k"].dims[2:]


def test_refusals(fit, data, monkeypatch):
    reml = bl.fit(bl.formula("Yield ~ (1 | Batch)", reml=True), data("dyestuff"), 3)
    with pytest.raises(bl.SpecError, match="'Intercept' from an improper prior"):
        bl.predictive(reml, prior=True)
    monkeypatch.setattr(budgets, "MOST_VALUES", 800 * 300)
    bl.predictive(fit, posterior=False)
    with pytest.raises(bl.FitError, match="fewer"):
        bl.predictive(fit)


@pytest.mark.parametrize(
    ("wanted", "positions"),
    [
        (3, [0, 60, 120]),
        (slice(5, 8), [5, 6, 7]),
        ([170, 2, -1], [170, 2, 179]),
        (np.arange(180) % 100 == 1, [1, 101]),
        ({"Reaction": [4]}, [4]),
    ],
)
def test_a_subset_is_part_of_the_whole(fit, wanted, positions):
    tree = bl.predictive(fit, prior=True, rows=wanted, draws=[300, 7])
    part = {"draw": [300, 7], "Reaction_row": positions}
    for name in ("posterior", "log_likelihood", "log_prior", "observed_data"):
        whole = fit.idata[name].to_dataset().isel(part, missing_dims="ignore")
        for variable in whole:
            np.testing.assert_allclose(tree[name][variable], whole[variable], rtol=1e-12)
    assert tree.posterior_predictive["Reaction_row"].values.tolist() == positions
    assert tree.log_likelihood["draw"].values.tolist() == [300, 7]
    assert tree.prior_predictive["Reaction"].shape == (1, 4, len(positions))


def test_a_subset_gets_under_the_limit(fit, monkeypatch):
    monkeypatch.setattr(budgets, "MOST_VALUES", 5000)
    assert bl.predictive(fit, draws=4).posterior["draw"].values.tolist() == [0, 100, 200, 300]


@pytest.mark.parametrize("rows", [0, [], [180], [1, 1], [0.5], "all", [True], True, {"y": [1]}])
def test_a_bad_subset_is_refused(fit, rows):
    with pytest.raises(bl.SpecError, match="`rows`"):
        bl.predictive(fit, rows=rows)
