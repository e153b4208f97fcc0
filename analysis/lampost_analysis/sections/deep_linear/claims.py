"""Verdicts that are fair to any grid.

The laws are limits, and a grid may be too small or too coarse to show one. So each measurement is first
rehearsed on the saddle-point formulas at the grid's own points, as they are and pushed both ways by the terms
that they leave out. The rehearsal sets the tolerance, or shows that the grid cannot decide. It never sees the
stored numbers, so wrong ones can neither widen the tolerance nor excuse themselves from the test. Nor can a
wrong law: one that is not the limit of the saddle point gets no allowance for its distance from it.
`mistaken_laws` finds those, at sizes so large that nothing but a mistake can part a law from the saddle point.
"""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lampost.errors import InputError
from lampost.theory import deep_linear
from lampost_analysis.laws.estimate import UNDEFINED, Estimate
from lampost_analysis.laws.finding import Finding
from lampost_analysis.sections import Check, Result, cached
from lampost_analysis.verdicts import worst

_NU, _RATIO, _ALPHA = np.array([0.4, 3.0]), np.array([1.7, 0.3]), 0.7
_LARGE, _HUGE = 1e6, 1e13
_STEP = 1e-3
_AGREEMENT = 1e-4  # relative, and far above the 1/_LARGE and _STEP² that are left
_MARGIN = 2.0  # on what the rehearsal reaches
_LOOSEST = 0.25  # a wider tolerance, in units of the quantity's scale, would test nothing

Measure = Callable[[np.ndarray], dict[str, Estimate]]


