"""The kind `fit`: a formula with unknown constants, or several rivals."""

import ast
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from lampost.errors import InputError
from lampost_analysis.laws.estimate import Estimate
from lampost_analysis.laws.finding import Finding, Holdout, Rival
from lampost_analysis.laws.form import judge_form, with_curves_found
from lampost_analysis.laws.formula.identified import entangled, undetermined
from lampost_analysis.laws.formula.intervals import Refits, by_bootstrap, by_draws, by_drift
from lampost_analysis.laws.formula.objective import Fitter, leader
from lampost_analysis.laws.formula.search import polished, search
from lampost_analysis.laws.formula.solution import Candidate, Solution
from lampost_analysis.laws.formula.syntax import NAMED_NUMBERS
from lampost_analysis.laws.holdout import held_out, keeps_its_sign
from lampost_analysis.laws.noise import noise_scale
from lampost_analysis.laws.points import Points, evaluated
from lampost_analysis.laws.residuals import Misses
from lampost_analysis.laws.statement import StatedLaw

_WILD = "wild: far from the law that the other points follow"


@dataclass(frozen=True)
class _Attempt:
    fit: Candidate
    finding: Finding
    is_noisy: bool

    @property
    def rival(self) -> Rival:
        found, values = self.finding, self.fit.problem.values
        error = found.holdout.mean_relative_error if found.holdout else math.nan
        if found.holdout and not keeps_its_sign(values):
            error = found.holdout.rms_error / float(np.sqrt(np.mean(values**2)) or 1)
        return Rival(found.formula, found.objective, error, all(check.passed for check in found.checks))


def fit_formulas(law: StatedLaw, points: Points, group: dict, starts: np.ndarray | None = None) -> Finding:
    """Fit each formula, and finish the best. `starts` take the place of the search, for a single formula."""
    if law.objective not in (None, "squares") and (count := np.count_nonzero(points.value <= 0)):
        raise InputError(
            f"{law.response.key}: the objective {law.objective} takes logs, and {count} of the values of "
            f"{law.response.text} are not positive. Leave them out with `where`, or use objective squares."
        )
    most = max(len(formula.constants) for formula in law.formulas)
    if len(points) < most:
        one, several = (
            ("optimum inside the grid", "optima inside the grid") if law.goal else ("point", "points")
        )
        what = one if len(points) == 1 else several
        raise InputError(
            f"{law.response.key}: {len(points)} {what} cannot fix {most} constants. Add points, or fit fewer constants."
        )
    points, fits, weights = _fitted(
        law, points, Fitter(law.formulas, law.start, law.start | _expected(law, points), starts)
    )
    tested = held_out(law, points, most)
    attempts = _ranked([_attempt(law, fit, points, group, tested) for fit in fits], points, tested[0])
    finding = _finish(law, points, attempts[0])
    if len(attempts) > 1:
        finding.rivals = [each.rival for each in attempts]
    finding.left_out = list(points.left_out)
    weighted = [f"The points are weighted by {weights}."] * bool(weights)
    finding.notes = [*points.notes, *weighted, *finding.notes, *_unfitted_names(law, attempts[0])]
    if not finding.holdout and law.variables and most:
        finding.notes.append("A held-out test needs more points, at four values of a variable or more.")
    return finding


def _fitted(law: StatedLaw, points: Points, fitter: Fitter) -> tuple[Points, list[Candidate], str]:
    """The points that count, each formula's fit to them, and a few words on their weights."""
    objective, fits = law.objective, None
    if not objective and points.error is not None:  # the errors describe the noise; an optimum's are relative
        objective = "log_squares" if points.draws is not None and points.draws.min() > 0 else "squares"
    elif not objective:
        fits, wild = fitter.without_wild_points(points)
        points = points.without(wild, _WILD, [*law.variables, *sorted(law.response.names)])
        objective = fits[0].problem.objective

    def weighted(points: Points) -> tuple[list[Candidate], str]:
        scale, weights = None, ""
        if objective != "huber_log":
            scale, weights = noise_scale(points, law.variables, objective != "squares")
        return fitter.fit(points, objective, scale, fits) if weights or not fits else fits, weights

    found, weights = weighted(points)
    curves = points if law.run else with_curves_found(points, law.variables, _misses(leader(found)))
    if weights and curves is not points:  # the repeats say less than they seemed to
        found, weights = weighted(curves)
    return curves, found, weights


