"""A picture as the columns from which the page draws its lines, points, tiles and marks."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lampost.status import Status
from lampost_analysis.markup import to_text
from lampost_analysis.plotting.cells import Layer
from lampost_analysis.plotting.drawing import is_marked, joined_rows, look
from lampost_analysis.plotting.picture import Axis, Picture, tiles
from lampost_analysis.viewer.raster import raster

Reasons = Callable[[Picture, Layer, np.ndarray], list[str]]


@dataclass(frozen=True)
class Absence:
    """How a point without a drawn value looks: as a mark at the foot of a line's plot, and as a tile."""

    meaning: str
    marker: str
    sign: str  # the marker as a letter, for the key
    colour: str
    fill: str
    hatch: str


OFF_SCALE = "off the scale"
ABSENCES = {
    "pending": Absence("not computed yet", "circle", "○", "#7d8793", "#dfe3e8", ""),
    "failed": Absence("", "x", "✕", "#c62828", "#f0a9a2", "x"),
    "invalid": Absence("outside the model's domain", "square", "□", "#5a6470", "#ffffff", "/"),
    OFF_SCALE: Absence("", "triangle", "△", "#b8860b", "#f6dfa4", "."),
}
_SKIPPED = Absence("left out by the study or by the condition", "", "", "#ffffff", "#ffffff", "")
_DASHES = {"-": "solid", "--": "8 5", ":": "2 4", "-.": "8 4 2 4"}
_MARKERS = {"o": "circle", "s": "square", "^": "triangle"}
# What the pointer tells: x, the place along the line, the line, the numbers, and the variable or the reason.
_TOLD = ("at", "place", "group", "value", "error", "repeats", "what")
COLUMNS = {
    "bands": ("xs", "ys", "colour"),
    "curves": ("xs", "ys", "colour", "dash"),
    "bars": ("x", "low", "high", "colour"),
    "markers": ("x", "y", "colour", "marker", "size", "fill"),
    "points": ("x", "y", *_TOLD),
    "marks": ("x", "y", "colour", "marker", *_TOLD),
    "tiles": ("left", "right", "bottom", "top", *_TOLD),
    "holes": ("left", "right", "bottom", "top", *_TOLD),
    "image": ("image", "x", "y", "dw", "dh"),
}


