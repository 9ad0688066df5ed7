"""Where each scalar of a model lives in one flat vector: η first, then θ."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Const, Expr, number
from bayes_ladder.latents.correlated import Correlated, correlation_matrix, partial_correlations
from bayes_ladder.latents.independent import Independent
from bayes_ladder.latents.latent import Latent
from bayes_ladder.latents.linked import Linked
from bayes_ladder.model.derived import Reported, reported
from bayes_ladder.model.design.default_priors import element_name
from bayes_ladder.model.frames import By, Frame
from bayes_ladder.spec.algebra import Element, element, scalars
from bayes_ladder.spec.nodes import Param, Variable, grouping_of
from bayes_ladder.spec.whole import Observed, Spec
from bayes_ladder.tables.table import Labels


class Layout:
    def __init__(self, spec: Spec, groupings: dict[By, Labels]) -> None:
        self.spec, self.groupings = spec, groupings
        self.correlated = _correlated(spec)
        self.widths = {name: math.prod(v.lengths) for name, v in spec.variables.items()}
        self.matrices = {
            block.partials[0].name: block
            for block in self.correlated
            if isinstance(block.partials[0], Element)
        }
        self.widths |= {name: len(block.partials) for name, block in self.matrices.items()}
        for variable in spec.variables.values():
            if variable.prior.family.is_correlation and variable.name not in self.matrices:
                raise SpecError(
                    f"{variable.name!r} must be the `correlation` of two or more Params."
                )
        self.spans: dict[str, slice] = {}
        self.size = self.n_eta = 0
        for variable in spec.hypers + spec.params:
            end = self.size + self.levels(getattr(variable, "by", ())) * self.widths[variable.name]
            self.spans[variable.name], self.size = slice(self.size, end), end
            self.n_eta = self.n_eta if isinstance(variable, Param) else end
        self.derived = {item.name: reported(item, self.levels) for item in spec.derived}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.spec, self.groupings)

    def levels(self, by: By) -> int:
        return len(self.groupings[grouping_of(by)].levels) if by else 1

    def elements(self, *variables: Variable) -> list[Element]:
        return [element(v, index) for v in variables for index in range(self.widths[v.name])]

    @cached_property
    def eta(self) -> list[Element]:
        return self.elements(*self.spec.hypers)

    @cached_property
    def theta(self) -> list[Element]:
        return self.elements(*self.spec.params)

    @cached_property
    def latents(self) -> dict[Element, Latent]:
        """The latent that each scalar of θ belongs to."""
        found: dict[Element, Latent] = {part: Independent((part,)) for part in self.theta}
        found |= {member: block for block in self.correlated for member in block.members}
        for param in self.spec.params:
            for part in self.elements(param) if param.structure is not None else ():
                found[part] = Linked.of(part, param.structure, self.groupings[part.by].levels)
        return found

    def is_linked(self, part: Element) -> bool:
        """Whether the levels of a scalar depend on each other."""
        return part.is_param and self.latents[part].precision is not None

    def start(self, part: Element) -> int:
        return self.spans[part.name].start + part.index

    def positions(self, part: Element) -> np.ndarray:
        """Where the element lives for each level of its grouping."""
        return np.arange(self.start(part), self.spans[part.name].stop, self.widths[part.name])

    def locate(self, part: Element, frame: Frame) -> Any:
        """Where the element lives for each row, or the one place if it is ungrouped."""
        if not part.by:
            return self.start(part)
        return frame.codes[part.key] * self.widths[part.name] + self.start(part)

    def name(self, part: Element) -> str:
        if part.name in self.matrices:
            names = self.matrices[part.name].names
            row, column = (axis[part.index] for axis in np.tril_indices(len(names), -1))
            return f"{part.name}[{names[column]}, {names[row]}]"
        return element_name(self.named[part.name], part.index)  # type: ignore[arg-type]

    @cached_property
    def named(self) -> dict[str, Variable | Reported]:
        """Everything that results report."""
        return {**self.spec.variables, **self.derived}

    def array(self, name: str, values: np.ndarray) -> np.ndarray:
        """One variable in its own shape, from flat vectors on the last axis."""
        flat, variable = values[..., self.spans[name]], self.spec.variables[name]
        if name in self.matrices:
            return correlation_matrix(flat, len(self.matrices[name].members))
        by = getattr(variable, "by", ())
        return flat.reshape(
            (*values.shape[:-1], *((self.levels(by),) if by else ()), *variable.lengths)
        )

    def shape(self, name: str) -> tuple[int, ...]:
        return self.array(name, np.zeros(self.size)).shape

    def held(self, name: str, values: np.ndarray) -> np.ndarray:
        """The same, but a correlation matrix stays as its partial correlations."""
        return values[..., self.spans[name]] if name in self.matrices else self.array(name, values)

    @cached_property
    def names(self) -> dict[Any, str]:
        """The name that PyMC and netCDF see for each variable, response, grouping and axis."""
        taken, names = {"chain", "draw", "__sample__"}, {}

        def claim(key: Any, wanted: str) -> None:
            name = legal_name(wanted)
            while name in taken:
                name += "_"
            taken.add(name)
            names[key] = name

        for name in self.spec.variables:
            claim(name, name)
        for by in self.groupings:
            claim(by, ":".join(by))
        for item in self.spec.observed:
            claim(item, item.name)
        for name in self.derived:
            claim(name, name)
        for name, variable in self.named.items():
            axes = 2 if name in self.matrices else len(variable.shape)
            for axis in range(axes):
                claim((name, axis), f"{names[name]}_dim" + f"_{axis}" * (axes > 1))
        return names

    def row_dimension(self, item: Observed) -> str:
        return self.spare_name(f"{self.names[item]}_row")

    def spare_name(self, wanted: str) -> str:
        while wanted in self.names.values():
            wanted += "_"
        return wanted

    def axes(self, name: str) -> dict[str, Any]:
        """A variable's dimensions, with their labels."""
        variable = self.named[name]
        shape = (self.matrices[name].names,) * 2 if name in self.matrices else variable.shape
        by = getattr(variable, "by", ())
        axes = {self.names[by]: flat_labels(self.groupings[by].levels)} if by else {}
        for place, axis in enumerate(shape):
            axes[self.names[name, place]] = np.arange(axis) if isinstance(axis, int) else list(axis)
        return axes


