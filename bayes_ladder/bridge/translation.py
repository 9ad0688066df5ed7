"""Turn a model's sites into the nodes of a spec, and its arrays into columns."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from bayes_ladder.bridge.arrays import array_of, element_of, with_matrices
from bayes_ladder.bridge.cells import Pick, Source, Unreadable, multiplied
from bayes_ladder.bridge.columns import Column
from bayes_ladder.bridge.groupings import Groupings, Place, Use
from bayes_ladder.bridge.sites import Site, reading
from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Col, Const, Expr, Is, as_expr, is_op, walk
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.spec.nodes import Derived, Hyper, Param, Variable, variables_in
from bayes_ladder.spec.whole import Observed

#: An array that rows index without being its groups costs a column of indicators an element.
MOST_INDICATORS = 200


class Translation:
    def __init__(self, model: Any, sites: list[Site], params: Collection[str] | None) -> None:
        self.groupings, self.params = Groupings(model, sites, params), params
        self.columns = self.groupings.columns
        self.variables: dict[Source, Variable | Derived] = {}
        self.observed: list[Observed] = []
        self._pooled = _pooled(sites)
        for site in sites:
            with reading(site.name):
                if site.is_observed:
                    self.observed.append(self._observed(site))
                elif site.basis is not None:
                    vector = as_expr(site.basis) @ self._variable(site)
                    self.variables[site.source] = Derived(site.rv.name, vector)
                else:
                    self.variables[site.source] = self._variable(site)

    def _observed(self, site: Site) -> Observed:
        rows = self.groupings.place(site).rows
        self.columns.response(site.name, rows, np.ravel(site.source.values))  # type: ignore[arg-type]
        return Observed(site.name, self._distribution(site))

    def _variable(self, site: Site) -> Variable:
        prior, grouping = self._distribution(site), self.groupings.found[site.source]
        inner = [k for k in range(len(site.source.shape)) if k not in grouping.axes]
        axes = [self.columns.axis(site.source, k) for k in inner]
        is_labelled = all(axis.name for axis in axes)
        shape = [tuple(map(str, a.labels)) if is_labelled else len(a.labels) for a in axes]
        shape = shape if site.basis is None else [site.basis.shape[1]]
        if site.covariance and site.is_correlated:
            if [len(axis.labels) for axis in axes] != [site.covariance.size] or not grouping.by:
                raise Unreadable("has correlated effects that are not read at each row's own group")
            return Param(site.name, prior, grouping.by, shape, site.covariance.correlation)
        if self._is_param(site, prior):
            return Param(site.name, prior, grouping.by, shape)
        return Hyper(site.name, prior, shape=shape)

    def _is_param(self, site: Site, prior: Distribution) -> bool:
        if self.params is not None:
            return site.name in self.params
        is_child = any(isinstance(parent, Param) for parent in variables_in(*prior.args))
        return is_child or site.source in self.groupings.indexed | self._pooled

    def _distribution(self, site: Site) -> Distribution:
        place, shape = self.groupings.place(site), site.source.shape
        leaf = functools.partial(self.leaf, f"{site.name}_x")
        args = [written(place.of(shape, arg), place, leaf) for arg in site.args]
        try:
            return site.read(*args)
        except SpecError as error:
            raise Unreadable(f"has parameters that a spec refuses ({error})") from None

    def leaf(self, hint: str, source: Source, rows: np.ndarray, positions: np.ndarray) -> Expr:
        """`hint` names the columns of arrays that have no name in the model."""
        use = Use.of(source, rows, positions)
        if source.values is None:
            return self._random(source, use)
        values = source.values.ravel()[positions]
        if np.isnan(values).any():
            raise Unreadable(f"uses missing values of {source.name or 'an array'}")
        if len(values) == 1:
            return Const(float(values[0]))
        return Col(self.columns.numbers(self._column_name(source, use) or hint, rows, values))

    def _column_name(self, source: Source, use: Use) -> str | None:
        """A column of a matrix is called after the matrix and its own label."""
        fixed = [k for k, n in enumerate(source.shape) if k not in use.varying and n > 1]
        labels = [str(self.columns.axis(source, k).labels[use.index[k][0]]) for k in fixed]
        return source.name and "_".join([source.name, *labels])

    def _random(self, source: Source, use: Use) -> Expr:
        variable, grouping = self.variables[source], self.groupings.found[source]
        columns = self.groupings.labels(source, use)
        if not grouping.axes:
            return _by_indicators(variable, source.shape, use, columns)
        index = tuple(int(codes[0]) for codes in use.index if len(codes) == 1)
        assert isinstance(variable, Param)
        return element_of(variable.at([c.name for c in columns]), variable.lengths, index)


def _pooled(sites: list[Site]) -> set[Source]:
    """Values in a likelihood that share a learnt prior: effects, though no row indexes them."""
    direct = {source for site in sites if site.is_observed for source in site.parents}
    effects = [site for site in sites if site.source in direct and site.parents]
    counts: Counter[Source] = Counter()
    for site in effects:
        counts.update(dict.fromkeys(site.parents, math.prod(site.source.shape)))
    return {site.source for site in effects if any(counts[x] > 1 for x in site.parents)}


def written(
    placed: Expr, place: Place, leaf: Callable[[Source, np.ndarray, np.ndarray], Expr]
) -> Expr:
    """A spec's expression. `leaf` writes the scalar that some rows read at some positions."""
    if isinstance(placed, Pick):
        items = [leaf(placed.source, place.rows, positions) for positions in place.split(placed)]
        return array_of(items, place.positions.shape[1:])
    parts = [written(child, place, leaf) for child in placed.children]
    if is_op(placed, "add") and (place.positions.ndim == 1 or _is_one_number(placed)):
        return with_matrices(parts)
    return placed.with_children(tuple(parts))


def _is_one_number(placed: Expr) -> bool:
    return not any(x.positions.ndim for x in walk(placed) if isinstance(x, Pick))


def _by_indicators(
    variable: Variable | Derived, lengths: tuple[int, ...], use: Use, columns: tuple[Column, ...]
) -> Expr:
    """The element of an ungrouped array that each row reads, as a sum over all that it might."""
    count = math.prod(lengths[axis] for axis in use.varying)
    if count > MOST_INDICATORS:
        raise Unreadable(
            f"indexes {variable.name!r}, which has {count:,} elements. Over {MOST_INDICATORS}, "
            "that must be a Param which is read only at each row's own group, and never summed"
        )
    choices: list[list[tuple[int, Expr]]] = [[(int(x[0]), Const(1.0))] for x in use.index]
    for axis, column in zip(use.varying, columns):
        assert column.axis is not None
        levels = tuple(column.axis.labels.tolist())
        choices[axis] = [(k, Is(column.name, level, levels)) for k, level in enumerate(levels)]
    terms = []
    for choice in itertools.product(*choices):
        value = element_of(variable, lengths, tuple(place for place, _ in choice))
        terms.append(multiplied([*(indicator for _, indicator in choice), value]))
    return with_matrices(terms) if columns else terms[0]
