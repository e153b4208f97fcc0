"""The cells of a cut as columns, with a row for each point of the figure.

States, means and reductions are asked of `runs` and `querying`, so that a figure says what a table says.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import xarray as xr

from lampost.errors import InputError
from lampost.status import Status, has_result
from lampost_analysis.plotting.cut import Cut
from lampost_analysis.plotting.quantity import Quantity
from lampost_analysis.plotting.reader import Reader
from lampost_analysis.querying.computing import gravest
from lampost_analysis.querying.query import Query
from lampost_analysis.runs import REPEAT, codes, is_status, narrowed, parameters, status_of
from lampost_analysis.runs.blocks import as_numbers, read
from lampost_analysis.runs.states import STATES, UNFINISHED, mean_of_repeats, states_of


@dataclass(frozen=True)
class Readings:
    """One method's numbers. A value is NaN unless its run is done or diverged."""

    name: str
    method: str
    values: np.ndarray
    states: np.ndarray
    error_name: str = ""
    errors: np.ndarray | None = None  # standard errors
    is_sampled: bool = False
    repeats: np.ndarray | None = None  # how many are behind each mean
    words: np.ndarray | None = None  # states such as "diverged (3 of 4)"
    lacks: np.ndarray | None = None  # the state of a repeat that a mean lacks, or else done

    def state_words(self) -> np.ndarray:
        return STATES[self.states] if self.words is None else self.words


@dataclass(frozen=True)
class Cells:
    """The points of a figure, in the order of the grid."""

    columns: dict[str, np.ndarray]  # coordinates, and the variables in an expression
    places: dict[str, np.ndarray]  # in the cube, along each dimension that is shown or held
    x: np.ndarray  # numbers or text
    methods: list[Readings]
    on_edge: np.ndarray  # optima at the end of the grid
    is_final: bool  # no cell behind it is pending or failed, so no run will change it
    notes: list[str] = field(default_factory=list)

    @property
    def is_wanted(self) -> np.ndarray:
        """The points that some method was asked for."""
        return np.asarray(np.any([each.states != Status.SKIPPED.value for each in self.methods], axis=0))


def read_cells(reader: Reader, cut: Cut, with_derived: bool) -> Cells:
    """Read a cut, and average its repeats. Derived coordinates that it does not use are read only if asked for."""
    cube = reader.cube
    dims = [name for name in cut.positions if name not in cut.reduced]
    is_averaged = REPEAT in dims and REPEAT not in (cut.along, *cut.across, *cut.pinned)
    order = [*cut.pinned, *cut.across, *filter(None, [cut.along]), *[REPEAT] * is_averaged]
    coordinates = [
        name
        for name, each in parameters(cube).items()
        if {*each.dims} <= {*dims} and name not in cut.lost
        if with_derived or each.is_given or name in (*cut.view.by, cut.view.map)
    ]
    if cut.view.reduce:
        return _reduced(cube, cut, order, coordinates, is_averaged)
    shown = [*coordinates, *cut.x.names, *cut.y.names]
    names = [*shown, *(name for each in cut.peers for name in (each.name, each.standard_error) if name)]
    used = [*names, *cut.filter.names]
    stored = dict.fromkeys([*used, *(status for name in used if (status := status_of(cube, name)))])
    data = narrowed(reader.read(list(stored), cut.positions, cut.pinned), used)

    block = {name: slice(0, len(cut.positions[name])) for name in order}
    shape = [len(cut.positions[name]) for name in order]
    statuses = {name: status for name in names if (status := status_of(data, name))}
    arrays = read(data, block, dict.fromkeys([*names, *statuses.values()]))
    columns = {name: np.broadcast_to(values, shape).ravel() for name, values in arrays.items()}
    passed = cut.filter.apply(data, block)[0].ravel()
    for name in coordinates:
        if columns[name].dtype.kind == "i" and not parameters(cube)[name].is_given and -1 in columns[name]:
            columns[name] = np.where(columns[name] == -1, np.nan, columns[name])  # it has no value there
    for name, status in statuses.items():
        columns[name] = np.where(has_result(columns[status]) & passed, columns[name], np.nan)

    def readings(name: str, method: str, values: np.ndarray, inputs: list[str], error: str = "") -> Readings:
        states = gravest(
            np.array(Status.DONE), *(columns[statuses[each]] for each in inputs if each in statuses)
        )
        states = np.where(passed, states, np.uint8(Status.SKIPPED))
        errors = np.abs(columns[error]) if error else None
        return Readings(
            name, method, np.where(has_result(states), values, np.nan), states, error, errors, bool(error)
        )

    methods = [
        readings(each.name, each.method, columns[each.name], [each.name], each.standard_error)
        for each in cut.peers
    ] or [readings(cut.y.text, "", _numbers(cut.y, columns, len(passed)), cut.y.names + cut.x.names)]
    grids = np.meshgrid(*(cut.positions[name] for name in order), indexing="ij")
    cells = Cells(
        {name: columns[name] for name in shown},
        {name: grid.ravel() for name, grid in zip(order, grids, strict=True)},
        cut.x(columns, len(passed)),
        methods,
        np.full(len(passed), False),
        not any(np.isin(data[name], UNFINISHED).any() for name in map(str, data) if is_status(data, name)),
    )
    return _averaged(cells, shape[-1], cube, cut) if is_averaged else cells


