"""What a fit leaves: a smooth trend that the law has missed, noise that runs share, or no noise at all."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial.chebyshev import chebvander
from scipy import special

from lampost_analysis.laws.formula.linear import (
    lengths,
    means,
    stretches,
)
from lampost_analysis.laws.formula.solution import Columns

_FALSE_TREND = 2e-3
_FALSE_CURVES = 0.01
_MOST_POINTS = 3000
_MOST_TERMS = 45
_FEWEST_CURVES = 4  # fewer are cut into stretches
_FLIPS = 1000


@dataclass(frozen=True)
class Trend:
    """Root mean squares, in the residuals' units: of the `trend`, of the `scatter` about it, and of the values.

    `along` names what the trend follows, and is empty if chance could have made it. `floor` is what the most
    flexible smooth surface leaves. `aside` is a column that was not allowed to count, but follows the residuals.
    """

    trend: float
    scatter: float
    floor: float
    spread: float
    along: tuple[str, ...]
    aside: str = ""

    @property
    def total(self) -> float:
        return float(np.hypot(self.trend, self.scatter))

    @property
    def is_noise_free(self) -> bool:
        return self.total <= 1e-9 * self.spread or self.floor < min(1e-4 * self.spread, 0.1 * self.total)


class Misses(NamedTuple):
    """What a fit leaves of the `values`, and how it can move. The residual and the Jacobian are divided by `scale`."""

    residual: np.ndarray
    jacobian: np.ndarray
    values: np.ndarray
    scale: np.ndarray


def find_trend(misses: Misses, candidates: list[Columns], run: np.ndarray) -> Trend:
    """The largest trend along any of the `candidates`. The first are the law's variables, and get the most terms."""
    residual, jacobian, values, scale = misses
    spread = float(np.sqrt(np.mean(((values - np.average(values, weights=scale**-2.0)) / scale) ** 2)))
    rows = np.sort(np.random.default_rng(0).permutation(len(residual))[:_MOST_POINTS])
    left = _Residuals.of(residual[rows], jacobian[rows].T, scale[rows])
    run, chance = pd.factorize(run[rows])[0], _FALSE_TREND / (1 + len(candidates))
    best, floor = Trend(0.0, left.size, left.size, spread, ()), left.size
    for inputs in candidates if left.size else []:
        columns = [each[rows] for each in inputs.values()]
        most = _MOST_TERMS if inputs is candidates[0] else 4
        trend, scatter, least = left.among_points(columns, most, chance, spread)
        if run.max() + 1 < len(run):
            trend, is_smooth = left.among_curves(columns, run, chance, spread)
            scatter = float(np.sqrt(max(left.size**2 - trend**2, least**2)))
            least = least if is_smooth else left.size
        floor = min(floor, least)
        if trend > best.trend:
            best = Trend(trend, scatter, floor, spread, tuple(inputs))
    return replace(best, floor=floor)


