"""The compiled kernel: D = (1/2πi) ∫ exp(K(t) − tρ) dt and its moments, at a cost that ignores depth.

K(t) = Σ log Γ(a + t) − log Γ(a) − t log a over the shapes a = P/2, N_1/2, …, N_L/2. D is the Meijer G
function of Hanin and Zlokapa (version of January 3, 2023, equation 2.11) over the product of the Γ(a).
"""

import math

import numpy as np

from lampost.theory.compile import compiled, inlined, inner
from lampost.theory.deep_linear.bent import find_saddle, integrate_bent
from lampost.theory.deep_linear.elementary import choose, exp_pair, log
from lampost.theory.deep_linear.gamma import log_moment, polygammas
from lampost.theory.deep_linear.straight import approach_saddle, choose_paths, integrate_straight
from lampost.theory.deep_linear.workspace import (
    BENT,
    LANES,
    MOVING,
    Record,
    add_prefactor,
    dequeue,
    enqueue,
    load,
    load_rho,
    moments,
    plain,
    take_block,
)

POSTERIOR, DENSITY, MODE, SADDLE = range(4)

# Below both, in uV and uV², the contour's kurtosis loses more digits than the expansion's.
_NARROW_PRIOR, _NARROW_ERROR = 1e-3, 5e-10
_MODE_ITERATIONS = 30
_TINY = 1e-50


@inner
def _lagged_saddle(groups: Record, work: Record, lane: int, lag: float) -> tuple[float, float, float, float]:
    """`find_saddle`, starting from the lane's t if that lies right of the poles."""
    least = min(work.least[lane], groups[0].shape[lane] - lag)
    t, gap = work.t[lane], work.gap[lane]
    if least < work.least[lane]:
        gap = max(gap - (work.least[lane] - least), min(gap, 1.0))
        t = gap - least
    return find_saddle(groups, lane, work.rho[lane], least, t, gap, lag)


@inner
def _lagged_integral(groups: Record, work: Record, lane: int, lag: float) -> tuple[float, float, float]:
    """The log of the integral with Γ(p + t − lag), on its own saddle, over the plain integrand at `base`.

    The terms linear in the move of the saddle are left out: they can be 1e9, and cancel in the kurtosis.
    That move is returned too, with what rounding took from it.
    """
    pole_move = work.least[lane] - min(work.least[lane], groups[0].shape[lane] - lag)
    _, gap, slope, width = _lagged_saddle(groups, work, lane, lag)
    if math.isnan(width):
        return math.nan, math.nan, math.nan
    integrate_bent(groups, work, lane, slope, width, gap, 0.0)
    total, gap_move = _log_integral(work), gap - work.gap[lane]
    move = pole_move + gap_move
    for g in range(len(groups)):
        group = groups[g]
        if group.count[lane]:
            own_move = (pole_move - lag) + gap_move if g == 0 else move
            total += group.count[lane] * log_moment(group.base, own_move, group.x)
    return total, move, gap_move - (move - pole_move)


@inlined
def _log_integral(work: Record) -> float:
    return choose(work.sums[0] > 0.0, log(work.sums[0]), math.nan)


@inner
def _general(groups: Record, work: Record, lane: int, with_moments: bool) -> None:
    """One lane by the bent contour, from where the fast path left its saddle."""
    rho = work.rho[lane]
    t, gap, slope, width = _lagged_saddle(groups, work, lane, 0.0)
    work.t[lane], work.gap[lane] = t, gap
    if math.isnan(width):
        work.log_density[lane] = math.nan
        return
    x, p = groups[0].x, groups[0].shape[lane]
    # The moments have poles at p + t = 1 and 2. They share the nodes if the contour clears those, by
    # enough that p + t − 2 keeps its digits.
    shared = with_moments and x - 2.0 >= max(0.1 * width, 0.01)
    y = 1.0 / (x - 1.0) if shared else 0.0
    integrate_bent(groups, work, lane, slope, width, min(gap, x - 2.0) if shared else gap, y)
    log_integral = _log_integral(work)
    height = -t * rho
    for g in range(len(groups)):
        group = groups[g]
        group.base = group.x
        if group.count[lane]:
            height += group.count[lane] * log_moment(group.shape[lane], t, group.x)
    work.log_density[lane] = height + log_integral
    if shared:
        sums = work.sums
        work.variance_ratio[lane], work.kurtosis[lane] = moments(p, y, sums[0], sums[1], sums[2] + sums[3])
    elif with_moments:
        first, first_move, first_lost = _lagged_integral(groups, work, lane, 1.0)
        second, second_move, second_lost = _lagged_integral(groups, work, lane, 2.0)
        for g in range(len(groups)):  # `log_moment` holds this part of the slope
            slope -= groups[g].count[lane] * polygammas(groups[g].base)[0]
        log_mean = first - log_integral + first_move * slope + log(p / x)
        moves = (second_move - 2.0 * first_move) + (second_lost - 2.0 * first_lost)
        work.variance_ratio[lane] = exp_pair(log_mean)[0]
        work.kurtosis[lane] = 3.0 * exp_pair(second - 2.0 * first + log_integral + moves * slope)[1]


