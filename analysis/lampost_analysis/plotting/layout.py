"""A chart laid out: its scales, ranges, colours and legend, and the numbers of each stroke.

All that Matplotlib and Bokeh must agree on is settled here, so that a page and its PDF show the same.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, rcParams
from matplotlib.colors import ListedColormap, LogNorm, Normalize, SymLogNorm, to_hex

from lampost.errors import InputError
from lampost_analysis.labels import formula_or_name, value_texts
from lampost_analysis.markup import to_text
from lampost_analysis.plotting.chart import GAPS, Band, Chart, Dots, Gaps, Layer, Line, Spread, Tiles
from lampost_analysis.plotting.scales import (
    LARGEST,
    ChartAxis,
    extent_of,
    settled,
    showable,
    tile_edges,
    widened,
)
from lampost_analysis.plotting.style import MARKERS
from lampost_analysis.runs.blocks import spread

_MOST_MARKED = 30
_FOOT = 0.16  # of the data's range, kept free for the marks of gaps


@dataclass(frozen=True)
class Trace:
    """One stroke of a layer. `x` and `y` are NaN where a row cannot be shown."""

    layer: Layer
    rows: np.ndarray  # positions in the layer's table
    group: int  # -1 if the layer has no groups
    x: np.ndarray
    y: np.ndarray
    bounds: np.ndarray | None  # the lower and the upper ends of y
    x_bounds: np.ndarray | None
    shades: np.ndarray | None

    @property
    def marked(self) -> np.ndarray:
        """The points that get a marker."""
        is_drawn = ~np.isnan(self.x + self.y)
        if not isinstance(self.layer, Line) or (self.layer.is_marked and len(is_drawn) <= _MOST_MARKED):
            return is_drawn
        padded = np.pad(is_drawn, 1)
        return np.asarray(is_drawn & ~padded[:-2] & ~padded[2:])

    def polygons(self) -> list[np.ndarray]:
        """The outline of each unbroken stretch of a band."""
        assert self.bounds is not None
        known = np.flatnonzero(~np.isnan(self.x + self.bounds.sum(axis=0)))
        runs = [run for run in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1) if len(run)]
        low, high = self.bounds
        return [
            np.c_[np.r_[self.x[run], self.x[run][::-1]], np.r_[low[run], high[run][::-1]]] for run in runs
        ]


class ChartLayout:
    """`taken` are colours that other figures on the same axes have, and `cycle` those of the style."""

    def __init__(self, chart: Chart, taken: Collection[str] = (), cycle: Any = None) -> None:
        self.chart, self._taken = chart, len(taken)
        self.layers = [each for each in chart.layers if isinstance(each, Layer)]
        self._keys = [chart.named] if chart.named else _listed(chart.by)
        self._groups, self.names = self._grouped()
        self.colours = _colours(len(self.names), taken, chart.is_graded, cycle)
        self._texts: dict[str, list[Any]] = {}
        traces = [trace for layer in self.layers for trace in self._traces(layer)]
        self.x, self.y = self._ruler(traces, "x"), self._ruler(traces, "y")
        self.traces = [self._shown(each) for each in traces]
        shades = [each.shades for each in traces if each.shades is not None]
        self.shade = self._shade(np.concatenate(shades)) if shades else None

    def table_of(self, layer: Layer) -> pd.DataFrame:
        return self.chart.table if layer.table is None else layer.table

    @property
    def data(self) -> pd.DataFrame:
        """The chart's table, less the groups that are not shown."""
        codes = None if self.chart.names else self._codes(self.chart.table)
        table = self.chart.table if codes is None else self.chart.table[codes >= 0]
        named = self.chart.named
        return (
            table.assign(**{named: table[named].map(to_text)})
            if named in table and not self.chart.names
            else table
        )

    def colour(self, trace: Trace) -> str:
        """Empty if each point has a shade of its own."""
        if trace.layer.colour or trace.shades is None:
            is_plain = trace.group < 0 and bool(self._keys or self.chart.shade)
            return trace.layer.colour or ("k" if is_plain else self.colours[max(trace.group, 0)])
        return "" if isinstance(trace.layer, Dots | Tiles) else to_hex(self.rgba(trace.shades[:1])[0])

    def marker(self, trace: Trace) -> str:
        """Each group has its own, so that colour alone never tells two apart."""
        return (
            getattr(trace.layer, "marker", "") or MARKERS[(self._taken + max(trace.group, 0)) % len(MARKERS)]
        )

    def size(self, layer: Dots) -> float:
        """Of a marker, relative to the style's."""
        count = len(self.table_of(layer))
        return layer.size * (1 if count < 400 else 0.65 if count < 5000 else 0.35)

    def foot(self, trace: Trace) -> float:
        """Each group's gaps are marked in a row of their own, at this share of the axes' height."""
        return 0.03 + max(trace.group, 0) * min(0.03, 0.11 / len(self.names))

    @property
    def foot_height(self) -> float:
        """Of the strip that holds those marks. It is shaded, so that they are not read as values."""
        feet = [self.foot(each) for each in self.traces if isinstance(each.layer, Gaps) and not each.layer.y]
        return max(feet) + 0.03 if feet else 0.0

    def gap_colour(self, trace: Trace, gap: str) -> str:
        return self.colour(trace) if trace.group >= 0 and len(self.names) > 1 else GAPS[gap].colour

    @property
    def is_tiled(self) -> bool:
        return any(isinstance(each, Tiles) for each in self.layers)

    @property
    def norm(self) -> Normalize:
        assert self.shade
        low, high = self.shade.ends
        if self.shade.scale == "symlog":
            return SymLogNorm(1.0, vmin=low, vmax=high)
        return (LogNorm if self.shade.scale == "log" else Normalize)(low, high)

    @property
    def colour_map(self) -> Any:
        """Lines and points stop short of the palest end, which would vanish on white."""
        full = colormaps[rcParams["image.cmap"]]
        top = 1.0 if self.is_tiled else 0.9
        steps = np.linspace(0, top, 256)[:: -1 if self.chart.is_reversed else 1]
        return ListedColormap(full(steps))

    def rgba(self, values: np.ndarray) -> np.ndarray:
        assert self.shade
        return np.asarray(
            self.colour_map(self.norm(np.ma.masked_invalid(showable(values, self.shade.scale))))
        )

    def tiles(self, trace: Trace) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A heat map's points by row and column (-1 for none), the edges of each row's tiles, and those of the rows."""
        return tile_edges(trace.x, trace.y, self.x.scale, self.y.scale)

    def tiles_in_view(self) -> np.ndarray:
        """The rows of a heat map's table that reach into the range shown."""
        trace = next(each for each in self.traces if isinstance(each.layer, Tiles))
        grid, sideways, upward = self.tiles(trace)
        (left, right), (bottom, top) = sorted(self.x.ends), sorted(self.y.ends)
        is_seen = (sideways[:, 1:] > left) & (sideways[:, :-1] < right) & (grid >= 0)
        return np.sort(trace.rows[grid[is_seen & ((upward[1:] > bottom) & (upward[:-1] < top))[:, None]]])

    def _symbol(self, name: str) -> str:
        return formula_or_name(self.chart.symbols.get(name), name)

    def _grouped(self) -> tuple[pd.MultiIndex | None, list[str]]:
        tables = {id(table): table for table in map(self.table_of, self.layers)}.values()
        found = [table[self._keys].drop_duplicates() for table in tables if self._has_groups(table)]
        if not found:
            return None, [""]
        keys = pd.concat(found).drop_duplicates()
        if self.chart.names:
            return pd.MultiIndex.from_arrays([range(len(self.chart.names))]), list(self.chart.names)
        keys = keys if self.chart.named else keys.sort_values(self._keys, key=_sortable)
        keys = keys.iloc[spread(range(len(keys)), self.chart.most)]
        texts = [
            [f"{self._symbol(name)} = {text}" for text in value_texts(keys[name].to_numpy())]
            for name in self._keys
        ]
        names = (
            keys[self.chart.named].tolist()
            if self.chart.named
            else list(map(", ".join, zip(*texts, strict=True)))
        )
        return pd.MultiIndex.from_frame(keys), names or [""]

    def _has_groups(self, table: pd.DataFrame) -> bool:
        return bool(self._keys) and all(name in table for name in self._keys)

    def _codes(self, table: pd.DataFrame) -> np.ndarray | None:
        if self._groups is None or not self._has_groups(table):
            return None
        return np.asarray(self._groups.get_indexer(pd.MultiIndex.from_frame(table[self._keys])))

    def _places(self, column: pd.Series, side: str) -> np.ndarray:
        if column.dtype.kind in "iuf" or pd.api.types.infer_dtype(column) in _NUMBERS:
            return column.to_numpy(dtype=float, na_value=np.nan)
        known = self._texts.setdefault(side, [])
        known += [each for each in column.unique().tolist() if each not in known]
        return pd.Index(known).get_indexer(column).astype(float)

    def _traces(self, layer: Layer) -> Iterator[Trace]:
        table, chart = self.table_of(layer), self.chart
        if table.empty:
            return
        x = self._places(table[layer.x or chart.x], "x")
        y = self._places(table[layer.y], "y") if layer.y else np.full(len(table), np.nan)
        bounds = _bounds(table, y, (layer.y, layer.to) if isinstance(layer, Band) else layer.error)
        x_bounds = _bounds(table, x, getattr(layer, "x_error", ""))
        is_shaded = chart.shade in table and not layer.colour and not isinstance(layer, Gaps)
        shades = self._places(table[chart.shade], "shade") if is_shaded else None
        codes = self._codes(table)
        is_curve = isinstance(layer, Line | Band) or getattr(layer, "is_joined", False)
        keys = [table[name].to_numpy() for name in _listed(layer.split)]
        keys += [shades] if is_curve and shades is not None else []
        keys = keys if codes is None else [codes, *keys]
        every = np.arange(len(table))
        for rows in pd.Series(every).groupby(keys, dropna=False).indices.values() if keys else [every]:
            group = -1 if codes is None else int(codes[rows[0]])
            if codes is not None and group < 0:
                continue
            if getattr(layer, "is_sorted", False) or getattr(layer, "is_joined", False):
                rows = rows[np.argsort(x[rows], kind="stable")]
            own = [None if each is None else each[..., rows] for each in (bounds, x_bounds, shades)]
            is_dodged = "x" in self._texts and isinstance(layer, Dots) and bounds is not None and group >= 0
            shift = is_dodged * min(0.1, 0.6 / len(self.names)) * (group - (len(self.names) - 1) / 2)
            yield Trace(layer, rows, group, x[rows] + shift, y[rows], *own)

    def _ruler(self, traces: list[Trace], side: str) -> ChartAxis:
        chart = self.chart
        label, wanted, limits, ticks = (
            getattr(chart, side + key) for key in ("label", "scale", "lim", "ticks")
        )
        ticks = ticks or value_texts(np.array(self._texts.get(side, []), dtype=object))
        framed = [each for each in traces if each.layer.is_framed] or traces
        values = np.concatenate([[], *(getattr(each, side) for each in framed)])
        values = values[~(np.abs(values) > chart.ceiling)] if side == "y" else values
        scale = "linear" if ticks else settled(wanted, values, limits)
        if scale == "log" and any(end is not None and end <= 0 for end in limits):
            raise InputError(
                f"--{side}lim must be positive on a log scale. Raise it, or add --{side}scale linear."
            )
        if scale == "log" and np.isnan(showable(values, scale)).all():
            scale = "linear" if (np.abs(values) < LARGEST).any() and limits == (None, None) else scale
        first = next((each for each in self.layers if each.y), None)
        name = chart.x if side == "x" else first.y if first else ""
        column = self.table_of(first).get(name) if first else None
        is_whole = column is not None and column.dtype.kind in "iu"
        sizes = np.abs(values[(values != 0) & np.isfinite(values)])
        ruler = ChartAxis(
            label or self._symbol(name), scale, extent_of(values, scale), limits, ticks, is_whole
        )
        ruler = replace(
            ruler, linear_below=float(max(sizes.min(), 1e-9 * sizes.max())) if len(sizes) else 1.0
        )
        if tiled := next((each for each in framed if isinstance(each.layer, Tiles)), None):
            places = showable(getattr(tiled, side), scale)
            if side == "x":
                edges = tile_edges(places, tiled.y, scale, "linear")[1]
            else:
                edges = tile_edges(np.zeros(len(places)), places, "linear", scale)[2]
            return replace(ruler, extent=extent_of(edges, scale), margin=0.0)
        if ticks:
            return replace(ruler, extent=(-0.3, len(ticks) - 0.7))
        # An interval may double the frame, but a wider one would squash the values.
        bounds = [getattr(each, "x_bounds" if side == "x" else "bounds") for each in framed]
        ends = showable(np.concatenate([[], *(each.ravel() for each in bounds if each is not None)]), scale)
        ends = ends[~(np.abs(ends) > 2 * chart.ceiling)] if side == "y" else ends
        low, high = ruler.extent
        ends = np.clip(ends, *widened((low, high), scale, 0.5, 0.5)) if low < high else ends
        extent = widened(extent_of(np.r_[low, high, ends], scale), scale, 0, 0)
        has_foot = side == "y" and any(isinstance(each.layer, Gaps) and not each.layer.y for each in traces)
        return replace(ruler, extent=widened(extent, scale, _FOOT, 0) if has_foot else extent)

    def _shown(self, trace: Trace) -> Trace:
        """An interval that has no end, or none on this scale, runs out of the frame."""
        pairs = ((trace.bounds, self.y), (trace.x_bounds, self.x))
        up, across = (None if ends is None else ruler.within_reach(ends) for ends, ruler in pairs)
        x, y = showable(trace.x, self.x.scale), showable(trace.y, self.y.scale)
        return replace(trace, x=x, y=y, bounds=up, x_bounds=across)

    def _shade(self, values: np.ndarray) -> ChartAxis:
        chart = self.chart
        scale = settled(chart.shade_scale, values)
        label = chart.shade_label or self._symbol(chart.shade)
        return ChartAxis(label, scale, extent_of(values, scale), (None, None), margin=0.0)


