"""The candidates that most lower a fit's error at a target, for a budget.

The error is that of least squares, made linear about each of several fits that the data allow. Besides their noise,
the points are taken to share a smooth misfit. A plain variance would trust the form and heap the runs on a few
corners; the misfit makes a second run in one place worth less than the first, and a run near the target worth more.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

_MISFIT = 3.0  # of the noise. Its size is unknown, so half the fits take it for none
_THRIFTS = (1.0, 0.75, 0.5, 0.25, 0.0)  # in rival attempts, gains are divided by these powers of the cost
_LEAST_GAIN = 1e-3  # in the log of the squared error


@dataclass(frozen=True)
class Places:
    """Weighted `slopes` (fit, place, constant), and `positions` (place, variable). A constant has no position.

    A whole curve has the sum of its points' slopes. It also has its `information`, and the covariance that its `noise`
    gives to what least squares sums (fit, place, constant, constant). For one point, both are its slopes squared.
    """

    slopes: np.ndarray
    positions: np.ndarray
    information: np.ndarray | None = None
    noise: np.ndarray | None = None

    def matrices(self) -> np.ndarray:
        """The information and the noise."""
        if self.information is None:
            return np.array([self.slopes[..., None] * self.slopes[..., None, :]] * 2)
        return np.array([self.information, self.noise])


def choose(
    done: Places,
    candidates: Places,
    targets: Places,
    costs: np.ndarray,
    stock: np.ndarray,
    budget: float,
    doubt: float,
) -> np.ndarray:
    """How many times to run each candidate, up to its `stock`. `doubt` enlarges the misfit.

    Picking by gain per cost may spend the budget before a dear run's turn comes, so several attempts compete.
    """
    everywhere = np.vstack([done.positions, candidates.positions, targets.positions])
    length = np.maximum(np.nanmax(everywhere, axis=0) - np.nanmin(everywhere, axis=0), 1e-9) / 2
    attempts, most = [], budget * (1 + 1e-12)
    for thrift in _THRIFTS:
        design = _Design(done, candidates, targets, length, doubt * _MISFIT)
        counts = np.zeros(len(costs), dtype=int)
        while len(rows := np.flatnonzero((counts < stock) & (costs <= most - counts @ costs))):
            gains = design.gains(rows)
            order = np.argsort(-gains / costs[rows] ** thrift, kind="stable")
            quota, before = 1 + counts.sum() // 8, counts.copy()  # long lists grow by several runs a step
            for row in rows[order[gains[order] > _LEAST_GAIN]][:quota]:
                room = (most - counts @ costs) // costs[row]
                counts[row] += int(min(quota - (counts - before).sum(), stock[row] - counts[row], room))
            if (counts == before).all():
                break
            design.add(counts - before)
        attempts.append((design.error, counts))
    return min(attempts, key=lambda each: each[0])[1]


class _Design:
    """For each fit: the information, the covariance of what least squares sums, and its covariance with the targets."""

    def __init__(
        self, done: Places, candidates: Places, targets: Places, length: np.ndarray, misfit: float
    ) -> None:
        self._length, self._places = length, candidates.positions
        self._sizes = np.resize([0, misfit**2], len(done.slopes))[:, None, None]
        # In these coordinates the information starts as the identity, whatever the constants' units.
        information, noise = done.matrices().sum(axis=2)
        norms = np.sqrt(np.diagonal(information, axis1=1, axis2=2))[:, None] + 1e-150
        values, vectors = np.linalg.eigh(information / norms / norms.mT)
        whiten = vectors / np.sqrt(np.maximum(values, 1e-9))[:, None] / norms.mT
        own, self._slopes, self._targets = (each.slopes @ whiten for each in (done, candidates, targets))
        self._information = np.tile(np.eye(own.shape[2]), (len(own), 1, 1))
        among = self._shared(done.positions, done.positions)
        # Along a direction that the runs leave open, the information is a floor, and so is the noise.
        noise = self._information + whiten.mT @ (noise - information) @ whiten
        self._covariance = noise + own.mT @ (among @ own) * self._sizes
        self._of_curves = None
        if candidates.information is not None:
            self._of_curves = whiten.mT[:, None] @ candidates.matrices() @ whiten[:, None]
        self._with_targets = self._shared(targets.positions, done.positions) @ own * self._sizes
        self._with_candidates = self._shared(self._places, done.positions) @ own * self._sizes
        self._near_targets = self._shared(self._places, targets.positions) * self._sizes
        self._floor = self._sizes[:, 0] * np.isfinite(targets.positions).all()

    def _shared(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        squares = cdist(rows / self._length, columns / self._length, "sqeuclidean")
        return np.nan_to_num(np.exp(-squares / 2))

    def _errors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The inverse information, each target's weights, and its squared error (fit, target)."""
        inverse = np.linalg.inv(self._information)
        weights = self._targets @ inverse
        squares = np.vecdot(weights @ self._covariance - 2 * self._with_targets, weights) + self._floor
        return inverse, weights, squares

    @property
    def error(self) -> float:
        return float(np.log(np.maximum(self._errors()[2].mean(axis=1), 1e-300)).mean())

    def gains(self, rows: np.ndarray) -> np.ndarray:
        """How much one more run at each of these candidates would lower `error`."""
        inverse, weights, now = self._errors()
        after = (
            self._with_point(rows, inverse, weights, now)
            if self._of_curves is None
            else self._with_curve(rows)
        )
        after = np.maximum(after.mean(axis=2), 1e-9 * now.mean(axis=1, keepdims=True))
        return self.error - np.log(after).mean(axis=0)

    def _with_curve(self, rows: np.ndarray) -> np.ndarray:
        """The squared errors (fit, candidate, target) with one more run."""
        assert self._of_curves is not None
        information, noise = self._of_curves[:, :, rows]
        weights = np.linalg.solve(self._information[:, None] + information, self._targets.mT[:, None]).mT
        pull, shared = (
            np.vecdot(weights, each[:, rows, None]) for each in (self._slopes, self._with_candidates)
        )
        summed = weights @ (self._covariance[:, None] + noise) - 2 * self._with_targets[:, None]
        misfit = pull * (2 * shared + pull * self._sizes - 2 * self._near_targets[:, rows])
        return np.vecdot(summed, weights) + misfit + self._floor[:, None]

    def _with_point(
        self, rows: np.ndarray, inverse: np.ndarray, weights: np.ndarray, now: np.ndarray
    ) -> np.ndarray:
        """The same for runs of one point, which need no new inverse."""
        slopes, shared = self._slopes[:, rows], self._with_candidates[:, rows]
        pull = slopes @ inverse
        # The fit at a target moves by `share` of the new run's surprise, which is what the fit now misses it by.
        share = (slopes @ weights.mT) / (1 + np.vecdot(pull, slopes))[..., None]
        spread = pull @ self._covariance
        surprise = 1 + self._sizes[:, 0] + np.vecdot(spread - 2 * shared, pull)
        together = (shared - spread) @ weights.mT + pull @ self._with_targets.mT - self._near_targets[:, rows]
        return now[:, None] + share * (2 * together + share * surprise[..., None])

    def add(self, counts: np.ndarray) -> None:
        rows = np.flatnonzero(counts)
        slopes, near = self._slopes[:, rows], self._shared(self._places, self._places[rows])
        summed = slopes * counts[rows, None]
        crossed = summed.mT @ self._with_candidates[:, rows]
        information = noise = summed.mT @ slopes
        if self._of_curves is not None:
            information, noise = np.tensordot(self._of_curves[:, :, rows], counts[rows], (2, 0))
        self._information = self._information + information
        own = noise + summed.mT @ (near[rows] @ summed) * self._sizes
        self._covariance = self._covariance + crossed + crossed.mT + own
        self._with_targets += self._near_targets[:, rows].mT @ summed
        self._with_candidates += near @ summed * self._sizes
