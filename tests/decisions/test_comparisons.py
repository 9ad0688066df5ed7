import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayes_ladder as bl

RATES = {"g": ["b", "a", "c"], "k": [10, 1, 0], "n": [40, 10, 0]}
FIXED = bl.beta_binomial("k", "n", "g", priors={"mean": 0.2, "concentration": 10})
LAWS = {"a": stats.beta(3, 17), "b": stats.beta(12, 38), "c": stats.beta(2, 8)}


@pytest.fixture(scope="module")
def slopes(data):
    return bl.fit(bl.formula("Reaction ~ Days + (Days | Subject)"), data("sleepstudy"), 3, seed=1)


def test_exceeds_numbers():
    fit = bl.fit(FIXED, RATES, 3)
    assert bl.exceeds(fit, "theta", 0.3).to_dict() == pytest.approx(
        {label: law.sf(0.3) for label, law in LAWS.items()}
    )
    limits = {"c": 0.5, "a": 0.1, "b": 0.9}
    assert bl.exceeds(fit, "theta", limits).to_dict() == pytest.approx(
        {label: LAWS[label].sf(limit) for label, limit in limits.items()}, rel=1e-9, abs=0
    )
    assert bl.exceeds(fit, "theta", -1).tolist() == [1, 1, 1]


def test_exceeds_a_variable_is_joint():
    y, se = np.array([3.0, -1, 0.5, 9]), np.array([1.0, 2, 4, 3])
    spec = bl.normal_normal("y", "g", "se", priors={"nu": bl.Normal(0, 5), "tau": 2})
    # The exact joint normal of (nu, theta).
    prior = 25 + np.diag([0, 4, 4, 4, 4.0])
    covariance = np.linalg.inv(np.linalg.inv(prior) + np.diag([0, *se**-2]))
    gaps = np.hstack([-np.ones((4, 1)), np.eye(4)])
    mean = gaps @ covariance @ [0, *y / se**2]
    expected = stats.norm.cdf(mean / np.sqrt(np.diag(gaps @ covariance @ gaps.T)))
    for route in ("conjugate", "gaussian"):
        fit = bl.fit(spec, {"g": range(4), "y": y, "se": se}, 4, marginal=route)
        np.testing.assert_allclose(bl.exceeds(fit, "theta", "nu"), expected, atol=1e-5)
        np.testing.assert_allclose(bl.exceeds(fit, "theta", 0, kind="effect"), expected, atol=1e-5)
        difference = np.array([0, 1, 0, 0, -1.0])
        law = stats.norm(mean[0] - mean[3], np.sqrt(difference @ covariance @ difference))
        found = bl.contrast(fit, "theta", 0, 3)
        assert found.estimate == pytest.approx(law.mean(), abs=1e-5)
        assert abs(found.p_positive - law.sf(0)) < 1e-5 + 4 * found.get("mcse", 0)
        assert found.upper == pytest.approx(law.ppf(0.95), abs=0.1 if "mcse" in found else 1e-4)


def test_exceeds_the_mean_rate_matches_joint_draws(data):
    fit = bl.fit(bl.beta_binomial("incidence", "size", "herd"), data("cbpp"), 4, seed=1, draws=5000)
    draws = fit.idata.posterior
    expected = (draws["theta"] > draws["mean"]).mean(["chain", "draw"])
    np.testing.assert_allclose(bl.exceeds(fit, "theta", "mean"), expected, atol=0.012)


def test_exceeds_in_formulas(data, slopes):
    above = bl.exceeds(slopes, "Days|Subject", "Days")
    np.testing.assert_allclose(above, bl.exceeds(slopes, "Days|Subject", 0, kind="effect"))
    assert above["s309"] < 0.01 < 0.99 < above["s337"]
    assert bl.exceeds(slopes, "Days", slopes.summary().upper["Days"]).item() == pytest.approx(
        0.05, abs=1e-5
    )
    spec = bl.formula("incidence ~ 1 + (1 | herd)", "binomial", trials="size")
    herds = bl.fit(spec, data("cbpp"), 3)
    found = bl.exceeds(herds, "1|herd", herds.groups().upper)
    assert found.attrs["mcse"] < 0.01
    np.testing.assert_allclose(found, 0.05, atol=0.01)
    for fit, name in ((herds, "1|herd"), (slopes, "1|Subject")):
        with pytest.raises(bl.SpecError, match="kind='effect'"):
            bl.exceeds(fit, name, "Intercept")


@pytest.mark.parametrize(("a", "b"), [("a", "b"), ("b", "a"), ("c", "a")])
def test_contrast_of_rates_matches_integration(a, b):
    found = bl.contrast(bl.fit(FIXED, RATES, 3), "theta", a, b, prob=0.8)

    def above(gap):
        return integrate.quad(lambda x: LAWS[b].pdf(x) * LAWS[a].sf(x + gap), 0, 1)[0]

    assert list(found.index) == ["estimate", "sd", "lower", "upper", "p_positive"]
    assert found.estimate == pytest.approx(LAWS[a].mean() - LAWS[b].mean())
    assert found.sd == pytest.approx(np.hypot(LAWS[a].std(), LAWS[b].std()))
    assert [above(found.lower), above(found.upper), above(0)] == pytest.approx(
        [0.9, 0.1, found.p_positive], abs=1e-6
    )