def legal_name(wanted: str) -> str:
    """PyMC refuses a slash or an outer colon, and reads "::" as a nested model."""
    return wanted.replace("/", "_").replace("::", ":_").strip(":") or "_"


def flat_labels(levels: pd.Index) -> pd.Index:
    """netCDF has no MultiIndex, so a cell's labels are joined with colons."""
    if not isinstance(levels, pd.MultiIndex):
        return levels.rename(None)
    parts = [levels.get_level_values(i).astype(str) for i in range(levels.nlevels)]
    joined = parts[0].str.cat(parts[1:], sep=":").rename(None)
    return joined if joined.is_unique else pd.Index([str(cell) for cell in levels])


def _correlated(spec: Spec) -> list[Correlated]:
    blocks: dict[tuple[Any, By], list[Param]] = {}
    for param in spec.params:
        if param.correlation is not None and number(param.correlation) != 0:
            blocks.setdefault((param.correlation, param.by), []).append(param)
    found = []
    for (correlation, _), params in blocks.items():
        members = tuple(part for param in params for part in scalars(param).flat)
        names = tuple(element_name(spec.variables[part.name], part.index) for part in members)
        size, fixed = len(members), number(correlation)
        if size < 2:
            continue
        partials: list[Expr]
        if fixed is None:
            partials = [element(correlation, index) for index in range(size * (size - 1) // 2)]
        elif -1 / (size - 1) < fixed < 1:
            factor = np.linalg.cholesky(np.where(np.eye(size), 1.0, fixed))
            partials = list(map(Const, partial_correlations(factor).tolist()))
        else:
            raise SpecError(f"{size} effects cannot all have the correlation {fixed:g}.")
        found.append(Correlated(members, names, tuple(partials)))
    return found