def _misses(fit: Candidate) -> Misses:
    return Misses(fit.noise, fit.slopes, fit.problem.target, fit.problem.scale)


def _attempt(
    law: StatedLaw, fit: Candidate, points: Points, group: dict, tested: tuple[np.ndarray, str]
) -> _Attempt:
    problem, formula = fit.problem, fit.problem.formula
    _refuse_a_pole(fit)
    fitted = problem.evaluate(fit.best[None])[0]
    table = points.table[law.variables].assign(**{".value": points.value, ".fitted": fitted})
    table[".residual"] = problem.target - problem.link(fitted)
    finding = Finding(law.name, law.kind, group, table, formula.text, float(fit.optima.objective[0]))
    flags, condition = tested
    if flags.any():
        smaller = polished(problem.take(~flags), fit.optima.constants[:2]).constants[:1]
        predicted = problem.evaluate(smaller)[0]
        table[".held_out"], table[".prediction"] = flags, predicted
        constants = dict(zip(formula.constants, smaller[0].tolist(), strict=True))
        finding.holdout = Holdout.of(condition, points.value[flags], predicted[flags], constants)
    is_noisy = judge_form(finding, points, formula.variables, _misses(fit))
    is_exact = (
        finding.objective <= 1e4 * problem.rounding and len(points) > len(fit.best) and points.error is None
    )
    is_noisy &= not is_exact
    finding.objective_name, finding.is_objective_chosen = problem.objective, is_noisy and not law.objective
    return _Attempt(fit, finding, is_noisy)


def _ranked(attempts: list[_Attempt], points: Points, tested: np.ndarray) -> list[_Attempt]:
    """By their error on the held-out points, but the simplest first of those that the data cannot tell from the best.

    A rival is told apart if its held-out error is larger than chance allows, or if its fit to noisy points is worse.
    """
    attempts = sorted(
        attempts, key=lambda each: (np.nan_to_num(each.rival.holdout_error), each.finding.objective)
    )
    first, held = attempts[0], len(np.unique(points.run[tested]))
    slack, spare = first.fit.problem.negligible, max(points.run.max() + 1 - len(first.fit.best), 1)

    def is_level(other: _Attempt) -> bool:
        fewer = max(len(first.fit.best) - len(other.fit.best), 1)
        worse = (other.finding.objective + slack) / (first.finding.objective + slack) - 1
        fits_as_well = worse * spare / fewer <= special.fdtri(fewer, spare, 0.95)
        if not held:
            return fits_as_well
        room = math.sqrt(special.fdtri(held, held, 0.95))
        predicts_as_well = other.rival.holdout_error <= room * first.rival.holdout_error + 1e-9
        return (
            predicts_as_well and (fits_as_well or not first.is_noisy) and other.rival.fits >= first.rival.fits
        )

    def size(each: _Attempt) -> tuple[int, int]:
        return len(each.fit.best), sum(1 for _ in ast.walk(each.fit.problem.formula.tree))

    simplest = min([first, *filter(is_level, attempts[1:])], key=size)
    if simplest is not first:
        simplest.finding.notes.append(
            f"The data cannot tell it from {first.finding.formula}, and it is simpler."
        )
    return [simplest, *(each for each in attempts if each is not simplest)]


def _unfitted_names(law: StatedLaw, attempt: _Attempt) -> list[str]:
    """A column called beta or E silently takes the place of a constant."""
    problem = attempt.fit.problem
    fixed = (
        [] if attempt.rival.fits else [name for name, each in problem.variables.items() if not np.ptp(each)]
    )
    return [
        f"{name} is a variable of the data, and is not fitted. To fit it, add constants: [{name}]."
        for name in dict.fromkeys([*problem.formula.given_powers, *fixed])
        if name not in law.by
    ]


