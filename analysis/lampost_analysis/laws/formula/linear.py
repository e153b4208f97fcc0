"""A fit to first order: what its Jacobian (point, constant) says of the constants, and of whole runs."""

import math

import numpy as np
import pandas as pd

_BLOCKS = 10


def lengths(jacobian: np.ndarray) -> np.ndarray:
    """The norm of each column, without overflow, and never 0."""
    return np.maximum(np.hypot.reduce(jacobian, axis=0, initial=0.0), 1e-300)


def directions(jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The singular vectors and values of the scaled Jacobian, without the null ones."""
    left, singular, right = np.linalg.svd(jacobian / lengths(jacobian), full_matrices=False)
    kept = singular > 1e-9 * singular.max(initial=0)
    return left[:, kept], singular[kept], right[kept]


def stretches(along: np.ndarray, run: np.ndarray) -> np.ndarray:
    """Cut each curve into stretches, which are nearer to independent than its points are."""
    place = pd.Series(along).groupby(run).rank(method="first", pct=True).to_numpy()
    return pd.factorize(run * (_BLOCKS + 1) + np.ceil(place * _BLOCKS).astype(int))[0]


def means(rows: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Along the last axis, the mean of each unit."""
    sums = [np.bincount(unit, row) for row in np.atleast_2d(rows)]
    return np.reshape(sums, (*rows.shape[:-1], unit.max() + 1)) / np.bincount(unit)


def spare_levels(jacobian: np.ndarray, run: np.ndarray) -> float:
    """The degrees of freedom that a fit leaves to the levels of its runs."""
    return float(run.max() + 1 - np.sum(means(directions(jacobian)[0].T, run)[:, run] ** 2))


def levels_and_bends(
    residual: np.ndarray, jacobian: np.ndarray, run: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each run's level, and each point's distance from it, both enlarged by as much as the fit has shrunk them.

    For the bends, see Bell and McCaffrey, Survey Methodology 28, 2002.
    """
    left = directions(jacobian)[0]
    levels = means(residual := residual - left @ (left.T @ residual), run)
    bends, slopes = residual - levels[run], left - means(left.T, run).T[run]
    for rows in pd.Series(run).groupby(run).indices.values():
        vectors, singular, _ = np.linalg.svd(slopes[rows], full_matrices=False)
        bends[rows] += vectors @ ((np.maximum(1 - singular**2, 1e-6) ** -0.5 - 1) * (vectors.T @ bends[rows]))
    return levels * math.sqrt(len(levels) / max(spare_levels(jacobian, run), 1)), bends


def leverage(jacobian: np.ndarray, slopes: np.ndarray, least: float = 1e-9) -> np.ndarray:
    """The variance of a fit with this weighted Jacobian, in units of a point's, at places with these `slopes`."""
    norms = lengths(jacobian)
    _, singular, right = np.linalg.svd(np.nan_to_num(jacobian / norms), full_matrices=False)
    return np.sum(((slopes / norms) @ right.T / np.maximum(singular, least)) ** 2, axis=1)
