"""The lazy grid: labels by dimension, never the points themselves."""

import base64
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lampost.contract.parameter import as_number, label_array
from lampost.errors import InputError

Row = tuple[Any, ...]
Selection = Sequence[slice | np.ndarray]  # along each dimension


_LONG = 100_000  # labels, from which printing and parsing their digits would slow every command
_LAYERS = re.compile(r"none|\d+x\d+(\+\d+x\d+)*")


def _order_by_size(row: Row) -> Row:
    """Layers, such as 100x2+3x1, go by their numbers."""
    return tuple(
        (0, [int(each) for each in re.findall(r"\d+", label)]) if _LAYERS.fullmatch(str(label)) else (1, key)
        for label, key in zip(row, _order(row), strict=True)
    )


def _order(row: Row) -> Row:
    """Numbers by value, then words."""
    numbers = [as_number(label) for label in row]
    return tuple(
        (1, label) if isinstance(number, str) or not math.isfinite(number) else (0, number, str(label))
        for label, number in zip(row, numbers, strict=True)
    )


def _is_long(column: np.ndarray) -> bool:
    return len(column) >= _LONG and column.dtype.kind in "if"


def _encoded(column: np.ndarray) -> list[Any] | dict[str, str | bytes]:
    if not _is_long(column):
        return list(column.tolist())
    dtype = "<i4" if column.dtype.kind == "i" and np.abs(column).max() < 2**31 else f"<{column.dtype.kind}8"
    return {"dtype": dtype, "base64": base64.b64encode(np.ascontiguousarray(column, dtype).data)}


def _decoded(stored: list[Any] | dict[str, str]) -> np.ndarray:
    if isinstance(stored, list):
        return np.array(stored)
    return np.frombuffer(base64.b64decode(stored["base64"]), stored["dtype"]).astype(f"{stored['dtype'][1]}8")


@dataclass(frozen=True)
class GridDimension:
    """An axis has one column, under its own name. A `zip` has a column for each member."""

    name: str
    columns: dict[str, np.ndarray]

    @classmethod
    def of(cls, name: str, members: Sequence[str], rows: Iterable[Row]) -> "GridDimension":
        """A dimension with these rows, sorted, each once."""
        distinct = list(dict.fromkeys(rows))
        order = _order_by_size if "layers" in members else _order
        distinct.sort(key=order if any(isinstance(label, str) for label in distinct[0]) else None)
        return cls(name, dict(zip(members, map(label_array, zip(*distinct, strict=True)), strict=True)))

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def in_sampling_order(self, positions: np.ndarray) -> np.ndarray:
        """Monte Carlo cells are spread over this order, in which layers go as text. It must never change."""
        if "layers" not in self.columns:
            return np.sort(positions)
        rows = list(zip(*(column.tolist() for column in self.columns.values()), strict=True))
        return np.array(sorted(positions, key=lambda position: _order(rows[position])))


