"""The kernel's scratch memory, and the formulas that its paths share.

Cells go through in blocks, one a vector lane. The scratch is made of records because their fields lie at
fixed offsets, which shows the compiler that they do not overlap.
"""

import math
from typing import Any

import numpy as np
from numba import extending, types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed, lower_getattr_generic
from numba.np.arrayobj import record_getattr

from lampost.theory.compile import inlined, inner
from lampost.theory.deep_linear.elementary import choose, fma, intrinsic, log, reciprocal, times
from lampost.theory.deep_linear.gamma import DEGREE, LARGE, stirling_remainder, stirling_tail

LANES = 64
NODES = 32  # of the bent contour, at a time
_QUEUED = 6  # numbers that a waiting cell keeps
_ABSENT = 1e100  # the shape of a group with no layers: far from every pole
# A cell's path, by how near its saddle is to a pole. Each below NEAR is a Gauss-Hermite rule, and those from NEAR
# up to BENT are queues for the trapezoid rule. The last is for a cell that has not reached its saddle.
NEAR, BENT, MOVING = 6, 15, 16

Record = Any


def _record(**fields: Any) -> np.dtype:
    return np.dtype(
        [(name, np.int64 if name in ("cell", "waiting") else float, shape) for name, shape in fields.items()],
        align=True,
    )


# One Gamma shape and the number of times it occurs. Group 0 is the data's, p = P/2.
_GROUP = _record(shape=LANES, count=LANES, x=(), base=())
_WORK = _record(
    # A point is held both as t and as its gap to the nearest pole, t + least: either may be tiny.
    **dict.fromkeys(("rho", "least", "t", "gap", "slope", "curvature", "scale", "power", "ratio"), LANES),
    **dict.fromkeys(("x", "y", "total", "first", "second", "third"), LANES),
    **dict.fromkeys(("log_density", "variance_ratio", "kurtosis", "log_evidence"), LANES),
    **dict.fromkeys(("cell", "path", "near_count", "near_ratio", "near_tail", "alive"), LANES),
    # Cells that wait for a block on their own path, with their saddles.
    queue=(MOVING + 1) * 2 * LANES * _QUEUED,
    taylor=(DEGREE + 1, LANES),
    **dict.fromkeys(("real", "imag", "product_real", "product_imag"), NODES),
    terms=(4, NODES),
    far=NODES,
    powers=NODES,
    sums=4,
    waiting=MOVING + 1,
)


