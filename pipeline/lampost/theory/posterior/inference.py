"""`posterior`: one architecture conditioned on one data set."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lampost.errors import InputError, NotConverged
from lampost.theory.posterior.likelihood import Likelihood
from lampost.theory.posterior.predictive import Prediction
from lampost.theory.posterior.priors import Priors
from lampost.theory.posterior.quadrature import NODES, ORDER, WEIGHTS, integrate
from lampost.theory.posterior.spectrum import Spectrum, decompose, real_array

_SAMPLING_STEPS = 256  # a panel


class Posterior:
    """The exact posterior over θ, where f(x) = θ·x. `posterior` makes one."""

    def __init__(
        self,
        spectrum: Spectrum,
        layers: Sequence[tuple[int, int]],
        sigma2: float,
        noise_variance: float,
        columns: Sequence[object] = (),
    ) -> None:
        self._columns = list(columns)
        priors = Priors.of(layers, sigma2, noise_variance, spectrum.n_input)
        if noise_variance == 0 and (obstacle := spectrum.zero_noise_obstacle(priors.narrowest[0])):
            raise InputError(obstacle)
        self._spectrum, self._likelihood = spectrum, Likelihood(spectrum, priors.log_noise)
        mixtures = integrate(self._likelihood, priors, moments=True)
        self._mixture = mixtures[0]
        self.log_marginal_likelihood = float(mixtures.log_evidence[0])
        self.rank, self.nu = spectrum.rank, spectrum.nu
        if math.isnan(self.log_marginal_likelihood):
            raise NotConverged(
                "the data are too improbable under this model for float64. Bring sigma2 nearer to 1, "
                "rescale the data or raise noise_variance."
            )

    def __repr__(self) -> str:
        return f"Posterior(log_marginal_likelihood={self.log_marginal_likelihood!r}, rank={self.rank})"

    def predict(self, x: ArrayLike, *, noise: bool = False) -> Prediction:
        """The law of f at each row of `x`, or at one input. With `noise`, the law of a new label there."""
        points, n_input = real_array(x, "x_test"), self._spectrum.n_input
        if points.ndim not in (1, 2) or points.shape[-1] != n_input:
            raise InputError(
                f"x_test must have shape (rows, {n_input}), as x has, but has shape {points.shape}."
            )
        if self._columns and list(getattr(x, "columns", self._columns)) != self._columns:
            raise InputError("x_test must have the columns of x, in the same order. Use x_test[x.columns].")
        inputs = self._spectrum.project(np.atleast_2d(points))
        return Prediction(self._likelihood, self._mixture, inputs, bool(noise), points.shape[:-1])

    def sample(self, count: int = 1, seed: int | np.random.Generator | None = None) -> np.ndarray:
        """Independent draws of θ, one a row, as coefficients of the columns of x in their own units."""
        rng, spectrum = np.random.default_rng(seed), self._spectrum
        log_scale = self._sample_log_scale(_whole(count, "count", 0), rng)
        shrinkage = self._likelihood.shrinkage(np.zeros(log_scale.size, dtype=int), log_scale)
        noise = np.exp(self._likelihood.log_noise[0] / 2) * rng.standard_normal(shrinkage.shape)
        seen = (shrinkage * spectrum.projections + np.sqrt(shrinkage) * noise) / spectrum.singular
        theta = seen @ spectrum.directions
        if spectrum.rank < spectrum.n_input:
            unseen = rng.standard_normal(theta.shape)
            unseen -= unseen @ spectrum.directions.T @ spectrum.directions
            theta += np.exp(log_scale / 2)[:, None] * unseen
        return theta / spectrum.x_scale

    def _sample_log_scale(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws from the continuous law: the nodes alone would show as steps in ‖θ‖ when N0 is large."""
        mixture = self._mixture
        if mixture.log_scale.size == 1:
            return np.repeat(mixture.log_scale, count)
        # The log density is smooth, so on a panel it is the polynomial through its nodes.
        legendre = np.polynomial.legendre
        log_density = np.maximum(mixture.log_weight, -1e4).reshape(-1, ORDER) - np.log(WEIGHTS)
        steps = (2 * np.arange(_SAMPLING_STEPS) + 1) / _SAMPLING_STEPS - 1
        mass = np.exp(legendre.legval(steps, legendre.legfit(NODES, log_density.T, ORDER - 1))).ravel()
        panel, step = np.divmod(rng.choice(mass.size, count, p=mass / mass.sum()), _SAMPLING_STEPS)
        centres = mixture.log_scale.reshape(-1, ORDER).mean(axis=1)
        return centres[panel] + mixture.panel_widths[panel] * (
            (step + rng.random(count)) / _SAMPLING_STEPS - 0.5
        )


def posterior(
    x: ArrayLike,
    y: ArrayLike,
    layers: Sequence[tuple[int, int]] | None = None,
    *,
    depth: int | None = None,
    width: int | None = None,
    sigma2: float = 1.0,
    noise_variance: float = 0.0,
    centre: bool = False,
    scale: bool = False,
) -> Posterior:
    """Condition a deep linear network on labels `y` at the rows of `x`.

    The architecture is `layers`, a list of (width, count) pairs, or `depth` and `width`; with neither there is
    no hidden layer. Weights have prior variance `sigma2` over their fan-in, and labels carry Gaussian noise of
    variance `noise_variance`. `centre` adds an intercept with a flat prior. `scale` puts the prior on
    standardised data; the noise and all results stay in the data's own units.
    """
    inputs, labels = real_array(x, "x"), real_array(y, "y")
    if inputs.ndim != 2 or not inputs.size:
        raise InputError(f"x must be a matrix with one row a sample, but has shape {inputs.shape}.")
    if labels.shape not in ((len(inputs),), (len(inputs), 1)):
        raise InputError(
            f"y must hold one label for each of the {len(inputs)} rows of x, but has shape {labels.shape}."
        )
    pairs = _architecture(layers, depth, width)
    if not (_is_real(sigma2) and 0 < sigma2 < math.inf):
        raise InputError(f"sigma2 must be a finite number above 0, but is {sigma2!r:.80}.")
    if not (_is_real(noise_variance) and 0 <= noise_variance < math.inf):
        raise InputError(
            f"noise_variance must be a finite number, at least 0, but is {noise_variance!r:.80}."
        )
    spectrum = decompose(inputs, labels.ravel(), bool(centre), bool(scale))
    return Posterior(spectrum, pairs, sigma2, noise_variance, getattr(x, "columns", ()))


def _architecture(layers: Any, depth: Any, width: Any) -> list[tuple[int, int]]:
    if layers is not None and (depth is not None or width is not None):
        raise InputError("give layers, or depth and width, but not both.")
    if layers is None:
        if (depth is None) != (width is None) and depth != 0:
            raise InputError("depth and width go together: give both, or layers=[(width, count), ...].")
        layers = [] if width is None else [(width, depth)]
    try:
        pairs = [(size, count) for size, count in layers]
    except (TypeError, ValueError):
        raise InputError(
            f"layers must be a list of (width, count) pairs, such as [(100, 20), (3, 1)], but is {layers!r:.80}."
        ) from None
    return [(_whole(size, "a width", 1), _whole(count, "a count of layers", 0)) for size, count in pairs]


def _is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _whole(value: Any, name: str, least: int) -> int:
    if not (_is_real(value) and least <= value <= 1e15 and value == int(value)):
        raise InputError(f"{name} must be a whole number from {least} to 1e15, but is {value!r:.80}.")
    return int(value)
