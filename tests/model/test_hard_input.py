"""Hard cases of input, each with neighbours of the same kind."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from independent import B, counts
from pytest import approx
from scipy import special

import bayes_ladder as bl

RATES = bl.beta_binomial("k", "n", "g")
EVENTS = bl.gamma_poisson("k", "n", "g")
LOGIT = bl.formula("k ~ 1 + (1 | g)", "binomial", trials="n")
LOG = bl.formula("k ~ 1 + (1 | g)", "poisson", exposure="n")
NORMAL = [bl.normal_normal("y", "g"), bl.formula("y ~ 1 + (1 | g)")]
UNEVEN = B.drop([1, 6, 7]).reset_index(drop=True)


@pytest.mark.parametrize("spec", [RATES, EVENTS, LOGIT, LOG])
@pytest.mark.parametrize("value", [0.9, 2.7, -1, 3.000001, np.inf])
def test_a_bad_count_is_named(spec, value):
    table = counts([1, 2, value], 10).set_axis([10, 20, 30])
    with pytest.raises(bl.DataError) as caught:
        bl.fit(spec, table, 3)
    assert all(part in str(caught.value) for part in ("'k'", "row 30", str(value)))


@pytest.mark.parametrize("spec", [RATES, LOGIT])
@pytest.mark.parametrize(
    ("k", "n", "shown"), [(11, 10, "11"), (1, 2.5, "2.5"), (0, -2, "-2"), (1, 0, "1")]
)
def test_impossible_trials_are_named(spec, k, n, shown):
    with pytest.raises(bl.DataError, match=f"row 2.*{shown}|{shown}.*row 2"):
        bl.fit(spec, counts([1, 2, k], [10, 10, n]), 1)


@pytest.mark.parametrize("spec", [EVENTS, LOG])
def test_events_without_exposure_are_refused(spec):
    with pytest.raises(bl.DataError, match="row 2"):
        bl.fit(spec, counts([1, 2, 3], [10, 10, 0]), 3)


@pytest.mark.parametrize("spec", [RATES, EVENTS, LOGIT, LOG])
@pytest.mark.parametrize(
    ("k", "n"),
    [([3.0, 1.0], [9.0, 8.0]), ([True, False], [True, True]), ([10**9, 2 * 10**9], [3 * 10**9] * 2),
     (np.int8([100, 90]), np.int8([127, 120])), (np.uint8([200, 9]), np.uint8([255, 250])),
     (pd.array([3, 1], "Int16"), np.float32([9, 8]))],
)  # fmt: skip
def test_counts_of_every_type(spec, k, n):
    table = counts(k, n).iloc[[0, 0, 1, 0, 1, 1]].assign(g=[*"aaabbb"])
    sums = table.astype({"k": float, "n": float}).groupby("g").sum()
    found = bl.fit(spec, table, 1).groups().estimate
    assert found.to_numpy() == approx((sums.k / sums.n).to_numpy(), rel=1e-6)
    assert bl.fit(spec, table, 4).status == "converged"


@pytest.mark.parametrize("spec", NORMAL)
@pytest.mark.parametrize(
    ("column", "dtype", "gap"),
    [("y", float, np.nan), ("y", object, None), ("y", "Float64", pd.NA), ("g", object, None),
     ("g", object, np.nan), ("g", "string", pd.NA), ("g", "category", np.nan)],
)  # fmt: skip
def test_missing_values_leave_their_rows_out(spec, column, dtype, gap):
    table = B.astype({column: dtype})
    table.loc[[1, 6, 7], column] = gap
    with pytest.warns(bl.LadderWarning) as caught:
        fit = bl.fit(spec, table, 3)
    assert (
        len(caught) == 1
        and f"'{column}'" in str(caught[0].message)
        and "3" in str(caught[0].message)
    )
    assert str(caught[0].message) in " ".join(repr(fit).split())
    expected = bl.fit(spec, UNEVEN, 3)
    assert fit.log_evidence == approx(expected.log_evidence)
    assert fit.groups().to_numpy() == approx(expected.groups().to_numpy())


def test_each_observed_has_its_own_mask():
    theta = bl.Param("theta", bl.Flat(), by="g")
    spec = bl.Spec(*(bl.Observed(name, bl.Normal(theta, 1)) for name in "uv"))
    table = {"g": [*"aabb"], "u": [1, np.nan, 5, 7], "v": [2, 6, np.nan, np.nan]}
    with pytest.warns(bl.LadderWarning):
        assert bl.fit(spec, table, 1).point.theta.values == approx([3, 6])


@pytest.mark.parametrize("spec", NORMAL)
@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_infinite_responses_are_refused(spec, value):
    with pytest.raises(bl.DataError, match="row 5"):
        bl.fit(spec, B.assign(y=B.y.mask(B.index == 5, value)), 3)


LABELS = {
    "integers": [30, -2, 10, 9],
    "large integers": [2**62 + 1, 2**62, 2**53 + 1, 2**53],
    "floats": [0.5, -1.0, 1e-9, 2.0],
    "dates": list(pd.to_datetime(["2024-03-01", "2021-01-01", "2030-07-04", "1969-12-31"])),
    "scripts": ["東京", "Αθήνα", "القاهرة", "Київ"],
    "lookalikes": ["1", "01", "1.0", " 1"],
    "words for nothing": ["NA", "nan", "None", "null"],
}


@pytest.mark.parametrize("spec", NORMAL)
@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("categorical", [False, True])
def test_results_follow_the_labels(spec, kind, categorical):
    labels, base = LABELS[kind], bl.fit(spec, UNEVEN, 3)
    table = UNEVEN.assign(g=UNEVEN.g.map(dict(zip("abcd", labels)))).sample(frac=1, random_state=1)
    table.index = np.arange(len(table)) % 3
    if categorical:
        unused = labels[0] + (
            pd.Timedelta(days=1)
            if kind == "dates"
            else labels[0] // 2
            if "integers" in kind
            else labels[0] * 2
        )
        table["g"] = pd.Categorical(table.g, [labels[2], unused, labels[0], labels[3], labels[1]])
    fit = bl.refit(base, table)
    expected = base.groups().estimate.to_numpy()
    assert len(fit.groups()) == 4
    assert fit.groups().estimate.loc[labels].to_numpy() == approx(expected, abs=1e-6)
    assert fit.predict({"g": labels}, plug_in=True)["mean"].to_numpy() == approx(expected, abs=1e-6)
    name = spec.params[0].name
    assert fit.point[name].sel(g=labels).values == approx(base.point[name].values, abs=1e-6)


@pytest.mark.parametrize(
    ("y", "g"),
    [("net-rev ($)", "site/id"), ("theta", "chain"), ("draw", "theta"), ("sigma", "draw"),
     ("a::b", "__import__('os')")],
)  # fmt: skip
@pytest.mark.parametrize("form", ["template", "formula"])
def test_names_are_not_code(y, g, form, tmp_path):
    import matplotlib

    matplotlib.use("Agg")
    import arviz as az
    import matplotlib.pyplot as plt

    table = B.rename(columns={"y": y, "g": g})
    before = table.copy()
    spec = bl.normal_normal(y, g) if form == "template" else bl.formula(f"`{y}` ~ 1 + (1 | `{g}`)")
    fit = bl.fit(spec, table, 3, seed=1, draws=50)
    assert fit.groups().estimate.to_numpy() == approx([0.05, 10.02, 19.98, 29.95], abs=0.01)
    assert fit.groups().index.name == g
    assert len(az.summary(fit.idata, kind="stats")) == 7
    if form == "template":
        az.plot_forest(fit.idata)
        plt.close("all")
    bl.save(fit, tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bl.load(tmp_path / "fit.nc").groups(), fit.groups())
    pd.testing.assert_frame_equal(table, before)


@pytest.mark.parametrize("typed", ["Customer", " CUSTOMER ", "customer"])
def test_a_unique_match_of_a_column_is_accepted(typed):
    fit = bl.fit(bl.normal_normal("y", typed), B.rename(columns={"g": "customer"}), 1)
    assert fit.groups().estimate.tolist() == approx([0, 10, 20, 30])


def test_other_mistyped_columns_list_the_nearest():
    table = B.rename(columns={"g": "customer"})
    with pytest.raises(bl.DataError, match="'customer'"):
        bl.fit(bl.normal_normal("y", "custmer"), table, 1)
    with pytest.raises(bl.DataError, match=r"(?=.*'customer')(?=.*'CUSTOMER')"):
        bl.fit(bl.normal_normal("y", "Customer"), table.assign(CUSTOMER=1), 1)


@pytest.mark.parametrize("stair", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("together", "apart"),
    [(RATES, bl.beta_binomial("k", by="g")), (LOGIT, bl.formula("k ~ 1 + (1 | g)", "bernoulli"))],
)
def test_counts_equal_their_rows(stair, together, apart):
    k, n = np.array([2, 5, 11]), np.array([9, 12, 14])
    rows = {
        "g": np.repeat(range(3), n),
        "k": np.concatenate([np.arange(b) < a for a, b in zip(k, n)]),
    }
    first, second = bl.fit(together, counts(k, n), stair), bl.fit(apart, rows, stair)
    columns = ["raw", "estimate", "sd", "lower", "upper", "shrinkage"]
    assert first.groups()[columns].to_numpy() == approx(
        second.groups()[columns].to_numpy(), abs=2e-3
    )
    assert first.groups().estimate.to_numpy() == approx(
        second.groups().estimate.to_numpy(), abs=1e-6
    )
    name = "log_likelihood" if stair < 3 else "log_evidence"
    assert getattr(first, name) - getattr(second, name) == approx(np.log(special.comb(n, k)).sum())


@pytest.mark.parametrize(
    ("spec", "stair"),
    [(NORMAL[0], 3), (bl.formula("y ~ x + (1 | g)"), 3), (bl.formula("y ~ x + (1 | g)"), 1)],
)
def test_memory_follows_rows_plus_groups(spec, stair):
    rng = np.random.default_rng(0)
    g = np.arange(400_000) % 50_000
    x, effects = rng.normal(size=len(g)), rng.normal(0, 2, 50_000)
    table = pd.DataFrame({"g": g, "x": x, "y": effects[g] + rng.normal(size=len(g))})
    bl.fit(spec, table[table.g < 20], stair)  # imports and compiling are not measured
    tracemalloc.start()
    try:
        fit = bl.fit(spec, table, stair)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert float(fit.point.sigma) == approx(1 if stair == 3 else (7 / 8) ** 0.5, rel=0.01)
    assert peak < 1000 * (400_000 + 50_000)
