"""An imported grid as scattered runs, so that it can join runs that lie on none."""

import json
import math
from functools import partial

import numpy as np

from lampost.contract.experiment import REPEAT
from lampost.cube.assembly import assemble
from lampost.cube.storage import open_storage
from lampost.importing.arranging import arrange
from lampost.importing.columns import Axis, Measured
from lampost.importing.naming import MEASURED, RUN
from lampost.importing.storing import ImportedRuns, contents_of, cut_rows
from lampost.merging.parts import Part
from lampost.status import Status


def is_scattered(part: Part) -> bool:
    """Whether its runs lie along the dimension `run`, and not on a grid."""
    return any(each.name == RUN and RUN not in each.columns for each in part.layout.grid.dimensions)


def scattered(part: Part, whole: list[str], scratch: str) -> Part:
    """A copy in `scratch` whose axes are all along `run`, but for the repeats and those in `whole`."""
    layout, grid = part.layout, part.layout.grid
    status, names = layout.status_array(MEASURED), layout.methods[MEASURED].variables
    places, states, failures, count = [], [], dict[int, str](), 0
    values: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for index in status.indices():
        chunk = part.cube.read_chunk(MEASURED, index)
        rows = np.flatnonzero(chunk.status != Status.SKIPPED.value)
        within = np.unravel_index(rows, status.extent(index))
        places.append([along + block.start for along, block in zip(within, status.block(index), strict=True)])
        failures |= {count + int(rows.searchsorted(at)): reason for at, reason in chunk.reasons.items()}
        count += len(rows)
        states.append(chunk.status[rows])
        for name in names:
            values[name].append(
                chunk.values[name][rows] if name in chunk.values else np.full(len(rows), math.nan)
            )
    axes = {name: Axis(label.reshape(1), np.zeros(count, dtype=int)) for name, label in grid.scalars.items()}
    for dimension, along in zip(grid.dimensions, map(np.concatenate, zip(*places, strict=True)), strict=True):
        for name, column in dimension.columns.items():
            if name == dimension.name:
                axes[name] = Axis(column, along)
            else:
                labels, codes = np.unique(column, return_inverse=True)
                axes[name] = Axis(labels, codes[along])
    repeat = axes.pop(REPEAT.name, None)
    arrangement = arrange(axes, whole, repeat, scattered=True)
    spans = {name: [dim for dim in arrangement.whole if dim in layout.arrays[name].dims] for name in names}
    columns = {name: Measured(np.concatenate(each)) for name, each in values.items()}
    attrs = {
        name: {key: text for key, text in array.attrs.items() if key != "whole"}
        for name, array in layout.arrays.items()
    }
    cut = partial(cut_rows, arrangement, columns, np.concatenate(states), failures)
    runs = ImportedRuns(arrangement.grid, arrangement.whole, spans, cut, attrs)
    contents = contents_of(runs, json.loads(layout.attrs["imported"]), {})
    return Part(part.name, assemble(open_storage(scratch), contents, overwrite=False))
