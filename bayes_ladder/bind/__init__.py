"""A spec and a table become resolved terms, priors and names."""
