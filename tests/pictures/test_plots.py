"""Each picture draws the right numbers, at any size and with any labels."""

import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats

import bayes_ladder as bl
from bayes_ladder.models import batting, eight_schools, ships, sleepstudy

LABELS = [r"$\notmath$", "東京", "_hidden", "a\nb", "x" * 200]
CURVES = pd.DataFrame({
    "estimator": ["ml"] * 3 + [r"_$\mine$"] * 3,
    "at": [2, 0, 1] * 2,
    "value": [1.0, 1.1, 1.2, 0.9, 0.3, 0.6],
    "se": 0.05,
})  # fmt: skip
PICTURES = {
    "stairs": lambda ladder, **more: bl.plot.stairs(ladder, **more),
    "shrinkage": lambda ladder, **more: bl.plot.shrinkage(ladder[3], **more),
    "group": lambda ladder, **more: bl.plot.group(ladder[3], **more),
    "evidence": lambda ladder, **more: bl.plot.evidence(ladder, **more),
    "ranks": lambda ladder, **more: bl.plot.ranks(ladder[3], best="low", **more),
    "draws": lambda ladder, **more: bl.plot.draws(ladder[5], **more),
    "trace": lambda ladder, **more: bl.plot.trace(ladder[5], r"$\theta{$", **more),
    "risk": lambda ladder, **more: bl.plot.risk(CURVES, **more),
}


def line(figure, label):
    lines = [each for each in figure.axes[0].lines if each.get_label().startswith(label)]
    return np.asarray(lines[0].get_xydata()).T


def row_names(figure):
    return [text.get_text().split("\n")[0] for text in figure.axes[0].get_yticklabels()]


@pytest.fixture(scope="module")
def awkward():
    spread = bl.Hyper(r"$\tau{$", bl.HalfNormal(sigma=10))
    theta = bl.Param(
        r"$\theta{$", bl.Normal(mu=bl.Hyper("nu", bl.Normal(0, 20)), sigma=spread), "g"
    )
    spec = bl.Spec(bl.Observed("y", bl.Normal(mu=theta, sigma=2)))
    return bl.climb(spec, {"g": LABELS, "y": [1.0, 9, -4, 15, 6]}, seed=1)


@pytest.fixture(scope="module")
def schools():
    return bl.climb(eight_schools.spec, eight_schools.table(), seed=1)


@pytest.fixture(scope="module")
def sleep():
    return bl.climb(sleepstudy.spec, sleepstudy.table(), stairs=(1, 3, 5), seed=1)


@pytest.fixture(scope="module")
def crowd():
    rng, count = np.random.default_rng(0), 50_000
    n = np.rint(rng.lognormal(1.5, 1, count)).astype(int)
    table = {"g": np.arange(count), "n": n, "k": rng.binomial(n, rng.beta(4, 16, count))}
    return bl.climb(bl.beta_binomial("k", "n", "g"), table, stairs=(1, 3), seed=1)


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("picture", PICTURES)
def test_labels_stay_text_and_no_setting_changes(awkward, picture):
    before = dict(matplotlib.rcParams.copy().items())
    assert PICTURES[picture](awkward)._repr_png_().startswith(b"\x89PNG")
    own = Figure()
    left, right = own.subplots(1, 2)
    assert PICTURES[picture](awkward, ax=right) is own
    own.savefig(io.BytesIO())
    assert right.has_data() and not left.has_data()
    assert dict(matplotlib.rcParams.copy().items()) == before


@pytest.mark.parametrize("picture", ["stairs", "shrinkage", "group", "evidence", "ranks"])
def test_fifty_thousand_groups_make_a_picture_of_ordinary_size(crowd, picture):
    figure = PICTURES[picture](crowd)
    figure.savefig(image := io.BytesIO(), format="svg")
    assert image.tell() < 500_000 and figure.get_figheight() < 8
    assert len({text.get_text() for text in figure.findobj(Text)}) < 60


def test_stairs_puts_each_estimate_beside_its_label(schools):
    figure = bl.plot.stairs(schools, labels=["G", "A", "C"])
    assert row_names(figure) == ["G", "A", "C"]
    x, y = line(figure, "1 ML")
    assert list(x) == pytest.approx([18, 28, -3]) and list(np.rint(y)) == [0, 1, 2]
    first = figure.axes[0].collections[0].get_segments()[1][:, 0]
    assert first == pytest.approx(stats.norm(28, 15).interval(0.9), abs=1e-3)


