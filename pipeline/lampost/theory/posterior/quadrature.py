"""The posterior over log s as Gauss-Legendre panels, for a batch of models at once.

The posterior may be very narrow, lie far in the prior's tail and have several modes, so the panels are found
by branch and bound. The log integrand is a concave part (log prior plus volume) plus the rising fit term,
which bounds it on each half of an interval from three values. A half is dropped when that bound is negligible,
and kept as a panel when it is a few local standard deviations wide. No mode can be missed.

Every step is elementwise within a model, so a result does not depend on the rest of the batch.
"""

from dataclasses import dataclass

import numpy as np

from lampost.theory.posterior.likelihood import Likelihood
from lampost.theory.posterior.priors import Priors

ORDER = 12
NODES, WEIGHTS = np.polynomial.legendre.leggauss(ORDER)
_NEGLIGIBLE = 29.0  # below the peak, in the log integrand
_CURVATURE = 22.0  # times width²: ORDER nodes take a panel of 4.7 standard deviations to 1e-11
_WIDEST = 2.0  # the integrand is analytic only in a strip of half-width π/2
_SATURATED = 50.0  # this far in log s beyond every singular value, the likelihood is a power of s
_ROUNDING = 1e-13  # of a log density, relative to its terms
_FLOOR = -1e290  # stands for −inf, so that differences are defined
_MAX_LEVELS = 120
_MAX_INTERVALS = 20_000

# The rows of an array of points.
_LOG_Q, _CONCAVE, _FIT, _FIT_SLOPE = range(4)


@dataclass(frozen=True)
class Mixture:
    """One model's posterior: ORDER ascending nodes a panel, or a single node at depth 0."""

    log_scale: np.ndarray
    log_weight: np.ndarray  # normalised
    panel_widths: np.ndarray

    def trimmed(self) -> "Mixture":
        """Without the negligible nodes at both ends, which leaves the outer panels incomplete."""
        first, last = np.flatnonzero(self.log_weight > -_NEGLIGIBLE - 1)[[0, -1]]
        kept = slice(max(first - 1, 0), last + 2)
        return Mixture(self.log_scale[kept], self.log_weight[kept], self.panel_widths)


@dataclass(frozen=True)
class Mixtures:
    """The evidence of each model of a batch. Indexing gives one model's nodes and weights."""

    log_evidence: np.ndarray  # NaN where the integral failed
    _starts: np.ndarray
    _log_scale: np.ndarray
    _log_weight: np.ndarray
    _widths: np.ndarray

    def __getitem__(self, model: int) -> Mixture:
        nodes = slice(*self._starts[model : model + 2])
        return Mixture(
            self._log_scale[nodes],
            self._log_weight[nodes],
            self._widths[nodes][::ORDER],
        )


def integrate(likelihood: Likelihood, priors: Priors, moments: bool = False) -> Mixtures:
    """Integrate over the scale. With `moments` the nodes also serve for E[s] and for quantiles of f."""
    deep, shallow = np.flatnonzero(priors.is_deep), np.flatnonzero(~priors.is_deep)
    model, log_q, log_weight, widths = shallow, *np.zeros((3, shallow.size))
    failed = np.zeros(len(priors), dtype=bool)
    if deep.size:
        search = _Search(likelihood, priors, moments)
        owner, start, width = search.panels(deep)
        failed = search.failed
        inner = np.repeat(owner, ORDER)
        nodes = (start[:, None] + width[:, None] * (NODES + 1) / 2).ravel()
        weights = np.log(width[:, None] * WEIGHTS / 2).ravel() + priors.log_density(inner, nodes)
        model, log_q = np.append(model, inner), np.append(log_q, nodes)
        log_weight, widths = np.append(log_weight, weights), np.append(widths, np.repeat(width, ORDER))

    order = np.lexsort((log_q, model))
    model, log_scale = model[order], (log_q + priors.log_unit[model])[order]
    terms = likelihood.terms(model, log_scale)
    log_weight = log_weight[order] + terms.volume + terms.fit
    peak = np.full(len(priors), _FLOOR)
    with np.errstate(invalid="ignore", divide="ignore"):
        np.maximum.at(peak, model, log_weight)
        log_weight -= peak[model]
        log_total = np.log(np.bincount(model, np.exp(log_weight), len(priors)))
        log_evidence = peak + log_total + likelihood.constant()
        log_weight -= log_total[model]
    log_evidence[failed | ~(log_evidence > -1e250)] = np.nan
    starts = np.searchsorted(model, np.arange(len(priors) + 1))
    return Mixtures(log_evidence, starts, log_scale, log_weight, widths[order])


