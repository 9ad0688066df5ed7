"""PyMC's SMC kernel as a base class. Unlike its neighbours, this module imports PyMC at once."""

from pymc.smc.kernels import IMH, SMCStats

__all__ = ["IMH", "STATE", "STEPS", "SMCStats"]

#: The methods that a subclass may replace, in the order in which each stage calls them.
STEPS = ("update_beta_and_weights", "tune", "mutate", "sample_stats")
#: The attributes that it may read and write.
STATE = (
    "beta",
    "draws",
    "iteration",
    "likelihood_logp",
    "likelihood_logp_func",
    "log_marginal_likelihood",
    "prior_logp",
    "prior_logp_func",
    "rng",
    "tempered_posterior",
    "tempered_posterior_logp",
    "threshold",
    "weights",
)
