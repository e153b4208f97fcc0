"""Reading the cells of a slice, and no chunk that lies outside it."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import dask.threaded
import numpy as np
import xarray as xr

Positions = Mapping[str, np.ndarray]  # rising, along each dimension


class Reader:
    """Reads slices of one cube.

    A chunk is decoded whole, so the slices beside the one asked for come almost free. Up to `spare` numbers of
    them are kept, and a slider then moves without reading.
    """

    def __init__(self, cube: xr.Dataset, spare: int = 0) -> None:
        self.cube, self._spare = cube, spare
        self._held: dict[str, tuple[list[np.ndarray], np.ndarray]] = {}

    def read(self, names: Sequence[str], positions: Positions, sliding: Collection[str] = ()) -> xr.Dataset:
        """These variables and coordinates in memory. A dimension without positions is read whole."""
        variables = {name: self.cube.variables[name] for name in names}
        wanted = {
            name: [positions.get(str(dim), np.arange(size)) for dim, size in each.sizes.items()]
            for name, each in variables.items()
        }
        lazy = [name for name, each in variables.items() if each.chunks]
        self._held = {name: self._held[name] for name in lazy if self._holds(name, wanted[name])}
        missing = {
            name: _widened(variables[name], wanted[name], sliding, self._spare / len(lazy))
            for name in lazy
            if name not in self._held
        }
        arrays = _gather([(variables[name].data, window) for name, window in missing.items()])
        self._held |= dict(zip(missing, zip(missing.values(), arrays, strict=True), strict=True))
        found = {}
        for name, each in variables.items():
            if name in lazy:
                window, values = self._held[name]
                values = _take(values, list(map(np.searchsorted, window, wanted[name])))
            else:
                values = _take(each.values, wanted[name])
            found[name] = xr.Variable(each.dims, values, each.attrs)
        coordinates = {name: found.pop(name) for name in variables if name in self.cube.coords}
        return xr.Dataset(found, xr.Coordinates(coordinates, indexes={}), self.cube.attrs)

    def _holds(self, name: str, wanted: Sequence[np.ndarray]) -> bool:
        return name in self._held and all(
            np.isin(rows, window).all() for rows, window in zip(wanted, self._held[name][0], strict=True)
        )


def _widened(
    variable: xr.Variable, wanted: list[np.ndarray], sliding: Collection[str], most: float
) -> list[np.ndarray]:
    """The positions, widened along the sliders' dimensions within their chunks, to at most `most` cells."""
    chunks = {}
    for axis, (dimension, lengths) in enumerate(variable.chunksizes.items()):
        if dimension in sliding:
            edges = np.cumsum((0, *lengths))
            chunk = int(np.searchsorted(edges, wanted[axis][0], side="right"))
            rows = np.arange(edges[chunk - 1], edges[chunk])
            chunks[axis] = rows[np.argsort(np.abs(rows - wanted[axis][0]), kind="stable")]
    counts = {axis: len(rows) for axis, rows in chunks.items()}
    while math.prod(counts.values()) > max(1, most / math.prod(map(len, wanted))):
        longest = max(counts, key=counts.__getitem__)
        counts[longest] -= 1 + counts[longest] // 16
    return [
        np.sort(chunks[axis][: counts[axis]]) if axis in chunks else rows for axis, rows in enumerate(wanted)
    ]


def _take(values: np.ndarray, positions: Sequence[np.ndarray]) -> np.ndarray:
    """The product of these positions. Runs are sliced first, since that copies nothing."""
    spans: Any = (*(slice(rows[0], rows[-1] + 1) for rows in positions), ...)
    values = np.asarray(values)[spans]
    for axis, rows in enumerate(positions):
        if len(rows) < values.shape[axis]:
            values = values[(*[slice(None)] * axis, rows - rows[0])]
    return values


def _gather(requests: Sequence[tuple[Any, Sequence[np.ndarray]]]) -> list[np.ndarray]:
    """Positions of lazy arrays, with a task for each chunk touched. Dask's own indexing would copy whole chunks."""
    graph: dict[Any, Any] = {}
    keys: list[Any] = []
    results = []
    for number, (array, positions) in enumerate(requests):
        graph |= dict(array.dask)
        result = np.empty([len(rows) for rows in positions], dtype=array.dtype)
        results.append(result)
        for parts in itertools.product(*map(_by_chunk, array.chunks, positions)):
            index = tuple(chunk for chunk, _, _ in parts)

            def copy(chunk: np.ndarray, result: np.ndarray = result, parts: Any = parts) -> None:
                result[tuple(target for _, target, _ in parts)] = _take(chunk, [rows for _, _, rows in parts])

            keys.append(("copy", number, *index))
            graph[keys[-1]] = (copy, (array.name, *index))
    if keys:
        dask.threaded.get(graph, keys)  # here, and not on a cluster, whose workers may not see the cube
    return results


def _by_chunk(lengths: Sequence[int], rows: np.ndarray) -> list[tuple[int, slice, np.ndarray]]:
    """For each chunk that holds some of these rows: its index, their place in the result, and in the chunk."""
    edges = np.cumsum((0, *lengths))
    ends = np.searchsorted(rows, edges)
    return [
        (chunk, slice(start, stop), rows[start:stop] - edges[chunk])
        for chunk, (start, stop) in enumerate(itertools.pairwise(ends))
        if stop > start
    ]
