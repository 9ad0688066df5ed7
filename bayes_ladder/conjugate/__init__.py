"""Closed-form posteriors, and the conjugate prior of any exponential family."""
