"""A fitted formula, for whatever builds on it: forecasts, budgets, and the choice of further runs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lampost_analysis.laws.estimate import Estimate
from lampost_analysis.laws.formula.derivatives import Evaluator
from lampost_analysis.laws.formula.intervals import Refits
from lampost_analysis.laws.formula.linear import (
    directions,
    lengths,
)
from lampost_analysis.laws.formula.solver import Descents, FitProblem
from lampost_analysis.laws.formula.syntax import Formula

Columns = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Candidate:
    """A formula's problem, and its best optima."""

    problem: FitProblem
    optima: Descents

    @property
    def best(self) -> np.ndarray:
        return self.optima.constants[0]

    @cached_property
    def linearised(self) -> tuple[np.ndarray, np.ndarray]:
        """The weighted residuals at the best constants, and their Jacobian."""
        return self.problem.linearised(self.best)

    @property
    def noise(self) -> np.ndarray:
        """The residuals, as they count in judging the noise."""
        return self.problem.without_outliers(self.linearised[0])

    @property
    def slopes(self) -> np.ndarray:
        return self.linearised[1]

    @property
    def contenders(self) -> np.ndarray:
        """The best two optima, and all others that are about as good. Those show which constants are free."""
        objective = self.optima.objective
        return self.optima.constants[
            : max(2, np.sum(objective <= 1.05 * objective[0] + self.problem.negligible))
        ]


@dataclass(frozen=True)
class Solution(Candidate):
    """The chosen fit, whose points belong to the numbered `run`s. `refits` are the constants behind every interval.

    `is_open` says that the data leave some constant free. Residuals, Jacobians and the scatter are on the
    objective's scale, `problem.link`: logs, unless the objective is `squares`.
    """

    run: np.ndarray
    refits: Refits
    is_open: bool

    @property
    def constants(self) -> dict[str, Estimate]:
        return {
            name: self.refits.interval(self.refits.constants[:, at], at).clipped(*self.problem.limits[:, at])
            for at, name in enumerate(self.problem.formula.constants)
        }

    @property
    def runs(self) -> int:
        return int(self.run.max()) + 1

    @property
    def has_noisy_curves(self) -> bool:
        return self.runs < len(self.run) and self.refits.stretch is not None

    def narrowed(self, formula: Formula, rows: np.ndarray, columns: list[int]) -> "Solution":
        """One group's share of a joint fit: its own formula, its points, and its columns of the constants."""
        problem = self.problem.take(rows)
        problem = replace(
            problem, formula=formula, variables={name: problem.variables[name] for name in formula.variables}
        )
        stretch = None if self.refits.stretch is None else self.refits.stretch[[*columns, -1]]
        refits = replace(self.refits, constants=self.refits.constants[:, columns], stretch=stretch)
        optima = replace(self.optima, constants=self.optima.constants[:, columns])
        return Solution(
            problem, optima, np.unique(self.run[rows], return_inverse=True)[1], refits, self.is_open
        )

    def values(self, at: Columns, constants: np.ndarray | None = None) -> np.ndarray:
        """The formula at new points: (point) for the best constants, or (set, point) for several sets."""
        evaluate = Evaluator(self.problem.formula, at)
        return evaluate(self.best[None])[0] if constants is None else evaluate(constants)

    def jacobian(self, at: Columns, constants: np.ndarray | None = None) -> np.ndarray:
        """The slopes (point, constant) at new points, for one set of constants. They are not weighted."""
        constants = self.best if constants is None else constants
        values, slopes = Evaluator(self.problem.formula, at).with_slopes(
            constants[None], range(len(constants))
        )
        return (slopes[0] / (values[0] if self.problem.on_logs else 1)).T

    @cached_property
    def scatter(self) -> float:
        """The standard deviation of one run about the law, as a multiple of its point's `problem.scale`."""
        residual, spare = self.noise, len(self.run) - len(directions(self.slopes)[1])
        return math.sqrt(residual @ residual / spare) if spare > 0 else math.nan

    def band(self, at: Columns) -> np.ndarray:
        """The formula at new points, and the two ends of the interval that the constants give it: (3, point)."""
        values = self.values(at, self.refits.constants)
        return np.array([[*self.refits.interval(column).to_dict().values()] for column in values.T]).T

    def derive(self, function: Callable[[Columns], np.ndarray]) -> Estimate:
        """Any function of the constants by name, with its interval."""
        names = self.problem.formula.constants
        return self.refits.interval(function(dict(zip(names, self.refits.constants.T, strict=True))))

    def estimates(self, at: Columns) -> list[Estimate]:
        """The formula at new points. It has no interval where equally good constants would give something else."""
        found = [Estimate.between(*each) for each in self.band(at).T]
        if not self.is_open:
            return found
        norms = lengths(self.slopes)
        _, singular, right = np.linalg.svd(self.slopes / norms, full_matrices=False)
        slopes = self.jacobian(at) / norms
        is_loose = np.linalg.norm(slopes @ right[singular < 1e-8].T, axis=1) > 1e-6 * np.linalg.norm(
            slopes, axis=1
        )
        objective = self.optima.objective
        equals = self.optima.constants[objective <= 1.01 * objective[0] + self.problem.negligible]
        return [
            each
            if not loose and all(each.covers(other) or math.isclose(other, each.value) for other in others)
            else each.unbounded()
            for each, loose, others in zip(found, is_loose, self.values(at, equals).T, strict=True)
        ]