def _saddle(
    depth: ArrayLike, width: ArrayLike, n_data: float, sigma2: ArrayLike = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    limits = deep_linear.asymptotic([(width, depth)], n_data, 2 * n_data, _NU, sigma2)
    return limits.variance_ratio_first_order, limits.log_density


def _peak_near(start: np.ndarray, log_density: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """One Newton step towards the maximum, which leaves the maximum itself where it is."""
    low, middle, high = (log_density(start * np.exp(side * _STEP)) for side in (-1, 0, 1))
    return start * np.exp(-_STEP * (high - low) / (2 * (high - 2 * middle + low)))


def _collapse() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    def at(depth: float, n_data: float, factor: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        return _saddle(depth, depth * n_data / (factor * _RATIO), n_data)

    law, limit = deep_linear.fixed_lambda_post(_RATIO, _NU), at(_HUGE, _HUGE)[0]
    gain = at(_LARGE, _LARGE, 1 + _STEP)[1] - at(_LARGE, _LARGE, 1 - _STEP)[1]
    return {
        "curve": (law.variance_ratio, limit),
        "data_correction": (law.data_correction, _LARGE * (at(_HUGE, _LARGE)[0] / limit - 1)),
        "depth_correction": (law.depth_correction, _LARGE * (at(_LARGE, _HUGE)[0] / limit - 1)),
        "slope": (law.evidence_slope, gain / (2 * _STEP * _RATIO * _LARGE)),
    }


def _proportional() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    deep = deep_linear.fixed_lambda_prior(_RATIO, _ALPHA, _NU)
    shallow = deep_linear.finite_depth(3, _ALPHA, _NU)
    ratio, log_density = _saddle(_RATIO * _LARGE, _LARGE, _ALPHA * _LARGE)
    limit, loss = _saddle(3, _HUGE, _ALPHA * _HUGE)
    return {
        "lambda_prior_correction": (deep.correction, _LARGE * (ratio - 1)),
        "lambda_prior_evidence": (deep.log_density, log_density),
        "depth_limit": (shallow.variance_ratio, limit),
        "depth_coefficient": (
            shallow.correction,
            _LARGE * (_saddle(3, _LARGE, _ALPHA * _LARGE)[0] / limit - 1),
        ),
        "penalty": (shallow.penalty, -loss / _HUGE),
    }


def _optima() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    sigma2 = _NU**0.2
    searches: dict[str, tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]] = {
        "best_sigma2": (deep_linear.best_sigma2(3, _NU), lambda best: _saddle(3, _HUGE, _HUGE, best)[1]),
        "best_depth": (
            deep_linear.best_depth(sigma2, _NU),
            lambda best: _saddle(best, _HUGE, _HUGE, sigma2)[1],
        ),
        "best_lambda_prior": (
            deep_linear.best_lambda_prior(_NU),
            lambda best: _saddle(best * _LARGE, _LARGE, _LARGE)[1],
        ),
    }
    return {name: (best, _peak_near(best, log_density)) for name, (best, log_density) in searches.items()}


@cached
def mistaken_laws() -> frozenset[str]:
    """The laws that are not the limit of the saddle point. None is, unless a formula is wrong."""
    with np.errstate(all="ignore"):
        pairs = _collapse() | _proportional() | _optima()
    return frozenset(name for name, pair in pairs.items() if not np.allclose(*pair, rtol=_AGREEMENT, atol=0))


@dataclass(frozen=True)
class Trial:
    """One measurement against its prediction. `reach` is how closely right numbers would meet it."""

    predicted: float
    measured: Estimate
    reach: float
    scale: float
    where: str

    @property
    def is_decisive(self) -> bool:
        return _is_decisive(self.reach, self.scale)


def _is_decisive(reach: float, scale: float) -> bool:
    return _MARGIN * reach <= _LOOSEST * scale


class Rehearsed:
    """What `measure` finds in the stored values of some rows, and in the formulas' values there."""

    def __init__(self, rows: pd.DataFrame, measure: Measure, where: str = "") -> None:
        stored, theory, doubt = (rows[name].to_numpy() for name in ("value", "theory", "doubt"))
        self._measure, self._stored, self._where = measure, stored, where
        self._pushed = functools.cache(lambda side: _attempt(measure, theory + side * doubt))

    @functools.cached_property
    def measured(self) -> dict[str, Estimate]:
        return _attempt(self._measure, self._stored)

    def _rehearsals(self, quantity: str) -> Iterator[Estimate]:
        return (self._pushed(side).get(quantity, UNDEFINED) for side in (-1, 1, 0))

    def can_decide(self, quantity: str, predicted: float, laws: Collection[str] = ()) -> bool:
        """Whether its plain `trial` is decisive. Fits are dear, so this stops at the first that says no."""
        return not mistaken_laws().isdisjoint(laws) or all(
            _is_decisive(np.maximum(abs(found.value - predicted), found.uncertainty), abs(predicted))
            for found in self._rehearsals(quantity)
        )

    def trial(
        self,
        quantity: str,
        predicted: float,
        scale: float | None = None,
        *,
        biased: bool = False,
        laws: Collection[str] = (),
    ) -> Trial:
        """With `biased`, the measurement is not extrapolated, and its uncertainty takes in the finite-size shift.

        `laws` are those of `mistaken_laws` on which the prediction or the measurement rests.
        """
        rehearsed = list(self._rehearsals(quantity))
        shift = float(np.max([abs(found.value - predicted) for found in rehearsed]))
        spread = float(np.max([found.uncertainty for found in rehearsed]))
        measured = self.measured.get(quantity, UNDEFINED)
        if not mistaken_laws().isdisjoint(laws):
            shift = spread = 0.0
        if biased:
            measured = Estimate(measured.value, measured.uncertainty + shift)
        reach = shift + spread if biased else float(np.maximum(shift, spread))
        return Trial(predicted, measured, reach, abs(predicted) if scale is None else scale, self._where)


def _attempt(measure: Measure, values: np.ndarray) -> dict[str, Estimate]:
    try:
        with np.errstate(all="ignore"):
            return measure(values)
    except InputError:  # too few usable points, which leaves every quantity undefined
        return {}


def entry(finding: Finding, checks: Iterable[Check], **group: Any) -> Result:
    """A law's entry in results.json, with the verdict of its claims."""
    return Result(
        "laws", replace(finding, group=group, verdict=worst(each.verdict for each in checks)).to_dict()
    )


def claim(name: str, trials: Sequence[Trial], aim: float, otherwise: str) -> Check:
    """The worst of the decisive trials. The tolerance is `aim` of the scale, wherever the grid can reach that."""
    decisive = [trial for trial in trials if trial.is_decisive]
    if not decisive:
        return Check.undecided(name, otherwise)

    def tolerance(trial: Trial) -> float:
        return max(aim * trial.scale, _MARGIN * trial.reach)

    def strain(trial: Trial) -> float:
        worse = np.maximum(abs(trial.measured.value - trial.predicted), trial.measured.uncertainty)
        return float(np.nan_to_num(worse / tolerance(trial), nan=np.inf))

    worst = max(decisive, key=strain)
    rule = f"error and uncertainty within {tolerance(worst):.2g}"
    if len(decisive) > 1:
        rule += f"; the worst of {len(decisive)}"
    if worst.where:
        rule += f", at {worst.where}"
    measured = worst.measured
    return Check(name, worst.predicted, measured.value, measured.uncertainty, strain(worst) <= 1, rule)
