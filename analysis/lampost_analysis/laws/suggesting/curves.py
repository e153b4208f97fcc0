"""Training curves that have not been run yet: their points, and the fit as it would be with them.

The points of a curve share their noise in ways that no simple formula holds. So each new curve is made up, from the
law and the residuals of a curve that was run, and the intervals are then found as they will be.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from lampost.expression import UserExpression
from lampost_analysis.laws.forecast import Forecaster
from lampost_analysis.laws.formula.intervals import by_bootstrap
from lampost_analysis.laws.formula.linear import (
    levels_and_bends,
)
from lampost_analysis.laws.formula.search import polished
from lampost_analysis.laws.formula.solution import Solution
from lampost_analysis.laws.points import chosen

_MOST_REFITS = 200
_MOST_POINTS = 200_000  # of all the new curves together


def curve_ends(solution: Solution) -> pd.DataFrame:
    """For each fitted point, the variables at the end of its run."""
    return pd.DataFrame(solution.problem.variables).groupby(solution.run).transform("max")


def _ramp(count: int) -> np.ndarray:
    """A straight line with a mean of 0 and a mean square of 1."""
    return np.sqrt(12) * ((np.arange(count) + 0.5) / max(count, 1) - 0.5)


class Curves:
    """New curves that are like those of a fit. Only the points at which `where` holds count.

    `ends` has a row for each old curve. `tilt` is the variance of their tilts over that of their levels.
    """

    def __init__(self, solution: Solution, where: UserExpression | None) -> None:
        self._solution, ends = solution, curve_ends(solution)
        self._where = where if where and where.names <= set(ends) else None
        self.ends, self._counts = ends.groupby(solution.run).first(), np.bincount(solution.run)
        shares = (pd.DataFrame(solution.problem.variables) / ends).fillna(1).clip(0, 1)
        self._along = shares.mean().idxmin()
        order = np.lexsort([shares[self._along], solution.run])
        shares, starts = shares.to_numpy()[order], np.cumsum(self._counts) - self._counts
        # A place before each curve's first point, as far from it as the second is, lets a denser log start sooner.
        before = 2 * shares[starts] - shares[starts + (self._counts > 1)]
        self._shares = np.insert(shares, starts, np.maximum(before, 0), axis=0)
        self._starts = starts + np.arange(len(starts))

        self._levels, bends = levels_and_bends(*solution.linearised, solution.run)
        self._bends = np.split(bends[order], starts[1:])
        tilts = np.array([np.mean(each * _ramp(len(each))) for each in self._bends])
        self.tilt = float(np.mean(tilts**2) / (np.mean(self._levels**2) + 1e-300))
        # Jitter from point to point averages out along a longer curve, but a slow wander does not.
        jitter = sum(np.sum(np.diff(each) ** 2) / 2 / len(each) ** 2 for each in self._bends)
        self._wanders = tilts * np.sqrt(max(1 - jitter / (tilts @ tilts + 1e-300), 0))

    def _noise(self, donor: int, count: int) -> np.ndarray:
        """An old curve's noise, cut or repeated to a new count of points."""
        added = max(count / self._counts[donor] - 1, 0)
        wander = self._wanders[donor] * np.sqrt(added) * _ramp(count)
        return self._levels[donor] + np.resize(self._bends[donor], count) + wander

    def _lengths(self, ends: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """For each new curve, the old one that is nearest in length, and its own count of points.

        Where the longer of the old curves have more points, the count goes on growing with the length at that pace.
        """
        old, new = (np.log(np.maximum(each[self._along].to_numpy(), 1e-300)) for each in (self.ends, ends))
        pace = np.clip(np.polyfit(old, np.log(self._counts), 1)[0], 0, 1) if np.ptp(old) > 0.1 else 0
        nearest = np.abs(new[:, None] - old).argmin(axis=1)
        return nearest, np.maximum(self._counts[nearest] * np.exp(pace * (new - old[nearest])), 1).round()

    def outweighs(self, ends: pd.DataFrame) -> np.ndarray:
        """Flags for the new curves that have more points than any old one."""
        return self._lengths(ends)[1] > self._counts.max()

    def points(self, ends: pd.DataFrame, most: int) -> tuple[pd.DataFrame, np.ndarray]:
        """At most so many points of each curve, indexed by its row in `ends`; and how many each stands for.

        They lie at the same shares of its end as in the nearest old curve.
        """
        nearest, logged = self._lengths(ends)
        kept = np.minimum(logged, most).astype(int)
        row = np.repeat(np.arange(len(ends)), kept)
        weight, rank = (logged / kept)[row], pd.Series(row).groupby(row).cumcount().to_numpy()
        middle = ((rank + 0.5) * weight + 0.5) / logged[row]  # of the points that each stands for
        places = self._starts[nearest[row]] + middle * self._counts[nearest[row]]
        shares = [np.interp(places, np.arange(len(each)), each) for each in self._shares.T]
        table = pd.DataFrame(np.transpose(shares) * ends.to_numpy()[row], row, ends.columns)
        counts = chosen(self._where, table) if self._where else slice(None)
        return table[counts], weight[counts]

    def rehearsed(self, ends: pd.DataFrame, seed: int) -> Solution:
        """The fit with a further curve for each row of `ends`."""
        solution, problem, rng = self._solution, self._solution.problem, np.random.default_rng(seed)
        table = self.points(ends, _MOST_POINTS // len(ends))[0]
        new, row = {name: table[name].to_numpy() for name in table}, table.index.to_numpy()
        donors = np.resize(rng.permutation(solution.runs), len(ends)).tolist()
        noise = [
            self._noise(donor, count) * rng.choice([-1, 1])
            for donor, count in zip(donors, np.bincount(row, minlength=len(ends)), strict=True)
        ]
        scale = Forecaster(solution).scale(new)
        values = problem.link(solution.values(new)) + np.concatenate(noise) * scale
        is_defined = np.isfinite(np.r_[problem.values, values])
        problem = replace(
            problem,
            variables={name: np.r_[problem.variables[name], each] for name, each in new.items()},
            values=np.r_[problem.values, np.exp(values) if problem.on_logs else values],
            scale=np.r_[problem.scale, scale],
        ).take(is_defined)
        run = pd.factorize(np.r_[solution.run, solution.runs + row][is_defined])[0]
        optima = polished(problem, solution.best[None])
        count = min(_MOST_REFITS, len(solution.refits.constants) - 1)
        refits = by_bootstrap(problem, optima.constants[0], run, count, errors_known=False)
        return Solution(problem, optima, run, refits, is_open=False)
