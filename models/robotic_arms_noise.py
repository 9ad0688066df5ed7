"""Robotic arms with unequal noise (simulated): some customers' readings scatter more.

As robotic_arms, but each customer has a noise level of its own, pooled as the means are. Stair 1
has no answer: a customer with one arm is fitted perfectly by no noise at all.
"""

import numpy as np
import pandas as pd

import bayes_ladder as bl
from bayes_ladder.models import robotic_arms

# The datasheet gives noise of 4 W, give or take a fifth.
typical = bl.Hyper("typical_noise", bl.LogNormal(mu=1.5, sigma=1), nominal=4)
spread = bl.Hyper("noise_spread", bl.HalfNormal(sigma=1), nominal=0.2)
noise = bl.Param("noise", bl.LogNormal(mu=bl.log(typical), sigma=spread), by="customer")
spec = bl.Spec(bl.Observed("power", bl.Normal(mu=robotic_arms.mu, sigma=noise)))

TRUE_NOISE_SPREAD = 0.4


def truth(customers: int = 60, seed: int = 1) -> pd.DataFrame:
    """Each customer's number of arms, true mean power and true noise."""
    factor = np.random.default_rng([seed, 2]).lognormal(0, TRUE_NOISE_SPREAD, customers)
    return robotic_arms.truth(customers, seed).assign(sigma=robotic_arms.TRUE_SIGMA * factor)


def table() -> pd.DataFrame:
    return robotic_arms.readings(truth())
