"""Differences of log Γ that never subtract two large numbers: each is multiplied by a depth of up to 1e9."""

import math

import numpy as np

from lampost.theory.compile import inlined, inner
from lampost.theory.deep_linear.elementary import (
    choose,
    fma,
    log,
    log_near_one,
    polynomial,
    reciprocal,
    times,
)

LARGE = 12.0  # from here on, six terms of Stirling's series are exact to rounding
FAIRLY_LARGE = 8.0  # and from here on, the eight of `LONG_SERIES`
SHIFTS = int(LARGE) + 1  # of the recurrence, at most, to take a positive argument up to LARGE
DEGREE = 24  # of the Taylor polynomials of log Γ

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730)
_DIGAMMA = tuple(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))
_STIRLING = tuple(b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1))
SERIES = np.array(_STIRLING)
LONG_SERIES = np.array([*_STIRLING, 1 / 156, -3617 / 122400])


def _taylor_column(n: int) -> list[float]:
    tail = [s * math.comb(n + 2 * k, n) for k, s in enumerate(_STIRLING)]
    return [1 / (n * (n - 1)), 1 / (2 * n), *tail] if n >= 2 else [0.0] * (2 + len(tail))


_TAYLOR = np.array([_taylor_column(n) for n in range(DEGREE + 1)]).T.copy()


@inlined
def taylor_coefficient(n: int, x: float, y: float) -> float:
    """The coefficient of (−z/x)^n in log Γ(x + z), for n ≥ 2, large x and y = 1/x."""
    tail = (_TAYLOR[2, n], _TAYLOR[3, n], _TAYLOR[4, n], _TAYLOR[5, n], _TAYLOR[6, n], _TAYLOR[7, n])
    return fma(y, polynomial(tail, y * y), fma(x, _TAYLOR[0, n], _TAYLOR[1, n]))


@inlined
def stirling_tail(y: float) -> float:
    """log Γ(x) − (x − ½) log x + x − ½ log 2π, for large x and y = 1/x."""
    return y * polynomial(_STIRLING, y * y)


@inlined
def complex_stirling_tail(x: complex, series: np.ndarray) -> complex:
    """`stirling_tail` at a complex x. Real coefficients allow a real recurrence, at half the cost of Horner's."""
    inverse = reciprocal(x)
    square = times(inverse, inverse)
    trace, norm = 2.0 * square.real, fma(square.real, square.real, square.imag * square.imag)
    high, low = series[-1], series[-2]
    for k in range(len(series) - 3, -1, -1):
        high, low = fma(trace, high, low), fma(-norm, high, series[k])
    return times(inverse, complex(fma(high, square.real, low), high * square.imag))


@inlined
def large_polygammas(y: float) -> tuple[float, float]:
    """ψ(x) − log x and ψ′(x), for large x and y = 1/x."""
    square = y * y
    return (
        -y * fma(y, polynomial(_DIGAMMA, square), 0.5),
        fma(square, fma(y, polynomial(_BERNOULLI, square), 0.5), y),
    )


@inlined
def large_log_moment(a: float, t: float, x: float) -> float:
    """`log_moment` for large a and x."""
    ya, yx = 1.0 / a, 1.0 / x
    v = t * ya
    logarithm, curvature = log_near_one(x * ya, v)
    main = choose(abs(v) < 0.25, fma(x - 0.5, curvature, (t - 0.5) * v), fma(x - 0.5, logarithm, -t))
    # Horner's rule for the tail and for its divided difference together.
    value, difference = 0.0, 0.0
    for k in range(len(SERIES) - 1, -1, -1):
        difference = fma(difference, ya * ya, value)
        value = fma(value, yx * yx, SERIES[k])
    return main - v * yx * fma(ya * (ya + yx), difference, value)


@inner
def polygammas(x: float) -> tuple[float, float]:
    """ψ(x) − log x and ψ′(x), for any x > 0."""
    shift, first, second = 0.0, 0.0, 0.0
    while x + shift < LARGE and shift < SHIFTS:
        y = 1.0 / (x + shift)
        first += y
        second += y * y
        shift += 1.0
    digamma, trigamma = large_polygammas(choose(x + shift < LARGE, math.nan, 1.0 / (x + shift)))
    if shift:
        digamma += log(1.0 + shift / x) - first
    return digamma, trigamma + second


@inner
def log_moment(a: float, t: float, x: float) -> float:
    """log Γ(x) − log Γ(a) − t log a with x = a + t: the log of the t-th moment of Gamma(a)/a.

    Both t and x are given because either may be too small to recover from the other.
    """
    shift, total = 0.0, 0.0
    while a + shift < LARGE or x + shift < LARGE:
        if shift == SHIFTS:
            return math.nan
        y = 1.0 / (a + shift)
        total += log_near_one((x + shift) * y, t * y)[0]
        shift += 1.0
    if shift:
        total -= t * log_near_one(1.0 + shift / a, shift / a)[0]
    return large_log_moment(a + shift, t, x + shift) - total


@inner
def stirling_remainder(a: float) -> float:
    """`stirling_tail` for any a > 0."""
    total = 0.0
    for _ in range(SHIFTS):
        if a >= LARGE:
            return total + stirling_tail(1.0 / a)
        total += (a + 0.5) * log_near_one(1.0 + 1.0 / a, 1.0 / a)[0] - 1.0
        a += 1.0
    return math.nan
