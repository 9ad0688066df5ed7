"""BCG vaccine: a meta-analysis of 13 trials against tuberculosis.

Each trial reports a log risk ratio, negative where the vaccine protects, with its standard error.
Data: Colditz et al. (1994), "Efficacy of BCG vaccine in the prevention of tuberculosis", from the
R package metadat, with log risk ratios computed by metafor.
"""

from pathlib import Path

import pandas as pd

import bayes_ladder as bl

# The nominal values are a sceptic's: no effect on average, and trials that differ a good deal.
spec = bl.normal_normal(y="log_risk_ratio", se="se", by="trial", nominal={"nu": 0, "tau": 0.5})


def table() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("bcg.csv"))
