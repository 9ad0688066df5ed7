"""Predictions and updates, against SciPy's closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats

import bayes_ladder as bl

LEVELS = [0.001, 0.3, 0.999]
COLUMNS = ["q0.001", "q0.3", "q0.999"]
COUNTS = pd.DataFrame({"g": list("abc"), "k": [0, 3, 40], "n": [5, 10, 200]})
NEW = pd.DataFrame({"g": ["b", "c", "unseen", "a"], "n": [30, 1000, 70, 1]}, index=list("wxyz"))


@pytest.mark.parametrize("marginal", ["conjugate", "quadrature"])
def test_counts_follow_the_posterior_predictive(marginal):
    k, n = np.array([[3], [40], [0], [0]]), np.array([[10], [200], [0], [5]])
    trials, slack = NEW.n.to_numpy()[:, None], 0 if marginal == "conjugate" else 0.011
    binomial = bl.beta_binomial("k", "n", "g", priors={"mean": 0.1, "concentration": 40})
    found = bl.fit(binomial, COUNTS, 3, marginal).predict(NEW, quantiles=LEVELS)
    assert list(found.index) == list("wxyz")
    np.testing.assert_allclose(
        found[COLUMNS], stats.betabinom.ppf(LEVELS, trials, 4 + k, 36 + n - k), rtol=slack
    )
    np.testing.assert_allclose(found["mean"], ((4 + k) / (40 + n))[:, 0], rtol=1e-9 + slack / 10)
    poisson = bl.gamma_poisson("k", "n", "g", priors={"mean": 0.2, "shape": 3})
    fit = bl.fit(poisson, COUNTS, 3, marginal)
    expected = stats.nbinom.ppf(LEVELS, 3 + k, (15 + n) / (15 + n + trials))
    np.testing.assert_allclose(
        fit.predict(NEW, quantiles=LEVELS)[COLUMNS], expected, rtol=slack, atol=bool(slack)
    )
    means = fit.predict(NEW, target="mean")[["lower", "upper"]]
    np.testing.assert_allclose(
        means, trials * stats.gamma.ppf([0.05, 0.95], 3 + k) / (15 + n), rtol=1e-9 + slack
    )


def test_billions_of_trials_are_predicted_too():
    fit = bl.fit(
        bl.beta_binomial("k", "n", "g", priors={"mean": 0.1, "concentration": 40}), COUNTS, 3
    )
    found = fit.predict({"g": ["b"], "n": [3e9]})
    np.testing.assert_allclose(
        found[["lower", "upper"]].iloc[0] / 3e9, stats.beta.ppf([0.05, 0.95], 7, 43), rtol=1e-6
    )


def test_far_quantiles_of_a_new_study_average_over_eta(data):
    table = data("eight_schools")
    fit = bl.fit(
        bl.normal_normal("y", "school", "se", priors={"nu": bl.Flat(), "tau": bl.HalfNormal(10)}),
        table,
        4,
    )
    tau = np.linspace(0, 70, 4001)[:, None]
    weights = 1 / (table.se.to_numpy() ** 2 + tau**2)
    precision = weights.sum(axis=1)
    centre = weights @ table.y / precision
    mass = np.sqrt(weights.prod(axis=1) / precision) * stats.norm.pdf(tau[:, 0], 0, 10)
    mass *= np.exp(-(weights * (table.y.to_numpy() - centre[:, None]) ** 2).sum(axis=1) / 2)

    def quantile(q, noise):
        sd = np.sqrt(1 / precision + tau[:, 0] ** 2 + noise**2)
        return optimize.brentq(
            lambda x: np.trapezoid(mass * stats.norm.cdf(x, centre, sd)) / np.trapezoid(mass) - q,
            -200,
            200,
        )

    study = fit.predict({"school": ["new"], "se": [9]}, quantiles=LEVELS)
    np.testing.assert_allclose(study[COLUMNS].iloc[0], [quantile(q, 9) for q in LEVELS], atol=0.05)
    truth = fit.predict({"school": ["new"]}, target="mean", quantiles=LEVELS)
    np.testing.assert_allclose(truth[COLUMNS].iloc[0], [quantile(q, 0) for q in LEVELS], atol=0.1)


def test_plug_in_holds_everything_at_the_point(data):
    fit = bl.fit(bl.formula("Reaction ~ Days + (Days | Subject)"), data("sleepstudy"), 3)
    point, rows = fit.point, {"Days": [7, 7], "Subject": ["s308", "new"]}
    line, spreads = (
        np.array([1, 7]),
        np.array([point["1|Subject_sigma"], point["Days|Subject_sigma"]]),
    )
    average = line @ [point.Intercept, point.Days]
    own = average + line @ [
        point[name].sel(Subject="s308") for name in ("1|Subject", "Days|Subject")
    ]
    between = (line * spreads) @ point.Subject_corr.values @ (line * spreads)
    found = fit.predict(rows, plug_in=True)
    np.testing.assert_allclose(found["mean"], [own, average])
    sds = np.sqrt(float(point.sigma) ** 2 + np.array([0, between]))
    np.testing.assert_allclose(found.upper - found["mean"], stats.norm.ppf(0.95) * sds, rtol=0.01)


def test_an_unseen_groups_mean_integrates_its_effect(data):
    fit = bl.fit(bl.formula("y ~ lbase + (1 | subject)", "poisson"), data("epil"), 3)
    point = {name: float(fit.point[name]) for name in ("Intercept", "lbase", "1|subject_sigma")}
    found = fit.predict({"lbase": [0.5], "subject": ["new"]}, plug_in=True)["mean"][0]
    assert found == pytest.approx(
        np.exp(point["Intercept"] + point["lbase"] / 2 + point["1|subject_sigma"] ** 2 / 2)
    )
    spec = bl.formula(
        "k ~ (1 | g)", "binomial", trials="n", priors={"Intercept": -3, "1|g_sigma": 1.5}
    )
    expected = integrate.quad(lambda z: special.expit(-3 + 1.5 * z) * stats.norm.pdf(z), -12, 12)[0]
    assert bl.fit(spec, COUNTS, 4).predict({"g": ["new"]}, target="mean")["mean"][
        0
    ] == pytest.approx(expected)


def test_rows_that_cannot_be_predicted_are_marked_or_refused():
    spec = bl.beta_binomial("k", "n", "g")
    with pytest.warns(bl.LadderWarning, match="1 in 'n'"):
        found = bl.fit(spec, COUNTS, 4).predict(NEW.assign(n=[3, np.nan, 3, 3]))
    assert found.isna().all(axis=1).tolist() == [False, True, False, False]
    with pytest.raises(bl.SpecError, match=r"row y was not fitted"):
        bl.fit(spec, COUNTS, 1).predict(NEW)
    with pytest.raises(bl.DataError, match=r"'n' is 2\.5 in row w"):
        bl.fit(spec, COUNTS, 4).predict(NEW.assign(n=2.5))


def test_several_observed_columns_share_a_param():
    table = pd.DataFrame(
        {"g": list("aabbcc"), "u": [1, 2, 4, 5, np.nan, np.nan], "v": [3, 3, 9, 11, -2, 0.0]}
    )
    theta = bl.Param("theta", bl.Normal(0, 10), by="g")
    spec = bl.Spec(bl.Observed("u", bl.Normal(theta, 1)), bl.Observed("v", bl.Normal(2 * theta, 2)))
    with pytest.warns(bl.LadderWarning, match="2 in 'u'"):
        fit = bl.fit(spec, table, 3)
    expected = np.array([3 + 3, 9 + 10, -1]) / np.array([4.01, 4.01, 2.01])
    np.testing.assert_allclose(fit.groups().estimate, expected)
    assert fit.groups().n.tolist() == [4, 4, 2]
    with pytest.raises(bl.SpecError, match="observed=: 'u', 'v'"):
        fit.predict(table)
    np.testing.assert_allclose(
        fit.predict({"g": list("abc")}, observed="v")["mean"], 2 * expected, atol=0.002
    )


@pytest.mark.parametrize("stair", [1, 2, 3, 4, 5])
@pytest.mark.parametrize(
    "spec",
    [
        bl.beta_binomial("incidence", "size", "herd"),
        bl.formula("incidence ~ size + (1 | herd)", reml=True),
    ],
    ids=["conjugate", "gaussian"],
)
def test_two_batches_equal_one_and_leave_the_ungrouped_alone(data, spec, stair):
    table = data("cbpp")
    fit = bl.fit(spec, table[:40], stair, seed=1, chains=2)
    once, twice = bl.update(fit, table[40:]), bl.update(bl.update(fit, table[48:]), table[40:48])
    pd.testing.assert_frame_equal(once.groups(), twice.groups(), rtol=1e-6)
    assert len(once.groups()) == 15 > len(fit.groups())
    # On stair 5 the frozen coefficients are 2,000 draws, whose 5% points scatter by 0.05 sd.
    np.testing.assert_allclose(
        once.summary(), fit.summary(), atol=0.2 * fit.summary().sd.max() if stair == 5 else 1e-6
    )
    if stair < 5:  # whose means are of thinned draws
        for name in fit.point:
            before = (
                fit.point[name]
                if not fit.point[name].ndim
                else fit.point[name].sel(herd=["h1", "h2"])
            )
            np.testing.assert_allclose(once.point[name].sel(before.coords), before, atol=1e-6)


def test_an_update_is_the_posterior_given_the_frozen_eta(data):
    fit = bl.fit(bl.beta_binomial("incidence", "size", "herd"), data("cbpp"), 3)
    mean, concentration = float(fit.point["mean"]), float(fit.point.concentration)
    row = (
        bl.update(fit, {"herd": ["new"], "incidence": [9], "size": [10]})
        .groups(plug_in=True)
        .loc["new"]
    )
    law = stats.beta(mean * concentration + 9, (1 - mean) * concentration + 1)
    assert row[["estimate", "lower", "upper"]].tolist() == pytest.approx(
        [law.mean(), *law.ppf([0.05, 0.95])]
    )
    with pytest.raises(bl.DataError, match="is 11 in row 0"):
        bl.update(fit, {"herd": ["new"], "incidence": [11], "size": [10]})
