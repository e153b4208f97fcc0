"""Intervals from refitting: to resamples of the runs or, without noise, to ever less of the range."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from lampost_analysis.laws.estimate import Estimate
from lampost_analysis.laws.formula.derivatives import Evaluator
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
_BLOCKS = 10
_SINGULAR, _ENTANGLED = 1e8, 30  # times less well known than if the other constants were given
_NEAR = 0.05  # a thousand refits fix an interval's end only to 0.09 of a standard error
_Z = float(special.ndtri(0.975))
DRIFT_MARGIN = 1.5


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
            return Estimate(value, DRIFT_MARGIN * np.abs(others - value).max() + 1e-10 * abs(value))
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
    windows, jacobian = [], problem.linearised(best)[1]
    # Scaled over the whole range: where a term has died away, a window cannot see its constants.
    jacobian = jacobian / lengths(jacobian)
    for column in problem.variables.values():
        distinct = np.unique(column)
        for sign, share in ((1, 1 / 3), (1, 2 / 3), (-1, 1 / 3), (-1, 2 / 3)):
            for dropped in range(math.ceil(share * len(distinct)), 0, -1):
                kept = sign * column > sign * distinct[::sign][dropped - 1]
                if kept.sum() >= len(best) and _rank(jacobian[kept]) == _rank(jacobian):
                    windows.append(kept)
                    break
    counts = np.array(windows, dtype=float).reshape(-1, len(problem.values))
    found = descend(problem, np.tile(best, (len(counts), 1)), 100, 1e-12, counts=counts, careful=True)
    # Rounding alone can move the constants this far, and must never reject a value.
    jacobian = problem.linearised(best)[1]
    _, singular, right = directions(jacobian)
    blurred = best + 100 * math.sqrt(problem.rounding) * right / singular[:, None] / lengths(jacobian)
    is_exact = problem.total(problem.residual(best[None]))[0] <= 1e4 * problem.rounding and len(
        jacobian
    ) > len(best)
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


def lengths(jacobian: np.ndarray) -> np.ndarray:
    """The norm of each column, without overflow, and never 0."""
    return np.maximum(np.hypot.reduce(jacobian, axis=0, initial=0.0), 1e-300)


def directions(jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The singular vectors and values of the scaled Jacobian, without the null ones."""
    left, singular, right = np.linalg.svd(jacobian / lengths(jacobian), full_matrices=False)
    kept = singular > 1e-9 * singular.max(initial=0)
    return left[:, kept], singular[kept], right[kept]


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
    options = {
        "counts": counts,
        "targets": targets,
        "careful": careful,
        "is_near": np.median(gaps) <= 100 * variance,
    }
    found = descend(problem, constants[far], 80, _NEAR**2 / len(residual), **options)  # type: ignore[arg-type]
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


def stretches(along: np.ndarray, run: np.ndarray) -> np.ndarray:
    """Cut each curve into stretches, which are nearer to independent than its points are."""
    place = pd.Series(along).groupby(run).rank(method="first", pct=True).to_numpy()
    return pd.factorize(run * (_BLOCKS + 1) + np.ceil(place * _BLOCKS).astype(int))[0]


def means(rows: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Along the last axis, the mean of each unit."""
    sums = [np.bincount(unit, row) for row in np.atleast_2d(rows)]
    return np.reshape(sums, (*rows.shape[:-1], unit.max() + 1)) / np.bincount(unit)


def spare_levels(jacobian: np.ndarray, run: np.ndarray) -> float:
    """The degrees of freedom that a fit leaves to the levels of its runs."""
    return float(run.max() + 1 - np.sum(means(directions(jacobian)[0].T, run)[:, run] ** 2))


def levels_and_bends(
    residual: np.ndarray, jacobian: np.ndarray, run: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each run's level, and each point's distance from it, both enlarged by as much as the fit has shrunk them.

    For the bends, see Bell and McCaffrey, Survey Methodology 28, 2002.
    """
    left = directions(jacobian)[0]
    levels = means(residual := residual - left @ (left.T @ residual), run)
    bends, slopes = residual - levels[run], left - means(left.T, run).T[run]
    for rows in pd.Series(run).groupby(run).indices.values():
        vectors, singular, _ = np.linalg.svd(slopes[rows], full_matrices=False)
        bends[rows] += vectors @ ((np.maximum(1 - singular**2, 1e-6) ** -0.5 - 1) * (vectors.T @ bends[rows]))
    return levels * math.sqrt(len(levels) / max(spare_levels(jacobian, run), 1)), bends


def _inflation(jacobian: np.ndarray) -> np.ndarray:
    """How many times less well each constant is known than if the others were given."""
    scaled = jacobian / lengths(jacobian)
    _, singular, right = np.linalg.svd(scaled, full_matrices=False)
    return np.linalg.norm(right / np.maximum(singular, 1e-15)[:, None], axis=0)


def undetermined(problem: FitProblem, optima: Descents, intervals: list[Estimate], runs: int) -> np.ndarray:
    """Flags for the constants in a null direction of the Jacobian, or that an equally good optimum moves.

    An optimum that only renames the terms is no rival. It is told apart by shuffling the variables against
    each other: runs that all have D = 20 N cannot tell A/N**a from B/D**b, yet other runs would.
    """
    if not len(best := optima.constants[0]):
        return np.zeros(0, dtype=bool)
    # Where a valley of equal optima ends, as in a power near 0, one of its constants may seem fixed.
    ties = optima.constants[optima.objective <= optima.objective[0] * (1 + 1e-6)]
    flags = _inflation(problem.linearised(best)[1]) > _SINGULAR
    flags |= flags.any() & ~np.isclose(ties, best, rtol=1e-3, atol=0).all(axis=0)
    rng = np.random.default_rng(0)
    shuffled = {name: rng.permutation(column) for name, column in problem.variables.items()}
    near = optima[
        optima.objective <= optima.objective[0] * (1 + 3.84 / max(runs - len(best), 1)) + problem.negligible
    ]
    if len(shuffled) < 2 or len(near.objective) < 2:
        return flags
    with np.errstate(all="ignore"):
        here, elsewhere = (
            np.nan_to_num(np.abs(fitted - fitted[0])).mean(axis=1)
            for fitted in (
                problem.evaluate(near.constants),
                Evaluator(problem.formula, shuffled)(near.constants),
            )
        )
    for rival in near.constants[elsewhere > 10 * here + 1e-6 * np.ptp(problem.values)]:
        flags |= [
            not (each.covers(value) or np.isclose(value, each.value, rtol=1e-3, atol=0))
            for each, value in zip(intervals, rival, strict=True)
        ]
    return flags


def entangled(jacobian: np.ndarray, intervals: list[Estimate]) -> np.ndarray:
    """Flags for the constants that trade off against others so freely that not even their size is known."""
    ends = np.array([[each.lower, each.upper] for each in intervals]).reshape(-1, 2)
    is_vague = (ends[:, 0] * np.sign(ends[:, 1]) < 0) | (
        np.abs(ends).max(axis=1) > 1e3 * np.abs(ends).min(axis=1)
    )
    runs_off = np.abs(ends).max(axis=1) > 1e6 * np.maximum(
        np.abs(ends).min(axis=1), [abs(each.value) for each in intervals]
    )
    return runs_off & ends.all(axis=1) | is_vague & (_inflation(jacobian) > _ENTANGLED)
