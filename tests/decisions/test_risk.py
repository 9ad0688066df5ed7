import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from operator import itemgetter

import numpy as np
import pandas as pd
import pytest

import bayes_ladder as bl
from bayes_ladder import loss
from bayes_ladder.decisions import replications
from bayes_ladder.decisions.simulation import Simulator
from bayes_ladder.routes.conjugate import Conjugate

NORMAL = bl.normal_normal("y", "g", "se")
EIGHT = pd.DataFrame({"g": range(8), "se": 1.0})


def near(found, expected):
    return abs(found.value - expected) < 3.5 * found.se < 0.1 * expected


def test_laplaces_rule_has_the_textbook_bayes_risk():
    spec, design = bl.beta_binomial("k", "n"), {"n": [4]}
    for estimator, expected in [(3, 1 / 36), (5, 1 / 36), (1, 1 / 24), ("map", 1 / 24)]:
        assert near(bl.risk(spec, design, estimator, loss.squared(), n=20_000, seed=1), expected)
    own, stair = (
        bl.risk(spec, design, estimator, loss.squared(), n=300, seed=1)
        for estimator in (lambda t: (t.k + 1) / (t.n + 2), 3)
    )
    np.testing.assert_allclose(own.losses, stair.losses, atol=1e-14)


def test_bayes_risk_is_the_expected_posterior_variance():
    spec = bl.gamma_poisson("k", "t", "g", priors={"mean": 1.5, "shape": 3})
    found = bl.risk(spec, {"g": [0, 1], "t": [0.5, 2]}, 3, loss.squared(), n=20_000, seed=2)
    t = np.array([0.5, 2])  # the variance is (3 + k) / (2 + t)², and k averages 1.5 t
    assert near(found, np.mean((3 + 1.5 * t) / (2 + t) ** 2))


def test_frequentist_risk_under_a_lopsided_loss():
    found = bl.risk(
        NORMAL, EIGHT, lambda t: t.y - 0.5, loss.linex(1), {"theta": np.arange(8)}, 1000, 1
    )
    assert near(found, 0.5)  # exp(−½ + ½) + ½ − 1; the other direction gives 1.22


@pytest.mark.parametrize("groups", [4, 12])
@pytest.mark.parametrize("spread", [0, 1, 2])
def test_james_stein_beats_ml_and_sits_close_to_stair_3(groups, spread):
    design = pd.DataFrame({"g": range(groups), "se": 1.0})
    at = {"theta": spread * np.linspace(-1, 1, groups) ** 3 + 5}
    ml, stein, third = (
        bl.risk(NORMAL, design, estimator, loss.squared(), at, 500, 3)
        for estimator in (1, lambda t: bl.james_stein(t.y, t.se), 3)
    )
    gain = ml.losses - stein.losses
    assert gain.mean() > 3 * gain.std() / np.sqrt(500)
    assert abs(stein.value - third.value) < 3 / groups / 2


