"""Sampled methods against the exact one, in units of their own standard errors."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from lampost.contract.variables import NEVER
from lampost_analysis.memory import cached
from lampost_analysis.plotting.chart import Chart, Dots, Guide
from lampost_analysis.plotting.figure import figure
from lampost_analysis.runs import cells, estimates
from lampost_analysis.runs import variable as meaning
from lampost_analysis.sections import Check, Figure, Needs, Part, Table, axes, claiming, plain
from lampost_analysis.sections.generic.differences import agreement_of, gap
from lampost_analysis.verdicts import reach

_FALSE_ALARM = 1e-4  # of each check, however many cells it covers
# Standard errors are themselves estimates, often from skewed samples, so scores get Student's tails.
_MOST_FREEDOM = 30
_SLACK = 1.1  # over many cells, errors that are a tenth too small would otherwise fail
_FEWEST_FREEDOM = 5  # below it the scores' mean square has no variance
_SKEW_SLACK = 2.0  # the scores of so few skewed samples are far from Student's
_BLUNTEST = 15.0  # standard errors: a wider bound would test nothing
_STRAYS = "No sampled estimate strays from the exact value"
_SCATTER = "Sampled estimates scatter no more than their errors say"
CLAIMS = (_STRAYS, _SCATTER)
_ROUNDING = 1e-11
_MOST_DRAWN = 400  # scores of each variable


@cached
def _scores(cube: xr.Dataset) -> pd.DataFrame:
    pairs = [
        (first.name, each.name, agreement_of(cube, each.name))
        for first, *others in estimates(cube).values()
        for each in others
        if first.method == "exact" and each.standard_error and agreement_of(cube, each.name) != NEVER
    ]
    return scores_of(
        cube, pairs, "cells with both an `exact` value and a noisy estimate that is meant to equal it"
    )


def scores_of(cube: xr.Dataset, pairs: Iterable[tuple[str, str, str]], needs: str) -> pd.DataFrame:
    """The z-scores for each exact variable, its estimate, and any condition on the cells in which they agree."""
    frames = []
    for exact, name, where in pairs:
        error, own_error = (meaning(cube, each).standard_error for each in (name, exact))
        rows = cells(cube, [*filter(None, (exact, name, error, own_error))], where=where, limit=100_000)
        rows = rows.dropna(subset=[exact, name])
        spread = np.hypot(rows[error], rows.get(own_error, 0.0))
        size = rows[exact].abs().replace(np.inf, 0.0)
        rounding = _ROUNDING * np.maximum(size, min(size.max(), 1.0) or 1.0)
        distance = gap(rows[name], rows[exact])
        # An estimate that has no noise and is right says nothing about the others' scatter.
        is_trivial = (abs(distance) <= rounding) & ((spread <= rounding) | np.isinf(rows[exact]))
        columns = {"variable": name, "exact": rows[exact], "estimate": rows[name], "standard_error": spread}
        score = (distance / np.hypot(spread, rounding)).fillna(np.inf)
        frames.append(rows[list(axes(cube))].assign(**columns, z_score=score)[~is_trivial])
    if not any(len(frame) for frame in frames):
        raise Needs(needs)
    return pd.concat(frames, ignore_index=True)


@figure
def z_scores(cube: xr.Dataset) -> Chart:
    """A normal quantile plot of each sampled estimate's distance from the exact value, in standard errors."""
    return _quantile_plot(_scores(cube))


def _quantile_plot(scores: pd.DataFrame) -> Chart:
    drawn = []
    for name, rows in scores.groupby("variable", sort=False):
        rows = rows.sort_values("z_score")
        rows["normal_quantile"] = special.ndtri((np.arange(len(rows)) + 0.5) / len(rows))
        even = np.linspace(rows["normal_quantile"].min(), rows["normal_quantile"].max(), _MOST_DRAWN)
        rows = rows.iloc[np.unique(np.searchsorted(rows["normal_quantile"], even).clip(max=len(rows) - 1))]
        drawn.append(rows.assign(curve=plain(name)))
    layers = [Dots("z_score"), Guide(label="standard normal")]
    chart = Chart(
        pd.concat(drawn), "normal_quantile", layers, named="curve", xscale="linear", yscale="linear"
    )
    return replace(chart, xlabel="normal quantile", ylabel="(estimate − exact) / standard error")


def _freedom(samples: int | None) -> int:
    return max(min((samples or _MOST_FREEDOM + 1) - 1, _MOST_FREEDOM), 1)


