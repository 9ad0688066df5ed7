"""Formulas, and penalised regression against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import linear_model

import bayes_ladder as bl

RNG = np.random.default_rng(5)
FRAME = pd.DataFrame(
    {
        "x": RNG.uniform(1, 5, 90),
        "z": RNG.normal(size=90),
        "a": RNG.choice(["v", "u", "w"], 90),
        "b": RNG.choice(["m", "n"], 90),
        "g": RNG.integers(0, 9, 90),
    }
)
FRAME["y"] = FRAME.x + (FRAME.a == "v") + RNG.normal(size=9)[FRAME.g] + RNG.normal(size=90)
FRAME["net rev ($)"] = FRAME.z


def regression(rows, columns, prior, sigma):
    rng = np.random.default_rng(rows + columns)
    x = rng.normal(size=(rows, columns)) + 0.7 * rng.normal(size=(rows, 1))
    y = x[:, :4] @ [2, -1, 0.5, 1] + 2 * rng.normal(size=rows)
    names = [f"x{k}" for k in range(columns)]
    beta = bl.Param("beta", prior, shape=columns)
    spec = bl.Spec(bl.Observed("y", bl.Normal(bl.col(names) @ beta, sigma)))
    return spec, pd.DataFrame(x, columns=names).assign(y=y), x, y


def test_stair_1_is_least_squares():
    spec, table, x, y = regression(50, 6, bl.Normal(0, 1), bl.Hyper("sigma", bl.HalfNormal(5)))
    fit, peer = bl.fit(spec, table, 1), linear_model.LinearRegression(fit_intercept=False).fit(x, y)
    squares = np.square(y - peer.predict(x)).sum()
    np.testing.assert_allclose(fit.point.beta, peer.coef_, atol=1e-9)
    assert float(fit.point.sigma) == pytest.approx(np.sqrt(squares / 50))
    rows = fit.summary().drop("sigma")
    unit = np.diag(np.linalg.inv(x.T @ x))
    np.testing.assert_allclose(rows.sd, np.sqrt(squares / 50 * unit), rtol=1e-5)
    reach = np.sqrt(squares * unit * np.expm1(stats.norm.ppf(0.95) ** 2 / 50))
    np.testing.assert_allclose(rows.upper - rows.estimate, reach, rtol=1e-4)
    assert list(rows.index) == [f"beta[x{k}]" for k in range(6)]


@pytest.mark.parametrize(("rows", "columns"), [(50, 6), (30, 80)])
def test_stair_2_is_ridge_or_the_lasso(rows, columns):
    spec, table, x, y = regression(rows, columns, bl.Normal(0, 0.5), 2)
    ridge = linear_model.Ridge(2**2 / 0.5**2, fit_intercept=False).fit(x, y)
    np.testing.assert_allclose(bl.fit(spec, table, 2).point.beta, ridge.coef_, atol=1e-9)
    for scale in (0.2, 2.0):
        spec, table, x, y = regression(rows, columns, bl.Laplace(0, scale), 2)
        lasso = linear_model.Lasso(
            2**2 / scale / rows, fit_intercept=False, tol=1e-14, max_iter=10**6
        ).fit(x, y)
        fit = bl.fit(spec, table, 2)
        np.testing.assert_allclose(fit.point.beta, lasso.coef_, atol=1e-7)
        np.testing.assert_array_equal(fit.point.beta == 0, lasso.coef_ == 0)
        assert fit.status == "converged"
        assert (lasso.coef_ == 0).any() or scale == 2


@pytest.mark.parametrize(("rows", "columns"), [(50, 6), (60, 70), (20, 100)])
def test_stair_3_picks_the_ridge_penalty_by_evidence(rows, columns):
    tau, sigma = bl.Hyper("tau", bl.HalfNormal(1)), bl.Hyper("sigma", bl.HalfNormal(5))
    spec, table, x, y = regression(rows, columns, bl.Normal(0, tau), sigma)
    flat = dict.fromkeys(("alpha_1", "alpha_2", "lambda_1", "lambda_2"), 1e-12)
    peer = linear_model.BayesianRidge(fit_intercept=False, tol=1e-12, max_iter=20_000, **flat).fit(
        x, y
    )
    fit = bl.fit(spec, table, 3)
    assert fit.route == "gaussian"
    assert float(fit.point.tau) == pytest.approx(peer.lambda_**-0.5, rel=1e-4)
    if columns == 100:  # the evidence is highest with no noise, which the peer only approaches
        assert (fit.status, float(fit.point.sigma)) == ("boundary", 0)
        assert peer.alpha_**-0.5 < 0.01
        at_zero = stats.multivariate_normal(cov=float(fit.point.tau) ** 2 * x @ x.T).logpdf(y)
        assert fit.log_evidence == pytest.approx(at_zero, abs=1e-5)
    else:
        assert float(fit.point.sigma) == pytest.approx(peer.alpha_**-0.5, rel=1e-4)
    np.testing.assert_allclose(fit.point.beta, peer.coef_, atol=1e-4)
    assert np.isfinite(fit.summary().upper).all()


def test_with_more_columns_than_rows_least_squares_has_no_answer():
    spec, table, *_ = regression(20, 30, bl.Normal(0, 1), bl.Hyper("sigma", bl.HalfNormal(5)))
    with pytest.raises(bl.FitError, match="shrink to 0"):
        bl.fit(spec, table, 1)


X, Z = FRAME.x.to_numpy(), FRAME.z.to_numpy()
V, W, N = (FRAME.a == "v") * 1.0, (FRAME.a == "w") * 1.0, (FRAME.b == "n") * 1.0
U, ONE = 1 - V - W, np.ones(90)
POLY = np.linalg.qr(np.vander(X - X.mean(), 3, increasing=True))


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("x + a", {"Intercept": ONE, "x": X, "a[v]": V, "a[w]": W}),
        ("0 + a + b", {"a[u]": U, "a[v]": V, "a[w]": W, "b[n]": N}),
        ("x * b - 1", {"x": X, "b[m]": 1 - N, "b[n]": N, "x:b[n]": X * N}),
        ("b / x", {"Intercept": ONE, "b[n]": N, "b:x[m]": X * (1 - N), "b:x[n]": X * N}),
        (
            "a * b",
            {
                "Intercept": ONE,
                "a[v]": V,
                "a[w]": W,
                "b[n]": N,
                "a:b[v, n]": V * N,
                "a:b[w, n]": W * N,
            },
        ),
        ("(x + z)^2 - z", {"Intercept": ONE, "x": X, "x:z": X * Z}),
        (
            "log(x) + I(z^2) + np.sqrt(x)",
            {"Intercept": ONE, "log(x)": np.log(X), "I(z^2)": Z**2, "np.sqrt(x)": X**0.5},
        ),
        (
            "scale(x) + center(z)",
            {
                "Intercept": ONE,
                "scale(x)": (X - X.mean()) / X.std(ddof=1),
                "center(z)": Z - Z.mean(),
            },
        ),
        (
            "poly(x, 2)",
            {
                "Intercept": ONE,
                **{f"poly(x, 2)[{k}]": POLY[0][:, k] * np.sign(POLY[1][k, k]) for k in (1, 2)},
            },
        ),
        ("`net rev ($)`", {"Intercept": ONE, "net rev ($)": Z}),
        ("C(g)", {"Intercept": ONE, **{f"C(g)[{k}]": (FRAME.g == k) * 1.0 for k in range(1, 9)}}),
    ],
)
def test_terms_are_coded_as_in_r_and_again_when_predicting(text, columns):
    fit, design = (
        bl.fit(bl.formula(f"y ~ {text}"), FRAME, 3),
        np.column_stack(list(columns.values())),
    )
    expected = np.linalg.lstsq(design, FRAME.y)[0]
    estimates = fit.summary().estimate.drop("sigma")
    assert list(estimates.index) == list(columns)
    np.testing.assert_allclose(estimates, expected, atol=1e-7)
    np.testing.assert_allclose(fit.predict(FRAME[:2], plug_in=True)["mean"], design[:2] @ expected)


def test_an_ordered_column_sets_the_baseline():
    table = FRAME.assign(a=pd.Categorical(FRAME.a, ["w", "v", "u"], ordered=True))
    assert list(bl.fit(bl.formula("y ~ a"), table, 1).summary().index[1:3]) == ["a[v]", "a[u]"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("(x | g)", {"1|g", "x|g", "1|g_sigma", "x|g_sigma", "g_corr"}),
        ("(x || g)", {"1|g", "x|g", "1|g_sigma", "x|g_sigma"}),
        ("(0 + x | g)", {"x|g", "x|g_sigma"}),
        ("(1 | g) + (0 + x | g)", {"1|g", "x|g", "1|g_sigma", "x|g_sigma"}),
        ("(1 | g/b)", {"1|g", "1|g:b", "1|g_sigma", "1|g:b_sigma"}),
        ("(0 + a | g)", {"a|g", "a|g_sigma", "g_corr"}),
    ],
)
def test_group_terms_have_bambis_names(text, names):
    fit = bl.fit(bl.formula(f"y ~ x + {text}"), FRAME, 4)
    assert set(fit.point) == names | {"Intercept", "x", "sigma"}
    for name in (name for name in names if "_" not in name):
        groups = fit.groups(name)
        assert ((groups.lower < groups.estimate) & (groups.estimate < groups.upper)).all()


def test_offsets_exposures_and_counts_can_be_written_either_way(data):
    def evidence(text, table, family, **options):
        return bl.fit(bl.formula(text, family, **options), table, 3).log_evidence

    ships, cbpp = data("ships").assign(t=lambda d: np.log(d.service)), data("cbpp")
    expected = evidence("incidents ~ (1 | type)", ships, "poisson", exposure="service")
    assert evidence("incidents ~ (1 | type)", ships, "poisson", offset="t") == pytest.approx(
        expected
    )
    assert evidence(
        "incidents ~ offset(log(service)) + (1 | type)", ships, "poisson"
    ) == pytest.approx(expected)
    assert evidence(
        "cbind(incidence, size - incidence) ~ period + (1 | herd)", cbpp, "binomial"
    ) == pytest.approx(-91.98336903731)


def test_a_binary_response_may_be_numbers_booleans_or_two_labels():
    high = FRAME.y > 3
    fits = [
        bl.fit(bl.formula("r ~ x + (1 | g)", "bernoulli"), FRAME.assign(r=r), 3)
        for r in (high, high * 1, np.where(high, "yes", "no"))
    ]
    assert len({round(float(fit.point.x), 7) for fit in fits}) == 1
    assert float(fits[0].point.x) > 0
    assert "'yes' counts as success" in " ".join(fits[2].notes)
    with pytest.raises(bl.DataError, match="exactly two labels"):
        bl.fit(bl.formula("a ~ x", "bernoulli"), FRAME, 3)


def test_stair_1_gives_the_coefficients_all_that_they_can_explain():
    fit = bl.fit(bl.formula("y ~ x + (1 | g) + (1 | a)"), FRAME, 1)
    fixed, groups = (
        np.column_stack([ONE, X]),
        np.hstack([np.eye(9)[FRAME.g], np.column_stack([U, V, W])]),
    )
    rest = np.eye(90) - fixed @ np.linalg.pinv(fixed)
    effects = np.linalg.pinv(rest @ groups, rcond=1e-10) @ FRAME.y
    np.testing.assert_allclose(np.append(fit.point["1|g"], fit.point["1|a"]), effects, atol=1e-6)
    np.testing.assert_allclose(
        [fit.point.Intercept, fit.point.x],
        np.linalg.pinv(fixed) @ (FRAME.y - groups @ effects),
        atol=1e-6,
    )


def test_levels_are_each_subjects_own_line(data):
    table = data("sleepstudy")
    fit = bl.fit(bl.formula("Reaction ~ Days + (Days | Subject)", reml=True), table, 3)
    own = table.groupby("Subject").apply(lambda rows: np.polyfit(rows.Days, rows.Reaction, 1)[0])
    slopes, heights = fit.groups("Days|Subject"), fit.groups("1|Subject")
    np.testing.assert_allclose(slopes.raw, own, atol=1e-6)
    np.testing.assert_allclose(heights.raw, table.groupby("Subject").Reaction.mean())
    # lme4's coef() and its standard errors of the fixed effects.
    assert slopes.estimate["s308"] == pytest.approx(19.666, abs=1e-3)
    np.testing.assert_allclose(
        fit.summary(plug_in=True).sd[["Intercept", "Days"]], [6.825, 1.546], atol=1e-3
    )
    effects = fit.groups("Days|Subject", kind="effect")
    np.testing.assert_allclose(slopes.estimate - effects.estimate, float(fit.point.Days))
    with pytest.raises(bl.SpecError, match=r"'1\|Subject', 'Days\|Subject'"):
        fit.groups()


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("y ~ x + (1 | g", bl.SpecError, r"Expected '\)'.*character 15"),
        ("y ~ x + 1 | g", bl.SpecError, r"group terms go in brackets.*character 11"),
        ("y ~ x^2", bl.SpecError, r"I\(x\^2\)"),
        ("y ~ __import__('os')", bl.SpecError, r"cannot be used here.*character 5"),
        ("y ~ x.sum()", bl.SpecError, "cannot be used here"),
        ("y ~ x:(1 | g)", bl.SpecError, "character"),
        ("y ~ (1 | g) + (x | g)", bl.SpecError, "twice"),
        ("y ~ " + "(" * 40 + "x" + ")" * 40, bl.SpecError, "30 deep"),
        ("y ~ " + "*".join("abcdefghijklmnop"), bl.SpecError, "2,000 terms"),
        ("y ~ " + "x + " * 6000 + "x", bl.SpecError, "limit is 20,000"),
        ("y ~ x + one", bl.DataError, "'one' has one level"),
        ("y ~ x + (1 | one)", bl.FitError, "only one level"),
        ("y ~ x + (1 | row)", bl.FitError, "cannot separate 'sigma'"),
        (
            "y ~ x + (1 | g) + (1 | twin)",
            bl.FitError,
            r"cannot separate '1\|g_sigma', '1\|twin_sigma'",
        ),
        ("y ~ log(z)", bl.DataError, r"log\(z\) is nan in row \d+ \(where z is -"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_bad_formulas_name_the_cause(text, error, message):
    with pytest.raises(error, match=message):
        bl.fit(bl.formula(text), FRAME.assign(one="k", row=range(90), twin=FRAME.g), 3)


def test_an_unseen_category_of_a_covariate_is_named():
    fit = bl.fit(bl.formula("y ~ a + (1 | g)"), FRAME, 3)
    with pytest.raises(bl.DataError, match=r"'a' has the category 'zz' in row 1"):
        fit.predict({"a": ["u", "zz"], "g": [1, 2]})