CASES = {
    "boundaries": (
        NORMAL,
        {"g": range(8), "se": [15, 10, 16, 11, 9, 11, 10, 18]},
        {"nu": 8, "tau": 6},
    ),
    "second peaks": (NORMAL, {"g": range(5), "se": [0.01, 1, 1, 1, 1]}, {"nu": 0, "tau": 1.5}),
    "sigma, far from 0": (
        bl.normal_normal("y", "g"),
        {"g": [0] * 9 + [1, 1, 2, 3, 3, 3, 4]},
        {"nu": 1e3, "tau": 0.8, "sigma": 1},
    ),
    "known mean, silent group": (
        bl.normal_normal("y", "g", "se", priors={"nu": 1}),
        {"g": range(5), "se": [1, 2, np.inf, 1, 3]},
        {"tau": 1.5},
    ),
    "rare events": (
        bl.beta_binomial("k", "n", "g"),
        {"g": range(4), "n": [15, 40, 90, 200]},
        {"mean": 0.015, "concentration": 40},
    ),
    "rates": (
        bl.beta_binomial("k", "n", "g"),
        {"g": range(8), "n": [3, 8, 20, 30, 0, 50, 400, 12]},
        {"mean": 0.6, "concentration": 12},
    ),
    "counts": (
        bl.gamma_poisson("k", "t", "g"),
        {"g": [0, 0, 1, 2, 3, 4, 5], "t": [1, 2, 0.5, 4, 60, 2, 1]},
        {"mean": 2, "shape": 5},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_solving_all_tables_at_once_matches_fit(case):
    spec, design, at = CASES[case]
    simulator, count = Simulator(spec, design, at), 150
    vectors, responses = simulator.draw(count, np.random.default_rng(5))
    tables = [simulator.filled(pd.DataFrame(design), responses, row) for row in range(count)]
    first = bl.fit(spec, tables[0], 3)
    fits = [bl.refit(first, table) for table in tables]
    expected = np.array([fit.point["theta"].values for fit in fits])
    route = Conjugate(first.bound)
    assert replications.applies(route)
    found = replications.solve(route, responses[0][:, first.bound.frames[0].table.index])
    settled = ~np.isnan(found[:, 0])
    on_boundary = np.array([fit.status == "boundary" for fit in fits])
    assert min(on_boundary.sum(), (~on_boundary).sum()) > 5 and settled.mean() > 0.25
    np.testing.assert_allclose(found[settled], expected[settled], atol=1e-5 * expected.std())
    truth = simulator.bound.layout.array("theta", vectors)
    scored = bl.risk(spec, design, 3, loss.absolute(), at, count, 5)
    wanted = np.abs(expected - truth).mean(axis=1)
    np.testing.assert_allclose(scored.losses, wanted, atol=1e-5 * expected.std())


def test_a_second_peak_is_left_to_the_ordinary_solver():
    y = np.array([0, 3, -3, 3, -3.0])
    route = Conjugate(bl.fit(NORMAL, {"g": range(5), "y": y, "se": [0.01, 1, 1, 1, 1]}, 3).bound)
    assert np.isnan(replications.solve(route, y[None])).all()


def test_stair_5_is_the_posterior_mean():
    at = {"nu": 0, "tau": 2}
    exact = bl.risk(NORMAL, EIGHT, 5, loss.squared(), at, 2, 1)
    sampled = bl.risk(NORMAL, EIGHT, 5, loss.squared(), at, 2, 1, draws=2000, chains=2)
    np.testing.assert_allclose(exact.losses, sampled.losses, rtol=0.03)
    assert exact.value != sampled.value


def test_levels_of_a_formula_are_scored():
    spec = bl.formula("y ~ x + (x || g)")
    design = {"g": np.arange(40) // 5, "x": np.arange(40) % 5}
    at = {"Intercept": 1, "x": 3, "sigma": 1, "1|g_sigma": 1, "x|g_sigma": 1}

    def slopes(table):
        return {g: np.polyfit(rows.x, rows.y, 1)[0] for g, rows in table.groupby("g")}

    own, first = (
        bl.risk(spec, design, estimator, loss.squared(), at, 10, 1, name="x|g")
        for estimator in (slopes, 1)
    )
    np.testing.assert_allclose(own.losses, first.losses, rtol=1e-4)
    assert own.value == pytest.approx(0.1, abs=0.05)


def test_a_functions_result_follows_the_labels():
    design = pd.DataFrame({"g": [2, 0, 1], "se": 1e-9})
    at = {"theta": [10, 20, 30]}
    for estimator in (
        lambda t: t.y,
        lambda t: t.groupby("g").y.mean(),
        lambda t: t.set_index("g").y,
    ):
        assert bl.risk(NORMAL, design, estimator, loss.absolute(), at, 2, 1).value < 1e-8
    with pytest.raises(bl.SpecError, match="either order"):
        bl.risk(NORMAL, design, lambda t: t.y.to_numpy(), loss.absolute(), at, 2, 1)


def test_executors_change_no_number():
    from distributed import Client

    def losses(estimator, executor):
        at = {"nu": 0, "tau": 1}
        return bl.risk(
            NORMAL, EIGHT, estimator, loss.squared(), at, 12, 7, executor=executor
        ).losses

    with (
        ThreadPoolExecutor(2) as threads,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes,
        Client(processes=False, n_workers=1, dashboard_address=None) as client,
    ):
        for executor in (threads, processes, client.get_executor()):
            for estimator in (3, 4, itemgetter("y")):
                np.testing.assert_array_equal(losses(estimator, executor), losses(estimator, None))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"at": None}, "default prior"),
        ({"estimator": 6}, "no stair"),
        ({"estimator": lambda t: t.y.mean()}, "8 numbers"),
        ({"estimator": lambda t: t.y * np.nan}, "gave NaN"),
        ({"loss": lambda t, d: t * np.nan}, "does not exist"),
        ({"loss": loss.relative()}, "does not exist"),
        ({"loss": lambda t, d: np.sum(t - d)}, "returned shape"),
        ({"n": 1}, "from 2 up"),
        ({"seed": -1}, "seed"),
        ({"executor": 4}, "concurrent.futures"),
        ({"kind": "effect"}, "no true value"),
    ],
)
def test_bad_requests(changes, message):
    options = {"estimator": 3, "loss": loss.squared(), "at": {"theta": 0}, "n": 4} | changes
    with pytest.raises(bl.SpecError, match=message):
        bl.risk(NORMAL, EIGHT, **options)


def test_a_stair_without_an_answer_has_no_risk():
    with pytest.raises(bl.FitError, match="one row"):
        bl.risk(bl.normal_normal("y", "g"), EIGHT, 3, loss.squared(), {"theta": 0, "sigma": 1}, 5)
