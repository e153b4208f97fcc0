"""The test of a law's form: whether what it leaves could be noise."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from lampost_analysis.laws.finding import Finding
from lampost_analysis.laws.points import Points, codes
from lampost_analysis.laws.refits import directions
from lampost_analysis.laws.trends import Trend, find_trend, other_inputs
from lampost_analysis.laws.weights import NoiseModels
from lampost_analysis.verdicts import FALSE_ALARM, HOLDS, Check, compare

FORM = "the form fits"
# No formula fits real runs exactly, and enough runs show any flaw. A trend within both bounds is only noted.
MOST_TREND = 2.0  # of the scatter
MOST_SHARE = 0.07  # of the values' spread
# Without noise, a law of large sizes still leaves its corrections.
MOST_RESIDUAL = 0.02  # of the values' spread
MOST_EXCESS = 1.5  # of the scatter over the standard errors


def varying(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns that hold more than one value."""
    return {name: column for name, column in columns.items() if np.ptp(column) > 0}


def trend_of(
    finding: Finding,
    points: Points,
    used: list[str],
    residual: np.ndarray,
    jacobian: np.ndarray,
    values: np.ndarray,
    scale: np.ndarray,
) -> Trend:
    """The trend in a fit's residuals, along the law's variables or the inputs that it leaves out."""
    variables = varying({name: points.column(name) for name in used})
    others = other_inputs(points, used, finding.points[".fitted"].to_numpy())
    return find_trend(residual, jacobian, values, scale, variables, others, points.run)


def judge_form(
    finding: Finding,
    points: Points,
    used: list[str],
    residual: np.ndarray,
    jacobian: np.ndarray,
    values: np.ndarray,
    scale: np.ndarray,
) -> bool:
    """Add the check of the form to the finding, with a note on any trend. Returns whether the values are noisy."""
    trend = trend_of(finding, points, used, residual, jacobian, values, scale)
    is_noisy = not trend.is_noise_free if points.noise is None else points.noise
    spare = len(residual) - jacobian.shape[1]
    if is_noisy and trend.along and (scale == 1).all():
        # Noise that grows with the values lets a few points pass for a trend.
        models = NoiseModels.given(
            residual, directions(jacobian)[0], [finding.points[".fitted"].to_numpy()], scale
        )
        shape = models.shapes[models.chances.argmax()]
        trend = trend_of(finding, points, used, residual / shape, jacobian / shape[:, None], values, shape)
    is_noisy |= not spare and points.noise is None  # any curve passes through so few
    if spare < (3 if is_noisy else 1):
        finding.checks.append(
            Check.undecided(FORM, "more points than the formula has constants, to test its form")
        )
        return is_noisy
    along = " and ".join(trend.along)
    if is_noisy:
        scatter = max(trend.scatter, 1e-300)
        size, most = trend.trend / scatter, min(MOST_TREND, MOST_SHARE * trend.spread / scatter)
        rule = f"any trend in the residuals that is not chance is under {most:.2g} times their scatter"
        found = f"the residuals follow {along}, by {size:.2g} times their scatter"
    else:
        size, most = trend.total / max(trend.spread, 1e-9 * np.abs(values).max(), 1e-300), MOST_RESIDUAL
        rule = f"the residuals are within {most:.0%} of the values' spread"
        found = f"the values have no noise, and the residuals are {100 * size:.2g}% of their spread"
    is_weighted = points.error is not None and (scale != 1).any()
    if is_noisy and is_weighted and size <= most and points.run.max() + 1 == len(residual):
        excess = float(np.sqrt(residual @ residual / spare))
        if excess > MOST_EXCESS and special.chdtrc(spare, residual @ residual) < 10 * FALSE_ALARM:
            size, most, rule = (
                excess - 1,
                MOST_EXCESS - 1,
                "the residuals are of the size of the standard errors",
            )
            found = f"the residuals are {excess:.2g} times the standard errors, unless those are too small"
    fits = compare(size, 0, most) == HOLDS
    places = codes(points.table, used).max() + 1
    if fits and 1 < places <= len(directions(jacobian)[1]):  # repeats of too few places: any curve would pass
        finding.checks.append(
            Check.undecided(FORM, "more distinct points than the formula has constants, to test its form")
        )
        return is_noisy
    finding.checks.append(Check(FORM, 0, size, 0, fits, rule))
    if not fits:
        finding.notes.append(
            f"The form does not fit: {found}. The intervals assume it. {advice(trend, used)}".strip()
        )
    elif is_noisy and trend.along:
        finding.notes.append(f"The form is close, but not exact: {found}. {advice(trend, used)}".strip())
    return is_noisy


def advice(trend: Trend, used: list[str]) -> str:
    """What to do about a trend along an input that the law leaves out; empty for any other."""
    missed = [name for name in trend.along if name not in used]
    return (
        f"The law leaves out {missed[0]}: bring it in, fix it with `where`, or add by: {missed[0]}."
        if missed
        else ""
    )
