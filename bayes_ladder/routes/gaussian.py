"""The route for normal θ that enter a normal likelihood linearly.

Exact; `solvers/crossproducts.py` has the algebra. After one pass over the rows, an evaluation costs
one sparse factor.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayes_ladder.expressions.tree import Expr
from bayes_ladder.model.values import Quantity, Values, of_hypers
from bayes_ladder.numerics.laws import Law, Normal
from bayes_ladder.routes.gaussian_start import MomentGuide
from bayes_ladder.routes.linear_model import LinearModel, Solved
from bayes_ladder.routes.route import (
    Coefficients,
    Cost,
    Route,
    Theta,
    Traits,
    runs,
)
from bayes_ladder.solvers.solver import Factor, NotPositiveDefinite
from bayes_ladder.spec.algebra import (
    HYPER,
    Element,
    Monomial,
    content,
    expand,
    is_linear_in_params,
    term,
)
from bayes_ladder.spec.nodes import substitute


class Gaussian(Route):
    name = "gaussian"

    def __init__(self, model: LinearModel) -> None:
        self._model, self.bound = model, model.bound
        self.traits = Traits(
            Cost.usual(6e4 + model.system.work, model.bound),
            is_closed=True,
            releases_the_interpreter=True,
            integrates_coefficients=True,
            absorbed=model.absorbed,
        )
        self.theta, self.guide = _Normal(model), MomentGuide(model, self)

    def _value(self, eta: np.ndarray, solved: Solved) -> float:
        model = self._model
        value = model.constant - model.rows * np.log(solved.sigma)
        value += sum(link.log_determinant(eta) for link in model.links) / 2
        return float(value - (solved.factor.log_determinant + solved.squares) / 2)

    def _log_marginal(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        model = self._model
        try:
            solved = model.solve(eta)
        except NotPositiveDefinite:
            return -np.inf, np.zeros(len(eta))
        by_scale, by_link = model.system.slopes(solved.scales, solved.factor, solved.latents)
        by_scale /= -2 * solved.sigma
        by_atom = by_scale @ model.mixing
        by_atom[0] -= model.rows / solved.sigma + by_scale @ solved.scales
        gradient = by_atom @ solved.jacobian
        for link, slopes in zip(model.links, by_link):
            gradient += link.gradient(eta, -slopes / 2, 1 / 2)
        return self._value(eta, solved), gradient

    def log_marginals(self, etas: np.ndarray) -> np.ndarray:
        values = np.full(len(etas), -np.inf)
        for row, eta in enumerate(etas):
            try:
                values[row] = self._value(eta, self._model.solve(eta))
            except NotPositiveDefinite:
                continue
        return values

    def copy(self, coefficients: Coefficients | None = None) -> Route:
        if coefficients is None:
            return self
        model = self._model.absorbing(flat=coefficients is Coefficients.FLAT)
        return self if model is self._model else Gaussian(model)


class _Normal(Theta):
    def __init__(self, model: LinearModel) -> None:
        self.model, self.bound = model, model.bound

    def centre(self, eta: np.ndarray) -> np.ndarray:
        return self.model.in_natural_units(eta[None], self.model.solve(eta).latents[None])[0]

    def draw(self, etas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        latents = rng.standard_normal((len(etas), self.model.system.size))
        for rows in runs(etas):
            solved = self.model.solve(etas[rows.start])
            latents[rows] = solved.latents + solved.factor.colour(latents[rows])
        return self.model.in_natural_units(etas, latents)

    def laws(self, etas: np.ndarray, quantities: list[Quantity]) -> list[Law | None]:
        """Several at once, since the factor for each η is the cost."""
        forms = [_LinearForm.of(self.model, etas, quantity) for quantity in quantities]
        for node, eta in enumerate(etas if any(forms) else ()):
            solved = self.model.solve(eta)
            for form in filter(None, forms):
                form.fill(node, solved.factor, solved.latents)
        return [Normal(form.means, form.variances) if form else None for form in forms]

    def shrinkage(self, eta: np.ndarray, part: Element) -> np.ndarray:
        """The posterior variance of a level's distance from its prior's mean, over the prior's."""
        if part in self.model.flats:
            return np.zeros(self.bound.layout.levels(part.by))
        (mean, sigma), levels = (
            self.bound.priors[part].usual.values(),
            self.bound.level_frame(part.by),
        )
        law = self.law(eta[None], Quantity(part - mean, levels))
        assert law is not None
        return np.clip(law.variance / Values(self.bound, eta[None], levels)(sigma) ** 2, 0, 1)[0]

    def own_information(self, eta: np.ndarray, members: Sequence[Element]) -> np.ndarray:
        model = self.model
        blocks, columns = zip(*(model.unit_column(eta, member) for member in members))
        products = model.reduction.cross(blocks[0], blocks[0])[2] / model.atoms(eta)[0][0] ** 2
        return np.einsum("ai,ijc,bj->cab", columns, products, columns)


class _LinearForm:
    """A quantity as an offset plus weighted latents, whose moments are filled in for each η."""

    @classmethod
    def of(cls, model: LinearModel, etas: np.ndarray, quantity: Quantity) -> _LinearForm | None:
        expr = substitute(quantity.expr, model.natural)
        if content(expr) == HYPER or not is_linear_in_params(expr):
            return None
        form = cls(model, etas, expr, quantity)
        linked = {link.part for link in model.links}
        return None if form.unseen[:, [part in linked for part in form.latents]].any() else form

    def __init__(
        self, model: LinearModel, etas: np.ndarray, expr: Expr, quantity: Quantity
    ) -> None:
        frame, terms = quantity.frame, expand(expr)
        latents: list[Any] = list(dict.fromkeys(key.rest[0] for key in terms if key.rest))
        self.latents = latents
        slots = {part: slot for slot, part in enumerate(latents)}
        self.terms = [
            (
                slots[key.rest[0]] if key.rest else -1,
                of_hypers(term(Monomial(hypers=key.hypers), coefficient), model.layout, etas)[:, 0],
                frame.data(key.column),
            )
            for key, coefficient in terms.items()
        ]
        #: By node and slot, the terms that are the same in every row, which can be hundreds.
        self.shared = np.zeros((len(etas), len(latents) + 1))
        for slot, atom, column in self.terms:
            self.shared[:, slot] += 0.0 if np.ndim(column) else atom * column
        self.terms = [item for item in self.terms if np.ndim(item[2])]
        self.indices = np.zeros((frame.size, len(latents)), np.int64)
        self.unseen = np.zeros(self.indices.shape, bool)
        for part, slot in slots.items():
            codes = frame.codes[part.by] if part.by else 0
            self.unseen[:, slot] = codes >= len(model.indices[part])
            self.indices[:, slot] = model.indices[part].take(codes, mode="clip")
        self.prior_variance = np.array([np.inf if part in model.flats else 1.0 for part in latents])
        self.means, self.variances = np.empty((2, len(etas), frame.size))

    def fill(self, node: int, factor: Factor, solution: np.ndarray) -> None:
        weights = np.repeat(self.shared[node, :, None], len(self.indices), axis=1)
        for slot, atom, column in self.terms:
            weights[slot] += atom[node] * column
        seen = np.where(self.unseen, 0.0, weights[:-1].T)
        fresh = np.where(self.unseen, weights[:-1].T ** 2 * self.prior_variance, 0.0).sum(axis=1)
        self.means[node] = weights[-1] + (seen * solution[self.indices]).sum(axis=1)
        self.variances[node] = (
            np.maximum(factor.variances(self.indices, np.ascontiguousarray(seen)), 0) + fresh
        )
