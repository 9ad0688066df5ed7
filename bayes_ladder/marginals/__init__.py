"""One module per route: log p(D | η) with its gradient, and θ | η, D."""
