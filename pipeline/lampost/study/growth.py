"""Bringing the stored cube to a design: creating it, extending it, and marking what is left to compute.

New chunks are laid beside the old ones and the layout is committed afterwards, so a kill at any moment
leaves either the old cube or the new.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np

from lampost.cube.arrays import Array
from lampost.cube.blocks import Index
from lampost.cube.chunks import Chunk, Cube, is_unfinished
from lampost.cube.integrity import DAMAGE_NOTE, Inspector
from lampost.cube.threads import in_threads
from lampost.cube.writer import Writer
from lampost.status import Status
from lampost.study.design import Design
from lampost.study.provenance import with_last_study_listed


@dataclass(frozen=True)
class Work:
    """A chunk that needs a task."""

    method: str
    index: Index
    cells: int
    has_results: bool


def grow(
    writer: Writer, design: Design, announce: Callable[[str], None]
) -> tuple[Cube, list[Work], set[str]]:
    """Returns the committed cube, its work, and the methods that have finished cells."""
    layout, storage = design.layout, writer.storage
    writer.begin(layout)
    if design.previous is not None:
        writer.commit(design.previous)  # a kill may have cut the last commit short
    sizes = writer.tidy(design.previous)
    if any(layout.status_array(method).name in design.rewritten for method in design.carried):
        announce(f"Extending {storage.location}: copying its finished cells")
    cube = Cube(storage, layout)
    grower = _Grower(cube, design, Inspector.for_resume(storage, sizes), writer)
    coordinates = [layout.arrays[name] for name in layout.coordinates]
    in_threads(
        lambda each: grower.write_coordinate(*each),
        ((array, index) for array in coordinates for index in array.indices()),
    )
    chunks = ((method, index) for method in layout.methods for index in layout.status_array(method).indices())
    found = in_threads(lambda each: grower.prepare(*each), chunks)
    if any(work.cells for work in found):
        layout = with_last_study_listed(layout)
    writer.commit(layout)
    if design.previous is not None and (design.rewritten or layout.retired):
        writer.tidy(layout)
    storage.delete(DAMAGE_NOTE)
    begun = {work.method for work in found if work.has_results}
    return Cube(storage, replace(layout, retired=[])), [work for work in found if work.cells], begun


class _Grower:
    def __init__(self, cube: Cube, design: Design, inspector: Inspector, writer: Writer) -> None:
        self.cube, self.design, self.inspector, self.writer = cube, design, inspector, writer
        self.layout, self.request = cube.layout, design.request
        self._all_pending = cache(self._encode_pending)
        self.mover = None
        if design.previous is not None and design.previous_grid is not None and design.rewritten:
            self.mover = _Mover(Cube(cube.storage, replace(design.previous, grid=design.previous_grid)), cube)

    def write_coordinate(self, array: Array, index: Index) -> None:
        if array.name in self.design.rewritten or not self.inspector.is_sound(array.key(index)):
            grid, problem = self.layout.grid, self.request.problem
            block = dict(zip(array.dims, array.block(index), strict=True))
            points = problem.points(*grid.block([block.get(dim, slice(0, 1)) for dim in grid.dims]))
            self.cube.write(array, index, points.flat(problem.coordinate(points, array.name)))

    def prepare(self, method: str, index: Index) -> Work:
        array = self.layout.status_array(method)
        asked = self.request.asked(method, array.block(index))
        if array.name in self.design.rewritten and self.mover is None and asked.all():
            # The usual chunk of a new cube needs no look at its cells.
            self.cube.storage.put(array.key(index), self._all_pending(method, array.extent(index)))
            return Work(method, index, len(asked), has_results=False)
        status = None if array.name in self.design.rewritten else self.cube.read(array, index)
        if status is not None:
            chunk = Chunk(status.reshape(-1))
        elif array.name in self.design.rewritten:
            chunk = self._inherit(method, index, len(asked))
        else:
            chunk = self.cube.read_chunk(method, index)
        newly_asked = asked & (chunk.status == Status.SKIPPED.value)
        is_changed = status is None or newly_asked.any()
        if method in self.request.computations and chunk.status.max() == Status.FAILED:
            # `where` is the way to rule out a cell that can only fail.
            ruled_out = (chunk.status == Status.FAILED) & self.request.excluded(array.block(index))
            chunk.status[ruled_out] = Status.SKIPPED
            is_changed |= ruled_out.any()
        if is_changed:
            chunk.status[newly_asked] = Status.PENDING
            if chunk.values:
                self.writer.check()
            self.cube.write_chunk(method, index, chunk)
        cells = np.count_nonzero(asked & is_unfinished(chunk.status))
        done = np.count_nonzero(chunk.status == Status.DONE.value)
        if done and any(self._lacks(name, index, chunk) for name in self.layout.methods[method].written):
            cells += done
        return Work(method, index, int(cells), bool(done))

    def _encode_pending(self, method: str, extent: tuple[int, ...]) -> bytes:
        return self.layout.status_array(method).encode(np.full(extent, Status.PENDING, dtype=np.uint8))

    def _lacks(self, name: str, index: Index, chunk: Chunk) -> bool:
        if name in chunk.values:
            return False
        key = self.layout.arrays[name].key(index)
        return name in self.design.rewritten or not self.inspector.is_sound(key)

    def _inherit(self, method: str, index: Index, size: int) -> Chunk:
        design = self.design
        if self.mover is not None and method in design.carried:
            return self.mover.gather(method, index, self.layout.methods[method].variables)
        if self.mover is not None and method in design.stale and design.computations[method].sampling is None:
            status = self.mover.gather(method, index, None).status
            return Chunk(np.where(status == Status.SKIPPED.value, status, np.uint8(Status.PENDING)))
        return Chunk(np.full(size, Status.SKIPPED, dtype=np.uint8))


class _Mover:
    """Finds the cells of a new chunk, by label, in the chunks of the previous layout."""

    def __init__(self, old: Cube, new: Cube) -> None:
        self.old, self.new = old, new
        old_grid, grid = old.layout.grid, new.layout.grid
        self.positions = grid.positions_of(old_grid)
        # The previous dimension behind each present one; None where that was a scalar.
        self.old_axes = [next(iter(old_grid.axes_of(each.columns)), None) for each in grid.dimensions]
        self.read_chunk = lru_cache(maxsize=8)(old.read_chunk)

    def gather(self, method: str, index: Index, variables: list[str] | None) -> Chunk:
        """With `variables` None, only the status."""
        array, old_array = self.new.layout.status_array(method), self.old.layout.status_array(method)
        extent = array.extent(index)
        status = np.full(extent, Status.SKIPPED, dtype=np.uint8)
        values = {name: np.full(extent, np.nan) for name in variables or ()}
        reasons: dict[int, str] = {}
        for pieces in itertools.product(
            *map(self._overlaps, itertools.count(), array.block(index), itertools.repeat(old_array))
        ):
            # The union keeps the previous dimensions first, and in their order.
            old_index = tuple(piece[0] for piece in pieces[: len(old_array.shape)])
            shape = (*old_array.extent(old_index), *[1] * (len(extent) - len(old_index)))
            source, target = (
                _selector([piece[1] for piece in pieces]),
                _selector([piece[2] for piece in pieces]),
            )
            old = self.read_chunk(method, old_index)
            is_lost = any(name in old.lost for name in values)
            kept = (
                np.where(old.status == Status.DONE.value, np.uint8(Status.PENDING), old.status)
                if is_lost
                else old.status
            )
            status[target] = kept.reshape(shape)[source]
            for name in values.keys() & old.values.keys() if not is_lost else ():
                values[name][target] = old.values[name].reshape(shape)[source]
            if old.reasons and variables is not None:
                moved = np.full(shape, -1)
                moved[source] = np.arange(status.size).reshape(extent)[target]
                reasons |= {
                    int(moved.flat[at]): reason for at, reason in old.reasons.items() if moved.flat[at] >= 0
                }
        return Chunk(status.reshape(-1), {name: each.reshape(-1) for name, each in values.items()}, reasons)

    def _overlaps(self, axis: int, part: slice, old_array: Array) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """For each previous chunk met along this axis: its number, and the positions in it and in the new chunk."""
        positions, old_axis = self.positions[axis], self.old_axes[axis]
        length = 1 if old_axis is None else old_array.chunks[old_axis]
        rows = np.flatnonzero((positions >= part.start) & (positions < part.stop))
        groups = [(int(number), rows[rows // length == number]) for number in np.unique(rows // length)]
        return [(number, group % length, positions[group] - part.start) for number, group in groups]


def _selector(positions: list[np.ndarray]) -> tuple[slice | np.ndarray, ...]:
    """An index for a product of positions; slices where they will do, which copy far faster."""
    if all((np.diff(along) == 1).all() for along in positions):
        return tuple(slice(along[0], along[-1] + 1) for along in positions)
    return np.ix_(*positions)
