"""A bound model and its solutions as JSON records and named arrays, and back."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.tree import Apply, walk
from bayes_ladder.inference.problem import Problem
from bayes_ladder.inference.sampler import STAT_NAMES, Stats
from bayes_ladder.inference.solution import Options, Solution
from bayes_ladder.model.bound import Bound, assemble
from bayes_ladder.model.design.default_priors import with_plain_correlation
from bayes_ladder.model.layout import Layout
from bayes_ladder.model.needs import complete_rows
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.spec.whole import Spec
from bayes_ladder.stairs.record import stair_of
from bayes_ladder.storage.scalars import from_json, levels_from_json, levels_to_json, to_json
from bayes_ladder.storage.specs import SpecWriter, read_parts
from bayes_ladder.tables.table import Labels, Table

Record = dict[str, Any]
# The fields of a Solution whose last axis runs over the variables, and its other arrays.
_BY_VARIABLE = ("vector", "draws", "nodes", "cloud")
_WEIGHTS = ("weights", "cloud_weights")
_EARLIER_MAX_DEPTH = 10


class Arrays(dict[str, np.ndarray]):
    def put(self, wanted: str, values: np.ndarray | None) -> str | None:
        """Keep an array, and return the name by which a record refers to it."""
        if values is None:
            return None
        name = f"{wanted}_{len(self)}"
        self[name] = np.asarray(values)
        return name

    def fetch(self, name: str | None) -> Any:
        return None if name is None else self[name]


def model_record(fit: Fit, arrays: Arrays) -> Record:
    """What the stairs of a ladder share: the spec, the table, and the meaning of each column."""
    bound, writer = fit.bound, SpecWriter()
    declared, settled = writer.add(bound.declared), writer.add(bound.spec)
    table = _table_record(bound.table, writer, arrays)
    probe = np.nan_to_num(fit.solution.vector, nan=0.5) if writer.code else None
    return {
        "parts": writer.records,
        "declared": declared,
        "settled": settled,
        "text": repr(bound.declared),
        "functions": len(writer.code),
        "probe": arrays.put("probe", probe),
        "signature": None if probe is None else _signature(bound, probe),
        "table": table,
        "groupings": [
            {"by": list(by), "cells": arrays.put("cells", _cells(labels.levels))}
            for by, labels in bound.layout.groupings.items()
        ],
        "columns": {
            name: {"start": span.start, "members": _members(bound.layout, name)}
            for name, span in bound.layout.spans.items()
        },
        "frozen": arrays.put("frozen", bound.frozen),
        "notes": list(bound.notes),
    }


def fit_record(fit: Fit, arrays: Arrays) -> Record:
    solution = fit.solution

    def put(name: str, values: np.ndarray | None) -> str | None:
        return arrays.put(f"{fit.stair}_{name}", values)

    return {
        "stair": solution.stair.name,
        "route": solution.route,
        "status": solution.status,
        "notes": list(solution.notes),
        "seconds": fit.seconds,
        "options": _scalars(asdict(fit.options)),
        "log_likelihood": to_json(solution.log_likelihood),
        "log_evidence": to_json(solution.log_evidence),
        "diagnostics": _scalars(solution.diagnostics),
        "limit_columns": put("limit_columns", np.array(list(solution.limits), np.int64)),
        "limits": put("limits", np.array(list(solution.limits.values()), float)),
        "sample_stats": {name: put(name, stat) for name, stat in solution.sample_stats.items()},
        **{name: put(name, getattr(solution, name)) for name in _BY_VARIABLE + _WEIGHTS},
    }


class StoredModel:
    """A model rebuilt from its record, on which the fits that share it are rebuilt."""

    def __init__(self, record: Record, arrays: Arrays, supplied: Spec | None) -> None:
        parts = _parts(record, supplied)
        spec, table = parts[record["settled"]], _table(record["table"], parts, arrays)
        bound = assemble(spec, spec, *complete_rows(spec.observed, table))
        self._arrays, self._columns = arrays, _stored_columns(record, bound.layout, arrays)
        if record["functions"]:
            found = _signature(bound, self._vectors(record["probe"]))
            if np.shape(found) != np.shape(record["signature"]) or not np.allclose(
                found, record["signature"], rtol=1e-8, atol=0
            ):
                raise SpecError(
                    "A function in the spec gives other values than it did when the result was "
                    "saved. Pass the spec as it was then, or fit again."
                )
        declared, frozen = parts[record["declared"]], self._vectors(record["frozen"])
        self.problem = Problem(
            replace(bound, declared=declared, notes=tuple(record["notes"]), frozen=frozen)
        )

    def _vectors(self, name: str | None) -> Any:
        """An array over all the variables, or over η alone, in the order of today's layout."""
        values = self._arrays.fetch(name)
        return None if values is None else values.take(self._columns[: values.shape[-1]], axis=-1)

    def fit(self, record: Record) -> Fit:
        arrays = self._arrays
        positions = np.argsort(self._columns)[arrays[record["limit_columns"]]]
        solution = Solution(
            stair=stair_of(record["stair"]),
            route=record["route"],
            status=record["status"],
            notes=tuple(record["notes"]),
            limits=dict(zip(positions.tolist(), arrays[record["limits"]].tolist())),
            log_likelihood=from_json(record["log_likelihood"]),
            log_evidence=from_json(record["log_evidence"]),
            sample_stats=_sample_stats(record["sample_stats"], arrays),
            diagnostics={name: from_json(value) for name, value in record["diagnostics"].items()},
            **{name: self._vectors(record[name]) for name in _BY_VARIABLE},
            **{name: arrays.fetch(record[name]) for name in _WEIGHTS},
        )
        return Fit(self.problem, solution, Options(**record["options"]), record["seconds"])


