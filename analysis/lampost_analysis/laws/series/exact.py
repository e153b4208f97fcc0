"""A series through noise-free values.

Each fit is repeated as the smallest sizes are dropped and as terms are added. How far an answer moves measures
what the fitted terms leave out, and the answer with the smallest total uncertainty is kept.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from lampost.errors import InputError
from lampost_analysis.laws.estimate import DECISIVE, Estimate
from lampost_analysis.laws.series.terms import POWERS, FittedSeries, Sequence, SeriesTerms, logs_near
from lampost_analysis.laws.statement import MOST_TERMS

_ANY_POWER = (-4.01, 8.0)
_RESOLUTION = 1e-7  # of a power
_MOST_TAILS = 16
_ABOVE_ROUNDING = 100  # a correction counts as measured when it is this many times its rounding error


def expand_exact(
    size: np.ndarray,
    value: np.ndarray,
    rounding: float,
    drift: np.ndarray,
    *,
    has_limit: bool,
    stated: float,
    expected: float,
) -> FittedSeries:
    """The series through values at rising sizes. `drift` is how far rounded sizes may have moved each value.

    The terms start at the `stated` power, or else at the `expected` or a simple one if the values allow it.
    """
    origin = value[-1] * has_limit  # measuring from the last value keeps the digits of small corrections
    clear = _above_rounding(size, value - origin, rounding, has_limit)
    notes = [f"{(~clear).sum()} of {len(clear)} points lie at rounding noise, and were left out."]
    size, drift = size[clear], drift[clear]
    sequence = Sequence(size, value[clear] - origin, np.full(len(size), rounding), False, has_limit)
    power, local_powers = _one_power(sequence)
    shape = SeriesTerms(power.value, step=1.0)
    if not drift.any():
        power, shape = _with_later_terms(sequence, power)
    elif (drift * size).max() > DECISIVE * abs(_extrapolated(sequence, SeriesTerms(1.0))[1][1].value):
        # The drift could pass for the correction, and no residual would show it.
        power, local_powers = Estimate(expected or 1.0, 2 * DECISIVE * (expected or 1.0)), ()

    simple = [each for each in (expected, round(power.value), round(2 * power.value) / 2) if each > 0]
    lead = stated or next((each for each in simple if power.covers(each)), 0.0)
    leads = (
        [lead] if lead else np.maximum(power.value + min(power.uncertainty, 1) * np.r_[0, -1, 1], POWERS[0])
    )
    if lead and shape.step not in (0.5, 1.0):
        shape = replace(shape, step=min(lead, 1.0))
    shapes = [replace(shape, power=float(each)) for each in leads]
    # The values seldom tell which later terms hold logs too, so the other choice widens the intervals.
    shapes += [each for each in logs_near(shape.power) if shape.logs and each.logs != shape.logs]
    (terms, found, smallest), *others = (_extrapolated(sequence, each) for each in shapes)
    rivals = [dict(zip(kind.names, values, strict=True)) for kind, values, _ in others]
    coefficients = []
    for name, each in zip(terms.names, found, strict=True):
        moved = [abs(rival[name].value - each.value) for rival in rivals if name in rival]
        coefficients.append(
            Estimate(each.value, each.uncertainty + (1 + bool(shape.logs)) * max(moved, default=0))
        )
    coefficients[0] = Estimate(origin + found[0].value, coefficients[0].uncertainty * has_limit)

    def at_size(size: float) -> Estimate:
        weights = terms.columns(np.array([size]))[0, 0]
        value, doubt = np.array([[each.value, each.uncertainty] for each in coefficients]).T
        return Estimate(weights @ value, np.abs(weights) @ doubt)

    intervals = "the drift as sizes are dropped and terms are added"
    notes, span = notes * (not clear.all()), (smallest, size[-1])
    return FittedSeries(power, terms, coefficients, at_size, intervals, notes, span, local_powers)


def limit_of(size: np.ndarray, value: np.ndarray, rounding: float) -> Estimate:
    """The limit of values that are known to be a series in whole powers of 1/size. No power need be sought."""
    if not np.isfinite(value).all():
        raise InputError("a value is not finite.")
    clear = _above_rounding(size, value - value[-1], rounding, True)
    sequence = Sequence(size[clear], value[clear] - value[-1], np.full(clear.sum(), rounding), False, True)
    found = _extrapolated(sequence, SeriesTerms(1.0))[1][0]
    return Estimate(value[-1] + found.value, found.uncertainty)


def _above_rounding(size: np.ndarray, gap: np.ndarray, rounding: float, has_limit: bool) -> np.ndarray:
    """False for the largest sizes, once the correction has sunk into rounding noise for good."""
    clear = np.logical_or.accumulate(np.abs(gap[::-1]) > _ABOVE_ROUNDING * rounding)[::-1]
    clear |= has_limit and clear[-2]  # the last value stands in for the limit, so its own gap says nothing
    if len(np.unique(size[clear])) < 3 + has_limit:
        raise InputError(
            f"fewer than {3 + has_limit} sizes show a correction above rounding noise "
            f"({_ABOVE_ROUNDING * rounding:.1g}). Add smaller sizes, or lower `precision` if the values are that "
            "accurate."
        )
    return clear


def _tails(sequence: Sequence, fewest: int) -> list[Sequence]:
    """The sequence without ever more of its smallest sizes, while `fewest` are left."""
    starts = sequence.size[: len(sequence.size) - fewest + 1]
    if len(starts) > 3:  # tails that start close together differ by rounding alone
        count = int(np.clip(np.log2(starts[-1] / starts[0]) + 1.5, 3, _MOST_TAILS))
        wanted = np.linspace(np.log(starts[0]), np.log(starts[-1]), count)
        starts = np.unique(starts[np.abs(np.log(starts) - wanted[:, None]).argmin(axis=1)])
    return [sequence.above(start) for start in starts]


def _bounded(sequence: Sequence, terms: SeriesTerms) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, and a root of their covariance that is scaled to 95% bounds from rounding and scatter."""
    found = sequence.fit(terms)
    is_spare = sequence.count > terms.count + sequence.has_limit
    scatter = is_spare * np.sqrt(found.variance) * special.stdtrit(found.freedom, 0.975)
    return found.coefficients[0], max(2.0, scatter) * found.inverse[0]


