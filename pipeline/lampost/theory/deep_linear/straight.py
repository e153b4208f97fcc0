"""The fast paths, for large shapes: the vertical line through the saddle, for a block of cells at once.

Where every pole is far, the exponent is a Taylor polynomial and the integrand is nearly Gaussian, so a few
Gauss-Hermite nodes serve, the fewer the farther the poles are. Where only the least shape's pole is
near, its log Γ is taken in full and the trapezoid rule goes on until the integrand has died. Every loop over
the lanes vectorises.
"""

import math

import numpy as np
from numpy.polynomial import hermite_e

from lampost.theory.compile import inlined, inner
from lampost.theory.deep_linear.elementary import (
    choose,
    complex_exp,
    exp_pair,
    fma,
    imaginary_log1p,
    log,
    log_near_one,
    reciprocal,
    small_complex_exp,
    times,
)
from lampost.theory.deep_linear.gamma import (
    DEGREE,
    FAIRLY_LARGE,
    LARGE,
    LONG_SERIES,
    complex_stirling_tail,
    large_log_moment,
    large_polygammas,
    stirling_tail,
    taylor_coefficient,
)
from lampost.theory.deep_linear.workspace import (
    BENT,
    LANES,
    MOVING,
    NEAR,
    Record,
    moments,
    reconcile,
)

# The Gauss-Hermite rules: the least distance to a pole in units of the saddle's width, the pairs of nodes, and the
# polynomial's degree. With each, the rule and the polynomial together cost less than 1e-13.
_DISTANCES = np.array([200.0, 60.0, 30.0, 22.0, 15.0, 10.0])
_PAIRS = np.array([4, 5, 6, 7, 8, 9])
_DEGREES = np.array([8, 10, 12, 16, 18, DEGREE])
_LOW_DEGREE = 12
_OTHER_POLES = 14.0  # beside a near one, which makes the integrand's tails longer
_LEAST_OTHER_POLE = 48.0  # not in widths: beside a gap below LARGE, the tails reach about 40 whatever that is
_OFF_SADDLE = 0.1
# A block takes as many nodes as its slowest lane, and those grow as 1/gap. So near cells queue by this over the gap.
_QUEUE_GAP = (BENT - NEAR - 0.5) * FAIRLY_LARGE
_MANY_CELLS = 2**13  # fewer would not fill those queues
_STEP, _STEPS_TO_POLE = 0.7, 6.2  # of the trapezoid rule: at most, and at least
_ITERATIONS = 12
_MOST_NEAR_NODES = 48
_NEGLIGIBLE = -37.0  # log of the integrand, relative to the saddle


def _hermite_rule(pairs: int) -> np.ndarray:
    """The nodes from 0 up, above their weights in units of the first, which stays. Padded to the longest rule."""
    nodes, weights = (each[pairs:] for each in hermite_e.hermegauss(2 * pairs + 1))
    weights[1:] /= weights[0]
    return np.pad([nodes, weights], [(0, 0), (0, _PAIRS[-1] - pairs)])


_RULES = np.array([_hermite_rule(pairs) for pairs in _PAIRS])


@inlined
def _add_derivatives(work: Record, i: int, m: float, first: float, second: float) -> None:
    work.slope[i] = fma(m, first, work.slope[i])
    work.curvature[i] = fma(m, second, work.curvature[i])
    work.third[i] = fma(m * second, second, work.third[i])  # about −K‴


