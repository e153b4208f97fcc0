"""The search for the global optimum: screen many starts, descend from the best, and vary the winners."""

from collections.abc import Mapping

import numpy as np

from lampost.errors import InputError
from lampost_analysis.laws.solver import Optima, Problem, batches, descend, project
from lampost_analysis.laws.starts import Starts
from lampost_analysis.laws.ties import mirrors, plainest_first, without_nil_terms

_SEARCHED_POINTS = 300
_MOST_ROUNDS = 12


def search(
    problem: Problem, hints: np.ndarray | None = None, wanted: Mapping[str, float] | None = None
) -> Optima:
    """The best optima found, the best first. The same problem gives the same answer.

    `hints` are further starts. Of optima that tie, the one nearest to the `wanted` constants comes first.
    """
    rng = np.random.default_rng(0)
    count = len(problem.values)
    sample = problem
    if count > _SEARCHED_POINTS:
        # With the extremes, which are where a formula ceases to be defined.
        ends = [
            end(each)
            for each in (problem.values, *problem.variables.values())
            for end in (np.argmin, np.argmax)
        ]
        sample = problem.take(np.union1d(rng.choice(count, _SEARCHED_POINTS, replace=False), ends))
    starts = _explore(sample, rng).constants[: 6 if sample is problem else 12]
    if hints is not None:
        starts = np.concatenate([starts, hints, _screened(problem, hints)[0]])
    best = _ranked(descend(problem, starts, 30, 1e-9, careful=True))
    if not len(best.objective):
        raise InputError(
            f"{problem.formula.key}: {problem.formula.text!r} is undefined"
            f"{' or not positive' * problem.on_logs} at some point for every choice of constants that was tried. "
            "Look for a division by zero, or a log or power of a value that is not positive, and leave such "
            "points out with `where`."
        )
    best = Optima.joined(_polished(problem, best.constants[:2]), best[2:])
    for _ in range(3):  # a mirror may need mirroring in turn
        best = plainest_first(problem, _ranked(best), wanted or {})
        first = best.constants[0]
        trials, totals = _screened(problem, mirrors(problem, first, wanted or {}), careful=True)
        promising = Optima(trials, totals, np.ones(len(totals), dtype=bool))
        promising = promising[totals < 3 * best.objective.min() + problem.negligible]
        starts = plainest_first(problem, promising, wanted or {}, slack=1e-4).constants[:8]
        best = _ranked(Optima.joined(best, descend(problem, starts, 30, 1e-14, careful=True)))
        best = plainest_first(problem, best, wanted or {})
        if np.allclose(best.constants[0], first, rtol=1e-3, atol=0):
            break
    best.constants[0] = without_nil_terms(problem, best.constants[0])
    return best


def _polished(problem: Problem, starts: np.ndarray) -> Optima:
    """Large residuals slow the last digits down. Constants that have ceased to move have settled all the same."""
    near = descend(problem, starts, 300, 1e-14, careful=True)
    if near.settled.all():
        return near
    last = descend(problem, near.constants, 100, 1e-14, careful=True)
    is_still = np.isclose(last.constants, near.constants, rtol=1e-3, atol=0).all(axis=1)
    return Optima(last.constants, last.objective, last.settled | is_still)


def _explore(problem: Problem, rng: np.random.Generator) -> Optima:
    """Rounds of fresh starts and of changes to the best so far, until several rounds have gained nothing."""
    hard = len(problem.formula.nonlinear)
    draws, descents, patience = [(1, 1, 0), (150, 10, 1), (300, 16, 1), (1200, 48, 2), (2000, 64, 3)][
        min(hard, 4)
    ]
    starts = Starts(problem, draws, rng)
    found = descend(problem, np.empty((0, len(problem.formula.constants))), 0, 0)
    quiet = 0
    for _ in range(_MOST_ROUNDS):
        pools = [starts.draw()]
        if len(found.objective):
            pools.append(_varied(problem, found.constants[:4], starts.draw(), rng))
        chosen = [_choose(*_screened(problem, pool), descents // len(pools), rng) for pool in pools]
        trials = _ranked(descend(problem, np.concatenate(chosen), 12, 1e-5))
        trials = descend(problem, trials.constants[: max(descents // 3, 4)], 40, 1e-7)
        record = found.objective.min(initial=np.inf)
        found = _ranked(Optima.joined(found, trials))
        found = found[_distinct(found.objective)]
        if len(found.objective):
            quiet = quiet + 1 if found.objective[0] > record * (1 - 1e-4) else 0
            # Where few starts reach the best optimum, the landscape is rugged and a better one may hide.
            agreeing = np.count_nonzero(trials.objective <= found.objective[0] * (1 + 1e-4))
            if (
                quiet >= patience + 2 * (agreeing < 3 and hard > 0)
                or found.objective[0] < 1e4 * problem.rounding
            ):
                break
    return found


def _screened(problem: Problem, trials: np.ndarray, careful: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The trials at which the formula is defined, with their linear constants solved for, the best first."""
    weight = 1 / (problem.scale * (problem.values if problem.on_logs else 1))
    trials, totals = trials.copy(), np.empty(len(trials))
    for batch in batches(problem, len(trials)):
        trials[batch], fitted = project(problem, trials[batch], problem.values, weight, careful)
        with np.errstate(all="ignore"):
            totals[batch] = problem.total((problem.link(fitted) - problem.target) / problem.scale)
    order = np.argsort(totals)[: np.isfinite(totals).sum()]
    return trials[order], totals[order]


def _choose(trials: np.ndarray, totals: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Half are the best, and half are drawn from the rest, since a poor start may lie in the right valley."""
    trials = trials[_distinct(totals)]
    best, rest = trials[: count - count // 2], trials[count - count // 2 : max(len(trials) // 2, count)]
    return np.concatenate([best, rng.permutation(rest)[: count // 2]])


def _distinct(totals: np.ndarray) -> np.ndarray:
    return np.diff(totals, prepend=-np.inf) > 1e-6 * totals


def _ranked(optima: Optima) -> Optima:
    return optima[np.argsort(optima.objective, kind="stable")[: np.isfinite(optima.objective).sum()]]


def _varied(problem: Problem, parents: np.ndarray, fresh: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The parents with a stretch of their constants drawn afresh, such as one peak of several, or shaken."""
    hard = np.array(problem.formula.nonlinear)
    children = parents[rng.integers(len(parents), size=len(fresh))]
    first, length = rng.integers(len(hard), size=(len(fresh), 1)), rng.integers(1, 4, size=(len(fresh), 1))
    is_changed = (np.arange(len(hard)) - first) % len(hard) < length
    shaken = children[:, hard] * np.exp(rng.normal(size=is_changed.shape))
    changed = np.where(rng.random((len(fresh), 1)) < 0.8, fresh[:, hard], shaken)
    children[:, hard] = np.where(is_changed, changed, children[:, hard])
    return children
