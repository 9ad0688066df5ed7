"""Sleep study: how fast does each person slow down on too little sleep?

Reaction times, in milliseconds, of 18 people over ten days. Each has an intercept and a slope.
Data: Belenky et al. (2003), "Patterns of performance degradation and restoration during sleep
restriction and subsequent recovery", from the R package lme4.
"""

from pathlib import Path

import pandas as pd

import bayes_ladder as bl

# The nominal values are a rough guess: people start 30 ms apart, and drift by 5 ms a day.
spec = bl.formula(
    "reaction ~ days + (days | subject)", nominal={"1|subject_sigma": 30, "days|subject_sigma": 5}
)


def table() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("sleepstudy.csv"))
