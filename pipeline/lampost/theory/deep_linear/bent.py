"""The general path, for any shapes: a hyperbola through the saddle, one cell at a time.

Seen from the saddle, the exponent is a sum of terms v − log(1 + v) with v = z/(a + t + n). The real part
of each falls along every ray within 45° left of the vertical. A hyperbola along the middle of that cone
therefore never climbs towards the poles, and needs about as many nodes when a pole is 1e-12 away as when it
is far. The vertical line needs a number that grows as the inverse of that distance.
"""

import math

import numpy as np

from lampost.theory.compile import inlined, inner
from lampost.theory.deep_linear.elementary import (
    complex_exp,
    complex_log1p,
    fma,
    log_near_one,
    times,
)
from lampost.theory.deep_linear.gamma import (
    DEGREE,
    LARGE,
    SERIES,
    SHIFTS,
    complex_stirling_tail,
    large_polygammas,
    polygammas,
    stirling_tail,
    taylor_coefficient,
)
from lampost.theory.deep_linear.workspace import NODES, Record, moment_terms, reconcile

_ANGLE = math.pi / 8
_STEP = 0.072  # the trapezoid rule's error is about exp(−2π angle/step)
_STRETCHES = 4
_NEGLIGIBLE = -37.0  # log of the integrand, relative to the saddle
_TAYLOR_RADIUS = 0.3
_OFF_SADDLE = 0.02  # in widths
_ITERATIONS = 400


def _hyperbola() -> tuple[np.ndarray, np.ndarray]:
    """At unit scale: powers of the nodes, as [stretch, power, real or imaginary, node], and weights."""
    nodes, weights = [], []
    for j in range(_STRETCHES * NODES):
        cosh, sinh = math.cosh(j * _STEP), math.sinh(j * _STEP)
        nodes.append(complex(math.sin(_ANGLE) * (1 - cosh), math.cos(_ANGLE) * sinh))
        weights.append(complex(math.cos(_ANGLE) * cosh, math.sin(_ANGLE) * sinh) * _STEP / math.pi)
    weights[0] /= 2
    powers = np.array([[node**n for node in nodes] for n in range(DEGREE + 1)]).reshape(-1, _STRETCHES, NODES)
    parts = np.stack([powers.real, powers.imag]).transpose(2, 1, 0, 3)
    return parts.copy(), np.reshape(weights, (_STRETCHES, NODES))


_POWERS, _WEIGHTS = _hyperbola()


@inner
def find_saddle(
    groups: Record, lane: int, rho: float, least: float, t: float, gap: float, lag: float
) -> tuple[float, float, float, float]:
    """Solve K′(t) = ρ, with Γ(p + t − lag) for the data. Returns t, the gap, K′ − ρ and the width K″^(−½).

    It leaves each Gamma function's argument in `x`. K′ is concave in the gap and convex in its inverse, so
    Newton's method in the one, going up, or the other, going down, never overshoots.
    """
    for _ in range(_ITERATIONS):
        slope, curvature = -rho, 0.0
        for g in range(len(groups)):
            group = groups[g]
            a, m = group.shape[lane], group.count[lane]
            own_lag = lag if g == 0 else 0.0
            group.x = (a - own_lag - least) + gap
            if m:
                digamma, trigamma = polygammas(group.x)
                slope += m * (log_near_one(group.x / a, (t - own_lag) / a)[0] + digamma)
                curvature += m * trigamma
        width = 1.0 / math.sqrt(curvature)
        if abs(slope) * width <= _OFF_SADDLE:
            return t, gap, slope, width
        step = -slope / (curvature * gap)
        if abs(slope) <= 4e-15 * abs(rho) and abs(step) < 1e-11:  # the saddle is narrower than rounding
            return t, gap, 0.0, width
        factor = 1.0 + step if step > 0.0 else 1.0 / (1.0 - step)
        t, gap = reconcile(t + gap * (step if step > 0.0 else step * factor), gap * factor, least)
    return math.nan, math.nan, math.nan, math.nan


@inner
def _add_far(work: Record, x: float, m: float, scale: float) -> None:
    """Add the Taylor coefficients of m log Γ(x + scale ζ) in ζ."""
    for _ in range(SHIFTS):
        y = 1.0 / x
        power = -m * scale * y
        for n in range(2, DEGREE + 1):
            power *= -scale * y
            work.powers[n] = power
        if x >= LARGE:
            break
        for n in range(2, DEGREE + 1):
            work.far[n] += work.powers[n] / n
        x += 1.0
    for n in range(1, DEGREE + 1):  # from 1, for a whole number of vectors
        work.far[n] = fma(work.powers[n], taylor_coefficient(n, x, y), work.far[n])


