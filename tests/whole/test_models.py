"""The ready-made models, and ArviZ on the draws of every stair."""

import importlib
import runpy
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayes_ladder as bl
from bayes_ladder import models
from bayes_ladder.models import batting, robotic_arms, robotic_arms_noise

FOLDER = Path(models.__file__).parent
STAIRS = ["ml", "map", "ml2", "map2", "bayes"]


def module(name):
    return importlib.import_module(f"bayes_ladder.models.{name}")


def test_every_file_is_listed():
    assert {path.stem for path in FOLDER.glob("[!_]*.py")} == set(models.NAMES)


@pytest.mark.parametrize("name", models.NAMES)
def test_a_model_loads_alone_is_credited_and_fits(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    alone, imported = runpy.run_path(str(FOLDER / f"{name}.py")), module(name)
    assert alone["spec"] == imported.spec
    assert alone["table"]().equals(imported.table())
    assert "Data: " in imported.__doc__ or "simulated" in imported.__doc__.splitlines()[0]
    assert bl.fit(imported.spec, imported.table(), "map").status == "converged"


@pytest.mark.parametrize(
    ("name", "source", "columns"),
    [
        ("eight_schools", "eight_schools", {"effect": "y", "se": "se"}),
        ("batting", "efron_morris", {"hits": "hits", "at_bats": "at_bats"}),
        ("ships", "ships", {"incidents": "incidents", "months": "service"}),
        ("sleepstudy", "sleepstudy", {"reaction": "Reaction", "days": "Days"}),
        ("bcg", "bcg", {"log_risk_ratio": "yi", "se": "se"}),
    ],
)
def test_the_data_are_the_published_ones(name, source, columns, data):
    np.testing.assert_allclose(
        module(name).table()[list(columns)], data(source)[list(columns.values())]
    )


@pytest.mark.parametrize("model", [robotic_arms, robotic_arms_noise])
def test_the_readings_come_from_the_stated_truth(model):
    truth, table = model.truth(), model.table()
    assert table.groupby("customer").size().equals(truth["arms"].rename(None))
    assert (truth["arms"].min(), truth["arms"].max()) == (1, 3000)
    own = truth.loc[table["customer"]]
    scores = (table["power"].to_numpy() - own["mu"]) / own["sigma"]
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.03)


def test_pooling_beats_both_no_pooling_and_the_datasheet():
    ladder = bl.climb(robotic_arms.spec, robotic_arms.table(), stairs=(1, 2, 3))
    truth = robotic_arms.truth()["mu"]
    ml, held, pooled = (((f.groups()["estimate"] - truth) ** 2).mean() for f in ladder.values())
    assert pooled < min(ml, held) / 2


@pytest.fixture(scope="module")
def ladder():
    return bl.climb(batting.spec, batting.table(), seed=1)


@pytest.mark.parametrize("stair", STAIRS)
def test_arviz_reads_every_stair_with_the_users_labels(ladder, stair):
    idata, groups = ladder[stair].idata, ladder[stair].groups()
    summary = az.summary(idata, var_names=["theta"], round_to="none")
    assert list(summary.index) == [f"theta[{player}]" for player in groups.index]
    np.testing.assert_allclose(summary["sd"], groups["sd"], rtol=0.1)
    ends = idata.posterior["theta"].quantile([0.05, 0.95], ("chain", "draw"))
    np.testing.assert_allclose(ends.T, groups[["lower", "upper"]], atol=0.02)
    chosen = {"var_names": ["theta"], "coords": {"player": ["Ron Santo", "Max Alvis"]}}
    for draw in (az.plot_trace, az.plot_forest):
        figure = draw(idata, **chosen).viz["figure"].item()
        words = " ".join(text.get_text() for text in figure.findobj(plt.Text))
        plt.close(figure)
        assert "Ron Santo" in words and "Max Alvis" in words
