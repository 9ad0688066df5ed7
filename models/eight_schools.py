"""Eight schools: does coaching raise test scores?

Each school ran its own experiment and reports an effect, in points, with its standard error.
Data: Rubin (1981), "Estimation in parallel randomized experiments", from the R package rstan.
"""

from pathlib import Path

import pandas as pd

import bayes_ladder as bl

# The nominal values are a sceptic's: no effect on average, and schools some ten points apart.
nu = bl.Hyper("nu", bl.Normal(mu=0, sigma=25), nominal=0)
tau = bl.Hyper("tau", bl.HalfNormal(sigma=10), nominal=10)
theta = bl.Param("theta", bl.Normal(mu=nu, sigma=tau), by="school")
spec = bl.Spec(bl.Observed("effect", bl.Normal(mu=theta, sigma=bl.col("se"))))


def table() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("eight_schools.csv"))
