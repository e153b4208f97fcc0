"""The search for the global optimum: draw many starts, descend from the best, and vary the winners."""

import itertools
from collections.abc import Mapping

import numpy as np

from lampost.errors import InputError
from lampost_analysis.laws.formula.solver import Descents, FitProblem, batches, descend, project
from lampost_analysis.laws.formula.starts import Starts

_SEARCHED_POINTS = 160
_MOST_ROUNDS = 12
_LONGEST_TERM = 3  # in nonlinear constants


def search(
    problem: FitProblem, hints: np.ndarray | None = None, wanted: Mapping[str, float] | None = None
) -> Descents:
    """The best optima found, the best first. The same problem gives the same answer.

    `hints` are further starts. Of optima that tie, the one nearest to the `wanted` constants comes first.
    """
    if not problem.formula.constants:
        return polished(problem, np.empty((1, 0)))
    rng = np.random.default_rng(0)
    count = len(problem.values)
    sample = problem
    if count > 1.2 * _SEARCHED_POINTS:
        # With the extremes, which are where a formula ceases to be defined.
        ends = [
            end(each)
            for each in (problem.values, *problem.variables.values())
            for end in (np.argmin, np.argmax)
        ]
        sample = problem.take(np.union1d(rng.choice(count, _SEARCHED_POINTS, replace=False), ends))
    starts = _explore(sample, rng).constants[: 6 if sample is problem else 8]
    if hints is not None:
        starts = np.concatenate([starts, hints, _screened(problem, hints)[0]])
    return _settle(problem, starts, wanted)


def polished(problem: FitProblem, starts: np.ndarray) -> Descents:
    """The optima below these starts, the best first."""
    best = descend(problem, starts[~problem.rests_on_rounding(starts)], 30, 1e-9, careful=True)
    if not len((best := _ranked(best)).objective):
        raise InputError(
            f"{problem.formula.key}: {problem.formula.text!r} is undefined"
            f"{' or not positive' * problem.on_logs} at some point for every choice of constants that was tried. "
            "Look for a division by zero, or a log or power of a value that is not positive, and leave such "
            "points out with `where`."
        )
    return _ranked(Descents.joined(_to_the_last_digit(problem, best.constants[:2]), best[2:]))


def _settle(problem: FitProblem, starts: np.ndarray, wanted: Mapping[str, float] | None = None) -> Descents:
    """The optima below these starts, and their equivalents, with the plainest of the best first."""
    best = polished(problem, starts)
    for _ in range(3):  # a mirror may need mirroring in turn
        best = _plainest_first(problem, _ranked(best), wanted or {})
        first = best.constants[0]
        trials, totals = _screened(problem, _equivalents(problem, first, wanted or {}), careful=True)
        promising = Descents(trials, totals, np.ones(len(totals), dtype=bool))
        # One that lies beside the best leads back to it, unless it is as good already.
        hard, lowest = problem.formula.nonlinear, best.objective.min() + problem.negligible
        is_beside = np.isclose(trials[:, hard], first[hard], rtol=0.15, atol=0).all(axis=1)
        is_same = (trials[:, hard] == first[hard]).all(axis=1)
        promising = promising[(totals < np.where(is_beside, 1.05, 3) * lowest) & ~is_same]
        starts = _plainest_first(problem, promising, wanted or {}, slack=1e-4).constants[:8]
        starts = starts[~problem.rests_on_rounding(starts)]
        best = _ranked(Descents.joined(best, descend(problem, starts, 30, 1e-14, careful=True)))
        best = _plainest_first(problem, best, wanted or {})
        if np.allclose(best.constants[0], first, rtol=1e-3, atol=0):
            break
    best.constants[0] = _without_nil_terms(problem, best.constants[0])
    return best


def _to_the_last_digit(problem: FitProblem, starts: np.ndarray) -> Descents:
    """Large residuals slow the last digits down. Constants that have ceased to move have settled all the same."""
    near = descend(problem, starts, 300, 1e-14, careful=True, is_near=True)
    if near.settled.all():
        return near
    last = descend(problem, near.constants, 100, 1e-14, careful=True)
    is_still = np.isclose(last.constants, near.constants, rtol=1e-3, atol=0).all(axis=1)
    return Descents(last.constants, last.objective, last.settled | is_still)