def test_contrast_keeps_its_width_under_complete_pooling():
    table = {"g": range(8), "k": [10] * 7 + [12], "n": [50] * 8}
    fit = bl.fit(bl.beta_binomial("k", "n", "g"), table, 3, seed=1, draws=5000)
    found, theta = bl.contrast(fit, "theta", 7, 0), fit.idata.posterior["theta"].values
    gap = theta[..., 7] - theta[..., 0]
    assert fit.status == "boundary"
    assert found.estimate == pytest.approx(0, abs=1e-12)
    assert found.p_positive == pytest.approx((gap > 0).mean(), abs=0.012)
    assert found.upper == pytest.approx(np.quantile(gap, 0.95), rel=0.05)


def test_bad_requests(slopes):
    fit = bl.fit(FIXED, RATES, 3)
    for call, message in [
        (lambda: bl.exceeds(fit, "theta", np.nan), "NaN"),
        (lambda: bl.exceeds(fit, "theta", None), "A threshold is"),
        (lambda: bl.exceeds(fit, "theta", [0.1, 0.2]), "A threshold is"),
        (lambda: bl.exceeds(fit, "theta", {"a": 0.1}), "no value for 'b', 'c'"),
        (lambda: bl.exceeds(fit, "theta", "average"), "no variable"),
        (lambda: bl.exceeds(slopes, "Days", "Days|Subject"), "more than one value"),
        (lambda: bl.exceeds("fit", "theta", 0), "takes a Fit"),
        (lambda: bl.contrast(fit, "theta", "a", "z"), "no group 'z'"),
        (lambda: bl.contrast(fit, "theta", "a", "a"), "two different"),
        (lambda: bl.contrast(fit, "theta", "a", "b", prob=90), "between 0 and 1"),
        (lambda: bl.contrast(bl.fit(FIXED, RATES, 1), "theta", "a", "c"), "knows nothing"),
    ]:
        with pytest.raises(bl.SpecError, match=message):
            call()


def test_compare_matches_lme4(data, slopes):
    shuffled = data("sleepstudy").sample(frac=1, random_state=0).reset_index(drop=True)
    plain = bl.fit(bl.formula("Reaction ~ Days + (1 | Subject)"), shuffled, 3)
    found = bl.compare(plain, slopes, names=["intercepts", "slopes"])
    # lme4's anova() of the two sleepstudy models.
    assert found.parameters.tolist() == [4, 6]
    assert found.aic.tolist() == pytest.approx([1802.1, 1763.9], abs=0.05)
    assert found.bic.tolist() == pytest.approx([1814.9, 1783.1], abs=0.06)
    assert found.delta_aic["slopes"] == 0


def test_compare_refuses_what_is_not_comparable(data, slopes):
    table = data("sleepstudy")

    def fit(text, rows=table, stair=3, **options):
        return bl.fit(bl.formula(text, **options), rows, stair)

    text = "Reaction ~ Days + (1 | Subject)"
    changed = table.assign(Reaction=table.Reaction + (table.index == 5))
    for other in (fit(text, table[1:]), fit(text, changed), fit("log(Reaction) ~ (1 | Subject)")):
        with pytest.raises(bl.DataError, match="different rows"):
            bl.compare(slopes, other)
    reml = fit(text, reml=True)
    rescaled = fit(text, table.assign(Days=table.Days * 24), reml=True)
    for other in (slopes, fit("Reaction ~ (1 | Subject)", reml=True), rescaled):
        with pytest.raises(bl.SpecError, match="REML"):
            bl.compare(reml, other)
    richer = fit("Reaction ~ Days + (Days | Subject)", reml=True)
    assert bl.compare(reml, richer).aic[1] == pytest.approx(1755.628, abs=1e-3)
    with pytest.raises(bl.SpecError, match="stair 3"):
        bl.compare(slopes, fit(text, stair=4))
    assert isinstance(bl.compare(slopes), pd.DataFrame)


def test_compare_tells_apart_labels_that_python_hashes_alike():
    spec, rows = bl.normal_normal("y", "g", "se"), {"y": [1.0, 9, 20, 4, 30], "se": [2.0] * 5}
    groups = ([-1, -1, -2, -2, 5], [-1, -2, -1, -2, 5], ["-1", "-1", "-2", "-2", "5"])
    first, regrouped, as_text = (bl.fit(spec, rows | {"g": g}, 3) for g in groups)
    bl.compare(first, as_text)
    with pytest.raises(bl.DataError, match="different rows"):
        bl.compare(first, regrouped)
