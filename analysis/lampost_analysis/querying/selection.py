"""Selecting by value, list or range, on axes, zip members and derived coordinates."""

import contextlib
import math
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from lampost.errors import InputError, unknown
from lampost.models.layers import LAYERS
from lampost.scalars import parse_value
from lampost_analysis.runs.blocks import as_numbers, as_text, blocks, read

_TOLERANCE = 1e-11  # relative: labels are stored rounded, and 0.1 * 3 must find 0.3
_RANGE = re.compile(r"([^:]*?)\s*(?::|\.\.)\s*([^:]*)")


@dataclass(frozen=True)
class Selection:
    """The labels wanted of one coordinate: those listed, or else those in a closed range."""

    name: str
    labels: tuple[Any, ...] = ()
    low: float = -math.inf
    high: float = math.inf

    def matches(self, values: np.ndarray) -> np.ndarray:
        if self.labels:
            return np.isin(as_text(values), self.labels)
        numbers = as_numbers(values)
        return ((numbers >= self.low) | _same(numbers, self.low)) & (
            (numbers <= self.high) | _same(numbers, self.high)
        )


def select(
    cube: xr.Dataset, wanted: Mapping[str, Any], nearest: bool, notes: list[str]
) -> tuple[xr.Dataset, list[Selection]]:
    """Cut the cube along its axes. Selections that span several axes are returned, to apply by cell."""
    for name in wanted:
        if name in cube.data_vars:
            raise InputError(f"--sel takes parameters, and {name} is a result. Filter on it with --where.")
        if name not in cube.coords and name not in cube.dims:
            raise unknown("coordinate", name, map(str, {*cube.coords, *cube.dims}))
    left = []
    cuts: dict[str, Hashable] = {}
    for name in sorted(wanted, key=lambda name: cube[name].ndim):
        try:
            selection = _resolve(cube, name, wanted[name], nearest, notes)
        except InputError as error:
            if earlier := [other for other, dimension in cuts.items() if dimension in cube[name].dims]:
                raise InputError(f"given the selection on {' and '.join(earlier)}, {error}") from None
            raise
        if cube[name].ndim == 1:
            rows = np.flatnonzero(selection.matches(cube[name].values))
            cuts[name] = cube[name].dims[0]
            is_run = rows[-1] - rows[0] + 1 == rows.size
            cube = cube.isel({cube[name].dims[0]: slice(rows[0], rows[-1] + 1) if is_run else rows})
        elif cube[name].ndim > 1:
            left.append(selection)
    return cube, left


def text_labels(cube: xr.Dataset, name: str) -> set[str]:
    """The distinct labels of a text coordinate; none for one of numbers."""
    if cube[name].dtype.kind in "biuf":
        return set()
    return {label for piece in _pieces(_alone(cube, name)) for label in piece.tolist()}


def words_in(cube: xr.Dataset, name: str) -> str:
    """The labels of a coordinate that are not numbers, joined for a message."""
    labels = np.array(sorted(text_labels(cube, name)), dtype=str)
    return " or ".join(labels[np.isnan(as_numbers(labels))])


def label_for(name: str, value: Any, labels: set[str]) -> str | None:
    """The text label that a value spells, if there is one."""
    if isinstance(value, str) and value in labels:
        return value
    if name == LAYERS.name:
        with contextlib.suppress(InputError):
            return label if (label := str(LAYERS.check(value))) in labels else None
    return None


def _alone(cube: xr.Dataset, name: str) -> xr.Dataset:
    return xr.Dataset({"values": cube[name].variable.to_base_variable()})


def _pieces(coordinate: xr.Dataset) -> Iterator[np.ndarray]:
    for block in blocks(coordinate, ["values"]):
        yield read(coordinate, block, ["values"])["values"].ravel()


def _same(numbers: np.ndarray, value: float) -> np.ndarray:
    """Equality up to rounding, except between whole numbers, which differ if they differ at all."""
    if math.isinf(value):
        return numbers == value
    close = np.abs(numbers - value) <= _TOLERANCE * abs(value)
    is_exact = float(value).is_integer() and abs(value) < 2**53
    return close & ((numbers == value) | (numbers != np.rint(numbers))) if is_exact else close


