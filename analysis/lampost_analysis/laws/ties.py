"""Constants that give the same curve, as when two terms trade names, and which of them to report."""

import itertools
from collections.abc import Mapping

import numpy as np

from lampost_analysis.laws.solver import Optima, Problem

_LONGEST_TERM = 3  # in nonlinear constants


def mirrors(problem: Problem, constants: np.ndarray, wanted: Mapping[str, float]) -> np.ndarray:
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


def plainest_first(
    problem: Problem, optima: Optima, wanted: Mapping[str, float], slack: float = 1e-9
) -> Optima:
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


def without_nil_terms(problem: Problem, constants: np.ndarray) -> np.ndarray:
    """A term that only fits rounding errors is 0. Otherwise its exponent would seem to be known exactly."""
    for at in problem.formula.linear:
        trial = np.where(np.arange(len(constants)) == at, 0.0, constants)
        if np.sum(problem.residual(trial[None]) ** 2) <= 1e4 * problem.rounding:
            constants = trial
    return constants
