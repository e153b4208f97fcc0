"""Gaussian averages of a black-box function and of its derivative, right at kinks wherever they are.

The function is replaced by polynomials on panels, halved until they match it to rounding. Panels shrink
onto a kink by themselves, and the derivative is that of the polynomials.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, legendre

from lampost.errors import NotConverged

Function = Callable[[np.ndarray], np.ndarray]

_DEGREE = 16
_POINTS = chebyshev.chebpts2(_DEGREE + 1)  # with both ends, so that no kink hides beside one
_NODES, _WEIGHTS = legendre.leggauss(24)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_POINTS, _DEGREE)).T
_TO_VALUES = chebyshev.chebvander(_NODES, _DEGREE).T
_TO_SLOPES = chebyshev.chebval(_NODES, chebyshev.chebder(np.eye(_DEGREE + 1)))

_REACHES = (10, 20, 36)  # standard deviations; the density underflows beyond the last
_TOLERANCES = (4e-15, 1e-13, 1e-11)  # the later ones serve functions that lose digits to cancellation
NARROWEST = 2.0**-44
_MOST_PANELS = 20_000


class Sampled(NamedTuple):
    """A function at quadrature nodes: its average over u ~ N(0, 1) is `sum(weight * value)`."""

    node: np.ndarray
    weight: np.ndarray
    value: np.ndarray
    slope: np.ndarray
    cuts: np.ndarray  # between the panels that the halving started from
    radius: np.ndarray  # of the panel that each row of nodes lies in


def sample(function: Function, feature_size: float) -> Sampled:
    """Resolve a function, whose structure near the origin may be as fine as `feature_size`."""
    for reach in _REACHES:
        fine = np.arange(-20, 21) * min(feature_size, 1.0) / 2
        found = sample_between(function, np.union1d(np.arange(-2 * reach, 2 * reach + 1) / 2, fine))
        energy = found.weight * found.value**2
        if energy[np.abs(found.node) > reach - 0.5].sum() <= 1e-15 * energy.sum():
            return found
    raise NotConverged("it grows too fast for its Gaussian variance to be computed")


def sample_between(function: Function, cuts: np.ndarray) -> Sampled:
    """The function and its slope at Gaussian-weighted nodes, on panels that respect the cuts."""
    centre, radius, coefficients = _resolve(function, cuts)
    node = centre[:, None] + radius[:, None] * _NODES
    weight = radius[:, None] * _WEIGHTS * _density(node)
    slope = _apply(coefficients, _TO_SLOPES) / radius[:, None]
    return Sampled(node, weight, _apply(coefficients, _TO_VALUES), slope, cuts, radius)


def _density(u: np.ndarray) -> np.ndarray:
    return np.exp(-(u**2) / 2) / np.sqrt(2 * np.pi)


def _apply(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """A product without BLAS, whose last bits would depend on its threads."""
    return np.einsum("ij,jk->ik", rows, matrix)


def _resolve(function: Function, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centres, radii and Chebyshev coefficients of panels on which the function is a polynomial."""
    for tolerance in _TOLERANCES:
        left, right = cuts[:-1], cuts[1:]
        accepted = []
        size, count = None, 0
        while count < _MOST_PANELS:
            count += left.size
            centre, radius = (left + right) / 2, (right - left) / 2
            points = centre[:, None] + radius[:, None] * _POINTS
            values = function(points.ravel()).reshape(points.shape)
            # Taking out a constant keeps its rounding errors out of the slope.
            middle = values[:, _DEGREE // 2]
            coefficients = _apply(values - middle[:, None], _TO_COEFFICIENTS)
            coefficients[:, 0] += middle
            magnitude = np.abs(values).max(axis=1)
            if size is None:
                size = np.sqrt(np.sum(2 * radius * _density(centre) * np.mean(values**2, axis=1)))
            argument_rounding = 5e-16 * np.abs(centre * coefficients[:, 1]) / radius
            error = np.abs(coefficients[:, -3:]).max(axis=1)
            done = (error <= tolerance * (size + magnitude) + argument_rounding) | (radius <= NARROWEST)
            accepted.append((centre[done], radius[done], coefficients[done]))
            if done.all():
                centres, radii, series = zip(*accepted, strict=True)
                return np.concatenate(centres), np.concatenate(radii), np.concatenate(series)
            left = np.concatenate([left[~done], centre[~done]])
            right = np.concatenate([centre[~done], right[~done]])
    raise NotConverged(
        "it is not piecewise smooth to double precision. It must not be random, compute in float32, "
        "or depend on the other entries of the array"
    )
