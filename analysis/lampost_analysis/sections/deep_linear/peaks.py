"""Maxima of the evidence along lines of the grid, refined between its points."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.polynomial import Polynomial

from lampost.errors import InputError
from lampost_analysis.fits import Estimate
from lampost_analysis.sections.deep_linear.lines import numbered

NEIGHBOURS = 5


def peaked_lines(table: pd.DataFrame, fixed: Sequence[str], along: str) -> pd.DataFrame:
    """The numbered lines on which the formulas put the greatest evidence inside the grid, beyond doubt."""
    table = numbered(table[~table["is_optimal"]], fixed, along, NEIGHBOURS - 1)
    # Where a size goes back and forth along a line, so do the corrections, and no polynomial follows them.
    steps = table.groupby("line")[["depth", "width"]].diff().groupby(table["line"])
    table = table[(steps.transform("min") * steps.transform("max") >= 0).all(axis=1)]
    theory = table.groupby("line")["theory"]
    edge = np.maximum(theory.transform("first"), theory.transform("last"))
    return table[(table["theory"] - table["doubt"] > edge).groupby(table["line"]).transform("any")]


def largest_of_each(table: pd.DataFrame, names: Sequence[str]) -> list[pd.DataFrame]:
    """For each value of `names`, the line whose peak lies at the largest sizes."""
    tops = table.loc[table.groupby("line")["theory"].idxmax()]
    lines = tops.loc[tops.groupby(list(names))["doubt"].idxmin(), "line"]
    return [rows for _, rows in table[table["line"].isin(lines)].groupby(list(names))]


def peak(x: np.ndarray, y: np.ndarray, other: np.ndarray | None = None) -> Estimate:
    """Where the polynomial through the points around the greatest `y` is greatest; or `other` at that place.

    The uncertainty is the larger shift that leaving out the first or the last of those points makes.
    """
    top = int(np.argmax(y))
    if not 0 < top < len(x) - 1:
        raise InputError("the maximum lies on the edge of the grid.")
    start = int(np.clip(top - NEIGHBOURS // 2, 0, max(len(x) - NEIGHBOURS, 0)))
    near = np.arange(start, min(start + NEIGHBOURS, len(x)))
    if not np.isfinite([y[near], y[near] if other is None else other[near]]).all():
        raise InputError("the values around the maximum are not finite.")
    if np.diff(x[near]).min() < 1e-3 * np.ptp(x[near]):
        raise InputError("two points near the maximum all but coincide.")
    answers = []
    for used in (near, near[1:], near[:-1]):
        curve = Polynomial.fit(x[used], y[used] - y[top], len(used) - 1)
        candidates = np.clip(np.append(curve.deriv().roots().real, x[top]), x[top - 1], x[top + 1])
        best = candidates[curve(candidates).argmax()]
        answers.append(best if other is None else Polynomial.fit(x[used], other[used], len(used) - 1)(best))
    return Estimate(float(answers[0]), float(np.abs(np.subtract(answers, answers[0])).max()))
