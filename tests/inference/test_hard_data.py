"""Hard cases of degenerate data, uncertainty and prediction, each with neighbours."""

import numpy as np
import pandas as pd
import pytest
from independent import A, B, climb_to_top, counts, estimates
from pytest import approx
from scipy import special, stats

import bayes_ladder as bl

META = bl.normal_normal("y", "g", "se")
RATES = bl.beta_binomial("k", "n", "g")
EVENTS = bl.gamma_poisson("k", "n", "g")
LOGIT = bl.formula("k ~ 1 + (1 | g)", "binomial", trials="n")
LOG = bl.formula("k ~ 1 + (1 | g)", "poisson", exposure="n")
GROUPED = [bl.normal_normal("y", "g"), bl.formula("y ~ 1 + (1 | g)")]
TRIALS = np.array([15, 40, 90, 200])
NUMBERS = ["estimate", "lower", "upper"]


@pytest.mark.parametrize(
    ("spec", "rate", "route"),
    [(RATES, 0, "auto"), (RATES, 1, "auto"), (EVENTS, 0, "auto"), (RATES, 0, "quadrature"),
     (EVENTS, 0, "quadrature"), (LOGIT, 0, "auto"), (LOGIT, 1, "auto"), (LOG, 0, "laplace")],
)  # fmt: skip
def test_no_events_on_stair_3(spec, rate, route):
    fit = bl.fit(spec, counts(TRIALS * rate, TRIALS), 3, marginal=route)
    assert (fit.status, fit.log_evidence) == ("boundary", approx(0, abs=1e-8))
    assert "identif" in " ".join(fit.notes)
    groups = fit.groups()
    assert (groups.estimate == rate).all()
    assert ((groups.upper - groups.lower).between(1e-3, 0.3)).all()


@pytest.mark.parametrize(("spec", "rate"), [(RATES, 0), (RATES, 1)])
def test_no_events_on_the_other_stairs(spec, rate):
    ladder = bl.climb(spec, counts(TRIALS * rate, TRIALS), [1, 2, 4, 5], seed=1)
    assert (ladder[1].groups().estimate == rate).all() and ladder[1].status == "boundary"
    assert ladder[5].status == "converged"
    distance = (ladder[5].groups().estimate - rate).abs()
    assert (distance > 0).all() and (distance < 1 / TRIALS).all()
    assert distance.is_monotonic_decreasing


@pytest.mark.parametrize("route", ["conjugate", "quadrature"])
def test_one_event_has_an_interior_optimum(route):
    fit = bl.fit(RATES, counts([1, 0, 0, 0], TRIALS), 3, marginal=route)
    assert (fit.status, fit.log_evidence) == ("converged", approx(-3.551, abs=5e-4))


@pytest.mark.parametrize(
    ("k", "n"),
    [([1, 0, 0, 0], [5, 400, 900, 2000]), ([0, 1, 0, 0], TRIALS), ([0, 0, 0, 1], TRIALS),
     ([14, 40, 90, 200], TRIALS), ([2, 0, 0, 0, 0], [3, 1e5, 1e6, 1e4, 50]),
     ([500, 3, 0, 4, 0], [1000, 3, 4, 4, 3])],
)  # fmt: skip
@pytest.mark.parametrize("spec", [RATES, EVENTS], ids=["binomial", "poisson"])
def test_few_events_reach_the_highest_evidence(spec, k, n):
    k, n = np.array(k), np.array(n)

    def evidence(x):
        size = np.exp(min(x[1], 14))
        if spec is EVENTS:
            return stats.nbinom.logpmf(k, size, size / (size + np.exp(x[0]) * n)).sum()
        a, b = special.expit([x[0], -x[0]]) * size
        return stats.betabinom.logpmf(k, n, a, b).sum()

    rate = k.sum() / n.sum()
    pooled = stats.binom.logpmf(k, n, rate) if spec is RATES else stats.poisson.logpmf(k, n * rate)
    best = max(pooled.sum(), climb_to_top(evidence, [np.log(np.mean(k / n)), 0.5])[1])
    assert bl.fit(spec, counts(k, n), 3).log_evidence == approx(best, abs=1e-5)


SILENT = {
    "trials": (RATES, counts([1, 9, 20, 4, 0], [20, 30, 25, 40, 0])),
    "exposure": (EVENTS, counts([1, 9, 20, 4, 0], [2.0, 3, 2.5, 4, 0])),
    "error": (META, estimates([-3, 0, 1, 5, 99], [1, 1, 2, 1, np.inf])),
    "logit": (LOGIT, counts([1, 9, 20, 4, 0], [20, 30, 25, 40, 0])),
}