@inner
def approach_saddle(groups: Record, work: Record, is_new: bool, halley: float) -> None:
    """Newton's method in the log of the gap, or Halley's if `halley` is 1 and not 0. New cells start at t = 0.

    One step of Halley's brings most cells there. The others get the path MOVING, so that a block need not wait
    for them. A lane stops by itself, so its neighbours cannot affect it.
    """
    is_first_step = is_new and halley == 1.0
    for i in range(LANES if is_new else 0):
        work.t[i] = 0.0
        work.gap[i] = work.least[i]
    for iteration in range(_ITERATIONS + 1):
        for i in range(LANES):
            work.slope[i], work.curvature[i], work.third[i] = -work.rho[i], 0.0, 0.0
        for g in range(len(groups)):
            group = groups[g]
            if is_first_step and iteration == 0:  # at t = 0 there is no logarithm to take
                for i in range(LANES):
                    digamma, trigamma = large_polygammas(1.0 / group.shape[i])
                    _add_derivatives(work, i, group.count[i], digamma, trigamma)
                continue
            for i in range(LANES):
                a, m = group.shape[i], group.count[i]
                x = (a - work.least[i]) + work.gap[i]
                both = 1.0 / (a * x)
                digamma, trigamma = large_polygammas(both * a)
                logarithm = log_near_one(x * (both * x), work.t[i] * (both * x))[0]
                _add_derivatives(work, i, m, logarithm + digamma, trigamma)
        moving = 0
        for i in range(LANES):
            moves = (work.slope[i] * work.slope[i] > _OFF_SADDLE * _OFF_SADDLE * work.curvature[i]) & (
                work.gap[i] > 2.0
            )
            work.x[i] = choose(moves, 1.0, 0.0)
            work.path[i] = choose(moves & is_first_step, MOVING, BENT)
            moving += moves
        if moving == 0 or iteration == (1 if is_first_step else _ITERATIONS):
            return
        for i in range(LANES):
            slope, curvature, gap = work.slope[i], work.curvature[i], work.gap[i]
            bend = halley * 0.5 * slope * (gap * work.third[i] / curvature - 1.0)
            derivative = curvature * gap
            step = -slope / (derivative + choose(bend > -0.5 * derivative, bend, -0.5 * derivative))
            factor, excess = exp_pair(choose(step < -3.0, -3.0, choose(step > 3.0, 3.0, step)))
            t, new_gap = reconcile(fma(gap, excess, work.t[i]), gap * factor, work.least[i])
            work.t[i] = choose(work.x[i] == 1.0, t, work.t[i])
            work.gap[i] = choose(work.x[i] == 1.0, new_gap, gap)


@inner
def choose_paths(groups: Record, work: Record, size: int) -> bool:
    """Set the `path` of each lane that has found its saddle. Returns whether all can go on together."""
    for i in range(LANES):
        work.x[i] = math.inf  # the distance to the poles of the shapes above the least
    for g in range(len(groups)):
        group = groups[g]
        for i in range(LANES):
            x = (group.shape[i] - work.least[i]) + work.gap[i]
            work.x[i] = choose((group.shape[i] > work.least[i]) & (x < work.x[i]), x, work.x[i])
    data, queue_gap = groups[0], _QUEUE_GAP if size >= _MANY_CELLS else 0.0
    for i in range(LANES):
        curvature, pole = work.curvature[i], _nearest_pole(data, work, i)
        gap, others = work.gap[i], work.x[i]
        able = work.slope[i] * work.slope[i] <= 4 * _OFF_SADDLE * _OFF_SADDLE * curvature
        able &= work.least[i] >= LARGE
        distance = choose(able & (gap >= LARGE), pole * pole * curvature, 0.0)  # in widths, squared
        near = able & (others * others * curvature >= _OTHER_POLES * _OTHER_POLES)
        near &= (gap >= LARGE) | ((gap >= FAIRLY_LARGE) & (others >= _LEAST_OTHER_POLE))
        path = choose(near, NEAR + np.floor(queue_gap / gap), BENT)
        for rule in range(NEAR - 1, -1, -1):
            path = choose(distance >= _DISTANCES[rule] * _DISTANCES[rule], rule, path)
        work.path[i] = choose(work.path[i] == MOVING, MOVING, path)
    unlike = 0
    for i in range(LANES):
        unlike += work.path[i] != work.path[0]
    return unlike == 0 and work.path[0] != MOVING


