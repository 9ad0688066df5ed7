"""A model whose normal θ enter a normal likelihood linearly, as a system of equations.

Each θ is written as its prior's mean plus a multiple of standard normal latents, so nested
Params, correlations and hand-written non-centred models all take one form. The rows are reduced
once; see `crossproducts` for the algebra.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayes_ladder.density.linked import linked_terms
from bayes_ladder.expressions.tree import Const, Expr, product, total, walk
from bayes_ladder.model.bound import Bound
from bayes_ladder.model.frames import By
from bayes_ladder.model.spreads import direct, spreads_of
from bayes_ladder.model.values import Values
from bayes_ladder.numerics.ranges import REAL
from bayes_ladder.numerics.special import LOG_2PI
from bayes_ladder.routes.conjugate import split_noise
from bayes_ladder.routes.hyper_map import HyperMap
from bayes_ladder.routes.route import DoesNotApply
from bayes_ladder.solvers.crossproducts import Block, Reduction, System
from bayes_ladder.solvers.solver import Factor
from bayes_ladder.spec.algebra import (
    Element,
    Monomial,
    expand,
    has_params,
    is_linear_in_params,
    term,
)
from bayes_ladder.spec.nodes import substitute

_ONE = Const(1.0)


class Solved(NamedTuple):
    """The system at one η: its factor, the best latents and the penalised sum of squares there.
    `scales` are Λ's entries over `sigma`, and `jacobian` is that of the atoms."""

    factor: Factor
    latents: np.ndarray
    squares: float
    scales: np.ndarray
    sigma: float
    jacobian: np.ndarray


