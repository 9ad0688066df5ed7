"""Bind a spec to a table, wherever the table lives."""

from typing import Any

from bayes_ladder.bind.bound import Bound, bind
from bayes_ladder.spec.nodes import Spec


def bind_source(spec: Spec, source: Any, encoding: str | None = None) -> Bound:
    return bind(spec, source, encoding)