@inner
def _mend_small_kurtosis(groups: Record, work: Record) -> None:
    """Where the prior of Q is much narrower than the likelihood, the kurtosis is a small difference of sums.

    There the posterior is the tilted prior, of relative variance V, times a Gaussian of precision u = p/c,
    and the kurtosis is 3V/(1 + uV) to a relative error of uV².
    """
    data = groups[0]
    for i in range(LANES):
        work.x[i] = data.shape[i] / work.variance_ratio[i]
        work.total[i] = 0.0
    for g in range(1, len(groups)):
        group = groups[g]
        for i in range(LANES):
            y = 1.0 / abs((group.shape[i] - data.shape[i]) + work.x[i])
            work.total[i] += group.count[i] * choose(y < 1e-3, y * (1.0 - y * (0.5 - y / 3.0)), 1.0)
    for i in range(LANES):
        u, logarithm = work.x[i], work.total[i]
        variance = logarithm * (1.0 + logarithm * (0.5 + logarithm / 6.0))
        share = logarithm * choose(u > 1.0, u, 1.0)
        narrow = (share < _NARROW_PRIOR) & (share * logarithm < _NARROW_ERROR)
        work.kurtosis[i] = choose(narrow, 3.0 * variance / (1.0 + u * variance), work.kurtosis[i])


@inner
def _repeats(groups: Record, lane: int) -> bool:
    """Whether a lane has the shapes of the lane before it."""
    for g in range(len(groups)):
        group = groups[g]
        if (
            lane == 0
            or group.shape[lane] != group.shape[lane - 1]
            or group.count[lane] != group.count[lane - 1]
        ):
            return False
    return True


@inner
def _mode(groups: Record, work: Record, lane: int) -> float:
    """Newton's method from the mean on ∂ log D/∂ρ = −⟨t⟩, whose own derivative is the variance of t."""
    rho = 0.0
    for g in range(len(groups)):
        rho += groups[g].count[lane] * polygammas(groups[g].shape[lane])[0]
    t, gap = 0.0, work.least[lane]
    for _ in range(_MODE_ITERATIONS):
        t, gap, slope, width = find_saddle(groups, lane, rho, work.least[lane], t, gap, 0.0)
        if math.isnan(width):
            break
        integrate_bent(groups, work, lane, slope, width, gap, _TINY)  # then v is −z times that
        mean = -work.sums[1] / work.sums[0] / _TINY
        step = (t + mean) / (work.sums[2] / work.sums[0] / (_TINY * _TINY) - mean * mean)
        rho += step
        if abs(step) * width < 1e-8:  # the error left is of the order of its square
            return rho
    return math.nan


@compiled
def run(
    task: int,
    widths: np.ndarray,
    counts: np.ndarray,
    arguments: np.ndarray,
    out: np.ndarray,
    groups: Record,
    scratch: Record,
) -> None:
    """One entry for every task, so that the contour code is compiled once. Inputs must lie in the domain.

    task       rows of `arguments`   rows of `out`
    POSTERIOR  P, N0, ν, σ²          log Z, log D, c, kurtosis
    DENSITY    P, ρ                  log D
    MODE       P, anything           the ρ at which D peaks
    SADDLE     P, ρ, lag             t, its gap to the pole, p + t − lag, the width
    """
    shapes, work = plain(groups), plain(scratch)[0]
    size, start = out.shape[1], np.int64(0)
    while True:
        path, used = dequeue(work, LANES if start < size else 1)
        is_new = used == 0
        if is_new:
            if start >= size:
                return
            used = take_block(work, start, size)
            start += LANES
        load(shapes, work, widths, counts, arguments)
        if is_new and task == POSTERIOR:
            load_rho(shapes, work, arguments)
        elif is_new:
            for i in range(LANES):
                work.rho[i] = arguments[1, work.cell[i]]
        if task == MODE:
            for i in range(used):
                cell = work.cell[i]
                out[0, cell] = out[0, cell - 1] if _repeats(shapes, i) else _mode(shapes, work, i)
            continue
        has_no_path = is_new or path == MOVING
        if has_no_path:
            # SADDLE tilts Monte Carlo draws, so another route to it would move their random streams.
            approach_saddle(shapes, work, is_new, 0.0 if task == SADDLE else 1.0)
        if task == SADDLE:
            for i in range(used):
                cell = work.cell[i]
                out[0, cell], out[1, cell], _, out[3, cell] = _lagged_saddle(
                    shapes, work, i, arguments[2, cell]
                )
                out[2, cell] = shapes[0].x
            continue
        if has_no_path:
            if not choose_paths(shapes, work, size):
                enqueue(work, used)  # to wait until the cells of one path fill a block
                continue
            path = np.int64(work.path[0])
        if path != BENT:
            integrate_straight(shapes, work, path)
        for i in range(used):
            if path == BENT or math.isnan(work.log_density[i]):
                _general(shapes, work, i, task == POSTERIOR)
        if task == DENSITY:
            for i in range(used):
                out[0, work.cell[i]] = work.log_density[i]
            continue
        _mend_small_kurtosis(shapes, work)
        add_prefactor(shapes, work, arguments)
        for i in range(used):
            at = np.uint64(work.cell[i])
            out[0, at], out[1, at] = work.log_evidence[i], work.log_density[i]
            out[2, at], out[3, at] = work.variance_ratio[i], work.kurtosis[i]