class _Search:
    def __init__(self, likelihood: Likelihood, priors: Priors, moments: bool) -> None:
        self.likelihood, self.priors = likelihood, priors
        self.mean, self.spread = priors.moments()
        # The integrand is covered under each tilt: times s^0, and for the moments times s^1.
        self.tilts = np.arange(1.0 + moments)[:, None]
        self.peak = np.full((len(self.tilts), len(priors)), _FLOOR)
        self.depth = _NEGLIGIBLE + np.log1p(self.spread)
        self.widest_straight = np.maximum(_WIDEST, self.spread / (64 if moments else 2))
        self.curved = [edge - priors.log_unit for edge in likelihood.curved_range(_SATURATED)]
        self.failed = np.zeros(len(priors), dtype=bool)

    def panels(self, model: np.ndarray) -> tuple[np.ndarray, ...]:
        """The model, start and width of every panel."""
        left, right = self._bracket(model)
        found = []
        for _ in range(_MAX_LEVELS):
            middle = self._evaluate(model, (left[_LOG_Q] + right[_LOG_Q]) / 2)
            bounds, resolved = (
                self._bounds(left, middle, right),
                self._is_resolved(model, left, middle, right),
            )
            model, resolved = np.tile(model, 2), np.tile(resolved, 2)
            left, right = np.hstack([left, middle]), np.hstack([middle, right])
            bounds = bounds.reshape(len(self.tilts), -1)
            found.append(
                (model[resolved], left[_LOG_Q, resolved], right[_LOG_Q, resolved], bounds[:, resolved])
            )
            open_ = self._matters(model, bounds) & ~resolved
            self.failed |= np.bincount(model[open_], minlength=len(self.failed)) > _MAX_INTERVALS
            open_ &= ~self.failed[model]
            model, left, right = model[open_], left[:, open_], right[:, open_]
            if not model.size:
                break
        self.failed[model] = True
        model, start, end, bounds = (np.hstack(parts) for parts in zip(*found, strict=True))
        kept = self._matters(model, bounds) & (end > start)
        return model[kept], start[kept], (end - start)[kept]

    def _evaluate(self, model: np.ndarray, log_q: np.ndarray) -> np.ndarray:
        terms = self.likelihood.terms(model, log_q + self.priors.log_unit[model])
        concave = self.priors.log_density(model, log_q) + terms.volume
        self.failed[model[np.isnan(concave)]] = True
        concave = np.fmax(concave, _FLOOR)
        for peak, tilt in zip(self.peak, self.tilts, strict=True):
            np.maximum.at(peak, model, concave + terms.fit + tilt * log_q)
        return np.array([log_q, concave, terms.fit, terms.fit_slope])

    def _matters(self, model: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        peak = self.peak[:, model]
        return (bounds >= peak - self.depth[model] - _ROUNDING * np.abs(peak)).any(axis=0)

    def _bracket(self, model: np.ndarray) -> np.ndarray:
        """A point on each side of the prior's mean, beyond which the integrand is negligible."""
        self._evaluate(model, self.mean[model])
        ends = np.empty((2, 4, model.size))
        side, place = np.repeat([0, 1], model.size), np.tile(np.arange(model.size), 2)
        largest_volume = self.likelihood.largest_volume()
        for level in range(_MAX_LEVELS):
            owner = model[place]
            log_q = self.mean[owner] + (2 * side - 1) * 9 * 3.0**level * self.spread[owner]
            points = self._evaluate(owner, log_q)
            ends[side, :, place] = points.T
            # Rightwards the fit stays below 0. Leftwards the volume stays below its limit; at zero noise it
            # has none, but then the whole log integrand is concave.
            volume = self.likelihood.terms(owner, log_q + self.priors.log_unit[owner]).volume
            gain = np.where(np.isfinite(largest_volume[owner]), largest_volume[owner] - volume, 0)
            bound = points[_CONCAVE] + np.where(side, 0, points[_FIT] + gain)
            further = self._matters(owner, bound + self.tilts * log_q) & ~self.failed[owner]
            side, place = side[further], place[further]
            if not place.size:
                break
        self.failed[model[place]] = True
        return ends

    def _bounds(self, left: np.ndarray, middle: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The most that the log integrand can be, by tilt, half and interval."""
        width = middle[_LOG_Q] - left[_LOG_Q]
        height = middle[_CONCAVE] + middle[_FIT] + self.tilts * middle[_LOG_Q]
        # On one half, a concave function lies below the extension of its chord over the other half.
        leftwards = middle[_CONCAVE] - right[_CONCAVE] - self.tilts * width
        rightwards = middle[_CONCAVE] - left[_CONCAVE] + self.tilts * width
        fall = middle[_FIT_SLOPE] * np.expm1(-width)
        rise = middle[_FIT_SLOPE] * np.expm1(np.minimum(width, 50))
        on_right = np.maximum(rightwards, 0) + right[_FIT] - middle[_FIT]
        on_right = np.where(width < 50, np.minimum(on_right, np.maximum(rightwards + rise, 0)), on_right)
        # Where the fit is huge and negative, adding its rise would cancel every digit.
        on_right += _ROUNDING * np.abs(height)
        return np.stack([height + np.maximum(leftwards + fall, 0), height + on_right], axis=1)

    def _is_resolved(
        self, model: np.ndarray, left: np.ndarray, middle: np.ndarray, right: np.ndarray
    ) -> np.ndarray:
        """Whether the two halves are narrow enough to be panels."""
        width = middle[_LOG_Q] - left[_LOG_Q]
        straight = (right[_LOG_Q] < self.curved[0][model]) | (left[_LOG_Q] > self.curved[1][model])
        narrow = width <= np.where(straight, self.widest_straight[model], _WIDEST)
        bend = 2 * middle[_CONCAVE] - left[_CONCAVE] - right[_CONCAVE]
        bend += np.where(straight, 0, width**2 * middle[_FIT_SLOPE])
        # Unless both terms are nearly quadratic, the curvature can change by e^width across a half.
        limit = _CURVATURE * np.exp(-np.minimum(width, _WIDEST))
        rounding = _ROUNDING * np.abs(self.peak[0, model])
        return narrow & (bend <= limit + rounding) | (width <= 4 * np.spacing(np.abs(middle[_LOG_Q])))
