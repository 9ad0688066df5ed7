"""What a caller can ask of a stair, and what it returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayes_ladder.errors import SpecError, listed
from bayes_ladder.stairs.record import Stair, is_whole

METHODS = ("nuts", "laplace", "advi", "ep", "smc")


@dataclass(frozen=True)
class Options:
    marginal: str = "auto"
    seed: int | None = None
    draws: int = 1000
    tune: int | None = None
    chains: int = 4
    method: str = "nuts"
    target_accept: float | None = None
    cores: int | None = None
    max_iterations: int = 500

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise SpecError(f"There is no method {self.method!r}. Choose from {listed(METHODS)}.")
        least = {"seed": 0, "draws": 4, "tune": 1, "chains": 1, "cores": 1, "max_iterations": 1}
        for name, lowest in least.items():
            value = getattr(self, name)
            optional = value is None and name in ("seed", "tune", "cores")
            if not optional and not (is_whole(value) and value >= lowest):
                raise SpecError(f"`{name}` must be a whole number from {lowest} up, not {value!r}.")
        if self.target_accept is not None and not 0 < self.target_accept < 1:
            raise SpecError(f"`target_accept` must lie between 0 and 1, not {self.target_accept}.")


@dataclass(frozen=True, eq=False)
class Solution:
    """Plain data, from which with the bound model every result can be made.

    `vector` is the estimate as the arithmetic holds it, with stand-ins for 0 and infinity.
    `limits` gives the exact value at each position that is on a boundary. `draws` is by (chain,
    draw, position) and covers η alone on an exact route. `nodes` and `weights` are a frozen
    distribution of everything ungrouped, and `cloud` is a larger sample, for its own quantiles.
    """

    stair: Stair
    route: str
    vector: np.ndarray
    status: str = "converged"
    notes: tuple[str, ...] = ()
    limits: dict[int, float] = field(default_factory=dict)
    log_likelihood: float | None = None
    log_evidence: float | None = None
    draws: np.ndarray | None = None
    sample_stats: dict[str, np.ndarray] = field(default_factory=dict)
    diagnostics: dict[str, float] = field(default_factory=dict)
    nodes: np.ndarray | None = None
    weights: np.ndarray | None = None
    cloud: np.ndarray | None = None
    cloud_weights: np.ndarray | None = None


def exactly(values: Any) -> np.ndarray:
    """Turn the stand-ins for 0, 1 and infinity back into those."""
    values = np.asarray(values, float)
    size = np.abs(values)
    values = np.where(size < 1e-70, 0.0, np.where(size > 1e70, np.copysign(np.inf, values), values))
    return np.where(np.abs(size - 1) < 1e-15, np.sign(values), values)
