"""A posterior with two modes: Gaussians miss one and say so, and SMC weighs both.

A detector reads the square of an offset, so it cannot tell the offset's sign. The prior leans
positive. The readings are simulated.

    python examples/two_modes.py [OUTPUT_FOLDER]
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import bayes_ladder as bl

METHODS = ("laplace", "advi", "smc")


def exact_density(grid: np.ndarray, readings: np.ndarray) -> np.ndarray:
    heights = stats.norm.logpdf(grid, 1, 2) + stats.norm.logpdf(readings[:, None], grid**2).sum(0)
    density = np.exp(heights - heights.max())
    return density / np.trapezoid(density, grid)


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "output")
    folder.mkdir(parents=True, exist_ok=True)
    readings = np.random.default_rng(1).normal(1.5**2, 1, size=8)
    offset = bl.Param("offset", bl.Normal(mu=1, sigma=2))
    spec = bl.Spec(bl.Observed("reading", bl.Normal(mu=offset**2, sigma=1)))

    grid = np.linspace(-2.5, 2.5, 2001)
    density = exact_density(grid, readings)
    print(f"Simulated readings: {len(readings)}. The chance that the offset is negative:")
    print(f"exact    {density[grid < 0].sum() / density.sum():.3f}")
    figure = Figure(figsize=(11, 3.5), layout="constrained")
    for axes, method in zip(figure.subplots(1, len(METHODS), sharey=True), METHODS):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", bl.LadderWarning)  # each doubt is printed below
            fit = bl.fit(spec, {"reading": readings}, "bayes", method=method, seed=1)
        draws = fit.idata.posterior["offset"].values.ravel()
        print(f"{method:<8} {np.mean(draws < 0):.3f}  {fit.status}.", *fit.notes[:1])
        axes.hist(draws, bins=np.linspace(-2.5, 2.5, 101), density=True, label="draws")
        axes.plot(grid, density, "k", label="exact")
        axes.set(title=f"{method}: {fit.status}", xlabel="offset")
    figure.axes[0].set_ylabel("posterior density")
    figure.axes[0].legend()
    figure.savefig(folder / "two_modes.png", dpi=120)
    print(f"Wrote {folder / 'two_modes.png'}")


if __name__ == "__main__":
    main()
