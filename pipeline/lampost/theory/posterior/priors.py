"""A batch of priors over the scale, each with its label noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lampost.theory import deep_linear


@dataclass(frozen=True)
class Priors:
    """Every array has one row a model. log s = log_unit + log Q."""

    widths: np.ndarray  # (models, distinct widths)
    counts: np.ndarray
    log_unit: np.ndarray
    log_noise: np.ndarray  # −inf at zero noise

    @classmethod
    def of(
        cls,
        layers: Sequence[tuple[ArrayLike, ArrayLike]],
        sigma2: ArrayLike,
        noise_variance: ArrayLike,
        n_input: ArrayLike,
    ) -> "Priors":
        """The widths, counts, `sigma2` and `noise_variance` broadcast to one dimension."""
        sizes = [size for pair in layers or [(1, 0)] for size in pair]
        table = np.column_stack(np.broadcast_arrays(np.atleast_1d(sigma2), noise_variance, *sizes)).astype(
            float
        )
        widths, counts = table[:, 2::2], table[:, 3::2]
        with np.errstate(divide="ignore"):
            log_sigma2, log_noise = np.log(table[:, 0].copy()), np.log(table[:, 1].copy())
        return cls(widths, counts, (counts.sum(axis=1) + 1) * log_sigma2 - np.log(n_input), log_noise)

    def __getitem__(self, index: slice | np.ndarray) -> "Priors":
        return Priors(self.widths[index], self.counts[index], self.log_unit[index], self.log_noise[index])

    def __len__(self) -> int:
        return len(self.log_unit)

    @property
    def is_deep(self) -> np.ndarray:
        return self.counts.sum(axis=1) > 0

    @property
    def narrowest(self) -> np.ndarray:
        return np.where(self.counts > 0, self.widths, np.inf).min(axis=1)

    def log_density(self, model: np.ndarray, log_q: np.ndarray) -> np.ndarray:
        """The density of log Q under each numbered model, which must be deep."""
        layers = list(zip(self.widths[model].T, self.counts[model].T, strict=True))
        return deep_linear.log_prior_density(layers, log_q)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of log Q."""
        mean, variance = deep_linear.log_prior_moments(list(zip(self.widths.T, self.counts.T, strict=True)))
        return mean, np.sqrt(variance)
