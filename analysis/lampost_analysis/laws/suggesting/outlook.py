"""A fitted law's interval at a target: as it is, and as further runs would leave it."""

import math

import numpy as np
import pandas as pd

from lampost.errors import InputError
from lampost.expression import UserExpression
from lampost_analysis.laws.estimate import Estimate
from lampost_analysis.laws.finding import Finding
from lampost_analysis.laws.forecast import Forecaster
from lampost_analysis.laws.formula.linear import (
    leverage,
)
from lampost_analysis.laws.formula.solution import Columns, Solution
from lampost_analysis.laws.suggesting.choice import Places, choose
from lampost_analysis.laws.suggesting.curves import Curves
from lampost_analysis.runs.blocks import spread

_FITS = 8  # that the choice is averaged over
_MOST_TARGETS, _MOST_POINTS = 8, 1000
_POINTS_OF_A_CURVE = 20  # that stand for it in the choice
_REHEARSALS = 3
_HUBER = 1.2  # how much wider its intervals are than those of least squares


class Outlook:
    """The target is the named `constant`, or else the finding's forecasts. `options` are the runs on offer."""

    def __init__(
        self, finding: Finding, constant: str, options: pd.DataFrame, where: UserExpression | None
    ) -> None:
        assert finding.solution
        solution, data = finding.solution, finding.solution.problem.variables
        self._solution, self._constant, self._options = solution, constant, options[[*data]]
        self._offered = offered = {name: options[name].to_numpy() for name in data}
        self._forecaster, self._fits = Forecaster(solution), _plausible(solution, offered)
        asked = spread(finding.predictions, _MOST_TARGETS)
        for at in (at for at, each in asked if not math.isfinite(each.value)):
            raise InputError(f"target: the law has no finite value at {at}.")
        self._at = {name: np.array([at[name] for at, _ in asked]) for name in data}
        self._logged = [name for name in data if np.r_[data[name], offered[name], self._at[name]].min() > 0]
        self._curves = Curves(solution, where) if solution.has_noisy_curves else None
        if curves := self._curves:
            self._done, self._new = (
                self._whole_curves(curves, each) for each in (curves.ends, self._options)
            )
        else:
            scale = solution.problem.scale
            rows = np.array(spread(range(len(scale)), _MOST_POINTS))
            done = {name: column[rows] for name, column in data.items()}
            self._done = self._places(done, scale[rows] * math.sqrt(len(rows) / len(scale)))
            self._new = self._places(offered, self._forecaster.scale(offered))
        if constant:
            self._now = self._law_now = [finding.constants[constant]]
            slopes = np.tile([name == constant for name in solution.problem.formula.constants], (_FITS, 1, 1))
            self._targets = Places(slopes.astype(float), np.full((1, len(data)), np.nan))
        else:
            self._now = [each for _, each in asked]
            self._law_now = [Estimate.between(it.value, it.law_lower, it.law_upper) for _, it in asked]
            self._targets = self._places(self._at, self._forecaster.scale(self._at))

    def _places(self, at: Columns, scale: np.ndarray) -> Places:
        with np.errstate(all="ignore"):
            slopes = np.array([self._solution.jacobian(at, each) / scale[:, None] for each in self._fits])
            positions = [np.log(column) if name in self._logged else column for name, column in at.items()]
        return Places(np.nan_to_num(slopes, posinf=0, neginf=0), np.transpose(positions))

    def _whole_curves(self, curves: Curves, ends: pd.DataFrame) -> Places:
        """The fit weighs a curve by its points, yet they all share the noise of its level."""
        table, weight = curves.points(ends, _POINTS_OF_A_CURVE)
        at, row = {name: table[name].to_numpy() for name in table}, table.index.to_numpy()
        slopes = np.zeros((_FITS, len(ends), _POINTS_OF_A_CURVE, len(self._solution.best)))
        place = table.groupby(row).cumcount().to_numpy()
        slopes[:, row, place] = self._places(at, self._forecaster.scale(at)).slopes
        weights = np.zeros((len(ends), 1, 1))
        weights[row, 0, 0] = weight * self._solution.runs / len(self._solution.run)
        information, summed = weights * (slopes.mT @ slopes), (weights * slopes).sum(axis=2)
        noise = summed[..., None] * summed[..., None, :] + curves.tilt * information
        positions = self._places({name: ends[name].to_numpy() for name in ends}, np.ones(1)).positions
        return Places(summed, positions, information, noise)

    def plan(
        self, prices: np.ndarray, stock: np.ndarray, budget: float
    ) -> tuple[np.ndarray, dict[str, float]]:
        """How many times to take each option, and the `widths` then."""
        tests = self._forecaster.backtests(self._offered if self._constant else self._at)
        doubt = min(max((test.factor for test, _ in tests), default=1.0), 3.0)
        stocks = [stock]
        if self._curves and stock[is_longer := self._curves.outweighs(self._options)].any():
            # A few long curves would carry the fit alone. That widens its intervals, which the choice does not see.
            stocks.append(stock * ~is_longer)
        plans = [choose(self._done, self._new, self._targets, prices, each, budget, doubt) for each in stocks]
        return min(((each, self.widths(each)) for each in plans), key=lambda plan: plan[1]["law_width_after"])

    def widths(self, counts: np.ndarray) -> dict[str, float]:
        """The widths of a `Suggestion`, if each option is taken this many times."""
        now = [float(np.mean([2 * each.uncertainty for each in kind])) for kind in (self._now, self._law_now)]
        if not counts.any():
            after = now
        elif self._curves:
            ends = self._options.loc[self._options.index.repeat(counts)]
            rehearsals = (self._curves.rehearsed(ends, seed) for seed in range(_REHEARSALS))
            after = np.median([*map(self._widths_in, rehearsals)], axis=0).tolist()
        else:
            after = self._to_first_order(counts)
        return dict(
            zip(("width_now", "law_width_now", "width_after", "law_width_after"), now + after, strict=True)
        )

    def _widths_in(self, solution: Solution) -> list[float]:
        if self._constant:
            return [2 * solution.constants[self._constant].uncertainty] * 2
        made = Forecaster(solution).forecasts(self._at, solution.estimates(self._at))
        return np.mean(
            [[each.upper - each.lower, each.law_upper - each.law_lower] for each in made], axis=0
        ).tolist()

    def _errors(self, counts: np.ndarray) -> np.ndarray:
        """Each target's standard error, in units of a run's noise."""
        jacobians = np.concatenate([self._done.slopes, self._new.slopes * np.sqrt(counts)[:, None]], axis=1)
        return np.sqrt(np.median([*map(leverage, jacobians, self._targets.slopes)], axis=0))

    def _to_first_order(self, counts: np.ndarray) -> list[float]:
        forecaster, problem = self._forecaster, self._solution.problem
        values, *ends = np.array([[each.value, each.lower, each.upper] for each in self._law_now]).T
        scale = np.ones(1) if self._constant else forecaster.scale(self._at)
        noise = forecaster.noise(int(counts.sum())) * scale
        before, after = self._errors(0 * counts), self._errors(counts)
        with np.errstate(all="ignore"):
            lower, upper = ends if self._constant else problem.link(np.array(ends))
            excess = (upper - lower) / 2 / (forecaster.noise() * scale * before)
        # The interval now is wider or narrower than first order has it. That fades as new runs take over,
        # unless it comes from having no noise.
        usual = _HUBER if problem.is_huber else 1.0
        excess = np.where(np.isfinite(excess), excess / usual, 1.0)
        half = (
            noise * after * usual * excess ** (1 if self._solution.refits.stretch is None else after / before)
        )
        if self._constant:
            return [float(2 * half[0])] * 2
        data = {name: np.r_[problem.variables[name], new[counts > 0]] for name, new in self._offered.items()}
        halves = forecaster.reach(self._at, half[None], noise, data)[0], half
        return [float(2 * np.mean(values * np.sinh(each) if problem.on_logs else each)) for each in halves]


def _plausible(solution: Solution, options: Columns) -> np.ndarray:
    """Some sets of constants that the data allow, and at which the formula is defined for every option."""
    constants = solution.refits.constants[:100]
    with np.errstate(all="ignore"):
        is_defined = np.isfinite(solution.problem.link(solution.values(options, constants))).all(axis=1)
    usable = constants[is_defined] if is_defined.any() else constants[:1]
    return np.resize(usable, (_FITS, constants.shape[1]))
