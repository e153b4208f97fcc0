"""The evidence and the held-out scores of many models on one data set."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from lampost.theory.posterior.likelihood import ExtendedLikelihood, Likelihood
from lampost.theory.posterior.predictive import components, row_blocks
from lampost.theory.posterior.priors import Priors
from lampost.theory.posterior.quadrature import Mixture, integrate
from lampost.theory.posterior.spectrum import Inputs, Spectrum

_BATCH = 256  # models integrated together
_BATCH_ROWS = 2**21  # held-out rows times models
_ROWS = 128  # outliers integrated together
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
    """Each prior's evidence, and its error, density and coverage on the held-out rows."""
    count, step = len(priors), max(1, min(_BATCH, _BATCH_ROWS // max(1, labels.size)))
    evidence, sums = np.empty(count), np.zeros((count, 2 + len(levels)))
    for start in range(0, count, step):
        batch = priors[start : start + step]
        likelihood = Likelihood(spectrum, batch.log_noise)
        mixtures = integrate(likelihood, batch)
        evidence[start : start + step] = mixtures.log_evidence
        mean, spread = batch.moments()
        scalars = np.column_stack(
            [mixtures.log_evidence, likelihood.constant(), mean + batch.log_unit, spread]
        )
        blocks = []
        for model in np.flatnonzero(~np.isnan(mixtures.log_evidence)).tolist() if labels.size else ():
            mixture = mixtures[model].trimmed()
            blocks += [
                _Block(_Model(likelihood, model, mixture, *scalars[model]), inputs, labels, rows, levels)
                for rows in row_blocks(mixture, labels.size)
            ]
        # A call to the prior costs far more than a point, so the outliers of all the models go together.
        doubtful = [block for block in blocks if block.doubtful.size]
        for block, scan in zip(doubtful, _scans(likelihood, batch, doubtful), strict=True):
            block.search(scan)
        _integrate_outliers(spectrum, batch, inputs, labels, [block for block in blocks if block.lost.size])
        for block in blocks:
            sums[start + block.model.number] += block.sums()
    means = sums / (labels.size or np.nan)
    means[np.isnan(evidence)] = np.nan
    return Scores(evidence, means[:, 0], means[:, 1], means[:, 2:])


class _Model(NamedTuple):
    """One model of a batch."""

    likelihood: Likelihood
    number: int
    mixture: Mixture
    log_evidence: float
    constant: float  # of the likelihood
    prior_mean: float  # of log s
    prior_spread: float

    def deviates(self, log_scale: np.ndarray, inputs: Inputs, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        """By (scale, row): the label's error, the same in standard deviations, and the log variance."""
        means, log_variance = components(self.likelihood, self.number, log_scale, inputs, noise=True)
        errors = np.subtract(labels, means, out=means)
        with np.errstate(over="ignore", invalid="ignore"):
            return errors, errors * np.exp(-0.5 * log_variance), log_variance


class _Scan(NamedTuple):
    """The terms of a log posterior, on steps outwards from its nodes."""

    log_scale: np.ndarray
    prior: np.ndarray
    volume: np.ndarray
    fit: np.ndarray


class _Block:
    """Some held-out rows under one model. The log densities leave out their 2π.

    The model's nodes do not serve the `lost` rows, and serve the `doubtful` ones unless a search finds otherwise.
    """

    def __init__(
        self, model: _Model, inputs: Inputs, labels: np.ndarray, rows: slice, levels: np.ndarray
    ) -> None:
        self.model, self.first_row, self.inputs, self.labels = model, rows.start, inputs[rows], labels[rows]
        self.lost = self.doubtful = np.empty(0, dtype=int)
        mixture = model.mixture
        weights = np.exp(mixture.log_weight)
        errors, deviates, log_variance = model.deviates(mixture.log_scale, self.inputs, self.labels)
        self.error, self.covered = weights @ errors, _covered(weights, deviates, levels)
        if (point := np.isneginf(log_variance[-1])).any():
            self.covered[point] = (np.abs(self.error[point]) <= 1e-9 * np.abs(self.labels).max())[:, None]
            self.log_density = np.full(point.size, np.nan)
            return

        with np.errstate(over="ignore", invalid="ignore"):
            terms = mixture.log_weight[:, None] - 0.5 * (deviates**2 + log_variance)
            peak = terms.max(axis=0)
            shares = np.exp(np.maximum(terms - peak, -100))
        total = shares.sum(axis=0)
        self.log_density = peak + np.log(total)
        is_outlier = ~(self.log_density + 0.5 * log_variance[0] >= _OUTLIER)
        if weights.size > 1 and is_outlier.any():
            inside = shares[0] + shares[-1] <= _EDGE_SHARE * total * np.abs(self.log_density).clip(1, 1e4)
            has_two_modes = np.diff(mixture.log_scale).max() > mixture.panel_widths.max() / 4
            inside &= not has_two_modes and model.likelihood.spectrum.rank > 0
            self.lost = np.flatnonzero(is_outlier & ~inside)
            if model.likelihood.log_noise[model.number] > -np.inf:  # else the log integrand is concave
                self.doubtful = np.flatnonzero(is_outlier & inside)

    def sums(self) -> list[float]:
        """Over the rows: the squared error, the log density, and the labels covered at each level."""
        log_density = np.sum(self.log_density - math.log(2 * math.pi) / 2)
        return [self.error @ self.error, log_density, *self.covered.sum(axis=0)]

    def search(self, scan: _Scan) -> None:
        """Count as lost each row that, added to the data, could give the posterior a mode with no nodes."""
        model, (scales, prior, volume, fit), rows = self.model, scan, self.doubtful
        nodes, log_density = model.mixture.log_scale, self.log_density[rows]
        outwards = (scales[1:] > nodes[-1]).astype(float) - (scales[:-1] < nodes[0])
        # The most that the log posterior can be on each step. The outer steps stand for all that lies beyond.
        edges = np.concatenate([[-np.inf], scales[1:-1], [np.inf]])
        has_mode = (edges[:-1] < model.prior_mean + 2 * model.prior_spread) & (
            edges[1:] > model.prior_mean - 2 * model.prior_spread
        )
        ceiling = np.where(has_mode, max(0, -math.log(model.prior_spread)), np.maximum(prior[1:], prior[:-1]))
        ceiling += volume[:-1] + fit[1:] + model.constant - model.log_evidence + _MARGIN
        steps = np.flatnonzero(
            (outwards != 0) & (ceiling - model.likelihood.log_noise[model.number] / 2 > log_density.min())
        )
        if not steps.size:
            return
        span = slice(steps[0], steps[-1] + 2)
        _, deviates, log_variance = model.deviates(scales[span], self.inputs[rows], self.labels[rows])
        with np.errstate(over="ignore", invalid="ignore"):
            row = -0.5 * (deviates**2 + log_variance)
            change = np.diff(row + (prior + volume + fit)[span, None], axis=0)
            rises = change[steps - steps[0]] * outwards[steps, None] > 0
        heights = ceiling[steps, None] + np.maximum(row[1:], row[:-1])[steps - steps[0]]
        self.lost = np.append(self.lost, rows[(rises & (heights > log_density)).any(axis=0)])


def _scans(likelihood: Likelihood, priors: Priors, blocks: list[_Block]) -> Iterator[_Scan]:
    if not blocks:
        return
    low, high = likelihood.curved_range(10)
    numbers, grids = [block.model.number for block in blocks], []
    for number, block in zip(numbers, blocks, strict=True):
        grid, ends = np.arange(low[number], high[number], _SCAN_STEP), block.model.mixture.log_scale[[0, -1]]
        grids.append(np.concatenate([grid[grid < ends[0]], ends, grid[grid > ends[1]]]))
    sizes = [grid.size for grid in grids]
    model, scales = np.repeat(numbers, sizes), np.concatenate(grids)
    # Models with the same noise have the same likelihood, and the same steps.
    _, first, which = np.unique(priors.log_noise[model] + 1j * scales, return_index=True, return_inverse=True)
    volume, fit, _ = likelihood.terms(model[first], scales[first])
    table = [scales, priors.log_density(model, scales - priors.log_unit[model]), volume[which], fit[which]]
    for part in np.split(np.array(table), np.cumsum(sizes)[:-1], axis=1):
        yield _Scan(*part)


def _integrate_outliers(
    spectrum: Spectrum, priors: Priors, inputs: Inputs, labels: np.ndarray, blocks: list[_Block]
) -> None:
    """Give each lost row its log density, from the evidence of the data together with that row."""
    if not blocks:
        return
    sizes = [block.lost.size for block in blocks]
    models = np.repeat([block.model.number for block in blocks], sizes)
    rows, joint = np.concatenate([block.first_row + block.lost for block in blocks]), np.empty(models.size)
    for start in range(0, rows.size, _ROWS):
        part = slice(start, start + _ROWS)
        batch = priors[models[part]]
        likelihood = ExtendedLikelihood(spectrum, batch.log_noise, inputs[rows[part]], labels[rows[part]])
        joint[part] = integrate(likelihood, batch).log_evidence
    for block, values in zip(blocks, np.split(joint, np.cumsum(sizes)[:-1]), strict=True):
        block.log_density[block.lost] = values - block.model.log_evidence + math.log(2 * math.pi) / 2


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
