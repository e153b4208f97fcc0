"""Which cells a report computes again. The choice follows from the cube alone, and never from a clock."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import xarray as xr

from lampost.status import Status, status_variable
from lampost_analysis.runs import REPEAT, parameters, results
from lampost_analysis.runs import variable as meaning
from lampost_analysis.runs.blocks import Block, block_shape, blocks, read

Rows = Mapping[str, np.ndarray]

# For each method, in the model's own estimate of its cost.
_SECONDS, _SAMPLED_SECONDS = 2.0, 0.5
_DEAREST_SECONDS = _SECONDS  # of one cell
_HANDLING_SECONDS = 3e-7  # a cell, however cheap its formula
_BATCH = 2**15
_BLOCK_NUMBERS = 25_000_000
_BLOCKS_SEARCHED = 24
_STENCIL = 5  # cells in a fourth difference
_SUSPECTS = 8  # of each variable in a block


def chosen_cells(
    cube: xr.Dataset, method: str, is_sampled: bool, seconds: Callable[[Rows], np.ndarray]
) -> Iterator[Rows]:
    """Batches of a method's finished cells, with their variables and coordinates: all, if that is cheap."""
    variables = [name for name in results(cube) if meaning(cube, name).method == method]
    names, status = [*variables, *map(str, cube.coords)], status_variable(method)
    rng = np.random.default_rng(0)
    # Among noisy runs every cell stands out, and each would cost a whole training.
    is_experiment = REPEAT in cube.coords or any(each.is_whole for each in parameters(cube).values())

    def finished(block: Block) -> np.ndarray:
        done = read(cube, block, [status])[status] == np.uint8(Status.DONE)
        return np.broadcast_to(done, block_shape(block) or (1,))

    every = blocks(cube, variables, _BLOCK_NUMBERS / len(names))
    filled = [(block, count) for block in every if (count := np.count_nonzero(finished(block)))]
    searched = [filled[index] for index in rng.permutation(len(filled))[:_BLOCKS_SEARCHED]]
    total = sum(count for _, count in searched)
    left = _SAMPLED_SECONDS  # too little to share out among the blocks
    for block, count in searched:
        done = finished(block)
        arrays = {
            name: np.broadcast_to(array, done.shape) for name, array in read(cube, block, names).items()
        }
        if is_sampled:
            rows = _take(arrays, rng.permutation(np.flatnonzero(done))[:_BATCH])
            costs = seconds(rows)
            if (affordable := _affordable([rows[name] for name in variables], costs, left)).size:
                yield _take(rows, affordable)
            left -= costs[affordable].sum()
        else:
            suspects = np.zeros(done.shape, dtype=bool)
            if not is_experiment:
                suspects = np.any([_suspects(arrays[name], done) for name in variables], axis=0)
            if suspects.any() and (cheap := _cheap(arrays, np.flatnonzero(suspects), seconds)).size:
                yield _take(arrays, cheap)
            others = rng.permutation(np.flatnonzero(done & ~suspects))
            yield from _within(_SECONDS * count / total, arrays, others, seconds)


def _within(
    budget: float, arrays: Rows, order: np.ndarray, seconds: Callable[[Rows], np.ndarray]
) -> Iterator[Rows]:
    """Cells in this order, until their cost reaches the budget."""
    for start in range(0, len(order), _BATCH):
        batch = order[start : start + _BATCH]
        rows = _take(arrays, np.sort(batch))  # neighbours may share work
        cost = np.sum(seconds(rows) + _HANDLING_SECONDS)
        if cost > budget:
            batch = _cheap(arrays, batch, seconds)
            cost = np.sum(seconds(_take(arrays, batch)) + _HANDLING_SECONDS) if batch.size else np.inf
            if count := int(len(batch) * budget / cost):
                yield _take(arrays, np.sort(batch[:count]))
            return
        budget -= cost
        yield rows


def _cheap(arrays: Rows, positions: np.ndarray, seconds: Callable[[Rows], np.ndarray]) -> np.ndarray:
    """Without the cells that are each known to cost more than the whole budget."""
    costs = seconds(_take(arrays, positions))
    return positions[(costs <= _DEAREST_SECONDS) | np.isinf(costs)]


def _take(arrays: Rows, positions: np.ndarray) -> Rows:
    index = np.unravel_index(positions, next(iter(arrays.values())).shape)

    def take(array: np.ndarray) -> np.ndarray:
        """Along the axes over which it is not merely broadcast, which is several times faster."""
        own = tuple(rows if stride else 0 for rows, stride in zip(index, array.strides, strict=True))
        return array[own] if any(array.strides) else np.full(len(positions), array[own])

    return {name: take(array) for name, array in arrays.items()}


def _affordable(variables: list[np.ndarray], costs: np.ndarray, seconds: float) -> np.ndarray:
    """First the cheapest cell in which each variable would show a scaling, then any others that fit."""
    telling = [np.isfinite(values) & (np.abs(values) > 1e-6) for values in variables]
    first = [int(np.where(mask, costs, np.inf).argmin()) for mask in telling if mask.any()]
    taken = []
    for position in dict.fromkeys([*first, *range(len(costs))]):
        if costs[position] <= seconds:
            taken.append(position)
            seconds -= costs[position]
    return np.array(taken, dtype=int)


def _suspects(values: np.ndarray, done: np.ndarray) -> np.ndarray:
    """Cells to recompute first: blank ones, and those that stand out along the longest axis."""
    suspects = np.zeros(done.shape, dtype=bool)
    suspects.flat[np.flatnonzero(done & np.isnan(values))[:_SUSPECTS]] = True
    if max(done.shape, default=0) < 3 * _STENCIL:
        return suspects
    lines, marks = (np.moveaxis(array, np.argmax(done.shape), 0) for array in (values, suspects))
    with np.errstate(all="ignore"):
        bumps = np.abs(np.diff(lines, _STENCIL - 1, axis=0))
        calm = 1e-9 * np.abs(lines[2:-2]) + 1e-300
        calm[_STENCIL:] += bumps[:-_STENCIL]
        calm[:-_STENCIL] += bumps[_STENCIL:]
        score = np.fmax(bumps / calm, 0.0)
    worst = score.max(axis=0).ravel()
    for line in np.argsort(worst)[-_SUSPECTS:]:
        rest = np.unravel_index(line, score.shape[1:])
        start = score[(slice(None), *rest)].argmax()
        marks[(slice(start, start + _STENCIL), *rest)] = True
    return suspects & done