def _numbers(y: Quantity, columns: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    values = y(columns, count)
    numbers = as_numbers(values)
    if values.dtype.kind not in "biuf" and np.isnan(numbers).all():
        raise InputError(f"--y takes numbers, and {y.text} is text. Give it as --x, --by or --map.")
    return numbers


def _averaged(cells: Cells, repeats: int, cube: xr.Dataset, cut: Cut) -> Cells:
    """Means over the repeats, which come last in the order of rows."""
    methods = []
    for each in cells.methods:
        states = each.states.reshape(-1, repeats)
        mean = mean_of_repeats(each.values.reshape(-1, repeats), states)
        is_lacking = [(states == state.value).any(axis=1) for state in (Status.FAILED, Status.PENDING)]
        lacks = np.select(is_lacking, [Status.FAILED, Status.PENDING], Status.DONE)
        means = Readings(each.name, each.method, mean.value, mean.state, f"{each.name}_se", mean.error)
        methods.append(
            replace(means, is_sampled=each.is_sampled, repeats=mean.count, words=mean.words, lacks=lacks)
        )

    def varies(name: str) -> bool:
        return name not in cube.coords or REPEAT in cube.variables[name].dims

    def merged(values: np.ndarray, is_varying: bool) -> np.ndarray:
        if not is_varying:
            return values[::repeats]
        return mean_of_repeats(
            values.reshape(-1, repeats), cells.methods[0].states.reshape(-1, repeats)
        ).value

    columns = {
        name: merged(values, varies(name))
        for name, values in cells.columns.items()
        if name != REPEAT and (values.dtype.kind in "iuf" or not varies(name))
    }
    places = {name: values[::repeats] for name, values in cells.places.items() if name != REPEAT}
    x = merged(cells.x, any(map(varies, cut.x.names)))
    return replace(
        cells, columns=columns, places=places, x=x, methods=methods, on_edge=cells.on_edge[::repeats]
    )


def _reduced(
    cube: xr.Dataset, cut: Cut, order: list[str], coordinates: list[str], is_averaged: bool
) -> Cells:
    """The query that `--reduce` asks for, on the cut alone."""
    reduce = " ".join(cut.view.reduce)
    asked = [
        name
        for name in dict.fromkeys([*cut.y.stored, *cut.x.stored])
        if name in cube.data_vars or name in cut.lost
    ]
    if not asked:
        raise InputError(f"--reduce {reduce} leaves {cut.y.text} as it is. Give a result as --y.")
    kept = [name for name in order if not (is_averaged and name == REPEAT)]
    coordinates = [name for name in coordinates if {*cube[name].dims} <= {*kept}]
    # Scattered runs are grouped, and a group has no one place among them.
    grouped = {dimension for name in cut.lost if cube[name].ndim == 1 for dimension in cube[name].dims}
    rows = {name: f"_row_{name}" for name in kept if name not in grouped}
    part = cube.isel(cut.positions).assign_coords(
        {row: (name, cut.positions[name]) for name, row in rows.items()}
    )
    by_cell = {name: value for name, value in cut.view.sel.items() if cube[name].ndim > 1}
    names = [*asked, *coordinates, *rows.values(), *(name for name in cut.x.names if name in cube.coords)]
    plan = Query(part, by_cell, cut.view.where or None, names, cut.view.reduce, False, average=is_averaged)
    table = pd.concat(plan.pieces()).sort_index()
    if table.empty:
        raise InputError(
            f"--reduce {reduce} has nothing to reduce: the study skipped this slice, or --where leaves none."
        )
    shown = list(dict.fromkeys([*coordinates, *cut.x.names, *cut.y.names]))
    if missing := [name for name in shown if name not in table]:
        given = [name for name in table if name not in rows.values()]
        raise InputError(f"--reduce {reduce} gives no {missing[0]}. It gives {', '.join(given)}.")

    def column(name: str) -> np.ndarray:
        is_numeric = table[name].dtype.kind in "iuf" and (name not in cube.coords or table[name].hasnans)
        return (
            table[name].to_numpy(float, na_value=np.nan) if is_numeric else np.asarray(table[name].tolist())
        )

    columns, lead = {name: column(name) for name in shown}, asked[0]
    words = table.get(status_of(cube, lead), pd.Series("done", table.index)).to_numpy(dtype=object)
    error = f"{cut.y.text}_se"
    readings = Readings(
        cut.y.text,
        cut.peers[0].method if cut.peers else "",
        _numbers(cut.y, columns, len(table)),
        states_of(words),
        error * (error in table),
        column(error) if error in table else None,
        repeats=np.nan_to_num(column(f"{lead}_count")).astype(int) if f"{lead}_se" in table else None,
        words=words,
    )
    places = {
        name: table[rows[name]].to_numpy(int)
        if name in rows
        else codes(table, [each for each in coordinates if cube[each].dims == (name,)])
        for name in kept
    }
    on_edge = table.get(f"{lead}_on_edge", pd.Series(False, table.index)).to_numpy(bool, na_value=False)
    # A mean does not tell whether it lacks a pending repeat, so a page keeps looking.
    return Cells(columns, places, cut.x(columns, len(table)), [readings], on_edge, False, plan.notes())
