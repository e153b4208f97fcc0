"""A chart, drawn by Matplotlib."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_hex
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from lampost.errors import InputError
from lampost_analysis.labels import label
from lampost_analysis.plotting.chart import (
    FOOT_COLOUR,
    GAPS,
    Band,
    Chart,
    Dots,
    Gaps,
    Guide,
    Layer,
    Line,
    Tiles,
    Words,
)
from lampost_analysis.plotting.layout import ChartLayout, Trace
from lampost_analysis.plotting.scales import ChartAxis, settled
from lampost_analysis.plotting.style import finish
from lampost_analysis.runs import CubeLike, reading

MOST_TICKS = 8
_MOST_VECTORS = 3000  # points; more are rasterised
_KEY = "key"  # marks legend entries that explain a look, and not a group
_DRAWN: WeakKeyDictionary[Axes, list[ChartLayout]] = WeakKeyDictionary()


def figure(describe: Callable[..., Chart]) -> Callable[..., pd.DataFrame]:
    """Turn `describe(cube, **options) -> Chart` into the public `name(cube, ax=None, **options)`.

    That takes a cube or its path, and returns the data drawn. The cube supplies the symbols and labels
    that the chart leaves out.
    """

    @functools.wraps(describe)
    def wrapper(cube: CubeLike, ax: Axes | None = None, **options: Any) -> pd.DataFrame:
        return draw(reading(cube, lambda dataset: _labelled(describe(dataset, **options), dataset)), ax)

    first, *others = inspect.signature(describe).parameters.values()
    axes = inspect.Parameter("ax", first.kind, default=None)
    wrapper.__signature__ = inspect.Signature([first, axes, *others])  # type: ignore[attr-defined]
    return wrapper


def _labelled(chart: Chart, cube: xr.Dataset) -> Chart:
    symbols = {
        str(name): each.attrs["symbol"] for name, each in cube.variables.items() if "symbol" in each.attrs
    }
    y = next((each.y for each in chart.layers if isinstance(each, Layer)), "")
    labels = {
        key: label(cube, name)
        for key, name in (("xlabel", chart.x), ("ylabel", y), ("shade_label", chart.shade))
        if not getattr(chart, key) and name in cube.variables
    }
    return replace(chart, symbols=symbols | dict(chart.symbols), **labels)  # type: ignore[arg-type]


def draw(chart: Chart, ax: Axes | None = None, *, is_last: bool = True) -> pd.DataFrame:
    """Draw on the axes, by default the current ones, beside whatever they hold. Returns the data drawn.

    Unless `is_last`, the caller is to `finish` the axes.
    """
    if ax is None:
        from matplotlib import pyplot  # a report never needs it, nor the backend that it picks

        ax = pyplot.gca()
    taken = {to_hex(line.get_color()) for line in ax.lines if len(np.atleast_1d(line.get_xdata()))}
    layout = ChartLayout(chart, taken)
    earlier = _DRAWN.get(ax, []) if ax.has_data() else []
    if any(each.x.ticks != layout.x.ticks or each.is_tiled or layout.is_tiled for each in earlier):
        raise InputError("several cubes share a figure only as lines, over numbers or over the same labels.")
    _DRAWN[ax] = [*earlier, layout]
    _set_rulers(ax, _DRAWN[ax])
    before = ax.dataLim.frozen()
    _Painter(ax, layout).paint()
    ax.dataLim.set(before)  # the layout, and not what was drawn, sets the frame
    ax.update_datalim(np.transpose([layout.x.extent, layout.y.extent]))
    ax.autoscale_view()
    for side, ruler in (("x", layout.x), ("y", layout.y)):
        if ruler.limits != (None, None) or not ruler.margin:
            ax.set(**{f"{side}lim": ruler.limits if ruler.margin else ruler.ends})
    data = layout.data.copy()
    if is_last and (notes := finish(ax)):
        data.attrs["notes"] = [*data.attrs.get("notes", ()), *notes]
    return data


def _set_rulers(ax: Axes, layouts: list[ChartLayout]) -> None:
    """Labels and scales that suit every chart on the axes."""
    ax.set_title("\n".join(dict.fromkeys(filter(None, (each.chart.title for each in layouts)))))
    for side, axis in (("x", ax.xaxis), ("y", ax.yaxis)):
        rulers: list[ChartAxis] = [getattr(each, side) for each in layouts]
        ruler, scale = rulers[-1], rulers[-1].scale
        if len({each.scale for each in rulers}) > 1 and getattr(layouts[-1].chart, f"{side}scale") == "auto":
            values = [getattr(trace, side) for each in layouts for trace in each.traces]
            scale = settled("auto", np.concatenate(values), ruler.limits)
        axis.set_label_text(",  ".join(dict.fromkeys(each.label for each in rulers)))
        getattr(ax, f"set_{side}scale")(
            scale, **({"linthresh": ruler.linear_below} if scale == "symlog" else {})
        )
        if ruler.ticks:
            places = ruler.shown_ticks(MOST_TICKS * (1 + (side == "y")))
            axis.set_ticks(places, [ruler.ticks[each] for each in places])
        elif scale == "symlog":
            axis.get_major_locator().set_params(numticks=9)  # type: ignore[call-arg]
        elif scale == "linear" and all(each.is_whole for each in rulers):
            axis.set_major_locator(MaxNLocator("auto", steps=(1, 2, 5, 10), integer=True))


class _Painter:
    def __init__(self, ax: Axes, layout: ChartLayout) -> None:
        self._ax, self._layout = ax, layout
        self._unnamed = dict(enumerate(layout.names))
        self._keys = {line.get_label() for line in ax.lines if line.get_gid() == _KEY}

    def paint(self) -> None:
        ax, layout = self._ax, self._layout
        # Group by group, so that the legend has their order.
        for trace in sorted(layout.traces, key=lambda each: (each.group < 0, each.group)):
            match trace.layer:
                case Tiles() as layer:
                    self._tiles(trace, layer)
                case Gaps() as layer:
                    self._marks(trace, layer)
                case Words() as layer:
                    texts = layout.table_of(layer)[layer.text].iloc[trace.rows]
                    for text, *place in zip(texts, trace.x, trace.y, strict=True):
                        ax.annotate(text, (*place,), (0, 6), textcoords="offset points", fontsize="small")
                case _ if not np.isnan(trace.x + trace.y).all() or isinstance(trace.layer, Band):
                    self._stroke(trace)
        for rule in layout.chart.layers:
            if isinstance(rule, Guide):
                self._rule(rule)
        if height := layout.foot_height:
            ax.add_artist(Rectangle((0, 0), 1, height, transform=ax.transAxes, color=FOOT_COLOUR, zorder=0.6))
        if layout.shade:
            bar = ax.figure.colorbar(
                ScalarMappable(layout.norm, layout.colour_map), ax=ax, label=layout.shade.label
            )
            for each in ax.collections[:1] or [ax.scatter([], [])]:
                each.colorbar = bar  # which is how the legend and the lettering find it
        handles, texts = ax.get_legend_handles_labels()
        entries = zip(handles, texts, strict=True)
        if ordered := sorted(entries, key=lambda entry: getattr(entry[0], "get_gid", str)() == _KEY):
            ax.legend(*zip(*ordered, strict=True), handlelength=1.6, title=layout.chart.legend_title or None)

    def _key(self, text: str, style: dict[str, Any]) -> None:
        if text and text not in self._keys:
            self._keys.add(text)
            self._ax.plot([], [], **style, label=text, gid=_KEY)

    def _stroke(self, trace: Trace) -> None:
        ax, layout, layer = self._ax, self._layout, trace.layer
        colour, width = layout.colour(trace), rcParams["lines.linewidth"]
        style: dict[str, Any] = {"color": colour or "0.3"}
        if isinstance(layer, Dots):
            size = layout.size(layer) * rcParams["lines.markersize"]
            style |= {"marker": layout.marker(trace), "markersize": size, "markeredgewidth": 0.8}
            style |= {"linestyle": "-" if layer.is_joined else "none", "linewidth": width / 2}
            style |= {"markerfacecolor": "none"} if layer.is_hollow else {}
            self._bars(trace, style["color"])
        elif isinstance(layer, Line):
            style |= {"linestyle": layer.dashes, "linewidth": layer.width * width}
            if (marked := trace.marked).any():
                style |= {"marker": layout.marker(trace), "markevery": marked.tolist()}
        else:
            style |= {"linewidth": 5 * width, "alpha": 0.3, "solid_capstyle": "butt"}
        if trace.bounds is not None and not isinstance(layer, Dots):
            alpha = 0.3 if isinstance(layer, Band) else 0.2
            ax.add_collection(PolyCollection(trace.polygons(), facecolors=colour, alpha=alpha, linewidths=0))
        name = "" if layer.colour or trace.group < 0 else self._unnamed.pop(trace.group, "")
        is_many = len(layout.table_of(layer)) > _MOST_VECTORS and isinstance(layer, Dots)
        if not colour and isinstance(layer, Dots) and trace.shades is not None:
            shades = layout.rgba(trace.shades)
            fill: dict[str, Any] = {"c": shades, "linewidths": 0}
            fill = {"facecolors": "none", "edgecolors": shades} if layer.is_hollow else fill
            ax.scatter(
                trace.x,
                trace.y,
                1.2 * size**2,
                marker=style["marker"],
                rasterized=is_many,
                zorder=2.1,
                **fill,
            )
            if layer.is_joined:
                ax.plot(trace.x, trace.y, color=shades[0], linewidth=width / 2)
        elif isinstance(layer, Band):
            ax.plot([], [], label=name or None, **style)
        else:
            order = 2.1 if isinstance(layer, Dots) else 2
            ax.plot(trace.x, trace.y, label=name or None, rasterized=is_many, zorder=order, **style)
        is_varied = not layer.colour and (
            trace.shades is not None or (trace.group >= 0 and any(layout.names))
        )
        style.pop("markevery", None)
        self._key(layer.label, style | ({"color": "0.3"} if is_varied else {}))

    def _bars(self, trace: Trace, colour: str) -> None:
        if trace.bounds is not None or trace.x_bounds is not None:
            pairs = ((trace.bounds, trace.y), (trace.x_bounds, trace.x))
            up, across = (None if ends is None else np.abs(ends - centres) for ends, centres in pairs)
            self._ax.errorbar(
                trace.x, trace.y, up, across, fmt="none", color=colour, elinewidth=0.8, capthick=0.8
            )

    def _rule(self, rule: Guide) -> None:
        ax = self._ax
        style: dict[str, Any] = {"color": rule.colour, "linestyle": rule.dashes, "linewidth": 0.8}
        self._key(rule.label, style)
        if rule.x is not None:
            ax.axvline(rule.x, zorder=1.5, **style)
        elif rule.y is not None:
            ax.axhline(rule.y, zorder=1.5, **style)
        else:
            ax.axline((1, 1), (2, 2), zorder=1.5, **style)
        if rule.text:
            place: Any = (0.99, rule.y) if rule.x is None else (rule.x, 0.98)
            frames = ("axes fraction", "data") if rule.x is None else ("data", "axes fraction")
            ax.annotate(
                rule.text, place, (-4, -2), frames, "offset points", ha="right", va="top", size="small"
            )

    def _marks(self, trace: Trace, layer: Gaps) -> None:
        ax, layout = self._ax, self._layout
        reasons = layout.table_of(layer)[layer.gap].to_numpy()[trace.rows]
        y = trace.y if layer.y else np.full(len(reasons), layout.foot(trace))
        frame = ax.transData if layer.y else ax.get_xaxis_transform()
        for name, look in GAPS.items():
            if (own := (reasons == name) & ~np.isnan(trace.x + y)).any():
                style = {
                    "marker": look.marker,
                    "markerfacecolor": "none",
                    "linestyle": "none",
                    "markeredgewidth": 0.9,
                }
                group, colour = self._unnamed.pop(trace.group, "") or None, layout.gap_colour(trace, name)
                ax.plot(trace.x[own], y[own], transform=frame, gid=name, label=group, color=colour, **style)  # type: ignore[arg-type]
                self._key(name, style | {"color": look.colour if colour == look.colour else "0.3"})

    def _tiles(self, trace: Trace, layer: Tiles) -> None:
        ax, layout = self._ax, self._layout
        assert trace.shades is not None
        grid, sideways, upward = layout.tiles(trace)
        values = np.append(trace.shades, np.nan)[grid]
        style: dict[str, Any] = {"norm": layout.norm, "cmap": layout.colour_map, "rasterized": True}
        if (sideways == sideways[0]).all():
            ax.pcolormesh(sideways[0], upward, values, **style)
        else:  # each row has edges of its own, and tiles of no height lie between the rows
            edges = np.broadcast_to(np.repeat(upward, 2)[1:-1, None], (2 * len(grid), sideways.shape[1]))
            ax.pcolormesh(np.repeat(sideways, 2, axis=0), edges, np.repeat(values, 2, axis=0)[:-1], **style)
        ax.grid(False)
        if not layer.gap:
            return
        reasons = np.append(layout.table_of(layer)[layer.gap].to_numpy(dtype=object)[trace.rows], "")[grid]
        for name, look in GAPS.items():
            # Neighbours in a row are one box, since a file with 40,000 hatched boxes would be slow to open.
            row, column = np.nonzero(np.diff(reasons == name, axis=1, prepend=False, append=False))
            left, right = sideways[row, column].reshape(-1, 2).T
            bottom, top = upward[row[::2]], upward[row[::2] + 1]
            boxes = np.transpose([[left, right, right, left], [bottom, bottom, top, top]])
            if len(boxes):
                style = {"facecolor": look.fill, "edgecolor": look.colour, "hatch": look.hatch * 4}
                ax.add_collection(PolyCollection(list(boxes), linewidth=0, gid=name, **style))
                ax.add_artist(Rectangle((np.nan, np.nan), 0, 0, label=name, gid=_KEY, linewidth=0.4, **style))