def _resolve(cube: xr.Dataset, name: str, wanted: Any, nearest: bool, notes: list[str]) -> Selection:
    coordinate, words = _alone(cube, name), text_labels(cube, name)
    if isinstance(wanted, str) and cube[name].dtype == bool:  # a table shows these as yes and no
        wanted = wanted.replace("yes", "true").replace("no", "false")
    if isinstance(wanted, str) and wanted not in words:
        wanted = _parse(name, wanted, words)
    if isinstance(wanted, slice):
        if left_out := words_in(cube, name):
            notes.append(f"a range takes numbers only, so rows where {name} is {left_out} are left out.")
        return _resolve_range(coordinate, name, wanted)
    if isinstance(wanted, list | tuple) and wanted and (label := label_for(name, wanted, words)):
        return Selection(name, (label,))  # the pairs of one architecture
    if isinstance(wanted, np.ndarray | xr.DataArray):
        wanted = np.ravel(wanted).tolist()
    values = list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    if not values:
        raise InputError(f"the selection on {name} is empty. Give a value, a list or a range.")
    labels = []
    for value in values:
        if (label := label_for(name, value, words)) is not None:
            labels.append(label)
        elif words and (isinstance(value, str) or np.isnan(as_numbers(np.array(list(words)))).all()):
            raise unknown(name, value, words)
        else:
            labels += _labels_near(coordinate, name, _number(name, value), nearest, notes)
    return Selection(name, tuple(labels))


def _parse(name: str, text: str, words: set[str]) -> Any:
    """`100`, `10,100`, `[10, 100]`, or a range `10:100` or `10..100`, either end of which may be left out."""

    def value(item: str) -> Any:
        item = item.strip()
        return item if item in words else parse_value(item, name)

    text = text.strip()
    if bounds := _RANGE.fullmatch(text):
        return slice(*(parse_value(bound, name) if bound else None for bound in bounds.groups()))
    if re.match(r"\[\s*\[", text):  # one architecture as pairs, or a list of them
        return parse_value(text, name)
    items = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    return [value(item) for item in items.split(",") if item.strip()]


def _number(name: str, value: Any) -> float:
    is_number = isinstance(value, int | float | np.number | np.bool_)
    if not is_number or not (abs(value) < 1e308 or abs(value) == math.inf):
        raise InputError(
            f"{name} is selected by number, but got {value!r:.80}. Write 100, or 10,100, or 10:100."
        )
    return float(value)


def _resolve_range(coordinate: xr.Dataset, name: str, bounds: slice) -> Selection:
    if bounds.step is not None:
        raise InputError(f"a range on {name} takes no step. Give a list of values.")
    low = -math.inf if bounds.start is None else _number(name, bounds.start)
    high = math.inf if bounds.stop is None else _number(name, bounds.stop)
    if low > high:
        raise InputError(f"the range on {name} runs backwards. Write {_show(high)}:{_show(low)}.")
    selection = Selection(name, low=low, high=high)
    if not any(selection.matches(piece).any() for piece in _pieces(coordinate)):
        hint = _name_neighbours(_neighbours(coordinate, low))
        raise InputError(f"no {name} lies between {_show(low)} and {_show(high)}. {hint}")
    return selection


def _neighbours(coordinate: xr.Dataset, value: float) -> list[float]:
    below, above = -math.inf, math.inf
    for numbers in map(as_numbers, _pieces(coordinate)):
        below = max(below, numbers[numbers <= value].max(initial=-math.inf))
        above = min(above, numbers[numbers >= value].min(initial=math.inf))
    return sorted({float(number) for number in (below, above) if math.isfinite(number)})


def _labels_near(
    coordinate: xr.Dataset, name: str, value: float, nearest: bool, notes: list[str]
) -> list[Any]:
    found = {
        label for piece in _pieces(coordinate) for label in np.unique(piece[_same(as_numbers(piece), value)])
    }
    if found:
        return list(found)
    neighbours = _neighbours(coordinate, value)
    if not (nearest and neighbours):
        advice = " Choose one, or add --nearest." if neighbours else ""
        raise InputError(
            f"{name} = {_show(value)} is not in the cube. {_name_neighbours(neighbours)}{advice}"
        )
    closest = min(neighbours, key=lambda neighbour: abs(neighbour - value))
    notes.append(f"{name} = {_show(closest)} is the nearest to {_show(value)}.")
    return _labels_near(coordinate, name, closest, nearest, notes)


def _name_neighbours(neighbours: list[float]) -> str:
    return f"Nearest: {' and '.join(map(_show, neighbours))}." if neighbours else "It holds no numbers."


def _show(value: float) -> str:
    return f"{value:.15g}"
