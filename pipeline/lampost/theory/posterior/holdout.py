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
_ROWS = 32  # outliers integrated together
_OUTLIER = -12.0  # a row this far below its peak log density may be better explained by scales with no nodes
_EDGE_SHARE = 1e-9  # of a row's integral that the outermost nodes may hold, for each unit of log density
_MARGIN = 40.0  # a rival mode this far down is negligible
_SCAN_STEP = 0.5  # in log s: a slope of the likelihood needs about a unit to turn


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
    evidence, sums = np.empty(count), np.zeros((count, 2 + len(levels)))
    for start in range(0, count, _BATCH):
        batch = priors[start : start + _BATCH]
        likelihood = Likelihood(spectrum, batch.log_noise)
        mixtures = integrate(likelihood, batch)
        evidence[start : start + _BATCH] = mixtures.log_evidence
        mean, spread = batch.moments()
        scalars = np.column_stack(
            [mixtures.log_evidence, likelihood.constant(), mean + batch.log_unit, spread]
        )
        for model in np.flatnonzero(~np.isnan(mixtures.log_evidence)).tolist() if labels.size else ():
            scorer = _Scorer(likelihood, batch, model, mixtures[model].trimmed(), *scalars[model])
            for rows in row_blocks(scorer.mixture, labels.size):
                sums[start + model] += scorer.sums(inputs[rows], labels[rows], levels)
    means = sums / (labels.size or np.nan)
    means[np.isnan(evidence)] = np.nan
    return Scores(evidence, means[:, 0], means[:, 1], means[:, 2:])