def allocate(groups: int) -> tuple[np.ndarray, np.ndarray]:
    """Scratch for an architecture with that many distinct widths, on cache-line boundaries."""
    memory = np.zeros(_WORK.itemsize + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return np.zeros(groups + 1, _GROUP), np.ndarray(1, _WORK, memory, start)


class _PlainRecord(types.Record):
    """A record whose rows of numbers are plain pointers, which numba compiles far sooner than arrays."""

    def typeof(self, key: str) -> Any:
        field: Any = super().typeof(key)
        return types.CPointer(field.dtype) if getattr(field, "ndim", 0) == 1 else field


extending.register_model(_PlainRecord)(extending.models.RecordModel)


@lower_getattr_generic(_PlainRecord)
def _field(context: Any, builder: Any, record: Any, value: Any, name: str) -> Any:
    if not isinstance(field := record.typeof(name), types.CPointer):
        return record_getattr(context, builder, record, value, name)
    return cgutils.get_record_member(builder, value, record.offset(name), context.get_data_type(field.dtype))


@intrinsic
def plain(_: Any, records: Any) -> Any:
    """The same array of scratch records, with rows that can only be indexed from 0."""
    fields = [(name, field._asdict()) for name, field in records.dtype.fields.items()]
    result = records.copy(dtype=_PlainRecord(fields, records.dtype.size, records.dtype.aligned))
    return result(records), lambda context, builder, _, values: impl_ret_borrowed(
        context, builder, result, *values
    )


@inner
def take_block(work: Record, start: int, size: int) -> int:
    """Give the lanes the cells from `start` on, repeating the last of all. Returns how many lanes are in use."""
    for i in range(LANES):
        work.cell[i] = min(start + i, size - 1)
    return min(LANES, size - start)


@inner
def enqueue(work: Record, used: int) -> None:
    """Put each lane in the queue of its path."""
    for i in range(used):
        path = np.int64(work.path[i])
        at = _QUEUED * (2 * LANES * path + work.waiting[path])
        work.queue[at], work.queue[at + 1], work.queue[at + 2] = work.cell[i], work.t[i], work.gap[i]
        work.queue[at + 3], work.queue[at + 4] = work.slope[i], work.curvature[i]
        work.queue[at + 5] = work.rho[i]
        work.waiting[path] += 1


@inner
def dequeue(work: Record, fewest: int) -> tuple[int, int]:
    """Fill the lanes from a queue that holds at least `fewest` cells. Returns its path and the lanes in use.

    Moving cells come last, so that the other queues have room for them.
    """
    for path in range(MOVING + 1):
        if work.waiting[path] >= fewest:
            used = min(work.waiting[path], LANES)
            work.waiting[path] -= used
            for i in range(LANES):
                at = _QUEUED * (2 * LANES * path + work.waiting[path] + min(i, used - 1))
                work.cell[i], work.t[i], work.gap[i] = work.queue[at], work.queue[at + 1], work.queue[at + 2]
                work.slope[i], work.curvature[i] = work.queue[at + 3], work.queue[at + 4]
                work.rho[i] = work.queue[at + 5]
            return path, used
    return BENT, 0


@inner
def load(groups: Record, work: Record, widths: Any, counts: Any, arguments: Any) -> None:
    """Fill the shapes of each lane's `cell`. The first argument is P; 0 leaves it out."""
    for i in range(LANES):
        work.least[i] = _ABSENT
    for g in range(len(groups)):
        group = groups[g]
        for i in range(LANES):
            if g == 0:
                size = arguments[0, np.uint64(work.cell[i])]
                count = choose(size == 0.0, 0.0, 1.0)
            else:
                cell = np.uint64(min(work.cell[i], widths.shape[1] - 1))
                size, count = widths[g - 1, cell], counts[g - 1, cell]
            group.count[i] = count
            group.shape[i] = choose(count == 0.0, _ABSENT, 0.5 * size)
        for i in range(LANES):
            work.least[i] = choose(group.shape[i] < work.least[i], group.shape[i], work.least[i])


@inner
def load_rho(groups: Record, work: Record, arguments: Any) -> None:
    """ρ = log ν − (L + 1) log σ², from the arguments P, N0, ν and σ²."""
    for i in range(LANES):
        cell = np.uint64(work.cell[i])
        work.y[i], work.x[i], work.total[i] = arguments[2, cell], arguments[3, cell], 1.0
    for g in range(1, len(groups)):
        group = groups[g]
        for i in range(LANES):
            work.total[i] += group.count[i]
    for i in range(LANES):
        work.rho[i] = fma(-work.total[i], log(work.x[i]), log(work.y[i]))


@inlined
def reconcile(t: float, gap: float, least: float) -> tuple[float, float]:
    """Make gap = t + least hold, trusting the smaller of the two."""
    near_pole = gap < abs(t)
    return choose(near_pole, gap - least, t), choose(near_pole, gap, t + least)


@inlined
def moment_terms(f: complex, eta: complex, y: float) -> tuple[float, float, float]:
    """What a node of weight f adds to the moments of s, with y = 1/(p + t − 1) and η = y z.

    With 1 + v = 1/(1 + η) they are f v, f v² and f (1 + v)²/(p + t + z − 2). Being centred, they keep
    the digits of a small kurtosis.
    """
    near, nearer = complex(1.0 + eta.real, eta.imag), complex(1.0 - y + eta.real, eta.imag)
    both = reciprocal(times(near, nearer))
    ratio = times(both, nearer)
    v = -times(eta, ratio)
    fv = times(f, v)
    return fv.real, times(fv, v).real, y * times(f + fv, both).real


@inlined
def moments(p: float, y: float, total: float, first: float, second: float) -> tuple[float, float]:
    """The variance ratio and the excess kurtosis, from the sums of the weights and of `moment_terms`.

    The last two of those are added up in `second`.
    """
    mean = first / total
    square = (1.0 + mean) * (1.0 + mean)
    return p * y * (1.0 + mean), 3.0 * (second / total - mean * mean) / square


@inner
def add_prefactor(groups: Record, work: Record, arguments: Any) -> None:
    """log Z = log D + p log(4π/‖θ*‖²) + log Γ(p), with the large terms of the last two cancelled."""
    data = groups[0]
    for i in range(LANES):
        work.log_evidence[i] = stirling_tail(1.0 / data.shape[i])
    for i in range(LANES):
        cell = np.uint64(work.cell[i])
        work.x[i], work.y[i] = arguments[1, cell], arguments[2, cell]  # N0 and ν
        if data.shape[i] < LARGE:
            work.log_evidence[i] = stirling_remainder(data.shape[i])
    for i in range(LANES):
        p = data.shape[i]
        prefactor = p * log(2 * math.pi / math.e * work.x[i] / work.y[i]) + 0.5 * log(2 * math.pi / p)
        work.log_evidence[i] += prefactor + work.log_density[i]
