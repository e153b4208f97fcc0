"""The kind `series`: value = limit + c1 / size^power + c2 / size^(power + 1) + ..."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from lampost.errors import InputError
from lampost_analysis.laws.estimate import DECISIVE, Estimate
from lampost_analysis.laws.finding import Finding, Holdout
from lampost_analysis.laws.form import judge_form
from lampost_analysis.laws.holdout import held_out
from lampost_analysis.laws.noise import noise_scale
from lampost_analysis.laws.points import Points, evaluated
from lampost_analysis.laws.residuals import Misses
from lampost_analysis.laws.series.exact import expand_exact
from lampost_analysis.laws.series.noisy import expand_noisy, free_orders, is_noise_free, resampled
from lampost_analysis.laws.series.terms import POWERS, FittedSeries, Sequence, SeriesTerms
from lampost_analysis.laws.statement import StatedLaw
from lampost_analysis.verdicts import Check

_APPROACHES = "the values approach a limit"
_AS_A_POWER = "the leading power of 1/size is above 0"


def fit_series(law: StatedLaw, points: Points, group: dict) -> Finding:
    """Noise-free values are extrapolated. Noisy ones get the terms that they show."""
    name = law.variables[0]
    points = points[np.argsort(points.column(name), kind="stable")]
    size = _sizes(law, points)
    known = evaluated(law.limit, points.table).astype(float) if law.limit else np.zeros(len(size))
    value, (scale, weights) = points.value - known, noise_scale(points, [name], on_logs=False)
    sequence = Sequence(size, value, scale, points.error is not None, law.limit is None)
    expected = law.expect.get("power")
    wanted = float(evaluated(expected, points.table)[0]) if expected else 0.0
    drift, notes = _drift(points, is_removed=bool(np.ptp(known)))

    # A drift would pass for noise, and only values that are exact to rounding have a stated precision.
    is_exact = points.noise is False or (not points.noise and bool(law.precision or drift.any()))
    free = None if is_exact else free_orders(sequence)
    is_noisy = free is not None and bool(points.noise or not is_noise_free(sequence, free[1]))
    if free and is_noisy:
        series = expand_noisy(sequence, free, law.power, wanted)
        if law.bootstrap and (points.run.max() + 1 < len(points) or len(points) >= 30):
            series = resampled(series, sequence, free[1], points.run, law.bootstrap)
    else:
        rounding = law.precision or _rounding(law, points)
        series = expand_exact(
            size, value, rounding, drift, has_limit=law.limit is None, stated=law.power, expected=wanted
        )
    series = _widened(series, size, drift)

    columns = series.terms.columns(size)[0]
    parts = columns * [each.value for each in series.coefficients]
    fitted, used = parts.sum(axis=1), (size >= series.span[0]) & (size <= series.span[1])
    table = points.table[[name]].assign(
        **{".value": points.value, ".fitted": known + fitted, ".residual": value - fitted, ".used": used}
    )
    table[".limit"] = known + parts[:, 0]
    table[".leading"] = parts[:, 1 : 2 + bool(series.terms.logs)].sum(axis=1)
    formula = f"{law.response.text} ~ limit + {series.terms.text(name)}"
    finding = Finding(
        law.name, law.kind, group, table, formula, float(np.sum(((value - fitted) / scale)[used] ** 2))
    )
    finding.intervals = series.intervals if law.bootstrap else ""
    weighted = [f"The points are weighted by {weights}."] * bool(weights)
    finding.notes, finding.left_out = [*points.notes, *weighted, *notes, *series.notes], [*points.left_out]
    finding.constants = {"limit": series.coefficients[0].shifted(known[-1]), "power": series.power}
    finding.constants |= dict(zip(series.terms.names[1:], series.coefficients[1:], strict=True))
    finding.curve = lambda at: (
        np.array([[*series.at(x).to_dict().values()] for x in at[name]]).T
        + _limit_at(law, at[name], size, known)
    )
    if is_noisy:
        spare = max(len(size) - len(columns.T) + (law.limit is not None), 1)
        finding.noise = float(special.stdtrit(spare, 0.975) * np.sqrt(finding.objective / spare) * scale[-1])
    columns = columns[:, int(law.limit is not None) :] / scale[:, None]
    _test_on_the_largest(law, points, finding, columns, value / scale, scale)

    growth = None if law.power or drift.any() else _growth(sequence)
    if growth:
        finding.constants["power"] = growth
    is_assumed = series.terms.power in (law.power, wanted) or (is_noisy and series.terms.power % 1 == 0)
    if growth or not (is_assumed or series.power.lower > POWERS[0]):
        _without_a_limit(finding, is_refuted=bool(growth))
    elif is_noisy:
        misses = Misses((fitted - value) / scale, columns, value, scale)
        judge_form(finding, replace(points, noise=True), [name], misses)
        # A series takes as many terms as it has room for, so having no points to spare leaves nothing open.
        finding.checks = [check for check in finding.checks if not (check.passed and check.needs)]
    else:
        power = series.power
        finding.checks.append(
            Check(_APPROACHES, 0, power.value, power.uncertainty, power.upper > 0, _AS_A_POWER)
        )
    _judge_power(law, series, law.power or wanted, finding)
    return finding


def _limit_at(law: StatedLaw, at: np.ndarray, size: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A given limit that changes with the size is unknown past the data, unless it is a formula in the size."""
    name = law.variables[0]
    if law.limit and (limit := law.definitions.in_terms_of(law.limit, [name])).names - {"pi"} <= {name}:
        return evaluated(limit, pd.DataFrame({name: at}))
    outside = np.nan if np.ptp(known) else known[0]
    return np.interp(np.log(at), np.log(size), known, outside, outside)


