"""The default objective: squares of the values or of their logs, whichever suits the noise, without wild points."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from lampost.errors import InputError
from lampost_analysis.laws.formula.linear import (
    directions,
    lengths,
)
from lampost_analysis.laws.formula.search import polished, search
from lampost_analysis.laws.formula.solution import Candidate
from lampost_analysis.laws.formula.solver import FitProblem
from lampost_analysis.laws.formula.syntax import Formula
from lampost_analysis.laws.points import Points
from lampost_analysis.laws.residuals import without_trend

_WIDE = 3.0  # values that span more than this factor may have their optimum elsewhere on logs
_SUSPECT, _WILD = 4.0, 5.0  # in standard deviations
_FALSE_WILD = 1e-3  # how often a table of normal noise loses a point
_NEIGHBOURS = 4


@dataclass(frozen=True)
class Fitter:
    """Fits rival formulas to points. `hints` are a further start; `starts` take the place of the search."""

    formulas: list[Formula]
    hints: dict[str, float]
    wanted: dict[str, float]
    starts: np.ndarray | None = None

    def fit(
        self,
        points: Points,
        objective: str,
        scale: np.ndarray | None = None,
        near: list[Candidate] | None = None,
    ) -> list[Candidate]:
        """One for each formula: from a search, or from the optima of fits that are `near`."""
        found = []
        for at, formula in enumerate(self.formulas):
            variables = {name: points.column(name) for name in formula.variables}
            problem = FitProblem(
                formula, variables, points.value, np.ones(len(points)) if scale is None else scale, objective
            )
            hints = (
                np.array([[self.hints.get(name, 1.0) for name in formula.constants]]) if self.hints else None
            )
            if near:
                optima = polished(problem, near[at].contenders)
            elif self.starts is not None:
                optima = polished(problem, self.starts)
            else:
                optima = search(problem, hints, self.wanted)
            found.append(Candidate(problem, optima))
        return found

    def suited(self, points: Points, near: list[Candidate] | None = None) -> list[Candidate]:
        """The fits under whichever objective makes the best formula's residuals likelier."""
        plain = self.fit(points, "squares", near=near)
        if (
            points.value.min() <= 0
            or min(each.optima.objective[0] - each.problem.negligible for each in plain) < 0
        ):
            return plain
        try:
            is_wide = points.value.max() > _WIDE * points.value.min()
            logs = self.fit(points, "log_squares", near=near if is_wide else plain)
        except InputError:  # the formula is not positive
            return plain
        return logs if _log_odds(leader(logs), leader(plain)) > 0 else plain

    def without_wild_points(self, points: Points) -> tuple[list[Candidate], np.ndarray]:
        """The suited fits, and flags for the points that they leave out.

        Suspects are set aside, and let in again unless the fit to the others misses them by more than chance would.
        """
        fits = whole = self.suited(points)
        wild = _suspects(leader(fits)) & (points.noise is not False)
        while wild.any():
            rest = points[np.flatnonzero(~wild)]
            # Points that dominate a fit may have pulled it into another valley, so the search starts again.
            fits = self.suited(rest, near=None if fits is whole and _dominate(whole, wild) else fits)
            still = wild & _are_wild(leader(fits), points, wild)
            if (still == wild).all():
                return fits, wild
            wild = still
        return whole, wild


def leader(fits: list[Candidate]) -> Candidate:
    """The fit with the lowest objective."""
    return min(fits, key=lambda each: each.optima.objective[0])


def _leverage(fit: Candidate) -> np.ndarray:
    return np.sum(directions(fit.slopes)[0] ** 2, axis=1)


def _log_odds(logs: Candidate, plain: Candidate) -> float:
    """Of noise in proportion to the values against even noise, by the restricted likelihood.

    A smooth misfit is taken out first, or the choice would fall on whichever objective hides it best.
    """
    terms, squares, free = min((len(plain.problem.values) - len(plain.best)) // 4, 14), [], 1.0
    for fit in (plain, logs):
        left, own = without_trend(*fit.linearised, [*fit.problem.variables.values()], terms)
        squares.append(left @ left + 1e-300)
        free -= np.sum(own**2, axis=0) / 2
    return float(np.sum(free) / 2 * np.log(squares[0] / squares[1]) - free @ logs.problem.target) + 1e-6


def _suspects(fit: Candidate) -> np.ndarray:
    """At most a tenth of the points: those far from the fit, and those through which it is bent."""
    residual, leverage = fit.linearised[0], _leverage(fit)
    count, scores = len(residual), np.abs(residual) / np.sqrt(np.maximum(1 - leverage, 1e-12))
    if count - len(fit.best) < 5 or fit.optima.objective[0] < fit.problem.negligible:
        return np.zeros(count, dtype=bool)
    others = np.sqrt(np.maximum(residual @ residual - scores**2, 1e-300) / (count - len(fit.best) - 1))
    scores = scores / np.minimum(others, np.median(scores) / special.ndtri(0.75) + 1e-300)
    scores[(leverage > 0.9) & (count > 5 * len(fit.best))] = np.inf
    return (scores > _SUSPECT) & (pd.Series(-scores).rank(method="first").to_numpy() <= max(count // 8, 1))


def _dominate(fits: list[Candidate], flags: np.ndarray) -> bool:
    fit = leader(fits)
    squares = fit.linearised[0] ** 2
    return bool(squares[flags].sum() > squares.sum() / 3 or _leverage(fit)[flags].max() > 0.5)


def _are_wild(fit: Candidate, points: Points, aside: np.ndarray) -> np.ndarray:
    """Flags for the points set `aside` that the fit misses by far, and by far more than it misses their neighbours.

    Where a law bends away, or the noise grows, the neighbours are missed too. That is for the test of the form.
    """
    variables = {name: points.column(name) for name in fit.problem.variables}
    whole = replace(fit.problem, variables=variables, values=points.value, scale=np.ones(len(points)))
    residual, jacobian = whole.linearised(fit.best)
    misses, (_, singular, right) = np.abs(np.nan_to_num(residual, nan=np.inf)), directions(jacobian[~aside])
    reach = np.sum(((jacobian / lengths(jacobian[~aside])) @ right.T / singular) ** 2, axis=1)
    spare, runs = np.count_nonzero(~aside) - len(singular), points.run.max() + 1
    freedom = spare if runs == len(points) else max(runs - 1 - len(singular), 3)
    limit = max(_WILD, -special.stdtrit(freedom, _FALSE_WILD / 2 / runs))
    wild = aside & (
        misses > limit * np.sqrt((1 + reach) * (fit.optima.objective[0] + whole.negligible) / spare)
    )
    wild &= np.isfinite(whole.evaluate(fit.best[None])[0])
    ranks = pd.DataFrame(variables, index=range(len(points))).rank(pct=True).to_numpy()
    for at in np.flatnonzero(wild):
        others = np.flatnonzero(points.run != points.run[at] if runs > 1 else np.arange(len(points)) != at)
        nearest = others[
            np.argsort(np.sum((ranks[others] - ranks[at]) ** 2, axis=1), kind="stable")[:_NEIGHBOURS]
        ]
        wild[at] = misses[at] > 3 * np.sort(misses[nearest])[-2:][0]
    return wild
