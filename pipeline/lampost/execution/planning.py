"""What a study will cost, from a short sample computed on this machine."""

import math
import time
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from lampost.cube.arrays import Array
from lampost.cube.blocks import block_shape
from lampost.cube.chunks import Cube
from lampost.cube.storage import Storage
from lampost.engine.compute import Outcome
from lampost.errors import InputError, LampostError
from lampost.execution.isolation import in_fresh_process
from lampost.execution.progress import announce
from lampost.execution.task import attempt_here
from lampost.plugins.registry import BUNDLED
from lampost.status import Status
from lampost.study.design import Design
from lampost.study.request import Request

_SAMPLE_SECONDS = 1.0  # for all methods together
_SEARCH_SIZES = (2**14, 2**17, 2**19)
_DEAREST_SECONDS = 2.0  # of a cell that is timed, unless all cost more
_TASK_SECONDS = 0.006  # Dask's share of a task, and the status chunk
_FILE_SECONDS = 0.001
_WRITTEN_BYTES_A_SECOND = 5e8
_START_SECONDS = 2.5  # of a cluster's workers
_COMPRESSION = 0.8  # of smooth float64 data


@dataclass(frozen=True)
class MethodPlan:
    cells: int  # that the study asks for
    done: int  # of those, stored already
    chunks: int
    core_seconds: float


@dataclass(frozen=True)
class Plan:
    points: int
    shape: dict[str, int]
    methods: dict[str, MethodPlan]
    chunks: int
    bytes: int
    workers: int
    seconds: float


@dataclass(frozen=True)
class _Found:
    """Some of the cells that a method will compute."""

    flat: np.ndarray
    stated: np.ndarray | None  # their seconds, by the model
    count: float  # of all such cells


