"""The lowest point of a valley that is known only on a grid, with what the grid leaves in doubt.

The values come as (draw, point). The first draw is what was measured, and the others have fresh noise. A setting that
diverged is infinite.
"""

import numpy as np
from scipy import special

# The lowest point is taken this share of the way from the parabola's to that of Akima's curve (J. ACM 17, 1970).
# Their errors ripple in opposite ways as the true point moves between grid points.
_SHARE = 0.4
# Both lean to the gentle side of a lopsided valley: more if it steepens at once, and less if gradually. The shift and
# its doubt span the two kinds. All are in steps of the grid, for a valley that bends on one side only.
_SHIFT, _SHIFT_DOUBT, _RIPPLE = 0.23, 0.125, 0.04
_LEAST_DOUBT = 0.01
# A neighbour that rises this many times more than the other side is past a cliff, and gives no shape.
_WALL = 8.0


class Doubts:
    """Normal numbers for each draw, which are 0 for the first. All valleys have one shape, so they err in `common`."""

    def __init__(self, count: int, seed: int) -> None:
        self._count, self._rng = count, np.random.default_rng([1, seed])
        self.common = np.c_[np.zeros(3), np.random.default_rng(0).normal(size=(3, count))]

    def normal(self, columns: int) -> np.ndarray:
        return np.vstack([np.zeros(columns), self._rng.normal(size=(self._count, columns))])


def is_log_spaced(values: np.ndarray) -> bool:
    """Whether the logs are more evenly spaced than the values."""
    distinct = np.unique(values)
    if distinct[0] <= 0 or len(distinct) < 3:
        return bool(distinct[0] > 0)
    plain, logs = (np.std(np.diff(each) / np.ptp(each)) for each in (distinct, np.log(distinct)))
    return bool(logs < plain)


def open_sides(grid: np.ndarray, point: np.ndarray) -> np.ndarray:
    """For each axis, whether the point's line ends below it, and above it. Scattered points have no lines."""
    sides = []
    for axis, values in enumerate(grid.T):
        line = values[np.delete(grid == point, axis, axis=1).all(axis=1)]
        line = line if len(line) > 2 else values
        sides.append([point[axis] == line.min(), point[axis] == line.max()])
    return np.array(sides)