class Glyphs:
    """`data` holds the columns of each kind of glyph. Text is sent once, in `texts`, and then by its index."""

    def __init__(self, picture: Picture, palette: list[str], reasons: Reasons) -> None:
        self._picture, self._reasons = picture, reasons
        self._parts: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        self._texts = {"": 0}
        self.absent: Counter[str] = Counter()
        self._at = self._places(picture.cells.x)
        self._places_along = self._along()
        self._groups = np.zeros(len(self._at), dtype=np.int32)
        if picture.up is None:
            self._lines(palette)
        else:
            self._map(picture.up)
        self.texts = list(self._texts)
        self.data = {
            kind: {name: self._column(kind, name) for name in names} for kind, names in COLUMNS.items()
        }

    def _column(self, kind: str, name: str) -> Any:
        parts = self._parts[kind][name]
        if kind in ("bands", "curves", "image") or not parts:
            return parts
        values = np.concatenate(parts)
        return values.tolist() if values.dtype.kind in "UO" else values

    def _add(self, kind: str, count: int, **columns: Any) -> None:
        for name, values in columns.items():
            self._parts[kind][name].append(np.broadcast_to(values, count))

    def _add_shape(self, kind: str, **columns: Any) -> None:
        for name, value in columns.items():
            self._parts[kind][name].append(value)

    def _index(self, texts: Any) -> np.ndarray:
        return np.array([self._texts.setdefault(text, len(self._texts)) for text in texts], dtype=np.int32)

    def _places(self, values: np.ndarray) -> np.ndarray:
        """Each point's x as the pointer tells it: a number, or for text the index of that text."""
        if values.dtype.kind in "iuf":
            return values.astype(float)
        labels, inverse = np.unique(values, return_inverse=True)
        return self._index(map(str, labels.tolist()))[inverse]

    def _along(self) -> np.ndarray:
        """For each point, the parameters that vary along its line and that no axis shows."""
        cells, names = self._picture.cells, self._picture.unshown
        if not names:
            return np.zeros(len(cells.x), dtype=np.int32)
        _, first, inverse = np.unique(
            cells.places[self._picture.cut.along], return_index=True, return_inverse=True
        )
        return self._index(
            ", ".join(_named(name, cells.columns[name].item(row)) for name in names) for row in first
        )[inverse]

    def _told(self, layer: Layer, rows: np.ndarray, what: Any = None) -> dict[str, Any]:
        return {
            "at": self._at[rows],
            "place": self._places_along[rows],
            "group": self._groups[rows],
            "value": layer.values[rows],
            "error": np.float32(np.nan) if layer.errors is None else layer.errors[rows].astype(np.float32),
            "repeats": np.int32(0) if layer.repeats is None else layer.repeats[rows].astype(np.int32),
            "what": self._index([layer.name]) if what is None else what,
        }

    def _absences(self, layer: Layer, rows: np.ndarray) -> list[tuple[Absence, np.ndarray, dict[str, Any]]]:
        """For each kind of point without a drawn value: its look, which of the rows, and what the pointer tells."""
        found = []
        states = layer.states[rows]
        is_hidden = (states == Status.DONE.value) & np.isnan(self._picture.heights(layer)[rows])
        masks = {state.name.lower(): states == state.value for state in Status if state != Status.DONE}
        for name, mask in (masks | {OFF_SCALE: is_hidden}).items():
            if not mask.any() or (name not in ABSENCES and self._picture.up is None):
                continue
            absence, own = ABSENCES.get(name, _SKIPPED), rows[mask]
            self.absent[name] += len(own)
            reasons = self._reasons(self._picture, layer, own) if name in ("failed", "invalid") else [""]
            if name == OFF_SCALE:
                reasons = [
                    str(value)
                    for value in np.where(np.isfinite(layer.values[own]), "", layer.values[own].astype(str))
                ]
            texts = (
                ": ".join(filter(None, [f"{layer.name} is {name}", each or absence.meaning]))
                for each in reasons
            )
            found.append((absence, mask, self._told(layer, own, self._index(texts))))
        return found

    def _lines(self, palette: list[str]) -> None:
        picture = self._picture
        order = np.zeros(len(self._at))
        for index, line in enumerate(picture.lines):
            self._groups[line.rows] = self._index([to_text(line.label).replace("\n", ", ")])
            order[line.rows] = index
        every = np.concatenate([line.rows for line in picture.lines])
        every = every[~np.isnan(picture.x.places[every])]
        drawn = [layer for layer in picture.cells.layers if not np.isnan(picture.heights(layer)).all()]
        for layer in drawn:
            heights = picture.heights(layer)
            for line, colour in zip(picture.lines, palette, strict=True):
                rows = joined_rows(line, layer)
                marked = is_marked(line, heights[rows]) & (
                    layer is drawn[0] or not line.is_joined or len(rows) == 1
                )
                self._line(layer, rows, heights[rows], marked, line.is_joined, colour, layer is drawn[0])
        for layer in picture.cells.layers:
            for absence, mask, told in self._absences(layer, every):
                rows = every[mask]
                y = 0.02 + order[rows] * min(0.022, 0.1 / len(picture.lines))
                self._add(
                    "marks",
                    len(rows),
                    x=picture.x.places[rows],
                    y=y,
                    colour=absence.colour,
                    marker=absence.marker,
                    **told,
                )
        if len(edge := np.flatnonzero(picture.cells.on_edge)):
            ring = {"colour": "#1c2128", "marker": "circle", "size": 14.0, "fill": 0.0}
            self._add(
                "markers",
                len(edge),
                x=picture.x.places[edge],
                y=picture.heights(picture.cells.layers[0])[edge],
                **ring,
            )

    def _line(
        self,
        layer: Layer,
        rows: np.ndarray,
        y: np.ndarray,
        marked: np.ndarray,
        is_joined: bool,
        colour: str,
        is_leading: bool,
    ) -> None:
        x = self._picture.x.places[rows]
        dashes, marker = look(self._picture, layer)
        is_drawn = ~np.isnan(x + y)
        is_curve = is_joined and not marker and len(rows) > 1
        if not is_drawn.any():
            return
        self._add("points", is_drawn.sum(), x=x[is_drawn], y=y[is_drawn], **self._told(layer, rows[is_drawn]))
        if is_curve:
            self._add_shape("curves", xs=x, ys=y, colour=colour, dash=_DASHES[dashes])
        marked = is_drawn & (marked | bool(marker))
        shape = _MARKERS.get(marker, "circle" if is_leading else "dash")
        size, fill = (8.0, 0.0) if marker else (5.0, 1.0) if is_leading else (12.0, 0.0)
        self._add(
            "markers",
            marked.sum(),
            x=x[marked],
            y=y[marked],
            colour=colour,
            marker=shape,
            size=size,
            fill=fill,
        )
        if layer.errors is None:
            return
        errors = layer.errors[rows]
        low, high, has_error = y - errors, y + errors, is_drawn & np.isfinite(errors)
        if self._picture.value_scale == "log":
            low = np.where(low > 0, low, y[is_drawn].min() / 10)
        if not is_curve:
            self._add(
                "bars",
                has_error.sum(),
                x=x[has_error],
                low=low[has_error],
                high=high[has_error],
                colour=colour,
            )
            return
        for run in np.split(
            np.flatnonzero(has_error), np.flatnonzero(np.diff(np.flatnonzero(has_error)) > 1) + 1
        ):
            if len(run):
                self._add_shape(
                    "bands",
                    xs=np.r_[x[run], x[run][::-1]],
                    ys=np.r_[low[run], high[run][::-1]],
                    colour=colour,
                )

    def _map(self, up: Axis) -> None:
        picture, layer = self._picture, self._picture.cells.layers[0]
        name = picture.cut.view.map
        labels, inverse = np.unique(picture.cells.columns[name], return_inverse=True)
        self._groups = self._index(_named(name, each) for each in labels.tolist())[inverse]
        if picture.cut.across:
            grid, sideways, upward = tiles(picture)
            rows, width = grid.ravel(), grid.shape[1]
            sides = (
                sideways[:, :-1].ravel(),
                sideways[:, 1:].ravel(),
                upward[:-1].repeat(width),
                upward[1:].repeat(width),
            )
            where = dict(zip(("left", "right", "bottom", "top"), sides, strict=True))
        else:
            rows, where = np.arange(len(up.places)), {"x": picture.x.places, "y": up.places}
        is_placed = ~np.isnan(picture.x.places[rows] + up.places[rows])
        rows, where = rows[is_placed], {side: values[is_placed] for side, values in where.items()}

        def at(mask: np.ndarray) -> dict[str, np.ndarray]:
            return {side: values[mask] for side, values in where.items()}

        is_drawn = ~np.isnan(picture.heights(layer)[rows])
        kind = "tiles" if picture.cut.across else "points"
        self._add(kind, is_drawn.sum(), **at(is_drawn), **self._told(layer, rows[is_drawn]))
        patches = []
        for absence, mask, told in self._absences(layer, rows):
            patches.append((rows[mask], absence.fill, absence.hatch, absence.colour))
            if picture.cut.across:
                self._add("holes", mask.sum(), **at(mask), **told)
            elif absence.marker:
                self._add(
                    "marks", mask.sum(), **at(mask), colour=absence.colour, marker=absence.marker, **told
                )
        if picture.cut.across and len(rows):
            self._parts["image"] |= raster(picture, patches)


def _named(name: str, value: Any) -> str:
    return f"{name} = {value:.9g}" if isinstance(value, float) else f"{name} = {value}"
