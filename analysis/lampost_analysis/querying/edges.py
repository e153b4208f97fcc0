"""Whether a line of the grid runs off it towards something better than a joint optimum.

The best cell over two axes can lie well inside both while the ridge that it sits on leaves the grid, still
rising. So wherever a line ends on a rise, the parabola through its last three cells is followed outwards.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lampost_analysis.runs.blocks import Block

_MARGIN = 1.5  # on the parabola's gain, since a peak's far flank is steeper than a parabola's
_WINDOW = 4  # three cells and the blank beyond them


@dataclass(frozen=True)
class Ruler:
    """The positions along a reduced dimension, in order, and the ends of their parameter's domain."""

    positions: np.ndarray
    domain: tuple[float, float]


class Prospects:
    """For each group, the most that its lines promise beyond their ends. Larger is better.

    Along each dimension, blocks must arrive in order. The last cells of each are held until the next comes.
    """

    def __init__(self, sizes: Mapping[str, int], rulers: Mapping[str, Ruler], groups: int) -> None:
        self._sizes, self._rulers = sizes, rulers
        self._held: dict[tuple, np.ndarray] = {}
        self.best = np.full(groups, -np.inf)

    def add(self, block: Block, values: np.ndarray) -> None:
        """`values` are shaped (groups, *reduced axes), and are not finite in cells that take no part."""
        for name, ruler in self._rulers.items():
            lines = np.moveaxis(values, 1 + list(self._sizes).index(name), 0)
            part, blank = block[name], np.full((1, *lines.shape[1:]), np.nan)
            others = (name, *(block[other].start for other in self._sizes if other != name))
            before = self._held.pop((*others, part.start), blank)
            is_last = part.stop == self._sizes[name]
            positions = np.pad(ruler.positions, 1, constant_values=np.nan)
            positions = positions[part.start + 1 - len(before) : part.stop + 1 + is_last]
            if len(lines) > 2 * _WINDOW and np.isfinite(lines).all():  # no line ends in the middle
                kept = np.r_[:_WINDOW, len(lines) - _WINDOW : len(lines)]
                middle = np.s_[len(before) + _WINDOW : len(before) + len(lines) - _WINDOW]
                lines, positions = lines[kept], np.delete(positions, middle)
            lines = np.concatenate([before, lines, *[blank] * is_last])
            if not is_last:
                self._held[(*others, part.stop)] = lines[1 - _WINDOW :].copy()
            self._follow(ruler, positions, lines)
            self._follow(ruler, positions[::-1], lines[::-1])

    def _follow(self, ruler: Ruler, positions: np.ndarray, lines: np.ndarray) -> None:
        """Follow the lines that end in the direction of their first axis."""
        present = np.isfinite(lines)
        start, *line = np.nonzero(present[:-3] & present[1:-2] & present[2:-1] & ~present[3:])
        (first, middle, last) = [lines[(start + step, *line)] for step in range(3)]
        (u, v, w) = [positions[start + step] for step in range(3)]
        low, high = ruler.domain
        with np.errstate(all="ignore"):
            room = np.minimum(np.where(w > v, high - w, w - low), np.ptp(ruler.positions))
            earlier, later = (middle - first) / abs(v - u), (last - middle) / abs(w - v)
            bend = np.maximum(earlier - later, 0.0) / abs(w - u)
            slope = later - bend * abs(w - v)
            distance = np.minimum(slope / (2 * bend), room)
            promise = last + _MARGIN * distance * (slope - bend * distance)
        is_rising = (earlier > 0) & (slope > 0)
        np.fmax.at(self.best, line[0][is_rising], promise[is_rising])
