"""The one reducer: it takes a cube through one step of `--reduce`, a few blocks at a time."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lampost.cube import blocks as chunking
from lampost.errors import InputError
from lampost.status import Status
from lampost_analysis.querying.filtering import Filter
from lampost_analysis.querying.picking import Picker
from lampost_analysis.querying.reduction import Reduction, level
from lampost_analysis.querying.selection import Selection
from lampost_analysis.querying.statistics import MOST_HELD, Statistics
from lampost_analysis.runs import axes, parameters
from lampost_analysis.runs.blocks import Block, block_shape, blocks, dimensions, pick, read

MOST_NUMBERS = 200_000_000  # in a table, or in the result of a step, that is held whole
_MOST_NAMED = 3
_KINDS = {"count": "i", "edge": "b"}  # of columns that are held as floats between steps
# Columns that steps hand on and no table shows. The space keeps them apart from any variable.
STATE, DIVERGED, ASKED = " state", " diverged", " asked"


@dataclass(frozen=True)
class Operand:
    """A variable as one step takes it."""

    name: str
    status: str  # the variable that holds its states, if any
    beside: tuple[str, ...] = ()  # what earlier steps said of it, such as its count or its optimum's place
    places: tuple[str, ...] = ()  # those of them that a later statistic reduces too


@dataclass(frozen=True)
class Piece:
    """The result for a block of the dimensions that are kept. Each column is flat."""

    block: Block
    selected: np.ndarray
    columns: dict[str, Any]


@dataclass
class Remarks:
    """What a reader should know: texts with a gap for their count, and the failed runs that withheld an optimum."""

    counts: Counter[str] = field(default_factory=Counter)
    failed: dict[str, None] = field(default_factory=dict)
    ends: dict[str, set[Any]] = field(default_factory=dict)  # some places that `first` or `last` picked

    def notes(self) -> list[str]:
        notes = [text.format(f"{count:,}") for text, count in self.counts.items() if count]
        notes += [
            f"the {end} is not the same in all rows: it ranges from {min(found)} to {max(found)}."
            for end, found in self.ends.items()
            if len(found) > 1
        ]
        if self.failed:
            named = "; ".join([*self.failed][:_MOST_NAMED]) + "; and others" * (
                len(self.failed) > _MOST_NAMED
            )
            notes.append(f"no optimum is given where a run failed, since it might be the best: {named}.")
        return notes


class Reducer:
    """`coordinates` are derived ones that were asked for, and `cells` says which cells the step is about."""

    def __init__(
        self,
        cube: xr.Dataset,
        reduction: Reduction,
        operands: Sequence[Operand],
        coordinates: Sequence[str],
        cells: Filter,
    ) -> None:
        for regrouping in reduction.regroupings:
            cube = regrouping.apply(cube)
            cells = cells.also(Selection(regrouping.filled, (True,)))
        self.cube, self._reduction, self._filter = cube, reduction, cells
        self.kept = {name: size for name, size in dimensions(cube).items() if name not in reduction.sizes}
        lost = [name for name in coordinates if name in cube.coords and name not in reduction.rest.coords]
        self._coordinates = lost if reduction.picks_a_cell and operands else []
        self._operands = [*operands, *(Operand(name, "") for name in lost if name not in self._coordinates)]

    @property
    def handed_on(self) -> list[Operand]:
        """The operands of the next step."""
        reduction, found = self._reduction, []
        for each in self._operands:
            name = reduction.result(each.name)
            if reduction.picks_a_cell:
                at = [reduction.column(place, name) for place in self._shown() if self._is_numeric(place)]
                beside, places = [*each.beside, *at], [*each.places, *at * reduction.is_extreme]
                beside += [f"{name}_on_edge"] * reduction.compares_settings
            else:
                places = [reduction.result(place) for place in each.places]
                beside = [
                    *places,
                    *(reduction.result(each.name, other) for other in reduction.operations[1:]),
                ]
                beside += [f"{each.name}_count"] * (reduction.operations != ("count",))
                beside += [name + DIVERGED, name + ASKED] * reduction.is_over_repeats
            found.append(Operand(name, name + STATE, tuple(dict.fromkeys(beside)), tuple(places)))
        return found

    def _is_numeric(self, name: str) -> bool:
        return self.cube[name].dtype.kind in "iuf"

    def _shown(self) -> list[str]:
        members = () if self._reduction.operation in ("min", "max") else self._reduction.members
        return list(dict.fromkeys([*members, *self._coordinates]))

    def _lacked(self, name: str) -> list[str]:
        is_counted = name in self.cube.data_vars and not self._reduction.picks_a_cell
        return [dim for dim in self._reduction.sizes if is_counted and dim not in self.cube[name].dims]

    def groups(self, numbers: int) -> Iterator[list[Block]]:
        """Each list has the same part of the axes that are kept, and covers the reduced ones."""
        reduced, names = self._reduction.sizes, [each.name for each in self._operands]
        size, count = math.prod(reduced.values()), len(names)
        has_quantiles = any(level(each) is not None for each in self._reduction.operations)
        most = MOST_HELD // (size * count) if has_quantiles else math.inf
        uncut = {dim for name in names for dim in self._lacked(name)}
        uncut |= {each.within for each in self._reduction.regroupings}
        groups = defaultdict(list)
        # A group's accumulators take about twelve numbers for each variable.
        for block in blocks(self.cube, names, numbers * size // (12 * count)):
            if all(block[name].start == 0 for name in uncut):
                block |= {name: slice(0, reduced[name]) for name in uncut}
                groups[tuple(block[name].start for name in self.kept)].append(block)
        # With the longest axis outermost, the fewest lines are left half read at a time.
        order = sorted(reduced, key=lambda name: -reduced[name])
        for members in groups.values():
            members.sort(key=lambda block: [block[name].start for name in order])
            kept = {name: members[0][name] for name in self.kept}
            shape = block_shape(kept)
            piece = chunking.block_shape(shape, most) if math.prod(shape) > most else shape
            for index in chunking.block_indices(shape, piece):
                parts = {
                    name: slice(whole.start + part.start, whole.start + part.stop)
                    for (name, whole), part in zip(
                        kept.items(), chunking.block_slices(shape, piece, index), strict=True
                    )
                }
                yield [block | parts for block in members]

    def reduce(self, members: Sequence[Block], remarks: Remarks) -> Piece:
        """One list of `groups`."""
        reduction, kept = self._reduction, {name: members[0][name] for name in self.kept}
        groups = math.prod(block_shape(kept))
        accumulators: dict[Operand, Picker | Statistics] = {}
        for each in self._operands:
            if reduction.picks_a_cell:
                accumulators[each] = Picker(reduction, groups)
                continue
            for part in (each, *(Operand(place, each.status) for place in each.places)):
                lacking = [1 + list(reduction.sizes).index(dim) for dim in self._lacked(part.name)]
                accumulators[part] = Statistics(reduction, groups, MOST_HELD // len(self._operands), lacking)
        selected, unfinished = np.zeros(groups, dtype=bool), accumulators
        while unfinished:
            for block in members:
                selected |= self._accumulate(block, unfinished, remarks)
            unfinished = {name: each for name, each in unfinished.items() if each.end_pass()}
        columns: dict[str, Any] = {}
        for each, accumulator in accumulators.items():
            if isinstance(accumulator, Picker):
                columns |= self._picked(each, accumulator, remarks)
            else:
                columns |= self._summed(each, accumulator, remarks)
        return Piece(kept, selected, columns)

    def _accumulate(
        self, block: Block, accumulators: Mapping[Operand, Picker | Statistics], remarks: Remarks
    ) -> np.ndarray:
        """Add a block to its groups, and tell which of them it touched."""
        shape = block_shape(block)
        order = [list(block).index(name) for name in (*self.kept, *self._reduction.sizes)]
        outer = [shape[axis] for axis in order[: len(self.kept)]]

        def thin(array: np.ndarray) -> np.ndarray:
            """As (group, *reduced axes), of length 1 along those on which it does not vary."""
            array = array.transpose(order)
            inner = array.shape[len(outer) :]
            return np.broadcast_to(array, (*outer, *inner)).reshape(-1, *inner)

        def grouped(array: np.ndarray) -> np.ndarray:
            return thin(np.broadcast_to(array, shape))

        passed, undecided = self._filter.apply(self.cube, block)
        touched = mask = grouped(passed)
        for state, cells in undecided.items():
            touched = touched | grouped(cells)
            for accumulator in accumulators.values():
                accumulator.counts.add(state, grouped(cells))
        wanted = [*self._reduction.members, *self._coordinates] if self._reduction.picks_a_cell else []
        labels = {name: thin(array) for name, array in read(self.cube, block, wanted).items()}
        for each, accumulator in accumulators.items():
            if not mask.any():
                if isinstance(accumulator, Picker):
                    accumulator.skip(block, mask.shape)
                continue
            beside = each.beside if self._reduction.picks_a_cell else ()
            arrays = read(self.cube, block, {each.name, each.status or each.name, *beside})
            states = arrays[each.status] if each.status else np.array(Status.DONE, dtype=np.uint8)
            given = grouped(arrays[each.name]), grouped(states), mask
            if isinstance(accumulator, Picker):
                accumulator.add(block, *given, labels | {name: thin(arrays[name]) for name in beside})
            else:
                accumulator.add(*given)
            if self._reduction.is_extreme and len(remarks.failed) <= _MOST_NAMED:
                self._name_failed(block, passed & (states == Status.FAILED.value), remarks)
        return np.asarray(touched.reshape(len(touched), -1).any(axis=1))

    def _name_failed(self, block: Block, failed: np.ndarray, remarks: Remarks) -> None:
        if failed.any():
            varied = dict.fromkeys([*axes(self.cube), *self._reduction.members])
            names = [name for name in varied if not parameters(self.cube)[name].is_whole]
            runs = pd.DataFrame(pick(read(self.cube, block, names), failed)).drop_duplicates()
            for run in runs.head(_MOST_NAMED + 1).to_dict("records"):
                remarks.failed[", ".join(f"{name}={value}" for name, value in run.items())] = None

    def _picked(self, operand: Operand, picker: Picker, remarks: Remarks) -> dict[str, Any]:
        name, known = operand.name, picker.is_known()
        has_place = known & (picker.states() == Status.DONE.value)

        def carried(source: str, shown: np.ndarray) -> Any:
            kind = _KINDS.get(source.rpartition("_")[2]) if source in operand.beside else None
            dtype = {"b": "boolean", "i": "Int64", "u": "Int64", "f": "float64"}.get(
                kind or self.cube[source].dtype.kind, "string"
            )
            return pd.Series(picker.found.get(source, np.zeros(len(known)))).where(shown).astype(dtype).array

        columns = {self._reduction.column(each, name): carried(each, has_place) for each in self._shown()}
        columns |= {each: carried(each, has_place) for each in operand.places} | {name: picker.values()}
        columns |= {each: carried(each, known) for each in operand.beside if each not in columns}
        if self._reduction.is_extreme:
            # The best of several optima is as doubtful as that optimum was.
            on_edge = (picker.on_edge() | (picker.found.get(f"{name}_on_edge", 0) == 1)) & known
            columns[f"{name}_on_edge"] = pd.arrays.BooleanArray(on_edge, ~known)
            text = "optima on the edge of the grid, so the true ones may lie beyond: {}."
            remarks.counts[text] += on_edge.sum() * self._reduction.is_last_optimum
            text = "diverged cells, which count as the worst: {}."
            remarks.counts[text] += picker.counts[Status.DIVERGED][known].sum() * (
                operand == self._operands[0]
            )
            self._note_blanks(name, picker, remarks)
        elif (axis := self._reduction.names[0]) in picker.found and has_place.any():
            ends = picker.found[axis][has_place]
            remarks.ends.setdefault(f"{self._reduction.operation} {axis}", set()).update(
                (ends.min(), ends.max())
            )
        return columns | {name + STATE: picker.states()}

    def _summed(self, operand: Operand, statistics: Statistics, remarks: Remarks) -> dict[str, Any]:
        columns, counts = statistics.columns(operand.name), statistics.counts
        if operand not in self._operands:
            return {name: each for name, each in columns.items() if name != f"{operand.name}_count"}
        name, states = self._reduction.result(operand.name), statistics.states()
        self._note_blanks(operand.name, statistics, remarks)
        if self._reduction.is_over_repeats:
            columns |= {name + DIVERGED: counts[Status.DIVERGED], name + ASKED: counts.asked}
            is_short = (states == Status.DONE.value) & (counts[Status.DONE] < counts.asked)
            remarks.counts[f"values of {operand.name} that lack a pending or failed repeat: {{}}."] += (
                is_short.sum()
            )
        return columns | {name + STATE: states}

    def _note_blanks(self, name: str, accumulator: Picker | Statistics, remarks: Remarks) -> None:
        is_partial = accumulator.has_blanks & (accumulator.states() == Status.DONE.value)
        remarks.counts[f"rows that leave out done cells in which {name} is NaN: {{}}."] += is_partial.sum()

    def assembled(self, pieces: Iterable[Piece]) -> xr.Dataset:
        """All the pieces as a cube in memory, for the next step."""
        shape, operands = tuple(self.kept.values()), self.handed_on
        names = [name for each in operands for name in (each.name, *each.beside)]
        if math.prod(shape) * len(names) > MOST_NUMBERS:
            raise InputError(
                f"--reduce {self._reduction.operation} leaves over {MOST_NUMBERS:,} numbers for the next step. "
                "Narrow the query with --sel or --vars."
            )
        arrays = {name: np.full(shape, np.nan) for name in names}
        states = {each.status: np.full(shape, Status.SKIPPED, dtype=np.uint8) for each in operands}
        for piece in pieces:
            at, extent = tuple(piece.block.values()), block_shape(piece.block)
            for name, array in arrays.items():
                array[at] = pd.Series(piece.columns[name]).to_numpy(float, na_value=np.nan).reshape(extent)
            for name, array in states.items():
                array[at] = piece.columns[name].reshape(extent)
        data = {name: xr.Variable(tuple(self.kept), array) for name, array in (arrays | states).items()}
        for before, after in zip(self._operands, operands, strict=True):
            # A number for a whole run must not come to count once for each of its steps.
            lacked = [dim for dim in self.kept if dim not in self.cube[before.name].dims]
            if lacked and before.name in self.cube.data_vars:
                data[after.name] = data[after.name].reduce(np.fmax.reduce, lacked)
        return xr.Dataset(data, self._reduction.rest.coords)