class _Scorer(NamedTuple):
    """One model of a batch."""

    likelihood: Likelihood
    priors: Priors
    model: int
    mixture: Mixture
    log_evidence: float
    constant: float  # of the likelihood
    prior_mean: float  # of log s
    prior_spread: float

    def sums(self, inputs: Inputs, labels: np.ndarray, levels: np.ndarray) -> list[float]:
        """Over the rows: the squared error, the log density, and the labels covered at each level."""
        weights = np.exp(self.mixture.log_weight)
        errors, deviates, log_variance = self._deviates(self.mixture.log_scale, inputs, labels)
        error = weights @ errors
        covered = _covered(weights, deviates, levels)
        if (point := np.isneginf(log_variance[-1])).any():
            covered[point] = (np.abs(error[point]) <= 1e-9 * np.abs(labels).max())[:, None]
            return [error @ error, np.nan, *covered.sum(axis=0)]

        with np.errstate(over="ignore", invalid="ignore"):
            terms = self.mixture.log_weight[:, None] - 0.5 * (deviates**2 + log_variance)
            peak = terms.max(axis=0)
            shares = np.exp(np.maximum(terms - peak, -100))
        total = shares.sum(axis=0)
        log_density = peak + np.log(total)
        outliers = np.flatnonzero(~(log_density + 0.5 * log_variance[0] >= _OUTLIER))
        if outliers.size and weights.size > 1:
            inside = (shares[0] + shares[-1] <= _EDGE_SHARE * total * np.abs(log_density).clip(1, 1e4))[
                outliers
            ]
            rest = outliers[inside]
            inside[inside] = ~self._may_peak_elsewhere(inputs[rest], labels[rest], log_density[rest])
            rows = outliers[~inside]
            log_density[rows] = self._by_own_integrals(inputs[rows], labels[rows])
        return [error @ error, np.sum(log_density - math.log(2 * math.pi) / 2), *covered.sum(axis=0)]

    def _deviates(self, log_scale: np.ndarray, inputs: Inputs, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        """By (scale, row): the label's error, the same in standard deviations, and the log variance."""
        means, log_variance = components(self.likelihood, self.model, log_scale, inputs, noise=True)
        errors = np.subtract(labels, means, out=means)
        with np.errstate(over="ignore", invalid="ignore"):
            return errors, errors * np.exp(-0.5 * log_variance), log_variance

    def _may_peak_elsewhere(self, inputs: Inputs, labels: np.ndarray, log_density: np.ndarray) -> np.ndarray:
        """Whether adding each row to the data could give the posterior a mode where it has no nodes."""
        likelihood, nodes = self.likelihood, self.mixture.log_scale
        if np.diff(nodes).max() > self.mixture.panel_widths.max() / 4:  # between two modes
            return np.ones(labels.size, dtype=bool)
        low, high = (edge[self.model] for edge in likelihood.curved_range(10))
        if not labels.size or low == -np.inf:  # at zero noise the log integrand is concave
            return np.full(labels.size, not likelihood.spectrum.rank)
        scan = np.arange(low, high, _SCAN_STEP)
        scan = np.concatenate([scan[scan < nodes[0]], nodes[[0, -1]], scan[scan > nodes[-1]]])
        model = np.full(scan.size, self.model)
        volume, fit, _ = likelihood.terms(model, scan)
        prior = self.priors.log_density(model, scan - self.priors.log_unit[model])
        outwards = (scan[1:] > nodes[-1]).astype(float) - (scan[:-1] < nodes[0])
        # The most that the log posterior can be on each step. The outer steps stand for all that lies beyond.
        edges = np.concatenate([[-np.inf], scan[1:-1], [np.inf]])
        has_mode = (edges[:-1] < self.prior_mean + 2 * self.prior_spread) & (
            edges[1:] > self.prior_mean - 2 * self.prior_spread
        )
        ceiling = np.where(has_mode, max(0, -math.log(self.prior_spread)), np.maximum(prior[1:], prior[:-1]))
        ceiling += volume[:-1] + fit[1:] + self.constant - self.log_evidence + _MARGIN
        steps = np.flatnonzero(
            (outwards != 0) & (ceiling - likelihood.log_noise[self.model] / 2 > log_density.min())
        )
        if not steps.size:
            return np.zeros(labels.size, dtype=bool)
        span = slice(steps[0], steps[-1] + 2)
        _, deviates, log_variance = self._deviates(scan[span], inputs, labels)
        with np.errstate(over="ignore", invalid="ignore"):
            row = -0.5 * (deviates**2 + log_variance)
            rises = (
                np.diff(row + (prior + volume + fit)[span, None], axis=0)[steps - steps[0]]
                * outwards[steps, None]
                > 0
            )
        heights = ceiling[steps, None] + np.maximum(row[1:], row[:-1])[steps - steps[0]]
        return (rises & (heights > log_density)).any(axis=0)

    def _by_own_integrals(self, inputs: Inputs, labels: np.ndarray) -> np.ndarray:
        """The log densities, but for their 2π, from the evidence of the data together with each row."""
        spectrum, joint = self.likelihood.spectrum, np.empty(labels.size)
        for start in range(0, labels.size, _ROWS):
            rows = slice(start, start + _ROWS)
            priors = self.priors[np.full(labels[rows].size, self.model)]
            likelihood = ExtendedLikelihood(spectrum, priors.log_noise, inputs[rows], labels[rows])
            joint[rows] = integrate(likelihood, priors).log_evidence
        return joint - self.log_evidence + math.log(2 * math.pi) / 2


def _covered(weights: np.ndarray, deviates: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """By (row, level): whether the label's predictive CDF is near enough to 1/2."""
    # Most labels are on the same side of a limit at every likely scale, and need no CDF.
    likely = weights > 1e-10
    deviates, limits = deviates[likely], special.ndtri((1 + levels) / 2)
    lowest, highest = deviates.min(axis=0), deviates.max(axis=0)
    covered = np.maximum(highest, -lowest)[:, None] <= limits
    undecided = (~covered & (np.maximum(lowest, -highest)[:, None] <= limits)).any(axis=1)
    probability = weights[likely] @ special.ndtr(deviates[:, undecided])
    covered[undecided] = np.abs(2 * probability - 1)[:, None] <= levels
    return covered
