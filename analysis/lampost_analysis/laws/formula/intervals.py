"""Intervals from refitting: to resamples of the runs or, without noise, to ever less of the range."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from lampost_analysis.laws.estimate import Estimate
from lampost_analysis.laws.formula.linear import (
    directions,
    lengths,
    levels_and_bends,
    means,
    spare_levels,
    stretches,
)
from lampost_analysis.laws.formula.solver import (
    HUBER_DELTA,
    Descents,
    FitProblem,
    batches,
    descend,
    moved,
    project,
)
from lampost_analysis.laws.noise import NoiseModels

_MOST_RUNS = 3000
_MOST_POINTS = 12_000
_NEAR = 0.05  # a thousand refits fix an interval's end only to 0.09 of a standard error
_Z = float(special.ndtri(0.975))
_DRIFT_MARGIN = 1.5


@dataclass(frozen=True)
class Refits:
    """Sets of constants: the best fit first, then the refits. `method` says how they were made.

    `stretch` widens the spread of the refits, for each constant and then for anything derived from them.
    """

    constants: np.ndarray
    method: str = ""
    stretch: np.ndarray | None = None  # None for a drift
    unsettled: float = 0.0  # the share of refits

    def interval(self, values: np.ndarray, constant: int = -1) -> Estimate:
        """The interval of a quantity, from its value at each set of constants."""
        value, others = float(values[0]), values[1:]
        if not self.method:
            return Estimate(value)
        if not len(others) or np.isnan(others).mean() > 0.025 or not math.isfinite(value):
            return Estimate.between(value, -math.inf, math.inf)
        if self.stretch is not None and self.stretch[constant] == math.inf:
            return Estimate(value).unbounded()
        if self.stretch is None:
            return Estimate(value, _DRIFT_MARGIN * np.abs(others - value).max() + 1e-10 * abs(value))
        with np.errstate(all="ignore"):
            ends = np.nanquantile(others, [0.025, 0.975], method="weibull")
            if (ends * value > 0).all():  # a prefactor keeps its sign
                ends = value * (ends / value) ** self.stretch[constant]
            else:
                ends = value + (ends - value) * self.stretch[constant]
        rounding = 1e-12 * abs(value)
        return Estimate.between(value, min(ends[0], value - rounding), max(ends[1], value + rounding))


def by_drift(problem: FitProblem, best: np.ndarray) -> Refits:
    """Refit without a third, and then two thirds, of each variable's values, from either end."""
    residual, jacobian = problem.linearised(best)
    # Scaled over the whole range: where a term has died away, a window cannot see its constants.
    windows, scaled = [], jacobian / lengths(jacobian)
    for column in problem.variables.values():
        distinct = np.unique(column)
        for sign, share in ((1, 1 / 3), (1, 2 / 3), (-1, 1 / 3), (-1, 2 / 3)):
            for dropped in range(math.ceil(share * len(distinct)), 0, -1):
                kept = sign * column > sign * distinct[::sign][dropped - 1]
                if kept.sum() >= len(best) and _rank(scaled[kept]) == _rank(scaled):
                    windows.append(kept)
                    break
    counts = np.array(windows, dtype=float).reshape(-1, len(problem.values))
    found = descend(problem, np.tile(best, (len(counts), 1)), 100, 1e-12, counts=counts, careful=True)
    # Rounding alone can move the constants this far, and must never reject a value.
    _, singular, right = directions(jacobian)
    blurred = best + 100 * math.sqrt(problem.rounding) * right / singular[:, None] / lengths(jacobian)
    is_exact = problem.total(residual) <= 1e4 * problem.rounding and len(residual) > len(best)
    constants = np.vstack([best, found.constants, blurred[: len(blurred) * bool(windows or is_exact)]])
    return Refits(constants, "the drift of the fit as the range shrinks")


def by_draws(problem: FitProblem, best: np.ndarray, draws: np.ndarray) -> Refits:
    """Refit to other values (draw, point) that the points could as well have had.

    If the points scatter about the law more than the draws do, the excess is added as noise of unknown size.
    """
    rng, (residual, jacobian) = np.random.default_rng(0), problem.linearised(best)
    left = directions(jacobian)[0]
    noise = (problem.link(draws) - problem.target) / problem.scale
    noise -= np.median(noise, axis=0)
    spare, squares = len(residual) - left.shape[1], np.sum((noise - noise @ left @ left.T) ** 2, axis=1)
    if spare and np.mean(squares > residual @ residual) < 0.2:
        excess = residual @ residual / rng.chisquare(spare, len(draws)) - squares.mean() / spare
        noise += np.sqrt(np.maximum(excess, 0))[:, None] * rng.normal(size=noise.shape)
    found = _refit_all(problem, best, None, problem.target + (residual + noise) * problem.scale)
    method = f"{len(draws):,} refits, with the noise and the grid's error drawn afresh for the {len(residual)} optima"
    return Refits(
        np.vstack([best, found.constants]), method, np.ones(len(best) + 1), 1 - found.settled.mean()
    )


