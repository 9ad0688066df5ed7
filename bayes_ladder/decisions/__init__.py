"""Using a fit: estimates under a loss, comparisons, ranks, simulation and risk."""
