"""The linear normal model by dense algebra, for checking the Gaussian route on small problems.

The matrices are read off by evaluating the model at unit vectors, not by analysing it.
"""

from typing import Any

import numpy as np
from scipy import stats

from bayes_ladder.checks.textbook import ClosedForm
from bayes_ladder.expressions.tree import Expr
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import Frame
from bayes_ladder.model.values import Values

# So long a step that a linear function's offset is lost beside it, and costs its slope no digits.
_STEP = 2.0**200
_LOG_2PI = np.log(2 * np.pi)


class LinearNormal(ClosedForm):
    """θ = centre + root z, where each z is standard normal or, under a flat prior, flat."""

    def __init__(self, bound: Bound) -> None:
        super().__init__(bound)
        layout = bound.layout
        self.size = layout.size - layout.n_eta
        self.cost = (len(self.y) + self.size) * (self.size + 1)
        self.places = {part: layout.positions(part) - layout.n_eta for part in layout.theta}
        self.proper = np.ones(self.size, bool)
        for part, places in self.places.items():
            self.proper[places] = bound.priors[part].family.proper

    def _at(self, expr: Expr, frame: Frame, etas: np.ndarray, thetas: np.ndarray) -> np.ndarray:
        """By (η, row, θ)."""
        vectors = np.hstack([np.repeat(etas, len(thetas), axis=0), np.tile(thetas, (len(etas), 1))])
        values = Values(self.bound, vectors, frame).full(expr)
        return values.reshape(len(etas), len(thetas), frame.size).transpose(0, 2, 1)

    def _offset(self, expr: Expr, frame: Frame, etas: np.ndarray) -> np.ndarray:
        return self._at(expr, frame, etas, np.zeros((1, self.size)))

    def _line(self, expr: Expr, frame: Frame, etas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The offset and the matrix of an expression that is linear in θ."""
        values = self._at(expr, frame, etas, _STEP * np.eye(self.size + 1, self.size, -1))
        return values[..., :1], (values[..., 1:] - values[..., :1]) / _STEP

    def _prior(self, etas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the root."""
        shape = (len(etas), self.size)
        centre, spread = np.zeros((*shape, 1)), np.ones((*shape, 1))
        parents, root = np.zeros((*shape, self.size)), np.tile(np.eye(self.size), (len(etas), 1, 1))
        for part, places in self.places.items():
            prior, frame = self.bound.priors[part], self.bound.level_frame(part.by)
            if prior.family.proper:
                centre[:, places], parents[:, places] = self._line(prior.usual["mu"], frame, etas)
                spread[:, places] = self._offset(prior.usual["sigma"], frame, etas)
        for block in self.bound.layout.correlated:
            for member, row in zip(block.members, block.factor()):
                for other, entry in zip(block.members, row):
                    root[:, self.places[member], self.places[other]] = Values(self.bound, etas)(
                        entry
                    )
        # A Param's mean may be made of other Params; each pass takes in one more generation.
        total = own = np.concatenate([centre, spread * root], axis=2)
        while parents.any() and (own := parents @ own).any() and np.isfinite(own).all():
            total = total + own
        return total[..., :1], total[..., 1:]

    def _rows(self, etas: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The response and the design in units of the noise, and the log density's constant."""
        offset, design = self._line(self.likelihood.usual["mu"], self.frame, etas)
        sigma = self._offset(self.likelihood.usual["sigma"], self.frame, etas)
        weights = np.sqrt(self.repeats)[:, None] / sigma
        constant = self.frame.table.constant - (np.log(sigma[..., 0]) + _LOG_2PI / 2) @ self.repeats
        return weights * (self.y[:, None] - offset), weights * design, constant

    def _solved(self, etas: np.ndarray) -> tuple[np.ndarray, ...]:
        """The prior, and the triangle R of the rows stacked on it, with the response last."""
        (centre, root), (y, design, constant) = self._prior(etas), self._rows(etas)
        penalty = np.diag(np.append(self.proper, 0.0))
        rows = np.concatenate([design @ root, y - design @ centre], axis=2)
        stacked = np.concatenate([rows, np.tile(penalty, (len(etas), 1, 1))], axis=1)
        return centre, root, constant, np.linalg.qr(stacked, "r")

    def _log_evidence(self, etas: np.ndarray) -> np.ndarray:
        *_, constant, triangle = self._solved(etas)
        diagonal = np.abs(np.diagonal(triangle, axis1=1, axis2=2))
        volume = (~self.proper).sum() * _LOG_2PI / 2 - np.log(diagonal[:, :-1]).sum(axis=1)
        return constant + volume - diagonal[:, -1] ** 2 / 2

    def posterior(self, etas: np.ndarray, chosen: Any = slice(None)) -> Any:
        means, sds = [], []
        for chunk in np.array_split(etas, min(len(etas), 1 + len(etas) * self.cost // 1_000_000)):
            centre, root, _, triangle = self._solved(chunk)
            spread = root[:, chosen] @ np.linalg.inv(triangle[:, :-1, :-1])
            means.append((centre[:, chosen] + spread @ triangle[:, :-1, -1:])[..., 0])
            sds.append(np.linalg.norm(spread, axis=2))
        return stats.norm(np.concatenate(means), np.concatenate(sds))

    def mode(self, eta: np.ndarray, with_prior: bool) -> tuple[np.ndarray, float, float]:
        y, design, constant = (part[0] for part in self._rows(eta[None]))
        if with_prior:
            centre, root, _, triangle = (part[0] for part in self._solved(eta[None]))
            z = np.linalg.solve(triangle[:-1, :-1], triangle[:-1, -1])
            theta, prior = centre[:, 0] + root @ z, -np.square(z[self.proper]).sum() / 2
        else:
            sizes = np.linalg.norm(design, axis=0)
            sizes[sizes == 0] = 1.0
            theta, prior = np.linalg.lstsq(design / sizes, y[:, 0])[0] / sizes, 0.0
        return theta, float(constant - np.square(y[:, 0] - design @ theta).sum() / 2), prior

    def fitted(self, eta: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's mean and noise, which are identified even where θ is not."""
        values = Values(self.bound, np.append(eta, theta)[None], self.frame)
        mean, sigma = (values.full(arg)[0] for arg in self.likelihood.usual.values())
        return mean, sigma

    def rounding(self, eta: np.ndarray) -> float:
        offset = self._offset(self.likelihood.usual["mu"], self.frame, eta[None])[0, :, 0]
        sigma = self._offset(self.likelihood.usual["sigma"], self.frame, eta[None])[0, :, 0]
        size = self.repeats @ ((np.abs(self.y) + np.abs(offset)) / sigma + 30)
        return 8 * float(np.finfo(float).eps * size)
