"""Sampled methods against the exact one, in units of their own standard errors."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from scipy import special

from lampost_analysis.cube_view import study_of
from lampost_analysis.sections import (
    Check,
    Figure,
    Needs,
    Part,
    Table,
    axes,
    cached,
    cells,
    drawable,
    figure,
    plain,
    section,
    series,
)
from lampost_analysis.sections.generic.differences import gap
from lampost_analysis.sections.generic.planes import estimates, is_sampled

_FALSE_ALARM = 1e-4  # of each check, however many cells it covers
# Standard errors are themselves estimates, often from skewed samples, so scores get Student's tails.
_MOST_FREEDOM = 30
_SLACK = 1.1  # over many cells, errors that are a tenth too small would otherwise fail
_ROUNDING = 1e-11
_MOST_DRAWN = 400  # scores of each variable


@cached
def _scores(cube: xr.Dataset) -> pd.DataFrame:
    frames = []
    for exact, *others in estimates(cube).values():
        for name in others:
            if cube[exact].attrs.get("method") != "exact" or not is_sampled(cube, name):
                continue
            rows = cells(cube, [exact, name, f"{name}_se"], limit=100_000).dropna(subset=[exact, name])
            size = rows[exact].abs().replace(np.inf, 0.0)
            rounding = _ROUNDING * np.maximum(size, min(size.max(), 1.0) or 1.0)
            distance = gap(rows[name], rows[exact])
            # An estimate that has no noise and is right says nothing about the others' scatter.
            is_trivial = (abs(distance) <= rounding) & (
                (rows[f"{name}_se"] <= rounding) | np.isinf(rows[exact])
            )
            columns = {
                "variable": name,
                "exact": rows[exact],
                "estimate": rows[name],
                "standard_error": rows[f"{name}_se"],
            }
            score = (distance / np.hypot(rows[f"{name}_se"], rounding)).fillna(np.inf)
            frames.append(rows[list(axes(cube))].assign(**columns, z_score=score)[~is_trivial])
    if not any(len(frame) for frame in frames):
        raise Needs("cells with both an `exact` value and a noisy estimate, as from `monte_carlo`")
    return pd.concat(frames, ignore_index=True)


@figure
def z_scores(cube: xr.Dataset, ax: Axes) -> pd.DataFrame:
    """A normal quantile plot of each sampled estimate's distance from the exact value, in standard errors."""
    drawn = []
    for index, (name, rows) in enumerate(_scores(cube).groupby("variable", sort=False)):
        rows = rows.sort_values("z_score")
        rows["normal_quantile"] = special.ndtri((np.arange(len(rows)) + 0.5) / len(rows))
        even = np.linspace(rows["normal_quantile"].min(), rows["normal_quantile"].max(), _MOST_DRAWN)
        rows = rows.iloc[np.unique(np.searchsorted(rows["normal_quantile"], even).clip(max=len(rows) - 1))]
        ax.plot(
            rows["normal_quantile"],
            drawable(rows["z_score"]),
            linestyle="none",
            alpha=0.8,
            label=plain(name),
            **series(index),
        )
        drawn.append(rows)
    ax.axline((0, 0), slope=1, color="k", linewidth=0.8, label="standard normal")
    ax.set(xlabel="normal quantile", ylabel="(estimate − exact) / standard error")
    ax.legend(loc="upper left")
    return pd.concat(drawn)


def _bounds(count: int, samples: int | None) -> tuple[float, float]:
    """What the largest of `count` honest scores, and their root mean square, stay below."""
    freedom = min((samples or _MOST_FREEDOM + 1) - 1, _MOST_FREEDOM)
    largest = -special.stdtrit(freedom, _FALSE_ALARM / (2 * count))
    if freedom <= 4:  # the mean square then has no variance
        return largest, largest
    # The mean square of Student's scores, as a chi-square law of the same mean and variance.
    mean, matched = freedom / (freedom - 2), count * (freedom - 4) / (freedom - 1)
    return largest, _SLACK * math.sqrt(mean * special.chdtri(matched, _FALSE_ALARM) / matched)


@section("Sampled against exact")
def agreement(cube: xr.Dataset) -> Iterator[Part]:
    scores = _scores(cube)
    samples = (study_of(cube).get("monte_carlo") or {}).get("samples")
    rows = []
    for name, group in scores.groupby("variable", sort=False)["z_score"]:
        rms = math.hypot(*group) / math.sqrt(len(group))
        rows.append((name, len(group), group.mean(), rms, _bounds(len(group), samples)[1], group.abs().max()))
    table = pd.DataFrame(rows, columns=["variable", "cells", "mean", "rms", "rms allowed", "largest"])
    worst = table.loc[(table["rms"] / table["rms allowed"]).fillna(np.inf).idxmax()]
    largest, allowed = table["largest"].max(), _bounds(len(scores), samples)[0]
    yield (
        r"Each sampled estimate is scored as $z = (\text{estimate} - \text{exact})/\text{standard error}$. "
        "If both methods are right, the scores are close to standard normal. The bounds allow for the number "
        "of scores and for the noise in the errors themselves, so that each raises a false alarm about "
        f"once in {1 / _FALSE_ALARM:,.0f} reports."
    )
    yield Check(
        "No sampled estimate strays from the exact value",
        predicted=-special.ndtri(-math.expm1(-math.log(2) / len(scores)) / 2),  # the median of the largest
        measured=largest,
        uncertainty=1 / math.sqrt(2 * math.log(len(scores) + 1)),
        passed=largest <= allowed,
        rule=f"largest of {len(scores):,} scores $|z|$, at most {allowed:.2f}",
    )
    yield Check(
        "Sampled estimates scatter no more than their errors say",
        predicted=1.0,
        measured=worst["rms"],
        uncertainty=1 / math.sqrt(2 * worst["cells"]),
        passed=worst["rms"] <= worst["rms allowed"],
        rule=f"rms of $z$ for `{worst['variable']}`, the worst, at most {worst['rms allowed']:.2f}",
    )
    yield Figure(z_scores, "The scores against the quantiles of a standard normal law.")
    yield Table("agreement", "The scores $z$ of each sampled variable.", table, digits=3)