def _rank(jacobian: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(jacobian, rtol=1e-9))


def by_bootstrap(
    problem: FitProblem, best: np.ndarray, run: np.ndarray, count: int, errors_known: bool
) -> Refits:
    """Resample whole runs. Where a few runs carry a constant, a resample would often lack them: redraw the noise.

    A spread that comes from resamples is widened to Student's distribution.
    """
    rng, factor, centre, runs = np.random.default_rng(0), 1.0, best, run.max() + 1
    unit = f"{runs:,} runs" if runs < len(run) else f"{runs:,} points, each taken as a run of its own"
    if runs == 1 < len(run):
        run = stretches(
            max(problem.variables.values(), key=lambda each: len(np.unique(each)), default=run), run
        )
        unit = f"{run.max() + 1} stretches of the one run, so they describe that run alone"
    if runs > _MOST_RUNS or len(run) > _MOST_POINTS:
        rows = np.flatnonzero(rng.permutation(run.max() + 1)[run] < _MOST_RUNS)
        factor = math.sqrt(min(_MOST_RUNS / runs, 1))
        rows = np.sort(rng.permutation(rows)[:_MOST_POINTS])
        problem, run = problem.take(rows), pd.factorize(run[rows])[0]
        centre = descend(problem, best[None], 100, 1e-10, careful=True).constants[0]
    runs = run.max() + 1
    residual, jacobian = problem.linearised(centre)
    left, singular, right = directions(jacobian)
    spare = len(run) - len(singular)
    errors_known = errors_known and runs == len(run)
    if spare < 1 and not errors_known:
        return Refits(best[None], "nothing, as no point is left over")
    leverage, influence = np.bincount(run, np.sum(left**2, axis=1)), (left / singular) @ right
    # In effect, how many runs a typical constant's variance is estimated from.
    shares = np.stack([np.bincount(run, column**2) for column in influence.T]) + 1e-150
    freedom = np.clip(
        np.median(shares.sum(axis=1) ** 2 / np.sum(shares**2, axis=1)), min(3, runs - 1), runs - 1
    )
    stretch = np.ones(len(best) + 1)
    if np.ptp(problem.scale) and not errors_known:
        # Weights from repeats are estimates. That adds to the variance, and hides as much again
        # (Kackar and Harville, J. Am. Stat. Assoc. 79, 1984).
        factor *= math.sqrt(1 + 4 / spare)
    counts = targets = None
    if runs >= 30 and leverage.max() < (0.5 if problem.is_huber else 0.2):
        counts = rng.multinomial(runs, np.full(runs, 1 / runs), count).astype(float)[:, run]
        method = f"{count:,} bootstrap resamples of the {unit}"
        factor *= 1 if problem.is_huber else math.sqrt(runs / max(runs - len(singular), 1))
        factor *= special.stdtrit(freedom, 0.975) / _Z
    else:
        if runs == len(run):
            noise = _fresh_noise(problem, residual, left, errors_known, count, rng)
        else:
            # The fit may have used up the runs' levels. Nothing then tells how far a constant that follows them is off.
            spare_runs = spare_levels(jacobian, run)
            follows = np.sum(means(influence.T, run)[:, run] ** 2, axis=1) > 0.1 * shares.sum(axis=1)
            stretch[np.r_[follows, follows.any()] & (spare_runs < 0.5)] = np.inf
            # Each run gets a new level, and its own bends times a random number. The sizes of both are estimates.
            levels, bends = levels_and_bends(residual, jacobian, run)
            up, bent = (
                rng.normal(size=(count, runs)) / np.sqrt(rng.chisquare(each, (count, 1)) / each)
                for each in (max(spare_runs, 1), freedom)
            )
            noise = up[:, run] * np.sqrt(np.mean(levels**2)) + bent[:, run] * bends
        targets = problem.target + (residual + noise) * problem.scale
        method = f"{count:,} bootstrap refits, with fresh noise for the {unit}"
    found = _refit_all(problem, centre, counts, targets)
    refits = found.constants if centre is best else best + (found.constants - centre)
    return Refits(np.vstack([best, refits]), method, factor * stretch, 1 - found.settled.mean())