_NUMBERS = ("integer", "floating", "mixed-integer-float", "empty")


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] * bool(names) if isinstance(names, str) else list(names)


def _sortable(column: pd.Series) -> pd.Series:
    return column.astype(str) if pd.api.types.infer_dtype(column).startswith("mixed") else column


def _bounds(table: pd.DataFrame, centres: np.ndarray, error: Spread) -> np.ndarray | None:
    if not error:
        return None
    if not isinstance(error, str):
        return np.asarray(table[list(error)].to_numpy(dtype=float, na_value=np.nan).T)
    with np.errstate(invalid="ignore"):
        return np.asarray(centres + np.outer([-1, 1], table[error].to_numpy(dtype=float, na_value=np.nan)))


def _colours(count: int, taken: Collection[str], is_graded: bool, cycle: Any) -> list[str]:
    cycle = (cycle or rcParams["axes.prop_cycle"]).by_key().get("color", [])
    if count > len(cycle) and is_graded and not taken:
        return list(map(to_hex, colormaps[rcParams["image.cmap"]](np.linspace(0.0, 0.85, count))))
    further = [*colormaps["tab20b"](np.r_[16, 8, 0, 12, 4, 18, 6, 2, 14, 10]), *colormaps["tab10"](range(10))]
    # Steps of the golden ratio never come back to a hue.
    hues = colormaps["turbo"](np.arange(count + len(taken)) * 0.618034 % 1)
    every = dict.fromkeys(map(to_hex, [*cycle, *further, *hues]))
    return [each for each in every if each not in taken][:count]
