"""Bounded, tidy tables of a cube's finished cells, and the curves in them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from lampost.expression import Expression
from lampost.status import Status
from lampost_analysis.blocks import Block, block_shape, blocks, dimensions, pick, read, status_of
from lampost_analysis.labels import describe

T = TypeVar("T")


def axes(cube: xr.Dataset) -> dict[str, str]:
    """The given parameters that vary, zip members included, each with its dimension."""
    return {
        str(name): str(values.dims[0])
        for name, values in cube.coords.items()
        if values.ndim == 1 and values.size > 1 and values.attrs.get("role") != "derived"
    }


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most `most` items, evenly spaced, with the first and the last."""
    return [
        items[index] for index in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    ]


def cells(
    cube: xr.Dataset,
    variables: Sequence[str],
    *,
    where: str | None = None,
    keep: Sequence[str] = (),
    limit: int = 200_000,
) -> pd.DataFrame:
    """One row for each cell in which all of `variables` are done, with every coordinate as a column.

    A zip dimension gets a column of row numbers. Past `limit` rows the axes are thinned evenly, ends kept, so
    that a grid is left; the axes in `keep` are thinned last. `attrs["total"]` is the count before.
    """
    sizes = dimensions(cube)
    condition = Expression(where, "where") if where else None
    statuses = sorted({status for name in variables if (status := status_of(cube, name))})

    def masks() -> Iterator[tuple[Block, np.ndarray]]:
        for block in blocks(cube, variables):
            arrays = read(cube, block, [*statuses, *(condition.names if condition else ())])
            mask = np.ones(block_shape(block), dtype=bool)
            for status in statuses:
                mask &= arrays[status] == Status.DONE
            if condition:
                mask &= np.asarray(condition(arrays), dtype=bool)
            if mask.any():
                yield block, mask

    total = 0
    used = {name: np.zeros(size, dtype=bool) for name, size in sizes.items()}
    for block, mask in masks():
        total += int(np.count_nonzero(mask))
        for axis, name in enumerate(block):
            used[name][block[name]] |= mask.any(axis=tuple(set(range(mask.ndim)) - {axis}))
    kept = {axes(cube).get(name, name) for name in keep}
    chosen = _thin(used, limit / total, kept) if total > limit else used

    names = list(dict.fromkeys([*sizes, *map(str, cube.coords), *variables]))
    frames = []
    is_scattered = limit < total < 0.02 * math.prod(int(flags.sum()) for flags in used.values())
    for block, mask in masks():
        share = math.ceil(np.count_nonzero(mask) * limit / total)
        thinned = mask.copy()
        for flags in np.ix_(*(chosen[name][block[name]].astype(np.uint8) for name in block)):
            thinned &= flags.astype(bool)
        if is_scattered:
            # Scattered cells lie on no grid, and thinning the axes could lose them all.
            thinned[...] = False
            thinned.flat[spread(np.flatnonzero(mask).tolist(), share)] = True
        if thinned.any():
            columns: dict[str, Any] = {}
            for start in range(0, len(names), 4):
                columns |= pick(read(cube, block, names[start : start + 4]), thinned)
            frames.append(pd.DataFrame(columns))
    table = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=names, dtype=float)
    table.attrs["total"] = total
    return table


def _thin(used: dict[str, np.ndarray], fraction: float, keep: set[str]) -> dict[str, np.ndarray]:
    """Which positions to keep on each axis, so that about `fraction` of the cells is left."""
    counts = {name: int(np.count_nonzero(flags)) for name, flags in used.items()}
    target = math.prod(counts.values()) * fraction
    while math.prod(counts.values()) > target and max(counts.values()) > 1:
        name = max(
            counts, key=lambda name: (counts[name] > 1, counts[name] > 2 and name not in keep, counts[name])
        )
        counts[name] = min(counts[name] - 1, math.ceil(counts[name] * 0.9))
    return {
        name: np.isin(np.arange(flags.size), spread(np.flatnonzero(flags).tolist(), counts[name]))
        for name, flags in used.items()
    }


def curves(
    cube: xr.Dataset, table: pd.DataFrame, along: str, *, most: int | None = None, least: int = 2
) -> list[tuple[str, pd.DataFrame]]:
    """Split a table of `cells` into curves along an axis or zip member: (legend label, sorted rows).

    Curves of fewer than `least` points are dropped, and `most` picks that many, evenly spread. A label names
    the parameters that differ between the curves returned.
    """
    dimension = axes(cube).get(along, along)
    others = [name for name in dimensions(cube) if name != dimension]
    groups = list(table.groupby(others).indices.values()) if others else [np.arange(len(table))]
    groups = [rows for rows in groups if len(rows) >= least]
    picked = [table.iloc[rows].sort_values(along) for rows in spread(groups, most or len(groups))]
    differing = [
        name
        for name, own in axes(cube).items()
        if own != dimension and len({rows[name].iloc[0] for rows in picked}) > 1
    ]
    return [(describe(cube, {name: rows[name].iloc[0] for name in differing}), rows) for rows in picked]