@inner
def _add_near(work: Record, x: float, m: float, scale: float, stretch: int) -> None:
    """Add m [log Γ(x + z) − log Γ(x) − z ψ(x)] at each node."""
    linear = -1.0
    if x < LARGE:
        # Π (1 + z/(x + n)) − 1. The branch of its log does not matter, because m is whole.
        for j in range(NODES):
            work.product_real[j], work.product_imag[j] = 0.0, 0.0
        for _ in range(SHIFTS):
            if x >= LARGE:
                break
            y = 1.0 / x
            for j in range(NODES):
                v = complex(_POWERS[stretch, 1, 0, j] * (scale * y), _POWERS[stretch, 1, 1, j] * (scale * y))
                product = complex(work.product_real[j], work.product_imag[j])
                product = times(product, v) + (product + v)
                work.product_real[j], work.product_imag[j] = product.real, product.imag
            linear += y
            x += 1.0
        for j in range(NODES):
            logarithm = complex_log1p(complex(work.product_real[j], work.product_imag[j]))
            work.real[j] -= m * logarithm.real
            work.imag[j] -= m * logarithm.imag
    y = 1.0 / x
    linear -= large_polygammas(y)[0]
    tail_at_saddle = stirling_tail(y)
    for j in range(NODES):
        z = complex(_POWERS[stretch, 1, 0, j] * scale, _POWERS[stretch, 1, 1, j] * scale)
        term = times(complex(x - 0.5 + z.real, z.imag), complex_log1p(complex(z.real * y, z.imag * y)))
        work.real[j] += m * fma(linear, z.real, term.real)
        work.imag[j] += m * fma(linear, z.imag, term.imag)
    for j in range(NODES):
        z = complex(_POWERS[stretch, 1, 0, j] * scale, _POWERS[stretch, 1, 1, j] * scale)
        tail = complex_stirling_tail(complex(x + z.real, z.imag), SERIES)
        work.real[j] += m * (tail.real - tail_at_saddle)
        work.imag[j] += m * tail.imag


@inlined
def _add_four_powers(work: Record, stretch: int, n: int) -> None:
    coefficients = work.far[n], work.far[n + 1], work.far[n + 2], work.far[n + 3]
    for j in range(NODES):
        real, imag = work.real[j], work.imag[j]
        for k in range(4):
            real = fma(coefficients[k], _POWERS[stretch, n + k, 0, j], real)
            imag = fma(coefficients[k], _POWERS[stretch, n + k, 1, j], imag)
        work.real[j], work.imag[j] = real, imag


@inlined
def _sum(terms: np.ndarray, row: int) -> float:
    """In a fixed order, and as four chains that the processor can overlap."""
    a, b, c, d = 0.0, 0.0, 0.0, 0.0
    for j in range(0, NODES, 4):
        a, b, c, d = a + terms[row, j], b + terms[row, j + 1], c + terms[row, j + 2], d + terms[row, j + 3]
    return (a + b) + (c + d)


@inner
def integrate_bent(
    groups: Record, work: Record, lane: int, slope: float, width: float, gap: float, y: float
) -> None:
    """Integrate about the saddle in `x`, relative to the integrand there; `gap` reaches the nearest pole.

    `work.sums` gets the integral (NaN if it did not converge), then those of `moment_terms`.
    """
    scale = min(3.0 * width, 1.5 * gap)
    for k in range(4):
        work.sums[k] = 0.0
    for stretch in range(_STRETCHES):
        reach = scale * _POWERS[stretch, 1, 1, NODES - 1] / math.cos(_ANGLE)
        for j in range(NODES):
            work.real[j], work.imag[j], work.far[j] = 0.0, 0.0, 0.0
        any_far = False
        for g in range(len(groups)):
            x, m = groups[g].x, groups[g].count[lane]
            if m and not x > 0.0:  # no number of shifts would do
                work.sums[0] = math.nan
                return
            if m and reach <= _TAYLOR_RADIUS * x:
                _add_far(work, x, m, scale)
                any_far = True
            elif m:
                _add_near(work, x, m, scale, stretch)
        work.far[1] = slope * scale
        for n in range(1, DEGREE + 1 if any_far else 2, 4):
            _add_four_powers(work, stretch, n)
        finished = work.real[NODES - 1] < _NEGLIGIBLE

        for j in range(NODES):
            f = times(complex_exp(work.real[j], work.imag[j]), _WEIGHTS[stretch, j])
            work.real[j], work.imag[j] = f.real * scale, f.imag * scale
        for j in range(NODES):
            f = complex(work.real[j], work.imag[j])
            z = complex(_POWERS[stretch, 1, 0, j] * scale, _POWERS[stretch, 1, 1, j] * scale)
            first, second, third = moment_terms(f, complex(z.real * y, z.imag * y), y)
            work.terms[0, j], work.terms[1, j], work.terms[2, j], work.terms[3, j] = (
                f.real,
                first,
                second,
                third,
            )
        for k in range(4):
            work.sums[k] += _sum(work.terms, k)
        if finished:
            return
    work.sums[0] = math.nan
