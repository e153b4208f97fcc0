"""The kind `collapse`: the product of powers on which a value depends, if there is one."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

from lampost.errors import InputError
from lampost_analysis.laws.collapse.seeds import compare_with_seeds
from lampost_analysis.laws.collapse.splines import FEWEST_POINTS, Cloud, vary_independently
from lampost_analysis.laws.estimate import Estimate
from lampost_analysis.laws.finding import Finding, Holdout
from lampost_analysis.laws.form import FORM, advice, trend_of
from lampost_analysis.laws.formula.intervals import by_bootstrap
from lampost_analysis.laws.formula.solver import FitProblem
from lampost_analysis.laws.formula.syntax import Formula
from lampost_analysis.laws.holdout import held_out
from lampost_analysis.laws.points import Points, evaluated
from lampost_analysis.laws.residuals import Misses, Trend
from lampost_analysis.laws.statement import StatedLaw
from lampost_analysis.runs import codes
from lampost_analysis.verdicts import HOLDS, Check, compare

MOST_POINTS = 50_000
_MOST_SCATTER = 0.1
_SEARCHED_POINTS = 1500
_LARGEST_EXPONENT = 20


def fit_scaling_variable(law: StatedLaw, points: Points, group: dict) -> Finding:
    """Search all products, and refine the best. Noise is told from a failed collapse."""
    names, points = law.variables, _usable(law, points)
    curve, y = codes(points.table, law.curves), points.value
    logs = np.log([points.column(name) for name in names]).T
    if not vary_independently(logs, curve):
        raise InputError(
            f"a collapse needs {', '.join(names)} to vary independently, with {FEWEST_POINTS} points or more "
            "on a curve. Give each size, or a ratio that fixes it, an axis of its own."
        )
    start = np.array([law.start.get(name, 1.0) for name in names[:-1]])
    if np.linalg.norm(Cloud.of(logs, y, curve, start).y) <= 1e-13 * np.linalg.norm(y):
        raise InputError("the values do not change with the sizes, so there is nothing to collapse.")
    if not law.start and len(start):
        spans_decades = y.min() > 0 and y.max() > 10 * y.min()
        options = [
            (*_search(logs, each, curve), each) for each in [y] + ([np.log(y)] if spans_decades else [])
        ]
        _, start, y = min(options, key=lambda option: option[0])
    cloud = Cloud.of(logs, y, curve, start)
    starts = [cloud.linear_guess(), start, *map(np.array, law.rivals)]
    exponents, errors = cloud.descend(min(starts, key=cloud.scatter))
    drift, untested = cloud.drift(exponents)
    intervals = [*map(Estimate, exponents, np.where(untested.any(), np.inf, 2 * errors + drift + 1e-5))]
    scatter = cloud.scatter(exponents)
    rivals = {product_text(law, each): cloud.scatter(np.array(each)) for each in law.rivals}
    method = "the scatter, and the drift as each size's range shrinks"

    table = points.table[[*dict.fromkeys([*names, *law.curves])]].assign(
        **{".value": points.value, ".curve": curve}
    )
    finding = Finding(law.name, law.kind, group, table, notes=[*points.notes], left_out=[*points.left_out])
    trend = _trend(finding, points, cloud, exponents, y)
    is_noisy = not trend.is_noise_free if points.noise is None else points.noise
    # With a trend, corrections to the collapse bias the exponents, and only their drift can show by how much.
    if is_noisy and not trend.along and law.bootstrap and len(exponents):
        cloud = _no_more_flexible_than_needed(cloud, exponents)
        exponents = cloud.descend(exponents)[0]
        intervals, method = _resampled(cloud, exponents, points.run, law.bootstrap)
        _record(finding, points, cloud, exponents, y)
    finding.objective = float(np.sum(finding.points[".residual"] ** 2))
    finding.intervals = method if law.bootstrap else ""
    finding.constants = dict(zip(names, [*intervals, Estimate(-1.0 if intervals else 1.0, 0.0)], strict=True))
    finding.formula = product_text(law, exponents)
    finding.scatters = {finding.formula: scatter} | rivals
    _judge(finding, names, trend, is_noisy)
    _judge_rivals(law, points, finding, cloud)
    finding.notes += [
        f"The drift of the exponents with {name} is unknown: it takes three values of each size."
        for name, flag in zip(names, untested, strict=True)
        if flag and finding.unidentified
    ]
    finding.seeds = compare_with_seeds(points, finding)
    if len(exponents):
        _test_on_the_largest(law, points, finding, replace(cloud, y=y), exponents)
    return finding


def _test_on_the_largest(
    law: StatedLaw, points: Points, finding: Finding, cloud: Cloud, exponents: np.ndarray
) -> None:
    """Fit again without the largest sizes, and predict those of them whose product the other points span."""
    flags, condition = held_out(replace(law, variables=law.variables[::-1]), points, FEWEST_POINTS)
    predicted = np.full(len(flags), np.nan)
    if flags.any():
        smaller = Cloud.of(cloud.logs[~flags], cloud.y[~flags], cloud.group[~flags], exponents)
        smaller = replace(smaller, intervals=min(smaller.intervals, cloud.intervals))
        exponents = smaller.descend(exponents)[0]
        x = cloud.logs @ np.r_[exponents, -1]
        fitted = np.full(len(flags), np.nan)
        fitted[~flags] = cloud.y[~flags] - smaller.curves(exponents).residual(smaller.y)
        for curve in np.unique(cloud.group[~flags]):
            members = cloud.group == curve
            predicted[members] = _between(x[members & ~flags], fitted[members & ~flags], x[members])
        predicted = predicted if cloud.y is points.value else np.exp(predicted)
    tested = flags & np.isfinite(predicted)
    if not tested.any():
        finding.notes.append(
            "A held-out test needs four values of a size, and large ones at products that small ones span."
        )
        return
    finding.points[".held_out"], finding.points[".prediction"] = flags, predicted
    constants = dict(zip(law.variables, [*exponents.tolist(), -1.0], strict=True))
    finding.holdout = Holdout.of(condition, points.value[tested], predicted[tested], constants)
    if (flags & ~tested).any():
        finding.notes.append("The held-out test skips the points whose product lies beyond the fitted curve.")


def _between(x: np.ndarray, y: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The smooth curve through these points, and NaN beyond them."""
    near = 1e-3 * np.ptp(x)
    _, rows = np.unique(np.round((x - x.min()) / (near or 1)), return_index=True)
    if len(rows) < 2:
        return np.full(len(at), np.nan)
    is_inside = (at >= x.min() - near) & (at <= x.max() + near)
    return np.where(is_inside, CubicSpline(x[rows], y[rows])(at), np.nan)


