"""Specs and expressions as a list of JSON records, in which each refers to earlier ones by place.

A list and not a tree, because the columns of `poly()` share their parts exponentially often.
Functions are never stored: a record gives a function's place among those of the caller's spec.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from bayes_ladder.errors import SpecError
from bayes_ladder.expressions.bases import Basis, StandardColumn
from bayes_ladder.expressions.tree import Apply, Col, Const, Is, Label, Lookup, Matrix, Op, Term
from bayes_ladder.families.distributions import Distribution
from bayes_ladder.families.family import FAMILIES
from bayes_ladder.latents.linked import Structure
from bayes_ladder.spec.nodes import Alias, At, Derived, Hyper, Param
from bayes_ladder.spec.whole import Observed, Spec
from bayes_ladder.storage.scalars import from_json, to_json

# An Op's name is looked up in NumPy and PyTensor, so a file may use these and no others.
OPERATIONS = frozenset({
    "add", "sub", "mul", "div", "pow", "neg", "matmul", "exp", "log", "log1p", "sqrt", "abs",
    "sin", "cos", "tanh", "invlogit", "softplus", "gammaln", "center", "scale", "category", "poly",
    "expm1", "sign", "floor", "ceil", "round", "mod", "floor_divide", "tan", "arcsin", "arccos",
    "arctan", "maximum", "minimum", "lt", "le", "gt", "ge", "eq", "among", "in", "and", "or", "not",
    "ifelse", "mean", "median", "min", "max", "root_mean_square", "ave", "as_is",
    "as_numeric", "relevel", "reorder", "sum_coded", "raw_poly",
})  # fmt: skip


@dataclass(frozen=True)
class _Levels:
    """A category's levels, stored once for all of its indicators."""

    column: str
    values: tuple[Any, ...]


def _refuse_unsaved_fields(part: Any, *saved: str) -> None:
    """A field that has no place in the record must not be lost in silence."""
    for field in fields(part):
        if field.name not in saved and getattr(part, field.name) != field.default:
            raise SpecError(f"{part} cannot be saved: a file has no place for its {field.name}.")


class SpecWriter:
    def __init__(self) -> None:
        self.records: list[dict[str, Any]] = []
        #: The functions of `apply` and the exponential families, in order of appearance.
        self.code: list[Any] = []
        self._places: dict[Any, int] = {}

    def add(self, part: Any) -> int:
        """The place of a spec, or of any part of one, in `records`."""
        if part not in self._places:
            self.records.append(self._record(part))
            self._places[part] = len(self.records) - 1
        return self._places[part]

    def _all(self, parts: Sequence[Any]) -> list[int]:
        return [self.add(part) for part in parts]

    def _code(self, code: Any) -> int:
        if code not in self.code:
            self.code.append(code)
        return self.code.index(code)

    def _record(self, part: Any) -> dict[str, Any]:
        match part:
            case Const(value):
                return {"kind": "number", "value": to_json(value)}
            case Col(name):
                return {"kind": "column", "name": name}
            case Label(value):
                return {"kind": "label", "value": value}
            case Lookup(text, by, labels, values, default, args):
                entries = to_json((text, by, labels, values, default))
                return {"kind": "lookup", "entries": entries, "args": self._all(args)}
            case Alias(name, _, _, weights, partners, slack):
                relation = to_json((weights, partners, slack))
                columns = self._all(part.exprs)
                return {"kind": "alias", "name": name, "args": columns, "relation": relation}
            case _Levels(column, values):
                return {"kind": "levels", "column": column, "values": to_json(values)}
            case Is(column, level, levels):
                known = self.add(_Levels(column, levels))
                return {"kind": "indicator", "level": to_json(level), "levels": known}
            case Op(name, args) if name in OPERATIONS:
                return {"kind": "operation", "name": name, "args": self._all(args)}
            case Matrix(args, labels):
                return {"kind": "matrix", "args": self._all(args), "labels": to_json(labels)}
            case Term(args, block, intercept):
                return {
                    "kind": "term",
                    "args": self._all(args),
                    "block": block,
                    "intercept": intercept,
                }
            case Basis(members, columns, mixing):
                triangle = [row[place + 1 :] for place, row in enumerate(mixing)]
                numbers = {"members": to_json(members), "above": to_json(tuple(triangle))}
                return {"kind": "basis", "args": self._all(columns), **numbers}
            case StandardColumn(args, basis, place):
                at = {"basis": self.add(basis), "place": place}
                return {"kind": "standard column", "args": self._all(args), **at}
            case Apply(fn, args):
                return {"kind": "apply", "args": self._all(args), "code": self._code(fn)}
            case Distribution(name, given, custom, links):
                parameters = [[key, self.add(value)] for key, value in given]
                code = None if custom is None else self._code(custom)
                return {
                    "kind": "distribution",
                    "name": name,
                    "parameters": parameters,
                    "code": code,
                } | ({"links": [list(pair) for pair in links]} if links else {})
            case Hyper(name, prior, nominal, shape):
                common = {"name": name, "prior": self.add(prior), "shape": to_json(shape)}
                return {"kind": "hyper", **common, "nominal": nominal}
            case Structure():
                state = {key: to_json(x) for key, x in part.__getstate__().items() if key != "args"}
                kind = {"kind": "structure", "name": type(part).__name__}
                return {**kind, "args": self._all(part.args), "fields": state}
            case Param(name, prior, by, shape, correlation, structure):
                common = {"name": name, "prior": self.add(prior), "shape": to_json(shape)}
                common |= {} if structure is None else {"structure": self.add(structure)}
                joint = None if correlation is None else self.add(correlation)
                return {"kind": "param", **common, "by": list(by), "correlation": joint}
            case At(args, columns):
                return {"kind": "at", "args": self._all(args), "columns": list(columns)}
            case Derived(name, expression):
                return {"kind": "derived", "name": name, "args": [self.add(expression)]}
            case Observed():
                _refuse_unsaved_fields(part, "column", "likelihood", "aliases")
                response, likelihood = self._all([part.response, part.likelihood])
                record = {"kind": "observed", "response": response, "likelihood": likelihood}
                return record | ({"args": self._all(part.aliases)} if part.aliases else {})
            case Spec():
                record = {"kind": "spec", "observed": self._all(part.observed)}
                return record | ({"args": self._all(part.derived)} if part.derived else {})
        raise SpecError(
            f"{part} cannot be saved. Build the model from the package's own functions."
        )