@inlined
def _nearest_pole(data: Record, work: Record, i: int) -> float:
    """Of the integrand or of its moments, which have theirs at p + t = 1 and 2."""
    lagged = (data.shape[i] - work.least[i]) + work.gap[i] - 2.0
    return choose(lagged < work.gap[i], lagged, work.gap[i])


@inner
def integrate_straight(groups: Record, work: Record, path: int) -> None:
    """log D and the moments of a block whose lanes share a path. log D is NaN if a lane did not converge."""
    data, near = groups[0], path >= NEAR
    rule = min(path, NEAR - 1)
    for i in range(LANES):  # the unit of the nodes: the saddle's width, or the trapezoid rule's step
        pole = _nearest_pole(data, work, i)
        inverse_square = fma(
            work.curvature[i], 1 / (_STEP * _STEP), _STEPS_TO_POLE * _STEPS_TO_POLE / (pole * pole)
        )
        work.scale[i] = 1.0 / math.sqrt(choose(near, inverse_square, work.curvature[i]))
    _expand(groups, work, near, _DEGREES[rule])
    for i in range(LANES):
        work.x[i] = (data.shape[i] - work.least[i]) + work.gap[i]
        work.y[i] = 1.0 / (work.x[i] - 1.0)
        work.total[i], work.first[i], work.second[i] = 0.5, 0.0, 0.5 / (work.x[i] - 2.0)
    for node in range(1, 1 + (_MOST_NEAR_NODES if near else _PAIRS[rule])):
        u = float(node) if near else _RULES[rule, 0, node]
        gaussian = 0.0 if near else 0.5 * u * u  # which the Gauss-Hermite weights hold
        if _DEGREES[rule] <= _LOW_DEGREE:  # a constant degree lets the compiler unroll the polynomial
            _exponent(work, u, gaussian, _LOW_DEGREE)
        else:
            _exponent(work, u, gaussian, DEGREE)
        if not near:
            weight = _RULES[rule, 1, node]
            for i in range(LANES):
                f = small_complex_exp(weight, work.power[i], work.ratio[i])
                work.power[i], work.ratio[i] = f.real, f.imag
        elif _near_integrand(work, u) == 0:
            break
        _add_node(work, u)

    unit = (1.0 if near else _RULES[rule, 1, 0]) / math.pi
    for i in range(LANES):
        value = work.log_density[i] + log(work.total[i] * work.scale[i] * unit)
        work.log_density[i] = choose(near & (work.alive[i] == 1.0), math.nan, value)
        work.variance_ratio[i], work.kurtosis[i] = moments(
            data.shape[i], work.y[i], work.total[i], work.first[i], work.second[i]
        )


