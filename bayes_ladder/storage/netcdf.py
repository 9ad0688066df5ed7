"""Save a Fit or a Ladder as one netCDF file, and load it. docs/files.md gives the format."""

import io
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayes_ladder.errors import DataError, SpecError
from bayes_ladder.posterior.fit import Fit
from bayes_ladder.posterior.ladder import Ladder
from bayes_ladder.spec.whole import Spec
from bayes_ladder.storage.draws import draw_groups
from bayes_ladder.storage.fits import Arrays, StoredModel, fit_record, model_record
from bayes_ladder.tables.atomic import replacing

FORMAT = 2
_MARK, _GROUP = "bayes_ladder_format", "bayes_ladder"
_HDF5 = b"\x89HDF\r\n\x1a\n"
# What HDF5, JSON and the records' readers raise on a file that is not as it was written.
_DAMAGE = (OSError, RuntimeError, LookupError, ValueError, TypeError, AttributeError)


def save(result: Fit | Ladder, path: str | os.PathLike[str]) -> None:
    """Write one netCDF file, from which ArviZ alone can read the draws.

    It holds the columns that the model uses. An earlier file is replaced whole, or not at all.
    """
    if not isinstance(result, Fit | Ladder):
        raise SpecError(f"save takes a Fit or a Ladder first, not {type(result).__name__}.")
    fits = [result] if isinstance(result, Fit) else list(result.values())
    state = _state(result, fits)
    with replacing(_path(path)) as temporary:
        groups = dict(draw_groups(fits)) | {f"/{_GROUP}": state}
        groups["/"] = groups["/"].assign_attrs({_MARK: FORMAT})
        # Made in memory, because HDF5 does not recover from a failed write to a full disk.
        content = io.BytesIO()
        xr.DataTree.from_dict(groups).to_netcdf(content, engine="h5netcdf")
        temporary.write_bytes(content.getvalue())


def load(path: str | os.PathLike[str], spec: Spec | None = None) -> Fit | Ladder:
    """Read what `save` wrote. Nothing in the file is run as code.

    A model with `apply` or an `ExponentialFamily` needs its `spec` again, which is checked.
    """
    if spec is not None and not isinstance(spec, Spec):
        raise SpecError(f"`spec` must be a Spec, not {type(spec).__name__}.")
    file = _path(path)
    try:
        arrays = _read(file)
        manifest = json.loads(arrays["manifest"].tobytes())
        models = [StoredModel(record, arrays, spec) for record in manifest["models"]]
        fits = [models[record["model"]].fit(record) for record in manifest["fits"]]
        if manifest["result"] == "fit":
            return fits[0]
        return Ladder({fit.stair: fit for fit in fits}, manifest["failures"])
    except (DataError, SpecError):
        raise
    except _DAMAGE as error:
        raise DataError(
            f"{file} is cut short or damaged ({error}). Copy it or save it again."
        ) from error


def _path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise SpecError(f"`path` must be a file's path, not {type(path).__name__}.")
    return Path(path).expanduser()


def _state(result: Fit | Ladder, fits: list[Fit]) -> xr.Dataset:
    """All that `load` reads: a JSON manifest, and the arrays that it names."""
    arrays, models = Arrays(), {fit.bound: fit for fit in fits}
    manifest = {
        "result": "fit" if isinstance(result, Fit) else "ladder",
        "models": [model_record(fit, arrays) for fit in models.values()],
        "fits": [{"model": list(models).index(f.bound), **fit_record(f, arrays)} for f in fits],
        "failures": getattr(result, "failures", {}),
    }
    arrays["manifest"] = np.frombuffer(json.dumps(manifest, allow_nan=False).encode(), np.uint8)
    return xr.Dataset({
        name: xr.Variable(
            [f"axis{axis}_{size}" for axis, size in enumerate(values.shape)],
            values,
            encoding={"fletcher32": values.size > 0},  # a checksum, verified on reading
        )
        for name, values in arrays.items()
    })  # fmt: skip


def _read(file: Path) -> Arrays:
    foreign = DataError(f"{file} is not a saved result. Give a file written by save() or --save.")
    try:
        stream = file.open("rb")
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    with stream:
        if stream.read(len(_HDF5)) != _HDF5:
            raise foreign
        stream.seek(0)
        with xr.open_dataset(
            stream, engine="h5netcdf", phony_dims="access", decode_cf=False
        ) as root:
            version = root.attrs.get(_MARK)
        if version is None:
            raise foreign
        if version > FORMAT:
            raise DataError(
                f"{file} has format {version}, and this release reads up to format {FORMAT}. "
                "Upgrade bayes_ladder."
            )
        stream.seek(0)
        with xr.open_dataset(stream, engine="h5netcdf", group=_GROUP) as state:
            return Arrays({str(name): state[name].to_numpy() for name in state})