@pytest.mark.parametrize(
    ("case", "route"),
    [(case, route) for case in SILENT for route in ("auto", "quadrature")]
    + [("error", "gaussian"), ("error", "laplace")],
)
def test_a_group_without_information_gets_the_population(case, route):
    spec, table = SILENT[case]
    fit, without = (bl.fit(spec, rows, 3, marginal=route) for rows in (table, table[:4]))
    assert fit.log_evidence == approx(without.log_evidence, abs=1e-7)
    first, second = without.summary().estimate[[h.name for h in spec.hypers]]
    if spec is RATES:
        population = stats.beta(first * second, (1 - first) * second)
    elif spec is EVENTS:
        first, second = float(without.point["mean"]), float(without.point["shape"])
        population = stats.gamma(second, scale=first / second)
    else:
        population = stats.norm(first, second)
    ends = population.ppf([0.05, 0.95])
    silent = fit.groups(plug_in=True).iloc[-1]
    slack = 1e-4 if fit.route in ("conjugate", "gaussian") else 0.03
    assert [silent.lower, silent.upper] == approx(
        special.expit(ends) if spec is LOGIT else ends, rel=slack
    )
    assert np.isnan(silent.raw) and silent.shrinkage == approx(1, abs=1e-3)


@pytest.mark.parametrize("case", SILENT)
@pytest.mark.parametrize("stair", [1, 2, 4])
def test_a_group_without_information_changes_nothing_else(case, stair):
    spec, table = SILENT[case]
    fit, without = (bl.fit(spec, rows, stair) for rows in (table, table[:4]))
    assert fit.groups().estimate.to_numpy()[:4] == approx(
        without.groups().estimate.to_numpy(), abs=1e-6
    )
    assert np.isnan(fit.groups().estimate.iloc[-1]) == (stair == 1)


@pytest.mark.parametrize("spec", [META, bl.formula("y ~ 1 + (1 | g)", se="se")])
@pytest.mark.parametrize("error", [0.0, -1.0])
def test_exact_knowledge_is_refused_by_row(spec, error):
    table = A.assign(se=[1, 1, 1, error, 1]).set_axis([*"vwxyz"])
    for stair in range(1, 6):
        with pytest.raises(bl.DataError, match=r"'se'.*row y"):
            bl.fit(spec, table, stair)


SEPARATED = counts([0, 0, 0, 7, 9, 12], 25).assign(treated=[1, 1, 1, 0, 0, 0])
SEPARATIONS = {
    "none treated": (SEPARATED, "binomial"),
    "all treated": (SEPARATED.assign(k=25 - SEPARATED.k), "binomial"),
    "small units": (SEPARATED.assign(treated=SEPARATED.treated * 1e-6), "binomial"),
    "category": (SEPARATED.assign(treated=[*"yyynnn"]), "binomial"),
    "baseline": (SEPARATED.assign(treated=[*"aaabbb"]), "binomial"),
    "complete": (SEPARATED.assign(k=[0, 0, 0, 25, 25, 25], treated=[1, 2, 3, 4, 5, 6]), "binomial"),
    "counts": (SEPARATED, "poisson"),
}


def separated(family, text):
    return bl.formula(text, family, **{"trials" if family == "binomial" else "exposure": "n"})


@pytest.mark.parametrize("case", SEPARATIONS)
@pytest.mark.parametrize(
    ("text", "stair", "route"),
    [("k ~ treated", 1, "auto"), ("k ~ treated", 3, "auto"), ("k ~ treated + (1 | g)", 1, "auto"),
     ("k ~ treated + (1 | g)", 3, "quadrature"), ("k ~ treated + (1 | g)", 3, "laplace")],
)  # fmt: skip
def test_separation_names_the_covariate(case, text, stair, route):
    table, family = SEPARATIONS[case]
    try:
        fit = bl.fit(separated(family, text), table, stair, marginal=route)
    except bl.FitError as error:
        assert "treated" in str(error)
    else:
        assert "treated" in " ".join(fit.notes)
        assert not np.isfinite(fit.point["treated"]).any()


@pytest.mark.parametrize("stair", [2, 4, 5])
def test_priors_answer_separation(stair):
    fit = bl.fit(separated("binomial", "k ~ treated + (1 | g)"), SEPARATED, stair, seed=1)
    effect = fit.summary().loc["treated"]
    assert fit.status == "converged" and -15 < effect.lower < effect.estimate < effect.upper < 0