class LinearModel:
    """`absorbed` Hypers are latents too; `parent` is a model whose reduction may be reused."""

    reduction: Reduction
    columns: list[Expr]
    means: np.ndarray

    def __init__(
        self,
        bound: Bound,
        absorbed: tuple[Element, ...] = (),
        flat: bool = False,
        parent: LinearModel | None = None,
    ) -> None:
        self.bound, self.layout, self.spreads = bound, bound.layout, spreads_of(bound)
        only = bound.only
        if only is None or (like := only.likelihood) is None or not like.family.is_normal:
            raise DoesNotApply("it needs one Observed, with a Normal likelihood")
        if bound.spec.indexed:
            raise DoesNotApply(f"{bound.spec.indexed[0]} takes its levels from another column")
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
            self.columns, self.means = parent.columns, parent.means
            self.reduction = parent.reduction
        else:
            self.columns, (self.means, self.reduction) = columns, self._reduce(columns)
        self.links = linked_terms(bound)
        self._arrange([*(replace(part, is_param=True) for part in absorbed), *self.layout.theta])
        self.rows = float(self.frame.sums((), 1)[0])
        log_errors = float(self.frame.sums((), 1, np.log(self.frame.data(self.error)))[0])
        self.constant = (
            self.frame.table.constant - log_errors + (len(self.flats) - self.rows) * LOG_2PI / 2
        )
        self._last: tuple[bytes, Any] = (b"?", None)

    def _standardise(self, absorbed: tuple[Element, ...], flat: bool) -> dict[Any, Expr]:
        """Each integrated scalar in terms of latents, which take over its name and place."""
        natural: dict[Any, Expr] = {}
        for part in (*absorbed, *self.layout.theta):
            prior, latent = self.bound.priors.get(part), replace(part, is_param=True)
            if (flat and not part.is_param) or (prior and prior.family.is_flat):
                natural[part] = latent
                self.flats.append(latent)
            elif prior and prior.family.is_normal and not has_params(prior.usual["sigma"]):
                noise = self.layout.latents[part].noise(part) if part.is_param else latent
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
        """Put the latents in blocks by grouping, the largest first, and set up the system."""
        members: dict[By, list[Element]] = {}
        for part in latents:
            members.setdefault(part.by, []).append(part)
        order = sorted(members, key=lambda by: (not by, -self.layout.levels(by), -len(members[by])))
        #: Each latent's block, and its place within a level.
        self.homes = {p: (b, k) for b, by in enumerate(order) for k, p in enumerate(members[by])}
        self._write_loadings(known_part=(len(order), 0))
        blocks = [self._block(at, by, len(members[by])) for at, by in enumerate(order)]
        blocks.append(self._block(len(order), (), 1))
        firsts = np.cumsum([0] + [block.levels * block.width for block in blocks])
        #: Each latent's place in the solver, for each level.
        self.indices = {
            part: np.arange(firsts[b] + k, firsts[b + 1], blocks[b].width)
            for part, (b, k) in self.homes.items()
        }
        flat = np.concatenate([np.empty(0, int), *(self.indices[part] for part in self.flats)])
        pairs = [self.indices[link.part][link.pairs] for link in self.links]
        self.system = System(self.reduction, blocks, flat, pairs)
        self.positions = np.empty(self.system.size, np.intp)
        for part, indices in self.indices.items():
            self.positions[indices] = self.layout.positions(part)

    def _write_loadings(self, known_part: tuple[int, int]) -> None:
        """Λ's entries as `mixing` @ `atoms`, where each atom is a product of Hypers and the first
        is sigma. `keys` has each entry's block, latent and column."""
        places = {column: place for place, column in enumerate(self.columns)}
        atoms: dict[Expr, int] = {self.sigma: 0}
        homes = [known_part, *(home for part, home in self.homes.items() if part.by)]
        sums: dict[tuple[int, int, int], dict[int, float]] = {(*home, 0): {} for home in homes}
        for key, coefficient in [*self.terms.items(), (Monomial((self.response,)), -1.0)]:
            home = self.homes[key.rest[0]] if key.rest else known_part  # type: ignore[index]
            atom, column = atoms.setdefault(product(key.hypers), len(atoms)), places[key.column]
            for place, weight in ((column, 1.0), (0, self.means[column])):  # columns are centred
                if weight:
                    entry = sums.setdefault((*home, place), {})
                    entry[atom] = entry.get(atom, 0.0) + coefficient * weight
        keys = sorted(sums)
        self.mixing = np.zeros((len(keys), len(atoms)))
        for row, where in enumerate(keys):
            self.mixing[row, list(sums[where])] = list(sums[where].values())
        self.atoms, self.keys = HyperMap(list(atoms), self.layout), np.array(keys)

    def _block(self, at: int, by: By, width: int) -> Block:
        _, latent, used = self.keys[self.keys[:, 0] == at].T
        columns, used = np.unique(used, return_inverse=True)
        entries = np.column_stack([used, latent])
        return Block(self.frame.codes.get(by), self.layout.levels(by), columns, width, entries)

    def solve(self, eta: np.ndarray) -> Solved:
        """Raises `NotPositiveDefinite` where flat latents are not determined."""
        key, state = self._last
        if key != eta.tobytes():
            atoms, jacobian = self.atoms(eta)
            scales = self.mixing @ atoms / atoms[0]
            links = [link.entries(eta) for link in self.links]
            state = Solved(*self.system.solve(scales, links), scales, atoms[0], jacobian)
            self._last = eta.tobytes(), state
        return state

    def in_natural_units(self, etas: np.ndarray, latents: np.ndarray) -> np.ndarray:
        vectors = np.zeros((len(etas), self.layout.size))
        vectors[:, : self.layout.n_eta] = etas
        vectors[:, self.positions] = latents
        result = vectors.copy()
        for by, parts in itertools.groupby(self.natural, lambda part: part.by):
            values = Values(self.bound, vectors, self.bound.level_frame(by))
            for part in parts:
                result[:, self.layout.positions(part)] = values(self.natural[part])
        return result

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

    @cached_property
    def coefficients(self) -> tuple[Element, ...]:
        """The Hypers that only ever shift the mean, in proportion to their value."""
        found, barred = (
            set[Expr](),
            set(walk(self.sigma, *(x.precision.entries for x in self.links))),
        )
        for key in self.terms:
            plain = len(key.variables) == 1 and isinstance(key.variables[0], Element)
            (found if plain else barred).update(walk(*key.hypers))
        free = [p for p in self.layout.eta if self.bound.spec.supports[p.name] == REAL]
        return tuple(part for part in free if part in found and part not in barred)

    def absorbing(self, flat: bool) -> LinearModel:
        """The same with the coefficients as latents too, under flat priors or their own."""
        chosen = list(self.coefficients)
        while not flat and (blocked := self._blocked(set(chosen)) & set(chosen)):
            chosen = [part for part in chosen if part not in blocked]
        if not chosen or self.absorbed:
            return self
        return LinearModel(self.bound, tuple(chosen), flat, self)

    def _blocked(self, chosen: set[Element]) -> set[Expr]:
        """The Hypers whose own priors, or whose place in another's, rule out integrating them."""
        # A variable is integrated whole or not at all, so that a PyMC model can leave it out.
        split = {part.name for part in self.layout.eta if part not in chosen}
        blocked: set[Expr] = {part for part in chosen if part.name in split}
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
