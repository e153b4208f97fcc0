"""The interval for a new run: the law's constants, the run's own noise, and the law's record beyond its data.

That record comes from a backtest: the law is refitted below several cut-offs, and predicts the runs above each.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from lampost.errors import InputError
from lampost_analysis.laws.estimate import Estimate
from lampost_analysis.laws.finding import Finding, Forecast
from lampost_analysis.laws.formula.linear import (
    lengths,
    leverage,
)
from lampost_analysis.laws.formula.solution import Columns, Solution
from lampost_analysis.laws.statement import StatedLaw

_CUTS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)  # the shares of the points that the backtest's fits keep
_FLUKE = 0.002  # a move of the forecast counts only past what chance gives this seldom, as it is carried far
_CARRIED = 3.5  # a law may go on drifting at this multiple of the rate that it has shown
_NEAR = 0.02  # a place that is this share past the last run still lies within the data
_Z = float(special.ndtri(0.975))
_NO_BACKTEST = (
    "There are too few runs for a backtest. So the forecast's interval leaves out how wrong the law may be "
    "beyond its data, and is likely to be too narrow."
)


@dataclass(frozen=True)
class Direction:
    """A way out of the data: up or down one variable, or up the product of all, which stands for a run's cost."""

    units: Mapping[str, float]  # by variable; well above its unit, a variable counts by its log
    sign: int

    @property
    def name(self) -> str:
        return " * ".join(self.units)

    def size(self, at: Columns) -> np.ndarray:
        return np.prod([at[name] for name in self.units], axis=0, dtype=float)

    def position(self, at: Columns) -> np.ndarray:
        return self.sign * np.sum([np.arcsinh(at[name] / unit) for name, unit in self.units.items()], axis=0)

    def factor(self, at: Columns, data: Columns) -> np.ndarray:
        """Each place as a multiple of the furthest in the data; NaN where that means nothing."""
        furthest = self.size(data)[self.position(data).argmax()]
        return self.size(at) / (furthest if furthest > 0 else math.nan)


def _directions(data: Columns) -> list[Direction]:
    units = {name: each.min() / 100 if each.min() > 0 else np.ptp(each) or 1 for name, each in data.items()}
    positive = {name: units[name] for name, each in data.items() if each.min() > 0 and len(set(each)) > 2}
    single = [Direction({name: unit}, sign) for name, unit in units.items() for sign in (1, -1)]
    return single + [Direction(positive, 1)] * (len(positive) > 1)


def _beyond(data: Columns, at: Columns) -> list[dict[str, float]]:
    found: list[dict[str, float]] = [{} for _ in range(len(next(iter(at.values()), [0])))]
    for each in _directions(data):
        factors = each.factor(at, data)
        for row in np.flatnonzero(each.position(at) > each.position(data).max() + _NEAR):
            found[row][each.name] = float(factors[row])
    return found


