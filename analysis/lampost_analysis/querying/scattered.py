"""Grouping scattered runs by the parameters that are not reduced, so that they reduce as a grid does."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from lampost_analysis.runs import codes, parameters

_RUN = "run"  # the dimension of imported runs that lie on no grid


@dataclass(frozen=True)
class Regrouping:
    """It parts `dim` into one entry for each group, and a new dimension within the groups."""

    dim: str
    rows: np.ndarray  # (group, member); short groups are padded with -1
    notes: tuple[str, ...]

    @classmethod
    def of(cls, cube: xr.Dataset, dim: str, names: Sequence[str]) -> "Regrouping | None":
        """None if reducing over these names takes the whole dimension, as it does of a zip."""
        along = {name: each.is_given for name, each in parameters(cube).items() if each.dims == (dim,)}
        keys = [name for name, is_given in along.items() if is_given and name not in names]
        if dim != _RUN or not names or dim in names or not keys:
            return None
        table = pd.DataFrame({name: cube[name].values for name in (*keys, *names)})
        varied = [name for name in names if table[name].nunique() > 1]

        def pinned(keys: Sequence[str]) -> int:
            """How many of the names would have only one value in every group."""
            return sum(codes(table, [*keys, name]).max() == codes(table, keys).max() for name in varied)

        # A parameter that follows from a reduced one, as the steps do from the batch size, goes with it.
        followers = []
        while pinned(keys):
            choices = sorted(keys, key=lambda name: -table[name].nunique())
            followers.append(min(choices, key=lambda name: pinned([each for each in keys if each != name])))
            keys.remove(followers[-1])
        if not (group := codes(table, keys)).any():
            return None
        member = table.groupby(group).cumcount().to_numpy()
        rows = np.full((group.max() + 1, member.max() + 1), -1)
        rows[group, member] = np.arange(len(table))
        note = f"{', '.join(followers)} cannot be held fixed as {', '.join(names)} varies, so rows differ in "
        return cls(dim, rows, (f"{note}{', '.join(keys)} alone.",) if followers else ())

    @property
    def within(self) -> str:
        return f"{self.dim} within"

    @property
    def filled(self) -> str:
        """The coordinate that is false in the padding."""
        return f"{self.dim} filled"

    def apply(self, cube: xr.Dataset) -> xr.Dataset:
        rows = np.where(self.rows < 0, self.rows[:, :1], self.rows)

        def parted(values: xr.Variable, is_coordinate: bool) -> xr.Variable:
            if self.dim not in values.dims:
                return values
            axis = values.dims.index(self.dim)
            taken = values.to_base_variable().isel({self.dim: rows.ravel()})
            dims = (*values.dims[: axis + 1], self.within, *values.dims[axis + 1 :])
            shape = (*values.shape[:axis], *rows.shape, *values.shape[axis + 1 :])
            result = xr.Variable(dims, taken.data.reshape(shape), values.attrs)
            if is_coordinate and values.ndim == 1 and (result.values == result.values[:, :1]).all():
                return result.isel({self.within: 0})
            return result

        coords = {
            name: parted(each, True) for name, each in cube.coords.variables.items() if name != self.dim
        }
        coords[self.filled] = xr.Variable((self.dim, self.within), self.rows >= 0, {"role": "derived"})
        data = {name: parted(each, False) for name, each in cube.data_vars.variables.items()}
        return xr.Dataset(data, coords, cube.attrs)
