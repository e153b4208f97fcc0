"""log, exp, sine, cosine and the complex log, without branches or calls, so that loops over them vectorise.

Each step is an IEEE operation, so a result has the same bits in every vector lane and on every machine.
They are good to about one unit in the last place, for finite and normal arguments.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import extending, types

from lampost.theory.compile import inlined

intrinsic: Any = extending.intrinsic  # callers leave out the first argument, which no annotation can say

_LN2_HIGH, _LN2_LOW = math.log(2), 2.3190468138462996e-17
_PI_LOW = 1.2246467991473532e-16
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_TAN_EIGHTH = math.tan(math.pi / 8)


def _economised(taylor: Sequence[float], end: float, terms: int) -> tuple[float, ...]:
    """Fewer coefficients with nearly the same values from 0 to `end`, by Chebyshev's economisation."""
    series = list(taylor)
    while (n := len(series) - 1) >= terms:
        term = series.pop()  # less its multiple of T_n on that range
        for k in range(n, 0, -1):
            term *= -end * k * (2 * k - 1) / (2 * (n + k - 1) * (n - k + 1))
            series[k - 1] -= term
    return tuple(series)


# Coefficients, lowest first, as few as keep the error below rounding on the reduced range.
_EXPM1 = tuple(1 / math.factorial(k + 1) for k in range(13))
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(13))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(13))
_SHORT_EXP, _SHORT_SINE, _SHORT_COSINE = (1.0, *_EXPM1[:10]), _SINE[:9], _COSINE[:9]
_SINE, _COSINE = (_economised(each, math.pi * math.pi / 4, 9) for each in (_SINE, _COSINE))
_ATANH = _economised([2 / (2 * k + 3) for k in range(14)], 0.0295, 7)  # in s², with |s| ≤ 3 − 2√2
_ATAN = _economised([(-1) ** k / (2 * k + 1) for k in range(24)], _TAN_EIGHTH * _TAN_EIGHTH, 12)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c, rounded once."""
    return types.float64(*[types.float64] * 3), lambda _, builder, __, values: builder.fma(*values)


def estrin(
    coefficients: Sequence[Any], x: Any, fused: Callable[..., Any], product: Callable[..., Any]
) -> Any:
    """Estrin's scheme keeps the chain of dependent steps short. The lowest term comes last, for accuracy."""
    (lowest, *terms), power = coefficients, x
    while len(terms) > 1:
        paired = [fused(high, power, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, power = paired + terms[2 * len(paired) :], product(power, power)
    return fused(terms[0], x, lowest)


@intrinsic
def polynomial(_: Any, coefficients: Any, x: Any) -> Any:
    """The polynomial with this tuple of coefficients, lowest first, as straight-line code."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        terms = [builder.extract_value(values[0], k) for k in range(len(coefficients))]
        return estrin(terms, values[1], builder.fma, builder.fmul)

    return types.float64(coefficients, types.float64), generate


def _bitcast(source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(target))

    return intrinsic(lambda _, value: (target(source), generate))


_to_bits = _bitcast(types.float64, types.int64)
_from_bits = _bitcast(types.int64, types.float64)


@intrinsic
def choose(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no`, for two numbers already computed."""
    signature = types.float64(types.boolean, types.float64, types.float64)
    return signature, lambda _, builder, __, values: builder.select(*values)


@inlined
def log_near_one(ratio: float, excess: float) -> tuple[float, float]:
    """log(ratio) and log(ratio) − excess, given excess = ratio − 1 with all of its own digits."""
    bits = _to_bits(ratio)
    power = (bits - _ROOT_HALF_BITS) >> 52
    f = choose(power == 0, excess, _from_bits(bits - (power << 52)) - 1.0)
    s = f / (2.0 + f)
    curvature = s * fma(s * s, polynomial(_ATANH, s * s), -f)
    value = fma(power, _LN2_HIGH, f + fma(power, _LN2_LOW, curvature))
    return value, choose(power == 0, curvature, value - excess)


@inlined
def log(x: float) -> float:
    """The natural logarithm of a positive number."""
    return log_near_one(x, x - 1.0)[0]


@inlined
def exp_pair(x: float) -> tuple[float, float]:
    """exp(x) and exp(x) − 1. Below 1e-307 the first is 0."""
    bounded = choose(x < -707.0, -707.0, choose(x > 710.0, 710.0, x))
    rounded = fma(bounded, 1 / _LN2_HIGH, _ROUNDER)
    power = rounded - _ROUNDER
    r = fma(power, -_LN2_LOW, fma(power, -_LN2_HIGH, bounded))
    excess = r * polynomial(_EXPM1, r)
    half_scale = _from_bits((_to_bits(rounded) + 1022) << 52)
    value = choose(x < -707.0, 0.0, fma(excess, 2.0, 2.0) * half_scale)
    return value, choose(power == 0.0, excess, value - 1.0)


@inlined
def _half_turns(size: float, angle: float) -> tuple[float, float]:
    """The same point of the plane, with an angle within π/2 of 0 and a size of either sign."""
    rounded = fma(angle, 1 / math.pi, _ROUNDER)
    turns = rounded - _ROUNDER
    negated = _from_bits(_to_bits(size) ^ (_to_bits(rounded) << 63))  # by an odd half turn
    return negated, fma(turns, -_PI_LOW, fma(turns, -math.pi, angle))


@inlined
def complex_exp(real: float, imag: float) -> complex:
    """exp(real + i imag)."""
    size, r = _half_turns(exp_pair(real)[0], imag)
    return complex(size * polynomial(_COSINE, r * r), size * r * polynomial(_SINE, r * r))


@inlined
def small_complex_exp(weight: float, real: float, imag: float) -> complex:
    """The weight times `complex_exp`, for a rule whose weights are small wherever the exponent is not.

    The relative error is real¹¹/4e7, plus 5e-13 at an angle of π/2 and falling as the angle's 18th power.
    """
    size, r = _half_turns(weight * polynomial(_SHORT_EXP, real), imag)
    return complex(size * polynomial(_SHORT_COSINE, r * r), size * r * polynomial(_SHORT_SINE, r * r))


@inlined
def complex_log1p(v: complex) -> complex:
    """The principal log(1 + v), with its relative accuracy kept for small v. |1 + v| must not be small."""
    excess = fma(v.real, 2.0 + v.real, v.imag * v.imag)
    x, y = abs(1.0 + v.real), abs(v.imag)
    low, high = choose(y > x, x, y), choose(y > x, y, x)
    turned = low > _TAN_EIGHTH * high
    r = choose(turned, low - high, low) / choose(turned, low + high, high)
    angle = fma(r, polynomial(_ATAN, r * r), choose(turned, math.pi / 4, 0.0))
    angle = choose(y > x, math.pi / 2 - angle, angle)
    angle = choose(v.real < -1.0, math.pi - angle, angle)
    return complex(0.5 * log_near_one(1.0 + excess, excess)[0], choose(v.imag < 0.0, -angle, angle))


@inlined
def imaginary_log1p(v: float) -> complex:
    """log(1 + iv) for v ≥ 0."""
    square, steep = v * v, v * _TAN_EIGHTH > 1.0
    turned = v > _TAN_EIGHTH
    r = choose(steep, -1.0, choose(turned, v - 1.0, v)) / choose(steep, v, choose(turned, v + 1.0, 1.0))
    angle = fma(r, polynomial(_ATAN, r * r), choose(steep, math.pi / 2, choose(turned, math.pi / 4, 0.0)))
    return complex(0.5 * log_near_one(1.0 + square, square)[0], angle)


@inlined
def times(a: complex, b: complex) -> complex:
    """The complex product, by fused multiply-adds."""
    return complex(fma(a.real, b.real, -a.imag * b.imag), fma(a.real, b.imag, a.imag * b.real))


@inlined
def reciprocal(z: complex) -> complex:
    """1/z, with no guard against overflow."""
    scale = 1.0 / fma(z.real, z.real, z.imag * z.imag)
    return complex(z.real * scale, -z.imag * scale)
