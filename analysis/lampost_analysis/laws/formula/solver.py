"""Descent to the nearest optimum, for many starts or many resamples at once.

It is Levenberg-Marquardt with variable projection: only the nonlinear constants are damped, and the linear ones
are solved for after each step. So a prefactor follows its exponent, whatever the units of the variable.
Constants that are linear within a part of the formula, as in exp(a * N**b + c), follow in the same way.
"""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lampost_analysis.laws.formula.derivatives import Evaluator
from lampost_analysis.laws.formula.syntax import Formula

HUBER_DELTA = 1e-3
_BATCH_VALUES = 16_000  # trials times points, so that a batch stays in the cache
_PART_POINTS = 24
_TINY = 1e-300
_EVEN = np.ones(1)


@dataclass(frozen=True)
class FitProblem:
    """A formula, the points to fit and the objective. A residual is divided by its point's `scale`."""

    formula: Formula
    variables: Mapping[str, np.ndarray]
    values: np.ndarray
    scale: np.ndarray
    objective: str

    @cached_property
    def evaluate(self) -> Evaluator:
        return Evaluator(self.formula, {**self.variables, "": self.values})  # the values give the shape

    @cached_property
    def _shaken(self) -> Evaluator:
        return Evaluator(self.formula, {**self.variables, "": self.values}, is_shaken=True)

    @cached_property
    def parts(self) -> dict[ast.expr, tuple[list[int], Evaluator]]:
        """Each of the formula's `parts`: its linear constants, and its values at a few of the points."""
        few = self.take(np.random.default_rng(0).permutation(len(self.values))[:_PART_POINTS])
        return {
            tree: (linear, Evaluator(self.formula, few.variables, tree))
            for tree, linear in self.formula.parts
        }

    @cached_property
    def limits(self) -> np.ndarray:
        """The least and the greatest value (side, constant)."""
        ends = [self.formula.bounds.get(name, (-np.inf, np.inf)) for name in self.formula.constants]
        return np.reshape(ends, (-1, 2)).T

    def rests_on_rounding(self, constants: np.ndarray) -> np.ndarray:
        """Flags for the trials whose fit is made of rounding errors, as is 1e17 * (1 - exp(-x / 1e17))."""
        with np.errstate(all="ignore"):
            fitted = self.evaluate(constants)
            shaken, missed = (
                np.abs(other - fitted).mean(axis=1) for other in (self._shaken(constants), self.values)
            )
            return ~(shaken <= 1e-4 * missed + 1e-11 * np.abs(self.values).mean())

    @property
    def on_logs(self) -> bool:
        return self.objective != "squares"

    @property
    def is_huber(self) -> bool:
        return self.objective == "huber_log"

    @cached_property
    def target(self) -> np.ndarray:
        return self.link(self.values)

    @cached_property
    def rounding(self) -> float:
        """The objective that rounding errors alone could give."""
        return float(np.sum((4e-16 * (np.abs(self.target) + self.on_logs) / self.scale) ** 2)) + _TINY

    @property
    def negligible(self) -> float:
        """An objective as good as 0, even where a fit is ill-conditioned: that of residuals in the eighth digit."""
        return 1e15 * self.rounding

    def link(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.log(values) if self.on_logs else values

    def take(self, rows: np.ndarray) -> "FitProblem":
        variables = {name: column[rows] for name, column in self.variables.items()}
        return replace(self, variables=variables, values=self.values[rows], scale=self.scale[rows])

    def total(self, residual: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
        """The objective of each trial; infinite where the formula is undefined."""
        with np.errstate(all="ignore"):
            if self.is_huber:
                inside = np.clip(residual, -HUBER_DELTA, HUBER_DELTA)
                terms = inside * (residual - inside / 2)
            else:
                terms = residual * residual
            total = terms.sum(axis=-1) if counts is None else np.vecdot(terms, counts)
        return np.where(np.isfinite(total), total, np.inf)

    def residual(self, constants: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return (self.link(self.evaluate(constants)) - self.target) / self.scale

    def without_outliers(self, residual: np.ndarray) -> np.ndarray:
        """Huber's loss forgives outliers, and so must whatever judges the noise by its residuals."""
        if not self.is_huber or len(residual) <= 3 * len(self.formula.constants):
            return residual
        reach = 4 * np.quantile(np.abs(residual), 0.75)
        return np.clip(residual, -reach, reach)

    def linearised(self, constants: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals (point) of one set of constants, and their Jacobian (point, constant)."""
        fitted, slopes = self.evaluate.with_slopes(constants[None], range(len(constants)))
        with np.errstate(all="ignore"):
            jacobian = slopes[0] / (self.scale * (fitted[0] if self.on_logs else 1))
        return self.residual(constants[None])[0], np.nan_to_num(jacobian.T, posinf=0, neginf=0)


def _least_squares(rows: np.ndarray, goal: np.ndarray, damping: np.ndarray, careful: bool) -> np.ndarray:
    """For each trial, the x that minimises |x rows - goal|² + Σ damping (|row| x)². `rows` may be overwritten.

    The normal equations are quicker, and lose twice as many digits as the QR factors that `careful` uses.
    """
    count = rows.shape[1]
    squares = np.vecdot(rows, rows)
    if not np.isfinite(squares).all():  # such as 0 × inf, far out in the tail of a sigmoid
        np.nan_to_num(rows, copy=False, posinf=0, neginf=0)
        squares = np.vecdot(rows, rows)
    inverse = np.where(squares > _TINY, squares**-0.5, 0.0)
    if careful:
        padding = np.sqrt(damping + 1e-28)[..., None] * np.eye(count, count + 1)
        scaled = np.concatenate([rows * inverse[..., None], np.nan_to_num(goal)[:, None]], axis=1)
        factor = np.asarray(np.linalg.qr(np.concatenate([scaled.mT, padding], axis=1), mode="r"))
        matrix, right = factor[:, :count, :count], factor[:, :count, count]
    else:
        matrix = (rows @ rows.mT) * inverse[:, None] * inverse[..., None]
        matrix += (damping + 1e-13)[..., None] * np.eye(count)
        right = np.vecdot(rows, goal[:, None]) * inverse
    matrix[~np.isfinite(matrix).all(axis=(1, 2))] = np.eye(count)
    return np.linalg.solve(matrix, right[..., None])[..., 0] * inverse


def project(
    problem: FitProblem, trials: np.ndarray, goal: np.ndarray, weight: np.ndarray, careful: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The trials with the linear constants that bring the formula nearest to `goal`, and its values then."""
    return solve_for(problem.formula.linear, problem.evaluate, problem, trials, goal, weight, careful)


def solve_for(
    linear: list[int],
    evaluate: Evaluator,
    problem: FitProblem,
    trials: np.ndarray,
    goal: np.ndarray,
    weight: np.ndarray = _EVEN,
    careful: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """The trials with the `linear` constants that bring a part of the formula nearest to `goal`, and its values."""
    trials = np.clip(trials, *problem.limits) if problem.formula.bounds else trials.copy()
    trials[:, linear] = 0
    offset, columns = evaluate.with_slopes(trials, linear)
    if not linear:
        return trials, offset
    with np.errstate(all="ignore"):
        rows, wanted = columns * weight[..., None, :], (goal - offset) * weight
        solved = _least_squares(rows, wanted, np.zeros(rows.shape[:2]), careful)
        if problem.formula.bounds:
            solved = _within_limits(solved, rows, wanted, problem.limits[:, linear], careful)
        fitted = offset + (solved[:, None] @ columns)[:, 0]
    trials[:, linear] = solved
    return trials, fitted


def _within_limits(
    solved: np.ndarray, rows: np.ndarray, goal: np.ndarray, limits: np.ndarray, careful: bool
) -> np.ndarray:
    """Hold each constant that passes a bound there, while the fit pushes it outwards, and solve for the rest."""
    is_held = np.zeros(solved.shape, dtype=bool)
    for _ in range(3 * solved.shape[1]):
        push = np.vecdot(rows, (goal - (solved[:, None] @ rows)[:, 0])[:, None])
        stays = is_held & (push * np.where(solved == limits[0], -1, 1) > 0)
        held, solved = stays | (solved < limits[0]) | (solved > limits[1]), np.clip(solved, *limits)
        if (held == is_held).all():
            break
        rest = goal - ((solved * (is_held := held))[:, None] @ rows)[:, 0]
        solved = np.where(held, solved, _least_squares(rows * ~held[..., None], rest, 0.0 * held, careful))
    return np.clip(solved, *limits)


def moved(problem: FitProblem, constants: np.ndarray, move: np.ndarray) -> np.ndarray:
    """The constants after a step, bent so that each part of the formula changes as its slopes promised."""
    trials = constants + move
    for linear, evaluate in problem.parts.values():
        value, slopes = evaluate.with_slopes(constants, range(constants.shape[1]))
        with np.errstate(all="ignore"):
            goal = value + (move[:, None] @ slopes)[:, 0]
        trials = solve_for(linear, evaluate, problem, trials, goal)[0]
    return trials


def batches(problem: FitProblem, count: int) -> list[slice]:
    """Slices of the starts or resamples, each small enough to descend together."""
    size = max(_BATCH_VALUES // len(problem.values), 8)
    return [slice(start, start + size) for start in range(0, count, size)]


@dataclass(frozen=True)
class Descents:
    """A row for each trial. One that has not `settled` was still descending when its steps ran out."""

    constants: np.ndarray
    objective: np.ndarray
    settled: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Descents":
        return Descents(self.constants[rows], self.objective[rows], self.settled[rows])

    @classmethod
    def joined(cls, *parts: "Descents") -> "Descents":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def descend(
    problem: FitProblem,
    starts: np.ndarray,
    steps: int,
    tolerance: float,
    *,
    counts: np.ndarray | None = None,
    targets: np.ndarray | None = None,
    careful: bool = False,
    is_near: bool = False,
) -> Descents:
    """Descend from each start until a step gains less than `tolerance` of the objective.

    A resample gives each start its own `counts` of the points, or its own `targets` in place of the problem's.
    Starts that are near their optima need no damping.
    """
    if not starts.shape[1]:
        return Descents(starts, problem.total(problem.residual(starts)), np.ones(len(starts), dtype=bool))
    descent = _Descent(problem, starts, counts, targets, careful, is_near)
    with np.errstate(all="ignore"):
        for _ in range(steps):
            active = np.flatnonzero(~descent.settled)
            if not len(active):
                break
            for batch in batches(problem, len(active)):
                descent.step(active[batch], tolerance)
    return Descents(descent.constants, descent.objective, descent.settled & np.isfinite(descent.objective))


class _Descent:
    def __init__(
        self,
        problem: FitProblem,
        starts: np.ndarray,
        counts: np.ndarray | None,
        targets: np.ndarray | None,
        careful: bool,
        is_near: bool,
    ) -> None:
        self.problem, self.counts, self.targets, self.careful = problem, counts, targets, careful
        self.constants = np.clip(np.array(starts, dtype=float), *problem.limits)
        self.is_checked = careful or counts is not None or targets is not None
        self.first_sizes = np.abs(self.constants)
        self.objective = np.full(len(starts), np.inf)
        self.settled = np.zeros(len(starts), dtype=bool)
        self.damping = np.full(len(starts), 1e-9 if is_near else 1e-4)
        # Huber's loss has no curvature beyond δ. Reweighting lends it δ/|r|, which is safe and slow. The share
        # lent falls while steps succeed, and the method becomes Newton's.
        self.lent = np.full(len(starts), 0.5)
        # Beyond a link or in a part, linear constants can overshoot too, so heavy damping reaches them.
        self.spared = np.zeros(starts.shape[1])
        self.spared[[at for _, linear in problem.formula.parts for at in linear]] = 1e-2
        self.spared[problem.formula.linear] = 1e-2 if problem.on_logs else np.inf

    def _is_far_off(self, trials: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Only constants that run off reach values at which rounding matters. The search checks its starts."""
        return np.asarray((np.abs(trials) > 10 * self.first_sizes[rows]).any(axis=1) & self.is_checked)

    def step(self, rows: np.ndarray, tolerance: float) -> None:
        problem, constants = self.problem, self.constants[rows]
        counts = None if self.counts is None else self.counts[rows]
        target = problem.target if self.targets is None else self.targets[rows]
        fitted, slopes = problem.evaluate.with_slopes(constants, range(constants.shape[1]))
        residual = (problem.link(fitted) - target) / problem.scale
        before = problem.total(residual, counts)

        curvature, goal = np.ones(()), -residual
        if problem.is_huber:
            size = np.abs(residual)
            curvature = np.where(size > HUBER_DELTA, (HUBER_DELTA * self.lent[rows, None]) / size, 1.0)
            goal = np.clip(goal, -HUBER_DELTA, HUBER_DELTA) / curvature
        root = np.sqrt(curvature if counts is None else curvature * counts)
        weight = root / (problem.scale * fitted if problem.on_logs else problem.scale)
        damping = np.maximum(self.damping[rows, None] - self.spared, 0)
        weighted, goal = slopes * weight[..., None, :], goal * root
        if problem.formula.bounds:
            push, (low, high) = np.vecdot(weighted, goal[:, None]), problem.limits
            weighted[((constants <= low) & (push < 0)) | ((constants >= high) & (push > 0))] = 0
        move = _least_squares(weighted, goal, damping, self.careful)
        aim = fitted + (move[:, None] @ slopes)[:, 0] if problem.on_logs else target
        trials, reached = project(problem, moved(problem, constants, move), aim, weight, self.careful)
        after = problem.total((problem.link(reached) - target) / problem.scale, counts)
        if len(far := np.flatnonzero(self._is_far_off(trials, rows))):
            after[far[problem.rests_on_rounding(trials[far])]] = np.inf

        gain, enough = before - after, tolerance * before + problem.rounding
        better = gain > 0
        is_stalled = (np.abs(gain) <= enough) & ((self.damping[rows] < 1e-6) | ~better)
        self.settled[rows] = is_stalled | (self.damping[rows] > 1e8) | np.isinf(before)
        self.constants[rows[better]] = trials[better]
        self.objective[rows] = np.minimum(before, after)
        growth = 3.0 if problem.is_huber else np.where(self.damping[rows] < 1e-8, 100.0, 10.0)
        self.damping[rows] = np.maximum(self.damping[rows] * np.where(better, 0.1, growth), 1e-20)
        if problem.is_huber:
            is_reweighted = ~better & (self.lent[rows] == 1)
            self.damping[rows[is_reweighted]] = np.maximum(10 * self.damping[rows[is_reweighted]], 1e-7)
            self.lent[rows] = np.clip(self.lent[rows] * np.where(better, 0.3, 8.0), 1e-4, 1.0)
