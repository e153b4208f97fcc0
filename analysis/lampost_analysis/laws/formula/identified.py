"""Which constants the data leave open."""

import numpy as np

from lampost_analysis.laws.estimate import Estimate
from lampost_analysis.laws.formula.derivatives import Evaluator
from lampost_analysis.laws.formula.linear import lengths, leverage
from lampost_analysis.laws.formula.solution import Solution

_SINGULAR, _ENTANGLED = 1e8, 30  # times less well known than if the other constants were given


def _inflation(jacobian: np.ndarray) -> np.ndarray:
    """How many times less well each constant is known than if the others were given."""
    return np.sqrt(leverage(jacobian, np.diag(lengths(jacobian)), 1e-15))


def undetermined(solution: Solution, intervals: list[Estimate]) -> np.ndarray:
    """Flags for the constants in a null direction of the Jacobian, or that an equally good optimum moves.

    An optimum that only renames the terms is no rival. It is told apart by shuffling the variables against
    each other: runs that all have D = 20 N cannot tell A/N**a from B/D**b, yet other runs would.
    """
    problem, optima, runs = solution.problem, solution.optima, solution.runs
    if not len(best := solution.best):
        return np.zeros(0, dtype=bool)
    # Where a valley of equal optima ends, as in a power near 0, one of its constants may seem fixed.
    ties = optima.constants[optima.objective <= optima.objective[0] * (1 + 1e-6)]
    flags = _inflation(solution.slopes) > _SINGULAR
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
