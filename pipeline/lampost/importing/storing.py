"""Measured cells as the contents of a cube that has no model."""

import json
import math
import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lampost import __version__
from lampost.contract.experiment import REPEAT
from lampost.cube.arrays import Array, data_type
from lampost.cube.assembly import KINDS, Contents, label_arrays, method_arrays
from lampost.cube.blocks import Index, block_counts
from lampost.cube.chunks import Chunk
from lampost.cube.grid import Grid
from lampost.cube.layout import Layout, StoredMethod
from lampost.importing.arranging import Arrangement
from lampost.importing.naming import MEASURED
from lampost.status import Status
from lampost.study.study import check_size

ChunkReader = Callable[[Index], Chunk | None]


@dataclass(frozen=True)
class Runs:
    """What a source holds. `cut` takes the status array, and gives the reader of its chunks."""

    grid: Grid
    whole: list[str]
    spans: dict[str, list[str]]  # each variable's whole axes
    cut: Callable[[Array], ChunkReader]
    attrs: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # what the source says about each name


def contents_of(runs: Runs, sources: list[str]) -> Contents:
    """The runs as a cube's contents, which name their sources in place of a model."""
    grid, labels = runs.grid, runs.grid.labels
    check_size(grid)

    def described(name: str) -> dict[str, Any]:
        meaning = REPEAT.description if name == REPEAT.name else name
        return {"long_name": meaning} | runs.attrs.get(name, {})

    given = {
        name: described(name)
        | {"role": "given", "kind": KINDS[data_type(column)]}
        | ({"whole": 1} if name in runs.whole else {})
        for name, column in labels.items()
    }
    variables = {
        name: (span, described(name) | {"method": MEASURED, "output": name, "estimates": name})
        for name, span in runs.spans.items()
    }
    arrays = [*label_arrays(grid, given), *method_arrays(grid, runs.whole, MEASURED, variables)]
    attrs = {
        "imported": json.dumps(sources),
        "outputs": json.dumps(list(variables)),
        "sections": "[]",
        "studies": "[]",
        "timings": "{}",
        "versions": json.dumps({"lampost": __version__, "python": platform.python_version()}),
    }
    methods = {MEASURED: StoredMethod({}, list(variables))}
    layout = Layout("", 0, grid, {}, "", list(labels), methods, {each.name: each for each in arrays}, attrs)
    read = runs.cut(arrays[-1])
    return Contents(layout, lambda array, _: labels[array.name], lambda _, index: read(index))


def chunk_of(values: dict[str, np.ndarray]) -> Chunk:
    """A cell is done if any variable has a number for it."""
    is_done = np.logical_or.reduce([~np.isnan(each) for each in values.values()])
    return Chunk(np.where(is_done, np.uint8(Status.DONE), np.uint8(Status.SKIPPED)), values)


def cut_rows(
    arrangement: Arrangement, columns: Mapping[str, np.ndarray], failures: Mapping[int, str], status: Array
) -> ChunkReader:
    """Rows sorted by chunk, so that only one chunk at a time takes the room of the grid."""
    counts = block_counts(status.shape, status.chunks)
    owners = np.zeros(len(arrangement.positions[0]), dtype=np.min_scalar_type(status.chunk_count))
    for along, length, count in zip(arrangement.positions, status.chunks, counts, strict=True):
        if count > 1:
            owners = (owners * np.int64(count) + along // length).astype(owners.dtype)
    order = np.argsort(owners, kind="stable")
    owners, failed = owners[order], np.fromiter(failures, dtype=np.int64)

    def read(index: Index) -> Chunk | None:
        number = owners.dtype.type(np.ravel_multi_index(index, counts))
        rows = order[owners.searchsorted(number) : owners.searchsorted(number, side="right")]
        if not len(rows):
            return None
        extent, places = status.extent(index), np.zeros(len(rows), dtype=np.int64)
        for along, part in zip(arrangement.positions, status.block(index), strict=True):
            places = places * (part.stop - part.start) + along[rows] - part.start
        values = {name: np.full(math.prod(extent), np.nan) for name in columns}
        for name, column in columns.items():
            numbers = column[rows]
            is_known = ~np.isnan(numbers)  # two rows may each hold part of a cell
            values[name][places[is_known]] = numbers[is_known]
        chunk = chunk_of(values)
        for position in np.flatnonzero(np.isin(rows, failed)) if failures else ():
            if chunk.status[place := int(places[position])] != Status.DONE:
                chunk.status[place], chunk.reasons[place] = Status.FAILED, failures[int(rows[position])]
        return chunk

    return read
