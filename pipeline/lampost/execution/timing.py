"""Timing a sample of a study's calls on this machine, for `plan`."""

import math
import time
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from lampost.cube.blocks import block_shape
from lampost.engine.compute import attempt
from lampost.engine.outcome import Outcome
from lampost.study.design import Design
from lampost.study.request import Request

SAMPLE_SECONDS = 1.0  # for all methods together
_UNEVEN_SECONDS, _UNEVEN_ERROR = 8.0, 0.2  # calls are timed so long, while their mean is less certain
_SPREAD_CALLS = 2**14
_LONGEST_LOADING = 12.0  # seconds. A first call that takes longer stands for the rest
TALLY = 5
# A tally's numbers: the calls after the first, the sums of their t and t², and their longest t; and the first t.
_COUNT, _TOTAL, _SQUARES, _LONGEST, _FIRST = range(TALLY)
_DEAREST_SECONDS = 2.0  # of a cell that is timed, unless all cost more


@dataclass(frozen=True)
class Found:
    """Some of the cells that a method will compute."""

    flat: np.ndarray
    stated: np.ndarray | None  # their seconds, by the model
    count: float  # of all such cells


@dataclass
class Timing:
    """The seconds of one call."""

    mean: float = 0.0
    longest: float = 0.0
    load: float = 1.0  # the cores that a call keeps busy
    failure: str = ""  # met in the sample
    is_lower_bound: bool = False  # no call ended
    caveat: str = ""

    def note(self, outcome: Outcome) -> None:
        self.failure = self.failure or next(iter(outcome.errors.values()), "")


def time_method(
    design: Design, method: str, found: Found, budget: float, threads: int, tally: str | None = None
) -> Timing:
    """A method's pace, from calls made here for about `budget` seconds. The file `tally` outlives a call that hangs."""
    pace, computation = Timing(), design.request.computations[method]
    began = time.monotonic(), time.process_time()
    with threadpool_limits(threads):  # as on a worker
        if computation.sampling and found.stated is not None and found.stated.any():
            priced = found.stated > 0
            ratio = _over_stated(
                design.request, method, found.flat[priced], found.stated[priced], budget, pace
            )
            pace.mean, pace.longest = ratio * float(found.stated.mean()), ratio * float(found.stated.max())
        elif computation.is_vectorised:
            pace.mean = _seconds_in_batches(design, method, budget, pace)
        elif len(found.flat):
            sums = np.asarray(np.memmap(tally, float)) if tally else np.zeros(TALLY)
            _time_calls(design.request, method, found.flat, budget, pace, sums)
    pace.load = (time.process_time() - began[1]) / max(time.monotonic() - began[0], 1e-9)
    return pace


def cut_short(method: str, sums: np.ndarray, waited: float, timeout: float | None) -> Timing:
    """The pace of a sample that was ended under a call, which counts for the time that it had."""
    count, total, _, longest, first = sums.tolist()
    last = min(waited - total - first, timeout or math.inf)
    ended = int(count) + bool(first)
    caveat = (
        f"{method} had ended {ended:,} call{'s' * (ended != 1)} when one ran past the sample's {waited:g} s, "
        "so its time is rough"
    )
    return Timing(
        (total + first + last) / (ended + 1),
        max(longest, first, last),
        is_lower_bound=not ended,
        caveat=caveat,
    )


def _time_calls(
    request: Request, method: str, flat: np.ndarray, budget: float, pace: Timing, sums: np.ndarray
) -> None:
    """Spread evenly over the grid, which a few random calls are not. The first call loads and compiles.

    It counts only if it is too slow to make a second.
    """
    spread = request.spread(0, _SPREAD_CALLS)
    order = dict.fromkeys(
        [*spread[np.isin(spread, flat)].tolist(), *np.random.default_rng(0).permutation(flat).tolist()]
    )
    points = request.problem.points(*request.grid.at(np.array(list(order))))
    last = time.perf_counter()

    def after_call() -> bool:
        nonlocal last
        seconds, last = time.perf_counter() - last, time.perf_counter()
        if not sums[_FIRST]:
            sums[_FIRST] = seconds
            return seconds > _LONGEST_LOADING
        sums[:_LONGEST] += 1, seconds, seconds**2
        sums[_LONGEST] = pace.longest = max(pace.longest, seconds)
        count, total, squares = sums[_COUNT], sums[_TOTAL], sums[_SQUARES]
        is_known = squares / total**2 - 1 / count < _UNEVEN_ERROR**2 if total else False
        return bool(total > budget * _UNEVEN_SECONDS or (total > budget and count > 2 and is_known))

    pace.note(attempt(request.computations[method], points, np.arange(points.size), after_call))
    pace.mean = float(sums[_TOTAL] / sums[_COUNT] if sums[_COUNT] else sums[_FIRST])
    pace.longest = pace.longest or pace.mean


