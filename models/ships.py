"""Ship damage: which types of cargo ship suffer most from waves?

Incidents and months in service for five types of ship, leaving out rows with no service.
Data: McCullagh and Nelder (1989), "Generalized Linear Models", from the R package MASS.
"""

from pathlib import Path

import pandas as pd

import bayes_ladder as bl

# The nominal values are a rough guess: an incident in 400 months, give or take half that rate.
spec = bl.gamma_poisson(
    counts="incidents", exposure="months", by="type", nominal={"mean": 0.0025, "shape": 4}
)


def table() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("ships.csv"))
