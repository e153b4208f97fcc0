"""Writing a whole cube at once, from cells that are known already: runs made elsewhere, or other cubes."""

import contextlib
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from lampost.cube.arrays import Array, data_type
from lampost.cube.blocks import Index, block_shape
from lampost.cube.chunks import LOGS, PRIVATE, Chunk, Cube, find_layout
from lampost.cube.grid import Grid
from lampost.cube.layout import Layout
from lampost.cube.storage import LocalStorage, Storage
from lampost.cube.threads import in_threads
from lampost.cube.writer import Writer, writing
from lampost.errors import InputError
from lampost.status import Status, status_attrs, status_variable

CHUNK_CELLS = 2**19  # 4 MB a variable: larger chunks write no faster, and make slices slower
KINDS = {"float64": "real", "int64": "integer", "bool": "boolean", "string": "text"}


@dataclass(frozen=True)
class Contents:
    """All that a new cube holds. `chunk` gives None where every cell is skipped."""

    layout: Layout
    coordinate: Callable[[Array, Index], np.ndarray]
    chunk: Callable[[str, Index], Chunk | None]
    logs: Iterable[tuple[str, bytes | None]] = ()


def label_arrays(grid: Grid, attrs: Mapping[str, dict[str, Any]]) -> list[Array]:
    """The coordinates of the given parameters."""
    homes = {name: (each.name,) for each in grid.dimensions for name in each.columns}
    return [
        Array(name, homes.get(name, ()), labels.shape, labels.shape, data_type(labels), attrs[name])
        for name, labels in grid.labels.items()
    ]


def method_arrays(
    grid: Grid,
    whole: Sequence[str],
    method: str,
    variables: Mapping[str, tuple[Collection[str], dict[str, Any]]],
    chunks: Sequence[int] | None = None,
) -> list[Array]:
    """A method's variables, each from the whole axes that it spans and its attributes, and then its status."""
    if chunks is None:
        outer = len(grid.dims) - len(whole)
        inner = grid.shape[outer:]
        # All the variables of a chunk are in memory together.
        cells = CHUNK_CELLS / max(1, len(variables) / 2)
        chunks = (*block_shape(grid.shape[:outer], cells / np.prod(inner, dtype=float)), *inner)

    def array(name: str, kind: str, span: Collection[str], attrs: dict[str, Any]) -> Array:
        axes = [axis for axis, dim in enumerate(grid.dims) if dim in span or dim not in whole]
        shape, lengths = (tuple(each[axis] for axis in axes) for each in (grid.shape, chunks))
        return Array(name, tuple(grid.dims[axis] for axis in axes), shape, lengths, kind, attrs)

    status = array(status_variable(method), "uint8", whole, status_attrs(method))
    return [*(array(name, "float64", *described) for name, described in variables.items()), status]


def check_free(storage: Storage, overwrite: bool) -> Layout | None:
    """The layout of the cube that would be replaced, if any. Refuses one without `overwrite`."""
    previous = find_layout(storage)
    if previous is not None and not overwrite:
        raise InputError(
            f"there is a cube at {storage.location} already. It was left untouched: name another place, "
            "or replace it with --overwrite."
        )
    return previous


def assemble(storage: Storage, contents: Contents, overwrite: bool) -> Cube:
    """The new chunks are laid beside any old ones, so an error or a kill leaves what was there before."""
    check_free(storage, overwrite)
    with contextlib.ExitStack() as on_error, writing(storage) as writer:
        previous = check_free(storage, overwrite)
        layout = _in_place_of(previous, contents.layout)
        try:
            writer.begin(layout)
            writer.tidy(previous)
            layout = _write_chunks(writer, layout, contents)
            outdated = {key for key, _ in storage.sizes(LOGS)}
            for key, data in contents.logs:
                writer.save([(key, data)])
                outdated.discard(key)
            writer.commit(layout)
        except BaseException:
            writer.tidy(standing := find_layout(storage))  # the new one, if its root was written
            if standing is None:
                on_error.callback(_clear, storage)  # once the lock is released
            raise
        writer.save([(key, None) for key in outdated])
        writer.tidy(layout)
        if layout.retired:
            writer.commit(layout := replace(layout, retired=[]))
        return Cube(storage, layout)


def _in_place_of(previous: Layout | None, layout: Layout) -> Layout:
    old = previous.arrays if previous else {}
    return replace(
        layout,
        cube_id=previous.cube_id if previous else uuid.uuid4().hex,
        generation=previous.generation + 1 if previous else 0,
        arrays={
            name: replace(array, flipped=name in old and not old[name].flipped)
            for name, array in layout.arrays.items()
        },
        retired=[name for name in old if name not in layout.arrays],
    )


def _write_chunks(writer: Writer, layout: Layout, contents: Contents) -> Layout:
    cube = Cube(writer.storage, layout)

    def write_coordinate(array: Array, index: Index) -> None:
        writer.save([(array.key(index), array.encode(contents.coordinate(array, index)))])

    def write_cells(method: str, index: Index) -> str | None:
        """Returns the name of the status, if there is nothing to write."""
        if (chunk := contents.chunk(method, index)) is None:
            return status_variable(method)
        writer.save(cube.writes_for(method, index, chunk))
        return None

    coordinates = (layout.arrays[name] for name in layout.coordinates)
    jobs: Iterable[Callable[[], str | None]] = chain(
        (partial(write_coordinate, array, at) for array in coordinates for at in array.indices()),
        (
            partial(write_cells, name, at)
            for name in layout.methods
            for at in layout.status_array(name).indices()
        ),
    )
    unwritten = filter(None, in_threads(lambda job: job(), jobs))
    return layout.with_unwritten(dict.fromkeys(unwritten, int(Status.SKIPPED)))


def _clear(storage: Storage) -> None:
    with contextlib.suppress(OSError):
        for key, _ in list(storage.sizes(PRIVATE)):
            storage.delete(key)
        if isinstance(storage, LocalStorage):
            storage.root.rmdir()