@dataclass(frozen=True)
class _Residuals:
    """Residuals, divided by `scale`, less their share in the orthonormal rows `own`, along which the law can move."""

    values: np.ndarray
    own: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, residual: np.ndarray, slopes: np.ndarray, scale: np.ndarray) -> "_Residuals":
        own = _orthonormal(iter(slopes / lengths(slopes.T)[:, None]), slopes[:0], len(slopes))
        return cls(residual - (own @ residual) @ own, own, scale)

    @property
    def size(self) -> float:
        return float(np.sqrt(self.values @ self.values / max(len(self.values) - len(self.own), 1)))

    def among_points(
        self, columns: list[np.ndarray], most: int, chance: float, spread: float
    ) -> tuple[float, float, float]:
        """Regress on ever more polynomials: the trend, the scatter about it, and the least that any of them leave.

        A trend must pass an F test, and beat the same residuals with random signs, which holds under uneven noise.
        """
        residual, count = self.values, len(self.values)
        freedom, total, found = count - len(self.own), float(residual @ residual), (0.0, self.size)
        basis = _orthonormal(
            (term / self.scale for term in _polynomials(columns, count)), self.own, min(most, freedom - 2)
        )
        if not len(basis):
            return *found, self.size
        shares = basis @ residual
        for terms in sorted(
            {min(each, len(basis), max(2 * freedom // 3, 1)) for each in (1, 2, 5, 14, most)}
        ):
            explained = float(shares[:terms] @ shares[:terms])
            left = max(total - explained, 1e-30 * total, 1e-300) / (freedom - terms)
            trend = float(np.sqrt(max(total / freedom - left, 0)))
            if special.fdtrc(terms, freedom - terms, explained / terms / left) > chance or trend <= found[0]:
                continue
            signs = (
                np.random.default_rng(0).integers(2, size=(_FLIPS, count), dtype=np.int8) * np.float32(2) - 1
            )
            flipped = signs @ (basis[:terms] * residual / np.sqrt(explained)).T.astype(np.float32)
            is_rare = np.mean(np.sum(flipped**2, axis=1) >= 1 - 1e-5) <= max(
                _FALSE_TREND, 2 ** (3 - 0.7 * count)
            )
            if is_rare or (trend > max(3 * np.sqrt(left), 0.1 * spread) and count < 10):
                found = (trend, float(np.sqrt(left)))
        return *found, float(np.linalg.norm(residual - shares @ basis) / np.sqrt(freedom - len(basis)))

    def among_curves(
        self, columns: list[np.ndarray], run: np.ndarray, chance: float, spread: float
    ) -> tuple[float, bool]:
        """The trend, where a run's points share their noise; and whether the runs' levels lie on a smooth surface.

        Each run counts once: its level as one point, and its shape as one more.
        """
        runs = run.max() + 1
        is_fixed = [np.allclose(means(each, run)[run], each, rtol=1e-9, atol=0) for each in columns]
        fixed = [each for each, flag in zip(columns, is_fixed, strict=True) if flag]
        moving = [each for each, flag in zip(columns, is_fixed, strict=True) if not flag]
        levels = self._averaged(run)
        between, _, floor = levels.among_points([means(each, run) for each in fixed], 14, chance, spread)
        is_smooth = floor < 0.1 * self.size
        if runs < _FEWEST_CURVES and moving:
            unit = stretches(moving[0], run)
            shapes = _Residuals.of(self.values, np.vstack([np.eye(runs)[:, run], self.own]), self.scale)
            within = shapes._averaged(unit).among_points(
                [means(each, unit) for each in columns], 14, chance, spread
            )
            return float(np.hypot(between, within[0])), is_smooth or runs == 1
        return float(np.hypot(between, self._common_shape(fixed, moving, run, chance))), is_smooth

    def _averaged(self, unit: np.ndarray) -> "_Residuals":
        """The mean of each unit, less those of the law's directions that lie mostly in such means."""
        roots = np.sqrt(np.bincount(unit))
        _, shares, directions = np.linalg.svd(means(self.own, unit) * roots, full_matrices=False)
        slopes = directions[shares**2 > 0.5] / roots
        return _Residuals.of(means(self.values, unit), slopes, means(self.scale, unit))

    def _common_shape(
        self, fixed: list[np.ndarray], moving: list[np.ndarray], run: np.ndarray, chance: float
    ) -> float:
        """The size of a bend that the curves have in common, or that changes smoothly from one to the next.

        At worst all runs' noise has one shape, and differs only in size. The test is exact then, and safe otherwise.
        """
        runs, count, found = run.max() + 1, len(run), 0.0

        def centred(rows: np.ndarray) -> np.ndarray:
            return rows - means(rows, run)[..., run]

        # The levels' noise bends the fit a little through the other directions, which is why a small bend is ignored.
        _, shares, own = np.linalg.svd(centred(self.own), full_matrices=False)
        own = own[shares**2 > 0.1]
        residual = centred(self.values) - (own @ centred(self.values)) @ own
        bends, total = [*itertools.islice(_polynomials(moving, count), 1, 6)], float(residual @ residual)
        across = [*itertools.islice(_polynomials(fixed, count), 6)]
        for terms in sorted({min(each, len(across)) for each in (1, 1 + len(fixed), 6)}):
            products = (centred(bend * each / self.scale) for each in across[:terms] for bend in bends)
            explained = float(np.sum((_orthonormal(products, own, _MOST_TERMS) @ residual) ** 2))
            if (
                terms < runs - 1
                and total
                and special.betaincc(terms / 2, (runs - terms) / 2, min(explained / total, 1)) < chance
            ):
                found = max(found, np.sqrt(explained / count))
        return float(found) if found > self.size / 4 else 0.0


def without_trend(
    residual: np.ndarray, jacobian: np.ndarray, columns: list[np.ndarray], terms: int
) -> tuple[np.ndarray, np.ndarray]:
    """What the law and so many further polynomials leave, and the orthonormal rows that span them all."""
    own = _Residuals.of(residual, jacobian.T, np.ones(len(residual))).own
    own = np.vstack([own, _orthonormal(_polynomials(columns, len(residual)), own, terms)])
    return residual - (own @ residual) @ own, own


def shared_noise(
    misses: Misses, columns: list[np.ndarray], candidates: list[tuple[np.ndarray, np.ndarray]]
) -> int | None:
    """Which of the candidate runs share their noise, if any. Each is a run for each point, and the place along it.

    Neighbours along a run must be more alike than chance allows, or the runs' levels less so. A misfit would do
    that too, so a smooth trend is taken out first.
    """
    residual, own = without_trend(misses.residual, misses.jacobian, columns, 5 if columns[1:] else 2)
    count, chances = len(residual), []
    if count - len(own) < 6 or not (total := residual @ residual):
        return None
    for run, along in candidates:
        order, runs = np.lexsort((along, run)), run.max() + 1
        products = (residual[order][1:] * residual[order][:-1])[np.diff(run[order]) == 0]
        alike = special.ndtr(-products.sum() / (np.linalg.norm(products) or 1))
        between = np.bincount(run) @ means(residual, run) ** 2 / total
        apart = special.betaincc((runs - 1) / 2, (count - runs) / 2, min(between, 1)) if runs > 1 else 1.0
        chances.append(min(alike, apart))
    return int(np.argmin(chances)) if min(chances, default=1) * len(chances) < _FALSE_CURVES else None


def _polynomials(columns: list[np.ndarray], count: int) -> Iterator[np.ndarray]:
    """Products of Chebyshev polynomials by rising degree from 0, in the logs of variables that span decades."""
    powers = []
    for column in columns:
        x = column
        if column.min() >= 0 and np.median(column) < 0.35 * column.max():
            x = np.log(np.maximum(column, column[column > 0].min() / 2))
        if np.ptp(x) > 0:
            powers.append(chebvander(2 * (x - x.min()) / np.ptp(x) - 1, min(len(np.unique(x)) - 1, 24)).T)
    yield np.ones(count)
    for degree in range(1, 25 if len(powers) < 4 else 5):
        for factors in itertools.combinations_with_replacement(range(len(powers)), degree):
            orders = [factors.count(at) for at in range(len(powers))]
            if all(order < len(each) for order, each in zip(orders, powers, strict=True)):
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
