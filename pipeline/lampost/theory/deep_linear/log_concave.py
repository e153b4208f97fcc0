"""Laws with a log-concave density, tabulated so that both tails keep their relative accuracy.

The log of a gamma variable has such a law, and so has every sum of them, given another sum or not.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev, legendre
from scipy.optimize import brentq
from scipy.optimize.elementwise import find_root
from scipy.special import logsumexp

from lampost.errors import NotConverged

LogDensity = Callable[[np.ndarray], np.ndarray]

# How far below its peak a log density is followed. A sum needs its terms further out than itself.
_DEPTH_OF_TERMS, _DEPTH_OF_SUMS = 850.0, 760.0
_NEGLIGIBLE = 40.0
_DROPS = np.concatenate([[0.0, 2.0, 8.0], np.arange(18.0, _DEPTH_OF_TERMS, 18.0)])
_FIT_NODES = chebyshev.chebpts1(16)
_FIT = np.linalg.inv(chebyshev.chebvander(_FIT_NODES, len(_FIT_NODES) - 1))
_MAX_PANELS = 256
_GAUSS_NODES, _GAUSS_WEIGHTS = legendre.leggauss(20)


class LogConcaveLaw:
    """The law whose log density is `function` plus a constant. `centre` and `width` roughly place its peak.

    The log density is held as Chebyshev series on panels. Between two `knots` it changes so little that one
    Gauss-Legendre rule integrates the density to rounding.
    """

    def __init__(self, function: LogDensity, centre: float, width: float, depth: float = _DEPTH_OF_TERMS):
        self.centre, self.width = centre, width
        ends = [_reach(function, centre, step, depth) for step in (-width, width)]
        self._edges, self._series = _fit(function, np.array([ends[0], centre, ends[1]]))
        self.knots = self._level_crossings()
        masses = _log_integrals(self.log_density, self.knots[:-1], self.knots[1:])
        total = logsumexp(masses)
        self._series[0] -= total
        self._below = np.logaddexp.accumulate([-np.inf, *(masses - total)])
        self._above = np.logaddexp.accumulate([-np.inf, *(masses - total)[::-1]])[::-1]

    def log_density(self, x: np.ndarray) -> np.ndarray:
        inside = np.clip(x, self._edges[0], self._edges[-1])
        panel = _interval(self._edges, inside)
        left, right = self._edges[panel], self._edges[panel + 1]
        position = ((inside - left) - (right - inside)) / (right - left)
        values = chebyshev.chebval(position, self._series[:, panel], tensor=False)
        return np.where((x < self._edges[0]) | (x > self._edges[-1]), -np.inf, values)

    def log_tail(self, x: np.ndarray, upper: np.ndarray | bool) -> np.ndarray:
        """The log of the probability above x where `upper`, and elsewhere of that below."""
        x = np.clip(x, self.knots[0], self.knots[-1])
        index = _interval(self.knots, x)
        whole = np.where(upper, self._above[index + 1], self._below[index])
        part = _log_integrals(self.log_density, x, self.knots[index + upper])
        with np.errstate(invalid="ignore"):
            return np.minimum(np.logaddexp(whole, part), 0.0)

    def quantile(self, below: np.ndarray, above: np.ndarray) -> np.ndarray:
        """The point with these probabilities on either side. The smaller one holds the digits."""
        upper = above < below
        with np.errstate(divide="ignore"):
            target = np.log(np.minimum(below, above))
        index = np.where(upper, _interval(-self._above, -target), _interval(self._below, target))
        # A knot further on each side, since rounding may put the root just across the nearest.
        bracket = self.knots[np.maximum(index - 1, 0)], self.knots[np.minimum(index + 2, len(self.knots) - 1)]
        root = find_root(
            lambda x, target, upper: np.tanh((self.log_tail(x, upper > 0) - target) / _NEGLIGIBLE),
            bracket,
            args=(np.maximum(target, -_DEPTH_OF_SUMS), upper.astype(float)),
            tolerances={"xatol": 1e-15 * self.width},
        )
        return np.where(target == -np.inf, np.where(upper, np.inf, -np.inf), root.x)

    def __neg__(self) -> "LogConcaveLaw":
        mirror = object.__new__(LogConcaveLaw)
        mirror.centre, mirror.width = -self.centre, self.width
        mirror._edges, mirror.knots = -self._edges[::-1], -self.knots[::-1]
        mirror._series = self._series[:, ::-1] * (-1.0) ** np.arange(len(self._series))[:, None]
        mirror._below, mirror._above = self._above[::-1], self._below[::-1]
        return mirror

    def __add__(self, other: "LogConcaveLaw") -> "LogConcaveLaw":
        """The law of the sum of two independent variables."""
        # Integrate over the narrower one, whose argument cannot spare the rounding of a difference.
        narrow, wide = sorted((self, other), key=lambda law: law.width)
        return LogConcaveLaw(
            lambda x: _log_convolution(narrow, wide, x),
            self.centre + other.centre,
            float(np.hypot(self.width, other.width)),
            _DEPTH_OF_SUMS,
        )

    def _level_crossings(self) -> np.ndarray:
        x = np.unique(np.linspace(self._edges[:-1], self._edges[1:], 200))
        values = self.log_density(x)
        top = int(np.argmax(values))
        drop = values[top] - values
        sides = (slice(top, None, -1), slice(top, None))
        crossings = [np.interp(_DROPS, drop[side], x[side]) for side in sides]
        return np.unique(np.concatenate([self._edges, *crossings]))


def log_gamma_law(shape: float) -> LogConcaveLaw:
    """The law of log(Gamma(shape)/shape)."""
    return LogConcaveLaw(lambda x: -shape * exp_remainder(x), 0.0, shape**-0.5)


def exp_remainder(x: np.ndarray) -> np.ndarray:
    """exp(x) − 1 − x, without cancellation near 0."""
    series = np.ones_like(x)
    for k in range(12, 2, -1):
        series = 1 + series * x / k
    with np.errstate(over="ignore"):
        return np.where(np.abs(x) < 0.1, series * x**2 / 2, np.expm1(x) - x)


def _interval(knots: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.clip(np.searchsorted(knots, x, side="right") - 1, 0, len(knots) - 2)


def _log_integrals(function: LogDensity, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    half = (end - start)[..., None] / 2
    values = function(start[..., None] + half * (1 + _GAUSS_NODES))
    with np.errstate(divide="ignore"):
        return logsumexp(values + np.log(np.abs(half) * _GAUSS_WEIGHTS), axis=-1)


def _log_convolution(narrow: LogConcaveLaw, wide: LogConcaveLaw, totals: np.ndarray) -> np.ndarray:
    def integrand(x: np.ndarray, total: np.ndarray) -> np.ndarray:
        return narrow.log_density(x) + wide.log_density(total - x)

    column = totals[:, None]
    own = np.broadcast_to(narrow.knots, (len(totals), len(narrow.knots)))
    knots = np.sort(np.hstack([own, np.clip(column - wide.knots, own[:, :1], own[:, -1:])]))
    values = integrand(knots, column)
    # The integrand is log-concave, so an interval that is negligible at both ends is negligible throughout.
    matters = np.maximum(values[:, :-1], values[:, 1:]) > values.max(axis=1, keepdims=True) - _NEGLIGIBLE
    row, index = np.nonzero(matters & (np.diff(knots) > 0))
    parts = np.full(matters.shape, -np.inf)
    parts[row, index] = _log_integrals(
        lambda x: integrand(x, column[row]), knots[row, index], knots[row, index + 1]
    )
    return logsumexp(parts, axis=1)


def _reach(function: LogDensity, centre: float, step: float, depth: float) -> float:
    """Where the function has fallen by `depth`, on the side to which `step` points."""

    def height(x: float) -> float:
        return float(function(np.array([x]))[0])

    floor, near, far = height(centre) - depth, centre, centre + step
    while (value := height(far)) > floor:
        floor = max(floor, value - depth)
        near, far = far, centre + 2 * (far - centre)
    if not np.isfinite(floor):
        raise NotConverged("the density of the posterior's scale could not be evaluated at its peak.")
    # NaN counts as far out. If it is not, the fit meets it too and raises.
    return brentq(lambda x: np.fmax(height(x) - floor, -depth), near, far, xtol=1e-3 * min(abs(step), 1.0))


def _fit(function: LogDensity, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Halve panels until each one's series has converged. Returns the edges, and one series a column."""
    left, right = edges[:-1], edges[1:]
    starts, columns = [], []
    while left.size:
        nodes = left + (right - left) * (1 + _FIT_NODES[:, None]) / 2
        values = function(nodes.ravel()).reshape(nodes.shape)
        if left.size > _MAX_PANELS or not np.isfinite(values).all():
            raise NotConverged("the density of the posterior's scale is lost in rounding at these sizes.")
        series, size = _FIT @ values, np.abs(values)
        done = np.abs(series[-3:]).max(axis=0) <= 1e-11 * (1 + size.min(axis=0)) + 1e-14 * size.max(axis=0)
        starts.append(left[done])
        columns.append(series[:, done])
        middle = (left + right)[~done] / 2
        left, right = np.concatenate([left[~done], middle]), np.concatenate([middle, right[~done]])
    lefts = np.concatenate(starts)
    order = np.argsort(lefts)
    return np.append(lefts[order], edges[-1]), np.hstack(columns)[:, order]
