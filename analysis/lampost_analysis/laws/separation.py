"""Which constants the data cannot separate."""

import numpy as np

from lampost_analysis.laws.derivatives import Evaluator
from lampost_analysis.laws.finding import Interval
from lampost_analysis.laws.refits import lengths
from lampost_analysis.laws.solver import Optima, Problem

_SINGULAR = 1e8
_ENTANGLED = 30


def inflation(jacobian: np.ndarray) -> np.ndarray:
    """How many times less well each constant is known than if the others were given."""
    scaled = jacobian / lengths(jacobian)
    _, singular, right = np.linalg.svd(scaled, full_matrices=False)
    return np.linalg.norm(right / np.maximum(singular, 1e-15)[:, None], axis=0)


def undetermined(problem: Problem, optima: Optima, intervals: list[Interval], runs: int) -> np.ndarray:
    """Flags for the constants in a null direction of the Jacobian, or that an equally good optimum moves.

    An optimum that only renames the terms is no rival. It is told apart by shuffling the variables against
    each other: runs that all have D = 20 N cannot tell A/N**a from B/D**b, yet other runs would.
    """
    best = optima.constants[0]
    # Where a valley of equal optima ends, as in a power near 0, one of its constants may seem fixed.
    ties = optima.constants[optima.objective <= optima.objective[0] * (1 + 1e-6)]
    flags = inflation(problem.linearised(best)[1]) > _SINGULAR
    for tie in ties if flags.any() else ():
        loose = inflation(problem.linearised(tie)[1]) > _SINGULAR
        flags |= loose & ~np.isclose(tie, best, rtol=1e-3, atol=0)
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


def entangled(jacobian: np.ndarray, intervals: list[Interval]) -> np.ndarray:
    """Flags for the constants that trade off against others so freely that not even their size is known."""
    ends = np.array([[each.lower, each.upper] for each in intervals])
    is_vague = (ends[:, 0] * np.sign(ends[:, 1]) < 0) | (
        np.abs(ends).max(axis=1) > 1e3 * np.abs(ends).min(axis=1)
    )
    sizes = np.abs([each.value for each in intervals])
    return is_vague & ((inflation(jacobian) > _ENTANGLED) | (np.abs(ends).max(axis=1) > 1e9 * sizes))
