"""The three large-size regimes of Hanin and Zlokapa (version of January 3, 2023), and their optima.

Arguments broadcast. Compare with finite sizes at the realised ratios: rounding is itself of order 1/N.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lampost.theory.deep_linear.arrays import within


class FiniteDepth(NamedTuple):
    """The limit and its 1/N term at fixed depth and α = P/N."""

    variance_ratio: np.ndarray  # c as N → ∞
    correction: np.ndarray  # C in c ≈ variance_ratio (1 + C/N)
    penalty: np.ndarray  # κ: the evidence is e^(−κN) of the best, up to powers of N
    z: np.ndarray


class FixedLambdaPrior(NamedTuple):
    """The limit and its 1/N term at fixed λ_prior = L/N and α = P/N."""

    variance_ratio: np.ndarray  # c as N → ∞, which is 1
    correction: np.ndarray  # C in c ≈ 1 + C/N
    printed_correction: np.ndarray  # C as Theorem 4.1 prints it, which the exact results do not follow
    log_density: np.ndarray  # log D as N → ∞


class FixedLambdaPost(NamedTuple):
    """The limit and its 1/P and 1/L terms at fixed λ_post = LP/N."""

    variance_ratio: np.ndarray  # c as P, L → ∞
    data_correction: np.ndarray  # c ≈ variance_ratio (1 + data_correction/P + depth_correction/L)
    depth_correction: np.ndarray
    evidence_slope: np.ndarray  # ∂ log Z/∂ λ_post, over P
    t: np.ndarray


def _floats(*values: ArrayLike) -> tuple[np.ndarray, ...]:
    return tuple(np.broadcast_arrays(*(np.asarray(value, dtype=float) for value in values)))


def finite_depth(
    depth: ArrayLike,
    alpha: ArrayLike,
    nu: ArrayLike,
    sigma2: ArrayLike = 1.0,
    relative_widths: ArrayLike | None = None,
) -> FiniteDepth:
    """N → ∞ at fixed depth and α = P/N (Theorems 2.2 and 3.3, Corollary 3.8).

    For unequal widths, the last axis of `depth` counts the layers whose widths are `relative_widths` × N.
    """
    from lampost.theory.deep_linear.limits import leading_saddle

    if relative_widths is None:
        layers = [(1.0, depth)]
    else:
        widths, counts = _floats(np.atleast_1d(relative_widths), depth)
        layers = list(zip(np.moveaxis(widths, -1, 0), np.moveaxis(counts, -1, 0), strict=True))
    # Each term of the one saddle is a power of N times its value at N = 1.
    saddle = leading_saddle(
        layers,
        (alpha, 1.0, nu, sigma2),
        lambda alpha, _, nu, sigma2: within(alpha) & within(nu) & within(sigma2),
    )
    return FiniteDepth(saddle.variance_ratio, saddle.correction, -saddle.exponent, 2 * saddle.tau)


def fixed_lambda_prior(lambda_prior: ArrayLike, alpha: ArrayLike, nu: ArrayLike) -> FixedLambdaPrior:
    """N → ∞ at fixed L/N and α = P/N, with σ² = 1 (Theorem 3.6, Corollary 3.9)."""
    depth_ratio, alpha, nu = _floats(lambda_prior, alpha, nu)
    log_nu = np.log(nu)
    bracket = 1 - log_nu / depth_ratio
    return FixedLambdaPrior(
        np.ones_like(bracket),
        bracket / alpha,
        -8 * depth_ratio / 3 + 2 * (1 + log_nu) + (1 / alpha + log_nu) * bracket,
        -((depth_ratio + log_nu) ** 2) / (4 * depth_ratio) - np.log(4 * np.pi * depth_ratio) / 2,
    )


def fixed_lambda_post(lambda_post: ArrayLike, nu: ArrayLike) -> FixedLambdaPost:
    """P, L → ∞ at fixed LP/N, with σ² = 1 and P/N, L/N → 0 (Theorem 3.10, Corollary 3.11)."""
    from scipy.special import wrightomega

    lam, nu = _floats(lambda_post, nu)
    with np.errstate(divide="ignore", invalid="ignore"):
        omega = wrightomega(lam + np.log(lam) + np.log(nu))
        log_x = np.where(omega > 1e-100, np.log(omega / lam), np.log(nu) + lam)
    # x = 1 + t solves log x + λ (x − 1) = log ν. Newton steps restore the digits of a small t.
    for _ in range(2):
        log_x = log_x - (log_x + lam * np.expm1(log_x) - np.log(nu)) / (1 + lam * np.exp(log_x))
    x, t = np.exp(log_x), np.expm1(log_x)
    r = 1 / (1 + lam * x)
    return FixedLambdaPost(1 / x, (lam * r) ** 2 * x, -((lam * t) ** 2) * r / 2, t**2 / 4, t)


def best_sigma2(depth: ArrayLike, nu: ArrayLike) -> np.ndarray:
    """The σ² of greatest evidence at large size (Corollary 3.5). At finite size see `optimal_sigma2`."""
    depth, nu = _floats(depth, nu)
    return nu ** (1 / (depth + 1))


def best_depth(sigma2: ArrayLike, nu: ArrayLike) -> np.ndarray:
    """The depth of greatest evidence at large size (Corollary 3.5), as a real number that may be negative."""
    sigma2, nu = _floats(sigma2, nu)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(nu) / np.log(sigma2) - 1


def best_lambda_prior(nu: ArrayLike) -> np.ndarray:
    """The λ_prior of greatest evidence at σ² = 1 and large size (Corollary 3.9)."""
    square = np.log(np.asarray(nu, dtype=float)) ** 2
    return square / (np.sqrt(1 + square) + 1)
