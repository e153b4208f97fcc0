"""Verdicts on many sampled cells of a deep linear model at once."""

import math

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import stats

from lampost.models.layers import parse_layers
from lampost_analysis.cube_view import study_of
from lampost_analysis.sections import Check, Needs, cached, cells, require

FEWEST_SAMPLES = 200
_FALSE_ALARM = 1e-5  # of one check, over all of its cells
_ROUNDING = 1e-9


@cached
def finished(cube: xr.Dataset, *variables: str) -> pd.DataFrame:
    """The cells in which these variables are done, with each realised ratio as `true_<ratio>`."""
    require(cube, *variables)
    table = cells(cube, variables, limit=20_000)
    if table.empty:
        raise Needs(f"finished cells of `{variables[0]}`")
    for ratio in ("alpha0", "lambda_prior", "lambda_post"):
        if ratio in table:
            table[f"true_{ratio}"] = table.get(f"{ratio}_realised", table[ratio])
    if "layers" in table:
        table["narrowest"] = [min(parse_layers(label), default=(math.inf,))[0] for label in table.layers]
    else:
        table["narrowest"] = np.where(table.depth > 0, table.get("width", math.inf), math.inf)
    return table


def every_cell(
    cube: xr.Dataset,
    name: str,
    predicted: ArrayLike,
    measured: ArrayLike,
    error: ArrayLike,
    allowance: ArrayLike = 0.0,
    allowed_for: str = "",
) -> Check | Needs:
    """Passes if every cell is within sampling error plus `allowance`."""
    predicted, measured, error, allowance = np.broadcast_arrays(
        *(np.asarray(values, dtype=float) for values in (predicted, measured, error, allowance))
    )
    samples = (study_of(cube).get("monte_carlo") or {}).get("samples") or 1000
    if error.any() and samples < FEWEST_SAMPLES:
        return Needs(f"`monte_carlo.samples` of {FEWEST_SAMPLES} or more, for a verdict on: {name}")
    # The draws are skewed, so their standard errors are treated as if they came from far fewer.
    reach = stats.t.isf(_FALSE_ALARM / (2 * predicted.size), max(samples, FEWEST_SAMPLES) / 20)
    with np.errstate(invalid="ignore", divide="ignore"):
        margin = reach * error + allowance + _ROUNDING * np.abs(predicted)
        used = np.where(measured == predicted, 0.0, np.abs(measured - predicted) / margin)
        bluntness = np.where(np.isfinite(predicted), margin / np.abs(predicted), np.inf)
    passed = bool(np.all(used <= 1))
    # Against a limit, the cell nearest to failing is one of the smallest, and says least about the law.
    is_sharpest = passed and allowance.any()
    shown = int(
        np.argmax(np.nan_to_num(-bluntness, nan=-np.inf) if is_sharpest else np.nan_to_num(used, nan=np.inf))
    )
    terms = [f"{reach:.1f} standard errors"] * bool(error.any()) + [allowed_for] * bool(allowed_for)
    rule = f"within {' plus '.join(terms) or 'rounding'}"
    if predicted.size > 1:
        rule += f" in all {predicted.size:,} cells; the {'sharpest' if is_sharpest else 'worst'} is shown"
    return Check(name, predicted[shown], measured[shown], error[shown] + allowance[shown], passed, rule)
