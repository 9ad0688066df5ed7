"""Match the column that a spec names to the one that a table has."""

from collections.abc import Iterable, Sequence

from bayes_ladder.errors import DataError, listed, nearest


def candidates(name: str, available: Sequence[str]) -> list[str]:
    """The exact matches, or failing those the matches that ignore case and outer spaces."""
    folded = name.strip().casefold()
    return [column for column in available if column == name] or [
        column for column in available if str(column).strip().casefold() == folded
    ]


def match_column(name: str, available: Sequence[str]) -> str:
    """The one column of the table that `name` means."""
    found = candidates(name, available)
    if len(found) == 1:
        return found[0]
    if found:
        raise DataError(
            f"Column {name!r} could be any of {listed(found)}. Give the columns distinct names."
        )
    error = DataError(
        f"The table has no column {name!r}. The nearest names are {nearest(name, available)}."
    )
    error.__dict__["available"] = tuple(available)  # for `load.column_names`
    raise error


def match_columns(names: Iterable[str], available: Sequence[str]) -> dict[str, str]:
    """The column that each name means. Two names never mean one column."""
    meant: dict[str, str] = {}
    for name in names:
        column = match_column(name, available)
        if meant.setdefault(column, name) != name:
            raise DataError(
                f"The model uses both {meant[column]!r} and {name!r}, but the table has only "
                f"{column!r}. Add the other column, or spell the name one way."
            )
    return {name: column for column, name in meant.items()}
