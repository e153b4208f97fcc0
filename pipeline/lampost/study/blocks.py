"""Cutting a shape into blocks."""

import itertools
import math
from collections.abc import Iterator, Sequence

Index = tuple[int, ...]


def block_shape(shape: Sequence[int], cells: float, keep_whole: Sequence[int] = ()) -> tuple[int, ...]:
    """A block of at most `cells` cells, near to a cube so that any slice reads few, that tiles with little waste.

    The axes in `keep_whole` are cut last.
    """
    block = list(shape)
    while math.prod(block) > max(cells, 1):
        axis = max(range(len(block)), key=lambda axis: (block[axis] > 1, axis not in keep_whole, block[axis]))
        pieces = math.ceil(shape[axis] / max(1, min(block[axis] - 1, int(0.9 * block[axis]))))
        block[axis] = math.ceil(shape[axis] / pieces)
    return tuple(block)


def block_counts(shape: Sequence[int], block: Sequence[int]) -> tuple[int, ...]:
    return tuple(-(-size // length) for size, length in zip(shape, block, strict=True))


def block_indices(shape: Sequence[int], block: Sequence[int]) -> Iterator[Index]:
    return itertools.product(*map(range, block_counts(shape, block)))


def block_slices(shape: Sequence[int], block: Sequence[int], index: Index) -> tuple[slice, ...]:
    return tuple(
        slice(position * length, min((position + 1) * length, size))
        for size, length, position in zip(shape, block, index, strict=True)
    )
