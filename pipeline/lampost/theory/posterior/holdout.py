"""The evidence and the held-out scores of many models on one data set."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from lampost.theory.posterior.likelihood import ExtendedLikelihood, Likelihood
from lampost.theory.posterior.predictive import components, row_blocks
from lampost.theory.posterior.priors import Priors
from lampost.theory.posterior.quadrature import Mixture, integrate
from lampost.theory.posterior.spectrum import Inputs, Spectrum

_BATCH = 256  # models integrated together
_OUTLIER = -12.0  # a row this far below its peak log density may be better explained by scales with no nodes
_EDGE_SHARE = 1e-10


class Scores(NamedTuple):
    """One entry a model. The held-out scores are means over the rows, and NaN if there is none."""

    log_marginal_likelihood: np.ndarray
    error: np.ndarray  # squared, of the predictive mean
    log_density: np.ndarray  # NaN if a prediction is a point, as zero noise can make it
    coverage: np.ndarray  # (models, levels): the share of labels inside the central interval


def score(
    spectrum: Spectrum, priors: Priors, inputs: Inputs, labels: np.ndarray, levels: np.ndarray
) -> Scores:
    count = len(priors)
    scores = Scores(*np.full((3, count), np.nan), np.full((count, len(levels)), np.nan))
    for start in range(0, count, _BATCH):
        batch = priors[start : start + _BATCH]
        likelihood = Likelihood(spectrum, batch.log_noise)
        mixtures = integrate(likelihood, batch)
        scores.log_marginal_likelihood[start : start + _BATCH] = mixtures.log_evidence
        for model in np.flatnonzero(~np.isnan(mixtures.log_evidence)) if labels.size else ():
            mixture = mixtures[model]
            blocks = [
                _score_rows(likelihood, model, mixture, inputs[rows], labels[rows], levels)
                for rows in row_blocks(mixture, labels.size)
            ]
            error, log_density, doubtful, covered = map(np.concatenate, zip(*blocks, strict=True))
            if doubtful.any() and not np.isnan(log_density).any():
                joint = _joint_evidence(
                    spectrum, batch[model : model + 1], inputs[doubtful], labels[doubtful]
                )
                log_density[doubtful] = joint - mixtures.log_evidence[model]
            cell = start + model
            scores.error[cell], scores.log_density[cell] = error.mean(), log_density.mean()
            scores.coverage[cell] = covered.mean(axis=0)
    return scores


def _score_rows(
    likelihood: Likelihood,
    model: int,
    mixture: Mixture,
    inputs: Inputs,
    labels: np.ndarray,
    levels: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """By row: squared error, log density, whether that needs an integral of its own, and coverage."""
    weights = np.exp(mixture.log_weight)
    means, log_variance = components(likelihood, model, mixture.log_scale, inputs, noise=True)
    error = labels - weights @ means
    with np.errstate(over="ignore", invalid="ignore"):
        deviates = (labels - means) * np.exp(-0.5 * log_variance)
        terms = mixture.log_weight[:, None] - 0.5 * (deviates**2 + log_variance)
        peak = terms.max(axis=0)
        shares = np.exp(np.maximum(terms - peak, -100))
        total = shares.sum(axis=0)
    log_density = peak + np.log(total)
    doubtful = log_density + 0.5 * log_variance[0] < _OUTLIER
    if not mixture.has_minor_mode:
        doubtful &= shares[0] + shares[-1] > _EDGE_SHARE * total
    doubtful &= weights.size > 1

    # A label is inside the central interval if its predictive CDF is near enough to 1/2. Most labels are on
    # the same side at every likely scale, and need no CDF.
    deviates = deviates[weights > 1e-10]
    sizes, limits = np.abs(deviates), special.ndtri((1 + levels) / 2)
    covered = sizes.max(axis=0)[:, None] <= limits
    nearest = np.maximum(np.maximum(deviates.min(axis=0), -deviates.max(axis=0)), 0)
    undecided = (~covered & (nearest[:, None] <= limits)).any(axis=1)
    probability = weights[weights > 1e-10] @ special.ndtr(deviates[:, undecided])
    covered[undecided] = np.abs(2 * probability - 1)[:, None] <= levels
    point = np.isneginf(log_variance[-1])
    covered[point] = (np.abs(error[point]) <= 1e-9 * np.abs(labels).max())[:, None]
    return error**2, log_density - math.log(2 * math.pi) / 2, doubtful, covered


def _joint_evidence(spectrum: Spectrum, prior: Priors, inputs: Inputs, labels: np.ndarray) -> np.ndarray:
    """The evidence of the data together with each of these rows in turn."""
    step, parts = max(1, 2**13 // (spectrum.rank + 32)), []
    for start in range(0, labels.size, step):
        rows = slice(start, start + step)
        priors = prior[np.zeros(labels[rows].size, dtype=int)]
        likelihood = ExtendedLikelihood(spectrum, priors.log_noise, inputs[rows], labels[rows])
        parts.append(integrate(likelihood, priors).log_evidence)
    return np.concatenate(parts)
