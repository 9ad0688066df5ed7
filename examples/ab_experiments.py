"""Which of 500 simulated A/B experiments to ship.

Experiments differ far more in their base rates than in their lifts. Pooling the arms' rates
therefore shrinks almost nothing, and overstates the winners' lifts as the raw figures do. Pooling
the lifts themselves gives forecasts that come true.

Usage: python examples/ab_experiments.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bayes_ladder as bl

EXPERIMENTS = 500
# A lift is the log of the ratio of conversion rates. Shipping pays only above this one.
BREAK_EVEN = 0.01


def simulated_arms() -> tuple[pd.DataFrame, pd.Series]:
    """A row for each arm, and each experiment's true lift."""
    base = bl.Param("base", bl.Normal(mu=-3, sigma=0.5), by="experiment")
    lift = bl.Param("lift", bl.Normal(mu=-0.005, sigma=0.04), by="experiment")
    rate = bl.exp(base + lift * bl.col("treated"))
    world = bl.Spec(bl.Observed("sales", bl.Binomial(n=bl.col("visitors"), p=rate)))
    visitors = np.random.default_rng(1).lognormal(np.log(15_000), 0.7, EXPERIMENTS).round()
    design = {
        "experiment": np.repeat(range(EXPERIMENTS), 2),
        "treated": np.tile([0, 1], EXPERIMENTS),
        "visitors": np.repeat(visitors, 2),
    }
    arms, truth = bl.simulate(world, design, seed=2)
    return arms, truth["lift"].to_series()


def log_ratio(rates: pd.Series) -> pd.Series:
    """Treated over control, from a rate for each (experiment, treated)."""
    return np.log(rates.xs(1, level="treated") / rates.xs(0, level="treated"))


def main(output: Path = Path("output")) -> None:
    arms, truth = simulated_arms()
    cells = arms.set_index(["experiment", "treated"])
    variances = (1 / cells.sales - 1 / cells.visitors).groupby("experiment").sum()
    lifts = pd.DataFrame({"lift": log_ratio(cells.sales / cells.visitors), "se": variances**0.5})

    by_lift = bl.fit(bl.normal_normal("lift", "experiment", "se"), lifts.reset_index(), 4, seed=3)
    by_arm = bl.fit(bl.beta_binomial("sales", "visitors", ["experiment", "treated"]), arms, 4)
    forecasts = {
        "raw lifts": lifts.lift,
        "arms' rates pooled": log_ratio(by_arm.groups().estimate),
        "lifts pooled": bl.estimate(by_lift, "theta", bl.loss.squared()).estimate,
    }

    # Shipping whatever has an expected lift above the break-even maximises the expected gain.
    outcomes = {}
    for method, forecast in forecasts.items():
        shipped = forecast > BREAK_EVEN
        outcomes[method] = {
            "shipped": shipped.sum(),
            "forecast lift %": 100 * forecast[shipped].mean(),
            "true lift %": 100 * truth[shipped].mean(),
            "total net gain %": 100 * (truth[shipped] - BREAK_EVEN).sum(),
        }
    print(f"{EXPERIMENTS} simulated experiments; a change pays above a lift of {BREAK_EVEN:.0%}")
    print(pd.DataFrame.from_dict(outcomes, orient="index").round(1))

    best = bl.rank(by_lift, "theta", best="high")
    leaders = lifts.assign(
        pooled=forecasts["lifts pooled"],
        p_pays=bl.exceeds(by_lift, "theta", BREAK_EVEN),
        p_best=best.p_best,
        true=truth,
    )
    print("\nThe first five to ship")
    print(leaders.nlargest(5, "pooled").round(3))

    figure = Figure(figsize=(10, 3.6), layout="constrained")
    panels = figure.subplots(1, 3, sharex=True, sharey=True)
    for ax, (method, forecast) in zip(panels, forecasts.items()):
        colours = np.where(forecast > BREAK_EVEN, "#0072b2", "#b0b0b0")
        ax.scatter(100 * forecast, 100 * truth, s=8, c=colours)
        ax.axline((0, 0), slope=1, color="black", linewidth=0.8)
        ax.set(title=method, xlabel="forecast lift, %")
    panels[0].set_ylabel("true lift, %")
    figure.suptitle(
        "Simulated experiments: those shipped are blue, and the line is a true forecast"
    )
    output.mkdir(parents=True, exist_ok=True)
    figure.savefig(output / "ab_experiments.png", dpi=150)
    print(f"\nWrote {output / 'ab_experiments.png'}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:2]))
