"""A query, from its arguments to the pieces of its table."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from lampost.errors import CubeChanged, InputError, unknown
from lampost.status import Status, has_result
from lampost_analysis import runs
from lampost_analysis.querying.comparing import DIFFERENCE, OTHER, compared
from lampost_analysis.querying.computing import Formulas, formulas_of, with_computed
from lampost_analysis.querying.condition import condition
from lampost_analysis.querying.filtering import Filter
from lampost_analysis.querying.following import same_cells
from lampost_analysis.querying.headers import headers
from lampost_analysis.querying.reducer import ASKED, DIVERGED, MOST_NUMBERS, Operand, Piece, Reducer, Remarks
from lampost_analysis.querying.reduction import reductions_of
from lampost_analysis.querying.selection import select
from lampost_analysis.runs import CubeLike, is_status, parameters, results, status_of, variable
from lampost_analysis.runs.blocks import Block, block_shape, blocks, dimensions, pick, read
from lampost_analysis.runs.states import STATES, UNFINISHED, state_words

T = TypeVar("T")
Reduce = str | Sequence[str] | None

_PIECE_NUMBERS = 8_000_000


def query(
    cube: CubeLike,
    sel: Mapping[str, Any] | None = None,
    *,
    where: str | None = None,
    variables: str | Sequence[str] | None = None,
    reduce: Reduce = None,
    nearest: bool = False,
    compute: Formulas = None,
    against: CubeLike | None = None,
) -> pd.DataFrame:
    """Cells of a cube as a table, one row a cell, in the order of the grid.

    `sel` maps coordinates to a value, a list or a `slice` with both ends included; `nearest` accepts the
    closest value. `where` is a condition on coordinates and variables. `reduce` is min, max, argmin, argmax,
    first, last, mean, std, se, median, count or a quantile such as q05, then a colon and the axes, as in
    "mean,se:repeat". A list of these is taken in order. `compute` adds variables, as in "gap = loss - 1.7".
    `against` is another cube, whose variables join as `<name>_other` and `<name>_diff`. The column
    `status_<method>` holds each row's state, such as "done" or "diverged (3 of 4)". `attrs["notes"]` holds the
    notes that the command prints.
    """
    plan = Query(cube, sel or {}, where, variables, reduce, nearest, compute, against)
    pieces, size = [], 0
    for piece in plan.pieces():
        pieces.append(piece)
        if (size := size + piece.size) > MOST_NUMBERS:
            raise InputError(
                f"the table would hold over {MOST_NUMBERS:,} numbers. Narrow it with sel, where, variables "
                "or reduce, or stream it to a file with `lampost query --out`."
            )
    table = plan.headed(pd.concat(pieces).sort_index().reset_index(drop=True))
    table.attrs["notes"] = plan.notes()
    return table


class Query:
    """A checked query. Nothing but coordinates is read until `pieces` is iterated."""

    def __init__(
        self,
        cube: CubeLike,
        sel: Mapping[str, Any],
        where: str | None,
        variables: str | Sequence[str] | None,
        reduce: Reduce,
        nearest: bool,
        compute: Formulas = None,
        against: CubeLike | None = None,
        average: bool = False,
    ) -> None:
        """With `average`, the table has the mean over repeats, and its standard error, in place of the repeats."""
        self._source, self._formulas, self._against = cube, formulas_of(compute), against
        self._remarks, self._average = Remarks(), average
        self._sel, self._where, self._asked, self._reduce, self._nearest = (
            sel,
            where,
            variables,
            reduce,
            nearest,
        )
        runs.reading(cube, self._plan)

    def _plan(self, whole: xr.Dataset) -> None:
        sel, where, reduce = self._sel, self._where, self._reduce
        self._notes: list[str] = []
        whole = self._enriched(whole, self._notes)
        self._cube, selections = select(whole, sel, self._nearest, self._notes)
        expression = None if where is None else condition(where, whole, self._cube, self._notes)
        self._filter = Filter(self._cube, selections, expression)
        asked = self._check_names(self._asked)
        if asked:  # a variable of a whole run, asked for alone, is not repeated at each of its steps
            known = {*self._cube.dims, *self._cube.coords}
            named = [word for word in re.findall(r"\w+", str(reduce or "")) if word in known]
            self._cube = runs.narrowed(self._cube, [*asked, *sel, *self._filter.names, *named])
        self._reductions = reductions_of(self._cube, reduce, self._average)
        self._notes += [note for step in self._reductions for each in step.regroupings for note in each.notes]
        left = self._reductions[-1].rest if self._reductions else self._cube
        if runs.REPEAT in left.dims and any(each.compares_settings for each in self._reductions):
            self._notes.append(
                "each repeat has an optimum of its own. For the best setting, put --reduce mean:repeat first."
            )
        self._parameters = [
            name
            for name in sorted(map(str, self._cube.coords), key=self._rank)
            if name in left.coords
            and (not asked or name in (*asked, *sel, *self._filter.names) or not self._rank(name)[0])
        ]
        self._variables = [
            name for name in asked or self._default_variables() if name not in self._parameters
        ]
        self._statuses = {name: status for name in self._variables if (status := status_of(self._cube, name))}
        if self._reductions and (not self._variables or not all(map(self._is_reducible, self._variables))):
            raise InputError(
                "--reduce needs --vars to name results, or numeric coordinates along the reduced axes."
            )

    def _enriched(self, whole: xr.Dataset, notes: list[str]) -> xr.Dataset:
        self._compared: list[str] = []
        if self._against is not None:
            other = runs.as_cube(self._against)
            theirs = ", ".join(results(other))
            whole, self._compared = compared(whole, other, notes)
            if not self._compared and not self._formulas:
                raise InputError(
                    f"--against: the cubes share no variable. The other has {theirs}. Compare them with "
                    f"--compute, as in 'gap = {results(whole)[0]} - {results(other)[0]}{OTHER}'."
                )
        return with_computed(whole, self._formulas, notes)

    def _rank(self, name: str) -> tuple[bool, int]:
        """Given parameters first, in the order of the grid."""
        parameter = parameters(self._cube)[name]
        position = list(dimensions(self._cube)).index(parameter.dims[0]) if parameter.dims else -1
        return not parameter.is_given, position

    def _is_reducible(self, name: str) -> bool:
        return self._cube[name].dtype.kind in "iuf" and not is_status(self._cube, name)

    def _check_names(self, variables: str | Sequence[str] | None) -> list[str]:
        names = variables.replace(",", " ").split() if isinstance(variables, str) else list(variables or ())
        for name in names:
            if name not in self._cube.variables:
                raise unknown("variable", name, map(str, self._cube.variables))
        return list(dict.fromkeys(each for name in names for each in self._with_comparison(name)))

    def _with_comparison(self, name: str) -> list[str]:
        return [name, name + OTHER, name + DIFFERENCE] if name in self._compared else [name]

    def _default_variables(self) -> list[str]:
        """All results; but the mean of standard errors is not the error of a mean, nor so for extremes."""
        names = results(self._cube)
        if self._against is not None:
            shown = [each for name in self._compared for each in self._with_comparison(name)]
            names = shown + [name for name in self._formulas if name in names]
        for step in self._reductions if self._against is None else ():
            # A number for each run has no mean or optimum over its steps.
            dims = {*step.sizes, *(each.dim for each in step.regroupings)}
            names = [name for name in names if {*self._cube[name].dims} & dims] or names
        errors = {variable(self._cube, name).standard_error for name in names} if self._reductions else set()
        return [name for name in names if name not in errors]

    def notes(self) -> list[str]:
        """What a reader should know about the pieces read so far."""
        return [*self._notes, *self._remarks.notes()]

    def pieces(self) -> Iterator[pd.DataFrame]:
        """The table in one or more bounded pieces, each sorted and indexed by place in the grid."""
        held: list[pd.DataFrame] = []
        is_first = True
        for frame in self._reduced() if self._reductions else self._listed():
            held.append(frame)
            if sum(frame.size for frame in held) > _PIECE_NUMBERS:
                yield self._join(held)
                held, is_first = [], False
        if held or is_first:
            yield self._join(held or [self._empty()])

    def _carrying_on(self, step: Callable[[], T]) -> T:
        """Rows may have been written already, so a query goes on with its own cells of an extended cube."""
        remarks = deepcopy(self._remarks)
        try:
            return step()
        except CubeChanged:
            if isinstance(self._source, xr.Dataset):
                raise

        def again(whole: xr.Dataset) -> T:
            self._remarks, self._cube = deepcopy(remarks), same_cells(self._cube, self._enriched(whole, []))
            return step()

        return runs.reading(self._source, again)

    def _empty(self) -> pd.DataFrame:
        names = [*self._parameters, *self._variables, *self._statuses.values()]
        return pd.DataFrame(columns=list(dict.fromkeys(names)))

    def _columns(self, name: str) -> list[str]:
        """The columns in which a state stands for a missing number."""
        found = [name]
        for step in self._reductions:
            operations = [each for each in step.operations if each != "count" or not step.operations[1:]]
            found = [step.result(found[0], each) for each in operations]
        return found

    def _join(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        table = pd.concat(frames).sort_index()
        table.attrs = {
            "parameters": self._parameters,
            "statuses": {
                column: status for name, status in self._statuses.items() for column in self._columns(name)
            },
        }
        return table

    def headed(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with its headers for LaTeX. Checking their symbols takes longer than a small query."""
        reduced = [name for name in self._variables if name in self._cube.data_vars] or self._variables
        table.attrs["headers"] = headers(self._cube, list(table), self._reductions, reduced)
        return table

    def _listed(self) -> Iterator[pd.DataFrame]:
        width = max(len(self._parameters) + len(self._variables), 4)
        for block in blocks(self._cube, self._variables or results(self._cube), _PIECE_NUMBERS // width):
            if (frame := self._carrying_on(partial(self._rows, block))) is not None:
                yield frame

    def _rows(self, block: Block) -> pd.DataFrame | None:
        mask, undecided = self._filter.apply(self._cube, block)
        for state, cells in undecided.items():
            text = f"{state.name.lower()} cells that --where cannot judge, left out: {{}}."
            self._remarks.counts[text] += cells.sum()
        if not mask.any():
            return None
        states = read(self._cube, block, dict.fromkeys(self._statuses.values()))
        mask = self._without_skipped(mask, states)
        columns = pick(read(self._cube, block, self._variables), mask)
        states = pick(states, mask)
        for name in columns:
            if name in self._statuses:
                columns[name] = np.where(has_result(states[self._statuses[name]]), columns[name], np.nan)
            elif is_status(self._cube, name):
                states[name] = columns[name]
        return self._frame(self._cube, dimensions(self._cube), block, mask, columns, states)

    def _without_skipped(self, mask: np.ndarray, states: Mapping[str, np.ndarray]) -> np.ndarray:
        """Cells that the study never asked for, by any of the methods shown, get no row."""
        skipped = mask & bool(states)
        for values in states.values():
            skipped = skipped & (values == Status.SKIPPED)
        self._remarks.counts["rows left out because the study skipped them: {}."] += int(skipped.sum())
        return np.asarray(mask & ~skipped)

    def _reduced(self) -> Iterator[pd.DataFrame]:
        """The first step reads the cube. Each later one reads the result of the one before, from memory."""
        coordinates = [name for name in self._variables if name in self._cube.coords]
        operands = [
            Operand(name, self._statuses.get(name, "")) for name in self._variables if name not in coordinates
        ]
        first, *later = self._reductions
        reducer = Reducer(self._cube, first, operands, coordinates, self._filter)
        latest = self._cube, reducer

        def of_the_cube() -> Reducer:
            """The cube is opened again if a run extends it."""
            nonlocal latest
            if latest[0] is not self._cube:
                latest = self._cube, Reducer(self._cube, first, operands, coordinates, self._filter)
            return latest[1]

        def read_piece(members: list[Block]) -> Piece:
            return of_the_cube().reduce(members, self._remarks)

        pieces: Iterator[Piece] = (
            self._carrying_on(partial(read_piece, each)) for each in reducer.groups(_PIECE_NUMBERS)
        )
        for step in later:
            cube = reducer.assembled(pieces)
            reducer = Reducer(cube, step, reducer.handed_on, coordinates, Filter(cube, [], None))
            pieces = map(partial(reducer.reduce, remarks=self._remarks), reducer.groups(_PIECE_NUMBERS))
        for piece in pieces:
            yield self._carrying_on(lambda: self._table_of(piece, reducer if later else of_the_cube()))  # noqa: B023

    def _table_of(self, piece: Piece, reducer: Reducer) -> pd.DataFrame:
        shape, shown = block_shape(piece.block), {each.name: each.status for each in reducer.handed_on}
        names = {status: self._columns(name)[0] for name, status in self._statuses.items()}
        names = {status: name if name in shown else next(iter(shown)) for status, name in names.items()}
        states = {status: piece.columns[shown[name]].reshape(shape) for status, name in names.items()}
        selected = piece.selected.reshape(shape)
        if self._reductions[1:]:  # rows that the filter emptied in an earlier step
            selected = selected & np.any(
                [piece.columns[each] != Status.SKIPPED for each in shown.values()], 0
            ).reshape(shape)
        mask = self._without_skipped(selected, states)
        found = {name: values[mask.ravel()] for name, values in piece.columns.items()}
        hidden = {*shown.values(), *(name + part for name in shown for part in (DIVERGED, ASKED))}
        columns = {name: values for name, values in found.items() if name not in hidden}
        states = pick(states, mask)
        table = self._frame(reducer.cube, reducer.kept, piece.block, mask, columns, states)
        for status, name in names.items():
            if name + DIVERGED in found:
                counts = (np.asarray(found[name + part], dtype=float) for part in (DIVERGED, ASKED))
                table[status] = pd.array(state_words(states[status], *counts), dtype="str")
        return table

    def _frame(
        self,
        cube: xr.Dataset,
        sizes: Mapping[str, int],
        block: Block,
        mask: np.ndarray,
        columns: Mapping[str, Any],
        states: Mapping[str, np.ndarray],
    ) -> pd.DataFrame:
        places = np.zeros(np.count_nonzero(mask), dtype=np.int64)
        for name, offsets in zip(block, np.nonzero(mask) if block else (), strict=True):
            places = places * sizes[name] + block[name].start + offsets
        for status, values in states.items():
            for state in UNFINISHED:
                text = f"rows with no result because {status} is {state.name.lower()}: {{}}."
                self._remarks.counts[text] += int((values == state).sum())
        parameters = pick(read(cube, block, self._parameters), mask)
        words = {status: pd.Categorical.from_codes(values, STATES) for status, values in states.items()}
        return pd.DataFrame({**parameters, **columns, **words}, index=places)