class Backtest:
    """Fits to the points below several cut-offs along one direction. It has no `cuts` if the points are too few.

    The fits are taken to first order about the best one. Then a true law's errors have a known distribution,
    whereas a full refit to a few small runs can land anywhere.
    """

    def __init__(self, solution: Solution, direction: Direction) -> None:
        self._solution, self.direction, problem = solution, direction, solution.problem
        self.position = direction.position(problem.variables)
        cuts = np.unique(np.quantile(self.position, _CUTS, method="lower")) + 1e-9
        places = self.position[pd.DataFrame(problem.variables).drop_duplicates().index]
        is_enough = np.count_nonzero(places < cuts[:, None], axis=1) >= len(solution.best) + 2
        self.cuts = cuts[is_enough & (cuts < places.max()) & (len(set(places)) > 2)]
        self._kept = self.position < np.r_[self.cuts, math.inf][:, None]  # the last fit keeps all
        self._norms, residual = lengths(solution.slopes), solution.noise
        self._slopes = solution.slopes / self._norms
        self._moves = -np.array(
            [np.linalg.lstsq(self._slopes[kept], residual[kept], 1e-9)[0] for kept in self._kept]
        )
        self._errors = residual + self._moves @ self._slopes.T
        spare = np.maximum(self._kept.sum(axis=1) - len(solution.best), 1)
        scatter = np.sqrt(np.vecdot(self._errors**2, self._kept) / spare)
        self._noise, self._chance = (special.stdtrit(spare, level) * scatter for level in (0.975, 1 - _FLUKE))

    @cached_property
    def factor(self) -> float:
        """By how much the intervals of a true law must be widened to hold 95% of the runs above the cut-offs."""
        ratios = [
            np.abs(errors[~kept])
            / (noise + 1e-300)
            / np.sqrt(1 + leverage(self._slopes[kept], self._slopes[~kept]))
            for errors, kept, noise in zip(self._errors, self._kept[:-1], self._noise, strict=False)
        ]
        return max(float(np.quantile(np.nan_to_num(np.concatenate(ratios or [[0]])), 0.95)), 1.0)

    def drift(self, at: Columns, shared: np.ndarray) -> np.ndarray:
        """How fast the forecasts at these places moved as further runs were added, beyond chance.

        `shared` is how much the noise that a curve's points share adds to chance.
        """
        if not len(self.cuts):
            return np.zeros(len(shared))
        slopes = self._solution.jacobian(at) / self._norms
        *variances, least = (leverage(self._slopes[kept], slopes) for kept in self._kept)
        chance = (shared * self._chance[:-1, None]) ** 2 * np.maximum(variances - least, 0)
        moves = (self._moves[:-1] - self._moves[-1]) @ slopes.T
        beyond_chance = np.sqrt(np.maximum(np.nan_to_num(moves**2 - chance), 0))
        return np.median(beyond_chance / (self.position.max() - self.cuts)[:, None], axis=0)

    def table(self) -> pd.DataFrame:
        """A row for each forecast of the backtest, with its cut-off and its error on the objective's scale."""
        problem = self._solution.problem
        size, parts = self.direction.size(problem.variables), []
        for errors, kept in zip(self._errors * problem.scale, self._kept[:-1], strict=False):
            cut = size[kept][self.position[kept].argmax()]
            parts.append(pd.DataFrame({"cut_off": cut, "size": size[~kept], "error": errors[~kept]}))
        return pd.concat(parts, ignore_index=True)


class Forecaster:
    """Forecasts from one fitted formula. A backtest is made when a forecast first goes its way."""

    def __init__(self, solution: Solution) -> None:
        self.solution, self._data = solution, solution.problem.variables
        self._directions, self._backtests = _directions(self._data), dict[int, Backtest]()
        self._has_curves = 3 < solution.runs < len(solution.run)

    def backtests(self, at: Columns, data: Columns | None = None) -> Iterator[tuple[Backtest, np.ndarray]]:
        """Each backtest that bears on these places, and their distances past the end of the `data`."""
        for index, direction in enumerate(self._directions):
            distance = direction.position(at) - direction.position(self._data if data is None else data).max()
            if distance.max() > _NEAR:
                if index not in self._backtests:
                    self._backtests[index] = Backtest(self.solution, direction)
                yield self._backtests[index], distance

    def scale(self, at: Columns) -> np.ndarray:
        """What would divide a new point's residual: the same as at the nearest point that was fitted."""
        scale, count = self.solution.problem.scale, len(next(iter(at.values()), [0]))
        if not (np.ptp(scale) and self._directions):
            return np.full(count, scale[0])
        from scipy.spatial import KDTree

        old, new = (
            np.transpose([each.position(rows) for each in self._directions]) for rows in (self._data, at)
        )
        return scale[KDTree(old).query(new)[1]]

    def noise(self, added: int = 0) -> float:
        """The 95% bound on one run's own noise, in units of its scale, once `added` further runs have shown it."""
        solution = self.solution
        spare = (solution.runs - 1 if self._has_curves else len(solution.run) - len(solution.best)) + added
        if (solution.problem.scale != 1).any():  # standard errors or repeats have measured the noise already
            return float(special.stdtrit(spare + 20, 0.975) * np.fmax(solution.scatter, 1))
        return float(special.stdtrit(spare, 0.975) * solution.scatter) if spare > 0 else math.inf

    def reach(
        self, at: Columns, law: np.ndarray, noise: np.ndarray, data: Columns | None = None
    ) -> np.ndarray:
        """Half the width for a new run, from the law's (side, place) and the noise's, on the objective's scale."""
        alone = (
            _Z * self.solution.scatter * np.sqrt(leverage(self.solution.slopes, self.solution.jacobian(at)))
        )
        shared = np.fmax(law.mean(axis=0) / alone, 1) if self._has_curves else np.ones(len(alone))
        # The backtest's factor is on intervals of the first order, and the bootstrap's may be wider already.
        plain, first_order = np.hypot(law, noise), np.hypot(np.fmin(law, alone * shared), noise)
        widest = plain
        for test, distance in self.backtests(at, data):
            drift = _CARRIED * test.drift(at, shared) * distance
            tested = np.hypot(np.maximum(plain, test.factor * first_order), drift)
            widest = np.maximum(widest, np.where(distance > _NEAR, tested, 0))
        return widest

    def forecasts(self, at: Columns, laws: list[Estimate]) -> list[Forecast]:
        """The forecasts at these places, where the law has these values."""
        problem, count = self.solution.problem, len(laws)
        value, *ends = np.array([[each.value, each.lower, each.upper] for each in laws]).T
        is_tested = np.ones(count, dtype=bool)
        with np.errstate(all="ignore"):
            centre, sides = problem.link(value), np.array([[-1], [1]])
            if self.solution.refits.method:
                own = np.nan_to_num(
                    sides * (problem.link(np.array(ends)) - centre), nan=math.inf, posinf=math.inf
                )
                wider = centre + sides * self.reach(at, own, self.noise() * self.scale(at))
                wider = np.exp(wider) if problem.on_logs else wider
                ends = [np.minimum(ends[0], wider[0]), np.maximum(ends[1], wider[1])]
                for test, distance in self.backtests(at):
                    is_tested &= (distance <= _NEAR) | bool(len(test.cuts))
        rows = zip(laws, np.transpose(ends), _beyond(self._data, at), is_tested.tolist(), strict=True)
        return [Forecast.of(*row) for row in rows]


