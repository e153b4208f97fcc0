"""The fast path, for large shapes: the vertical line through the saddle, for a block of cells at once.

The exponent is a Taylor polynomial, so a node needs no logarithm. Every loop over the lanes vectorises.
"""

import math

from lampost.theory.compile import inner
from lampost.theory.deep_linear.elementary import choose, complex_exp, exp_pair, fma, log, log_near_one
from lampost.theory.deep_linear.gamma import (
    DEGREE,
    LARGE,
    large_log_moment,
    large_polygammas,
    taylor_coefficient,
)
from lampost.theory.deep_linear.workspace import LANES, Record, moment_terms, moments, reconcile

# In units of the saddle's width. With the poles this far, the step, the reach and the polynomial each
# cost less than 1e-13.
_POLE_DISTANCE = 10.0
_STEP = 0.64
_NODES = 13
_OFF_SADDLE = 0.1
_ITERATIONS = 12


@inner
def approach_saddle(groups: Record, work: Record) -> None:
    """Newton's method in the log of the gap. A lane stops by itself, so its neighbours cannot affect it."""
    for i in range(LANES):
        work.t[i] = 0.0
        work.gap[i] = work.least[i]
    for iteration in range(_ITERATIONS + 1):
        for i in range(LANES):
            work.slope[i] = -work.rho[i]
            work.curvature[i] = 0.0
        for g in range(len(groups)):
            group = groups[g]
            for i in range(LANES):
                a, m = group.shape[i], group.count[i]
                x = (a - work.least[i]) + work.gap[i]
                both = 1.0 / (a * x)
                digamma, trigamma = large_polygammas(both * a)
                logarithm = log_near_one(x * (both * x), work.t[i] * (both * x))[0]
                work.slope[i] = fma(m, logarithm + digamma, work.slope[i])
                work.curvature[i] = fma(m, trigamma, work.curvature[i])
        if iteration == _ITERATIONS:
            return
        moving = 0
        for i in range(LANES):
            slope, curvature, gap = work.slope[i], work.curvature[i], work.gap[i]
            step = -slope / (curvature * gap)
            factor, excess = exp_pair(choose(step < -3.0, -3.0, choose(step > 3.0, 3.0, step)))
            t, new_gap = reconcile(fma(gap, excess, work.t[i]), gap * factor, work.least[i])
            moves = (slope * slope > _OFF_SADDLE**2 * curvature) & (gap > 2.0)
            work.t[i] = choose(moves, t, work.t[i])
            work.gap[i] = choose(moves, new_gap, gap)
            moving += moves
        if moving == 0:
            return


@inner
def integrate_straight(groups: Record, work: Record) -> None:
    """log D and the moments near the saddles found. log D is NaN where this path is not exact."""
    for i in range(LANES):
        work.scale[i] = 1.0 / math.sqrt(work.curvature[i])
        work.log_density[i] = -work.t[i] * work.rho[i]
    for n in range(2, DEGREE + 1):
        for i in range(LANES):
            work.taylor[n, i] = 0.0
    for g in range(len(groups)):
        group = groups[g]
        for i in range(LANES):
            a, m = group.shape[i], group.count[i]
            x = (a - work.least[i]) + work.gap[i]
            work.log_density[i] = fma(m, large_log_moment(a, work.t[i], x), work.log_density[i])
            work.x[i], work.y[i] = x, 1.0 / x
            work.ratio[i] = -work.scale[i] * work.y[i]
            work.power[i] = m * work.ratio[i]
        for n in range(2, DEGREE + 1):
            for i in range(LANES):
                work.power[i] *= work.ratio[i]
                coefficient = taylor_coefficient(n, work.x[i], work.y[i])
                work.taylor[n, i] = fma(work.power[i], coefficient, work.taylor[n, i])

    data = groups[0]
    for i in range(LANES):
        work.taylor[1, i] = work.slope[i] * work.scale[i]
        work.x[i] = (data.shape[i] - work.least[i]) + work.gap[i]
        work.y[i] = 1.0 / (work.x[i] - 1.0)
        work.total[i], work.first[i], work.second[i] = 0.5, 0.0, 0.0
        work.third[i] = 0.5 / (work.x[i] - 2.0)
    for node in range(1, _NODES + 1):
        u = node * _STEP
        for i in range(LANES):
            even, odd = 0.0, 0.0
            for k in range(DEGREE // 2):
                even = fma(even, -u * u, work.taylor[DEGREE - 2 * k, i])
                odd = fma(odd, -u * u, work.taylor[DEGREE - 2 * k - 1, i])
            work.power[i], work.ratio[i] = -u * u * even, u * odd
        for i in range(LANES):
            f = complex_exp(work.power[i], work.ratio[i])
            work.power[i], work.ratio[i] = f.real, f.imag
        for i in range(LANES):
            f = complex(work.power[i], work.ratio[i])
            first, second, third = moment_terms(f, complex(0.0, u * work.scale[i] * work.y[i]), work.y[i])
            work.total[i] += f.real
            work.first[i] += first
            work.second[i] += second
            work.third[i] += third

    for i in range(LANES):
        reach = _POLE_DISTANCE * work.scale[i]
        large = (work.least[i] >= LARGE) & (work.gap[i] >= LARGE)
        exact = large & (work.gap[i] >= reach) & (work.x[i] - 2.0 >= reach)
        exact &= abs(work.taylor[1, i]) <= 2 * _OFF_SADDLE
        value = work.log_density[i] + log(work.total[i] * work.scale[i] * (_STEP / math.pi))
        work.log_density[i] = choose(exact, value, math.nan)
        work.variance_ratio[i], work.kurtosis[i] = moments(
            data.shape[i], work.y[i], work.total[i], work.first[i], work.second[i], work.third[i]
        )