def _sample_stats(record: Record, arrays: Arrays) -> Stats:
    """Under ArviZ's names. Earlier files have nutpie's, and no record of the depth's limit."""
    stats = {STAT_NAMES.get(name, name): arrays[key] for name, key in record.items()}
    if "tree_depth" in stats:
        stats.setdefault("reached_max_treedepth", stats["tree_depth"] >= _EARLIER_MAX_DEPTH)
    return stats


def _scalars(values: Mapping[str, Any]) -> Record:
    return {name: to_json(value) for name, value in values.items()}


def _table_record(table: Table, writer: SpecWriter, arrays: Arrays) -> Record:
    return {
        "rows": int(table.size),
        "numbers": [
            {"expression": writer.add(expr), "values": arrays.put("numbers", values)}
            for expr, values in table.numbers.items()
        ],
        "labels": {
            name: {
                "codes": arrays.put("codes", labels.codes),
                "levels": levels_to_json(labels.levels),
                "ordered": bool(labels.ordered),
            }
            for name, labels in table.labels.items()
        },
        "frequency": arrays.put("frequency", table.frequency),
        "constant": to_json(table.constant),
    }


def _table(record: Record, parts: list[Any], arrays: Arrays) -> Table:
    return Table(
        record["rows"],
        {parts[item["expression"]]: arrays[item["values"]] for item in record["numbers"]},
        {
            name: Labels(arrays[item["codes"]], levels_from_json(item["levels"]), item["ordered"])
            for name, item in record["labels"].items()
        },
        frequency=arrays.fetch(record["frequency"]),
        constant=from_json(record["constant"]),
    )


def _cells(levels: pd.Index) -> np.ndarray:
    """For each group, the place of its label among the levels of each `by` column."""
    codes = levels.codes if isinstance(levels, pd.MultiIndex) else [np.arange(len(levels))]
    return np.stack(codes, axis=1).astype(np.int64)


def _members(layout: Layout, name: str) -> list[str] | None:
    return list(layout.matrices[name].names) if name in layout.matrices else None


def _stored_columns(record: Record, layout: Layout, arrays: Arrays) -> np.ndarray:
    """For each position of today's layout, the file's column with that variable and label."""
    groups: dict[tuple[str, ...], np.ndarray] = {(): np.zeros(1, int)}
    for grouping in record["groupings"]:
        by, cells = tuple(grouping["by"]), arrays[grouping["cells"]]
        stored, today = (
            pd.MultiIndex.from_arrays(codes.T)
            for codes in (cells, _cells(layout.groupings[by].levels))
        )
        groups[by] = stored.get_indexer(today)
    columns = np.empty(layout.size, np.intp)
    for name, span in layout.spans.items():
        entry, width = record["columns"][name], layout.widths[name]
        if entry["members"] != _members(layout, name):
            raise ValueError(f"{name!r} correlates other effects than the spec does")
        rows = groups[getattr(layout.spec.variables[name], "by", ())]
        columns[span] = (entry["start"] + rows[:, None] * width + np.arange(width)).ravel()
    if not np.array_equal(np.sort(columns), np.arange(layout.size)):
        raise ValueError("its columns do not match its model")
    return columns


def _parts(record: Record, supplied: Spec | None) -> list[Any]:
    if supplied is None:
        if record["functions"]:
            raise SpecError(
                "This model uses apply() or an ExponentialFamily, and a file holds no code. Supply "
                "the spec again: bl.load(path, spec=spec), or --model on the command line."
            )
        return read_parts(record["parts"], ())
    writer = SpecWriter()
    writer.add(supplied)
    # With too few functions, or one of the wrong kind, the saved spec cannot even be made.
    with contextlib.suppress(IndexError, AttributeError, StopIteration, SpecError):
        parts = read_parts(record["parts"], writer.code)
        # Format 1 held a formula's default correlation as the LKJCorr that it then was.
        forms = {supplied, supplied.revised(with_plain_correlation)}
        if forms & {parts[record["declared"]], parts[record["settled"]]}:
            return parts
    raise SpecError(f"The spec differs from the saved one. Pass that one:\n{record['text']}")


def _signature(bound: Bound, vector: np.ndarray) -> list[list[float]]:
    """Two sums of what each of the user's functions gives at `vector`, to tell if it changed."""
    from bayes_ladder.model.tensors import QUICK
    from bayes_ladder.numerics.programs import GRAPH_LOCK

    with GRAPH_LOCK, np.errstate(all="ignore"):
        outputs = [np.ravel(graph.eval(**QUICK)) for graph in _user_graphs(bound, vector)]
    finite = [np.clip(values[np.isfinite(values)], -1e200, 1e200) for values in outputs]
    return [[float(np.abs(values + shift).sum()) for shift in (0, 1)] for values in finite]


def _user_graphs(bound: Bound, vector: np.ndarray) -> Iterator[Any]:
    import pytensor.tensor as pt

    from bayes_ladder.model.tensors import Tensors, log_density, unpack

    variables = unpack(bound.layout, pt.as_tensor(vector))
    uses: list[tuple[Any, Any, Tensors, int]] = [
        (item.likelihood, item.response, Tensors(frame, variables), 0)
        for item, frame in zip(bound.spec.observed, bound.frames)
    ]
    for name in sorted(bound.spec.variables):
        variable = bound.spec.variables[name]
        by = getattr(variable, "by", ())
        tensors = Tensors(bound.level_frame(by), variables, by)
        uses.append((variable.prior, variable, tensors, len(variable.lengths)))
    for used, value, tensors, axes in uses:
        yield from (tensors(part) for part in walk(value, *used.args) if isinstance(part, Apply))
        if used.custom is not None:
            yield log_density(used, tensors(value), partial(tensors, axes=axes))