def forecasts(finding: Finding, at: Columns, laws: list[Estimate] | None = None) -> list[Forecast]:
    """A fitted formula's or series' forecasts at these places. `laws` are its own values there, if known."""
    assert finding.curve
    if solution := finding.solution:
        return Forecaster(solution).forecasts(at, laws or solution.estimates(at))
    # A series' own interval holds its truncation, which is all that is wrong with it at larger sizes.
    data, found = {name: finding.points[name].to_numpy(dtype=float) for name in at}, []
    for (value, *ends), beyond in zip(finding.curve(at).T, _beyond(data, at), strict=True):
        wider = value + np.array([-1, 1]) * np.hypot(np.array(ends) - value, finding.noise)
        found.append(Forecast.of(Estimate.between(value, *ends), wider, beyond, False))
    return found


def add_predictions(law: StatedLaw, finding: Finding) -> None:
    """Answer the key `predict`, and make the value at each best split a forecast too."""
    splits = [each for each in finding.splits if math.isfinite(each.value.value)]
    places = [{name: each.value for name, each in split.variables.items()} for split in splits]
    made = []
    if law.predict:
        made = forecasts(finding, _columns(law.predict))
        finding.predictions = list(zip(law.predict, made, strict=True))
    if splits:
        at = _columns([(law.predict[0] if law.predict else {}) | each for each in places])
        values = forecasts(finding, at, [each.value for each in splits])
        finding.splits = [replace(split, value=value) for split, value in zip(splits, values, strict=True)]
        made += values
    if finding.solution and not all(each.is_backtested for each in made):
        finding.notes.append(_NO_BACKTEST)


def furthest_forecast(finding: Finding) -> tuple[Backtest, dict[str, float]]:
    """The backtest that bears on the forecast which lies furthest beyond the data, and that forecast's place."""
    places = [at for at, _ in finding.predictions]
    places = places or [
        {name: each.value for name, each in split.variables.items()} for split in finding.splits
    ]
    found = [*Forecaster(finding.solution).backtests(_columns(places))] if finding.solution and places else []
    if not found:
        raise InputError("this figure needs a formula with `predict` or `optimal` that goes beyond its runs.")
    test, distance = max(found, key=lambda each: (len(each[0].cuts) > 0, each[1].max()))
    return test, places[distance.argmax()]


def _columns(points: list[dict[str, float]]) -> Columns:
    return {name: np.array([each[name] for each in points], dtype=float) for name in points[0]}


def predictions(law: StatedLaw, finding: Finding, variables: Mapping[str, ArrayLike]) -> pd.DataFrame:
    """A row for each point, with the forecast there."""
    if finding.curve is None or set(variables) != set(law.variables):
        raise InputError(f"predict takes a fit or a series, and {', '.join(law.variables)}.")
    try:
        arrays = np.broadcast_arrays(*(np.asarray(each, dtype=float) for each in variables.values()))
    except ValueError:
        arrays = (np.array(math.nan),)
    if not all(each.size and np.isfinite(each).all() for each in arrays):
        raise InputError("predict takes a finite number for each variable, or lists of one length.")
    at = {name: array.ravel() for name, array in zip(variables, arrays, strict=True)}
    rows = [each.to_dict() | {"beyond": each.reach} for each in forecasts(finding, at)]
    return pd.concat([pd.DataFrame(at), pd.DataFrame(rows)], axis=1)
