"""Keeping a legend off the data, at any size of figure and of text."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection, QuadMesh
from matplotlib.legend import Legend
from matplotlib.path import Path
from matplotlib.transforms import Bbox

# Anchors, in the order of preference.
_PLACES: dict[Any, Any] = {
    "upper right": "NE",
    "upper left": "NW",
    "lower left": "SW",
    "lower right": "SE",
    "center right": "E",
    "center left": "W",
    "upper center": "N",
    "lower center": "S",
}
_ALLOWANCE = 1.15  # for the axes, which a layout has yet to resize
_WIDEST_BESIDE = 0.35  # of the width of the axes


def place_legend(ax: Axes) -> None:
    """Put the legend in a free corner; if there is none, beside the axes; and in a narrow figure, above them."""
    legend = ax.get_legend()
    if legend is None:
        return
    # The place "best" is searched for anew at each measurement and each drawing.
    legend.set_bbox_to_anchor(None)
    legend.set_loc("upper right")
    points = ax.figure.dpi / 72
    pad = legend.borderaxespad * legend.prop.get_size_in_points() * points
    size = np.asarray(legend.get_window_extent().size)
    has_bar = any(each.colorbar for each in ax.collections)
    width, height = (size + pad) * _ALLOWANCE * (1.25 if has_bar else 1, 1)
    if width < ax.bbox.width and height < ax.bbox.height:
        shapes = list(_shapes(ax))
        for place, anchor in _PLACES.items():
            box = Bbox.from_bounds(0, 0, width, height).anchored(anchor, ax.bbox)
            if not _covers(box.padded(rcParams["lines.markersize"] * points / 2), shapes):
                legend.set_loc(place)
                return
    if size[0] < _WIDEST_BESIDE * ax.bbox.width and size[1] < 1.1 * ax.bbox.height and not has_bar:
        legend.set_loc("center left")
        legend.set_bbox_to_anchor((1, 0.5))
        _make_room(ax, size[0] + pad, 0)
    else:
        _above(ax, legend, pad)


def _above(ax: Axes, legend: Legend, pad: float) -> None:
    """Lay the legend out again in as many columns as fit, between the axes and their title."""
    known = dict(zip(*reversed(ax.get_legend_handles_labels()), strict=True))
    texts = [text.get_text() for text in legend.get_texts()]
    handles = [known.get(text, own) for text, own in zip(texts, legend.legend_handles, strict=True)]
    options: dict[str, Any] = {
        "title": legend.get_title().get_text() or None,
        "fontsize": legend.prop.get_size_in_points(),
        "loc": "lower center",
        "bbox_to_anchor": (0.5, 1),
    }
    spacing: dict[str, Any] = {
        "frameon": False,
        "columnspacing": 1,
        "handlelength": 1.6,
        "handletextpad": 0.5,
        "borderpad": 0,
    }
    widths = [text.get_window_extent().width for text in legend.get_texts()]
    extra = 3.1 * options["fontsize"] * ax.figure.dpi / 72

    def width(columns: int) -> float:
        return sum(part.max() + extra for part in np.array_split(np.array(widths), columns))

    columns = max(
        [1, *(count for count in range(1, min(len(texts), 6) + 1) if width(count) < 1.05 * ax.bbox.width)]
    )
    legend = ax.legend(handles, texts, ncols=columns, **options, **spacing)  # type: ignore[arg-type]
    height = legend.get_window_extent().height + pad
    for side in ("left", "center", "right"):
        if title := ax.get_title(side):  # type: ignore[arg-type]
            ax.set_title(title, loc=side, pad=height * 72 / ax.figure.dpi + rcParams["axes.titlepad"])  # type: ignore[arg-type]
    _make_room(ax, 0, height)


def _make_room(ax: Axes, width: float, height: float) -> None:
    """A figure without a layout engine would cut off what lies outside its axes."""
    canvas, cell = ax.figure, ax.get_subplotspec()
    if canvas.figure.get_layout_engine() is None and cell is not None:
        left, bottom, full_width, full_height = cell.get_position(canvas).bounds  # type: ignore[arg-type]
        full_width = min(full_width - width / canvas.bbox.width, ax.get_position().width)
        ax.set_position(
            (left, bottom, full_width, max(full_height - height / canvas.bbox.height, full_height / 3))
        )
        ax.set_in_layout(True)


def _shapes(ax: Axes) -> Iterator[tuple[Path, str]]:
    """What is drawn, in pixels: each a "line", an "area" or "points"."""
    ax.get_xlim(), ax.get_ylim()  # this brings the limits up to date
    for line in ax.lines:
        is_joined = line.get_linestyle() != "None" and line.get_linewidth() > 0
        yield line.get_transform().transform_path(line.get_path()), "line" if is_joined else "points"
    for patch in ax.patches:
        yield patch.get_transform().transform_path(patch.get_path()), "area" if patch.get_fill() else "line"
    for text in ax.texts:
        yield Path(text.get_window_extent().corners()[[0, 1, 3, 2, 0]]), "area"
    for each in ax.collections:
        if isinstance(each, QuadMesh):
            yield Path(ax.bbox.corners()[[0, 1, 3, 2, 0]]), "area"
        elif isinstance(each, PathCollection):
            yield (
                Path(each.get_offset_transform().transform(np.ma.filled(each.get_offsets(), np.nan))),
                "points",
            )
        elif paths := each.get_paths():
            whole = each.get_transform().transform_path(Path.make_compound_path(*paths))
            yield whole, "line"


def _covers(box: Bbox, shapes: list[tuple[Path, str]]) -> bool:
    for path, kind in shapes:
        if box.count_contains(path.vertices):
            return True
        if kind != "points" and _crosses(path, box, kind == "area"):
            return True
    return False


def _crosses(path: Path, box: Bbox, is_filled: bool) -> bool:
    """Whether any stroke of a path meets the box. Matplotlib's own test would join strokes across their gaps."""
    vertices = np.asarray(path.vertices)
    if len(vertices) < 2:
        return False
    if is_filled:
        return path.intersects_bbox(box, filled=True)
    with np.errstate(all="ignore"):
        starts, steps = vertices[:-1], np.diff(vertices, axis=0)
        first, second = (box.min - starts) / steps, (box.max - starts) / steps
        enters, leaves = np.minimum(first, second).max(axis=1), np.maximum(first, second).min(axis=1)
    is_stroke = True if path.codes is None else np.asarray(path.codes)[1:] == Path.LINETO
    return bool((is_stroke & (np.maximum(enters, 0) <= np.minimum(leaves, 1))).any())
