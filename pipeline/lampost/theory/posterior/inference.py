"""`posterior`: one architecture conditioned on one data set."""

import itertools
import math
import numbers
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from lampost.errors import InputError, NotConverged, unknown
from lampost.theory.arguments import whole_number
from lampost.theory.posterior.batches import FEWEST_SAMPLES
from lampost.theory.posterior.ensembles import IndependentOutputs, ensemble_of
from lampost.theory.posterior.likelihood import Likelihood
from lampost.theory.posterior.network import METHODS, SLOPES, FeatureSpectrum, Network, spectrum_of
from lampost.theory.posterior.predictive import Prediction, scale_components
from lampost.theory.posterior.priors import Priors
from lampost.theory.posterior.quadrature import NODES, ORDER, WEIGHTS, integrate
from lampost.theory.posterior.spectrum import Spectrum, decompose, real_array

if TYPE_CHECKING:
    from lampost.theory.posterior.chains import Chains

_SAMPLING_STEPS = 256  # a panel
_ROWS = 512  # predicted together by a sampler's draws
_whole = partial(whole_number, high=1e15)


class Posterior:
    """A network conditioned on data. `posterior` makes one."""

    log_marginal_likelihood: float
    log_marginal_likelihood_se: float
    effective_samples: float  # of a sampler; infinite where nothing is sampled

    def __init__(self, spectrum: Spectrum, columns: Sequence[object], label_shape: tuple[int, ...]) -> None:
        self._spectrum, self._columns, self._label_shape = spectrum, list(columns), label_shape
        self.rank, self.nu = spectrum.rank, spectrum.nu

    def predict(self, x: ArrayLike, *, noise: bool = False) -> Prediction:
        """The law of f at each row of `x`, or at one input. With `noise`, the law of a new label there."""
        points, n_input = real_array(x, "x_test"), self._spectrum.n_input
        if points.ndim not in (1, 2) or points.shape[-1] != n_input:
            raise InputError(
                f"x_test must have shape (rows, {n_input}), as x has, but has shape {points.shape}."
            )
        if self._columns and list(getattr(x, "columns", self._columns)) != self._columns:
            raise InputError("x_test must have the columns of x, in the same order. Use x_test[x.columns].")
        return self._predict(np.atleast_2d(points), bool(noise), points.shape[:-1] + self._label_shape)

    def sample(self, count: int = 1, seed: int | np.random.Generator | None = None) -> np.ndarray:
        """Independent draws of θ, one a row, as coefficients of the columns of x in their own units."""
        raise InputError(
            "sample draws the θ of f(x) = θ·x, so it needs a linear network with one output, and a method other "
            "than monte_carlo. Use predict."
        )

    def _predict(self, x: np.ndarray, noise: bool, shape: tuple[int, ...]) -> Prediction:
        raise NotImplementedError


class EnsemblePosterior(Posterior):
    """That of several outputs, or of a sampler. Annealing is dear, so the evidence is found when first asked for."""

    def __init__(self, ensemble: "Chains | IndependentOutputs", noise_variance: float, *data: Any) -> None:
        super().__init__(*data)
        self._ensemble, self._noise_variance = ensemble, noise_variance
        self.effective_samples = ensemble.effective_samples

    def __repr__(self) -> str:
        return (
            f"Posterior(outputs={self._spectrum.n_outputs}, effective_samples={self.effective_samples:.0f})"
        )

    @property
    def log_marginal_likelihood(self) -> float:  # type: ignore[override]
        return self._evidence[0]

    @property
    def log_marginal_likelihood_se(self) -> float:  # type: ignore[override]
        return self._evidence[1]

    @cached_property
    def _evidence(self) -> tuple[float, float]:
        return self._ensemble.log_evidence()

    def _predict(self, x: np.ndarray, noise: bool, shape: tuple[int, ...]) -> Prediction:
        def block(start: int) -> tuple[np.ndarray, np.ndarray]:
            draws = self._ensemble.predict(x[start : start + _ROWS])
            means, variances = draws.reshape(len(draws), 2, -1).swapaxes(0, 1)
            with np.errstate(divide="ignore"):
                return means, np.log(variances + noise * self._noise_variance)

        # The first block is kept, since it is usually the only one and each costs a pass over the draws.
        first = block(0)
        count = len(first[0])
        return Prediction(
            lambda: itertools.chain([first], map(block, range(_ROWS, len(x), _ROWS))),
            np.full(count, -math.log(count)),
            shape,
            is_sampled=count > 1,
        )


