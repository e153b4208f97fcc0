"""Training and test error by deterministic equivalents.

With P samples, N features, u = 1 - Σp / P and v = 1 - Σp / N, the effective ridge solves κ u v = ridge. Each
quantity is arranged as a sum of positive terms, which keeps its digits at the thresholds and at any ridge.
"""

import math
from typing import NamedTuple

import numpy as np

from lampost.theory.compile import compiled, inner
from lampost.theory.launching import launch
from lampost.theory.power_law.sums import MOST_ROWS, Tail, fill_rows, sums

_MOST_STEPS = 200
_SECONDS_A_ROW = 3e-5  # of one cell, in the interpreter


class Learner(NamedTuple):
    """1-D arrays, one entry a cell. `width` is infinite for plain ridge regression."""

    n_data: np.ndarray
    width: np.ndarray
    ridge: np.ndarray
    label_noise: np.ndarray


def power_law_errors(
    learner: Learner, n_modes: np.ndarray, capacity: np.ndarray, source: np.ndarray
) -> np.ndarray:
    """The training errors and the test errors, as two rows. `n_modes` may be infinite."""
    laws = np.stack([n_modes, capacity, source], axis=1)
    order = np.lexsort(laws.T)  # neighbours then share their rows
    errors = np.empty((2, order.size))
    learners, rows = np.stack(learner, axis=1)[order], np.empty((MOST_ROWS, 5))
    errors[:, order] = launch(
        _fill, _SECONDS_A_ROW * len(rows) * len(laws), learners, laws[order], rows, True
    )
    return errors


def spectrum_errors(learner: Learner, n_modes: int, rows: np.ndarray) -> np.ndarray:
    """The same for one spectrum, given as `condensed` rows."""
    laws = np.tile([n_modes, 1.0, 0.0], (learner.ridge.size, 1))
    return launch(_fill, _SECONDS_A_ROW * len(rows) * len(laws), np.stack(learner, axis=1), laws, rows, False)


@inner
def _slack(fewer: float, more: float, product: float) -> tuple[float, float]:
    """u and v, the smaller first, from their product."""
    ratio = fewer / more
    floor = (more - fewer) / more if ratio > 0 else 1.0
    smaller = 2 * product / (floor + math.sqrt(floor * floor + 4 * ratio * product)) if product > 0 else 0.0
    return smaller, floor + ratio * smaller


@inner
def _effective_ridge(
    rows: np.ndarray, tail: Tail, fewer: float, more: float, ridge: float, guess: float
) -> float:
    """Newton's method on log(surplus / deficit) of Σp + fewer * slack = fewer, in a bracket. NaN if it fails."""
    low, high = max(ridge, 1e-300), 1e300
    kappa, last = guess + ridge, math.inf
    for _ in range(_MOST_STEPS):
        at = sums(rows, tail, kappa, False)
        smaller, larger = _slack(fewer, more, ridge / kappa)
        drift = smaller * larger / (larger + fewer / more * smaller) if smaller > 0 else 0.0
        surplus = max(at.whole - fewer, 0.0) + at.gained + fewer * smaller
        deficit = max(fewer - at.whole, 0.0) + at.lost
        step = math.log(surplus / deficit) / (
            (at.gained_slope + fewer * drift) / surplus + at.lost_slope / deficit
        )
        if abs(step) < 1e-9:
            return kappa * (1 + step)
        if surplus > deficit:
            low = kappa
        else:
            high = kappa
        trial = kappa * math.exp(step)
        if low <= trial <= high and abs(step) < 0.5 * last:
            kappa, last = trial, abs(step)
        else:
            kappa, last = math.sqrt(low) * math.sqrt(high), math.inf
    return math.nan


@inner
def _errors(rows: np.ndarray, tail: Tail, n_modes: float, learner: np.ndarray) -> tuple[float, float]:
    n_data, width, ridge, noise = learner[0], learner[1], learner[2], learner[3]
    fewer, more = min(n_data, width), max(n_data, width)
    if ridge == 0 and fewer >= n_modes:  # κ = 0: every mode is learnt, and the noise with them
        return noise * (n_data - n_modes) / n_data, noise * n_modes / (n_data - n_modes) if noise > 0 else 0.0
    guess = min(fewer, n_modes) ** -tail.capacity * rows[0, 0]
    kappa = _effective_ridge(rows, tail, fewer, more, ridge, guess)
    at = sums(rows, tail, kappa, True)
    u, v = _slack(fewer, more, ridge / kappa)
    if width < n_data:
        u, v = v, u
    learnt, slope = at.whole - at.lost + at.gained, at.lost_slope + at.gained_slope
    room = v + slope / width  # 1 - Σp² / N
    bias = at.bias + slope / width / room * at.leak
    overlap = (learnt * learnt / width + v * v * at.squares / room) / n_data  # γ
    rest = u + v / room * slope / n_data  # 1 - γ
    if rest == 0:  # on the threshold, without a ridge
        return 0.0, math.inf if bias + noise > 0 else 0.0
    return u * (u / rest) * (bias + noise), (bias + noise * overlap) / rest


@compiled
def _fill(learners: np.ndarray, laws: np.ndarray, rows: np.ndarray, is_power_law: bool) -> np.ndarray:
    errors = np.empty((2, laws.shape[0]))
    count, tail, previous = rows.shape[0], Tail(0.0, 1.0, 0.0), Tail(0.0, 0.0, 0.0)
    for cell in range(laws.shape[0]):
        law = Tail(laws[cell, 0], laws[cell, 1], laws[cell, 2])
        if is_power_law and law != previous:
            (count, tail), previous = fill_rows(law, rows), law
        errors[0, cell], errors[1, cell] = _errors(rows[:count], tail, law.last, learners[cell])
    return errors
