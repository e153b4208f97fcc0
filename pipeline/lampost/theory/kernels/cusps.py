"""The variance of a function's slope, which is unbounded at a cusp such as that of |u|^0.75.

No panel is narrow enough for a cusp. But shells about it, each half as wide as the last, hold terms of a few
geometric series, whose sum follows from the first of them. A series that does not fall has no sum.
"""

import math

import numpy as np

from lampost.errors import NotConverged
from lampost.theory.kernels.quadrature import NARROWEST, Function, Sampled, sample_between

_SHELLS = 2.0 ** -np.arange(8, 29)  # their outer radii, in units of the function's finest structure
_MOST_CUSPS = 200
_STEEPEST_RATIO = 0.995  # of one shell to the last, as for |u|^0.504
_TOLERANCE = 1e-6


def slope_variance(function: Function, f: Sampled, mean_slope: float, feature_size: float) -> float:
    """The Gaussian average of (f' - mean_slope)², or infinity if it diverges or cannot be told from that."""
    roughness, unit = (f.weight * f.slope**2).sum(axis=1), min(feature_size, 1.0)
    is_resolved = roughness[f.radius < 64 * NARROWEST].sum() <= 1e-8 * roughness.sum()
    # Beside large values the halving stops early, and a cusp shows only by the share of its narrow panels.
    is_narrow = f.radius < max(2.0**-24 * unit, 64 * NARROWEST)
    if not is_resolved or roughness[is_narrow].sum() > 1e-5 * roughness.sum():
        variance = _by_shells(function, f, _cusps(function, f, is_narrow, unit), mean_slope, unit)
        if math.isfinite(variance) or not is_resolved:
            return variance
    return float(np.sum(f.weight * (f.slope - mean_slope) ** 2))


def _cusps(function: Function, f: Sampled, is_narrow: np.ndarray, unit: float) -> list[float]:
    """The steepest point in each cluster of narrow panels."""
    centre, steepness = f.node[is_narrow].mean(axis=1), (f.slope[is_narrow] ** 2).mean(axis=1)
    order, found = np.argsort(centre), []
    for cluster in np.split(order, 1 + np.flatnonzero(np.diff(centre[order]) > 2.0**-18 * unit)):
        panel = cluster[steepness[cluster].argmax()]
        point, reach = centre[panel], 2 * f.radius[is_narrow][panel]
        for _ in range(5):
            points = point + reach * np.linspace(-1, 1, 33)
            values = function(points)
            bend = np.abs(np.diff(values, 2))
            if bend.max() > 1e-14 * np.abs(values).max():
                point, reach = points[1 + bend.argmax()], reach / 8
        found.append(point)
    return found


def _by_shells(function: Function, f: Sampled, cusps: list[float], mean_slope: float, unit: float) -> float:
    if len(cusps) > _MOST_CUSPS:
        return math.inf
    radii = unit * _SHELLS
    try:
        f = sample_between(function, np.union1d(f.cuts, np.add.outer(cusps, [*radii, *-radii])))
    except NotConverged:
        return math.inf
    energy = (f.weight * (f.slope - mean_slope) ** 2).sum(axis=1)
    distance = np.abs(np.subtract.outer(f.node.mean(axis=1), cusps))
    total, error = energy[distance.min(axis=1) > radii[-1]].sum(), 0.0
    for column in distance.T:
        shells = np.bincount(np.searchsorted(-radii, -column), energy, radii.size + 1)
        (core, doubt), seen = _rest_of_series(shells[1:-1]), shells[-1]
        if seen > 3 * core + 1e-8 * total:  # a jump lies inside
            return math.inf
        total, error = total + core, error + doubt
    return float(total) if error <= _TOLERANCE * total else math.inf


def _rest_of_series(terms: np.ndarray) -> tuple[float, float]:
    """The sum of the terms that would follow, and its error, by Wynn's epsilon algorithm."""
    if terms[-1] <= 0:
        return 0.0, 0.0
    if terms[-1] > _STEEPEST_RATIO * terms[-2]:
        return math.inf, math.inf
    column = np.append(-np.cumsum(terms[::-1])[::-1], 0.0)
    before, best = np.zeros(column.size + 1), (math.inf, math.inf)
    with np.errstate(all="ignore"):
        for order in range(1, 9):
            before, column = column, before[1:-1] + 1 / np.diff(column)
            if order % 2 == 0:  # the best estimate is the one that agrees most with both of its neighbours
                change = np.abs(np.diff(column))
                doubt = np.nan_to_num(change[1:] + change[:-1], nan=math.inf)
                best = min(best, (doubt.min(), column[1 + doubt.argmin()]))
    return best[1], best[0]