def _sizes(law: StatedLaw, points: Points) -> np.ndarray:
    name, fewest = law.variables[0], 4 - (law.limit is not None)
    size = points.column(name)
    if min([size.min(), *(each[name] for each in law.predict)]) <= 0:
        raise InputError(
            f"size: {name} must be positive. Leave other points out with `where`, and of `predict`."
        )
    if (count := len(np.unique(size))) < fewest:
        raise InputError(f"a series needs {fewest} values of {name} or more, and has {count}. Add sizes.")
    if points.noise is False and any(np.ptp(points.value[size == each]) for each in np.unique(size)):
        for other in (each for each in points.inputs if points.table.groupby(name)[each].nunique().max() > 1):
            raise InputError(
                f"a series follows one curve, but {other} varies too. Add by: {other}, or fix it with `where`."
            )
    return size


def _rounding(law: StatedLaw, points: Points) -> float:
    """50 units in the last place of the values, as they were stored."""
    kinds = [points.table[name].dtype for name in law.response.names if name in points.table]
    unit = np.finfo(np.float32 if any(kind == np.float32 for kind in kinds) else float).eps
    return max(50 * float(unit) * float(np.median(np.abs(points.value))), 1e-100)


def _drift(points: Points, is_removed: bool) -> tuple[np.ndarray, list[str]]:
    """How far each value may have moved because a ratio, meant to be fixed, drifts once sizes are rounded.

    The values are taken to move in proportion to the ratio, unless a limit for each size has removed that.
    """
    total, notes = np.zeros(len(points)), []
    for name in (each for each in points.table if f"{each}_realised" in points.table):
        asked, realised = np.unique(points.column(name)), points.column(f"{name}_realised")
        finite = realised[np.isfinite(realised)]
        if len(asked) == 1 and finite.size and np.ptp(finite) > 1e-12 * abs(asked[0]) > 0:
            share = np.nan_to_num(np.abs(realised / asked[0] - 1), posinf=0)
            total += share * np.abs(points.value) * (not is_removed)
            remedy = (
                "The limit given for each size removes its leading effect."
                if is_removed
                else "That is an error of order 1/size itself, and the intervals allow for it. For a sharp "
                "result, give `limit` at the realised ratios, or choose sizes that need no rounding."
            )
            notes.append(f"Rounded sizes make {name} drift by up to {100 * share.max():.2g}%. {remedy}")
    return total, notes


