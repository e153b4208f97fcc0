"""Verdicts on many sampled cells of a deep linear model at once."""

import math

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from lampost.models.layers import parse_layers
from lampost_analysis.runs import finished, realised
from lampost_analysis.sections import Check, cached
from lampost_analysis.verdicts import Kind, reach

FEWEST_SAMPLES = 200
_BLUNTEST = 0.5  # a wider margin in every cell, relative to the prediction, would test nothing
_ROUNDING = 1e-9


@cached
def networks(cube: xr.Dataset, *variables: str) -> pd.DataFrame:
    """The `finished` cells, with each realised ratio as `true_<ratio>` and the `narrowest` layer's width."""
    table = finished(cube, *variables, limit=20_000)
    for ratio in ("alpha0", "lambda_prior", "lambda_post"):
        if ratio in table:
            table[f"true_{ratio}"] = realised(table, ratio)
    if "layers" in table:
        table["narrowest"] = [min(parse_layers(label), default=(math.inf,))[0] for label in table.layers]
    else:
        table["narrowest"] = np.where(table.depth > 0, table.get("width", math.inf), math.inf)
    return table


def every_cell(
    name: str,
    predicted: ArrayLike,
    measured: ArrayLike,
    error: ArrayLike,
    allowance: ArrayLike = 0.0,
    allowed_for: str = "",
    *,
    samples: int,
    kind: Kind = "science",
    needs: str = "cells to compare",
) -> Check:
    """Passes if every cell is within sampling error plus `allowance`, and `needs` something if there is none.

    `samples` lie behind each `error`.
    """
    predicted, measured, error, allowance = np.broadcast_arrays(
        *(np.asarray(values, dtype=float) for values in (predicted, measured, error, allowance))
    )
    if not predicted.size:
        return Check.undecided(name, needs, kind)
    if error.any() and samples < FEWEST_SAMPLES:
        return Check.undecided(name, f"`monte_carlo.samples` of {FEWEST_SAMPLES} or more", kind)
    # The draws are skewed, so their standard errors are treated as if they came from far fewer.
    errors = reach(predicted.size, max(samples, FEWEST_SAMPLES) / 20)
    with np.errstate(invalid="ignore", divide="ignore"):
        margin = errors * error + allowance + _ROUNDING * np.abs(predicted)
        used = np.where(measured == predicted, 0.0, np.abs(measured - predicted) / margin)
        bluntness = np.where(np.isfinite(predicted), margin / np.abs(predicted), np.inf)
    passed = bool(np.all(used <= 1))
    # Against a limit, the cell nearest to failing is one of the smallest, and says least about the law.
    is_sharpest = passed and allowance.any()
    shown = int(
        np.argmax(np.nan_to_num(-bluntness, nan=-np.inf) if is_sharpest else np.nan_to_num(used, nan=np.inf))
    )
    terms = [f"{errors:.1f} standard errors"] * bool(error.any()) + [allowed_for] * bool(allowed_for)
    rule = f"within {' plus '.join(terms) or 'rounding'}"
    if predicted.size > 1:
        rule += f" in all {predicted.size:,} cells; the {'sharpest' if is_sharpest else 'worst'} is shown"
    is_blunt = error.any() and not (bluntness <= _BLUNTEST).any()
    needs = "more samples or larger sizes, for a margin below half of the prediction" * bool(is_blunt)
    return Check(
        name, predicted[shown], measured[shown], error[shown] + allowance[shown], passed, rule, kind, needs
    )
