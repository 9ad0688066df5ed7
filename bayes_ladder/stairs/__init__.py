"""A builder for each stair, the optimiser and the sampler."""
