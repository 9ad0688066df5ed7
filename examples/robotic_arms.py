"""Robotic arms: set each customer's failsafe threshold, stair by stair. The data are simulated.

A maker reads the power drawn by each of its arms. An arm should stop when it draws more than is
normal for its owner, but some customers own thousands of arms, some one, and a new customer none.

Run: python examples/robotic_arms.py [FOLDER]
"""

import sys
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bayes_ladder as bl
from bayes_ladder.models import robotic_arms, robotic_arms_noise

FALSE_ALARMS = 0.01
FRESH_READINGS = 50_000
FEW_ARMS = 3
STORY = {
    "ml": "trusts each customer's own readings, however few",
    "map": "pulls them toward the datasheet, which is wrong",
    "ml2": "learns from all the customers what to pull toward, and how hard",
    "map2": "adds the engineers' priors on that",
    "bayes": "averages over everything that is unknown",
}


def errors(ladder: bl.Ladder, truth: pd.DataFrame) -> pd.DataFrame:
    """Each stair's root mean squared error in watts, and how often its intervals hold the truth."""
    rows, small = {}, truth["arms"] <= FEW_ARMS
    for stair, fit in ladder.items():
        groups = fit.groups("mu").loc[truth.index]
        squared = (groups["estimate"] - truth["mu"]) ** 2
        rows[stair] = {
            f"error, up to {FEW_ARMS} arms": np.sqrt(squared[small].mean()),
            "error, more arms": np.sqrt(squared[~small].mean()),
            "90% intervals cover": truth["mu"].between(groups["lower"], groups["upper"]).mean(),
        }
    return pd.DataFrame(rows).T


def thresholds(fit: bl.Fit, customers: list[str]) -> np.ndarray:
    """A high quantile of a new reading. That of the customer's mean would be far too low."""
    level = 1 - FALSE_ALARMS
    return fit.predict({"customer": customers}, quantiles=[level])[f"q{level:g}"].to_numpy()


def false_alarms(fits: dict[str, bl.Fit], truth: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """The percentage of fresh, healthy readings that would trip each fit's thresholds."""
    rng, rows = np.random.default_rng(2), {}
    fresh = rng.normal(truth["mu"], truth["sigma"], (FRESH_READINGS, len(truth)))
    first_readings = rng.normal(new["mu"], new["sigma"])
    for title, fit in fits.items():
        rates = 100 * (fresh > thresholds(fit, list(truth.index))).mean(axis=0)
        rows[title] = {
            f"up to {FEW_ARMS} arms": rates[truth["arms"] <= FEW_ARMS].mean(),
            "more arms": rates[truth["arms"] > FEW_ARMS].mean(),
            "worst customer": rates.max(),
        }
        if fit.stair != "ml":  # with no population, stair 1 knows nothing of a new customer
            limit = thresholds(fit, ["new"])[0]
            rows[title] |= {
                "new customers": 100 * (first_readings > limit).mean(),
                "their threshold, W": limit,
            }
    return pd.DataFrame(rows).T


def show(heading: str, table: pd.DataFrame) -> None:
    print(f"\n{heading}\n\n{table.to_string(float_format='{:.2f}'.format, na_rep='–')}")


def picture(ladder: bl.Ladder, truth: pd.DataFrame) -> Figure:
    """The picture in the README, docs/ladder.png."""
    figure = Figure(figsize=(12, 5.6), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(5, 4))
    shown = [*truth.index[::10], truth.index[-1]]
    bl.plot.stairs(ladder, labels=shown, truth=truth["mu"], ax=left)
    bl.plot.shrinkage(ladder["ml2"], ax=right)
    left.set_xlabel("a customer's mean power in watts, with 90% intervals (simulated data)")
    right.set(xlabel="arms that the customer owns", ylabel="mean power in watts")
    return figure


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "output")
    folder.mkdir(parents=True, exist_ok=True)
    truth = robotic_arms.truth()
    ladder = bl.climb(robotic_arms.spec, robotic_arms.table(), seed=1)
    print(f"Simulated readings from {truth['arms'].sum():,} arms of {len(truth)} customers.\n")
    for number, (stair, story) in enumerate(STORY.items(), 1):
        print(f"Stair {number}, {stair}, {story}.")
    show("Against each customer's true mean power:", errors(ladder, truth))
    print(f"\n{ladder.verdict.sentence}")
    picture(ladder, truth).savefig(folder / "ladder.png", dpi=130)

    aim = f"False alarms in 100 fresh readings, aiming at {100 * FALSE_ALARMS:g}"
    new = robotic_arms.truth(FRESH_READINGS, seed=2)
    show(f"{aim}:", false_alarms(dict(ladder), truth, new))
    limits = truth[["arms"]].assign(threshold=thresholds(ladder["ml2"], list(truth.index)))
    limits.to_csv(folder / "robotic_arms_thresholds.csv")

    print("\nNow let some customers' readings scatter more than others'.")
    truth, table = robotic_arms_noise.truth(), robotic_arms_noise.table()
    fits = {
        "ml2, one noise for all": bl.fit(robotic_arms.spec, table, "ml2", seed=1),
        "ml2, noise pooled too": bl.fit(robotic_arms_noise.spec, table, "ml2", seed=1),
    }
    new = robotic_arms_noise.truth(FRESH_READINGS, seed=2)
    show(f"{aim}:", false_alarms(fits, truth, new))

    idata, hypers = ladder["bayes"].idata, ["nu", "tau", "sigma"]
    print(f"\nStair 5 of the first model, in ArviZ:\n\n{az.summary(idata, var_names=hypers)}")
    az.plot_trace(idata, var_names=hypers).savefig(folder / "robotic_arms_traces.png")
    print(f"\nThe pictures and stair 3's thresholds are in {folder}.")


if __name__ == "__main__":
    main()
