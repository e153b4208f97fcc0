"""The cells that one run asks for, within a cube's grid that may be larger."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lampost.cube.blocks import block_indices, block_shape, block_slices
from lampost.cube.grid import Grid
from lampost.engine.compute import Computation
from lampost.engine.points import GridPoints
from lampost.engine.problem import Problem
from lampost.engine.settings import MonteCarlo
from lampost.expression import UserExpression
from lampost.status import Status

_DRAWS = 2**12
_MAX_DRAWS = 2**20
_SCANNED_BLOCKS = 16
_SURVEY_CELLS = 2**14


@dataclass(frozen=True)
class Survey:
    """Estimates from a sample of the grid."""

    cells: float  # that the method will compute
    seconds: float | None  # of one such cell, as the model states it


class Request:
    """The cells that a run asks of each method, within the cube's grid."""

    def __init__(
        self,
        problem: Problem,
        grid: Grid,
        asked: Grid,
        where: UserExpression | None,
        computations: dict[str, Computation],
        monte_carlo: MonteCarlo,
        tried: str | None,
    ) -> None:
        self.problem, self.grid, self.where, self._tried = problem, grid, where, tried
        self.computations, self._monte_carlo = computations, monte_carlo
        # A call gives all of a whole axis, however few of its values this study names.
        self.positions = [
            np.arange(len(each)) if each.name in problem.whole else each.in_sampling_order(positions)
            for each, positions in zip(grid.dimensions, grid.positions_of(asked), strict=True)
        ]
        self.shape = tuple(map(len, self.positions))
        self.size = math.prod(self.shape)
        self._masks = [
            np.isin(np.arange(size), along) for size, along in zip(grid.shape, self.positions, strict=True)
        ]
        self.calls = grid.without(problem.whole)  # its flat positions number the calls
        self.shared_axes = self.calls.axes_of(problem.model.keep_together)
        self.sampled = {
            name: self._choose(name, int(monte_carlo.points))
            for name, computation in computations.items()
            if computation.sampling is not None and monte_carlo.points != "all"
        }

    def asked(self, method: str, block: Sequence[slice]) -> np.ndarray:
        """A flat mask over one block of the grid."""
        points = self.problem.points(*self.grid.block(block))
        if method not in self.computations:
            return np.zeros(points.size, dtype=bool)
        if method in self.sampled:
            return self._mark(self.sampled[method], block, points)
        mask = self._inside(block, points)
        if self.where is not None:
            mask &= self.where(points)
        mask = mask.reshape(-1)
        if self.computations[method].sampling is not None:
            valid, _ = self.problem.screen(points, np.flatnonzero(mask), method)
            mask[valid] = False  # an invalid cell is still asked for, and so gets its reason
            mask[self.computations[method].affordable(points, valid, self._monte_carlo.max_seconds)[0]] = True
        return mask

    def lines(self, numbers: np.ndarray) -> np.ndarray:
        """For calls, a number that is the same for those that share work."""
        if not self.shared_axes:
            return numbers
        along = list(np.unravel_index(numbers, self.calls.shape))
        for axis in self.shared_axes:
            along[axis] = np.zeros_like(numbers)
        return np.asarray(np.ravel_multi_index(along, self.calls.shape))

    def open_calls(self, method: str, status: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """A mask of a block's calls to make. A failed one is tried again, and a diverged one is not."""
        pending, failed = (asked & (status == each.value) for each in (Status.PENDING, Status.FAILED))
        failed &= method != self._tried
        is_open = pending | failed
        return is_open.reshape(-1, self.problem.cells_a_call).any(axis=1) if self.problem.whole else is_open

    def excluded(self, block: Sequence[slice]) -> np.ndarray:
        """A flat mask of the cells that `where` leaves out of the study's own grid."""
        points = self.problem.points(*self.grid.block(block))
        return points.flat(
            self._inside(block, points) & ~(np.True_ if self.where is None else self.where(points))
        )

    def _inside(self, block: Sequence[slice], points: GridPoints) -> np.ndarray:
        mask = np.ones(points.shape, dtype=bool)
        for axis, (along, part) in enumerate(zip(self._masks, block, strict=True)):
            if not along[part].all():
                mask[(slice(None),) * axis + (~along[part],)] = False
        return mask

    def _mark(self, flat: np.ndarray, block: Sequence[slice], points: GridPoints) -> np.ndarray:
        if not block:
            return np.array([len(flat) > 0])
        position = np.array(np.unravel_index(flat, self.grid.shape)).T - [part.start for part in block]
        mask = np.zeros(points.shape, dtype=bool)
        mask[tuple(position[((position >= 0) & (position < points.shape)).all(axis=1)].T)] = True
        return mask.reshape(-1)

    def eligible(self, method: str, points: GridPoints) -> tuple[np.ndarray, np.ndarray | None]:
        """Those of the points that pass `where`, are valid and, if sampled, are below the cost cap; and their costs."""
        valid, _ = self.problem.screen(points, self.passing(points), method)
        return self.computations[method].affordable(points, valid, self._monte_carlo.max_seconds)

    def passing(self, points: GridPoints) -> np.ndarray:
        """The flat positions that pass `where`."""
        return (
            np.arange(points.size) if self.where is None else np.flatnonzero(points.flat(self.where(points)))
        )

    def _choose(self, method: str, count: int) -> np.ndarray:
        """Flat positions of `count` eligible cells, or all if fewer. A larger count keeps the earlier ones."""
        chosen: dict[int, None] = {}
        for flat in self._candidates():
            index, _ = self.eligible(method, self.problem.points(*self.grid.at(flat)))
            chosen |= dict.fromkeys(flat[index].tolist())
            if len(chosen) >= count:
                break
        if count and not chosen:  # an invalid cell is asked for instead, so that the run says why
            flat = self.spread(0, _DRAWS)
            points = self.problem.points(*self.grid.at(flat))
            _, reasons = self.problem.screen(points, self.passing(points), method)
            chosen = dict.fromkeys(flat[list(reasons)].tolist())
        return np.array(list(chosen)[:count], dtype=np.int64)

    def _candidates(self) -> Iterator[np.ndarray]:
        """Cells spread evenly over the request and, for when too few of those are eligible, a bounded scan."""
        for start in range(0, min(4 * self.size, _MAX_DRAWS), _DRAWS):
            yield self.spread(start, start + _DRAWS)
        block = block_shape(self.shape, _MAX_DRAWS // 4)
        for index in itertools.islice(block_indices(self.shape, block), _SCANNED_BLOCKS):
            parts = block_slices(self.shape, block, index)
            yield self._flat(np.ix_(*(np.arange(part.start, part.stop) for part in parts)), 1).ravel()

    def spread(self, start: int, stop: int) -> np.ndarray:
        """Flat positions along a low-discrepancy sequence (the additive one of the generalised golden ratio)."""
        ratio = 2.0
        for _ in range(64):
            ratio = (1 + ratio) ** (1 / (max(len(self.shape), 1) + 1))
        steps = [round(ratio**-axis, 12) for axis in range(1, len(self.shape) + 1)]
        fractions = [(0.5 + step * np.arange(start, stop)) % 1 for step in steps]
        along = [
            (fraction * size).astype(np.int64) for fraction, size in zip(fractions, self.shape, strict=True)
        ]
        return self._flat(along, stop - start)

    def _flat(self, along: Sequence[np.ndarray], count: int) -> np.ndarray:
        if not along:
            return np.zeros(count, dtype=np.int64)
        position = tuple(positions[each] for positions, each in zip(self.positions, along, strict=True))
        return np.asarray(np.ravel_multi_index(position, self.grid.shape))

    def sample(self, method: str) -> GridPoints:
        """Points that stand for the method's work: its sampled cells, a whole small grid, or a spread."""
        if method in self.sampled:
            return self.problem.points(*self.grid.at(self.sampled[method]))
        if self.size <= _SURVEY_CELLS:
            return self.problem.points(*self.grid.block(self.positions))
        return self.problem.points(*self.grid.at(self.spread(0, _SURVEY_CELLS)))

    def survey(self, method: str) -> Survey:
        points = self.sample(method)
        index, seconds = self.eligible(method, points)
        cells = len(index) if method in self.sampled else len(index) / points.size * self.size
        finite = np.empty(0) if seconds is None else seconds[np.isfinite(seconds)]
        return Survey(cells, float(finite.mean()) if len(finite) else None)
