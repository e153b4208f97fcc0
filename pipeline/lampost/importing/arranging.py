"""Deciding where rows lie in a cube: on a grid or along `run`, and in which repeat."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lampost.contract.experiment import REPEAT
from lampost.contract.parameter import canonical
from lampost.cube.grid import Grid, GridDimension
from lampost.cube.threads import in_threads
from lampost.errors import InputError
from lampost.importing.columns import Axis, combined, occurrence
from lampost.importing.naming import RUN

_LEAST_FILL = 0.1  # of a grid's cells, that have a row
_LEAST_RECURRENCE = 1.5  # points of a grid for each label of its longest axis


@dataclass(frozen=True)
class Arrangement:
    """A grid, and each row's position along each of its dimensions."""

    grid: Grid
    whole: list[str]
    positions: list[np.ndarray]


def arrange(
    axes: Mapping[str, Axis],
    whole: Sequence[str],
    repeat: Axis | None,
    settings: Axis | None = None,
    scattered: bool = False,
) -> Arrangement:
    """`whole` names the axes that run along one run. They stay axes if most runs share their labels.

    `settings` is the combination of the others, if it is at hand.
    """
    rows = len(next(iter(axes.values())).codes)
    outer = {name: axis for name, axis in axes.items() if name not in whole}
    runs = settings or combined(outer.values(), rows)
    if whole:
        cells = len(runs.labels) * math.prod(len(axes[name].labels) for name in whole)
        if rows < _LEAST_FILL * cells * (len(repeat.labels) if repeat else 1) and (
            len(combined([runs, *(axes[name] for name in whole)], rows).labels) < _LEAST_FILL * cells
        ):
            return arrange(axes, [], repeat, scattered=True)
    parts: list[tuple[GridDimension, np.ndarray]] = []
    if outer and (scattered or not _is_grid(len(runs.labels), [len(each.labels) for each in outer.values()])):
        if RUN in axes:
            raise InputError(f"the runs are scattered, so the cube needs the name {RUN}. Rename that column.")
        columns = in_threads(lambda axis: axis.labels.take(axis.codes.take(runs.labels)), outer.values())
        parts.append((GridDimension(RUN, dict(zip(outer, columns, strict=True))), runs.codes))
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


def dimension_of(name: str, axis: Axis) -> GridDimension:
    """A column's distinct values as a dimension of the cube."""
    labels = axis.labels
    if labels.dtype.kind == "f":  # as a study's are, unless that makes two of them one
        rounded = np.array([canonical(label) for label in labels.tolist()])
        labels = rounded if (rounded[1:] > rounded[:-1]).all() else labels
    return GridDimension(name, {name: labels})


def repeats_of(settings: Axis, marks: Axis | None) -> Axis:
    """Each run's repeat, from its setting and its seed. Whole numbers that most settings share are the labels."""
    runs = len(settings.codes)
    is_shared = (
        marks is not None
        and marks.labels.dtype.kind == "i"
        and 2 * runs > len(settings.labels) * len(marks.labels)
    )
    if marks is not None and is_shared and len(combined([settings, marks], runs).labels) == runs:
        return marks
    return occurrence(settings.codes)
