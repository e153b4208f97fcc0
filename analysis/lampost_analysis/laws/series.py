"""The kind `series`: value = limit + c1 / size^power + c2 / size^(power + 1) + ..."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from scipy import special

from lampost.errors import InputError
from lampost_analysis.fits._estimate import DECISIVE, Estimate
from lampost_analysis.fits._extrapolate import Sequence, fit_series
from lampost_analysis.fits._finite_size import fit_finite_size
from lampost_analysis.laws.finding import Finding, Holdout, Interval
from lampost_analysis.laws.form import FORM, judge_form
from lampost_analysis.laws.formula import Formula
from lampost_analysis.laws.held_out import held_out
from lampost_analysis.laws.ladder import Ladder, Profile, design
from lampost_analysis.laws.points import Points, evaluated
from lampost_analysis.laws.refits import by_bootstrap
from lampost_analysis.laws.solver import Problem
from lampost_analysis.laws.statement import MOST_TERMS, Law
from lampost_analysis.laws.weights import noise_scale
from lampost_analysis.verdicts import Check

_SIGNIFICANT = 0.01
POWERS = (0.02, 8.0)


@dataclass(frozen=True)
class _Series:
    """`coefficients` are the limit and then the terms. `at(size)` is the series there."""

    power: Interval
    powers: np.ndarray
    coefficients: list[Interval]
    at: Callable[[float], Interval]
    intervals: str
    notes: list[str]
    smallest: float = 0.0


def fit_corrections(law: Law, points: Points, group: dict) -> Finding:
    """Noise-free values are extrapolated as `fit_finite_size` does. Noisy ones get the terms that they show."""
    name = law.variables[0]
    points = points[np.argsort(points.column(name), kind="stable")]
    size = _sizes(law, points)
    known = evaluated(law.limit, points.table).astype(float) if law.limit else np.zeros(len(size))
    value, (scale, weights) = points.value - known, noise_scale(points, [name], on_logs=False)
    ladder = Ladder(size, value, scale, points.error is not None, law.limit is None)
    free = None if points.noise is False else _free_orders(ladder)
    is_noisy = free is not None and bool(points.noise or not _is_noise_free(ladder, free[1], value / scale))
    if free and is_noisy:
        series = _noisy(law, points, ladder, free, value, scale)
    else:
        series = _noise_free(law, points, known)

    columns = size[:, None] ** -np.r_[0, series.powers]
    fitted = columns @ [each.value for each in series.coefficients]
    table = points.table[[name]].assign(
        **{".value": points.value, ".fitted": known + fitted, ".residual": value - fitted}
    )
    used = size >= series.smallest
    table[".used"], table[".limit"] = used, known + series.coefficients[0].value
    objective = float(np.sum(((value - fitted) / scale)[used] ** 2))
    finding = Finding(law.name, law.kind, group, table, _text(law, series.powers), objective)
    finding.intervals = series.intervals if law.bootstrap else ""
    finding.notes = [f"The points are weighted by {weights}."] * bool(weights) + series.notes
    finding.constants = {"limit": _shifted(series.coefficients[0], known[-1]), "power": series.power}
    finding.constants |= {f"c{order}": each for order, each in enumerate(series.coefficients[1:], 1)}
    finding.curve = lambda at: np.array([[*vars(_shifted(series.at(x), known[-1])).values()] for x in at[name]]).T
    finding.predictions = [(at, _shifted(series.at(at[name]), known[-1])) for at in law.predict]
    columns = columns[:, int(law.limit is not None) :] / scale[:, None]
    _test_on_the_largest(law, points, finding, columns, value / scale, scale)

    if growth := _growth(size, value, scale, law.limit is None):
        finding.constants["power"] = growth
    if growth or not series.power.lower > (POWERS[0] if is_noisy else 0):
        _without_a_limit(finding, is_refuted=bool(growth))
    elif is_noisy:
        judge_form(finding, replace(points, noise=True), [name], (fitted - value) / scale, columns, value, scale)
    else:
        finding.checks.append(Check(FORM, 0, 0, 0, True, "the values approach a limit as a power of the size"))
    return finding


def _sizes(law: Law, points: Points) -> np.ndarray:
    name, fewest = law.variables[0], 4 - (law.limit is not None)
    size = points.column(name)
    if size.min() <= 0:
        raise InputError(f"size: {name} must be positive. Leave the other points out with `where`.")
    if (count := len(np.unique(size))) < fewest:
        raise InputError(f"a series needs {fewest} values of {name} or more, and has {count}. Add sizes.")
    if points.noise is False:
        for other in (each for each in points.inputs if points.table.groupby(name)[each].nunique().max() > 1):
            if np.ptp(points.value[size == np.median(size)] if count % 2 else points.value[size == size[0]]) > 0:
                raise InputError(
                    f"a series follows one curve, but {other} varies too. Add by: {other}, or fix it with `where`."
                )
    return size


def _shifted(interval: Interval, by: float) -> Interval:
    return Interval(*(float(each + by) for each in vars(interval).values()))


def _text(law: Law, powers: np.ndarray) -> str:
    terms = (
        f"c{order} / {law.variables[0]}{'' if power == 1 else f'**{power:.6g}'}" for order, power in enumerate(powers, 1)
    )
    return f"{law.response.text} ~ limit + {' + '.join(terms)}"


def _growth(size: np.ndarray, value: np.ndarray, scale: np.ndarray, has_limit: bool) -> Interval | None:
    """The one power that fits best, if it is clearly not that of a decay, over all sizes and over the larger ones."""
    larger = size >= np.unique(size)[-max(len(np.unique(size)) // 2, 3 + has_limit)]
    for rows in (slice(None), larger):
        profile = Ladder(size[rows], value[rows], scale[rows], False, has_limit).free(-4.01, POWERS[1], 1.0, 1)
        if profile.power_interval().upper > (POWERS[0] if rows is not larger else 5 * POWERS[0]):
            return None
    return profile.power_interval()


def _without_a_limit(finding: Finding, is_refuted: bool) -> None:
    finding.unidentified = [name for name in finding.constants if name != "power"]
    for name in finding.unidentified:
        finding.constants[name] = Interval(finding.constants[name].value, -math.inf, math.inf)
    if is_refuted:
        finding.notes.append("The form does not fit: over these sizes the values approach no limit.")
        finding.checks.append(Check(FORM, 0, 1, 0, False, "the values approach a limit as a power of the size"))
    else:
        finding.notes.append("These sizes do not show that the values approach a limit. Add larger ones.")
        finding.checks.append(Check.undecided(FORM, "larger sizes or less noise, to show a limit"))


def _test_on_the_largest(
    law: Law, points: Points, finding: Finding, columns: np.ndarray, weighted: np.ndarray, scale: np.ndarray
) -> None:
    flags, condition = held_out(law, points, 3)
    if not flags.any():
        return
    columns = columns[:, : len(np.unique(points.column(law.variables[0])[~flags]))]
    columns = columns / np.linalg.norm(columns[~flags], axis=0)
    miss = (columns @ np.linalg.lstsq(columns[~flags], weighted[~flags])[0] - weighted) * scale
    finding.points[".held_out_prediction"] = predicted = np.where(flags, points.value + miss, np.nan)
    finding.holdout = Holdout.of(condition, points.value[flags], predicted[flags], {})


def _orders(fit: Callable[[int, Profile | None], Profile], most: int) -> tuple[Profile, Profile]:
    """The fit with the terms that the data show, and the one with a term more, which holds the truncation error."""
    shown = fit(1, None)
    for terms in range(2, min(most, MOST_TERMS) + 1):
        longer = fit(terms, shown)
        gain = (shown.squares.min() - longer.squares.min()) / max(longer.variance, 1e-300)
        if gain < special.stdtrit(longer.freedom, 1 - _SIGNIFICANT / 2) ** 2 or terms == min(most, MOST_TERMS):
            return shown, longer
        shown = longer
    return shown, shown


def _free_orders(ladder: Ladder) -> tuple[Profile, Profile]:
    def fit(terms: int, last: Profile | None) -> Profile:
        if last is None:
            return ladder.free(*POWERS, 1.0, 1)
        # A power lower by one fits too, with c1 = 0, so the search stays near the last answer.
        near = last.power_interval()
        return ladder.free(max(near.lower - 0.45, near.lower / 2, POWERS[0]), near.upper + 0.45, 1.0, terms)

    return _orders(fit, ladder.most_terms(is_free=True))


def _is_noise_free(ladder: Ladder, longer: Profile, weighted: np.ndarray) -> bool:
    """Whether ever more terms leave next to nothing."""
    if len(ladder.size) < ladder.count and np.sqrt(longer.variance) > 1e-12 * np.abs(weighted).max():
        return False
    power, terms = longer.powers[0], min(max(len(ladder.size) - 3, 1), MOST_TERMS + 1)
    longest = [ladder.free(0.7 * power, 1.3 * power, step, terms) for step in {1.0, min(power, 1.0)}]
    floor, spread = np.sqrt(min(each.variance for each in (longer, *longest))), weighted.std()
    return floor <= 1e-10 * spread or floor < min(1e-5 * spread, 0.01 * np.sqrt(ladder.free(*POWERS, 1.0, 1).variance))


def _noisy(
    law: Law, points: Points, ladder: Ladder, free: tuple[Profile, Profile], value: np.ndarray, scale: np.ndarray
) -> _Series:
    shown, profile = free
    power, notes = profile.power_interval(), []
    plausible = profile.power_interval(0.998)
    whole = 1.0 if plausible.covers(1) else max(float(round(power.value)), 1.0)
    # A free power must earn its place: it is kept if it beats a further term, or no whole number is plausible.
    rival = ladder.fixed(whole, 1.0, min(shown.terms + 1, ladder.most_terms(is_free=False)))
    lead = (rival.squares[0] - shown.squares.min()) / max(profile.variance, 1e-300)
    if plausible.covers(whole) and lead < special.stdtrit(profile.freedom, 0.99) ** 2:
        profile = _orders(lambda terms, _: ladder.fixed(whole, 1.0, terms), ladder.most_terms(is_free=False))[1]
        if power.upper - power.lower > 2 * DECISIVE:
            notes.append(f"The data barely fix the power, and the limit and the terms assume that it is {whole:g}.")
        power = Interval(power.value, min(power.lower, power.value), max(power.upper, power.value))
        if power.lower <= POWERS[0]:
            power = replace(power, lower=POWERS[0] * (1 + 1e-9))
    else:
        notes.append("The leading power is not a whole number, so it is fitted too.")
    coefficients = [profile.interval(row) for row in np.eye(profile.terms + 1)]
    series = _Series(power, profile.powers, coefficients, profile.at, "", notes)
    if law.bootstrap and (points.run.max() + 1 < len(points) or len(points) >= 30):
        return _resampled(law, points, series, len(profile.power) > 1, value, scale)
    return replace(series, intervals="the likelihood, with one term more than the data show")


def _resampled(law: Law, points: Points, series: _Series, is_free: bool, value: np.ndarray, scale: np.ndarray) -> _Series:
    """Where there are runs enough, or curves, the series is bootstrapped as any formula is."""
    powers = [f"(power + {order})" if is_free else f"{power}" for order, power in enumerate(series.powers)]
    terms = ["limit"] * (law.limit is None) + [f"c{order} * x**-{power}" for order, power in enumerate(powers, 1)]
    formula = Formula(f"y ~ {' + '.join(terms)}", "series", ["x", "y"])
    names = ["limit", *(f"c{order}" for order in range(1, len(powers) + 1))]
    found = dict(zip(names, series.coefficients, strict=True)) | {"power": series.power}
    problem = Problem(formula, {"x": points.column(law.variables[0])}, value, scale, "squares")
    best = np.array([found[name].value for name in formula.constants])
    refits = by_bootstrap(problem, best, points.run, law.bootstrap, points.error is not None)
    found |= {name: refits.interval(refits.constants[:, at], at) for at, name in enumerate(formula.constants)}

    def at(size: float) -> Interval:
        there = replace(problem, variables={"x": np.array([size])}, values=np.zeros(1))
        return refits.interval(there.evaluate(refits.constants)[:, 0])

    intervals = f"{refits.method}, with one term more than the data show"
    return replace(series, power=found["power"], coefficients=[found[name] for name in names], at=at, intervals=intervals)


def _noise_free(law: Law, points: Points, known: np.ndarray) -> _Series:
    ratios = [name for name in points.table if f"{name}_realised" in points.table]
    coords = {each: ("point", points.column(each)) for name in ratios for each in (name, f"{name}_realised")}
    values = xr.DataArray(points.value, coords, "point")
    limit = None if law.limit is None else known if np.ptp(known) else known[0]
    fit = fit_finite_size(values, points.column(law.variables[0]), limit=limit)
    sequence, notes = fit._sequence, [note for note in fit.notes if "Rounded" in note or "rounding" in note]
    power, step = _sharpened(sequence, fit.exponent)
    simple = [each for unit in (1, 2) if (each := round(power.value * unit) / unit) > 0 and power.covers(each)]
    if simple:
        candidates, step = simple[:1], min(simple[0], 1.0) if simple[0] % 1 == 0 else 0.5
    else:
        candidates = [max(power.value + side * min(power.uncertainty, 1), POWERS[0]) for side in (0, -1, 1)]
    if not simple or simple[0] % 1:
        notes.append("The leading power is not a whole number.")
    series, *others = (fit_series(sequence, each, step) for each in candidates)
    coefficients = []
    for order, each in enumerate([series.limit, *series.terms]):
        moved = [abs([other.limit, *other.terms][order].value - each.value) for other in others if order <= len(other.terms)]
        # Rounded sizes can feign any term.
        feigned = (fit._drift * sequence.size ** series.powers[order - 1]).max() if order else fit._drift.max()
        coefficients.append(Interval.around(each.value, each.uncertainty + max(moved, default=0) + feigned))
    origin = fit._origin if law.limit is None else 0.0
    coefficients[0] = _shifted(coefficients[0], origin) if law.limit is None else Interval(0.0, 0.0, 0.0)

    def at(size: float) -> Interval:
        weights = design(np.array([size]), series.powers[:1], step, len(series.powers))[0, 0]
        return Interval(*(weights @ [[*vars(each).values()] for each in coefficients]).tolist())

    intervals = "the drift as sizes are dropped and terms are added"
    exponent = Interval.around(power.value, power.uncertainty)
    return _Series(exponent, series.powers, coefficients, at, intervals, notes, series.smallest)


def _sharpened(sequence: Sequence, power: Estimate) -> tuple[Estimate, float]:
    """The leading power once the later terms are fitted too, and the step between powers that settles best."""
    best = power, 1.0
    reach = min(2 * power.uncertainty, 0.45, power.value / 3)
    if not reach > 0:
        return best
    ladder = Ladder(sequence.size, sequence.value, np.ones(len(sequence.size)), False, sequence.has_limit)
    orders = range(1, min(len(ladder.size) - sequence.has_limit - 1, MOST_TERMS + 1) + 1)
    for is_multiple in (False, True) if power.value < 0.95 else (False,):
        found = [power.value]
        for terms in orders:
            for _ in range(1 + 2 * is_multiple):
                step = found[-1] if is_multiple else 1.0
                found[-1] = float(ladder.free(power.value - reach, power.value + reach, step, terms).powers[0])
            found.append(found[-1])
        for before, value, after in zip(found, found[1:], found[2:-1], strict=False):
            uncertainty = 2 * max(abs(value - before), abs(after - value)) + 1e-8
            if uncertainty < best[0].uncertainty and abs(value - power.value) < 0.99 * reach:
                best = Estimate(value, uncertainty), value if is_multiple else 1.0
    return best
