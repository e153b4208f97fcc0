"""The mean of a variable over its repeats."""

from typing import TYPE_CHECKING

from lampost.contract.experiment import REPEAT

if TYPE_CHECKING:
    import xarray as xr


def mean_and_error(values: "xr.DataArray") -> tuple["xr.DataArray", "xr.DataArray"]:
    """Over the repeats that are not NaN. The standard error of a single one is NaN."""
    count = values.count(REPEAT.name)
    mean = values.sum(REPEAT.name) / count.where(count > 0)
    variance = ((values - mean) ** 2).sum(REPEAT.name) / (count * (count - 1)).where(count > 1)
    return mean, variance**0.5