def _usable(law: StatedLaw, points: Points) -> Points:
    if len(points) > MOST_POINTS:
        note = f"The fit uses a random {MOST_POINTS:,} of the {len(points):,} points."
        rows = np.sort(np.random.default_rng(0).permutation(len(points))[:MOST_POINTS])
        points = replace(points[rows], notes=(*points.notes, note))
    curve = codes(points.table, law.curves)
    if (longest := np.bincount(curve).max(initial=0)) < FEWEST_POINTS:
        raise InputError(f"a collapse needs {FEWEST_POINTS} points or more on a curve, and has {longest}.")
    for name in (name for name in law.variables if points.column(name).min() <= 0):
        raise InputError(
            f"of: {name} must be positive to take its powers. Leave the other points out with `where`."
        )
    reason = f"its curve has fewer than {FEWEST_POINTS} points"
    return points.without(np.bincount(curve)[curve] < FEWEST_POINTS, reason, [*law.curves, *law.variables])


def product_text(law: StatedLaw, exponents: Iterable[float]) -> str:
    """The collapse with these exponents, as a formula."""
    factors = [
        name + ("" if f"{power:.5g}" == "1" else f"**{power:.5g}")
        for name, power in zip(law.variables, exponents, strict=False)
        if power
    ]
    product = f"{' * '.join(factors) or 1} / " * (len(law.variables) > 1) + law.variables[-1]
    return f"{law.response.text} ~ f({product})"


