"""`lampost.import_runs`: from a source of any kind to a stored cube."""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from lampost.cube.assembly import assemble, check_free
from lampost.cube.chunks import PRIVATE, Cube
from lampost.cube.storage import open_storage
from lampost.data.frames import naming, read_frame
from lampost.data.options import ReadOptions
from lampost.errors import InputError
from lampost.importing.naming import Names, listed
from lampost.importing.storing import Runs, contents_of
from lampost.importing.tables import runs_of_table

if TYPE_CHECKING:
    import xarray as xr

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | xr.Dataset | xr.DataArray"
_NETCDF = (".nc", ".nc4", ".netcdf", ".cdf", ".h5", ".hdf5")


def import_runs(
    source: Source,
    axes: Names = None,
    values: Names = None,
    *,
    store: str | os.PathLike[str],
    whole: Names = None,
    sheet: str | None = None,
    decimal: str | None = None,
    overwrite: bool = False,
) -> "xr.Dataset":
    """Store runs that were made elsewhere as a cube, and return it, opened lazily.

    `source` is a table (CSV, Excel, Parquet, JSON lines or a DataFrame), a folder of Hydra's jobs, or a netCDF,
    Zarr or xarray dataset. `axes` are the columns that tell runs apart, and `values` those that were measured
    (default: all other numbers). `whole` names the axes along one run (default: one called `step` or `epoch`).
    `attrs["notes"]` holds what the command would print about anything left out or reinterpreted.
    """
    from lampost.cube.reading import open_cube

    options = ReadOptions(sheet=sheet, decimal=decimal, spelling="{}={!r}")
    cube, notes = store_runs(source, axes, values, whole, options, store, overwrite)
    return open_cube(cube.storage.location).assign_attrs(notes=notes)


def store_runs(
    source: Source,
    axes: Names,
    values: Names,
    whole: Names,
    options: ReadOptions,
    store: str | os.PathLike[str],
    overwrite: bool,
) -> tuple[Cube, list[str]]:
    """Reads the source and writes its cube. Returns that, with notes on what was assumed."""
    if options.decimal not in (None, "point", "comma"):
        raise InputError(f"decimal must be 'point' or 'comma', but is {options.decimal!r}.")
    storage, notes = open_storage(store), list[str]()
    check_free(storage, overwrite)
    asked = listed(axes), listed(values), None if whole is None else listed(whole)
    with contextlib.ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            runs, names = _read(path, asked, options, notes, stack), [path.resolve().name]
        else:
            runs, names = _in_memory(source, asked, notes), []
        return assemble(storage, contents_of(runs, names), overwrite), notes


_Asked: TypeAlias = tuple[list[str], list[str], list[str] | None]


def _read(
    path: Path, asked: _Asked, options: ReadOptions, notes: list[str], stack: contextlib.ExitStack
) -> Runs:
    if not path.is_dir() and not (path.suffix.lower() in _NETCDF and path.is_file()):
        table = read_frame(path, [*asked[0], *asked[1]], options)
        notes += table.attrs.pop("notes")
        with naming(path):
            return runs_of_table(table, *asked, notes)
    with naming(path):
        if (path / PRIVATE).is_dir():
            raise InputError(
                "it is a lampost cube already. Use it as it is, or join it to others with `lampost merge`."
            )
        if path.is_dir() and not any((path / name).is_file() for name in ("zarr.json", ".zgroup")):
            from lampost.importing.hydra_runs import runs_of_folder

            return runs_of_folder(path, *asked, options, notes)
        from lampost.importing.datasets import open_dataset, runs_of_dataset

        return runs_of_dataset(stack.enter_context(open_dataset(path)), *asked, notes)


def _in_memory(source: object, asked: _Asked, notes: list[str]) -> Runs:
    if isinstance(source, pd.DataFrame):
        levels = [str(name) for name in source.index.names if name is not None and name not in source]
        table = (source.reset_index() if levels else source).rename(columns=str).rename_axis(index=None)
        if table.empty or table.columns.has_duplicates:
            raise InputError("the table needs rows, and a different name for each column.")
        return runs_of_table(table, asked[0] or levels, *asked[1:], notes)
    import xarray as xr

    from lampost.importing.datasets import runs_of_dataset

    if isinstance(source, xr.DataArray):
        source = source.to_dataset(name=source.name or "value")
    if not isinstance(source, xr.Dataset):
        raise InputError(
            f"source must be a path, a DataFrame or a Dataset, but is a {type(source).__name__}."
        )
    return runs_of_dataset(source, *asked, notes)