def _pure_power(tail: Sequence) -> tuple[float, float]:
    """The one power that fits best, and its bound. A log beside the term is its slope by the power."""
    power = tail.best_power(SeriesTerms(1.0), *_ANY_POWER)
    coefficients, root = _bounded(tail, SeriesTerms(power, 2, logs=1))
    weights = np.array([0, np.log(tail.size[0]), 1])
    amplitude = abs(weights @ coefficients)
    is_inside = _ANY_POWER[0] + 1e-3 < power < _ANY_POWER[1] - 1e-3
    is_seen = is_inside and amplitude > np.linalg.norm(weights @ root)
    return power, float(np.linalg.norm(root[1]) / amplitude) if is_seen else np.inf


def _one_power(sequence: Sequence) -> tuple[Estimate, tuple[float, ...]]:
    """The power that ever larger sizes show; and those of the last three tails, if the values are monotonic."""
    tails = _tails(sequence, 2 + sequence.has_limit)
    powers, bounds = np.array([_pure_power(tail) for tail in tails]).T
    starts = np.array([tail.size[0] for tail in tails])
    # A tail with no point to spare shows no scatter, so it may test the others but is never the answer.
    answers = sum(len(tail.size) > 2 + sequence.has_limit for tail in tails)
    totals = []
    for at in range(max(answers, 1)):
        others = np.array([other for other in range(max(at - 2, 0), len(tails)) if other != at], dtype=int)
        shift = np.abs(powers[others] - powers[at])
        if len(others[others < answers]) > 2:
            beyond_rounding = np.where(others > at + 1, np.maximum(shift - bounds[others], 0), shift)
            shift = np.where(others < answers, beyond_rounding, 0)
        # The bias of a pure power is taken to fall no faster than size^(-1/2).
        drift = shift / np.abs(np.sqrt(starts[at] / starts[others]) - 1)
        # So few shifts can all be small by chance, yet a term of the next order is always there.
        unseen = min(2 / starts[at], 0.02) * (len(tails) < 4)
        totals.append(bounds[at] + 1.5 * drift.max(initial=0) + unseen + _RESOLUTION)
    best, steps = int(np.argmin(totals)), np.diff(sequence.mean)
    is_smooth = len(tails) > 2 and (steps * np.sign(steps[0]) * sequence.weight[1:] > 5).all()
    return Estimate(powers[best], totals[best]), tuple(powers[-3:].tolist()) * bool(is_smooth)


