"""A cube's spectra by setting, which is a point of the grid less its eigenvalue and its overall size."""

import numpy as np
import pandas as pd
import xarray as xr

from lampost_analysis.labels import describe
from lampost_analysis.memory import cached
from lampost_analysis.sections import Needs, axes
from lampost_analysis.sections.kernel_shared.results import (
    kernel_cells,
    settings,
)

_UNUSED = {
    "linear": ("activation", "psi", "input_scale", "readout_std"),
    "second_layer": ("readout_std",),
}


@cached
def needed(cube: xr.Dataset, *variables: str) -> pd.DataFrame:
    """The cells in which these are done, by rising size and eigenvalue."""
    table = kernel_cells(cube, *variables, keep=("eigenvalue",))
    return table.sort_values([name for name in ("n_data", "eigenvalue") if name in table], kind="stable")


def if_any(cube: xr.Dataset, *variables: str) -> pd.DataFrame:
    """The same, but empty if there are none."""
    try:
        return needed(cube, *variables)
    except Needs:
        return pd.DataFrame()


def by_setting(cube: xr.Dataset, table: pd.DataFrame) -> dict[tuple, np.ndarray]:
    """The positions of each setting's rows, in the order of the settings."""
    if table.empty:
        return {}
    groups = table.groupby(settings(cube)).indices
    return {key: groups[key] for key in sorted(groups)}  # type: ignore[misc]


def fullest_size(rows: pd.DataFrame) -> pd.DataFrame:
    """One setting's rows at the size with the most eigenvalues, and of those the largest."""
    if "n_data" in rows:
        counts = rows.groupby("n_data").eigenvalue.nunique()
        rows = rows[rows.n_data == counts[::-1].idxmax()]
    return rows.drop_duplicates("eigenvalue")


def name_of(cube: xr.Dataset, row: pd.Series) -> str:
    """The parameters that tell this setting from the cube's others."""
    varying = [name for name in settings(cube) if name in axes(cube) or cube[name].size > 1]
    return describe(cube, {name: row[name] for name in varying if name not in _UNUSED.get(row.kernel, ())})
