"""Where sampled weight matrices can serve as a check: their importance weights must not collapse."""

import math

import numpy as np

from lampost.theory.posterior.likelihood import Likelihood
from lampost.theory.posterior.priors import Priors
from lampost.theory.posterior.spectrum import Spectrum

_NEAR = (-2.0, 0.0, 3.0)  # prior standard deviations of log s at which networks are drawn
_FAR = (4.0, 6.0, 10.0, 20.0, 50.0, 200.0)  # and at which none is
_EFFECTIVE_SAMPLES = 250


def within_reach(spectrum: Spectrum, priors: Priors, samples: int) -> np.ndarray:
    """Which deep models' log weights have a small variance, with no mass where no network would be drawn."""
    likelihood, model = Likelihood(spectrum, priors.log_noise), np.arange(len(priors))
    mean, spread = priors.moments()
    centre = priors.log_unit + mean
    lambda_prior = (priors.counts / priors.widths).sum(axis=1)
    fine = priors.is_deep & (lambda_prior <= 0.25)
    limit = min(2.0, math.log(samples / _EFFECTIVE_SAMPLES))
    with np.errstate(over="ignore", invalid="ignore"):
        for offset in _NEAR:
            # To first order in the fluctuation of the product's covariance, the variance is
            # λ_prior ‖m mᵀ − Γ‖²/2, with Γ the shrinkages and ‖m‖² twice the slope of the fit term.
            log_scale = centre + offset * spread
            norm2 = 2 * likelihood.terms(model, log_scale).fit_slope
            shrinkage = likelihood.shrinkage(model, log_scale)
            variance = lambda_prior / 2 * (norm2**2 + (shrinkage**2).sum(axis=1))
            # That fails for a layer too narrow to carry all the directions that the data determine.
            fine &= priors.narrowest >= 2 * shrinkage.sum(axis=1)
            # Far below 1e-12 the weights differ by rounding alone, and their standard error means nothing.
            fine &= (variance <= limit) & (variance > 1e-12)
        typical = sum(likelihood.terms(model, centre)[:2])
        for offset in _FAR:
            fine &= sum(likelihood.terms(model, centre + offset * spread)[:2]) - typical < offset**2 / 2 - 3
    return fine