def test_stairs_chooses_groups_from_the_smallest_to_the_largest(crowd):
    sizes = crowd[3].groups()["n"]
    shown = sizes[[int(name) for name in row_names(bl.plot.stairs(crowd))]]
    assert shown.is_monotonic_increasing and shown.nunique() >= 8
    assert (shown.min(), shown.max()) == (sizes.min(), sizes.max())


def test_shrinkage_shows_every_group_at_its_size(crowd):
    groups, (raw, _, pooled, _) = crowd[3].groups(), bl.plot.shrinkage(crowd[3]).axes[0].lines
    np.testing.assert_array_equal(np.rint(raw.get_xdata()), groups["n"])
    np.testing.assert_array_equal(raw.get_ydata(), groups["raw"])
    np.testing.assert_array_equal(pooled.get_ydata(), groups["estimate"])


def assert_curve(figure, label, density):
    x, height = line(figure, label)
    np.testing.assert_allclose(height, density(x) / density(x).max(), atol=2e-3)


def test_group_matches_the_beta_binomial():
    figure = bl.plot.group(bl.fit(batting.spec, batting.table(), "map"), "Roberto Clemente")
    assert_curve(figure, "prior", stats.beta(52, 148).pdf)
    assert_curve(figure, "likelihood", lambda p: stats.binom.pmf(18, 45, p))
    assert_curve(figure, "posterior", stats.beta(52 + 18, 148 + 27).pdf)


def test_group_changes_the_density_to_the_scale_of_the_level():
    spec = bl.formula("incidents ~ (1 | type)", "poisson", exposure="months")
    fit, own = bl.fit(spec, ships.table(), "ml2"), ships.table().query("type == 'E'").sum()
    figure = bl.plot.group(fit, "E")
    centre, spread = fit.summary()["estimate"][["Intercept", "1|type_sigma"]]
    assert_curve(figure, "prior", stats.lognorm(spread, scale=np.exp(centre)).pdf)
    assert_curve(figure, "likelihood", lambda r: stats.poisson.pmf(own.incidents, r * own.months))


def test_group_conditions_on_correlated_effects(sleep):
    x, height = line(bl.plot.group(sleep[3], "s308", "days|subject"), "posterior")
    assert x[height.argmax()] == pytest.approx(19.543, abs=0.05)  # lme4's coef(), by ML


def test_group_shows_complete_pooling_as_a_spike_and_a_rate_of_zero(schools):
    spikes = bl.plot.group(schools[3], "A").axes[0].collections
    assert [spike.get_label() for spike in spikes] == ["prior", "posterior"]
    fit = bl.fit(bl.beta_binomial("k", "n", "g"), {"g": [1, 2], "k": [0, 3], "n": [9, 9]}, "ml")
    assert_curve(bl.plot.group(fit, 1), "likelihood", lambda p: (1 - p) ** 9)


def test_evidence_is_the_profile(schools):
    figure, table = bl.plot.evidence(schools), eight_schools.table()
    tau, heights = line(figure, "profile")
    sd, y = np.hypot(tau[:, None], table["se"].to_numpy()), table["effect"].to_numpy()
    nu = (y / sd**2).sum(axis=1) / (sd**-2).sum(axis=1)
    expected = stats.norm.logpdf(y, nu[:, None], sd).sum(axis=1)
    np.testing.assert_allclose(heights, expected - expected.max(), atol=1e-6)
    assert list(line(figure, "3 ML-II").ravel()) == [0, 0]
    assert line(figure, "5 full")[0, 0] == pytest.approx(float(schools[5].point["tau"]))


def test_evidence_peaks_at_stair_3_among_several_spreads(sleep):
    spread, heights = line(bl.plot.evidence(sleep, "days|subject_sigma"), "profile")
    assert np.isfinite(heights).all()
    assert spread[heights.argmax()] == pytest.approx(5.717, abs=1e-3)  # lme4, by ML