def read_parts(records: list[dict[str, Any]], code: Sequence[Any]) -> list[Any]:
    """What each record stands for. `code` is that of a `SpecWriter` for the same spec."""
    parts: list[Any] = []
    for record in records:
        parts.append(_part(record, parts, code))
    return parts


def _part(record: dict[str, Any], parts: list[Any], code: Sequence[Any]) -> Any:
    args = tuple(parts[place] for place in record.get("args", ()))
    match record:
        case {"kind": "number", "value": value}:
            return Const(from_json(value))
        case {"kind": "column", "name": name}:
            return Col(name)
        case {"kind": "label", "value": value}:
            return Label(value)
        case {"kind": "lookup", "entries": entries}:
            text, by, labels, values, default = from_json(entries)
            return Lookup(text, by, labels, values, default, args)
        case {"kind": "alias", "name": name, "relation": relation}:
            return Alias(name, args[0], args[1:], *from_json(relation))
        case {"kind": "levels", "column": column, "values": values}:
            return _Levels(column, from_json(values))
        case {"kind": "indicator", "level": level, "levels": levels}:
            return Is(parts[levels].column, from_json(level), parts[levels].values)
        case {"kind": "operation", "name": name} if name in OPERATIONS:
            return Op(name, args)
        case {"kind": "matrix", "labels": labels}:
            return Matrix(args, from_json(labels))
        case {"kind": "term", "block": block, "intercept": intercept}:
            return Term(args, block, intercept)
        case {"kind": "basis", "members": members, "above": above}:
            rows = ((0.0,) * place + (1.0, *row) for place, row in enumerate(from_json(above)))
            return Basis(from_json(members), args, tuple(rows))
        case {"kind": "standard column", "basis": basis, "place": place}:
            return StandardColumn(args, parts[basis], place)
        case {"kind": "apply", "code": place}:
            return Apply(code[place], args)
        case {"kind": "distribution", "name": name, "parameters": parameters, "code": place}:
            given = tuple((key, parts[value]) for key, value in parameters)
            if place is None and name not in FAMILIES:
                raise SpecError(f"The saved model uses the family {name!r}. Define it, then load.")
            links = tuple(map(tuple, record.get("links", ())))
            return Distribution(name, given, None if place is None else code[place], links)
        case {"kind": "hyper", "name": name, "prior": prior, "shape": shape, "nominal": nominal}:
            return Hyper(name, parts[prior], nominal, from_json(shape))
        case {"kind": "param", "name": name, "prior": prior, "shape": shape, "correlation": joint}:
            correlation = None if joint is None else parts[joint]
            structure = parts[record["structure"]] if "structure" in record else None
            return Param(name, parts[prior], record["by"], from_json(shape), correlation, structure)
        case {"kind": "at", "columns": columns}:
            return args[0].at(columns)
        case {"kind": "derived", "name": name}:
            return Derived(name, *args)
        case {"kind": "structure", "name": name, "fields": fields}:
            if name not in Structure.kinds:
                raise SpecError(
                    f"The saved model has the structure {name!r}. Define it, then load."
                )
            state = {key: from_json(value) for key, value in fields.items()}
            return Structure.kinds[name](args=args, **state)
        case {"kind": "observed", "response": response, "likelihood": likelihood}:
            return Observed(parts[response], parts[likelihood], args)
        case {"kind": "spec", "observed": observed}:
            return Spec(*(parts[place] for place in observed), *args)
    raise ValueError(f"unknown record {record}")
