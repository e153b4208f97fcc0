"""Predictions: a mixture, over the scale, of Gaussians."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from lampost.errors import InputError, NotConverged
from lampost.theory.posterior.likelihood import Likelihood
from lampost.theory.posterior.quadrature import Mixture
from lampost.theory.posterior.spectrum import Inputs, real_array

_BLOCK = 2**18  # nodes times rows
_LOG_RANGE = 300.0  # a product of two exponentials within it is a normal float


def row_blocks(mixture: Mixture, count: int) -> Iterator[slice]:
    """Slices of rows, each small enough to hold against every node of the mixture."""
    step = max(1, _BLOCK // mixture.log_scale.size)
    return (slice(start, start + step) for start in range(0, max(count, 1), step))


def components(
    likelihood: Likelihood, model: int, log_scale: np.ndarray, inputs: Inputs, noise: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the log variance of f(x) given the scale, by (scale, row). `noise` adds the label noise."""
    spectrum, log_noise = likelihood.spectrum, likelihood.log_noise[model]
    shrinkage = likelihood.shrinkage(np.full(log_scale.size, model), log_scale)
    mean = (shrinkage * spectrum.projections) @ inputs.weights.T
    mean += spectrum.y_offset
    seen = shrinkage @ inputs.squared_weights.T
    seen += noise + spectrum.centred / spectrum.n_data
    has_unseen = spectrum.rank < spectrum.n_input
    with np.errstate(divide="ignore"):
        if np.abs(log_scale).max() > _LOG_RANGE:
            log_variance = log_noise + np.log(seen)
            if has_unseen:
                log_variance = np.logaddexp(log_variance, log_scale[:, None] + inputs.log_unseen)
            return mean, log_variance
        seen *= np.exp(log_noise)
        if has_unseen:
            seen += np.outer(np.exp(log_scale), np.exp(inputs.log_unseen))
        return mean, np.log(seen, out=seen)


class Prediction:
    """The posterior law of f(x) at each test input, or with `noise=True` that of a new noisy label."""

    def __init__(
        self, likelihood: Likelihood, mixture: Mixture, inputs: Inputs, noise: bool, shape: tuple[int, ...]
    ) -> None:
        self._likelihood, self._mixture, self._inputs = likelihood, mixture, inputs
        self._noise, self._shape = noise, shape
        self._weights = np.exp(mixture.log_weight)

    def __repr__(self) -> str:
        return f"Prediction(mean={self.mean!r}, variance={self.variance!r})"

    @property
    def mean(self) -> np.ndarray:
        return self._moments[0].reshape(self._shape)

    @property
    def variance(self) -> np.ndarray:
        return self._moments[1].reshape(self._shape)

    def quantile(self, probability: ArrayLike) -> np.ndarray:
        """Exact quantiles. The axes of `probability` come first in the result, as in `numpy.quantile`."""
        levels = _probabilities(probability, "a quantile's probability")
        blocks = [[self._solve(*block, level) for level in levels.flat] for block in self._components()]
        return np.hstack(blocks).reshape(levels.shape + self._shape)

    def interval(self, level: ArrayLike = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the central interval that holds this probability."""
        level = _probabilities(level, "level")
        lower, upper = self.quantile([(1 - level) / 2, (1 + level) / 2])
        return lower, upper

    def _components(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows in row_blocks(self._mixture, len(self._inputs)):
            yield components(self._likelihood, 0, self._mixture.log_scale, self._inputs[rows], self._noise)

    @cached_property
    def _moments(self) -> np.ndarray:
        blocks = []
        for means, log_variances in self._components():
            likeliest = means[self._weights.argmax()]  # a mean that does not move with the scale stays exact
            mean = likeliest + self._weights @ (means - likeliest)
            with np.errstate(over="ignore"):
                within = np.exp(self._mixture.log_weight[:, None] + log_variances).sum(axis=0)
            blocks.append([mean, within + self._weights @ (means - mean) ** 2])
        return np.hstack(blocks)

    def _solve(self, means: np.ndarray, log_variances: np.ndarray, level: float) -> np.ndarray:
        from scipy.optimize.elementwise import find_root

        if level > 0.5:  # the lower tail keeps its digits
            return -self._solve(-means, log_variances, 1 - level)
        deviations = np.exp(np.clip(log_variances / 2, -700, 700))
        own = means + special.ndtri(level) * deviations

        def excess(value: np.ndarray, row: np.ndarray) -> np.ndarray:
            with np.errstate(over="ignore"):
                return self._weights @ special.ndtr((value - means[:, row]) / deviations[:, row]) - level

        # A mixture's quantile lies between those of its components.
        low, high, rows = own.min(axis=0), own.max(axis=0), np.arange(means.shape[1])
        below, above = excess(low, rows) < 0, excess(high, rows) > 0
        quantiles, rows = np.where(below, high, low), rows[below & above]
        if rows.size:
            root = find_root(
                excess, (low[rows], high[rows]), args=(rows,), tolerances={"fatol": 1e-14 * level}
            )
            if not root.success.all():
                raise NotConverged(f"the predictive quantile at {level} was not found.")
            quantiles[rows] = root.x
        return np.where(np.abs(quantiles) > 1e290, np.copysign(np.inf, quantiles), quantiles)


def _probabilities(values: ArrayLike, name: str) -> np.ndarray:
    array = real_array(values, name)
    if not array.size or not ((array > 0) & (array < 1)).all():
        raise InputError(f"{name} must lie strictly between 0 and 1, but is {values!r:.80}.")
    return array
