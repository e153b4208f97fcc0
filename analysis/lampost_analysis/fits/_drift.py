"""Ratios that are meant to be fixed along a curve, but are not once sizes are rounded."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from lampost_analysis.fits._inputs import alongside


def drifts(values: ArrayLike) -> dict[str, np.ndarray]:
    """For each such ratio, the relative distance of its true value from its label, at each of the values."""
    found = {}
    coordinates = values.coords if isinstance(values, xr.DataArray) else {}
    for name in coordinates:
        if f"{name}_realised" not in coordinates or coordinates[name].dtype.kind not in "iuf":
            continue
        asked = np.unique(coordinates[name])
        realised = alongside(coordinates[f"{name}_realised"], values, str(name)).astype(float)
        finite = realised[np.isfinite(realised)]
        if len(asked) == 1 and finite.size and np.ptp(finite) > 1e-12 * abs(asked[0]) > 0:
            found[str(name)] = np.nan_to_num(np.abs(realised / asked[0] - 1), posinf=0)
    return found


def describe_drift(name: str, drift: np.ndarray, is_removed: bool) -> str:
    """The note that tells how far a ratio drifts, and what the fit did about it."""
    remedy = (
        "The limit given for each size removes its leading effect."
        if is_removed
        else "That is an error of order 1/size itself, and the uncertainties allow for it. Pass `limit` at the "
        f"realised ratios, choose sizes that need no rounding, or drop {name}_realised if the values ignore it."
    )
    return f"Rounded sizes make {name} drift by up to {100 * drift.max():.2g}% along the axis. {remedy}"
