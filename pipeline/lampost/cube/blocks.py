"""Cutting a shape into blocks."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

Index = tuple[int, ...]
_LEAST_SHARE = 0.8  # of a block's cells, that is kept for the sake of tiling exactly


def block_shape(shape: Sequence[int], cells: float, keep_whole: Sequence[int] = ()) -> tuple[int, ...]:
    """A block of at most `cells` cells, near to a cube so that any slice reads few, that tiles with little waste.

    The axes in `keep_whole` are cut last.
    """
    block = list(shape)
    while math.prod(block) > max(cells, 1):
        axis = max(range(len(block)), key=lambda axis: (block[axis] > 1, axis not in keep_whole, block[axis]))
        pieces = math.ceil(shape[axis] / max(1, min(block[axis] - 1, int(0.9 * block[axis]))))
        block[axis] = math.ceil(shape[axis] / pieces)
    even = _without_padding(shape, block, cells)
    return tuple(even if math.prod(even) >= _LEAST_SHARE * math.prod(block) else block)


def _without_padding(shape: Sequence[int], block: list[int], cells: float) -> list[int]:
    """Lengths within a factor of two that divide their axes: a block that overhangs is copied to be padded."""
    options = []
    for size, length in zip(shape, block, strict=True):
        near = np.arange(length // 2 + 1, 2 * length)
        options.append(near[size % near == 0].tolist() or [length])
    even = [min(lengths[0], length) for lengths, length in zip(options, block, strict=True)]
    for axis in reversed(range(len(even))):  # long runs in memory copy fastest
        room = cells * even[axis] / math.prod(even)
        even[axis] = max((each for each in options[axis] if each <= room), default=even[axis])
    return even


def block_counts(shape: Sequence[int], block: Sequence[int]) -> tuple[int, ...]:
    """How many blocks lie along each axis."""
    return tuple(-(-size // length) for size, length in zip(shape, block, strict=True))


def block_indices(shape: Sequence[int], block: Sequence[int]) -> Iterator[Index]:
    """Every block's index, with the last axis running fastest."""
    return itertools.product(*map(range, block_counts(shape, block)))


def block_slices(shape: Sequence[int], block: Sequence[int], index: Index) -> tuple[slice, ...]:
    """The cells of one block, cut short at the end of each axis."""
    return tuple(
        slice(position * length, min((position + 1) * length, size))
        for size, length, position in zip(shape, block, index, strict=True)
    )
