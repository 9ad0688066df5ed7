"""PyMC's ADVI, run in coordinates in which its fixed step sizes suit any units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Apply, Op

from bayes_ladder.inference.approximations.surface import Surface, inside_pymc
from bayes_ladder.internals.pymc import mean_field
from bayes_ladder.model.tensors import QUICK

_STEPS, _ROUNDS = 2_000, 10
# A round that changes no mean, and no log width, by this many standard deviations is the last.
_SETTLED = 0.35


@dataclass(frozen=True, eq=False)
class Gaussian:
    """`root` is a factor of the covariance, or a vector of independent standard deviations."""

    centre: np.ndarray
    root: np.ndarray

    def colour(self, noise: np.ndarray) -> np.ndarray:
        return noise @ self.root.T if self.root.ndim == 2 else noise * self.root

    def pull(self, gradient: np.ndarray) -> np.ndarray:
        return gradient @ self.root if self.root.ndim == 2 else gradient * self.root


class _Whitened(Op):
    """z ↦ (the log density at centre + root z, its gradient)."""

    def __init__(self, surface: Surface, frame: Gaussian) -> None:
        self.surface, self.frame = surface, frame

    def make_node(self, z: Any) -> Any:
        return Apply(self, [z], [pt.dscalar(), z.type()])

    def perform(self, node: Any, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        value, gradient = self.surface(self.frame.centre + self.frame.colour(inputs[0]))
        gradient = self.frame.pull(gradient)
        if not np.isfinite(value + gradient @ gradient):  # out of range: head back
            value, gradient = -np.inf, -10 * inputs[0]
        outputs[0][0], outputs[1][0] = np.asarray(value), gradient

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * outputs[1]]


def advi(surface: Surface, start: Gaussian, rng: np.random.Generator) -> tuple[Gaussian, bool]:
    """Mean-field in the coordinates that whiten `start`, whose correlations it therefore keeps.

    Each round is whitened by the one before. Also says whether the last changed little.
    """
    normal = start
    for _ in range(_ROUNDS):
        shift, stretch = _round(surface, normal, int(rng.integers(2**30)))
        normal = Gaussian(normal.centre + normal.colour(shift), normal.root * stretch)
        if max(np.abs(shift / stretch).max(), np.abs(np.log(stretch)).max()) < _SETTLED:
            return normal, True
    return normal, False


def _round(surface: Surface, frame: Gaussian, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The means and standard deviations, averaged over the later steps to remove their noise."""
    sums, kept = np.zeros((2, surface.size)), range(_STEPS // 4 + 1, _STEPS + 1)
    done = [0]

    def record(approximation: Any, losses: Any, step: int) -> None:
        done[0] = step
        if step in kept:
            sums[:] += mean_field(approximation)

    with inside_pymc(), pytensor.config.change_flags(**QUICK), pm.Model(model=None):
        z = pm.Flat("z", shape=surface.size)
        pm.Potential("density", _Whitened(surface, frame)(z)[0])
        # Scoring stays on: without it PyMC draws the same noise at every step.
        pm.fit(
            _STEPS, "advi", random_seed=seed, start_sigma={"z": np.ones(surface.size)},
            obj_optimizer=pm.adam(learning_rate=0.02, beta2=0.99), callbacks=[record],
            progressbar=False, compile_kwargs=dict(QUICK),
        )  # fmt: skip
    if done[0] < _STEPS:  # PyMC catches an interrupt and returns as if finished
        raise KeyboardInterrupt
    return sums[0] / len(kept), sums[1] / len(kept)
