"""A heat map as an image, which a browser paints at once where 40,000 tiles would take it a second."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm, Normalize, to_rgba_array

from lampost_analysis.plotting.picture import Picture, tiles
from lampost_analysis.plotting.view import Limits

_PIXELS = 600  # along each side, at least
_HATCH = 7  # pixels from one stroke to the next

Patch = tuple[np.ndarray, str, str, str]  # cells, their fill, their hatching, and its colour


def colour_range(picture: Picture) -> tuple[float, float]:
    """The values at the two ends of the colour bar."""
    heights = picture.heights(picture.cells.layers[0])
    low, high = (1, 10) if np.isnan(heights).all() else (np.nanmin(heights), np.nanmax(heights))
    margin = (abs(low) / 10 or 1) * (low == high)
    return float(low - margin), float(high + margin)


def raster(picture: Picture, patches: Sequence[Patch]) -> dict[str, list]:
    """The columns of one RGBA image. It covers the part that is zoomed into, so that thin tiles appear."""
    assert picture.up is not None
    grid, sideways, upward = tiles(picture)
    view = picture.cut.view
    left, right, across = _pixels(sideways, picture.x.scale, view.xlim)
    bottom, top, up = _pixels(upward, picture.up.scale, view.ylim)
    # Each row of tiles is sampled once. The index -1, beside the tiles, finds a clear pixel.
    padded = np.pad(grid, ((0, 0), (1, 1)), constant_values=-1)
    rows = np.array(
        [cells[np.searchsorted(edges, across)] for cells, edges in zip(padded, sideways, strict=True)]
    )
    cells = np.pad(rows, ((1, 1), (0, 0)), constant_values=-1)[np.searchsorted(upward, up)]

    heights = picture.heights(picture.cells.layers[0])
    norm = (LogNorm if picture.value_scale == "log" else Normalize)(*colour_range(picture))
    fills = np.append(colormaps["viridis"](norm(heights), bytes=True).view(np.uint32), np.uint32(0))
    for own, fill, _, _ in patches:
        fills[own] = _packed(fill)
    image = fills[cells]
    y, x = np.ogrid[: len(up), : len(across)]
    for own, _, hatch, colour in patches:
        if hatch:
            rising, falling = (x - y) % _HATCH == 0, (x + y) % _HATCH == 0
            strokes = {"/": rising, "x": rising | falling, ".": (x % _HATCH < 2) & (y % _HATCH < 2)}[hatch]
            image[strokes & np.isin(cells, own, kind="table")] = _packed(colour)
    return {"image": [image], "x": [left], "y": [bottom], "dw": [right - left], "dh": [top - bottom]}


def _packed(colour: str) -> np.uint32:
    return np.uint32(np.rint(255 * to_rgba_array(colour)).astype(np.uint8).view(np.uint32).item())


def _pixels(edges: np.ndarray, scale: str, limits: Limits) -> tuple[float, float, np.ndarray]:
    """The ends of the image along one side, and its pixels' centres. Even tiles get whole pixels."""
    low, high = float(edges.min()), float(edges.max())
    if (
        len(ends := sorted(end for end in limits if end is not None)) == 2
        and ends[0] < high
        and low < ends[1]
    ):
        low, high = max(low, ends[0]), min(high, ends[1])
    count = edges.shape[-1] - 1
    space = np.geomspace if scale == "log" else np.linspace
    return low, high, space(low, high, 2 * count * -(-_PIXELS // count) + 1)[1::2]
