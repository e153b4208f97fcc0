"""The test of a law's form: whether what it leaves could be noise."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from lampost_analysis.laws.finding import Finding, percent
from lampost_analysis.laws.formula.linear import directions
from lampost_analysis.laws.formula.syntax import GROUP
from lampost_analysis.laws.holdout import keeps_its_sign
from lampost_analysis.laws.noise import NoiseModels
from lampost_analysis.laws.points import Points
from lampost_analysis.laws.residuals import Misses, Trend, find_trend, shared_noise
from lampost_analysis.runs import codes
from lampost_analysis.verdicts import FALSE_ALARM, Check

FORM = "the form fits"
# No formula fits real runs exactly, and enough runs show any flaw. A trend within both bounds is only noted.
_MOST_TREND = 2.0  # of the scatter
_MOST_SHARE = 0.07  # of the values' spread
# Without noise, a law of large sizes still leaves its corrections.
_MOST_RESIDUAL = 0.02  # of the values' spread
_MOST_EXCESS = 1.5  # of the scatter over the standard errors
_MOST_LEVELS = 20
_FEWEST_CURVES = 5  # for residuals to tell their noise from a misfit


def _varying(points: Points, names: list[str]) -> dict[str, np.ndarray]:
    return {name: column for name in names if np.ptp(column := points.column(name)) > 0}


def _other_inputs(points: Points, used: list[str]) -> dict[str, np.ndarray]:
    """The varying columns that the law leaves out, but for those of a table that look like further results."""
    found = {}
    for name in points.inputs:
        if name in used or (levels := points.table[name].nunique()) < 2:
            continue
        column = points.column(name)
        if not np.isfinite(column).all():
            if levels <= min(_MOST_LEVELS, len(points) // 3):
                found[name] = pd.factorize(points.table[name], use_na_sentinel=False)[0].astype(float)
        elif points.is_cube or levels <= len(points) // 3 or not _is_like(column, points.value):
            found[name] = column
    return found


def _is_like(column: np.ndarray, value: np.ndarray) -> bool:
    """A second loss shares the first one's noise, which is no fault of the law."""
    return bool(abs(pd.DataFrame({"a": column, "b": value}).corr("spearman").iloc[0, 1]) > 0.9)


def with_curves_found(points: Points, used: list[str], misses: Misses) -> Points:
    """The points, as runs along one variable if they seemed independent and their residuals say otherwise."""
    variables = _varying(points, used)
    if points.run.max() + 1 < len(points) or points.error is not None or points.noise is False:
        return points
    others, options = [*_other_inputs(points, used)], []
    for name in (name for name in variables if name != GROUP):
        rest = [each for each in variables if each != name]
        for marks in (rest, *([each] for each in others)):
            run = codes(points.table, marks := [*marks, *points.repeats])
            is_long = 3 * (runs := run.max() + 1) <= len(points) and (runs >= _FEWEST_CURVES or not marks)
            if is_long and (not marks or codes(points.table, [*marks, name]).max() >= 2 * runs):
                options.append((run, name, marks))
    candidates = [(run, variables[name]) for run, name, _ in options]
    if not options or (at := shared_noise(misses, [*variables.values()], candidates)) is None:
        return points
    (run, name, marks), residual = options[at], misses.residual
    # Without any noise, neighbours are alike too. Curves that are merely shifted have no bend of their own.
    bends = residual - pd.Series(residual).groupby(run).transform("mean").to_numpy()
    alone = find_trend(misses._replace(values=points.value, scale=np.ones(len(run))), [variables], points.run)
    if alone.floor < 0.01 * alone.total and bends.std() > 0.1 * residual.std() and not points.noise:
        return points
    rows = f"Rows with the same {', '.join(marks)}" if marks else "All rows"
    note = (
        f"{rows} share their noise, so they are taken as one run along {name}. If they are not, give `run`."
    )
    return replace(points, run=run, notes=(*points.notes, note))


def trend_of(points: Points, used: list[str], misses: Misses) -> Trend:
    """The trend in a fit's residuals, along the law's variables or a cube's other axes.

    A table's other columns may be anything, so one of them is only named, as the trend's `aside`.
    """
    variables = _varying(points, used)
    others = [{name: column} for name, column in _other_inputs(points, used).items()]
    trend = find_trend(misses, [variables, *others * points.is_cube], points.run)
    if others and not points.is_cube:
        aside = find_trend(misses, [{}, *others], points.run)
        if aside.along and aside.trend > max(1.2 * trend.trend, aside.scatter / 2):
            return replace(trend, aside=aside.along[0])
    return trend


