"""Published data sets against the answers of lme4, metafor, glmmTMB and direct integration."""

import json
from pathlib import Path

import numpy as np
import pytest

import bayes_ladder as bl

CASES = json.loads((Path(__file__).parents[1] / "data" / "reference.json").read_text())


def fitted(case, table):
    options = dict(case["model"])
    kind, marginal = options.pop("kind"), options.pop("marginal", "auto")
    priors = options.pop("priors", {})
    options["priors"] = {name: getattr(bl, dist)(**args) for name, (dist, args) in priors.items()}
    text = [options.pop("formula")] if kind == "formula" else []
    return bl.fit(getattr(bl, kind)(*text, **options), table, case["stair"], marginal, seed=1)


def named(keep):
    return [pytest.param(case, id=case["case"]) for case in CASES if keep(case["stair"])]


@pytest.mark.parametrize("case", named(lambda stair: stair != "bayes"))
def test_estimates(case, data):
    table, expect = data(Path(case["data"]).stem), case["expect"]
    fit = fitted(case, table)
    assert fit.status == (
        "boundary"
        if "singular" in case["reference"] or 0 in expect["values"].values()
        else "converged"
    )
    if "log_evidence" in expect:
        assert fit.log_evidence == pytest.approx(expect["log_evidence"], abs=1e-5)
    for name, value in expect["values"].items():
        assert float(fit.point[name]) == pytest.approx(value, rel=5e-4, abs=0)
    if "fitted" in expect:
        rows = table.head(len(expect["fitted"]))
        if case["model"]["kind"] == "formula":
            found = fit.predict(rows, plug_in=True)["mean"]
        else:
            found = fit.groups(plug_in=True).loc[rows[case["model"]["by"]], "estimate"]
        np.testing.assert_allclose(
            found, expect["fitted"], atol=2e-4 * np.abs(expect["fitted"]).max()
        )


@pytest.mark.parametrize("case", named(lambda stair: stair == "bayes"))
def test_posteriors(case, data):
    fit, expect = fitted(case, data(Path(case["data"]).stem)), case["expect"]
    posterior, by = fit.idata["posterior"], case["model"]["by"]
    assert fit.status == "converged"
    pairs = [(posterior[name], expect["mean"][name], sd) for name, sd in expect["sd"].items()]
    for label, sd in expect["theta_sd"].items():
        pairs.append((posterior["theta"].sel({by: label}), expect["theta_mean"][label], sd))
    for draws, mean, sd in pairs:
        assert float(draws.mean()) == pytest.approx(mean, abs=0.12 * sd)
        assert float(draws.std()) == pytest.approx(sd, rel=0.15)