def _explore(problem: FitProblem, rng: np.random.Generator) -> Descents:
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
            pools.append(_varied(problem, found.constants[:4], starts.draw()[: draws // 2 + 1], rng))
        chosen = [_choose(*_screened(problem, pool), descents // len(pools), rng) for pool in pools]
        trials = _ranked(descend(problem, np.concatenate(chosen), 12, 1e-5))
        trials = descend(problem, trials.constants[: max(descents // 3, 4)], 40, 1e-7)
        trials = trials[~problem.rests_on_rounding(trials.constants)]
        record = found.objective.min(initial=np.inf)
        found = _ranked(Descents.joined(found, trials))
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


def _screened(
    problem: FitProblem, trials: np.ndarray, careful: bool = False
) -> tuple[np.ndarray, np.ndarray]:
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


def _ranked(optima: Descents) -> Descents:
    """The best first. Those that tie with it keep their order, so that a refit does not rename the terms."""
    order = np.maximum(optima.objective, optima.objective.min(initial=np.inf) * (1 + 1e-9))
    return optima[np.argsort(order, kind="stable")[: np.isfinite(order).sum()]]


def _varied(
    problem: FitProblem, parents: np.ndarray, fresh: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The parents with a stretch of their constants drawn afresh, such as one peak of several, or shaken."""
    hard = np.array(problem.formula.nonlinear)
    children = parents[rng.integers(len(parents), size=len(fresh))]
    first, length = rng.integers(len(hard), size=(len(fresh), 1)), rng.integers(1, 4, size=(len(fresh), 1))
    is_changed = (np.arange(len(hard)) - first) % len(hard) < length
    shaken = children[:, hard] * np.exp(rng.normal(size=is_changed.shape))
    changed = np.where(rng.random((len(fresh), 1)) < 0.8, fresh[:, hard], shaken)
    children[:, hard] = np.where(is_changed, changed, children[:, hard])
    return children


def _equivalents(problem: FitProblem, constants: np.ndarray, wanted: Mapping[str, float]) -> np.ndarray:
    """The constants with signs turned, terms exchanged or a phase wound back: where equal optima usually lie."""
    hard, names = problem.formula.nonlinear, problem.formula.constants
    places = np.arange(len(constants))
    found = [constants]
    for length in range(1, _LONGEST_TERM + 1):
        for chosen in itertools.combinations(hard, length):
            found.append(np.where(np.isin(places, chosen), -constants, constants))
        for first, second in itertools.combinations(range(len(hard) - length + 1), 2):
            if second - first >= length:
                one, other = hard[first : first + length], hard[second : second + length]
                found.append(constants.copy())
                found[-1][one + other] = constants[other + one]
    if problem.formula.has_waves:
        for at, turn in itertools.product(hard, (np.pi, 2 * np.pi)):
            turns = np.round((constants[at] - wanted.get(names[at], 0)) / turn)
            found += [constants - (places == at) * turn * (turns + side) for side in (-1, 0, 1)]
    return np.array(found)


def _plainest_first(
    problem: FitProblem, optima: Descents, wanted: Mapping[str, float], slack: float = 1e-9
) -> Descents:
    """Of ranked optima that tie, put first the nearest to `wanted`, or else small, positive, rising constants."""
    hard, names = problem.formula.nonlinear, problem.formula.constants

    def oddness(row: int) -> tuple:
        constants = optima.constants[row]
        pairs = [(constants[at], wanted[name]) for at, name in enumerate(names) if name in wanted]
        distance = round(sum(abs(one - other) / (abs(one) + abs(other) or 1) for one, other in pairs), 2)
        size = float(f"{np.abs(constants[hard]).sum():.2g}")
        falls = sum(one > other for one, other in itertools.combinations(constants[hard], 2))
        return not optima.settled[row], distance, size, np.count_nonzero(constants < 0), falls

    lowest = optima.objective.min(initial=np.inf)
    ties = np.count_nonzero(optima.objective <= lowest * (1 + slack) + 100 * problem.rounding)
    return optima[
        np.array([*sorted(range(ties), key=oddness), *range(ties, len(optima.objective))], dtype=int)
    ]


def _without_nil_terms(problem: FitProblem, constants: np.ndarray) -> np.ndarray:
    """A term that only fits rounding errors is 0. Otherwise its exponent would seem to be known exactly."""
    for at in problem.formula.linear:
        trial = np.where(np.arange(len(constants)) == at, 0.0, constants)
        trial = np.clip(trial, *problem.limits)
        if np.sum(problem.residual(trial[None]) ** 2) <= 1e4 * problem.rounding:
            constants = trial
    return constants