def profile(grid: np.ndarray, y: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sorted values of one axis of `grid` (point, axis), the lowest `y` over the others at each, and its point."""
    x, level = np.unique(grid[:, axis], return_inverse=True)
    lines = [np.flatnonzero(level == at) for at in range(len(x))]
    bests, rest = np.array([rows[y[0, rows].argmin()] for rows in lines]), np.delete(grid, axis, axis=1)
    on_grid = np.transpose([y[:, rows].min(axis=1) for rows in lines])
    if not rest.size:
        return x, on_grid, bests
    profiles = [profile(rest[rows], y[:, rows], 0)[:2] for rows in lines]
    least = np.transpose([lowest(*each)[1] for each in profiles])
    # Among settings that nearly diverged, a parabola can dip without end. So none may dip below its grid points by
    # more than the valley bends at its best.
    (best,) = profiles[on_grid[0].argmin()][1][:1]
    beside = best[max(best.argmin() - 1, 0) : best.argmin() + 2] - best.min()
    return x, np.maximum(least, on_grid - beside[np.isfinite(beside)].sum() / 4), bests


def roughness(profiles: list[tuple[np.ndarray, np.ndarray]]) -> float:
    """The noise that would explain how far the five points around each lowest are from a cubic."""
    for count in (5, 4):
        sizes = []
        for x, (y,) in profiles:
            near = np.sort(
                np.argsort(np.abs(np.arange(len(y)) - y.argmin()) + 1e9 * np.isinf(y), kind="stable")[:count]
            )
            if len(near) == count and np.isfinite(y[near]).all():
                weights = 1 / (x[near, None] - x[near] + np.eye(count)).prod(axis=1)
                sizes.append(abs(weights @ y[near]) / np.linalg.norm(weights))
        if sizes:
            return float(np.median(sizes) / special.ndtri(0.75))
    return 0.0


def lowest(x: np.ndarray, y: np.ndarray, doubts: Doubts | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The place and the value of each draw's lowest point. Without `doubts`, only the value is worked out."""
    at = y.argmin(axis=1)
    near = at[:, None] + np.arange(-3, 4)
    is_there, near = (near >= 0) & (near < len(x)), np.clip(near, 0, len(x) - 1)
    value = y[np.arange(len(y)), at]
    with np.errstate(all="ignore"):
        u = np.where(is_there, x[near] - x[at, None], np.nan)
        rise = np.where(is_there, np.take_along_axis(y, near, axis=1) - value[:, None], np.nan)
        (place, depth), (other, shallow) = _vertex(u[:, 2:5], rise[:, 2:5]), _akima(u, rise)
        depth = np.maximum(depth, shallow)  # beside a steep wall, a parabola dips too far
        if doubts:
            step, errors = (u[:, 4] - u[:, 2]) / 2, doubts.normal(3).T
            lean = _lopsidedness(u[:, 1:6], rise[:, 1:6])
            size, place = np.nan_to_num(lean, nan=0.5), place + _SHARE * (other - place)
            phase, (level, *wave) = 2 * np.pi * place / step, doubts.common
            ripple = wave[0] * np.cos(phase) + wave[1] * np.sin(phase)
            place += step * (_SHIFT * np.nan_to_num(lean) + _LEAST_DOUBT * errors[0])
            place += step * (_SHIFT_DOUBT * size * level + _RIPPLE * np.abs(size) * ripple)
        for side in (slice(1, 5), slice(5, 1, -1)):
            own, rises, farthest = u[:, side], rise[:, side], rise[:, 0 if side.step is None else -1]
            is_cliff = (rises[:, 3] == np.inf) | (
                rises[:, 3] > _WALL * np.fmax(rises[:, :2].max(axis=1), farthest)
            )
            depth[is_cliff] = 0
            if doubts:
                place[is_cliff] = _before_a_cliff(own, rises, errors[1:], level)[is_cliff]
    return x[at] + np.nan_to_num(place, posinf=0, neginf=0), value + np.nan_to_num(depth, posinf=0, neginf=0)


def _vertex(u: np.ndarray, rise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest point of the parabola through three points; NaN if it opens downwards."""
    slopes = np.diff(rise) / np.diff(u)
    bend = (slopes[:, 1] - slopes[:, 0]) / (u[:, 2] - u[:, 0])
    place = np.where(bend > 0, (u[:, 0] + u[:, 1] - slopes[:, 0] / bend) / 2, np.nan)
    return place, rise[:, 1] - bend * (place - u[:, 1]) ** 2


def _lopsidedness(u: np.ndarray, rise: np.ndarray) -> np.ndarray:
    """From -1 to 1, how much more the valley bends above its best point than below; NaN if that is unknown."""
    bends = np.diff(np.diff(rise) / np.diff(u)) / (u[:, 2:] - u[:, :-2])
    below, at, above = np.where(np.isfinite(bends), bends, np.nan).T

    def contrast(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return (high - low) / (np.abs(low) + np.abs(high))

    one_side = np.clip(2 * np.where(np.isnan(above), contrast(below, at), contrast(at, above)), -1, 1)
    return np.where(np.isnan(below + above), one_side, contrast(below, above))


def _akima(u: np.ndarray, rise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest point of Akima's curve through seven points, between the neighbours of the middle one."""
    slopes = np.diff(rise) / np.diff(u)
    # Where the points end, the slopes go on evenly.
    for outer, inner, further in ((1, 2, 3), (0, 1, 2), (4, 3, 2), (5, 4, 3)):
        onward = 2 * slopes[:, inner] - slopes[:, further]
        slopes[:, outer] = np.where(np.isfinite(slopes[:, outer]), slopes[:, outer], onward)
    changes = np.abs(np.diff(slopes)) + 1e-12 * np.abs(slopes[:, 2:4]).sum(axis=1, keepdims=True)
    tangents = (changes[:, 2:] * slopes[:, 1:4] + changes[:, :3] * slopes[:, 2:5]) / (
        changes[:, 2:] + changes[:, :3]
    )
    # The curve falls to one side of the best point, and is a cubic there: rise = a t³ + b t² + c t, for t up to 1.
    side, rows = np.where(tangents[:, 1] < 0, 2, 0), np.arange(len(u))
    width, height = u[rows, side + 2], rise[rows, side + 2]
    c, end = tangents[:, 1] * width, tangents[rows, side] * width
    a, b = c + end - 2 * height, 3 * height - 2 * c - end
    t = np.clip(-c / (b + np.sqrt(b * b - 3 * a * c)), 0, 1)
    return width * t, ((a * t + b) * t + c) * t


def _before_a_cliff(u: np.ndarray, rise: np.ndarray, errors: np.ndarray, common: np.ndarray) -> np.ndarray:
    """The valley turns where its one side says, unless the cliff comes first. That may be anywhere in the next step."""
    step = u[:, 3]
    turn = np.nan_to_num(_vertex(u[:, :3], rise[:, :3])[0] / step, nan=np.inf) + 0.12 * (errors[0] + common)
    cliff = special.ndtr(errors[1]) - np.where(np.isfinite(rise[:, 1]), 0, special.ndtr(errors[0]))
    return step * np.minimum(np.maximum(turn, -0.6), cliff)
