"""Predictions on the held-out rows: their error, and whether their intervals are honest."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from lampost_analysis.sections import (
    Figure,
    Needs,
    Part,
    Table,
    describe,
    drawable,
    figure,
    require,
    scale,
    section,
    series,
    shades,
    spread,
    symbol,
)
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
def holdout_error_curve(cube: xr.Dataset, ax: Axes) -> pd.DataFrame:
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
    for index, rows in enumerate(drawn):
        style = {"label": rows["model"].iloc[0], "linestyle": "--" if index else "-", "fillstyle": "none"}
        ax.plot(rows["n_data"], drawable(rows["holdout_error"]), **style, **series(index))
    threshold = table["n_input"].iloc[0] + int(table["centre"].iloc[0])
    if table["n_data"].min() <= threshold <= table["n_data"].max():
        text = "$P = N_0 + 1$" if table["centre"].iloc[0] else "$P = N_0$"
        ax.axvline(threshold, color="k", linewidth=0.8, linestyle=":", label=text)
    result = pd.concat(drawn)
    ax.set(xlabel="training rows  $P$", ylabel=_ERROR, xscale=scale(result["n_data"]))
    ax.set_yscale(scale(result["holdout_error"]))
    ax.legend()
    return result


@figure
def holdout_against_evidence(cube: xr.Dataset, ax: Axes) -> pd.DataFrame:
    """The held-out error of each model of the largest subset against its log evidence."""
    table = largest_subset(_scored(cube, "holdout_error"))
    table = table.assign(shortfall=table[EVIDENCE].max() - table[EVIDENCE]).sort_values("shortfall")
    table = table.iloc[: max(10, np.count_nonzero(table["shortfall"] < _CONTENDERS))]
    table = table.iloc[spread(range(len(table)), _MOST_POINTS)]
    for index, (is_deep, rows) in enumerate(table.groupby(table["depth"] > 0)):
        text = "with hidden layers" if is_deep else "depth 0"
        style: dict[str, Any] = {"linestyle": "none", "alpha": 0.7, "zorder": 3 - index, "label": text}
        ax.plot(drawable(rows["shortfall"]), drawable(rows["holdout_error"]), **style, **series(index))
    ax.set(xlabel="log evidence below the best", ylabel=_ERROR)
    if table["shortfall"].max() > _CONTENDERS:
        ax.set_xscale("symlog")
    ax.legend()
    return table


@figure
def interval_calibration(cube: xr.Dataset, ax: Axes, *, most: int = 4) -> pd.DataFrame:
    """The share of held-out labels inside the preferred model's intervals, against their probability."""
    best = preferred(_scored(cube, "holdout_coverage"))
    best = best.iloc[spread(range(len(best))[::-1], most)[::-1]]
    levels, drawn = np.array([*COVERAGES]), []
    for index, (colour, (_, row)) in enumerate(zip(shades(len(best)), best.iterrows(), strict=True)):
        share, count = row[[*COVERAGES.values()]].to_numpy(dtype=float), row["n_holdout_realised"]
        error = np.sqrt(levels * (1 - levels) / count)
        style: dict[str, Any] = series(index) | {
            "color": colour,
            "label": describe(cube, {"n_data": row["n_data"]}),
        }
        ax.errorbar(levels, share, error, **style)
        drawn.append(
            pd.DataFrame({"n_data": row["n_data"], "level": levels, "coverage": share, "error": error})
        )
    ax.axline((0.5, 0.5), slope=1, color="k", linewidth=0.8, label="calibrated")
    ax.set(xlabel="probability of the central interval", ylabel="share of held-out labels inside")
    ax.legend()
    return pd.concat(drawn)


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
    table = best.iloc[spread(range(len(best)), 30)][[name for name in names if name in best]]
    yield Table(
        "holdout",
        "The preferred model of each subset on the held-out rows.",
        table.rename(columns=names),
        digits=4,
    )
