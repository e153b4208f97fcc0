"""Predictions on the held-out rows: their error, and whether their intervals are honest."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from lampost_analysis.labels import describe, symbol
from lampost_analysis.plotting.chart import Chart, Dots, Guide
from lampost_analysis.plotting.figure import figure
from lampost_analysis.sections import Figure, Needs, Part, Table, require, section
from lampost_analysis.sections.curves import headed, thinned
from lampost_analysis.sections.deep_linear_data.selection import (
    COVERAGES,
    EVIDENCE,
    comparable,
    largest_subset,
    preferred,
)

_MOST_POINTS = 2000
_CONTENDERS = 20.0  # models within this much of the best log evidence
_ERROR = "held-out mean squared error"


def _scored(cube: xr.Dataset, name: str) -> pd.DataFrame:
    require(cube, name)
    table = comparable(cube)[0].dropna(subset=[name])
    if table.empty:
        raise Needs("held-out rows: an `n_data` below the number of rows, and `n_holdout` above 0")
    return table


@figure
def holdout_error_curve(cube: xr.Dataset) -> Chart:
    """The held-out error against the number of rows, of the models that the evidence prefers."""
    table = _scored(cube, "holdout_error")
    if table["n_data"].nunique() < 2:
        raise Needs("an axis of `n_data`")
    families = {"preferred by the evidence": table}
    if table["depth"].nunique() > 1:
        families["preferred at depth 0"] = table[table["depth"] == 0]
    if table["noise_variance"].nunique() > 1:
        least = table["noise_variance"].min()
        families[f"preferred at {describe(cube, {'noise_variance': least})}"] = table[
            table["noise_variance"] == least
        ]
    drawn = [preferred(rows).assign(model=text) for text, rows in families.items() if len(rows)]
    layers: list[Dots | Guide] = [Dots("holdout_error", is_joined=True, is_hollow=True)]
    threshold = table["n_input"].iloc[0] + int(table["centre"].iloc[0])
    if table["n_data"].min() <= threshold <= table["n_data"].max():
        text = "$P = N_0 + 1$" if table["centre"].iloc[0] else "$P = N_0$"
        layers.append(Guide(x=threshold, label=text, dashes=":"))
    return Chart(
        pd.concat(drawn), "n_data", layers, named="model", xlabel="training rows  $P$", ylabel=_ERROR
    )


@figure
def holdout_against_evidence(cube: xr.Dataset) -> Chart:
    """The held-out error of each model of the largest subset against its log evidence."""
    table = largest_subset(_scored(cube, "holdout_error"))
    table = table.assign(shortfall=table[EVIDENCE].max() - table[EVIDENCE]).sort_values("shortfall")
    table = table.iloc[: max(10, np.count_nonzero(table["shortfall"] < _CONTENDERS))]
    table = thinned(table, _MOST_POINTS)
    return Chart(
        table.assign(model=np.where(table["depth"] > 0, "with hidden layers", "depth 0")), "shortfall",
        [Dots("holdout_error")], named="model", xlabel="log evidence below the best", ylabel=_ERROR,
        xscale="symlog" if table["shortfall"].max() > _CONTENDERS else "linear",
    )  # fmt: skip


@figure
def interval_calibration(cube: xr.Dataset, *, most: int = 4) -> Chart:
    """The share of held-out labels inside the preferred model's intervals, against their probability."""
    best = preferred(_scored(cube, "holdout_coverage"))
    best = thinned(best[::-1], most)[::-1]
    drawn = pd.concat(
        pd.DataFrame({"n_data": best["n_data"], "level": level, "coverage": best[name]}).assign(
            error=np.sqrt(level * (1 - level) / best["n_holdout_realised"])
        )
        for level, name in COVERAGES.items()
    )
    return Chart(
        drawn, "level", [Dots("coverage", error="error", is_joined=True), Guide(label="calibrated")], by="n_data",
        is_graded=True, xlabel="probability of the central interval", ylabel="share of held-out labels inside",
        xscale="linear", yscale="linear",
    )  # fmt: skip


@section("Held-out error")
def prediction(cube: xr.Dataset) -> Iterator[Part]:
    """The section on the held-out error, against the subset's size and against the evidence."""
    table = _scored(cube, "holdout_error")
    yield (
        "No subset trains on the held-out rows, and the evidence never sees them. A model that assumes little "
        "noise fits the noise, worst of all where there are as many rows as free parameters."
    )
    if table["n_data"].nunique() > 1:
        yield Figure(holdout_error_curve, "The error of the predictive mean, as the subset grows.")
    else:
        yield Needs("an axis of `n_data`, for the learning curve")
    yield Figure(holdout_against_evidence, f"The leading models on {table['n_data'].max():,} rows.")


@section("Calibration of the intervals")
def calibration(cube: xr.Dataset) -> Iterator[Part]:
    """The section on how often the predictive intervals cover a held-out label."""
    best = preferred(_scored(cube, "holdout_coverage"))
    yield (
        "The intervals are those of a new label, noise included. They are calibrated if the data come from the "
        "model, which real data need not do, so this carries no verdict."
    )
    yield Figure(
        interval_calibration,
        "The preferred model of each subset. Bars are the standard errors that a calibrated model would have.",
    )
    names = {
        "n_data": symbol(cube, "n_data"),
        "n_holdout_realised": "held out",
        "holdout_error": "squared error",
    }
    names |= {"holdout_log_density": "log density"} | {
        name: f"inside {level:.0%}" for level, name in COVERAGES.items()
    }
    caption = "The preferred model of each subset on the held-out rows."
    yield Table("holdout", caption, headed(thinned(best, 30), names), digits=4)
