"""The risk of each stair as eight groups move apart, on simulated data.

Usage: python examples/risk_curves.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_ladder as bl

STAIRS = ("ml", "map", "ml2", "map2", "bayes")
GROUPS, REPLICATIONS = 8, 50


def main(output: Path = Path("output")) -> None:
    # Stair 2 takes the nominal spread on trust. The higher stairs learn it from each table.
    spec = bl.normal_normal("y", by="group", se="se", nominal={"nu": 0, "tau": 1})
    design = pd.DataFrame({"group": range(GROUPS), "se": 1.0})
    pattern = np.linspace(-1, 1, GROUPS)
    pattern /= pattern.std()

    rows = []
    for seed, spread in enumerate((0, 0.5, 1, 1.5, 2, 3)):
        for stair in STAIRS:
            # One seed gives every stair the same tables, so their differences are not luck.
            at = {"theta": spread * pattern}
            found = bl.risk(spec, design, stair, bl.loss.squared(), at, REPLICATIONS, seed)
            rows.append({"estimator": stair, "at": spread, "value": found.value, "se": found.se})
    curves = pd.DataFrame(rows)

    print(f"Mean squared error per group, over {REPLICATIONS} simulated tables at each spread")
    table = curves.pivot(index="at", columns="estimator", values="value")[list(STAIRS)]
    print(table.rename_axis(index="spread", columns=None).round(2))

    output.mkdir(parents=True, exist_ok=True)
    figure = bl.plot.risk(curves, xlabel="spread of the true means, in standard errors (simulated)")
    figure.savefig(output / "risk_curves.png", dpi=150)
    print(f"Wrote {output / 'risk_curves.png'}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:2]))
