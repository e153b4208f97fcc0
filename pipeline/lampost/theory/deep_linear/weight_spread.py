"""Where the zero-noise check from real weight matrices can be trusted, judged before any is drawn."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, polygamma

from lampost.theory.deep_linear.arrays import Layers, depth_of, pairs
from lampost.theory.deep_linear.evidence import exact, log_ratio
from lampost.theory.deep_linear.weight_matrices import MINIMUM_EFFECTIVE_SAMPLES, SPARE_WIDTH, network_seconds

_SAFETY = 4  # the effective sample size that is seen scatters about the expected one


def log_inefficiency(layers: Layers, n_data: ArrayLike, nu: ArrayLike, sigma2: ArrayLike) -> np.ndarray:
    """log E[w²]/E[w]² of the networks' weights: samples over effective samples. Infinite without spare width.

    By Bartlett's decomposition a weight is a product over P independent directions. P − 1 of them give powers
    of χ² variables, and the labels' own gives an evidence of the same kind as ours, at widths N − P + 1.
    """
    n_data = np.asarray(n_data, dtype=float)
    rho, total, narrowed = log_ratio(layers, nu, sigma2) + np.log(n_data), np.zeros(()), []
    for width, count in pairs(layers):
        is_narrow = width < n_data + SPARE_WIDTH
        width = np.where(is_narrow, n_data + SPARE_WIDTH, width)
        left = width - n_data + 1
        second = (n_data - 1) * math.log(2) + gammaln(left - 1) - gammaln(width - 1)
        first = gammaln(left / 2) - gammaln(width / 2)
        total = total + np.where(is_narrow & (count > 0), np.inf, count * (second - 2 * first))
        rho = rho + count * np.log(width / left)
        narrowed.append((left, count))
    once, twice = (
        exact(narrowed, power, power, np.exp(np.clip(rho, -60, 60))).log_density for power in (1, 2)
    )
    return np.where(depth_of(layers) == 0, 0.0, total + twice - 2 * once - math.log(2 * math.pi))


def check_seconds(
    layers: Layers, n_data: np.ndarray, nu: np.ndarray, sigma2: np.ndarray, samples: int
) -> np.ndarray:
    """The cost of `check_zero_noise`; infinite unless all four outputs get honest standard errors."""
    # The kurtosis averages the square of a variance that is a product of one χ²(N − P) a layer.
    spread = sum(count * polygamma(1, np.maximum(width - n_data, 1) / 2) for width, count in pairs(layers))
    needed = log_inefficiency(layers, n_data, nu, sigma2) + np.maximum(4 * spread, math.log(_SAFETY))
    cost = network_seconds(layers, n_data, n_data + 1, 1, samples)
    return np.where(needed <= math.log(samples / MINIMUM_EFFECTIVE_SAMPLES), cost, np.inf)