def _with_later_terms(sequence: Sequence, power: Estimate) -> tuple[Estimate, SeriesTerms]:
    """The leading power once the later terms are fitted too, and the kind of terms that settle best."""
    best = power, SeriesTerms(power.value)
    most = min(len(sequence.size) - sequence.has_limit - 2, MOST_TERMS)
    reach = min(2 * power.uncertainty, 0.45, power.value / 3)
    if not reach > 0:
        return best
    if most >= 3 and power.uncertainty > 1e-6:
        shapes = (replace(each, count=min(most, 5)) for each in logs_near(power.value))
        logs = min(shapes, key=lambda each: sequence.fit(each).least)
        if all(
            _beats_powers(sequence, replace(logs, count=logs.count - fewer), power.value) for fewer in (0, 1)
        ):
            found = sequence.best_power(logs, logs.power - 0.2, logs.power + 0.2)
            return Estimate(logs.power, 2 * abs(found - logs.power) + _RESOLUTION), logs
    for is_multiple in (False, True) if power.value < 0.95 else (False,):  # as in 0.7, 1.4, ...
        powers = [power.value]
        for count in range(1, most + 2):
            powers.append(powers[-1])
            for _ in range(1 + 2 * is_multiple):
                terms = SeriesTerms(1.0, count, powers[-1] if is_multiple else 1.0)
                powers[-1] = sequence.best_power(terms, power.value - reach, power.value + reach)
        for before, value, after in zip(powers[1:], powers[2:], powers[3:], strict=False):
            uncertainty = 2 * max(abs(value - before), abs(after - value)) + _RESOLUTION
            if uncertainty < best[0].uncertainty and abs(value - power.value) < 0.99 * reach:
                best = Estimate(value, uncertainty), SeriesTerms(value, step=value if is_multiple else 1.0)
    return (most >= 3 and _hidden_power(sequence, best[0], most)) or best


def _beats_powers(sequence: Sequence, logs: SeriesTerms, power: float) -> bool:
    """Whether terms with a log leave far less than any series of pure powers with as many constants."""
    found, ends = sequence.fit(logs), (max(logs.power - 0.7, POWERS[0]), logs.power + 0.3)
    free = (SeriesTerms(power, logs.count - 1, step) for step in {1.0, 0.5, min(power, 1.0)})
    return found.beats(sequence.fit(replace(logs, logs=0)), 1e-3) and all(
        found.beats(sequence.fit(replace(each, power=sequence.best_power(each, *ends))), 1e-3)
        for each in free
    )


def _hidden_power(sequence: Sequence, power: Estimate, count: int) -> tuple[Estimate, SeriesTerms] | None:
    """A whole or half leading power that a large later term hides, as in 0.01/N + 30/N²."""
    for step in (1.0, 0.5) if 1e-6 < power.uncertainty < np.inf else ():
        for lead in np.arange(np.floor(min(power.value, POWERS[1]) / step + 0.25) * step, 0, -step)[:3]:
            trials = (SeriesTerms(lead, each, step) for each in (count - 1, count))
            found = [sequence.best_power(terms, lead - 0.2, lead + 0.2) for terms in trials]
            uncertainty = 2 * max(abs(each - lead) for each in found) + _RESOLUTION
            if uncertainty < 0.01 * power.uncertainty:
                terms, (_, leading, *_), _ = _extrapolated(sequence, SeriesTerms(lead, step=step))
                if abs(leading.value) > 100 * leading.uncertainty:
                    return Estimate(found[1], uncertainty), terms
    return None


def _extrapolated(sequence: Sequence, shape: SeriesTerms) -> tuple[SeriesTerms, list[Estimate], float]:
    """The terms of this shape, their coefficients and the smallest size that give the sharpest leading term.

    The truncation error is the shift that one term more or less makes.
    """
    candidates = []
    for tail in _tails(sequence, sequence.has_limit + 3):
        most = min(MOST_TERMS + 1, len(tail.size) - sequence.has_limit)
        fits = [_bounded(tail, replace(shape, count=count)) for count in range(1, most + 1)]
        for count in range(2, most):
            (fewer, _), (coefficients, root), (more, _) = fits[count - 2 : count + 1]
            moved = np.maximum(np.abs(np.r_[fewer, 0] - coefficients), 2 * np.abs(more[:-1] - coefficients))
            found = [*map(Estimate, coefficients, np.linalg.norm(root, axis=1) + moved)]
            candidates.append((replace(shape, count=count), found, float(tail.size[0])))
    return min(candidates, key=lambda each: each[1][1].uncertainty)
