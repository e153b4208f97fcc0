"""The teacher's variance at finite size: (1 − α0) times the mean of ν c(ν) over Gaussian data sets.

θ* is the projection of teacher + z on a random subspace of dimension P, where z is isotropic in R^N0. So

    ‖θ*‖² = B (1 + R + 2 √R cos φ)        B ~ Beta(P/2, (N0 − P)/2),   R ~ ε BetaPrime(N0/2, (N0 − P + 1)/2)

with φ the angle of z to the teacher, and all three independent. The logit of each is the log of a ratio of two
Gamma variables, whose mean the trapezoid rule takes after a sinh map. log c is smooth in log ν, so a Chebyshev
interpolant stands for it. The nodes are refined until two levels agree, cell by cell.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike

from lampost.theory.deep_linear.arrays import Layers, in_posterior_domain, over_cells
from lampost.theory.deep_linear.evidence import exact

# The nodes of each rule, and the samples of each interpolant.
_LEVELS = ((12, 5), (16, 7), (24, 10), (36, 16), (54, 28), (80, 46), (128, 76), (220, 130), (400, 200))
_AGREEMENT = 2e-7  # of two levels; the finer is then far closer
_NEGLIGIBLE = 23.0  # fall of a log density
_ENTRIES = 2**16  # of a temporary array, to stay in cache
_FEW_INPUTS = 12  # below it teacher + z comes near 0 often enough to need nodes of its own
_CLEAN = 1e-40  # less noise changes no digit of the variance, at any size
_LARGEST_LOG = 200.0  # of a ν that the kernel is given as it is


class _Cells(NamedTuple):
    """The last axis runs over cells."""

    widths: np.ndarray
    counts: np.ndarray
    n_data: np.ndarray
    n_input: np.ndarray
    noise: np.ndarray
    sigma2: np.ndarray

    def take(self, index: np.ndarray) -> "_Cells":
        return _Cells(*(each.take(index, axis=-1) for each in self))


def expected_variance(
    layers: Layers, n_data: ArrayLike, n_input: ArrayLike, label_noise: ArrayLike, sigma2: ArrayLike = 1.0
) -> np.ndarray:
    """The mean of ‖θ − θ*‖² over posterior draws and data sets. NaN is outside the domain, or not converged."""

    def call(widths: np.ndarray, counts: np.ndarray, arguments: np.ndarray, out: np.ndarray) -> None:
        sizes = (np.broadcast_to(each, (len(each), out.shape[1])) for each in (widths, counts))
        cells = _Cells(*sizes, *arguments)
        out[0] = 1 - cells.n_data / cells.n_input
        deep = cells.counts.any(axis=0)
        out[0, ~deep] *= cells.sigma2[~deep]
        with np.errstate(all="ignore"):
            for kind in (deep & (cells.noise < _CLEAN), deep & (cells.noise >= _CLEAN)):
                out[0, kind] *= _refined(cells.take(np.flatnonzero(kind)))

    def in_domain(
        n_data: np.ndarray, n_input: np.ndarray, noise: np.ndarray, sigma2: np.ndarray
    ) -> np.ndarray:
        return in_posterior_domain(n_data, n_input - 1, np.ones(()), sigma2) & (noise >= 0) & (noise < np.inf)

    (variance,) = over_cells(call, 1, layers, (n_data, n_input, label_noise, sigma2), in_domain)
    return np.where(np.greater_equal(n_data, n_input), 0.0, variance)


def _refined(cells: _Cells) -> np.ndarray:
    """The mean of ν c(ν), for cells that all have noise or all have none."""
    found, previous = np.full((2, len(cells.noise)), np.nan)
    unsettled = np.arange(len(found))
    for nodes, samples in _LEVELS:
        step = max(1, _ENTRIES // nodes**2)
        for start in range(0, len(unsettled), step):
            index = unsettled[start : start + step]
            value = _log_mean(cells.take(index), nodes, samples)
            agree = (np.abs(value - previous[index]) <= _AGREEMENT) | (
                np.minimum(value, previous[index]) == np.inf
            )
            found[index[agree]], previous[index] = value[agree], value
        unsettled = unsettled[np.isnan(found[unsettled])]
    return np.exp(found)


def _log_mean(cells: _Cells, nodes: int, samples: int) -> np.ndarray:
    """One level. Arrays have a row for each cell and a column for each node."""
    n_data, n_input = cells.n_data[:, None], cells.n_input[:, None]
    mode, x, log_weights = _logit_rule(n_data / 2, (n_input - n_data) / 2, nodes)
    log_share = np.log(n_input / n_data) - _softplus(-mode - x)  # of B N0/P
    log_weights += log_share
    log_signal = np.log1p(cells.noise[:, None] * n_input / (n_input - n_data + 1))  # typical ‖teacher + z‖²

    def over_share(log_norm2: np.ndarray) -> np.ndarray:
        """The log of the mean of ν c over B, less log ‖teacher + z‖²."""
        log_nu = (log_norm2[:, :, None] + log_share[:, None, :]).reshape(len(n_data), -1)
        log_c = _interpolated(lambda s: _log_ratio(cells, s), log_nu, log_signal, samples)
        return _log_sum(log_c.reshape(*log_norm2.shape, nodes) + log_weights[:, None, :])

    if cells.noise[0] < _CLEAN:
        return over_share(log_signal)[:, 0]
    log_norm2, log_mass = _noisy_teacher(cells, nodes)
    return _log_sum(log_mass + log_norm2 + _interpolated(over_share, log_norm2, log_signal, samples))


def _noisy_teacher(cells: _Cells, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and log weights for log ‖teacher + z‖²."""
    n_input, log_noise = cells.n_input[:, None], np.log(cells.noise)[:, None]
    degrees = n_input - cells.n_data[:, None] + 1
    # ν c grows as R until the noise outweighs the teacher, and in the end as R^(L/(L+1)). At P = N0 − 1 only
    # that makes the mean finite.
    slack = 1 / (cells.counts.sum(axis=0)[:, None] + 1)
    plateau = np.abs(log_noise) + np.abs(np.log(cells.sigma2))[:, None] / slack + np.log(n_input)
    reach = np.where(degrees == 2, plateau + (_NEGLIGIBLE + np.log(n_input / slack)) / slack, 0.0)
    mode, x, log_weights = _logit_rule(
        n_input / 2, degrees / 2, nodes, reach, -log_noise, n_input < _FEW_INPUTS
    )
    log_r = (log_noise + mode + x)[:, :, None]
    _, angle, angle_weights = _logit_rule((n_input - 1) / 2, (n_input - 1) / 2, nodes)
    small = np.exp(-np.abs(log_r) / 2)  # √R or its inverse
    cosine2 = 4 / (1 + np.exp(-angle[:, None, :]))  # 2 + 2 cos φ
    log_norm2 = np.maximum(log_r, 0) + np.log((1 - small) * (1 - small) + small * cosine2)
    log_mass = log_weights[:, :, None] + angle_weights[:, None, :]
    return log_norm2.reshape(len(x), -1), log_mass.reshape(len(x), -1)


