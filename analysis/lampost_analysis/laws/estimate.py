"""A fitted number with its 95% interval, and the one rule for what it says of an expected value."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from lampost_analysis.numerals import as_latex, numeral_beside, plus_or_minus
from lampost_analysis.verdicts import Verdict, decide

# An exponent known no better than this cannot tell 1 from 1/2, so it supports no law.
DECISIVE = 0.25
_ROUNDING = 1e-12


@dataclass(frozen=True, init=False)
class Estimate:
    """A number with its 95% interval, from `lower` to `upper`. `uncertainty` is half of that interval's width.

    The ends are NaN if no interval was asked for, and infinite if the data give none.
    """

    value: float
    uncertainty: float
    lower: float
    upper: float

    def __init__(self, value: float, uncertainty: float = math.nan) -> None:
        value, uncertainty = float(value), float(uncertainty)
        vars(self).update(
            value=value, uncertainty=uncertainty, lower=value - uncertainty, upper=value + uncertainty
        )

    @classmethod
    def between(cls, value: float, lower: float, upper: float) -> "Estimate":
        """An estimate whose interval may be lopsided."""
        estimate = cls(value, (float(upper) - float(lower)) / 2)
        vars(estimate).update(lower=float(lower), upper=float(upper))
        return estimate

    def covers(self, number: float) -> bool:
        """Whether `number` lies in the interval."""
        return self.lower <= number <= self.upper

    def shifted(self, by: float) -> "Estimate":
        return Estimate.between(self.value + by, self.lower + by, self.upper + by)

    def clipped(self, low: float, high: float) -> "Estimate":
        return Estimate.between(self.value, *(min(max(end, low), high) for end in (self.lower, self.upper)))

    def unbounded(self) -> "Estimate":
        return Estimate.between(self.value, -math.inf, math.inf)

    def to_dict(self) -> dict[str, float]:
        return {"value": self.value, "lower": self.lower, "upper": self.upper}

    def texts(self, fewest: int = 4) -> list[str]:
        """The value and the two ends, to the second digit of their distance. The value has `fewest` digits or more."""
        below, above = self.value - self.lower, self.upper - self.value
        return [
            numeral_beside(self.value, min(below, above), fewest),
            numeral_beside(self.lower, below, 2),
            numeral_beside(self.upper, above, 2),
        ]

    def bracketed(self) -> str:
        value, lower, upper = self.texts()
        return value if math.isnan(self.lower) or self.lower == self.upper else f"{value}  [{lower}, {upper}]"

    def __str__(self) -> str:
        """The value ± its uncertainty; or the ends, if they are lopsided."""
        if math.isnan(self.value):
            return "undefined"
        if math.isfinite(self.value) and self.upper != self.value + self.uncertainty:
            return self.bracketed()
        return plus_or_minus(self.value, self.uncertainty)


UNDEFINED = Estimate(math.nan, math.nan)


def verdict_on(
    found: Estimate, expected: float, loosest: float = DECISIVE, tolerance: float = 0.0
) -> Verdict:
    """An expected value does not hold outside the interval, once `tolerance` and rounding have widened that.

    Inside it, the value holds if the uncertainty is at most `loosest`, and is undecided otherwise.
    """
    room = tolerance + _ROUNDING * abs(expected)
    is_outside = expected < found.lower - room or expected > found.upper + room
    return decide(not is_outside, found.uncertainty <= loosest and found.uncertainty < math.inf)


def as_formula(estimate: Estimate) -> str:
    """An estimate as prose that holds a formula."""
    return str(estimate) if math.isnan(estimate.value) else f"${as_latex(str(estimate))}$"


def interval_latex(interval: Estimate) -> tuple[str, str]:
    """The value and its interval, each as prose."""
    value, lower, upper = map(as_latex, interval.texts())
    if math.isnan(interval.lower) or interval.lower == interval.upper:
        return f"${value}$", ""
    return f"${value}$", "none" if math.isinf(interval.upper - interval.lower) else f"$[{lower},\\ {upper}]$"


def as_comments(notes: Iterable[str]) -> str:
    """Notes as LaTeX comment lines."""
    return "".join(f"% {line}\n" for note in notes for line in note.splitlines())
