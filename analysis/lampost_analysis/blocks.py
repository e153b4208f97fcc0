"""Reading a lazy cube piece by piece, so that memory does not grow with the cube."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import dask.threaded
import numpy as np
import pandas as pd
import xarray as xr

from lampost.expression import Expression
from lampost.status import Status

T = TypeVar("T")
Block = dict[str, slice]

_BLOCK_CELLS = 2**21


def dimensions(cube: xr.Dataset) -> dict[str, int]:
    """The cube's dimensions and their lengths, in the order in which its variables have them."""
    ordered = max((variable.dims for variable in cube.data_vars.values()), key=len, default=())
    return {str(name): cube.sizes[name] for name in (*ordered, *cube.sizes)}


def blocks(cube: xr.Dataset, names: Iterable[str], cells: float = math.inf) -> Iterator[Block]:
    """Cover the cube with blocks of bounded size that follow the chunks of these variables."""
    sizes = dimensions(cube)
    chunked = [cube.variables[name].chunksizes for name in names]
    coarsest = min(filter(None, chunked), default={}, key=lambda chunks: math.prod(map(len, chunks.values())))
    lengths = {name: coarsest.get(name, (1,) * size) for name, size in sizes.items()}
    longest = {name: max(chunks, default=1) for name, chunks in lengths.items()}
    edges = {}
    for name in reversed(sizes):
        merged = max(1, int(min(cells, _BLOCK_CELLS)) // max(1, math.prod(longest.values())))
        longest[name] = min(sizes[name], longest[name] * merged)
        edges[name] = [*np.cumsum((0, *lengths[name]))[:-1:merged].tolist(), sizes[name]]
    pieces = [itertools.starmap(slice, itertools.pairwise(edges[name])) for name in sizes]
    for slices in itertools.product(*pieces):
        yield dict(zip(sizes, slices, strict=True))


def block_shape(block: Block) -> tuple[int, ...]:
    """The number of cells along each dimension of a block."""
    return tuple(part.stop - part.start for part in block.values())


def load(cube: xr.Dataset) -> xr.Dataset:
    """Read in this process even if a cluster is the default: its workers may not see the cube."""
    return cube.compute(scheduler=dask.threaded.get)  # by name, it would import `distributed`


def read(cube: xr.Dataset, block: Block, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Variables and coordinates within a block, as arrays that broadcast to the block's shape."""
    parts = {name: cube[name].variable.isel(block, missing_dims="ignore") for name in names}
    loaded = load(xr.Dataset({f"_{name}": part.to_base_variable() for name, part in parts.items()}))
    arrays = {name: np.asarray(loaded.variables[f"_{name}"].set_dims(list(block)).values) for name in parts}
    return {name: as_text(array) for name, array in arrays.items()}


def as_text(array: np.ndarray) -> np.ndarray:
    """Whatever is not numbers, as NumPy's plain kind of string."""
    return array if array.dtype.kind in "biuf" else np.array(array.tolist(), dtype=str)


def pick(arrays: Mapping[str, np.ndarray], mask: np.ndarray) -> dict[str, np.ndarray]:
    """The masked cells of a block's arrays, as columns."""
    return {name: np.broadcast_to(array, mask.shape)[mask] for name, array in arrays.items()}


def as_numbers(labels: np.ndarray) -> np.ndarray:
    """Labels as floats. An axis that holds a word is text throughout; its words become NaN."""
    if labels.dtype.kind in "biuf":
        return labels.astype(float, copy=False)

    def parse(label: str) -> float:
        try:
            return float(label)
        except ValueError:
            return math.nan

    return np.array([parse(label) for label in labels.ravel().tolist()], dtype=float).reshape(labels.shape)


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most `most` items, evenly spaced, with the first and the last."""
    return [
        items[index] for index in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    ]


def tabulate(
    cube: xr.Dataset,
    variables: Sequence[str],
    statuses: Sequence[str],
    where: str | None,
    keep: set[str],
    limit: int,
) -> pd.DataFrame:
    """The table of `cube_view.cells`, in two passes: one counts the cells, and one reads those that are kept."""
    sizes = dimensions(cube)
    condition = Expression(where, "where") if where else None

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
    chosen = _thin(used, limit / total, keep) if total > limit else used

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