def _logit_rule(
    a: np.ndarray,
    b: np.ndarray,
    nodes: int,
    reach: ArrayLike | None = None,
    kink: ArrayLike = 0,
    crowd: ArrayLike = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For log(Gamma(a)/Gamma(b)): its mode, nodes relative to that, and their log weights.

    With `reach`, the rule also serves a function that grows as the ratio does, or else has died out that far to
    the right. Where `crowd`, nodes gather at `kink`.
    """
    mode, width = np.log(a / b), np.sqrt(1 / a + 1 / b)
    bulk = np.sqrt(2 * _NEGLIGIBLE) * width
    left, right = (np.hypot(bulk, _NEGLIGIBLE / rate) + width * width + crowd for rate in (a, b))
    if reach is not None:
        right = np.where(b > 1, np.hypot(bulk, _NEGLIGIBLE / (b - 1)) + 2 * width * width + crowd, reach)
    scale = np.minimum(8 * width, 3.0)
    low, high = -np.arcsinh(left / scale), np.arcsinh(right / scale)
    v = low + (high - low) * np.linspace(0, 1, nodes)
    x, slope = scale * np.sinh(v), np.cosh(v)
    if np.any(crowd):
        bend = crowd * np.tanh(x - (kink - mode))
        x, slope = x - bend, slope * np.where(crowd, bend * bend, 1.0)
    # From the side of the smaller shape, no two large terms cancel.
    y, smaller = np.where(a <= b, x, -x), np.minimum(a, b)
    share = smaller / (a + b)
    growth = np.where(
        y < 30, np.log1p(share * np.expm1(y)), _softplus(y + np.log(share / (1 - share))) + np.log1p(-share)
    )
    log_weights = smaller * y - (a + b) * growth + np.log(slope)
    return mode, x, log_weights - _log_sum(log_weights)[:, None]


def _log_ratio(cells: _Cells, log_nu: np.ndarray) -> np.ndarray:
    """log c. It depends on ν and σ² only through ρ, so σ² takes what would put ν out of range."""
    kept = np.clip(log_nu, -_LARGEST_LOG, _LARGEST_LOG)
    sigma2 = cells.sigma2[:, None] * np.exp((kept - log_nu) / (cells.counts.sum(axis=0)[:, None] + 1))
    layers = list(zip(cells.widths[:, :, None], cells.counts[:, :, None], strict=True))
    return np.log(
        exact(layers, cells.n_data[:, None], cells.n_input[:, None], np.exp(kept), sigma2).variance_ratio
    )


def _interpolated(
    function: Callable[[np.ndarray], np.ndarray], points: np.ndarray, centre: np.ndarray, samples: int
) -> np.ndarray:
    """The function at each row's points, from `samples` values a row. They thin out away from `centre`."""
    mapped = np.arcsinh((points - centre) / 4)
    low, high = mapped.min(axis=1, keepdims=True), mapped.max(axis=1, keepdims=True)
    middle, half = (low + high) / 2, np.maximum((high - low) / 2, 1e-9)
    nodes = chebyshev.chebpts1(samples)
    values = function(centre + 4 * np.sinh(middle + half * nodes))
    series = (values[:, None, :] * chebyshev.chebvander(nodes, samples - 1).T.copy()).sum(axis=-1) * (
        2 / samples
    )
    series[:, 0] /= 2
    found = chebyshev.chebval((mapped - middle) / half, series.T[:, :, None], tensor=False)
    return np.where((values == np.inf).all(axis=1, keepdims=True), np.inf, found)


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.logaddexp(0.0, x)


def _log_sum(logs: np.ndarray) -> np.ndarray:
    top = logs.max(axis=-1)
    return np.where(np.isinf(top), top, top + np.log(np.exp(logs - top[..., None]).sum(axis=-1)))
