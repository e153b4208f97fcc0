"""Deciding where rows lie in a cube: on a grid or along `run`, and in which repeat."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lampost.contract.experiment import REPEAT
from lampost.contract.parameter import canonical
from lampost.cube.grid import Dimension, Grid
from lampost.errors import InputError
from lampost.importing.columns import Axis
from lampost.importing.naming import RUN

_LEAST_FILL = 0.1  # of a grid's cells, that have a row
_LEAST_RECURRENCE = 1.5  # points of a grid for each label of its longest axis


@dataclass(frozen=True)
class Arrangement:
    """A grid, and each row's position along each of its dimensions."""

    grid: Grid
    whole: list[str]
    positions: list[np.ndarray]


def combined(axes: Iterable[Axis], rows: int) -> Axis:
    """The combinations that occur, in order. Its labels are a row of each."""
    codes, count = np.zeros(rows, dtype=np.int64), 1
    for axis in axes:
        if count * len(axis.labels) >= 2**62:
            distinct, codes = np.unique(codes, return_inverse=True)
            count = len(distinct)
        codes, count = codes * len(axis.labels) + axis.codes, count * len(axis.labels)
    if count > 16 * rows:
        distinct, codes = np.unique(codes, return_inverse=True)
        count = len(distinct)
    examples = np.full(count, -1)  # a table of all the combinations is quicker than a sort
    examples[codes] = np.arange(rows)
    return Axis(examples[examples >= 0], (np.cumsum(examples >= 0) - 1)[codes])


def arrange(
    axes: Mapping[str, Axis], whole: Sequence[str], repeat: Axis | None, scattered: bool = False
) -> Arrangement:
    """`whole` names the axes that run along one run. They stay axes if most runs share their labels."""
    rows = len(next(iter(axes.values())).codes)
    outer = {name: axis for name, axis in axes.items() if name not in whole}
    runs = combined(outer.values(), rows)
    if whole:
        cells = len(runs.labels) * math.prod(len(axes[name].labels) for name in whole)
        filled = (
            rows if repeat is None else len(combined([runs, *(axes[name] for name in whole)], rows).labels)
        )
        if filled < _LEAST_FILL * cells:
            return arrange(axes, [], repeat, scattered=True)
    parts: list[tuple[Dimension, np.ndarray]] = []
    if outer and (scattered or not _is_grid(len(runs.labels), [len(each.labels) for each in outer.values()])):
        if RUN in axes:
            raise InputError(f"the runs are scattered, so the cube needs the name {RUN}. Rename that column.")
        columns = {name: axis.labels[axis.codes[runs.labels]] for name, axis in outer.items()}
        parts.append((Dimension(RUN, columns), runs.codes))
    else:
        parts += [(dimension_of(name, axis), axis.codes) for name, axis in outer.items()]
    scalars = {}
    if repeat is not None and len(repeat.labels) == 1:
        scalars[REPEAT.name] = repeat.labels[0, ...]
    elif repeat is not None:
        parts.append((dimension_of(REPEAT.name, repeat), repeat.codes))
    parts += [(dimension_of(name, axes[name]), axes[name].codes) for name in whole]
    return Arrangement(
        Grid(tuple(each for each, _ in parts), scalars), list(whole), [codes for _, codes in parts]
    )


def _is_grid(points: int, sizes: list[int]) -> bool:
    cells = math.prod(sizes)
    return points == cells or (points >= _LEAST_FILL * cells and points >= _LEAST_RECURRENCE * max(sizes))


def dimension_of(name: str, axis: Axis) -> Dimension:
    """A column's distinct values as a dimension of the cube."""
    labels = axis.labels
    if labels.dtype.kind == "f":  # as a study's are, unless that makes two of them one
        rounded = np.array([canonical(label) for label in labels.tolist()])
        labels = rounded if (rounded[1:] > rounded[:-1]).all() else labels
    return Dimension(name, {name: labels})


def repeats_by(marks: Axis, runs: Axis) -> Axis:
    """Repeats from a column such as `seed`. Whole numbers that most runs share are their labels."""
    pairs = combined([runs, marks], len(runs.codes))
    if marks.labels.dtype.kind == "i" and 2 * len(pairs.labels) > len(runs.labels) * len(marks.labels):
        return marks
    return _numbered(_occurrence(runs.codes[pairs.labels])[pairs.codes])


def repeats_in_order(cells: Axis, runs: Axis) -> Axis:
    """Rows of the same cell are its repeats, in the order of the table."""
    occurrence = _occurrence(cells.codes)
    if len(runs.labels) < len(cells.labels):
        # Where curves follow one another, each is one repeat, even after one that ended early.
        steps = pd.Series(cells.codes).groupby(runs.codes).diff()
        curve = (steps <= 0).groupby(runs.codes).cumsum()
        most = pd.Series(occurrence).groupby(runs.codes).transform("max")
        occurrence = np.where(curve.groupby(runs.codes).transform("max") == most, curve, occurrence)
    return _numbered(occurrence)


def _occurrence(codes: np.ndarray) -> np.ndarray:
    return pd.Series(codes).groupby(codes, sort=False).cumcount().to_numpy()


def _numbered(codes: np.ndarray) -> Axis:
    return Axis(np.arange(codes.max() + 1), codes)
