"""Parameter values at many points, kept in broadcast form and spelt out only when a model reads them."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from lampost.contract.model import Rule
from lampost.contract.workdir import Workdir


class GridPoints(Mapping[str, np.ndarray]):
    """Given arrays that broadcast to `shape`, and the parameters derived from them on first use."""

    def __init__(
        self, given: Mapping[str, np.ndarray], rules: Mapping[str, Rule], shape: tuple[int, ...]
    ) -> None:
        self.shape = shape
        self._rules = rules
        self._names = [*given, *rules]
        self._arrays = {name: _for_model(values) for name, values in given.items()}

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            rule = self._rules[name]
            inputs = [self[each] for each in rule.inputs]
            # Never 0-d: NumPy's scalar arithmetic can round differently from its array arithmetic.
            with np.errstate(all="ignore"):
                result = _for_model(np.asarray(rule.function(*map(np.atleast_1d, inputs))))
            shape = np.broadcast_shapes(*(each.shape for each in inputs))
            self._arrays[name] = np.broadcast_to(result, shape or (1,)).reshape(shape)
        return self._arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def flat(self, values: np.ndarray) -> np.ndarray:
        """A fresh 1-D array with one entry a point."""
        return np.broadcast_to(values, self.shape).flatten()

    def cells(self, index: np.ndarray | None = None) -> "CellBatch":
        """The points at these flat, increasing positions (default: all)."""
        return CellBatch(self, None if index is None or len(index) == self.size else index)


class CellBatch(Mapping[str, np.ndarray]):
    """What a vectorised method receives. Its arrays are copies, so a model cannot harm the grid."""

    def __init__(
        self,
        points: GridPoints,
        index: np.ndarray | None,
        aliases: Mapping[str, str] | None = None,
        wanted: Collection[str] = (),
    ) -> None:
        self.wanted = frozenset(wanted)
        self._points, self._index, self._aliases = points, index, aliases or {}
        self._arrays: dict[str, np.ndarray] = {}
        self._position: tuple[np.ndarray, ...] | None = None
        self.size = points.size if index is None else len(index)

    def __getitem__(self, name: str) -> np.ndarray:
        name = self._aliases.get(name, name)
        if name not in self._arrays:
            self._arrays[name] = self._spell_out(self._points[name])
        return self._arrays[name]

    def compact(self, name: str) -> np.ndarray:
        """As `self[name]`, but with a single entry if the parameter has one value."""
        values = self._points[self._aliases.get(name, name)]
        return values.flatten() if values.size == 1 else self[name]

    @property
    def uncopied(self) -> Mapping[str, np.ndarray]:
        """The same cells for code that only reads them. A whole block's arrays may be views of the grid's."""
        return self if self._index is not None else _Views(self._points, None, self._aliases, self.wanted)

    def for_method(self, aliases: Mapping[str, str], wanted: Collection[str]) -> "CellBatch":
        """The same cells, in which each alias gives another parameter's values."""
        return CellBatch(self._points, self._index, aliases, wanted)

    def as_axes(self) -> GridPoints | None:
        """The same cells as arrays that broadcast, if they are a whole block."""
        points = self._points
        if self._index is not None or self._aliases or not points.shape:
            return None
        return GridPoints({name: np.array(points[name], ndmin=1) for name in points}, {}, points.shape)

    def one(self, position: int) -> "CellBatch":
        index = np.array([position if self._index is None else self._index[position]])
        return CellBatch(self._points, index, self._aliases, self.wanted)

    def _spell_out(self, values: np.ndarray) -> np.ndarray:
        points, index = self._points, self._index
        if index is None:
            return points.flat(values)
        if values.size == 1:
            return np.full(self.size, values.flat[0], dtype=values.dtype)
        if 8 * self.size > points.size:
            return np.broadcast_to(values, points.shape).reshape(-1)[index]
        if self._position is None:
            self._position = np.unravel_index(index, points.shape)
        return np.broadcast_to(values, points.shape)[self._position]

    def __contains__(self, name: object) -> bool:
        return name in self._points

    def __iter__(self) -> Iterator[str]:
        return iter(self._points)

    def __len__(self) -> int:
        return len(self._points)


class _Views(CellBatch):
    def _spell_out(self, values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, self._points.shape).reshape(-1)


class OneCell(Mapping[str, Any]):
    """One cell of a batch as Python values."""

    rng: np.random.Generator  # for a random experiment
    workdir: Workdir  # for one that has such

    def __init__(
        self,
        cells: CellBatch,
        position: int,
        integers: Collection[str],
        whole: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self._cells, self._position, self._integers = cells, position, integers
        self.wanted, self._whole = cells.wanted, whole or {}

    def __getitem__(self, name: str) -> Any:
        if name in self._whole:
            return self._whole[name].copy()
        value = self._cells[name].item(self._position)
        return (
            int(value)
            if name in self._integers and isinstance(value, float) and value.is_integer()
            else value
        )

    def __contains__(self, name: object) -> bool:
        return name in self._cells

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)


def _for_model(values: np.ndarray) -> np.ndarray:
    """Integers reach a model as float64, where a large product rounds and does not wrap around."""
    return values.astype(np.float64) if values.dtype.kind in "iu" else values