def _over_stated(
    request: Request, method: str, flat: np.ndarray, stated: np.ndarray, budget: float, pace: Timing
) -> float:
    """Real time over stated time. Few sampled cells fit the budget, and they differ too widely to average."""
    # The cheapest cell loads and compiles. The others come with odds in proportion to their cost.
    order = np.argsort(np.random.default_rng(0).exponential(size=len(flat)) / stated)
    order = order[stated[order] <= max(_DEAREST_SECONDS, stated.min())]
    shared = [] if method in request.sampled else request.grid.axes_of(request.problem.model.keep_together)
    ratios, seen, began = list[float](), set(), math.inf
    for cell in [stated.argmin(), *order]:
        position = np.unravel_index(flat[cell], request.grid.shape) if request.grid.shape else ()
        if (line := tuple(at for axis, at in enumerate(position) if axis not in shared)) in seen:
            continue
        seen.add(line)
        rows = [
            request.positions[axis] if axis in shared else np.array([at]) for axis, at in enumerate(position)
        ]
        seconds, outcome = _time_line(request, method, rows)
        pace.note(outcome)
        ratios.append(seconds / stated[cell])
        began = min(began, time.perf_counter())
        if time.perf_counter() - began > budget:
            break
    return float(np.mean(ratios[1:] or ratios))


def _time_line(request: Request, method: str, rows: list[np.ndarray]) -> tuple[float, Outcome]:
    """The mean time of cells that may share their work: the first pays for it, and the next stands for the rest."""
    points = request.problem.points(*request.grid.block(rows))
    index = request.eligible(method, points)[0]
    times, middle = [], (len(index) - 1) // 2
    for cell in index[middle : middle + 2]:
        began = time.perf_counter()
        outcome = attempt(request.computations[method], points, np.array([cell]))
        times.append(time.perf_counter() - began)
    return (times[0] + (len(index) - 1) * times[-1]) / len(index), outcome


def _seconds_in_batches(design: Design, method: str, budget: float, pace: Timing) -> float:
    """Times ever larger batches until the budget is spent. The first one, which compiles and loads, is not counted."""
    request = design.request
    computation, problem = request.computations[method], request.problem
    random = np.random.default_rng(0)
    chunk_cells = math.prod(design.layout.status_array(method).chunks)
    sample = request.sample(method)
    eligible = random.permutation(request.eligible(method, sample)[0])
    size, timed = 1, list[tuple[int, float]]()
    while len(eligible) and sum(seconds for _, seconds in timed[1:]) < budget and len(timed) < 200:
        began = time.perf_counter()
        if size > 64:
            # A thinned grid has a real chunk's structure, and with it any work that cells share.
            counts = block_shape(request.shape, size, request.grid.axes_of(problem.model.keep_together))
            rows = [
                np.sort(random.choice(along, count, replace=False))
                for along, count in zip(request.positions, counts, strict=True)
            ]
            points = problem.points(*request.grid.block(rows))
            index = problem.screen(points, request.passing(points), method)[0]
        else:
            points, index = sample, np.sort(eligible[:size])
            eligible = np.roll(eligible, -size)
        if len(index):
            pace.note(attempt(computation, points, index))
        timed.append((len(index), time.perf_counter() - began))
        if len(timed) > 1 and timed[-1][1] < budget / 16:
            size = min(4 * size, chunk_cells)
    # Small batches are mostly overhead, which a real chunk spreads over many more cells.
    largest = max((cells for cells, _ in timed[1:]), default=0)
    counted = [(cells, seconds) for cells, seconds in timed[1:] if 4 * cells >= largest]
    return sum(seconds for _, seconds in counted) / max(1, sum(cells for cells, _ in counted))
