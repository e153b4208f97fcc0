"""The one place where numbers are rounded for display. A numeral is written as text, and then set as LaTeX or HTML."""

import math
import re

import numpy as np

_NUMERAL = re.compile(r"(?P<mantissa>\d+\.?\d*)(?:e(?P<exponent>[-+]?\d+))?")


def numeral(value: float, digits: int) -> str:
    """A whole number in full, and any other to so many significant digits."""
    is_whole = float(value).is_integer() and abs(value) < 1e15
    return str(int(value)) if is_whole else f"{value:.{digits}g}"


def digits_down_to(value: float, distance: float) -> int:
    """The significant digits of a value that reach the second digit of a distance. Neither is 0 or infinite."""
    return math.floor(math.log10(abs(value))) - math.floor(math.log10(distance)) + 2


def numeral_beside(value: float, distance: float, fewest: int) -> str:
    """With the digits that tell it from a number so far away, and `fewest` or more."""
    if not (0 < distance < math.inf and 0 < abs(value) < math.inf):
        return f"{value:.6g}"
    digits = min(max(digits_down_to(value, distance), fewest), 15)
    return f"{float(f'{value:.{digits}g}'):.{max(digits, 6)}g}"


def plus_or_minus(value: float, uncertainty: float) -> str:
    """Two digits of the uncertainty, and the value to the same place."""
    if not (0 < uncertainty < math.inf and math.isfinite(value)):
        return f"{value:.12g}" if uncertainty == 0 else f"{value:.3g} ± {uncertainty}"
    places = 1 - math.floor(math.log10(uncertainty))
    value = round(value, places) + 0.0  # adding 0 turns -0 into 0
    if 0 <= places <= 5:
        return f"{value:.{places}f} ± {uncertainty:.{places}f}"
    digits = min(digits_down_to(max(abs(value), uncertainty), uncertainty), 17)
    return f"{value:#.{digits}g} ± {uncertainty:#.2g}".replace(". ", " ")


def digits_apart(values: np.ndarray, fewest: int) -> np.ndarray:
    """For each number, the digits that tell it from the others, and keep 0.99999 from reading as 1."""
    distinct, position = np.unique(values.astype(float), return_inverse=True)
    with np.errstate(all="ignore"):
        gaps = np.pad(np.diff(distinct), 1, constant_values=np.nan)
        size = np.abs(distinct)
        power = np.floor(np.log10(size))
        to_round = np.abs(size - np.round(size / 10**power) * 10**power)
        to_round = np.where(to_round < 10 ** (power + 1 - fewest), to_round, 0)
        distances = np.array([gaps[:-1], gaps[1:], to_round])
        nearest = np.where(distances > 1e-12 * size, distances, np.inf).min(axis=0)
        digits = power - np.floor(np.log10(nearest)) + 2
    return np.where(digits > fewest, digits, fewest).astype(int)[position]


def as_latex(numerals: str) -> str:
    """Numerals, alone, with a ± or in brackets, as LaTeX with the same digits and without dollars."""

    def power(match: re.Match[str]) -> str:
        if not match["exponent"]:
            return match[0]
        return (
            rf"{match['mantissa']} \times " * (match["mantissa"] != "1") + f"10^{{{int(match['exponent'])}}}"
        )

    text = _NUMERAL.sub(power, numerals).replace("±", r"\pm").replace("  ", r"\ ")
    return text.replace("inf", r"\infty").replace("nan", r"\mathrm{NaN}")


def as_html(numeral: str) -> str:
    """One numeral as HTML, with the thousands of a long whole number marked."""
    if re.fullmatch(r"-?\d{5,}", numeral):
        numeral = f"{int(numeral):,}"
    mantissa, _, exponent = numeral.replace("inf", "∞").partition("e")
    return (f"{mantissa} × 10<sup>{int(exponent)}</sup>" if exponent else mantissa).replace("-", "−")
