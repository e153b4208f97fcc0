"""Sums over modes of p = λ / (λ + κ), the share of a mode that is learnt, and of q = 1 - p.

A power law's first modes are rows. Its tail is an integral, with Gregory's form of the Euler-Maclaurin
corrections as further rows at both ends. The integral is a series on either side of λ = κ and one Gauss panel
between, so its cost is the same for any number of modes, infinity included.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from lampost.theory.compile import inlined, inner
from lampost.theory.power_law.modes import COUNT, EIGENVALUE, PIVOT, SIGNAL, WHOLE

_FIRST_OF_TAIL = 128
_CORRECTIONS = 12
MOST_ROWS = 2 * _FIRST_OF_TAIL
_PANEL = 2.0  # its half-width in log(κ / λ)
_TERMS = 21  # each is exp(-_PANEL) times the last
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(20)


def _gregory_weights() -> np.ndarray:
    """What the first terms of a sum weigh, beside the integral that starts with them."""
    series = [Fraction(1)]  # of x / log(1 + x)
    for n in range(1, _CORRECTIONS + 1):
        series.append(sum((series[n - k] * (-1) ** (k + 1) / (k + 1) for k in range(1, n + 1)), Fraction()))
    return np.array(
        [
            float(sum(series[n + 1] * (-1) ** (n - j) * math.comb(n, j) for n in range(j, _CORRECTIONS)))
            for j in range(_CORRECTIONS)
        ]
    )


_GREGORY = _gregory_weights()


class Tail(NamedTuple):
    """The power law that goes on after the rows, to mode `last`. If `last` is 0, the rows are all."""

    last: float
    capacity: float
    source: float


class Sums(NamedTuple):
    """The sum of p is `whole` - `lost` + `gained`, each part without cancellation."""

    whole: float  # the number of modes above κ
    lost: float  # Σ q over those
    gained: float  # Σ p over the others
    lost_slope: float  # Σ p q, over the same modes as `lost`
    gained_slope: float
    squares: float  # Σ p²
    bias: float  # Σ signal q²
    leak: float  # Σ signal p q


@inner
def _set_row(
    rows: np.ndarray, row: int, rank: float, weight: float, law: Tail, pivot: float, whole: float
) -> None:
    rows[row, EIGENVALUE], rows[row, COUNT] = rank**-law.capacity, weight
    rows[row, SIGNAL] = weight * rank ** -(1 + 2 * law.capacity * law.source)
    rows[row, PIVOT], rows[row, WHOLE] = pivot**-law.capacity, whole


@inner
def fill_rows(law: Tail, rows: np.ndarray) -> tuple[int, Tail]:
    """Write a power law's rows, and return their number and what remains of it."""
    is_short = law.last <= MOST_ROWS
    count = int(law.last) if is_short else _FIRST_OF_TAIL - 1
    for row in range(count):
        _set_row(rows, row, row + 1.0, 1.0, law, row + 1.0, 1.0)
    if is_short:
        return count, Tail(0.0, law.capacity, law.source)
    for j in range(_CORRECTIONS):
        whole = law.last - (_FIRST_OF_TAIL - 1) if j == 0 else 0.0
        _set_row(rows, count + 2 * j, float(_FIRST_OF_TAIL + j), _GREGORY[j], law, law.last, whole)
        _set_row(rows, count + 2 * j + 1, law.last - j, _GREGORY[j], law, law.last, 0.0)
    return count + 2 * _CORRECTIONS, law


@inlined
def _span(start: float, end: float, rate: float, length: float) -> float:
    """The integral of an exponential, from its values at both ends."""
    if abs(rate * length) > 0.5:
        return (end - start) / rate
    return start * (math.expm1(rate * length) / rate if rate != 0 else length)


@inner
def _series(power: float, rate: float, offset: float, low: float, high: float) -> tuple[float, ...]:
    """With t = exp(rate y + offset) small, a = t / (1 + t) and b = 1 - a: ∫ exp(power y) {a, b, ab, a², b²} dy."""
    if not low < high:
        return 0.0, 0.0, 0.0, 0.0, 0.0
    plain = _span(math.exp(power * low), math.exp(power * high), power, high - low)
    start, end = math.exp((power + rate) * low + offset), math.exp((power + rate) * high + offset)
    start_ratio, end_ratio = -math.exp(rate * low + offset), -math.exp(rate * high + offset)
    small, product, square = 0.0, 0.0, 0.0
    for n in range(1, _TERMS + 1):
        term = _span(start, end, power + n * rate, high - low)
        small, product, square = small + term, product + n * term, square - (n - 1) * term
        start, end = start * start_ratio, end * end_ratio
    return small, plain - small, product, square, plain - small - product


@inner
def _integrals(tail: Tail, power: float, log_kappa: float) -> tuple[float, float, float, float, float]:
    """∫ k^(power - 1) {p, q, pq, p², q²} dk over the tail, in y = log k."""
    first, last, a = math.log(_FIRST_OF_TAIL), math.log(tail.last), tail.capacity
    low = min(max((-_PANEL - log_kappa) / a, first), last)
    high = min(max((_PANEL - log_kappa) / a, first), last)
    q, p, pq, qq, pp = _series(power, a, log_kappa, first, low)
    far = _series(power, -a, -log_kappa, high, last)
    p, q, pq, pp, qq = p + far[0], q + far[1], pq + far[2], pp + far[3], qq + far[4]
    for node in range(_NODES.size if low < high else 0):
        y = low + (high - low) * (1 + _NODES[node]) / 2
        t = math.exp(a * y + log_kappa)
        weight = (high - low) / 2 * _WEIGHTS[node] * math.exp(power * y) / ((1 + t) * (1 + t))
        p, q = p + weight * (1 + t), q + weight * t * (1 + t)
        pq, pp, qq = pq + weight * t, pp + weight, qq + weight * t * t
    return p, q, pq, pp, qq


@inner
def sums(rows: np.ndarray, tail: Tail, kappa: float, with_signal: bool) -> Sums:
    """Every sum that the theory needs at one κ, over the rows and the tail."""
    whole = lost = gained = lost_slope = gained_slope = squares = bias = leak = 0.0
    for row in range(rows.shape[0]):
        inverse, count = 1 / (rows[row, EIGENVALUE] + kappa), rows[row, COUNT]
        p, q = rows[row, EIGENVALUE] * inverse, kappa * inverse
        if rows[row, PIVOT] > kappa:
            whole, lost, lost_slope = whole + rows[row, WHOLE], lost + count * q, lost_slope + count * p * q
        else:
            gained, gained_slope = gained + count * p, gained_slope + count * p * q
        squares += count * p * p
        bias, leak = bias + rows[row, SIGNAL] * q * q, leak + rows[row, SIGNAL] * p * q
    if tail.last > 0:
        p, q, pq, pp, _ = _integrals(tail, 1.0, math.log(kappa))
        if rows[-1, PIVOT] > kappa:
            lost, lost_slope = lost + q, lost_slope + pq
        else:
            gained, gained_slope = gained + p, gained_slope + pq
        squares += pp
        if with_signal:
            _, _, pq, _, qq = _integrals(tail, -2 * tail.capacity * tail.source, math.log(kappa))
            bias, leak = bias + qq, leak + pq
    return Sums(whole, lost, gained, lost_slope, gained_slope, squares, bias, leak)