def _search(logs: np.ndarray, y: np.ndarray, curve: np.ndarray) -> tuple[float, np.ndarray]:
    """The least scatter, and its exponents, from starts in all directions."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(y))[: max(_SEARCHED_POINTS, 50 * curve.max())]
    directions = rng.normal(size=(40 * logs.shape[1], logs.shape[1]))
    starts = np.clip(directions[:, :-1] / directions[:, -1:], -10, 10)
    cloud = Cloud.of(logs[rows], y[rows], curve[rows], starts[0])
    cloud = replace(cloud, intervals=min(cloud.intervals, 12))
    best = sorted([cloud.linear_guess(), np.ones(starts.shape[1]), *starts], key=cloud.scatter)[:3]
    found = min((cloud.descend(start)[0] for start in best), key=cloud.scatter)
    return cloud.scatter(found), found


def _no_more_flexible_than_needed(cloud: Cloud, exponents: np.ndarray) -> Cloud:
    """A curve that follows the noise has a rough slope, which would make the exponents seem better known."""
    counts = [count for count in (1, 2, 3, 4, 6, 8, 11, 15, 20, 26) if count < cloud.intervals] + [
        cloud.intervals
    ]
    scatters = np.array([replace(cloud, intervals=count).scatter(exponents) for count in counts])
    akaike = 2 * len(cloud.y) * np.log(scatters + 1e-300) + 3 * np.array(counts)
    return replace(cloud, intervals=counts[min(int(akaike.argmin()) + 1, len(counts) - 1)])


def _jacobian(cloud: Cloud, exponents: np.ndarray) -> np.ndarray:
    """How the fitted values move with each exponent, and then with each term of the spline."""
    curves = cloud.curves(exponents)
    terms = np.zeros((len(cloud.y), curves.terms))
    np.put_along_axis(terms, curves.index, curves.basis, axis=1)
    return np.c_[curves.slope(cloud.y)[:, None] * (cloud.logs - cloud.logs.mean(axis=0))[:, :-1], terms]


def _record(
    finding: Finding, points: Points, cloud: Cloud, exponents: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """Put the fitted curves in the finding, and return what they leave. `y` is the values, or their logs."""
    residual, table = cloud.curves(exponents).residual(cloud.y), finding.points
    table[".product"] = np.exp(np.clip(cloud.logs @ np.r_[exponents, -1 if len(exponents) else 1], -700, 700))
    table[".fitted"] = y - residual if y is points.value else np.exp(y - residual)
    table[".residual"] = residual
    return residual


def _trend(finding: Finding, points: Points, cloud: Cloud, exponents: np.ndarray, y: np.ndarray) -> Trend:
    residual = _record(finding, points, cloud, exponents, y)
    if points.noise is False and residual.std() <= _MOST_SCATTER * cloud.y.std():
        return Trend(float(residual.std()), 0.0, 0.0, float(cloud.y.std()), ())
    used = [name for name in finding.points if not name.startswith(".")]
    return trend_of(points, used, Misses(residual, _jacobian(cloud, exponents), cloud.y, np.ones(len(y))))


def _resampled(
    cloud: Cloud, exponents: np.ndarray, run: np.ndarray, count: int
) -> tuple[list[Estimate], str]:
    """The bootstrap of any formula, on the collapse made linear; and the shift that a stiffer curve makes."""
    curves, free = cloud.curves(exponents), len(exponents)
    columns = {
        f"x{at}": curves.residual(column) for at, column in enumerate(_jacobian(cloud, exponents).T[:free])
    }
    formula = Formula(
        f"y ~ {' + '.join(f'shift_{name} * {name}' for name in columns)}", "collapse", [*columns, "y"]
    )
    # The spline has taken up part of the noise.
    residual = curves.residual(cloud.y) * np.sqrt((len(run) - free) / max(len(run) - free - curves.terms, 1))
    problem = FitProblem(formula, columns, residual, np.ones(len(run)), "squares")
    refits = by_bootstrap(problem, np.zeros(free), run, count, errors_known=False)
    shifts = [refits.interval(column, at) for at, column in enumerate(refits.constants.T)]
    ends = [
        [value, value - np.hypot(shift.lower, moved), value + np.hypot(shift.upper, moved)]
        for value, shift, moved in zip(exponents, shifts, cloud.stiffness(exponents), strict=True)
    ]
    return [Estimate.between(*map(float, each)) for each in ends], refits.method


def _judge(finding: Finding, names: list[str], trend: Trend, is_noisy: bool) -> None:
    size = (trend.trend if is_noisy else trend.total) / trend.spread
    if is_noisy and trend.scatter > 0.9 * trend.spread:
        size = trend.total / trend.spread  # the curve explains nothing
    # Without noise, finite sizes still leave corrections; beyond the noise, they have the same room.
    collapses = compare(size, 0, _MOST_SCATTER) == HOLDS
    rule = f"apart from noise, the points lie within {_MOST_SCATTER:.0%} of their spread of one curve"
    finding.checks.append(Check(FORM, 0, size, 0, collapses, rule))
    if not collapses:
        finding.notes.append(
            f"There is no collapse: on the best product of powers of {', '.join(names)}, the points still scatter "
            f"by {size:.0%} of their spread. {advice(trend, names)}".strip()
        )
    elif trend.along and trend.trend > max(trend.scatter, 0.002 * trend.spread):
        finding.notes.append(
            f"The collapse is close, but not exact: it leaves a trend of {size:.1%} of the values' spread. "
            f"{advice(trend, names)}".strip()
        )
    is_runaway = max(abs(each.value) for each in finding.constants.values()) > _LARGEST_EXPONENT
    if is_runaway and collapses:
        finding.notes.append(
            f"The values hardly depend on {names[-1]}, whose exponent is fixed. Put another name last."
        )
    for name in names[:-1]:
        if not collapses or is_runaway or finding.constants[name].upper == np.inf:
            finding.unidentified.append(name)
            finding.constants[name] = Estimate.between(finding.constants[name].value, -np.inf, np.inf)


def _judge_rivals(law: StatedLaw, points: Points, finding: Finding, cloud: Cloud) -> None:
    """The expected exponents must collapse the points better than any rival's."""
    if law.rivals and set(law.expect) >= set(law.variables[:-1]):
        expected = np.array(
            [evaluated(law.expect[name], points.table)[0] for name in law.variables[:-1]], float
        )
        own, best = cloud.scatter(expected), min(cloud.scatter(np.array(each)) for each in law.rivals)
        rule = "the expected exponents leave no more scatter than any rival's"
        finding.checks.append(Check("no rival collapses better", best, own, 0, own <= best, rule))