def judge_form(finding: Finding, points: Points, used: list[str], misses: Misses) -> bool:
    """Add the check of the form to the finding, with a note on any trend. Returns whether the values are noisy."""
    (residual, jacobian, values, scale), trend = misses, trend_of(points, used, misses)
    is_noisy = not trend.is_noise_free if points.noise is None else points.noise
    own = directions(jacobian)[0]
    spare = len(residual) - jacobian.shape[1]
    if is_noisy and trend.along and (scale == 1).all() and points.run.max() + 1 == len(residual):
        # Noise that grows with the values lets a few points pass for a trend.
        models = NoiseModels.given(residual, own, [finding.points[".fitted"].to_numpy()], scale)
        if (shape := models.shapes[models.chances.argmax()]).std():
            trend = trend_of(points, used, Misses(residual / shape, jacobian / shape[:, None], values, shape))
    is_noisy |= not spare and points.noise is None  # any curve passes through so few
    if spare < (3 if is_noisy and own.size else 1):
        finding.checks.append(
            Check.undecided(FORM, "more points than the formula has constants, to test its form")
        )
        return is_noisy
    size, most, rule, found = _misfit(finding, points, trend, residual, spare, is_noisy)
    if size <= most and 1 < codes(points.table, used).max() + 1 <= own.shape[1]:  # any curve would pass
        needs = "more distinct points than the formula has constants, to test its form"
        finding.checks.append(Check.undecided(FORM, needs))
        return is_noisy
    finding.checks.append(Check(FORM, 0, size, 0, size <= most, rule))
    if size > most:
        finding.misfit = found
        finding.notes.append(
            f"The form does not fit: {found}. The intervals assume it. {advice(trend, used)}".strip()
        )
    elif is_noisy and trend.trend:
        finding.notes.append(f"The form is close, but not exact: {found}. {advice(trend, used)}".strip())
    elif trend.aside:
        finding.notes.append(advice(trend, used))
    return is_noisy


def _misfit(
    finding: Finding, points: Points, trend: Trend, residual: np.ndarray, spare: int, is_noisy: bool
) -> tuple[float, float, str, str]:
    """The misfit's size, the most that is allowed, the rule, and what was found."""
    value, fitted = finding.points[".value"].to_numpy(), finding.points[".fitted"].to_numpy()

    def off(share: float) -> str:
        if keeps_its_sign(value):
            return f"the law is off by {percent(share * np.sqrt(np.mean((fitted / value - 1) ** 2)))}"
        return f"the law is off by {share * np.sqrt(np.mean((fitted - value) ** 2)):.2g}"

    if not is_noisy:
        size = trend.total / max(trend.spread, 1e-9 * np.abs(value).max(), 1e-300)
        found = f"the values have no noise, and {off(1)}, which is {percent(size)} of their spread"
        rule = f"the residuals are within {_MOST_RESIDUAL:.0%} of the values' spread"
        return size, _MOST_RESIDUAL, rule, found
    # The error that a grid leaves in its optima is smooth, and is no trend of the law's.
    scatter = max(trend.scatter, 1e-300 if points.draws is None else 1.0)
    size, most = trend.trend / scatter, _MOST_TREND
    most = most if points.draws is not None else min(most, _MOST_SHARE * trend.spread / scatter)
    is_weighted = points.error is not None and points.draws is None and points.run.max() + 1 == len(residual)
    excess = float(np.sqrt(residual @ residual / spare))
    if (
        is_weighted
        and size <= most
        and excess > _MOST_EXCESS
        and special.chdtrc(spare, excess**2 * spare) < 10 * FALSE_ALARM
    ):
        found = f"{off(1)}, which is {excess:.2g} times the standard errors, unless those are too small"
        return excess - 1, _MOST_EXCESS - 1, "the residuals are of the size of the standard errors", found
    along = f" along {' and '.join(trend.along)}" if trend.along else " throughout"
    found = f"{off(trend.trend / (trend.total or 1))}{along}, which is {size:.2g} times the scatter"
    rule = f"any trend in the residuals that is not chance is under {most:.2g} times their scatter"
    return size, most, rule, found


def advice(trend: Trend, used: list[str]) -> str:
    """What to do about a trend along an input that the law leaves out; empty for any other."""
    if name := next((name for name in trend.along if name not in used), trend.aside):
        return (
            f"The law leaves out {name}, which matters: bring it in, fix it with `where`, or add by: {name}."
        )
    return ""
