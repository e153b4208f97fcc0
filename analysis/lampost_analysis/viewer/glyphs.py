"""A chart's layout as the columns from which Bokeh draws."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.colors import to_hex, to_rgba_array

from lampost_analysis.plotting.chart import GAPS, Dots, Gaps, Line, Tiles
from lampost_analysis.plotting.layout import ChartLayout, Trace
from lampost_analysis.plotting.scales import ChartAxis

DASHES = {"-": "", "--": "8 5", ":": "2 4", "-.": "8 4 2 4"}
# Each of Matplotlib's markers in Bokeh, and as a letter for the key.
MARKERS = {
    "o": ("circle", "○"),
    ".": ("circle", "∘"),
    "s": ("square", "□"),
    "D": ("diamond", "◇"),
    "^": ("triangle", "△"),
    "v": ("inverted_triangle", "▽"),
    "<": ("hex", "⬡"),
    ">": ("star", "☆"),
    "P": ("plus", "✚"),
    "+": ("cross", "+"),
    "x": ("x", "✕"),
    "_": ("dash", "–"),
}
_COLUMNS = {
    "image": ("image", "x", "y", "dw", "dh"),
    "bands": ("xs", "ys", "colour"),
    "curves": ("xs", "ys", "colour", "dash"),
    "bars": ("x", "low", "high", "colour"),
    **dict.fromkeys(
        ["markers", "marks"], ("x", "y", "colour", "marker", "size", "fill")
    ),  # marks lie at the foot
}
_PIXELS = 600  # along each side of a heat map, at least
_HATCH = 7  # pixels from one stroke to the next


def glyphs(layout: ChartLayout) -> dict[str, dict[str, Any]]:
    """The columns of each kind of glyph."""
    parts: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))

    def add(kind: str, chosen: np.ndarray | None, *values: Any) -> None:
        """One shape, or else the `chosen` points."""
        for name, each in zip(_COLUMNS[kind], values, strict=True):
            parts[kind][name] += (
                [each] if chosen is None else np.broadcast_to(each, chosen.shape)[chosen].tolist()
            )

    for trace in layout.traces:
        layer, x, y, colour = trace.layer, trace.x, trace.y, layout.colour(trace)
        if isinstance(layer, Tiles):
            add("image", None, *_raster(layout, trace, layer))
        elif isinstance(layer, Gaps):
            reasons = layout.table_of(layer)[layer.gap].to_numpy()[trace.rows]
            y = y if layer.y else np.full(len(x), layout.foot(trace))
            for name in {*reasons}:
                marker, colour = GAPS[name].marker, to_hex(layout.gap_colour(trace, name))
                look = colour, MARKERS[marker][0], 4 if marker == "." else 8, 0
                add("markers" if layer.y else "marks", (reasons == name) & ~np.isnan(x + y), x, y, *look)
        else:
            is_shaded = not colour and trace.shades is not None
            colours = [*map(to_hex, layout.rgba(np.asarray(trace.shades)))] if is_shaded else to_hex(colour)
            marker = layout.marker(trace)
            size = (layout.size(layer) if isinstance(layer, Dots) else 1) * {".": 5, "_": 12}.get(marker, 6.5)
            fill = 1 - getattr(layer, "is_hollow", 0)
            add("markers", trace.marked, x, y, colours, MARKERS[marker][0], size, fill)
            if isinstance(layer, Line) and not np.isnan(y).all():
                add("curves", None, x, layout.y.within_reach(y), colours, DASHES[layer.dashes] or "solid")
                for outline in trace.polygons() if trace.bounds is not None else ():
                    add("bands", None, *outline.T.copy(), colours)
            elif trace.bounds is not None:
                add("bars", ~np.isnan(x + trace.bounds.sum(axis=0)), x, *trace.bounds, colours)
    return {kind: {name: parts[kind][name] for name in names} for kind, names in _COLUMNS.items()}


def _raster(layout: ChartLayout, trace: Trace, layer: Tiles) -> tuple[np.ndarray, float, float, float, float]:
    """A heat map as one image, which a browser paints at once where 40,000 tiles would take it a second.

    It covers the part that is zoomed into, so that thin tiles appear.
    """
    assert trace.shades is not None
    grid, sideways, upward = layout.tiles(trace)
    (left, right, across), (bottom, top, up) = _pixels(sideways, layout.x), _pixels(upward, layout.y)
    # Each row of tiles is sampled once. The index -1, beside the tiles, finds a clear pixel.
    padded = np.pad(grid, ((0, 0), (1, 1)), constant_values=-1)
    rows = np.array(
        [cells[np.searchsorted(edges, across)] for cells, edges in zip(padded, sideways, strict=True)]
    )
    cells = np.pad(rows, ((1, 1), (0, 0)), constant_values=-1)[np.searchsorted(upward, up)]
    image = np.append(_packed(layout.rgba(trace.shades)), np.uint32(0))[cells]
    reasons = layout.table_of(layer)[layer.gap].iloc[trace.rows]
    y, x = np.ogrid[: len(up), : len(across)]
    for name, look in GAPS.items():
        if (own := (reasons == name).to_numpy() & np.isnan(trace.shades)).any():
            rising, falling, upright = (x - y) % _HATCH == 0, (x + y) % _HATCH == 0, x % _HATCH < 1 + 0 * y
            strokes = {
                "/": rising,
                "x": rising | falling,
                "|": upright,
                ".": (x % _HATCH < 2) & (y % _HATCH < 2),
            }
            inside = np.append(own, False)[cells]
            image[inside] = _packed(look.fill)
            image[inside & strokes.get(look.hatch, False)] = _packed(look.colour)
    return image, left, bottom, right - left, top - bottom


def _packed(colours: Any) -> np.ndarray:
    return np.asarray(np.rint(255 * to_rgba_array(colours)).astype(np.uint8).view(np.uint32).ravel())


def _pixels(edges: np.ndarray, ruler: ChartAxis) -> tuple[float, float, np.ndarray]:
    """The ends of the image along one side, and its pixels' centres. Even tiles get whole pixels."""
    (low, high), (start, end) = (float(edges.min()), float(edges.max())), sorted(ruler.ends)
    if start < high and low < end:
        low, high = max(low, start), min(high, end)
    count = edges.shape[-1] - 1
    space = np.geomspace if ruler.scale == "log" else np.linspace
    return low, high, space(low, high, 2 * count * -(-_PIXELS // count) + 1)[1::2]
