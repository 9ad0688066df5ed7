"""Robotic arms (simulated): how much power do each customer's arms draw?

There is one reading, in watts, from each arm. Customers own from one arm to thousands, and the
work that they give them differs. All the data are simulated, so the truth is known.
"""

import numpy as np
import pandas as pd

import bayes_ladder as bl

# The datasheet says 48 W, give or take 1.5 W. In the field, the arms draw more and vary more.
nu = bl.Hyper("nu", bl.Normal(mu=50, sigma=20), nominal=48)
tau = bl.Hyper("tau", bl.HalfNormal(sigma=10), nominal=1.5)
sigma = bl.Hyper("sigma", bl.HalfNormal(sigma=10))
mu = bl.Param("mu", bl.Normal(mu=nu, sigma=tau), by="customer")
spec = bl.Spec(bl.Observed("power", bl.Normal(mu=mu, sigma=sigma)))

TRUE_NU, TRUE_TAU, TRUE_SIGMA = 52.0, 3.0, 5.0


def truth(customers: int = 60, seed: int = 1) -> pd.DataFrame:
    """Each customer's number of arms, true mean power and true noise."""
    # A power law: many customers have one arm, and the largest has 3,000.
    arms = np.rint(3000 ** np.linspace(0, 1, customers) ** 3).astype(int)
    mean = np.random.default_rng([seed, 0]).normal(TRUE_NU, TRUE_TAU, customers)
    labels = pd.Index([f"C{number + 1:02}" for number in range(customers)], name="customer")
    return pd.DataFrame({"arms": arms, "mu": mean, "sigma": TRUE_SIGMA}, index=labels)


def readings(customers: pd.DataFrame, seed: int = 1) -> pd.DataFrame:
    """One reading from each arm of the customers that `truth` describes."""
    arms = customers.loc[customers.index.repeat(customers["arms"])]
    power = np.random.default_rng([seed, 1]).normal(arms["mu"], arms["sigma"])
    return pd.DataFrame({"customer": arms.index, "power": power.round(2)})


def table() -> pd.DataFrame:
    return readings(truth())
