"""From arguments that broadcast to the flat arrays that compiled code takes, and back."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lampost.errors import InputError

Layers = Sequence[tuple[Any, Any]]
"""(width, count) pairs. Either may be an array, so that `[(width, depth)]` is a grid of equal widths."""

SMALLEST, LARGEST = 1e-100, 1e100  # of ν and σ²: within them no step overflows
_PIECE = 2**17  # cells times shapes at a time: the copies stay small, and Ctrl-C is heard between pieces


class PosteriorSummary(NamedTuple):
    """The four numbers that describe a posterior, as arrays or as mpmath numbers."""

    log_evidence: Any
    log_density: Any
    variance_ratio: Any
    excess_kurtosis: Any


def pairs(layers: Layers) -> list[tuple[np.ndarray, np.ndarray]]:
    """The layers as (width, count) arrays of floats. Raises `InputError` for any other form."""
    try:
        return [(np.asarray(width, dtype=float), np.asarray(count, dtype=float)) for width, count in layers]
    except (TypeError, ValueError):
        raise InputError(f"layers must be a list of (width, count) pairs, but is {layers!r:.80}.") from None


def depth_of(layers: Layers) -> np.ndarray:
    """The number of hidden layers."""
    return sum((count for _, count in pairs(layers)), np.zeros(()))


def within(values: np.ndarray, low: float = SMALLEST, high: float = LARGEST) -> np.ndarray:
    """Where the values lie between the bounds, ends included. NaN does not."""
    return (values >= low) & (values <= high)


def _is_group(width: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Where a (width, count) pair is one that the kernel accepts."""
    return within(width, 1e-30, 1e30) & within(count, 0, 1e15)


def over_cells(
    function: Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], None],
    outputs: int,
    layers: Layers,
    arguments: Sequence[ArrayLike],
    in_domain: Callable[..., np.ndarray],
) -> np.ndarray:
    """Call `function(widths, counts, arguments, out)`, a column to a cell, on the cells in the domain.

    An architecture that all cells share is one column. The other cells get NaN, as in `scipy.special`.
    """
    sizes = [size for group in pairs(layers) for size in group]
    values = [np.asarray(argument, dtype=float) for argument in arguments]
    shape = np.broadcast_shapes(*{value.shape for value in (*values, *sizes)})
    shared = all(size.ndim == 0 for size in sizes)
    values = [_flat(value, shape) for value in values]
    sizes = sizes if shared else [_flat(size, shape) for size in sizes]
    cells = math.prod(shape)
    # With a spare row and column no piece is contiguous, so numba compiles for one kind of `out`, written in place.
    out = np.empty((max(outputs, 2), cells + 1))
    step = max(_PIECE // (1 + len(sizes) // 2), 256)
    for start in range(0, cells, step):
        piece = slice(start, min(start + step, cells))
        columns = _stack(values, piece)
        widths, counts = (_stack(sizes[side::2], slice(0, 1) if shared else piece) for side in (0, 1))
        valid = in_domain(*columns)
        # The bounds hold for all if they do for the extremes, which are quicker to find.
        if widths.size and not all(_is_group(end(widths), end(counts)) for end in (np.min, np.max)):
            valid = valid & ((counts == 0) | _is_group(widths, counts)).all(0)
        if valid.all():
            function(widths, counts, columns, out[:, piece])
            continue
        widths, counts = (size if shared else size.compress(valid, axis=1) for size in (widths, counts))
        computed = out[:, start : start + np.count_nonzero(valid)]
        if computed.size:
            function(widths, counts, columns.compress(valid, axis=1), computed)
        computed, out[:, piece] = computed.copy(), np.nan
        out[:, piece][:, valid] = computed
    return out[:outputs, :cells].reshape(outputs, *shape)


def _flat(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(values, shape).reshape(-1) if values.ndim else values


def _stack(rows: Sequence[np.ndarray], piece: slice) -> np.ndarray:
    stacked = np.empty((len(rows), piece.stop - piece.start))
    for index, row in enumerate(rows):
        stacked[index] = row[piece] if row.ndim else row
    return stacked


def in_posterior_domain(
    n_data: np.ndarray, n_input: np.ndarray, nu: np.ndarray, sigma2: np.ndarray
) -> np.ndarray:
    """Where 1 ≤ P ≤ N0, and N0, ν and σ² lie in the kernel's range."""
    return (n_data >= 1) & (n_data <= n_input) & (n_input <= 1e30) & within(nu) & within(sigma2)


def one_point(
    layers: Layers, n_data: float, n_input: float, nu: float, sigma2: float
) -> list[tuple[float, int]]:
    """Check the arguments of a function of one point, and return the pairs that hold a layer."""
    groups = pairs(layers)
    values = [np.asarray(value, dtype=float) for value in (n_data, n_input, nu, sigma2)]
    if any(value.ndim for value in (*values, *(size for group in groups for size in group))):
        raise InputError("this function takes one point at a time, not arrays.")
    if not in_posterior_domain(*values):
        raise InputError(
            f"need 1 ≤ n_data ≤ n_input, and nu and sigma2 from {SMALLEST:g} to {LARGEST:g}, "
            f"but n_data={n_data}, n_input={n_input}, nu={nu} and sigma2={sigma2}."
        )
    if not all(count == 0 or (_is_group(width, count) and count % 1 == 0) for width, count in groups):
        raise InputError(f"layers needs positive widths and whole counts, but is {layers!r:.80}.")
    return [(float(width), int(count)) for width, count in groups if count]