class ScalePosterior(Posterior):
    """That of one output, by an exact integral over its scale."""

    log_marginal_likelihood_se, effective_samples = 0.0, math.inf

    def __init__(
        self,
        priors: Priors,
        spectrum: Spectrum,
        columns: Sequence[object] = (),
        label_shape: tuple[int, ...] = (),
    ) -> None:
        super().__init__(spectrum, columns, label_shape)
        self._likelihood = Likelihood(spectrum, priors.log_noise)
        mixtures = integrate(self._likelihood, priors, moments=True)
        self._mixture = mixtures[0]
        self.log_marginal_likelihood = float(mixtures.log_evidence[0])
        if math.isnan(self.log_marginal_likelihood):
            raise NotConverged(
                "the data are too improbable under this model for float64. Bring sigma2 nearer to 1, "
                "rescale the data or raise noise_variance."
            )

    def __repr__(self) -> str:
        return f"Posterior(log_marginal_likelihood={self.log_marginal_likelihood!r}, rank={self.rank})"

    def _predict(self, x: np.ndarray, noise: bool, shape: tuple[int, ...]) -> Prediction:
        inputs, mixture = self._spectrum.project(x), self._mixture
        blocks = partial(scale_components, self._likelihood, mixture, inputs, noise)
        return Prediction(blocks, mixture.log_weight, shape)

    def sample(self, count: int = 1, seed: int | np.random.Generator | None = None) -> np.ndarray:
        if isinstance(self._spectrum, FeatureSpectrum):
            return super().sample(count, seed)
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
    activation: str = "identity",
    slope: float | None = None,
    method: str = "renormalised",
    samples: int = 1000,
    seed: int | np.random.Generator | None = 0,
) -> Posterior:
    """Condition a network on labels `y`, a vector or a column for each output, at the rows of `x`.

    The architecture is `layers`, a list of (width, count) pairs from the input onwards, or `depth` and `width`;
    with neither there is no hidden layer. Weights have prior variance `sigma2` over their fan-in, and labels carry
    Gaussian noise of variance `noise_variance`. `centre` adds an intercept with a flat prior. `scale` puts the
    prior on standardised data; the noise and all results stay in the data's own units.

    `activation` is identity, relu, erf, or leaky_relu with a `slope`. `method` is infinite_width, renormalised
    (exact for identity, and otherwise an approximation) or monte_carlo (the true posterior). The last, and
    renormalised with several outputs, average about `samples` draws that follow from `seed`. They raise
    `NotConverged` if their chains do not mix.
    """
    inputs, labels = real_array(x, "x"), real_array(y, "y")
    if inputs.ndim != 2 or not inputs.size:
        raise InputError(f"x must be a matrix with one row a sample, but has shape {inputs.shape}.")
    if labels.ndim not in (1, 2) or len(labels) != len(inputs) or not labels.size:
        raise InputError(
            f"y must hold one label, or one row of labels, for each of the {len(inputs)} rows of x, but has "
            f"shape {labels.shape}."
        )
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if method == "infinite_width" and layers is None and width is None and depth is not None:
        width = 1  # which plays no part
    pairs = _architecture(layers, depth, width)
    if not (_is_real(sigma2) and 0 < sigma2 < math.inf):
        raise InputError(f"sigma2 must be a finite number above 0, but is {sigma2!r:.80}.")
    if not (_is_real(noise_variance) and 0 <= noise_variance < math.inf):
        raise InputError(
            f"noise_variance must be a finite number, at least 0, but is {noise_variance!r:.80}."
        )
    network = Network(pairs, sigma2, noise_variance, _slope(activation, slope))
    samples, n_outputs = _whole(samples, "samples", FEWEST_SAMPLES), labels[0].size
    if seed is not None and not isinstance(seed, np.random.Generator):
        seed = _whole(seed, "seed", 0)
    if obstacle := network.obstacle(method, len(inputs), n_outputs):
        raise InputError(obstacle)

    shown = getattr(x, "columns", ()), labels.shape[1:]
    labels = labels if n_outputs > 1 else labels.ravel()
    spectrum = decompose(inputs, labels, bool(centre), bool(scale))
    if method != "monte_carlo":
        spectrum = spectrum_of(network, spectrum, inputs, labels)
    priors = network.priors(method, spectrum.n_input)
    if noise_variance == 0 and (obstacle := spectrum.zero_noise_obstacle(priors.narrowest[0])):
        raise InputError(obstacle)
    if n_outputs == 1 and not network.is_sampled(method, n_outputs):
        return ScalePosterior(priors, spectrum, *shown)
    ensemble = ensemble_of(network, method, spectrum, (inputs, labels), samples, np.random.default_rng(seed))
    return EnsemblePosterior(ensemble, noise_variance, spectrum, *shown)


def _slope(activation: Any, slope: Any) -> float | None:
    if not isinstance(activation, str) or activation not in SLOPES:
        raise unknown("activation", activation, SLOPES)
    if activation != "leaky_relu":
        if slope is not None:
            raise InputError(f"slope belongs to activation='leaky_relu', and {activation} has none.")
        return SLOPES[activation]
    if not (_is_real(slope) and -1 <= slope <= 1):
        raise InputError(
            f"leaky_relu needs a slope from -1 to 1, such as slope=0.9, but it is {slope!r:.80}."
        )
    return float(slope)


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
