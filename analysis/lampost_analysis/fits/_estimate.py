"""A fitted number with its uncertainty, and what it says of a law."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from lampost_analysis.verdicts import Verdict, compare

# An exponent known no better than this cannot tell 1 from 1/2, so it supports no law.
DECISIVE = 0.25


@dataclass(frozen=True)
class Estimate:
    """`uncertainty` bounds the error at about 95%: two standard errors, plus what the fitted form leaves out."""

    value: float
    uncertainty: float

    def covers(self, number: float) -> bool:
        """Whether `number` lies within the uncertainty."""
        return abs(self.value - number) <= self.uncertainty

    def __str__(self) -> str:
        """Two digits of the uncertainty, and the value to the same place."""
        if math.isnan(self.value):
            return "undefined"
        if not (0 < self.uncertainty < math.inf and math.isfinite(self.value)):
            return f"{self.value:.12g}" if self.uncertainty == 0 else f"{self.value:.3g} ± {self.uncertainty}"
        places = 1 - math.floor(math.log10(self.uncertainty))
        value = round(self.value, places) + 0.0  # adding 0 turns -0 into 0
        if 0 <= places <= 5:
            return f"{value:.{places}f} ± {self.uncertainty:.{places}f}"
        digits = math.floor(math.log10(max(abs(value), self.uncertainty))) + places + 1
        return f"{value:#.{min(digits, 17)}g} ± {self.uncertainty:#.2g}".replace(". ", " ")


UNDEFINED = Estimate(math.nan, math.nan)


def as_formula(estimate: Estimate) -> str:
    """An estimate as prose that holds a formula."""
    if math.isnan(estimate.value):
        return str(estimate)
    text = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", str(estimate))
    return "$" + text.replace("±", r"\pm").replace("inf", r"\infty") + "$"


def as_comments(notes: Iterable[str]) -> str:
    """Notes as LaTeX comment lines."""
    return "".join(f"% {line}\n" for note in notes for line in note.splitlines())


def judge_exponent(exponent: Estimate, expected: float) -> Verdict:
    """The verdict on a fitted exponent against the expected one."""
    return compare(exponent.value, expected, exponent.uncertainty, DECISIVE)
