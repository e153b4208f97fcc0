"""Draws from the prior by multiplying real weight matrices, in logs so that any depth stays in range."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from scipy.linalg.lapack import dgejsv

from lampost.errors import NotConverged
from lampost.theory.deep_linear.weight_matrices import batches

# Rows that are this many e-folds larger than a singular value only constrain it, and smaller ones do nothing.
_WINDOW = 150.0


def sample_log_norm2(
    sizes: Sequence[int], sigma2: float, samples: int, rng: np.random.Generator
) -> np.ndarray:
    """log ‖θ‖² for each of `samples` networks whose layers have the sizes N0, N_1, ..., N_L."""
    draws = []
    for batch in _batches(sizes, samples):
        theta, log_norm2 = np.ones((batch, 1, 1)), np.full(batch, len(sizes) * math.log(sigma2))
        for fan_in in reversed(sizes):
            theta = theta @ rng.normal(scale=fan_in**-0.5, size=(batch, theta.shape[2], fan_in))
            norm2 = np.sum(theta**2, axis=(1, 2))
            theta /= np.sqrt(norm2)[:, None, None]
            log_norm2 += np.log(norm2)
        draws.append(log_norm2)
    return np.concatenate(draws)


def sample_log_singular_value(
    sizes: Sequence[int], sigma2: float, quantile: float, samples: int, rng: np.random.Generator
) -> np.ndarray:
    """For each network, a quantile of the logs of its hidden product's nonzero singular values.

    The k-th smallest of r stands at the quantile (k − ½)/r, and the log is interpolated between those.
    """
    if len(sizes) == 1:
        return np.zeros(samples)
    rank = min(sizes)
    position = min(max(quantile * rank - 0.5, 0), rank - 1)
    lower, share = math.floor(position), position % 1
    shares = {lower: 1 - share, lower + 1: share} if share else {lower: 1.0}
    draws = []
    for batch in _batches(sizes, samples):
        matrices = (rng.normal(scale=n**-0.5, size=(batch, m, n)) for n, m in pairwise(sizes))
        for log_scales, rows in zip(*graded_product(matrices), strict=True):
            draws.append(
                sum(part * graded_log_singular_value(log_scales, rows, k) for k, part in shares.items())
            )
    return np.array(draws) + (len(sizes) - 1) * math.log(sigma2) / 2


def graded_product(matrices: Iterator[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Stacks d and T such that the product, first matrix rightmost, is Q diag(e^d) T with orthonormal Q.

    A plain product keeps only the singular values within 1e-16 of its largest. Here each factor goes through
    a QR step, the scales are kept as logs, and the triangular T stays well conditioned.
    """
    basis, rows = np.linalg.qr(next(matrices))
    diagonal = np.abs(np.diagonal(rows, axis1=1, axis2=2))
    log_scales, rows = np.log(diagonal), rows / diagonal[:, :, None]
    for matrix in matrices:
        basis, step = np.linalg.qr(matrix @ basis)
        grown = log_scales[:, : step.shape[1]] + np.log(np.abs(np.diagonal(step, axis1=1, axis2=2)))
        rows = (step * np.exp(np.triu(log_scales[:, None, :] - grown[:, :, None]))) @ rows
        log_scales = grown
    return log_scales, rows


def graded_log_singular_value(log_scales: np.ndarray, rows: np.ndarray, index: int) -> float:
    """The log of the singular value of diag(e^d) T that has `index` smaller ones, by Jacobi rotations."""
    centre = np.sort(log_scales)[index]
    scaled = rows.T * np.exp(np.clip(log_scales - centre, -_WINDOW, _WINDOW))
    values, _, _, work, _, info = dgejsv(scaled, joba=0, jobu=3, jobv=3)
    if info:
        raise NotConverged("the Jacobi iteration for the singular values of a sampled product did not end.")
    return centre + math.log(np.sort(values)[index] * work[0] / work[1])


def _batches(sizes: Sequence[int], samples: int) -> np.ndarray:
    return batches(samples, max(n * m for n, m in pairwise([*sizes, 1])))
