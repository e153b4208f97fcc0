"""The prior alone: the law of log ‖θ‖², and the singular values of the hidden product W^(L)…W^(1)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize.elementwise import find_root
from scipy.special import expit

from lampost.theory import deep_linear
from lampost.theory.deep_linear.arrays import Layers, depth_of

_LOGIT_RANGE = 60.0  # of the angle θ/π: this near to its ends, the spectrum is at its edges to rounding
_LOG_RADIUS_RANGE = 70.0
_RESOLVED = 1e-9  # a smaller factor 1 + z/ratio is a difference that keeps under 7 digits


def log_norm2_moments(layers: Layers, n_input: ArrayLike, sigma2: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The exact mean and variance of log ‖θ‖². The input dimension enters as one more layer's width."""
    mean, variance = deep_linear.log_prior_moments([*layers, (n_input, 1)])
    return mean + (depth_of(layers) + 1) * np.log(sigma2), variance


def log_norm2_limit(layers: Layers, sigma2: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of the normal law to which log ‖θ‖² tends at fixed λ_prior."""
    offset = (depth_of(layers) + 1) * np.log(sigma2)
    lambda_prior = sum((np.divide(count, width) for width, count in layers), np.zeros_like(offset))
    return offset - lambda_prior, 2 * lambda_prior


def log_singular_value(
    layers: Layers, n_input: ArrayLike, sigma2: ArrayLike, quantile: ArrayLike
) -> np.ndarray:
    """The log of a quantile of the hidden product's nonzero singular values, as all sizes grow in proportion.

    For square matrices their squares follow the Fuss-Catalan law. In general, with r the smallest dimension
    and u = z G(z), the free product gives z ∝ Π (N_l − r + r u)/(u − 1) over l = 0..L. The support is the arc
    u = 1 + R e^(iθ) on which that is real, and integrating G along it gives the distribution function in
    closed form. The last pair of `layers` is the last layer, whose width sets the scale.

    It is NaN where rounding would decide it: within about 1e-9 of the quantile 0, for sizes as nearly equal.
    """
    groups = [(n_input, 1), *layers]
    sigma2, quantile, *flat = np.broadcast_arrays(sigma2, quantile, *(n for group in groups for n in group))
    sizes, counts = np.array(flat[::2], dtype=float), np.array(flat[1::2], dtype=float)
    depth = counts.sum(axis=0) - 1
    deep = depth > 0
    result = np.zeros(depth.shape)  # the empty product is the identity
    if not deep.any():
        return result
    sizes, counts, quantile = sizes[:, deep], counts[:, deep], quantile[deep]
    rank, ratios = sizes.min(axis=0), sizes / sizes.min(axis=0)
    others = counts - (np.arange(len(sizes))[:, None] == sizes.argmin(axis=0))  # all but one smallest

    def share_below(logit: np.ndarray, cell: np.ndarray) -> np.ndarray:
        k, m = ratios[:, cell], others[:, cell]
        point = _on_arc(logit, k, m)
        return _total(m * (point.imag - (k - 1) * np.angle(k + point))) / np.pi + expit(-logit)

    cell, ends = np.arange(len(rank)), np.full(len(rank), _LOGIT_RANGE)
    target = np.clip(quantile, share_below(ends, cell), share_below(-ends, cell))
    logit = find_root(
        lambda logit, cell: share_below(logit, cell.astype(int)) - target[cell.astype(int)],
        (-ends, ends),
        args=(cell,),
        tolerances={"xatol": 1e-14},
    ).x
    point = _on_arc(np.where(quantile == 1, -ends, np.where(quantile == 0, ends, logit)), ratios, others)
    factors = _log_abs_1p(point / ratios)
    factors = np.where(counts == 0, 0.0, np.where(factors < np.log(_RESOLVED), np.nan, factors))
    log_square = _total(counts * factors) + np.log(sizes[-1] / rank / np.abs(point))
    reaches_zero = (quantile == 0) & (_total(others * (ratios == 1)) > 0)
    result[deep] = np.where(reaches_zero, -np.inf, log_square + depth[deep] * np.log(sigma2[deep])) / 2
    return result


def _on_arc(logit: np.ndarray, ratios: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The point R e^(iθ) of the support's arc at θ = π expit(logit)."""
    turn = np.cos(np.pi * expit(logit)) + 1j * np.sin(np.pi * expit(-np.abs(logit)))

    def imbalance(log_radius: np.ndarray, cell: np.ndarray) -> np.ndarray:
        cell, radius = cell.astype(int), np.exp(log_radius)
        angles = _total(others[:, cell] * np.angle(ratios[:, cell] + radius * turn[cell]))
        return np.log(angles / np.angle(radius + turn[cell]))

    # The radius for square matrices, which any wider layer makes larger.
    depth = _total(others)
    angle = np.pi * expit(logit) / (depth + 1)
    log_radius = np.log(np.sin(angle) / np.sin(np.minimum(depth * angle, angle + np.pi * expit(-logit))))
    (wider,) = np.nonzero(_total(others * (ratios > 1)))
    if wider.size:
        bracket = log_radius[wider] - 1, log_radius[wider] + _LOG_RADIUS_RANGE
        log_radius[wider] = find_root(imbalance, bracket, args=(wider,), tolerances={"xatol": 1e-15}).x
    return np.exp(log_radius) * turn


def _log_abs_1p(z: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.abs(z) < 0.5, np.log1p(2 * z.real + np.abs(z) ** 2) / 2, np.log(np.abs(1 + z)))


def _total(terms: np.ndarray) -> np.ndarray:
    """The sum over groups, in an order that does not depend on the number of cells."""
    return np.cumsum(terms, axis=0)[-1]
