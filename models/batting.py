"""Batting averages: how good is a player, after 45 at-bats?

The hits of 18 major-league players in their first 45 at-bats of 1970.
Data: Efron and Morris (1975), "Data analysis using Stein's estimator and its generalizations",
from the R package pscl.
"""

from pathlib import Path

import pandas as pd

import bayes_ladder as bl

# The nominal values are a fan's rule of thumb: regulars bat .260, give or take .030.
spec = bl.beta_binomial(
    successes="hits", trials="at_bats", by="player", nominal={"mean": 0.26, "concentration": 200}
)


def table() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("batting.csv"))
