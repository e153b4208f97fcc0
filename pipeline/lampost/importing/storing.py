"""Measured cells as the contents of a cube that has no model."""

import json
import math
import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lampost import __version__
from lampost.contract.experiment import REPEAT
from lampost.cube.arrays import Array, data_type
from lampost.cube.assembly import KINDS, Contents, label_arrays, method_arrays
from lampost.cube.blocks import Index, block_counts
from lampost.cube.chunks import Chunk
from lampost.cube.grid import Grid
from lampost.cube.layout import Layout, StoredMethod
from lampost.data.numbers import is_written
from lampost.errors import InputError
from lampost.importing.arranging import Arrangement, arrange, repeats_of
from lampost.importing.columns import Axis, Measured, axis_of
from lampost.importing.joining import RunTable
from lampost.importing.naming import MEASURED, RUN, stored_names
from lampost.importing.tables import SortedRows, row_states, sort_rows
from lampost.names import plain_name
from lampost.status import Status
from lampost.study.study import check_size

ORIGIN = "import_origin"  # the attribute by which a later import knows that it may update the cube
ChunkReader = Callable[[Index], Chunk | None]


@dataclass(frozen=True)
class ImportedRuns:
    """What a source holds. `cut` takes the status array, and gives the reader of its chunks."""

    grid: Grid
    whole: list[str]
    spans: dict[str, list[str]]  # each variable's whole axes
    cut: Callable[[Array], ChunkReader]
    attrs: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # what the source says about each name
    rows: int = 0  # or cells, in the source


def contents_of(runs: ImportedRuns, sources: list[str], origin: Mapping[str, Any]) -> Contents:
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
        ORIGIN: json.dumps(origin),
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


def runs_of_table(source: RunTable, notes: list[str]) -> ImportedRuns:
    """The table's rows in their places in a cube."""
    rows = sort_rows(source, notes)
    names = stored_names([*rows.axes, *rows.numbers], notes)
    labelled, steps = (
        {names[name]: axis for name, axis in rows.axes.items()},
        [names[name] for name in rows.steps],
    )
    arrangement = arrange(labelled, steps, _repeats(source.table, rows, notes), rows.setting)
    reserved = {REPEAT.name, RUN} & {*arrangement.grid.dims, *arrangement.grid.scalars}
    if taken := [name for name in rows.numbers if names[name] in reserved]:
        raise InputError(f"the cube needs the name {names[taken[0]]} for a dimension. Rename that column.")
    states, reasons = row_states(source, rows, notes)
    spans = {names[name]: [] if name in source.summaries else arrangement.whole for name in rows.numbers}
    stored = {names[name]: each for name, each in rows.numbers.items()}
    attrs: dict[str, Any] = {name: {"long_name": column} for column, name in names.items() if name != column}
    # Where each run has its own steps they are no dimension, and only this says what they are.
    attrs |= {name: attrs.get(name, {}) | {"counts_steps": 1} for name in steps if not arrangement.whole}
    if name := names.get(rows.may_be_step):
        attrs[name] = attrs.get(name, {}) | {"shares_noise": 1}
    ends = {} if source.logs is None else {row: source.failures[source.logs[row]] for row in rows.run.labels}
    cut = partial(cut_rows, arrangement, stored, states, reasons, ends=ends)
    return ImportedRuns(arrangement.grid, arrangement.whole, spans, cut, attrs, len(source.table))


def _repeats(table: pd.DataFrame, rows: SortedRows, notes: list[str]) -> Axis | None:
    examples = rows.run.labels
    if len(examples) == len(rows.setting.labels) and not rows.mark:
        return None
    marks = axis_of(table[rows.mark].iloc[examples]) if rows.mark else None
    repeat = repeats_of(Axis(rows.setting.labels, rows.setting.codes[examples]), marks)
    if repeat is marks:
        notes += [f"the repeats are labelled by {rows.mark}"] * (
            plain_name(rows.mark) != REPEAT.name and len(repeat.labels) > 1
        )
    elif len(repeat.labels) == 1:
        notes.append(f"left out {rows.mark}, since no run is repeated")
        return None
    else:
        order = f", in the order of {rows.mark}" * bool(rows.mark)
        notes.append(f"runs with the same axes became up to {len(repeat.labels):,} repeats{order}")
    return Axis(repeat.labels, repeat.codes[rows.run.codes])


def cut_rows(
    arrangement: Arrangement,
    columns: Mapping[str, Measured],
    states: np.ndarray,
    reasons: Mapping[int, str],
    status: Array,
    ends: Mapping[int, str] | None = None,
) -> ChunkReader:
    """Rows sorted by chunk, so that only one chunk at a time takes the room of the grid. A later row's number stands.

    A row's entry in `states` is that of its cell, unless it is failed and the cell has a number.
    `ends` has each run's last row, with its tool's word if it was stopped early. The step after that is failed.
    """
    counts = block_counts(status.shape, status.chunks)
    owners = np.zeros(len(states), dtype=np.min_scalar_type(status.chunk_count))
    for along, length, count in zip(arrangement.positions, status.chunks, counts, strict=True):
        if count > 1:
            owners *= owners.dtype.type(count)
            owners += (along // np.int32(length)).astype(owners.dtype)
    order = np.argsort(owners, kind="stable").astype(np.int32)
    owners, explained = owners[order], np.fromiter(reasons, dtype=np.int64)
    run_cells = math.prod(status.shape[len(status.shape) - len(arrangement.whole) :])
    stopped = {row: f"its log marks the run as {word}" for row, word in (ends or {}).items() if word}

    def read(index: Index) -> Chunk | None:
        number = owners.dtype.type(np.ravel_multi_index(index, counts))
        rows = order[owners.searchsorted(number) : owners.searchsorted(number, side="right")].astype(np.intp)
        if not len(rows):
            return None
        # A slice where it will do, which reads far faster.
        taken = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
        extent, places = status.extent(index), np.zeros(len(rows), dtype=np.int64)
        for along, part in zip(arrangement.positions, status.block(index), strict=True):
            places *= part.stop - part.start
            places += along[taken] - np.int32(part.start)
        values = {name: np.full(math.prod(extent), np.nan) for name in columns}
        for name, column in columns.items():
            numbers, known = column.at(taken), places
            if np.isnan(numbers).any():  # two rows may each hold part of a cell
                is_known = is_written(numbers)
                numbers, known = np.where(np.isnan(numbers), np.nan, numbers)[is_known], places[is_known]
            values[name][known] = numbers
        chunk, own = chunk_of(values), states[taken]
        failed = places[own == Status.FAILED.value]
        chunk.status[failed[chunk.status[failed] != Status.DONE.value]] = Status.FAILED
        chunk.status.reshape(-1, run_cells)[np.unique(places[own == Status.DIVERGED.value] // run_cells)] = (
            Status.DIVERGED
        )
        for at in np.flatnonzero(np.isin(rows, explained)):
            if chunk.status[place := int(places[at])] == own[at]:
                chunk.reasons[place - place % run_cells if own[at] == Status.DIVERGED.value else place] = (
                    reasons[int(rows[at])]
                )
        for at in np.flatnonzero(np.isin(rows, list(stopped))):
            if (place := int(places[at]) + 1) % run_cells and chunk.status[place] == Status.SKIPPED.value:
                chunk.status[place], chunk.reasons[place] = Status.FAILED, stopped[rows[at]]
        return chunk

    return read