def _expected(law: StatedLaw, points: Points) -> dict[str, float]:
    """The expectations that are plain numbers here. They choose among equal optima, and never move one."""
    known = {*points.table, *NAMED_NUMBERS}
    return {
        name: value
        for name, each in law.expect.items()
        if each.names <= known and math.isfinite(value := float(evaluated(each, points.table.head(1))[0]))
    }


def _refuse_a_pole(fit: Candidate) -> None:
    """One point at step 0 would force the exponent of B / step**b to the wrong sign, and the fit would pass."""
    problem = fit.problem
    for name, column in problem.variables.items():
        if column.all() or np.count_nonzero(column) <= len(fit.best) or name not in problem.formula.bases:
            continue
        rest = problem.take(column != 0)
        free = search(rest, fit.best[None])
        is_better = free.objective[0] < 0.8 * rest.total(rest.residual(fit.best[None]))[0]
        if is_better and not np.isfinite(problem.evaluate(free.constants[:1])).all():
            raise InputError(
                f"{problem.formula.key}: with the constants that the other points call for, "
                f"{problem.formula.text!r} is infinite at {name} = 0. Leave those points out with where: {name} > 0."
            )


def _refits(law: StatedLaw, points: Points, attempt: _Attempt) -> Refits:
    problem, best = attempt.fit.problem, attempt.fit.best
    if not law.bootstrap:
        return Refits(best[None])
    if not len(best):  # the law itself is certain, but a new run is not
        return Refits(np.empty((2, 0)), "no refit", np.ones(1))
    if points.draws is not None:
        return by_draws(problem, best, points.draws[: law.bootstrap])
    if not attempt.is_noisy:
        return by_drift(problem, best)
    return by_bootstrap(
        problem, best, points.run, law.bootstrap, points.error is not None and not problem.is_huber
    )


def _tidied(found: Estimate) -> Estimate:
    """A value that is a rounding error is 0, and an end to which refits ran off without bound is infinite."""
    if abs(found.value) < 1e-3 * found.uncertainty < 1e-12:
        return Estimate.between(0.0, found.lower, found.upper)
    size = max(abs(found.value), min(abs(found.lower), abs(found.upper)))
    ends = (end * math.inf if abs(end) > 1e9 * size > 0 else end for end in (found.lower, found.upper))
    return Estimate.between(found.value, *ends)


def _finish(law: StatedLaw, points: Points, attempt: _Attempt) -> Finding:
    problem, optima, finding = attempt.fit.problem, attempt.fit.optima, attempt.finding
    names, refits, best = problem.formula.constants, _refits(law, points, attempt), attempt.fit.best
    finding.intervals = refits.method if names else ""
    solution = Solution(problem, optima, points.run, refits, is_open=False)
    intervals = [*map(_tidied, solution.constants.values())]
    is_held = (best == problem.limits).any(axis=0)
    is_free = undetermined(solution, intervals) & ~is_held
    is_vague = is_free | (attempt.is_noisy & entangled(solution.slopes, intervals) & ~is_held)
    is_vague |= np.isinf([each.upper for each in intervals]) | (not optima.settled[0])
    for name, interval, free in zip(names, intervals, is_free, strict=True):
        finding.constants[name] = interval.unbounded() if free else interval
    finding.unidentified = [name for name, flag in zip(names, is_vague, strict=True) if flag]
    finding.at_bound = [name for name, flag in zip(names, is_held, strict=True) if flag]
    if not optima.settled[0]:
        finding.notes.append(
            "The fit did not converge: the objective keeps falling as constants run off, so none is identified."
        )
    elif finding.unidentified:
        finding.notes.append(
            f"The data cannot {'separate' if finding.unidentified[1:] else 'fix'} {', '.join(finding.unidentified)}. "
            "Drop a constant, or add runs in which the variables change independently and over a wider range."
        )
    elif refits.unsettled > 0.025:
        finding.notes.append(
            f"{refits.unsettled:.0%} of the refits did not converge, so the intervals may be too narrow."
        )
    finding.solution = replace(solution, is_open=bool(is_free.any()))
    finding.curve = finding.solution.band
    return finding
