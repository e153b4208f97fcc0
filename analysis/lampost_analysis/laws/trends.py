"""Do the residuals hold a smooth trend that the law has missed? And is there any noise beneath it?"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.polynomial.chebyshev import chebvander
from scipy import special

from lampost_analysis.laws.points import Points
from lampost_analysis.laws.refits import lengths

FALSE_ALARM = 2e-3
_MOST_POINTS = 3000
_MOST_TERMS = 45
_MOST_LEVELS = 20
_FLIPS = 1000


@dataclass(frozen=True)
class Trend:
    """Root mean squares, in the residuals' units: of the `trend`, of the `scatter` about it, and of the values.

    `along` names what the trend follows, and is empty if chance could have made it. `floor` is what the most
    flexible smooth surface leaves.
    """

    trend: float
    scatter: float
    floor: float
    spread: float
    along: tuple[str, ...]

    @property
    def total(self) -> float:
        return float(np.hypot(self.trend, self.scatter))

    @property
    def is_noise_free(self) -> bool:
        return self.total <= 1e-9 * self.spread or self.floor < min(1e-4 * self.spread, 0.1 * self.total)


def other_inputs(points: Points, used: list[str], fitted: np.ndarray) -> dict[str, np.ndarray]:
    """The varying columns that the law leaves out, but for those of a table that look like further results."""
    found = {}
    for name in points.inputs:
        if name in used or (levels := points.table[name].nunique()) < 2:
            continue
        column = points.column(name)
        if not np.isfinite(column).all():
            if levels <= min(_MOST_LEVELS, len(points) // 3):
                found[name] = pd.factorize(points.table[name], use_na_sentinel=False)[0].astype(float)
        elif points.is_cube or levels <= len(points) // 3 or not _follows(column, points.value, fitted):
            found[name] = column
    return found


def _follows(column: np.ndarray, value: np.ndarray, fitted: np.ndarray) -> bool:
    """A second loss shares the first one's noise, which is no fault of the law."""
    ranks = pd.DataFrame({"column": column, "value": value, "fitted": fitted}).corr("spearman").abs()
    return bool(ranks.loc["column", "value"] > 0.9 and ranks.loc["column", "fitted"] > 0.8)


def find_trend(
    residual: np.ndarray,
    jacobian: np.ndarray,
    values: np.ndarray,
    scale: np.ndarray,
    variables: Mapping[str, np.ndarray],
    others: Mapping[str, np.ndarray],
    run: np.ndarray,
) -> Trend:
    """Regress the residuals on ever more polynomials, beside the directions in which the law itself can move.

    A trend must pass an F test, and beat the same residuals with each run's sign drawn at random. The second
    test holds when the noise differs between points, or is shared along a curve.
    """
    spread = float(np.sqrt(np.mean(((values - np.average(values, weights=scale**-2.0)) / scale) ** 2)))
    rng = np.random.default_rng(0)
    rows = np.sort(rng.permutation(len(residual))[:_MOST_POINTS])
    own = _orthonormal(
        iter((jacobian / lengths(jacobian))[rows].T), np.empty((0, len(rows))), jacobian.shape[1]
    )
    residual, run = residual[rows] - own.T @ (own @ residual[rows]), pd.factorize(run[rows])[0]
    freedom, total = len(rows) - len(own), float(residual @ residual)
    plain = np.sqrt(total / max(freedom, 1))
    best, floor, runs = Trend(0.0, plain, plain, spread, ()), plain, run.max() + 1
    signs = None
    for inputs in [variables, *({name: column} for name, column in others.items())] if total else []:
        columns = (term / scale[rows] for term in _polynomials([each[rows] for each in inputs.values()]))
        basis = _orthonormal(columns, own, min(_MOST_TERMS if inputs is variables else 4, freedom - 2))
        if not len(basis):
            continue
        shares = basis @ residual
        floor = min(floor, np.linalg.norm(residual - shares @ basis) / np.sqrt(freedom - len(basis)))
        counts = {min(count, len(basis), max(2 * freedom // 3, 1)) for count in (1, 2, 5, 14, _MOST_TERMS)}
        for count in sorted(counts):
            explained = float(shares[:count] @ shares[:count])
            left = max(total - explained, 1e-30 * total) / (freedom - count)
            chance = special.fdtrc(count, freedom - count, explained / count / left)
            trend = np.sqrt(max(total / freedom - left, 0))
            if chance * (2 + len(others)) > FALSE_ALARM or trend <= best.trend:
                continue
            signs = rng.choice([-1.0, 1.0], (_FLIPS, runs)) if signs is None else signs
            by_run = np.stack([np.bincount(run, row * residual) for row in basis[:count]], axis=1)
            flipped = np.mean(np.sum((signs @ by_run) ** 2, axis=1) >= explained * (1 - 1e-9))
            is_gross = trend > max(3 * np.sqrt(left), 0.1 * spread)
            if flipped <= _rarest(runs, len(rows)) or (is_gross and runs < 10):
                best = Trend(float(trend), float(np.sqrt(left)), floor, spread, tuple(inputs))
    return Trend(best.trend, best.scatter, float(floor), spread, best.along)


def _rarest(runs: int, points: int) -> float:
    """Few runs have few patterns of signs. The F test covers for that only if each run is one point."""
    if runs == points:
        return max(FALSE_ALARM, 2 ** (3 - 0.7 * runs))
    return max(FALSE_ALARM, 3 * 2.0**-runs) if runs >= 7 else -1.0


def _polynomials(columns: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Products of Chebyshev polynomials by rising degree, in the logs of variables that span decades."""
    powers = []
    for column in columns:
        x = column
        if column.min() >= 0 and np.median(column) < 0.35 * column.max():
            x = np.log(np.maximum(column, column[column > 0].min() / 2))
        if np.ptp(x) > 0:
            powers.append(chebvander(2 * (x - x.min()) / np.ptp(x) - 1, min(len(np.unique(x)) - 1, 24)).T)
    for degree in range(25 if len(powers) < 4 else 5):
        for factors in itertools.combinations_with_replacement(range(len(powers)), degree):
            orders = [factors.count(at) for at in range(len(powers))]
            if powers and all(order < len(each) for order, each in zip(orders, powers, strict=True)):
                yield np.prod([each[order] for order, each in zip(orders, powers, strict=True)], axis=0)


def _orthonormal(columns: Iterator[np.ndarray], known: np.ndarray, most: int) -> np.ndarray:
    """At most `most` unit rows that the columns add, in turn, to the span of the `known` rows."""
    rows = known
    for column in columns:
        if len(rows) - len(known) >= most:
            break
        new = column - (rows @ column) @ rows
        new -= (rows @ new) @ rows
        if (length := np.linalg.norm(new)) > 1e-9 * np.linalg.norm(column):
            rows = np.vstack([rows, new / length])
    return rows[len(known) :]
