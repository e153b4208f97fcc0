"""The likelihood of the scale: log N(y; 0, s X Xᵀ + η² I) as a function of log s.

It is a constant plus two terms whose shapes the quadrature relies on. The volume, −½ log det, is concave and
falls. The fit, −½ yᵀ(…)⁻¹y, is negative and rises, with a slope that changes by at most a factor e^d over a
distance d. Both stay finite where s itself is beyond float64.
"""

import math
from typing import NamedTuple

import numpy as np

from lampost.theory.posterior.spectrum import Inputs, Spectrum

_BLOCK = 2**14  # entries of a temporary array, to stay in cache
_LOG_HUGE = 600.0


class Terms(NamedTuple):
    """The parts of the log likelihood: the determinant's, the labels', and the slope of the labels'."""

    volume: np.ndarray
    fit: np.ndarray
    fit_slope: np.ndarray


class Likelihood:
    """`log_noise` has one entry a model, and the methods take arrays of model numbers."""

    def __init__(self, spectrum: Spectrum, log_noise: np.ndarray) -> None:
        self.spectrum, self.log_noise = spectrum, log_noise
        largest = spectrum.singular[0] if spectrum.rank else 1.0
        self._log_largest = 2 * math.log(largest)
        self._eigenvalues = (spectrum.singular / largest) ** 2
        self._squares = spectrum.projections**2

    def constant(self) -> np.ndarray:
        """What does not depend on s. At zero noise the density is taken on the span of X."""
        spectrum, noisy = self.spectrum, self.log_noise > -np.inf
        log_noise = np.where(noisy, self.log_noise, 0)
        with np.errstate(over="ignore", divide="ignore"):
            unexplained = np.exp(np.log(spectrum.residual) - log_noise)
        spare = (spectrum.n_free - spectrum.rank) * (log_noise + math.log(2 * math.pi)) + unexplained
        return -(spectrum.rank * math.log(2 * math.pi) + np.where(noisy, spare, 0)) / 2

    def largest_volume(self) -> np.ndarray:
        """The volume term at s = 0."""
        return (
            -self.spectrum.rank / 2 * self.log_noise if self.spectrum.rank else np.zeros_like(self.log_noise)
        )

    def curved_range(self, margin: float) -> tuple[np.ndarray, np.ndarray]:
        """The range of log s outside which the log-likelihood is straight, to about e^−margin."""
        if not self.spectrum.rank:
            return np.full_like(self.log_noise, -np.inf), np.full_like(self.log_noise, np.inf)
        with np.errstate(divide="ignore"):
            total = np.logaddexp(np.log(self._squares.sum() + 1e-300), self.log_noise)
        low = 2 * self.log_noise - total - self._log_largest - margin
        return low, total - 2 * math.log(self.spectrum.singular[-1]) + margin

    def terms(self, model: np.ndarray, log_scale: np.ndarray) -> Terms:
        level, signal, noise = self._levels(model, log_scale)
        log_det, quadratic, slope = np.empty((3, len(model)))
        step = max(1, _BLOCK // max(1, self.spectrum.rank))
        for start in range(0, len(model), step):
            part = slice(start, start + step)
            explained = signal[part, None] * self._eigenvalues
            total = explained + noise[part, None]
            log_det[part] = np.log(total).sum(axis=1)
            np.reciprocal(total, out=total)
            explained *= total
            total *= self._squares
            quadratic[part] = total.sum(axis=1)
            total *= explained
            slope[part] = total.sum(axis=1)
        with np.errstate(divide="ignore"):
            fit, fit_slope = np.exp(np.minimum(np.log([quadratic, slope]) - level, _LOG_HUGE)) / 2
        return Terms(-(log_det + self.spectrum.rank * level) / 2, -fit, fit_slope)

    def shrinkage(self, model: np.ndarray, log_scale: np.ndarray) -> np.ndarray:
        """s λ/(s λ + η²), with one row a scale and one column an eigenvalue."""
        _, signal, noise = self._levels(model, log_scale)
        explained = signal[:, None] * self._eigenvalues
        return explained / (explained + noise[:, None])

    def _levels(self, model: np.ndarray, log_scale: np.ndarray) -> tuple[np.ndarray, ...]:
        """The log of the larger of s λ_max and η², and both of them in that unit."""
        log_signal, log_noise = log_scale + self._log_largest, self.log_noise[model]
        level = np.maximum(log_signal, log_noise)
        return level, np.exp(log_signal - level), np.exp(log_noise - level)


class ExtendedLikelihood(Likelihood):
    """The likelihood of the data and of one more sample, another for each model. It needs no new SVD."""

    def __init__(self, spectrum: Spectrum, log_noise: np.ndarray, inputs: Inputs, labels: np.ndarray) -> None:
        super().__init__(spectrum, log_noise)
        self._inputs, self._labels = inputs, labels - spectrum.y_offset
        self._least_variance = 1 + spectrum.centred / spectrum.n_data  # of the new label, in units of η²

    def constant(self) -> np.ndarray:
        return super().constant() - math.log(2 * math.pi) / 2

    def largest_volume(self) -> np.ndarray:
        return super().largest_volume() - self.log_noise / 2

    def terms(self, model: np.ndarray, log_scale: np.ndarray) -> Terms:
        volume, fit, fit_slope = super().terms(model, log_scale)
        shrinkage, weights = self.shrinkage(model, log_scale), self._inputs.weights[model]
        kept, moving = weights * shrinkage, weights * shrinkage * (1 - shrinkage)
        error = self._labels[model] - (kept * self.spectrum.projections).sum(axis=1)
        log_noise, log_unseen = self.log_noise[model], log_scale + self._inputs.log_unseen[model]
        log_variance = np.logaddexp(
            log_noise + np.log(self._least_variance + (kept * weights).sum(axis=1)), log_unseen
        )
        growth = np.exp(log_noise - log_variance) * (moving * weights).sum(axis=1) + np.exp(
            log_unseen - log_variance
        )
        precision = np.exp(np.minimum(-log_variance, _LOG_HUGE / 2))
        slope = precision * error * ((moving * self.spectrum.projections).sum(axis=1) + error * growth / 2)
        return Terms(
            volume - log_variance / 2, fit - precision * error**2 / 2, np.maximum(fit_slope + slope, 0)
        )