def _refit_all(
    problem: FitProblem, best: np.ndarray, counts: np.ndarray | None, targets: np.ndarray | None
) -> Descents:
    """The optimum of each resample, which has its own `counts` of the points or its own `targets`.

    All are first solved with the slopes at `best`, which is quick. A resample descends further only if the formula
    then departs from that straight line by more than `_NEAR` of a standard error.
    """
    residual, jacobian = problem.linearised(best)
    left, singular, right = directions(jacobian)
    centre = problem.link(problem.evaluate(best[None])[0])
    misses = residual[None] if targets is None else (centre - targets) / problem.scale
    shifts = _straight_fits(problem, left, misses, counts)
    line = centre + (shifts @ left.T) * problem.scale
    moves = (shifts / singular) @ right / lengths(jacobian)
    constants, gaps = moved(problem, np.tile(best, (len(moves), 1)), moves), np.empty(len(moves))
    careful = bool(singular[0] > 1e6 * singular[-1])
    with np.errstate(all="ignore"):
        weight = 1 / (problem.scale * (np.exp(centre) if problem.on_logs else 1))
        for rows in batches(problem, len(moves)):
            goal = np.exp(line[rows]) if problem.on_logs else line[rows]
            constants[rows], reached = project(problem, constants[rows], goal, weight, careful)
            gap = (reached - goal) * weight
            gaps[rows] = np.vecdot(gap, gap)
    variance = np.mean(shifts**2)
    far = np.flatnonzero(~(gaps <= _NEAR**2 * variance))
    constants[~(gaps <= 100 * variance)] = best
    counts, targets = (None if each is None else each[far] for each in (counts, targets))
    tolerance, is_near = _NEAR**2 / len(residual), bool(np.median(gaps) <= 100 * variance)
    found = descend(
        problem,
        constants[far],
        80,
        tolerance,
        counts=counts,
        targets=targets,
        careful=careful,
        is_near=is_near,
    )
    settled = np.ones(len(moves), dtype=bool)
    constants[far], settled[far] = found.constants, found.settled
    return Descents(constants, gaps, settled)


def _straight_fits(
    problem: FitProblem, basis: np.ndarray, misses: np.ndarray, counts: np.ndarray | None
) -> np.ndarray:
    """For each resample, the shift along the orthonormal `basis` that minimises the objective of its `misses`."""
    size = basis.shape[1]
    products = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)

    def solved(curvature: np.ndarray, pull: np.ndarray) -> np.ndarray:
        matrix = (curvature @ products).reshape(-1, size, size) + 1e-12 * np.eye(size)
        return -np.linalg.solve(matrix, (pull @ basis)[..., None])[..., 0]

    if not problem.is_huber:
        return -misses @ basis if counts is None else solved(counts, counts * misses)
    # Single precision is ample for residuals, and twice as quick.
    basis, products = basis.astype(np.float32), products.astype(np.float32)
    misses, counts = np.broadcast_arrays(misses, np.ones(1) if counts is None else counts)
    misses, counts = misses.astype(np.float32), counts.astype(np.float32)
    shifts, lent = np.zeros((len(misses), size)), np.full(len(misses), 0.5, dtype=np.float32)
    rows, before = np.arange(len(misses)), problem.total(misses, counts)
    for _ in range(60):  # Newton's method, with curvature lent as in the solver
        now, weights = misses[rows], counts[rows]
        inside = np.clip(now, -HUBER_DELTA, HUBER_DELTA)
        curvature = np.maximum(inside == now, HUBER_DELTA * lent[rows, None] / (np.abs(now) + HUBER_DELTA))
        step = solved(weights * curvature, weights * inside)
        now += step.astype(np.float32) @ basis.T
        after = problem.total(now, weights)
        gain = before[rows] - after
        better = rows[gain > 0]
        misses[better], before[better] = now[gain > 0], after[gain > 0]
        shifts[better] += step[gain > 0]
        lent[rows] = np.clip(lent[rows] * np.where(gain > 0, 0.3, 8.0), 1e-4, 1.0)
        if not len(rows := rows[np.abs(gain) > _NEAR**2 / 4 * after / len(basis)]):
            break
    return shifts


def _fresh_noise(
    problem: FitProblem,
    residual: np.ndarray,
    left: np.ndarray,
    errors_known: bool,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    spare = len(residual) - left.shape[1]
    if errors_known and (not spare or special.chdtrc(spare, residual @ residual) > 0.01):
        return rng.normal(size=(count, len(residual)))
    fitted = problem.target + residual * problem.scale
    sizes = [np.exp(fitted) if problem.on_logs else fitted, *problem.variables.values()]
    odds = 3.0 if errors_known else 0.02  # weights from repeats were made to suit these very residuals
    return NoiseModels.given(problem.without_outliers(residual), left, sizes, problem.scale, odds).draw(
        count, rng
    )
