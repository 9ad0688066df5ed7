"""Numbers and labels as strict JSON, with their types."""

import datetime
import decimal
import math
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayes_ladder.errors import DataError


def to_json(value: Any) -> Any:
    """A tuple becomes a list, and whatever JSON lacks becomes {its type: its content}."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Index([value])[0]
    elif isinstance(value, np.generic):
        value = value.item()
    match value:
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | str() | int() | float():
            return value
        case tuple():
            return [to_json(item) for item in value]
        case datetime.datetime():
            zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
            return {"timestamp": [value.isoformat(), zone]}
        case datetime.date():
            return {"date": value.isoformat()}
        case datetime.time():
            return {"time": value.isoformat()}
        case datetime.timedelta():
            return {"duration": pd.Timedelta(value).isoformat()}
        case pd.Period():
            return {"period": [value.ordinal, value.freqstr]}
        case pd.Interval():
            return {"interval": to_json((value.left, value.right, value.closed))}
        case bytes():
            return {"bytes": value.hex()}
        case decimal.Decimal():
            return {"decimal": str(value)}
        case uuid.UUID():
            return {"uuid": str(value)}
    raise DataError(
        f"The label {value!r} is a {type(value).__name__}, which a file cannot hold. "
        "Make its column text, and fit again."
    )


def _timestamp(parts: list[Any]) -> pd.Timestamp:
    moment, zone = pd.Timestamp(parts[0]), parts[1]
    return moment.tz_convert(zone) if zone else moment


_READERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "timestamp": _timestamp,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "duration": pd.Timedelta,
    "period": lambda parts: pd.Period(ordinal=parts[0], freq=parts[1]),
    "interval": lambda parts: pd.Interval(*from_json(parts)),
    "bytes": bytes.fromhex,
    "decimal": decimal.Decimal,
    "uuid": uuid.UUID,
}


def from_json(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(from_json, value))
    if isinstance(value, dict):
        ((kind, content),) = value.items()
        return _READERS[kind](content)
    return value


def levels_to_json(levels: pd.Index) -> dict[str, Any]:
    return {"dtype": _dtype_name(levels), "values": [to_json(v) for v in levels.tolist()]}


def levels_from_json(record: dict[str, Any]) -> pd.Index:
    values = [from_json(value) for value in record["values"]]
    return pd.Index(values, dtype=object, tupleize_cols=False).astype(record["dtype"])


def _dtype_name(levels: pd.Index) -> str:
    try:
        pd.api.types.pandas_dtype(str(levels.dtype))
    except (TypeError, NotImplementedError):  # such as a time zone without a name
        return f"datetime64[{levels.unit}, UTC]" if getattr(levels, "tz", None) else "object"
    return str(levels.dtype)
