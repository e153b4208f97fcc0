"""Whole laws under the zero-noise posterior: of a prediction, and of the part of θ that the data do not see.

Given the scale s of the prior's mixture, θ⊥ is N(0, s I), so each law is that of s times or over a gamma
variable. The series (2.9) of Hanin and Zlokapa (version of January 3, 2023) diverges from depth 2 on.
Sizes are single numbers here. The points at which a law is evaluated may be arrays, and broadcast.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import digamma, polygamma

from lampost.errors import InputError, NotConverged
from lampost.theory import deep_linear
from lampost.theory.deep_linear.arrays import Layers, one_point
from lampost.theory.deep_linear.log_concave import LogConcaveLaw, exp_remainder, log_gamma_law

_LOG_LARGEST = 690.0
_POINT_MASS = 1e-12  # a law of log s narrower than this is not told from its centre


class _Scale(NamedTuple):
    """log s = offset + a variable of law `spread`, which is None if s is certain."""

    offset: float
    spread: LogConcaveLaw | None


@dataclass(frozen=True)
class PositiveLaw:
    """The law of a positive variable. Its tails keep their relative accuracy down to 1e-300."""

    _offset: float
    _logarithm: LogConcaveLaw

    def density(self, x: ArrayLike) -> np.ndarray:
        """The density at x > 0; 0 elsewhere."""
        log_x = _log(x)
        return np.exp(self._logarithm.log_density(log_x - self._offset) - np.nan_to_num(log_x))

    def cdf(self, x: ArrayLike) -> np.ndarray:
        """The probability of a value at or below x."""
        return np.exp(self._logarithm.log_tail(_log(x) - self._offset, upper=False))

    def survival(self, x: ArrayLike) -> np.ndarray:
        """1 − cdf, with all its digits in the upper tail."""
        return np.exp(self._logarithm.log_tail(_log(x) - self._offset, upper=True))

    def quantile(self, probability: ArrayLike) -> np.ndarray:
        """The inverse of `cdf`."""
        below = _probabilities(probability)
        with np.errstate(over="ignore"):
            return np.exp(self._offset + self._logarithm.quantile(below, 1 - below))


def perpendicular_norm2(
    layers: Layers, n_data: int, n_input: int, nu: float, sigma2: float = 1.0
) -> PositiveLaw:
    """The posterior law of ‖θ⊥‖² = s χ²(N0 − P), with `density`, `cdf`, `survival` and `quantile`."""
    scale = _scale(layers, n_data, n_input, nu, sigma2)
    if n_data == n_input:
        raise InputError("at n_data = n_input the data fix all of θ, and ‖θ⊥‖² is 0. Raise n_input.")
    return PositiveLaw(scale.offset + math.log(n_input - n_data), _plus_gamma(scale.spread, n_input - n_data))


def characteristic_function(
    perp_norm: ArrayLike,
    layers: Layers,
    n_data: int,
    n_input: int,
    nu: float,
    sigma2: float = 1.0,
    *,
    mean: ArrayLike = 0.0,
) -> np.ndarray:
    """The posterior mean of exp(−i θ·t), for a vector t with ‖t⊥‖ = `perp_norm` and θ*·t = `mean`."""
    scale = _scale(layers, n_data, n_input, nu, sigma2)
    # E exp(−s k) is the chance that an exponential variable over s exceeds k.
    law = _plus_gamma(scale.spread, 2, mirrored=True)
    log_k = 2 * _log(_norms(perp_norm)) - math.log(2) + scale.offset
    return np.exp(law.log_tail(log_k, upper=True) - 1j * np.asarray(mean, dtype=float))


def predictive_density(
    f: ArrayLike,
    layers: Layers,
    n_data: int,
    n_input: int,
    nu: float,
    sigma2: float = 1.0,
    *,
    mean: ArrayLike = 0.0,
    perp_norm: ArrayLike = 1.0,
) -> np.ndarray:
    """The posterior density of f(x), for an input with θ*·x = `mean` and ‖x⊥‖ = `perp_norm`."""
    scale = _scale(layers, n_data, n_input, nu, sigma2)
    distance = np.abs(np.asarray(f, dtype=float) - np.asarray(mean, dtype=float))
    norms = _norms(perp_norm)
    log_unit = _log(np.where(norms > 0, norms, 1.0)) + scale.offset / 2
    # So far inside the narrowest Gaussian of the mixture the density is flat to rounding.
    flat = (scale.spread.knots[0] if scale.spread else 0.0) - 40
    log_square = np.maximum(2 * (_log(distance) - log_unit), flat)
    log_density = _plus_gamma(scale.spread, 1).log_density(log_square) - log_square / 2 - log_unit
    with np.errstate(over="ignore"):
        return np.where(norms > 0, np.exp(log_density), np.where(distance > 0, 0.0, distance + np.inf))[()]


def predictive_quantile(
    probability: ArrayLike,
    layers: Layers,
    n_data: int,
    n_input: int,
    nu: float,
    sigma2: float = 1.0,
    *,
    mean: ArrayLike = 0.0,
    perp_norm: ArrayLike = 1.0,
) -> np.ndarray:
    """The posterior quantiles of f(x), for an input with θ*·x = `mean` and ‖x⊥‖ = `perp_norm`."""
    scale = _scale(layers, n_data, n_input, nu, sigma2)
    below, norms = _probabilities(probability), _norms(perp_norm)
    log_square = _plus_gamma(scale.spread, 1).quantile(
        np.abs(2 * below - 1), 2 * np.minimum(below, 1 - below)
    )
    with np.errstate(over="ignore", invalid="ignore"):
        distance = np.where(norms > 0, np.exp((log_square + scale.offset) / 2 + _log(norms)), 0.0)
    return np.asarray(mean, dtype=float) + np.copysign(distance, below - 0.5)


@functools.lru_cache(maxsize=64)
def _plus_gamma(spread: LogConcaveLaw | None, degrees: int, mirrored: bool = False) -> LogConcaveLaw:
    """The law of log(χ²/degrees) plus the spread of log s, or minus it if `mirrored`."""
    gamma = log_gamma_law(degrees / 2)
    return gamma if spread is None else gamma + (-spread if mirrored else spread)


def _scale(layers: Layers, n_data: int, n_input: int, nu: float, sigma2: float) -> _Scale:
    pairs = one_point(layers, n_data, n_input, nu, sigma2)
    rho = math.log(nu) - (1 + sum(count for _, count in pairs)) * math.log(sigma2)
    offset, spread = _relative_scale(tuple(pairs), n_data, rho)
    return _Scale(offset + math.log(nu) - math.log(n_input), spread)


@functools.lru_cache(maxsize=64)
def _relative_scale(layers: Layers, n_data: int, rho: float) -> _Scale:
    """The posterior of s N0/ν. It is p/Gamma(p), given that log(Gamma(a)/a) sums to ρ over all shapes."""
    if not layers:
        return _Scale(-rho, None)
    shapes, counts = np.array(layers, dtype=float).T * [[0.5], [1.0]]
    # One shift of every shape leaves that conditional law alone. The shift that makes ρ typical keeps the
    # log densities small, which far in the prior's tail would cancel to nothing.
    log_p = math.log(n_data / 2)
    log_shape, tilted = _tilt(n_data / 2, shapes, counts, rho)
    shape = math.exp(log_shape)
    width = float(shape + 1 / (counts @ polygamma(1, tilted))) ** -0.5
    if width < _POINT_MASS:
        return _Scale(log_p - log_shape, None)
    change = np.maximum((tilted - shapes) / shapes, -0.5)
    growth = np.where(change > -0.5, np.log1p(change), np.log(tilted / shapes))
    hidden = list(zip(2 * tilted, counts, strict=True))
    typical = rho - counts @ growth - (log_shape - log_p)

    def log_density(x: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):  # the shape alone may underflow
            misfit = np.where(x > -100, shape * exp_remainder(-x), np.exp(log_shape - x))
        return deep_linear.log_prior_density(hidden, typical + x) - misfit

    return _Scale(log_p - log_shape, LogConcaveLaw(log_density, 0.0, width))


def _tilt(p: float, shapes: np.ndarray, counts: np.ndarray, rho: float) -> tuple[float, np.ndarray]:
    """log(p + t) and the layers' a + t, for the t that makes the sum's mean ρ, with Gamma(p + t) at p + t."""
    smallest = min(p, shapes.min())

    def shifted(log_smallest: float) -> tuple[float, np.ndarray]:
        gap = math.exp(log_smallest)
        log_shape = log_smallest if p == smallest else math.log(p - smallest + gap)
        return log_shape, np.maximum(shapes - smallest + gap, 1e-29)

    def excess(log_smallest: float) -> float:
        log_shape, tilted = shifted(log_smallest)
        return log_shape - math.log(p) + counts @ (digamma(tilted) - np.log(shapes)) - rho

    if excess(_LOG_LARGEST) < 0:
        raise NotConverged("the prior's scale is too far below the data's for float64. Raise sigma2.")
    return shifted(brentq(excess, -abs(rho) - 100, _LOG_LARGEST, xtol=1e-15, maxiter=500))


def _log(x: ArrayLike) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(np.asarray(x, dtype=float), 0.0))


def _norms(values: ArrayLike) -> np.ndarray:
    norms = np.asarray(values, dtype=float)
    if not np.all(valid := np.isfinite(norms) & (norms >= 0)):
        raise InputError(f"perp_norm must be finite and at least 0, but is {norms[~valid].flat[0]}.")
    return norms


def _probabilities(values: ArrayLike) -> np.ndarray:
    probabilities = np.asarray(values, dtype=float)
    if not np.all(valid := (probabilities >= 0) & (probabilities <= 1)):
        raise InputError(f"probability must be from 0 to 1, but is {probabilities[~valid].flat[0]}.")
    return probabilities