@dataclass(frozen=True, eq=False)
class Grid:
    """The product of some dimensions, and the parameters that have one value throughout."""

    dimensions: tuple[GridDimension, ...]
    scalars: dict[str, np.ndarray]

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(dimension.name for dimension in self.dimensions)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.dimensions))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def labels(self) -> dict[str, np.ndarray]:
        return {
            name: column for each in self.dimensions for name, column in each.columns.items()
        } | self.scalars

    def axes_of(self, names: Iterable[str]) -> list[int]:
        """The dimensions along which any of these parameters varies."""
        wanted = set(names)
        return [axis for axis, dimension in enumerate(self.dimensions) if wanted & dimension.columns.keys()]

    def block(self, selection: Selection) -> tuple[dict[str, np.ndarray], tuple[int, ...]]:
        """The parameters over a product of positions, as arrays that broadcast, and its shape."""
        given: dict[str, np.ndarray] = {}
        shape = []
        for axis, (dimension, positions) in enumerate(zip(self.dimensions, selection, strict=True)):
            along = [-1 if each == axis else 1 for each in range(len(selection))]
            columns = {name: column[positions].reshape(along) for name, column in dimension.columns.items()}
            given |= columns
            shape.append(next(iter(columns.values())).size)
        return given | self.scalars, tuple(shape)

    def at(self, flat: np.ndarray) -> tuple[dict[str, np.ndarray], tuple[int, ...]]:
        """The parameters at scattered cells."""
        position = np.unravel_index(flat, self.shape) if self.shape else ()
        pairs = zip(self.dimensions, position, strict=True)
        given = {name: column[along] for each, along in pairs for name, column in each.columns.items()}
        return given | self.scalars, flat.shape

    def to_json(self) -> dict[str, Any]:
        dimensions = {
            each.name: {name: _encoded(column) for name, column in each.columns.items()}
            for each in self.dimensions
        }
        return {
            "dimensions": dimensions,
            "scalars": {name: value.item() for name, value in self.scalars.items()},
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Grid":
        dimensions = [
            GridDimension(name, {member: _decoded(column) for member, column in columns.items()})
            for name, columns in data["dimensions"].items()
        ]
        return cls(tuple(dimensions), {name: np.array(value) for name, value in data["scalars"].items()})

    def ending_with(self, last: Sequence[str]) -> "Grid":
        """With these dimensions moved to the end, in this order."""
        ordered = sorted(self.dimensions, key=lambda each: last.index(each.name) if each.name in last else -1)
        return Grid(tuple(ordered), self.scalars)

    def without(self, dims: Collection[str]) -> "Grid":
        """These dimensions become scalars, at their first labels."""
        gone = [each for each in self.dimensions if each.name in dims]
        firsts = {name: column[0, ...] for each in gone for name, column in each.columns.items()}
        return Grid(tuple(each for each in self.dimensions if each.name not in dims), self.scalars | firsts)

    def union(self, other: "Grid") -> "Grid":
        """The smallest grid that holds both, which must have the same parameters. `self` keeps its order."""
        groups: dict[str, list[str]] = {}
        for dimension in (*self.dimensions, *other.dimensions):
            touching = [name for name, members in groups.items() if dimension.columns.keys() & set(members)]
            members = list(
                dict.fromkeys([*(member for name in touching for member in groups[name]), *dimension.columns])
            )
            name = next((name for name in touching if name not in groups[name]), dimension.name)
            if name in groups and name not in touching:
                raise InputError(f"the cube's zip {name!r} holds {', '.join(groups[name])}")
            groups = {(name if key in touching else key): value for key, value in groups.items()} | {
                name: members
            }
        grouped = {member for members in groups.values() for member in members}
        scalars = {name: value for name, value in self.scalars.items() if name not in grouped}
        groups |= {name: [name] for name, value in scalars.items() if str(value) != str(other.scalars[name])}
        dimensions = []
        for name, members in groups.items():
            as_text = {
                each
                for each in members
                if "U" in (self.labels[each].dtype.kind, other.labels[each].dtype.kind)
            }
            rows = [*self._rows(members, as_text), *other._rows(members, as_text)]
            joined = GridDimension.of(name, members, rows)
            # A dimension that gains nothing stays as it is stored, in whatever order an earlier release gave it.
            same = (each for each in self.dimensions if each.name == name and list(each.columns) == members)
            dimensions.append(
                next((each for each in same if len(each) == len(joined) and "layers" in members), joined)
            )
        return Grid(tuple(dimensions), {name: value for name, value in scalars.items() if name not in groups})

    def _rows(self, members: Sequence[str], as_text: set[str]) -> list[Row]:
        if len(self.axes_of(members)) > 1:
            raise InputError(f"{', '.join(members)} are zipped in one grid and separate axes in the other")
        labels = self.labels
        columns = [
            column.tolist()
            for column in np.broadcast_arrays(*(np.atleast_1d(labels[name]) for name in members))
        ]
        typed = [
            list(map(str, column)) if name in as_text else column
            for name, column in zip(members, columns, strict=True)
        ]
        return list(zip(*typed, strict=True))

    def positions_of(self, part: "Grid") -> list[np.ndarray]:
        """Where a grid that this one holds lies in it: for each dimension here, its rows' positions."""
        positions = []
        for dimension in self.dimensions:
            members = list(dimension.columns)
            as_text = {name for name, column in dimension.columns.items() if column.dtype.kind == "U"}
            index = {row: position for position, row in enumerate(self._rows(members, as_text))}
            positions.append(np.array([index[row] for row in part._rows(members, as_text)]))
        return positions