@pytest.mark.parametrize("spec", GROUPED, ids=["template", "formula"])
@pytest.mark.parametrize(
    ("table", "stair", "cause"),
    [(B[:0], stair, "no rows") for stair in (1, 3, 5)]
    + [(B[:4], 3, "one (group|level)"), (B[::4], 1, "sigma"), (B[::4], 3, "one row")],
)
def test_too_little_is_said_in_words(spec, table, stair, cause):
    with pytest.raises(bl.LadderError, match=f"(?i){cause}"):
        bl.fit(spec, table, stair)


@pytest.mark.parametrize("stair", [1, 3])
@pytest.mark.parametrize("reml", [False, True])
def test_collinear_covariates_are_named(stair, reml):
    table = B.assign(metres=np.arange(16.0) % 5)
    table["feet"] = table.metres / 0.3048 + 2
    with pytest.warns(UserWarning, match=r"dropped: 'feet' \(collinear with .*'metres'"):
        fit = bl.fit(bl.formula("y ~ metres + feet + (1 | g)", reml=reml), table, stair)
    without = bl.fit(bl.formula("y ~ metres + (1 | g)", reml=reml), table, stair)
    pd.testing.assert_frame_equal(fit.summary(), without.summary())


@pytest.mark.parametrize("route", ["auto", "gaussian", "none"])
def test_an_improper_posterior_is_refused(route):
    spec = bl.normal_normal("y", "g", "se", priors={"nu": bl.Flat(), "tau": bl.HalfFlat()})
    with pytest.raises(bl.LadderError, match=r"improper.*tau|tau.*improper"):
        bl.fit(spec, A[:2], 5, marginal=route, seed=1)


def test_a_flat_prior_on_the_concentration_is_always_improper():
    spec = bl.beta_binomial("k", "n", "g", priors={"concentration": bl.HalfFlat()})
    with pytest.raises(bl.LadderError, match="improper"):
        bl.fit(spec, counts([1, 9, 20, 4, 2, 17], 25), 5, seed=1)


def test_a_flat_prior_on_tau_is_proper_with_enough_groups():
    spec = bl.normal_normal("y", "g", "se", priors={"nu": bl.Flat(), "tau": bl.HalfFlat()})
    assert np.isfinite(bl.fit(spec, A[:3], 4).groups()[NUMBERS]).all(axis=None)


def test_levels_use_the_joint_covariance():
    fit = bl.fit(bl.formula("y ~ 1 + (1 | g)", reml=True), B, 3)
    assert fit.groups(plug_in=True).sd["a"] == approx(0.645, abs=1e-3)
    assert fit.groups(plug_in=True, kind="effect").sd["a"] > 6


def test_levels_of_unbalanced_groups_against_dense_algebra():
    table = B.drop([0, 1, 2, 5, 9, 10])
    fit = bl.fit(bl.formula("y ~ 1 + (1 | g)", reml=True), table, 3)
    design = np.c_[np.ones(len(table)), pd.get_dummies(table.g)]
    tau, sigma = float(fit.point["1|g_sigma"]), float(fit.point.sigma)
    covariance = np.linalg.inv(design.T @ design / sigma**2 + np.diag([0, 1, 1, 1, 1]) / tau**2)
    levels = np.c_[np.ones(4), np.eye(4)]
    found = fit.groups(plug_in=True)
    assert found.sd.to_numpy() == approx(np.sqrt(np.diag(levels @ covariance @ levels.T)))
    assert found.estimate.to_numpy() == approx(levels @ covariance @ design.T @ table.y / sigma**2)


@pytest.mark.parametrize("spec", [*GROUPED, bl.formula("y ~ 1 + (1 | g)", reml=True)])
@pytest.mark.parametrize("stair", [1, 2, 3, 4])
def test_predictions_include_group_effects(spec, stair):
    means = bl.fit(spec, B, stair).predict({"g": [*"dacb"]})["mean"]
    assert means.to_numpy() == approx([29.96, 0.04, 19.99, 10.01], abs=0.12)