def _widened(series: FittedSeries, size: np.ndarray, drift: np.ndarray) -> FittedSeries:
    """Rounded sizes can feign any term."""
    if not drift.any():
        return series
    feigned = (drift[:, None] / np.abs(series.terms.columns(size)[0])).max(axis=0)
    coefficients = [
        Estimate.between(each.value, each.lower - by, each.upper + by)
        for each, by in zip(series.coefficients, feigned, strict=True)
    ]
    return replace(series, coefficients=coefficients)


def _growth(sequence: Sequence) -> Estimate | None:
    """The one power that fits best, if it is clearly not that of a decay, over all sizes and over the larger ones."""
    larger = sequence.above(sequence.size[-max(len(sequence.size) // 2, 3 + sequence.has_limit)])
    for each, most, level in ((sequence, POWERS[0], 0.998), (larger, 5 * POWERS[0], 0.95)):
        power = each.free(SeriesTerms(1.0), -4.01, POWERS[1]).power_interval(level)
        if power.upper > most:
            return None
    return power


def _without_a_limit(finding: Finding, is_refuted: bool) -> None:
    finding.unidentified = [name for name in finding.constants if name != "power"]
    for name in finding.unidentified:
        finding.constants[name] = finding.constants[name].unbounded()
    if is_refuted:
        finding.notes.append("The form does not fit: over these sizes the values approach no limit.")
        finding.checks.append(Check(_APPROACHES, 0, finding.constants["power"].value, 0, False, _AS_A_POWER))
    else:
        finding.notes.append("These sizes do not show that the values approach a limit. Add larger ones.")
        finding.checks.append(Check.undecided(_APPROACHES, "larger sizes or less noise, to show a limit"))


def _judge_power(law: StatedLaw, series: FittedSeries, claimed: float, finding: Finding) -> None:
    """What the interval of the power cannot say of a `claimed` one: that there is a log, or no power at all."""
    name, terms = law.variables[0], series.terms
    distance = np.abs(np.array(series.local_powers) - claimed)
    flaw = ""
    if terms.logs:
        finding.notes.append(f"The leading term is {replace(terms, count=1).text(name)}, and no pure power.")
        flaw = "" if "c1_log" in law.expect else "the leading term holds a log"
    elif terms.power % 1:
        finding.notes.append("The leading power is not a whole number.")
    if law.power and not series.power.covers(law.power):
        flaw = f"the limit and the terms assume that power, and the values show {series.power}"
    elif series.power.uncertainty > DECISIVE < distance.min(initial=np.inf) < np.inf:
        flaw = "the power moves away from it as the sizes grow" * bool(np.diff(distance).min() > -1e-3)
    if claimed and flaw:
        claim = f"the correction falls as the power {claimed:g} of 1/size"
        finding.checks.append(
            Check(claim, claimed, series.power.value, series.power.uncertainty, False, flaw)
        )
        finding.notes.append(f"The correction does not fall as {name}^-{claimed:g}: {flaw}.")


def _test_on_the_largest(
    law: StatedLaw,
    points: Points,
    finding: Finding,
    columns: np.ndarray,
    weighted: np.ndarray,
    scale: np.ndarray,
) -> None:
    flags, condition = held_out(law, points, 3)
    if not flags.any():
        return
    columns = columns[:, : len(np.unique(points.column(law.variables[0])[~flags]))]
    columns = columns / np.linalg.norm(columns[~flags], axis=0)
    miss = (columns @ np.linalg.lstsq(columns[~flags], weighted[~flags])[0] - weighted) * scale
    predicted = points.value + miss
    finding.points[".held_out"], finding.points[".prediction"] = flags, predicted
    finding.holdout = Holdout.of(condition, points.value[flags], predicted[flags], {})
