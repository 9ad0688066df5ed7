"""A small neural network on four stairs, scored on held-out rows. The data are simulated.

Stair 1 minimises squared error, stair 2 is weight decay with the decay fixed in advance, stair 3
picks the decay by evidence, and stair 5 averages over networks.

    python examples/neural_network.py [OUTPUT_FOLDER]
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from matplotlib.figure import Figure

import bayes_ladder as bl

HIDDEN, NOISE = 6, 0.3
STAIRS = {1: "least squares", 2: "fixed weight decay", 3: "decay by evidence", 5: "full Bayes"}


def truth(x: np.ndarray) -> np.ndarray:
    return np.sin(1.5 * x) + 0.3 * x


def simulate(count: int, rng: np.random.Generator) -> pd.DataFrame:
    x = np.sort(rng.uniform(-3, 3, count))
    return pd.DataFrame({"x": x, "y": truth(x) + rng.normal(0, NOISE, count)})


def network(x: Any, slopes: Any, biases: Any, outputs: Any) -> Any:
    return pt.tanh(x[:, None] * slopes + biases) @ outputs


def declare() -> bl.Spec:
    """The penalty on the summed squared weights is (NOISE / scale)²."""
    scale = bl.Hyper("scale", bl.Gamma(alpha=3, beta=2), nominal=0.3)
    weights = [
        bl.Param(name, bl.Normal(mu=0, sigma=scale), shape=HIDDEN)
        for name in ("slopes", "biases", "outputs")
    ]
    mean = bl.apply(network, bl.col("x"), *weights)
    return bl.Spec(bl.Observed("y", bl.Normal(mu=mean, sigma=NOISE)))


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "output")
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(1)
    train, test = simulate(30, rng), simulate(500, rng)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bl.LadderWarning)  # each doubt is printed below
        ladder = bl.climb(declare(), train, list(STAIRS), seed=1, target_accept=0.9)

    figure, rows = Figure(figsize=(10, 7), layout="constrained"), {}
    panels = figure.subplots(2, 2, sharex=True, sharey=True).flat
    for axes, (stair, title) in zip(panels, STAIRS.items()):
        fit = ladder[stair]
        fitted, held_out = (
            fit.predict(table, target="mean", plug_in=stair < 5) for table in (train, test)
        )
        rows[f"{stair} {title}"] = {
            "scale": float(fit.point["scale"]) if stair > 1 else np.inf,
            "training RMSE": np.sqrt(np.mean((fitted["mean"] - train["y"]) ** 2)),
            "held-out RMSE": np.sqrt(np.mean((held_out["mean"] - test["y"]) ** 2)),
            "status": fit.status,
        }
        axes.plot(test["x"], truth(test["x"]), "--", color="grey", label="truth")
        axes.plot(test["x"], held_out["mean"], label="network")
        axes.fill_between(test["x"], held_out["lower"], held_out["upper"], alpha=0.2)
        axes.plot(train["x"], train["y"], "k.", label="simulated training rows")
        axes.set(title=f"Stair {stair}: {title}", ylim=(-2.5, 2.5), xlabel="x", ylabel="y")
    figure.axes[0].legend()
    figure.savefig(folder / "neural_network.png", dpi=120)

    print(f"Simulated data: {len(train)} training rows, {len(test)} held out, noise {NOISE}.")
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string())
    for stair in STAIRS:
        if ladder[stair].status == "unreliable":
            print(f"Stair {stair}: {ladder[stair].notes[0]}")
    print(f"Wrote {folder / 'neural_network.png'}")


if __name__ == "__main__":
    main()
