"""Activation functions, and the Gaussian constants through which they enter the limits."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lampost.errors import InputError, NotConverged, unknown
from lampost.theory.kernels.cusps import slope_variance
from lampost.theory.kernels.quadrature import Function, sample


class ActivationConstants(NamedTuple):
    """Averages of f(u) over u ~ N(0, 1). The two differences are computed as such, without cancellation."""

    mean: float  # E f
    zeta: float  # (E u f)², the variance of the linear part
    beta: float  # eta - zeta
    beta_prime: float  # eta_prime - zeta; infinite at a jump, or a cusp as steep as √|u|

    @property
    def eta(self) -> float:
        """The variance of f."""
        return self.zeta + self.beta

    @property
    def eta_prime(self) -> float:
        """The mean square of the derivative of f."""
        return self.zeta + self.beta_prime


@dataclass(frozen=True, eq=False)
class Activation:
    """A function of the pre-activation, with its derivative and its Gaussian constants."""

    name: str
    function: Function
    derivative: Function
    # The constants at scale 1 of a function with f(k u) = k f(u) for k > 0.
    homogeneous: ActivationConstants | None = None

    @classmethod
    def from_callable(cls, function: Callable[[Any], Any], name: str) -> "Activation":
        """A user's function of an array or of one number. Its derivative is a central difference."""
        checked = functools.partial(_call, function, name)

        def derivative(u: np.ndarray) -> np.ndarray:
            step = 1e-6 * np.maximum(np.abs(u), 1e-2)
            return (checked(u + step) - checked(u - step)) / (2 * step)

        return cls(name, checked, derivative)

    def constants(self, input_scale: float) -> ActivationConstants:
        """The constants of u -> f(input_scale * u)."""
        if self.homogeneous is None:
            return _integrate(self, float(input_scale))
        mean, *variances = self.homogeneous
        return ActivationConstants(mean * input_scale, *(value * input_scale**2 for value in variances))


def _call(function: Callable[[Any], Any], name: str, u: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        try:
            values = np.asarray(function(u.copy()))  # a copy, in case it works in place
        except Exception as array_error:
            try:
                values = np.array([function(point) for point in u.ravel().tolist()]).reshape(u.shape)
            except Exception as error:
                raise InputError(
                    f"the activation {name} must take an array or a number. For an array it raised "
                    f"{array_error!r:.200}, and for a number {error!r:.200}."
                ) from error
    if values.shape != u.shape or values.dtype.kind not in "biuf":
        raise InputError(
            f"the activation {name} must return one real number for each entry of its argument, but for "
            f"shape {u.shape} it returned {values.dtype} of shape {values.shape}."
        )
    usable = np.abs(values.astype(np.float64)) < 1e150
    if not usable.all():
        raise InputError(
            f"the activation {name} is {values[~usable].flat[0]} at {u[~usable].flat[0]:.6g}. "
            "It must be finite, and below 1e150, on the whole real line."
        )
    return values.astype(np.float64)


@functools.lru_cache(maxsize=2**14)
def _integrate(activation: Activation, input_scale: float) -> ActivationConstants:
    def scaled(u: np.ndarray) -> np.ndarray:
        return activation.function(input_scale * u)

    try:
        f = sample(scaled, 1 / input_scale)
    except NotConverged as error:
        raise InputError(
            f"the activation {activation.name} cannot be used at input_scale {input_scale:g}: {error}."
        ) from error

    def average(values: np.ndarray) -> float:
        return float(np.sum(f.weight * values))

    mean = average(f.value)
    slope = average(f.node * (f.value - mean))
    beta = average((f.value - mean - slope * f.node) ** 2)
    # The ridgeless limits jump at beta = 0, so a part that is only rounding noise must be exactly zero.
    noise = 1e-28 * average(f.value**2)
    mean, slope = (value if value**2 > noise else 0.0 for value in (mean, slope))
    if beta <= noise:
        return ActivationConstants(mean, slope**2, 0.0, 0.0)
    return ActivationConstants(mean, slope**2, beta, slope_variance(scaled, f, slope, 1 / input_scale))


def _erf(u: np.ndarray) -> np.ndarray:
    from scipy.special import erf  # slow to import, and few activations need it

    return erf(u)


def _normal_cdf(u: np.ndarray) -> np.ndarray:
    return (1 + _erf(u / math.sqrt(2))) / 2


def _sigmoid(u: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(u / 2)) / 2


_ROOT = math.sqrt(2 * math.pi)

ACTIVATIONS = {
    activation.name: activation
    for activation in (
        Activation("identity", lambda u: u, np.ones_like, ActivationConstants(0.0, 1.0, 0.0, 0.0)),
        Activation(
            "relu",
            lambda u: np.maximum(u, 0.0),
            lambda u: (u > 0).astype(np.float64),
            ActivationConstants(1 / _ROOT, 0.25, 0.25 - 0.5 / math.pi, 0.25),
        ),
        Activation("abs", np.abs, np.sign, ActivationConstants(2 / _ROOT, 0.0, 1 - 2 / math.pi, 1.0)),
        Activation("erf", _erf, lambda u: 2 / math.sqrt(math.pi) * np.exp(-(u**2))),
        Activation("tanh", np.tanh, lambda u: 1 - np.tanh(u) ** 2),
        Activation(
            "gelu", lambda u: u * _normal_cdf(u), lambda u: _normal_cdf(u) + u * np.exp(-(u**2) / 2) / _ROOT
        ),
        Activation("silu", lambda u: u * _sigmoid(u), lambda u: _sigmoid(u) * (1 + u * _sigmoid(-u))),
        Activation("softplus", lambda u: np.logaddexp(0.0, u), _sigmoid),
    )
}


def activation_constants(
    activation: str | Callable[[Any], Any], input_scale: float = 1.0
) -> ActivationConstants:
    """The constants `mean`, `eta`, `zeta` and `eta_prime` of u -> activation(input_scale * u).

    `activation` is a name, or a function of an array or of one number, which may have kinks and jumps.
    """
    if not 0 < input_scale < math.inf:
        raise InputError(f"input_scale must be a finite number above 0, but is {input_scale!r}.")
    if callable(activation):
        name = getattr(activation, "__name__", "function")
        return Activation.from_callable(activation, name).constants(input_scale)
    if activation not in ACTIVATIONS:
        raise unknown("activation", activation, ACTIVATIONS)
    return ACTIVATIONS[activation].constants(input_scale)
