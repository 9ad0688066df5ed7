"""The files that a command is given, other than its table."""

import contextlib
import runpy
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from bayes_ladder.errors import LadderError, SpecError
from bayes_ladder.spec.whole import Spec
from bayes_ladder.tables.atomic import replacing

_NOT_CSV = {".xlsx", ".xlsm", ".xls", ".parquet", ".parq", ".pq"}


class _OnlyTrying(Exception):
    """Leaves `replacing` before it replaces anything."""


def check_outputs(
    csv: Path | None, *others: Path | None, inputs: Iterable[Path | None] = ()
) -> None:
    """Fail before the long work if an output cannot be written, or would replace what is needed."""
    if csv and csv.suffix.lower() in _NOT_CSV:
        raise LadderError(f"--out writes CSV, so name {csv.with_suffix('.csv')} and not {csv}.")
    taken = {path: "an input" for path in inputs if path}
    for path in filter(None, (csv, *others)):
        with contextlib.suppress(_OnlyTrying), replacing(path):
            for other, role in taken.items():
                if _same(path.expanduser(), other.expanduser()):
                    raise LadderError(f"{path} is also {role}. Give this output another name.")
            raise _OnlyTrying
        taken[path] = "another output"


def _same(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.is_file() and first.samefile(second)
    return first.resolve() == second.resolve()


def spec_from(model: Path) -> Spec:
    """Run a Python file, with its folder on the path as a script's is, and take its `spec`."""
    file = model.expanduser()
    if not file.is_file():
        raise SpecError(f"There is no file {model}. --model takes Python that defines `spec`.")
    sys.path.append(str(file.resolve().parent))
    try:
        spec = runpy.run_path(str(file)).get("spec")
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        kind = "" if isinstance(error, LadderError) else f"{type(error).__name__}: "
        raise SpecError(f"{model}{''.join(lines[-1:])}: {kind}{error}") from error
    if not isinstance(spec, Spec):
        raise SpecError(f"{model} must define `spec`, made by bl.Spec, bl.formula or a template.")
    return spec