def _scatter(scores: np.ndarray, freedom: int) -> tuple[Any, float]:
    """How widely the scores along the last axis scatter, about 1 if they are honest, and the most allowed."""
    count = scores.shape[-1]
    if freedom < _FEWEST_FREEDOM:
        # The middle |z| instead. Its place in Student's law has the beta law of an order statistic.
        rank, typical = (count + 1) // 2, special.stdtrit(freedom, 0.75)
        tail = special.betaincinv(count + 1 - rank, rank, _FALSE_ALARM)
        return np.sort(np.abs(scores))[..., rank - 1] / typical, _SKEW_SLACK * reach(
            1, freedom, tail
        ) / typical
    # The mean square of Student's scores, as a chi-square law of the same mean and variance.
    mean, matched = freedom / (freedom - 2), count * (freedom - 4) / (freedom - 1)
    allowed = _SLACK * math.sqrt(mean * special.chdtri(matched, _FALSE_ALARM) / matched)
    return np.hypot.reduce(np.abs(scores), axis=-1) / math.sqrt(count), allowed


def _summary(cube: xr.Dataset, scores: pd.DataFrame) -> pd.DataFrame:
    """A row for each variable, whose bounds follow from its own number of samples."""
    rows = []
    for name, group in scores.groupby("variable", sort=False)["z_score"]:
        count = meaning(cube, str(name)).samples
        scatter = _scatter(group.to_numpy(), _freedom(count))
        largest = group.abs().max(), reach(len(scores), _freedom(count), _FALSE_ALARM)
        rows.append((name, len(group), group.mean(), *scatter, *largest, count))
    columns = ["variable", "cells", "mean", "rms", "rms allowed", "largest", "largest allowed", "samples"]
    return pd.DataFrame(rows, columns=columns)


def _worst(table: pd.DataFrame, column: str) -> tuple[pd.Series, str]:
    """The variable nearest to its bound, and what is needed if any variable's bound is too wide to support it."""
    allowed = table[f"{column} allowed"]
    needs = (
        ""
        if allowed.max() <= _BLUNTEST
        else f"more `monte_carlo.samples`, for a bound below {_BLUNTEST:g} standard errors"
    )
    return table.iloc[int((table[column] / allowed).fillna(np.inf).argmax())], needs


@claiming("Sampled against exact", CLAIMS)
def agreement(cube: xr.Dataset) -> Iterator[Part]:
    """Random sampling agrees with the exact results, within its error bars."""
    return judged(cube, _scores(cube))


def judged(cube: xr.Dataset, scores: pd.DataFrame) -> Iterator[Part]:
    """The two checks on these scores, with their figure and table."""
    table = _summary(cube, scores)
    yield (
        r"Each sampled estimate is scored as $z = (\text{estimate} - \text{exact})/\text{standard error}$. "
        "If both methods are right, the scores are close to standard normal. The bounds allow for the number "
        "of scores and for the noise in the errors themselves, so that each raises a false alarm about "
        f"once in {1 / _FALSE_ALARM:,.0f} reports."
    )
    worst, needs = _worst(table, "largest")
    yield Check(
        _STRAYS,
        predicted=-special.ndtri(-math.expm1(-math.log(2) / len(scores)) / 2),  # the median of the largest
        measured=worst["largest"],
        uncertainty=1 / math.sqrt(2 * math.log(len(scores) + 1)),
        passed=worst["largest"] <= worst["largest allowed"],
        rule=f"largest of {len(scores):,} scores $|z|$, at most {worst['largest allowed']:.2f}",
        needs=needs,
    )
    worst, needs = _worst(table, "rms")
    yield Check(
        _SCATTER,
        predicted=1.0,
        measured=worst["rms"],
        uncertainty=1 / math.sqrt(2 * worst["cells"]),
        passed=worst["rms"] <= worst["rms allowed"],
        rule=f"rms of $z$ for `{worst['variable']}`, the worst, at most {worst['rms allowed']:.2f}",
        needs=needs,
    )
    yield Figure.of(
        _quantile_plot(scores), "The scores against the quantiles of a standard normal law.", "z_scores"
    )
    caption = "The scores $z$ of each sampled variable."
    if (table["samples"] <= _FEWEST_FREEDOM).any():
        caption += (
            f" Up to {_FEWEST_FREEDOM} samples, the rms is the median of $|z|$ over its expected value."
        )
    yield Table("agreement", caption, table, digits=3)
