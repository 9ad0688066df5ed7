"""The route for normal θ that enter a normal likelihood linearly.

Exact. Each θ is written as its prior's mean plus a multiple of standard normal latents, so nested
Params, correlations and hand-written non-centred models all take one form. The rows are reduced
once; see `crossproducts` for the algebra.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bayes_ladder.expressions.tree import Const, Expr, product, total, walk
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import By
from bayes_ladder.model.values import Quantity, Values, of_hypers
from bayes_ladder.numerics.laws import Law, Normal
from bayes_ladder.numerics.ranges import REAL
from bayes_ladder.numerics.special import LOG_2PI
from bayes_ladder.routes.conjugate import split_noise
from bayes_ladder.routes.gaussian_start import (
    LinearRoute,
    expected_information,
    moment_start,
    scanned_starts,
)
from bayes_ladder.routes.route import DoesNotApply, HyperMap, Route, direct, runs
from bayes_ladder.solvers.crossproducts import Block, Reduction, System
from bayes_ladder.solvers.solver import Factor, NotPositiveDefinite
from bayes_ladder.spec.algebra import (
    HYPER,
    Element,
    Monomial,
    content,
    expand,
    has_params,
    is_linear_in_params,
    term,
)
from bayes_ladder.spec.nodes import substitute

_ONE = Const(1.0)


class Gaussian(LinearRoute):
    name = "gaussian"
    columns: list[Expr]
    means: np.ndarray

    def __init__(
        self,
        bound: Bound,
        absorbed: tuple[Element, ...] = (),
        flat: bool = False,
        parent: Gaussian | None = None,
    ) -> None:
        super().__init__(bound)
        only = bound.only
        if only is None or (like := only.likelihood) is None or not like.family.is_normal:
            raise DoesNotApply("it needs one Observed, with a Normal likelihood")
        self.frame, self.response = only.frame, only.observed.response
        self._mean = like.usual["mu"]
        self.error, self.sigma = split_noise(like.usual["sigma"])
        self.absorbed = tuple(map(self.layout.start, absorbed))
        self.flats: list[Element] = []
        self.natural = self._standardise(absorbed, flat)
        mean = substitute(self._mean, self.natural)
        if not is_linear_in_params(mean):
            raise DoesNotApply("the mean is not linear in the Params")
        self.terms = expand(mean)
        columns = list(dict.fromkeys([_ONE, *(key.column for key in self.terms), self.response]))
        if parent is not None and set(columns) <= set(parent.columns):
            self.columns, self.means, self.reduction = (
                parent.columns,
                parent.means,
                parent.reduction,
            )
        else:
            self.columns, (self.means, self.reduction) = columns, self._reduce(columns)
        self._arrange([*(replace(part, is_param=True) for part in absorbed), *self.layout.theta])
        self.rows = float(self.frame.sums((), 1)[0])
        log_errors = float(self.frame.sums((), 1, np.log(self.frame.data(self.error)))[0])
        self.constant = (
            self.frame.table.constant - log_errors + (len(self.flats) - self.rows) * LOG_2PI / 2
        )
        self.work = 6e4 + self.system.work
        self._last: tuple[bytes, Any] = (b"?", None)

    def _standardise(self, absorbed: tuple[Element, ...], flat: bool) -> dict[Any, Expr]:
        """Each integrated scalar in terms of latents, which take over its name and place."""
        rows = {
            member: list(zip(row, block.members))
            for block in self.layout.correlated
            for member, row in zip(block.members, block.factor())
        }
        natural: dict[Any, Expr] = {}
        for part in (*absorbed, *self.layout.theta):
            prior, latent = self.bound.priors.get(part), replace(part, is_param=True)
            if (flat and not part.is_param) or (prior and prior.family.is_flat):
                natural[part] = latent
                self.flats.append(latent)
            elif prior and prior.family.is_normal and not has_params(prior.usual["sigma"]):
                noise = (
                    total(weight * member for weight, member in rows[part])
                    if part in rows
                    else latent
                )
                natural[part] = (
                    substitute(prior.usual["mu"], natural) + prior.usual["sigma"] * noise
                )
            else:
                raise DoesNotApply(f"{part.name!r} does not have a Normal prior with a known form")
        return self._centred(natural)

    def _centred(self, natural: dict[Any, Expr]) -> dict[Any, Expr]:
        """A flat intercept may move to the middle of the data at no cost in density."""
        if not self.flats:
            return natural
        terms = expand(substitute(self._mean, natural))
        levels = [p for p in self.flats if not p.by and terms.get(Monomial(rest=(p,))) == 1]
        if not levels or not self.frame.size:
            return natural
        shifts = [
            term(key._replace(data=()), -coefficient * self.frame.mean(key.column))
            for key, coefficient in terms.items()
            if key.data
            and not any(p.by or p == levels[0] for p in key.rest if isinstance(p, Element))
            if all(isinstance(p, Element) for p in key.rest)
        ]
        moved = {levels[0]: total([levels[0], Const(self.frame.mean(self.response)), *shifts])}
        return {part: substitute(expr, moved) for part, expr in natural.items()}

    def _reduce(self, columns: list[Expr]) -> tuple[np.ndarray, Reduction]:
        frame = self.frame
        weights = frame.frequency
        if self.error != _ONE:
            weights = frame.column(self.error) ** -2.0 * (1.0 if weights is None else weights)
        means = np.array(
            [0.0] + [frame.mean(c, weights) if frame.size else 0.0 for c in columns[1:]]
        )
        basis = np.empty((len(columns), frame.size))
        for row, column, mean in zip(basis, columns, means):
            np.subtract(frame.data(column), mean, out=row)
        return means, Reduction(basis, weights)

    def _arrange(self, latents: list[Element]) -> None:
        """Group the latents into blocks, and write Λ's entries as sums of products of Hypers."""
        members: dict[By, list[Element]] = {}
        for part in latents:
            members.setdefault(part.by, []).append(part)
        order = sorted(members, key=lambda by: (not by, -self.layout.levels(by), -len(members[by])))
        homes: dict[Any, tuple[int, int]] = {None: (len(order), 0)}
        homes |= {part: (b, k) for b, by in enumerate(order) for k, part in enumerate(members[by])}
        places = {column: place for place, column in enumerate(self.columns)}
        atoms: dict[Expr, int] = {self.sigma: 0}
        sums: dict[tuple[int, int, int], dict[int, float]] = {
            (*home, 0): {} for part, home in homes.items() if part is None or part.by
        }
        for key, coefficient in [*self.terms.items(), (Monomial((self.response,)), -1.0)]:
            home, column = homes[key.rest[0] if key.rest else None], places[key.column]
            atom = atoms.setdefault(product(key.hypers), len(atoms))
            for place, weight in ((column, 1.0), (0, self.means[column])):
                if weight:
                    entry = sums.setdefault((*home, place), {})
                    entry[atom] = entry.get(atom, 0.0) + coefficient * weight
        keys = sorted(sums)
        self.mixing = np.zeros((len(keys), len(atoms)))
        for row, where in enumerate(keys):
            self.mixing[row, list(sums[where])] = list(sums[where].values())
        self.atoms, self.keys = HyperMap(list(atoms), self.layout), np.array(keys)
        blocks = []
        for b, by in enumerate([*order, ()]):
            _, latent, used = self.keys[self.keys[:, 0] == b].T
            columns, used = np.unique(used, return_inverse=True)
            width = len(members[by]) if b < len(order) else 1
            entries = np.column_stack([used, latent])
            blocks.append(
                Block(self.frame.codes.get(by), self.layout.levels(by), columns, width, entries)
            )
        firsts = np.cumsum([0] + [block.levels * block.width for block in blocks])
        self.homes = {part: homes[part] for part in latents}
        #: Each latent's place in the solver, for each level.
        self.indices = {
            part: np.arange(firsts[b] + k, firsts[b + 1], blocks[b].width)
            for part, (b, k) in self.homes.items()
        }
        flat = np.concatenate([np.empty(0, int), *(self.indices[part] for part in self.flats)])
        self.system = System(self.reduction, blocks, flat)
        self.positions = np.empty(self.system.size, np.intp)
        for part, indices in self.indices.items():
            self.positions[indices] = self.layout.positions(part)

    def solve(
        self, eta: np.ndarray
    ) -> tuple[Factor, np.ndarray, float, np.ndarray, float, np.ndarray]:
        key, state = self._last
        if key != eta.tobytes():
            atoms, jacobian = self.atoms(eta)
            scales = self.mixing @ atoms / atoms[0]
            state = (*self.system.solve(scales), scales, atoms[0], jacobian)
            self._last = eta.tobytes(), state
        return state

    def _value(self, factor: Factor, squares: float, sigma: float) -> float:
        return float(
            self.constant - self.rows * np.log(sigma) - (factor.log_determinant + squares) / 2
        )

    def log_marginal(self, eta: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            factor, solution, squares, scales, sigma, jacobian = self.solve(eta)
        except NotPositiveDefinite:
            return -np.inf, np.zeros(len(eta))
        slopes = self.system.slopes(scales, factor, solution) / (-2 * sigma)
        by_atom = slopes @ self.mixing
        by_atom[0] -= self.rows / sigma + slopes @ scales
        return self._value(factor, squares, sigma), by_atom @ jacobian

    def log_marginals(self, etas: np.ndarray) -> np.ndarray:
        values = np.full(len(etas), -np.inf)
        for row, eta in enumerate(etas):
            try:
                factor, _, squares, _, sigma, _ = self.solve(eta)
            except NotPositiveDefinite:
                continue
            values[row] = self._value(factor, squares, sigma)
        return values

    def _natural(self, etas: np.ndarray, latents: np.ndarray) -> np.ndarray:
        vectors = np.zeros((len(etas), self.layout.size))
        vectors[:, : self.layout.n_eta] = etas
        vectors[:, self.positions] = latents
        result = vectors.copy()
        for by, parts in itertools.groupby(self.natural, lambda part: part.by):
            values = Values(self.bound, vectors, self.bound.level_frame(by))
            for part in parts:
                result[:, self.layout.positions(part)] = values(self.natural[part])
        return result

    def centre(self, eta: np.ndarray) -> np.ndarray:
        return self._natural(eta[None], self.solve(eta)[1][None])[0]

    def draw(self, etas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        latents = rng.standard_normal((len(etas), self.system.size))
        for rows in runs(etas):
            factor, solution = self.solve(etas[rows.start])[:2]
            latents[rows] = solution + factor.colour(latents[rows])
        return self._natural(etas, latents)

    def law(self, etas: np.ndarray, quantity: Quantity) -> Law | None:
        return self.laws(etas, [quantity])[0]

    def laws(self, etas: np.ndarray, quantities: list[Quantity]) -> list[Law | None]:
        """Several at once, since the factor for each η is the cost."""
        forms = [_LinearForm.of(self, etas, quantity) for quantity in quantities]
        for node, eta in enumerate(etas if any(forms) else ()):
            factor, solution = self.solve(eta)[:2]
            for form in filter(None, forms):
                form.fill(node, factor, solution)
        return [Normal(form.means, form.variances) if form else None for form in forms]

    def _innovation(self, part: Element) -> Expr:
        prior = self.bound.priors[part]
        return part - prior.usual["mu"] if prior.family.is_normal else part

    def shrinkage(self, eta: np.ndarray, part: Element) -> np.ndarray:
        if part in self.flats:
            return np.zeros(self.layout.levels(part.by))
        quantity = Quantity(self._innovation(part), self.bound.level_frame(part.by))
        spread = Values(self.bound, eta[None], quantity.frame)(
            self.bound.priors[part].usual["sigma"]
        )
        return np.clip(self.law(eta[None], quantity).variance / spread**2, 0, 1)[0]  # type: ignore[union-attr]

    def unit_column(self, eta: np.ndarray, part: Element) -> tuple[Block, np.ndarray]:
        """A latent's block, and its column of Λ with every spread 1 and no correlation."""
        eta = eta.copy()
        eta[[spread.index for spread in self.spreads]] = 1.0
        for name in self.layout.matrices:
            eta[self.layout.spans[name]] = 0.0
        home, latent = self.homes[part]
        block = self.system.blocks[home]
        column, own = np.zeros(len(block.columns)), block.entries[:, 1] == latent
        column[block.entries[own, 0]] = (
            self.mixing[self.keys[:, 0] == home][own] @ self.atoms(eta)[0]
        )
        return block, column

    def sampling_variance(self, eta: np.ndarray, part: Element) -> float:
        block, column = self.unit_column(eta, part)
        squares = np.einsum("i,ijc,j->c", column, self.reduction.cross(block, block)[2], column)
        sigma = self.atoms(eta)[0][0]
        return float(sigma**2 / np.median(squares[squares > 0])) if (squares > 0).any() else 1.0

    def own_information(self, eta: np.ndarray, members: Sequence[Element]) -> np.ndarray:
        blocks, columns = zip(*(self.unit_column(eta, member) for member in members))
        products = self.reduction.cross(blocks[0], blocks[0])[2] / self.atoms(eta)[0][0] ** 2
        return np.einsum("ai,ijc,bj->cab", columns, products, columns)

    @cached_property
    def _size(self) -> float:
        """The response's standard deviation, in units of its errors."""
        at = self.columns.index(self.response)
        return float(np.sqrt(self.reduction.gram[at, at] / max(self.rows, 1))) or 1.0

    def floor(self, index: int) -> float:
        sigma = direct(self.sigma)
        if sigma is None or self.layout.start(sigma) != index:
            return 0.0
        return self._size * (1e-7 if self.rows > self.system.size else 1e-4)

    @cached_property
    def coefficients(self) -> tuple[Element, ...]:
        """The Hypers that only ever shift the mean, in proportion to their value."""
        found, barred = set[Expr](), set(walk(self.sigma))
        for key in self.terms:
            plain = len(key.variables) == 1 and isinstance(key.variables[0], Element)
            (found if plain else barred).update(walk(*key.hypers))
        free = [p for p in self.layout.eta if self.bound.spec.supports[p.name] == REAL]
        return tuple(part for part in free if part in found and part not in barred)

    def collapsed(self, flat: bool) -> Route:
        chosen = list(self.coefficients)
        while not flat:
            blocked = self._blocked(set(chosen))
            if not blocked & set(chosen):
                break
            chosen = [part for part in chosen if part not in blocked]
        if not chosen or self.absorbed:
            return self
        return Gaussian(self.bound, tuple(chosen), flat, self)

    def _blocked(self, chosen: set[Element]) -> set[Expr]:
        """The Hypers whose own priors, or whose place in another's, rule out integrating them."""
        blocked: set[Expr] = set()
        for part in self.layout.eta:
            prior = self.bound.priors.get(part)
            if prior is None:
                return set(chosen)
            if part not in chosen or not (prior.family.is_normal or prior.family.is_flat):
                blocked |= {part, *walk(*prior.args)}
            elif prior.family.is_normal:
                keys = expand(prior.usual["mu"])
                curved = [k for k in keys if len(k.hypers) > 1 or not all(map(direct, k.hypers))]
                blocked |= set(
                    walk(prior.usual["sigma"], *(h for key in curved for h in key.hypers))
                )
        return blocked

    def starts(self) -> list[np.ndarray]:
        eta = moment_start(self)
        return [eta, *scanned_starts(self, eta)]

    def information(self, eta: np.ndarray, tangents: np.ndarray) -> np.ndarray | None:
        return expected_information(self, eta, tangents)


class _LinearForm:
    """A quantity as an offset plus weighted latents, whose moments are filled in for each η."""

    @classmethod
    def of(cls, route: Gaussian, etas: np.ndarray, quantity: Quantity) -> _LinearForm | None:
        expr = substitute(quantity.expr, route.natural)
        return (
            cls(route, etas, expr, quantity)
            if content(expr) != HYPER and is_linear_in_params(expr)
            else None
        )

    def __init__(self, route: Gaussian, etas: np.ndarray, expr: Expr, quantity: Quantity) -> None:
        frame, terms = quantity.frame, expand(expr)
        latents: list[Any] = list(dict.fromkeys(key.rest[0] for key in terms if key.rest))
        slots = {part: slot for slot, part in enumerate(latents)}
        self.terms = [
            (
                slots[key.rest[0]] if key.rest else -1,
                of_hypers(term(Monomial(hypers=key.hypers), coefficient), route.layout, etas)[:, 0],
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
            self.unseen[:, slot] = codes >= len(route.indices[part])
            self.indices[:, slot] = route.indices[part].take(codes, mode="clip")
        self.prior_variance = np.array([np.inf if part in route.flats else 1.0 for part in latents])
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