@pytest.mark.parametrize(("mean", "sd"), [(-3, 1.5), (-8, 3), (2, 0.3)])
@pytest.mark.parametrize("route", ["quadrature", "laplace"])
@pytest.mark.filterwarnings("ignore::bayes_ladder.LadderWarning")
def test_an_unseen_group_is_not_the_average_group(mean, sd, route):
    spec = bl.formula(
        "k ~ 1 + (1 | g)", "binomial", "n", priors={"Intercept": mean, "1|g_sigma": sd}
    )
    table, new = counts([1, 4, 0], 30), {"g": [77, 78, 77], "n": [10, 10, 10]}
    found = bl.fit(spec, table, 3, marginal=route, seed=1).predict(new, target="mean")
    expected = 0.0966 if mean == -3 else stats.norm(mean, sd).expect(special.expit)
    assert found["mean"].to_numpy() == approx(expected, rel=2e-3)
    ends = special.expit(stats.norm(mean, sd).ppf([0.05, 0.95]))
    assert found[["lower", "upper"]].to_numpy()[0] == approx(ends, rel=0.01)
    assert found.iloc[0].equals(found.iloc[2])
    assert found.equals(bl.fit(spec, table, 3, marginal=route, seed=1).predict(new, target="mean"))


def test_an_unseen_group_of_counts_has_the_lognormal_mean():
    spec = bl.formula("k ~ 1 + (1 | g)", "poisson", priors={"Intercept": 1, "1|g_sigma": 1.2})
    found = bl.fit(spec, counts([1, 4, 0], 1), 3).predict({"g": [77]})
    assert found["mean"].item() == approx(np.exp(1 + 1.2**2 / 2), rel=1e-4)


@pytest.mark.parametrize("stair", [3, 4, 5])
def test_scoring_needs_no_refit(stair, tmp_path):
    spec = bl.beta_binomial("k", "n", "g", priors={"mean": 0.1, "concentration": 40})
    fit = bl.fit(spec, counts([2, 5], 30), stair, seed=1)
    bl.save(fit, tmp_path / "fit.nc")

    def rows(k, n):
        return {"g": [9], "k": [k], "n": [n]}

    exact = stats.beta(7, 43)
    for start in (fit, bl.load(tmp_path / "fit.nc")):
        for new in (
            bl.update(start, rows(3, 10)),
            bl.update(bl.update(start, rows(1, 4)), rows(2, 6)),
        ):
            found = new.groups().loc[9, NUMBERS].to_numpy()
            assert found == approx([exact.mean(), *exact.ppf([0.05, 0.95])], rel=1e-5)


def test_lopsided_losses_point_the_right_way():
    spec = bl.gamma_poisson("k", "n", "g", priors={"mean": 1, "shape": 2})
    fit, exact = bl.fit(spec, counts([1, 0], [2, 1]), 3, seed=1), stats.gamma(3, scale=1 / 4)

    def best(loss):
        return bl.estimate(fit, "theta", loss).estimate.iloc[0]

    assert best(bl.loss.quantile(0.9)) == approx(exact.ppf(0.9), rel=0.01)
    assert best(bl.loss.absolute()) == approx(exact.median(), rel=0.01)
    # −log E[exp(−aθ)] / a: a positive `a` makes too high a guess the dearer mistake.
    assert best(bl.loss.linex(2)) == approx(3 * np.log1p(2 / 4) / 2, rel=0.01)
    assert best(bl.loss.linex(-1)) == approx(-3 * np.log1p(-1 / 4), rel=0.01)
    shortfall = best(lambda theta, d: np.where(theta > d, 9 * (theta - d), d - theta))
    assert shortfall == approx(exact.ppf(0.9), rel=0.03)


@pytest.mark.parametrize("groups", [300, 60_000])
def test_a_ridge_is_refused_at_any_size(groups):
    rng, g = np.random.default_rng(0), np.repeat(range(groups), 3)
    table = {"g": g, "h": g + 10**6, "y": rng.normal(size=groups)[g] + rng.normal(size=g.size)}
    with pytest.raises(bl.FitError, match=r"cannot separate '1\|g_sigma', '1\|h_sigma'"):
        bl.fit(bl.formula("y ~ (1 | g) + (1 | h)"), table, 3)


def test_no_budget_hides_a_ridge(monkeypatch):
    """With two times, a covariance of three entries cannot hold four variances."""
    monkeypatch.setattr("bayes_ladder.budgets.CHEAP_EVALUATION", 0)
    rng, (g, t) = np.random.default_rng(0), np.divmod(range(400), 2)
    y = rng.normal(size=200)[g] + t * rng.normal(size=200)[g] + rng.normal(size=400)
    with pytest.raises(bl.FitError, match="cannot separate"):
        bl.fit(bl.formula("y ~ t + (t | g)"), {"g": g, "t": t, "y": y}, 3)