@pytest.mark.parametrize("origin", [0, 2000, 1.7e6])
def test_evidence_profiles_the_spread_that_the_summary_reports(origin):
    rng = np.random.default_rng(3)
    g, t = np.repeat(np.arange(12), 8), np.tile(np.arange(8.0), 12)
    y = rng.normal(size=12)[g] + rng.normal(0, 0.4, 12)[g] * t + rng.normal(0, 0.5, 96)
    table = pd.DataFrame({"g": g, "t": t + origin, "y": y})
    fit = bl.fit(bl.formula("y ~ t + (t | g)"), table, "ml2")
    spread, heights = line(bl.plot.evidence(fit, "1|g_sigma"), "profile")
    assert spread[np.nanargmax(heights)] == fit.summary().estimate["1|g_sigma"]
    if origin:  # so far away, the spread of the heights is that of the slopes times the distance
        slopes, expected = line(bl.plot.evidence(fit, "t|g_sigma"), "profile")
        near = heights > -3
        found = np.interp(spread[near] / origin, slopes, expected)
        np.testing.assert_allclose(heights[near], found, atol=0.1)


def test_evidence_says_when_the_peak_is_at_infinity():
    table = {"g": range(6), "k": [10] * 6, "n": [50] * 6}
    figure = bl.plot.evidence(bl.fit(bl.beta_binomial("k", "n", "g"), table, "ml2"))
    assert (np.diff(line(figure, "profile")[1]) >= 0).all()
    assert line(figure, "3 ML-II: inf (off the axis)")[0, 0] == figure.axes[0].get_xlim()[1]


def test_trace_shows_the_draws_of_idata(sleep):
    panels = {ax.get_title("left"): ax for ax in bl.plot.trace(sleep[5]).axes}
    posterior = sleep[5].idata.posterior
    expected = {name: posterior[name] for name in ("Intercept", "days", "sigma")}
    expected["subject_corr[1|subject, days|subject]"] = posterior["subject_corr"][..., 0, 1]
    for name, chains in expected.items():
        np.testing.assert_allclose([each.get_ydata() for each in panels[name].lines], chains)


def test_draws_and_the_closed_form_are_of_the_same_group(schools):
    figure = bl.plot.draws(schools[5], "A")
    x, exact = line(figure, "exact")
    heights, edges, _ = figure.axes[0].patches[0].get_data()
    assert np.trapezoid(exact, x) == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(
        heights, np.interp(edges[:-1] + np.diff(edges) / 2, x, exact), atol=0.01
    )
    assert np.trapezoid(x * exact, x) == pytest.approx(schools[5].groups().estimate["A"], abs=0.4)


def test_ranks_follow_the_direction():
    fit = bl.fit(ships.spec, ships.table(), "ml2", seed=1)
    assert row_names(bl.plot.ranks(fit, best="high"))[0] == "E"
    assert row_names(bl.plot.ranks(fit, best="low"))[0] == "B"


def test_risk_sorts_each_curve_and_names_it():
    figure = bl.plot.risk(CURVES)
    assert line(figure, "1 ML").tolist() == [[0, 1, 2], [1.1, 1.2, 1.0]]
    names = [text.get_text().strip() for text in figure.axes[0].get_legend().get_texts()]
    assert names == ["1 ML", r"_$\mine$"]


def test_mistakes_are_explained(schools, sleep):
    for mistake, words in [
        (lambda: bl.plot.shrinkage(schools), "ladder.stair"),
        (lambda: bl.plot.stairs("ladder"), "climb"),
        (lambda: bl.plot.stairs(sleep), "name="),
        (lambda: bl.plot.stairs(schools, "tau"), "Hyper"),
        (lambda: bl.plot.stairs(schools, labels=[]), "empty"),
        (lambda: bl.plot.stairs(schools, ax=Figure()), "Axes"),
        (lambda: bl.plot.group(schools[3], "Z"), "no group 'Z'"),
        (lambda: bl.plot.evidence(sleep), "days.subject_sigma"),
        (lambda: bl.plot.evidence(schools[1]), "stairs 3 to 5"),
        (lambda: bl.plot.trace(schools[3]), "stair 5"),
        (lambda: bl.plot.draws(schools[1]), "no exact posterior"),
        (lambda: bl.plot.risk(CURVES.drop(columns="se")), "'se'"),
    ]:
        with pytest.raises(bl.LadderError, match=words):
            mistake()