@inlined
def _exponent(work: Record, u: float, gaussian: float, degree: int) -> None:
    """The Taylor polynomial at the node iu: its real part in `power`, and its imaginary part in `ratio`."""
    for i in range(LANES):
        even, odd = work.taylor[degree, i], work.taylor[degree - 1, i]
        for k in range(1, degree // 2):
            even = fma(even, -u * u, work.taylor[degree - 2 * k, i])
            odd = fma(odd, -u * u, work.taylor[degree - 2 * k - 1, i])
        work.power[i], work.ratio[i] = fma(-u * u, even, gaussian), u * odd


@inner
def _expand(groups: Record, work: Record, near: bool, degree: int) -> None:
    """The exponent at the saddle, and its Taylor coefficients in units of `scale`, less any near shape's."""
    for i in range(LANES):
        work.log_density[i] = -work.t[i] * work.rho[i]
        work.near_count[i], work.alive[i] = 0.0, 1.0
        work.taylor[1, i] = work.slope[i] * work.scale[i]
        work.taylor[2, i] = 0.5 * work.curvature[i] * (work.scale[i] * work.scale[i])
    for n in range(3, 1 + (_LOW_DEGREE if degree <= _LOW_DEGREE else DEGREE)):
        for i in range(LANES):
            work.taylor[n, i] = 0.0
    for g in range(len(groups)):
        group = groups[g]
        for i in range(LANES):
            a, m = group.shape[i], group.count[i]
            x = (a - work.least[i]) + work.gap[i]
            work.log_density[i] = fma(m, large_log_moment(a, work.t[i], x), work.log_density[i])
            work.x[i], work.y[i] = x, 1.0 / x
        for i in range(LANES):
            left_out = choose(near & (group.shape[i] == work.least[i]), group.count[i], 0.0)
            work.near_count[i] += left_out
            work.ratio[i] = -work.scale[i] * work.y[i]
            work.power[i] = (group.count[i] - left_out) * (work.ratio[i] * work.ratio[i])
        for n in range(3, degree, 2):  # two at a time, which share the powers of y
            for i in range(LANES):
                x, y, power = work.x[i], work.y[i], work.power[i] * work.ratio[i]
                work.power[i] = power * work.ratio[i]
                work.taylor[n, i] = fma(power, taylor_coefficient(n, x, y), work.taylor[n, i])
                work.taylor[n + 1, i] = fma(
                    work.power[i], taylor_coefficient(n + 1, x, y), work.taylor[n + 1, i]
                )
    for i in range(LANES if near else 0):
        y = 1.0 / work.gap[i]
        work.near_ratio[i] = work.scale[i] * y
        work.near_tail[i] = complex_stirling_tail(complex(work.gap[i], 0.0), LONG_SERIES).real
        # The height took the short series. So did the derivatives, but those cancel below.
        work.log_density[i] += work.near_count[i] * (work.near_tail[i] - stirling_tail(y))
        digamma, trigamma = large_polygammas(y)
        work.taylor[1, i] -= work.near_count[i] * (1.0 + digamma) * work.scale[i]
        work.taylor[2, i] -= work.near_count[i] * (0.5 * trigamma) * (work.scale[i] * work.scale[i])


@inner
def _near_integrand(work: Record, u: float) -> int:
    """Add the least shape's log Γ to a node's exponent, and exponentiate. Returns how many lanes are alive."""
    for i in range(LANES):
        logarithm = imaginary_log1p(u * work.near_ratio[i])
        m, x, z = work.near_count[i], work.gap[i] - 0.5, u * work.scale[i]
        work.power[i] = fma(m, fma(x, logarithm.real, -z * logarithm.imag), work.power[i])
        work.ratio[i] = fma(m, fma(x, logarithm.imag, z * logarithm.real), work.ratio[i])
    count = 0
    for i in range(LANES):
        m, tail = (
            work.near_count[i],
            complex_stirling_tail(complex(work.gap[i], u * work.scale[i]), LONG_SERIES),
        )
        real = fma(m, tail.real - work.near_tail[i], work.power[i])
        # The integrand only falls. Further out the polynomial means nothing, so a lane that has died stays dead.
        alive = (work.alive[i] == 1.0) & (real > _NEGLIGIBLE)
        work.power[i], work.alive[i] = choose(alive, real, -1e3), choose(alive, 1.0, 0.0)
        work.ratio[i] = choose(alive, fma(m, tail.imag, work.ratio[i]), 0.0)
        count += alive
    for i in range(LANES if count else 0):
        f = complex_exp(work.power[i], work.ratio[i])
        work.power[i], work.ratio[i] = f.real, f.imag
    return count


@inner
def _add_node(work: Record, u: float) -> None:
    """Add to the sums the node whose weight is in `power` and `ratio`.

    This is `moment_terms` at iη, over their common denominator (1 + iη)(1 − y + iη).
    """
    for i in range(LANES):
        y = work.y[i]
        eta, less = u * work.scale[i] * y, 1.0 - y
        real, imag = fma(-eta, eta, less), fma(eta, less, eta)
        share = times(complex(work.power[i], work.ratio[i]), reciprocal(complex(real, imag)))
        work.total[i] += work.power[i]
        work.first[i] = fma(eta, fma(share.real, eta, share.imag * less), work.first[i])
        work.second[i] += fma(share.real, fma(-eta, eta, y), share.imag * (eta * y))