def human_bytes(count: float) -> str:
    power = min(int(math.log10(max(count, 1)) // 3), 5)
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def stored_bytes(design: Design) -> int:
    """Roughly the size of what the study asks for, with its coordinates."""
    layout, request = design.layout, design.request
    cells: float = sum(math.prod(layout.arrays[name].shape) for name in layout.coordinates)
    cells += sum(
        request.survey(name).cells * len(layout.methods[name].written) for name in request.computations
    )
    return int(8 * _COMPRESSION * cells)


def check_disk(design: Design, storage: Storage) -> None:
    free = storage.free_bytes()
    if free == math.inf:
        return
    present = sum(size for _, size in storage.sizes())
    needed = stored_bytes(design)
    # An extension copies the cube before it deletes the old one.
    is_copied = any(design.layout.status_array(name).name in design.rewritten for name in design.carried)
    needed = max(needed - present, present if is_copied else 0)
    if needed > free:
        raise InputError(
            f"the sweep needs about {human_bytes(needed)} at {storage.location}, and {human_bytes(free)} is free. "
            "Store fewer `outputs`, thin the grid, or name another store."
        )


def make_plan(design: Design, storage: Storage, workers: int, cores: int) -> Plan:
    """`workers` share `cores`."""
    layout, request = design.layout, design.request
    found = {name: _find_cells(request, name) for name in request.computations}
    asked = {name: round(each.count) for name, each in found.items()}
    stored = {name: min(cells, _count_done(design, storage, name)) for name, cells in asked.items()}
    paces = _time_safely(design, {name: each for name, each in found.items() if stored[name] < asked[name]})
    methods = {}
    for name, cells in asked.items():
        done = stored[name]
        array, files = layout.status_array(name), len(layout.methods[name].written)
        share = 1 - done / max(cells, 1)
        tasks = min(
            array.chunk_count * (1 if name in request.sampled else request.size / layout.grid.size), cells
        )
        writing = (
            tasks * (_TASK_SECONDS + files * _FILE_SECONDS) + 8 * files * cells / _WRITTEN_BYTES_A_SECOND
        )
        computing = cells * paces.get(name, 0)
        methods[name] = MethodPlan(cells, done, array.chunk_count, share * (computing + writing))
    chunks = sum(plan.chunks for plan in methods.values())
    work = sum(plan.core_seconds for plan in methods.values())
    seconds = _START_SECONDS + work / max(1, min(workers, cores, chunks)) if work else 0.0
    shape = dict(zip(layout.grid.dims, request.shape, strict=True))
    return Plan(request.size, shape, methods, chunks, stored_bytes(design), workers, seconds)


def _count_done(design: Design, storage: Storage, method: str) -> int:
    if design.previous is None or design.previous_grid is None or method not in design.carried:
        return 0
    if design.layout.methods[method].incoming:
        return 0
    old, array = Cube(storage, design.previous), design.previous.status_array(method)
    positions = design.layout.grid.positions_of(design.previous_grid)
    inside = [
        np.isin(old_rows, asked) for old_rows, asked in zip(positions, design.request.positions, strict=True)
    ]
    if not all(
        along.all() for along in inside[len(array.shape) :]
    ):  # a former scalar that is no longer asked for
        return 0
    return sum(_done_inside(old, array, index, inside) for index in array.indices())


def _done_inside(cube: Cube, array: Array, index: tuple[int, ...], inside: list[np.ndarray]) -> int:
    status = cube.read(array, index)
    if status is None:
        return 0
    for axis, (along, part) in enumerate(zip(inside, array.block(index), strict=False)):
        status = status if along[part].all() else status.compress(along[part], axis)
    return int(np.count_nonzero(status == Status.DONE))


def _find_cells(request: Request, method: str) -> _Found:
    """Looks at more of the grid while it has found too few cells to count by, as under a narrow `where`."""
    for size in _SEARCH_SIZES:
        is_whole = method in request.sampled or request.size <= size
        if method in request.sampled:
            flat = request.sampled[method]
        elif is_whole:
            flat = np.zeros(1, np.int64)
            for along, length in zip(request.positions, request.grid.shape, strict=True):
                flat = (flat[:, None] * length + along).ravel()
        else:
            flat = request.spread(0, size)
        index, stated = request.eligible(method, request.problem.points(*request.grid.at(flat)))
        if is_whole or len(index) >= 200:
            break
    return _Found(flat[index], stated, len(index) * (1 if is_whole else request.size / size))


def _time_safely(design: Design, found: dict[str, _Found]) -> dict[str, float]:
    if not found or design.request.problem.loaded.reference in BUNDLED:
        return _time_methods(design, found)
    try:
        return in_fresh_process(_time_methods, design, found)
    except ChildProcessError as cause:
        raise LampostError(
            f"the model killed its process ({cause}) while it was being timed, so there is no plan. "
            "`lampost run` finishes the other cells and names those at fault, which `where` can then leave out."
        ) from None


def _time_methods(design: Design, found: dict[str, _Found]) -> dict[str, float]:
    """The seconds of one cell, by method."""
    with threadpool_limits(1):  # as on a worker
        return {
            name: _seconds_a_cell(design, name, each, _SAMPLE_SECONDS / len(found))
            for name, each in found.items()
        }


def _seconds_a_cell(design: Design, method: str, found: _Found, budget: float) -> float:
    if design.request.computations[method].sampling and found.stated is not None and found.stated.any():
        priced = found.stated > 0
        pace = _pace(design.request, method, found.flat[priced], found.stated[priced], budget)
        return pace * float(found.stated.mean())
    return _seconds_in_batches(design, method, budget)


def _pace(request: Request, method: str, flat: np.ndarray, stated: np.ndarray, budget: float) -> float:
    """Real time over stated time. Few sampled cells fit the budget, and they differ too widely to average."""
    # The cheapest cell loads and compiles. The others come with odds in proportion to their cost.
    order = np.argsort(np.random.default_rng(0).exponential(size=len(flat)) / stated)
    order = order[stated[order] <= max(_DEAREST_SECONDS, stated.min())]
    shared = [] if method in request.sampled else request.grid.axes_of(request.problem.model.keep_together)
    ratios, seen, began, has_warned = list[float](), set(), math.inf, False
    for cell in [stated.argmin(), *order]:
        position = np.unravel_index(flat[cell], request.grid.shape) if request.grid.shape else ()
        if (line := tuple(at for axis, at in enumerate(position) if axis not in shared)) in seen:
            continue
        seen.add(line)
        rows = [
            request.positions[axis] if axis in shared else np.array([at]) for axis, at in enumerate(position)
        ]
        seconds, outcome = _time_line(request, method, rows)
        has_warned = has_warned or _warn_of_failure(method, outcome)
        ratios.append(seconds / stated[cell])
        began = min(began, time.perf_counter())
        if time.perf_counter() - began > budget:
            break
    return float(np.mean(ratios[1:] or ratios))


def _time_line(request: Request, method: str, rows: list[np.ndarray]) -> tuple[float, Outcome | str]:
    """The mean time of cells that may share their work: the first pays for it, and the next stands for the rest."""
    points = request.problem.points(*request.grid.block(rows))
    index = request.eligible(method, points)[0]
    times, middle = [], (len(index) - 1) // 2
    for cell in index[middle : middle + 2]:
        began = time.perf_counter()
        outcome = attempt_here(request.computations[method], points, np.array([cell]))
        times.append(time.perf_counter() - began)
    return (times[0] + (len(index) - 1) * times[-1]) / len(index), outcome


def _warn_of_failure(method: str, outcome: Outcome | str | None) -> bool:
    if not outcome or not (isinstance(outcome, str) or outcome.errors):
        return False
    reason = outcome if isinstance(outcome, str) else next(iter(outcome.errors.values()))
    announce(f"{method} fails in the sample, so its time is a guess: {reason}")
    return True


def _seconds_in_batches(design: Design, method: str, budget: float) -> float:
    """Times ever larger batches until the budget is spent. The first one, which compiles and loads, is not counted."""
    request = design.request
    computation, problem = request.computations[method], request.problem
    random = np.random.default_rng(0)
    chunk_cells = math.prod(design.layout.status_array(method).chunks)
    sample = request.sample(method)
    eligible = random.permutation(request.eligible(method, sample)[0])
    stated = request.survey(method).seconds
    size, timed, has_warned = 1, list[tuple[int, float]](), False
    while len(eligible) and sum(seconds for _, seconds in timed[1:]) < budget and len(timed) < 200:
        began = time.perf_counter()
        if computation.is_vectorised and size > 64:
            # A thinned grid has a real chunk's structure, and with it any work that cells share.
            counts = block_shape(request.shape, size, request.grid.axes_of(problem.model.keep_together))
            rows = [
                np.sort(random.choice(along, count, replace=False))
                for along, count in zip(request.positions, counts, strict=True)
            ]
            points = problem.points(*request.grid.block(rows))
            asked = (
                np.arange(points.size)
                if request.where is None
                else np.flatnonzero(points.flat(request.where(points)))
            )
            index = problem.screen(points, asked, method)[0]
        else:
            points, index = sample, np.sort(eligible[:size])
            eligible = np.roll(eligible, -size)
        outcome = attempt_here(computation, points, index) if len(index) else None
        has_warned = has_warned or _warn_of_failure(method, outcome)
        timed.append((len(index), time.perf_counter() - began))
        if len(timed) == 1 and not computation.is_vectorised and stated is None and timed[0][1] > 2 * budget:
            return timed[0][1]
        if len(timed) > 1 and timed[-1][1] < budget / 16:
            size = min(4 * size, chunk_cells)
    # Small batches are mostly overhead, which a real chunk spreads over many more cells.
    largest = max((cells for cells, _ in timed[1:]), default=0)
    counted = [(cells, seconds) for cells, seconds in timed[1:] if 4 * cells >= largest]
    return sum(seconds for _, seconds in counted) / max(1, sum(cells for cells, _ in counted))
